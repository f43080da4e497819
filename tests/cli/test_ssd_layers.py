"""SSD's layers on random boxes against ssd_reference.py, and the mAP, the result files and the export that follow."""

import json
import re

import h5py
import numpy as np
import pytest
import ssd_reference as reference
from deploy_helpers import Exported, caffemodel, input_layer, layer
from mpi_helpers import under_mpirun

IMAGES, PRIORS, CLASSES = 3, 40, 4


def fields(options):
    def field(name, value):
        return f"{name} {{ {fields(value)} }}" if isinstance(value, dict) else f"{name}: {value}"

    return " ".join(field(name, value) for name, value in options.items())


def random_boxes(rng, count):
    """On a coarse grid, so that overlaps tie. Some cross the image's edge."""
    corners = rng.integers(-1, 10, (count, 2))
    return np.concatenate([corners, corners + rng.integers(3, 9, (count, 2))], axis=1) / 16


def random_labels(rng, counts, classes=(1, 2, 3)):
    """In no order, and with idle rows among them."""
    images = np.repeat(np.arange(len(counts)), counts)
    size = len(images)
    rows = [images, rng.choice(classes, size), np.zeros(size), random_boxes(rng, size), rng.random(size) < 0.2]
    return rng.permutation(np.concatenate([np.column_stack(rows), np.full((2, 8), -1)]))


def random_head(rng, options):
    classes = options["num_classes"]
    offsets = rng.normal(size=(IMAGES, PRIORS, 1 if options.get("share_location", True) else classes, 4))
    priors = np.array([random_boxes(rng, PRIORS), np.tile([0.125, 0.125, 0.25, 0.25], (PRIORS, 1))])
    return offsets * 0.5, rng.normal(size=(IMAGES, PRIORS, classes)), priors


def write_net(cortado, blobs, layers):
    """Each blob is the top of a Parameter layer."""
    text = "".join(
        layer("Parameter", "", name, f"parameter_param {{ shape {{ dim: {list(values.shape)} }} }}")
        for name, values in blobs.items()
    )
    cortado.write("net.prototxt", text + layers)
    cortado.write("start.caffemodel", caffemodel({f"{name}_Parameter": [values] for name, values in blobs.items()}))
    return "--model=net.prototxt", "--weights=start.caffemodel"


def head_blobs(offsets, scores, priors):
    return {"loc": offsets.reshape(IMAGES, -1), "conf": scores.reshape(IMAGES, -1), "priors": priors.reshape(1, 2, -1)}


def logged_rows(log, name, width, batch=0):
    return np.array(re.findall(rf"Batch {batch}, {name} = (\S+)", log), float).reshape(-1, width)


HARD = {"mining_type": "HARD_EXAMPLE", "sample_size": 12}
UNSHARED = {"share_location": False, "mining_type": "NONE"}
LOSSES = [
    {"code_type": "CENTER_SIZE"},
    {"code_type": "CORNER_SIZE", "match_type": "BIPARTITE", "neg_pos_ratio": 1.5, "loc_weight": 2},
    {"conf_loss_type": "LOGISTIC", "loc_loss_type": "L2", "use_difficult_gt": False, "background_label_id": 2},
    {"ignore_cross_boundary_bbox": True, "neg_overlap": 0.25, "overlap_threshold": 0.375},
    {"use_prior_for_matching": False, "bp_inside": True, "code_type": "CENTER_SIZE"},
    {"encode_variance_in_target": True, "code_type": "CENTER_SIZE"},
    {"map_object_to_agnostic": True, "num_classes": 2},
    {"nms_param": {"nms_threshold": 0.25, "top_k": 15}},
    {**HARD, "ignore_cross_boundary_bbox": True},
    {**HARD, "nms_param": {"nms_threshold": 0.5, "top_k": 99}, "use_prior_for_nms": True},
    UNSHARED,
    {**UNSHARED, "use_prior_for_matching": False},
]


