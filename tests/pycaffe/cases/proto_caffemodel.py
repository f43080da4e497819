"""Read saved files with caffe_pb2, and write a model with it."""

import numpy as np
from kit import TRAINING, feed, fields, make_solver, normal, note, parse, weights

import caffe
from caffe.proto import caffe_pb2

solver = make_solver("momentum: 0.9", 'name: "tiny"', TRAINING)
feed(solver.net, "x")
solver.step(2)
solver.net.save("w.caffemodel")
model = parse(caffe_pb2.NetParameter(), "w.caffemodel")
note("net", [model.name, len(model.layers)])
note("layers", [[item.name, item.type, list(item.bottom), list(item.top), len(item.blobs)] for item in model.layer])
note("settings are kept", fields(model.layer[2].convolution_param))
note("blobs", [fields(blob) for item in model.layer if item.name == "fc2" for blob in item.blobs])
solver.snapshot()
state = parse(caffe_pb2.SolverState(), "snap_iter_2.solverstate")
note("state", [state.iter, state.learned_net, [list(blob.shape.dim) for blob in state.history]])
note("history", caffe.io.blobproto_to_array(state.history[-1]).astype(float))

modern, legacy = caffe_pb2.NetParameter(), caffe_pb2.NetParameter()
modern.layer.add(name="fc2").blobs.extend(
    [caffe.io.array_to_blobproto(normal("new", *shape)) for shape in [(3, 5), (3,)]]
)
item = legacy.layers.add(name="fc2", type=caffe_pb2.V1LayerParameter.INNER_PRODUCT)
for rows, columns in [(3, 5), (1, 3)]:
    item.blobs.add(num=1, channels=1, height=rows, width=columns, data=np.arange(rows * columns).tolist())
for name, message in [("modern", modern), ("legacy", legacy)]:
    with open(name, "wb") as file:
        file.write(message.SerializeToString())
    solver.net.copy_from(name)
    note(name, weights(solver.net)["fc2"])
