"""A run harms no file that it did not write, and an edited job resumes with what is its own."""

import os
import re
import signal
import subprocess

import h5py
import numpy as np
import pytest
from deploy_helpers import caffemodel, layer, solverstate
from test_resume import ENDLESS
from tiny_project import (
    HEAD,
    TRAIN,
    edit,
    figures,
    model_bytes,
    read_until,
    snapshot_iterations,
    write_project,
    write_solver,
)


def snapshots(cortado):
    return {path.name: path.read_bytes() for path in (cortado.folder / "snaps").iterdir()}


@pytest.mark.parametrize("flag", ["--resume", "--snapshot=snaps/tiny_iter_10.solverstate"])
def test_a_resume_that_trains_nothing_writes_over_nothing(cortado, flag):
    write_project(cortado)
    cortado.ok(*TRAIN)
    before = snapshots(cortado)
    edit(cortado, "net.prototxt", 'name: "fc"', 'name: "classifier"')
    assert re.search("^W.*nothing for layer 'classifier'", cortado.ok(*TRAIN, flag).stderr, re.M)
    assert snapshots(cortado) == before


def test_resume_sets_aside_a_model_whose_state_is_gone(cortado):
    write_project(cortado, snapshot=None)
    cortado.ok(*TRAIN)
    trained = model_bytes(cortado, 10)
    state = cortado.folder / "snaps/tiny_iter_10.solverstate"
    state.unlink()
    cortado.ok(*TRAIN, "--resume")
    assert len(snapshots(cortado)) == 2  # it came out the same

    state.unlink()
    write_solver(cortado, snapshot=None, base_lr=0)
    assert "kept as snaps/tiny_replaced_iter_10.caffemodel" in cortado.ok(*TRAIN, "--resume").stderr
    assert snapshots(cortado)["tiny_replaced_iter_10.caffemodel"] == trained


@pytest.mark.parametrize("rule", ["SGD", "Adam"])
def test_history_follows_its_layer_when_layers_change_places(cortado, rule):
    left, right = (
        f"""layer {{ name: "{name}" type: "InnerProduct" bottom: "data" top: "{name}"
                     inner_product_param {{ num_output: 4 weight_filler {{ type: "xavier" }} }} }}"""
        for name in ("left", "right")
    )
    join = 'layer { name: "join" type: "Concat" bottom: "left" bottom: "right" top: "conv" }'
    write_project(cortado, left + right + join, type=f'"{rule}"', snapshot_format="HDF5")

    def final_weights(*flags):
        cortado.ok(*TRAIN, *flags)
        with h5py.File(cortado.folder / "snaps/tiny_iter_10.caffemodel.h5") as file:
            return np.stack([file[f"data/{name}/0"] for name in ("left", "right")])

    unbroken = final_weights()
    edit(cortado, "net.prototxt", left + right, right + left)
    np.testing.assert_array_equal(final_weights("--snapshot=snaps/tiny_iter_5.solverstate.h5"), unbroken)


def test_a_state_that_names_no_layers_takes_the_names_from_its_model(cortado):
    scalar = "parameter_param { shape { dim: 1 } }"
    cortado.write("net.prototxt", layer("Parameter", "", "b", scalar) + layer("Parameter", "", "a", scalar))
    cortado.write("model", caffemodel({"a_Parameter": [[0]], "b_Parameter": [[0]]}))
    cortado.write("state", solverstate("model", [[2], [4]]))
    write_solver(cortado, momentum=0.5, max_iter=2, snapshot_format="HDF5")
    cortado.ok(*TRAIN, "--snapshot=state")
    with h5py.File(cortado.folder / "snaps/tiny_iter_2.caffemodel.h5") as file:
        assert [file[f"data/{name}_Parameter/0"][0] for name in "ab"] == [-1, -2]


def test_snapshot_keep_spares_the_snapshots_of_an_earlier_run(cortado):
    write_project(cortado, snapshot=3, max_iter=6)
    cortado.ok(*TRAIN)
    write_solver(cortado, snapshot=4, max_iter=12, snapshot_keep=1, random_seed=8)
    cortado.ok(*TRAIN)
    assert snapshot_iterations(cortado) == [3, 6, 12]


def test_snapshot_keep_goes_on_across_a_resume_and_spares_a_replaced_model(cortado):
    write_project(cortado, snapshot=2, max_iter=6, snapshot_keep=3)
    cortado.ok(*TRAIN)
    cortado.write("snaps/tiny_iter_2.caffemodel", "another run's")
    write_solver(cortado, snapshot=2, max_iter=12, snapshot_keep=3)
    cortado.ok(*TRAIN, "--resume")
    assert snapshot_iterations(cortado) == [2, 8, 10, 12]


