"""Layers without a name are numbered by type, in the order in which they are needed."""

from kit import note

import caffe
from caffe import layers as L


def wiring(proto):
    return [
        "{} {}: {} > {}".format(item.type, item.name, " ".join(item.bottom), " ".join(item.top)) for item in proto.layer
    ]


data, label = L.DummyData(shape=[dict(dim=[2, 4]), dict(dim=[2])], ntop=2)
late = L.InnerProduct(data, num_output=3)
early = L.ReLU(L.InnerProduct(data, num_output=3), in_place=True)
unused = L.TanH(data)
total = L.Eltwise(early, late)
loss, accuracy = L.SoftmaxWithLoss(total, label), L.Accuracy(total, label)
note("one top", wiring(early.to_proto()))
note("several tops", wiring(caffe.to_proto(loss, accuracy)))
n = caffe.NetSpec()
n.loss = loss
n.truth = label
n.late = late
n.drop = L.Silence(L.Sigmoid(late), ntop=0)
note("some names", wiring(n.to_proto()))
n.loss = accuracy
note("a name given again", wiring(n.to_proto()))
note("lookup", [n["late"] is late, n.late is late, n.tops["late"] is late])
note("a top", [label.n, label.fn is data.fn, late.fn.type_name, late.fn.params, late.fn.inputs[0] is data])
