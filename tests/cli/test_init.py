"""`init`, `train`, `predict` and `export` take photos to a model, with no file written by hand."""

import csv
import json
import shlex
import struct
import subprocess

import numpy as np
import pytest
from data_helpers import png, warnings_in
from deploy_helpers import Exported, blob_proto, caffemodel, input_layer, json_lines, layer

CLASSES = ["1", 'it\'s "blue", $x', "sea green"]
RANDOM = np.random.default_rng(0)
FEATURES = {"head_Convolution": [RANDOM.normal(0, 0.3, (8, 3, 3, 3)), np.zeros(8)]}


def write_photos(cortado, folder="photos", classes=CLASSES, count=10):
    for name in classes:
        for i in range(count):
            pixels = np.random.default_rng([i, len(folder)]).integers(0, 50, (20 + i, 24, 3))
            pixels[..., CLASSES.index(name)] += 200
            cortado.write(f"{folder}/{name}/photo {i}.png", png(pixels))


def caffe_model(cortado, source=None, head="InnerProduct"):
    """Its blobs have the names that init would like to use."""
    source = source or layer(
        "Input", "", "data", "input_param { shape { dim: [5, 3, 12, 12] } } transform_param { scale: 0.02 }"
    )
    net = source + layer("Convolution", "data", "head", "convolution_param { num_output: 8 kernel_size: 3 }")
    net += layer("ReLU", "head", "scores")
    average = "pooling_param { pool: AVE global_pooling: true }"
    if head == "InnerProduct":
        net += layer("Pooling", "scores", "x", average) + layer(head, "x", "y", "inner_product_param { num_output: 7 }")
    else:
        net += layer(head, "scores", "x", "convolution_param { num_output: 7 kernel_size: 1 }")
        net += layer("Pooling", "x", "y", average)
    cortado.write("old/old.prototxt", net + layer("Softmax", "y", "prob"))
    cortado.write("old/old.caffemodel", caffemodel(FEATURES))
    return "--from=old"


def rows(cortado, name):
    with (cortado.folder / name).open(newline="") as file:
        return list(csv.reader(file))[1:]


def follow_the_printed_commands(cortado, result):
    """In a shell, and returns what `predict` printed."""
    commands = [
        line.replace("cortado", shlex.quote(str(cortado.binary)), 1) for line in result.stdout.splitlines()[-4:]
    ]
    options = {"cwd": cortado.folder, "env": cortado.environment, "capture_output": True, "text": True}
    results = [subprocess.run(["sh", "-c", command], check=False, **options) for command in commands]
    assert [each.returncode for each in results] == [0, 0, 0, 0], results
    assert not [warning for each in results for warning in warnings_in(each.stderr)]
    return results[2].stdout


def assert_classifies(cortado, run="run", photos="photos"):
    model = f"--model={run}/net.prototxt", f"--weights={run}/best.caffemodel"
    lines = json_lines(cortado.ok("predict", *model, "--json", photos))
    assert [line["top"][0]["label"] for line in lines] == [line["input"].split("/")[-2] for line in lines]
    return Exported(cortado, *model)


@pytest.mark.parametrize("head", ["InnerProduct", "Convolution"])
def test_from_a_caffe_model(cortado, head):
    write_photos(cortado)
    run = 'my "run\'s"'
    result = cortado.ok("init", "photos", caffe_model(cortado, head=head), f"--output={run}", "--batch_size=4")
    assert "24 to train on, 6 held out" in result.stdout
    assert follow_the_printed_commands(cortado, result).splitlines()[1].split()[1] == CLASSES[0]
    assert json.loads(assert_classifies(cortado, run).metadata["class_names"]) == CLASSES


