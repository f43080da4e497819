#!/usr/bin/env python3
"""Compiles the CUDA module, and the kernels that it generates, for cards that are not at hand.

    scripts/check_cards.py --cuda12=/usr/local/cuda-12.6 --cuda13=/usr/local/cuda-13.0

Run scripts/test first: the compilers' flags come from its build, and the generated kernels from its cuda_test. That
compiles each for the oldest card that runs it, where 7.5 stands for all cards and 9.0 for Hopper alone.
Nothing is linked or run.
"""

import argparse
import ctypes
import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

ARCHITECTURES = {12: [61], 13: [75, 86, 89, 100, 120]}

# A name, and a function that returns the compiler's complaint or nothing.
Check = tuple[str, Callable[[], str]]


def run_compiler(command: list[str], folder: str) -> str:
    # NVRTC resets the locale, so that cannot name the encoding.
    result = subprocess.run(command, cwd=folder, capture_output=True, encoding="utf-8", errors="replace", check=False)
    return f"{result.stdout}{result.stderr}status {result.returncode}" if result.returncode else ""


def module_checks(build: Path, toolkit: Path, architectures: list[int], scratch: Path) -> Iterator[Check]:
    headers = [f"-I{folder}" for folder in (toolkit / "include", *toolkit.glob("targets/*/include"))]
    for entry in json.loads((build / "compile_commands.json").read_text()):
        source = Path(entry["file"])
        if "/src/backends/cuda/" not in entry["file"]:
            continue
        name = entry["file"].rpartition("/src/backends/cuda/")[2]
        compiler, *flags = shlex.split(re.sub(r' -o \S+| "?--generate-code=\S+', "", entry["command"]))
        if source.suffix != ".cu":
            yield name, partial(run_compiler, [compiler, *headers, *flags, "-fsyntax-only"], entry["directory"])
            continue
        for architecture in architectures:
            target = [f"-arch=sm_{architecture}", "-Wno-deprecated-gpu-targets"]
            output = ["-o", str(scratch / f"{source.stem}-{architecture}.o")]
            command = [str(toolkit / "bin/nvcc"), *headers, *flags, *target, *output]
            yield f"{name} for {architecture}", partial(run_compiler, command, entry["directory"])


def load_nvrtc(toolkit: Path, major: int) -> ctypes.CDLL:
    paths = [path for folder in ("lib64", "lib") for path in toolkit.glob(f"{folder}/libnvrtc.so.{major}")]
    if not paths:
        sys.exit(f"error: {toolkit} has no libnvrtc.so.{major}")
    # NVRTC asks the loader for this by name.
    for builtins in paths[0].parent.glob(f"libnvrtc-builtins.so.{major}.*"):
        ctypes.CDLL(str(builtins))
    return ctypes.CDLL(str(paths[0]))


def run_nvrtc(nvrtc: ctypes.CDLL, source: Path, architecture: int) -> str:
    """With the options of compile_kernels() in src/backends/cuda/kernel_compiler.cpp."""
    options = [f"--gpu-architecture=sm_{architecture}", "--std=c++17", "--disable-warnings", "-default-device"]
    options.append("-DGRID_CONSTANT=" + ("__grid_constant__" if architecture >= 70 else ""))
    program, size = ctypes.c_void_p(), ctypes.c_size_t()
    nvrtc.nvrtcCreateProgram(ctypes.byref(program), source.read_bytes(), source.name.encode(), 0, None, None)
    status = nvrtc.nvrtcCompileProgram(
        program, len(options), (ctypes.c_char_p * len(options))(*map(str.encode, options))
    )
    nvrtc.nvrtcGetProgramLogSize(program, ctypes.byref(size))
    log = ctypes.create_string_buffer(size.value + 1)
    nvrtc.nvrtcGetProgramLog(program, log)
    nvrtc.nvrtcDestroyProgram(ctypes.byref(program))
    return f"{log.value.decode(errors='replace')}status {status}" if status else ""


def generated_checks(sources: Path, nvrtc: ctypes.CDLL, architectures: list[int]) -> Iterator[Check]:
    for source in sorted(sources.iterdir()):
        oldest = int(source.stem.rpartition("-")[2])
        for architecture in architectures:
            if oldest == 75 or (oldest != 90 and oldest <= architecture):
                yield f"generated {source.name} for {architecture}", partial(run_nvrtc, nvrtc, source, architecture)


def write_generated_kernels(build: Path, folder: Path) -> None:
    folder.mkdir()
    command = [str(build / "tests/cuda_test"), "--gtest_filter=*Compile*", "--gtest_brief=1"]
    subprocess.run(command, env={**os.environ, "CORTADO_KERNEL_SOURCES": str(folder)}, check=True)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for major, architectures in ARCHITECTURES.items():
        parser.add_argument(f"--cuda{major}", type=Path, metavar="DIR", help=f"a toolkit, for {architectures}")
    parser.add_argument("--build", type=Path, default=Path(__file__).parents[1] / "build", metavar="DIR")
    parser.add_argument("--only", default="", metavar="REGEX", help="the checks to run, such as 'cu for (61|120)'")
    parser.add_argument("--jobs", type=int, default=len(os.sched_getaffinity(0)))
    arguments = parser.parse_args()
    toolkits = {major: path.absolute() for major in ARCHITECTURES if (path := getattr(arguments, f"cuda{major}"))}
    if not toolkits:
        parser.error("name at least one toolkit")
    if not (arguments.build / "tests/cuda_test").exists():
        parser.error(f"{arguments.build} is no build with CUDA and the tests; run scripts/test")

    with tempfile.TemporaryDirectory() as temporary, ThreadPoolExecutor(arguments.jobs) as pool:
        scratch = Path(temporary)
        write_generated_kernels(arguments.build, scratch / "generated")
        checks: list[Check] = []
        for major, toolkit in toolkits.items():
            found = [
                *generated_checks(scratch / "generated", load_nvrtc(toolkit, major), ARCHITECTURES[major]),
                *module_checks(arguments.build, toolkit, ARCHITECTURES[major], scratch),
            ]
            checks += [(f"CUDA {major}: {name}", check) for name, check in found]
        running = [(name, pool.submit(check)) for name, check in checks if re.search(arguments.only, name)]
        for name, result in running:
            print(f"FAILED {name}\n{result.result()}" if result.result() else f"ok     {name}", flush=True)
    failures = sum(bool(result.result()) for _, result in running)
    print(f"{len(running) - failures} of {len(running)} compile.")
    return 1 if failures or not running else 0


if __name__ == "__main__":
    sys.exit(main())
