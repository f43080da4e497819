"""The warnings of a run that does not converge, and `find_lr`."""

import re

import pytest
from tiny_project import TRAIN, edit, model_bytes, snapshot_iterations, warnings_of_health, write_project, write_solver

PLAIN = """
layer { name: "conv" type: "Convolution" bottom: "data" top: "conv"
  convolution_param { num_output: 8 kernel_size: 3 weight_filler { type: "xavier" } bias_filler { value: 0.1 } } }
layer { name: "relu" type: "ReLU" bottom: "conv" top: "conv" }
"""
DEAD = PLAIN.replace("value: 0.1", "value: -20")
LINEAR = PLAIN.replace('"ReLU"', '"TanH"')
FIND_LR = ("find_lr", "--solver=solver.prototxt")
RULES = [
    {},
    {"momentum": None},
    {"type": '"Nesterov"', "regularization_type": '"L1"', "lr_policy": '"cosine"', "warmup_iter": 20},
    {"type": '"Adam"', "base_lr": 0.001},
    {"type": '"AdamW"', "base_lr": 0.001},
    {"type": '"AdaGrad"', "momentum": None},
    {"type": '"RMSProp"', "momentum": None, "base_lr": 0.001},
    {"type": '"AdaDelta"', "base_lr": 1, "delta": 1e-6},
]


def project(cortado, body=PLAIN, **settings):
    write_project(cortado, body, **{"max_iter": 900, "display": 0, "snapshot": None, **settings})
    edit(cortado, "net.prototxt", "scale: 0.004 crop_size: 6 mirror: true", "scale: 0.008 mean_value: 128")


def warnings(cortado, *flags):
    return warnings_of_health(cortado.ok(*TRAIN, *flags).stderr)


@pytest.mark.parametrize("decay", [0, 0.001])
@pytest.mark.parametrize("rule", RULES, ids=str)
def test_dead_relus_are_told_from_live_ones_under_every_rule(cortado, rule, decay):
    project(cortado, weight_decay=decay, **rule)
    assert warnings(cortado) == {}
    project(cortado, DEAD, weight_decay=decay, **rule)
    assert "100% of the units of 'relu'" in warnings(cortado)["ReLUs are dead"]


def test_dead_relus_are_found_with_no_bias_and_behind_a_scale(cortado):
    project(cortado, PLAIN.replace('type: "xavier" } bias_filler { value: 0.1 }', "value: -1 } bias_term: false"))
    edit(cortado, "net.prototxt", "mean_value: 128", "")
    assert "ReLUs are dead" in warnings(cortado)
    scale = """layer { name: "scale" type: "Scale" bottom: "conv" top: "conv"
                       scale_param { bias_term: true bias_filler { value: -20 } } }"""
    project(cortado, PLAIN.replace('layer { name: "relu"', scale + 'layer { name: "relu"'))
    assert "ReLUs are dead" in warnings(cortado)


def test_a_relu6_is_watched_too(cortado):
    project(cortado, PLAIN.replace('"ReLU"', '"ReLU6"'))
    assert warnings(cortado) == {}
    project(cortado, DEAD.replace('"ReLU"', '"ReLU6"'))
    assert "ReLUs are dead" in warnings(cortado)


def test_a_relu_that_no_loss_depends_on_is_not_dead(cortado):
    aside = PLAIN.replace('"conv"', '"aside"').replace('"relu"', '"aside_relu"')
    project(cortado, PLAIN + aside, weight_decay=0.001)
    assert warnings(cortado) == {}


@pytest.mark.parametrize(("loss_param", "chance"), [("", "1.099"), ("normalization: NONE", "4.394")])
def test_a_loss_stuck_at_chance(cortado, loss_param, chance):
    project(cortado, LINEAR, base_lr=0.003)
    edit(cortado, "net.prototxt", "scale: 0.008", "scale: 0")
    edit(cortado, "net.prototxt", 'top: "loss"', f'top: "loss" loss_param {{ {loss_param} }}')
    assert f"guessing among 3 classes gives {chance}" in warnings(cortado)["The loss is stuck at chance"]


def test_updates_far_too_large(cortado):
    project(cortado, LINEAR, base_lr=30, max_iter=20)
    assert "lower base_lr" in warnings(cortado)["Updates are far too large"]


