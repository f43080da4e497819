"""One forward pass, then many backward passes: saliency, Grad-CAM and guided gradients."""

import numpy as np
from kit import DEPLOY, FORCE, feed, make_net, note

net = make_net(FORCE, DEPLOY)
feed(net, "x")
net.forward()
for target in range(3):
    seed = np.zeros((2, 3))
    seed[:, target] = 1
    note(f"class {target}", net.backward(prob=seed)["data"][0])
net.blobs["fc2"].diff[...] = [0, 1, 0]
note("to the pooled map", net.backward(start="fc2", end="fc1"))
note("to the ReLU's output", net.backward(start="pool1", end="pool1"))
importance = net.blobs["conv1"].diff.mean(axis=(2, 3), keepdims=True)
note("Grad-CAM", (importance * net.blobs["conv1"].data).sum(axis=1))
np.maximum(net.blobs["conv1"].diff, 0, out=net.blobs["conv1"].diff)
note("guided", net.backward(start="relu1")["data"][1])
note("activations are intact", net.blobs["fc1"].data)
