"""What is saved, and what is said, when a run's numbers are no longer finite."""

import re

import h5py
import numpy as np
import pytest
from data_helpers import logged
from mpi_helpers import under_mpirun
from tiny_project import BODY, TRAIN, edit, model_bytes, snapshot_iterations, write_project, write_solver


def dense(name, bottom, outputs, more=""):
    return f"""layer {{ name: "{name}" type: "InnerProduct" bottom: "{bottom}" top: "{name}"
                 inner_product_param {{ num_output: {outputs} weight_filler {{ type: "xavier" }} {more} }} }}\n"""


def write_regression(cortado, rows, body, **settings):
    """Each batch is one row."""
    with h5py.File(cortado.folder / "rows.h5", "w") as file:
        file["x"] = np.asarray(rows, np.float32)
        file["y"] = np.ones((len(rows), 1), np.float32)
    cortado.write("rows.txt", "rows.h5\n")
    cortado.write(
        "net.prototxt",
        'layer { name: "feed" type: "HDF5Data" top: "x" top: "y" hdf5_data_param { source: "rows.txt" batch_size: 1 } }'
        + body
        + dense("out", "hidden", 1)
        + 'layer { name: "loss" type: "EuclideanLoss" bottom: "out" bottom: "y" top: "loss" }',
    )
    write_solver(cortado, **{"snapshot": None, "display": 0, **settings})


def expect_the_state_before(cortado, iteration, saying, flags=()):
    cortado.refused(*TRAIN, *flags, saying=[f"diverged at iteration {iteration},", saying])
    assert snapshot_iterations(cortado) == [iteration]
    saved = model_bytes(cortado, iteration)
    edit(cortado, "solver.prototxt", "max_iter: ", f"max_iter: {iteration} #")
    cortado.ok(*TRAIN, *flags)
    assert model_bytes(cortado, iteration) == saved


SQUASHED = dense("hidden", "x", 3) + 'layer { name: "squash" type: "TanH" bottom: "hidden" top: "hidden" }'


# The last iteration is followed by a snapshot, and not by a loss. A long run renews its restore point on the way.
@pytest.mark.parametrize(("bad", "iterations"), [(9, 100), (9, 10), (20_000, 30_000)])
def test_an_infinite_input_that_the_loss_never_sees(cortado, bad, iterations):
    rows = np.random.default_rng(1).normal(size=(iterations, 2))
    rows[bad, 0] = np.inf
    write_regression(cortado, rows, SQUASHED, max_iter=iterations)
    expect_the_state_before(cortado, bad, "'feed'")


@pytest.mark.parametrize("ranks", [1, 2])
def test_weights_that_are_not_finite_and_never_used_again(cortado, ranks):
    # Word 0 has the vector 0, whose root has no slope. It comes up once.
    body = """
layer { name: "words" type: "Embed" bottom: "x" top: "vector"
  embed_param { input_dim: 2 num_output: 1 bias_term: false } blobs { shape { dim: [2, 1] } data: [0, 9] } }
layer { name: "root" type: "Power" bottom: "vector" top: "hidden" power_param { power: 0.5 } }
"""
    write_regression(cortado, [[int(i != 7)] for i in range(99)], body, max_iter=40)
    expect_the_state_before(under_mpirun(cortado, ranks) if ranks > 1 else cortado, 7 // ranks, "'root'")


def test_a_bad_record_is_told_from_a_rate_that_is_too_high(cortado):
    rows = np.random.default_rng(1).normal(size=(50, 2))
    rows[9, 0] = np.nan
    write_regression(cortado, rows, dense("hidden", "x", 3), max_iter=50)
    expect_the_state_before(cortado, 9, "the data holds NaN")


def test_a_run_that_blows_up_is_saved_from_before_that(cortado):
    rows = np.random.default_rng(1).normal(size=(99, 2))
    schedule = {"lr_policy": '"multistep"', "stepvalue": 20, "gamma": 3000, "max_iter": 99, "display": 1}
    write_regression(cortado, rows, dense("hidden", "x", 3), **schedule)
    losses = logged(cortado.refused(*TRAIN, saying=["diverged", "lower base_lr"]).stderr, "loss")
    (saved,) = snapshot_iterations(cortado)
    assert 20 <= saved < len(losses) - 1
    assert losses[saved] < 10 * max(losses[0], 1)

    edit(cortado, "solver.prototxt", "gamma: 3000", "gamma: 0.1")
    assert logged(cortado.ok(*TRAIN, "--resume").stderr, "loss")[-1] < 10


def test_the_fp16_test_before_training_gives_a_number_and_changes_nothing(cortado):
    norm = 'layer {{ name: "norm_{0}" type: "BatchNorm" bottom: "{0}" top: "{0}" }}'.format
    deep = dense("a", "data", 8) + norm("a") + dense("b", "a", 8) + norm("b") + dense("conv", "b", 8) + norm("conv")
    write_project(cortado, deep, test_iter=3, test_interval=100)
    log = cortado.ok(*TRAIN, "--precision=fp16").stderr
    (loss,) = logged(log, "loss", "Test")
    assert 0 < loss < 5
    tested = model_bytes(cortado, 10)
    write_solver(cortado)
    cortado.ok(*TRAIN, "--precision=fp16")
    assert model_bytes(cortado, 10) == tested


def test_fp16_that_never_recovers_saves_weights_that_are_sound(cortado):
    rows = np.random.default_rng(1).normal(size=(60, 2))
    rows[5:] = np.nan
    write_regression(cortado, rows, dense("hidden", "x", 3), max_iter=60)
    log = cortado.refused(*TRAIN, "--precision=fp16", saying="the data holds NaN").stderr
    assert snapshot_iterations(cortado) == [int(re.search(r"diverged at iteration (\d+)", log)[1])]


def test_without_snapshots_a_bad_gradient_is_still_traced_to_its_layer(cortado):
    root = """layer { name: "zero" type: "Power" bottom: "conv" top: "zero" power_param { scale: 1e-30 power: 2 } }
              layer { name: "root" type: "Power" bottom: "zero" top: "root" power_param { power: 0.5 } }
              layer { name: "size" type: "Reduction" bottom: "root" top: "size" loss_weight: 1 }"""
    write_project(cortado, BODY.split('layer { name: "norm"')[0] + root, snapshot=None, snapshot_after_train="false")
    cortado.refused(*TRAIN, saying=["an earlier update", "from layer 'root'"])
    assert not (cortado.folder / "snaps").exists()
