"""A small Faster R-CNN, whose images, boxes and regions come from Python layers in numbers that change at each step."""

import os
from typing import ClassVar

import numpy as np
import pytest
from kit import conv, dense, layer, make_net, make_solver, normal, python, relu, solver_file, source, weights

import caffe


def own(kind, bottoms, tops, param_str=""):
    return python(kind, kind.lower(), bottoms, tops, param_str, module=__name__)


class Scenes(caffe.Layer):
    """Images of changing size. A bright box is of class 1, and a dark one of class 2."""

    counts: ClassVar = [2, 1, 0, 3]

    def setup(self, bottom, top):
        self.step = 0
        top[0].reshape(1, 1, 24, 24)
        top[1].reshape(0, 5)

    def forward(self, bottom, top):
        count = self.counts[self.step % len(self.counts)]
        image = normal(self.step, 1, 1, 12 + self.step % 2 * 4, 24) / 10
        boxes = np.array([[8 * i, 2, 8 * i + 5, 9, 1 + (self.step + i) % 2] for i in range(count)]).reshape(-1, 5)
        for x1, y1, x2, y2, kind in boxes:
            image[..., y1 : y2 + 1, x1 : x2 + 1] += 3 - 2 * kind
        for blob, values in zip(top, (image, boxes)):
            blob.reshape(*values.shape)
            blob.data[...] = values
        self.step += 1


class Targets(caffe.Layer):
    """A region for each box, with its class and offsets to learn."""

    def setup(self, bottom, top):
        self.seen = (self.param_str_, str(self.phase), self.phase == caffe.TRAIN)

    def reshape(self, bottom, top):
        for blob, columns in zip(top, ([5], [], [4])):
            blob.reshape(bottom[0].num, *columns)

    def forward(self, bottom, top):
        boxes = bottom[0].data
        top[0].data[...] = np.insert(boxes[:, :4], 0, 0, axis=1)
        top[1].data[...] = boxes[:, 4]
        top[2].data[...] = boxes[:, 4:] - 1.5

    def backward(self, top, propagate_down, bottom):
        pass


class Copy(caffe.Layer):
    def reshape(self, bottom, top):
        top[0].reshape(*bottom[0].shape)

    def forward(self, bottom, top):
        top[0].data[...] = bottom[0].data

    def backward(self, top, propagate_down, bottom):
        bottom[0].diff[...] = top[0].diff


POOLING = "roi_pooling_param { pooled_h: 2 pooled_w: 2 spatial_scale: 0.5 }"
BODY = [conv("map", "data", 8, "kernel_size: 3 pad: 1 stride: 2"), relu("relu", "map")]
HEAD = [
    layer("ROIPooling", "pooled", "map rois", more=POOLING),
    own("Copy", "pooled", "copied"),
    layer("Reshape", "flat", "copied", more="reshape_param { shape { dim: [0, -1] } }"),
    dense("scores", "flat", 3),
    dense("offsets", "flat", 4),
]
TRAINING = [
    own("Scenes", "", "data boxes"),
    *BODY,
    own("Targets", "boxes", "rois labels wanted", "classes: 3"),
    *HEAD,
    layer("SoftmaxWithLoss", "class_loss", "scores labels"),
    layer("SmoothL1Loss", "box_loss", "offsets wanted"),
    layer("Accuracy", "accuracy", "scores labels"),
]


def test_it_learns_and_lean_steps_equal_stored_ones():
    stored, lean = (make_solver("momentum: 0.5", *TRAINING) for _ in range(2))
    losses = []
    for step in range(40):
        stored.step(1)
        losses.append(stored.loss)
        assert stored.net.blobs["scores"].data.shape == (Scenes.counts[step % 4], 3)
    lean.step(40)
    assert losses[2::4] == [0] * 10
    assert max(losses[-4:]) < losses[0] / 5
    for name, blobs in weights(lean.net).items():
        np.testing.assert_allclose(blobs[0], weights(stored.net)[name][0], atol=1e-4)


def test_a_step_without_regions_changes_no_weight():
    solver = make_solver("", *TRAINING)
    solver.step(2)
    before = weights(solver.net)
    solver.step(1)
    np.testing.assert_equal(weights(solver.net), before)
    assert solver.net.blobs["pooled"].diff.shape == (0, 8, 2, 2)


def test_the_command_trains_it(cortado):
    solver = solver_file("max_iter: 5 display: 1 solver_mode: CPU", *TRAINING)
    result = cortado("train", f"--solver={solver}", PYTHONPATH=os.environ["PYTHONPATH"])
    assert result.returncode == 0, result.stderr
    assert "Iteration 2" in result.stderr
    assert "box_loss = 0 " in result.stderr


def test_a_layer_of_the_faster_rcnn_fork_gets_its_names():
    net = make_net(*TRAINING, phase=caffe.TRAIN)
    assert net.layer_dict["targets"].seen == ("classes: 3", "TRAIN", True)
    assert str(net.layer_dict["copy"].phase) == "0"


def test_an_empty_blob_joins_others_and_gives_empty_outputs():
    start = [own("Scenes", "", "data boxes"), *BODY, own("Targets", "boxes", "rois labels wanted"), *HEAD]
    joined = layer("Concat", "joined", "offsets more", more="concat_param { axis: 0 }")
    net = make_net("force_backward: true", *start, source("more", 2, 4), joined)
    for count in Scenes.counts:
        outputs = net.forward(more=np.ones((2, 4)))
        assert outputs["scores"].shape == (count, 3)
        np.testing.assert_array_equal(outputs["joined"], np.vstack([net.blobs["offsets"].data, np.ones((2, 4))]))
        net.blobs["joined"].diff[...] = 3
        np.testing.assert_array_equal(net.backward()["more"], np.full((2, 4), 3))


def test_no_value_is_made_up_from_an_empty_blob():
    with pytest.raises(caffe.Error, match="bottom 0 is 0x5"):
        make_net(own("Scenes", "", "data boxes"), source("index", 2), layer("BatchReindex", "picked", "boxes index"))


def test_the_proposal_layer_gives_later_layers_only_its_regions():
    options = "proposal_param { feat_stride: 2 base_size: 4 min_size: 2 ratio: 1 scale: [1, 2] nms_thresh: 0.3 }"
    net = make_net(
        source("data", 1, 1, 12, 12),
        source("info", 1, 3),
        *BODY,
        conv("objects", "map", 4),
        conv("shifts", "map", 8),
        layer("Proposal", "rois", "objects shifts info", more=options),
        *HEAD,
    )
    assert net.blobs["rois"].shape == (300, 5)
    counts = set()
    for size in (12, 20, 6):
        net.blobs["data"].reshape(1, 1, size, size)
        outputs = net.forward(data=normal(size, 1, 1, size, size), info=[[size, size, 1]])
        rois = net.blobs["rois"].data
        assert outputs["scores"].shape == (len(rois), 3)
        assert rois.min() >= 0
        assert rois.max() <= size - 1
        counts.add(len(rois))
    assert len(counts) == 3