def test_a_second_live_run_on_one_prefix_is_refused(cortado):
    write_project(cortado, **ENDLESS)
    with cortado.start(*TRAIN) as first:
        try:
            read_until(first, "Iteration 0")
            write_solver(cortado)
            cortado.refused(*TRAIN, "--resume", saying=[f"another run, in process {first.pid},", "snapshot_prefix"])
            write_solver(cortado, snapshot_prefix='"snaps/other"')
            cortado.ok(*TRAIN)
        finally:
            first.kill()
    write_solver(cortado)
    cortado.ok(*TRAIN)
    assert not [name for name in snapshots(cortado) if name.startswith(".")]


@pytest.mark.parametrize("closed", [[2], [1, 2], [0, 1, 2]])
def test_a_closed_stream_puts_the_log_into_no_other_file(cortado, closed):
    write_project(cortado)
    cortado.ok(*TRAIN)
    expected = snapshots(cortado)
    subprocess.run(
        cortado.command(*TRAIN, "--metrics_dir=events"),
        cwd=cortado.folder,
        env=cortado.environment,
        preexec_fn=lambda: [os.close(stream) for stream in closed],
        check=True,
    )
    assert snapshots(cortado) == expected
    (events,) = (cortado.folder / "events").iterdir()
    assert b"Iteration" not in events.read_bytes()


@pytest.mark.parametrize(("stepvalues", "rate"), [([3], 0.001), ([8], 0.01), ([1, 2, 3], 0.00001)])
def test_a_resumed_run_has_the_rate_that_the_solver_file_gives(cortado, stepvalues, rate):
    schedule = {"lr_policy": '"multistep"', "gamma": 0.1}
    write_project(cortado, stepvalue=3, **schedule)
    cortado.ok(*TRAIN)
    write_solver(cortado, stepvalue=stepvalues, **schedule)
    log = cortado.ok(*TRAIN, "--snapshot=snaps/tiny_iter_5.solverstate").stderr
    assert f"Iteration 5, lr = {rate:g}" in figures(log)
    assert bool(re.search("^W.*stepvalue", log, re.M)) == (stepvalues != [3])


@pytest.mark.parametrize("flags", [[], ["--snapshot=snaps/tiny_iter_5.solverstate"]])
def test_no_run_destroys_the_last_model_of_an_earlier_one(cortado, flags):
    write_project(cortado)
    cortado.ok(*TRAIN)
    before = snapshots(cortado)
    cortado.ok(*TRAIN, *flags)
    assert snapshots(cortado).keys() == before.keys()  # it came out the same

    write_solver(cortado, base_lr=0)
    cortado.ok(*TRAIN, *flags)
    added = {name: content for name, content in snapshots(cortado).items() if name not in before}
    assert added == {"tiny_replaced_iter_10.caffemodel": before["tiny_iter_10.caffemodel"]}


def test_a_failed_run_names_its_snapshot_if_resume_would_take_another(cortado):
    write_project(cortado, snapshot=None)
    edit(cortado, "net.prototxt", "shuffle: true", "")
    cortado.ok(*TRAIN)
    cortado.write("12.ppm", "no image")
    cortado.refused(*TRAIN, saying="--snapshot=snaps/tiny_iter_3.solverstate goes on from there")
    (cortado.folder / "snaps/tiny_iter_10.solverstate").unlink()
    cortado.refused(*TRAIN, saying="--resume goes on from there")


@pytest.mark.parametrize("interval", [2, 5])  # it waits for a snapshot, or for a batch
def test_a_read_that_hangs_in_the_hdf5_library_loses_no_run(cortado, interval):
    rows = np.random.default_rng(0).random((4, 3), "f4")
    for name in "ab":
        with h5py.File(cortado.folder / f"{name}.h5", "w") as file:
            file.create_dataset("conv", rows.shape, "f4", external=[(f"{name}.rows", 0, rows.nbytes)])
            file["label"] = np.zeros(4)
    cortado.write("a.rows", rows.tobytes())
    os.mkfifo(cortado.folder / "b.rows")
    cortado.write("files.txt", "a.h5\nb.h5\n")
    data = """layer { name: "rows" type: "HDF5Data" top: "conv" top: "label"
                      hdf5_data_param { source: "files.txt" batch_size: 2 } }"""
    cortado.write("net.prototxt", data + HEAD)
    write_solver(cortado, display=1, snapshot=interval, snapshot_format="HDF5")
    with cortado.start(*TRAIN) as process:
        try:
            read_until(process, "Iteration 1, lr")
            process.send_signal(signal.SIGTERM)
            process.send_signal(signal.SIGINT)
            assert process.wait(timeout=60) == 0
        finally:
            process.kill()

    (cortado.folder / "b.rows").unlink()
    cortado.write("b.rows", rows.tobytes())
    assert "Resuming from snaps/tiny_iter_2.solverstate" in cortado.ok(*TRAIN, "--resume").stderr


def test_no_run_destroys_the_model_that_it_starts_from(cortado):
    write_project(cortado)
    cortado.ok(*TRAIN)
    start = model_bytes(cortado, 5)
    cortado.ok(*TRAIN, "--weights=snaps/tiny_iter_5.caffemodel")
    assert snapshots(cortado)["tiny_replaced_iter_5.caffemodel"] == start
