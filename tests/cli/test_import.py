"""`cortado import` gives readable nets that compute what ONNX Runtime does, with any batch size."""

import math
import re

import numpy as np
import pytest
from deploy_helpers import Exported, assert_agree, snapshot
from import_helpers import IMPORT, NET, Imported, Model, in_onnx_runtime, onnx, predict

# Exporters fix the batch at the size of their example, or leave it open.
BATCHES = [1, 2, "batch"]
END = np.iinfo(np.int64).max


def batch_of(m, x):
    return m.Slice(m.Shape(x), [0], [1])


def spelled_out_layer_norm(m, x, width, name):
    centred = m.Sub(x, m.ReduceMean(x, [-1]))
    y = m.Div(centred, m.Sqrt(m.Add(m.ReduceMean(m.Pow(centred, 2.0), [-1]), 1e-6)))
    return m.Add(m.Mul(y, m.weights(width, name=f"{name}.weight")), m.weights(width, name=f"{name}.bias"))


def spelled_out_gelu(m, x):
    return m.Mul(m.Mul(x, m.Add(m.Erf(m.Div(x, math.sqrt(2))), 1.0)), 0.5)


def time_first_attention(m, x):
    """As nn.MultiheadAttention is exported, with 5 tokens and 2 heads of 4."""
    packed = m.Reshape(m.linear(m.Transpose(x, perm=[1, 0, 2]), 8, 24, "qkv"), [5, -1, 3, 8])
    packed = m.Squeeze(m.Transpose(m.Unsqueeze(packed, [0]), perm=[3, 1, 2, 0, 4]), [3])
    q, k, v = (
        m.Reshape(m.Transpose(m.Reshape(m.Gather(packed, i), [5, -1, 4]), perm=[1, 0, 2]), [-1, 2, 5, 4])
        for i in range(3)
    )
    root = m.Sqrt(m.Div([1.0], m.Sqrt(m.Cast(m.Slice(m.Shape(q), [-1], [END]), to=1))))
    scores = m.MatMul(m.Mul(q, root), m.Mul(m.Transpose(k, perm=[0, 1, 3, 2]), root))
    y = m.Reshape(m.Transpose(m.MatMul(m.Softmax(scores, axis=-1), v), perm=[2, 0, 1, 3]), [-1, 8])
    y = m.Gemm(y, m.weights(8, 8, name="out.weight"), m.weights(8, name="out.bias"), transB=1)
    return m.Transpose(m.Reshape(y, [5, -1, 8]), perm=[1, 0, 2])


def vision_transformer(batch):
    m = Model(image=[batch, 3, 8, 8])
    x = m.Conv("image", m.weights(8, 3, 4, 4, name="patches.weight"), strides=[4, 4])
    x = m.Transpose(m.Reshape(x, [batch if batch != "batch" else 0, 8, 4]), perm=[0, 2, 1])
    token = m.Expand(m.weights(1, 1, 8, name="class_token"), m.Concat(batch_of(m, "image"), [1, 1], axis=0))
    x = m.Add(m.Concat(token, x, axis=1), m.weights(1, 5, 8, name="positions"))
    x = m.Add(time_first_attention(m, spelled_out_layer_norm(m, x, 8, "norm")), x)
    x = m.Gather(spelled_out_gelu(m, m.linear(x, 8, 6, "mlp")), 0, axis=1)
    return m.proto(m.Gemm(x, m.weights(3, 6, name="head.weight"), m.weights(3), transB=1, outputs=["scores"]))


@pytest.mark.parametrize("batch", BATCHES)
def test_a_transformer_becomes_the_layers_that_a_person_would_write(cortado, batch):
    net = Imported(cortado, vision_transformer(batch)).check()
    assert net.batch_is_free
    assert " ".join(kind for kind in net.types if kind not in ("Reshape", "Permute")) == (
        "Input Convolution Parameter Expand Concat Bias LayerNorm InnerProduct Attention InnerProduct Eltwise "
        "InnerProduct GELU Gather InnerProduct"
    )
    assert len(net.types) <= 17
    names = set(re.findall(r'layer { name: "(.*?)"', net.text))
    assert names >= {"image", "patches", "class_token", "positions", "norm", "qkv", "out", "mlp", "head"}
    assert "lr_mult" not in net.text