def test_a_training_file_gives_its_preprocessing_without_its_data(cortado):
    write_photos(cortado)
    cortado.write("mean", blob_proto(np.broadcast_to(np.array([10, 20, 30])[:, None, None], (1, 3, 16, 16))))
    options = (
        'data_param { source: "gone" batch_size: 9 } transform_param { crop_size: 12 mean_file: "mean" scale: 0.5 }'
    )
    caffe_model(cortado, layer("Data", "", "data label", options))
    result = cortado.ok("init", "photos", "--from=old/old.caffemodel", "--output=run")
    assert "resize to 16x16; crop the centre 12x12; BGR; subtract 10, 20, 30; multiply by 0.5" in result.stdout
    assert not warnings_in(result.stderr)
    result = cortado.ok("init", "photos", "--from=old", "--output=other", "--mean_value=7")
    assert "shorter side to 13; crop the centre 12x12; BGR; subtract 7, 7, 7; multiply by 0.5" in result.stdout
    assert not warnings_in(result.stderr)

    caffe_model(cortado, input_layer({"data": (1, 3, 14, 14)}))
    (warning,) = warnings_in(cortado.ok("init", "photos", "--from=old/old.prototxt", "--output=bare").stderr)
    assert "BGR; subtract 104, 117, 123" in warning


def test_from_onnx_files(cortado):
    onnx = pytest.importorskip("onnx")
    nodes = [
        onnx.helper.make_node("Conv", ["input", "w"], ["c"]),
        onnx.helper.make_node("Relu", ["c"], ["r"]),
        onnx.helper.make_node("GlobalAveragePool", ["r"], ["p"]),
        onnx.helper.make_node("Flatten", ["p"], ["f"]),
        onnx.helper.make_node("Gemm", ["f", "fc"], ["logits"], transB=1),
    ]
    ports = [
        onnx.helper.make_tensor_value_info(name, 1, dims)
        for name, dims in [("input", [1, 3, 14, 14]), ("logits", [1, 5])]
    ]
    arrays = {"w": FEATURES["head_Convolution"][0], "fc": np.ones((5, 8))}
    weights = [onnx.numpy_helper.from_array(array.astype(np.float32), name) for name, array in arrays.items()]
    graph = onnx.helper.make_graph(nodes, "tiny", ports[:1], ports[1:], weights)
    onnx.save(
        onnx.helper.make_model(graph, opset_imports=[onnx.helper.make_opsetid("", 17)]), cortado.folder / "tiny.onnx"
    )
    write_photos(cortado)
    result = cortado.ok("init", "photos", "--from=tiny.onnx", "--output=run", "--batch_size=4")
    assert "shorter side to 16; crop the centre 14x14; RGB; subtract 123.675" in warnings_in(result.stderr)[-1]
    follow_the_printed_commands(cortado, result)
    assert_classifies(cortado)

    again = cortado.ok("init", "photos", "--from=run/model.onnx", "--output=again", "--batch_size=4")
    assert "shorter side to 16; crop the centre 14x14; RGB\n" in again.stdout
    follow_the_printed_commands(cortado, again)
    assert_classifies(cortado, "again")

    cortado.ok("import", "--model=tiny.onnx", "--output=imported")
    assert "RGB; subtract 123.675" in cortado.ok("init", "photos", "--from=imported.prototxt", "--output=third").stdout


def safetensors(shapes):
    header, data = {}, b""
    for name, shape in shapes.items():
        values = np.ones(shape) if "norm" in name and "weight" in name else RANDOM.normal(0, 0.2, shape)
        header[name] = {"dtype": "F32", "shape": shape, "data_offsets": [len(data), len(data) + 4 * values.size]}
        data += values.astype("<f4").tobytes()
    text = json.dumps(header).encode()
    return struct.pack("<Q", len(text)) + text + data


