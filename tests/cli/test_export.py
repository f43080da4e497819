"""What `export` derives from a training file, and whole models in ONNX Runtime and OpenVINO."""

import gzip
import json
import re
import struct
from pathlib import Path

import numpy as np
import pytest
from data_helpers import data_layer, png, write_image_set
from deploy_helpers import Exported, assert_agree, blob_proto, input_layer, json_lines, layer, predict_blobs, snapshot

MODELS = Path(__file__).resolve().parents[2] / "models"
FASHION = Path("/usr/share/datasets/fashion-mnist")
SCORES = layer(
    "InnerProduct", "data", "scores", 'inner_product_param { num_output: 3 weight_filler { type: "xavier" } }'
)
CLASSIFIER = SCORES + layer("Accuracy", "scores label", "accuracy") + layer("SoftmaxWithLoss", "scores label", "loss")


def weights_of(cortado, model, shape):
    """From the fillers, with the BatchNorm statistics of one batch of noise."""
    net = (MODELS / model / "train_test.prototxt").read_text()
    label = [shape[0], 1, *shape[2:]] if model == "segnet_basic" else [shape[0]]
    noise = f'shape {{ dim: {shape} }} shape {{ dim: {label} }} data_filler {{ type: "gaussian" }} data_filler {{}}'
    body = net[[match.start() for match in re.finditer("^layer", net, re.MULTILINE)][2] :]
    cortado.write("noise.prototxt", layer("DummyData", "", "data label", f"dummy_data_param {{ {noise} }}") + body)
    return snapshot(cortado, "noise.prototxt")


@pytest.mark.parametrize(
    ("model", "shape"),
    [
        ("lenet", [2, 1, 28, 28]),
        ("cifar_cnn", [2, 3, 32, 32]),
        ("fashion_resnet", [2, 1, 28, 28]),
        ("resnet50", [2, 3, 64, 64]),
        ("segnet_basic", [2, 3, 24, 32]),
    ],
)
def test_both_runtimes_agree_on_the_models(cortado, model, shape):
    shape_flag = f"--shape=data:{'x'.join(map(str, [1, *shape[1:]]))}"
    weights = weights_of(cortado, model, shape)
    net = MODELS / model / "deploy.prototxt"
    if model == "segnet_basic":
        cortado.ok("compute_bn_statistics", "--model=noise.prototxt", weights, "--iterations=1", "--output=folded")
        weights = "--weights=folded.caffemodel"
    flags = [f"--model={net}", weights, shape_flag]
    exported = Exported(cortado, *flags)
    assert exported.inputs == {"data": ["batch", *shape[1:]]}
    assert "Mul" not in exported.operators

    arrays = {"data": np.random.default_rng(0).normal(size=shape).astype("f4")}
    expected = predict_blobs(cortado, [*flags, "--optimize=false"], arrays, ["prob"])
    assert expected["prob"].max() < 0.9999 or model == "segnet_basic"  # a saturated softmax would hide errors
    assert_agree(exported.in_onnx_runtime(arrays), expected)
    assert_agree(exported.in_openvino(arrays), expected)


def test_the_lstm_goes_on_from_run_to_run(cortado):
    net = MODELS / "char_lstm/deploy.prototxt"
    flags = [f"--model={net}", snapshot(cortado, net)]
    arrays = {"data": np.random.default_rng(0).integers(0, 256, (4, 2)).astype("f4"), "cont": np.ones((4, 2), "f4")}
    expected = predict_blobs(cortado, flags, arrays, ["prob"])
    whole = Exported(cortado, *flags)
    assert "--expose_state" in whole.result.stderr
    assert_agree(whole.in_onnx_runtime(arrays), expected)
    assert_agree(whole.in_openvino(arrays), expected)

    stepwise = Exported(cortado, *flags, "--expose_state")
    state = {name: np.zeros((1, 2, 512), "f4") for name in stepwise.inputs if name.endswith("_in")}
    assert len(state) == 4
    for t in range(4):
        outputs = stepwise.in_onnx_runtime({**state, **{name: array[t : t + 1] for name, array in arrays.items()}})
        state = {name: outputs[name.replace("_in", "_out")] for name in state}
        assert_agree(outputs, {"prob": expected["prob"][t : t + 1]})


def test_every_model_is_exported_by_some_test():
    assert {path.parent.name for path in MODELS.glob("*/solver.prototxt")} <= {
        "char_lstm",
        "cifar_cnn",
        "fashion_resnet",
        "lenet",
        "resnet50",
        "rgcn",
        "segnet_basic",
        "ssd_bccd",
    }


