"""SSD's layers in plain loops, one image and one box at a time. Options are dictionaries of their fields."""

import numpy as np


def overlap(a, b, offset=0):
    sides = np.minimum(a[2:], b[2:]) - np.maximum(a[:2], b[:2]) + offset
    if (sides <= 0).any():
        return 0.0
    both = sides.prod()
    return float(np.float32(both / ((a[2:] - a[:2] + offset).prod() + (b[2:] - b[:2] + offset).prod() - both)))


def encode(box, prior, variance, code):
    size = prior[2:] - prior[:2]
    if code == "CENTER_SIZE":
        centre = (box[:2] + box[2:] - prior[:2] - prior[2:]) / 2
        return np.concatenate([centre / size, np.log((box[2:] - box[:2]) / size)]) / variance
    return (box - prior) / variance / (np.tile(size, 2) if code == "CORNER_SIZE" else 1)


def decode(offsets, prior, variance, code):
    size, moves = prior[2:] - prior[:2], offsets * variance
    if code == "CENTER_SIZE":
        centre, half = (prior[:2] + prior[2:]) / 2 + moves[:2] * size, np.exp(moves[2:]) * size / 2
        return np.concatenate([centre - half, centre + half])
    return prior + moves * (np.tile(size, 2) if code == "CORNER_SIZE" else 1)


def suppress(boxes, order, threshold, eta=1):
    kept, threshold = [], np.float32(threshold)
    for i in order:
        if all(overlap(boxes[i], boxes[k]) <= threshold for k in kept):
            kept.append(i)
            threshold *= np.float32(eta if threshold > 0.5 else 1)
    return kept


def is_inside(box):
    return (box >= 0) & (box <= 1)


def match(candidates, truths, p):
    """The truth of each matched candidate, and each candidate's greatest overlap."""
    table = np.array([[overlap(box, truth[3:7]) for truth in truths] for box in candidates])
    if p.get("ignore_cross_boundary_bbox"):
        table[~is_inside(candidates).all(axis=1)] = 0
    matches, free = {}, table.copy()
    while free.size and free.max() > 1e-6:
        i, k = np.unravel_index(free.argmax(), free.shape)
        matches[i] = truths[k]
        free[i, :] = free[:, k] = 0
    best = table.max(axis=1, initial=0)
    if p.get("match_type") != "BIPARTITE":
        for i in np.flatnonzero(best >= p.get("overlap_threshold", 0.5)):
            matches.setdefault(i, truths[table[i].argmax()])
    return matches, best


def class_term(scores, label, p):
    """The loss and its gradient."""
    target = np.eye(len(scores))[int(label)]
    if p.get("conf_loss_type") == "LOGISTIC":
        return (np.logaddexp(0, scores) - scores * target).sum(), 1 / (1 + np.exp(-scores)) - target
    probabilities = np.exp(scores) / np.exp(scores).sum()
    return -np.log(probabilities @ target), probabilities - target


def offset_term(errors, p):
    if p.get("loc_loss_type") == "L2":
        return (errors**2).sum() / 2, errors
    return np.where(abs(errors) < 1, errors**2 / 2, abs(errors) - 0.5).sum(), errors.clip(-1, 1)


def mine(losses, eligible, count, boxes, p):
    order = sorted(eligible, key=lambda i: -losses[i])
    if nms := p.get("nms_param"):
        order = [i for i in order[: nms["top_k"]] if (boxes[i, 2:] - boxes[i, :2]).clip(0).prod() >= 1e-5]
        order = suppress(boxes, order, nms["nms_threshold"])
    return set(order[:count])


