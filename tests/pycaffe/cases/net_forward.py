"""What forward takes and returns."""

import numpy as np
from kit import DEPLOY, labels, make_net, normal, note

net = make_net(DEPLOY)
note("before any pass", net.blobs["fc1"].data)
net.blobs["data"].data[...] = normal("a", 2, 3, 4, 4)
out = net.forward()
note("from the blob", [type(out) is dict, out])
note("float64 keyword", net.forward(data=normal("b", 2, 3, 4, 4).astype(np.float64)))
note("uint8 keyword", net.forward(data=labels("c", 4, 2, 3, 4, 4).astype(np.uint8)))
note("strided keyword", net.forward(data=normal("d", 2, 4, 4, 3).transpose(0, 3, 1, 2)[:, ::-1]))
note("broadcast keyword", net.forward(data=normal("e", 2, 3, 1, 1)))
note("the input stays", net.blobs["data"].data[1, 2])
note("more blobs", net.forward(blobs=["pool1", "fc1"]))
note("blobs by position", sorted(net.forward(["fc2"])))
note("private call", net._forward(0, len(net.layers) - 1))
