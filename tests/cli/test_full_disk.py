"""Whatever a command cannot write, it exits with 1 and names the system's reason."""

import os
import resource
import subprocess

import numpy as np
import pytest
from data_helpers import data_layer, write_image_set
from deploy_helpers import layer, snapshot

MODEL = "--model=net.prototxt"
TRAINED = [MODEL, "--weights=w_iter_1.caffemodel"]
PRINTING = [
    ["--help"],
    ["predict", *TRAINED, "images/0.png"],
    ["predict", *TRAINED, "--json", *["images"] * 40],  # more than the stream's buffer holds
    ["test", *TRAINED, "--iterations=1", "--confusion"],
    ["export", *TRAINED, "--output=m.onnx"],
    ["memory", MODEL, "--json"],
    ["draw", MODEL],
]
WRITING = [
    ["predict", *TRAINED, "--blob=data", "images"],
    ["export", *TRAINED, "--output=m.onnx"],
    ["export", MODEL, "--output=deploy.prototxt"],
    ["compute_bn_statistics", *TRAINED, "--output=folded"],
    ["memory", MODEL, "--output=m.html"],
    ["draw", MODEL, "--output=m.dot"],
    ["compute_image_mean", "db", "mean.binaryproto"],
    ["convert_imageset", "images/", "list.txt", "new"],
    ["convert_imageset", "--backend=leveldb", "images/", "list.txt", "new"],
    ["extract_features", "w_iter_1.caffemodel", "net.prototxt", "data", "new", "2", "lmdb"],
    ["test", "--model=saving.prototxt", "--weights=w_iter_1.caffemodel", "--iterations=2"],
    ["train", "--solver=solver.prototxt"],
]


@pytest.fixture
def project(cortado):
    write_image_set(cortado, np.random.default_rng(0).integers(0, 256, (4, 8, 8, 3)))
    cortado.ok("convert_imageset", "images/", "list.txt", "db")
    scores = layer("InnerProduct", "normal", "scores", "inner_product_param { num_output: 4 }")
    net = (
        data_layer("db", 2) + layer("BN", "data", "normal") + scores + layer("SoftmaxWithLoss", "scores label", "loss")
    )
    cortado.write("net.prototxt", net)
    cortado.write(
        "saving.prototxt", net + layer("HDF5Output", "data label", "", 'hdf5_output_param { file_name: "o" }')
    )
    snapshot(cortado, "net.prototxt")


def error_of(cortado, arguments, **options):
    result = subprocess.run(
        cortado.command(*arguments),
        cwd=cortado.folder,
        env=cortado.environment,
        stderr=subprocess.PIPE,
        text=True,
        check=False,
        **options,
    )
    assert result.returncode == 1, (arguments, result.stderr)
    assert "a bug in" not in result.stderr, arguments
    return result.stderr


@pytest.mark.usefixtures("project")
def test_standard_output_on_a_full_disk_or_a_closed_pipe(cortado):
    reading, writing = os.pipe()
    os.close(reading)
    with open("/dev/full", "w") as full, open(writing, "w") as closed:
        for arguments in PRINTING:
            assert "standard output: No space left" in error_of(cortado, arguments, stdout=full), arguments
            assert "standard output: Broken pipe" in error_of(cortado, arguments, stdout=closed), arguments


@pytest.mark.usefixtures("project")
def test_a_file_that_cannot_grow(cortado):
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (200, 200))

    for arguments in WRITING:
        assert "File too large" in error_of(cortado, arguments, stdout=subprocess.DEVNULL, preexec_fn=limit), arguments
    assert not list(cortado.folder.rglob(".cortado-partial*"))
