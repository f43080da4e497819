"""What `cortado report` shows of the best test, and of a model's mistakes."""

import json
import re
from urllib.parse import unquote_to_bytes

import numpy as np
import pytest
from data_helpers import first_batch, png
from test_watching import CAFFE_LOG
from tiny_project import TRAIN, write_project

# The net takes an image for the class of its strongest channel, so its mistakes are known.
COLORS = np.random.default_rng(0).permutation(240)[:210].reshape(70, 3)
LABELS = np.arange(70) % 3
NET = """
layer { name: "feed" top: "data" top: "label" %s }
layer { name: "pool" type: "Pooling" bottom: "data" top: "pool" pooling_param { pool: AVE global_pooling: true } }
layer { name: "scale" type: "Scale" bottom: "pool" top: "scale" scale_param { filler { value: 0.02 } } }
layer { name: "loss" type: "SoftmaxWithLoss" bottom: "scale" bottom: "label" top: "loss" }
"""
FILES = 'type: "ImageData" image_data_param { source: "list.txt" batch_size: 8 shuffle: true }'
DATABASE = 'type: "Data" data_param { source: "records" batch_size: 8 }'


def page_data(cortado, *words):
    cortado.ok("report", *words)
    return json.loads(
        re.search(r'type="application/json">(.*?)</script>', (cortado.folder / "run.html").read_text())[1]
    )


def write_colors(cortado, source):
    write_project(cortado, base_lr=0, max_iter=1)
    for i, color in enumerate(COLORS):
        cortado.write(f"{i}.png", png(np.full((4, 330, 3), color)))
    cortado.write("list.txt", "".join(f"{i}.png {label}\n" for i, label in enumerate(LABELS)))
    cortado.ok("convert_imageset", "./", "list.txt", "records")
    cortado.write("net.prototxt", NET % source)
    cortado.ok(*TRAIN)


@pytest.mark.parametrize("source", [FILES, DATABASE], ids=["files", "database"])
def test_the_matrix_and_the_worst_mistakes_are_those_of_the_model(cortado, source):
    write_colors(cortado, source)
    review = page_data(cortado, "--solver=solver.prototxt")["review"]
    predicted = COLORS.argmax(1)
    pairs, counts = np.unique(np.stack([LABELS, predicted], 1), axis=0, return_counts=True)
    assert review["cells"] == np.column_stack([pairs, counts]).tolist()

    p = np.exp(0.02 * COLORS) / np.exp(0.02 * COLORS).sum(1, keepdims=True)
    worst = [i for i in np.argsort(p[np.arange(70), LABELS]) if predicted[i] != LABELS[i]][:24]
    key, names = ("file", [f"{i}.png" for i in worst]) if source == FILES else ("record", worst)
    assert [mistake[key] for mistake in review["mistakes"]] == names
    for mistake, i in zip(review["mistakes"], worst, strict=True):
        assert (mistake["label"], mistake["predicted"]) == (LABELS[i], predicted[i])
        assert mistake["label_probability"] == pytest.approx(p[i, LABELS[i]], rel=1e-2)

    cortado.write("picture.jpg", unquote_to_bytes(review["mistakes"][0]["picture"].removeprefix("data:image/jpeg,")))
    cortado.write("list.txt", "picture.jpg 0\n")
    pixels, _ = first_batch(cortado, NET.splitlines()[1] % FILES.replace("8", "1"))
    np.testing.assert_allclose(pixels.reshape(3, 2, 110).mean((1, 2)), COLORS[worst[0]], atol=3)


def test_the_classes_keep_the_models_numbers_in_a_set_that_lacks_one(cortado):
    write_colors(cortado, FILES)
    names = ["blue", "green", "red"]
    cortado.write("list.txt", "".join(f"{i}.png {names[label]}\n" for i, label in enumerate(LABELS)))
    cortado.ok(*TRAIN)
    cortado.write("list.txt", "0.png red\n1.png green\n")
    review = page_data(cortado, "--solver=solver.prototxt")["review"]
    assert review["names"] == names
    assert review["cells"] == [[1, COLORS[1].argmax(), 1], [2, COLORS[0].argmax(), 1]]


def test_the_best_test_is_the_solvers_or_else_the_most_accurate(cortado):
    write_project(cortado, test_interval=2, test_iter=1, early_stop_patience=9, best_is="HIGHEST")
    log = cortado.ok(*TRAIN).stderr
    cortado.write("own.log", log)
    tests = "".join(
        f"Iteration {200 + i}, Testing net (#0)\nTest net output #0: accuracy = {value}\n"
        for i, value in enumerate([0.5, "nan", 0.75, 0.75, 0.25])
    )
    cortado.write("caffe.log", CAFFE_LOG + tests)
    own, caffe = [run["best"] for run in page_data(cortado, "own.log", "caffe.log")["runs"]]
    assert f"Best test: iteration {own['iteration']}, {own['name']} = {own['value']}" in log
    assert caffe == {"iteration": 202, "name": "accuracy", "value": 0.75}


@pytest.mark.parametrize(
    ("words", "saying"),
    [
        (["--solver=solver.prototxt"], "train first"),
        (["--solver=solver.prototxt", "--set=best_model=absent.caffemodel"], "absent.caffemodel"),
        (["--model=net.prototxt"], "--weights is required"),
        (["--weights=a.caffemodel"], "needs --solver or --model"),
        (["--solver=solver.prototxt", "--model=net.prototxt"], "either"),
    ],
)
def test_a_review_without_a_model_is_refused(cortado, words, saying):
    write_project(cortado)
    cortado.refused("report", *words, saying=saying)
