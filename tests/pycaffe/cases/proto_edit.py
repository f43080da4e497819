"""Read a prototxt, look at it as converters do, change it, and run it with a solver made in Python."""

from google.protobuf import text_format
from kit import TRAINING, feed, fields, fill, moved, note, raises, weights, write

import caffe
from caffe.proto import caffe_pb2

model = text_format.Merge(TRAINING, caffe_pb2.NetParameter())
conv, pool = model.layer[2].convolution_param, model.layer[4].pooling_param
note("read", fields(model.layer[2]))
note("unset", [list(conv.stride), conv.group, conv.bias_term, conv.HasField("kernel_h"), conv.weight_filler.type])
note("enum", [pool.pool == pool.MAX, caffe_pb2.PoolingParameter.PoolMethod.Name(1), caffe_pb2.Phase.Value("TEST")])
blank = caffe_pb2.LayerParameter()
note(
    "defaults",
    [blank.batch_norm_param.eps, blank.lrn_param.beta, blank.concat_param.axis, blank.eltwise_param.operation],
)
note(
    "unknown field",
    raises(text_format.ParseError, text_format.Merge, "layer { nonsense: 1 }", caffe_pb2.NetParameter()),
)
old = text_format.Merge('layers { name: "c" type: CONVOLUTION blobs_lr: 2 }', caffe_pb2.NetParameter())
note("V1 stays V1", [fields(old), old.layers[0].type == caffe_pb2.V1LayerParameter.CONVOLUTION])

pool.pool = caffe_pb2.PoolingParameter.AVE
del model.layer[3]
model.layer[2].param.add(lr_mult=0)
extra = model.layer.add(name="prob", type="Softmax", bottom=["fc2"])
extra.top.append("prob")
settings = caffe_pb2.SolverParameter(base_lr=0.1, lr_policy="fixed", momentum=0.9, snapshot_prefix="snap")
note(
    "solver defaults",
    [settings.type, settings.iter_size, settings.momentum2, settings.solver_mode, settings.random_seed],
)
settings.train_net = write("net.prototxt", text_format.MessageToString(model))
solver = caffe.get_solver(write("solver.prototxt", str(settings)))
start = weights(fill(solver.net))
feed(solver.net, "x")
solver.step(2)
note("trained", [solver.net.outputs, moved(solver.net, start)["conv1"], solver.net.blobs["prob"].data])
