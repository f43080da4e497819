"""A safetensors file goes wherever a caffemodel does."""

import json
import os
import struct

import numpy as np
import pytest
from deploy_helpers import assert_agree, input_layer, predict_blobs

NET = (
    input_layer({"x": (2, 3, 1, 1)})
    + """
layer { name: "stem.conv" type: "Convolution" bottom: "x" top: "a" convolution_param { num_output: 4 kernel_size: 1 } }
layer { name: "stem.bn" type: "BatchNorm" bottom: "a" top: "b" batch_norm_param { scale_bias: true } }
layer { name: "gamma" type: "Scale" bottom: "b" top: "y" }
"""
)
X = np.float32([[1, 2, 3], [-1, 0, 2]]).reshape(2, 3, 1, 1)
# Exact in every type, and in an order that is not that of the blobs.
TENSORS = {
    "gamma": np.float32([1, -2, 0.5, 3]),
    "stem.bn.bias": np.float32([1, 2, 3, 4]),
    "stem.bn.running_var": np.float32([1, 4, 0.25, 16]),
    "stem.bn.weight": np.float32([2, 1, -1, 0.5]),
    "stem.conv.bias": np.float32([0, 1, 0, -1]),
    "stem.bn.running_mean": np.float32([0.5, -1, 2, 0]),
    "stem.conv.weight": np.arange(12, dtype=np.float32).reshape(4, 3) / 4,
    "head.weight": np.ones((2, 4), np.float32),
}
ENCODINGS = {
    "F32": lambda x: x.tobytes(),
    "F64": lambda x: x.astype(np.float64).tobytes(),
    "F16": lambda x: x.astype(np.float16).tobytes(),
    "BF16": lambda x: (x.view(np.uint32) >> 16).astype(np.uint16).tobytes(),
}


def file_of(header, data):
    text = header if isinstance(header, bytes) else json.dumps(header).encode()
    return struct.pack("<Q", len(text)) + text + data


def safetensors(tensors, dtype="F32"):
    header = {"__metadata__": {"format": "pt"}}
    header["stem.bn.num_batches_tracked"] = {"dtype": "I64", "shape": [], "data_offsets": [0, 8]}
    data = bytes(8)
    for name, values in tensors.items():
        start, data = len(data), data + ENCODINGS[dtype](values)
        header[name] = {"dtype": dtype, "shape": values.shape, "data_offsets": [start, len(data)]}
    return file_of(header, data)


def check(cortado, weights):
    t = TENSORS
    y = X[:, :, 0, 0] @ t["stem.conv.weight"].T + t["stem.conv.bias"] - t["stem.bn.running_mean"]
    y = (y / np.sqrt(t["stem.bn.running_var"] + 1e-5) * t["stem.bn.weight"] + t["stem.bn.bias"]) * t["gamma"]
    actual = predict_blobs(cortado, ["--model=net.prototxt", f"--weights={weights}"], {"x": X}, ["y"])
    assert_agree(actual, {"y": y.reshape(2, 4, 1, 1)})


@pytest.fixture(autouse=True)
def net(cortado):
    cortado.write("net.prototxt", NET)


@pytest.mark.parametrize("dtype", ENCODINGS)
def test_tensors_are_matched_by_name(cortado, dtype):
    cortado.write("weights.bin", safetensors(TENSORS, dtype))
    check(cortado, "weights.bin")


def test_a_folder_and_a_solver(cortado):
    cortado.write("hub/model.safetensors", safetensors(TENSORS))
    check(cortado, "hub")
    cortado.write(
        "solver.prototxt",
        'net: "net.prototxt" weights: "hub" base_lr: 0 lr_policy: "fixed" max_iter: 0 snapshot_prefix: "w"',
    )
    assert "Ignoring source layer head" in cortado.ok("train", "--solver=solver.prototxt").stderr
    check(cortado, "w_iter_0.caffemodel")
    cortado.refused("test", "--model=net.prototxt", "--weights=.", saying="without a model.safetensors")


def refused(cortado, content, *saying):
    cortado.write("w.safetensors", content)
    cortado.refused("test", "--model=net.prototxt", "--weights=w.safetensors", saying=["w.safetensors", *saying])


def test_tensors_that_do_not_fit(cortado):
    refused(
        cortado, safetensors({**TENSORS, "stem.conv.weight": np.ones((3, 4), np.float32)}), "'stem.conv' is 3x4 here"
    )
    refused(cortado, safetensors({"stem.conv.weight": TENSORS["stem.conv.weight"]}), "saved without a bias")
    refused(cortado, safetensors({"other.weight": TENSORS["gamma"]}), "match no layer", "other")
    cortado.write("w.safetensors", safetensors({"gamma": TENSORS["gamma"]}))
    log = cortado.ok("test", "--model=net.prototxt", "--weights=w.safetensors", "--iterations=1").stderr
    assert "match 1 of the net's 3 layers" in log


def entry(begin=0, end=16, shape=(4,), dtype="F32"):
    return {"dtype": dtype, "shape": shape, "data_offsets": [begin, end]}


DAMAGE = {
    "overlap": (file_of({"a": entry(), "b": entry(8, 24)}, bytes(24)), "'a' and 'b' overlap"),
    "gap": (file_of({"a": entry(4, 20)}, bytes(20)), "belong to no tensor"),
    "size": (file_of({"a": entry(0, 12)}, bytes(12)), "16 bytes, but it has 12"),
    "huge shape": (file_of({"a": entry(shape=[1 << 40, 1 << 40])}, bytes(16)), "over the limit"),
    "huge data": (file_of({"a": entry(0, 1 << 32, [1 << 30])}, bytes(16)), "cut short"),
    "huge header": (struct.pack("<Q", 1 << 62) + b"{}", "the limit is"),
    "negative": (file_of({"a": entry(shape=[-4])}, bytes(16)), "shape is not a list of whole numbers"),
    "backwards": (file_of({"a": entry(16, 0)}, bytes(16)), "not a start and an end"),
    "deep": (file_of(b'{"a":' + b"[" * 1_000_000, b""), "more than 100000 tensors"),
    "not json": (file_of(b'{"a"', b""), "not a JSON object"),
    "quantised": (file_of({"a.weight": entry(0, 4, dtype="I8")}, bytes(4)), "of type I8"),
    "twice": (file_of({"a": entry(), "a.weight": entry(16, 32)}, bytes(32)), "the same blob"),
}


@pytest.mark.parametrize("name", DAMAGE)
def test_damaged_files(cortado, name):
    refused(cortado, *DAMAGE[name])


def test_cut_and_overlong_files(cortado):
    whole = safetensors(TENSORS)
    for size in (3, 8, 9, 100, len(whole) - 100, len(whole) - 1):
        refused(cortado, whole[:size], "cut short")
    os.truncate(cortado.write("w.safetensors", whole), 1 << 38)
    cortado.refused("test", "--model=net.prototxt", "--weights=w.safetensors", saying="belong to no tensor")
