"""What the trouble cases share: a tiny project, a way to run the binary, and the verdicts."""

from __future__ import annotations

import contextlib
import ctypes
import math
import os
import random
import re
import resource
import shutil
import signal
import struct
import subprocess
import time
import zlib
from array import array
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

REFUSAL_SECONDS = 10.0
RUN_SECONDS = 60.0
MEMORY_BYTES = 4 << 30
IMAGE_COUNT = 13  # prime, so that no snapshot falls on the end of an epoch

TRAIN = ("train", "--solver=solver.prototxt")
CONVERT = ("convert_imageset", "images/", "list.txt", "pets_db")
MODEL_NAME = "tiny_iter_10.caffemodel"
STATE_NAME = "tiny_iter_5.solverstate"
MODEL = f"snaps/{MODEL_NAME}"
STATE = f"snaps/{STATE_NAME}"
TEST = ("test", "--model=net.prototxt", f"--weights={MODEL}", "--iterations=4")
RESUME = (*TRAIN, f"--snapshot={STATE}")

LIST_SOURCE = """type: "ImageData"
  image_data_param {
    source: "list.txt"
    root_folder: "images/"
    batch_size: 4
  }"""

LMDB_SOURCE = """type: "Data"
  data_param {
    source: "pets_db"
    backend: LMDB
    batch_size: 4
  }"""

NET = """name: "tiny"
layer {
  name: "feed"
  top: "data"
  top: "label"
  SOURCE
  transform_param { scale: 0.00390625 }
}
layer {
  name: "stem_conv"
  type: "Convolution"
  bottom: "data"
  top: "maps"
  convolution_param {
    num_output: 5
    kernel_size: 3
    stride: 1
    weight_filler { type: "xavier" }
  }
}
layer {
  name: "stem_act"
  type: "ReLU"
  bottom: "maps"
  top: "features"
}
# more layers
layer {
  name: "head_fc"
  type: "InnerProduct"
  bottom: "features"
  top: "scores"
  inner_product_param {
    num_output: 3
    weight_filler { type: "gaussian" std: 0.1 }
  }
}
layer {
  name: "xent"
  type: "SoftmaxWithLoss"
  bottom: "scores"
  bottom: "label"
  top: "loss"
}
""".replace("SOURCE", LIST_SOURCE)

SOLVER = """net: "net.prototxt"
base_lr: 0.01
momentum: 0.9
lr_policy: "fixed"
display: 5
max_iter: 10
snapshot: 5
snapshot_prefix: "snaps/tiny"
random_seed: 7
solver_mode: CPU
"""

GLOG_PREFIX = re.compile(r"([IWEF])\d{4} \d\d:\d\d:\d\d\.\d{6} +\d+ [^\s\]]+:\d+\] ")
PROTOTXT_ECHO = re.compile(r'\s*(\w+ \{|\}|\w+: (".*"|[\w.+-]+))?\s*')
CRASH_TEXT = re.compile(r"stack trace|backtrace|terminate called|Sanitizer|^(PC:| *) @ +(0x|\(nil)", re.I | re.M)
SNAPSHOT_NAME = re.compile(r"tiny_iter_(\d+)\.(caffemodel|solverstate)")

Word = str | re.Pattern[str]
Weights = dict[str, list[float]]
Case = Callable[["Lab"], None]

CASES: dict[str, Case] = {}


class Failure(Exception):
    """The binary did not do what the case requires."""


def case(function: Case) -> Case:
    """Register a case under its function name, with dashes for underscores."""
    CASES[function.__name__.replace("_", "-")] = function
    return function


def require(condition: object, problem: str) -> None:
    if not condition:
        raise Failure(problem)


def any_of(*fragments: str) -> re.Pattern[str]:
    """Match one of several wordings, in any letter case."""
    return re.compile("|".join(map(re.escape, fragments)), re.I)


def line(number: int) -> re.Pattern[str]:
    """Match 'file:12', 'file(12)' or 'line 12'."""
    return re.compile(rf"(:|\(|line:?) ?{number}\b", re.I)


