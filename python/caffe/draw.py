"""Draws a NetParameter, with pydot and Graphviz. The net need not be one that can be built."""

import itertools
from pathlib import Path
from typing import cast

import pydot

import caffe.proto.caffe_pb2 as caffe_pb2
from caffe._settings import FilePath

_COLORS = {"Convolution": "#f4b6a6", "Deconvolution": "#f4b6a6", "Pooling": "#f7d79b", "InnerProduct": "#d5c2ec"}


def _quoted(*lines: str) -> str:
    """Make a label in which Graphviz interprets nothing."""
    escaped = (line.replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;") for line in lines)
    return '"' + "\\n".join(escaped) + '"'


def _is_in_phase(layer: caffe_pb2.LayerParameter, phase: int | None) -> bool:
    if phase is None:
        return True
    if layer.include:
        return any(not rule.HasField("phase") or rule.phase == phase for rule in layer.include)
    return not any(rule.HasField("phase") and rule.phase == phase for rule in layer.exclude)


def _describe(layer: caffe_pb2.LayerParameter, with_rates: bool) -> list[str]:
    lines = [layer.name, layer.type]
    if layer.HasField("convolution_param"):
        conv = layer.convolution_param
        kernel = "x".join(map(str, conv.kernel_size or [conv.kernel_h, conv.kernel_w]))
        lines.append(f"kernel {kernel}, stride {(conv.stride or [1])[0]}, pad {(conv.pad or [0])[0]}")
    elif layer.HasField("pooling_param"):
        pool = layer.pooling_param
        window = (
            "global" if pool.global_pooling else f"kernel {pool.kernel_size or pool.kernel_h}, stride {pool.stride}"
        )
        lines.append(f"{caffe_pb2.PoolingParameter.PoolMethod.Name(pool.pool)}, {window}")
    if with_rates and layer.param:
        lines.append("lr_mult " + ", ".join(f"{param.lr_mult:g}" for param in layer.param))
    return lines


def get_pydot_graph(
    caffe_net: caffe_pb2.NetParameter,
    rankdir: str,
    label_edges: bool = True,
    phase: int | None = None,
    display_lrm: bool = False,
) -> pydot.Dot:
    """Return a box for each layer and an oval for each blob. `rankdir` is "LR", "RL", "TB" or "BT"."""
    if rankdir not in ("LR", "RL", "TB", "BT"):
        raise ValueError(f"rankdir must be LR, RL, TB or BT, not {rankdir!r}")
    if caffe_net.layers:
        raise ValueError("this net has the old `layers`; convert it with 'cortado upgrade_net_proto_text'")
    graph = pydot.Dot("net", graph_type="digraph", rankdir=rankdir)
    blobs: dict[str, str] = {}
    for index, layer in enumerate(layer for layer in caffe_net.layer if _is_in_phase(layer, phase)):
        node, label = f"layer{index}", _quoted(*_describe(layer, display_lrm))
        graph.add_node(
            pydot.Node(node, label=label, shape="box", style="filled", fillcolor=_COLORS.get(layer.type, "#c4dbf2"))
        )
        for name in itertools.chain(layer.bottom, layer.top):
            if name not in blobs:
                blobs[name] = f"blob{len(blobs)}"
                graph.add_node(pydot.Node(blobs[name], label=_quoted(name)))
        outputs = layer.convolution_param.num_output or layer.inner_product_param.num_output
        for name in layer.bottom:
            graph.add_edge(pydot.Edge(blobs[name], node))
        for name in layer.top:
            graph.add_edge(
                pydot.Edge(node, blobs[name], label=_quoted(str(outputs) if label_edges and outputs else ""))
            )
    return graph


def draw_net(
    caffe_net: caffe_pb2.NetParameter,
    rankdir: str,
    ext: str = "png",
    phase: int | None = None,
    display_lrm: bool = False,
) -> bytes:
    """Return the picture, in a format that Graphviz writes."""
    graph = get_pydot_graph(caffe_net, rankdir, phase=phase, display_lrm=display_lrm)
    return cast(bytes, graph.create(format=ext))  # pydot's annotation says str


def draw_net_to_file(
    caffe_net: caffe_pb2.NetParameter,
    filename: FilePath,
    rankdir: str = "LR",
    phase: int | None = None,
    display_lrm: bool = False,
) -> None:
    """Write the picture, in the format of the file's extension."""
    path = Path(filename)
    path.write_bytes(draw_net(caffe_net, rankdir, path.suffix[1:], phase, display_lrm))
