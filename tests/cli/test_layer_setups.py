"""Nets and weights as forks and tutorials write them: what runs, what draws a warning, and what stays quiet."""

import re

import numpy as np
import pytest
from deploy_helpers import caffemodel, input_layer, layer, predict_blobs
from tiny_project import BODY, TRAIN, edit, model_bytes, write_project, write_solver

TEST = ("test", "--model=net.prototxt", "--weights=snaps/tiny_iter_10.caffemodel", "--iterations=1")
FINE_TUNE = (*TRAIN, "--weights=start.caffemodel")
NORM = 'type: "BatchNorm"'
FILLERS = "batch_norm_param { scale_filler { value: 1 } }"
MEAN, VARIANCE, SCALE, SHIFT = np.array([[1, -2], [4, 9], [2, 3], [0.5, -1]])


def warnings(result):
    return "\n".join(line for line in result.stderr.splitlines() if line.startswith("W"))


def append(cortado, text):
    cortado.write("net.prototxt", (cortado.folder / "net.prototxt").read_text() + text)


def train(cortado, *flags):
    """From the start, with no earlier snapshot in the way."""
    for path in cortado.folder.glob("snaps/*"):
        path.unlink()
    return cortado.ok(*(flags or TRAIN))


def pretrain(cortado):
    result = train(cortado)
    cortado.write("start.caffemodel", model_bytes(cortado, 10))
    return result


def test_accuracy_warns_of_a_label_beyond_the_classes_unless_a_loss_ignores_it(cortado):
    write_project(cortado)
    cortado.write("list.txt", "".join(f"{i}.ppm {i}\n" for i in range(4)))
    edit(cortado, "net.prototxt", 'top: "loss"', 'top: "loss" loss_param { ignore_label: 3 }')
    append(cortado, layer("Accuracy", "fc label", "hits", "accuracy_param { top_k: 3 }"))
    assert "miss" not in warnings(train(cortado))
    edit(cortado, "net.prototxt", 'top: "loss"', 'top: "loss" include { phase: TRAIN }')
    result = cortado.ok(*TEST)
    assert "] hits = 0.75" in result.stderr
    assert "label 3 counts as a miss" in warnings(result)


@pytest.mark.parametrize("phase_of_owner", ["", "include { phase: TRAIN }"])
def test_a_layer_of_the_test_net_alone_has_the_weights_that_it_is_tied_to(cortado, phase_of_owner):
    write_project(cortado, test_iter=1, test_interval=10)
    names = 'param { name: "w" } param { name: "b" }'
    edit(cortado, "net.prototxt", 'top: "fc"', f'top: "fc" {names}')

    def losses():
        return [re.findall(r"(?:Test net output #0: |\] )loss = (\S+)", r.stderr) for r in (train(cortado), test())]

    def test():
        return cortado.ok(*TEST)

    edit(cortado, "net.prototxt", "shuffle: true", "")
    edit(cortado, "net.prototxt", "mirror: true", "")
    expected = losses()
    twin = layer(
        "InnerProduct", "conv", "twin", f"include {{ phase: TEST }} {names} " + "inner_product_param { num_output: 3 }"
    )
    edit(cortado, "net.prototxt", 'layer { name: "fc"', f'{twin} layer {{ name: "fc" {phase_of_owner}')
    edit(cortado, "net.prototxt", 'top: "loss"', 'top: "loss" include { phase: TRAIN }')
    append(cortado, layer("SoftmaxWithLoss", "twin label", "loss", "include { phase: TEST }"))
    if not phase_of_owner:
        append(cortado, layer("Silence", "fc", "", "include { phase: TEST }"))
    assert all(expected)
    assert losses() == expected


def test_predict_finds_tied_weights_under_the_name_of_a_train_layer(cortado):
    def product(top, phase):
        options = f'include {{ phase: {phase} }} param {{ name: "w" }}'
        return layer("InnerProduct", "x", top, options + " inner_product_param { num_output: 2 bias_term: false }")

    cortado.write("net.prototxt", input_layer({"x": (2, 2)}) + product("trained", "TRAIN") + product("y", "TEST"))
    cortado.write("w.caffemodel", caffemodel({"trained_InnerProduct": [[MEAN, SCALE]]}))
    flags = ["--model=net.prototxt", "--weights=w.caffemodel"]
    y = predict_blobs(cortado, flags, {"x": np.eye(2, dtype="f4")}, ["y"])["y"]
    np.testing.assert_array_equal(y.T, [MEAN, SCALE])


@pytest.mark.parametrize("params", ['param { name: "w" } param { name: "b" }', 'param { name: "w" }'])
def test_a_deploy_file_finds_weights_that_were_tied_to_a_train_layer(cortado, params):
    def product(top, phase):
        return layer(
            "InnerProduct", "x", top, f"include {{ phase: {phase} }} {params} inner_product_param {{ num_output: 2 }}"
        )

    cortado.write("net.prototxt", input_layer({"x": (2, 2)}) + product("trained", "TRAIN") + product("y", "TEST"))
    cortado.write("w.caffemodel", caffemodel({"trained_InnerProduct": [[MEAN, SCALE], SHIFT]}))
    cortado.ok("export", "--model=net.prototxt", "--output=deploy.prototxt")
    shares_all = '"b"' in params
    assert ("exclude" in (cortado.folder / "deploy.prototxt").read_text()) != shares_all
    flags = ["--model=deploy.prototxt", "--weights=w.caffemodel"]
    y = predict_blobs(cortado, flags, {"x": np.eye(2, dtype="f4")}, ["y"])["y"]
    np.testing.assert_array_equal(y, np.transpose([MEAN, SCALE]) + SHIFT * shares_all)


