"""An exception in a layer reaches the caller as itself, and the net works afterwards."""

from kit import dense, feed, layer, make_solver, moved, note, python, source, weights

import caffe


class Trouble(Exception):
    pass


class Fragile(caffe.Layer):
    fail_in = None

    def check(self, method):
        if method == Fragile.fail_in:
            raise Trouble(method, 7)

    def setup(self, bottom, top):
        self.check("setup")

    def reshape(self, bottom, top):
        self.check("reshape")
        top[0].reshape(*bottom[0].shape)

    def forward(self, bottom, top):
        self.check("forward")
        top[0].data[...] = 2 * bottom[0].data

    def backward(self, top, propagate_down, bottom):
        self.check("backward")
        bottom[0].diff[...] = 2 * top[0].diff


def attempt(method, function, *args):
    Fragile.fail_in = method
    try:
        function(*args)
    except Trouble as error:
        return error.args
    finally:
        Fragile.fail_in = None


solver = make_solver(
    "momentum: 0.9",
    source("data", 4, 2),
    source("label", 4),
    dense("a", "data", 3),
    python("Fragile", "fragile", "a"),
    dense("b", "fragile", 3),
    layer("SoftmaxWithLoss", "loss", "b label"),
)
net, start = solver.net, weights(solver.net)
feed(net, "x")
note("Net", [attempt(method, caffe.Net, "net.prototxt", caffe.TEST) for method in ("setup", "reshape", "forward")])
note("get_solver", attempt("setup", caffe.get_solver, "solver.prototxt"))
note("passes", [attempt("reshape", net.reshape), attempt("reshape", net.forward), attempt("forward", net.forward)])
note("afterwards", [net.forward(), attempt("backward", net.backward)])
note("steps", [attempt("forward", solver.step, 2), attempt("backward", solver.step, 2), solver.iter])
note("nothing was updated", moved(net, start)["b"][1])
solver.step(2)
note("trained", [solver.iter, moved(net, start)])
