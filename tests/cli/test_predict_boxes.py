"""`predict` and `export` on detectors."""

import numpy as np
import pytest
from box_helpers import LABEL_MAP, annotated_layer, make_database, noise
from data_helpers import logged, png, write_job
from deploy_helpers import caffemodel, input_layer, json_lines, layer, snapshot
from PIL import Image

# Each quarter of an input of 8x8 has one prior, and its mean blue, green and red are the scores of the three classes.
BODY = (
    layer("Pooling", "data", "cells", "pooling_param { pool: AVE kernel_size: 4 stride: 4 }")
    + layer("Permute", "cells", "last", "permute_param { order: [0, 2, 3, 1] }")
    + layer("Flatten", "last", "conf")
    + layer("InnerProduct", "cells", "loc", "inner_product_param { num_output: 16 }")
    + layer("PriorBox", "cells data", "priors", "prior_box_param { min_size: 4 }")
)
LOSS = layer("MultiBoxLoss", "loc conf priors label", "loss", "multibox_loss_param { num_classes: 3 }")
RESULT_FILES = """save_output_param { output_directory: "results" output_format: "VOC" label_map_file: "map.prototxt"
                                      name_size_file: "elsewhere.txt" }"""
OUTPUT = layer(
    "DetectionOutput", "loc conf priors", "out", f"detection_output_param {{ num_classes: 3 {RESULT_FILES} }}"
)
WEIGHTS = "--weights=zeros.caffemodel"
STRETCH = "scale: 0.02 resize_param { height: 8 width: 8 }"


@pytest.fixture(autouse=True)
def files(cortado):
    cortado.write("zeros.caffemodel", caffemodel({"loc_InnerProduct": [np.zeros((16, 12)), np.zeros(16)]}))
    cortado.write("map.prototxt", LABEL_MAP.replace('item { name: "ox" label: 3 }', ""))
    write_picture(cortado, "a.png", 40, 80)


