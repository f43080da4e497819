"""A large net stores few blobs and computes the others when they are read. A script must not be able to tell."""

import random

import numpy as np
import pytest
from kit import conv, dense, feed, fill, layer, make_net, make_solver, normal, python, relu, source

import caffe


class Counted(caffe.Layer):
    """Its results depend on how often it was called."""

    calls = 0

    def reshape(self, bottom, top):
        top[0].reshape(*bottom[0].shape)

    def forward(self, bottom, top):
        self.calls += 1
        top[0].data[...] = bottom[0].data * (1 + self.calls / 50)

    def backward(self, top, propagate_down, bottom):
        self.calls += 1
        bottom[0].diff[...] = top[0].diff * (1 + self.calls / 50)


def layers(with_python):
    return [
        source("data", 4, 3, 4, 4),
        source("label", 4),
        conv("conv1", "data", 3),
        layer("BatchNorm", "norm", "conv1", "conv1"),
        relu("relu1", "conv1"),
        conv("conv2", "conv1", 3),
        layer("Dropout", "drop", "conv2", "conv2"),
        python("Counted", "mid", "conv2", module=__name__) if with_python else layer("TanH", "mid", "conv2"),
        layer("Eltwise", "sum", "conv1 mid"),
        dense("fc", "sum", 3),
        layer("SoftmaxWithLoss", "loss", "fc label"),
    ]


def play(seed):
    """Does random things to a solver, and returns all that it has read on the way."""
    draw, seen = random.Random(seed), []
    rule = draw.choice(['type: "Adam" base_lr: 0.01', "momentum: 0.9 weight_decay: 0.01"])
    settings = f"random_seed: 1 iter_size: {draw.choice([1, 2])} test_iter: 1 test_interval: 3 {rule}"
    solver = make_solver(settings, *layers(with_python=seed % 2))
    nets = [solver.net, *solver.test_nets]
    for blob in solver.net.params["norm"]:
        blob.data[...] = 1
    for net in nets:
        feed(net, 0)
    solver.net.save("start.caffemodel")

    def read(net, of_diff):
        blob = net.blobs[draw.choice(list(net.blobs))]
        seen.append((blob.diff if of_diff else blob.data).copy())

    def halve(array):
        array *= 0.5

    actions = [
        (8, lambda net: solver.step(draw.choice([1, 2]))),
        (6, lambda net: read(net, of_diff=False)),
        (4, lambda net: read(solver.net, of_diff=True)),
        (2, lambda net: solver.test_nets[0].forward()),
        (2, lambda net: feed(net, draw.random())),
        (2, lambda net: halve(net.params["conv1"][0].data)),
        (1, lambda net: halve(solver.net.params["conv2"][0].diff)),
        (1, lambda net: net.copy_from("start.caffemodel")),
        (1, lambda net: net.clear_param_diffs()),
        (1, lambda net: net.reshape()),
        (1, lambda net: solver.snapshot()),
        (0.5, lambda net: net.forward(start="conv2")),
        (0.5, lambda net: solver.net.forward()),
        (0.5, lambda net: solver.net.backward()),
    ]
    solver.step(1)
    for action in draw.choices([action for _, action in actions], [weight for weight, _ in actions], k=25):
        action(draw.choice(nets))
    return seen + [blob.data.copy() for blobs in solver.net.params.values() for blob in blobs]


@pytest.mark.parametrize("seed", range(24))
def test_a_script_sees_what_it_would_if_all_blobs_were_stored(seed, monkeypatch):
    monkeypatch.setenv("CORTADO_SMALL_NET_BYTES", "1G")
    stored = play(seed)
    monkeypatch.setenv("CORTADO_SMALL_NET_BYTES", "1")
    for place, (got, wanted) in enumerate(zip(play(seed), stored, strict=True)):
        np.testing.assert_allclose(got, wanted, rtol=2e-3, atol=2e-4, err_msg=f"read {place}")


def deep_net():
    parts = [source("data", 4, 8, 128, 128)]
    for level in range(16):
        name = f"conv{level}"
        parts += [conv(name, f"conv{level - 1}" if level else "data", 8, "kernel_size: 1"), relu(f"relu{level}", name)]
    return [*parts, layer("Reduction", "loss", "conv15", more="reduction_param { operation: MEAN } loss_weight: 1")]


BLOB_BYTES = 4 * 4 * 8 * 128 * 128


def test_a_large_net_takes_memory_only_for_the_blobs_that_are_read():
    net = make_net(*deep_net())
    net.forward(data=normal(0, 4, 8, 128, 128))
    assert net.allocated_bytes < 8 * BLOB_BYTES
    assert net.blobs["conv15"].data.mean() == pytest.approx(float(net.blobs["loss"].data), rel=1e-4)
    assert net.allocated_bytes < 10 * BLOB_BYTES


def test_steps_of_a_large_net_take_little_more_than_the_command():
    solver = make_solver("", *deep_net())
    fill(solver.net)
    solver.step(2)
    assert solver.net.allocated_bytes <= caffe.memory_ledger("solver.prototxt")["total_bytes"] + 4 * BLOB_BYTES
