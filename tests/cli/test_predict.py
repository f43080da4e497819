"""`predict`, `classification`, `compute_bn_statistics`, and the scores by class of `test`."""

import re

import numpy as np
import pytest
from data_helpers import data_layer, png, write_image_set
from deploy_helpers import assert_agree, blob_proto, caffemodel, input_layer, json_lines, layer, predict_blobs, snapshot

# Its class is an image's brightest channel: blue, green or red.
MIXING = layer("Convolution", "data", "mixed", "convolution_param { num_output: 3 kernel_size: 1 bias_term: false }")
COLOURS = MIXING + layer("Pooling", "mixed", "scores", "pooling_param { pool: AVE global_pooling: true }")
LOSS = layer("SoftmaxWithLoss", "scores label", "loss")
FLAGS = ["--model=net.prototxt", "--weights=w.caffemodel"]


@pytest.fixture
def colours(cortado):
    cortado.write("w.caffemodel", caffemodel({"mixed_Convolution": [np.eye(3).reshape(3, 3, 1, 1)]}))
    cortado.write("names.txt", 'blue\ngreen\nred "ish"\n')
    write_image_set(cortado, [np.full((6, 5, 3), 50 * np.eye(3)[i % 3] + [2, 1, 0]) for i in range(5)])
    cortado.write("net.prototxt", input_layer({"data": [2, 3, 4, 4]}) + COLOURS)


def best_classes(result):
    return [(line["input"], line["top"][0]["class"]) for line in json_lines(result)]


def read_png(cortado, path):
    return np.asarray(pytest.importorskip("PIL.Image").open(cortado.folder / path))


def listed_images(options, transform=""):
    fields = f'image_data_param {{ source: "list.txt" root_folder: "images/" batch_size: 3 {options} }}'
    return layer("ImageData", "", "data label", f"{fields} transform_param {{ {transform} }}")


@pytest.mark.usefixtures("colours")
def test_takes_files_folders_and_lists(cortado):
    cortado.write("images/.hidden/0.png", "junk")
    cortado.write("images/notes.txt", "4.png\r\n\r\n2.png\t7\r\n")
    cortado.write("images/with space.png", (cortado.folder / "images/1.png").read_bytes())
    cortado.write("spaced.txt", "images/with space.png 1\n")
    result = cortado.ok("predict", *FLAGS, "--json", "images/2.png", "images", "images/notes.txt", "spaced.txt")
    order = [2, 0, 1, 2, 3, 4, "with space", 4, 2, "with space"]
    assert best_classes(result) == [(f"images/{i}.png", 1 if i == "with space" else i % 3) for i in order]
    assert len(json_lines(cortado.ok("predict", *FLAGS, "--json", "--root=images", "list.txt"))) == 5
    assert "as they are" in result.stderr


@pytest.mark.usefixtures("colours")
def test_an_output_folder_that_gets_nothing_is_warned_of(cortado):
    assert "Nothing is written" not in cortado.ok("predict", *FLAGS, "images/2.png").stderr
    assert "Nothing is written" in cortado.ok("predict", *FLAGS, "--output=out", "images/2.png").stderr


@pytest.mark.usefixtures("colours")
def test_names_the_top_classes(cortado):
    flags = [*FLAGS, "--labels=names.txt", "--top_k=2", "--mean_value=1,0,0", "--scale=0.5", "images/2.png"]
    assert cortado.ok("predict", *flags).stdout == 'images/2.png\n  25.0000  red "ish"\n  0.5000  green\n'
    assert json_lines(cortado.ok("predict", *flags, "--json"))[0]["top"][0] == {
        "class": 2,
        "label": 'red "ish"',
        "score": 25,
    }


@pytest.mark.usefixtures("colours")
def test_pads_the_last_batch_of_a_net_with_a_fixed_one(cortado):
    fixed = layer("Reshape", "scores", "fixed", "reshape_param { shape { dim: [2, 3] } }")
    cortado.write("net.prototxt", input_layer({"data": [2, 3, 4, 4]}) + COLOURS + fixed)
    result = cortado.ok("predict", *FLAGS, "--json", "--blob=fixed", "images")
    assert [best for _, best in best_classes(result)] == [0, 1, 2, 0, 1]
    assert np.load(cortado.folder / "predictions/fixed.npy").shape == (5, 3)