def test_frozen_weights_of_zero_draw_a_warning(cortado):
    options = 'convolution_param { num_output: 4 group: 4 kernel_size: 2 weight_filler { type: "bilinear" } }'
    write_project(cortado, BODY + layer("Deconvolution", "conv", "conv", "param { lr_mult: 0 } " + options))
    assert "frozen" not in warnings(pretrain(cortado))
    edit(cortado, "net.prototxt", 'weight_filler { type: "bilinear" }', "")
    assert "frozen" not in warnings(train(cortado, *FINE_TUNE))
    assert "'conv_Deconvolution' are all zero and frozen" in warnings(train(cortado))


def test_use_global_stats_draws_a_warning_where_it_cannot_be_meant(cortado):
    write_project(cortado, base_lr=1e-6)
    pretrain(cortado)
    assert "use_global_stats" not in warnings(cortado.ok(*TEST))
    edit(cortado, "net.prototxt", NORM, NORM + " batch_norm_param { use_global_stats: false }")
    assert "normalises by each batch in 'norm'" in warnings(cortado.ok(*TEST))
    edit(cortado, "net.prototxt", "use_global_stats: false", "use_global_stats: true")
    assert "use_global_stats" not in warnings(train(cortado, *FINE_TUNE))
    assert "statistics of 'norm' are all zero" in warnings(train(cortado))


@pytest.mark.parametrize(("kind", "words"), [("BatchNorm", "one value for each"), ("MVN", "a single value")])
def test_normalising_a_single_value_draws_a_warning(cortado, kind, words):
    write_project(cortado, BODY + layer(kind, "conv", "conv"))
    edit(cortado, "net.prototxt", "batch_size: 4", "batch_size: 1")
    assert words not in warnings(train(cortado))
    edit(cortado, "net.prototxt", "kernel_size: 3", "kernel_size: 6")
    assert warnings(train(cortado)).count(f"'conv_{kind}'") == 1


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ([1, 2, 0, 0], [0, 0, 0, 1, 2]),
        ([1, 2, 0, 0, 0], [0, 0, 0, 1, 2]),
        ([3, 2], [0, 0, 0, 3, 2]),
        ([0, 0, 0, 0], [0, 0, 0, 0, 0]),
    ],
)
def test_nvcaffes_old_param_blocks_begin_with_the_scale_and_the_bias(cortado, old, new):
    def figures(rates):
        blocks = "".join(f"param {{ lr_mult: {rate} }} " for rate in rates)
        write_project(cortado, BODY.replace(NORM, f"{NORM} {blocks} {FILLERS}"))
        write_solver(cortado, display=1)
        return re.findall(r", loss = (\S+)", train(cortado).stderr)

    assert figures(old) == figures(new) != figures([])


@pytest.mark.parametrize("shape", [(2,), (1, 2, 1, 1)])
@pytest.mark.parametrize("is_old", [True, False])
def test_nvcaffes_blobs_load_in_either_order(cortado, shape, is_old):
    cortado.write("net.prototxt", input_layer({"x": (3, 2)}) + layer("BatchNorm", options=FILLERS))
    mean, variance, scale, shift = (row.reshape(shape) for row in (MEAN, VARIANCE, SCALE, SHIFT))
    blobs = [scale, shift, mean, variance, [0]] if is_old else [mean, variance, [1], scale, shift]
    cortado.write("w.caffemodel", caffemodel({"y_BatchNorm": blobs}))
    x = np.arange(6, dtype="f4").reshape(3, 2)
    y = predict_blobs(cortado, ["--model=net.prototxt", "--weights=w.caffemodel"], {"x": x}, ["y"])["y"]
    np.testing.assert_allclose(y, (x - MEAN) / np.sqrt(VARIANCE) * SCALE + SHIFT, atol=1e-4)


@pytest.mark.parametrize(
    ("kind", "options", "blobs", "advice"),
    [
        ("InnerProduct", "inner_product_param { num_output: 2 }", [np.eye(2)], "bias_term: false"),
        ("Scale", "", [SCALE, SHIFT], "bias_term: true"),
        ("BatchNorm", "", [MEAN, VARIANCE, [1], SCALE, SHIFT], "scale_bias: true"),
        ("BatchNorm", FILLERS, [MEAN, VARIANCE, [1]], "remove scale_bias"),
        ("PReLU", "", [SCALE, SHIFT], "another name"),
    ],
)
def test_another_number_of_blobs_is_explained(cortado, kind, options, blobs, advice):
    cortado.write("net.prototxt", input_layer({"x": (3, 2)}) + layer(kind, options=options))
    cortado.write("w.caffemodel", caffemodel({f"y_{kind}": blobs}))
    cortado.refused("test", "--model=net.prototxt", "--weights=w.caffemodel", saying=[f"y_{kind}", advice])
