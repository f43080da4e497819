"""Blobs that a Python layer adds are trained, shared, saved and loaded like any others."""

from kit import dense, feed, fill, layer, note, python, solver_file, source, weights

import caffe


class Affine(caffe.Layer):
    def setup(self, bottom, top):
        self.blobs.add_blob(1, bottom[0].channels)
        self.blobs.add_blob(1)
        self.blobs[0].data[...] = 1

    def reshape(self, bottom, top):
        top[0].reshape(*bottom[0].shape)

    def forward(self, bottom, top):
        top[0].data[...] = bottom[0].data * self.blobs[0].data + self.blobs[1].data

    def backward(self, top, propagate_down, bottom):
        self.blobs[0].diff[...] += (top[0].diff * bottom[0].data).sum(axis=0)
        self.blobs[1].diff[...] += top[0].diff.sum()
        bottom[0].diff[...] = top[0].diff * self.blobs[0].data


solver = caffe.get_solver(
    solver_file(
        "momentum: 0.9 weight_decay: 0.1 iter_size: 2 test_iter: 1 test_interval: 100",
        source("data", 4, 2),
        source("label", 4),
        dense("fc", "data", 4),
        python("Affine", "affine", "fc", more="param { lr_mult: 2 } param { decay_mult: 0 }"),
        dense("score", "affine", 3),
        layer("SoftmaxWithLoss", "loss", "score label"),
    )
)
net = solver.net
note("from setup", [list(net.params), weights(net)["affine"]])
fill(net)
for turn in range(3):
    feed(net, turn)
    solver.step(1)
note("trained", weights(net))
feed(solver.test_nets[0], "test")
note("test net", solver.test_nets[0].forward(blobs=["affine"]))
solver.snapshot()
note("loaded", weights(caffe.Net("net.prototxt", "snap_iter_3.caffemodel", caffe.TEST))["affine"])
again = caffe.get_solver("solver.prototxt")
again.restore("snap_iter_3.solverstate")
feed(again.net, 3)
again.step(1)
note("resumed", weights(again.net)["affine"])
