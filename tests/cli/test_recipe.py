"""The solver's fields for epochs, the best model, averaged weights and the rates of layers, and --set."""

import json
import re

import h5py
import numpy as np
import pytest
from data_helpers import logged, warnings_in
from mpi_helpers import under_mpirun
from tiny_project import BODY, IMAGES, TRAIN, edit, figures, model_bytes, snapshot_iterations, write_project

ACCURACY = 'layer { name: "accuracy" type: "Accuracy" bottom: "fc" bottom: "label" top: "accuracy" }'
BEST = {"best_model": '"out/best.caffemodel"', "test_interval": 2, "test_whole_set": "true"}
HDF5 = "--set=snapshot_format=HDF5"


def write_scored_project(cortado, body=BODY, **changes):
    """Its tests do not depend on random numbers."""
    write_project(cortado, body, **changes)
    edit(cortado, "net.prototxt", " mirror: true", "")
    cortado.write("net.prototxt", (cortado.folder / "net.prototxt").read_text() + ACCURACY)


def iterations_of_tests(log):
    return [int(iteration) for iteration in re.findall(r"Iteration (\d+), Testing", log)]


def scores_of(cortado, model):
    log = cortado.ok("test", "--model=net.prototxt", f"--weights={model}", "--iterations=all").stderr
    return [float(re.search(rf"\] {name} = (\S+)", log)[1]) for name in ("accuracy", "loss")]


def scores_by_iteration(log):
    scores = zip(logged(log, "accuracy", "Test"), logged(log, "loss", "Test"), strict=True)
    return dict(zip(iterations_of_tests(log), map(list, scores), strict=True))


def blobs(cortado, iteration):
    with h5py.File(cortado.folder / f"snaps/tiny_iter_{iteration}.caffemodel.h5") as file:
        return {f"{name}/{i}": blob[()] for name, layer in file["data"].items() for i, blob in layer.items()}


@pytest.mark.parametrize(
    ("iter_size", "ranks", "flags", "length"),
    [(1, 1, [], 4), (3, 1, [], 2), (1, 2, [], 2), (1, 1, ["--batch_size=2"], 7)],
)
def test_epochs_are_the_iterations_that_cover_the_set(cortado, iter_size, ranks, flags, length):
    write_project(cortado, iter_size=iter_size, display=1, lr_policy='"multistep"', gamma=0.5, test_iter=1)
    launched = under_mpirun(cortado, ranks) if ranks > 1 else cortado
    in_epochs = {
        "epochs": 4,
        "warmup_epochs": 1,
        "test_interval_epochs": 2,
        "snapshot_epochs": 2,
        "stepvalue_epochs": 3,
    }
    log = launched.ok(*TRAIN, *flags, *(f"--set={name}={value}" for name, value in in_epochs.items())).stderr
    assert snapshot_iterations(cortado) == [2 * length, 4 * length]
    model = model_bytes(cortado, 4 * length)
    twins = zip(["max_iter", "warmup_iter", "test_interval", "snapshot", "stepvalue"], in_epochs.values(), strict=True)
    plain = launched.ok(*TRAIN, *flags, *(f"--set={name}={value * length}" for name, value in twins)).stderr
    assert figures(log) == figures(plain)
    assert model == model_bytes(cortado, 4 * length)


@pytest.mark.parametrize(("ranks", "batch"), [(1, 4), (1, 13), (1, 20), (2, 4), (3, 7)])
def test_a_test_covers_its_set_exactly_once(cortado, ranks, batch):
    write_scored_project(cortado, max_iter=7, test_interval_epochs=1)
    edit(cortado, "net.prototxt", "batch_size: 4", f"batch_size: {batch} rand_skip: 5")
    log = (under_mpirun(cortado, ranks) if ranks > 1 else cortado).ok(*TRAIN).stderr
    assert iterations_of_tests(log)[-1] == 7
    edit(cortado, "net.prototxt", f"batch_size: {batch}", "batch_size: 1")
    assert scores_by_iteration(log)[7] == pytest.approx(scores_of(cortado, "snaps/tiny_iter_7.caffemodel"), rel=1e-4)
    hits = logged(log, "accuracy", "Test") * IMAGES
    assert hits == pytest.approx(hits.round(), abs=1e-4)


