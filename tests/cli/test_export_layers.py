"""Each exportable layer gives Cortado's numbers in ONNX Runtime, at a batch size other than the file's."""

import re
from pathlib import Path

import numpy as np
import pytest
from deploy_helpers import Exported, assert_agree, caffemodel, input_layer, layer, predict_blobs

N, T = "batch", "time"
WRITTEN, RUN = {N: 2, T: 3}, {N: 3, T: 5}
IMAGE = (N, 4, 7, 6)
FILLED = 'weight_filler { type: "gaussian" std: 0.4 } bias_filler { type: "gaussian" }'
RANDOM = '{ type: "gaussian" }'

# How an input is drawn, by the start of its name. Others are normal.
DRAWS = {
    "positive": lambda random, shape: random.uniform(0.1, 2, shape),
    "tied": lambda random, shape: random.integers(-2, 1, shape),
    "index": lambda random, shape: random.integers(0, 3, shape),
    "cont": lambda random, shape: np.arange(np.prod(shape)).reshape(shape) % 4 != 1,
}


def blobs(*arrays):
    return " ".join(f"blobs {{ shape {{ dim: {list(np.shape(a))} }} data: {np.ravel(a).tolist()} }}" for a in arrays)


def convolution(options, kind="Convolution", bottoms="x", tops="y"):
    return layer(kind, bottoms, tops, f"convolution_param {{ {options} {FILLED} }}")


def inner_product(options="", bottoms="x", tops="y"):
    return layer("InnerProduct", bottoms, tops, f"inner_product_param {{ num_output: 4 {options} {FILLED} }}")


def pooling(options, bottoms="x", tops="y"):
    return layer("Pooling", bottoms, tops, f"pooling_param {{ {options} }}")


def recurrent(kind, bottoms, tops="y", options=""):
    return layer(kind, bottoms, tops, f"recurrent_param {{ num_output: 4 {options} {FILLED} }}")


def simple(kind, block="", options="", bottoms="x", tops="y"):
    return layer(kind, bottoms, tops, f"{block}_param {{ {options} }}" if block else "")


def each(kinds, bottoms):
    return "".join(layer(kind, bottoms, kind) for kind in kinds)


ROUNDINGS = ["ROUND_PREFER_CEIL", "FLOOR", "CEIL"]
MEAN, VARIANCE, SCALE, SHIFT = [1, -2, 0.5, 0], [4, 0.5, 2, 1], [2, -1, 0.5, 3], [0.1, 0, -1, 2]
PLANES = [np.reshape(values, (1, 4, 1, 1)) for values in (SCALE, SHIFT, MEAN, VARIANCE)]
BATCH_NORM = layer("BatchNorm", "y", "y", blobs(MEAN, VARIANCE, [2]))
SCALED = simple("Scale", "scale", f"bias_term: true filler {RANDOM} bias_filler {RANDOM}", "y", "z")
SEQUENCE = {"x": (T, N, 2, 3), "cont": (T, N)}

