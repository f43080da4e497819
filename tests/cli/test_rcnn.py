"""The R-CNN family's layers against plain NumPy, at the sizes of real nets, and in ONNX Runtime."""

import numpy as np
import pytest
from deploy_helpers import Exported, assert_agree, caffemodel, input_layer, layer, predict_blobs

F = np.float32


def deploy(cortado, arrays, layers):
    """Writes a net without weights of its own, and returns the flags for it."""
    anchor = layer("Bias", next(iter(arrays)), "anchor", "bias_param { num_axes: 0 }")
    cortado.write("net.prototxt", input_layer({name: x.shape for name, x in arrays.items()}) + layers + anchor)
    cortado.write("w.caffemodel", caffemodel({"anchor_Bias": [F(1)]}))
    return ["--model=net.prototxt", "--weights=w.caffemodel"]


def run(cortado, arrays, layers, blobs):
    return predict_blobs(cortado, deploy(cortado, arrays, layers), arrays, blobs)


def head(bottom):
    return layer("InnerProduct", bottom, "fc", "inner_product_param { num_output: 3 weight_filler { value: 1 } }")


def nearest(x):
    return F(np.sign(x) * np.floor(abs(float(x)) + 0.5))


def max_bins(first, last, scale, bins):
    begin = nearest(first * scale)
    step = max(nearest(last * scale) - begin + F(1), F(1)) / F(bins)
    return [(begin + np.floor(F(k) * step), begin + np.ceil(F(k + 1) * step)) for k in range(bins)]


def mean_bins(first, last, scale, bins):
    begin = nearest(first) * scale
    step = max((nearest(last) + F(1)) * scale - begin, F(0.1)) / F(bins)
    return [(np.floor(F(k) * step + begin), np.ceil(F(k + 1) * step + begin)) for k in range(bins)]


