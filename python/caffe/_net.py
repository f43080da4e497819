"""A net that a script runs pass by pass."""

import os
import shutil
import subprocess
import warnings
from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias, overload

import numpy as np
from numpy.typing import ArrayLike

from caffe import _errors, _native, _settings
from caffe._blob import Array, Blob, BlobVec
from caffe._layer import Layer
from caffe._mirrors import Job
from caffe._ranks import NCCL
from caffe._settings import FilePath
from caffe._structure import Node, Structure

Hook: TypeAlias = Callable[[int], object]
Arrays: TypeAlias = dict[str, Array]


class Net:
    """`Net(file, phase, level=0, stages=None, weights=None)`, or `Net(file, weights, phase)`.

    It runs on the device that was chosen when it was made.
    """

    blobs: OrderedDict[str, Blob]
    params: OrderedDict[str, BlobVec]
    layers: list[Layer]
    layer_dict: OrderedDict[str, Layer]
    top_names: OrderedDict[str, list[str]]
    bottom_names: OrderedDict[str, list[str]]
    blob_loss_weights: OrderedDict[str, float]
    inputs: list[str]
    outputs: list[str]

    @overload
    def __init__(
        self,
        network_file: FilePath,
        phase: int,
        level: int = 0,
        stages: Sequence[str] | None = None,
        weights: FilePath | None = None,
        *,
        precision: str | None = None,
        memory_budget: int | str | None = None,
    ) -> None: ...

    @overload
    def __init__(
        self,
        network_file: FilePath,
        weights: FilePath,
        phase: int,
        /,
        *,
        precision: str | None = None,
        memory_budget: int | str | None = None,
    ) -> None: ...

    def __init__(self, network_file: FilePath, *arguments: Any, **keywords: Any) -> None:
        if arguments and isinstance(arguments[0], str | os.PathLike):
            self._open(network_file, *arguments[1:], weights=arguments[0], **keywords)  # type: ignore[misc]
        else:
            self._open(network_file, *arguments, **keywords)

    def _open(
        self,
        file: FilePath,
        phase: int,
        level: int = 0,
        stages: Sequence[str] | None = None,
        weights: FilePath | None = None,
        *,
        precision: str | None = None,
        memory_budget: int | str | None = None,
    ) -> None:
        options = _settings.job_options(precision, memory_budget, _settings.next_seed(), level, stages)
        native = _errors.call(_native.open_net, file, _settings.is_training(phase), weights, options)
        self._adopt(native, Job(_settings.chosen_gpu()))

    def _adopt(self, native: _native.Net, job: Job) -> None:
        self._native, self._job = native, job
        job.nets.append(native)
        self._structure = structure = Structure(native, job)
        self._hooks: dict[str, list[Hook]] = {}
        nodes, names = structure.nodes, structure.blob_names
        self._layer_names = [node.name for node in nodes]
        self._blob_names, self._blobs, self._blob_loss_weights = names, structure.blobs, structure.loss_weights
        self._inputs, self._outputs = structure.inputs(), structure.outputs()

        self.layers = [self._make_layer(node) for node in nodes]
        self.blobs = OrderedDict(zip(names, structure.blobs))
        self.params = OrderedDict((node.name, layer.blobs) for node, layer in zip(nodes, self.layers) if node.weights)
        self.layer_dict = OrderedDict(zip(self._layer_names, self.layers))
        self.top_names = OrderedDict((node.name, [names[top] for top in node.tops]) for node in nodes)
        self.bottom_names = OrderedDict((node.name, [names[bottom] for bottom in node.bottoms]) for node in nodes)
        self.blob_loss_weights = OrderedDict(zip(names, structure.loss_weights))
        self.inputs = [names[blob] for blob in self._inputs]
        self.outputs = [names[blob] for blob in self._outputs]

    def _make_layer(self, node: Node) -> Layer:
        adapter = None if node.native is None else self._native.take_adapter(node.native)
        if adapter is None:
            layer = Layer()
            layer.type, layer.blobs = node.type, BlobVec(node.weights)
            return layer
        self._job.kept[adapter] = adapter
        for own, in_net in zip(adapter.weights, node.weights):
            own.in_net = in_net
        return adapter.layer

    def _top_ids(self, layer: int) -> list[int]:
        return list(self._structure.nodes[layer].tops)

    def _bottom_ids(self, layer: int) -> list[int]:
        return list(self._structure.nodes[layer].bottoms)

    # Passes.

    def forward(
        self, blobs: Iterable[str] | None = None, start: str | None = None, end: str | None = None, **inputs: ArrayLike
    ) -> Arrays:
        """Run the layers from `start` to `end`. Return views of the outputs, or the tops of `end`, and of `blobs`."""
        first, last = self._index(start, 0), self._index(end, len(self.layers) - 1)
        wanted = self._named([*(self.outputs if end is None else self.top_names[end]), *(blobs or [])])
        self._fill(inputs, self.inputs, "inputs", of_diff=False)
        self._forward(first, last)
        return {name: blob.data for name, blob in wanted.items()}

    def backward(
        self, diffs: Iterable[str] | None = None, start: str | None = None, end: str | None = None, **seeds: ArrayLike
    ) -> Arrays:
        """Run back from `start` to `end`. Return the diffs of the inputs, or the bottoms of `end`, and of `diffs`."""
        last, first = self._index(start, len(self.layers) - 1), self._index(end, 0)
        wanted = self._named([*(self.inputs if end is None else self.bottom_names[end]), *(diffs or [])])
        self._fill(seeds, self.outputs, "outputs", of_diff=True)
        self._backward(last, first)
        return {name: blob.diff for name, blob in wanted.items()}

    def forward_all(self, blobs: Iterable[str] | None = None, **inputs: ArrayLike) -> Arrays:
        """Run any number of rows, in batches of the present size. Return copies."""
        blobs = list(blobs or [])
        results = [_copied(self.forward(blobs, None, None, **batch)) for batch in self._batches(inputs)]
        return _joined(results, inputs)

    def forward_backward_all(
        self, blobs: Iterable[str] | None = None, diffs: Iterable[str] | None = None, **arrays: ArrayLike
    ) -> tuple[Arrays, Arrays]:
        """As `forward_all`, with a backward pass for each batch. Arrays that are named for outputs are their diffs."""
        blobs, diffs, results, gradients = list(blobs or []), list(diffs or []), [], []
        for batch in self._batches(arrays):
            seeds = {name: batch.pop(name) for name in list(batch) if name not in self.inputs}
            results.append(_copied(self.forward(blobs, None, None, **batch)))
            gradients.append(_copied(self.backward(diffs, None, None, **seeds)))
        return _joined(results, arrays), _joined(gradients, arrays)

    def reshape(self) -> None:
        """Give every blob the shape that follows from the inputs."""
        self._job.run(self._native.reshape)

    def clear_param_diffs(self) -> None:
        self._job.run(self._native.clear_param_diffs, sets_weights=True)

    def _index(self, layer: str | None, fallback: int) -> int:
        if layer is not None and layer not in self.layer_dict:
            raise ValueError(f"the net has no layer {layer!r}")
        return fallback if layer is None else self._layer_names.index(layer)

    def _named(self, names: Iterable[str]) -> dict[str, Blob]:
        return {name: self.blobs[name] for name in names}

    def _fill(self, arrays: Mapping[str, ArrayLike], names: list[str], what: str, *, of_diff: bool) -> None:
        if arrays and set(arrays) != set(names):
            raise ValueError(f"the keywords must name the net's {what}, {names}, but they are {list(arrays)}")
        for name, values in arrays.items():
            view, given = self.blobs[name]._view(of_diff), np.asarray(values)
            if view.ndim > 0 and given.shape[:1] != view.shape[:1]:
                raise ValueError(f"{name!r} is {view.shape}, but is given {given.shape}; reshape the blob first")
            view[...] = given

    def _batches(self, arrays: Mapping[str, ArrayLike]) -> Iterator[Arrays]:
        given = {name: np.asarray(values) for name, values in arrays.items()}
        counts = {len(values) for values in given.values()}
        if len(counts) != 1 or 0 in counts:
            raise ValueError("give at least one array by keyword, and all with the same number of rows")
        size = self.blobs[next(iter(given))].num
        for begin in range(0, counts.pop(), size):
            batch = {name: np.zeros((size, *values.shape[1:]), np.float32) for name, values in given.items()}
            for name, values in given.items():
                batch[name][: len(values) - begin] = values[begin : begin + size]
            yield batch

    def _forward(self, first: int, last: int) -> float:
        """Run the layers of these indices, and return their loss."""
        return sum(self._run_layers(range(first, last + 1), "forward", self._forward_nodes), 0.0)

    def _backward(self, last: int, first: int) -> None:
        self._run_layers(range(last, first - 1, -1), "backward", self._backward_nodes)

    def _run_layers(self, indices: range, direction: str, run: Callable[[list[Node]], float]) -> list[float]:
        """Run them as one program, or one by one if there are hooks."""
        nodes = self._structure.nodes
        if indices and (min(indices) < 0 or max(indices) >= len(nodes)):
            raise IndexError(f"a net of {len(nodes)} layers has none from {indices[0]} to {indices[-1]}")
        if _settings.chosen_gpu() != self._job.gpu:
            warnings.warn("a net stays on the device that it was made on; set the mode before making it", stacklevel=4)
        before, after = self._hooks.get("before_" + direction, []), self._hooks.get("after_" + direction, [])
        if not before and not after:
            return [run([nodes[index] for index in sorted(indices)])]
        losses = []
        for index in indices:
            for hook in before:
                hook(index)
            losses.append(run([nodes[index]]))
            for hook in after:
                hook(index)
        return losses

    def _forward_nodes(self, nodes: list[Node]) -> float:
        natives = [node.native for node in nodes if node.native is not None]
        if not natives:
            return 0.0
        with self._job.lock():
            if len(nodes) == len(self.layers) and not self._native.omits_diffs():
                self._native.forget_omitted()
            return self._job.run(self._native.forward, natives[0], natives[-1], is_pass=True)

    def _backward_nodes(self, nodes: list[Node]) -> float:
        # The engine has no Splits, and sums their diffs only where it runs one of the readers.
        read = {bottom for node in nodes for bottom in node.bottoms}
        for node in nodes:
            if node.native is None and read.isdisjoint(node.tops):
                terms = [self._blobs[top].diff for top in node.tops if not self._blob_loss_weights[top]]
                self._blobs[node.bottoms[0]].diff[...] = sum(terms)
        natives = [node.native for node in nodes if node.native is not None]
        if natives:
            self._job.run(self._native.backward, natives[0], natives[-1])
        return 0.0

    # Hooks, which take a layer's index.

    def before_forward(self, hook: Hook) -> None:
        self._hooks.setdefault("before_forward", []).append(hook)

    def after_forward(self, hook: Hook) -> None:
        self._hooks.setdefault("after_forward", []).append(hook)

    def before_backward(self, hook: Hook) -> None:
        self._hooks.setdefault("before_backward", []).append(hook)

    def after_backward(self, hook: Hook | NCCL) -> None:
        if not isinstance(hook, NCCL):  # a solver's own steps already sum while the backward pass runs
            self._hooks.setdefault("after_backward", []).append(hook)

    # Data and weights.

    def set_input_arrays(self, data: Array, labels: Array) -> None:
        """Let the first MemoryData layer cycle through the arrays, which are not copied."""
        node = next((node for node in self._structure.nodes if node.type == "MemoryData"), None)
        if node is None or node.native is None:
            raise _native.Error("set_input_arrays needs a MemoryData layer")
        if not all(
            isinstance(a, np.ndarray) and a.dtype == np.float32 and a.flags.c_contiguous for a in (data, labels)
        ):
            raise _native.Error("set_input_arrays takes float32 arrays that are C-contiguous")
        batch, *record = self._blobs[node.tops[0]].shape
        if list(data.shape[1:]) != record or len(data) == 0 or len(data) % batch:
            raise _native.Error(
                f"the data is {data.shape}, but must be a multiple of {batch} records of {tuple(record)}"
            )
        if labels.shape[:1] != data.shape[:1] or labels.size != len(data):
            raise _native.Error(f"{len(data)} records need as many labels, but those are {labels.shape}")
        with self._job.lock():
            self._native.set_records(node.native, data, labels)
            self._job.kept[self._native] = (data, labels)

    def copy_from(self, file: FilePath) -> None:
        """Load the layers of a caffemodel or an HDF5 model whose names the net has."""
        self._job.run(self._native.load_weights, file, sets_weights=True)

    load_hdf5 = copy_from

    def save(self, file: FilePath) -> None:
        self._job.run(self._native.save_weights, file, False)

    def save_hdf5(self, file: FilePath) -> None:
        self._job.run(self._native.save_weights, file, True)

    def share_with(self, other: "Net") -> None:
        """Use the other net's weights from now on, wherever layer names match. Diffs stay apart."""
        theirs = {node.name: node.weights for node in other._structure.nodes if node.weights}
        pairs = [(node, theirs[node.name]) for node in self._structure.nodes if node.name in theirs]
        for node, weights in pairs:
            own_shapes, shapes = [blob.shape for blob in node.weights], [blob.shape for blob in weights]
            if own_shapes != shapes:
                raise _native.Error(f"layer {node.name!r} has weights of {own_shapes}, but in the other net {shapes}")
        for node, weights in pairs:
            for own, shared in zip(node.weights, weights):
                own.share_data(shared)

    @property
    def allocated_bytes(self) -> int:
        """What the net holds on its device now. A solver's nets give their common total."""
        with self._job.lock():
            return self._native.allocated_bytes()

    def _repr_svg_(self) -> str | None:
        """The picture in a notebook. Without Graphviz there is none."""
        if shutil.which("dot") is None:
            return None
        graph = self._native.graphviz("TB")
        return subprocess.run(
            ["dot", "-Tsvg"], input=graph, stdout=subprocess.PIPE, encoding="utf-8", check=True
        ).stdout


def _copied(views: Arrays) -> Arrays:
    return {name: np.array(view, ndmin=1) for name, view in views.items()}


def _joined(batches: list[Arrays], given: Mapping[str, ArrayLike]) -> Arrays:
    """Join the results of the batches, without the rows of the padding."""
    rows = len(np.asarray(next(iter(given.values()))))
    return {name: np.concatenate([batch[name] for batch in batches])[:rows] for name in batches[0]}
