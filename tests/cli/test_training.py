"""What `train`, `test`, `time` and `extract_features` say, and what they refuse."""

import re

import pytest
from tiny_project import BODY, TRAIN, edit, figures, snapshot_iterations, write_project, write_solver

TEST = ("test", "--model=net.prototxt", "--weights=snaps/tiny_iter_10.caffemodel", "--iterations=2")
CONV = BODY.split('layer { name: "norm"')[0]
LOG_OF_NEGATIVE = CONV + 'layer { name: "logarithm" type: "Log" bottom: "conv" top: "conv" }'
# The root of 0 is finite, and its slope is not.
ROOT_OF_ZERO = (
    CONV
    + """
layer { name: "zero" type: "Power" bottom: "conv" top: "zero" power_param { scale: 1e-30 power: 2 } }
layer { name: "root" type: "Power" bottom: "zero" top: "root" power_param { power: 0.5 } }
layer { name: "size" type: "Reduction" bottom: "root" top: "size" loss_weight: 1 }
"""
)


def losses(log):
    return [float(loss) for loss in re.findall(r", loss = (\S+)", log)]


@pytest.mark.parametrize("precision", ["fp32", "bf16", "fp16"])
def test_the_net_learns_its_few_images(cortado, precision):
    write_project(cortado, max_iter=300, display=100, average_loss=50, snapshot=None, base_lr=0.02)
    edit(cortado, "net.prototxt", "crop_size: 6 mirror: true", "")
    edit(cortado, "net.prototxt", 'type: "Dropout"', 'type: "TanH"')
    assert losses(cortado.ok(*TRAIN, f"--precision={precision}").stderr)[-1] < 0.2


def test_optimising_does_not_change_the_losses(cortado):
    write_project(cortado, display=1, iter_size=2, clip_gradients=1, weight_decay=0.01)
    runs = [losses(cortado.ok(*TRAIN, "--precision=fp32", f"--optimize={on}").stderr) for on in ("true", "false")]
    assert len(runs[0]) == 11
    assert runs[0] == pytest.approx(runs[1], rel=1e-3)


def test_fp16_skips_steps_that_overflow_and_recovers(cortado):
    write_project(cortado, max_iter=40, snapshot=None)
    edit(cortado, "net.prototxt", 'name: "tiny"', 'name: "tiny" default_forward_type: FLOAT16 global_grad_scale: 1e7')
    log = cortado.ok(*TRAIN, "--precision=fp16").stderr
    assert 0 < int(re.search(r"(\d+) steps overflowed", log)[1]) < 20


@pytest.mark.parametrize(
    ("body", "settings", "flags", "saying"),
    [
        pytest.param(LOG_OF_NEGATIVE, {}, [], ["iteration 0", "output", "'logarithm'"], id="output"),
        pytest.param(LOG_OF_NEGATIVE, {"iter_size": 2}, [], ["iteration 0", "'logarithm'"], id="accumulating"),
        pytest.param(
            LOG_OF_NEGATIVE,
            {"max_iter": 99, "snapshot": 99},
            ["--precision=fp16"],
            ["'logarithm'"],
            id="scale-at-floor",
        ),
        pytest.param(ROOT_OF_ZERO, {"clip_gradients": 5}, [], ["iteration 0", "gradient", "'root'"], id="gradient"),
        pytest.param(ROOT_OF_ZERO, {}, [], ["iteration 0", "from layer 'root'"], id="gradient-seen-a-step-later"),
        pytest.param(ROOT_OF_ZERO, {"snapshot": 1}, [], ["iteration 0", "'root'"], id="just-before-a-snapshot"),
    ],
)
def test_a_divergence_is_traced_to_its_layer_and_never_saved(cortado, body, settings, flags, saying):
    write_project(cortado, body, **{"display": 0, **settings})
    cortado.refused(*TRAIN, *flags, saying=["diverged", "net.prototxt:", *saying])
    assert snapshot_iterations(cortado) == []


def test_a_bad_label_stops_the_run_before_its_update_is_saved(cortado):
    write_project(cortado, snapshot=1, display=0)
    edit(cortado, "net.prototxt", "shuffle: true", "")
    edit(cortado, "list.txt", "9.ppm 0", "9.ppm 255")
    cortado.refused(*TRAIN, saying=["iteration 2", "255", "'loss'"])
    assert snapshot_iterations(cortado) == [1, 2]


