"""Hooks around each layer see its blobs, and may change them."""

from kit import TRAINING, feed, make_net, note

import caffe

net = make_net(TRAINING, phase=caffe.TRAIN)
feed(net, "x")
events = []
for hook in ("before_forward", "after_forward", "before_backward", "after_backward"):
    getattr(net, hook)(lambda index, hook=hook: events.append(f"{hook} {index}"))
net.forward()
net.backward()
note("order", events)
del events[:]
net.forward(start="pool1", end="fc1")
note("range", events)


def watch(index):
    name = net._layer_names[index]
    if name == "conv1":
        note("before the in-place ReLU", float(net.blobs["conv1"].data.min()))
    if name == "pool1":
        net.blobs["pool1"].data[...] *= 2


net.after_forward(watch)
note("changed by a hook", net.forward())