def test_updates_far_too_small_but_not_in_a_warm_up(cortado):
    project(cortado, base_lr=1e-8, max_iter=60)
    assert "higher base_lr" in warnings(cortado)["Updates are far too small"]
    project(cortado, warmup_iter=10**8)
    assert warnings(cortado) == {}


def test_a_test_loss_that_climbs_while_the_train_loss_falls(cortado):
    project(cortado, test_iter=13, test_interval=20)
    assert warnings(cortado) == {}
    cortado.write("other.txt", "".join(f"{i}.ppm {(i + 1) % 3}\n" for i in range(13)))
    cortado.write("other.prototxt", (cortado.folder / "net.prototxt").read_text().replace("list.txt", "other.txt"))
    write_solver(cortado, max_iter=400, snapshot=None, test_iter=13, test_interval=20, test_net='"other.prototxt"')
    assert "test net #0 climbed from" in warnings(cortado)["The net overfits"]


def test_looking_does_not_change_the_run(cortado):
    # A resumed run looks at other iterations.
    project(cortado, max_iter=250, snapshot=190, weight_decay=0.001)
    cortado.ok(*TRAIN)
    expected = model_bytes(cortado, 250)
    cortado.ok(*TRAIN, "--snapshot=snaps/tiny_iter_190.solverstate")
    assert model_bytes(cortado, 250) == expected


def test_find_lr_suggests_a_rate_that_trains(cortado):
    project(cortado, base_lr=1e-9, snapshot=5, test_iter=1, test_interval=5, warmup_iter=1000)
    rate = re.search(r"Suggested base_lr: (\S+)", cortado.ok(*FIND_LR).stdout)[1]
    assert snapshot_iterations(cortado) == []
    project(cortado, base_lr=rate, max_iter=200, display=200, average_loss=13)
    log = cortado.ok(*TRAIN).stderr
    assert float(re.findall(r", loss = (\S+)", log)[-1]) < 0.1
    assert warnings_of_health(log) == {}


@pytest.mark.parametrize("seed", range(4))
def test_find_lr_does_not_take_easy_batches_for_progress(cortado, seed):
    # The targets have a heavy tail, and nothing tells them.
    write_solver(cortado, random_seed=seed)
    cortado.write(
        "net.prototxt",
        """
layer { name: "noise" type: "DummyData" top: "x" top: "y"
  dummy_data_param { shape { dim: 4 dim: 1 } data_filler { type: "gaussian" } } }
layer { name: "cube" type: "Power" bottom: "y" top: "y" power_param { power: 3 } }
layer { name: "fc" type: "InnerProduct" bottom: "x" top: "fc" inner_product_param { num_output: 1 } }
layer { name: "loss" type: "EuclideanLoss" bottom: "fc" bottom: "y" top: "loss" }""",
    )
    cortado.refused(*FIND_LR, saying="lowered the loss")
    edit(cortado, "net.prototxt", 'bottom: "y" top: "y"', 'bottom: "x" top: "y_of_x"')
    edit(cortado, "net.prototxt", 'bottom: "y" top: "loss"', 'bottom: "y_of_x" top: "loss"')
    assert 1e-4 < float(re.search(r"Suggested base_lr: (\S+)", cortado.ok(*FIND_LR).stdout)[1]) < 0.1


def test_find_lr_outlives_a_divergence(cortado):
    project(cortado)
    assert "Suggested" in cortado.ok(*FIND_LR, "--max_rate=1e6", "--iterations=400").stdout


def test_find_lr_says_what_keeps_it_from_a_suggestion(cortado):
    project(cortado)
    cortado.refused(*FIND_LR, "--min_rate=1", "--max_rate=0.1", saying="--min_rate")
    cortado.refused(*FIND_LR, "--iterations=1", saying="--iterations")
    edit(cortado, "net.prototxt", "scale: 0.008", "scale: 0")
    cortado.refused(*FIND_LR, "--batch_size=13", saying="lowered the loss")
    edit(cortado, "list.txt", "9.ppm 0", "9.ppm 255")
    cortado.refused(*FIND_LR, saying="255")