@pytest.mark.parametrize(
    ("loss", "value", "saying"),
    [
        ('"SigmoidCrossEntropyLoss"', 255, "the target 255 is not"),
        ('"SigmoidCrossEntropyLoss"', -1, "the target -1 is not"),
        ('"SigmoidCrossEntropyLoss"', 0.5, None),
        ('"SigmoidCrossEntropyLoss" loss_param { ignore_label: 255 }', 255, None),
        ('"ContrastiveLoss" bottom: "w"', -1, "the label -1 is neither"),
        ('"ContrastiveLoss" bottom: "w"', 1, None),
    ],
)
def test_a_target_that_a_loss_is_not_made_for_is_warned_of_once(cortado, loss, value, saying):
    write_solver(cortado)
    cortado.write(
        "net.prototxt",
        f"""
layer {{ name: "w" type: "Parameter" top: "w" parameter_param {{ shape {{ dim: 4 dim: 1 }} }} }}
layer {{ name: "t" type: "DummyData" top: "t"
  dummy_data_param {{ shape {{ dim: 4 dim: 1 }} data_filler {{ value: {value} }} }} }}
layer {{ name: "loss" bottom: "w" type: {loss} bottom: "t" top: "loss" }}""",
    )
    found = re.findall(r"^W.*Layer 'loss' \(\w+\): (the \w+ \S+ is \w+)", cortado.ok(*TRAIN).stderr, re.M)
    assert found == ([saying] if saying else [])


def test_a_test_loss_that_is_not_finite_is_traced_to_its_batch_and_layer(cortado):
    # Only the black image, in the third batch, has no logarithm.
    logarithm = 'layer { name: "log" type: "Log" bottom: "data" top: "data" include { phase: TEST } }'
    write_project(cortado, logarithm + CONV, test_iter=3, test_interval=2)
    edit(cortado, "net.prototxt", "shuffle: true", "")
    edit(cortado, "net.prototxt", "crop_size: 6 mirror: true", "")
    for i in range(13):
        cortado.write(f"{i}.ppm", b"P6 8 8 255\n" + bytes([0 if i == 9 else 99]) * 192)
    assert cortado.ok(*TRAIN).stderr.count("The test loss is not finite") == 1
    cortado.ok(*TEST)
    cortado.refused(*TEST, "--iterations=5", saying=["Batch 4, loss", "batch 2 is not finite", "layer 'log'"])


def test_debug_info_shows_every_layer_and_changes_nothing(cortado):
    write_project(cortado)
    plain = losses(cortado.ok(*TRAIN).stderr)
    write_solver(cortado, debug_info="true")
    log = cortado.ok(*TRAIN).stderr
    assert losses(log) == plain
    first_loss = re.search(r"\[Forward\] Layer loss, top blob loss data: (\S+)", log)[1]
    assert float(first_loss) == pytest.approx(plain[0], rel=1e-2)
    assert "[Backward] Layer fc, bottom blob conv diff: " in log
    assert log.count("[Backward] All net params (data, diff): L1 norm = (") == 2


@pytest.mark.parametrize(
    ("settings", "saying"),
    [
        ({"lr_policy": '"multisteps"'}, ["solver.prototxt:4", "'multistep'"]),
        ({"lr_policy": None}, ["lr_policy"]),
        ({"lr_policy": '"plateau"'}, ["plateau_winsize"]),
        ({"type": '"adam"'}, ["'Adam'"]),
        ({"type": '"RMSProp"'}, ["solver.prototxt:3", "momentum"]),
        ({"iter_size": 0}, ["iter_size"]),
        ({"base_lr": "nan"}, ["base_lr"]),
        ({"clip_gradients": "nan"}, ["clip_gradients"]),
        ({"test_iter": 2}, ["test_interval"]),
        ({"warmup_iter": 2, "rampup_interval": 2}, ["only one"]),
        ({"warmup_iter": 2, "warmup_start_lr": -1}, ["warmup_start_lr", "negative"]),
        ({"rampup_interval": 2, "rampup_lr": -1}, ["rampup_lr", "negative"]),
        ({"precision": '"fp8"'}, ["solver.prototxt:10", "fp8"]),
        ({"memory_budget": '"1KiB"'}, ["budget", "needs at least"]),
        ({"net": '"absent.prototxt"'}, ["solver.prototxt:1", "absent.prototxt"]),
        ({"net": None}, ["train_net"]),
    ],
)
def test_a_mistake_in_the_solver_is_refused(cortado, settings, saying):
    write_project(cortado, **settings)
    cortado.refused(*TRAIN, saying=saying)


