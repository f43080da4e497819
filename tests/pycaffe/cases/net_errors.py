"""Mistakes that raise, after which the net still works."""

import numpy as np
from kit import DEPLOY, make_net, normal, note, raises

import caffe

net = make_net(DEPLOY)
x = normal("x", 2, 3, 4, 4)
note("no net file", raises(RuntimeError, caffe.Net, "none.prototxt", caffe.TEST))
note("no weights file", raises(RuntimeError, caffe.Net, "net.prototxt", "none", caffe.TEST))
note("no phase", raises(TypeError, caffe.Net, "net.prototxt"))
note("unknown blob", raises(KeyError, lambda: net.blobs["none"]))
note("layer without weights", raises(KeyError, lambda: net.params["relu1"]))
note("third weight", raises(IndexError, lambda: net.params["fc1"][2]))
note("unknown end", raises(ValueError, net.forward, end="none"))
note("unknown start", raises(ValueError, net.backward, start="none"))
note("unknown extra blob", raises(KeyError, net.forward, blobs=["none"]))
note("not an input", raises(Exception, net.forward, data=x, fc1=np.zeros((2, 5))))
note("not an output", raises(Exception, net.backward, fc2=np.zeros((2, 3))))
note("other batch", raises(Exception, net.forward, data=x[:1]))
note("other size", raises(ValueError, net.forward, data=np.zeros((2, 3, 5, 5))))
note("assigning data", raises(AttributeError, setattr, net.blobs["data"], "data", x))
note("assigning diff", raises(AttributeError, setattr, net.blobs["data"], "diff", x))
note("reshape by keyword", raises(RuntimeError, net.blobs["data"].reshape, num=1))
note("no MemoryData", raises(RuntimeError, net.set_input_arrays, x, np.zeros(2, np.float32)))
note("afterwards", net.forward(data=x))
