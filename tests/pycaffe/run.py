#!/usr/bin/env python3
"""Run the pycaffe cases against the `caffe` that an interpreter imports. See README.md."""

import argparse
import fnmatch
import json
import math
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

HERE = Path(__file__).resolve().parent
DEFAULT_TOLERANCE = 1e-3
NOISE = 1e-6  # A difference this small always passes.


def is_close(got, want, scale, tolerance):
    """Judge an error against the value's size plus the typical size of its array."""
    if not math.isfinite(want):
        return repr(float(got)) == repr(float(want))
    return abs(got - want) <= tolerance * (abs(want) + scale) + NOISE


def array_difference(got, want, tolerance):
    for key in ("dtype", "shape"):
        if got[key] != want[key]:
            return f": {key} is {got[key]}, expected {want[key]}"
    inexact = want["dtype"].startswith("float")
    finite = [value for value in want["values"] if math.isfinite(value)]
    scale = math.sqrt(sum(value * value for value in finite) / max(len(finite), 1))
    for index, (a, b) in enumerate(zip(got["values"], want["values"])):
        if not (is_close(a, b, scale, tolerance) if inexact else a == b):
            return f": element {index} of shape {want['shape']} is {a}, expected {b}"
    return None


def text_difference(got, want):
    if "\n" not in want:
        return f": {got!r}, expected {want!r}"
    pairs = zip(got.split("\n") + [None], want.split("\n") + [None])
    return next(f": line {n} is {a!r}, expected {b!r}" for n, (a, b) in enumerate(pairs, 1) if a != b)


def difference(got, want, tolerance):
    """Describe the first difference, or return None."""
    if type(got) is not type(want):
        return f": {got!r:.200}, expected {want!r:.200}"
    if isinstance(want, dict):
        if sorted(got) != sorted(want):
            return f": keys are {sorted(got)}, expected {sorted(want)}"
        if sorted(want) == ["dtype", "shape", "values"]:
            return array_difference(got, want, tolerance)
        parts = [(repr(key), got[key], want[key]) for key in want]
    elif isinstance(want, list):
        if len(got) != len(want):
            return f": {len(got)} items {got!r:.300}, expected {len(want)} items {want!r:.300}"
        parts = list(zip(range(len(want)), got, want))
    elif isinstance(want, float) and is_close(got, want, 0, tolerance) or got == want:
        return None
    elif isinstance(want, str):
        return text_difference(got, want)
    else:
        return f": {got!r}, expected {want!r}"
    for key, a, b in parts:
        found = difference(a, b, tolerance)
        if found:
            return f"[{key}]{found}"
    return None


def execute(case, args):
    """Run a case. Return its notes, what it ran on, and why it failed, if it did."""
    with tempfile.TemporaryDirectory(prefix="pycaffe-") as folder:
        work, notes, log = (Path(folder, name) for name in ("work", "notes", "log"))
        work.mkdir()
        shutil.copy(case, work / "case.py")
        shutil.copy(HERE / "kit.py", work)
        env = dict(os.environ, CASE_NOTES=str(notes), CASE_GPU=str(int(args.gpu)), CASE_BINARY=args.binary)
        paths = env.get("PYTHONPATH", "").split(os.pathsep)
        env["PYTHONPATH"] = os.pathsep.join(os.path.abspath(path) for path in paths if path)
        with log.open("wb") as output:
            child = subprocess.Popen(
                [args.python, "case.py"],
                cwd=work,
                env=env,
                start_new_session=True,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
            )
            try:
                status = child.wait(args.timeout)
                trouble = f"exit status {status}" if status else None
            except subprocess.TimeoutExpired:
                os.killpg(child.pid, signal.SIGKILL)
                child.wait()
                trouble = f"no end after {args.timeout:g} s"
        if trouble:
            tail = log.read_text(errors="replace").strip().splitlines()[-args.tail :]
            trouble = "\n    ".join([trouble, *tail])
        lines = notes.read_text().splitlines() if notes.exists() else []
    rows = [json.loads(line) for line in lines if line.endswith("]")]
    return rows[1:], rows[0][1] if rows else None, trouble


def check(case, args):
    """Return None if the case passes, and otherwise the reason."""
    answers = case.with_suffix(".json")
    if not args.record and not answers.exists():
        return "no recorded answers"
    notes, versions, trouble = execute(case, args)
    if args.record:
        if trouble or not notes:
            return trouble or "the case notes nothing"
        body = ",\n".join(json.dumps(row, separators=(",", ":"), sort_keys=True) for row in notes)
        answers.write_text(f'{{"recorded_with": {json.dumps(versions)}, "notes": [\n{body}\n]}}\n')
        return None
    expected = json.loads(answers.read_text())["notes"]
    for (name, got), (wanted_name, want) in zip(notes, expected):
        if name != wanted_name:
            return f"noted {name!r}, expected {wanted_name!r}"
        found = difference(got, want, args.tolerance)
        if found:
            return f"{name!r}{found}"
    if not trouble and len(notes) != len(expected):
        return f"{len(notes)} notes, expected {len(expected)}"
    return trouble


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--python", required=True, help="interpreter that can import caffe")
    parser.add_argument("--binary", help="program with a train command; by default, the one beside the interpreter")
    parser.add_argument("--cases", type=Path, action="append", metavar="FOLDER", help="may repeat")
    parser.add_argument("--only", action="append", metavar="GLOB", help="case names; may repeat")
    parser.add_argument("--gpu", action="store_true", help="make cases call set_mode_gpu")
    parser.add_argument("--record", action="store_true", help="write the answers; needs real Caffe")
    parser.add_argument("--tolerance", type=float, default=DEFAULT_TOLERANCE)
    parser.add_argument("--timeout", type=float, default=300, help="seconds for one case")
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--tail", type=int, default=4, help="lines of a failed case's output to show")
    args = parser.parse_args()
    found = shutil.which(args.python)
    if not found:
        parser.error(f"cannot run {args.python}")
    args.python = os.path.abspath(found)
    if args.binary and not shutil.which(args.binary):
        parser.error(f"cannot run {args.binary}")
    beside = [str(Path(args.python).with_name(name)) for name in ("cortado", "caffe")]
    programs = [shutil.which(name) for name in ([args.binary] if args.binary else beside)]
    args.binary = next((os.path.abspath(program) for program in programs if program), "")
    cases = [
        case
        for folder in args.cases or [HERE / "cases"]
        for case in sorted(folder.glob("*.py"))
        if any(fnmatch.fnmatch(case.stem, glob) for glob in args.only or ["*"])
    ]
    if not cases:
        parser.error("no case matches")
    passed = 0
    with ThreadPoolExecutor(args.jobs) as pool:
        for case, reason in zip(cases, pool.map(lambda case: check(case, args), cases)):
            if reason:
                print(f"FAIL {case.stem}: {reason}", flush=True)
            else:
                passed += 1
    print(f"{passed} of {len(cases)} passed")
    return 0 if passed == len(cases) else 1


if __name__ == "__main__":
    sys.exit(main())
