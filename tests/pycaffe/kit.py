"""What the cases share. It runs on Python 3.6 and later, with NumPy 1 or 2."""

import json
import os
import platform
import struct
import subprocess
import sys
import zlib

import numpy as np

import caffe


def plain(value):
    """Turn a value into JSON's types."""
    if isinstance(value, np.ndarray):
        values = value.ravel().tolist()
        if value.dtype.kind == "f":
            values = [float(f"{item:.7g}") for item in values]
        return {"dtype": value.dtype.name, "shape": list(value.shape), "values": values}
    if isinstance(value, np.generic):
        return plain(value.item())
    if isinstance(value, float):
        return float(f"{value:.7g}")
    if isinstance(value, dict):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return [plain(item) for item in value]
    return value


def note(name, value):
    """Record one answer. A case that is run by hand prints it."""
    line = json.dumps([name, plain(value)])
    if "CASE_NOTES" not in os.environ:
        print(line)
        return
    with open(os.environ["CASE_NOTES"], "a") as notes:
        notes.write(line + "\n")


def raises(kind, function, *args, **kwargs):
    """Say whether the call raises `kind` or a subclass. Other exceptions pass through."""
    try:
        function(*args, **kwargs)
    except kind:
        return True
    return False


def random_state(key):
    return np.random.RandomState(zlib.crc32(str(key).encode()))


def normal(key, *shape):
    """Float32 noise that depends only on the key and the shape."""
    return np.asarray(random_state(key).standard_normal(shape), dtype=np.float32)


def labels(key, classes, *shape):
    return random_state(key).randint(classes, size=shape).astype(np.float32)


def fill(net, key="weights"):
    """Give every parameter of the net known values."""
    for name, blobs in net.params.items():
        for index, blob in enumerate(blobs):
            shape = blob.data.shape
            size = np.prod(shape[1:]) ** -0.5 if len(shape) > 1 else 0.3
            blob.data[...] = normal((key, name, index), *shape) * np.float32(size)
    return net


def weights(net):
    return {name: [blob.data.copy() for blob in blobs] for name, blobs in net.params.items()}


def gradients(net):
    return {name: [blob.diff.copy() for blob in blobs] for name, blobs in net.params.items()}


def moved(net, start):
    """The change of each parameter since `start = weights(net)`."""
    return {name: [a - b for a, b in zip(now, start[name])] for name, now in weights(net).items()}


def shapes(net):
    return [(name, blob.data.shape) for name, blob in net.blobs.items()]


def write(path, *parts):
    with open(path, "w") as file:
        file.write("\n".join(parts) + "\n")
    return path


def files(prefix):
    return sorted(name for name in os.listdir(".") if name.startswith(prefix))


def png(path, image):
    """Write a uint8 array of height x width x 1, 3 or 4 channels."""
    height, width, channels = image.shape
    header = struct.pack(">IIBBBBB", width, height, 8, {1: 0, 3: 2, 4: 6}[channels], 0, 0, 0)
    rows = zlib.compress(b"".join(b"\0" + row.tobytes() for row in image))
    with open(path, "wb") as file:
        file.write(b"\x89PNG\r\n\x1a\n")
        for chunk in (b"IHDR" + header, b"IDAT" + rows, b"IEND"):
            file.write(struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk)))
    return path


def pixels(key, *shape):
    return random_state(key).randint(256, size=shape).astype(np.uint8)


def fields(value):
    """The fields that are set in a message. Its text would do, but floats print differently by version."""
    if hasattr(value, "ListFields"):
        return {field.name: fields(item) for field, item in value.ListFields()}
    if isinstance(value, bytes):
        return list(value)
    if isinstance(value, (str, int, float)):
        return value
    return [fields(item) for item in value]


def parse(message, path):
    """Read a binary file into the message."""
    with open(path, "rb") as file:
        message.ParseFromString(file.read())
    return message


def make_net(*parts, phase=caffe.TEST):
    """Build a net from pieces of prototxt, kept in net.prototxt, and fill it."""
    return fill(caffe.Net(write("net.prototxt", *parts), phase))


def solver_file(settings, *parts):
    """Write a net and a solver for it. The rate is 0.1 and fixed, unless the settings differ."""
    write("net.prototxt", *parts)
    defaults = [("base_lr", "0.1"), ("lr_policy", '"fixed"'), ("snapshot_prefix", '"snap"')]
    lines = ["{}: {}".format(*pair) for pair in defaults if pair[0] not in settings]
    return write("solver.prototxt", 'net: "net.prototxt"', settings, *lines)


