"""Solvers that a script steps.

An iteration runs in one of two ways. A lean one is that of `cortado train`, and leaves the blobs alone. A scripted one
is the net's own forward and backward passes and then an update, so that everything between can be seen and changed.
"""

import math
import operator
import zlib
from collections.abc import Callable
from typing import Any, ClassVar

import caffe.proto.caffe_pb2 as caffe_pb2
from caffe import _errors, _native, _ranks, _settings
from caffe._mirrors import Job
from caffe._net import Net
from caffe._ranks import NCCL
from caffe._settings import FilePath


class SolverSettings:
    """The fields of the solver's file. Only `base_lr` can be changed."""

    __slots__ = ("_job", "_message", "_native")

    def __init__(self, native: _native.Solver, job: Job) -> None:
        self._native, self._job = native, job
        self._message = caffe_pb2.SolverParameter.FromString(native.settings())

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._message, name)

    @property
    def base_lr(self) -> float:
        return float(self._message.base_lr)

    @base_lr.setter
    def base_lr(self, rate: float) -> None:
        if not math.isfinite(rate):
            raise ValueError(f"base_lr must be a finite number, not {rate}")
        with self._job.lock():
            self._message.base_lr = rate
            self._native.set_base_lr(self._message.base_lr)


class Solver:
    """A solver whose rule is the `type` of its file. A subclass names its own.

    With `keep_blobs=False`, steps leave the blobs and diffs as they are, and take only the memory of `cortado train`.
    """

    _rule: ClassVar[str] = ""

    def __init__(
        self,
        file: FilePath,
        *,
        precision: str | None = None,
        memory_budget: int | str | None = None,
        keep_blobs: bool = True,
    ) -> None:
        options = _settings.job_options(precision, memory_budget, _ranks.next_seed())
        self._ranks = _ranks.solver_count()
        self._is_connected = self._has_stepped = False
        self._native = _errors.call(_native.open_solver, file, self._rule, options, _ranks.solver_rank(), self._ranks)
        self._job = Job(_settings.chosen_gpu())
        self._callbacks: list[tuple[Callable[[], object], Callable[[], object]]] = []
        self._callbacks_before_means: int | None = None  # all of them, unless an NCCL was added among them
        self.keep_blobs = keep_blobs
        self.param = SolverSettings(self._native, self._job)
        self.net, *self.test_nets = [self._adopt(native) for native in self._native.nets()]

    def _adopt(self, native: _native.Net) -> Net:
        net = Net.__new__(Net)
        net._adopt(native, self._job)
        return net

    @property
    def iter(self) -> int:
        """The number of updates so far."""
        return self._native.iteration()

    @property
    def lr(self) -> float:
        """The learning rate of the next iteration."""
        with self._job.lock():
            return self._native.rate()

    @property
    def loss(self) -> float:
        """The mean over the last `average_loss` iterations."""
        with self._job.lock():
            return self._native.loss()

    def add_callback(
        self, on_start: Callable[[], object] | NCCL, on_gradients_ready: Callable[[], object] | None = None
    ) -> None:
        """Call the first before an iteration's passes, and the second between them and the update.

        An NCCL stands alone. The callbacks that are added after it see the mean of all ranks' gradients.
        """
        if isinstance(on_start, NCCL):
            self._callbacks_before_means = len(self._callbacks)
        elif on_gradients_ready is None:
            raise TypeError("add_callback takes two functions, or a caffe.NCCL")
        else:
            self._callbacks.append((on_start, on_gradients_ready))

    def _connect(self, uid: bytes) -> None:
        if self._ranks != _ranks.solver_count():
            raise _native.Error("call set_solver_count and set_solver_rank before making the solver")
        if self._ranks > 1:
            self._job.run(self._native.connect, uid)
            self._is_connected = True

    def _share_first_weights(self) -> None:
        if self._is_connected:
            self._job.run(self._native.share_first_weights, sets_weights=True)

    def _gather(self, own: object) -> list[str]:
        with self._job.lock():
            return self._native.gather(str(own)) if self._is_connected else [str(own)]

    def _check_ranks(self, end: int) -> None:
        """Ranks that went different ways would wait for each other for ever."""
        if self._ranks > 1 and not self._is_connected and not self._callbacks:
            raise _native.Error(f"this is one of {self._ranks} solvers, so it needs caffe.NCCL(solver, uid) to step")
        plans = self._gather(f"from iteration {self.iter} to {end} with keep_blobs={self.keep_blobs}")
        if len(set(plans)) > 1:
            raise _native.Error(f"all ranks must step alike, but they would go {' and '.join(sorted(set(plans)))}")
        if self._is_connected and not self._has_stepped:
            if len(set(self._gather(self._digest_of_weights()))) > 1:
                raise _native.Error("the ranks have different weights; call the NCCL's bcast() before the first step")
            self._has_stepped = True

    def _digest_of_weights(self) -> int:
        digest = 0
        for blobs in self.net.params.values():
            for blob in blobs:
                digest = zlib.crc32(blob.data.tobytes(), digest)
        return digest

    def step(self, iterations: int) -> None:
        """Run iterations, with the tests, log lines and snapshots that fall due."""
        end = self.iter + operator.index(iterations)
        self._check_ranks(end)
        is_watched = self._is_watched()
        if self._native.scales_loss() and (is_watched or self.keep_blobs):
            raise _native.Error("in fp16, a solver needs keep_blobs=False, and takes no callbacks or hooks; bf16 does")
        if self.keep_blobs and self.iter < end:
            with self._job.lock():
                self.net._native.forget_omitted()
        interval = self.param.test_interval if self.test_nets else 0
        while self.iter < end:
            if not is_watched and not self.keep_blobs:
                self._job.run(self._native.step, end - self.iter, True, sets_weights=True)
                continue
            if self._is_due(interval) and (self.iter > 0 or self.param.test_initialization):
                self._test()
            lean = min(end - 1 - self.iter, interval - self.iter % interval if interval else end)
            if lean > 0 and not is_watched:
                self._job.run(self._native.step, lean, False, sets_weights=True)
            else:
                self._run_scripted_iteration(is_watched)

    def solve(self, resume_file: FilePath | None = None) -> None:
        """Train to `max_iter`, and end with the last snapshot, loss and test."""
        if resume_file is not None:
            self.restore(resume_file)
        if self.param.early_stop_patience:
            self._check_ranks(self.param.max_iter)
            if self._is_watched():
                raise _native.Error("with early_stop_patience, solve() takes no callbacks or hooks; step() does")
            self._job.run(self._native.solve, sets_weights=True)
            return
        self.step(self.param.max_iter - self.iter)
        if not self.keep_blobs and not self._is_watched():
            self._job.run(self._native.solve, sets_weights=True)
            return
        if self.param.snapshot_after_train and not self._is_due(self.param.snapshot):
            self.snapshot()
        if self._is_due(self.param.display):
            self._job.run(self._native.log_last_loss, _forward(self.net))
        if self._is_due(self.param.test_interval) or self.param.test_interval_epochs or self.param.best_model:
            self._test()
        _settings.log("Optimization Done.")

    def apply_update(self) -> None:
        """Update the weights from their present diffs, and count an iteration."""
        self._job.run(self._native.apply_update, sets_weights=True)

    def snapshot(self) -> None:
        self._job.run(self._native.snapshot)

    def restore(self, state_file: FilePath) -> None:
        self._job.run(self._native.restore, state_file, sets_weights=True)

    def share_weights(self, net: Net) -> None:
        """Let the net use this solver's weights from now on."""
        net.share_with(self.net)

    def _is_due(self, interval: int) -> bool:
        return interval > 0 and self.iter % interval == 0

    def _is_watched(self) -> bool:
        """Tell whether the script, on any rank, has done something that a lean iteration would pass over."""
        return str(True) in self._gather(self._is_watched_here())

    def _is_watched_here(self) -> bool:
        nets = [self.net, *self.test_nets]
        if self._callbacks or any(net._hooks for net in nets):
            return True
        constants = [constant for net in nets for constant in net._structure.constants]
        if any(blob._data.was_seen and (blob.data != value).any() for blob, value in constants):
            return True
        outputs = [(self.net._blobs[i], self.net._blob_loss_weights[i]) for i in self.net._outputs]
        return any(blob._diff.was_seen and (blob.diff != weight).any() for blob, weight in outputs)

    def _run_scripted_iteration(self, is_watched: bool) -> None:
        train_net = None if is_watched else self.net._native
        readers = [on_gradients_ready for _, on_gradients_ready in self._callbacks]
        place = len(readers) if self._callbacks_before_means is None else self._callbacks_before_means
        try:
            loss = self._run_passes(is_watched)
            for on_gradients_ready in readers[:place]:
                on_gradients_ready()
        except BaseException:
            self._gather("")  # or the other ranks would wait
            raise
        losses = self._gather(loss)
        if "" in losses:
            raise _native.Error(f"rank {losses.index('')} has failed")
        if self._is_connected:
            self._job.run(self._native.take_means, sets_weights=True, continues=train_net)
        for on_gradients_ready in readers[place:]:
            on_gradients_ready()
        loss = sum(map(float, losses)) / len(losses)
        self._job.run(self._native.finish_iteration, loss, sets_weights=True, continues=train_net)

    def _run_passes(self, is_watched: bool) -> float:
        native = self.net._native
        if is_watched:
            self.net.clear_param_diffs()
        for on_start, _ in self._callbacks:
            on_start()
        loss = 0.0
        for turn in range(self.param.iter_size):
            if is_watched:
                loss += _forward(self.net)
                self.net._backward(len(self.net.layers) - 1, 0)
            else:  # overwriting the diffs spares sending zeros to the device
                loss += self._job.run(native.forward_and_backward, turn > 0, is_pass=True, continues=native)
        return float(loss / self.param.iter_size)

    def _test(self) -> None:
        if self._native.runs_own_tests():
            self._job.run(self._native.test, sets_weights=True)
            return
        for index, net in enumerate(self.test_nets):
            with self._job.lock():
                self._native.begin_test(index)
                for _ in range(self.param.test_iter[index]):
                    self._native.count_test_pass(index, _forward(net))
                self._native.finish_test(index)


def _forward(net: Net) -> float:
    return net._forward(0, len(net.layers) - 1)


class SGDSolver(Solver):
    _rule = "SGD"


class NesterovSolver(Solver):
    _rule = "Nesterov"


class AdaGradSolver(Solver):
    _rule = "AdaGrad"


class RMSPropSolver(Solver):
    _rule = "RMSProp"


class AdaDeltaSolver(Solver):
    _rule = "AdaDelta"


class AdamSolver(Solver):
    _rule = "Adam"


class AdamWSolver(Solver):
    _rule = "AdamW"


_CLASSES = {kind._rule: kind for kind in Solver.__subclasses__()}


def get_solver(
    file: FilePath, *, precision: str | None = None, memory_budget: int | str | None = None, keep_blobs: bool = True
) -> Solver:
    """Make the solver that the file's `type` names."""
    solver = Solver(file, precision=precision, memory_budget=memory_budget, keep_blobs=keep_blobs)
    solver.__class__ = _CLASSES[solver.param.type]
    return solver
