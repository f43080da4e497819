"""How the scripts and the CMake files size up a machine, with stand-ins for its programs and files."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
CUDA_12 = "50 52 60 61 70 75 80 86 89 90"
CUDA_13 = "75 80 86 87 88 89 90 100 110 103 120 121"
GIB = 1 << 30


def write(path, text, mode=0o644):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text + "\n")
    path.chmod(mode)


def run_cmake(folder, programs, script):
    """Returns what the script printed."""
    for name, body in programs.items():
        write(folder / "bin" / name, f"#!/bin/sh\n{body}", 0o755)
    write(folder / "trial.cmake", f"cmake_minimum_required(VERSION 3.25)\n{script}")
    command = ["cmake", f"-DCMAKE_MODULE_PATH={ROOT / 'cmake'}", "-P", "trial.cmake"]
    environment = {**os.environ, "PATH": f"{folder / 'bin'}:{os.environ['PATH']}"}
    return subprocess.check_output(command, cwd=folder, env=environment, text=True)


@pytest.mark.parametrize(
    ("known", "nvidia_smi", "all_cards", "chosen"),
    [
        (CUDA_13, "echo 8.6; echo 9.0; echo 8.6", "ON", "86;90"),
        (CUDA_13, "echo 6.1; echo 8.9", "ON", "89"),  # an old card for the display
        (CUDA_12, "echo 12.0", "ON", "90"),  # newer than the toolkit
        (CUDA_13, "echo 'NVML library version: 580.95'; exit 18", "ON", "75;80-real;90"),  # just after an update
        (CUDA_12, "exit 127", "ON", "50;80-real;90"),
        (CUDA_13, "echo '[N/A]'", "OFF", "90"),
    ],
)
def test_the_architectures_follow_cards_and_toolkit(tmp_path, known, nvidia_smi, all_cards, chosen):
    programs = {"nvcc": f"printf 'compute_%s\\n' {known}", "nvidia-smi": nvidia_smi}
    script = f"""set(CORTADO_ALL_CARDS {all_cards})
        include(CudaArchitectures)
        cortado_choose_architectures(chosen nvcc)
        message(STATUS "chosen: ${{chosen}}")"""
    assert f"chosen: {chosen}\n" in run_cmake(tmp_path, programs, script)


@pytest.mark.parametrize("status", [0, 1])
def test_an_mpi_that_cannot_compile_is_noticed(tmp_path, status):
    script = 'include(OptionalParts)\ncortado_check_mpi(obstacle)\nmessage(STATUS "${obstacle}")'
    assert ("libopenmpi-dev" in run_cmake(tmp_path, {"mpicc": f"exit {status}"}, script)) == bool(status)


def test_a_toolkit_without_its_libraries_is_noticed(tmp_path):
    write(tmp_path / "cudnn_graph.h", "")
    script = f"""set(CUDAToolkit_FOUND ON)
        set(CUDAToolkit_NVCC_EXECUTABLE nvcc)
        set(CUDNN_INCLUDE_DIR {tmp_path})
        set(CUDNN_LIBRARY {tmp_path}/cudnn_graph.h)
        include(OptionalParts)
        cortado_check_cuda(obstacle)
        message(STATUS "${{obstacle}}")"""
    assert "lacks the development files of cublasLt" in run_cmake(tmp_path, {}, script)


@pytest.mark.parametrize(
    ("groups", "files", "cores", "memory"),
    [
        ("0::/a", {"a/cpu.max": "max 100000", "a/memory.max": "max"}, 64, 256 * GIB),
        ("0::/", {"cpu.max": "400000 100000", "memory.max": 6 * GIB}, 4, 6 * GIB),
        ("0::/a/b", {"a/b/cpu.max": "150000 100000", "a/memory.max": GIB, "a/b/memory.max": 2 * GIB}, 2, GIB),
        (
            "4:memory:/x\n2:cpu,cpuacct:/x",
            {"cpu/cpu.cfs_quota_us": 300000, "cpu/cpu.cfs_period_us": 100000, "memory/x/memory.limit_in_bytes": GIB},
            3,
            GIB,
        ),
    ],
)
def test_build_jobs_follow_the_control_groups(tmp_path, groups, files, cores, memory):
    write(tmp_path / "bin/nproc", "#!/bin/sh\necho 64", 0o755)
    write(tmp_path / "proc/meminfo", f"MemTotal: {256 << 20} kB")
    write(tmp_path / "proc/self/cgroup", groups)
    for name, content in files.items():
        write(tmp_path / "sys/fs/cgroup" / name, str(content))
    script = 'set -euo pipefail; PATH=$1/bin:$PATH; source "$0"; cores "$1"; memory_bytes "$1"'
    printed = subprocess.check_output(["bash", "-c", script, ROOT / "scripts/common.sh", tmp_path], text=True)
    assert printed.split() == [str(cores), str(memory)]


def test_skipped_tests_are_named(tmp_path):
    write(tmp_path / "test_a.py", "import pytest\ndef test_b(): pytest.skip('needs a - b')")
    command = [sys.executable, "-m", "pytest", "-q", "-rs", "--no-fold-skipped", "test_a.py"]
    of_pytest = subprocess.check_output(command, cwd=tmp_path, text=True)
    of_googletest = "".join(
        f"[ RUN      ] {name}\nx.cpp:4: Skipped\n{reason}\n[  SKIPPED ] {name} (0 ms)\n"
        for name, reason in [("A.B", "needs AVX2"), *((f"Ops.C/{i}", "there is no CUDA device") for i in range(2))]
    )
    write(tmp_path / "log", f"1/2 Test: cli\n{of_pytest}2/2 Test: backends\n{of_googletest}[  SKIPPED ] A.B")
    printed = subprocess.check_output([sys.executable, ROOT / "scripts/skipped_tests.py", tmp_path / "log"], text=True)
    assert printed.splitlines() == [
        "Skipped cli: test_a.py::test_b (needs a - b)",
        "Skipped backends: A.B (needs AVX2)",
        "Skipped 2 tests that need a GPU (there is no CUDA device)",
    ]
