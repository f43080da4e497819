"""convert_imageset, convert_mnist_data, convert_cifar_data and compute_image_mean."""

import gzip
import os
import re
import resource
import signal
import struct
import subprocess

import numpy as np
import pytest
from data_helpers import data_layer, first_batch, png, write_image_set

IMAGES = np.random.default_rng(0).integers(0, 256, (6, 2, 3, 3))
CONVERT = ("convert_imageset", "images/", "list.txt", "db")


def idx(array):
    return struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape) + array.astype(np.uint8).tobytes()


def channel_means(cortado, *arguments):
    log = cortado.ok("compute_image_mean", *arguments).stderr
    return [float(value) for value in re.findall(r"mean_value channel \[\d\]: (\S+)", log)]


def traces_of_database(cortado):
    return [name for name in os.listdir(cortado.folder) if "db" in name]


@pytest.mark.parametrize("flags", [[], ["--backend=leveldb"], ["--encoded"], ["--encode_type=.PNG", "--check_size"]])
def test_images_come_back_as_bgr_planes(cortado, flags):
    write_image_set(cortado, IMAGES)
    cortado.ok(*CONVERT, *flags)
    data, labels = first_batch(cortado, data_layer("db", 6))
    assert data.tolist() == IMAGES.transpose(0, 3, 1, 2).ravel().tolist()
    assert labels.tolist() == list(range(6))
    assert channel_means(cortado, "db") == pytest.approx(IMAGES.mean((0, 1, 2)), rel=1e-5)


@pytest.mark.parametrize("flags", [[], ["--encoded"], ["--encode_type=jpg"]])
def test_gray_and_resizing_reach_the_records(cortado, flags):
    write_image_set(cortado, [np.full((5, 4, 3), (0, 0, 200)), np.full((3, 9, 3), (0, 200, 0))])
    cortado.ok(*CONVERT, "--gray", "--resize_height=2", "--resize_width=3", *flags)
    assert first_batch(cortado, data_layer("db", 2))[0] == pytest.approx([59.8] * 6 + [117.4] * 6, abs=1)


def test_an_encode_type_gives_gray_files_three_channels(cortado):
    write_image_set(cortado, [np.full((1, 1), 7), np.full((1, 1, 3), (1, 2, 3))])
    cortado.ok(*CONVERT, "--encode_type=png")
    assert first_batch(cortado, data_layer("db", 2))[0].tolist() == [7, 7, 7, 1, 2, 3]


def test_shuffling_keeps_images_with_their_labels(cortado):
    write_image_set(cortado, [[[10 * i]] for i in range(20)])
    cortado.ok(*CONVERT, "--gray", "--shuffle")
    data, labels = first_batch(cortado, data_layer("db", 20))
    assert labels.tolist() != sorted(labels) == list(range(20))
    assert data.tolist() == (10 * labels).tolist()


@pytest.mark.parametrize(
    ("name", "content", "flags", "saying"),
    [
        ("images/4.png", png(IMAGES[4])[:50], [], ["list.txt:5", "4.png", "cut short"]),
        ("images/4.png", png(IMAGES[4])[:50], ["--encoded"], ["4.png", "cut short"]),
        ("images/4.png", png(np.zeros((7, 7))), ["--check_size"], ["4.png", "3x7x7", "3x2x3"]),
        ("list.txt", "0.png 0\nlost.png 1\n", [], ["list.txt:2", "images/lost.png"]),
        ("list.txt", "0.png cat\n", [], ["list.txt:1", "cat"]),
        ("unused", "", ["--resize_height=4"], ["--resize_width"]),
        ("unused", "", ["--encode_type=gif"], ["gif"]),
        ("unused", "", ["--backend=sqlite"], ["sqlite"]),
    ],
    ids=["cut", "cut-encoded", "other-size", "missing", "word-as-label", "half-a-size", "encoding", "backend"],
)
def test_a_refused_conversion_leaves_nothing(cortado, name, content, flags, saying):
    write_image_set(cortado, IMAGES)
    cortado.write(name, content)
    cortado.refused(*CONVERT, *flags, saying=saying)
    assert traces_of_database(cortado) == []


@pytest.mark.parametrize("backend", ["lmdb", "leveldb"])
def test_a_full_disk_leaves_nothing(cortado, backend):
    def fill_disk():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))

    write_image_set(cortado, np.random.default_rng(0).integers(0, 256, (6, 100, 100, 3)))
    command = cortado.command(*CONVERT, f"--backend={backend}")
    result = subprocess.run(
        command, cwd=cortado.folder, env=cortado.environment, preexec_fn=fill_disk, capture_output=True, check=False
    )
    assert result.returncode == 1
    assert b"cannot write database 'db'" in result.stderr
    assert traces_of_database(cortado) == []


def test_a_database_outlasts_a_second_conversion(cortado):
    write_image_set(cortado, IMAGES)
    cortado.ok(*CONVERT)
    cortado.refused(*CONVERT, "--gray", saying=["'db'", "exists"])
    assert len(channel_means(cortado, "db")) == 3


def test_a_mean_needs_one_size(cortado):
    write_image_set(cortado, [IMAGES[0], np.zeros((7, 7))])
    cortado.ok(*CONVERT)
    cortado.refused("compute_image_mean", "db", "mean.binaryproto", saying=["00000001_1.png", "3x7x7"])
    assert not (cortado.folder / "mean.binaryproto").exists()


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_mnist_files_plain_or_gzipped(cortado, pack):
    cortado.write("images", pack(idx(IMAGES[..., 0])))
    cortado.write("labels", pack(idx(np.arange(250, 256))))
    cortado.ok("convert_mnist_data", "images", "labels", "new/folder/db")
    data, labels = first_batch(cortado, data_layer("new/folder/db", 6))
    assert data.tolist() == IMAGES[..., 0].ravel().tolist()
    assert labels.tolist() == list(range(250, 256))


@pytest.mark.parametrize(
    ("images", "saying"),
    [
        (idx(IMAGES[..., 0])[:-1], "'images' is cut short"),
        (gzip.compress(idx(IMAGES[..., 0]))[:-3], "'images' is cut short"),
        (idx(IMAGES[..., 0]) + b"x", "more than its header says"),
        (idx(IMAGES[:5, ..., 0]), "5 images"),
        (idx(np.arange(6)), "images first"),
        (b"<html>", "not an idx file"),
    ],
    ids=["cut", "cut-checksum", "too-long", "too-few", "swapped", "other-kind"],
)
def test_bad_mnist_files_are_refused(cortado, images, saying):
    cortado.write("images", images)
    cortado.write("labels", idx(np.arange(6)))
    cortado.refused("convert_mnist_data", "images", "labels", "db", saying=saying)
    assert traces_of_database(cortado) == []


def test_cifar_batches_become_two_databases(cortado):
    for label, name in enumerate([*(f"data_batch_{i}" for i in range(1, 6)), "test_batch"]):
        cortado.write(f"in/{name}.bin", bytes([label] + [label] * 1024 + [50] * 1024 + [200] * 1024))
    cortado.ok("convert_cifar_data", "in", "out", "leveldb")
    assert first_batch(cortado, data_layer("out/cifar10_train_leveldb", 5, "crop_size: 1"))[1].tolist() == [
        0,
        1,
        2,
        3,
        4,
    ]
    assert channel_means(cortado, "out/cifar10_test_leveldb") == [5, 50, 200]

    cortado.write("in/test_batch.bin", bytes(3000))
    cortado.refused("convert_cifar_data", "in", "again", "lmdb", saying="test_batch.bin")
    assert os.listdir(cortado.folder / "again") == []
