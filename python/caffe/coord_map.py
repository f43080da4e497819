"""Where the pixels of one top of a NetSpec lie in another, and the Crop layer that aligns the two."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from caffe.net_spec import Function, Top, layers

# The types that leave each pixel where it is.
PASS_THROUGH_LAYERS = [
    *("AbsVal", "BatchNorm", "Bias", "BNLL", "Concat", "Dropout", "Eltwise", "ELU", "Exp", "Log", "LRN", "MVN"),
    *("Power", "PReLU", "ReLU", "Scale", "Sigmoid", "Softmax", "Split", "TanH", "Threshold"),
]


class CoordMap(NamedTuple):
    """Takes x to scale * x + shift, on the axes after `axis`. None stands for any axis."""

    axis: int | None
    scale: NDArray[np.float64]
    shift: NDArray[np.float64]

    def then(self, other: "CoordMap") -> "CoordMap":
        if None not in (self.axis, other.axis) and self.axis != other.axis:
            raise RuntimeError(f"the layers disagree on the channel axis, which is {self.axis} or {other.axis}")
        axis = other.axis if self.axis is None else self.axis
        scale, shift = np.broadcast_arrays(other.scale * self.scale, other.scale * self.shift + other.shift)
        return CoordMap(axis, scale.copy(), shift.copy())

    def inverse(self) -> "CoordMap":
        return CoordMap(self.axis, 1 / self.scale, -self.shift / self.scale)


_IDENTITY = CoordMap(None, np.ones(1), np.zeros(1))


def _per_axis(fields: Mapping[str, Any], name: str, fallback: int) -> NDArray[np.float64]:
    stem = name.removesuffix("_size")
    pair = [fields.get(f"{stem}_{axis}", fallback) for axis in "hw"]
    is_split = f"{stem}_h" in fields or f"{stem}_w" in fields
    return np.array(pair if is_split else fields.get(name, fallback), np.float64, ndmin=1)


def _to_bottom(fn: Function) -> CoordMap | None:
    """From the layer's tops to its bottoms. None if its pixels have no place there."""
    fields = dict(fn.params)
    for block in ("convolution_param", "pooling_param", "crop_param"):
        fields.update(fn.params.get(block, {}))
    if fn.type_name in ("Convolution", "Deconvolution", "Im2col", "Pooling") and not fields.get("global_pooling"):
        centre = _per_axis(fields, "dilation", 1) * (_per_axis(fields, "kernel_size", 1) - 1) / 2
        window = CoordMap(fields.get("axis", 1), _per_axis(fields, "stride", 1), centre - _per_axis(fields, "pad", 0))
        return window.inverse() if fn.type_name == "Deconvolution" else window
    if fn.type_name == "Crop":
        return CoordMap(fields.get("axis", 2) - 1, np.ones(1), _per_axis(fields, "offset", 0))
    is_elementwise = fn.type_name in PASS_THROUGH_LAYERS and (fn.type_name != "Concat" or not _joins_pixels(fn))
    return _IDENTITY if is_elementwise else None


def _joins_pixels(concat: Function) -> bool:
    return {**concat.params, **concat.params.get("concat_param", {})}.get("axis", 1) not in (0, 1)


def _ancestors(top: Top) -> Iterator[tuple[Top, CoordMap]]:
    """Yield the top and those that it is computed from, each with the map that leads there."""
    waiting, seen = [(top, _IDENTITY)], {top}
    while waiting:
        top, so_far = waiting.pop()
        yield top, so_far
        if (step := _to_bottom(top.fn)) is None:
            continue
        # A Crop's second bottom gives only the size.
        for bottom in top.fn.inputs[:1] if top.fn.type_name == "Crop" else top.fn.inputs:
            if bottom not in seen:
                seen.add(bottom)
                waiting.append((bottom, so_far.then(step)))


def coord_map_from_to(top_from: Top, top_to: Top) -> CoordMap:
    """Return the axis, the scale and the shift that take a place in one top to that in the other."""
    reached = dict(_ancestors(top_from))
    for common, from_other in _ancestors(top_to):
        if common in reached:
            return reached[common].then(from_other.inverse())
    raise RuntimeError("the two tops are not connected by layers that keep the places of pixels")


def crop(top_from: Top, top_to: Top) -> Any:
    """Return the top of a Crop layer that cuts the first to the size and place of the second."""
    axis, scale, shift = coord_map_from_to(top_from, top_to)
    # Scripts expect these as AssertionErrors.
    if not np.allclose(scale, 1):
        raise AssertionError(f"a crop cannot align tops whose scales differ by {scale}")
    if (shift > 1e-9).any() or not np.allclose(shift, np.round(shift)):
        raise AssertionError(f"a crop needs whole offsets that are not negative, but these would be {-shift}")
    offsets = np.round(-shift).astype(int).tolist()
    return layers.Crop(top_from, top_to, crop_param={"axis": 2 if axis is None else axis + 1, "offset": offsets})