def test_an_imported_net_has_right_gradients_and_trains(cortado):
    net = Imported(cortado, vision_transformer(1))
    cortado.ok("check_gradients", "--model=net.prototxt", "--batch_size=2", "--samples=4")
    head = """layer { name: "data" type: "DummyData" top: "image" top: "label" dummy_data_param {
        shape { dim: [4, 3, 8, 8] } shape { dim: 4 } data_filler { type: "gaussian" } data_filler { value: 1 } } }"""
    loss = 'layer { name: "loss" type: "SoftmaxWithLoss" bottom: "scores" bottom: "label" top: "loss" }'
    cortado.write("train.prototxt", re.sub(r'layer { name: "image".*', head, net.text) + loss)
    cortado.write(
        "solver.prototxt",
        'net: "train.prototxt" base_lr: 0.02 lr_policy: "fixed" max_iter: 30 display: 1 random_seed: 1',
    )
    log = cortado.ok("train", "--solver=solver.prototxt", "--weights=net.caffemodel").stderr
    losses = [float(loss) for loss in re.findall(r"Iteration \d+.*, loss = (\S+)", log)]
    assert np.mean(losses[-5:]) < 0.25 * np.mean(losses[:3])


def convnext_block(m, x):
    y = m.Transpose(m.Conv(x, m.weights(4, 1, 3, 3), m.weights(4), group=4, pads=[1] * 4), perm=[0, 2, 3, 1])
    y = m.Gelu(m.linear(m.LayerNormalization(y, m.weights(4), m.weights(4)), 4, 8, "up"))
    return m.Add(m.Mul(m.weights(4, 1, 1), m.Transpose(m.linear(y, 8, 4, "down"), perm=[0, 3, 1, 2])), x)


def tanh_gelu(m, x):
    inner = m.Mul(math.sqrt(2 / math.pi), m.Add(x, m.Mul(0.044715, m.Mul(x, m.Mul(x, x)))))
    return m.Mul(x, m.Mul(0.5, m.Add(1.0, m.Tanh(inner))))


def group_norm(m, x):
    y = m.Reshape(m.InstanceNormalization(m.Reshape(x, [0, 2, -1]), [1.0, 1.0], [0.0, 0.0]), m.Shape(x))
    return m.Add(m.Mul(y, m.weights(4, 1, 1)), m.weights(4, 1, 1))


def biased_attention(m, x):
    scores = m.Add(m.Div(m.MatMul(x, m.Transpose(x, perm=[0, 1, 3, 2])), 3.0), m.weights(1, 4, 6, 6))
    return m.MatMul(m.Softmax(scores, axis=3), x)


def guarded_attention(m, x, mask):
    weights = m.Softmax(m.Add(m.MatMul(x, m.Transpose(x, perm=[0, 1, 3, 2])), [[0.0]] * 5 + [[mask]]))
    return m.MatMul(m.Where(m.IsNaN(weights), 0.0, weights), x)


def batch_norm(m, x, **attributes):
    return m.BatchNormalization(x, m.weights(4), m.weights(4), m.weights(4), [1e-6, 0.5, 1, 2], **attributes)


def shuffle(m, x):
    return m.Reshape(m.Transpose(m.Reshape(x, [-1, 2, 2, 6, 5]), perm=[0, 2, 1, 3, 4]), [-1, 4, 6, 5])


def windows(m, x):
    """As in Swin, the first axis holds the windows of all samples."""
    y = m.Reshape(m.Transpose(m.Reshape(x, [-1, 4, 2, 3, 5]), perm=[0, 2, 3, 4, 1]), [-1, 15, 4])
    y = m.Add(m.Reshape(m.Softmax(m.linear(y, 4, 3, "mix"), axis=1), [-1, 2, 15, 3]), m.weights(1, 2, 1, 3))
    return m.Flatten(y)


