"""Reshaping keeps the buffer while it fits, and forward passes new shapes on."""

import numpy as np
from kit import conv, make_net, normal, note, pool, shapes, source

net = make_net(source("data", 1, 2, 3, 4), conv("conv", "data", 2), pool("pool", "conv"))
blob = net.blobs["data"]
blob.data.flat = np.arange(24)
note("returns", blob.reshape(1, 2, 2, 2))
note("smaller", blob.data)
note("only that blob changed", shapes(net))
net.reshape()
note("after net.reshape", shapes(net))
blob.reshape(1, 2, 4, 3)
note("back to the old count", blob.data)
blob.reshape(*np.zeros((2, 2, 5, 3)).shape)
note("larger", [float(abs(blob.data).sum()), blob.diff.shape, list(blob.shape), blob.count])
note("forward reshapes", net.forward(data=normal("x", 2, 2, 5, 3)))
blob.reshape(1, 2, 2, 2)
net.forward(end="conv")
note("only as far as it runs", shapes(net))
