"""What a script can do that Caffe has no answer for."""

import gc
import weakref
from pathlib import Path

import numpy as np
import pytest
from google.protobuf import text_format
from kit import (
    BODY,
    DEPLOY,
    FORCE,
    LOSS,
    TRAINING,
    dense,
    feed,
    fill,
    layer,
    make_net,
    make_solver,
    normal,
    python,
    relu,
    solver_file,
    source,
    weights,
    write,
)

import caffe
import caffe.draw
from caffe.proto import caffe_pb2


def assert_same_weights(net, other, tolerance=1e-5):
    for name, blobs in weights(net).items():
        for got, wanted in zip(blobs, weights(other)[name]):
            np.testing.assert_allclose(got, wanted, rtol=tolerance, atol=tolerance, err_msg=name)


@pytest.mark.parametrize(
    ("action", "saying"),
    [
        (lambda: make_net("layer {"), "net.prototxt:"),
        (lambda: make_net(source("x", 1), layer("Relu", "y", "x")), "did you mean 'ReLU'"),
        (lambda: caffe.get_solver("absent"), "absent"),
        (lambda: make_net(DEPLOY).copy_from(Path("absent")), "absent"),
        (lambda: make_net(DEPLOY).save("net.prototxt/model"), "net.prototxt"),
        (lambda: make_net(DEPLOY).share_with(make_net(source("data", 1, 2), dense("fc1", "data", 2))), "'fc1'"),
        (lambda: make_net(DEPLOY).params["fc1"][0].reshape(1), "cannot become"),
        (lambda: make_net(DEPLOY).blobs["data"].reshape(-1), "negative"),
        (lambda: make_solver("", TRAINING).restore("absent"), "absent"),
        (lambda: caffe.set_device(1000), "no GPU 1000"),
        (lambda: caffe.set_precision("fp8"), "fp8"),
        (lambda: caffe.Net(write("net.prototxt", DEPLOY), caffe.TEST, memory_budget=10), "budget"),
        (lambda: caffe.get_solver(solver_file("", TRAINING), precision="fp16").step(1), "keep_blobs=False"),
    ],
)
def test_a_mistake_is_an_exception(action, saying):
    with pytest.raises(caffe.Error, match=saying):
        action()


@pytest.mark.parametrize("shape", [(2, 3, 8, 8), (0, 3, 4, 4), (2, 5, 4, 4)])
def test_a_net_outlives_an_input_that_does_not_fit(shape):
    net, x = make_net(DEPLOY), normal("x", 2, 3, 4, 4)
    wanted = net.forward(data=x)["prob"].copy()
    net.blobs["data"].reshape(*np.array(shape))
    for action in (net.reshape, net.forward):
        with pytest.raises(caffe.Error):
            action()
    net.blobs["data"].reshape(*x.shape)
    np.testing.assert_array_equal(net.forward(data=x)["prob"], wanted)


# The ReLU hides the infinity from the loss, and only an iteration that stores its gradients judges them.
@pytest.mark.parametrize(
    ("steps", "blob", "value", "saying"),
    [(1, "label", 7, "label"), (3, "label", 7, "label"), (1, "data", np.inf, "gradient")],
)
def test_a_bad_batch_changes_no_weights(steps, blob, value, saying):
    solver, twin = make_solver("momentum: 0.9", TRAINING), make_solver("momentum: 0.9", TRAINING)
    feed(solver.net, "x")
    solver.net.blobs[blob].data[0] = value
    with pytest.raises(caffe.Error, match=saying):
        solver.step(steps)
    for each in (solver, twin):
        feed(each.net, "x")
        each.step(2)
    assert solver.iter == 2
    assert_same_weights(solver.net, twin.net, 0)


RESIDUAL = [
    source("data", 4, 6),
    source("label", 4),
    layer("Power", "shift", "data", more="power_param { shift: 0.5 }"),
    dense("a", "shift", 6),
    layer("BatchNorm", "norm", "a", "a"),
    relu("relu", "a"),
    layer("Dropout", "drop", "a", "a"),
    dense("b", "a", 6, "loss_weight: 0.01"),
    layer("Eltwise", "sum", "a b a"),
    dense("fc2", "sum", 3),
    LOSS,
]


@pytest.mark.parametrize(
    "settings",
    ["momentum: 0.9 iter_size: 2 clip_gradients: 1", 'type: "AdamW" momentum: 0.9 delta: 0.01 weight_decay: 0.1'],
)
def test_all_ways_of_stepping_train_alike(settings):
    file = solver_file(settings + " random_seed: 1", *RESIDUAL)
    single, several, lean = caffe.get_solver(file), caffe.get_solver(file), caffe.get_solver(file, keep_blobs=False)
    for solver in (single, several, lean):
        feed(fill(solver.net), "x")
    for _ in range(4):
        single.step(1)
    several.step(4)
    lean.step(4)
    for solver in (several, lean):
        assert_same_weights(solver.net, single.net, 1e-4)
        assert solver.loss == pytest.approx(single.loss, rel=1e-4)
    assert lean.net.allocated_bytes < several.net.allocated_bytes


