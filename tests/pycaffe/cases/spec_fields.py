"""Where keywords go, the enums of `params`, and mistakes."""

from kit import fields, note, raises

import caffe
from caffe import layers as L
from caffe import params as P

x = L.Input(shape=dict(dim=[1, 2, 4, 4]))
for name, top in [
    ("one value for a repeated field", x),
    ("own and common fields", L.Convolution(x, num_output=2, kernel_size=3, param=dict(lr_mult=0.1), loss_weight=0.5)),
    ("another type's block", L.Deconvolution(x, convolution_param=dict(num_output=2, kernel_h=2, kernel_w=1))),
    ("both ways at once", L.Pooling(x, pool=P.Pooling.AVE, pooling_param=dict(global_pooling=True))),
    ("acronym", L.LRN(x, alpha=1e-4, norm_region=P.LRN.WITHIN_CHANNEL)),
    ("mixed case", L.PReLU(x, channel_shared=True, filler=dict(value=0.2))),
    ("digits", L.HDF5Data(source="list", batch_size=2)),
    ("list of floats", L.Eltwise(x, x, operation=P.Eltwise.SUM, coeff=[1, -0.5])),
    ("rules", L.Dropout(x, dropout_ratio=0.3, exclude=[dict(stage="a"), dict(phase=caffe.TEST, not_stage=["b", "c"])])),
    ("unknown type", L.Homemade(x, name="mine")),
]:
    note(name, fields(top.to_proto().layer[-1]))
note("enums", [P.Pooling.STOCHASTIC, P.Eltwise.MAX, P.Data.LMDB, P.Loss.NONE, P.Convolution.CUDNN, P.Solver.CPU])
note("unknown enum", raises(AttributeError, lambda: P.Pooling.MEDIAN))
note("unknown field", raises(AttributeError, lambda: L.ReLU(x, slope=1).to_proto()))
note(
    "Deconvolution has no block of its own", raises(AttributeError, lambda: L.Deconvolution(x, num_output=1).to_proto())
)
note("wrong type of value", raises(TypeError, lambda: L.InnerProduct(x, num_output="two").to_proto()))
