"""Runs the binary under Open MPI's mpirun, on this machine alone."""

import copy
import os
import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest

MPIRUN = shutil.which("mpirun.openmpi") or shutil.which("mpirun")
OPTIONS = [
    *("--allow-run-as-root", "--oversubscribe", "--bind-to", "none"),
    *("--mca", "mpi_yield_when_idle", "1", "--mca", "pml", "ob1", "--mca", "osc", "^ucx"),
]
OPEN_MPI_LEAKS = {"LSAN_OPTIONS": "detect_leaks=0"}
ONE_HOST = ["--mca", "btl", "self,vader", "--mca", "oob_tcp_if_include", "lo"]
ONE_HOST += ["--mca", "btl_vader_single_copy_mechanism", "none"]  # containers forbid the others


def under_mpirun(cortado, ranks, options=ONE_HOST):
    """A copy of the fixture that starts that many ranks. A list gives each rank some last arguments of its own."""
    if not MPIRUN or not (cortado.binary.parents[1] / "lib/libcortado_mpi.so").exists():
        pytest.skip("needs Open MPI, and a build with it")

    def command(*arguments):
        words = cortado.command(*arguments)
        if any(flag.startswith("--gpu") for flag in cortado.flags):
            words.append("--allreduce=mpi")  # so that the ranks can share it
        if isinstance(ranks, int):
            return [MPIRUN, *OPTIONS, *options, "-n", str(ranks), *words]
        programs = [word for own in ranks for word in (":", "-n", "1", *words, *own)]
        return [MPIRUN, *OPTIONS, *options, *programs[1:]]

    launched = copy.copy(cortado)
    launched.command = command
    launched.environment = {**cortado.environment, **OPEN_MPI_LEAKS}
    return launched


def process_of_rank(cortado, rank):
    """Of the job that runs in the fixture's folder."""
    for process in Path("/proc").glob("[0-9]*"):
        try:
            if Path(os.readlink(process / "cwd")) != cortado.folder.resolve():
                continue
            if f"OMPI_COMM_WORLD_RANK={rank}".encode() in (process / "environ").read_bytes().split(b"\0"):
                return int(process.name)
        except OSError:
            continue
    return None


def weights(cortado, iteration):
    """All the numbers of an HDF5 snapshot of the tiny project."""
    with h5py.File(cortado.folder / f"snaps/tiny_iter_{iteration}.caffemodel.h5") as file:
        return np.concatenate([np.ravel(blob) for layer in file["data"].values() for blob in layer.values()])
