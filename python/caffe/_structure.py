"""A net as Caffe shows it: one blob for each name, and a Split layer for each blob that is used more than once."""

from collections import defaultdict
from dataclasses import dataclass, field

from caffe import _native
from caffe._mirrors import Job, Mirror, NetBlob, WeightBlob
from caffe._native import Kind, Slot

_UNNAMED = "(automatic)"  # the top of a loss that has none in the file


@dataclass
class Node:
    """A layer. Its bottoms and tops are indices into Structure.blobs."""

    name: str
    type: str
    native: int | None  # None for an inserted Split
    bottoms: list[int]
    tops: list[int] = field(default_factory=list)
    weights: list[WeightBlob] = field(default_factory=list)


class Structure:
    def __init__(self, net: _native.Net, job: Job) -> None:
        self.nodes: list[Node] = []
        self.blobs: list[NetBlob] = []
        self.blob_names: list[str] = []
        self.loss_weights: list[float] = []
        self.constants: list[tuple[NetBlob, float]] = []  # the tops of DummyData that are filled only once
        self._net, self._job = net, job
        self._ids: dict[str, int] = {}

        layers, blobs, constants = net.layers(), net.blobs(), net.constants()
        weights = [self._mirrors_of_param(index, *param) for index, param in enumerate(net.params())]
        readers = defaultdict(list)
        for index, (_, _, bottoms, _, _) in enumerate(layers):
            for place, blob in enumerate(bottoms):
                readers[blob].append((index, place))

        read_by: dict[tuple[int, int], int] = {}
        for index, (name, kind, bottoms, tops, uses) in enumerate(layers):
            node = Node(name, kind, index, [read_by[index, place] for place in range(len(bottoms))])
            node.weights = [WeightBlob(job, *weights[param], tuple(shape)) for param, shape in uses]
            self.nodes.append(node)
            for place, blob in enumerate(tops):
                blob_name, loss_weight = blobs[blob]
                top = self._named_blob(blob_name, blob)
                node.tops.append(top)
                if blob in constants:
                    self.constants.append((self.blobs[top], constants[blob]))
                if len(readers[blob]) + bool(loss_weight) > 1:
                    split = Node(f"{blob_name}_{name}_{place}_split", "Split", None, [top])
                    read_by.update(self._add_split(split, blob, readers[blob], loss_weight))
                else:
                    self.loss_weights[top] = loss_weight
                    read_by.update(dict.fromkeys(readers[blob], top))

    def inputs(self) -> list[int]:
        return [top for node in self.nodes if node.type == "Input" for top in node.tops]

    def outputs(self) -> list[int]:
        unread: set[int] = set()
        for node in self.nodes:
            unread = unread.difference(node.bottoms).union(node.tops)
        return sorted((blob for blob in unread if self.blob_names[blob] != _UNNAMED), key=self.blob_names.__getitem__)

    def _mirrors_of_param(self, index: int, key: str, dims: list[int], changes: bool) -> tuple[Mirror, Mirror]:
        data = Mirror(self._net, Slot(Kind.WEIGHTS, index, 0), tuple(dims), is_steady=not changes)
        data = self._job.weights.setdefault(key, data)
        data.is_steady &= not changes
        return data, Mirror(self._net, Slot(Kind.WEIGHTS_DIFF, index, 0), tuple(dims))

    def _add_blob(self, name: str, data: Mirror, diff: Mirror, loss_weight: float = 0.0) -> int:
        self.blobs.append(NetBlob(self._job, data, diff))
        self.blob_names.append(name)
        self.loss_weights.append(loss_weight)
        return len(self.blobs) - 1

    def _named_blob(self, name: str, blob: int) -> int:
        if not name or name not in self._ids:
            data, diff = (Mirror(self._net, Slot(kind, blob, 0), blob) for kind in (Kind.DATA, Kind.DIFF))
            self._ids[name] = self._add_blob(name or _UNNAMED, data, diff)
        return self._ids[name]

    def _add_split(
        self, split: Node, blob: int, readers: list[tuple[int, int]], loss_weight: float
    ) -> dict[tuple[int, int], int]:
        """Return the top that each reader takes. A loss takes the first."""
        self.nodes.append(split)
        source = self.blobs[split.bottoms[0]]
        if loss_weight:
            split.tops.append(self._add_blob(f"{split.name}_0", source._data, source._diff, loss_weight))
        for reader in readers:
            diff = Mirror(self._net, Slot(Kind.READER_DIFF, *reader), blob)
            split.tops.append(self._add_blob(f"{split.name}_{len(split.tops)}", source._data, diff))
        return dict(zip(readers, split.tops[bool(loss_weight) :]))
