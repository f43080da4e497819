#!/usr/bin/env python3
"""Run the Caffe conformance cases against a binary. See README.md for the rules."""

from __future__ import annotations

import argparse
import fnmatch
import json
import math
import os
import re
import shutil
import statistics
import struct
import subprocess
import sys
import tempfile
import time
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

DEFAULT_TOLERANCE = 1e-3
LEARNING_RATE_TOLERANCE = 1e-4  # Host arithmetic, so it ignores --tolerance.
SMALL_FRACTION = 0.1  # Anything below this share of its peers is judged as if that large.
STORAGE_ERROR = 3e-7  # A few float32 roundings of a stored value.


class Mismatch(Exception):
    """The binary did not do what Caffe did."""


# ---------------------------------------------------------------- protobuf files

VARINT, FIXED64, BYTES, FIXED32 = 0, 1, 2, 5


@dataclass(frozen=True)
class Blob:
    shape: tuple[int, ...]
    values: tuple[float, ...]


@dataclass(frozen=True)
class Layer:
    type: str
    blobs: list[Blob]


@dataclass(frozen=True)
class SolverState:
    iteration: int
    current_step: int
    learned_net: str
    history: list[Blob]


def read_varint(data: bytes, position: int) -> tuple[int, int]:
    value = shift = 0
    while position < len(data):
        byte = data[position]
        position += 1
        value |= (byte & 0x7F) << shift
        if byte < 0x80:
            return value, position
        shift += 7
    raise ValueError("truncated varint")


def varints(data: bytes) -> Iterator[int]:
    position = 0
    while position < len(data):
        value, position = read_varint(data, position)
        yield value


def fields(message: bytes) -> defaultdict[int, list[bytes]]:
    """Map each field number to its raw payloads; joined, they equal the packed form."""
    found: defaultdict[int, list[bytes]] = defaultdict(list)
    position = 0
    while position < len(message):
        tag, position = read_varint(message, position)
        wire_type = tag & 7
        if wire_type == VARINT:
            end = read_varint(message, position)[1]
        elif wire_type == BYTES:
            size, position = read_varint(message, position)
            end = position + size
        elif wire_type in (FIXED32, FIXED64):
            end = position + (4 if wire_type == FIXED32 else 8)
        else:
            raise ValueError(f"unexpected wire type {wire_type}")
        if end > len(message):
            raise ValueError("truncated field")
        found[tag >> 3].append(message[position:end])
        position = end
    return found


def last_int(payloads: list[bytes]) -> int:
    return read_varint(payloads[-1], 0)[0] if payloads else 0


def last_text(payloads: list[bytes]) -> str:
    return payloads[-1].decode() if payloads else ""


def parse_blob(message: bytes) -> Blob:
    """BlobProto: 1-4 legacy dimensions, 5 data, 7 shape, 8 double_data."""
    blob = fields(message)
    if any(blob[number] for number in (1, 2, 3, 4)):
        shape = tuple(last_int(blob[number]) for number in (1, 2, 3, 4))
    else:
        shape = tuple(varints(b"".join(fields(b"".join(blob[7]))[1])))
    code, raw = ("d", b"".join(blob[8])) if blob[8] else ("f", b"".join(blob[5]))
    count = math.prod(shape)
    if len(raw) != count * struct.calcsize(code):
        raise ValueError(f"a blob of shape {shape} holds {len(raw)} bytes")
    return Blob(shape, struct.unpack(f"<{count}{code}", raw))


def read_weights(path: Path) -> dict[str, Layer]:
    """NetParameter: 100 layer. LayerParameter: 1 name, 2 type, 7 blobs."""
    layers = {}
    for message in fields(path.read_bytes())[100]:
        layer = fields(message)
        if layer[7]:
            blobs = [parse_blob(blob) for blob in layer[7]]
            layers[last_text(layer[1])] = Layer(last_text(layer[2]), blobs)
    return layers


def read_solver_state(path: Path) -> SolverState:
    """SolverState: 1 iter, 2 learned_net, 3 history, 4 current_step."""
    state = fields(path.read_bytes())
    history = [parse_blob(blob) for blob in state[3]]
    return SolverState(last_int(state[1]), last_int(state[4]), last_text(state[2]), history)


