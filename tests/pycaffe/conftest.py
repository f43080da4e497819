import os
import subprocess
import sys
from pathlib import Path

import pytest

os.environ["CASE_NOTES"] = os.devnull  # kit.py notes the versions as it is imported


def pytest_addoption(parser):
    parser.addoption("--cortado", required=True, help="the program")


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    paths = [os.path.abspath(path) for path in os.environ.get("PYTHONPATH", "").split(os.pathsep) if path]
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join([str(tmp_path), str(Path(__file__).parent), *paths]))
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def program(request):
    return str(request.config.invocation_params.dir / request.config.getoption("--cortado"))


@pytest.fixture
def cortado(program, tmp_path):
    """Runs a command with this interpreter first on the PATH. The program has to find the package by itself."""

    def run(*words, **more):
        path = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
        env = {**os.environ, "PATH": path, "PYTHONPATH": str(tmp_path), "CORTADO_PYTHON": "", **more}
        return subprocess.run([program, *words], env=env, capture_output=True, text=True, timeout=300)

    return run
