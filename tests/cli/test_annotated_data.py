"""AnnotatedData's augmentation. The conformance cases pin what is not random."""

import colorsys
import json
import re

import numpy as np
import pytest
from box_helpers import annotated_layer, first_sample_batch, make_database, noise
from data_helpers import data_layer, logged, write_image_set, write_job
from deploy_helpers import blob_proto, layer
from mpi_helpers import under_mpirun

SAMPLERS = """batch_sampler { max_sample: 1 }
  batch_sampler { sampler { min_scale: 0.3 min_aspect_ratio: 0.5 max_aspect_ratio: 2 }
                  sample_constraint { min_jaccard_overlap: 0.1 } max_sample: 3 max_trials: 50 }"""
FILTERS = ["LINEAR", "AREA", "NEAREST", "CUBIC", "LANCZOS4"]
ALL_FILTERS = f"interp_mode: [{', '.join(FILTERS)}]"


def resize(height, width, more=""):
    return f"resize_param {{ height: {height} width: {width} {more} }}"


def painted(height, width, seed):
    """Box c is a rectangle of 255 in channel c - 1."""
    random, image, boxes = np.random.default_rng(seed), np.zeros((height, width, 3), int), []
    for label in (1, 2, 3):
        x, y = random.integers(0, width // 2), random.integers(0, height // 2)
        boxes.append((label, x, y, x + width // 3 + label, y + height // 3))
        image[y : boxes[-1][4], x : boxes[-1][3], label - 1] = 255
    return image, boxes


@pytest.mark.parametrize(
    ("flags", "geometry"),
    [
        (["--encode_type=jpg"], resize(24, 20, ALL_FILTERS)),
        ([], resize(24, 20, "resize_mode: FIT_LARGE_SIZE_AND_PAD")),
        (["--encoded"], resize(26, 26, "resize_mode: FIT_SMALL_SIZE interp_mode: AREA") + " crop_h: 24 crop_w: 20"),
    ],
)
def test_boxes_follow_their_pixels(cortado, flags, geometry):
    make_database(cortado, [painted(90 + 10 * i, 160 - 15 * i, i) for i in range(5)], *flags)
    transform = f"{geometry} mirror: true vertical_flip: true expand_param {{ prob: 0.5 max_expand_ratio: 2 }}"
    images, rows = first_sample_batch(cortado, annotated_layer(24, transform, SAMPLERS), (24, 20))
    assert len(rows) > 50
    assert len({tuple(row[3:7]) for row in rows}) > 45
    y, x = np.mgrid[:24, :20] + 0.5
    depths = np.full(images.shape, -9.0)  # how far each pixel is inside the box of its channel
    for image, label, _, x1, y1, x2, y2, _ in rows:
        sides = [x - 20 * x1, 20 * x2 - x, y - 24 * y1, 24 * y2 - y]
        depths[int(image), ..., int(label) - 1] = np.min(sides, axis=0)
    assert images[depths > 1.5].min() > 128 > images[depths < -1.5].max()


def weights_of(mode, old, new, shrinks):
    """OpenCV's filters, as a matrix of new x old."""
    step, matrix = old / new, np.zeros((new, old))
    for i in range(new):
        taps = np.arange(-5, old + 5)
        d = np.abs(taps - ((i + 0.5) * step - 0.5))
        covered = np.clip(np.minimum(taps + 1, (i + 1) * step) - np.maximum(taps, i * step), 0, None)
        beyond = max(i + 1 - (int(i * step) + 1) / step, 0) % 1
        weights = {
            "NEAREST": taps == int(i * step),
            "LINEAR": np.clip(1 - d, 0, None),
            "AREA": covered
            if shrinks
            else (taps == int(i * step)) * (1 - beyond) + (taps == int(i * step) + 1) * beyond,
            "CUBIC": np.where(d <= 1, 1.25 * d**3 - 2.25 * d**2 + 1, -0.75 * (d - 1) * (d - 2) ** 2 * (d < 2)),
            "LANCZOS4": np.sinc(d) * np.sinc(d / 4) * (d < 4),
        }[mode]
        np.add.at(matrix[i], taps.clip(0, old - 1), weights / weights.sum())
    return matrix


def resized(image, mode, height, width):
    shrinks = height <= image.shape[0] and width <= image.shape[1]
    rows, columns = weights_of(mode, image.shape[0], height, shrinks), weights_of(mode, image.shape[1], width, shrinks)
    return np.einsum("ay,bx,yxc->abc", rows, columns, image).clip(0, 255)


@pytest.mark.parametrize("mode", FILTERS)
@pytest.mark.parametrize("extent", [(5, 7), (19, 6)])
def test_each_filter(cortado, mode, extent):
    make_database(cortado, [(noise(13, 17), [])])
    images, _ = first_sample_batch(cortado, annotated_layer(1, resize(*extent, f"interp_mode: {mode}")), extent)
    np.testing.assert_allclose(images[0], resized(noise(13, 17), mode, *extent), atol=1)


@pytest.mark.parametrize("mode", FILTERS)
def test_an_expanded_image_is_resized_as_if_its_canvas_were_made(cortado, mode):
    image, mean = noise(12, 12), np.array([10, 120, 250])
    make_database(cortado, [(image, [(1, 0, 0, 12, 12)])], "--encoded")
    transform = f"mean_value: {mean.tolist()} expand_param {{ max_expand_ratio: 3 }}"
    net = annotated_layer(6, transform + resize(11, 11, f"interp_mode: {mode}"))
    for sample, row in zip(*first_sample_batch(cortado, net, (11, 11)), strict=True):
        side = round(12 / (row[5] - row[3]))
        left, top = (row[3:5] * side).round().astype(int)
        canvas = np.tile(mean, (side, side, 1))
        canvas[top : top + 12, left : left + 12] = image
        np.testing.assert_allclose(sample + mean, resized(canvas, mode, 11, 11), atol=1)


@pytest.mark.parametrize(("mode", "in_numpy"), [("MIRRORED", "reflect"), ("REPEAT_NEAREST", "edge")])
def test_padding(cortado, mode, in_numpy):
    make_database(cortado, [(noise(3, 12), [])])
    net = annotated_layer(1, resize(14, 12, f"resize_mode: FIT_LARGE_SIZE_AND_PAD pad_mode: {mode}"))
    expected = np.pad(noise(3, 12), ((5, 6), (0, 0), (0, 0)), in_numpy)
    np.testing.assert_array_equal(first_sample_batch(cortado, net, (14, 12))[0][0], expected)


def distorted(cortado, colors, fields, count=200):
    make_database(cortado, [(np.array([colors]), [])])
    net = annotated_layer(count, f"distort_param {{ {fields} }}")
    return first_sample_batch(cortado, net, (1, len(colors)))[0][:, 0]


def test_brightness_and_contrast_are_uniform_and_have_their_own_odds(cortado):
    fields = "brightness_prob: 0.5 brightness_delta: 30 contrast_prob: 0.25 contrast_lower: 2 contrast_upper: 2"
    low, middle, high = distorted(cortado, [(50, 60, 250)], fields)[:, 0].T
    shifts = low / (middle - low) * 10 - 50
    assert set(middle - low) == {10, 20}
    assert 0.15 < np.mean(middle - low == 20) < 0.35
    assert 0.38 < np.mean(shifts == 0) < 0.62
    assert -30 <= shifts.min() < -25 < 25 < shifts.max() <= 30
    assert high.max() == 255


def test_the_hue_turns_in_units_of_two_degrees(cortado):
    colors = [(40, 200, 120), (220, 90, 30), (200, 30, 210), (80, 80, 80)]
    samples = distorted(cortado, colors, "hue_prob: 1 hue_delta: 18")
    hsv = np.array([[colorsys.rgb_to_hsv(*color[::-1]) for color in sample] for sample in [colors, *samples]])
    turns = 360 * (hsv[1:, :3, 0] - hsv[0, :3, 0])
    assert -38 < turns.min() < -32 < 32 < turns.max() < 38
    assert np.ptp(turns, axis=1).max() < 3
    assert np.abs(hsv[..., 1:] - hsv[0, :, 1:]).max() < 0.01


def test_channels_take_every_order(cortado):
    assert len({tuple(sample[0]) for sample in distorted(cortado, [(1, 2, 3)], "random_order_prob: 1", 60)}) == 6


@pytest.mark.parametrize(
    ("constraint", "holds"),
    [
        ("min_object_coverage: 1", lambda width, height: abs(width * height - 0.16) < 1e-4),
        ("max_sample_coverage: 0.05 min_sample_coverage: 0.01", lambda width, height: 0.01 <= width * height <= 0.05),
        ("min_jaccard_overlap: 0.1", lambda width, height: width * height / (1.16 - width * height) >= 0.0999),
    ],
)
def test_a_window_meets_its_constraint(cortado, constraint, holds):
    make_database(cortado, [(noise(20, 20), [(1, 8, 8, 12, 12)])])
    sampler = f"batch_sampler {{ sampler {{ min_scale: 0.5 max_scale: 0.5 }} sample_constraint {{ {constraint} }} }}"
    _, rows = first_sample_batch(cortado, annotated_layer(40, resize(1, 1), sampler), (1, 1))
    assert len(rows) == 40
    assert all(holds(x2 - x1, y2 - y1) for x1, y1, x2, y2 in rows[:, 3:7])


@pytest.mark.parametrize(
    ("constraint", "labels"),
    [
        ("", [1, 2, 3]),
        ("emit_constraint { emit_type: CENTER }", [1, 2]),
        ("emit_constraint { emit_type: MIN_OVERLAP emit_overlap: 0.6 }", [1]),
    ],
)
def test_which_boxes_a_crop_keeps(cortado, constraint, labels):
    make_database(cortado, [(noise(8, 8), [(1, 1, 2, 5, 6), (2, 0, 2, 4, 6), (3, 0, 0, 3, 3), (1, 6, 6, 8, 8)])])
    cortado.write("net.prototxt", annotated_layer(1, f"crop_size: 4 {constraint}"))
    solver = 'test_net: "net.prototxt" test_iter: 1 test_interval: 1'
    log = cortado.ok(*write_job(cortado, (cortado.folder / "net.prototxt").read_text(), solver=solver)).stderr
    assert logged(log, "label", "Test")[1 : 8 * len(labels) : 8].tolist() == labels
    assert len(logged(log, "label", "Test")) == 2 * 8 * len(labels)


def test_a_resumed_run_sees_the_same_batches(cortado):
    make_database(cortado, [painted(30, 40, i) for i in range(5)], "--encoded")
    transform = """mirror: true expand_param { prob: 0.5 max_expand_ratio: 3 }
                   distort_param { hue_prob: 0.5 hue_delta: 18 brightness_prob: 0.5 brightness_delta: 32 }"""
    net = annotated_layer(3, transform + resize(4, 4, ALL_FILTERS), SAMPLERS, data="shuffle: true")
    command = write_job(cortado, net, 6, 'snapshot: 3 snapshot_prefix: "run"')
    whole, resumed = cortado.ok(*command).stderr, cortado.ok(*command, "--snapshot=run_iter_3.solverstate").stderr
    for top in ("data", "label"):
        later = logged(resumed, top)
        assert len(later) >= 3 * 3 * 8
        np.testing.assert_array_equal(logged(whole, top)[-len(later) :], later)


DETECTOR = (
    layer("InnerProduct", "data", "loc", "inner_product_param { num_output: 16 }")
    + layer("InnerProduct", "data", "conf", "inner_product_param { num_output: 16 }")
    + layer("PriorBox", "data data", "priors", "prior_box_param { min_size: 1 }")
    + layer(
        "MultiBoxLoss",
        "loc conf priors label",
        "loss",
        "multibox_loss_param { num_classes: 4 } loss_param { normalization: BATCH_SIZE }",
    )
)


def test_two_ranks_see_the_samples_of_one_with_twice_the_batch(cortado):
    make_database(cortado, [painted(30, 40, i) for i in range(5)], "--encoded")
    net = annotated_layer(2, "mirror: true " + resize(2, 2), SAMPLERS, data="shuffle: true") + DETECTOR
    command = write_job(cortado, net, 4)
    whole = logged(cortado.ok(*command, "--batch_size=4").stderr, "loss")
    assert len(set(whole)) == 4
    np.testing.assert_allclose(logged(under_mpirun(cortado, 2).ok(*command).stderr, "loss"), whole, rtol=1e-4)


def test_crowded_images_have_their_room_in_the_plan(cortado):
    def planned(boxes):
        make_database(cortado, [(noise(2, 2), [(1, 0, 0, 1, 1)] * count) for count in (1, boxes)])
        command = write_job(cortado, annotated_layer(1) + DETECTOR, 2)
        total = json.loads(cortado.ok("memory", command[1], "--json").stdout)["total_bytes"]
        cortado.ok(*command, f"--memory_budget={total}")
        (cortado.folder / "db").rename(cortado.folder / f"db{boxes}")
        return total

    assert planned(2) == planned(200) < planned(2000) - 2000 * 8 * 4


def test_a_mean_image_is_mirrored_with_its_sample(cortado):
    make_database(cortado, [(noise(4, 6), [(1, 0, 0, 2, 2)])])
    cortado.write("mean.binaryproto", blob_proto(noise(4, 6).transpose(2, 0, 1)[None] - 7))
    net = annotated_layer(8, 'mean_file: "mean.binaryproto" mirror: true crop_h: 3 crop_w: 4')
    assert set(first_sample_batch(cortado, net, (3, 4))[0].ravel()) == {7}


def test_the_canvas_is_zero_after_the_mean_in_rgb_too(cortado):
    make_database(cortado, [(np.tile([30, 20, 10], (4, 4, 1)), [])])
    transform = "channel_order: RGB mean_value: [10, 20, 30] expand_param { max_expand_ratio: 4 }"
    assert not first_sample_batch(cortado, annotated_layer(4, transform + resize(4, 4)), (4, 4))[0].any()


def test_a_short_last_batch_has_only_its_own_boxes(cortado):
    make_database(cortado, [(noise(4, 4), [(1 + i, 0, 0, 2, 2)]) for i in range(3)])
    net = (
        annotated_layer(2)
        + """layer { name: "sum" type: "Reduction" bottom: "label" top: "sum" }
        layer { name: "scale" type: "Scale" bottom: "data" top: "y" }
        layer { name: "mute" type: "Silence" bottom: "y" }"""
    )
    cortado.ok(*write_job(cortado, net, 1, 'snapshot: 1 snapshot_prefix: "run"'))
    log = cortado.ok("test", "--model=net.prototxt", "--weights=run_iter_1.caffemodel", "--iterations=all").stderr
    assert re.findall(r"Batch \d+, sum = (\S+)", log) == ["6", "4"]


@pytest.mark.parametrize(
    ("transform", "options", "words"),
    [
        ("noise_param { prob: 1 }", "", "noise_param"),
        ("random_resized_crop {} crop_size: 2", "", "random_resized_crop is not for boxes"),
        ("max_rotation: 5", "", "max_rotation is not for boxes"),
        ("resize_param { height: 4 }", "", "resize_param.width is 0"),
        (resize(4, 4, "pad_value: [1, 2]"), "", "pad_value is given 2 times"),
        (resize(4, 4, "resize_mode: FIT_SMALL_SIZE height_scale: 4 width_scale: 4"), "", "height_scale"),
        (resize(4, 4, "resize_mode: FIT_SMALL_SIZE"), "", "record 1"),
        ("crop_h: 2", "", "crop_h needs"),
        ("crop_size: 7", "", "too small for a crop"),
        ("distort_param { contrast_prob: 1 contrast_lower: 2 contrast_upper: 1 }", "", "contrast_upper is 1"),
        ("expand_param { max_expand_ratio: 0.5 }", "", "max_expand_ratio is 0.5"),
        ("", "batch_sampler { sampler { max_scale: 2 } }", "max_scale is 2"),
        ("", "batch_sampler { max_trials: 4000000000 }", "max_trials"),
        ("", "", "give transform_param a resize_param"),
    ],
)
def test_mistakes_are_refused(cortado, transform, options, words):
    make_database(cortado, [(noise(6, 8), []), (noise(8, 6), [])])
    cortado.refused(*write_job(cortado, annotated_layer(2, transform, options)), saying=words)


def test_data_and_annotated_data_refuse_what_is_the_others(cortado):
    write_image_set(cortado, [noise(4, 4)])
    cortado.ok("convert_imageset", "images/", "list.txt", "db")
    cortado.refused(*write_job(cortado, annotated_layer()), saying=["record 0", "convert_annoset"])
    for field in (resize(2, 2), "distort_param {}", "expand_param {}", "emit_constraint {}", "crop_h: 2 crop_w: 2"):
        cortado.refused(*write_job(cortado, data_layer("db", 1, field)), saying="only for AnnotatedData")
