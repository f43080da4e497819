"""A solver with today's recipe gives the command's result under a script too, and with a Python layer in mid-net."""

from pathlib import Path

import h5py
import numpy as np
import pytest

import caffe

NET = """
layer { name: "feed" type: "HDF5Data" top: "data" top: "label" hdf5_data_param { source: "files.txt" batch_size: 4 } }
layer { name: "conv" type: "Convolution" bottom: "data" top: "conv"
  convolution_param { num_output: 4 kernel_size: 3 weight_filler { type: "xavier" } } }
%s
layer { name: "norm" type: "BatchNorm" bottom: "conv" top: "conv" }
layer { name: "fc" type: "InnerProduct" bottom: "conv" top: "fc"
  inner_product_param { num_output: 3 weight_filler { type: "xavier" } } }
layer { name: "loss" type: "SoftmaxWithLoss" bottom: "fc" bottom: "label" top: "loss" }
"""
HOST_LAYER = (
    'layer { name: "same" type: "Python" bottom: "conv" top: "conv" python_param { module: "same" layer: "Same" } }'
)
SAME = """
import caffe
class Same(caffe.Layer):
    def setup(self, bottom, top): pass
    def reshape(self, bottom, top): top[0].reshape(*bottom[0].shape)
    def forward(self, bottom, top): top[0].data[...] = bottom[0].data
    def backward(self, top, propagate_down, bottom): bottom[0].diff[...] = top[0].diff
"""
SOLVER = """net: "net.prototxt" base_lr: 0.02 momentum: 0.9 lr_policy: "cosine" random_seed: 1 snapshot_prefix: "run"
epochs: 3.5 test_interval_epochs: 1 best_model: "best.caffemodel" ema_decay: 0.3 mixup_alpha: 1 cutmix_alpha: 1
first_layer_lr_mult: 0.5 """


def take_weights(name):
    net = caffe.Net("plain.prototxt", name, caffe.TEST)
    Path(name).unlink()
    return np.concatenate([blob.data.ravel() for blobs in net.params.values() for blob in blobs])


@pytest.mark.parametrize("way", ["stored", "lean", "callback", "early stop", "host layer"])
def test_the_models_are_those_of_the_command(cortado, way):
    with h5py.File("set.h5", "w") as file:
        file.update(data=np.random.default_rng(0).normal(size=(7, 2, 6, 6)), label=np.arange(7.0) % 3)
    Path("files.txt").write_text("set.h5\n")
    Path("same.py").write_text(SAME)
    Path("plain.prototxt").write_text(NET % "")
    Path("net.prototxt").write_text(NET % "")
    stops = way == "early stop"
    Path("solver.prototxt").write_text(SOLVER + ("early_stop_patience: 1 best_is: HIGHEST" if stops else ""))
    assert cortado("train", "--solver=solver.prototxt").returncode == 0
    (last,) = [path.name for path in Path().glob("run_iter_*.caffemodel")]
    assert (last == "run_iter_7.caffemodel") != stops
    expected = [take_weights(name) for name in (last, "best.caffemodel")]

    if way == "host layer":
        Path("net.prototxt").write_text(NET % HOST_LAYER)
        assert cortado("train", "--solver=solver.prototxt").returncode == 0
    else:
        solver = caffe.get_solver("solver.prototxt", keep_blobs=way != "lean")
        if way == "callback":
            solver.add_callback(lambda: None, lambda: None)
        solver.solve()
    for name, weights in zip((last, "best.caffemodel"), expected, strict=True):
        np.testing.assert_allclose(take_weights(name), weights, rtol=1e-4, atol=1e-5)
