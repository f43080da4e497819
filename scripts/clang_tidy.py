"""Runs clang-tidy on the C++ files of an up-to-date build, and skips those that passed before.

A pass is remembered under a hash of the file, all that it includes, its flags and the checks, with the clone's own
path left out. CUDA files are not read, as clang-tidy cannot parse current toolkits; nvcc's warnings stand in.
"""

import argparse
import functools
import hashlib
import json
import os
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
BUILD = ROOT / "build"
COMMAND = ["clang-tidy-14", "--quiet", "--extra-arg=-Wno-error", "--extra-arg=-Wno-unknown-warning-option"]


@dataclass(frozen=True)
class Unit:
    source: Path
    command: str
    inputs: list[str]


def output_of(*command: str) -> str:
    return subprocess.run(command, cwd=BUILD, capture_output=True, text=True, check=True).stdout


def inputs_by_object() -> dict[str, list[str]]:
    """What the compiler read for each object file, as Ninja recorded it."""
    inputs = {}
    for record in output_of("ninja", "-t", "deps").strip().split("\n\n"):
        heading, *paths = record.splitlines() or [""]
        inputs[heading.partition(": #deps")[0]] = [path.strip() for path in paths]
    return inputs


def find_units() -> list[Unit]:
    inputs = inputs_by_object()
    units = {}
    for entry in json.loads((BUILD / "compile_commands.json").read_text()):
        source = Path(entry["file"]).resolve()
        if source.suffix == ".cpp" and not source.is_relative_to(BUILD):
            words = shlex.split(entry["command"])
            units[source] = Unit(source, entry["command"], inputs.get(words[words.index("-o") + 1], []))
    return list(units.values())


@functools.cache
def content_hash(path: str) -> bytes:
    return hashlib.sha256((BUILD / path).read_bytes()).digest()


def key_of(unit: Unit, settings: str) -> str:
    digest = hashlib.sha256((settings + unit.command.replace(str(ROOT), "")).encode())
    for path in unit.inputs:
        digest.update(content_hash(path))
    return digest.hexdigest()


def passes(unit: Unit, record: Path) -> bool:
    result = subprocess.run([*COMMAND, f"-p={BUILD}", str(unit.source)], capture_output=True, text=True, check=False)
    if result.returncode != 0:
        print(result.stdout or result.stderr, flush=True)
    elif unit.inputs:  # without them, the key would not follow the file
        record.touch()
    return result.returncode == 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cache", type=Path, required=True, help="the folder that remembers passes")
    parser.add_argument("--jobs", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("paths", nargs="*", type=Path, default=[ROOT], help="files or folders (default: all)")
    arguments = parser.parse_args()

    wanted = [path.resolve() for path in arguments.paths]
    units = [unit for unit in find_units() if any(unit.source.is_relative_to(path) for path in wanted)]
    if not units:
        parser.error("the build has no such files")
    version = output_of(COMMAND[0], "--version").partition("Host CPU")[0]
    settings = version + " ".join(COMMAND) + (ROOT / ".clang-tidy").read_text()
    arguments.cache.mkdir(parents=True, exist_ok=True)
    records = [(unit, arguments.cache / key_of(unit, settings)) for unit in units]
    due = [(unit, record) for unit, record in records if not record.exists()]
    print(f"{len(due)} of {len(units)} files to check", flush=True)
    with ThreadPoolExecutor(arguments.jobs) as pool:
        return 0 if all(list(pool.map(lambda job: passes(*job), due))) else 1


if __name__ == "__main__":
    sys.exit(main())
