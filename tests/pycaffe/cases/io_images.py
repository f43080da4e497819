"""Loading, resizing and cropping. Borders and smoothing vary with scikit-image, so no answer rests on them."""

import numpy as np
from kit import normal, note, pixels, png

import caffe

io = caffe.io
for name, channels in [("gray", 1), ("rgb", 3), ("rgba", 4)]:
    note(name, io.load_image(png(name + ".png", pixels(name, 2, 5, channels))))
note("gray, kept gray", io.load_image("gray.png", color=False))
note("rgb, made gray", io.load_image("rgb.png", False))
image = 50 * normal("x", 3, 4, 3)
larger = io.resize_image(image, (6, 10))
note("larger", [larger.shape, larger[1:-1, 2:-2]])
note("same size", io.resize_image(image.astype(np.float64), (3, 4)))
note("nearest", io.resize_image(image[:2, :2, :1], (4, 6), interp_order=0))
ramp = np.add.outer(np.arange(16.0), 2 * np.arange(16.0))[:, :, np.newaxis]
note("a smaller ramp", io.resize_image(ramp, (8, 8))[2:-2, 2:-2])
note("constant", io.resize_image(np.full((2, 2, 3), 7), (1, 3)))
note("with two channels the corners stay", io.resize_image(image[:, :, :2], (5, 7)))
grid = np.arange(20).reshape(4, 5, 1)
note("oversample", io.oversample([grid, -grid], (2, 2)))
