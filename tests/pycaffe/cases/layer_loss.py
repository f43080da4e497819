"""Only loss_weight makes a Python layer a loss. It arrives in the top's diff, and using it is the layer's job."""

from kit import dense, make_solver, moved, normal, note, python, source, weights

import caffe


class Squares(caffe.Layer):
    calls = 0

    def setup(self, bottom, top):
        pass

    def reshape(self, bottom, top):
        top[0].reshape(1)

    def forward(self, bottom, top):
        self.error = bottom[0].data - bottom[1].data
        top[0].data[...] = (self.error**2).sum() / (2 * bottom[0].num)

    def backward(self, top, propagate_down, bottom):
        self.calls += 1
        weight = 1 if self.param_str == "careless" else top[0].diff[0]
        bottom[0].diff[...] = weight * self.error / bottom[0].num


for habit, more in [("careful", "loss_weight: 0.25"), ("careless", "loss_weight: 0.25"), ("careful", "")]:
    solver = make_solver(
        "",
        source("data", 4, 3),
        source("goal", 4, 2),
        dense("fc", "data", 2),
        python("Squares", "loss", "fc goal", param_str=habit, more=more),
    )
    net, start = solver.net, weights(solver.net)
    net.blobs["data"].data[...], net.blobs["goal"].data[...] = normal("x", 4, 3), normal("y", 4, 2)
    solver.step(2)
    name = "{}, {}".format(habit, more or "no weight")
    note(name, [net.blob_loss_weights["loss"], net.blobs["loss"].data, net.blobs["loss"].diff])
    note(name + ": trained", [net.layers[-1].calls, moved(net, start), net._forward(0, 3)])
