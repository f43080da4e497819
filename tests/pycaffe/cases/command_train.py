"""The train command runs a Python data layer and a Python loss, from a module on PYTHONPATH."""

import re
import sys

from kit import command, dense, files, fill, moved, note, python, relu, solver_file, weights, write

import caffe

write(
    "regression.py",
    """
import os

import numpy as np

import caffe


class Rows(caffe.Layer):
    def setup(self, bottom, top):
        self.random = np.random.RandomState(int(self.param_str))
        top[0].reshape(4, 3)
        top[1].reshape(4, 2)

    def reshape(self, bottom, top):
        pass

    def forward(self, bottom, top):
        if os.path.exists("trouble"):
            raise ValueError("the rows ran out")
        rows = self.random.standard_normal((4, 3))
        top[0].data[...] = rows
        top[1].data[...] = rows[:, :2] * rows[:, 2:]

    def backward(self, top, propagate_down, bottom):
        pass


class Squares(caffe.Layer):
    def setup(self, bottom, top):
        pass

    def reshape(self, bottom, top):
        top[0].reshape(1)

    def forward(self, bottom, top):
        self.error = bottom[0].data - bottom[1].data
        top[0].data[...] = (self.error ** 2).sum() / (2 * bottom[0].num)

    def backward(self, top, propagate_down, bottom):
        bottom[0].diff[...] = top[0].diff[0] * self.error / bottom[0].num
""",
)
sys.path.insert(0, ".")
solver_file(
    "max_iter: 6 display: 2 momentum: 0.9 base_lr: 0.05 test_iter: 2 test_interval: 3",
    python("Rows", "rows", "", "data goal", "1", "include { phase: TRAIN }", module="regression"),
    python("Rows", "rows", "", "data goal", "2", "include { phase: TEST }", module="regression"),
    dense("hidden", "data", 5),
    relu("relu", "hidden"),
    dense("guess", "hidden", 2),
    python("Squares", "loss", "guess goal", more="loss_weight: 0.5", module="regression"),
)
net = fill(caffe.Net("net.prototxt", caffe.TRAIN))
net.save("start.caffemodel")
start = weights(net)
status, log = command("train", "--solver=solver.prototxt", "--weights=start.caffemodel")
if status:
    sys.exit(f"train ended with status {status}")
note("files", files("snap_iter_6"))
note(
    "logged losses",
    [[int(at), float(loss)] for at, loss in re.findall(r"Iteration (\d+)\b.*, loss = ([-+.\de]+)", log)],
)
note("logged tests", [float(loss) for loss in re.findall(r"Test net output #0: loss = ([-+.\de]+)", log)])
net.copy_from("snap_iter_6.caffemodel")
note("moved", moved(net, start))
write("trouble")
note("an exception fails the run", command("train", "--solver=solver.prototxt")[0] != 0)
