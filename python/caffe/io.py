"""Images, preprocessing, and arrays as protobuf messages. An image is height x width x channels."""

from collections.abc import Iterable, Mapping, Sequence
from typing import IO, Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

import caffe.proto.caffe_pb2 as caffe_pb2
from caffe._blob import Array
from caffe._settings import FilePath

AnyArray: TypeAlias = NDArray[Any]

_LUMINANCE = np.array([0.2125, 0.7154, 0.0721], np.float32)


def blobproto_to_array(blob: caffe_pb2.BlobProto, return_diff: bool = False) -> AnyArray:
    values = np.array((blob.double_diff or blob.diff) if return_diff else (blob.double_data or blob.data))
    if any(blob.HasField(axis) for axis in ("num", "channels", "height", "width")):
        return values.reshape(blob.num, blob.channels, blob.height, blob.width)
    return values.reshape(tuple(blob.shape.dim))


def array_to_blobproto(arr: ArrayLike, diff: ArrayLike | None = None) -> caffe_pb2.BlobProto:
    blob = caffe_pb2.BlobProto(data=np.asarray(arr, float).ravel().tolist())
    blob.shape.dim.extend(np.shape(arr))
    if diff is not None:
        blob.diff.extend(np.asarray(diff, float).ravel().tolist())
    return blob


def arraylist_to_blobprotovector_str(arraylist: Iterable[ArrayLike]) -> bytes:
    return bytes(caffe_pb2.BlobProtoVector(blobs=map(array_to_blobproto, arraylist)).SerializeToString())


def blobprotovector_str_to_arraylist(serialized: bytes) -> list[AnyArray]:
    return [blobproto_to_array(blob) for blob in caffe_pb2.BlobProtoVector.FromString(serialized).blobs]


def array_to_datum(arr: AnyArray, label: int | None = None) -> caffe_pb2.Datum:
    """Take channels x height x width. A uint8 array is stored as bytes, and any other as floats."""
    if arr.ndim != 3:
        raise ValueError(f"a Datum holds channels x height x width, but the array is {arr.shape}")
    datum = caffe_pb2.Datum(channels=arr.shape[0], height=arr.shape[1], width=arr.shape[2], label=label)
    if arr.dtype == np.uint8:
        datum.data = arr.tobytes()
    else:
        datum.float_data.extend(arr.astype(float).ravel().tolist())
    return datum


def datum_to_array(datum: caffe_pb2.Datum) -> AnyArray:
    if datum.encoded:
        raise ValueError("this Datum holds an image file; decode it with load_image(io.BytesIO(datum.data))")
    values = np.frombuffer(datum.data, np.uint8).copy() if datum.data else np.array(datum.float_data, float)
    return values.reshape(datum.channels, datum.height, datum.width)


def load_image(filename: FilePath | IO[bytes], color: bool = True) -> Array:
    """Return RGB, or without `color` one channel, in [0, 1]. Alpha is dropped."""
    from PIL import Image  # only this needs Pillow

    with Image.open(filename) as file:
        if file.mode == "F":
            image = np.array(file, np.float32)
        elif file.mode.startswith("I"):
            image = np.array(file, np.float32) / np.float32(65535)
        else:
            image = np.array(file.convert("L" if file.mode in ("1", "L", "LA") else "RGB"), np.float32) / np.float32(
                255
            )
    if image.ndim == 2:
        return np.repeat(image[:, :, np.newaxis], 3 if color else 1, axis=2)
    return image if color else (image @ _LUMINANCE)[:, :, np.newaxis]


def _cubic(distance: AnyArray) -> AnyArray:
    """The Catmull-Rom kernel."""
    d = np.abs(distance)
    return np.where(d <= 1, (1.5 * d - 2.5) * d * d + 1, ((2.5 - 0.5 * d) * d - 4) * d + 2)


def _resize_rows(image: AnyArray, rows: int, order: int, keeps_corners: bool) -> AnyArray:
    last = len(image) - 1
    places = np.linspace(0, last, rows) if keeps_corners else (np.arange(rows) + 0.5) * len(image) / rows - 0.5
    if order == 0:
        return np.asarray(image[np.clip(np.floor(places + 0.5).astype(int), 0, last)])
    resized = np.zeros((rows, *image.shape[1:]), np.float32)
    for offset in (0, 1) if order == 1 else (-1, 0, 1, 2):
        taps = np.floor(places).astype(int) + offset
        weights = 1 - np.abs(places - taps) if order == 1 else _cubic(places - taps)
        resized += weights.astype(np.float32)[:, np.newaxis, np.newaxis] * image[np.clip(taps, 0, last)]
    return resized


