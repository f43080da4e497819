"""The nets of models/ are current, load, and learn."""

import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from box_helpers import voc_xml
from data_helpers import logged, png
from deploy_helpers import Exported
from tiny_project import warnings_of_health

MODELS = Path(__file__).resolve().parents[2] / "models"


def shrink(cortado, model, replacements, **solver_fields):
    """Copies a model's net and solver to their usual place in the scratch folder, with smaller numbers."""
    net = (MODELS / model / "train_test.prototxt").read_text()
    for old, new in replacements.items():
        assert old in net
        net = net.replace(old, new)
    cortado.write(f"models/{model}/train_test.prototxt", net)
    solver = (MODELS / model / "solver.prototxt").read_text()
    for field, value in solver_fields.items():
        solver, count = re.subn(rf"^{field}: .*", f"{field}: {value}", solver, flags=re.MULTILINE)
        assert count == 1
    return f"--solver={cortado.write('solver.prototxt', solver)}"


def test_the_nets_are_what_the_generator_writes(tmp_path):
    subprocess.run([sys.executable, MODELS / "generate.py", f"--output={tmp_path}"], check=True)
    written = [path.relative_to(tmp_path) for path in tmp_path.glob("*/*")]
    assert len(written) == 14
    for name in written:
        assert (MODELS / name).read_text() == (tmp_path / name).read_text(), name


@pytest.mark.parametrize(
    ("model", "shapes", "prob"),
    [
        ("lenet", "data:1x1x28x28,label:1", [1, 10]),
        ("cifar_cnn", "data:1x3x32x32,label:1", [1, 10]),
        ("fashion_resnet", "data:1x1x28x28,label:1", [1, 10]),
        ("resnet50", "data:1x3x224x224,label:1", [1, 1000]),
        ("segnet_basic", "data:1x3x360x480,label:1x1x360x480", [1, 11, 360, 480]),
        ("char_lstm", "data:2x1,cont:2x1,label:2x1", [1, 1, 256]),
        ("ssd_bccd", "data:1x3x384x512,label:1x1x1x8", [1, 48384]),
    ],
)
def test_a_deploy_file_has_the_parameters_of_its_net(cortado, model, shapes, prob):
    def describe(name, *flags):
        return json.loads(cortado.ok("memory", f"--model={MODELS / model / name}", "--json", *flags).stdout)["nets"][0]

    deployed = describe("deploy.prototxt", "--phase=TEST")
    assert deployed["blobs"]["prob"] == prob
    assert deployed["parameters"] == describe("train_test.prototxt", "--phase=TRAIN", f"--shape={shapes}")["parameters"]


@pytest.mark.parametrize(
    ("model", "shape", "smaller", "batch_size", "iterations"),
    [
        ("lenet", (28, 28), {}, 8, 200),
        ("cifar_cnn", (32, 32, 3), {}, 2, 34),
        ("fashion_resnet", (28, 28), {}, 2, 34),
        ("resnet50", (40, 40, 3), {"crop_size: 224": "crop_size: 32"}, 4, 16),
    ],
)
def test_a_classifier_gets_no_warning_of_its_health(cortado, model, shape, smaller, batch_size, iterations):
    random = np.random.default_rng(0)
    patterns = random.integers(0, 200, (10, *shape))
    for i in range(50):
        cortado.write(f"{i}.png", png(patterns[i % 10] + random.integers(0, 50, shape)))
    cortado.write("list.txt", "".join(f"{i}.png {i % 10}\n" for i in range(50)))
    cortado.ok("convert_imageset", f"--gray={len(shape) == 2}", "./", "list.txt", "db")

    sources = re.findall(r'source: "[^"]*"', (MODELS / model / "train_test.prototxt").read_text())
    changes = {**smaller, **dict.fromkeys(sources, 'source: "db"'), "batch_size: 100": "batch_size: 2"}
    solver = shrink(cortado, model, changes, max_iter=iterations, test_iter=1)
    assert warnings_of_health(cortado.ok("train", solver, f"--batch_size={batch_size}").stderr) == {}