@pytest.mark.parametrize(
    ("sizes", "convert", "source"),
    [
        ([(9, 8)] * 3, [], data_layer("db", 3, 'crop_size: 5 mean_file: "mean.binaryproto" scale: 0.1')),
        (
            [(9, 8), (12, 7), (5, 5)],
            ["--resize_height=7", "--resize_width=6"],
            data_layer("db", 3, "crop_size: 4 mean_value: 7"),
        ),
        ([(9, 8), (12, 7), (5, 5)], ["--encoded"], data_layer("db", 3, "crop_size: 4")),
        ([(9, 8)] * 3, ["--gray"], data_layer("db", 3, "scale: 0.5")),
        (
            [(9, 8), (12, 7), (5, 5)],
            [],
            listed_images("new_height: 6 new_width: 7", "crop_size: 4 mean_value: [1, 2, 3]"),
        ),
        ([(9, 8), (12, 7), (5, 5)], [], listed_images("is_color: false", "crop_size: 5")),
    ],
    ids=["mean file", "resized database", "database of any size", "gray", "resized list", "list of any size"],
)
def test_preprocesses_as_the_test_net_does(cortado, sizes, convert, source):
    h5py = pytest.importorskip("h5py")
    random = np.random.default_rng(0)
    write_image_set(cortado, [random.integers(0, 256, (*size, 3)) for size in sizes])
    cortado.write("mean.binaryproto", blob_proto(random.uniform(0, 255, (1, 3, 9, 8))))
    cortado.ok("convert_imageset", *convert, "images/", "list.txt", "db")
    saved = layer("HDF5Output", "data label", "", 'hdf5_output_param { file_name: "seen.h5" }')
    cortado.write("net.prototxt", source + saved + COLOURS + LOSS)
    flags = ["--model=net.prototxt", snapshot(cortado, "net.prototxt")]
    cortado.ok("test", *flags, "--iterations=1")
    cortado.ok("predict", *flags, "--blob=data", "images")
    with h5py.File(cortado.folder / "seen.h5") as seen:
        np.testing.assert_allclose(np.load(cortado.folder / "predictions/data.npy"), seen["data"], rtol=1e-6, atol=1e-5)


def test_a_blob_before_a_normalisation_is_not_folded_away(cortado):
    weights = {"mixed_Convolution": [np.eye(3).reshape(3, 3, 1, 1)], "y_BatchNorm": [[2, 2, 2], [8, 8, 8], [2]]}
    cortado.write("w.caffemodel", caffemodel(weights))
    cortado.write("net.prototxt", input_layer({"data": [1, 3, 2, 2]}) + MIXING + layer("BatchNorm", "mixed", "y"))
    x = np.arange(12).reshape(1, 3, 2, 2)
    assert_agree(predict_blobs(cortado, FLAGS, {"x": x}, ["mixed", "y"]), {"mixed": x, "y": (x - 1) / 2})
    assert_agree(predict_blobs(cortado, FLAGS, {"x": np.asfortranarray(x, ">f8")}, ["y"]), {"y": (x - 1) / 2})


@pytest.fixture
def segmentation(cortado):
    """Images of two sizes whose pixels' classes are their brightest channels, with the label maps."""
    random = np.random.default_rng(0)
    maps = [random.integers(0, 3, size) for size in [(6, 8), (6, 8), (5, 4)]]
    for i, labels in enumerate(maps):
        cortado.write(f"images/{i}.png", png(200 * np.eye(3)[labels]))
        cortado.write(f"truth/{i}.png", png(labels))
    cortado.write("pairs.txt", "".join(f"images/{i}.png truth/{i}.png\n" for i in range(2)))
    cortado.write("w.caffemodel", caffemodel({"mixed_Convolution": [np.eye(3).reshape(3, 3, 1, 1)]}))
    return maps


def dense_data(batch_size):
    return layer(
        "DenseImageData", "", "data label", f'dense_image_data_param {{ source: "pairs.txt" batch_size: {batch_size} }}'
    )


@pytest.mark.parametrize(
    "end", [layer("SoftmaxWithLoss", "mixed label", "loss"), layer("ArgMax", "mixed", "y", "argmax_param { axis: 1 }")]
)
def test_writes_label_maps_and_overlays(cortado, segmentation, end):
    cortado.write("net.prototxt", dense_data(4) + MIXING + end)
    lines = json_lines(cortado.ok("predict", *FLAGS, "--json", "--output=out", "images", "images/0.png"))
    assert [line["labels"] for line in lines] == [f"out/{stem}.labels.png" for stem in ("0", "1", "2", "0-2")]
    for line, labels in zip(lines, [*segmentation, segmentation[0]], strict=True):
        np.testing.assert_array_equal(read_png(cortado, line["labels"]), labels)
        blends = np.array([[0, 0, 100], [64, 100, 0], [100, 64, 0]])
        np.testing.assert_array_equal(read_png(cortado, line["overlay"]), blends[labels])
        assert line["top"][0]["pixels"] == np.bincount(labels.ravel()).max()


