"""Flags, help and the names that Caffe's scripts call."""

import re
import subprocess

import pytest
from tiny_project import TRAIN, write_project


def test_every_command_has_its_own_help(cortado):
    names = re.findall(r"^  (\w+) ", cortado.ok("--help").stdout, re.M)
    assert {"train", "test", "time", "device_query"} <= set(names)
    for name in names:
        assert f"usage: cortado {name}" in cortado.ok(name, "--help").stdout


@pytest.mark.parametrize(
    "words",
    [
        ["train", "-solver", "solver.prototxt"],
        ["--solver", "solver.prototxt", "train", "--sigint-effect=none", "--nooptimize"],
        ["train", "--flagfile=flags.txt"],
        [*TRAIN, "--iterations=3"],  # Caffe ignores it too
    ],
)
def test_gflags_spellings_are_accepted(cortado, words):
    write_project(cortado)
    cortado.write("flags.txt", "--solver=solver.prototxt\n")
    assert re.search(r"^I\d{4} [\d:.]+ +\d+ \S+:\d+\] Iteration 10, loss", cortado.ok(*words).stderr, re.M)


@pytest.mark.parametrize(
    ("words", "saying"),
    [
        ([], "no command"),
        (["trian"], "'train'"),
        (["train"], "--solver"),
        ([*TRAIN, "model.caffemodel"], "model.caffemodel"),
        ([*TRAIN, "--wieghts=x"], "'weights'"),
        ([*TRAIN, "--shuffle"], "--shuffle"),
        ([*TRAIN, "--batch_size=many"], "many"),
        ([*TRAIN, "--gpu=first"], "first"),
        ([*TRAIN, "--gpu=0,"], "0,"),
        ([*TRAIN, "--memory_budget=lots"], "--memory_budget"),
        ([*TRAIN, "--sigint_effect=pause"], "pause"),
        ([*TRAIN, "--weights=absent.caffemodel"], "absent.caffemodel"),
        ([*TRAIN, "--weights=a", "--snapshot=b"], "together"),
        (["extract_features", "a", "b"], "6 arguments"),
    ],
)
def test_a_bad_call_is_refused(cortado, words, saying):
    write_project(cortado)
    cortado.refused(*words, saying=saying)


def test_a_gpu_that_is_not_there_is_never_replaced_by_the_cpu(cortado):
    write_project(cortado)
    assert "Iteration" not in cortado.refused(*TRAIN, "--gpu=99").stderr


@pytest.mark.parametrize(
    ("link", "flag", "answer"),
    [
        ("caffe", "-version", "caffe version 1.0.0\n"),
        ("caffe.bin", "-version", "caffe version 1.0.0\n"),
        ("extract_features.bin", "--help", "usage: cortado extract_features"),
        ("../examples/mnist/convert_mnist_data.bin", "--help", "usage: cortado convert_mnist_data"),
    ],
)
def test_caffes_programs_are_links(cortado, link, flag, answer):
    assert answer in subprocess.check_output([cortado.binary.parent / link, flag], text=True)


def test_device_query_describes_the_cpu(cortado):
    assert re.search(r"Total global memory: +[1-9]\d+", cortado.ok("device_query", "--gpu=none").stderr)