def png(width: int, height: int, seed: int) -> bytes:
    """An 8-bit RGB image of noise."""

    def chunk(kind: bytes, body: bytes) -> bytes:
        return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))

    noise = random.Random(seed)
    rows = b"".join(b"\0" + noise.randbytes(3 * width) for _ in range(height))
    header = struct.pack(">IIBBBBB", width, height, 8, 2, 0, 0, 0)
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", zlib.compress(rows)) + chunk(b"IEND", b"")


def fields(message: bytes, wanted: int) -> Iterator[bytes]:
    """The payloads of one field of a protobuf message; ValueError if the message is cut short."""
    position = 0

    def varint() -> int:
        nonlocal position
        value = 0
        for index, byte in enumerate(message[position : position + 10]):
            value |= (byte & 0x7F) << (7 * index)
            if byte < 0x80:
                position += index + 1
                return value
        raise ValueError("unfinished number")

    while position < len(message):
        number, wire_type = divmod(varint(), 8)
        if wire_type == 0:
            varint()
            continue
        size = varint() if wire_type == 2 else {1: 8, 5: 4}.get(wire_type)
        if size is None or position + size > len(message):
            raise ValueError("unfinished field")
        if number == wanted:
            yield message[position : position + size]
        position += size


@dataclass(frozen=True)
class Outcome:
    """One finished command. The status is None after a time-out and negative after a signal."""

    command: str
    status: int | None
    log: str

    @property
    def message(self) -> str:
        """The log without INFO lines, echoed prototxt, stack frames and glog prefixes."""
        kept = []
        for text in self.log.splitlines():
            prefix = GLOG_PREFIX.match(text)
            if prefix is None and not PROTOTXT_ECHO.fullmatch(text) and not CRASH_TEXT.search(text):
                kept.append(text)
            elif prefix is not None and prefix[1] != "I":
                kept.append(text[prefix.end() :])
        return "\n".join(kept)

    def describe(self) -> str:
        if self.status is None:
            ending = "timed out"
        elif self.status < 0:
            ending = f"died of {signal.Signals(-self.status).name}"
        else:
            ending = f"exited {self.status}"
        said = self.message.splitlines()[:3]
        return "\n".join([f"`{self.command}` {ending}", *(f"| {text[:200]}" for text in said)])

    def lacks(self, *words: Word) -> list[str]:
        """The words that the message does not hold. Plain strings match whole and case-sensitively."""
        missing = []
        for word in words:
            pattern = re.compile(rf"(?<!\w){re.escape(word)}(?!\w)") if isinstance(word, str) else word
            if not pattern.search(self.message):
                missing.append(word if isinstance(word, str) else f"/{word.pattern}/")
        return missing

    def must_work(self, context: str = "should have worked") -> Outcome:
        require(self.status == 0, f"{context}: {self.describe()}")
        return self

    def must_have_resumed(self) -> None:
        require(not re.search(r"\] Iteration 0\b", self.log), f"started again from iteration 0: {self.describe()}")

    def must_say(self, *words: Word) -> None:
        missing = self.lacks(*words)
        require(not missing, f"message lacks {', '.join(missing)}: {self.describe()}")

    def must_be_refusal(self, *words: Word) -> None:
        problems = []
        if self.status != 1:
            problems.append("not exit status 1")
        if CRASH_TEXT.search(self.log):
            problems.append("stack trace")
        if missing := self.lacks(*words):
            problems.append(f"message lacks {', '.join(missing)}")
        require(not problems, f"{'; '.join(problems)}: {self.describe()}")


