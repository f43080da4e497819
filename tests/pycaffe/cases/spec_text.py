"""The text of a NetSpec. It holds no floats, because protobuf's versions print them differently."""

from kit import note

import caffe
from caffe import layers as L
from caffe import params as P

n = caffe.NetSpec()
n.data, n.label = L.Data(
    source="db",
    backend=P.Data.LMDB,
    batch_size=8,
    ntop=2,
    transform_param=dict(mirror=True, crop_size=5),
    include=dict(phase=caffe.TRAIN),
)
n.conv = L.Convolution(
    n.data,
    num_output=4,
    kernel_size=[3, 1],
    stride=2,
    weight_filler=dict(type="xavier"),
    param=[dict(name="w"), dict(name="b")],
)
n.relu = L.ReLU(n.conv, in_place=True)
n["pool/max"] = L.Pooling(n.relu, pool=P.Pooling.MAX, kernel_size=2, name="renamed")
n.left, n.right = L.Slice(n["pool/max"], ntop=2, slice_point=[1])
n.silence = L.Silence(n.right, ntop=0)
n.custom = L.Python(n.left, module="mine", layer="Mine", param_str=str({"k": "v"}))
n.fc = L.InnerProduct(n.custom, inner_product_param=dict(num_output=2, bias_term=False))
n.loss = L.SoftmaxWithLoss(n.fc, n.label, loss_param=dict(ignore_label=255), propagate_down=[True, False])
proto = n.to_proto()
note("type", type(proto) is caffe.proto.caffe_pb2.NetParameter)
note("text", str(proto))
note("tops", list(n.tops))
note("a second time", n.to_proto() == proto)
