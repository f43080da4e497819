"""A damaged model is refused, and one that a script has edited is not."""

import struct

import h5py
import pytest
from tiny_project import TRAIN, write_project

TEST = ("test", "--model=net.prototxt", "--iterations=1")


def largest_dataset(file):
    datasets = [dataset for layer in file["data"].values() for dataset in layer.values()]
    return max(datasets, key=lambda dataset: dataset.size)


@pytest.fixture
def models(cortado):
    """The same weights as a binary model and as an HDF5 one."""
    for snapshot_format in ["BINARYPROTO", "HDF5"]:
        write_project(cortado, snapshot_format=snapshot_format, random_seed=1)
        cortado.ok(*TRAIN)
    return [cortado.folder / f"snaps/tiny_iter_10.caffemodel{ending}" for ending in ["", ".h5"]]


def test_a_flipped_bit_is_refused(cortado, models):
    with h5py.File(models[1]) as file:
        weight = struct.pack("<f", largest_dataset(file)[...].flat[0])
    for model in models:
        cortado.ok(*TEST, f"--weights={model}")
        content = bytearray(model.read_bytes())
        content[content.index(weight)] ^= 1
        model.write_bytes(content)
        cortado.refused(*TEST, f"--weights={model}", saying=[model.name, "checksum"])


def test_a_model_that_h5py_has_edited_loads(cortado, models):
    with h5py.File(models[1], "r+") as file:
        largest_dataset(file)[...] = 0.5
    cortado.ok(*TEST, f"--weights={models[1]}")


def test_upgrading_a_model_keeps_its_checksum(cortado, models):
    upgraded = cortado.folder / "new.caffemodel"
    cortado.ok("upgrade_net_proto_binary", models[0], upgraded)
    cortado.ok(*TEST, f"--weights={upgraded}")
    content = bytearray(upgraded.read_bytes())
    content[content.index(b"tiny")] ^= 1
    upgraded.write_bytes(content)
    cortado.refused(*TEST, f"--weights={upgraded}", saying="checksum")


def test_an_onnx_model_is_not_taken_for_a_solver_state(cortado):
    write_project(cortado)
    cortado.ok("export", "--model=net.prototxt", "--output=model.onnx")
    cortado.refused(*TRAIN, "--snapshot=model.onnx", saying="this file is an ONNX model")