def test_hooks_change_no_gradient():
    parts = [FORCE, *(part for part in RESIDUAL if "Dropout" not in part)]
    plain, hooked = make_net(*parts, phase=caffe.TRAIN), make_net(*parts, phase=caffe.TRAIN)
    hooked.after_backward(lambda index: None)
    for net in (plain, hooked):
        feed(net, "x")
        for _ in range(2):
            net.forward()
            net.backward()
    assert np.abs(plain.blobs["data"].diff).max() > 0
    for name in ("data", "a", "b"):
        np.testing.assert_allclose(hooked.blobs[name].diff, plain.blobs[name].diff, rtol=1e-4, atol=1e-6)


def test_an_input_that_is_rewritten_in_place_takes_new_values():
    net = make_net(source("data", 1, 2), relu("relu", "data"), layer("Power", "out", "data"))
    for values in ([[1, -1]], [[-2, 2]], [[3, -3], [-4, 4]]):
        net.blobs["data"].reshape(len(values), 2)
        net.reshape()
        np.testing.assert_array_equal(net.forward(data=values)["out"], np.maximum(values, 0))


def test_a_script_can_make_its_own_updates():
    solver = make_solver("", TRAINING)
    bias = solver.net.params["fc2"][1]
    before = bias.data.copy()
    solver.param.base_lr = 0.5
    bias.diff[...] = 2
    solver.apply_update()
    np.testing.assert_allclose(bias.data, before - 1, atol=1e-6)
    assert (solver.iter, solver.lr) == (1, 0.5)
    with pytest.raises(AttributeError):
        solver.param.momentum = 0.5


def test_a_lean_solver_trains_in_fp16_within_a_budget():
    file = solver_file("max_iter: 6 display: 3 test_iter: 1 test_interval: 3", TRAINING)
    ledger = caffe.memory_ledger(file, precision="fp16")
    assert sum(ledger["parts"].values()) == ledger["total_bytes"]
    solver = caffe.get_solver(file, precision="fp16", memory_budget="2MiB", keep_blobs=False)
    feed(fill(solver.net), "x")
    solver.step(1)
    first = solver.loss
    solver.solve()
    assert solver.loss < first
    assert Path("snap_iter_6.solverstate").exists()


def test_only_what_is_viewed_crosses_to_the_host():
    net = make_net(DEPLOY)
    held = net.blobs["fc1"].data[0]
    net.forward(data=normal("x", 2, 3, 4, 4))
    assert set(net._job._live) == {net.blobs["fc1"]._data, net.blobs["prob"]._data}
    del held
    net._forward(0, len(net.layers) - 1)
    assert not net._job._live


class Keeper(caffe.Layer):
    def setup(self, bottom, top):
        self.blobs.add_blob(1)
        self.top = top

    def forward(self, bottom, top):
        if self.param_str == "writes":
            self.blobs[0].data[0] += 1
        elif self.param_str == "runs":
            self.net.forward()
        elif self.param_str == "ends":
            next(iter([]))


def keeper_net(habit):
    return make_net(source("x", 1), python("Keeper", "keeper", "x", param_str=habit, module=__name__))


def test_a_net_is_freed():
    net = make_net(DEPLOY)
    job = weakref.ref(net._job)
    del net
    assert job() is None
    net = keeper_net("")
    job, top = weakref.ref(net._job), net.layers[1].top
    del net
    gc.collect()
    assert job() is None
    with pytest.raises(caffe.Error, match="no longer exists"):
        top[0].reshape(1)


@pytest.mark.parametrize(
    ("habit", "kind", "saying"),
    [
        ("writes", caffe.Error, "cannot change"),
        ("runs", caffe.Error, "middle of a pass"),
        ("ends", StopIteration, None),
    ],
)
def test_what_a_layer_cannot_do(habit, kind, saying):
    net = keeper_net(habit)
    net.layers[1].net = net
    with pytest.raises(kind, match=saying):
        net.forward()


def test_a_late_change_of_mode_is_told():
    net = make_net(DEPLOY)
    caffe.set_mode_gpu()
    try:
        with pytest.warns(UserWarning, match="stays on the device"):
            net.forward()
    finally:
        caffe.set_mode_cpu()


def test_pictures_show_names_as_text():
    name = 'a:b \\N "c" <d> &amp;'
    message = text_format.Parse(BODY, caffe_pb2.NetParameter())
    message.layer[0].name = name
    message.layer[-1].include.add(phase=caffe.TRAIN)
    caffe.draw.draw_net_to_file(message, "net.svg", phase=caffe.TEST)
    picture = Path("net.svg").read_text()
    assert "a:b \\N &quot;c&quot; &lt;d&gt; &amp;amp;" in picture
    assert "fc1" in picture
    assert "fc2" not in picture
    assert "conv1" in make_net(DEPLOY)._repr_svg_()


def test_a_window_with_context_is_padded_with_the_mean():
    make_net(source("data", 1, 3, 8, 8), dense("fc", "data", 2)).save("weights")
    detector = caffe.Detector("net.prototxt", "weights", mean=np.array([1.0, 2, 3]), raw_scale=4, context_pad=2)
    crop = detector.crop(np.ones((20, 20, 3), np.float32), [0, 0, 9, 9])
    assert crop.shape == (8, 8, 3)
    np.testing.assert_allclose(crop[0, 0], [0.25, 0.5, 0.75])
    np.testing.assert_allclose(crop[2:, 2:], 1, rtol=1e-6)


def test_a_spec_may_be_deeper_than_the_stack():
    top = caffe.layers.Input(shape={"dim": (1, 2)})
    for _ in range(3000):
        top = caffe.layers.ReLU(top)
    assert top.to_proto().layer[-1].name == "ReLU3000"
