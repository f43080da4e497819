"""Tensors that another library takes without a copy. On the CPU, NumPy stands in for PyTorch."""

import gc

import numpy as np
import pytest
from kit import DEPLOY, TRAINING, feed, make_net, make_solver, normal

import caffe


def expected_prob(data):
    net = make_net(DEPLOY)
    net.blobs["data"].reshape(*data.shape)
    return net.forward(data=data)["prob"].copy()


@pytest.mark.parametrize("small_net_bytes", ["1", "1G"])
def test_a_lent_input_feeds_passes_and_a_lent_output_follows_them(monkeypatch, small_net_bytes):
    monkeypatch.setenv("CORTADO_SMALL_NET_BYTES", small_net_bytes)
    net = make_net(DEPLOY)
    data, prob = np.from_dlpack(net.blobs["data"]), np.from_dlpack(net.blobs["prob"].device_data)
    assert not np.shares_memory(data, net.blobs["data"].data)
    for key in range(2):
        data[...] = normal(key, *data.shape)
        net.forward()
        np.testing.assert_allclose(prob, expected_prob(data), rtol=1e-5)


def test_the_side_that_was_written_last_counts():
    net = make_net(DEPLOY)
    view, lent = net.blobs["data"].data, np.from_dlpack(net.blobs["data"])
    for key, target in enumerate([lent, view, lent]):
        target[...] = values = normal(key, *view.shape)
        np.testing.assert_allclose(net.forward()["prob"], expected_prob(values), rtol=1e-5)
        np.testing.assert_array_equal(view, lent)
    lent[...] = 7
    assert (net.blobs["data"].data == 7).all()


def test_lent_weights_and_diffs_follow_a_solver():
    solver = make_solver("", TRAINING)
    feed(solver.net, 0)
    blob = solver.net.params["fc2"][0]
    weights, diff = np.from_dlpack(blob), np.from_dlpack(blob.device_diff)
    before = weights.copy()
    solver.step(1)
    assert np.abs(diff).max() > 0
    np.testing.assert_allclose(weights, before - diff, atol=1e-6)


def test_a_lent_tensor_outlives_its_blob_and_its_net():
    net = make_net(DEPLOY)
    net.blobs["data"].data[...] = 3
    old = np.from_dlpack(net.blobs["data"])
    net.blobs["data"].reshape(500, 3, 4, 4)
    new = np.from_dlpack(net.blobs["data"])
    net.forward()
    del net
    gc.collect()
    make_net(DEPLOY).forward(data=normal(0, 2, 3, 4, 4))
    assert (old == 3).all()
    assert new.shape == (500, 3, 4, 4)
    assert (new == 0).all()


def test_a_blob_on_the_cpu_has_no_address_on_a_gpu():
    with pytest.raises(caffe.Error, match="host's memory"):
        _ = make_net(DEPLOY).blobs["data"]._gpu_data_ptr
