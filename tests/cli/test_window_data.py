"""R-CNN's WindowData."""

import numpy as np
import pytest
from box_helpers import noise
from data_helpers import logged, png, write_job
from deploy_helpers import blob_proto

IMAGE = noise(12, 16)


def job(cortado, windows, fields="", transform="crop_size: 4"):
    cortado.write("images/a b.png", png(IMAGE))
    lines = ["# 0", "a b.png", "3", "12", "16", str(len(windows)), *windows]
    cortado.write("windows.txt", "\r\n".join(lines))
    net = f"""layer {{ name: "feed" type: "WindowData" top: "data" top: "label" transform_param {{ {transform} }}
              window_data_param {{ source: "windows.txt" root_folder: "images/" batch_size: 10 {fields} }} }}"""
    return write_job(cortado, net)


def batch(cortado, command, side=4):
    log = cortado.ok(*command).stderr
    return logged(log, "data").reshape(10, 3, side, side).transpose(0, 2, 3, 1), logged(log, "label").tolist()


def test_background_comes_first_and_windows_between_the_thresholds_never(cortado):
    windows = ["5 0.9 2 1 5 4", "7 0.1 8 8 11 11", "6 0.4 0 0 3 3"]
    fields = "bg_threshold: 0.3 fg_fraction: 0.39 scale: 0.5"
    images, labels = batch(cortado, job(cortado, windows, fields, "crop_size: 4 mean_value: [1, 2, 3]"))
    assert labels == [0] * 7 + [5] * 3
    np.testing.assert_array_equal(2 * images + [1, 2, 3], [IMAGE[8:12, 8:12]] * 7 + [IMAGE[1:5, 2:6]] * 3)


def test_context_beyond_the_image_is_zero_after_the_mean(cortado):
    # 5 pixels grow by 7/5, and then span 8 from -1 on. They are warped to 7, so 6 show the image.
    mean = noise(9, 9, seed=1)
    cortado.write("mean.binaryproto", blob_proto(mean.transpose(2, 0, 1)[None]))
    transform = 'crop_size: 7 mirror: true mean_file: "mean.binaryproto"'
    command = job(cortado, ["1 1 0 0 4 2"], 'fg_fraction: 1 context_pad: 1 crop_mode: "square"', transform)
    cortado.write("images/a b.png", png(np.full((12, 16, 3), 300 - 45)))
    images, _ = batch(cortado, command, 7)
    plain, mirrored = np.zeros((2, 7, 7, 1))
    plain[2:, 1:], mirrored[2:, :6] = 1, 1
    kinds = [[np.array_equal(image, (255 - mean[1:8, 1:8]) * shown) for shown in (plain, mirrored)] for image in images]
    assert np.sum(kinds, axis=1).tolist() == [1] * 10
    assert np.all(np.any(kinds, axis=0))


@pytest.mark.parametrize(
    ("windows", "fields", "transform", "words"),
    [
        (["1 1 0 0 3 3"], "", "crop_size: 4", "below bg_threshold"),
        (["1 0 0 0 3 3"], "", "crop_size: 4", "reaches fg_threshold"),
        (["0 1 0 0 3 3"], "", "crop_size: 4", "windows.txt:7:"),
        (["1 1 5 0 3 3"], "", "crop_size: 4", "X2 is '3'"),
        (["1 1 0 0 3"], "", "crop_size: 4", "ends before"),
        (["1 1 20 0 23 3"], "fg_fraction: 1", "crop_size: 4", "lies outside"),
        ([], "context_pad: 2", "crop_size: 4", "context_pad is 2"),
        ([], 'crop_mode: "fit"', "crop_size: 4", "crop_mode"),
        ([], "", "", "crop_size is needed"),
        ([], "", "crop_size: 4 color_jitter {}", "not for WindowData"),
    ],
)
def test_mistakes_are_refused(cortado, windows, fields, transform, words):
    cortado.refused(*job(cortado, windows, fields, transform), saying=words)
