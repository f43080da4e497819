"""Graph nets from the command line: they learn, resume, and take memory by the node."""

import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from data_helpers import logged
from tiny_project import warnings_of_health

MODELS = Path(__file__).resolve().parents[2] / "models"
MIB = 1 << 20


@pytest.fixture
def examples(cortado):
    """Lays out the scratch folder like the repository, with the generated graphs."""
    for path in (MODELS / "rgcn").glob("*.prototxt"):
        cortado.write(f"models/rgcn/{path.name}", path.read_text())
    subprocess.run(
        [sys.executable, MODELS / "rgcn/make_graphs.py"], cwd=cortado.folder, check=True, capture_output=True
    )
    return cortado


def planned_bytes(cortado, *flags):
    return json.loads(cortado.ok("memory", "--json", *flags).stdout)["total_bytes"]


@pytest.mark.parametrize("solver", ["solver", "set_solver"])
def test_the_examples_learn(examples, solver):
    log = examples.ok("train", f"--solver=models/rgcn/{solver}.prototxt").stderr
    accuracies = logged(log, "accuracy", "Test")
    assert accuracies[0] < 0.6
    assert accuracies[-1] > 0.9
    assert "cannot be padded" not in log
    assert warnings_of_health(log) == {}


def test_a_run_over_a_set_resumes_bit_for_bit(examples):
    solver = (MODELS / "rgcn/set_solver.prototxt").read_text().replace("max_iter: 200", "max_iter: 20 snapshot: 9")
    examples.write("solver.prototxt", solver)
    examples.ok("train", "--solver=solver.prototxt")
    model = examples.folder / "snapshots/rgcn_set_iter_20.caffemodel"
    unbroken = model.read_bytes()
    model.unlink()
    examples.ok("train", "--solver=solver.prototxt", "--snapshot=snapshots/rgcn_set_iter_9.solverstate")
    assert model.read_bytes() == unbroken

    test = ("test", "--model=models/rgcn/set_train_test.prototxt", f"--weights={model}", "--confusion")
    counts = [int(count) for line in examples.ok(*test).stdout.splitlines()[2:] for count in line.split()[1:]]
    assert sum(counts) == len((examples.folder / "data/rgcn/shapes/test.txt").read_text().split())
    examples.refused(*test, "--batch_size=49", saying=["whole batches", "divides the set"])


def test_a_named_class_keeps_its_training_number(examples):
    path = "data/rgcn/towns/test_labels.tsv"
    lines = (examples.folder / path).read_text().splitlines(keepends=True)
    last_class = max(line.split()[1] for line in lines)
    examples.write(path, "".join(line for line in lines if line.split()[1] == last_class))
    train = ("train", "--solver=models/rgcn/solver.prototxt")
    assert logged(examples.ok(*train).stderr, "accuracy", "Test")[-1] > 0.8

    test = ("test", "--weights=snapshots/rgcn_iter_50.caffemodel", "--iterations=1")
    log = examples.ok(*test, "--model=models/rgcn/train_test.prototxt").stderr
    assert float(re.findall(r"accuracy = ([\d.]+)", log)[-1]) > 0.8
    assert "other numbers" not in log
    (examples.folder / "data/rgcn/towns/train_labels.tsv").rename(examples.folder / "away.tsv")
    assert "other numbers" in examples.ok(*test, "--model=models/rgcn/train_test.prototxt").stderr
    (examples.folder / "away.tsv").rename(examples.folder / "data/rgcn/towns/train_labels.tsv")

    examples.write(path, "person_300\tnowhere\n")
    examples.refused(*train, saying=["test_labels.tsv:1", "train net", "'nowhere'"])


def test_a_bad_line_is_named(examples):
    examples.write("data/rgcn/towns/edges.tsv", "a\tknows\tb\nb\tknows\n")
    examples.refused("train", "--solver=models/rgcn/solver.prototxt", saying="edges.tsv:2")


def one_layer(cortado, nodes, edges, options):
    triples = np.random.default_rng(0).integers([nodes, 92, nodes], size=(edges, 3))
    np.savetxt(cortado.folder / "edges.txt", triples, fmt="%d")
    net = f"""force_backward: true
        layer {{ name: "graph" type: "GraphData" top: "graph"
                 graph_data_param {{ edges: "edges.txt" num_nodes: {nodes} num_relations: 92 }} }}
        layer {{ name: "x" type: "DummyData" top: "x"
                 dummy_data_param {{ shape {{ dim: {nodes} dim: 125 }} data_filler {{ type: "gaussian" }} }} }}
        layer {{ name: "conv" type: "RelGraphConv" bottom: "graph" bottom: "x" top: "h"
                 rel_graph_conv_param {{ num_output: 125 {options} }} }}
        layer {{ name: "relu" type: "ReLU" bottom: "h" top: "h" }}
        layer {{ name: "loss" type: "Reduction" bottom: "h" top: "loss" loss_weight: 1 }}"""
    return f"--model={cortado.write('net.prototxt', net)}"


@pytest.mark.parametrize("form", ["num_bases: 5", "num_blocks: 5", ""])
def test_memory_follows_the_nodes(cortado, form):
    usual = planned_bytes(cortado, one_layer(cortado, 6760, 67600, form), "--phase=TRAIN")
    assert usual < 64 * MIB
    # A row of features would be 500 bytes for each further edge.
    denser = planned_bytes(cortado, one_layer(cortado, 6760, 4 * 67600, form), "--phase=TRAIN")
    assert denser - usual < 80 * 3 * 67600


def test_a_set_is_planned_for_its_largest_batch(cortado):
    def plan(sizes):
        cortado.write("set/s_A.txt", "1, 2\n")
        cortado.write("set/s_graph_indicator.txt", "".join(f"{graph}\n" * size for graph, size in enumerate(sizes, 1)))
        net = """
            layer { name: "g" type: "GraphData" top: "graph" top: "x" graph_data_param { source: "set" batch_size: 2 } }
            layer { name: "c" type: "RelGraphConv" bottom: "graph" bottom: "x" top: "h"
                    rel_graph_conv_param { num_output: 256 } }
            layer { name: "p" type: "GraphPooling" bottom: "graph" bottom: "h" top: "p" }"""
        return planned_bytes(cortado, f"--model={cortado.write('net.prototxt', net)}")

    assert plan([2, 3, 9000, 1000]) == plan([9000, 1000, 2, 3]) > 10000 * 256 * 4
