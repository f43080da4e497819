"""Several ranks train as one does with a larger batch, resume exactly, and end together."""

import json
import os
import re
import shutil
import signal
import subprocess
from pathlib import Path

import numpy as np
import pytest
from data_helpers import logged
from mpi_helpers import OPEN_MPI_LEAKS, process_of_rank, under_mpirun, weights
from test_resume import ENDLESS, LSTM, TESTED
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

PLAIN = "\n".join(line for line in BODY.splitlines() if "BatchNorm" not in line and "Dropout" not in line)
# Over two million parameters, and so several buckets.
WIDE = PLAIN + "".join(
    f"""
layer {{ name: "wide{i}" type: "InnerProduct" bottom: "{bottom}" top: "{top}"
  inner_product_param {{ num_output: 1025 weight_filler {{ type: "xavier" }} }} }}"""
    for i, (bottom, top) in enumerate([("conv", "a"), ("a", "b"), ("b", "c")])
)
COMPARED = {"snapshot_format": "HDF5", "weight_decay": 0.01, **TESTED}
FASHION_MNIST = Path(os.environ.get("FASHION_MNIST", "/usr/share/datasets/fashion-mnist"))
SECONDS_TO_END = 20


def numbers(log):
    return [float(number) for line in figures(log) for number in re.findall(r"= ([-\d.e]+)", line)]


def expect_the_run_of_a_larger_batch(cortado, launched, ranks, *flags):
    alone = cortado.ok(*TRAIN, *flags, f"--batch_size={4 * ranks}").stderr
    expected = weights(cortado, 10)
    assert np.abs(expected - weights(cortado, 5)).max() > 1e-3
    shutil.rmtree(cortado.folder / "snaps")

    together = launched.ok(*TRAIN, *flags).stderr
    np.testing.assert_allclose(weights(cortado, 10), expected, atol=1e-5, rtol=0)
    np.testing.assert_allclose(numbers(together), numbers(alone), rtol=1e-4)
    assert together.count("Snapshotting to") == alone.count("Snapshotting to")


@pytest.mark.parametrize(
    ("ranks", "settings", "flags"),
    [
        pytest.param(2, {}, [], id="2-sgd"),
        pytest.param(3, {}, [], id="3-sgd"),
        pytest.param(2, {"type": '"Adam"'}, [], id="2-adam"),
        pytest.param(3, {"type": '"Adam"'}, [], id="3-adam"),
        pytest.param(2, {"iter_size": 3, "clip_gradients": 0.1}, [], id="accumulated-and-clipped"),
        pytest.param(3, {"test_iter": 2}, ["--optimize=false"], id="unoptimised-with-an-idle-tester"),
    ],
)
def test_ranks_equal_one_rank_with_their_whole_batch(cortado, ranks, settings, flags):
    write_project(cortado, PLAIN, **{**COMPARED, **settings})
    expect_the_run_of_a_larger_batch(cortado, under_mpirun(cortado, ranks), ranks, *flags)


def test_large_nets_are_summed_in_a_few_buckets_that_are_planned(cortado):
    write_project(cortado, WIDE, **COMPARED)
    edit(cortado, "net.prototxt", '"fc" type: "InnerProduct" bottom: "conv"', '"fc" type: "InnerProduct" bottom: "c"')
    program = cortado.ok("memory", TRAIN[1], "--gpu=0,1", "--program").stdout
    sizes = [int(size) for size in re.findall(r"\[(\d+)\] = all_reduce", program)]
    parameters = json.loads(cortado.ok("memory", TRAIN[1], "--json").stdout)["nets"][0]["parameters"]
    assert len(sizes) == 4
    assert sum(sizes) == parameters + 4  # and the loss, the count of failed ranks, and two signals
    assert "all_reduce" not in cortado.ok("memory", TRAIN[1], "--gpu=0", "--program").stdout
    expect_the_run_of_a_larger_batch(cortado, under_mpirun(cortado, 2), 2)


def test_running_statistics_are_means_over_the_ranks(cortado):
    # With no learning, the running mean is linear in the batches' means.
    write_project(cortado, base_lr=0, snapshot_format="HDF5")
    edit(cortado, "net.prototxt", '"fc" type', '"z" type')
    means = []
    for launched, flags in [(cortado, ["--batch_size=8"]), (under_mpirun(cortado, 2), []), (cortado, [])]:
        launched.ok(*TRAIN, *flags)
        means.append(weights(cortado, 10)[4 * 27 + 4 :][:4])
    np.testing.assert_allclose(means[1], means[0], atol=1e-5)
    assert np.abs(means[2] - means[0]).max() > 1e-3


def test_each_rank_has_its_own_random_numbers(cortado):
    noise = """layer { name: "ones" type: "DummyData" top: "ones"
                 dummy_data_param { shape { dim: 64 } data_filler { value: 1 } } }
               layer { name: "kept" type: "Dropout" bottom: "ones" top: "kept" }"""
    write_project(cortado, PLAIN + noise, max_iter=1)
    assert set(logged(under_mpirun(cortado, 2).ok(*TRAIN).stderr, "kept")) == {0, 1, 2}