@pytest.mark.parametrize(
    ("settings", "saying"),
    [
        ({"base_lr": None}, "no base_lr"),
        ({"base_lr": -0.01}, "base_lr is negative"),
        ({"max_iter": None}, "no max_iter"),
        ({"momentum": 1.5}, "momentum"),
        ({"weight_decay": -0.1}, "weight_decay"),
        ({"delta": -1}, "delta"),
        ({"clip_gradients": 0}, "clip_gradients"),
        ({"lr_policy": '"step"', "stepsize": 2}, "gamma"),
        ({"lr_policy": '"step"', "stepsize": 2, "gamma": -1}, "gamma is negative"),
        ({"lr_policy": '"poly"'}, "power"),
        ({"lr_policy": '"multistep"', "gamma": 0.1}, "stepvalue"),
        ({"lr_policy": '"multistep"', "gamma": 0.1, "stepvalue": [4, 2]}, "out of order"),
        ({"plateau_winsize": 5}, "acts only"),
        ({"warmup_start_lr": 0.001}, "no warmup_iter"),
        ({"rampup_lr": 0.001, "warmup_iter": 5}, "no rampup_interval"),
        ({"test_interval": 2}, "no test_iter"),
        ({"test_interval": 2, "test_iter": 0}, "runs no pass"),
    ],
)
def test_a_doubtful_setting_runs_as_in_caffe_with_a_warning(cortado, settings, saying):
    write_project(cortado, **settings)
    assert re.search(rf"^W.*solver.prototxt: .*{saying}", cortado.ok(*TRAIN).stderr, re.M)


def test_a_net_with_no_loss_is_warned_of(cortado):
    write_project(cortado)
    assert "solver.prototxt: " not in cortado.ok(*TRAIN).stderr
    edit(cortado, "net.prototxt", '"SoftmaxWithLoss" bottom: "fc" bottom: "label"', '"Softmax" bottom: "fc"')
    assert "has no loss" in cortado.ok(*TRAIN).stderr


def test_a_net_that_is_all_frozen_is_warned_of(cortado):
    write_project(cortado)
    for kind in ('"Convolution"', '"InnerProduct"'):
        assert "nothing is learned" not in cortado.ok(*TRAIN).stderr
        edit(cortado, "net.prototxt", kind, kind + " param { lr_mult: 0 }" * 2)
    assert "nothing is learned" in cortado.ok(*TRAIN).stderr


def test_a_softmax_before_the_loss_is_warned_of(cortado):
    write_project(cortado)
    softmax = 'layer { name: "prob" type: "Softmax" bottom: "fc" top: "fc" }'
    edit(cortado, "net.prototxt", 'layer { name: "loss"', softmax + 'layer { name: "loss"')
    assert re.search(r"^W.*'loss' applies a Softmax.*'prob'", cortado.ok(*TRAIN).stderr, re.M)


def test_a_stage_that_no_rule_names_is_warned_of(cortado):
    write_project(cortado)
    edit(cortado, "net.prototxt", 'type: "Dropout"', 'type: "Dropout" exclude { stage: "finetune" }')
    assert "No rule" not in cortado.ok(*TRAIN, "--stage=finetune").stderr
    assert re.search(r"^W.*'fine_tune'.*did you mean 'finetune'", cortado.ok(*TRAIN, "--stage=fine_tune").stderr, re.M)


def test_a_list_of_no_weights_is_refused(cortado):
    write_project(cortado)
    cortado.refused(*TRAIN, "--weights=,", saying="--weights")


def test_a_snapshot_that_does_not_suit_the_solver_is_named(cortado):
    write_project(cortado)
    cortado.ok(*TRAIN)
    write_solver(cortado, max_iter=5)
    assert "past max_iter" in cortado.ok(*TRAIN, "--resume").stderr
    write_solver(cortado, max_iter=20, type='"RMSProp"', momentum=None)
    cortado.refused(*TRAIN, "--resume", saying=["tiny_iter_10.solverstate", "another solver type"])