@pytest.mark.parametrize("counts", [(3, 0, 5), (0, 0, 0), (60, 1, 17)], ids=["few", "none", "many"])
@pytest.mark.parametrize("number", range(len(LOSSES)))
def test_the_loss_and_its_gradients_follow_the_reference(cortado, number, counts):
    options = {"num_classes": CLASSES, **LOSSES[number]}
    rng = np.random.default_rng([number, *counts])
    head = random_head(rng, options)
    labels = random_labels(rng, counts, [c for c in range(CLASSES) if c != options.get("background_label_id", 0)])
    blobs = {**head_blobs(*head), "label": labels[None, None]}
    write_net(cortado, blobs, layer("MultiBoxLoss", " ".join(blobs), "y", fields({"multibox_loss_param": options})))
    solver = 'net: "net.prototxt" base_lr: 1 lr_policy: "fixed" max_iter: 1 display: 1 snapshot_format: HDF5'
    cortado.write("solver.prototxt", solver)
    log = cortado.ok("train", "--solver=solver.prototxt", "--weights=start.caffemodel").stderr

    loss, *gradients = reference.multibox_loss(*head, labels, options)
    assert float(re.search(r"Iteration 0 .*loss = (\S+)", log)[1]) == pytest.approx(loss, rel=1e-4)
    with h5py.File(cortado.folder / "solver_iter_1.caffemodel.h5") as file:
        for name, gradient in zip(["loc", "conf"], gradients, strict=True):
            step = blobs[name] - file[f"data/{name}_Parameter/0"][...]
            np.testing.assert_allclose(step.ravel(), gradient.ravel(), rtol=1e-4, atol=2e-6)


@pytest.mark.parametrize(("column", "value", "words"), [(1, 0, "class 0"), (1, 4, "class 4"), (0, 3, "image 3")])
def test_a_box_that_fits_no_class_or_image_stops_the_run(cortado, column, value, words):
    rng = np.random.default_rng(0)
    labels = np.array([[0, 1, 0, 0.1, 0.1, 0.5, 0.5, 0]])
    labels[0, column] = value
    blobs = {**head_blobs(*random_head(rng, {"num_classes": CLASSES})), "label": labels[None, None]}
    loss = layer("MultiBoxLoss", " ".join(blobs), "y", f"multibox_loss_param {{ num_classes: {CLASSES} }}")
    cortado.refused("test", *write_net(cortado, blobs, loss), saying=["y_MultiBoxLoss", words])


OUTPUTS = [
    {"code_type": "CENTER_SIZE", "confidence_threshold": 0.25, "keep_top_k": 12, "nms_param": {"top_k": 20}},
    {"code_type": "CORNER_SIZE", "confidence_threshold": 1.5, "background_label_id": -1},
    {"share_location": False, "keep_top_k": 30, "nms_param": {"nms_threshold": 0.45}},
    {"variance_encoded_in_target": True, "background_label_id": 3, "nms_param": {"top_k": 9}},
    {"confidence_threshold": 2.25, "keep_top_k": 1},
    {"confidence_threshold": 99},
    {"keep_top_k": 0},
    {"keep_top_k": 40, "nms_param": {"nms_threshold": 0.75, "eta": 0.9}},
]


def detector(number):
    options = {"num_classes": CLASSES, **OUTPUTS[number]}
    offsets, scores, priors = random_head(np.random.default_rng(number), options)
    head = offsets, np.round(scores * 4) / 4, priors
    text = layer("DetectionOutput", "loc conf priors", "found", fields({"detection_output_param": options}))
    return head_blobs(*head), text, reference.detection_output(*head, options)


