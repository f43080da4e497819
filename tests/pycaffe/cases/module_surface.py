"""The names that scripts import, and the calls that only set a mode."""

from kit import DEPLOY, make_net, note

import caffe
from caffe._caffe import BlobVec, RawBlobVec
from caffe.proto import caffe_pb2

names = [
    "Net",
    "Layer",
    "Classifier",
    "Detector",
    "NetSpec",
    "Timer",
    "NCCL",
    "SGDSolver",
    "NesterovSolver",
    "AdaGradSolver",
    "RMSPropSolver",
    "AdaDeltaSolver",
    "AdamSolver",
    "get_solver",
    "layers",
    "params",
    "to_proto",
    "io",
    "proto",
    "net_spec",
    "_caffe",
    "set_mode_cpu",
    "set_mode_gpu",
    "set_device",
    "set_random_seed",
    "layer_type_list",
    "init_log",
    "log",
    "has_nccl",
    "solver_count",
    "set_solver_count",
    "solver_rank",
    "set_solver_rank",
    "set_multiprocess",
    "__version__",
]
note("missing", [name for name in names if not hasattr(caffe, name)])
note("phases", [int(caffe.TRAIN), int(caffe.TEST), isinstance(caffe.TEST, int)])
note("one schema", [caffe.proto.caffe_pb2 is caffe_pb2, caffe.io.caffe_pb2 is caffe_pb2])
note("version is text", isinstance(caffe.__version__, str))
kinds = ["Convolution", "Data", "Input", "MemoryData", "Python", "Split", "NoSuchLayer"]
note("layer types", [kind in caffe.layer_type_list() for kind in kinds])
note("ranks", [caffe.solver_count(), caffe.solver_rank()])
caffe.set_solver_count(2)
caffe.set_solver_rank(1)
caffe.set_multiprocess(True)
note("ranks once set", [caffe.solver_count(), caffe.solver_rank()])
caffe.set_solver_rank(0)
caffe.set_solver_count(1)
note("has_nccl is a bool", isinstance(caffe.has_nccl(), bool))
caffe.init_log()
caffe.log("a line")
caffe.set_random_seed(3)
timer = caffe.Timer()
timer.start()
net = make_net(DEPLOY)
timer.stop()
note("timer", [isinstance(timer.ms, float), timer.ms >= 0])
note("vector types", [type(net.params["fc1"]) is BlobVec, isinstance(RawBlobVec, type)])
net.name = "scripts hang their own attributes on a net"
note("attribute", net.name)
