"""`cortado doctor` and `train` with stand-ins for NVIDIA's libraries first on the library path."""

import re
import shutil
import subprocess

import pytest
from tiny_project import TRAIN, write_project

DRIVER = """
#include <string.h>
int cuInit(unsigned flags) {{ return {status}; }}
int cuDriverGetVersion(int* version) {{ *version = {version}; return 0; }}
int cuDeviceGetCount(int* count) {{ *count = 1; return 0; }}
int cuDeviceGet(int* device, int ordinal) {{ *device = ordinal; return 0; }}
int cuDeviceGetName(char* name, int size, int device) {{ strcpy(name, "Stand-in 1080"); return 0; }}
int cuDeviceGetAttribute(int* value, int which, int device) {{ *value = which == 75 ? 3 : 5; return 0; }}
int cuDeviceTotalMem_v2(size_t* bytes, int device) {{ *bytes = 8ul << 30; return 0; }}
"""


def stand_in(cortado, name, source, *flags):
    folder = cortado.write("libraries/source.c", source).parent
    subprocess.run(
        ["cc", "-shared", "-fPIC", "source.c", f"-Wl,-soname,{name}", *flags, "-o", name], cwd=folder, check=True
    )
    cortado.environment["LD_LIBRARY_PATH"] = str(folder)
    return folder / name


def both_say(cortado, *phrases):
    """Returns what the doctor printed."""
    write_project(cortado)
    report = cortado.refused("doctor", saying="cannot be used").stdout
    log = cortado.refused(*TRAIN, "--gpu=0").stderr
    assert "Iteration" not in log
    for phrase in phrases:
        assert phrase in report
        assert phrase in log
    return report


@pytest.fixture
def cuda(cortado):
    """The major version that the binary was built with."""
    built = re.search(r"Build +with CUDA (\d+)", cortado.ok("doctor", "--gpu=none").stdout)
    if not built:
        pytest.skip("this build is for the CPU only")
    return int(built[1])


def test_the_cpu_passes(cortado):
    assert "gives the right answer on the CPU" in cortado.ok("doctor", "--gpu=none").stdout


@pytest.mark.parametrize(
    ("status", "saying"),
    [(34, "stub"), (100, "finds no GPU"), (803, "reboot"), (999, "error 999")],
)
def test_a_driver_that_does_not_start(cortado, status, saying):
    path = stand_in(cortado, "libcuda.so.1", DRIVER.format(status=status, version=13000))
    assert str(path) in both_say(cortado, saying)


def test_an_old_driver_and_an_old_card(cortado, cuda):
    stand_in(cortado, "libcuda.so.1", DRIVER.format(status=0, version=11040))
    report = both_say(cortado, "runs CUDA up to 11.4", "driver 5", "no code for the Stand-in 1080", "ARCHITECTURES=35")
    assert "Stand-in 1080, 8.00 GiB, compute capability 3.5" in report
    assert f"this build uses {cuda}." in report


@pytest.mark.parametrize(
    ("source", "saying"),
    [
        ("unsigned long cudnnGetVersion(void) { return 8902; }", "is cuDNN 8.9.2, but this build needs 9.x"),
        ("int something_else;", "does not answer as cuDNN would"),
        ("#include <stdlib.h>\nlong cudnnGetVersion(void) { abort(); }", "incomplete"),
    ],
)
def test_a_wrong_cudnn(cortado, cuda, source, saying):
    path = stand_in(cortado, "libcudnn.so.9", source)
    both_say(cortado, saying, str(path), f"libcudnn9-cuda-{cuda}")


def test_a_cudnn_for_another_cuda(cortado, cuda):
    source = "long cudnnGetVersion(void) { return 99900; } long cudnnGetCudartVersion(void) { return 11080; }"
    stand_in(cortado, "libcudnn.so.9", source)
    assert f"made for CUDA 11, but this build uses CUDA {cuda}" in cortado.refused("doctor").stdout


def test_a_missing_cudnn_beside_an_older_one(cortado, cuda):
    # A copy of Cortado's library finds no module that would name NVIDIA's folders, and the loader's cache is off.
    older = stand_in(cortado, "libcudnn.so.8", "int x;")
    linked = subprocess.check_output(["ldd", cortado.binary], text=True)
    shutil.copy(re.search(r"libcortado\.so\S* => (\S+)", linked)[1], older.parent)
    command = cortado.command
    loader = re.search(r"/\S*/ld-linux\S+", linked)[0]
    cortado.command = lambda *words: [loader, "--inhibit-cache", *command(*words)]
    if re.search(r"cuDNN +[\d.]+ +9", cortado.run("doctor").stdout):
        pytest.skip("cuDNN is in a folder that the loader always searches")
    both_say(cortado, f"there is no libcudnn.so.9, only {older}", f"libcudnn9-cuda-{cuda}")


def test_a_library_that_is_cut_short(cortado, cuda):
    path = stand_in(cortado, f"libcublasLt.so.{cuda}", "int x;")
    path.write_bytes(path.read_bytes()[:20])
    both_say(cortado, "cuBLASLt cannot be loaded", str(path), f"libcublas-{cuda}-")


def test_a_library_whose_own_dependency_is_missing(cortado, cuda):
    part = stand_in(cortado, "libcudnn_part.so.9", "int part;")
    stand_in(cortado, "libcudnn.so.9", "extern int part; long cudnnGetVersion(void) { return part; }", part.name)
    part.unlink()
    both_say(cortado, "cuDNN cannot be loaded", "libcudnn_part.so.9")


def test_a_wrong_nccl_is_only_a_warning(cortado, cuda):
    stand_in(cortado, "libnccl.so.2", "int something_else;")
    assert re.search(r"Warning: .*libnccl.so.2.*several GPUs", cortado.run("doctor").stdout)
