"""Classifier and Detector are nets with a Transformer."""

import numpy as np
from kit import DEPLOY, make_net, note, pixels, png

import caffe

make_net(DEPLOY).save("w.caffemodel")
options = dict(mean=np.array([2.0, 1.0, 3.0]), raw_scale=4, input_scale=0.75, channel_swap=(2, 1, 0))
images = [caffe.io.load_image(png(f"{key}.png", pixels(key, 6, 7, 3))) for key in range(3)]
net = caffe.Classifier("net.prototxt", "w.caffemodel", image_dims=(6, 7), **options)
note("a net", [isinstance(net, caffe.Net), net.inputs, [int(size) for size in net.crop_dims], net.image_dims])
note("ten crops each", net.predict(images))
note("the centre", net.predict(images, oversample=False))
note("the last batch", net.blobs["data"].data[:, 0])
plain = caffe.Classifier("net.prototxt", "w.caffemodel")
note("no options", [[int(size) for size in plain.image_dims], plain.predict([images[0][:4, :4]], False)])
detector = caffe.Detector("net.prototxt", "w.caffemodel", **options)
windows = [("0.png", [[0, 0, 4, 4], [2, 3, 6, 7]]), ("1.png", [[1, 1, 5, 5]])]
note("windows", [[found["filename"], found["window"]] for found in detector.detect_windows(windows)])
