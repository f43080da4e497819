"""Label images give their class numbers, however they are saved and whichever layer reads them."""

import io
import struct

import numpy as np
import pytest
from data_helpers import logged, png, png_of_depth, warnings_in, write_job
from PIL import Image

CLASSES = np.array([[0, 1, 2, 3, 1], [3, 3, 0, 2, 1]])
VOC_COLOURS = [(0, 0, 0), (128, 0, 0), (0, 128, 0), (128, 128, 0)]


def saved(image, kind, **options):
    file = io.BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()


def with_palette(indices, colours):
    image = Image.fromarray(indices.astype(np.uint8))
    image.putpalette([value for colour in colours for value in colour])
    return image


def as_rgb(values):
    return np.repeat(values[..., None], 3, axis=2)


BITS = Image.fromarray(CLASSES % 2 == 1)
PALETTE = with_palette(CLASSES, VOC_COLOURS)
# Each is a file, and the classes that it holds.
MASKS = [
    (png(CLASSES), CLASSES),
    (png_of_depth(CLASSES, 2), CLASSES),
    (png_of_depth(CLASSES * 5, 4), CLASSES * 5),
    (png_of_depth(CLASSES, 16), CLASSES),
    (png_of_depth(CLASSES * 99, 16), CLASSES * 99),
    (png(as_rgb(CLASSES)), CLASSES),
    *((saved(BITS, kind), CLASSES % 2) for kind in ("PNG", "BMP", "TIFF", "PPM")),
    *((saved(PALETTE, kind), CLASSES) for kind in ("PNG", "BMP", "TIFF")),
    (saved(PALETTE, "PNG", bits=8, transparency=0), CLASSES),
    (saved(with_palette(CLASSES, [(level,) * 3 for level in (0, 7, 14, 21)]), "PNG"), CLASSES * 7),  # an optimiser's
    (saved(Image.fromarray((CLASSES * 99).astype(np.uint16)), "TIFF", compression="tiff_lzw"), CLASSES * 99),
    (saved(Image.fromarray(as_rgb(CLASSES).astype(np.uint8)), "WEBP", lossless=True), CLASSES),
    (b"P5 5 2 1000\n" + struct.pack(">10H", *(CLASSES * 99).flat), CLASSES * 99),
    (b"P2 5 2 3\n" + " ".join(map(str, CLASSES.flat)).encode(), CLASSES),
]

LOSS = """
layer { name: "scores" type: "Convolution" bottom: "data" top: "scores"
  convolution_param { num_output: 300 kernel_size: 1 } }
layer { name: "copy" type: "Split" bottom: "label" top: "used" top: "seen" }
layer { name: "loss" type: "SoftmaxWithLoss" bottom: "scores" bottom: "used" top: "loss" }
"""
ROUTES = ["DenseImageData", "ImageData", "--gray", "--gray --encoded", "--gray --encode_type=png --backend=leveldb"]


def job(cortado, route, files, size=(2, 5), transform="", loss=LOSS):
    """Reads the files as label images in one batch. A route that starts with -- goes through convert_imageset."""
    cortado.write("photo.png", png(np.zeros((2, 5))))
    for i, file in enumerate(files):
        cortado.write(f"mask_{i}", file)
    cortado.write("pairs.txt", "".join(f"photo.png mask_{i}\n" for i in range(len(files))))
    cortado.write("masks.txt", "".join(f"mask_{i} 0\n" for i in range(len(files))))
    fields = f"batch_size: {len(files)} is_color: false new_height: {size[0]} new_width: {size[1]}"
    if route == "DenseImageData":
        return write_job(
            cortado,
            f"""layer {{ name: "truth" type: "DenseImageData" top: "data" top: "label"
                        dense_image_data_param {{ source: "pairs.txt" {fields} }} }}{loss}""",
        )
    source = f'type: "ImageData" image_data_param {{ source: "masks.txt" {fields} }}'
    if route != "ImageData":
        resize = [f"--resize_height={size[0]}", f"--resize_width={size[1]}"] if size != (2, 5) else []
        assert not warnings_in(cortado.ok("convert_imageset", *route.split(), *resize, "./", "masks.txt", "db").stderr)
        source = f'type: "Data" data_param {{ source: "db" batch_size: {len(files)} }}'
    return write_job(
        cortado,
        f"""layer {{ name: "photos" type: "DummyData" top: "data"
                    dummy_data_param {{ shape {{ dim: [{len(files)}, 1, {size[0]}, {size[1]}] }} }} }}
            layer {{ name: "truth" top: "label" {source} transform_param {{ {transform} }} }}{loss}""",
    )


