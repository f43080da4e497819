"""Fixtures for the end-to-end tests of the command line.

pytest tests/cli [--cortado=build/tools/cortado] [--flags="--gpu=0 --precision=fp32"]
"""

import os
import shlex
import subprocess
from pathlib import Path

import pytest

REPOSITORY = Path(__file__).resolve().parents[2]
# The commands that run a net, and so get --flags.
NET_COMMANDS = {"train", "test", "time", "predict", "find_lr", "check_gradients"}


def pytest_addoption(parser):
    parser.addoption("--cortado", default=str(REPOSITORY / "build/tools/cortado"), help="the binary to test")
    parser.addoption("--flags", default="", help="more flags for the commands that run a net, such as --gpu=0")


class Cortado:
    """Runs the binary in a scratch folder. Results are CompletedProcess objects, with the log in `stderr`."""

    def __init__(self, binary, flags, folder):
        self.binary = binary
        self.flags = flags
        self.folder = folder
        self.environment = {"OMP_NUM_THREADS": "1", **os.environ, "GLOG_logtostderr": "1"}

    def command(self, *arguments):
        words = [str(argument) for argument in arguments]
        if words and words[0] in NET_COMMANDS:
            words[1:1] = self.flags  # first, so that a test's own flags win
        return [str(self.binary), *words]

    def run(self, *arguments, timeout=300):
        return subprocess.run(
            self.command(*arguments),
            cwd=self.folder,
            env=self.environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=timeout,
            check=False,
        )

    def start(self, *arguments):
        """Runs in the background, with the log in a pipe."""
        return subprocess.Popen(
            self.command(*arguments), cwd=self.folder, env=self.environment, stderr=subprocess.PIPE, text=True
        )

    def ok(self, *arguments, timeout=300):
        result = self.run(*arguments, timeout=timeout)
        assert result.returncode == 0, result.stderr
        return result

    def refused(self, *arguments, saying=()):
        """Expects exit status 1, and each of `saying` in the log."""
        result = self.run(*arguments)
        assert result.returncode == 1, result.stderr
        assert "internal error" not in result.stderr
        for words in [saying] if isinstance(saying, str) else saying:
            assert words in result.stderr
        return result

    def write(self, name, content):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path


@pytest.fixture
def repository():
    return REPOSITORY


@pytest.fixture
def cortado(request, tmp_path):
    binary = Path(request.config.getoption("--cortado")).absolute()
    return Cortado(binary, shlex.split(request.config.getoption("--flags")), tmp_path)