@pytest.mark.skipif(not FASHION.exists(), reason="needs the package dataset-fashion-mnist")
def test_fashion_mnist_scores_the_same_every_way(cortado):
    count = 300
    with gzip.open(FASHION / "t10k-images-idx3-ubyte.gz") as file:
        images = np.frombuffer(file.read(16 + 3000 * 784), np.uint8, offset=16).reshape(-1, 1, 28, 28)
    with gzip.open(FASHION / "t10k-labels-idx1-ubyte.gz") as file:
        labels = np.frombuffer(file.read(8 + 3000), np.uint8, offset=8)
    for split, part in (("train", slice(count, None)), ("test", slice(count))):
        cortado.write("images", struct.pack(">4I", 2051, len(labels[part]), 28, 28) + images[part].tobytes())
        cortado.write("labels", struct.pack(">2I", 2049, len(labels[part])) + labels[part].tobytes())
        cortado.ok("convert_mnist_data", "images", "labels", f"data/fashion-mnist/{split}_lmdb")
    net = MODELS / "lenet/train_test.prototxt"
    flags = [f"--model={net}", snapshot(cortado, net, 60, "base_lr: 0.01 momentum: 0.9")]
    log = cortado.ok("test", *flags, "--iterations=3").stderr
    right = round(float(re.search(r"\] accuracy = (\S+)", log)[1]) * count)
    assert right > 0.6 * count

    raw = {"data": images[:count].astype("f4")}
    exported = Exported(cortado, *flags)
    for outputs in (exported.in_onnx_runtime(raw), exported.in_openvino(raw)):
        assert (outputs["prob"].argmax(1) == labels[:count]).sum() == right
    for i in range(count):
        cortado.write(f"png/{i:03}.png", png(images[i, 0]))
    predicted = [line["top"][0]["class"] for line in json_lines(cortado.ok("predict", *flags, "--json", "png"))]
    assert (predicted == labels[:count]).sum() == right


@pytest.fixture
def images(cortado):
    """Three colour images of 9 x 8 in a database, and a mean file for them."""
    random = np.random.default_rng(0)
    pixels = random.integers(0, 256, (3, 9, 8, 3))
    write_image_set(cortado, pixels)
    cortado.ok("convert_imageset", "images/", "list.txt", "db")
    cortado.ok("compute_image_mean", "db", "mean.binaryproto")
    return pixels.transpose(0, 3, 1, 2).astype("f4")


def test_preprocessing_is_in_the_graph_and_its_metadata(cortado, images):
    transform = 'crop_size: 5 mean_file: "mean.binaryproto" scale: 0.01 mirror: true'
    cortado.write("net.prototxt", data_layer("db", 3, transform) + CLASSIFIER)
    flags = ["--model=net.prototxt", snapshot(cortado, "net.prototxt")]
    bare = Exported(cortado, *flags, "--preprocess=false")
    assert bare.inputs == {"data": ["batch", 3, 5, 5]}
    expected = bare.in_onnx_runtime({"data": (images - images.mean(0))[:, :, 2:7, 1:6] * np.float32(0.01)})

    exported = Exported(cortado, *flags)
    assert exported.outputs == {"prob": ["batch", 3]}
    assert exported.metadata == {
        "data.shape": "batch x 3 x 9 x 8",
        "data.channel_order": "BGR",
        "data.range": "0 to 255",
        "data.decoding": "resize it to 9x8",
        "data.preprocessing": "crop the centre 5x5; subtract the mean image; multiply by 0.01",
    }
    assert "batch x 3 x 9 x 8, BGR pixels, 0 to 255" in exported.result.stdout
    assert_agree(exported.in_onnx_runtime({"data": images}), expected)
    assert_agree(predict_blobs(cortado, flags, {"data": images}, ["prob"]), expected)


def test_a_deploy_file_has_no_labels_and_notes_the_preprocessing(cortado, images):
    cortado.write(
        "net.prototxt", data_layer("db", 3, "crop_size: 5 mean_value: [100, 110, 120] scale: 0.01") + CLASSIFIER
    )
    weights = snapshot(cortado, "net.prototxt")
    result = cortado.ok("export", "--model=net.prototxt", "--output=deploy.prototxt", "--batch_size=1")
    assert "subtract 100, 110, 120; multiply by 0.01" in result.stdout
    described = json.loads(cortado.ok("memory", "--model=deploy.prototxt", "--phase=TEST", "--json").stdout)
    assert described["nets"][0]["blobs"] == {"data": [1, 3, 5, 5], "scores": [1, 3], "prob": [1, 3]}

    expected = predict_blobs(cortado, ["--model=net.prototxt", weights], {"data": images}, ["prob"])
    assert_agree(Exported(cortado, "--model=deploy.prototxt", weights).in_onnx_runtime({"data": images}), expected)


def head(name):
    return layer("InnerProduct", "data", name, "inner_product_param { num_output: 1 }")


