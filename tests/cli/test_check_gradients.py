import h5py
import numpy as np
import pytest

NET = """
layer { name: "data" type: "Data" top: "data" top: "label" data_param { source: "absent" batch_size: 8 } }
layer { name: "conv" type: "Convolution" bottom: "data" top: "conv" convolution_param { num_output: 2 kernel_size: 3 } }
layer { name: "tanh" type: "TanH" bottom: "conv" top: "conv" }
layer { name: "fc" type: "InnerProduct" bottom: "conv" top: "fc" inner_product_param { num_output: 3 } }
layer { name: "loss" type: "SoftmaxWithLoss" bottom: "fc" bottom: "label" top: "loss" }
"""


def test_checks_every_layer_without_data(cortado):
    cortado.write("net.prototxt", NET)
    lines = cortado.ok("check_gradients", "--model=net.prototxt", "--shape=data:2x1x5x5,label:2").stdout.splitlines()
    assert "conv (Convolution), blob 1: ok at 2 elements" in lines
    assert "loss (SoftmaxWithLoss), bottom 'label': has no gradient" in lines
    assert lines[-1] == "8 gradients ok, 0 wrong, 0 inconclusive"


def test_names_a_layer_whose_gradient_is_not_its_slope(cortado):
    # Caffe's formula for MVN's gradient is exact only for a tiny eps.
    cortado.write(
        "net.prototxt",
        """layer { name: "in" type: "Input" top: "x" input_param { shape { dim: [1, 1, 2, 2] } } }
           layer { name: "norm" type: "MVN" bottom: "x" top: "y" mvn_param { eps: 0.5 } }""",
    )
    result = cortado.refused("check_gradients", "--model=net.prototxt", saying="layer 'norm' has a wrong gradient")
    assert "WRONG" in result.stdout


@pytest.mark.parametrize(
    ("flag", "words"),
    [
        ("--precision=bf16", "fp32"),
        ("--step=0", "--step"),
        ("--shape=data", "NAME:SIZES"),
        ("--shape=data:2x0,label:2", "a size of 'data'"),
        ("--shape=data:2x1x5x5", "not 'label'"),
        ("--shape=data:1,data:2", "twice"),
    ],
)
def test_refuses_bad_flags(cortado, flag, words):
    cortado.write("net.prototxt", NET)
    cortado.refused("check_gradients", "--model=net.prototxt", flag, saying=words)


def test_takes_its_batch_from_hdf5_files(cortado):
    with h5py.File(cortado.folder / "rows.h5", "w") as file:
        file["data"], file["label"] = np.random.default_rng(0).random((2, 1, 5, 5)), [0, 2]
    cortado.write("rows.txt", "rows.h5\n")
    source = 'hdf5_data_param { source: "rows.txt" batch_size: 2 }'
    net = NET.replace('"Data"', '"HDF5Data"').replace('data_param { source: "absent" batch_size: 8 }', source)
    cortado.write("net.prototxt", net)
    assert "8 gradients ok, 0 wrong" in cortado.ok("check_gradients", "--model=net.prototxt").stdout