def tiny_vit(cortado, prefix="vit.", **changes):
    block = "encoder.layer.0."
    modules = {"embeddings.patch_embeddings.projection": [8, 3, 4, 4], "layernorm": [8]}
    modules |= {f"{block}attention.attention.{name}": [8, 8] for name in ("query", "key", "value")}
    modules |= {
        f"{block}attention.output.dense": [8, 8],
        f"{block}intermediate.dense": [16, 8],
        f"{block}output.dense": [8, 16],
    }
    modules |= {f"{block}layernorm_before": [8], f"{block}layernorm_after": [8], "pooler.dense": [8, 8]}
    shapes = {"embeddings.cls_token": [1, 1, 8], "embeddings.position_embeddings": [1, 5, 8]}
    for name, shape in modules.items():
        shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[:1]}
    cortado.write("vit/model.safetensors", safetensors({prefix + name: shape for name, shape in shapes.items()}))
    config = {"model_type": "vit", "image_size": 8, "patch_size": 4, "hidden_size": 8, "intermediate_size": 16}
    cortado.write("vit/config.json", json.dumps(config | {"num_hidden_layers": 1, "num_attention_heads": 2} | changes))
    preprocessing = {"size": {"height": 8, "width": 8}, "resample": 3, "image_mean": [0.5] * 3, "image_std": [0.25] * 3}
    cortado.write("vit/preprocessor_config.json", json.dumps(preprocessing))
    return "--from=vit"


@pytest.mark.parametrize("prefix", ["vit.", ""])
def test_from_a_transformers_folder(cortado, prefix):
    write_photos(cortado)
    result = cortado.ok("init", "photos", tiny_vit(cortado, prefix), "--output=run", "--batch_size=4")
    assert "resize to 8x8; RGB; subtract 127.5, 127.5, 127.5; divide by 63.75" in result.stdout
    follow_the_printed_commands(cortado, result)
    assert "bicubic" in assert_classifies(cortado).metadata["data.decoding"]


def test_timms_preprocessing_is_taken_over(cortado):
    write_photos(cortado)
    caffe_model(cortado, input_layer({"data": (1, 3, 12, 12)}))
    stated = {
        "input_size": [3, 12, 12],
        "crop_pct": 0.7,
        "mean": [0, 0.2, 1],
        "std": [1, 1, 1],
        "interpolation": "bicubic",
    }
    cortado.write("old/config.json", json.dumps({"architecture": "resnet18", "pretrained_cfg": stated}))
    result = cortado.ok("init", "photos", "--from=old/old.prototxt", "--output=run", "--size=24")
    assert "shorter side to 34; crop the centre 24x24; RGB; subtract 0, 51, 255; divide by 255" in result.stdout
    cortado.write("old/model.safetensors", safetensors({"conv1.weight": [64, 3, 7, 7]}))
    cortado.refused("init", "photos", "--from=old", "--output=other", saying=["lack", "bn1"])


def test_the_split_is_by_class_seeded_and_free_of_copies(cortado):
    write_photos(cortado, classes=CLASSES[:1], count=20)
    write_photos(cortado, classes=CLASSES[1:2], count=2)
    write_photos(cortado, classes=CLASSES[2:], count=1)
    for i in range(20):
        cortado.write(f"photos/1/copy {i}.png", (cortado.folder / f"photos/1/photo {i}.png").read_bytes())
    cortado.write("photos/1/cut.png", png(np.zeros((9, 9)))[:45])
    model, splits = caffe_model(cortado), []
    for run, seed in enumerate([0, 0, 1]):
        log = cortado.ok("init", "photos", model, f"--output={run}", f"--seed={seed}", "--validation=0.27").stderr
        assert "cut.png" in log and "'sea green', have no photo" in log
        held, trained = rows(cortado, f"{run}/val.csv"), rows(cortado, f"{run}/train.csv")
        assert [name for _, name in held] == ["1"] * 10 + CLASSES[1:2]
        assert len({file for file, _ in held + trained}) == len(held + trained) == 43
        assert len({file.split()[-1] for file, _ in held[:10]}) == 5
        splits.append(held)
    assert splits[0] == splits[1] != splits[2]


