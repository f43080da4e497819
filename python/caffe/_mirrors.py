"""How NumPy arrays stay live views of tensors that lie on a device.

A tensor that a script looks at gets a mirror on the host. The mirror goes up before the next call into the engine.
After the call it comes down again if an array still views it, and is otherwise forgotten until the next look.
Once another library has the tensor itself, either side may be written, so a mirror goes up only if it has changed.
"""

import math
import os
import threading
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np

from caffe import _errors, _native
from caffe._blob import Array, Blob, DeviceTensor, Shape


class Memory:
    """Floats on the host, which know whether any array views them."""

    def __init__(self, count: int) -> None:
        self.values = np.zeros(count, np.float32)
        self.sharers: weakref.WeakSet[Mirror] = weakref.WeakSet()
        self._root: Callable[[], Array | None] = lambda: None

    def view(self, shape: Shape) -> Array:
        # Behind a memoryview, NumPy does not look for the owner, so all views keep this root alive.
        root = self._root()
        if root is None:
            root = np.frombuffer(self.values.data, np.float32)
            self._root = weakref.ref(root)
        return root[: math.prod(shape)].reshape(shape)

    def is_watched(self) -> bool:
        return self._root() is not None or len(self.sharers) > 1


class Mirror:
    """The host's copy of one tensor. `origin` is the blob whose shape it has, or for weights their shape."""

    def __init__(self, net: _native.Net, slot: _native.Slot, origin: int | Shape, *, is_steady: bool = False) -> None:
        self._net, self._slot, self._origin = net, slot, origin
        self.is_steady = is_steady  # no pass changes it
        self.was_seen = False
        self.is_lent = False
        self.shape: Shape = ()
        self.memory = Memory(0)
        self._last_transfer: tuple[Shape, bytes] | None = None  # of a lent one

    @property
    def is_of_weights(self) -> bool:
        return not isinstance(self._origin, int)

    def _values(self) -> Array:
        return self.memory.values[: math.prod(self.shape)]

    def _note_transfer(self) -> None:
        if self.is_lent:
            self._last_transfer = (self.shape, self._values().tobytes())

    def may_have_changed(self) -> bool:
        return not self.is_lent or self._last_transfer != (self.shape, self._values().tobytes())

    def device_shape(self) -> Shape:
        return tuple(self._net.shape(self._origin)) if isinstance(self._origin, int) else self._origin

    def resize(self, shape: Shape) -> None:
        if math.prod(shape) > self.memory.values.size:
            self.memory = Memory(math.prod(shape))
        self.shape = shape

    def download(self, shape: Shape) -> None:
        self.resize(shape)
        if self.is_lent:
            self._net.wait_for_device()
        self._net.read(self._slot, shape, self._values())
        self._note_transfer()

    def upload(self) -> None:
        if self.may_have_changed():
            self._net.write(self._slot, self.shape, self._values())
            self._note_transfer()

    def lend(self, shape: Shape) -> tuple[DeviceTensor, int]:
        return self._net.lend(self._slot, shape)

    def forget(self) -> None:
        # A blob's memory stays, since a reshape may uncover what lies beyond its present count.
        if self.is_of_weights:
            self.memory = Memory(0)


