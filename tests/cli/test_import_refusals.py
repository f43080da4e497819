"""`cortado import` refuses what it cannot do, and files that are damaged or hostile, and then writes nothing."""

import os

import numpy as np
import pytest
from import_helpers import IMPORT, Imported, Model, onnx


def refused(cortado, content, *saying):
    if content is not None:
        cortado.write("model.onnx", content if isinstance(content, bytes | str) else content.SerializeToString())
    cortado.write("net.prototxt", "earlier")
    cortado.refused(*IMPORT, saying=["model.onnx", *saying])
    assert (cortado.folder / "net.prototxt").read_text() == "earlier"
    assert not (cortado.folder / "net.caffemodel").exists()


def cycle(m):
    return m.Add(m.Relu("b", outputs=["a"]), "x", outputs=["b"])


MISTAKES = {
    "operators": (lambda m: m.Atan(m.Hardmax("x", name="pick")), ["node 'pick' (Hardmax)", "Atan"]),
    "domain": (lambda m: m.Relu("x", domain="com.example"), ["com.example.Relu"]),
    "attribute": (lambda m: m.Relu("x", name="r", leak=0.1), ["node 'r' (Relu)", "attribute 'leak'"]),
    "value": (
        lambda m: m.Resize("x", "", [1.0, 1, 2, 2], mode="linear", antialias=1),
        ["(Resize)", "'antialias' is 1"],
    ),
    "type of attribute": (lambda m: m.Softmax("x", axis=1.0), ["'axis' is of the wrong type"]),
    "output": (lambda m: m.MaxPool("x", kernel_shape=[2, 2], outputs=["y", "at"])[1], ["its output 1, 'at'"]),
    "input": (lambda m: m.Relu("x", "x"), ["its input 1"]),
    "computed weights": (lambda m: m.Conv("x", "x"), ["a constant as its input W"]),
    "misfit": (lambda m: m.Conv("x", m.weights(2, 3, 1, 1)), ["(2x3x1x1)", "(1x2x4x4)"]),
    "ambiguous padding": (
        lambda m: m.MaxPool("x", kernel_shape=[1, 1], strides=[4, 4], auto_pad="SAME_UPPER"),
        ["runtimes disagree"],
    ),
    "cycle": (cycle, ["cycle"]),
    "loop of one": (lambda m: m.Relu("y", outputs=["y"]), ["cycle"]),
    "dangling": (lambda m: m.Add("x", "nowhere"), ["'nowhere', which nothing produces"]),
    "two sources": (lambda m: m.Relu("x", outputs=["x"]), ["two tensors are named 'x'"]),
    "huge constant": (lambda m: m.Add("x", m.ConstantOfShape([1 << 20, 1 << 20])), ["over the limit"]),
    "large constant": (lambda m: m.Add("x", m.ConstantOfShape([1 << 30])), ["over its limit"]),
    "huge blob": (lambda m: m.Tile("x", [1, 1, 1 << 15, 1 << 15]), ["over the limit"]),
    "huge range": (lambda m: m.Add("x", m.Range(0.0, 1.0, 1e-12)), ["over the limit"]),
    "division": (lambda m: m.Reshape("x", m.Div([32], [0])), ["by 0"]),
    "constant output": (lambda m: m.Shape("x"), ["does not depend on the values"]),
}


@pytest.mark.parametrize("name", MISTAKES)
def test_graphs(cortado, name):
    build, saying = MISTAKES[name]
    m = Model(x=[1, 2, 4, 4])
    refused(cortado, m.proto(build(m)), *saying)


def small_model():
    m = Model(x=[1, 2])
    return m.proto(m.MatMul("x", m.weights(2, 3, name="w")))


def test_a_file_that_is_cut_anywhere(cortado):
    whole = small_model().SerializeToString()
    for size in [*range(0, len(whole), 7), len(whole) - 6, len(whole) - 1]:
        refused(cortado, whole[:size])


def test_other_kinds_of_file(cortado):
    refused(cortado, "version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer")
    refused(cortado, b"PK\3\4\0\0\0\0archive/data.pkl", "PyTorch")
    os.truncate(cortado.write("model.onnx", b""), 2_000_000_000)
    refused(cortado, None, "this file is binary data")
    os.truncate(cortado.write("model.onnx", small_model().SerializeToString()), 3 << 30)
    refused(cortado, None, "over the limit")
    refused(cortado, small_model().SerializeToString() + b"\x72\0" * 4_000_001, "more than 4000000 fields")


def test_a_tensor_that_claims_more_than_it_holds(cortado):
    proto = small_model()
    proto.graph.initializer[0].dims[:] = [2, 1 << 29]
    refused(cortado, proto, "initializer 'w'", "but it holds 24")


def test_the_output_is_a_prefix(cortado):
    cortado.write("model.onnx", small_model().SerializeToString())
    cortado.refused("import", "--model=model.onnx", "--output=net.prototxt", saying="the start of two files' names")
    cortado.refused("import", "--model=model.onnx", "--output=missing/net", saying="missing")


def with_external_data(**entries):
    proto = small_model()
    tensor = proto.graph.initializer[0]
    data = tensor.raw_data
    tensor.ClearField("raw_data")
    tensor.data_location = onnx.TensorProto.EXTERNAL
    for key, value in entries.items():
        tensor.external_data.add(key=key, value=str(value))
    return proto, data


def test_external_data_in_the_folder(cortado):
    proto, data = with_external_data(location="parts/link", offset=5, length=24)
    cortado.write("parts/data", b"12345" + data + b"6")
    (cortado.folder / "parts/link").symlink_to("data")
    net = Imported(cortado, proto)
    x = np.float32([[1, 2]])
    assert np.allclose(net.run({"x": x})["t0"], x @ np.frombuffer(data, np.float32).reshape(2, 3))


def test_external_data_anywhere_else(cortado):
    outer = cortado.folder
    secret = cortado.write("model_secrets/data", with_external_data()[1])
    cortado.folder = outer / "model"
    cortado.write("short", b"1234")
    (cortado.folder / "link").symlink_to(secret)
    (cortado.folder / "door").symlink_to(secret.parent)
    os.mkfifo(cortado.folder / "pipe")
    for location in (secret, "../model_secrets/data", "door/../../model_secrets/data", "link", "door/data"):
        refused(cortado, with_external_data(location=location)[0], "outside the model's folder")
    for entries, saying in [
        ({"location": "pipe"}, "not a plain file"),
        ({"location": "absent"}, "No such file"),
        ({}, "no file's name"),
        ({"location": "short"}, "cut short"),
        ({"location": "short", "offset": 2**64 - 8}, "cut short"),
        ({"location": "short", "offset": -1}, "no number of bytes"),
        ({"location": "short", "length": 4}, "needs 24 bytes"),
    ]:
        refused(cortado, with_external_data(**entries)[0], saying)