@pytest.mark.parametrize(
    ("fields", "badness"),
    [
        ({}, lambda accuracy, loss: (-accuracy, loss)),
        ({"ema_decay": 0.5}, lambda accuracy, loss: (-accuracy, loss)),
        ({"best_score": '"loss"'}, lambda _, loss: loss),
        ({"best_score": '"loss"', "best_is": "HIGHEST"}, lambda _, loss: -loss),
    ],
)
def test_the_best_model_is_that_of_the_best_test(cortado, fields, badness):
    write_scored_project(cortado, max_iter=21, base_lr=0.1, **BEST, **fields)
    log = cortado.ok(*TRAIN).stderr
    scores = scores_by_iteration(log)
    assert list(scores) == [*range(0, 21, 2), 21]
    best = min(list(scores)[1:], key=lambda iteration: badness(*scores[iteration]))
    assert f"Best test: iteration {best}," in log
    assert scores_of(cortado, "out/best.caffemodel") == pytest.approx(scores[best], rel=1e-4)


def test_a_better_model_outlives_a_resume_and_a_fresh_run(cortado):
    write_scored_project(cortado, max_iter=40, best_score='"loss"', **BEST)
    best = cortado.folder / "out/best.caffemodel"
    cortado.ok(*TRAIN)
    good = best.read_bytes()
    for worse in [
        ["--snapshot=snaps/tiny_iter_5.solverstate", "--set=base_lr=0", "--set=momentum=0"],
        ["--set=max_iter=4"],
        ["--set=max_iter=4", "--set=freeze=conv", "--set=ema_decay=0.9", "--batch_size=2"],
    ]:
        assert "keeps the better model of an earlier run" in cortado.ok(*TRAIN, *worse).stderr
        assert best.read_bytes() == good
    assert "The best model is in" in cortado.ok(*TRAIN, "--resume", "--set=max_iter=80").stderr
    assert best.read_bytes() != good
    assert [path.name for path in best.parent.iterdir()] == ["best.caffemodel"]


def test_a_model_that_cannot_be_compared_is_set_aside(cortado):
    write_scored_project(cortado, **BEST)
    cortado.write("out/best.caffemodel", "damaged")
    cortado.ok(*TRAIN)
    first = (cortado.folder / "out/best.caffemodel").read_bytes()
    edit(cortado, "net.prototxt", "num_output: 3", "num_output: 5")
    assert any("best_replaced2" in warning for warning in warnings_in(cortado.ok(*TRAIN).stderr))
    assert (cortado.folder / "out/best_replaced.caffemodel").read_text() == "damaged"
    assert (cortado.folder / "out/best_replaced2.caffemodel").read_bytes() == first
    scores_of(cortado, "out/best.caffemodel")
    edit(cortado, "list.txt", "12.ppm 0", "12.ppm 1")
    assert "best_replaced3" in cortado.ok(*TRAIN).stderr


@pytest.mark.parametrize("ranks", [1, 2])
def test_a_run_stops_early_at_the_same_test_after_any_resume(cortado, ranks):
    fields = {"test_interval": 2, "test_iter": 1, "early_stop_patience": 3, "best_score": '"loss"'}
    write_scored_project(cortado, max_iter=1000, snapshot=3, **fields)
    launched = under_mpirun(cortado, ranks) if ranks > 1 else cortado
    log = launched.ok(*TRAIN).stderr
    losses = logged(log, "loss", "Test")[1:]
    waits = [i - np.argmin(losses[: i + 1]) for i in range(len(losses))]
    assert waits.index(3) == len(losses) - 1
    last = 2 * len(losses)
    assert snapshot_iterations(cortado)[-1] == last
    model = model_bytes(cortado, last)
    for start in ["--resume", f"--snapshot=snaps/tiny_iter_{(last - 1) // 3 * 3}.solverstate"]:
        assert f"Stopping early at iteration {last}:" in launched.ok(*TRAIN, start).stderr
        assert (snapshot_iterations(cortado)[-1], model_bytes(cortado, last)) == (last, model)