@pytest.mark.parametrize(
    ("body", "settings", "flags"),
    [
        pytest.param(BODY, {"type": '"Adam"', "random_seed": None, "iter_size": 2}, [], id="no-seed"),
        pytest.param(
            BODY, {"lr_policy": '"plateau"', "gamma": 0.5, "plateau_winsize": 2}, ["--precision=fp16"], id="fp16"
        ),
        pytest.param(LSTM, {}, [], id="recurrent-carry"),
    ],
)
def test_a_resumed_run_equals_the_unbroken_one(cortado, body, settings, flags):
    write_project(cortado, body, **settings, **TESTED)
    two = under_mpirun(cortado, 2)
    unbroken = figures(two.ok(*TRAIN, *flags).stderr)
    expected = model_bytes(cortado, 10)
    (cortado.folder / "snaps").rename(cortado.folder / "moved")

    resumed = figures(two.ok(*TRAIN, *flags, "--snapshot=moved/tiny_iter_5.solverstate").stderr)
    assert model_bytes(cortado, 10) == expected
    assert resumed[0].startswith("Iteration 5")
    assert resumed == unbroken[-len(resumed) :]


def test_a_run_resumes_on_another_number_of_ranks(cortado):
    write_project(cortado, PLAIN, **COMPARED)
    under_mpirun(cortado, 2).ok(*TRAIN, "--batch_size=6")
    expected = weights(cortado, 10)
    for launched, batch in [(under_mpirun(cortado, 3), 4), (cortado, 12)]:
        (cortado.folder / "snaps/tiny_iter_10.caffemodel.h5").unlink()
        log = launched.ok(*TRAIN, f"--batch_size={batch}", "--snapshot=snaps/tiny_iter_5.solverstate.h5").stderr
        assert log.count("was trained on 2 rank") == 1
        np.testing.assert_allclose(weights(cortado, 10), expected, atol=1e-5, rtol=0)


def end_by_signal(launched, number):
    """Sends it to rank 1 after a snapshot, and returns the job's status and the rest of its log."""
    with launched.start(*TRAIN) as process:
        try:
            read_until(process, "Iteration 50 ")
            os.kill(process_of_rank(launched, 1), signal.SIGHUP)
            read_until(process, "Snapshotting solver state")
            read_until(process, "iter/s")
            os.kill(process_of_rank(launched, 1), number)
            log = process.communicate(timeout=SECONDS_TO_END)[1]
        finally:
            process.terminate()
    assert process_of_rank(launched, 0) is None
    return process.returncode, log


def expect_resuming_to_equal_an_unbroken_run(launched):
    last = snapshot_iterations(launched)[-1] + 5
    write_solver(launched, **{**ENDLESS, "max_iter": last})
    assert "Resuming from" in launched.ok(*TRAIN, "--resume").stderr
    resumed = model_bytes(launched, last)
    shutil.rmtree(launched.folder / "snaps")
    launched.ok(*TRAIN)
    assert model_bytes(launched, last) == resumed


def test_a_signal_to_any_rank_saves_the_run_and_stops_all(cortado):
    write_project(cortado, **ENDLESS)
    two = under_mpirun(cortado, 2)
    status, log = end_by_signal(two, signal.SIGINT)
    assert (status, log.count("Optimization stopped early")) == (0, 1)
    assert len(snapshot_iterations(cortado)) == 2
    expect_resuming_to_equal_an_unbroken_run(two)


def test_killing_a_rank_ends_the_job_and_it_resumes(cortado):
    write_project(cortado, **ENDLESS)
    two = under_mpirun(cortado, 2)
    assert end_by_signal(two, signal.SIGKILL)[0] != 0
    expect_resuming_to_equal_an_unbroken_run(two)


@pytest.mark.parametrize(
    ("file", "old", "new", "message"),
    [
        pytest.param("list.txt", "5.ppm", "lost.ppm", "lost.ppm", id="a-record-of-one-rank"),
        pytest.param("list.txt", " 1\n", " 7\n", "label", id="labels-of-all-ranks"),
        pytest.param("net.prototxt", "ReLU", "Relu", "Relu", id="the-net"),
        pytest.param("solver.prototxt", "base_lr: 0.01", "base_lr: 1e30", "diverged", id="divergence"),
    ],
)
def test_an_error_ends_all_ranks_with_one_message(cortado, file, old, new, message):
    write_project(cortado, PLAIN, **ENDLESS)
    edit(cortado, file, old, new)
    assert under_mpirun(cortado, 3).refused(*TRAIN, saying=message).stderr.count("error: ") == 1


