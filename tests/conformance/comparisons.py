"""Holds weights, logs and result files against Caffe's. See README.md for the rules."""

from __future__ import annotations

import json
import math
import re
import statistics
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from snapshot_files import Blob, Layer, SolverState

LEARNING_RATE_TOLERANCE = 1e-4  # Host arithmetic, so it ignores --tolerance.
SMALL_FRACTION = 0.1  # Anything below this share of its peers is judged as if that large.
STORAGE_ERROR = 3e-7  # A few float32 roundings of a stored value.
PIXEL_ROUNDING = 0.011  # Result files round pixels to hundredths.


class Mismatch(Exception):
    """The binary did not do what Caffe did."""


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


# ---------------------------------------------------------------- comparing result files


def result_words(name: str, text: str) -> list[str]:
    """Split a file into words. The layout and key order of JSON do not count; other lines do."""
    if name.endswith(".json"):
        text = json.dumps(json.loads(text), sort_keys=True)
    return re.findall(r"[^\s,\[\]{}]+|[\n\[\]{}]", text)


def same_word(want: str, got: str, tolerance: float) -> bool:
    try:
        return abs(float(got) - float(want)) <= tolerance * abs(float(want)) + PIXEL_ROUNDING
    except ValueError:
        return got == want


def compare_files(expected: dict[str, str], scratch: Path, tolerance: float) -> None:
    for name, text in expected.items():
        try:
            actual = result_words(name, (scratch / name).read_text())
        except FileNotFoundError:
            raise Mismatch(f"{name} was not written") from None
        except ValueError as error:
            raise Mismatch(f"{name} is malformed: {error}") from None
        words = result_words(name, text)
        for index, (want, got) in enumerate(zip(words, actual)):
            if not same_word(want, got, tolerance):
                raise Mismatch(f"{name}, word {index + 1}: {got!r}, expected {want!r}")
        if len(actual) != len(words):
            raise Mismatch(f"{name}: {len(actual)} words, expected {len(words)}")
