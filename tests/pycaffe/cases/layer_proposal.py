"""Tops that get their shape in forward, from the data. A diff that backward never writes is zero."""

import numpy as np
from kit import dense, feed, layer, make_solver, moved, note, python, source, weights

import caffe


class Propose(caffe.Layer):
    def setup(self, bottom, top):
        top[0].reshape(1, 3)
        top[1].reshape(1)

    def reshape(self, bottom, top):
        pass

    def forward(self, bottom, top):
        scores, rows, truth = (bottom[index].data for index in range(3))
        keep = np.union1d(np.flatnonzero(scores[:, 0] > scores[:, 1]), [0])
        for blob, value in [(top[0], rows[keep]), (top[1], truth[keep])]:
            blob.reshape(*value.shape)
            blob.data[...] = value

    def backward(self, top, propagate_down, bottom):
        pass


solver = make_solver(
    "momentum: 0.9",
    source("data", 8, 3),
    source("label", 8),
    dense("objectness", "data", 3),
    layer("SoftmaxWithLoss", "first_loss", "objectness label"),
    python("Propose", "propose", "objectness data label", "rois roi_labels"),
    dense("head", "rois", 3),
    layer("SoftmaxWithLoss", "second_loss", "head roi_labels", more="propagate_down: true propagate_down: false"),
)
net, start = solver.net, weights(solver.net)
note("built", net.blobs["head"].data.shape)
for turn in range(5):
    feed(net, turn)
    solver.step(1)
    note(f"step {turn}", [net.blobs[name].data for name in ("roi_labels", "head", "second_loss")])
note("moved", moved(net, start))
net.reshape()
note("Net.reshape keeps the last count", net.blobs["head"].data.shape)
