"""No run is lost: snapshots, signals and resuming."""

import random
import re
import shutil
import signal
import time

import h5py
import pytest
from deploy_helpers import caffemodel, layer, solverstate
from tiny_project import (
    BODY,
    TRAIN,
    edit,
    figures,
    model_bytes,
    read_until,
    snapshot_iterations,
    write_project,
    write_solver,
)

TESTED = {"test_iter": 3, "test_interval": 5}
LSTM = """
layer { name: "steps" type: "Reshape" bottom: "data" top: "steps" reshape_param { shape { dim: 2 dim: 2 dim: -1 } } }
layer { name: "cont" type: "DummyData" top: "cont"
  dummy_data_param { shape { dim: 2 dim: 2 } data_filler { value: 1 } } }
layer { name: "lstm" type: "LSTM" bottom: "steps" bottom: "cont" top: "lstm"
  recurrent_param { num_output: 3 weight_filler { type: "xavier" } } }
layer { name: "rows" type: "Reshape" bottom: "lstm" top: "conv" reshape_param { shape { dim: 4 dim: -1 } } }
"""
ENDLESS = {"max_iter": 10**8, "snapshot": None, "display": 50}


@pytest.mark.parametrize(
    ("body", "settings", "flags"),
    [
        pytest.param(BODY, {"type": '"Adam"', "average_loss": 4, **TESTED}, [], id="adam-with-tests"),
        pytest.param(BODY, {"iter_size": 3, "clip_gradients": 0.5}, [], id="accumulated-and-clipped"),
        pytest.param(BODY, {"lr_policy": '"plateau"', "gamma": 0.5, "plateau_winsize": [2, 2, 2]}, [], id="plateau"),
        pytest.param(BODY, TESTED, ["--precision=fp16"], id="loss-scale"),
        pytest.param(LSTM, TESTED, [], id="recurrent-carry"),
        pytest.param(BODY, {"random_seed": None}, [], id="no-seed"),
    ],
)
def test_a_resumed_run_equals_the_unbroken_one(cortado, body, settings, flags):
    write_project(cortado, body, **settings)
    unbroken = figures(cortado.ok(*TRAIN, *flags).stderr)
    expected = model_bytes(cortado, 10)
    assert expected != model_bytes(cortado, 5)
    (cortado.folder / "snaps").rename(cortado.folder / "moved")

    resumed = figures(cortado.ok(*TRAIN, *flags, "--snapshot=moved/tiny_iter_5.solverstate").stderr)
    assert model_bytes(cortado, 10) == expected
    assert resumed[0].startswith("Iteration 5")
    assert resumed == unbroken[-len(resumed) :]


def test_the_carry_of_another_number_of_streams_is_saved(cortado):
    # Each row of an image is a stream, and the images have 2, 3 or 4 rows.
    write_project(cortado)
    for i in range(13):
        cortado.write(f"{i}.ppm", b"P6 4 %d 255\n" % (2 + i % 3) + random.Random(i).randbytes(12 * (2 + i % 3)))
    cortado.write(
        "net.prototxt",
        """
layer { name: "feed" type: "ImageData" top: "data" image_data_param { source: "list.txt" batch_size: 1 }
  transform_param { scale: 0.004 } }
layer { name: "steps" type: "Reshape" bottom: "data" top: "steps" reshape_param { shape { dim: 3 dim: -1 dim: 4 } } }
layer { name: "sums" type: "Reduction" bottom: "steps" top: "sums" reduction_param { axis: 2 } }
layer { name: "cont" type: "Threshold" bottom: "sums" top: "cont" threshold_param { threshold: -1 } }
layer { name: "lstm" type: "LSTM" bottom: "steps" bottom: "cont" top: "lstm" loss_weight: 1
  recurrent_param { num_output: 3 weight_filler { type: "xavier" } } }
""",
    )
    cortado.ok(*TRAIN)
    expected = model_bytes(cortado, 10)
    cortado.ok(*TRAIN, "--snapshot=snaps/tiny_iter_5.solverstate")
    assert model_bytes(cortado, 10) == expected

    # The last image is met between passes, and those before it have changed carries of two shapes.
    write_solver(cortado, iter_size=5, snapshot=None)
    cortado.ok(*TRAIN)
    expected = model_bytes(cortado, 10)
    shutil.rmtree(cortado.folder / "snaps")
    image = (cortado.folder / "12.ppm").read_bytes()
    cortado.write("12.ppm", image[:20])
    cortado.refused(*TRAIN, saying="12.ppm")
    assert snapshot_iterations(cortado) == [2]
    cortado.write("12.ppm", image)
    cortado.ok(*TRAIN, "--resume")
    assert model_bytes(cortado, 10) == expected


