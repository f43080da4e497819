"""A Filter cuts each pass into two Programs, as any layer with work for the host does."""

import json

import pytest
from mpi_helpers import under_mpirun
from test_ranks import COMPARED, PLAIN, expect_the_run_of_a_larger_batch
from tiny_project import TRAIN, snapshot_iterations, write_project


def filtering(threshold):
    """Keeps the samples whose label is over the threshold."""
    return f"""
layer {{ name: "pick" type: "Threshold" bottom: "label" top: "keep" threshold_param {{ threshold: {threshold} }} }}
layer {{ name: "filter" type: "Filter" bottom: ["conv", "label", "keep"] top: ["conv", "label"] }}"""


@pytest.mark.parametrize("settings", [{}, {"iter_size": 2, "clip_gradients": 0.1}])
def test_ranks_equal_one_rank_with_their_whole_batch(cortado, settings):
    write_project(cortado, PLAIN + filtering(-1), **COMPARED, **settings)
    expect_the_run_of_a_larger_batch(cortado, under_mpirun(cortado, 2), 2)


@pytest.mark.parametrize("ranks", [1, 2])
def test_a_batch_with_no_row_left_ends_the_run_with_a_snapshot(cortado, ranks):
    write_project(cortado, PLAIN + filtering(1.5), max_iter=1000, snapshot=500)
    launched = cortado if ranks == 1 else under_mpirun(cortado, ranks)
    assert launched.refused(*TRAIN, saying="no row is left").stderr.count("error: ") == 1
    (iteration,) = snapshot_iterations(cortado)
    assert 0 < iteration < 500


def test_the_memory_report_has_the_layers_after_it(cortado):
    write_project(cortado, PLAIN + filtering(-1))
    assert "train/update/from filter:" in cortado.ok("memory", TRAIN[1], "--program").stdout
    layers = json.loads(cortado.ok("memory", TRAIN[1], "--json", "--layers").stdout)["nets"][0]["layers"]
    names = [layer["name"] for layer in layers]
    assert any(layer["kept_bytes"] > 0 for layer in layers[names.index("filter") + 1 :])
