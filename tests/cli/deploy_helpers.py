"""Makes weights without training, and runs models in Cortado, ONNX Runtime and OpenVINO."""

import json

import numpy as np
import pytest

# Operators that the tables of ONNX Runtime, OpenVINO and TensorRT all list.
PORTABLE_OPERATORS = """
    Abs Add ArgMax AveragePool Cast Clip Concat Conv ConvTranspose Div Dropout Elu Equal Exp Expand Flatten Gather
    Gemm GlobalAveragePool GlobalMaxPool Greater Identity LeakyRelu Log LRN MatMul Max MaxPool Min Mul NonZero Pad
    Pow PRelu RandomNormal RandomUniform ReduceMax ReduceMean ReduceMin ReduceSum Relu Reshape Resize Scan
    ScatterElements Shape Sigmoid Slice Softmax Softplus Sqrt Squeeze Sub Tanh Tile TopK Transpose Unsqueeze Where
    Floor GatherElements Less LessOrEqual Neg Not RandomNormalLike RandomUniformLike Range Reciprocal Sign
    NonMaxSuppression
    Ceil Erf HardSigmoid InstanceNormalization LogSoftmax Round
"""


def layer(kind, bottoms="x", tops="y", options=""):
    """Named after its first top and its type."""
    wires = [f'bottom: "{name}"' for name in bottoms.split()] + [f'top: "{name}"' for name in tops.split()]
    return f'layer {{ name: "{(tops or bottoms).split()[0]}_{kind}" type: "{kind}" {" ".join(wires)} {options} }}\n'


def input_layer(shapes):
    dims = " ".join(f"shape {{ dim: {list(shape)} }}" for shape in shapes.values())
    return layer("Input", "", " ".join(shapes), f"input_param {{ {dims} }}")


def _field(number, payload):
    head, length = (
        bytes([number << 3 | 2]) if number < 16 else bytes([(number << 3 | 2) & 127 | 128, number >> 4]),
        len(payload),
    )
    while length > 127:
        head, length = head + bytes([length & 127 | 128]), length >> 7
    return head + bytes([length]) + payload


def blob_proto(values):
    values = np.asarray(values, np.float32)
    dims = b"".join(bytes([size & 127 | 128, size >> 7 & 127 | 128, size >> 14]) for size in values.shape)
    return _field(7, _field(1, dims)) + _field(5, values.tobytes())


def caffemodel(layers):
    """From the blobs of each layer's name."""
    return b"".join(
        _field(100, _field(1, name.encode()) + b"".join(_field(7, blob_proto(blob)) for blob in blobs))
        for name, blobs in layers.items()
    )


def solverstate(model, history):
    """At iteration 1, with Caffe's fields alone."""
    return b"\x08\x01" + _field(2, model.encode()) + b"".join(_field(3, blob_proto(blob)) for blob in history)


def snapshot(cortado, model, iterations=1, solver="base_lr: 0"):
    """Trains, by default only for as long as gives BatchNorm statistics. Returns the flag for the weights."""
    cortado.write(
        "solver.prototxt",
        f'net: "{model}" lr_policy: "fixed" max_iter: {iterations} random_seed: 1 snapshot_prefix: "w" {solver}',
    )
    cortado.ok("train", "--solver=solver.prototxt")
    return f"--weights=w_iter_{iterations}.caffemodel"


def json_lines(result):
    return [json.loads(line) for line in result.stdout.splitlines()]


def predict_blobs(cortado, flags, arrays, blobs):
    for name, array in arrays.items():
        np.save(cortado.folder / f"{name}.npy", array)
    cortado.ok("predict", *flags, f"--blob={','.join(blobs)}", *(f"{name}.npy" for name in arrays))
    return {name: np.load(cortado.folder / f"predictions/{name.replace('/', '_')}.npy") for name in blobs}


class Exported:
    """A model that has passed ONNX's checker, shape inference included."""

    def __init__(self, cortado, *flags, also_using=()):
        onnx = pytest.importorskip("onnx")
        self.result = cortado.ok("export", *flags, "--output=model.onnx")
        self.path = cortado.folder / "model.onnx"
        self.model = onnx.load(self.path)
        onnx.checker.check_model(self.model, full_check=True)
        graph = self.model.graph
        self.operators = [node.op_type for node in graph.node]
        assert set(self.operators) <= {*PORTABLE_OPERATORS.split(), *also_using}
        self.inputs, self.outputs = (
            {port.name: [d.dim_param or d.dim_value for d in port.type.tensor_type.shape.dim] for port in ports}
            for ports in (graph.input, graph.output)
        )
        self.metadata = {entry.key: entry.value for entry in self.model.metadata_props}

    def in_onnx_runtime(self, arrays):
        runtime = pytest.importorskip("onnxruntime")
        runtime.disable_telemetry_events()
        options = runtime.SessionOptions()
        options.intra_op_num_threads = 1
        session = runtime.InferenceSession(self.path, options, providers=["CPUExecutionProvider"])
        return dict(zip(self.outputs, session.run(None, arrays), strict=True))

    def in_openvino(self, arrays):
        # It would choose bf16 on a CPU that has it.
        options = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": 1}
        results = pytest.importorskip("openvino").Core().compile_model(self.path, "CPU", options)(arrays)
        return {name: results[name] for name in self.outputs}


def assert_agree(actual, expected):
    """To 1e-4 of each output's size."""
    for name, values in expected.items():
        assert actual[name].shape == values.shape, name
        assert np.isfinite(values).all(), name
        assert np.abs(actual[name] - values).max() <= 1e-4 * np.abs(values).max(), name