def test_hdf5_snapshots_resume_exactly(cortado):
    write_project(cortado, snapshot_format="HDF5", **TESTED)
    unbroken = figures(cortado.ok(*TRAIN).stderr)
    resumed = figures(cortado.ok(*TRAIN, "--snapshot=snaps/tiny_iter_5.solverstate.h5").stderr)
    assert resumed[0].startswith("Iteration 5")
    assert resumed == unbroken[-len(resumed) :]


def test_a_run_killed_at_50_random_moments_ends_with_the_unbroken_weights(cortado):
    settings = {"type": '"Adam"', "snapshot": 7, "snapshot_keep": 2, "display": 0, **TESTED}
    write_project(cortado, max_iter=10**8, **settings)
    moments = random.Random(1)
    for kill in range(50):
        with cortado.start(*TRAIN, "--resume") as process:
            # Most kills fall anywhere in a round of steps and a snapshot, however slow the disk is.
            window = 0.02
            if kill % 5:
                read_until(process, "Snapshotting to")
                began = time.monotonic()
                read_until(process, "Snapshotting to")
                window = time.monotonic() - began
            time.sleep(moments.uniform(0, window))
            process.kill()
    last = snapshot_iterations(cortado)[-1] + 10
    assert last > 40 * settings["snapshot"]

    write_solver(cortado, max_iter=last, **settings)
    assert "Resuming from" in cortado.ok(*TRAIN, "--resume").stderr
    survivor = model_bytes(cortado, last)
    shutil.rmtree(cortado.folder / "snaps")
    write_solver(cortado, max_iter=last, **{**settings, "snapshot": None})
    cortado.ok(*TRAIN)
    assert model_bytes(cortado, last) == survivor


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_leaves_a_snapshot_that_resumes_exactly(cortado, number):
    write_project(cortado, **ENDLESS)
    with cortado.start(*TRAIN) as process:
        read_until(process, "Iteration 50,")
        process.send_signal(number)
        assert "Optimization stopped early." in process.stderr.read()
    assert process.returncode == 0
    (stopped,) = snapshot_iterations(cortado)

    write_solver(cortado, **{**ENDLESS, "max_iter": stopped + 3})
    cortado.ok(*TRAIN, "--resume")
    resumed = model_bytes(cortado, stopped + 3)
    cortado.ok(*TRAIN)
    assert model_bytes(cortado, stopped + 3) == resumed


def test_a_signal_cuts_a_long_test_short_and_the_resumed_run_repeats_it(cortado):
    write_project(cortado, test_iter=10**8, test_interval=5, test_initialization="false", snapshot=None)
    with cortado.start(*TRAIN) as process:
        read_until(process, "Testing net")
        time.sleep(0.05)
        process.terminate()
        assert "Test interrupted." in process.stderr.read()
    assert snapshot_iterations(cortado) == [5]

    write_solver(cortado, test_initialization="false", **TESTED)
    resumed = figures(cortado.ok(*TRAIN, "--resume").stderr)
    assert resumed == figures(cortado.ok(*TRAIN).stderr)[-len(resumed) :]


def test_ctrl_c_still_snapshots_when_the_reader_of_the_log_is_gone(cortado):
    write_project(cortado, **ENDLESS)
    with cortado.start(*TRAIN) as process:
        read_until(process, "Iteration 50,")
        process.stderr.close()
        process.send_signal(signal.SIGINT)
    assert process.returncode == 0
    assert len(snapshot_iterations(cortado)) == 1


def test_sighup_snapshots_and_goes_on(cortado):
    write_project(cortado, **ENDLESS)
    with cortado.start(*TRAIN) as process:
        read_until(process, "Iteration 50,")
        process.send_signal(signal.SIGHUP)
        read_until(process, "Snapshotting solver state")
        read_until(process, "lr = ")
        process.kill()
    assert len(snapshot_iterations(cortado)) == 1


@pytest.mark.parametrize("damaged", ["tiny_iter_10.solverstate", "tiny_iter_10.caffemodel"])
def test_resume_passes_over_a_damaged_snapshot(cortado, damaged):
    write_project(cortado)
    assert "starting afresh" in cortado.ok(*TRAIN, "--resume").stderr
    expected = model_bytes(cortado, 10)
    path = cortado.folder / "snaps" / damaged
    path.write_bytes(path.read_bytes()[:-40])
    cortado.refused(*TRAIN, "--snapshot=snaps/tiny_iter_10.solverstate", saying=damaged)
    assert "Resuming from snaps/tiny_iter_5.solverstate" in cortado.ok(*TRAIN, "--resume").stderr
    assert model_bytes(cortado, 10) == expected