def test_segnet_basic_learns_to_segment_png_files(cortado):
    # Boxes of three noisy colours on a fourth. 24 rows halve to an odd number, as CamVid's 360 do.
    random = np.random.default_rng(0)
    colors = np.array([(90, 90, 90), (200, 60, 60), (60, 200, 60), (60, 60, 200)])
    for split, count in (("train", 48), ("test", 16)):
        for i in range(count):
            labels = np.zeros((24, 32), int)
            for label in random.permutation([1, 2, 3]):
                top, left = random.integers(0, 12), random.integers(0, 16)
                labels[top : top + 13, left : left + 17] = label
            cortado.write(f"data/camvid/{split}{i}.png", png(colors[labels] + random.integers(-30, 30, (24, 32, 3))))
            labels[0] = 11  # ignored
            cortado.write(f"data/camvid/{split}{i}_labels.png", png(labels))
        cortado.write(
            f"data/camvid/{split}.txt", "".join(f"{split}{i}.png {split}{i}_labels.png\n" for i in range(count))
        )

    smaller = {"num_output: 64": "num_output: 16", "kernel_size: 7 pad: 3": "kernel_size: 3 pad: 1"}
    # These four classes are about equally common, so CamVid's weights would unbalance them.
    net = (MODELS / "segnet_basic/train_test.prototxt").read_text()
    smaller[re.search(r"class_weighting: .*", net)[0]] = f"class_weighting: {[1] * 11}"
    solver = shrink(cortado, "segnet_basic", smaller, max_iter=500, test_interval=500, test_iter=4)
    log = cortado.ok("train", solver).stderr
    assert logged(log, "accuracy", "Test")[-1] > 0.8
    assert warnings_of_health(log) == {}

    # The rest of the recipe in models/README.md.
    trained = [
        "--model=models/segnet_basic/train_test.prototxt",
        "--weights=snapshots/segnet_basic_iter_500.caffemodel",
    ]
    cortado.ok("compute_bn_statistics", *trained, "--output=folded")
    names = f"--labels={MODELS / 'segnet_basic/classes.txt'}"
    result = cortado.ok("test", "--model=folded.prototxt", "--weights=folded.caffemodel", "--per_class", names)
    assert "once through 16 records" in result.stderr
    assert float(re.search(r"Overall accuracy: (\S+)", result.stdout)[1]) > 0.8


def test_the_ssd_learns_to_find_cells_from_voc_files(cortado):
    random = np.random.default_rng(0)
    colors = {"RBC": (120, 120, 230), "WBC": (230, 120, 120), "Platelets": (120, 230, 120)}
    for i in range(24):
        image, boxes = random.integers(170, 190, (64, 128, 3)), []
        for label, color in enumerate(colors.values(), start=1):
            x, y = 42 * ((i + label) % 3) + random.integers(0, 12), random.integers(0, 34)
            image[y : y + 30, x : x + 30] = color
            boxes.append((label, x, y, x + 30, y + 30))
        cortado.write(f"BCCD/JPEGImages/{i}.png", png(image))
        cortado.write(f"BCCD/Annotations/{i}.xml", voc_xml(64, 128, boxes, ["", *colors]))
    label_map = cortado.write("models/ssd_bccd/labelmap.prototxt", (MODELS / "ssd_bccd/labelmap.prototxt").read_text())
    for split, numbers in (("trainval", range(16)), ("test", range(16, 24))):
        listed = cortado.write(f"{split}.txt", "\n".join(map(str, numbers)))
        flags = ["--anno_type=detection", f"--label_map_file={label_map}", "--encoded"]
        cortado.ok("convert_annoset", *flags, "BCCD/", listed, f"data/bccd/{split}_lmdb")

    smaller = {"height: 384 width: 512": "height: 64 width: 128", "batch_size: 32": "batch_size: 4"}
    smaller |= {f"num_output: {outputs}": "num_output: 16" for outputs in (32, 64, 128, 256)}
    solver = shrink(
        cortado, "ssd_bccd", smaller, base_lr=0.01, warmup_iter=10, max_iter=100, test_interval=100, test_iter=1
    )
    assert logged(cortado.ok("train", solver).stderr, "detection_eval", "Test")[-1] > 0.8

    exported = Exported(
        cortado, "--model=models/ssd_bccd/train_test.prototxt", "--weights=snapshots/ssd_bccd_iter_100.caffemodel"
    )
    (found,) = exported.in_onnx_runtime({"data": image.transpose(2, 0, 1)[None].astype(np.float32)}).values()
    _, label, _, *corners = max(found[0, 0], key=lambda row: row[2])
    np.testing.assert_allclose(np.multiply(corners, [128, 64, 128, 64]), boxes[int(label) - 1][1:], atol=8)


def test_the_lstm_learns_what_only_memory_can_tell(cortado):
    # Each of 4 letters is echoed in capitals three steps later: "a..Ac..C". All but a new letter can be foreseen, so
    # the best accuracy is 13/16, and with no memory it is 9/16.
    letters = np.random.default_rng(0).choice(list("abcd"), 10_000)
    text = cortado.write("text.txt", "".join(f"{letter}..{letter.upper()}" for letter in letters))
    subprocess.run(
        [sys.executable, MODELS / "char_lstm/prepare.py", text, "--streams=8"], cwd=cortado.folder, check=True
    )

    smaller = {"num_output: 512": "num_output: 32", "batch_size: 64": "batch_size: 10"}
    solver = shrink(cortado, "char_lstm", smaller, base_lr=0.02, max_iter=500, test_interval=500)
    log = cortado.ok("train", solver).stderr
    assert logged(log, "accuracy", "Test")[-1] > 0.78
    assert warnings_of_health(log) == {}
