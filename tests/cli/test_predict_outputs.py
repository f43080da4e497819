"""What `predict` shows of each kind of output, which files it takes, and how much memory it needs."""

import os
import subprocess

import numpy as np
import pytest
from data_helpers import png
from deploy_helpers import caffemodel, input_layer, json_lines, layer

FLAGS = ["--model=net.prototxt", "--weights=w.caffemodel"]


def write_net(cortado, shape, layers, x=None, source=None):
    """The layers read `x`, which is the input as it is."""
    cortado.write("w.caffemodel", caffemodel({"x_Scale": [np.ones(shape[1])]}))
    cortado.write("net.prototxt", (source or input_layer({"data": shape})) + layer("Scale", "data", "x") + layers)
    if x is not None:
        np.save(cortado.folder / "x.npy", x)


def softmax(axis, top="prob"):
    return layer("Softmax", "x", top, f"softmax_param {{ axis: {axis} }}")


def read_png(cortado, path):
    return np.asarray(pytest.importorskip("PIL.Image").open(cortado.folder / path))


@pytest.mark.parametrize(
    ("shape", "axis"),
    [([2, 5], -1), ([2, 1, 1, 5], 3), ([2, 3, 5], 2), ([2, 5, 3], 1), ([2, 1, 3, 5], 3), ([2, 3, 5, 1], 2)],
)
def test_classes_lie_along_the_softmaxs_axis(cortado, shape, axis):
    x = np.random.default_rng(0).normal(size=shape)
    write_net(cortado, shape, softmax(axis), x)
    lines = json_lines(cortado.ok("predict", *FLAGS, "--json", "x.npy"))
    best = [[place["top"][0]["class"] for place in line.get("positions", [line])] for line in lines]
    assert best == x.argmax(axis).reshape(2, -1).tolist()


@pytest.mark.parametrize("end", [softmax(3), layer("ArgMax", "x", "y", "argmax_param { axis: -1 }")])
def test_a_map_may_have_its_classes_last(cortado, end):
    x = np.random.default_rng(0).normal(size=(1, 4, 6, 3))
    write_net(cortado, x.shape, end, x)
    (line,) = json_lines(cortado.ok("predict", *FLAGS, "--json", "x.npy"))
    np.testing.assert_array_equal(read_png(cortado, line["labels"]), x[0].argmax(2))


def test_every_output_is_given(cortado):
    x = np.array([[1, 3, 2], [6, 5, 4]])
    negated = layer("Power", "x", "negated", "power_param { scale: -1 }")
    cube = layer("Reshape", "x", "cube", "reshape_param { shape { dim: [0, 1, 3] } }")
    write_net(
        cortado, x.shape, softmax(1, "a") + negated + layer("Softmax", "negated", "b") + layer("AbsVal") + cube, x
    )
    lines = json_lines(cortado.ok("predict", *FLAGS, "--json", "x.npy"))
    assert [[line["outputs"][name]["top"][0]["class"] for name in "ab"] for line in lines] == [[1, 0], [0, 2]]
    assert [line["outputs"]["y"]["values"] for line in lines] == x.tolist()
    assert lines[0]["top"] == lines[0]["outputs"]["b"]["top"]
    np.testing.assert_array_equal(np.load(cortado.folder / "predictions/cube.npy"), x[:, None])
    text = cortado.ok("predict", *FLAGS, "x.npy").stdout
    assert text.startswith("x.npy[0]\n  a\n    0.6652  class 1\n")
    assert "  y\n    1 3 2\n" in text


def test_a_regressions_values_keep_their_order(cortado):
    x = np.array([[0.5, -2, 7, 1, 3, 4, 0]])
    write_net(cortado, x.shape, "", x)
    assert cortado.ok("predict", *FLAGS, "x.npy").stdout == "x.npy[0]\n  0.5 -2 7 1 3 4 0\n"
    assert cortado.ok("predict", *FLAGS, "--top_k=1", "x.npy").stdout == "x.npy[0]\n  7.0000  class 2\n"

    both = input_layer({"data": x.shape, "target": x.shape})
    write_net(cortado, x.shape, layer("EuclideanLoss", "x target", "loss"), source=both)
    assert json_lines(cortado.ok("predict", *FLAGS, "--json", "x.npy")) == [{"input": "x.npy[0]", "values": [*x[0]]}]
    cortado.write("names.txt", "\n".join("abcdefg"))
    assert cortado.ok("predict", *FLAGS, "--labels=names.txt", "x.npy").stdout.startswith("x.npy[0]\n  0.5  a\n  -2  b")


def test_a_regression_of_pixels_is_no_label_map(cortado):
    x = np.random.default_rng(0).normal(size=(1, 3, 4, 4)).astype("f4")
    both = input_layer({"data": x.shape, "target": x.shape})
    write_net(cortado, x.shape, layer("EuclideanLoss", "x target", "loss"), x, both)
    cortado.ok("predict", *FLAGS, "x.npy")
    assert [path.name for path in (cortado.folder / "predictions").iterdir()] == ["x.npy"]


