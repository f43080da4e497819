"""What a release has written opens in every later one.

Each folder in stored/ was written by a release with that format version, and is never changed. It holds one image set
as both kinds of database, its mean, the weights that a run began with, and that run's snapshot in both formats.
"""

import shutil
from pathlib import Path

import pytest
from tiny_project import TRAIN, edit, figures

FOLDERS = sorted((Path(__file__).parent / "stored").iterdir())


def numbers(log):
    return [float(line.split(" = ")[1].split()[0]) for line in figures(log) if " = " in line]


@pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.name)
@pytest.mark.parametrize(("database", "state"), [("lmdb", "solverstate"), ("leveldb", "solverstate.h5")])
def test_a_stored_run_goes_on_as_if_unbroken(cortado, folder, database, state):
    shutil.copytree(folder, cortado.folder, dirs_exist_ok=True)
    edit(cortado, "net.prototxt", '"lmdb"', f'"{database}"')
    unbroken = numbers(cortado.ok(*TRAIN, "--weights=run_iter_0.caffemodel").stderr)
    resumed = numbers(cortado.ok(*TRAIN, f"--snapshot=run_iter_5.{state}").stderr)
    assert len(resumed) > 15
    assert resumed == pytest.approx(unbroken[-len(resumed) :], rel=1e-3)
