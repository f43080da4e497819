"""What a Python layer is given, and that net.layers holds the very object."""

import gc

from kit import make_net, note, python, source

import caffe


class Probe(caffe.Layer):
    gain = 1

    def setup(self, bottom, top):
        self.seen = [self.param_str, self.phase, self.phase == caffe.TEST, len(bottom), len(top), len(self.blobs)]

    def reshape(self, bottom, top):
        top[0].reshape(*bottom[-1].shape)
        top[1].reshape()

    def forward(self, bottom, top):
        top[0].data[...] = self.gain * bottom[-1].data
        top[1].data[()] = sum(bottom[index].count for index in range(len(bottom)))


parts = [
    source("x", 2, 3),
    source("y", 4),
    python("Probe", "text", "x y", "a b", "{'size': (1, 2),\n \"path\": 'c:\\d'}"),
    python("Probe", "fixed", "a", "c d", more="phase: TEST"),
]
for phase in (caffe.TRAIN, caffe.TEST):
    net = make_net(*parts, phase=phase)
    note(f"phase {phase}", [net.layer_dict[name].seen for name in ("text", "fixed")])
item = net.layers[2]
note("the object", [type(item) is Probe, isinstance(item, caffe.Layer), item is net.layer_dict["text"], item.type])
note("others", [isinstance(net.layers[0], Probe), list(net.params)])
item.gain = 3
del item
gc.collect()
net.blobs["y"].data[...] = [1, 2, 3, 4]
note("an attribute set from outside", net.forward())
