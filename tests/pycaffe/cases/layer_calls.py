"""When each method of a Python layer is called, and with which shapes."""

from kit import FORCE, make_net, note, python, source

import caffe

calls = []


class Spy(caffe.Layer):
    def log(self, what, bottom):
        calls.append(f"{what} {self.param_str} {list(bottom[0].shape)}")

    def setup(self, bottom, top):
        self.log("setup", bottom)

    def reshape(self, bottom, top):
        self.log("reshape", bottom)
        top[0].reshape(bottom[0].num, bottom[0].channels + 1)

    def forward(self, bottom, top):
        self.log("forward", bottom)

    def backward(self, top, propagate_down, bottom):
        self.log("backward", bottom)


def report(name):
    note(name, calls)
    del calls[:]


net = make_net(
    FORCE, source("data", 2, 3), python("Spy", "a", "data", param_str="a"), python("Spy", "b", "a", param_str="b")
)
report("construction")
for turn in range(2):
    net.forward()
    report(f"forward {turn}")
net.backward()
report("backward")
net.blobs["data"].reshape(5, 1)
report("Blob.reshape")
net.forward(end="a")
report("forward, up to a")
net.reshape()
report("Net.reshape")
net.forward(start="b")
net.backward(start="a")
report("ranges")
