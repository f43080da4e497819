"""A net that trains in milliseconds, with its images and solver, for the tests of training."""

import random
import re

# Prime, so that no snapshot falls on the end of an epoch.
IMAGES = 13

DATA = """
layer { name: "feed" type: "ImageData" top: "data" top: "label"
  image_data_param { source: "list.txt" batch_size: 4 shuffle: true }
  transform_param { scale: 0.004 crop_size: 6 mirror: true } }
"""
BODY = """
layer { name: "conv" type: "Convolution" bottom: "data" top: "conv"
  convolution_param { num_output: 4 kernel_size: 3 weight_filler { type: "xavier" } } }
layer { name: "norm" type: "BatchNorm" bottom: "conv" top: "conv" }
layer { name: "relu" type: "ReLU" bottom: "conv" top: "conv" }
layer { name: "drop" type: "Dropout" bottom: "conv" top: "conv" }
"""
HEAD = """
layer { name: "fc" type: "InnerProduct" bottom: "conv" top: "fc"
  inner_product_param { num_output: 3 weight_filler { type: "xavier" } } }
layer { name: "loss" type: "SoftmaxWithLoss" bottom: "fc" bottom: "label" top: "loss" }
"""
TRAIN = ("train", "--solver=solver.prototxt")
SETTINGS = {
    "net": '"net.prototxt"',
    "base_lr": 0.01,
    "momentum": 0.9,
    "lr_policy": '"fixed"',
    "max_iter": 10,
    "display": 5,
    "snapshot": 5,
    "snapshot_prefix": '"snaps/tiny"',
    "random_seed": 7,
}


def write_solver(cortado, **changes):
    """A change to None removes a field."""
    fields = {**SETTINGS, **changes}
    text = "".join(f"{name}: {value}\n" for name, value in fields.items() if value is not None)
    cortado.write("solver.prototxt", text)


def write_project(cortado, body=BODY, **changes):
    for i in range(IMAGES):
        cortado.write(f"{i}.ppm", b"P6 8 8 255\n" + random.Random(i).randbytes(3 * 8 * 8))
    cortado.write("list.txt", "".join(f"{i}.ppm {i % 3}\n" for i in range(IMAGES)))
    cortado.write("net.prototxt", 'name: "tiny"' + DATA + body + HEAD)
    write_solver(cortado, **changes)


def edit(cortado, name, old, new):
    text = (cortado.folder / name).read_text()
    assert old in text
    cortado.write(name, text.replace(old, new))


def model_bytes(cortado, iteration):
    return (cortado.folder / f"snaps/tiny_iter_{iteration}.caffemodel").read_bytes()


def snapshot_iterations(cortado):
    return sorted(int(path.stem.rpartition("_")[2]) for path in cortado.folder.glob("snaps/*.solverstate"))


def figures(log):
    """The lines that hold losses, rates and outputs, without their timing."""
    lines = re.findall(r"\] +(Iteration \d.*|(?:Train|Test) net output.*)", log)
    return [re.sub(r" \(\S+ iter/s.*?\)", "", line) for line in lines]


def read_until(process, words):
    """Follows the log of a background run."""
    for line in process.stderr:
        if words in line:
            return line
    raise AssertionError(f"the run ended with {process.wait()} before it logged {words!r}")


def warnings_of_health(log):
    """By their first words. Each comes once, and holds nothing that Caffe's log parsers would take for a figure."""
    kinds = "The loss is stuck at chance|ReLUs are dead|Updates are far too \\w+|The net overfits"
    found = re.findall(rf"^W.*?\] ({kinds}): (.*)", log, re.MULTILINE)
    assert len(found) == len(dict(found))
    assert not any(re.search(r"Iteration \d|lr = |loss = |\]\s", text) for _, text in found)
    return dict(found)
