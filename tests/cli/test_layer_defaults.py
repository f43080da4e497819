"""Layers that state only their shapes and `forward`: those of tests/plugins/formulas.cpp."""

import re

import numpy as np
import pytest
from deploy_helpers import Exported, assert_agree, caffemodel, input_layer, layer, predict_blobs
from tiny_project import BODY, TRAIN, edit, write_project

# The width of each formula's top.
EXPORTED = {
    **dict.fromkeys(["arithmetic", "smooth", "powers", "kinks", "steps", "branch_not_taken", "reductions"], 144),
    **dict.fromkeys(["moments", "batch_size", "shifted_rows", "pairs", "batched_product", "gather_slices"], 144),
    **dict.fromkeys(["gather_any", "unpooling", "lrn"], 144),
    **{"views": 120, "gather_one": 24, "scatter_rows": 3, "scatter_planes": 16},
    **{"convolution": 24, "deconvolution": 624, "pooling": 24},
}
DIFFERENTIATED = {**EXPORTED, "filter_gradient": 144, "spread_average": 144, "row_by_row": 144}
MODEL = "--model=net.prototxt"


@pytest.fixture
def plugin(cortado):
    path = cortado.binary.parents[1] / "lib/libformulas.so"
    if not path.exists():
        pytest.skip("the binary is not in a build folder with the tests")
    return f"--plugin={path}"


def formula(name, bottom="x"):
    width = DIFFERENTIATED.get(name, 144)
    options = f'option {{ key: "name" value: "{name}" }} option {{ key: "width" value: "{width}" }}'
    return layer("Formula", bottom, name, f"plugin_param {{ {options} }}")


def write_net(cortado, layers, batch=2):
    cortado.write("net.prototxt", input_layer({"x": (batch, 4, 6, 6)}) + layers)


def export_and_compare(cortado, plugin, layers, batch, sizes):
    # The other layers' blobs come from their fillers, which give both commands the same values.
    write_net(cortado, layers + layer("Bias", "x", "anchor", "bias_param { num_axes: 0 }"), batch)
    cortado.write("w.caffemodel", caffemodel({"anchor_Bias": [np.float32(1)]}))
    flags = [MODEL, "--weights=w.caffemodel", plugin]
    exported = Exported(cortado, *flags)
    assert exported.inputs == {"x": ["batch", 4, 6, 6]}
    for size in sizes:
        # predict runs whole batches of the file's size.
        write_net(cortado, layers + layer("Bias", "x", "anchor", "bias_param { num_axes: 0 }"), size)
        arrays = {"x": np.random.default_rng(size).uniform(-1, 1, (size, 4, 6, 6)).astype("f4")}
        expected = predict_blobs(cortado, [*flags, "--optimize=false"], arrays, exported.outputs)
        assert_agree(exported.in_onnx_runtime(arrays), expected)
    return exported


def test_every_call_has_its_derivative(cortado, plugin):
    write_net(cortado, "".join(map(formula, DIFFERENTIATED)) + layer("Jitter"))
    lines = cortado.ok("check_gradients", MODEL, plugin).stdout
    for name in DIFFERENTIATED:
        assert f"{name}_Formula (Formula), bottom 'x': ok" in lines
    for name in ("arithmetic", "powers", "kinks", "gather_any", "convolution", "deconvolution", "filter_gradient"):
        assert f"{name}_Formula (Formula), blob 0: ok" in lines
    assert "(Jitter), bottom 'x': ok" in lines


@pytest.mark.parametrize("batch", [1, 2])
def test_every_call_has_its_onnx_form_at_any_batch_size(cortado, plugin, batch):
    exported = export_and_compare(cortado, plugin, "".join(map(formula, EXPORTED)) + layer("Jitter"), batch, [1, 5])
    assert set(exported.outputs) == {*EXPORTED, "y", "anchor"}


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("kernel", "no form for the custom kernel 'copy'"),
        ("filter_gradient", "no form for convolution_weight_gradient"),
        ("row_by_row", "other calls for another batch size"),
        ("root_of_batch", "follow the batch size"),
    ],
)
def test_what_has_no_onnx_form_is_refused(cortado, plugin, name, words):
    write_net(cortado, formula(name))
    cortado.refused("export", MODEL, "--output=m.onnx", plugin, saying=[f"'{name}_Formula'", words])
    assert not (cortado.folder / "m.onnx").exists()


def test_a_host_layer_is_not_exported(cortado, plugin):
    write_net(cortado, layer("HostCopy"))
    cortado.refused("export", MODEL, "--output=m.onnx", plugin, saying="'HostCopy' cannot be exported")


def test_a_call_without_a_derivative_is_refused_only_if_a_gradient_is_needed(cortado, plugin):
    def layers(name, bottom):
        return layer("Gain", "x", "gained") + formula(name, bottom) + layer("MeanSquare", name, "loss")

    memory = ("memory", MODEL, "--phase=TRAIN", plugin)
    write_net(cortado, layers("kernel", "gained"))
    cortado.refused(*memory, saying=["'kernel_Formula'", "custom kernel 'copy'", "no derivative", "stop_gradient"])
    for name, bottom in [("kernel", "x"), ("kernel_on_constant", "gained")]:
        write_net(cortado, layers(name, bottom))
        cortado.ok(*memory)


def test_an_empty_backward_passes_no_gradient(cortado, plugin):
    write_net(cortado, layer("Barrier"))
    assert "bottom 'x': has no gradient" in cortado.run("check_gradients", MODEL, plugin).stdout


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_a_loss_that_says_so_trains_is_scored_and_becomes_its_activation(cortado, plugin, precision):
    write_project(cortado, BODY.replace('"Dropout"', '"Gain"'), max_iter=60, display=1, snapshot=60, base_lr=0.05)
    edit(cortado, "net.prototxt", "SoftmaxWithLoss", "Focal")
    edit(cortado, "net.prototxt", "crop_size: 6 mirror: true", "")
    log = cortado.ok(*TRAIN, plugin, f"--precision={precision}").stderr
    losses = [float(loss) for loss in re.findall(r", loss = (\S+)", log)]
    assert np.mean(losses[-10:]) < 0.2 * np.mean(losses[:5])
    flags = [MODEL, "--weights=snaps/tiny_iter_60.caffemodel", plugin]
    assert "Mean class accuracy" in cortado.ok("test", *flags, "--iterations=3", "--per_class").stdout
    exported = Exported(cortado, *flags)
    assert (list(exported.outputs), exported.operators[-1]) == (["prob"], "Softmax")


def test_a_plugin_that_scales_channels_is_folded_and_drawn(cortado, plugin):
    options = 'convolution_param { num_output: 3 kernel_size: 3 weight_filler { type: "xavier" } }'
    exported = export_and_compare(cortado, plugin, layer("Convolution", options=options) + layer("Gain", "y"), 2, [3])
    assert "Mul" not in exported.operators
    cortado.ok("draw", MODEL, "--output=net.dot", plugin)
    assert "Gain by channel" in (cortado.folder / "net.dot").read_text()