def test_folders_that_are_divided_stay_so(cortado):
    write_photos(cortado, "photos/train")
    write_photos(cortado, "photos/Valid", CLASSES[1:], 3)
    model = caffe_model(cortado)
    cortado.refused("init", "photos", model, "--output=run", "--validation=0.1", saying="Valid")
    cortado.ok("init", "photos", model, "--output=run", "--batch_size=4")
    assert [file.split("/")[0] for file, _ in rows(cortado, "run/val.csv")] == ["Valid"] * 6
    home, cortado.folder = cortado.folder, cortado.folder / "photos"
    cortado.ok("train", "--solver=../run/solver.prototxt")
    cortado.folder = home
    assert_classifies(cortado)


def test_tables_of_tags_and_of_values(cortado):
    write_photos(cortado)
    tags, values, model = ["a", "a b", ""], [1000, 1500, 3000], caffe_model(cortado)
    with (cortado.folder / "photos/table.csv").open("w", newline="") as file:
        table = [[f"{name}/photo {i}.png", tags[c], values[c]] for c, name in enumerate(CLASSES) for i in range(10)]
        csv.writer(file).writerows([["file", "seen", "grams"], *table])
    results = []
    for run, flags in enumerate(
        [("--label_column=seen", "--label_separator= "), ("--label_column=grams", "--regression")]
    ):
        cortado.ok("init", "photos/table.csv", model, f"--output={run}", "--batch_size=4", "--epochs=40", *flags)
        cortado.ok("train", f"--solver={run}/solver.prototxt")
        files = f"--model={run}/net.prototxt", f"--weights={run}/best.caffemodel"
        results.append(json_lines(cortado.ok("predict", *files, "--json", "photos"))[::10])
    assert [sorted(top["label"] for top in line["top"] if top["score"] > 0.5) for line in results[0]] == [
        ["a"],
        ["a", "b"],
        [],
    ]
    np.testing.assert_allclose([line["values"][0] for line in results[1]], values, atol=150)


@pytest.mark.parametrize("name", ["net.prototxt", "classes.txt", "best.caffemodel"])
def test_no_file_is_replaced(cortado, name):
    write_photos(cortado, count=2)
    mine = cortado.write(f"run/{name}", "mine")
    cortado.refused("init", "photos", caffe_model(cortado), "--output=run", saying=[name, "exists"])
    assert [path.read_text() for path in mine.parent.iterdir()] == ["mine"]


def test_mistakes_are_refused_and_leave_no_file(cortado):
    write_photos(cortado, count=2)
    write_photos(cortado, "one", CLASSES[:1])

    def refused(*arguments, saying):
        cortado.refused("init", *arguments, "--output=run", saying=saying)
        assert not list(cortado.folder.glob("run/*"))

    model = caffe_model(cortado)
    refused("one", model, saying="needs two")
    refused("one/1", model, saying="no classes")
    refused("nowhere", model, saying="nowhere")
    refused("photos", "--from=nothing", saying="nothing")
    refused("photos", "--from=photos", saying="ONNX")
    refused("photos", model, "--validation=20", saying="0.2")
    refused("photos", model, "--mean_value=1,2", saying="2 mean values")
    cortado.write("old/old.caffemodel", caffemodel({"other": [np.ones(1)]}))
    refused("photos", model, saying="head_Convolution")
    cortado.write(
        "maps.prototxt",
        input_layer({"x": (1, 3, 8, 8)})
        + layer("Convolution", options="convolution_param { num_output: 2 kernel_size: 1 }"),
    )
    refused("photos", "--from=maps.prototxt", "--weights=old/old.caffemodel", saying="not a score for each class")
    refused("photos", tiny_vit(cortado), "--size=16", saying="not at 16x16")
    refused("photos", tiny_vit(cortado), "--mean_value=1,2", saying="mean_value")
    refused("photos", tiny_vit(cortado, num_hidden_layers=2), saying="lack")
    refused("photos", tiny_vit(cortado, model_type="swin"), saying=["config.json", "swin", "ONNX"])
    refused("photos", tiny_vit(cortado, hidden_size="wide"), saying="config.json")
    cortado.write("vit/config.json", "[" * 100000)
    refused("photos", "--from=vit", saying="nested")
