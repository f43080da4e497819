"""Statistics move in a TRAIN forward pass. Then they are folded into a convolution."""

import numpy as np
from kit import conv, feed, layer, make_net, normal, note, source, weights

import caffe

parts = [
    source("data", 4, 2, 3, 3),
    conv("conv", "data", 3),
    layer("BatchNorm", "bn", "conv", "conv", "batch_norm_param { moving_average_fraction: 0.9 }"),
    layer("Scale", "scale", "conv", "conv", "scale_param { bias_term: true }"),
]
train = make_net(*parts, phase=caffe.TRAIN)
for blob in train.params["bn"]:
    blob.data[...] = 0
for turn in range(3):
    feed(train, turn)
    train.forward()
    note(f"statistics {turn}", weights(train)["bn"])
train.save("w.caffemodel")
test = caffe.Net("net.prototxt", "w.caffemodel", caffe.TEST)
x = normal("x", 4, 2, 3, 3)
note("test", test.forward(data=x)["conv"][0])
mean, variance, count = (blob.data for blob in test.params["bn"])
gain = test.params["scale"][0].data / np.sqrt(variance / count + 1e-5)
folded = make_net(*parts[:2])
folded.params["conv"][0].data[...] = test.params["conv"][0].data * gain[:, None, None, None]
shift = (test.params["conv"][1].data - mean / count) * gain
folded.params["conv"][1].data[...] = shift + test.params["scale"][1].data
note("folded", folded.forward(data=x)["conv"][0])