def test_a_missing_log_dir_is_one_warning(cortado):
    write_project(cortado)
    log = cortado.ok(*TRAIN, "--log_dir=absent", "--nologtostderr").stderr
    assert log.count("'absent'") == 1
    assert "Could not create" not in log


def test_the_solver_file_names_the_snapshots_if_nothing_else_does(cortado):
    write_project(cortado, snapshot_prefix=None)
    cortado.ok(*TRAIN)
    write_solver(cortado, snapshot_prefix='"runs/"')
    cortado.ok(*TRAIN)
    assert (cortado.folder / "solver_iter_10.caffemodel").exists()
    assert (cortado.folder / "runs/solver_iter_10.caffemodel").exists()


def test_a_warning_names_weights_that_start_all_zero(cortado):
    write_project(cortado)
    assert "all zero" not in cortado.ok(*TRAIN).stderr
    edit(cortado, "net.prototxt", 'kernel_size: 3 weight_filler { type: "xavier" }', "kernel_size: 3")
    assert "'conv' start all zero" in cortado.ok(*TRAIN).stderr


def test_weights_that_match_few_layers_are_warned_of_and_none_refused(cortado):
    write_project(cortado)
    cortado.ok(*TRAIN)
    assert "match" not in cortado.ok(*TEST).stderr
    edit(cortado, "net.prototxt", 'name: "conv"', 'name: "conv_new"')
    edit(cortado, "net.prototxt", 'name: "norm"', 'name: "norm_new"')
    assert re.search(r"^W.*match 1 of the net's 3 layers.*'conv_new'", cortado.ok(*TEST).stderr, re.M)
    edit(cortado, "net.prototxt", 'name: "fc"', 'name: "fc_new"')
    cortado.refused(*TEST, saying=["tiny_iter_10.caffemodel", "no layer", "'fc_new'"])


def test_batch_size_reaches_the_train_net_only(cortado):
    write_project(cortado, test_iter=1, test_interval=10)
    log = cortado.ok(*TRAIN, "--batch_size=2").stderr
    assert re.findall(r"Top shape: (\d) 3 6 6", log) == ["2", "4"]
    assert figures(log)[-1].startswith("Test net output #0")


@pytest.mark.parametrize("subject", ["--model=net.prototxt", "--solver=solver.prototxt"])
def test_time_gives_caffes_lines_and_a_table_of_kernels(cortado, subject):
    write_project(cortado)
    log = cortado.ok("time", subject, "--iterations=3").stderr
    assert len(re.findall(r"Iteration: \d forward-backward time", log)) == 3
    assert float(re.search(r"\]       conv\tbackward: (\S+) ms\.", log)[1]) > 0
    averages = {name: float(time) for name, time in re.findall(r"Average ([\w -]+): (\S+) ms", log)}
    assert averages.pop("Forward-Backward") == pytest.approx(sum(averages.values()), rel=1e-3)
    assert ("Update" in averages) == subject.startswith("--solver")
    assert re.search(r"\d+ conv +forward +convolution", log)
    assert snapshot_iterations(cortado) == []


def test_extract_features_writes_a_database_that_a_data_layer_reads(cortado):
    write_project(cortado)
    cortado.ok(*TRAIN)
    edit(cortado, "net.prototxt", "shuffle: true", "")
    edit(cortado, "net.prototxt", "mirror: true", "")
    cortado.ok("extract_features", "snaps/tiny_iter_10.caffemodel", "net.prototxt", "fc", "features", 2, "lmdb")
    edit(
        cortado,
        "net.prototxt",
        'type: "SoftmaxWithLoss" bottom: "fc" bottom: "label" top: "loss"',
        'type: "Silence" bottom: "label"',
    )
    expected = re.findall(r"Batch \d, fc = (\S+)", cortado.ok(*TEST, "--gpu=none").stderr)

    data = 'layer { name: "read" type: "Data" top: "fc" data_param { source: "features" backend: LMDB batch_size: 4 } }'
    cortado.write("net.prototxt", data)
    assert len(expected) == 24
    assert re.findall(r"Batch \d, fc = (\S+)", cortado.ok(*TEST).stderr) == expected
