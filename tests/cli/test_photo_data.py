"""Folders and tables of named classes, and the preprocessing and augmentation of pretrained models."""

import json
import shutil

import numpy as np
import pytest
from data_helpers import logged, png, warnings_in, write_job
from deploy_helpers import Exported, caffemodel, json_lines, layer, snapshot

Image = pytest.importorskip("PIL.Image")
ImageEnhance = pytest.importorskip("PIL.ImageEnhance")
ImageOps = pytest.importorskip("PIL.ImageOps")
h5py = pytest.importorskip("h5py")

FILTERS = {"BILINEAR": Image.BILINEAR, "BICUBIC": Image.BICUBIC}


def images(source, fields="", transform="", tops="data label", phase=""):
    rule = f"include {{ phase: {phase} }}" if phase else ""
    options = f'image_data_param {{ source: "{source}" {fields} }} transform_param {{ {transform} }} {rule}'
    return layer("ImageData", "", tops, options)


def saved(cortado, net, *command):
    """The blobs `data` and `label` of all passes."""
    cortado.write(
        "net.prototxt", net + layer("HDF5Output", "data label", "", 'hdf5_output_param { file_name: "s.h5" }')
    )
    cortado.ok(*command)
    with h5py.File(cortado.folder / "s.h5") as file:
        return file["data"][:], file["label"][:]


def in_training(cortado, net, iterations):
    solver = f'net: "net.prototxt" base_lr: 0 lr_policy: "fixed" max_iter: {iterations} random_seed: 1'
    cortado.write("solver.prototxt", solver + " snapshot_after_train: false")
    return saved(cortado, net, "train", "--solver=solver.prototxt")