def test_a_label_map_has_the_size_of_its_image(cortado, segmentation):
    cortado.write("net.prototxt", input_layer({"data": [1, 3, 18, 24]}) + MIXING)
    cortado.ok("predict", *FLAGS, "images/0.png")
    assert read_png(cortado, "predictions/0.labels.png").shape == segmentation[0].shape


def test_counts_confusions_and_intersections(cortado, segmentation):
    truth = np.array(segmentation[:2])
    truth[:, :2] = 1
    truth[:, -1] = 9
    for i in range(2):
        cortado.write(f"truth/{i}.png", png(truth[i]))
    cortado.write("names.txt", "sky\ntree\nroad\n")
    cortado.write(
        "net.prototxt",
        dense_data(1) + MIXING + layer("Accuracy", "mixed label", "accuracy", "accuracy_param { ignore_label: 9 }"),
    )
    printed = cortado.ok("test", *FLAGS, "--iterations=2", "--confusion", "--per_class", "--labels=names.txt").stdout

    counts = np.bincount((3 * truth + segmentation[:2])[truth != 9], minlength=9).reshape(3, 3)
    rows = [line.split()[2:] for line in printed.splitlines() if re.match(r"\d (sky|tree|road)", line)]
    np.testing.assert_array_equal(np.array(rows[:3], int), counts)
    hits = counts.diagonal()
    accuracy, iou = hits / counts.sum(1), hits / (counts.sum(0) + counts.sum(1) - hits)
    np.testing.assert_allclose(np.array(rows[3:], float), np.transpose([counts.sum(1), accuracy, iou]), atol=1e-4)
    assert f"Mean class accuracy: {accuracy.mean():.4f}\nMean IoU: {iou.mean():.4f}" in printed


def test_folded_statistics_give_one_image_what_its_batch_gave_it(cortado, segmentation):
    normalise = "".join(
        layer("BN", bottom, top, "bn_param { scale_filler { value: 2 } shift_filler { value: 1 } }")
        + layer("ReLU", top, top)
        for bottom, top in (("mixed", "hidden"), ("hidden", "scores"))
    )
    cortado.write("net.prototxt", dense_data(2) + MIXING + normalise + LOSS)
    images = 200 * np.eye(3)[np.array(segmentation[:2])].transpose(0, 3, 1, 2)
    together = predict_blobs(cortado, FLAGS, {"x": images}, ["scores"])["scores"]
    assert "compute_bn_statistics" in cortado.ok("predict", *FLAGS, "images/0.png").stderr

    cortado.ok("compute_bn_statistics", *FLAGS, "--output=folded")
    flags = ["--model=folded.prototxt", "--weights=folded.caffemodel"]
    assert_agree(predict_blobs(cortado, flags, {"x": images[:1]}, ["scores"]), {"scores": together[:1]})
    cortado.ok("test", *flags, "--iterations=1")
    cortado.refused("compute_bn_statistics", *flags, "--output=again", saying="no BN layer in LEARN mode")
    cortado.refused("compute_bn_statistics", *FLAGS, "--output=w", saying="would replace")


@pytest.mark.usefixtures("colours")
def test_classification_prints_what_caffes_example_does(cortado):
    cortado.write("mean.binaryproto", blob_proto([[[[0, 2]], [[3, 5]], [[-1, 1]]]]))
    result = cortado.ok(
        "classification", "net.prototxt", "w.caffemodel", "mean.binaryproto", "names.txt", "images/1.png"
    )
    assert result.stdout.splitlines() == [
        "---------- Prediction for images/1.png ----------",
        '47.0000 - "green"',
        '1.0000 - "blue"',
        '0.0000 - "red "ish""',
    ]


@pytest.mark.usefixtures("colours")
@pytest.mark.parametrize(
    ("arguments", "saying"),
    [
        ([], "the net takes 'data' (2x3x4x4)"),
        (["absent.png"], "absent.png: error"),
        (["broken.png"], "broken.png"),
        (["list.txt"], ["list.txt:1", "--root"]),
        (["empty"], "holds no"),
        (["--blob=mixd", "images"], "did you mean 'mixed'"),
        (["--labels=few.txt", "images"], "2 names"),
        (["--resize=3x9", "images"], "too small"),
        (["flat.npy"], ["flat.npy", "2x3x4x4"]),
        (["cut.npy"], ["cut.npy", "bytes of values"]),
        (["flat.npy", "images"], "not both"),
    ],
)
def test_refusals(cortado, arguments, saying):
    cortado.write("broken.png", (cortado.folder / "images/0.png").read_bytes()[:45])
    cortado.write("empty/notes.txt", "")
    cortado.write("few.txt", "a\nb\n")
    np.save(cortado.folder / "flat.npy", np.zeros(5))
    cortado.write("cut.npy", (cortado.folder / "flat.npy").read_bytes()[:-1])
    cortado.refused("predict", *FLAGS, *arguments, saying=saying)