@pytest.mark.parametrize("number", range(len(OUTPUTS)))
def test_detections_follow_the_reference_and_other_layers_see_only_those(cortado, number):
    blobs, text, expected = detector(number)
    log = cortado.ok("test", *write_net(cortado, blobs, text), "--iterations=1").stderr
    np.testing.assert_allclose(logged_rows(log, "found", 7), expected, rtol=1e-4, atol=1e-6)

    text += layer("Reduction", "found", "mean", "reduction_param { operation: MEAN }")
    log = cortado.ok("test", *write_net(cortado, blobs, text), "--iterations=2").stderr
    assert logged_rows(log, "mean", 1, batch=1).item() == pytest.approx(expected.mean(), rel=1e-4)


@pytest.mark.parametrize("number", range(len(OUTPUTS) - 1))
def test_exported_detections_follow_the_reference(cortado, number):
    blobs, text, expected = detector(number)
    given = {name: blobs.pop(name).astype(np.float32) for name in ["loc", "conf"]}
    inputs = input_layer({name: (1, values.shape[1]) for name, values in given.items()})
    exported = Exported(cortado, *write_net(cortado, blobs, inputs + text))
    assert exported.outputs == {"found": [1, 1, "found_rows", 7]}
    np.testing.assert_allclose(exported.in_onnx_runtime(given)["found"][0, 0], expected, rtol=1e-4, atol=1e-6)


def test_a_falling_threshold_is_not_exported(cortado):
    blobs, text, _ = detector(len(OUTPUTS) - 1)
    inputs = input_layer({name: blobs.pop(name).shape for name in ["loc", "conf"]})
    cortado.refused("export", *write_net(cortado, blobs, inputs + text), "--output=model.onnx", saying="eta")


