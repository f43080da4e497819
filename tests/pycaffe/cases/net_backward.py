"""Parameter gradients add up, and blob gradients are overwritten."""

from kit import TRAINING, feed, gradients, make_net, note

import caffe

net = make_net(TRAINING, phase=caffe.TRAIN)
feed(net, "a")
note("loss", net.forward())
note("returned, with no force_backward", {k: float(abs(v).sum()) for k, v in net.backward().items()})
note("gradients", gradients(net))
note("blob gradients", {name: net.blobs[name].diff for name in ("fc2", "fc1", "pool1", "conv1", "loss")})
net.backward()
note("twice", [gradients(net)["fc2"], net.blobs["fc2"].diff])
feed(net, "b")
net.forward()
note("forward keeps them", gradients(net)["fc2"])
note("named diffs", net.backward(diffs=["fc1"])["fc1"])
note("a third time", gradients(net)["fc2"])
held = net.params["fc2"][1].diff
net.clear_param_diffs()
note("cleared", [held, net.blobs["fc2"].diff])
net.blobs["loss"].diff[...] = 3
net.forward()
net.backward()
note("the loss's diff is its weight", gradients(net)["fc2"])