# ---------------------------------------------------------------- comparing blobs


@dataclass(frozen=True)
class BlobCheck:
    name: str
    start: Blob | None  # None stands for zeros.
    expected: Blob
    actual: Blob

    def change(self) -> float:
        if self.start is None:
            return math.hypot(*self.expected.values)
        return math.dist(self.expected.values, self.start.values)

    def root_count(self) -> float:
        return math.sqrt(len(self.expected.values))


def compare_blobs(checks: Sequence[BlobCheck], tolerance: float) -> None:
    """Require each blob's error to be small next to the change Caffe made to that blob."""
    moves = [check.change() / check.root_count() for check in checks]
    moves = [move for move in moves if move > 1e-4 * max(moves)]
    typical_move = statistics.median_low(moves) if moves else 0.0
    for check in checks:
        expected, actual = check.expected, check.actual
        if actual.shape != expected.shape:
            raise Mismatch(f"{check.name}: shape {actual.shape}, expected {expected.shape}")
        floor = SMALL_FRACTION * typical_move * check.root_count()
        allowed = tolerance * max(check.change(), floor)
        allowed += STORAGE_ERROR * math.hypot(*expected.values)
        error = math.dist(actual.values, expected.values)
        if not error <= allowed:  # Written this way round so that NaN fails.
            gaps = [abs(a - e) for a, e in zip(actual.values, expected.values)]
            worst = max(range(len(gaps)), key=lambda i: (math.isnan(gaps[i]), gaps[i]))
            start = check.start.values[worst] if check.start else 0.0
            raise Mismatch(
                f"{check.name} {list(expected.shape)}: error {error:.3g} (allowed {allowed:.3g})"
                f" in a change of {check.change():.3g}; element {worst} went from {start:.7g}"
                f" to {actual.values[worst]:.7g}, expected {expected.values[worst]:.7g}"
            )


def compare_weights(
    start: dict[str, Layer], expected: dict[str, Layer], actual: dict[str, Layer], tolerance: float
) -> None:
    if list(actual) != list(expected):
        raise Mismatch(f"snapshot has weights for {list(actual)}, expected {list(expected)}")
    checks = []
    for name, layer in expected.items():
        blobs = actual[name].blobs
        if len(blobs) != len(layer.blobs):
            raise Mismatch(f"layer {name}: {len(blobs)} blobs, expected {len(layer.blobs)}")
        for index, blob in enumerate(layer.blobs):
            before = start[name].blobs[index] if name in start else None
            label = f"layer {name} ({layer.type}) blob {index}"
            checks.append(BlobCheck(label, before, blob, blobs[index]))
    compare_blobs(checks, tolerance)


def compare_solver_states(expected: SolverState, actual: SolverState, tolerance: float) -> None:
    for name, want, got in (
        ("iter", expected.iteration, actual.iteration),
        ("current_step", expected.current_step, actual.current_step),
        ("learned_net", expected.learned_net, actual.learned_net),
        ("history count", len(expected.history), len(actual.history)),
    ):
        if got != want:
            raise Mismatch(f"solverstate {name}: {got!r}, expected {want!r}")
    checks = [
        BlobCheck(f"solverstate history {index}", None, want_blob, got_blob)
        for index, (want_blob, got_blob) in enumerate(zip(expected.history, actual.history))
    ]
    for check in checks:  # One at a time: first and second moments differ in scale.
        compare_blobs([check], tolerance)


# ---------------------------------------------------------------- comparing logs

GLOG_LINE = re.compile(r"^[IWEF]\d{4,8} [\d:.]+ +\d+ \S+:\d+\] +(.*?) *$", re.MULTILINE)
NUMBER = r"[-+]?(?:[\d.]+(?:e[-+]?\d+)?|nan|inf)"
MEMORY = "Memory required for data: "
TIMING = re.compile(r"^(Iteration \d+) \(.*\)(?=, loss = )")
REPORTED = re.compile(
    r"Iteration \d+, (loss = |lr = |Testing net )|(Train|Test) net output #"
    r"|Test loss: |Batch \d+, |Loss: "
)
FINAL_SCORE = re.compile(rf"\S+ = {NUMBER}( \(\*.*)?$")
FIGURES = re.compile(
    rf"(?P<label>.*?(?: =|oss:)) (?P<value>{NUMBER})"
    rf"(?: \(\* (?P<weight>{NUMBER}) = (?P<product>{NUMBER}) loss\))?"
)