def pooled(x, rois, scale, bins, is_max):
    y = np.zeros((len(rois), x.shape[1] // (1 if is_max else bins**2), bins, bins), F)
    cut = max_bins if is_max else mean_bins
    for r, (image, x1, y1, x2, y2) in enumerate(rois):
        for i, rows in enumerate(cut(y1, y2, F(scale), bins)):
            for j, columns in enumerate(cut(x1, x2, F(scale), bins)):
                down, across = (slice(max(int(a), 0), max(int(b), 0)) for a, b in (rows, columns))
                window = x[int(image), :, down, across]
                if window.size:
                    y[r, :, i, j] = window.max((1, 2)) if is_max else window[i * bins + j :: bins**2].mean((1, 2))
    return y


def regions(random, count, images, size):
    """Some are inside out or reach outside, and half have corners on whole and half pixels."""
    first = random.uniform(-0.1, 0.9, (count, 2)) * size
    corners = np.hstack([first, first + random.uniform(-0.1, 1, (count, 2)) * size])
    corners[::2] = np.round(corners[::2] / 8) * 8 - random.integers(0, 3, corners[::2].shape) / 2
    return np.hstack([random.integers(0, images, (count, 1)), corners]).astype(F)


def pooling_layers(scale, bins, padding=0):
    sizes = f"roi_pooling_param {{ pooled_h: {bins} pooled_w: {bins} spatial_scale: {scale} pad_ratio: {padding} }}"
    sensitive = f"psroi_pooling_param {{ output_dim: 2 group_size: {bins} spatial_scale: {scale} }}"
    return (
        layer("ROIPooling", "x rois", "maxima", sizes)
        + layer("PSROIPooling", "x rois", "means", sensitive)
        + layer("ROIAlign", "x rois", "samples", sizes)
    )


@pytest.mark.parametrize(("scale", "bins"), [(0.0625, 7), (0.1, 3)])
def test_bins_have_the_forks_edges_to_the_last_bit(cortado, scale, bins):
    random = np.random.default_rng(bins)
    x, rois = random.normal(size=(2, 2 * bins**2, 38, 63)).astype(F), regions(random, 200, 2, (1000, 600))
    got = run(cortado, {"x": x, "rois": rois}, pooling_layers(scale, bins), ["maxima", "means"])
    np.testing.assert_array_equal(got["maxima"], pooled(x, rois, scale, bins, True))
    np.testing.assert_allclose(got["means"], pooled(x, rois, scale, bins, False), atol=1e-5)


@pytest.mark.parametrize("padding", [0, 0.25])
def test_an_exported_model_takes_any_number_of_regions(cortado, padding):
    written = {"x": np.zeros((1, 18, 9, 11)), "rois": np.zeros((1, 5))}
    flags = deploy(cortado, written, pooling_layers(0.25, 3, padding) + head("maxima"))
    exported = Exported(cortado, *flags, also_using=["MaxRoiPool"])
    assert exported.inputs == {"x": ["batch", 18, 9, 11], "rois": ["regions", 5]}
    assert exported.outputs["fc"] == ["regions", 3]

    random = np.random.default_rng(0)
    arrays = {"x": random.normal(size=(2, 18, 9, 11)).astype(F), "rois": regions(random, 23, 2, (44, 36))}
    assert_agree(exported.in_onnx_runtime(arrays), predict_blobs(cortado, flags, arrays, exported.outputs))


@pytest.mark.parametrize("image", [-1, 2, np.nan])
def test_a_region_of_no_image_is_refused(cortado, image):
    arrays = {"x": np.zeros((2, 8, 4, 4), F), "rois": np.array([[0, 0, 0, 1, 1], [image, 0, 0, 1, 1]], F)}
    flags = deploy(cortado, arrays, pooling_layers(1, 2))
    for name, values in arrays.items():
        np.save(cortado.folder / f"{name}.npy", values)
    cortado.refused("predict", *flags, "x.npy", "rois.npy", saying="the images 0 to 1")


def proposals(scores, offsets, info, pre, post, threshold):
    """For three ratios and three scales, and the other fields' defaults."""
    anchors = []
    for ratio in (0.5, 1, 2):
        width = np.floor(16 / np.sqrt(ratio) + 0.5)
        anchors += [np.array([width, np.floor(width * ratio + 0.5)]) * scale for scale in (2, 4, 8)]
    found = []
    for row, column, k in np.ndindex(*scores.shape[2:], 9):
        d = offsets[0, 4 * k : 4 * k + 4, row, column]
        corner = 7.5 + 16 * np.array([column, row]) - (anchors[k] - 1) / 2
        centre, size = corner + anchors[k] / 2 + d[:2] * anchors[k], np.exp(d[2:]) * anchors[k]
        low, high = (np.clip(centre + side * size / 2, 0, info[[1, 0]] - 1) for side in (-1, 1))
        is_large = (high - low + 1 >= 16 * info[[-1, 2]]).all()
        found.append([*low, *high, scores[0, 9 + k, row, column] * is_large])
    kept = np.zeros((0, 5))
    for box in np.array(sorted(found, key=lambda box: -box[4])[:pre]):
        shared = (np.minimum(kept[:, 2:4], box[2:4]) - np.maximum(kept[:, :2], box[:2]) + 1).clip(0).prod(1)
        areas = (kept[:, 2:4] - kept[:, :2] + 1).prod(1) + (box[2:4] - box[:2] + 1).prod()
        if len(kept) < post and (shared / (areas - shared) <= threshold).all():
            kept = np.vstack([kept, box])
    return np.insert(kept[:, :4], 0, 0, axis=1), kept[:, 4]


@pytest.mark.parametrize(
    ("cells", "info", "pre", "post", "threshold", "is_full"),
    [
        ((20, 30), [320, 480, 1.5], 3000, 100, 0.7, True),
        ((5, 4), [70, 60, 1, 2], 6000, 300, 0.5, False),
        ((1, 1), [8, 8, 1], 6000, 300, 0.7, False),
    ],
    ids=["enough", "fewer than there is room for", "all too small"],
)
def test_proposals(cortado, cells, info, pre, post, threshold, is_full):
    random = np.random.default_rng(1)
    arrays = {
        "scores": (random.integers(1, 500, (1, 18, *cells)) / 500).astype(F),  # with ties
        "offsets": random.normal(0, 0.4, (1, 36, *cells)).astype(F),
        "info": np.array([info], F),
    }
    options = f"ratio: [0.5, 1, 2] scale: [2, 4, 8] pre_nms_topn: {pre} post_nms_topn: {post} nms_thresh: {threshold}"
    proposal = layer("Proposal", "scores offsets info", "rois best", f"proposal_param {{ {options} }}")
    rois, best = proposals(arrays["scores"], arrays["offsets"], arrays["info"][0], pre, post, threshold)
    assert (len(rois) == post) == is_full

    got = run(cortado, arrays, proposal, ["rois", "best"])
    np.testing.assert_array_equal(got["best"], best.astype(F))
    np.testing.assert_allclose(got["rois"], rois, atol=1e-3)

    pooling = "roi_pooling_param { pooled_h: 2 pooled_w: 2 spatial_scale: 0.0625 }"
    flags = deploy(cortado, arrays, proposal + layer("ROIPooling", "offsets rois", "y", pooling) + head("y"))
    later = predict_blobs(cortado, flags, arrays, ["y", "fc", "best"])
    np.testing.assert_array_equal(later.pop("y"), pooled(arrays["offsets"], got["rois"], 0.0625, 2, True))

    exported = Exported(cortado, *flags, also_using=["MaxRoiPool", "NonMaxSuppression"])
    assert exported.outputs["fc"] == ["regions", 3]
    assert_agree(exported.in_onnx_runtime(arrays), later)


def test_mining_keeps_the_costliest_regions_of_each_image(cortado):
    random = np.random.default_rng(2)
    rois, losses = regions(random, 300, 3, (99, 99)), random.integers(0, 40, 300).astype(F)
    rois[:4, 0] = 3  # an image with fewer regions than may be kept
    arrays = {"rois": rois, "losses": losses, "labels": np.arange(300, dtype=F), "weights": np.ones((300, 4), F)}
    options = "box_annotator_ohem_param { roi_per_img: 16 ignore_label: -7 }"
    got = run(cortado, arrays, layer("BoxAnnotatorOHEM", " ".join(arrays), "kept masks", options), ["kept", "masks"])
    order = np.argsort(-losses, kind="stable")
    is_kept = np.isin(np.arange(300), np.concatenate([order[rois[order, 0] == image][:16] for image in range(4)]))
    np.testing.assert_array_equal(got["kept"].ravel(), np.where(is_kept, np.arange(300), -7))
    np.testing.assert_array_equal(got["masks"].ravel(), is_kept.repeat(4))
