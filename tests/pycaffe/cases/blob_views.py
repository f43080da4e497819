"""Arrays are views. Ones taken earlier see later passes, and feed them."""

import numpy as np
from kit import DEPLOY, FORCE, make_net, normal, note

net = make_net(FORCE, DEPLOY)
data, hidden, bias = net.blobs["data"].data, net.blobs["fc1"].data, net.params["fc2"][1].data
note("kind", [type(data) is np.ndarray, data.dtype.name, data.flags.c_contiguous, data.flags.writeable])
note("one buffer", np.shares_memory(data, net.blobs["data"].data))
note("data and diff are apart", np.shares_memory(data, net.blobs["data"].diff))
note("by layer", np.shares_memory(bias, net.layer_dict["fc2"].blobs[1].data))
data[...] = normal("a", 2, 3, 4, 4)
prob = net.forward()["prob"]
note("first pass", [net.blobs["fc1"].data, prob])
net.blobs["data"].data[1].flat = normal("b", 48)
np.copyto(net.params["fc2"][1].data, normal("bias", 3))
net.forward()
for name in ("fc1", "prob"):
    _ = net.blobs[name].data  # On a GPU, Caffe brings the buffer up to date here.
note("old arrays after a second pass", [hidden, prob, bias])
view = net.blobs["data"].data
view *= 0.5
note("in-place arithmetic", net.forward())
