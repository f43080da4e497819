"""A layer's module is imported once, from sys.path as it is when the net is built."""

import importlib
import os
import sys

from kit import make_net, note, python, raises, source, write

os.makedirs("lib/shop")
write("lib/shop/__init__.py")
write(
    "lib/shop/shift.py",
    """
import caffe

STEP = 1
built = []


class Shift(caffe.Layer):
    def setup(self, bottom, top):
        built.append(self.param_str)

    def reshape(self, bottom, top):
        top[0].reshape(*bottom[0].shape)

    def forward(self, bottom, top):
        top[0].data[...] = bottom[0].data + STEP
""",
)
data = source("data", 1, 2)
first, second = (
    python("Shift", name, below, param_str=name, module="shop.shift") for name, below in [("a", "data"), ("b", "a")]
)
note("not on the path", raises(Exception, make_net, data, first))
sys.path.insert(0, "lib")
importlib.invalidate_caches()
net = make_net(data, first, second)
module = sys.modules["shop.shift"]
note("found", [net.forward(), module.built, type(net.layers[1]) is module.Shift])
module.STEP = 10
note("the script and the layers share the module", [net.forward(), make_net(data, first).forward(), module.built])
note("no such class", raises(Exception, make_net, data, first.replace('"Shift"', '"Absent"')))