def as_torchvision_does(image, side, crop, interpolation):
    shorter = min(image.size)
    width, height = (side * length // shorter for length in image.size)
    top, left = round((height - crop) / 2), round((width - crop) / 2)
    narrow = image.resize((width, image.height), FILTERS[interpolation])  # the order of the two depends on the version
    resized = np.asarray(narrow.resize((width, height), FILTERS[interpolation]))
    return resized[top : top + crop, left : left + crop].transpose(2, 0, 1).astype(np.float32)


@pytest.mark.parametrize(("source", "interpolation"), [("list", "BILINEAR"), ("list", "BICUBIC"), ("db", "BICUBIC")])
def test_every_way_preprocesses_as_pillow_and_torchvision_do(cortado, source, interpolation):
    random = np.random.default_rng(len(interpolation))
    sizes = [(13, 13), (5, 9), (200, 31), (13, 40), *random.integers(4, 120, (12, 2))]
    photos = [Image.fromarray(random.integers(0, 256, (*size, 3), np.uint8)) for size in sizes]
    for i, photo in enumerate(photos):
        cortado.write(f"photos/{i:02}.png", png(np.asarray(photo)[..., ::-1]))
    cortado.write("list", "".join(f"photos/{i:02}.png 0\n" for i in range(len(photos))))
    crops = np.array([as_torchvision_does(photo, 13, 10, interpolation) for photo in photos])
    mean, std = np.array([120, 110, 100]), np.array([50, 60, 70])
    expected = (crops - mean[:, None, None]) / std[:, None, None] * 2
    transform = f"""shorter_side: 13 crop_size: 10 interpolation: {interpolation} channel_order: RGB scale: 2
                    mean_value: {mean.tolist()} std_value: {std.tolist()}
                    vertical_flip: true max_rotation: 9 rand_augment {{}}"""
    data = images("list", "batch_size: 4", transform, "x label")
    if source == "db":
        cortado.ok("convert_imageset", "./", "list", "db")
        data = layer(
            "Data", "", "x label", f'data_param {{ source: "db" batch_size: 4 }} transform_param {{ {transform} }}'
        )
    cortado.write("w.caffemodel", caffemodel({"data_Scale": [np.ones(3)]}))
    weights = "--weights=w.caffemodel"
    tested, _ = saved(
        cortado, data + layer("Scale", "x", "data"), "test", "--model=net.prototxt", weights, "--iterations=all"
    )
    np.testing.assert_allclose(tested, expected, atol=1e-5)

    cortado.write("net.prototxt", data + layer("Scale", "x", "data"))
    (cortado.folder / "list").unlink()
    cortado.ok("export", "--model=net.prototxt", "--output=deploy.prototxt")
    for model in ("--model=net.prototxt", "--model=deploy.prototxt"):
        cortado.ok("predict", model, weights, "--blob=data", "photos")
        np.testing.assert_allclose(np.load(cortado.folder / "predictions/data.npy"), expected, atol=1e-5)
        exported = Exported(cortado, model, weights)
        np.testing.assert_allclose(exported.in_onnx_runtime({"x": crops})["data"], expected, atol=1e-5)
        assert exported.metadata["x.channel_order"] == "RGB"
        assert exported.metadata["x.decoding"] == (
            f"resize its shorter side to 13 ({interpolation.lower()}, antialiased) and crop its centre to 10x10"
        )


def test_a_shorter_side_without_a_crop_keeps_each_aspect(cortado):
    photo = np.random.default_rng(0).integers(0, 256, (20, 30), np.uint8)
    cortado.write("a.png", png(photo))
    cortado.write("b.png", png(photo.T))
    cortado.write("list", "a.png 0\n")
    cortado.write("net.prototxt", images("list", "is_color: false", "shorter_side: 8") + layer("Scale", "data", "y"))
    cortado.write("w.caffemodel", caffemodel({"y_Scale": [np.ones(1)]}))
    cortado.ok("predict", "--model=net.prototxt", "--weights=w.caffemodel", "--blob=y", "b.png")
    expected = Image.fromarray(photo.T).resize((8, 30), Image.BILINEAR).resize((8, 12), Image.BILINEAR)
    np.testing.assert_array_equal(np.load(cortado.folder / "predictions/y.npy")[0, 0], expected)


MOVES = "mirror: true vertical_flip: true max_rotation: 180"


@pytest.mark.parametrize("source", ["two folders", "pairs"])
def test_masks_are_flipped_and_turned_with_their_images(cortado, source):
    for i in range(3):
        mask = np.random.default_rng(i).integers(0, 2, (4, 4)).repeat(8, 0).repeat(8, 1) * 3
        cortado.write(f"images/{i}.png", png(mask * 80))
        cortado.write(f"masks/{i}.png", png(mask))
    if source == "pairs":
        cortado.write("pairs", "".join(f"images/{i}.png masks/{i}.png\n" for i in range(3)))
        options = 'dense_image_data_param { source: "pairs" is_color: false batch_size: 2 mirror: true }'
        net = layer(
            "DenseImageData", "", "data label", options + "transform_param { vertical_flip: true max_rotation: 180 }"
        )
    else:
        fields, transform = "is_color: false batch_size: 2 shuffle: true", f"{MOVES} crop_size: 28"
        net = images("images", fields, transform, "data") + images("masks", fields, transform, "label")
    net += layer("Convolution", "data", "y", "convolution_param { num_output: 4 kernel_size: 1 }")
    data, label = in_training(cortado, net + layer("SoftmaxWithLoss", "y label", "loss"), 8)
    assert set(label.flat) == {0, 3}
    assert ((data > 120) == (label == 3)).mean((1, 2, 3)).min() > 0.97
    assert len({sample.tobytes() for sample in label}) == 16


def test_a_vertical_flip_turns_half_of_the_samples_with_their_mean(cortado):
    photo = np.arange(12).reshape(3, 4) * 10
    cortado.write("a.png", png(photo))
    cortado.write("list", "a.png 0\n")
    data, _ = in_training(cortado, images("list", "is_color: false batch_size: 64", "vertical_flip: true"), 1)
    flipped = [np.array_equal(sample[0], photo[::-1]) for sample in data]
    assert 16 < sum(flipped) < 48
    assert all(np.array_equal(sample[0], photo) for sample in data[np.logical_not(flipped)])
    cortado.ok("convert_imageset", "--gray", "./", "list", "db")
    cortado.ok("compute_image_mean", "db", "mean")
    transform = 'vertical_flip: true mirror: true mean_file: "mean"'
    assert not in_training(cortado, images("list", "is_color: false batch_size: 16", transform), 1)[0].any()


def test_rand_augment_draws_pillows_operations(cortado):
    rows, columns = np.mgrid[:48, :48]
    pixels = np.stack([40 + 3 * rows, 60 + 2 * columns, 120 + 60 * np.sin(rows / 3) * np.cos(columns / 2)], 2)
    photo = Image.fromarray(pixels.astype(np.uint8))
    cortado.write("a.png", png(np.asarray(photo)[..., ::-1]))
    cortado.write("list", "a.png 0\n")

    def affine(*matrix):
        return photo.transform(photo.size, Image.AFFINE, matrix, Image.BILINEAR, fillcolor=(128,) * 3)

    expected = [ImageOps.autocontrast(photo), ImageOps.equalize(photo), ImageOps.invert(photo)]
    expected += [ImageOps.posterize(photo, 2), ImageOps.solarize(photo, 128), photo.point(lambda v: v + 55 * (v < 128))]
    for size in (0.5, -0.5):
        kinds = (ImageEnhance.Color, ImageEnhance.Contrast, ImageEnhance.Brightness, ImageEnhance.Sharpness)
        expected += [kind(photo).enhance(1 + 0.9 * size) for kind in kinds]
        expected += [photo.rotate(30 * size, Image.BILINEAR, fillcolor=(128,) * 3)]
        shear, shift = 0.3 * size, 0.45 * size * 48
        expected += [affine(1, shear, -24 * shear, 0, 1, 0), affine(1, 0, 0, shear, 1, -24 * shear)]
        expected += [affine(1, 0, shift, 0, 1, 0), affine(1, 0, 0, 0, 1, shift)]
    transform = "channel_order: RGB rand_augment { num_ops: 1 magnitude: 5 magnitude_std: 0 probability: 1 }"
    data, _ = in_training(cortado, images("list", "batch_size: 250", transform), 1)
    distances = np.array([np.abs(data - np.asarray(one).transpose(2, 0, 1)).mean((1, 2, 3)) for one in expected])
    assert distances.min(0).max() < 1.5
    assert set(distances.argmin(0)) == set(range(len(expected)))


def write_classes(cortado, folder, classes, count=4):
    """Each class has a colour of its own."""
    for name in classes:
        for i in range(count):
            pixels = np.random.default_rng(i).integers(0, 40, (9, 8 + i, 3))
            pixels[..., ["blue", "green", 'red "é"'].index(name)] += 200
            cortado.write(f"{folder}/{name}/{i}.png", png(pixels))


def test_augmentation_resumes_bit_for_bit(cortado):
    write_classes(cortado, "train", ["blue", "green"])
    transform = f"{MOVES} crop_size: 6 random_resized_crop {{}} interpolation: BICUBIC rand_augment {{}}"
    train = write_job(cortado, images("train", "batch_size: 3", transform), 6, 'snapshot: 3 snapshot_prefix: "s"')
    whole = logged(cortado.ok(*train).stderr, "data")
    resumed = logged(cortado.ok(*train, "--snapshot=s_iter_3.solverstate").stderr, "data")
    assert resumed.tolist() == whole[len(whole) // 2 :].tolist()


SMALL = "batch_size: 4", "shorter_side: 4 crop_size: 4 std_value: 255"
CLASSIFIER = (
    layer("InnerProduct", "data", "y", "inner_product_param { num_output: 3 }")
    + layer("SoftmaxWithLoss", "y label", "loss")
    + layer("Accuracy", "y label", "accuracy")
)


@pytest.mark.parametrize("stored", ["BINARYPROTO", "HDF5"])
def test_class_names_and_numbers_stay_with_the_model(cortado, stored):
    names = ["blue", "green", 'red "é"']
    write_classes(cortado, "train", names)
    write_classes(cortado, "val", names[1:])
    sources = images("train", *SMALL, phase="TRAIN") + images("val", *SMALL, phase="TEST")
    cortado.write("net.prototxt", sources + CLASSIFIER)
    solver = f"base_lr: 0.1 test_iter: 2 test_interval: 20 test_initialization: false snapshot_format: {stored}"
    weights = snapshot(cortado, "net.prototxt", 20, solver) + (".h5" if stored == "HDF5" else "")
    assert logged(cortado.ok("train", "--solver=solver.prototxt").stderr, "accuracy", "Test").tolist() == [1]

    shutil.rmtree(cortado.folder / "train")
    model = "--model=net.prototxt"
    result = cortado.ok("test", model, weights, "--per_class")
    assert "] accuracy = 1\n" in result.stderr
    assert all(name in result.stdout for name in names)
    assert not warnings_in(result.stderr)
    lines = json_lines(cortado.ok("predict", model, weights, "--json", "val"))
    assert [line["top"][0]["label"] for line in lines] == [line["input"].split("/")[1] for line in lines]
    assert json.loads(Exported(cortado, model, weights).metadata["class_names"]) == names

    cortado.write("val/purple/0.png", png(np.zeros((4, 4, 3))))
    cortado.refused("test", model, weights, saying=["'purple'", "the model"])


def test_numbers_that_may_have_shifted_are_warned_of(cortado):
    write_classes(cortado, "train", ["blue", "green", 'red "é"'])
    write_classes(cortado, "val", ["green"])
    cortado.write("net.prototxt", images("train", *SMALL) + CLASSIFIER)
    weights = snapshot(cortado, "net.prototxt")
    cortado.write("val.prototxt", images("val", *SMALL) + CLASSIFIER)
    cortado.write("bare.caffemodel", caffemodel({"y_InnerProduct": [np.zeros((3, 48)), np.zeros(3)]}))
    assert "name 1 classes" in cortado.ok("test", "--model=val.prototxt", "--weights=bare.caffemodel").stderr
    (cortado.folder / "train/blue").rename(cortado.folder / "train/navy")
    train = "train", "--solver=solver.prototxt"
    cortado.refused(*train, "--resume", saying="class 0 is 'blue'")
    assert "class 0 is 'blue'" in cortado.ok(*train, weights).stderr


def test_names_that_look_like_one_class_are_warned_of(cortado):
    cortado.write("a.png", png(np.zeros((1, 1))))
    cortado.write("list", "a.png,sea lion\na.png,Sea_lion\n")
    (warning,) = warnings_in(cortado.ok(*write_job(cortado, images("list"))).stderr)
    assert "'Sea_lion' and 'sea lion' count as two classes" in warning


def test_a_table_gives_several_labels_and_names_the_values(cortado):
    write_classes(cortado, "photos", ["blue"], 2)
    cortado.write("sizes.csv", "id;file;width;weight\r\n7;photos/blue/0.png;8;0,5\r\n8;photos/blue/1.png;9;-1,25\r\n")
    net = images("sizes.csv", *SMALL) + layer("InnerProduct", "data", "y", "inner_product_param { num_output: 2 }")
    net += layer("EuclideanLoss", "y label", "loss")
    assert in_training(cortado, net, 1)[1].tolist() == [[8, 0.5], [9, -1.25]] * 2
    cortado.write("net.prototxt", net)
    shown = cortado.ok("predict", "--model=net.prototxt", snapshot(cortado, "net.prototxt"), "photos/blue/0.png").stdout
    assert shown.split()[1:] == ["0", "width", "0", "weight"]


@pytest.mark.parametrize(
    ("fields", "transform", "words"),
    [
        ("new_height: 4 new_width: 4", "shorter_side: 4", "cannot go with shorter_side"),
        ("", "shorter_side: 4 crop_size: 5", "too small for a crop"),
        ("", "shorter_side: 60000", "pixels"),
        ("", "std_value: [1, 2]", "std_value is given 2 times"),
        ("", "std_value: 0", "above 0"),
        ("is_color: false", "channel_order: RGB", "1 channels"),
        ("", 'mean_file: "m" max_rotation: 5', "mean_file does not move"),
        ("", "max_rotation: nan", "max_rotation"),
        ("", "rand_augment { magnitude: 11 }", "from 0 to 10"),
        ('root_folder: "x"', "", "this is a folder"),
    ],
)
def test_mistakes_are_refused(cortado, fields, transform, words):
    write_classes(cortado, "train", ["blue"], 1)
    cortado.refused(*write_job(cortado, images("train", fields, transform)), saying=words)
