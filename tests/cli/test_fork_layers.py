"""The state and the stored files of the face recognition forks and of C3D."""

import re

import numpy as np
import pytest
from deploy_helpers import Exported, _field, blob_proto, caffemodel, input_layer, layer, predict_blobs
from mpi_helpers import under_mpirun

FACES = (
    layer(
        "DummyData",
        "",
        "data label",
        """dummy_data_param { shape { dim: [8, 6] } shape { dim: 8 }
           data_filler { type: "gaussian" } data_filler { type: "uniform" max: 3.99 } }""",
    )
    + layer("InnerProduct", "data", "x", 'inner_product_param { num_output: 8 weight_filler { type: "xavier" } }')
    + layer("CenterLoss", "x label", "centres", "loss_weight: 0.1 center_loss_param { num_output: 4 }")
    + layer(
        "MarginInnerProduct",
        "x label",
        "scores lambda",
        """margin_inner_product_param { num_output: 4 type: TRIPLE weight_filler { type: "xavier" }
                                        base: 12 gamma: 1 iteration: 1 }""",
    )
    + layer("SoftmaxWithLoss", "scores label", "loss")
)


def train(cortado, prefix, *flags, solver=""):
    """Six steps of two passes. Returns the log."""
    cortado.write("net.prototxt", FACES)
    cortado.write(
        "solver.prototxt",
        f"""net: "net.prototxt" base_lr: 0.1 momentum: 0.9 weight_decay: 0.01 lr_policy: "fixed" max_iter: 6
            iter_size: 2 display: 1 snapshot: 3 random_seed: 1 snapshot_prefix: "{prefix}" {solver}""",
    )
    return cortado.ok("train", "--solver=solver.prototxt", *flags).stderr


def logged(log, name):
    return [float(value) for value in re.findall(rf"Train net output #\d: {name} = (\S+)", log)]


def test_centres_and_the_margin_resume_exactly_wherever_tests_fall(cortado):
    log = train(cortado, "whole")
    assert logged(log, "lambda") == pytest.approx([12 / (2 + passes) for passes in range(2, 14, 2)], rel=1e-5)
    train(cortado, "resumed", "--snapshot=whole_iter_3.solverstate")
    train(cortado, "tested", solver="test_iter: 2 test_interval: 2")
    whole, *others = (
        (cortado.folder / f"{run}_iter_6.caffemodel").read_bytes() for run in ("whole", "resumed", "tested")
    )
    assert others == [whole, whole]


def test_the_margin_goes_on_with_another_number_of_ranks(cortado):
    first = logged(train(cortado, "one"), "lambda")
    second = train(under_mpirun(cortado, 2), "two", "--snapshot=one_iter_3.solverstate")
    assert logged(second, "lambda") == first[3:]


def test_the_centres_move_as_fast_under_a_loss_scale(cortado):
    plain, scaled = (logged(train(cortado, name, f"--precision={name}"), "centres") for name in ("fp32", "fp16"))
    assert scaled == pytest.approx(plain, rel=0.02)


def test_a_margin_needs_no_labels_at_inference(cortado):
    cortado.write("net.prototxt", input_layer({"data": (8, 6), "label": (8,)}) + FACES[FACES.index("\nlayer") :])
    exported = Exported(cortado, "--model=net.prototxt")
    assert list(exported.inputs) == ["data"]
    assert list(exported.outputs) == ["x", "prob"]


def test_fields_that_forks_number_alike_do_not_hide_the_weights(cortado):
    """147 to 150 are a different message in each fork, and here hold what none of Cortado's could."""
    weights = np.arange(6, dtype="f4").reshape(2, 3)
    options = b"".join(_field(number, b"\x08\x07\x12\x03\x0a\x01x\x1d\0\0\x80\x3d") for number in range(147, 151))
    cortado.write("w.caffemodel", _field(100, _field(1, b"y_InnerProduct") + options + _field(7, blob_proto(weights))))
    product = layer("InnerProduct", options="inner_product_param { num_output: 2 bias_term: false }")
    cortado.write("net.prototxt", input_layer({"x": (3, 3)}) + product)
    got = predict_blobs(
        cortado, ["--model=net.prototxt", "--weights=w.caffemodel"], {"x": np.eye(3, dtype="f4")}, ["y"]
    )
    np.testing.assert_array_equal(got["y"], weights.T)


def first_c3d_model(layers):
    """C3D 1.0 writes V1 layers, whose blobs have five axes and then their data under the number 6."""

    def blob(values):
        shape = (1,) * (5 - values.ndim) + values.shape
        return b"".join(bytes([axis << 3, size]) for axis, size in enumerate(shape, 1)) + _field(6, values.tobytes())

    return b"".join(
        _field(2, _field(4, name.encode()) + b"\x28\x1e" + b"".join(_field(6, blob(values)) for values in blobs))
        for name, blobs in layers.items()
    )


@pytest.mark.parametrize("write", [caffemodel, first_c3d_model])
def test_c3d_with_the_weights_of_either_release(cortado, write):
    random = np.random.default_rng(0)
    shapes = (2, 2, 6, 5, 5), (3, 2, 2, 3, 3), (1, 1, 1, 1, 3), (2, 54)
    x, filters, bias, matrix = (random.normal(size=shape).astype("f4") for shape in shapes)
    cortado.write("w.caffemodel", write({"c_Convolution3D": [filters, bias], "y_InnerProduct": [matrix]}))
    convolution = "num_output: 3 kernel_size: 3 pad: 1 kernel_depth: 2 temporal_stride: 2 filter_group: 3"
    cortado.write(
        "net.prototxt",
        input_layer({"x": x.shape})
        + layer("Convolution3D", "x", "c", f"convolution3d_param {{ {convolution} }}")
        + layer(
            "Pooling3D", "c", "p", "pooling3d_param { kernel_size: 2 stride: 2 kernel_depth: 2 temporal_stride: 2 }"
        )
        + layer("InnerProduct", "p", "y", "inner_product_param { num_output: 2 bias_term: false }"),
    )
    got = predict_blobs(cortado, ["--model=net.prototxt", "--weights=w.caffemodel"], {"x": x}, ["y"])

    padded = np.pad(x, [(0, 0)] * 3 + [(1, 1)] * 2)
    windows = np.lib.stride_tricks.sliding_window_view(padded, (2, 3, 3), (2, 3, 4))[:, :, ::2]
    convolved = np.einsum("nclhwdij,kcdij->nklhw", windows, filters) + bias.reshape(3, 1, 1, 1)
    whole_windows = np.pad(convolved, [(0, 0)] * 2 + [(0, 1)] * 3, constant_values=-np.inf)
    maxima = whole_windows.reshape(2, 3, 2, 2, 3, 2, 3, 2).max((3, 5, 7))
    np.testing.assert_allclose(got["y"], maxima.reshape(2, -1) @ matrix.T, rtol=1e-4)