# Each takes N x 4 x 6 x 5, and gives these layers, or None if they do not matter.
FORMULAS = {
    "convnext": (convnext_block, "Convolution LayerNorm Convolution GELU Convolution Scale Eltwise"),
    "gelu": (lambda m, x: m.Mul(m.Mul(x, 0.5), m.Add(m.Erf(m.Mul(x, math.sqrt(0.5))), 1.0)), "GELU"),
    "tanh gelu": (tanh_gelu, "GELU"),
    "not gelu": (lambda m, x: m.Mul(m.Mul(x, 0.5), m.Add(m.Erf(m.Div(x, 1.4)), 1.0)), "Mul Div Erf Add Mul"),
    "silu": (lambda m, x: m.Mul(x, m.Sigmoid(x)), "Swish"),
    "hard swish": (lambda m, x: m.Mul(x, m.HardSigmoid(x, alpha=1 / 6)), "HardSwish"),
    "clipped hard swish": (lambda m, x: m.Div(m.Mul(x, m.Clip(m.Add(x, 3.0), 0.0, 6.0)), 6.0), "HardSwish"),
    "not hard swish": (lambda m, x: m.Mul(x, m.HardSigmoid(x)), "HardSigmoid Mul"),
    "group norm": (group_norm, "GroupNorm"),
    "attention": (biased_attention, "Permute Reshape Parameter Attention Reshape Permute"),
    "needless guard": (
        lambda m, x: guarded_attention(m, x, -1.0),
        "Permute Reshape Parameter Attention Reshape Permute",
    ),
    "masked row": (lambda m, x: guarded_attention(m, x, -math.inf), None),
    "batch norm": (batch_norm, "BatchNorm"),
    "batch norm with a tiny eps": (lambda m, x: batch_norm(m, x, epsilon=1e-7), "BatchNorm Scale"),
    "shuffle": (shuffle, "ShuffleChannel"),
    "windows": (windows, None),
    "shared product": (lambda m, x: m.Mul(m.Add(y := m.MatMul(x, m.weights(5, 3)), m.weights(3)), y), None),
    "uneven convolution": (lambda m, x: m.Conv(x, m.weights(2, 4, 3, 2), strides=[2, 1], auto_pad="SAME_UPPER"), None),
    "longer deconvolution": (
        lambda m, x: m.ConvTranspose(
            x, m.weights(4, 1, 2, 3), m.weights(2), group=2, strides=[3, 2], output_padding=[2, 1], pads=[0, 1, 1, 2]
        ),
        None,
    ),
    "uneven average": (lambda m, x: m.AveragePool(x, kernel_shape=[3, 2], strides=[2, 2], auto_pad="SAME_LOWER"), None),
    "sparse maximum": (lambda m, x: m.MaxPool(x, kernel_shape=[1, 1], strides=[3, 3], ceil_mode=1), None),
    "resize to a shape": (
        lambda m, x: m.Resize(m.GlobalAveragePool(x), "", "", m.Shape(x), mode="linear"),
        "Pooling Resize",
    ),
    "roll": (lambda m, x: m.Concat(m.Slice(x, [2], [END], [3]), m.Slice(x, [0], [2], [3]), axis=3), None),
    "reverse a view": (lambda m, x: m.Slice(m.Transpose(x, perm=[0, 3, 1, 2]), [-1], [-END], [1], [-2]), None),
    "long gather": (lambda m, x: m.Gather(x, np.arange(-5, 75).reshape(2, 40) % 6, axis=2), None),
    "weights on the left": (lambda m, x: m.MatMul(m.weights(3, 6), x), None),
    "layers on weights alone": (lambda m, x: m.Add(x, m.Tanh(m.MatMul(m.weights(6, 2), m.weights(2, 5)))), None),
    "einsum": (lambda m, x: m.Einsum(x, m.Tanh(x), equation="n c i d, n c j d -> n j c i"), None),
    "cubic": (lambda m, x: m.Resize(x, "", [1.0, 1, 1.5, 0.7], mode="cubic"), None),
    "pixel shuffle": (lambda m, x: m.DepthToSpace(x, blocksize=2, mode="CRD"), None),
}