class Job:
    """A net, or a solver with its nets. It lets one thread at a time into the engine, and keeps the mirrors current."""

    def __init__(self, gpu: int | None) -> None:
        self.gpu = gpu
        self.nets: list[_native.Net] = []
        self.weights: dict[str, Mirror] = {}  # by key, since a solver's nets share them
        self.kept: dict[object, object] = {}  # what the engine only points to
        self._live: dict[Mirror, None] = {}
        self._lock = threading.RLock()
        self._process = os.getpid()
        self._is_running = False
        self._has_lent = False

    def is_inherited(self) -> bool:
        return os.getpid() != self._process

    def lock(self) -> threading.RLock:
        if self.is_inherited():
            raise _native.Error("a forked process cannot use the nets of its parent; it can make its own")
        return self._lock

    def shape(self, mirror: Mirror) -> Shape:
        with self.lock():
            return mirror.shape if mirror in self._live else mirror.device_shape()

    def look(self, mirror: Mirror, shape: Shape) -> Array:
        with self.lock():
            if mirror in self._live and mirror.may_have_changed():
                mirror.resize(shape)
            else:
                mirror.download(shape)
                mirror.was_seen = True
                self._live[mirror] = None
            return mirror.memory.view(shape)

    def lend(self, mirror: Mirror, shape: Shape) -> tuple[DeviceTensor, int]:
        """Return the tensor on the device, and its address."""
        with self.lock():
            if mirror.is_of_weights:  # they could then change unnoticed, and no pass could be repeated
                for net in self.nets:
                    net.keep_everything()
            if mirror in self._live or not mirror.is_lent:
                self.look(mirror, shape)
                mirror.is_lent = self._has_lent = True
                mirror.upload()
                if not mirror.memory.is_watched():
                    del self._live[mirror]
            return mirror.lend(shape)

    def share(self, mirror: Mirror, memory: Memory) -> None:
        """Make the mirror one with those of other jobs that have this memory."""
        with self.lock():
            mirror.memory.sharers.discard(mirror)
            mirror.memory, mirror.shape = memory, mirror.device_shape()
            memory.sharers.add(mirror)
            self._live[mirror] = None

    def run(
        self,
        function: Callable[..., _errors.Result],
        *arguments: Any,
        sets_weights: bool = False,
        is_pass: bool = False,
        continues: _native.Net | None = None,
    ) -> _errors.Result:
        """Call into the engine. `continues` is a net that is in the middle of an iteration, of which this is a part."""
        with self.lock():
            if self._is_running:
                raise _native.Error("this net is in the middle of a pass, and cannot be run from one of its layers")
            try:
                self._is_running = True
                if self._has_lent:
                    self.nets[0].wait_for_device()
                # A pass may change the running statistics that another net has used.
                if sets_weights or is_pass or any(mirror.is_of_weights for mirror in self._live):
                    for net in self.nets:
                        if net is not continues:
                            net.remember_weights()
                for mirror in self._live:
                    mirror.upload()
                return self._run_and_download(function, arguments, sets_weights)
            finally:
                self._is_running = False

    def _run_and_download(
        self, function: Callable[..., _errors.Result], arguments: tuple[Any, ...], sets_weights: bool
    ) -> _errors.Result:
        try:
            return _errors.call(function, *arguments)
        finally:
            # Should Ctrl-C strike here, a stale mirror must not stay live, or it would undo the pass.
            stale, self._live = self._live, {}
            for mirror in stale:
                if not mirror.memory.is_watched():
                    mirror.forget()
                    continue
                if sets_weights or not mirror.is_steady:
                    mirror.download(mirror.device_shape())
                self._live[mirror] = None


class NetBlob(Blob):
    """A blob of a net. The tops of a Split have the data of its bottom, and diffs of their own."""

    def __init__(self, job: Job, data: Mirror, diff: Mirror) -> None:
        self._job, self._data, self._diff = job, data, diff

    @property
    def shape(self) -> Shape:
        return self._job.shape(self._data)

    def _view(self, of_diff: bool) -> Array:
        return self._job.look(self._diff if of_diff else self._data, self.shape)

    def _lend(self, of_diff: bool) -> tuple[DeviceTensor, int]:
        return self._job.lend(self._diff if of_diff else self._data, self.shape)

    def _reshape(self, shape: Shape) -> None:
        with self._job.lock():
            self._job.look(self._data, self.shape)
            self._data.resize(shape)


class WeightBlob(NetBlob):
    """A blob of a layer. Layers that share it may give it different shapes."""

    def __init__(self, job: Job, data: Mirror, diff: Mirror, shape: Shape) -> None:
        super().__init__(job, data, diff)
        self._shape = shape

    @property
    def shape(self) -> Shape:
        return self._shape

    def _reshape(self, shape: Shape) -> None:
        if math.prod(shape) != self.count:
            raise _native.Error(f"weights of {self._shape} cannot become {shape}: the net's file decides their size")
        self._shape = shape

    def share_data(self, other: "WeightBlob") -> None:
        if self._data is other._data:
            return
        view = other.data  # keeps it live until it is shared
        other._data.memory.sharers.add(other._data)
        self._job.share(self._data, other._data.memory)
        del view