@pytest.mark.parametrize(
    ("layers", "outputs"),
    [
        (head("a") + layer("SoftmaxWithLoss", "a label", "aux", "loss_weight: 0.3") + CLASSIFIER, ["prob"]),
        (head("a") + layer("EuclideanLoss", "label a", "l2", "loss_weight: 0.3") + CLASSIFIER, ["a", "prob"]),
        (CLASSIFIER + layer("Softmax", "scores", "own"), ["own"]),
        (head("a") + layer("SigmoidCrossEntropyLoss", "a label", "loss"), ["prob"]),
        (head("a") + layer("RegionLoss", "a label", "loss"), ["a"]),
        (
            head("a")
            + layer("Bias", "a label", "gap", "bias_param { axis: 0 }")
            + layer("Reduction", "gap", "loss", "loss_weight: 1"),
            ["a"],
        ),
        (head("a") + layer("Flatten", "label", "flat", "flatten_param { axis: 0 }"), ["a"]),
    ],
    ids=["auxiliary loss", "two tasks", "own softmax", "sigmoid", "a fork's loss", "composed loss", "loose label"],
)
def test_losses_give_way_to_predictions(cortado, layers, outputs):
    cortado.write("net.prototxt", data_layer("absent", 4) + layers)
    exported = Exported(cortado, "--model=net.prototxt", "--shape=data:4x1x2x2,label:4")
    assert "fillers" in exported.result.stderr
    assert list(exported.inputs) == ["data"]
    assert list(exported.outputs) == outputs


def test_the_mean_file_tells_the_size_where_the_data_is_gone(cortado):
    cortado.write("mean.binaryproto", blob_proto(np.zeros((1, 3, 6, 7))))
    cortado.write("net.prototxt", data_layer("absent", 4, 'crop_size: 4 mean_file: "mean.binaryproto"') + CLASSIFIER)
    assert Exported(cortado, "--model=net.prototxt").inputs == {"data": ["batch", 3, 6, 7]}


def test_sampled_dropout_stays_random(cortado):
    dropout = layer("Dropout", options="dropout_param { dropout_ratio: 0.25 sample_weights_test: true }")
    cortado.write("net.prototxt", input_layer({"x": [1, 4000]}) + dropout)
    exported = Exported(cortado, "--model=net.prototxt")
    assert "Dropout" in exported.operators
    y = exported.in_onnx_runtime({"x": np.full((2, 4000), 3, "f4")})["y"]
    assert set(np.round(y, 4).ravel()) == {0, 4}
    assert abs((y == 0).mean() - 0.25) < 0.03


def test_a_batch_size_that_the_layers_fix_stays(cortado):
    cortado.write(
        "net.prototxt", input_layer({"x": [2, 3]}) + layer("Reshape", options="reshape_param { shape { dim: 6 } }")
    )
    exported = Exported(cortado, "--model=net.prototxt")
    assert exported.inputs == {"x": [2, 3]}
    assert "batch axis is not free" in exported.result.stderr


STOCHASTIC = layer("Pooling", "data", "y", "phase: TRAIN pooling_param { pool: STOCHASTIC kernel_size: 2 }")
SHAPED = ["--shape=data:1x1x2x2", "--output=m.onnx"]


@pytest.mark.parametrize(
    ("transform", "layers", "flags", "saying"),
    [
        ("", layer("Python", "data", "y"), SHAPED, ["y_Python", "Python layers"]),
        ("", STOCHASTIC, SHAPED, ["y_Pooling", "STOCHASTIC"]),
        ("", CLASSIFIER, ["--output=m.onnx"], ["absent", "--shape=data:"]),
        ('mean_file: "gone"', CLASSIFIER, [*SHAPED, "--weights=w"], ["gone", "--mean_file"]),
        ("", CLASSIFIER, ["--shape=dta:1x1x2x2", "--output=m.onnx"], "did you mean 'data'"),
        ("", CLASSIFIER, [*SHAPED, "--mean_value=1,2"], "2 mean values"),
        ("", CLASSIFIER, [*SHAPED, "--scale=2", "--preprocess=false"], "cannot go with"),
        ("", CLASSIFIER, [*SHAPED, "--expose_state"], "LSTM or RNN"),
        ("", CLASSIFIER, ["--output=m.txt"], ".onnx or .prototxt"),
        ("", CLASSIFIER, ["--output=net.prototxt"], "would replace"),
    ],
)
def test_refusals_leave_no_file(cortado, transform, layers, flags, saying):
    cortado.write("net.prototxt", data_layer("absent", 4, transform) + layers)
    cortado.refused("export", "--model=net.prototxt", *flags, saying=saying)
    assert [path.name for path in cortado.folder.iterdir()] == ["net.prototxt"]
