"""Whether backward is called at all, and the flags that it gets."""

from kit import FORCE, dense, make_net, note, python, source

import caffe


class Flags(caffe.Layer):
    flags = "not called"

    def setup(self, bottom, top):
        if self.param_str == "learns":
            self.blobs.add_blob(1)

    def reshape(self, bottom, top):
        top[0].reshape(1)

    def forward(self, bottom, top):
        pass

    def backward(self, top, propagate_down, bottom):
        self.flags = [bool(propagate_down[index]) for index in range(len(propagate_down))]


LOSS = "loss_weight: 1"
for name, force, bottoms, param_str, more in [
    ("input, frozen, learning", "", "x frozen learning", "", LOSS),
    ("nothing learns", "", "x frozen", "", LOSS),
    ("only the layer itself learns", "", "x frozen", "learns", LOSS),
    ("no loss", "", "x learning", "", ""),
    ("forced", FORCE, "x frozen learning", "", LOSS),
    ("forced, with no loss", FORCE, "x", "", ""),
    ("switched off", "", "learning second", "", LOSS + " propagate_down: false propagate_down: true"),
]:
    net = make_net(
        force,
        source("x", 2, 3),
        source("y", 2, 3),
        dense("frozen", "y", 2, "param { lr_mult: 0 } param { lr_mult: 0 }"),
        dense("learning", "y", 2),
        dense("second", "y", 2),
        python("Flags", "flags", bottoms, param_str=param_str, more=more),
        phase=caffe.TRAIN,
    )
    net.forward()
    net.backward()
    note(name, net.layers[-1].flags)