def multibox_loss(offsets, scores, priors, labels, p):
    """From offsets [N, P, L, 4], scores [N, P, K], priors [2, P, 4] and labels [R, 8]: the loss and both gradients."""
    boxes, variances = priors
    code, background = p.get("code_type", "CORNER"), p.get("background_label_id", 0)
    coding = np.ones_like(variances) if p.get("encode_variance_in_target") else variances
    mining, weight = p.get("mining_type", "MAX_NEGATIVE"), p.get("loc_weight", 1)
    every = range(len(boxes))
    total, count, d_offsets, d_scores = 0, 0, np.zeros_like(offsets), np.zeros_like(scores)
    for n in range(len(scores)):
        truths = [row for row in labels if row[0] == n and (p.get("use_difficult_gt", True) or not row[7])]
        places = range(offsets.shape[2])
        decoded = [np.array([decode(offsets[n, i, c], boxes[i], coding[i], code) for i in every]) for c in places]
        compared = decoded if p.get("use_prior_for_matching") is False else [boxes]
        terms, classes = {}, {}
        for c, candidates in enumerate(compared):
            matches, best = match(candidates, [row for row in truths if len(compared) == 1 or row[1] == c], p)
            for i, truth in matches.items():
                classes[i] = background + 1 if p.get("map_object_to_agnostic") else int(truth[1])
                place = classes[i] if len(places) > 1 else 0
                errors = offsets[n, i, place] - encode(truth[3:7], boxes[i], coding[i], code)
                errors *= coding[i] / variances[i] * (is_inside(candidates[i]) if p.get("bp_inside") else 1)
                terms[i, place] = offset_term(errors, p)
        by_prior = [class_term(scores[n, i], classes.get(i, background), p) for i in every]
        losses = [term[0] for term in by_prior]
        may_count = is_inside(compared[0]).all(axis=1) | (not p.get("ignore_cross_boundary_bbox"))
        thinned = boxes if p.get("use_prior_for_nms") else decoded[0]
        counted = set(every)
        if mining == "MAX_NEGATIVE":
            free = [i for i in every if i not in classes and may_count[i] and best[i] < p.get("neg_overlap", 0.5)]
            counted = mine(losses, free, int(len(terms) * p.get("neg_pos_ratio", 3)), thinned, p) | set(classes)
        elif mining == "HARD_EXAMPLE":
            losses = [losses[i] + terms.get((i, 0), [0])[0] for i in every]
            counted = {i for i in mine(losses, every, p["sample_size"] if truths else 0, thinned, p) if may_count[i]}
            terms = {key: term for key, term in terms.items() if key[0] in counted}
        for (i, place), (loss, gradient) in terms.items():
            total, count, d_offsets[n, i, place] = total + weight * loss, count + 1, weight * gradient
        for i in counted:
            total, d_scores[n, i] = total + by_prior[i][0], by_prior[i][1]
    return total / max(count, 1), d_offsets / max(count, 1), d_scores / max(count, 1)


def detection_output(offsets, scores, priors, p):
    nms, rows = p.get("nms_param", {}), []
    variances = np.ones_like(priors[1]) if p.get("variance_encoded_in_target") else priors[1]
    for n in range(len(scores)):
        found = []
        for label in sorted(set(range(scores.shape[2])) - {p.get("background_label_id", 0)}):
            own = scores[n, :, label]
            moves = offsets[n, :, label if offsets.shape[2] > 1 else 0]
            boxes = [
                decode(*row, p.get("code_type", "CORNER")) for row in zip(moves, priors[0], variances, strict=True)
            ]
            order = [i for i in np.argsort(-own, kind="stable") if own[i] > p.get("confidence_threshold", -np.inf)]
            kept = suppress(boxes, order[: nms.get("top_k")], nms.get("nms_threshold", 0.3), nms.get("eta", 1))
            found += [[n, label, own[i], *boxes[i]] for i in kept]
        best = sorted(found, key=lambda row: -row[2])[: p.get("keep_top_k")]
        rows += sorted(best, key=lambda row: row[1])
    return np.array(rows or [[n, -1, -1, -1, -1, -1, -1] for n in range(len(scores))], float)


def detection_evaluate(detections, labels, p, sizes=None):
    """`sizes` has the height and width of each image."""

    def placed(row):
        return row[3:7].clip(0, 1) * np.tile(sizes[int(row[0])][::-1], 2) if sizes else row[3:7]

    counts = [row[0] >= 0 and (p.get("evaluate_difficult_gt", True) or not row[7]) for row in labels]
    rows = [[-1, c, (labels[counts, 1] == c).sum(), -1, -1] for c in range(1, p["num_classes"])]
    taken = set()
    for row in sorted((row for row in detections if row[1] >= 0), key=lambda row: (row[0], row[1], -row[2])):
        own = [k for k, truth in enumerate(labels) if (truth[:2] == row[:2]).all()]
        overlaps = [overlap(placed(row), placed(labels[k]), 1 if sizes else 0) for k in own]
        marks = [0, 1]
        if own and max(overlaps) >= p.get("overlap_threshold", 0.5):
            k = own[np.argmax(overlaps)]
            marks = [0, 0] if not counts[k] else [0, 1] if k in taken else [1, 0]
            taken.add(k)
        rows.append([*row[:3], *marks])
    return np.array(rows, float)


def average_precision(rows, label, version):
    rows = rows[rows[:, 1] == label]
    boxes = rows[rows[:, 0] < 0, 2].sum()
    rows = rows[(rows[:, 0] >= 0) & (rows[:, 3] + rows[:, 4] > 0)]
    trues = rows[np.argsort(-rows[:, 2], kind="stable"), 3].cumsum()
    if not boxes or not len(trues):
        return 0
    precision, recall = trues / np.arange(1, len(trues) + 1), (trues / boxes).astype(np.float32).astype(float)
    if version == "11point":
        return np.mean([precision[recall >= tenths / 10].max(initial=0) for tenths in range(11)])
    if version == "MaxIntegral":
        precision = np.maximum.accumulate(precision[::-1])[::-1]
    return precision @ np.diff(recall, prepend=0)