# Layers, and the shapes of their inputs if those are not just an IMAGE.
CASES = {
    "abs": simple("AbsVal"),
    "bnll": simple("BNLL"),
    "clip": simple("Clip", "clip", "min: -0.5 max: 1"),
    "dropout copies": simple("Dropout"),
    "dropout that scales at test time": simple("Dropout", "dropout", "scale_train: false dropout_ratio: 0.3"),
    "elu": simple("ELU", "elu", "alpha: 0.7"),
    "exp": simple("Exp", "exp", "base: 2 scale: 0.5 shift: 1"),
    "log": (simple("Log", "log", "base: 10 scale: 2 shift: 1", "positive"), {"positive": IMAGE}),
    "power": (simple("Power", "power", "power: -1.5 scale: 2 shift: 1", "positive"), {"positive": IMAGE}),
    "power that is constant": simple("Power", "power", "power: 2 scale: 0 shift: 3"),
    "prelu": simple("PReLU", "prelu", f"filler {RANDOM}"),
    "prelu shared": (simple("PReLU", "prelu", "channel_shared: true"), {"x": (N, 5)}),
    "relu": simple("ReLU") + simple("ReLU", "relu", "negative_slope: 0.1", tops="z"),
    "relu6": simple("Power", "power", "scale: 6", tops="big")
    + simple("ReLU6", bottoms="big")
    + simple("ReLU6", "relu6", "negative_slope: 0.1", "big", "z"),
    "sigmoid, tanh and swish": simple("Sigmoid")
    + simple("TanH", tops="z")
    + simple("Swish", "swish", "beta: 2", tops="w"),
    "threshold": simple("Threshold", "threshold", "threshold: 0.3"),
    "softmax": simple("Softmax") + simple("Softmax", "softmax", "axis: -2", tops="z"),
    "scale over two axes": simple(
        "Scale", "scale", f"num_axes: 2 filler {RANDOM} bias_term: true bias_filler {RANDOM}"
    ),
    "scale by a bottom": (simple("Scale", "scale", "axis: 0", "x s"), {"x": IMAGE, "s": (N, 4)}),
    "bias": simple("Bias", "bias", f"axis: 2 filler {RANDOM}")
    + simple("Bias", "bias", f"num_axes: 0 filler {RANDOM}", tops="z"),
    "eltwise": (
        simple("Eltwise", "eltwise", "coeff: [1, -2, 0.5]", "a b a")
        + simple("Eltwise", "eltwise", "operation: PROD", "a b", "z")
        + simple("Eltwise", "eltwise", "operation: MAX", "a b", "w"),
        {"a": IMAGE, "b": IMAGE},
    ),
    "axpy": (simple("Axpy", bottoms="a x b"), {"a": (N, 4), "x": IMAGE, "b": IMAGE}),
    "parameter and dummy data": layer("Parameter", "", "p", "parameter_param { shape { dim: 4 } } " + blobs(SCALE))
    + simple("DummyData", "dummy_data", "shape { dim: 4 } data_filler { value: 2 }", "", "d")
    + simple("Scale", bottoms="x p", tops="s")
    + simple("Bias", bottoms="s d"),
    "reduction": "".join(
        simple("Reduction", "reduction", f"operation: {operation} axis: {axis} coeff: 2", tops=operation)
        for axis, operation in enumerate(["ASUM", "MEAN", "SUMSQ", "SUM"])
    ),
    "batch norm alone": layer("BatchNorm", options=blobs(MEAN, VARIANCE, [2])),
    "batch norm of the batch": simple("BatchNorm", "batch_norm", "use_global_stats: false"),
    "nvcaffe's batch norm": layer(
        "BatchNorm", options="batch_norm_param { scale_bias: true } " + blobs(MEAN, VARIANCE, [1], SCALE, SHIFT)
    ),
    "segnet's bn": layer("BN", "x", "y mean variance", blobs(*PLANES[:2]))
    + layer("BN", "x", "z", "bn_param { bn_mode: INFERENCE } " + blobs(*PLANES[:2])),
    "pspnet's bn": layer("BN", options="bn_param { eps: 0.1 } " + blobs(*PLANES)),
    "folded into a convolution": convolution("num_output: 4 kernel_size: 3 bias_term: false") + BATCH_NORM + SCALED,
    "folded into a grouped deconvolution": convolution("num_output: 4 kernel_size: 2 group: 2", "Deconvolution")
    + BATCH_NORM
    + SCALED,
    "folded into an inner product": inner_product() + BATCH_NORM + simple("Bias", "bias", f"filler {RANDOM}", "y", "z"),
    "folded into a transposed inner product": inner_product("transpose: true") + BATCH_NORM + SCALED,
    "not folded past a second reader": convolution("num_output: 4 kernel_size: 1")
    + SCALED
    + simple("Eltwise", bottoms="y z", tops="w"),
    "normalize": simple("Normalize")
    + simple("Normalize", "norm", f"across_spatial: false channel_shared: false scale_filler {RANDOM}", tops="z"),
    "mvn": simple("MVN", "mvn", "eps: 0.1")
    + simple("MVN", "mvn", "across_channels: true normalize_variance: false", tops="z"),
    "lrn": simple("LRN", "lrn", "local_size: 3 alpha: 2 k: 2"),
    "lrn wider than TensorRT's": simple("LRN", "lrn", "local_size: 17 alpha: 2 k: 2"),
    "lrn within a channel": simple("LRN", "lrn", "local_size: 3 alpha: 2 k: 2 norm_region: WITHIN_CHANNEL"),
    "argmax with ties": (
        simple("ArgMax", "argmax", "axis: 1", "tied")
        + simple("ArgMax", "argmax", "axis: -1 top_k: 3", "tied", "z")
        + simple("ArgMax", "argmax", "top_k: 2 out_max_val: true", "tied", "w"),
        {"tied": IMAGE},
    ),
    "argmax of values": simple("ArgMax", "argmax", "axis: 2 out_max_val: true") + simple("ArgMax", tops="z"),
    "convolution": convolution("num_output: 6 group: 2 kernel_h: 3 kernel_w: 2 stride: [2, 1] pad_h: 2 dilation: 2"),
    "convolution of two bottoms": (
        convolution("num_output: 2 kernel_size: 3", bottoms="a b", tops="y z"),
        {"a": IMAGE, "b": IMAGE},
    ),
    "convolution in 3-D": (convolution("num_output: 2 kernel_size: [2, 3, 1] pad: 1"), {"x": (N, 2, 3, 4, 5)}),
    "convolution with two batch axes": convolution("num_output: 2 kernel_size: 3 axis: 2"),
    "convolution with no spatial axis": (convolution("num_output: 2 kernel_size: 1"), {"x": (N, 5)}),
    "deconvolution": convolution(
        "num_output: 6 group: 2 kernel_size: 4 stride: 2 pad: 1 dilation: [1, 2]", "Deconvolution"
    ),
    "depthwise": convolution("num_output: 4 kernel_size: 3", "ConvolutionDepthwise")
    + convolution("num_output: 8 kernel_size: 3", "DepthwiseConvolution", tops="z"),
    "im2col": convolution("kernel_size: [3, 2] stride: 2 pad: 1", "Im2col"),
    "inner product": inner_product() + inner_product("axis: 2 transpose: true bias_term: false", tops="z"),
    "embed": (simple("Embed", "embed", f"input_dim: 3 num_output: 5 {FILLED}", "index"), {"index": (N, 4)}),
    "pooling rounds up": pooling("kernel_size: 3 stride: 2") + pooling("pool: AVE kernel_size: 3 stride: 2", tops="z"),
    "pooling rounds down": pooling("pool: AVE kernel_size: 3 stride: 2 ceil_mode: false"),
    "an average counts padding but not overhang": (
        pooling("pool: AVE kernel_size: 3 stride: 2 pad: 1"),
        {"x": (N, 2, 6, 8)},
    ),
    "pooling drops a window of padding": pooling("kernel_size: 2 stride: 2 pad: 1")
    + pooling("pool: AVE kernel_size: 2 stride: 2 pad: 1", tops="z"),
    "pooling keeps an empty window": pooling("kernel_size: 1 stride: 4", tops="y mask"),
    "a kernel larger than the image": pooling("pool: AVE kernel_size: 7 stride: 2"),
    "global pooling": pooling("global_pooling: true") + pooling("pool: AVE global_pooling: true", tops="z"),
    "stochastic pooling": (pooling("pool: STOCHASTIC kernel_size: 3 stride: 2", "positive"), {"positive": IMAGE}),
    "a mask with ties and padding": (pooling("kernel_size: 3 stride: 2 pad: 1", "tied", "y mask"), {"tied": IMAGE}),
    "unpooling": pooling("kernel_size: 2 stride: 2", tops="p mask")
    + simple("Upsample", "upsample", "scale: 2 pad_out_h: true", "p mask"),
    "nearest upsampling": simple("Upsample", "upsample", "scale_h: 3 scale_w: 2"),
    "c3d": (
        simple("Convolution3D", "convolution3d", f"num_output: 4 kernel_size: 3 kernel_depth: 2 pad: 1 {FILLED}")
        + BATCH_NORM
        + simple("Pooling3D", "pooling3d", "kernel_size: 2 stride: 2 kernel_depth: 2 temporal_stride: 2", "y", "z")
        + simple("Pooling3D", "pooling3d", "pool: AVE kernel_size: 3 stride: 2 pad: 1 kernel_depth: 3", "y", "w"),
        {"x": (N, 2, 4, 5, 6)},
    ),
    "reorg": (
        simple("Reorg", "reorg", "stride: 2") + simple("Reorg", "reorg", "stride: 2 reverse: true", tops="z"),
        {"x": (N, 8, 4, 6)},
    ),
    "margin": simple("MarginInnerProduct", "margin_inner_product", f"num_output: 3 weight_filler {RANDOM}"),
    "spp": simple("SPP", "spp", "pyramid_height: 3") + simple("SPP", "spp", "pyramid_height: 2 pool: AVE", tops="z"),
    "interp": simple("Interp", "interp", "zoom_factor: 3 pad_end: -1")
    + simple("Interp", "interp", "height: 1 width: 4", tops="z"),
    "an average that does not count padding": pooling(
        "pool: AVE kernel_size: 3 stride: 2 pad: 1 count_include_pad: false"
    ),
    "gelu and the hard activations": simple("Power", "power", "scale: 3", tops="big")
    + each(["GELU", "HardSwish", "HardSigmoid", "DropPath", "LogSoftmax"], "big")
    + simple("GELU", "gelu", "approximation: TANH", "big"),
    "functions of one bottom": (
        each(["Neg", "Erf", "Floor", "Ceil", "Sign", "IsNaN"], "x")
        + each(["Sqrt", "Reciprocal"], "positive")
        + simple("Power", "power", "scale: 2 shift: 0.5", "Floor", "odd")
        + simple("Add", bottoms="odd Ceil", tops="halves")
        + simple("Round", bottoms="halves")
        + simple("Round", tops="z"),
        {"x": IMAGE, "positive": IMAGE},
    ),
    "broadcasting arithmetic": (
        each(["Add", "Sub", "Mul", "Min", "Max"], "x positive")
        + simple("Div", bottoms="x positive")
        + simple("Pow", bottoms="positive x", tops="z")
        + simple("Div", "arithmetic", "scalar: 2 scalar_first: true", "positive", "w"),
        {"x": IMAGE, "positive": (N, 1, 7, 1)},
    ),
    "comparisons": (
        each(["Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual"], "tied index")
        + simple("Where", bottoms="index tied x"),
        {"x": IMAGE, "tied": IMAGE, "index": (N, 4, 1, 1)},
    ),
    "norms of a sample": layer("LayerNorm", options="layer_norm_param { axis: 1 num_axes: 1 } " + blobs(SCALE, SHIFT))
    + simple("LayerNorm", "layer_norm", "axis: -2 eps: 0.1 scale_term: false", tops="z")
    + layer("GroupNorm", "x", "g", "group_norm_param { group: 2 } " + blobs(SCALE, SHIFT))
    + layer("InstanceNorm", "x", "i", blobs(SCALE, SHIFT))
    + simple("InstanceNorm", "instance_norm", "scale_term: false bias_term: false", tops="j"),
    "matmul": (
        simple("MatMul", "matmul", "transpose_b: true", "x b")
        + simple("MatMul", "matmul", "transpose_a: true", "x x", "z"),
        {"x": IMAGE, "b": (N, 1, 5, 6)},
    ),
    "attention": (
        simple("Attention", "attention", "heads: 2", "x")
        + simple("Attention", "attention", "heads: 3 causal: true scale: 0.3", "x k k", "z")
        + simple("Attention", "attention", "causal: true", "h h h", "w"),
        {"x": (N, 5, 12), "k": (N, 7, 12), "h": IMAGE},
    ),
    "attention with a mask that leaves some queries nothing": (
        simple("Log", bottoms="cont", tops="mask")
        + simple("Attention", "attention", "heads: 2 causal: true", "x mask"),
        {"x": (N, 5, 12), "cont": (N, 1, 1, 5)},
    ),
    "pad": "".join(
        simple("Pad", "pad", f"mode: {mode} {sizes}", tops=f"{mode}{i}")
        for mode in ["CONSTANT", "REFLECT", "EDGE", "WRAP"]
        for i, sizes in enumerate(["before: [1, 3] after: 2", "axis: 1 before: [0, -2, 9]"])
    ),
    "resize": "".join(
        simple("Resize", "resize", f"{mode} coordinates: {coordinates} {size}", tops=f"{coordinates}{i}{j}")
        for coordinates in ["HALF_PIXEL", "PYTORCH_HALF_PIXEL", "ALIGN_CORNERS", "ASYMMETRIC"]
        for i, size in enumerate(["scale: [2, 0.6]", "size: [1, 9]", "size: [13, 4]"])
        for j, mode in enumerate(["", "mode: NEAREST", *(f"mode: NEAREST rounding: {way}" for way in ROUNDINGS)])
    )
    + simple("Resize", "resize", "axis: 1 size: 3"),
    "reduce": "".join(
        simple("Reduce", "reduce", f"operation: {operation} {axes}", tops=operation)
        for operation, axes in [
            ("SUM", ""),
            ("MEAN", "axis: [0, 2]"),
            ("MAX", "axis: -1 keep_dims: true"),
            ("MIN", "axis: 1"),
        ]
    ),
    "strided slice": simple("StridedSlice", "strided_slice", "axis: [3, 1] begin: [-99, 1] end: [-1, 99] step: [2, 1]")
    + simple("StridedSlice", "strided_slice", "axis: [0, 2] step: [-1, -3]", tops="z")
    + simple("StridedSlice", "strided_slice", "axis: [2, 3] begin: [99, -2] end: [1, -99] step: [-2, -1]", tops="w"),
    "gather": (
        simple("Gather", "gather", "axis: 1 index: -1")
        + simple("Gather", "gather", "axis: 2 index: [6, 0, -2, 0] shape { dim: [2, 2] }", tops="z")
        + simple("Gather", "gather", "axis: -1", "x tied", "w"),
        {"x": IMAGE, "tied": (5,)},
    ),
    "a class token": simple("Parameter", "parameter", f"shape {{ dim: [1, 1, 7, 1] }} filler {RANDOM}", "", "p")
    + simple("Expand", "expand", "shape { dim: [0, 1, 1, 6] }", "p x", "e")
    + simple("Concat", bottoms="e x"),
    "reshape": simple("Reshape", "reshape", "shape { dim: [0, 2, -1] }")
    + simple("Reshape", "reshape", "shape { dim: [-1, 6] }", tops="z"),
    "flatten": simple("Flatten") + simple("Flatten", "flatten", "axis: 0 end_axis: 1", tops="z"),
    "split and silence": simple("Split", tops="a b c") + simple("Silence", bottoms="c", tops=""),
    "concat": (
        simple("Concat", bottoms="a b") + simple("Concat", "concat", "axis: 0", "a b", "z"),
        {"a": IMAGE, "b": IMAGE},
    ),
    "slice": simple("Slice", "slice", "axis: -1 slice_point: [1, 4]", tops="a b c") + simple("Slice", tops="y z"),
    "slice of the batch": simple("Tile", "tile", "axis: 0 tiles: 2", tops="t")
    + simple("Slice", "slice", "slice_dim: 0", "t", "y z"),
    "crop": (
        simple("Crop", "crop", "offset: [1, 2]", "x like") + simple("Crop", "crop", "axis: 0", "x like", "z"),
        {"x": IMAGE, "like": (N, 2, 4, 3)},
    ),
    "tile": simple("Tile", "tile", "tiles: 3"),
    "permute": simple("Permute", "permute", "order: [2, 0]"),
    "shuffle": (simple("ShuffleChannel", "shuffle_channel", "group: 2"), {"x": (N, 6, 2, 3)}),
    "batch reindex": (simple("BatchReindex", bottoms="x index"), {"x": IMAGE, "index": (5,)}),
    "filter": (
        simple("Filter", bottoms="x cont", tops="kept") + inner_product(bottoms="kept"),
        {"x": IMAGE, "cont": (N,)},
    ),
    "lstm": (recurrent("LSTM", "x cont") + inner_product("axis: 2", "y", "z"), SEQUENCE),
    "lstm with a static input and its state": (
        recurrent("LSTM", "x cont fixed h c", "y last_h last_c", "expose_hidden: true"),
        {**SEQUENCE, "fixed": (N, 3), "h": (1, N, 4), "c": (1, N, 4)},
    ),
    "rnn": (recurrent("RNN", "x cont fixed"), {**SEQUENCE, "fixed": (N, 3)}),
    "lstm unit": (
        simple("LSTMUnit", bottoms="c gates cont", tops="y z"),
        {"c": (1, 3, 4), "gates": (1, 3, 16), "cont": (1, 3)},
    ),
}