@pytest.mark.parametrize("enlarged", [1, 2])
@pytest.mark.parametrize("route", ROUTES)
def test_every_kind_of_mask_gives_its_classes(cortado, route, enlarged):
    log = cortado.ok(*job(cortado, route, [file for file, _ in MASKS], (2 * enlarged, 5 * enlarged))).stderr
    expected = [classes.repeat(enlarged, 0).repeat(enlarged, 1).ravel().tolist() for _, classes in MASKS]
    assert logged(log, "seen").reshape(len(MASKS), -1).tolist() == expected
    assert not [line for line in warnings_in(log) if "mask" in line]


def test_masks_that_a_database_keeps_as_files_give_their_classes(cortado):
    log = cortado.ok(*job(cortado, "--encoded", [saved(PALETTE, "PNG"), saved(PALETTE, "BMP")])).stderr
    assert logged(log, "seen").tolist() == 2 * CLASSES.ravel().tolist()


@pytest.mark.parametrize("dtype", [np.int32, np.float32])
def test_a_tiff_of_wide_numbers_gives_its_classes(cortado, dtype):
    log = cortado.ok(*job(cortado, "DenseImageData", [saved(Image.fromarray(CLASSES.astype(dtype)), "TIFF")])).stderr
    assert logged(log, "seen").tolist() == CLASSES.ravel().tolist()


@pytest.mark.parametrize("route", ROUTES)
def test_a_later_mask_in_colour_is_refused_by_name(cortado, route):
    train = job(cortado, route, [png(CLASSES), saved(PALETTE.convert("RGB"), "PNG")])
    cortado.refused(*train, saying=["mask_1", "in colour", "RGB (128, 0, 0)"])


@pytest.mark.parametrize("route", ["DenseImageData", "ImageData", "--encoded"])
def test_a_later_jpeg_mask_draws_one_warning(cortado, route):
    jpeg = saved(Image.fromarray(CLASSES.astype(np.uint8)), "JPEG")
    log = cortado.ok(*job(cortado, route, [png(CLASSES), jpeg])).stderr
    (warning,) = (line for line in warnings_in(log) if "lossy" in line)
    assert "mask_1" in warning


@pytest.mark.parametrize("route", ["ImageData", "--gray"])
def test_a_scale_makes_classes_of_gray_levels_unless_all_become_0(cortado, route):
    train = job(cortado, route, [saved(BITS, "PNG")], transform="scale: 0.004")
    assert np.trunc(logged(cortado.ok(*train).stderr, "seen")).tolist() == (CLASSES % 2).ravel().tolist()
    cortado.write("net.prototxt", (cortado.folder / "net.prototxt").read_text().replace("0.004", "0.00390625"))
    cortado.refused(*train, saying=["mask_0", "scale"])


def test_a_resized_crop_never_blends_classes_and_jitter_is_refused(cortado):
    train = job(cortado, "ImageData", [png(CLASSES * 50)] * 8, (7, 7), "crop_size: 7 random_resized_crop {}")
    assert set(logged(cortado.ok(*train).stderr, "seen")) == {0, 50, 100, 150}
    train = job(cortado, "ImageData", [png(CLASSES)], transform="color_jitter { brightness: 0.2 }")
    cortado.refused(*train, saying=["'truth'", "color_jitter", "class labels"])


@pytest.mark.parametrize("route", ["DenseImageData", "ImageData", "--gray"])
def test_a_target_for_regression_keeps_the_gray_levels_that_caffe_gives(cortado, route):
    loss = LOSS.replace("300", "1").replace("SoftmaxWithLoss", "EuclideanLoss")
    log = cortado.ok(*job(cortado, route, [saved(PALETTE, "PNG")], loss=loss)).stderr
    assert logged(log, "seen").tolist() == np.array([0, 38, 75, 113])[CLASSES].ravel().tolist()


def test_masks_that_are_read_as_colour_images_are_named_as_such(cortado):
    train = job(cortado, "ImageData", [png(CLASSES)])
    cortado.write("net.prototxt", (cortado.folder / "net.prototxt").read_text().replace("is_color: false", ""))
    cortado.refused(*train, saying=["colour image", "is_color: false"])
