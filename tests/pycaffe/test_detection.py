"""A script sees lists of boxes without their idle rows."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from kit import fill, layer, make_net, normal, python, source

import caffe

CASE = Path(__file__).parents[1] / "conformance/cases/nets/ssd_train"


class RowCount(caffe.Layer):
    def reshape(self, bottom, top):
        top[0].reshape(1)

    def forward(self, bottom, top):
        top[0].data[0] = bottom[0].shape[2]


@pytest.mark.parametrize("is_read", [False, True])
def test_detections_have_as_many_rows_as_were_found(is_read):
    output = "detection_output_param { num_classes: 2 confidence_threshold: 0.5 nms_param { nms_threshold: 1 } }"
    net = make_net(
        source("loc", 2, 24),
        source("conf", 2, 12),
        source("map", 1, 1, 2, 3),
        layer("PriorBox", "priors", "map map", "priors", "prior_box_param { min_size: 1 }"),
        layer("DetectionOutput", "found", "loc conf priors", "found", output),
        python("RowCount", "rows", "found", module=__name__) if is_read else "",
    )
    assert net.blobs["found"].data.shape == (1, 1, 1, 7)
    for key in range(3):
        scores = net.blobs["conf"].data[...] = normal(key, 2, 12)
        expected = [sorted((score for score in image[1::2] if score > 0.5), reverse=True) for image in scores]
        outputs = net.forward()
        assert net.blobs["found"].data[0, 0, :, 2].tolist() == expected[0] + expected[1]
        assert net.blobs["found"].diff.shape == net.blobs["found"].data.shape
        assert (outputs["rows"][0] if is_read else outputs["found"].shape[2]) == len(expected[0] + expected[1])
        net.reshape()


def test_labels_have_as_many_rows_as_the_batch_has_boxes():
    shutil.copytree(CASE, ".", dirs_exist_ok=True)
    stepped, by_hand = (caffe.get_solver("solver.prototxt") for _ in range(2))
    fill(stepped.net)
    fill(by_hand.net)
    counts = set()
    for _ in range(3):
        stepped.step(1)
        by_hand.net.clear_param_diffs()
        by_hand.net.forward()
        by_hand.net.backward()
        by_hand.apply_update()
        labels = stepped.net.blobs["label"].data
        assert (labels[0, 0, :, 1] > 0).all()
        np.testing.assert_array_equal(by_hand.net.blobs["label"].data, labels)
        counts.add(labels.shape[2])
    assert len(counts) > 1
    np.testing.assert_allclose(by_hand.net.params["conv1"][0].data, stepped.net.params["conv1"][0].data, atol=1e-6)
    test = stepped.test_nets[0]
    assert test.forward()["detection_eval"].shape == (1, 1, 2 + test.blobs["detection_out"].shape[2], 5)
