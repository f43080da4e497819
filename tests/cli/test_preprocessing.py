"""`test`, `predict`, an exported deploy file and an ONNX model give a net the same input."""

import io
import re
from dataclasses import dataclass

import numpy as np
import pytest
from deploy_helpers import Exported, blob_proto, caffemodel, layer

Image = pytest.importorskip("PIL.Image")
ImageOps = pytest.importorskip("PIL.ImageOps")
h5py = pytest.importorskip("h5py")

COUNT, BATCH_SIZE = 5, 2
SOURCES = ["list", "pairs", "raw records", "encoded records"]


@dataclass
class Recipe:
    source: str
    gray: bool
    one_size: bool
    orientation: int
    resize: tuple | None
    crop: tuple | None
    mean: str
    scale: float
    scaled_decode: bool
    forces_colors: bool
    batch_statistics: bool


def draw_recipe(random, source):
    def chance(share=0.5):
        return bool(random.random() < share)

    resize = tuple(int(side) for side in random.integers(9, 14, 2)) if chance() else None
    crop = tuple(int(side) for side in random.integers(4, 10, 2)) if chance(0.7) else None
    if crop and source != "pairs":
        crop = (crop[0], crop[0])
    mean = random.choice(["none", "value", "values", "file"])
    needs_one_size = not resize and (not crop or (mean == "file" and source != "pairs"))
    return Recipe(
        source=source,
        gray=chance(0.3),
        one_size=needs_one_size or chance(0.3),
        orientation=int(random.integers(2, 9)) if chance(0.6) else 1,
        resize=resize,
        crop=crop,
        mean=mean,
        scale=float(random.choice([1, 0.02])),
        scaled_decode=chance(),
        forces_colors=chance(0.3),
        batch_statistics=chance(0.25),
    )


def write_images(cortado, random, recipe):
    """JPEG files that are large enough to be decoded at a smaller scale."""
    size = random.integers(30, 60, 2)
    for i in range(COUNT):
        size = size if recipe.one_size else random.integers(30, 60, 2)
        exif, file = Image.Exif(), io.BytesIO()
        exif[0x112] = recipe.orientation
        Image.fromarray(random.integers(0, 256, (*size, 3), np.uint8)).save(file, "JPEG", exif=exif)
        cortado.write(f"images/{i}.jpg", file.getvalue())
        upright = ImageOps.exif_transpose(Image.open(file))
        Image.new("L", upright.size).save(cortado.folder / f"mask{i}.png")
    cortado.write("list.txt", "".join(f"images/{i}.jpg 0\n" for i in range(COUNT)))
    cortado.write("pairs.txt", "".join(f"images/{i}.jpg mask{i}.png\n" for i in range(COUNT)))


def data_layer(recipe, transform, crop):
    if crop and recipe.source != "pairs":
        transform += f" crop_size: {crop[0]}"
    if recipe.source.endswith("records"):
        if recipe.forces_colors and recipe.source == "encoded records":
            transform += " force_gray: true" if recipe.gray else " force_color: true"
        kind, fields = "Data", f'data_param {{ source: "db" batch_size: {BATCH_SIZE} }}'
    else:
        fields = f"batch_size: {BATCH_SIZE} is_color: {str(not recipe.gray).lower()}"
        fields += " new_height: {} new_width: {}".format(*recipe.resize) if recipe.resize else ""
        if recipe.source == "list":
            kind, fields = "ImageData", f'image_data_param {{ source: "list.txt" {fields} }}'
        else:
            fields += " crop_height: {} crop_width: {}".format(*crop) if crop else ""
            kind, fields = "DenseImageData", f'dense_image_data_param {{ source: "pairs.txt" {fields} }}'
    transform += f" scaled_jpeg_decode: {str(recipe.scaled_decode).lower()}"
    return layer(kind, "", "data label", f"{fields} transform_param {{ {transform} }}")


def seen_by_test(cortado, model, layers, *flags):
    """The blob `out`, once through the set."""
    saved = layer("HDF5Output", "out label", "", 'hdf5_output_param { file_name: "seen.h5" }')
    cortado.write(model, layers + saved)
    cortado.ok("test", f"--model={model}", "--weights=w.caffemodel", *flags)
    with h5py.File(cortado.folder / "seen.h5") as seen:
        return seen["data"][:]


