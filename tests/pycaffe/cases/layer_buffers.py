"""A top keeps what the layer last wrote. A layer may have no tops, and runs though nothing reads it."""

from kit import dense, feed, layer, make_solver, moved, normal, note, python, source, weights

import caffe


class Table(caffe.Layer):
    def setup(self, bottom, top):
        top[0].reshape(2, 3)
        top[1].reshape(2, 3)
        top[0].data[...] = normal("table", 2, 3)

    def reshape(self, bottom, top):
        pass

    def forward(self, bottom, top):
        top[1].data[0] += 1


class Monitor(caffe.Layer):
    def setup(self, bottom, top):
        self.history = []

    def reshape(self, bottom, top):
        pass

    def forward(self, bottom, top):
        self.history.append(bottom[0].data.copy())


solver = make_solver(
    "",
    source("data", 2, 3),
    python("Table", "table", "", "constant counter"),
    layer("Eltwise", "sum", "data counter"),
    dense("fc", "sum", 3),
    python("Monitor", "monitor", "fc", ""),
    layer("EuclideanLoss", "loss", "fc constant"),
)
net, start = solver.net, weights(solver.net)
feed(net, "x")
solver.step(3)
note("tops", [net.blobs["constant"].data, net.blobs["counter"].data])
note("monitor", [net.top_names["monitor"], net.outputs, net.layer_dict["monitor"].history])
note("moved", moved(net, start))
