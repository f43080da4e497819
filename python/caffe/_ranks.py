"""This process's place among those that train one net."""

from dataclasses import dataclass

from caffe import _native


@dataclass
class _Place:
    count: int = 1
    rank: int = 0


_place = _Place()
_NO_NCCL = "a script trains on one device; 'cortado train --gpu=0,1' uses several, and runs Python layers too"


def solver_count() -> int:
    return _place.count


def solver_rank() -> int:
    return _place.rank


def set_solver_count(count: int) -> None:
    _place.count = count


def set_solver_rank(rank: int) -> None:
    _place.rank = rank


def set_multiprocess(is_multiprocess: bool) -> None:
    """Have no effect, since Cortado's ranks are always processes."""


def has_nccl() -> bool:
    return False


class NCCL:
    """Refuses a script that would train on several GPUs, where it would otherwise train a separate net on each."""

    def __init__(self, solver: object, uid: bytes) -> None:
        raise _native.Error(_NO_NCCL)

    @staticmethod
    def new_uid() -> bytes:
        raise _native.Error(_NO_NCCL)
