"""Writes nets in Python.

n = NetSpec()
n.data = layers.Input(shape=dict(dim=[1, 3, 8, 8]))
n.pool = layers.Pooling(n.data, pool=params.Pooling.MAX, kernel_size=2)
print(n.to_proto())
"""

from collections import Counter, OrderedDict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

import caffe.proto.caffe_pb2 as caffe_pb2

# By layer type, the field that holds its settings: "Pooling" has "pooling_param".
_BLOCKS = {
    field.message_type.name.removesuffix("Parameter"): field.name
    for field in caffe_pb2.LayerParameter.DESCRIPTOR.fields
    if field.name.endswith("_param") and field.message_type is not None
}


def assign_proto(proto: Any, name: str, val: Any) -> None:
    """Set a field. A dict stands for a message, and a single value for a list of one."""
    field = getattr(proto, name)
    if hasattr(field, "extend"):
        for item in val if isinstance(val, list | tuple | range | np.ndarray) else [val]:
            if isinstance(item, Mapping):
                _assign_all(field.add(), item)
            else:
                field.append(item)
    elif isinstance(val, Mapping):
        _assign_all(field, val)
    else:
        setattr(proto, name, val)


def _assign_all(message: Any, values: Mapping[str, Any]) -> None:
    for name, value in values.items():
        assign_proto(message, name, value)


class Top:
    """Top number `n` of the layer `fn`."""

    def __init__(self, fn: "Function", n: int) -> None:
        self.fn, self.n = fn, n

    def to_proto(self) -> caffe_pb2.NetParameter:
        """Return the net of all layers that this needs."""
        return to_proto(self)


class Function:
    """A layer: its type, its bottoms, and its keywords."""

    def __init__(self, type_name: str, inputs: Sequence[Top], params: Mapping[str, Any]) -> None:
        for index, bottom in enumerate(inputs):
            if not isinstance(bottom, Top):
                raise TypeError(f"{type_name} input {index} is not a Top (type is {type(bottom)})")
        self.type_name, self.inputs, self.params = type_name, inputs, dict(params)
        self.ntop = self.params.pop("ntop", 1)
        self.in_place = self.params.pop("in_place", False)
        self.tops = tuple(Top(self, n) for n in range(self.ntop))


class _Writer:
    """Adds each layer after those that it needs, and numbers the ones that have no name."""

    def __init__(self, names: Mapping[Top | Function, str]) -> None:
        self.net = caffe_pb2.NetParameter()
        self._names = dict(names)
        self._counts: Counter[str] = Counter()
        self._written: dict[Function, Any] = {}

    def add(self, ends: Iterable[Top | Function]) -> caffe_pb2.NetParameter:
        # Not recursive, since a net may be deeper than Python's stack.
        waiting = [end.fn if isinstance(end, Top) else end for end in ends][::-1]
        while waiting:
            fn = waiting.pop()
            if needed := [bottom.fn for bottom in fn.inputs if bottom.fn not in self._written]:
                waiting += [fn, *reversed(needed)]
            elif fn not in self._written:
                self._write(fn)
        return self.net

    def _name(self, item: Top | Function, type_name: str) -> str:
        if item not in self._names:
            self._counts[type_name] += 1
            self._names[item] = f"{type_name}{self._counts[type_name]}"
        return self._names[item]

    def _write(self, fn: Function) -> None:
        layer = self._written[fn] = self.net.layer.add(type=fn.type_name)
        layer.bottom.extend(self._written[bottom.fn].top[bottom.n] for bottom in fn.inputs)
        layer.top.extend(layer.bottom if fn.in_place else [self._name(top, fn.type_name) for top in fn.tops])
        layer.name = self._name(fn.tops[0] if fn.tops else fn, fn.type_name)
        block = getattr(layer, _BLOCKS[fn.type_name]) if fn.type_name in _BLOCKS else None
        for name, value in fn.params.items():
            is_own = block is not None and name in block.DESCRIPTOR.fields_by_name
            assign_proto(block if is_own else layer, name, value)


def to_proto(*tops: Top) -> caffe_pb2.NetParameter:
    """Return the net of all layers that the tops need."""
    return _Writer({}).add(tops)


class NetSpec:
    """Names tops, as attributes or as items. A layer has the name of its first top."""

    tops: OrderedDict[str, Any]

    def __init__(self) -> None:
        self.__dict__["tops"] = OrderedDict()

    def __getattr__(self, name: str) -> Any:
        try:
            return self.__dict__["tops"][name]
        except KeyError:
            raise AttributeError(f"this NetSpec has no top {name!r}") from None

    def __setattr__(self, name: str, top: Top | Function) -> None:
        self.tops[name] = top

    def __getitem__(self, name: str) -> Any:
        return self.tops[name]

    def __setitem__(self, name: str, top: Top | Function) -> None:
        self.tops[name] = top

    def __delitem__(self, name: str) -> None:
        del self.tops[name]

    def __contains__(self, name: str) -> bool:
        return name in self.tops

    def keys(self) -> list[str]:
        return list(self.tops)

    def to_proto(self) -> caffe_pb2.NetParameter:
        for name, top in self.tops.items():
            if not isinstance(top, Top | Function):
                raise TypeError(f"{name!r} must be one top of a layer, but is a {type(top).__name__}")
        return _Writer({top: name for name, top in self.tops.items()}).add(self.tops.values())


class Layers:
    """Each attribute is a layer type. Calling it gives its top, a tuple of `ntop` tops, or with none the layer."""

    def __getattr__(self, type_name: str) -> Callable[..., Any]:
        if type_name.startswith("_"):
            raise AttributeError(type_name)

        def make(*bottoms: Top, **fields: Any) -> Any:
            fn = Function(type_name, bottoms, fields)
            return fn if fn.ntop == 0 else fn.tops[0] if fn.ntop == 1 else fn.tops

        return make


class Parameters:
    """Each attribute holds the enums of a layer type, as in `params.Pooling.MAX`."""

    def __getattr__(self, type_name: str) -> Any:
        return getattr(caffe_pb2, type_name + "Parameter")


layers = Layers()
params = Parameters()