@pytest.mark.parametrize(("first", "second"), [("SGD", "Adam"), ("RMSProp", "SGD"), ("AdaDelta", "Adam")])
def test_a_state_of_another_solver_type_is_refused(cortado, first, second):
    write_project(cortado, type=f'"{first}"', momentum=None)
    cortado.ok(*TRAIN)
    write_solver(cortado, type=f'"{second}"')
    cortado.refused(*TRAIN, "--resume", saying=["tiny_iter_10.solverstate", f"history of {first}", "--weights"])


@pytest.mark.parametrize(("first", "second"), [("SGD", "Nesterov"), ("Adam", "AdamW")])
def test_solver_types_with_the_same_history_go_on_from_each_other(cortado, first, second):
    write_project(cortado, type=f'"{first}"')
    cortado.ok(*TRAIN)
    write_solver(cortado, type=f'"{second}"', max_iter=15)
    assert "Resuming from" in cortado.ok(*TRAIN, "--resume").stderr


@pytest.mark.parametrize(
    ("rule", "history", "saying"),
    [("SGD", float("nan"), "is not finite"), ("RMSProp", -1, "negative values"), ("Adam", 0, "1 history blobs")],
)
def test_a_state_of_caffes_is_judged_by_its_history(cortado, rule, history, saying):
    cortado.write("net.prototxt", layer("Parameter", "", "w", "loss_weight: 1 parameter_param { shape { dim: 1 } }"))
    cortado.write("model", caffemodel({"w_Parameter": [[1]]}))
    cortado.write("state", solverstate("model", [[history]]))
    write_solver(cortado, type=f'"{rule}"', momentum=None)
    cortado.refused(*TRAIN, "--snapshot=state", saying=saying)


def test_snapshot_keep_leaves_the_newest_and_those_of_other_runs(cortado):
    write_project(cortado, snapshot=2, snapshot_keep=2)
    others = [cortado.write(f"snaps/{name}.caffemodel", "x") for name in ("tiny_iter_99", "tiny_2_iter_2")]
    cortado.ok(*TRAIN)
    assert snapshot_iterations(cortado) == [8, 10]
    assert len(list(cortado.folder.glob("snaps/*"))) == 6
    assert all(path.exists() for path in others)


def test_snapshot_keep_leaves_the_last_sound_snapshot_of_a_run_that_diverges(cortado):
    # The rate grows a million times at each step, so some update leaves weights that are finite and of no use.
    write_project(cortado, BODY.split('layer { name: "norm"')[0], snapshot=1, snapshot_keep=1, max_iter=99)
    edit(cortado, "solver.prototxt", '"fixed"', '"exp" gamma: 1e6')
    cortado.refused(*TRAIN, saying="diverged at")
    sound, spoilt = snapshot_iterations(cortado)
    test = ("test", "--model=net.prototxt", "--iterations=1")
    cortado.refused(*test, f"--weights=snaps/tiny_iter_{spoilt}.caffemodel", saying="not finite")
    cortado.ok(*test, f"--weights=snaps/tiny_iter_{sound}.caffemodel")


def test_the_snapshots_of_another_run_are_warned_of(cortado):
    write_project(cortado)
    assert "earlier run" not in cortado.ok(*TRAIN).stderr
    assert "earlier run left snapshots, up to snaps/tiny_iter_10.solverstate" in cortado.ok(*TRAIN).stderr
    assert not re.search("earlier run|another run", cortado.ok(*TRAIN, "--resume").stderr)
    write_solver(cortado, random_seed=8)
    assert "the seed 7, and this run goes on with 8" in cortado.ok(*TRAIN, "--resume").stderr


@pytest.mark.parametrize("phase", ["TRAIN", "TEST"])
def test_a_resumed_run_writes_the_hdf5_output_of_the_unbroken_one(cortado, phase):
    sink = f"""layer {{ name: "sink" type: "HDF5Output" bottom: "conv" bottom: "label" include {{ phase: {phase} }}
                       hdf5_output_param {{ file_name: "out.h5" }} }}"""
    write_project(cortado, BODY + sink, **TESTED)
    cortado.ok(*TRAIN)
    output = cortado.folder / "out.h5"
    expected = output.read_bytes()
    resume = (*TRAIN, "--snapshot=snaps/tiny_iter_5.solverstate")
    cortado.ok(*resume)
    assert output.read_bytes() == expected

    output.unlink()
    assert "'out.h5' starts anew" in cortado.ok(*resume).stderr
    assert 0 < output.stat().st_size < len(expected)

    with h5py.File(output, "r+") as file:
        for name in ("data", "label"):
            first = file.pop(name)[:1]
            file[name] = first
    assert "'out.h5' has the rows of only 0 of" in cortado.ok(*resume).stderr


