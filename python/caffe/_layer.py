"""Layers that are written in Python, and the adapter through which the engine calls them."""

import enum
import functools
import importlib
import threading
from collections.abc import Sequence
from typing import Any, SupportsIndex

import numpy as np

import caffe.proto.caffe_pb2 as caffe_pb2
from caffe import _native, _ranks
from caffe._blob import Array, Blob, BlobVec, CopiedBlob, RawBlobVec, Shape
from caffe._mirrors import WeightBlob
from caffe._native import Role


class _NamedPhase(enum.IntEnum):
    """A phase that prints as its name."""

    TRAIN = caffe_pb2.TRAIN
    TEST = caffe_pb2.TEST

    def __str__(self) -> str:
        return self.name


class Layer:
    """A layer of a net. Derive from it to write one, and name the class in a `python_param`."""

    type = "Python"
    blobs: BlobVec
    param_str: str
    phase: int

    def __init__(self, definition: Any = None) -> None:
        self.blobs = BlobVec()

    @functools.cached_property
    def param_str_(self) -> str:
        """The Faster R-CNN fork's name for `param_str`. Its layers also expect `str(self.phase)` to be a name."""
        self.phase = _NamedPhase(self.phase)
        return self.param_str

    def setup(self, bottom: RawBlobVec, top: RawBlobVec) -> None:
        """Run once, as the net is built. It may call `self.blobs.add_blob`."""

    def reshape(self, bottom: RawBlobVec, top: RawBlobVec) -> None:
        """Give the tops their shapes. It runs after `setup`, and before every `forward`."""

    def forward(self, bottom: RawBlobVec, top: RawBlobVec) -> None:
        raise NotImplementedError(f"{self.__class__.__name__} has no forward method")

    def backward(self, top: RawBlobVec, propagate_down: Sequence[bool], bottom: RawBlobVec) -> None:
        raise NotImplementedError(
            f"a gradient has to pass through {self.__class__.__name__}, which has no backward method; "
            "write one, or stop the gradient with propagate_down: false"
        )


class _PassBlob(Blob):
    """A blob in the host's memory that the engine fills before a call, and reads after it."""

    def __init__(self, blobs: _native.Pass, role: Role, index: int) -> None:
        self._pass, self._role, self._index = blobs, role, index

    @property
    def shape(self) -> Shape:
        return tuple(self._pass.shape(self._role, self._index))

    def _view(self, of_diff: bool) -> Array:
        return self._pass.view(self._role, self._index, of_diff).reshape(self.shape)

    def _reshape(self, shape: Shape) -> None:
        self._pass.reshape(self._role, self._index, shape)

    def __reduce__(self) -> tuple[Any, ...]:
        return CopiedBlob, (self.data.copy(), self.diff.copy())


class _LayerWeights(Blob):
    """Within the layer's methods this is the pass's copy, and elsewhere the net's blob."""

    def __init__(self, adapter: "Adapter", copy: _PassBlob) -> None:
        self._adapter = adapter
        self.copy = copy
        self.in_net: WeightBlob | None = None

    def _target(self) -> Blob:
        if self.in_net is None or self._adapter.caller == threading.get_ident() or self.in_net._job.is_inherited():
            return self.copy
        return self.in_net

    @property
    def shape(self) -> Shape:
        return self._target().shape

    def _view(self, of_diff: bool) -> Array:
        return self._target()._view(of_diff)

    def _reshape(self, shape: Shape) -> None:
        self._target()._reshape(shape)

    def __reduce__(self) -> tuple[Any, ...]:
        # A pool pickles in a thread of its own, which must not wait for the net while the layer waits for the pool.
        return self.copy.__reduce__()


class _LayerBlobs(BlobVec):
    def __init__(self, adapter: "Adapter") -> None:
        self._adapter = adapter

    def add_blob(self, *dims: SupportsIndex) -> None:
        self.append(self._adapter.add_weights(dims))

    def __reduce__(self) -> tuple[Any, ...]:
        return BlobVec, (list(self),)


class Adapter:
    """Makes a layer's object, and calls its methods for python/native/layer.cpp."""

    def __init__(self, serialized: bytes, blobs: _native.Pass) -> None:
        definition = caffe_pb2.LayerParameter.FromString(serialized)
        settings = definition.python_param
        self.caller: int | None = None  # the thread that is in one of the layer's methods
        self.weights: list[_LayerWeights] = []
        self._pass = blobs
        self._is_set_up = False
        self._bottom = RawBlobVec(_PassBlob(blobs, Role.BOTTOM, i) for i in range(len(definition.bottom)))
        self._top = RawBlobVec(_PassBlob(blobs, Role.TOP, i) for i in range(len(definition.top)))
        # In place, the layer sees one blob, where the engine has two.
        self._in_place = []
        for i, (bottom, top) in enumerate(zip(definition.bottom, definition.top)):
            if bottom == top:
                self._in_place.append((self._bottom[i], self._top[i]))
                self._top[i] = self._bottom[i]

        self.layer: Layer = getattr(importlib.import_module(settings.module), settings.layer)(definition)
        self.layer.blobs = _LayerBlobs(self)
        self.layer.param_str = settings.param_str
        self.layer.phase = definition.phase

    def add_weights(self, dims: Sequence[SupportsIndex]) -> Blob:
        if self._is_set_up:
            raise _native.Error("only the setup method of a Python layer can add a blob")
        self._pass.add_param()
        self.weights.append(_LayerWeights(self, _PassBlob(self._pass, Role.PARAM, len(self.weights))))
        self.weights[-1].reshape(*dims)
        return self.weights[-1]

    def call(self, method: str) -> None:
        try:
            self.caller = threading.get_ident()
            getattr(self, "_" + method)()
        finally:
            self.caller = None

    def _setup(self) -> None:
        rank, ranks = self._pass.ranks()
        if ranks > 1:
            _ranks.set_solver_rank(rank)
            _ranks.set_solver_count(ranks)
        self.layer.setup(self._bottom, self._top)
        self._is_set_up = True

    def _reshape(self) -> None:
        self.layer.reshape(self._bottom, self._top)
        for blob, top in self._in_place:
            top.reshape(*blob.shape)

    def _forward(self) -> None:
        before = [weights.data.tobytes() for weights in self.weights]
        self.layer.forward(self._bottom, self._top)
        if before != [weights.data.tobytes() for weights in self.weights]:
            raise _native.Error("the forward method of a Python layer cannot change the data of self.blobs")
        for blob, top in self._in_place:
            top.reshape(*blob.shape)
            np.copyto(top.data, blob.data)

    def _backward(self) -> None:
        for blob, top in self._in_place:
            blob.reshape(*top.shape)
            np.copyto(blob.data, top.data)
            np.copyto(blob.diff, top.diff)
        self.layer.backward(self._top, [self._pass.propagate_down(i) for i in range(len(self._bottom))], self._bottom)
