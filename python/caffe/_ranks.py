"""This process's place among those that train one net, and its connection to them."""

import os
import random
from dataclasses import dataclass
from typing import TYPE_CHECKING

from caffe import _native, _settings

if TYPE_CHECKING:
    from caffe._solver import Solver

# The environment is all that a process hands to its children under every start method of multiprocessing.
_SEED_VARIABLE = "CORTADO_SEED_OF_RANKS"


@dataclass
class _Place:
    count: int = 1
    rank: int = 0


_place = _Place()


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
    return _native.has_nccl()


def next_seed() -> int | None:
    """Ranks with one seed shuffle their records alike, and so take different parts of them."""
    seed = _settings.next_seed()
    if seed is None and _place.count > 1 and _SEED_VARIABLE in os.environ:
        return int(os.environ[_SEED_VARIABLE])
    return seed


class NCCL:
    """Connects the solvers of `solver_count()` processes, which from then on average their gradients."""

    def __init__(self, solver: "Solver", uid: bytes) -> None:
        self._solver = solver
        solver._connect(uid)

    @staticmethod
    def new_uid() -> bytes:
        """Call it once, before starting the processes, and stay alive until they have connected."""
        os.environ[_SEED_VARIABLE] = str(random.SystemRandom().getrandbits(31))
        return _native.make_nccl_ticket()

    def bcast(self) -> None:
        """Give all ranks the weights of the first."""
        self._solver._share_first_weights()