def make_solver(settings, *parts):
    solver = caffe.get_solver(solver_file(settings, *parts))
    fill(solver.net)
    return solver


def feed(net, key, classes=3):
    """Fill the blobs `data` and `label`."""
    net.blobs["data"].data[...] = normal(key, *net.blobs["data"].data.shape)
    if "label" in net.blobs:
        net.blobs["label"].data[...] = labels(key, classes, *net.blobs["label"].data.shape)


def command(*words):
    """Run the command line with this interpreter's environment active and this folder on PYTHONPATH.

    Return the exit status and the output.
    """
    if not os.environ.get("CASE_BINARY"):
        sys.exit("no cortado or caffe beside the interpreter: name one with --binary")
    env = dict(os.environ)
    for name, first in [("PATH", os.path.dirname(sys.executable)), ("PYTHONPATH", os.getcwd())]:
        env[name] = os.pathsep.join(filter(None, [first, env.get(name)]))
    if sys.prefix != sys.base_prefix:
        env["VIRTUAL_ENV"] = sys.prefix
    env.pop("CASE_NOTES", None)
    flags = ["--gpu=0"] if env.get("CASE_GPU") == "1" else []
    done = subprocess.run(
        [env["CASE_BINARY"], *words, *flags], env=env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
    )
    output = done.stdout.decode(errors="replace")
    print(output, flush=True)
    return done.returncode, output


# Pieces of prototxt. Several bottoms or tops are written with spaces between them.


def layer(kind, name, bottoms, tops=None, more=""):
    ends = [f'bottom: "{blob}"' for blob in bottoms.split()]
    ends += [f'top: "{blob}"' for blob in (name if tops is None else tops).split()]
    return 'layer {{ name: "{}" type: "{}" {} {} }}'.format(name, kind, " ".join(ends), more)


def source(name, *shape, more=""):
    dims = " ".join(f"dim: {size}" for size in shape)
    return layer("Input", name, "", more=f"input_param {{ shape {{ {dims} }} }} {more}")


def conv(name, bottom, outputs, options="kernel_size: 3 pad: 1", more="", kind="Convolution"):
    settings = f"convolution_param {{ num_output: {outputs} {options} }} {more}"
    return layer(kind, name, bottom, more=settings)


def dense(name, bottom, outputs, more=""):
    settings = f"inner_product_param {{ num_output: {outputs} }} {more}"
    return layer("InnerProduct", name, bottom, more=settings)


def relu(name, blob):
    return layer("ReLU", name, blob, blob)


def pool(name, bottom, options="pool: MAX kernel_size: 2 stride: 2"):
    return layer("Pooling", name, bottom, more=f"pooling_param {{ {options} }}")


def python(kind, name, bottoms, tops=None, param_str="", more="", module="__main__"):
    fields = f'module: "{module}" layer: "{kind}" param_str: {json.dumps(param_str)}'
    return layer("Python", name, bottoms, tops, f"python_param {{ {fields} }} {more}")


FORCE = "force_backward: true"
BODY = "\n".join(
    [
        conv("conv1", "data", 3),
        relu("relu1", "conv1"),
        pool("pool1", "conv1"),
        dense("fc1", "pool1", 5),
        relu("relu2", "fc1"),
        dense("fc2", "fc1", 3),
    ]
)
LOSS = layer("SoftmaxWithLoss", "loss", "fc2 label")
DEPLOY = "\n".join([source("data", 2, 3, 4, 4), BODY, layer("Softmax", "prob", "fc2")])
TRAINING = "\n".join([source("data", 4, 3, 4, 4), source("label", 4), BODY, LOSS])

if os.environ.get("CASE_GPU") == "1":
    caffe.set_device(0)
    caffe.set_mode_gpu()
    if hasattr(caffe, "set_precision"):  # Caffe has only this one
        caffe.set_precision("fp32")
else:
    caffe.set_mode_cpu()

note(
    "versions",
    "Caffe {}{}, Python {}, NumPy {}".format(
        getattr(caffe, "__version__", "?"),
        " (master)" if hasattr(getattr(caffe, "SGDSolver", None), "apply_update") else "",
        platform.python_version(),
        np.__version__,
    ),
)
