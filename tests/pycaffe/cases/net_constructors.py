"""Each way to make a net, and filtering by phase, level and stage."""

from kit import DEPLOY, dense, make_net, normal, note, source, weights, write

import caffe

first = make_net(DEPLOY)
first.save("w.caffemodel")
x = normal("x", 2, 3, 4, 4)
note("filled", first.forward(data=x))
for how, net in [
    ("three positions", caffe.Net("net.prototxt", "w.caffemodel", caffe.TEST)),
    ("weights keyword", caffe.Net("net.prototxt", caffe.TEST, weights="w.caffemodel")),
    ("phase keyword", caffe.Net("net.prototxt", phase=1, weights="w.caffemodel")),
]:
    note(how, net.forward(data=x))
note("no weights", weights(caffe.Net("net.prototxt", caffe.TRAIN))["fc2"])

write(
    "rules.prototxt",
    source("data", 1, 2),
    dense("train", "data", 1, "include { phase: TRAIN }"),
    dense("test", "data", 1, "include { phase: TEST }"),
    dense("deep", "data", 1, "include { min_level: 2 }"),
    dense("both", "data", 1, 'include { stage: "a" stage: "b" }'),
    dense("not_a", "data", 1, 'exclude { stage: "a" }'),
)
note("train", caffe.Net("rules.prototxt", caffe.TRAIN).outputs)
note("level", caffe.Net("rules.prototxt", caffe.TEST, level=2).outputs)
note("one stage", caffe.Net("rules.prototxt", caffe.TEST, stages=["a"]).outputs)
note("by position", caffe.Net("rules.prototxt", caffe.TEST, 3, ["a", "b"]).outputs)
