"""What holds for all nets that are made afterwards, in every thread."""

import json
import operator
import os
import random
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from caffe import _errors, _native

FilePath: TypeAlias = str | os.PathLike[str]

TRAIN = 0
TEST = 1


@dataclass
class _Defaults:
    on_gpu: bool = False
    device: int = 0
    precision: str = ""
    seeds: random.Random | None = None


_defaults = _Defaults()
os.register_at_fork(before=_native.release_threads)


def set_mode_cpu() -> None:
    _defaults.on_gpu = False


def set_mode_gpu() -> None:
    _defaults.on_gpu = True


def set_device(device: int) -> None:
    """Choose the GPU of `set_mode_gpu`."""
    count = _native.count_gpus()
    if not 0 <= operator.index(device) < count:
        raise _native.Error(f"there is no GPU {device}, since {count} can be used; 'cortado doctor' tells more")
    _defaults.device = operator.index(device)


def set_precision(precision: str | None) -> None:
    """Choose "fp32", "tf32", "bf16" or "fp16". None leaves it to the files and the device."""
    _native.options(None, precision or "", "", None, None, [])  # refuses other names
    _defaults.precision = precision or ""


def set_random_seed(seed: int) -> None:
    """Make the nets that follow repeat, each with numbers of its own."""
    _defaults.seeds = random.Random(operator.index(seed))


def chosen_gpu() -> int | None:
    return _defaults.device if _defaults.on_gpu else None


def next_seed() -> int | None:
    return _defaults.seeds.getrandbits(31) if _defaults.seeds else None


def is_training(phase: int) -> bool:
    if operator.index(phase) not in (TRAIN, TEST):
        raise ValueError(f"a phase is caffe.TRAIN or caffe.TEST, not {phase}")
    return bool(phase == TRAIN)


def job_options(
    precision: str | None,
    memory_budget: int | str | None,
    seed: int | None = None,
    level: int | None = None,
    stages: Sequence[str] | None = None,
) -> _native.Options:
    if isinstance(stages, str):
        raise TypeError(f"stages must be a list of names, such as [{stages!r}]")
    budget = "" if memory_budget is None else str(memory_budget)
    return _native.options(chosen_gpu(), precision or _defaults.precision, budget, seed, level, list(stages or []))


def memory_ledger(
    file: FilePath, phase: int | None = None, *, precision: str | None = None, memory_budget: int | str | None = None
) -> dict[str, Any]:
    """Return what `cortado memory --json` prints for a solver's file, or with a phase for a net's."""
    training = None if phase is None else is_training(phase)
    text = _errors.call(_native.memory_ledger, file, training, job_options(precision, memory_budget))
    return dict(json.loads(text))


def layer_type_list() -> list[str]:
    return _native.layer_types()


def load_plugin(file: FilePath) -> None:
    """Add the layer types of a shared library, as --plugin does."""
    _native.load_plugin(file)


def init_log(level: int | None = None, to_stderr: bool = True) -> None:
    """Log from this level on: 0 is everything, 1 warnings, and 2 errors. GLOG_minloglevel gives the default."""
    _native.set_log(int(os.environ.get("GLOG_minloglevel") or 0) if level is None else level, to_stderr)  # noqa: SIM112


def log(text: str) -> None:
    _native.log(text)