@pytest.mark.parametrize(
    ("ranks", "flags", "scale"), [(1, [], 1), (2, ["--set=iter_size=2"], 1), (1, ["--precision=fp16"], 2**19)]
)
def test_the_averages_follow_the_weights_and_statistics(cortado, ranks, flags, scale):
    write_project(cortado, snapshot=1, max_iter=12)
    edit(cortado, "net.prototxt", 'name: "tiny"', f'name: "tiny" global_grad_scale: {scale}')
    launched = under_mpirun(cortado, ranks) if ranks > 1 else cortado
    launched.ok(*TRAIN, HDF5, *flags, "--set=max_iter=0")
    launched.ok(*TRAIN, HDF5, *flags)
    plain = [blobs(cortado, iteration) for iteration in range(13)]
    launched.ok(*TRAIN, HDF5, *flags, "--set=ema_decay=0.4")
    average, skipped = plain[0], 0
    for step, (before, after) in enumerate(zip(plain, plain[1:], strict=False)):
        decay = min(0.4, step / (step + 9))
        if np.array_equal(before["fc/0"], after["fc/0"]):
            skipped += 1
        else:
            average = {name: decay * average[name] + (1 - decay) * after[name] for name in after}
        for name, blob in blobs(cortado, step + 1).items():
            np.testing.assert_allclose(blob, average[name], rtol=1e-5, atol=1e-6, err_msg=f"{name} at {step}")
    assert (0 < skipped < 10) == (scale > 1)

    # The state has the weights themselves, so the run may also go on without averages.
    launched.ok(*TRAIN, HDF5, *flags, "--snapshot=snaps/tiny_iter_9.solverstate.h5")
    assert all(np.array_equal(blob, plain[12][name]) for name, blob in blobs(cortado, 12).items())


def test_a_run_may_take_up_averages_later(cortado):
    write_project(cortado)
    cortado.ok(*TRAIN, HDF5, "--set=snapshot=1")
    before, after = blobs(cortado, 9), blobs(cortado, 10)
    cortado.ok(*TRAIN, HDF5, "--set=ema_decay=0.9", "--snapshot=snaps/tiny_iter_9.solverstate.h5")
    for name, blob in blobs(cortado, 10).items():
        np.testing.assert_allclose(blob, (before[name] + after[name]) / 2, rtol=1e-5, atol=1e-6)


def test_the_ledger_has_the_averages_of_what_changes(cortado):
    write_project(cortado, **BEST)

    def parts(*fields):
        words = ("memory", "--solver=solver.prototxt", "--json", *(f"--set={field}" for field in fields))
        return json.loads(cortado.ok(*words).stdout)["parts"]

    assert parts()["averages"] == 0
    assert parts("ema_decay=0.9")["averages"] == parts("ema_decay=0.9")["weights"] == parts()["weights"]
    assert parts("ema_decay=0.9", "freeze=conv")["averages"] == parts()["weights"] - 4 * (4 * 27 + 4)


@pytest.mark.parametrize(
    ("fields", "frozen"),
    [
        (["freeze=conv"], {"conv"}),
        (["freeze=f?", "freeze=n*"], {"fc", "norm"}),
        (["freeze_before=fc"], {"conv", "norm"}),
        (["freeze_before=norm"], {"conv"}),
    ],
)
def test_frozen_layers_stay_as_the_first_weights_have_them(cortado, fields, frozen):
    write_project(cortado, type='"AdamW"', weight_decay=0.1)
    cortado.ok(*TRAIN, HDF5)
    start = ["weights=snaps/tiny_iter_10.caffemodel.h5", "max_iter=3", "ema_decay=0.5"]
    cortado.ok(*TRAIN, HDF5, *(f"--set={field}" for field in start + fields))
    before, after = blobs(cortado, 10), blobs(cortado, 3)
    assert {name for name in before if np.array_equal(before[name], after[name])} == {
        name for name in before if name.split("/")[0] in frozen
    }