def test_ranks_with_different_nets_or_weights_are_refused(cortado):
    write_project(cortado)
    cortado.write("other.prototxt", (cortado.folder / "net.prototxt").read_text().replace("ReLU", "TanH"))
    cortado.write("other_solver.prototxt", (cortado.folder / "solver.prototxt").read_text().replace("net.", "other."))
    mixed = under_mpirun(cortado, [[], ["--solver=other_solver.prototxt"]])
    log = mixed.refused(*TRAIN, saying=["other.prototxt:", "rank 1", "layer 'relu'"]).stderr
    assert "Iteration" not in log

    cortado.ok(*TRAIN)
    mixed = under_mpirun(cortado, [[], ["--weights=snaps/tiny_iter_5.caffemodel"]])
    mixed.refused(*TRAIN, saying="first weights of layer 'conv'")


def test_what_cannot_be_shared_is_refused(cortado):
    write_project(cortado)
    cortado.refused(*TRAIN, "--gpu=0,0", saying="GPU 0 twice")
    cortado.refused(*TRAIN, "--gpu=none", "--allreduce=nccl", saying="needs a GPU")
    assert cortado.refused(*TRAIN, "--gpu=0,999").stderr.count("error: ") == 1
    dump = 'layer { name: "dump" type: "HDF5Output" bottom: "conv" hdf5_output_param { file_name: "out.h5" } }'
    write_project(cortado, BODY + dump)
    under_mpirun(cortado, 2).refused(*TRAIN, saying="cannot be in a train net on several ranks")
    cortado.environment |= OPEN_MPI_LEAKS
    cortado.refused(*TRAIN, "--gpu=0,1", "--allreduce=mpi", saying="without mpirun")


@pytest.fixture
def two_hosts(cortado):
    """Two network namespaces with a cable between them. mpirun starts in the first, and reaches the other by TCP."""
    names = [f"cortado-{os.getpid()}-{i}" for i in (1, 2)]
    # Stands in for ssh. Each host has its own name, or Open MPI would take the two for one.
    agent = cortado.write(
        "agent",
        f'#!/bin/sh\nshift\nexec ip netns exec {names[1]} unshare --uts sh -c "hostname second; $*"\n',
    )
    agent.chmod(0o755)
    settings = {"plm_rsh_agent": agent, "btl": "self,tcp", "btl_tcp_if_include": "cable", "oob_tcp_if_include": "cable"}
    options = [word for name, value in settings.items() for word in ("--mca", name, str(value))]
    launched = under_mpirun(cortado, 2, [*options, "--host", "192.0.2.1,192.0.2.2"])
    plain_command = launched.command
    launched.command = lambda *arguments: ["ip", "netns", "exec", names[0], *plain_command(*arguments)]

    steps = [f"netns add {name}" for name in names]
    steps.append(f"link add cable netns {names[0]} type veth peer name cable netns {names[1]}")
    for i, name in enumerate(names, 1):
        steps += [f"-n {name} {step}" for step in (f"addr add 192.0.2.{i}/24 dev cable", "link set cable up")]
        steps.append(f"-n {name} link set lo up")
    if not shutil.which("ip"):
        pytest.skip("needs iproute2")
    try:
        for step in steps:
            made = subprocess.run(["ip", *step.split()], capture_output=True, text=True, check=False)
            if made.returncode != 0:
                pytest.skip(f"cannot make network namespaces: {made.stderr.strip()}")
        yield launched
    finally:
        for name in names:
            subprocess.run(["ip", "netns", "delete", name], capture_output=True, check=False)


@pytest.mark.parametrize("rule", ["SGD", "Adam"])
def test_two_hosts_equal_one_rank(cortado, two_hosts, rule):
    write_project(cortado, PLAIN, type=f'"{rule}"', **COMPARED)
    expect_the_run_of_a_larger_batch(cortado, two_hosts, 2)


def test_killing_the_rank_on_another_host_ends_the_job_and_it_resumes(cortado, two_hosts):
    write_project(cortado, **ENDLESS)
    assert end_by_signal(two_hosts, signal.SIGKILL)[0] != 0
    expect_resuming_to_equal_an_unbroken_run(two_hosts)


def test_two_ranks_train_lenet(cortado, repository):
    if not FASHION_MNIST.is_dir():
        pytest.skip("needs Fashion-MNIST")
    (cortado.folder / "data/fashion-mnist").mkdir(parents=True)
    for split, stem in [("train", "train"), ("test", "t10k")]:
        files = [FASHION_MNIST / f"{stem}-{kind}-ubyte.gz" for kind in ("images-idx3", "labels-idx1")]
        cortado.ok("convert_mnist_data", *files, f"data/fashion-mnist/{split}_lmdb")
    net = f'"{repository}/models/lenet/train_test.prototxt"'
    schedule = {"type": '"Adam"', "base_lr": 0.002, "lr_policy": '"poly"', "power": 1, "max_iter": 1000}
    tests = {"test_iter": 100, "test_interval": 1000, "test_initialization": "false"}
    write_solver(cortado, net=net, display=400, snapshot=None, **schedule, **tests)
    log = under_mpirun(cortado, 2).ok(*TRAIN, "--batch_size=32", timeout=900).stderr
    assert logged(log, "accuracy", "Test")[-1] >= 0.88