def test_a_whole_ssd_is_exported_with_a_free_batch(cortado, repository):
    text = (repository / "tests/conformance/cases/nets/ssd_deploy/net.prototxt").read_text()
    cortado.write("net.prototxt", input_layer({"data": (1, 3, 16, 16)}) + text.split("\n", 1)[1])
    weights = f"--weights={repository}/tests/conformance/cases/nets/ssd_deploy/start.caffemodel"
    exported = Exported(cortado, "--model=net.prototxt", weights)
    assert exported.inputs == {"data": ["batch", 3, 16, 16]}

    images = np.random.default_rng(0).normal(size=(2, 3, 16, 16)).astype(np.float32)
    cortado.write("net.prototxt", text)
    cortado.write("images.caffemodel", caffemodel({"data": [images]}))
    log = cortado.ok("test", "--model=net.prototxt", f"{weights},images.caffemodel", "--iterations=1").stderr
    found = exported.in_onnx_runtime({"data": images})["detection_out"][0, 0]
    assert set(found[:, 0]) == {0, 1}
    np.testing.assert_allclose(found, logged_rows(log, "detection_out", 7), rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_boxes_keep_all_their_bits_in_mixed_precision(cortado, precision):
    """Narrow offsets and scores that are exact must give the loss and the boxes of fp32."""
    rng = np.random.default_rng(0)
    offsets, scores, priors = (np.round(x * 32) / 32 for x in random_head(rng, {"num_classes": CLASSES}))
    priors[0] += rng.random(priors[0].shape) / 100
    blobs = {**head_blobs(offsets, scores, priors), "label": random_labels(rng, (4, 2, 3))[None, None]}
    text = ""
    for name in ["loc", "conf"]:
        blobs[name] = blobs[name].reshape(IMAGES, 1, PRIORS, -1)
        text += layer("Pooling", name, name, "pooling_param { kernel_size: 1 }")
    options = f"num_classes: {CLASSES} code_type: CENTER_SIZE"
    text += layer("MultiBoxLoss", "loc conf priors label", "y", f"multibox_loss_param {{ {options} }}")
    text += layer("DetectionOutput", "loc conf priors", "z", f"detection_output_param {{ {options} keep_top_k: 20 }}")
    flags = "test", *write_net(cortado, blobs, text), "--iterations=1"
    wide = cortado.ok(*flags, "--precision=fp32").stderr
    for optimize in ["true", "false"]:
        narrow = cortado.ok(*flags, f"--precision={precision}", f"--optimize={optimize}").stderr
        np.testing.assert_allclose(logged_rows(narrow, "y", 1), logged_rows(wide, "y", 1), rtol=2e-5)
        np.testing.assert_allclose(logged_rows(narrow, "z", 7), logged_rows(wide, "z", 7), rtol=2e-5, atol=1e-6)


def evaluation(cortado, rng, options, counts=(6, 0, 9)):
    labels = random_labels(rng, counts)
    found = np.concatenate([labels, labels, random_labels(rng, (9, 5, 0))])[:, :7]
    real = found[:, 0] >= 0
    found[real, 2] = rng.integers(1, 9, real.sum()) / 8
    found[real, 3:] += rng.integers(-1, 2, (real.sum(), 4)) / 16
    text = layer("DetectionEvaluate", "found label", "marks", fields({"detection_evaluate_param": options}))
    return write_net(cortado, {"found": found[None, None], "label": labels[None, None]}, text), found, labels


@pytest.mark.parametrize("counts", [(6, 0, 9), (0, 0, 0), (40, 3, 1)])
@pytest.mark.parametrize("more", [{}, {"evaluate_difficult_gt": False, "overlap_threshold": 0.75}])
def test_marks_follow_the_reference(cortado, more, counts):
    options = {"num_classes": CLASSES, **more}
    flags, found, labels = evaluation(cortado, np.random.default_rng(counts), options, counts)
    result = cortado.ok("test", *flags, "--iterations=1", "--per_class")
    expected = reference.detection_evaluate(found, labels, options)
    np.testing.assert_array_equal(logged_rows(result.stderr, "marks", 5), expected)
    for version in ["11point", "MaxIntegral", "Integral"]:
        precisions = [reference.average_precision(expected, label, version) for label in range(1, CLASSES)]
        assert float(re.search(rf"(\S+) \({version}\)", result.stdout)[1]) == pytest.approx(
            np.mean(precisions), abs=1e-4
        )
    assert float(re.search(r"^3 .* (\S+)$", result.stdout, re.MULTILINE)[1]) == pytest.approx(precisions[2], abs=1e-4)


def test_sizes_go_on_from_batch_to_batch_past_images_without_rows(cortado):
    sizes = [(16, 16), (32, 16), (1600, 3200), (16, 48), (160, 16)]
    cortado.write("sizes.txt", "".join(f"image {i} {height} {width}\r\n" for i, (height, width) in enumerate(sizes)))
    options = {"num_classes": CLASSES, "overlap_threshold": 0.3125, "name_size_file": '"sizes.txt"'}
    rng = np.random.default_rng(3)
    offsets, scores, priors = random_head(rng, options)
    scores[-1] = -9
    head, labels = (offsets * 0, scores, priors), random_labels(rng, (12, 12, 0))
    output = {"num_classes": CLASSES, "confidence_threshold": 0}
    text = layer("DetectionOutput", "loc conf priors", "found", fields({"detection_output_param": output}))
    text += layer("DetectionEvaluate", "found label", "marks", fields({"detection_evaluate_param": options}))
    flags = write_net(cortado, {**head_blobs(*head), "label": labels[None, None]}, text)
    log = cortado.ok("test", *flags, "--iterations=3").stderr
    found = reference.detection_output(*head, output)
    expected = [reference.detection_evaluate(found, labels, options, (sizes * 2)[3 * i :]) for i in range(3)]
    assert not np.array_equal(expected[0], expected[1])
    for batch in range(3):
        np.testing.assert_allclose(logged_rows(log, "marks", 5, batch), expected[batch], rtol=1e-5)

    cortado.write("sizes.txt", "a 10 10\nb 10\n")
    cortado.refused("test", *flags, saying=["sizes.txt:2", "NAME HEIGHT WIDTH"])
    (cortado.folder / "sizes.txt").unlink()
    cortado.refused("test", *flags, saying="sizes.txt")
    cortado.ok("memory", flags[0], "--phase=TEST")


def write_solver(cortado, more):
    train = layer("DummyData", "", "x", "dummy_data_param { shape { dim: 2 } } loss_weight: 1")
    rest = 'test_net: "net.prototxt" test_iter: 3 test_interval: 1 max_iter: 1 base_lr: 0 lr_policy: "fixed"'
    cortado.write("solver.prototxt", f"train_net_param {{ {train} }} {rest} {more}")
    return "train", "--solver=solver.prototxt", "--weights=start.caffemodel"


@pytest.mark.parametrize(("version", "ranks"), [("11point", 1), ("MaxIntegral", 1), ("Integral", 2)])
def test_the_solver_pools_its_batches_into_one_map(cortado, version, ranks):
    options = {"num_classes": CLASSES + 1}
    _, found, labels = evaluation(cortado, np.random.default_rng(1), options)
    command = write_solver(cortado, f'eval_type: "detection" ap_version: "{version}" show_per_class_result: true')
    log = (under_mpirun(cortado, ranks) if ranks > 1 else cortado).ok(*command).stderr
    rows = np.tile(reference.detection_evaluate(found, labels, options), (3, 1))
    precisions = [reference.average_precision(rows, label, version) for label in range(1, CLASSES + 1)]
    logged = re.findall(r"Test net output #(\d+): marks = (\S+)", log)
    assert [(number, float(value)) for number, value in logged] == [("0", pytest.approx(np.mean(precisions), 1e-5))] * 2
    assert float(re.search(r"class2: (\S+)", log)[1]) == pytest.approx(precisions[1], 1e-5)
    assert log.count("Missing true_pos for label: 4") == 2


def test_mistakes_in_the_solver_are_refused(cortado):
    write_net(cortado, {"x": np.zeros(2)}, "")
    cortado.refused(*write_solver(cortado, 'eval_type: "Detection"'), saying='"classification" or "detection"')
    cortado.refused(*write_solver(cortado, 'ap_version: "11"'), saying='"11point"')
    cortado.refused(*write_solver(cortado, 'eval_type: "detection"'), saying="DetectionEvaluate")


def test_result_files_hold_a_whole_round_and_undo_the_padding(cortado):
    cortado.write("map.prototxt", 'item { name: "none" label: 0 } item { name: "a \\"b" label: 1 }')
    cortado.write("sizes.txt", "007 100 200\nb 200 100\n")
    save = 'output_directory: "out" output_name_prefix: "r" output_format: "COCO" label_map_file: "map.prototxt" '
    save += 'name_size_file: "sizes.txt" resize_param { resize_mode: FIT_LARGE_SIZE_AND_PAD height: 50 width: 50 }'
    options = f"detection_output_param {{ num_classes: 2 save_output_param {{ {save} }} }}"
    priors = np.array([[[0.375, 0.125, 0.5, 0.5], [1, 1, 1, 1]]])
    blobs = {"loc": np.zeros((1, 4)), "conf": np.array([[0.25, 0.75]]), "priors": priors}
    flags = write_net(cortado, blobs, layer("DetectionOutput", "loc conf priors", "found", options))
    cortado.ok("test", *flags, "--iterations=1")
    assert not list((cortado.folder / "out").iterdir())
    cortado.ok("test", *flags, "--iterations=5")
    assert json.loads((cortado.folder / "out/r.json").read_text()) == [
        {"image_id": 7, "category_id": 'a "b', "bbox": [75, 0, 25, 50], "score": 0.75},
        {"image_id": "b", "category_id": 'a "b', "bbox": [25, 25, 25, 75], "score": 0.75},
    ]
    cortado.write("map.prototxt", 'item { name: "none" label: 0 }')
    cortado.refused("test", *flags, saying=["map.prototxt", "label 1"])