DEEP = """
layer { name: "a" type: "Convolution" bottom: "data" top: "a" param { lr_mult: 3 }
  convolution_param { num_output: 4 kernel_size: 3 weight_filler { type: "xavier" } bias_filler { value: 1 } } }
layer { name: "scale" type: "Scale" bottom: "a" top: "a" }
layer { name: "b" type: "InnerProduct" bottom: "a" top: "conv"
  inner_product_param { num_output: 1 weight_filler { type: "xavier" } bias_filler { value: 1 } } }
"""


def first_changes(cortado, *fields):
    cortado.ok(*TRAIN, HDF5, "--set=max_iter=0")
    cortado.ok(*TRAIN, HDF5, "--set=max_iter=1", "--set=base_lr=1", *(f"--set={field}" for field in fields))
    before = blobs(cortado, 0)
    return {name: before[name] - blob for name, blob in blobs(cortado, 1).items()}


def test_the_rate_rises_with_depth(cortado):
    write_project(cortado, DEEP)
    plain = first_changes(cortado)
    mults = {"a": 0.25, "scale": 0.25, "b": 0.5, "fc": 1}
    for name, change in first_changes(cortado, "first_layer_lr_mult=0.25").items():
        assert np.abs(change).max() > 1e-4
        np.testing.assert_allclose(change, plain[name] * mults[name.split("/")[0]], rtol=1e-3, atol=1e-6)


def test_biases_and_norms_can_be_spared_the_decay(cortado):
    write_project(cortado, DEEP)
    none, full = first_changes(cortado), first_changes(cortado, "weight_decay=0.1")
    for name, change in first_changes(cortado, "weight_decay=0.1", "decay_biases_and_norms=false").items():
        assert np.array_equal(change, (full if name in ("a/0", "b/0", "fc/0") else none)[name]), name


def test_the_other_commands_take_a_recipe(cortado):
    fields = {"lr_policy": '"step"', "stepsize_epochs": 1, "ema_decay": 0.9, "mixup_alpha": 1, "early_stop_patience": 1}
    write_scored_project(cortado, max_iter=None, epochs=2, warmup_epochs=1, **BEST, **fields)
    solver = "--solver=solver.prototxt"
    assert "Average" in cortado.ok("time", solver, "--iterations=1", "--set=type=Adam").stderr
    assert "Averaged weights" in cortado.ok("memory", solver, "--shape=data:4x3x6x6,label:4").stdout
    assert "1.00e-03" in cortado.run("find_lr", solver, "--iterations=20", "--min_rate=1e-3", "--set=momentum=0").stdout
    assert not list(cortado.folder.glob("out/*"))


def test_set_replaces_what_the_file_says(cortado):
    write_project(cortado, max_iter=None, epochs=9, lr_policy='"multistep"', gamma=0.5, stepvalue=[1, 2, 3], display=1)
    fields = [
        "max_iter=9",
        "max_iter=4",
        "stepvalue=2",
        "stepvalue=[3]",
        "base_lr=1e-1",
        "snapshot=",
        "type='Nesterov'",
    ]
    prefix = 'a b\\c,"é=#'
    words = [*(f"--set={field}" for field in fields), "--set", f"snapshot_prefix={prefix}", "-set=train_state.level=1"]
    log = cortado.ok(*TRAIN, *words).stderr
    assert re.findall(r"lr = (\S+)", log) == ["0.1", "0.1", "0.05", "0.025"]
    assert [path.name for path in cortado.folder.glob("*.caffemodel")] == [f"{prefix}_iter_4.caffemodel"]