def convert(cortado, recipe):
    flags = [f"--gray={recipe.gray}", f"--encoded={recipe.source == 'encoded records'}"]
    flags += [f"--resize_height={recipe.resize[0]}", f"--resize_width={recipe.resize[1]}"] if recipe.resize else []
    if recipe.source == "encoded records" and (recipe.resize or recipe.gray):
        flags.append("--encode_type=png")  # the file cannot be stored as it is, and a new JPEG would change the pixels
    cortado.ok("convert_imageset", *flags, "./", "list.txt", "db")


@pytest.mark.parametrize("seed", range(32))
def test_every_way_gives_the_net_the_same_input(cortado, seed):
    random = np.random.default_rng(seed)
    recipe = draw_recipe(random, SOURCES[seed % len(SOURCES)])
    print(recipe)
    write_images(cortado, random, recipe)
    if recipe.source.endswith("records"):
        convert(cortado, recipe)
    channels = 1 if recipe.gray else 3
    cortado.write("w.caffemodel", caffemodel({"out_Scale": [np.ones(channels)]}))

    # The first image as the layer has it before the crop, which is where the caller of an ONNX model starts.
    bare = data_layer(recipe, "", None) + layer("Scale", "data", "out")
    first = seen_by_test(cortado, "bare.prototxt", bare, "--iterations=1", "--batch_size=1")

    transform = f"scale: {recipe.scale}"
    if recipe.mean == "file":
        size = recipe.crop if recipe.crop and recipe.source == "pairs" else first.shape[2:]
        cortado.write("mean.binaryproto", blob_proto(random.uniform(0, 255, (1, channels, *size))))
        transform += ' mean_file: "mean.binaryproto"'
    elif recipe.mean != "none":
        transform += f" mean_value: {random.integers(90, 130, channels if recipe.mean == 'values' else 1).tolist()}"
    layers = data_layer(recipe, transform, recipe.crop) + layer("Scale", "data", "out")
    if recipe.batch_statistics:
        layers += layer("BatchNorm", "out", "out", "batch_norm_param { use_global_stats: false }")
    expected = seen_by_test(cortado, "net.prototxt", layers, "--iterations=all")
    assert len(expected) == COUNT

    def assert_same(actual, wanted, way):
        np.testing.assert_allclose(actual, wanted, rtol=1e-4, atol=1e-3, err_msg=way)

    # An image of a size that no data has shows the two files to agree on what the data cannot tell.
    Image.fromarray(random.integers(0, 256, (23, 17, 3), np.uint8)).save(cortado.folder / "other.png")
    cortado.ok("export", "--model=net.prototxt", "--output=deploy.prototxt")
    others = []
    for model in ("net", "deploy"):
        flags = [f"--model={model}.prototxt", "--weights=w.caffemodel"]
        log = cortado.ok("predict", *flags, "--blob=out", "images").stderr
        assert ("by each batch" in log) == recipe.batch_statistics
        assert_same(np.load(cortado.folder / "predictions/out.npy"), expected, model)
        cortado.ok("predict", *flags, "--blob=out", "other.png")
        others.append(np.load(cortado.folder / "predictions/out.npy"))

        exported = Exported(cortado, *flags)
        height, width = exported.inputs["data"][2:]
        how = re.search(rf"(resize it|crop its centre) to {height}x{width}", exported.result.stdout)[1]
        top, left = (first.shape[2] - height) // 2, (first.shape[3] - width) // 2
        assert how == "crop its centre" or first.shape[2:] == (height, width)
        given = first[:, :, top : top + height, left : left + width]
        if recipe.batch_statistics:
            wanted = seen_by_test(cortado, "alone.prototxt", layers, "--iterations=1", "--batch_size=1")
        else:
            wanted = expected[:1]
        assert_same(exported.in_onnx_runtime({"data": given})["out"], wanted, f"ONNX from {model}")
    np.testing.assert_array_equal(*others)