def essential_lines(output: str) -> list[str]:
    """Reduce the output of one command to the messages that are compared."""
    memory: dict[int, str] = {}
    lines = []
    net = 0
    in_final_scores = False
    for message in GLOG_LINE.findall(output):
        message = TIMING.sub(r"\1", message)
        if message.startswith("Creating test net (#"):
            net += 1
        elif message.startswith(MEMORY):
            memory[net] = message  # Caffe logs a running total; the last one counts.
        elif REPORTED.match(message) or (in_final_scores and FINAL_SCORE.match(message)):
            lines.append(message)
            in_final_scores = in_final_scores or message.startswith("Loss: ")
    return [*memory.values(), *lines]


def split_figures(line: str) -> tuple[str, list[float]]:
    """Split a line into the text that must be equal and the numbers that must be close."""
    match = FIGURES.fullmatch(line)
    if not match:
        return line, []
    numbers = match.group("value", "weight", "product")
    return match["label"], [float(number) for number in numbers if number is not None]


def series_name(label: str) -> str:
    """The name shared by all of a blob's lines: 'Test net output #3: prob =' gives 'prob'."""
    return label.removesuffix(" =").split()[-1]


def compare_logs(expected: Sequence[str], actual: Sequence[str], tolerance: float) -> None:
    sizes: defaultdict[str, list[float]] = defaultdict(list)
    for label, numbers in map(split_figures, expected):
        sizes[series_name(label)] += map(abs, numbers[:1])
    context = "at start-up"
    for index, line in enumerate(expected):
        if line.startswith(("Iteration ", "Batch ")):
            context = f"at {line.split(',')[0].lower()}"
        if index >= len(actual):
            raise Mismatch(f"log {context}: missing '{line}'")
        label, want = split_figures(line)
        actual_label, got = split_figures(actual[index])
        same = actual_label == label and len(got) == len(want)
        if same and want:
            if label.endswith(", lr ="):
                relative, floor = LEARNING_RATE_TOLERANCE, 0.0
            else:
                relative = tolerance
                floor = SMALL_FRACTION * statistics.fmean(sizes[series_name(label)]) + 1e-5
            same = all(abs(g - w) <= relative * max(abs(w), floor) for g, w in zip(got, want))
        if not same:
            raise Mismatch(f"log {context}: '{actual[index]}', expected '{line}'")
    if len(actual) > len(expected):
        raise Mismatch(f"log: unexpected '{actual[len(expected)]}'")


# ---------------------------------------------------------------- running cases


@dataclass(frozen=True)
class Options:
    binary: str
    flags: Sequence[str] = ()
    tolerance: float = DEFAULT_TOLERANCE
    timeout: float = 120.0


def copy_inputs(case: Path, scratch: Path) -> None:
    """Make a writable copy of the case without its answers."""
    for source in sorted(case.rglob("*")):
        target = scratch / source.relative_to(case)
        if source.is_dir():
            target.mkdir()
        elif source.name != "case.json" and source.stem != "expected":
            shutil.copyfile(source, target)


def run_command(arguments: Sequence[str], scratch: Path, options: Options) -> str:
    try:
        process = subprocess.run(
            [options.binary, *arguments, *options.flags],
            cwd=scratch,
            env={**os.environ, "GLOG_logtostderr": "1"},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            timeout=options.timeout,
            check=False,
        )
    except subprocess.TimeoutExpired:
        raise Mismatch(f"'{arguments[0]}' ran for more than {options.timeout:g} s") from None
    output = process.stdout.decode(errors="replace")
    if process.returncode != 0:
        lines = output.strip().splitlines() or ["no output"]
        reason = next((line for line in lines if re.match(r"F\d{4}", line)), lines[-1])
        raise Mismatch(f"'{arguments[0]}' exited with status {process.returncode}: {reason}")
    return output


