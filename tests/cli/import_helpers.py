"""Builds ONNX models, imports them, and compares the nets with ONNX Runtime."""

import re

import numpy as np
import pytest
from deploy_helpers import assert_agree

onnx = pytest.importorskip("onnx")


class Model:
    """`model.Add(x, 1.0)` adds a node and returns its output. Operands that are no names become initializers."""

    def __init__(self, opset=20, **inputs):
        self.opset, self.inputs, self.nodes, self.initializers = opset, inputs, [], []
        self.random = np.random.default_rng(0)

    def constant(self, values, name=None):
        values = np.asarray(values)
        name = name or f"val_{len(self.initializers)}"
        self.initializers.append(
            onnx.numpy_helper.from_array(values.astype(np.float32) if values.dtype == float else values, name)
        )
        return name

    def weights(self, *shape, name=None):
        return self.constant(self.random.normal(size=shape) * 0.5, name)

    def __getattr__(self, op):
        def add(*operands, name=None, outputs=None, **attributes):
            inputs = [operand if isinstance(operand, str) else self.constant(operand) for operand in operands]
            outputs = outputs or [f"t{len(self.nodes)}"]
            self.nodes.append(onnx.helper.make_node(op, inputs, outputs, name, **attributes))
            return outputs[0] if len(outputs) == 1 else outputs

        return add

    def linear(self, x, inputs, outputs, name):
        return self.Add(self.MatMul(x, self.weights(inputs, outputs)), self.weights(outputs, name=f"{name}.bias"))

    def proto(self, *outputs):
        info = onnx.helper.make_tensor_value_info
        graph = onnx.helper.make_graph(
            self.nodes,
            "test",
            [info(name, onnx.TensorProto.FLOAT, shape) for name, shape in self.inputs.items()],
            [info(name, onnx.TensorProto.FLOAT, None) for name in outputs],
            self.initializers,
        )
        return onnx.helper.make_model(graph, opset_imports=[onnx.helper.make_opsetid("", self.opset)], ir_version=10)


def in_onnx_runtime(proto, arrays):
    runtime = pytest.importorskip("onnxruntime")
    runtime.disable_telemetry_events()
    options = runtime.SessionOptions()
    options.intra_op_num_threads = 1
    options.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = runtime.InferenceSession(proto.SerializeToString(), options, providers=["CPUExecutionProvider"])
    return dict(zip((output.name for output in proto.graph.output), session.run(None, arrays), strict=True))


IMPORT = ("import", "--model=model.onnx", "--output=net")
NET = ("--model=net.prototxt", "--weights=net.caffemodel")


def predict(cortado, arrays, outputs):
    """The result of `predict`, and a function that gives an output that it saved."""
    files = [f"input{i}.npy" for i in range(len(arrays))]
    for file, array in zip(files, arrays, strict=True):
        np.save(cortado.folder / file, np.asarray(array, np.float32))
    result = cortado.run("predict", *NET, f"--blob={','.join(outputs)}", *files)
    return result, lambda name: np.load(cortado.folder / f"predictions/{name.replace('/', '_')}.npy")


class Imported:
    def __init__(self, cortado, proto, *flags):
        self.cortado, self.proto = cortado, proto
        cortado.write("model.onnx", proto.SerializeToString())
        self.result = cortado.ok(*IMPORT, *flags)
        self.text = (cortado.folder / "net.prototxt").read_text()
        self.types = re.findall(r' type: "(\w+)"', self.text)
        self.batch_is_free = "a free batch size" in self.result.stdout

    def run(self, arrays):
        outputs = [output.name for output in self.proto.graph.output]
        result, saved = predict(self.cortado, list(arrays.values()), outputs)
        assert result.returncode == 0, result.stderr
        return {name: saved(name) for name in outputs}

    def check(self, open_size=4):
        """Runs three of the model's batches at once if the batch is free, and one otherwise."""
        random = np.random.default_rng(1)
        shapes = {
            port.name: [dim.dim_value or open_size for dim in port.type.tensor_type.shape.dim]
            for port in self.proto.graph.input
        }
        batches = [
            {name: random.normal(size=shape).astype(np.float32) for name, shape in shapes.items()}
            for _ in range(3 if self.batch_is_free else 1)
        ]

        def joined(parts):
            return (
                {name: np.concatenate([part[name] for part in parts]) for name in parts[0]} if parts[1:] else parts[0]
            )

        assert_agree(self.run(joined(batches)), joined([in_onnx_runtime(self.proto, batch) for batch in batches]))
        return self