def write_picture(cortado, name, height, width):
    """Blue, but for a red top right and a green bottom left."""
    image = np.tile([255, 0, 0], (height, width, 1))
    image[: height // 2, width // 2 :], image[height // 2 :, : width // 2] = (0, 0, 255), (0, 204, 0)
    cortado.write(name, png(image))


def model(cortado, net):
    return f"--model={cortado.write('net.prototxt', net)}"


def training_net(transform, batch_size=2):
    data = annotated_layer(batch_size, transform + " force_color: true", 'label_map_file: "map.prototxt"')
    return data + BODY + LOSS


def boxes_of(result):
    return [[(found["label"], found["box"]) for found in line["detections"]] for line in json_lines(result)]


def test_a_deploy_file(cortado):
    flags = [model(cortado, input_layer({"data": (1, 3, 8, 8)}) + BODY + OUTPUT), WEIGHTS, f"--scale={1 / 255}"]
    assert cortado.ok("predict", *flags, "a.png").stdout.splitlines() == [
        "a.png: predictions/a.boxes.png",
        "  1.0000  dog  (40, 0) to (80, 20)",
        "  0.8000  Cat  (0, 20) to (40, 40)",
    ]
    assert not (cortado.folder / "results").exists()
    drawn = np.asarray(Image.open(cortado.folder / "predictions/a.boxes.png"))
    assert drawn[14, 60].tolist() == [255, 0, 0] != drawn[19, 60].tolist()
    assert (drawn[:9, 30:] == 0).all(axis=2).sum() > 50  # the caption

    names = cortado.write("names.txt", "nothing\ngreen\nred\n")
    (line,) = json_lines(
        cortado.ok("predict", *flags, f"--labels={names}", "--json", "--top_k=1", "--draw=false", "a.png")
    )
    found = {"class": 2, "label": "red", "score": pytest.approx(1), "box": [40, 0, 80, 20]}
    assert line == {"input": "a.png", "width": 80, "height": 40, "detections": [found]}
    cortado.refused("predict", *flags, f"--labels={cortado.write('two.txt', 'a')}", "a.png", saying="background")
    cortado.refused("predict", *flags, "--threshold=50", "a.png", saying="--threshold")


def test_each_image_of_a_batch_gets_its_own_boxes(cortado):
    write_picture(cortado, "b.png", 64, 16)
    cortado.write("empty.png", png(np.tile([255, 0, 0], (9, 9, 1))))
    result = cortado.ok(
        "predict", model(cortado, training_net(STRETCH)), WEIGHTS, "--json", "empty.png", "a.png", "b.png"
    )
    assert boxes_of(result) == [
        [],
        [("dog", [40, 0, 80, 20]), ("Cat", [0, 20, 40, 40])],
        [("dog", [8, 0, 16, 32]), ("Cat", [0, 32, 8, 64])],
    ]


def test_an_array(cortado):
    array = np.zeros((2, 3, 8, 8), np.float32)
    array[1, 1, 4:, 4:] = 255
    np.save(cortado.folder / "x.npy", array)
    result = cortado.ok("predict", model(cortado, training_net(STRETCH)), WEIGHTS, "--json", "x.npy")
    assert boxes_of(result) == [[], [("Cat", [4, 4, 8, 8])]]


@pytest.mark.parametrize(
    ("geometry", "dog"),
    [
        ("resize_param { height: 8 width: 8 resize_mode: FIT_LARGE_SIZE_AND_PAD interp_mode: CUBIC }", [40, 0, 80, 20]),
        ("resize_param { height: 8 width: 8 resize_mode: FIT_SMALL_SIZE } crop_size: 8", [40, 0, 60, 20]),
        ("resize_param { height: 16 width: 10 interp_mode: AREA } crop_size: 8", [40, 10, 72, 20]),
    ],
)
def test_predict_and_an_exported_deploy_file_preprocess_as_the_test_net_does(cortado, geometry, dog):
    net = training_net(f"scale: 0.02 mean_value: 5 {geometry}", 1)
    flags = [model(cortado, net), WEIGHTS]
    assert boxes_of(cortado.ok("predict", *flags, "--json", "a.png"))[0][0] == ("dog", dog)
    cortado.ok("export", *flags, "--output=deploy.prototxt")

    make_database(cortado, [(noise(21, 50), [])])
    solver = 'test_net: "data.prototxt" test_iter: 1 test_interval: 5'
    cortado.write("data.prototxt", net[: net.index(BODY)])
    seen = logged(cortado.ok(*write_job(cortado, net, 0, solver)).stderr, "data", "Test")
    for name in ("net", "deploy"):
        cortado.ok("predict", f"--model={name}.prototxt", WEIGHTS, "--blob=data", "0.png")
        np.testing.assert_allclose(np.load(cortado.folder / "predictions/data.npy").ravel(), seen, atol=1e-5)


def test_images_are_resized_as_the_database_was_and_the_model_names_its_classes(cortado):
    make_database(cortado, [(noise(20, 30), [(1, 0, 0, 9, 9)])], "--resize_height=8", "--resize_width=8")
    cortado.write("map.prototxt", LABEL_MAP.replace('item { name: "ox" label: 3 }', ""))
    flag = model(cortado, training_net("scale: 0.02"))
    weights = snapshot(cortado, "net.prototxt")
    (cortado.folder / "map.prototxt").unlink()
    assert boxes_of(cortado.ok("predict", flag, weights, "--json", "a.png"))[0][0] == ("dog", [40, 0, 80, 20])


def test_window_data_takes_an_image_for_one_window(cortado):
    net = """layer { name: "feed" type: "WindowData" top: "data" top: "label"
                     transform_param { crop_size: 8 mean_value: 5 }
                     window_data_param { source: "elsewhere.txt" batch_size: 4 scale: 2 } }"""
    net += layer("Pooling", "data", "cells", "pooling_param { pool: AVE kernel_size: 4 stride: 4 }")
    net += layer("InnerProduct", "cells", "loc", "inner_product_param { num_output: 16 }")
    cortado.ok("predict", model(cortado, net + layer("SoftmaxWithLoss", "loc label")), WEIGHTS, "--blob=cells", "a.png")
    assert np.load(cortado.folder / "predictions/cells.npy")[0, 2].tolist() == [[-10, 500], [-10, -10]]
