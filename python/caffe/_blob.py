"""What all blobs have in common, whether they belong to a net or to a Python layer."""

import math
import operator
from abc import ABC, abstractmethod
from typing import Any, Protocol, SupportsIndex, TypeAlias, cast

import numpy as np
from numpy.typing import NDArray

from caffe import _native

Array: TypeAlias = NDArray[np.float32]
Shape: TypeAlias = tuple[int, ...]

_MOST_ELEMENTS = 2**31 - 1
_DLPACK_CUDA = 2


class DeviceTensor(Protocol):
    """What the `from_dlpack` of PyTorch, CuPy or NumPy takes."""

    def __dlpack__(self, **options: Any) -> Any: ...

    def __dlpack_device__(self) -> tuple[int, int]: ...


class Blob(ABC):
    """A float32 tensor and its gradient. `data` and `diff` are views: write into them, as in `data[...] = x`."""

    @property
    @abstractmethod
    def shape(self) -> Shape: ...

    @abstractmethod
    def _view(self, of_diff: bool) -> Array: ...

    @abstractmethod
    def _reshape(self, shape: Shape) -> None: ...

    @property
    def data(self) -> Array:
        return self._view(of_diff=False)

    @property
    def diff(self) -> Array:
        return self._view(of_diff=True)

    def _lend(self, of_diff: bool) -> tuple[DeviceTensor, int]:
        view = self._view(of_diff)
        return cast(DeviceTensor, view), view.ctypes.data

    @property
    def device_data(self) -> DeviceTensor:
        """The data where the net has it, for another library's `from_dlpack`. The blob itself serves too."""
        return self._lend(of_diff=False)[0]

    @property
    def device_diff(self) -> DeviceTensor:
        return self._lend(of_diff=True)[0]

    def __dlpack__(self, **options: Any) -> Any:
        # No pass is under way, so the reader's stream has nothing to wait for.
        return self.device_data.__dlpack__(**{**options, "stream": None})

    def __dlpack_device__(self) -> tuple[int, int]:
        return self.device_data.__dlpack_device__()

    @property
    def _gpu_data_ptr(self) -> int:
        return self._address_on_gpu(of_diff=False)

    @property
    def _gpu_diff_ptr(self) -> int:
        return self._address_on_gpu(of_diff=True)

    def _address_on_gpu(self, of_diff: bool) -> int:
        tensor, address = self._lend(of_diff)
        if tensor.__dlpack_device__()[0] != _DLPACK_CUDA:
            raise _native.Error("this blob is in the host's memory, as those of a Python layer always are")
        return address

    def reshape(self, *dims: SupportsIndex, **keywords: Any) -> None:
        """Keep the values if the blob has ever held that many. Otherwise start as zeros, in new memory."""
        if keywords:
            raise _native.Error("Blob.reshape takes the sizes by position, as in reshape(1, 3, 224, 224)")
        shape = tuple(map(operator.index, dims))
        if min(shape, default=0) < 0 or math.prod(shape) > _MOST_ELEMENTS:
            raise _native.Error(f"a blob cannot be {shape}: no size is negative, and {_MOST_ELEMENTS} elements at most")
        self._reshape(shape)

    @property
    def count(self) -> int:
        return math.prod(self.shape)

    @property
    def num(self) -> int:
        return self._image_axis(0)

    @property
    def channels(self) -> int:
        return self._image_axis(1)

    @property
    def height(self) -> int:
        return self._image_axis(2)

    @property
    def width(self) -> int:
        return self._image_axis(3)

    def _image_axis(self, axis: int) -> int:
        return (*self.shape, 1, 1, 1, 1)[axis]

    def __repr__(self) -> str:
        return f"<caffe Blob of shape {self.shape}>"


class CopiedBlob(Blob):
    """What pickling leaves of a Python layer's blob."""

    def __init__(self, data: Array, diff: Array) -> None:
        self._arrays = [data, diff]

    @property
    def shape(self) -> Shape:
        return self._arrays[0].shape

    def _view(self, of_diff: bool) -> Array:
        return self._arrays[of_diff]

    def _reshape(self, shape: Shape) -> None:
        raise _native.Error("a pickled blob cannot be reshaped")


class BlobVec(list[Blob]):
    """The weights of a layer."""

    def add_blob(self, *dims: SupportsIndex) -> None:
        raise _native.Error("only the setup method of a Python layer can add a blob")


class RawBlobVec(list[Blob]):
    """The bottoms or the tops of a Python layer."""