def test_an_unwritable_snapshot_path_is_found_before_training(cortado):
    write_project(cortado, snapshot=None)
    edit(cortado, "solver.prototxt", "snaps/tiny", "list.txt/tiny")
    assert "Iteration 0" not in cortado.refused(*TRAIN, saying=["list.txt", "snapshot_prefix"]).stderr


# The last image is in the fourth batch.
@pytest.mark.parametrize(
    ("body", "settings", "saved"),
    [
        pytest.param(BODY, {"test_iter": 1}, 3, id="met-in-training"),
        pytest.param(BODY, {"test_iter": 4}, 2, id="met-in-a-test"),
        pytest.param(BODY.replace("BatchNorm", "TanH"), {"test_iter": 1, "iter_size": 2}, 1, id="met-between-passes"),
    ],
)
def test_a_damaged_record_ends_the_run_with_a_snapshot_to_go_on_from(cortado, body, settings, saved):
    write_project(cortado, body, snapshot=None, test_interval=2, test_initialization="false", **settings)
    edit(cortado, "net.prototxt", "shuffle: true", "")
    unbroken = figures(cortado.ok(*TRAIN).stderr)
    expected = model_bytes(cortado, 10)
    shutil.rmtree(cortado.folder / "snaps")

    image = (cortado.folder / "12.ppm").read_bytes()
    cortado.write("12.ppm", image[:50])
    cortado.refused(*TRAIN, saying="12.ppm")
    assert snapshot_iterations(cortado) == [saved]
    cortado.write("12.ppm", image)
    resumed = figures(cortado.ok(*TRAIN, "--resume").stderr)
    assert resumed == unbroken[-len(resumed) :]
    assert model_bytes(cortado, 10) == expected


# The bad label is in the third batch, and the host has started up to three more by the time that it learns of it.
@pytest.mark.parametrize(
    ("body", "settings", "flags", "saved"),
    [
        pytest.param(BODY, {"type": '"Adam"', "average_loss": 4, "test_iter": 1, "test_interval": 2}, [], 2, id="adam"),
        pytest.param(BODY, {"lr_policy": '"multistep"', "gamma": 0.5, "stepvalue": [1, 2, 2, 4]}, [], 2, id="drops"),
        pytest.param(BODY, {"lr_policy": '"plateau"', "gamma": 0.5, "plateau_winsize": [1] * 5}, [], 2, id="plateau"),
        pytest.param(BODY, {"iter_size": 2}, [], 1, id="accumulated"),
        pytest.param(BODY, {}, ["--precision=fp16"], 2, id="loss-scale"),
        pytest.param(BODY, {"display": 1, "debug_info": "true"}, [], 2, id="debug-info"),
        pytest.param(LSTM, {}, [], 2, id="recurrent-carry"),
    ],
)
def test_a_bad_label_ends_the_run_with_the_snapshot_from_before_it(cortado, body, settings, flags, saved):
    train = (*TRAIN, *flags)
    write_project(cortado, body, snapshot=saved, **settings)
    edit(cortado, "net.prototxt", "shuffle: true", "")
    cortado.ok(*train)
    state = cortado.folder / f"snaps/tiny_iter_{saved}.solverstate"
    expected = (model_bytes(cortado, saved), state.read_bytes(), model_bytes(cortado, 10))
    shutil.rmtree(cortado.folder / "snaps")

    write_solver(cortado, snapshot=None, **settings)
    edit(cortado, "list.txt", "9.ppm 0", "9.ppm 255")
    cortado.refused(*train, saying="label 255")
    assert snapshot_iterations(cortado) == [saved]
    edit(cortado, "list.txt", "9.ppm 255", "9.ppm 0")
    cortado.ok(*train, "--resume")
    assert (model_bytes(cortado, saved), state.read_bytes(), model_bytes(cortado, 10)) == expected


def test_of_a_bad_label_and_a_damaged_record_just_after_it_the_label_counts(cortado):
    write_project(cortado, snapshot=None)
    edit(cortado, "net.prototxt", "shuffle: true", "")
    edit(cortado, "list.txt", "9.ppm 0", "9.ppm 255")
    cortado.write("12.ppm", "P6 8 8 255\n")
    cortado.refused(*TRAIN, saying="label 255")
    assert snapshot_iterations(cortado) == [2]
