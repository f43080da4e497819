"""Transformer transposes, swaps, scales, subtracts the mean and scales again, in that order."""

import numpy as np
from kit import normal, note, pixels, raises

import caffe

image = pixels("x", 2, 4, 3) / 255.0
t = caffe.io.Transformer({"data": (5, 3, 2, 4), "gray": (1, 1, 2, 4)})
note("nothing set", t.preprocess("data", image))
for method, value in [
    ("set_input_scale", 0.5),
    ("set_transpose", (2, 0, 1)),
    ("set_mean", np.array([104.0, 117.0, 123.0])),
    ("set_raw_scale", 255),
    ("set_channel_swap", (1, 2, 0)),
]:
    getattr(t, method)("data", value)
    note(method, t.preprocess("data", image))
note("kept by input", [t.inputs, t.transpose, t.channel_swap, t.raw_scale, t.mean, t.input_scale])
note("deprocess", t.deprocess("data", t.preprocess("data", image)[np.newaxis]))
t.set_mean("data", normal("mean", 3, 2, 4))
note("a mean for each pixel, on bytes", t.preprocess("data", pixels("y", 2, 4, 3)))
t.set_transpose("gray", (2, 0, 1))
note("another size is resized", t.preprocess("gray", np.full((7, 5, 1), 0.25)))
note("unknown input", raises(Exception, t.set_raw_scale, "none", 1))
note(
    "short orders",
    [raises(Exception, t.set_transpose, "data", (1, 0)), raises(Exception, t.set_channel_swap, "data", (1, 0))],
)
note("mean of two channels", raises(ValueError, t.set_mean, "data", np.zeros(2)))