def compare_snapshot(case: Path, snapshot: Path, start: str, tolerance: float) -> None:
    expected_state = case / "expected.solverstate"
    model, state = snapshot.with_suffix(".caffemodel"), snapshot.with_suffix(".solverstate")
    try:
        weights, solver_state = read_weights(model), read_solver_state(state)
    except FileNotFoundError as error:
        raise Mismatch(f"{Path(error.filename).name} was not written") from None
    except ValueError as error:
        raise Mismatch(f"snapshot {snapshot.name} is malformed: {error}") from None
    expected = read_weights(case / "expected.caffemodel")
    compare_weights(read_weights(case / start), expected, weights, tolerance)
    if expected_state.exists():
        compare_solver_states(read_solver_state(expected_state), solver_state, tolerance)


def run_case(case: Path, options: Options) -> list[str]:
    """Return the first difference in the log and in the snapshot; empty means a pass."""
    spec = json.loads((case / "case.json").read_text())
    tolerance = max(options.tolerance, spec.get("min_tolerance", 0.0))
    problems = []
    with tempfile.TemporaryDirectory(prefix="conformance-") as folder:
        scratch = Path(folder)
        copy_inputs(case, scratch)
        try:
            outputs = [run_command(line.split(), scratch, options) for line in spec["commands"]]
        except Mismatch as mismatch:
            return [str(mismatch)]
        try:
            log = [line for output in outputs for line in essential_lines(output)]
            compare_logs(spec["log"], log, tolerance)
        except Mismatch as mismatch:
            problems.append(str(mismatch))
        try:
            if "snapshot" in spec:
                compare_snapshot(case, scratch / spec["snapshot"], spec["start"], tolerance)
        except Mismatch as mismatch:
            problems.append(str(mismatch))
    return problems


def case_id(case: Path) -> str:
    return f"{case.parent.name}/{case.name}"


def find_cases(root: Path, patterns: Sequence[str]) -> list[Path]:
    def selected(case: Path) -> bool:
        names = (case_id(case), case.parent.name, case.name)
        return any(fnmatch.fnmatchcase(name, glob) for name in names for glob in patterns)

    cases = sorted(spec.parent for spec in root.glob("*/*/case.json"))
    return [case for case in cases if not patterns or selected(case)]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--binary", required=True, help="the program under test")
    add(
        "--cases",
        type=Path,
        default=Path(__file__).parent / "cases",
        metavar="DIR",
        help="folder of <group>/<name>/ cases",
    )
    add(
        "--only",
        action="append",
        default=[],
        metavar="GLOB",
        help="run matching groups, names or group/name pairs (repeatable)",
    )
    add("--jobs", type=int, default=1, metavar="N", help="cases to run at once")
    add(
        "--tolerance",
        type=float,
        default=DEFAULT_TOLERANCE,
        metavar="X",
        help="relative error allowed (default %(default)g)",
    )
    add("--timeout", type=float, default=Options.timeout, metavar="SECONDS", help="per command")
    add("flags", nargs="*", help="after --: flags appended to every command")
    arguments = parser.parse_args()

    binary = shutil.which(arguments.binary)
    if binary is None:
        parser.error(f"{arguments.binary} is not an executable")
    if arguments.jobs < 1:
        parser.error("--jobs must be at least 1")
    cases = find_cases(arguments.cases, arguments.only)
    if not cases:
        parser.error("no case matches")
    options = Options(os.path.abspath(binary), arguments.flags, arguments.tolerance, arguments.timeout)

    began = time.monotonic()
    passed: Counter[str] = Counter()
    with ThreadPoolExecutor(arguments.jobs) as pool:
        for case, problems in zip(cases, pool.map(lambda c: run_case(c, options), cases)):
            if problems:
                print(f"FAIL {case_id(case)}", *problems, sep="\n    ", flush=True)
            else:
                passed[case.parent.name] += 1
    for group, total in Counter(case.parent.name for case in cases).items():
        print(f"{group}: {passed[group]}/{total}")
    failed = len(cases) - sum(passed.values())
    print(f"time: {time.monotonic() - began:.1f} s")
    print(f"{len(cases) - failed} of {len(cases)} passed")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