def case(name):
    return CASES[name] if isinstance(CASES[name], tuple) else (CASES[name], {"x": IMAGE})


@pytest.mark.parametrize("name", CASES)
def test_onnx_runtime_agrees(cortado, name):
    layers, shapes = case(name)
    written = {blob: [WRITTEN.get(size, size) for size in shape] for blob, shape in shapes.items()}
    # The layers' blobs come from their fillers, which give both commands the same values.
    anchor = layer("Bias", next(iter(shapes)), "anchor", "bias_param { num_axes: 0 }")
    cortado.write("net.prototxt", input_layer(written) + layers + anchor)
    cortado.write("w.caffemodel", caffemodel({"anchor_Bias": [np.float32(1)]}))
    flags = ["--model=net.prototxt", "--weights=w.caffemodel"]
    exported = Exported(cortado, *flags)
    assert exported.inputs == {blob: list(shape) for blob, shape in shapes.items()}
    assert len(exported.outputs) > 1
    if name.startswith("folded"):
        assert "Mul" not in exported.operators

    random = np.random.default_rng(0)
    arrays = {
        blob: DRAWS.get(blob, lambda r, s: r.normal(size=s))(random, [RUN.get(size, size) for size in shape]).astype(
            "f4"
        )
        for blob, shape in shapes.items()
    }
    # Unoptimised, nothing is folded on Cortado's side.
    expected = predict_blobs(cortado, [*flags, "--optimize=false"], arrays, exported.outputs)
    assert_agree(exported.in_onnx_runtime(arrays), expected)


def test_every_layer_of_inference_has_a_case():
    sources = "".join(path.read_text() for path in (Path(__file__).resolve().parents[2] / "src/layers").glob("*.cpp"))
    types = set(re.findall(r"^CORTADO_REGISTER_LAYER(?:_AS)?\((\w+)", sources, re.MULTILINE))
    covered = set(re.findall(r'type: "(\w+)"', "".join(case(name)[0] for name in CASES)))
    data = {"Data", "DenseImageData", "GraphData", "HDF5Data", "HDF5Output", "ImageData", "Input", "Python"}
    data |= {"AnnotatedData", "WindowData"}
    in_test_export_graphs = {"GraphPooling", "RelGraphConv"}
    in_test_rcnn = {"Proposal", "PSROIPooling", "ROIAlign", "ROIPooling"}
    covered |= in_test_rcnn | {"BoxAnnotatorOHEM", "SmoothL1LossOHEM", "SoftmaxWithLossOHEM"}  # these only train
    covered |= {"DetectionEvaluate", "PriorBox"}  # in test_ssd_layers.py
    assert {kind for kind in types - covered - data - in_test_export_graphs if not kind.endswith("Loss")} == {
        "Accuracy"
    }
