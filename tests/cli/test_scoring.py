"""`test` once through a set, and on nets that have no score of their own."""

import re

import numpy as np
import pytest
from data_helpers import data_layer, png
from deploy_helpers import caffemodel, input_layer, layer

FLAGS = ["--model=net.prototxt", "--weights=w.caffemodel"]
# The class of a pixel is its brightest channel.
SCORES = layer("Scale", "data", "scores")
ACCURACY = layer("Accuracy", "scores label", "accuracy")
PREDICTED, LABELS = np.array([0, 1, 2, 0, 1, 2, 0]), np.array([0, 1, 2, 0, 0, 0, 1])


def listed(kind, block, fields):
    return layer(kind, "", "data label", f'{block} {{ source: "list.txt" {fields} }}')


def source_of_seven(cortado, kind, batch_size):
    pixels = 9 * np.eye(3)[PREDICTED].reshape(7, 1, 1, 3)
    cortado.write("w.caffemodel", caffemodel({"scores_Scale": [np.ones(3)]}))
    fields = f"batch_size: {batch_size} shuffle: true"
    if kind == "HDF5Data":
        with pytest.importorskip("h5py").File(cortado.folder / "set.h5", "w") as file:
            file["data"], file["label"] = pixels.reshape(7, 3, 1, 1), LABELS.astype("f4")
        cortado.write("list.txt", "set.h5\n")
        return listed(kind, "hdf5_data_param", fields)
    for i in range(7):
        cortado.write(f"{i}.png", png(pixels[i]))
        cortado.write(f"mask{i}.png", png([[LABELS[i]]]))
    if kind == "DenseImageData":
        cortado.write("list.txt", "".join(f"{i}.png mask{i}.png\n" for i in range(7)))
        return listed(kind, "dense_image_data_param", fields)
    cortado.write("list.txt", "".join(f"{i}.png {LABELS[i]}\n" for i in range(7)))
    if kind == "ImageData":
        return listed(kind, "image_data_param", fields + " rand_skip: 5")
    cortado.ok("convert_imageset", "./", "list.txt", "db")
    return data_layer("db", batch_size)


def matrix_of(result):
    return [[int(count) for count in line.split()[1:]] for line in result.stdout.splitlines()[2:5]]


@pytest.mark.parametrize("kind", ["Data", "ImageData", "DenseImageData", "HDF5Data"])
def test_each_record_counts_once_whatever_the_batch_size(cortado, kind):
    cortado.write("net.prototxt", source_of_seven(cortado, kind, 1) + SCORES + ACCURACY)
    for batch_size, flags in ((3, []), (7, []), (10, ["--iterations=all"])):
        result = cortado.ok("test", *FLAGS, "--confusion", f"--batch_size={batch_size}", *flags)
        assert matrix_of(result) == np.bincount(3 * LABELS + PREDICTED, minlength=9).reshape(3, 3).tolist()
        assert float(re.search(r"\] accuracy = (\S+)", result.stderr)[1]) == pytest.approx(4 / 7, abs=1e-5)
    assert "Running for 50 iterations" in cortado.ok("test", *FLAGS).stderr


def test_a_short_last_batch_passes_through_a_filter(cortado):
    kept = layer("Filter", "scores label label", "kept kept_label") + layer("Accuracy", "kept kept_label", "accuracy")
    cortado.write("net.prototxt", source_of_seven(cortado, "Data", 4) + SCORES + kept)
    assert matrix_of(cortado.ok("test", *FLAGS, "--confusion")) == [[0, 0, 0], [1, 1, 0], [0, 0, 1]]


def test_a_set_that_cannot_be_covered_once_is_refused(cortado):
    fixed = layer("Reshape", "scores", "scores2", "reshape_param { shape { dim: [3, 3] } }")
    cortado.write("net.prototxt", source_of_seven(cortado, "Data", 3) + SCORES + fixed)
    cortado.refused("test", *FLAGS, "--iterations=all", saying=["7 records leave 1", "scores2", "such as 1"])
    cortado.write("net.prototxt", input_layer({"data": [1, 3]}) + SCORES)
    cortado.refused("test", *FLAGS, "--iterations=all", saying="reads a set")
    cortado.refused("test", *FLAGS, "--per_class", saying="no class scores")


@pytest.mark.parametrize(
    "end",
    [
        layer("Softmax", "scores", "prob"),
        layer("Softmax", "scores", "prob") + layer("Silence", "label", ""),
        layer("ArgMax", "scores", "best", "argmax_param { axis: 1 }"),
        layer("HingeLoss", "scores label", "loss"),
        "",
    ],
)
def test_scores_and_labels_need_no_layer_that_compares_them(cortado, end):
    cortado.write("net.prototxt", source_of_seven(cortado, "Data", 2) + SCORES + end)
    assert "Overall accuracy: 0.5714" in cortado.ok("test", *FLAGS, "--per_class").stdout


def test_a_segmentation_is_scored_without_a_line_for_each_pixel(cortado):
    random = np.random.default_rng(0)
    predicted, labels = random.integers(0, 3, (3, 30, 40)), random.integers(0, 4, (3, 30, 40))  # 3 is void
    for i in range(3):
        cortado.write(f"{i}.png", png(9 * np.eye(3)[predicted[i]]))
        cortado.write(f"mask{i}.png", png(labels[i]))
    cortado.write("list.txt", "".join(f"{i}.png mask{i}.png\n" for i in range(3)))
    net = listed("DenseImageData", "dense_image_data_param", "batch_size: 2") + SCORES
    cortado.write("net.prototxt", net + layer("Softmax", "scores", "prob"))
    cortado.write("w.caffemodel", caffemodel({"scores_Scale": [np.ones(3)]}))
    result = cortado.ok("test", *FLAGS, "--iterations=all")
    assert f"Overall accuracy: {(predicted == labels)[labels < 3].mean():.4f}" in result.stdout
    assert f"Left out: {(labels == 3).sum()} of 3600 labels, such as 3" in result.stdout
    assert result.stderr.count("Batch ") == 4
    assert float(re.search(r"\] mean of label \S+ = (\S+)", result.stderr)[1]) == pytest.approx(labels.mean(), 1e-4)


@pytest.mark.parametrize(("end", "flags"), [("", []), (ACCURACY, ["--per_class"])])
def test_nan_without_a_loss_is_an_error(cortado, end, flags):
    cortado.write("net.prototxt", source_of_seven(cortado, "Data", 2) + SCORES + end)
    cortado.write("w.caffemodel", caffemodel({"scores_Scale": [[1, np.nan, 1]]}))
    cortado.refused("test", *FLAGS, "--iterations=1", *flags, saying="NaN")
