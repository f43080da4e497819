"""Mixup and CutMix, against NumPy on the batches that the net shows."""

import h5py
import numpy as np
import pytest
from data_helpers import logged, write_job

N, HEIGHT, WIDTH, CLASSES = 5, 6, 8, 3
RANDOM = np.random.default_rng(0)
IMAGES = RANDOM.normal(size=(N, 2, HEIGHT, WIDTH)).astype(np.float32)
LABELS = np.array([0, 1, 2, 2, 1])
ONE_HOT = np.eye(CLASSES)[LABELS]
FEED = f"""
layer {{ name: "feed" type: "HDF5Data" top: "data" top: "label" top: "rows" top: "mask"
  hdf5_data_param {{ source: "files.txt" batch_size: {N} }} }}
layer {{ name: "idle" type: "Silence" bottom: "label" bottom: "rows" bottom: "mask" }}
layer {{ name: "seen" type: "Power" bottom: "data" top: "seen" }}
"""
FC = """layer { name: "fc" type: "InnerProduct" bottom: "data" top: "fc"
  inner_product_param { num_output: 3 bias_term: false weight_filler { type: "xavier" } } }"""
SOFTMAX = """layer { name: "loss" type: "SoftmaxWithLoss" bottom: "fc" bottom: "label" top: "loss"
  loss_param { label_smoothing: 0.1 } }"""
SIGMOID = 'layer { name: "loss" type: "SigmoidCrossEntropyLoss" bottom: "fc" bottom: "rows" top: "loss" }'
ACCURACY = 'layer { name: "accuracy" type: "Accuracy" bottom: "fc" bottom: "label" top: "accuracy" }'
DENSE = """layer { name: "map" type: "Convolution" bottom: "data" top: "map"
  convolution_param { num_output: 3 kernel_size: 1 } }
layer { name: "loss" type: "SoftmaxWithLoss" bottom: "map" bottom: "mask" top: "loss" }"""


def job(cortado, layers, iterations, solver):
    with h5py.File(cortado.folder / "set.h5", "w") as file:
        file.update(data=IMAGES, label=LABELS * 1.0, rows=ONE_HOT, mask=np.zeros((N, HEIGHT, WIDTH)))
    cortado.write("files.txt", "set.h5\n")
    return write_job(cortado, FEED + layers, iterations, solver)


def own_shares(log, phase="Train"):
    """By iteration and pixel: the share that a sample has of itself, which is the same in all samples and channels."""
    seen = logged(log, "seen", phase).reshape(-1, *IMAGES.shape)
    gap = IMAGES - IMAGES[::-1]
    shares = ((seen - IMAGES[::-1]) * gap).sum((1, 2)) / (gap * gap).sum((0, 1))
    np.testing.assert_allclose(seen, IMAGES[::-1] + shares[:, None, None] * gap, atol=1e-4)
    return shares


def fc_weights(cortado, iteration):
    with h5py.File(cortado.folder / f"w_iter_{iteration}.caffemodel.h5") as file:
        return file["data/fc/0"][()]


@pytest.mark.parametrize("loss", [SOFTMAX, SIGMOID], ids=["softmax", "sigmoid"])
@pytest.mark.parametrize("flags", [[], ["--optimize=false"]])
def test_the_loss_and_its_gradient_are_those_of_the_mixed_targets(cortado, loss, flags):
    solver = 'mixup_alpha: 1 cutmix_alpha: 1 snapshot: 1 snapshot_format: HDF5 snapshot_prefix: "w"'
    log = cortado.ok(*job(cortado, FC + loss + ACCURACY, 12, solver), "--set=base_lr=0.05", *flags).stderr
    shares = own_shares(log)
    assert {bool(np.ptp(share) > 0.5) for share in shares[1:]} == {True, False}
    for i in range(1, 12):
        share, weights = shares[i].mean(), fc_weights(cortado, i)
        x = (IMAGES * shares[i] + IMAGES[::-1] * (1 - shares[i])).reshape(N, -1)
        scores, target = x @ weights.T, share * ONE_HOT + (1 - share) * ONE_HOT[::-1]
        if loss == SOFTMAX:
            p, target = np.exp(scores) / np.exp(scores).sum(1, keepdims=True), 0.9 * target + 0.1 / CLASSES
            expected = -(target * np.log(p)).sum() / N
        else:
            p = 1 / (1 + np.exp(-scores))
            expected = -(target * np.log(p) + (1 - target) * np.log(1 - p)).sum() / N
        assert share > 0.5 - 1e-5
        assert logged(log, "loss")[i] == pytest.approx(expected, rel=1e-3)
        assert logged(log, "accuracy")[i] == pytest.approx((scores.argmax(1) == LABELS).mean())
        np.testing.assert_allclose(weights - fc_weights(cortado, i + 1), 0.05 * (p - target).T @ x / N, atol=1e-5)


@pytest.mark.parametrize(("alpha", "probability"), [(0.2, 1), (1, 0.5), (8, 1)])
def test_the_shares_of_mixup_follow_the_beta_distribution(cortado, alpha, probability):
    count = 300
    log = cortado.ok(*job(cortado, DENSE, count, f"mixup_alpha: {alpha} mix_prob: {probability}")).stderr
    shares = own_shares(log).mean((1, 2))
    draws = np.random.default_rng(1).beta(alpha, alpha, 100_000)
    expected = np.where(np.linspace(0, 1, draws.size) <= probability, np.maximum(draws, 1 - draws), 1)
    for level in np.linspace(0.52, 0.99, 10):
        assert (shares < level).mean() == pytest.approx((expected < level).mean(), abs=0.1)


def test_cutmix_swaps_a_box_and_leaves_the_tests_alone(cortado):
    log = cortado.ok(*job(cortado, FC + SOFTMAX, 40, "cutmix_alpha: 1 test_interval: 20 test_iter: 1")).stderr
    shares = own_shares(log)
    np.testing.assert_allclose(shares, shares.round(), atol=1e-4)

    def is_box(mask):
        return np.array_equal(mask, np.outer(mask.any(1), mask.any(0)))

    assert all(is_box(share > 0.5) or is_box(share < 0.5) for share in shares)
    assert len({share.round().astype(int).tobytes() for share in shares}) > 20
    np.testing.assert_allclose(own_shares(log, "Test"), 1, atol=1e-4)


@pytest.mark.parametrize(
    ("layers", "flags", "saying"),
    [
        (DENSE, [], "labels of whole images"),
        (FC + SOFTMAX, ["--batch_size=1"], "at least 2"),
        (FC.replace('"data"', '"rows"') + SOFTMAX, [], "needs images"),
        (FC + FC.replace('"data"', '"rows"').replace('"fc"', '"other"') + SOFTMAX, [], "one input"),
        (FC + 'layer { name: "sum" type: "Eltwise" bottom: "fc" bottom: "rows" top: "sum" }', [], "layer 'sum' joins"),
    ],
    ids=["dense labels", "one sample", "no images", "two inputs", "labels in the body"],
)
def test_a_net_that_would_learn_the_wrong_thing_is_refused(cortado, layers, flags, saying):
    cortado.refused(*job(cortado, layers, 1, "cutmix_alpha: 1"), *flags, saying=["solver.prototxt:", saying])
