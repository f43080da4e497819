"""A small SSD from its database to its mAP, with all that a classifier's run has."""

import re
import shutil

import pytest
from deploy_helpers import layer
from mpi_helpers import under_mpirun
from test_watching import charted, logged, scalars

TRAIN = "train", "--solver=solver.prototxt"
START = "--weights=start.caffemodel"
TESTS = r"Iteration (\d+), Testing(?:.*\n)+?.*detection_eval = (\S+)"


@pytest.fixture(autouse=True)
def project(cortado, repository):
    shutil.copytree(repository / "tests/conformance/cases/nets/ssd_train", cortado.folder, dirs_exist_ok=True)


def edit(cortado, name, old, new):
    text = (cortado.folder / name).read_text()
    assert old in text
    cortado.write(name, text.replace(old, new))


def test_the_map_reaches_tensorboard_and_the_report(cortado):
    log = cortado.ok(*TRAIN, START, "--metrics_dir=runs").stderr
    maps = logged(TESTS, log)
    assert list(maps) == [0, 4]
    assert scalars(cortado.folder / "runs")[0]["test/detection_eval"] == maps
    assert any(name == "detection_eval" for name, _ in charted(cortado, cortado.write("train.log", log))[0])


def test_two_ranks_measure_the_map_of_one(cortado):
    alone = logged(TESTS, cortado.ok(*TRAIN, START).stderr)
    assert float(re.search(TESTS, under_mpirun(cortado, 2).ok(*TRAIN, START).stderr)[2]) == alone[0]


def test_labels_are_padded_unless_a_layer_would_see_it(cortado):
    padded = cortado.ok(*TRAIN, START).stderr
    assert "cannot be padded" not in padded
    program = cortado.ok("memory", "--model=net.prototxt", "--program").stdout
    assert re.search(r"match_boxes\(.*f32\[256\]\)", program)

    least = layer("Slice", "label", "image rest", "slice_param { axis: 3 slice_point: 1 } include { phase: TRAIN }")
    least += layer("Power", "image", "shifted", "power_param { shift: 1 } include { phase: TRAIN }")
    least += layer("Silence", "rest", "", "include { phase: TRAIN }")
    cortado.write("net.prototxt", (cortado.folder / "net.prototxt").read_text() + least)
    exact = cortado.ok(*TRAIN, START).stderr
    assert "'label' cannot be padded" in exact
    assert set(re.findall(r"shifted = (\S+)", exact)) == {"1", "2"}
    assert re.findall(r"Iteration.*, loss = (\S+)", exact) == re.findall(r"Iteration.*, loss = (\S+)", padded)


def test_a_resumed_run_names_the_same_images(cortado):
    """Tests go once through the set, whose last batch is short."""
    count = int(
        re.search(
            r"through (\d+) records", cortado.ok("test", "--model=net.prototxt", START, "--iterations=all").stderr
        )[1]
    )
    cortado.write("sizes.txt", "".join(f"image{i} {20 + 90 * i} {400 - 30 * i}\n" for i in range(count)))
    files = 'output_directory: "results" output_name_prefix: "all" output_format: "ILSVRC" '
    files += 'label_map_file: "labelmap.prototxt" name_size_file: "sizes.txt"'
    edit(cortado, "net.prototxt", "keep_top_k: 12", f"keep_top_k: 12 save_output_param {{ {files} }}")
    edit(cortado, "net.prototxt", "evaluate_difficult_gt: false", 'name_size_file: "sizes.txt"')
    edit(cortado, "net.prototxt", '"test_db" batch_size: 2', f'"test_db" batch_size: {count - 1}')
    edit(cortado, "solver.prototxt", "test_iter: 2", "test_whole_set: true snapshot: 2")

    def results(*flags):
        log = cortado.ok(*TRAIN, *flags).stderr
        written = [cortado.folder / name for name in ["results/all.txt", "out_iter_4.caffemodel"]]
        contents = [path.read_bytes() for path in written]
        written[0].unlink()
        return re.findall(TESTS, log)[-1], contents

    unbroken = results(START)
    assert f"image{count - 1} ".encode() in unbroken[1][0]
    assert results("--snapshot=out_iter_2.solverstate") == unbroken
