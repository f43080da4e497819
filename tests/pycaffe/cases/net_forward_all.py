"""Batching, with a padded last batch."""

import numpy as np
from kit import DEPLOY, FORCE, make_net, normal, note

net = make_net(FORCE, DEPLOY)
x = normal("x", 5, 3, 4, 4)
note("five rows", net.forward_all(data=x, blobs=["fc1"]))
note("the last batch is padded with zeros", net.blobs["data"].data[:, 0, 0])
one = net.forward_all(data=x[:1].astype(np.float64))
net.forward_all(data=x[1:])
note("results are copies", one)
outs, diffs = net.forward_backward_all(data=x[:3], prob=normal("dy", 3, 3))
note("forward and backward", [outs, diffs])
