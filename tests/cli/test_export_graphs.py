"""Nets of graphs in ONNX Runtime, on the graph that they were exported with and on others."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from deploy_helpers import Exported, assert_agree, layer, predict_blobs, snapshot

RGCN = Path(__file__).resolve().parents[2] / "models/rgcn"
FILLED = 'weight_filler { type: "gaussian" } bias_filler { type: "gaussian" }'


def lines(rows):
    return "".join(" ".join(map(str, np.atleast_1d(row))) + "\n" for row in rows)


def write_graph(cortado, nodes, seed):
    """With duplicate edges, self loops and an isolated node."""
    random = np.random.default_rng(seed)
    edges = random.integers([1, 0, 1], [nodes, 3, nodes], (5 * nodes, 3))
    features = random.normal(size=(nodes, 4)).astype("f4")
    cortado.write("edges.txt", lines(edges))
    cortado.write("features.txt", lines(features))
    return {"graph/edges": edges, "x": features}


@pytest.mark.parametrize("features", [True, False])
@pytest.mark.parametrize(
    "form", ["", "num_bases: 2", "num_blocks: 2", "normalize: false self_loop: false bias_term: false num_relations: 9"]
)
def test_each_form_of_convolution(cortado, form, features):
    write_graph(cortado, 8, seed=0)
    files = 'features: "features.txt"' if features else "num_nodes: 8"
    wires = "graph x" if features else "graph"
    cortado.write(
        "net.prototxt",
        layer("GraphData", "", wires, f'graph_data_param {{ edges: "edges.txt" {files} reverse_edges: true }}')
        + layer("RelGraphConv", wires, "y", f"rel_graph_conv_param {{ num_output: 6 {form} {FILLED} }}"),
    )
    flags = ["--model=net.prototxt", snapshot(cortado, "net.prototxt")]
    exported = Exported(cortado, *flags)
    assert exported.outputs == {"y": ["nodes" if features else 8, 6]}
    assert_agree(exported.in_onnx_runtime({}), predict_blobs(cortado, flags, {}, ["y"]))

    other = write_graph(cortado, 11 if features else 8, seed=1)
    given = {name: other[name] for name in exported.inputs}
    assert_agree(exported.in_onnx_runtime(given), predict_blobs(cortado, flags, {}, ["y"]))


def write_set(cortado, sizes):
    random = np.random.default_rng(len(sizes))
    graph = np.repeat(range(len(sizes)), sizes)
    pairs = np.array([(node, random.choice(np.flatnonzero(graph == graph[node]))) for node in range(len(graph))])
    features = random.normal(size=(len(graph), 3)).astype("f4")
    cortado.write("set/S_A.txt", lines(pairs + 1))
    cortado.write("set/S_graph_indicator.txt", lines(graph + 1))
    cortado.write("set/S_node_attributes.txt", lines(features))
    return {"graph": graph, "graph/edges": np.insert(pairs, 1, 0, axis=1), "x": features}


def test_pooling_takes_any_number_of_graphs(cortado):
    write_set(cortado, [3, 4])
    methods = ["SUM", "MEAN", "MAX"]
    cortado.write(
        "net.prototxt",
        layer("GraphData", "", "graph x", 'graph_data_param { source: "set" batch_size: 1 }')
        + layer("RelGraphConv", "graph x", "h", f"rel_graph_conv_param {{ num_output: 5 {FILLED} }}")
        + "".join(
            layer("GraphPooling", "graph h", name, f"graph_pooling_param {{ pool: {name} }}") for name in methods
        ),
    )
    flags = ["--model=net.prototxt", snapshot(cortado, "net.prototxt")]
    exported = Exported(cortado, *flags)
    assert exported.outputs == {name: ["graphs", 5] for name in methods}
    arrays = write_set(cortado, [2, 5, 1, 4])
    expected = predict_blobs(cortado, flags, {}, methods)
    assert_agree(exported.in_onnx_runtime(arrays), expected)
    assert_agree(exported.in_openvino(arrays), expected)


def test_the_model_of_one_graph(cortado):
    subprocess.run([sys.executable, RGCN / "make_graphs.py"], cwd=cortado.folder, check=True)
    flags = [f"--model={RGCN / 'train_test.prototxt'}", snapshot(cortado, RGCN / "train_test.prototxt")]
    assert_agree(Exported(cortado, *flags).in_onnx_runtime({}), predict_blobs(cortado, flags, {}, ["prob"]))


def test_the_model_of_a_set(cortado):
    subprocess.run([sys.executable, RGCN / "make_graphs.py"], cwd=cortado.folder, check=True)
    folder = cortado.folder / "data/rgcn/shapes"
    (folder / "test.txt").write_text(lines([1, 2, 3]))
    flags = [f"--model={RGCN / 'set_train_test.prototxt'}", snapshot(cortado, RGCN / "set_train_test.prototxt")]
    blobs = predict_blobs(cortado, flags, {}, ["graph", "features", "prob"])

    pairs = np.array([line.replace(",", " ").split() for line in next(folder.glob("*_A.txt")).read_text().splitlines()])
    edges = np.insert(pairs.astype(int) - 1, 1, 0, axis=1)
    for labels in folder.glob("*_edge_labels.txt"):
        edges[:, 1] = np.unique(np.loadtxt(labels), return_inverse=True)[1]
    edges = edges[edges[:, 0] < len(blobs["graph"])]
    arrays = {"graph": blobs["graph"].astype(int), "graph/edges": edges, "features": blobs["features"]}
    assert_agree(Exported(cortado, *flags).in_onnx_runtime(arrays), {"prob": blobs["prob"]})
