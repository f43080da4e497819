"""In place, top and bottom are one blob, in both directions."""

import numpy as np
from kit import FORCE, dense, feed, gradients, make_net, normal, note, python, source

import caffe


class Clip(caffe.Layer):
    def setup(self, bottom, top):
        pass

    def reshape(self, bottom, top):
        pass  # The top has the bottom's shape already.

    def forward(self, bottom, top):
        self.same = np.shares_memory(top[0].data, bottom[0].data)
        self.inside = np.abs(bottom[0].data) < 0.8
        np.clip(bottom[0].data, -0.8, 0.8, out=bottom[0].data)

    def backward(self, top, propagate_down, bottom):
        bottom[0].diff[...] *= self.inside


class Watch(Clip):
    def forward(self, bottom, top):
        self.largest = float(bottom[0].data.max())

    def backward(self, top, propagate_down, bottom):
        self.slope = top[0].diff.copy()


net = make_net(
    FORCE,
    source("data", 3, 4),
    dense("fc", "data", 4),
    python("Watch", "before", "fc", "fc"),
    python("Clip", "clip", "fc", "fc"),
    python("Watch", "after", "fc", "fc"),
    dense("out", "fc", 2),
)
note("blobs", list(net.blobs))
for batch in (3, 5):
    net.blobs["data"].reshape(batch, 4)
    feed(net, batch)
    note(f"forward {batch}", [net.forward(blobs=["fc"]), net.layer_dict["clip"].same])
    note(f"backward {batch}", net.backward(out=normal("dy", batch, 2)))
    note(
        f"watched {batch}",
        [[net.layer_dict[name].largest, net.layer_dict[name].slope] for name in ("before", "after")],
    )
note("gradients", gradients(net)["fc"])
