"""Scripts that train in several processes. On CPUs, MPI takes NCCL's place."""

import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from kit import BODY, LOSS, TRAINING, labels, make_solver, normal, solver_file, source, weights, write

import caffe

SETTINGS = "momentum: 0.9 weight_decay: 0.01 max_iter: 40 snapshot: 40 display: 10"
SCRIPT = """
import os, sys
import caffe
from kit import fill, labels, normal

rank, mode = int(os.environ["OMPI_COMM_WORLD_RANK"]), sys.argv[1]
caffe.set_solver_count(2)
caffe.set_solver_rank(rank)
caffe.set_multiprocess(True)
solver = caffe.SGDSolver("solver.prototxt")
if rank == 0:
    fill(solver.net)
solver.net.blobs["data"].data[...] = normal(0, 8, 3, 4, 4)[4 * rank :][:4]
solver.net.blobs["label"].data[...] = labels(0, 3, 8)[4 * rank :][:4]
if mode.startswith("bad_label") and rank == 1:
    solver.net.blobs["label"].data[0] = 9

nccl = caffe.NCCL(solver, b"")
if mode != "no_bcast":
    nccl.bcast()
if mode == "hooks" and rank == 0:
    solver.net.before_forward(lambda layer: None)
solver.add_callback(nccl)
if solver.param.layer_wise_reduce:
    solver.net.after_backward(nccl)
try:
    solver.step({"uneven": 1 + rank, "bad_label_at_once": 1}.get(mode, solver.param.max_iter))
except caffe.Error as error:
    open(f"error{rank}", "w").write(str(error))
else:
    solver.net.save(f"rank{rank}.caffemodel")
    if rank == 0:
        solver.snapshot()
"""


@pytest.fixture
def run_ranks(program):
    mpirun = shutil.which("mpirun.openmpi") or shutil.which("mpirun")
    if not mpirun or not (Path(program).parents[1] / "lib/libcortado_mpi.so").exists():
        pytest.skip("needs Open MPI, and a build with it")
    options = "--allow-run-as-root --oversubscribe --bind-to none --mca mpi_yield_when_idle 1 --mca pml ob1"
    options += " --mca osc ^ucx --mca btl self,vader --mca oob_tcp_if_include lo"
    options += " --mca btl_vader_single_copy_mechanism none -n 2"

    def run(mode):
        solver_file(SETTINGS, TRAINING)
        command = [mpirun, *options.split(), sys.executable, write("script.py", SCRIPT), mode]
        done = subprocess.run(command, capture_output=True, text=True, timeout=120)
        assert done.returncode == 0, done.stderr

    return run


@pytest.mark.parametrize("mode", ["plain", "hooks"])
def test_two_ranks_equal_one_with_both_batches(run_ranks, mode):
    run_ranks(mode)
    assert Path("rank0.caffemodel").read_bytes() == Path("rank1.caffemodel").read_bytes()
    trained = weights(caffe.Net("net.prototxt", caffe.TRAIN, weights="snap_iter_40.caffemodel"))
    solver = make_solver(SETTINGS, source("data", 8, 3, 4, 4), source("label", 8), BODY, LOSS)
    solver.net.blobs["data"].data[...] = normal(0, 8, 3, 4, 4)
    solver.net.blobs["label"].data[...] = labels(0, 3, 8)
    solver.step(40)
    for name, blobs in weights(solver.net).items():
        for got, wanted in zip(trained[name], blobs):
            np.testing.assert_allclose(got, wanted, atol=1e-4, err_msg=name)


@pytest.mark.parametrize(
    ("mode", "first", "second"),
    [
        ("bad_label", "another rank has failed", "label"),
        ("bad_label_at_once", "rank 1 has failed", "label"),
        ("uneven", "must step alike", "must step alike"),
        ("no_bcast", "bcast()", "bcast()"),
    ],
)
def test_a_mistake_on_one_rank_raises_on_all(run_ranks, mode, first, second):
    run_ranks(mode)
    assert first in Path("error0").read_text()
    assert second in Path("error1").read_text()


def test_one_of_several_solvers_does_not_train_alone():
    caffe.set_solver_count(2)
    try:
        with pytest.raises(caffe.Error, match="needs caffe.NCCL"):
            make_solver("", TRAINING).step(1)
    finally:
        caffe.set_solver_count(1)
