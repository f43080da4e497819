"""coord_map finds the offsets of a fully convolutional net's crops, and the net runs."""

from kit import fields, make_net, normal, note, raises

import caffe
from caffe import layers as L
from caffe import params as P
from caffe.coord_map import coord_map_from_to, crop


def up(bottom, size, stride):
    return L.Deconvolution(
        bottom, convolution_param=dict(num_output=2, kernel_size=size, stride=stride, bias_term=False)
    )


def mapping(start, end):
    axis, scale, shift = coord_map_from_to(start, end)
    return [int(axis), [float(value) for value in scale], [float(value) for value in shift]]


n = caffe.NetSpec()
n.data = L.Input(shape=dict(dim=[1, 1, 6, 5]))
n.conv1 = L.Convolution(n.data, num_output=2, kernel_size=3, pad=7)
n.relu1 = L.ReLU(n.conv1, in_place=True)
n.pool1 = L.Pooling(n.relu1, pool=P.Pooling.MAX, kernel_size=2, stride=2)
n.pool2 = L.Pooling(n.pool1, pool=P.Pooling.AVE, kernel_size=2, stride=2)
n.conv2 = L.Convolution(n.pool2, num_output=2, kernel_size=3)
n.up2 = up(n.conv2, 4, 2)
n.skip = crop(n.pool1, n.up2)
n.fuse = L.Eltwise(n.up2, n.skip)
n.up1 = up(n.fuse, 4, 2)
n.score = crop(n.up1, n.data)
note("maps", [mapping(n.pool2, n.data), mapping(n.data, n.conv2), mapping(n.up1, n.data)])
note("dilated, by axis", mapping(L.Convolution(n.data, kernel_size=[3, 5], dilation=2, stride=[1, 2]), n.data))
note("crops", [fields(item) for item in n.to_proto().layer if item.type == "Crop"])
note("scores", make_net(str(n.to_proto())).forward(data=normal("x", 1, 1, 6, 5)))
note("other scale", raises(AssertionError, crop, n.pool1, n.data))
note("negative offset", raises(AssertionError, crop, n.data, n.conv1))
note("no spatial path", raises(RuntimeError, crop, L.InnerProduct(n.data, num_output=1), n.data))