class Lab:
    """A temporary project: 13 images of 3 classes, list.txt, net.prototxt, solver.prototxt, snaps/."""

    def __init__(self, binary: Path, extra: list[str], root: Path) -> None:
        self.binary = binary
        self.extra = extra
        self.root = root
        self.file_size_limit: int | None = None
        for folder in ("images", "snaps", "tmp"):
            (root / folder).mkdir()
        self.write_images(8)
        self.write("list.txt", "".join(f"pet_{i:02}.png {i % 3}\n" for i in range(IMAGE_COUNT)))
        self.write("net.prototxt", NET)
        self.write("solver.prototxt", SOLVER)

    # Files

    def read(self, name: str) -> str:
        return (self.root / name).read_bytes().decode(errors="replace")

    def write(self, name: str, content: str | bytes) -> None:
        (self.root / name).write_bytes(content.encode() if isinstance(content, str) else content)

    def write_images(self, side: int) -> None:
        for i in range(IMAGE_COUNT):
            self.write(f"images/pet_{i:02}.png", png(side, side, seed=i))

    def edit(self, name: str, old: str, new: str) -> re.Pattern[str]:
        """Replace every `old` with `new`; return a pattern for the line number of the first."""
        text = self.read(name)
        self.write(name, text.replace(old, new))
        return line(text.count("\n", 0, text.index(old)) + 1)

    def insert_layers(self, layers: str, top: str) -> None:
        """Put layers that read 'features' and write `top` in front of the classifier."""
        self.edit("net.prototxt", 'bottom: "features"', f'bottom: "{top}"')
        self.edit("net.prototxt", "# more layers", layers)

    def encode(self, name: str, encoding: str) -> None:
        self.write(name, self.read(name).encode(encoding))

    def halve(self, name: str) -> None:
        os.truncate(self.root / name, (self.root / name).stat().st_size // 2)

    def clear_snapshots(self) -> None:
        for path in self.root.glob("snaps/*"):
            path.unlink()

    def snapshots(self) -> list[str]:
        """Every file that a script looking for snapshots by name would pick up."""
        return sorted(f"snaps/{name}" for name in os.listdir(self.root / "snaps") if SNAPSHOT_NAME.match(name))

    def weights(self, name: str = MODEL) -> Weights:
        """The learned values in a .caffemodel, by layer name."""
        found: Weights = {}
        try:
            for layer in fields((self.root / name).read_bytes(), 100):
                data = b"".join(part for blob in fields(layer, 7) for part in fields(blob, 5))
                if data:
                    found[b"".join(fields(layer, 1)).decode()] = array("f", data).tolist()
        except ValueError:
            raise Failure(f"{name} exists but is incomplete") from None
        require(found, f"{name} exists but holds no weights")
        return found

    # Commands

    def _confine(self) -> None:
        resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_BYTES, MEMORY_BYTES))
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        for number in (signal.SIGINT, signal.SIGHUP):
            signal.signal(number, signal.SIG_DFL)
        if self.file_size_limit is not None:  # writes beyond the limit fail, as on a full disk
            signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
            resource.setrlimit(resource.RLIMIT_FSIZE, (self.file_size_limit, self.file_size_limit))
        if os.geteuid() == 0:  # let file modes bind root too
            pr_capbset_drop, cap_dac_override = 24, 1
            ctypes.CDLL(None).prctl(pr_capbset_drop, cap_dac_override, 0, 0, 0)

    @contextlib.contextmanager
    def _spawn(self, args: tuple[str, ...], output: int) -> Iterator[subprocess.Popen[bytes]]:
        extra = self.extra if {"train", "test", "time"} & set(args) else []
        inherited = {key: value for key, value in os.environ.items() if not key.startswith("GLOG_")}
        with subprocess.Popen(
            [str(self.binary), *args, *extra],
            cwd=self.root,
            env={"OPENBLAS_NUM_THREADS": "1", **inherited, "TMPDIR": str(self.root / "tmp")},
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=subprocess.STDOUT,
            start_new_session=True,
            preexec_fn=self._confine,
        ) as process:
            try:
                yield process
            finally:
                if process.poll() is None:
                    os.killpg(process.pid, signal.SIGKILL)

    def run(self, *args: str, seconds: float = RUN_SECONDS) -> Outcome:
        status: int | None
        with self._spawn(args, subprocess.PIPE) as process:
            try:
                output = process.communicate(timeout=seconds)[0]
                status = process.returncode
            except subprocess.TimeoutExpired as expired:
                output, status = expired.output or b"", None
        return Outcome(" ".join(args), status, output.decode(errors="replace"))

    @contextlib.contextmanager
    def training(self) -> Iterator[subprocess.Popen[bytes]]:
        """Train in the background, logging to train.log, and kill the process on leaving."""
        with open(self.root / "train.log", "wb") as log, self._spawn(TRAIN, log.fileno()) as process:
            yield process

    @contextlib.contextmanager
    def endless_training(self) -> Iterator[subprocess.Popen[bytes]]:
        """As training(), with no scheduled end or snapshot, entered once it is under way."""
        self.edit("solver.prototxt", "max_iter: 10\nsnapshot: 5", "max_iter: 100000000")
        self.clear_snapshots()
        with self.training() as process:
            self.wait(process, lambda: "Iteration 5," in self.read("train.log"), "iteration 5")
            yield process

    def wait(self, process: subprocess.Popen[bytes], ready: Callable[[], object], what: str) -> None:
        deadline = time.monotonic() + RUN_SECONDS
        while not ready():
            require(process.poll() is None or ready(), f"training ended ({process.returncode}) before {what}")
            require(time.monotonic() < deadline, f"timed out waiting for {what}")
            time.sleep(0.0005)

    def stop(self, process: subprocess.Popen[bytes], number: signal.Signals) -> Outcome:
        process.send_signal(number)
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(REFUSAL_SECONDS)
        return Outcome(f"train, sent {number.name}", process.returncode, self.read("train.log"))

    # Verdicts

    def clean(self, *args: str) -> Outcome:
        """Run a command on input that has no trouble in it."""
        return self.run(*args).must_work("CLEAN BASELINE FAILED")

    def baseline(self, lmdb: bool = False) -> Weights:
        """Train the project as it stands, from an LMDB if asked, and return the final weights."""
        if lmdb:
            self.edit("net.prototxt", LIST_SOURCE, LMDB_SOURCE)
            self.clean(*CONVERT)
        self.clean(*TRAIN)
        weights = self.weights()
        require(weights != self.weights("snaps/tiny_iter_5.caffemodel"), "CLEAN BASELINE FAILED: nothing is learned")
        return weights

    def drop_lmdb(self) -> None:
        shutil.rmtree(self.root / "pets_db")

    def refused(self, args: tuple[str, ...], *words: Word) -> None:
        self.run(*args, seconds=REFUSAL_SECONDS).must_be_refusal(*words)

    def same(
        self,
        expected: Weights,
        *commands: tuple[str, ...],
        tolerance: float = 0.0,
        or_refused: tuple[Word, ...] = (),
    ) -> None:
        """The commands end with the expected weights, or (if allowed) one is refused with these words."""
        (self.root / MODEL).unlink(missing_ok=True)
        outcomes = []
        for args in commands:
            outcome = self.run(*args)
            if outcome.status != 0 and or_refused:
                outcome.must_be_refusal(*or_refused)
                return
            outcomes.append(outcome.must_work())
            if any(arg.startswith("--snapshot") for arg in args):
                outcome.must_have_resumed()
        actual = self.weights()
        sizes = [{name: len(values) for name, values in each.items()} for each in (actual, expected)]
        require(sizes[0] == sizes[1], f"parameter counts are {sizes[0]}, not {sizes[1]}")
        gaps = [abs(a - b) for name in expected for a, b in zip(actual[name], expected[name], strict=True)]
        worst = math.inf if any(map(math.isnan, gaps)) else max(gaps)
        story = "\n".join(outcome.describe() for outcome in outcomes)
        require(worst <= tolerance, f"weights differ from the clean run by up to {worst:.2g}: {story}")

    def same_from_list(self, change: Callable[[], object], or_refused: tuple[Word, ...] = ()) -> None:
        """A change to list.txt makes no difference, neither to convert_imageset nor to ImageData."""
        from_list = self.baseline()
        from_lmdb = self.baseline(lmdb=True)
        change()
        self.drop_lmdb()
        self.same(from_lmdb, CONVERT, TRAIN, or_refused=or_refused)
        self.edit("net.prototxt", LMDB_SOURCE, LIST_SOURCE)
        self.same(from_list, TRAIN, or_refused=or_refused)

    def refused_from_list(self, change: Callable[[], object], *words: Word) -> None:
        """After a change to the list or its images, convert_imageset and ImageData both refuse."""
        self.baseline()
        self.clean(*CONVERT)
        change()
        self.drop_lmdb()
        self.refused(CONVERT, *words)
        self.refused(TRAIN, *words)