def test_every_set_of_a_flag_file_counts(cortado):
    write_project(cortado, lr_policy='"multistep"', gamma=0.5, display=1)
    cortado.write("flags.txt", "--set=max_iter=4\n--set=stepvalue=1\n")
    log = cortado.ok(*TRAIN, "--set=base_lr=0.1", "--flagfile=flags.txt", "--set=stepvalue=2").stderr
    assert re.findall(r"lr = (\S+)", log) == ["0.1", "0.05", "0.025", "0.025"]


def test_another_interval_keeps_the_test_of_the_whole_set(cortado):
    write_scored_project(cortado, test_interval_epochs=1, display=None)
    log = cortado.ok(*TRAIN, "--set=test_interval=5").stderr
    assert iterations_of_tests(log) == [0, 5, 10]
    assert scores_by_iteration(log)[10] == pytest.approx(scores_of(cortado, "snaps/tiny_iter_10.caffemodel"), rel=1e-4)


@pytest.mark.parametrize(
    ("fields", "saying"),
    [
        (["base_rl=1"], ["--set", "did you mean 'base_lr'"]),
        (["base-lr=1"], "did you mean 'base_lr'"),
        (["base_lr"], "FIELD=VALUE"),
        (["base_lr=fast"], "base_lr"),
        (["base_lr=0,1"], "--set"),
        (["max_iter=1 display: 1"], "a --set of its own"),
        (["max_iter=-1"], "--set: error: max_iter must be at least 0"),
        (["solver_mode=cpu"], "CPU"),
        (["source_map="], "source_map"),
        (["base_lr.x=1"], "not a single block"),
        (["epochs=1", "max_iter=1"], "give only one"),
        (["epochs=nan"], "finite"),
        (["epochs=1e12"], "limit"),
        (["warmup_epochs=1", "rampup_interval=1"], "two warm-ups"),
        (["stepvalue_epochs=1"], "multistep"),
        (["test_whole_set=true"], "test_interval"),
        (["test_whole_set=true", "test_iter=1", "test_interval=1"], "give only one"),
        (["best_model=best.caffemodel"], "needs a test"),
        (["early_stop_patience=2"], "needs a test"),
        (["best_score=loss"], "needs a best_model"),
        (["best_model=net.prototxt", "test_interval_epochs=1"], ".caffemodel"),
        (["best_model=list.txt/a.caffemodel", "test_interval_epochs=1"], "list.txt"),
        (["early_stop_patience=2", "test_interval_epochs=1", "best_score=los"], "did you mean 'loss'"),
        (["ema_decay=1"], "less than 1"),
        (["ema_decay=nan"], "less than 1"),
        (["first_layer_lr_mult=0"], "more than 0"),
        (["freeze=con"], "did you mean 'con*'"),
        (["freeze=relu"], "has weights"),
        (["freeze_before=FC"], "did you mean 'fc'"),
        (["mix_prob=0.5"], "needs a mixup_alpha"),
        (["cutmix_alpha=-1"], "between 0 and 100"),
    ],
)
def test_a_field_that_makes_no_sense_is_refused(cortado, fields, saying):
    write_project(cortado)
    assert "Iteration" not in cortado.refused(*TRAIN, *(f"--set={field}" for field in fields), saying=saying).stderr


def test_epochs_need_a_set_and_set_needs_a_solver(cortado):
    write_project(cortado)
    cortado.write(
        "net.prototxt", 'layer { name: "x" type: "DummyData" top: "x" dummy_data_param { shape { dim: 1 } } }'
    )
    cortado.refused(*TRAIN, "--set=epochs=1", saying=["known size", "max_iter"])
    cortado.refused(*TRAIN, "--set=test_interval=1", "--set=test_whole_set=true", saying=["known size", "test_iter"])
    cortado.refused("memory", "--model=net.prototxt", "--set=epochs=1", saying="needs --solver")