@pytest.mark.parametrize(
    ("shape", "end"),
    [
        ([3, 4], softmax(1)),
        ([3, 4], ""),
        ([3, 4], layer("ArgMax")),
        ([3, 2, 2, 2], softmax(1)),
        ([3, 2, 2, 2], layer("ArgMax", options="argmax_param { axis: 1 }")),
    ],
)
def test_nan_is_an_error_that_spares_the_other_samples(cortado, shape, end):
    x = np.ones(shape)
    x[1, 1] = np.nan
    write_net(cortado, shape, end, x)
    result = cortado.refused("predict", *FLAGS, "--json", "x.npy", saying=["NaN", "'x.npy[1]'"])
    assert [line["input"] for line in json_lines(result)] == ["x.npy[0]", "x.npy[2]"]


def test_nan_is_an_error_in_saved_outputs_and_in_weights(cortado):
    write_net(cortado, [1, 2, 3], "", np.full((1, 2, 3), np.nan))
    cortado.refused("predict", *FLAGS, "x.npy", saying="NaN")
    write_net(cortado, [1, 2], layer("Threshold"), np.ones((1, 2)))
    cortado.write("w.caffemodel", caffemodel({"x_Scale": [[1, np.nan]]}))
    cortado.refused("predict", *FLAGS, "x.npy", saying=["NaN", "x_Scale"])
    cortado.refused("export", *FLAGS, "--output=m.onnx", saying=["NaN", "x_Scale"])


def test_no_image_of_a_folder_is_skipped_in_silence(cortado):
    write_net(cortado, [2, 1, 1, 1], softmax(1))
    for name in ("photos/a.png", "photos/b.jfif", "photos/no_ending", "more/c.PNG"):
        cortado.write(name, png([[7]]))
    (cortado.folder / "photos/linked").symlink_to("../more")
    (cortado.folder / "more/back").symlink_to("../photos")
    cortado.write("photos/labels.json", "{}")
    cortado.write("photos/._a.png", b"\0\5\26\7")
    result = cortado.ok("predict", *FLAGS, "--json", "photos")
    found = ["photos/a.png", "photos/b.jfif", "photos/linked/c.PNG", "photos/no_ending"]
    assert [line["input"] for line in json_lines(result)] == found
    assert "Skipped" not in result.stderr

    cortado.write("photos/moving.gif", b"GIF89a\1\0\1\0\0\0\0")
    cortado.write("photos/.cache/d.png", png([[7]]))
    (cortado.folder / "photos/gone.png").symlink_to("nowhere")
    log = cortado.ok("predict", *FLAGS, "photos").stderr
    assert all(words in log for words in ("Skipped 3 files", "moving.gif", ".cache/d.png", "gone.png"))
    cortado.write("photos/scan.tif", b"II*\0\10\0\0\0")
    cortado.refused("predict", *FLAGS, "photos", saying="scan.tif")


def peak_mebibytes(cortado, *arguments):
    environment = {**cortado.environment, "OMP_NUM_THREADS": "1", "ASAN_OPTIONS": "quarantine_size_mb=0"}
    with subprocess.Popen(
        cortado.command(*arguments), cwd=cortado.folder, env=environment, stdout=subprocess.DEVNULL
    ) as process:
        _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    return usage.ru_maxrss / 1024


@pytest.mark.parametrize(
    ("fields", "blob"),
    [("batch_size: 60 new_height: 8 new_width: 8", "prob"), ("batch_size: 60", "prob"), ("batch_size: 1", "x")],
    ids=["resized", "at its own size", "saved"],
)
def test_memory_does_not_grow_with_the_number_of_photos(cortado, fields, blob):
    side = 1500 if "new_height" in fields else 700  # the 60 would take 135 MB as bytes, or 118 MB as floats
    cortado.write("photo.pgm", f"P5 {side} {side} 255\n".encode() + bytes(side * side))
    cortado.write("small.png", png(np.zeros((8, 8))))
    cortado.write("list.txt", "small.png 0\n")
    source = layer("ImageData", "", "data label", f'image_data_param {{ source: "list.txt" is_color: false {fields} }}')
    pooled = layer("Pooling", "x", "y", "pooling_param { global_pooling: true }") + layer("Softmax", "y", "prob")
    write_net(cortado, [1, 1], pooled, source=source)
    few, many = (peak_mebibytes(cortado, "predict", *FLAGS, f"--blob={blob}", *["photo.pgm"] * n) for n in (2, 60))
    assert many < few + 50
    assert len(np.load(cortado.folder / f"predictions/{blob}.npy", mmap_mode="r")) == 60