@pytest.mark.parametrize("batch", BATCHES)
@pytest.mark.parametrize("name", FORMULAS)
def test_formulas(cortado, name, batch):
    build, types = FORMULAS[name]
    m = Model(x=[batch, 4, 6, 5])
    net = Imported(cortado, m.proto(build(m, "x"))).check()
    assert net.batch_is_free
    assert types is None or net.types[1:] == types.split()


def random_chain(m, random, shape):
    """Views, cuts and layers along any axis. Returns the last tensor."""
    x = "x"
    for _ in range(7):
        axis, kind = int(random.integers(len(shape))), random.integers(8)
        if kind < 2:
            order = random.permutation(len(shape)).tolist()
            x, shape = m.Transpose(x, perm=order), [shape[i] for i in order]
        elif kind == 2:
            first = int(random.choice([n for n in range(1, 13) if math.prod(shape) % n == 0]))
            shape = [first, *[1] * int(random.integers(2)), math.prod(shape) // first]
            x = m.Reshape(x, shape)
        elif kind == 3 and shape[axis] > 1:
            step = int(random.integers(1, 3))
            x, shape[axis] = m.Slice(x, [1], [END], [axis], [step]), len(range(1, shape[axis], step))
        elif kind == 4:
            x, shape[-1] = m.Add(m.MatMul(x, m.weights(shape[-1], 4)), m.weights(4)), 4
        elif kind == 5 and shape[-1] > 2:
            x = m.LayerNormalization(x, m.weights(shape[-1]), m.weights(shape[-1]), epsilon=0.01)
        elif kind == 6:
            x, shape[axis] = m.Concat(m.Tanh(x), x, axis=axis), 2 * shape[axis]
        else:
            x = m.Add(m.Softmax(x, axis=axis), m.weights(*(size if random.integers(2) else 1 for size in shape)))
    return m.Tanh(x)


@pytest.mark.parametrize("seed", range(24))
def test_random_chains_of_views(cortado, seed):
    shape = [1 + seed % 2, 4, 6, 3]
    m = Model(x=list(shape))
    net = Imported(cortado, m.proto(random_chain(m, np.random.default_rng(seed), shape))).check()
    assert net.batch_is_free or seed % 2 == 1


@pytest.mark.parametrize("batch", [3, "batch"])
def test_samples_that_meet_are_not_taken_for_separate_ones(cortado, batch):
    m = Model(x=[batch, 4])
    net = Imported(cortado, m.proto(m.Softmax(m.MatMul("x", m.Transpose("x"), name="gram"), axis=0)))
    assert net.batch_is_free == (batch == "batch")
    assert net.batch_is_free or "node 'gram' (MatMul) works across the samples" in net.result.stderr
    arrays = {"x": np.linspace(-1, 1, 12, dtype=np.float32).reshape(3, 4)}
    assert_agree(net.run(arrays), in_onnx_runtime(net.proto, arrays))


def test_a_net_that_has_folded_a_size_refuses_others(cortado):
    m = Model(x=["batch", 4])
    net = Imported(cortado, m.proto(m.Div("x", m.Cast(batch_of(m, "x"), to=1), outputs=["y"])), "--shape=x:5x4")
    assert "The net takes only x:5x4" in net.result.stderr
    net.check(open_size=5)
    assert predict(cortado, [np.ones((2, 4))], ["y"])[0].returncode == 1

    m = Model(x=["batch", 1, "height", "width"])
    proto = m.proto(m.Resize(m.GlobalAveragePool("x"), "", "", m.Shape("x"), outputs=["y"]))
    assert "made for x:1x1x224x224" in Imported(cortado, proto).result.stderr
    assert predict(cortado, [np.ones((2, 1, 4, 4))], ["y"])[0].returncode == 1
    assert not Imported(cortado, proto, "--shape=x:1x1x4x4").check().result.stderr
    cortado.refused(*IMPORT, "--shape=x:1x2x4x4", saying="the model fixes it at 1")
    cortado.refused(*IMPORT, "--shape=z:1x1x4x4", saying="not an input")


def test_sizes_that_no_layer_depends_on_stay_open(cortado):
    m = Model(x=["batch", 2, "height", "width"])
    y = m.Gemm(m.Flatten(m.GlobalAveragePool(m.Conv("x", m.weights(3, 2, 3, 3)))), m.weights(3, 2))
    assert not Imported(cortado, m.proto(y)).check(open_size=5).result.stderr


def test_ports_keep_their_names(cortado):
    m = Model(**{'in "put":0': [1, 3], "unused": [1, 2], "relu": [1, 3]})
    first = m.Relu(m.Add('in "put":0', "relu"), outputs=["/first/é"])
    net = Imported(cortado, m.proto(first, m.Identity(first, outputs=["same"]), m.Tanh(first, outputs=["add"])))
    assert "Input 'in \"put\":0': 1x3" in net.result.stdout
    net.check()


def test_only_real_weights_learn_and_only_real_ties_hold(cortado):
    m = Model(x=[1, 3, 4, 4])
    x = m.Div(m.Sub("x", m.weights(1, 3, 1, 1, name="mean")), m.constant([[[1.0]], [[2.0]], [[3.0]]], "std"))
    shared, ones = m.weights(3, 3, 1, 1, name="shared.weight"), m.constant(np.ones(4), "ones")
    x = m.Conv(m.Conv(m.Conv(x, shared), shared), m.Identity(shared, outputs=["copy.weight"]))
    x = m.LayerNormalization(m.LayerNormalization(x, ones), ones)
    x = m.Add(m.Mul(x, m.weights(1, name="block.gamma")), m.constant([0.0, -1e4, 0, 0], "mask"))
    net = Imported(cortado, m.proto(m.Softmax(x))).check()
    assert re.findall(r'layer { name: "(.*?)".*lr_mult: 0', net.text) == ["mean", "std", "mask"]
    assert re.findall(r'layer { name: "(.*?)".*param { name:', net.text) == ["shared", "shared_2"]
    assert 'name: "block.gamma" type: "Scale"' in net.text


def test_class_names_come_along(cortado):
    m = Model(x=[1, 2])
    proto = m.proto(m.Softmax("x", outputs=["y"]))
    proto.metadata_props.add(key="class_names", value='["cat", "dog"]')
    Imported(cortado, proto)
    assert "dog" in predict(cortado, [[[0, 1]]], ["y"])[0].stdout


def test_weights_of_16_bits(cortado):
    m = Model(x=[1, 4])
    weights = np.linspace(-2, 2, 8).reshape(4, 2).astype(np.float16)
    y = m.Cast(m.MatMul(m.Cast("x", to=onnx.TensorProto.FLOAT16), weights), to=1, outputs=["y"])
    x = np.float32([[1, 2, 3, 4]])
    assert_agree(Imported(cortado, m.proto(y)).run({"x": x}), {"y": x @ weights.astype(np.float32)})


def test_an_exported_net_comes_back(cortado, repository):
    text = (repository / "models/lenet/deploy.prototxt").read_text()
    cortado.write(
        "lenet.prototxt",
        re.sub(
            r"(num_output: \d+)", r'\1 weight_filler { type: "xavier" }', re.sub(r"weight_filler {[^}]*}", "", text)
        ),
    )
    exported = Exported(cortado, "--model=lenet.prototxt", snapshot(cortado, "lenet.prototxt"))
    net = Imported(cortado, exported.model).check()
    assert net.batch_is_free
    assert 'name: "conv1" type: "Convolution"' in net.text
    assert net.types.count("Convolution") == net.types.count("InnerProduct") == 2
    assert Exported(cortado, *NET).inputs == exported.inputs