def resize_image(im: ArrayLike, new_dims: Sequence[int], interp_order: int = 1) -> Array:
    """Resize by the nearest pixel (order 0), bilinearly (1) or bicubically (3), without smoothing.

    As in Caffe, an image of 1 or 3 channels keeps its outer edges in place, and any other its corner pixels.
    """
    image = np.asarray(im, np.float32)
    if image.ndim != 3 or image.size == 0:
        raise ValueError(f"an image is height x width x channels, but the array is {image.shape}")
    if interp_order not in (0, 1, 3):
        raise ValueError(f"interp_order must be 0, 1 or 3, not {interp_order}")
    resized = image
    for size in new_dims[0], new_dims[1]:
        resized = _resize_rows(resized, int(size), interp_order, image.shape[2] not in (1, 3)).swapaxes(0, 1)
    return np.ascontiguousarray(np.clip(resized, image.min(), image.max()))


def oversample(images: Iterable[ArrayLike], crop_dims: Sequence[int]) -> Array:
    """Return ten crops of each image: the four corners and the centre, and then their mirror images."""
    height, width = int(crop_dims[0]), int(crop_dims[1])
    crops = []
    for image in map(np.asarray, images):
        down, right = image.shape[0] - height, image.shape[1] - width
        if down < 0 or right < 0:
            raise ValueError(f"an image of {image.shape[:2]} has no crop of {(height, width)}")
        corners = [(0, 0), (0, right), (down, 0), (down, right), (down // 2, right // 2)]
        five = [image[top : top + height, left : left + width] for top, left in corners]
        crops += five + [crop[:, ::-1] for crop in five]
    return np.array(crops, np.float32)


class Transformer:
    """Turns images into a net's inputs and back. `inputs` gives the shape of each input blob by name."""

    def __init__(self, inputs: Mapping[str, Sequence[int]]) -> None:
        self.inputs = inputs
        self.transpose: dict[str, Sequence[int]] = {}
        self.channel_swap: dict[str, Sequence[int]] = {}
        self.raw_scale: dict[str, float] = {}
        self.mean: dict[str, AnyArray] = {}
        self.input_scale: dict[str, float] = {}

    def _shape(self, name: str) -> tuple[int, ...]:
        if name not in self.inputs:
            raise ValueError(f"{name!r} is not among the inputs, {list(self.inputs)}")
        return tuple(self.inputs[name])

    def set_transpose(self, in_: str, order: Sequence[int]) -> None:
        """Reorder the image's axes. (2, 0, 1) puts the channels first."""
        if sorted(order) != list(range(len(self._shape(in_)) - 1)):
            raise ValueError(f"{order} is no order of the {len(self._shape(in_)) - 1} axes of a record of {in_!r}")
        self.transpose[in_] = order

    def set_channel_swap(self, in_: str, order: Sequence[int]) -> None:
        """Reorder the channels. (2, 1, 0) turns RGB into BGR."""
        if len(order) != self._shape(in_)[1]:
            raise ValueError(f"{order} is no order of the {self._shape(in_)[1]} channels of {in_!r}")
        self.channel_swap[in_] = order

    def set_raw_scale(self, in_: str, scale: float) -> None:
        """Multiply before the mean is subtracted."""
        self._shape(in_)
        self.raw_scale[in_] = scale

    def set_input_scale(self, in_: str, scale: float) -> None:
        """Multiply after the mean is subtracted."""
        self._shape(in_)
        self.input_scale[in_] = scale

    def set_mean(self, in_: str, mean: ArrayLike) -> None:
        """Take a value for each channel, or an array of channels x height x width, which is resized to fit."""
        record, values = self._shape(in_)[1:], np.asarray(mean)
        values = values[:, np.newaxis, np.newaxis] if values.ndim == 1 else np.array(values, ndmin=3)
        if values.ndim != 3 or len(values) != record[0]:
            raise ValueError(f"a mean of {np.shape(mean)} does not fit {in_!r}, whose records are {record}")
        if np.ndim(mean) > 1 and values.shape != record:
            values = resize_image(values.transpose(1, 2, 0), record[1:]).transpose(2, 0, 1)
        self.mean[in_] = values

    def preprocess(self, in_: str, data: ArrayLike) -> Array:
        """Resize, transpose, swap the channels, scale, subtract the mean and scale again, as far as those are set."""
        size, image = self._shape(in_)[2:], np.array(data, np.float32)
        if image.shape[:2] != size:
            image = resize_image(image, size)
        if in_ in self.transpose:
            image = image.transpose(self.transpose[in_])
        if in_ in self.channel_swap:
            image = image[list(self.channel_swap[in_])]
        image *= self.raw_scale.get(in_, 1)
        image -= self.mean.get(in_, 0)
        image *= self.input_scale.get(in_, 1)
        return image

    def deprocess(self, in_: str, data: ArrayLike) -> Array:
        """Undo `preprocess`, but for the resizing."""
        image = np.array(data, np.float32)
        if image.ndim == len(self._shape(in_)) and len(image) == 1:
            image = image[0]
        image /= self.input_scale.get(in_, 1)
        image += self.mean.get(in_, 0)
        image /= self.raw_scale.get(in_, 1)
        if in_ in self.channel_swap:
            image = image[np.argsort(self.channel_swap[in_])]
        return image.transpose(np.argsort(self.transpose[in_]).tolist()) if in_ in self.transpose else image
