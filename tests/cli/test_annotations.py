"""convert_annoset, create_label_map and get_image_size."""

import io
import json

import numpy as np
import pytest
from box_helpers import CONVERT, LABEL_MAP, annotated_layer, first_sample_batch, noise, voc_xml, write_annotated_set
from data_helpers import png, warnings_in
from PIL import Image

IMAGE = noise(8, 10)
BOXES = [(2, 2, 1, 6, 4), (1, 1, 2, 5, 8), (2, 4.5, 2, 8, 6)]
# Grouped by class.
ROWS = [[0, 2, 0, 0.2, 0.125, 0.6, 0.5, 0], [0, 2, 1, 0.45, 0.25, 0.8, 0.75, 0], [0, 1, 0, 0.1, 0.25, 0.5, 1, 0]]
XML = voc_xml(8, 10, BOXES)


def coco(name_of=lambda label: ["", "cat", "dog"][label]):
    objects = [
        {"image_id": 77, "category_id": 10 * label, "bbox": [x1, y1, x2 - x1, y2 - y1], "segmentation": [[1, 2]]}
        for label, x1, y1, x2, y2 in BOXES
    ]
    return {
        "images": [{"id": 77, "file_name": "0.png", "height": 8, "width": 10}],
        "annotations": objects,
        "categories": [{"id": 10 * label, "name": name_of(label)} for label in (1, 2)],
    }


@pytest.fixture(autouse=True)
def one_image(cortado):
    write_annotated_set(cortado, [(IMAGE, BOXES)])


def converted(cortado, *flags, root="./", listed="list.txt", extent=(8, 10)):
    log = cortado.ok(*CONVERT, *flags, root, listed, "db").stderr
    images, rows = first_sample_batch(cortado, annotated_layer(), extent)
    return images[0], rows, warnings_in(log)


def assert_clean(result):
    image, rows, warnings = result
    np.testing.assert_array_equal(image, IMAGE)
    np.testing.assert_allclose(rows, ROWS, atol=1e-6)
    assert warnings == []


@pytest.mark.parametrize(
    "xml",
    [
        XML,
        XML.replace("\n", "\r\n").encode("utf-8-sig"),
        ('<?xml version="1.0" encoding="UTF-16"?>' + XML).encode("utf-16"),
        XML.replace("<name>", "<name>\n\t").replace("</xmin>", " </xmin>").replace(">2<", ">2.0<"),
        XML.replace("<name>dog", "<!-- a note --><name><![CDATA[dog]]>"),
        XML.replace("</object>", "<part><name>head</name><bndbox><xmin>0</xmin></bndbox></part></object>"),
        voc_xml(0, 0, BOXES),
    ],
)
def test_xml_as_tools_write_it(cortado, xml):
    cortado.write("0.xml", xml)
    assert_clean(converted(cortado))


def test_difficult_counts_wherever_it_stands(cortado):
    cortado.write("0.xml", XML.replace("</bndbox>", "</bndbox><difficult>1</difficult>", 1))
    assert converted(cortado)[1][:, 7].tolist() == [1, 0, 0]


@pytest.mark.parametrize("separator", [" ", "\t", ", "])
def test_text(cortado, separator):
    cortado.write("0.xml", "\r\n".join(separator.join(map(str, box)) for box in BOXES))
    assert_clean(converted(cortado, "--label_type=txt", "--backend=leveldb"))


def test_a_voc_image_set(cortado):
    cortado.write("voc/JPEGImages/a b.png", png(IMAGE))
    cortado.write("voc/Annotations/a b.xml", XML)
    assert_clean(converted(cortado, "--encoded", root="voc", listed=cortado.write("train.txt", "a b\n")))


@pytest.mark.parametrize("by_id", [False, True])
def test_a_coco_file(cortado, by_id):
    cortado.write("all.json", json.dumps(coco()))
    if by_id:
        cortado.ok("create_label_map", "--include_background", "all.json", "map.prototxt")
        assert 'name: "20"\n  label: 2\n  display_name: "dog"' in (cortado.folder / "map.prototxt").read_text()
    assert_clean(converted(cortado, listed="all.json"))
    cortado.ok("get_image_size", "./", "all.json", "sizes.txt")
    assert (cortado.folder / "sizes.txt").read_text() == "77 8 10\n"


@pytest.mark.parametrize(
    ("flags", "extent"),
    [
        (["--min_dim=16"], (16, 20)),
        (["--min_dim=4"], (8, 10)),
        (["--min_dim=16", "--max_dim=5", "--encoded"], (4, 5)),
        (["--resize_height=3", "--resize_width=7", "--encode_type=jpg"], (3, 7)),
    ],
)
def test_resizing_keeps_the_boxes(cortado, flags, extent):
    image, rows, _ = converted(cortado, *flags, extent=extent)
    assert image.shape == (*extent, 3)
    np.testing.assert_allclose(rows, ROWS, atol=1e-6)


@pytest.mark.parametrize(("orientation", "turns", "size"), [(6, -1, (10, 8)), (3, 2, (8, 10)), (6, 0, (8, 10))])
@pytest.mark.parametrize("transform", ["", "force_color: true"])
def test_boxes_and_pixels_agree_on_an_orientation(cortado, orientation, turns, size, transform):
    exif, file = Image.Exif(), io.BytesIO()
    exif[274] = orientation
    Image.fromarray(IMAGE[..., ::-1].astype(np.uint8)).save(file, "png", exif=exif)
    cortado.write("0.png", file.getvalue())
    cortado.write("0.xml", voc_xml(*size, BOXES))
    assert warnings_in(cortado.ok(*CONVERT, "--encoded", "./", "list.txt", "db").stderr) == []
    images, _ = first_sample_batch(cortado, annotated_layer(1, transform), size)
    np.testing.assert_array_equal(images[0], np.rot90(IMAGE, turns))


@pytest.mark.parametrize(
    ("xml", "words", "corners"),
    [
        (voc_xml(8, 10, [(1, 6, 1, 2, 4)]), ["0.xml:3:", "inside out"], [-1] * 4),
        (voc_xml(8, 10, [(1, 2, 2, 2, 2)]), ["0.xml:3:", "no area"], [-1] * 4),
        (voc_xml(8, 10, [(1, 11, 1, 15, 4)]), ["0.xml:3:", "outside"], [-1] * 4),
        (voc_xml(8, 10, [(1, -2, 4, 5, 12)]), ["0.xml:3:", "crosses"], [0, 0.5, 0.5, 1]),
        (voc_xml(16, 20, [(1, 0, 8, 10, 16)]), ["0.xml", "says 20 and 16"], [0, 0.5, 0.5, 1]),
        (voc_xml(8, 10, []), ["0.xml", "no boxes"], [-1] * 4),
        (None, ["0.xml", "missing"], [-1] * 4),
    ],
)
def test_an_odd_annotation_is_named(cortado, xml, words, corners):
    cortado.write("0.xml", xml) if xml else (cortado.folder / "0.xml").unlink()
    _, rows, warnings = converted(cortado)
    assert all(word in warnings[0] for word in words), warnings
    assert rows[:, 3:7].tolist() == [corners]


def test_many_warnings_are_counted(cortado):
    cortado.write("0.xml", voc_xml(8, 10, [(1, 6, 1, 2, 4)] * 50))
    warnings = converted(cortado)[2]
    assert len(warnings) == 21
    assert "50 boxes that are inside out" in warnings[-1]


@pytest.mark.parametrize(
    ("kind", "text", "words"),
    [
        ("xml", XML.replace("cat", "Cat"), ["0.xml:4:", "'Cat' is not in the label map", "did you mean 'cat'"]),
        ("xml", XML[:-20], ["0.xml:5:", "XML is broken"]),
        ("xml", "", ["0.xml", "XML is broken"]),
        ("xml", XML + XML, ["0.xml:7:", "second <annotation>"]),
        ("xml", "<annotations/>", ["0.xml:1:", "PASCAL VOC"]),
        ("xml", XML.replace("4.5", "4,5"), ["0.xml:5:", "<xmin> is '4,5'"]),
        ("xml", XML.replace("4.5", "nan"), ["0.xml:5:", "no position"]),
        ("xml", XML.replace("<ymax>8</ymax>", ""), ["0.xml:4:", "no <ymax>"]),
        ("xml", '{"image": {}}', ["0.xml", "--label_type"]),
        ("json", '{"image": {', ["0.xml", "JSON is broken", "line 1"]),
        ("json", '{"annotation": [{"category_id": 1, "bbox": [1, 2]}]}', ["0.xml", "entry 1", "bbox"]),
        ("json", '{"annotation": [{"category_id": 9, "bbox": [1, 2, 3, 4]}]}', ["0.xml", "'9' is not in"]),
        ("json", json.dumps(coco()), ["0.xml", "in the place of the list"]),
        ("txt", "1 2 3 4\n", ["0.xml:1:", "4 fields"]),
        ("txt", "cat 1 2 3 4\n", ["0.xml:1:", "'cat'"]),
        ("txt", "1 1 2 3 4\n7 1 2 3 4\n", ["0.xml:2:", "'7' is not in"]),
        ("txt", "1 0.5 0.5 0.2 0.3\n", ["0.xml", "YOLO"]),
    ],
)
def test_a_broken_annotation_stops_the_conversion(cortado, kind, text, words):
    cortado.write("0.xml", text)
    cortado.refused(*CONVERT, f"--label_type={kind}", "./", "list.txt", "db", saying=words)
    assert not list(cortado.folder.glob("*db*"))


@pytest.mark.parametrize(
    ("name", "text", "words"),
    [
        ("list.txt", "9.png 0.xml\n", ["list.txt:1:", "9.png"]),
        ("list.txt", "0.png\n", ["list.txt:1:", "annotation file"]),
        ("map.prototxt", LABEL_MAP + 'item { name: "cat" label: 3 }', ["map.prototxt", "'cat' stands twice"]),
        ("map.prototxt", 'item { name: "cat" id: 1 }', ["map.prototxt:1:", "'id'"]),
        ("all.json", json.dumps(coco(lambda label: "bird" * label)), ["all.json", "0.png", "'birdbird' is not in"]),
        ("all.json", json.dumps(coco()).replace('"image_id": 77', '"image_id": 7'), ["entry 1", "image_id"]),
    ],
)
def test_a_bad_list_or_label_map_is_refused(cortado, name, text, words):
    cortado.write(name, text)
    cortado.refused(*CONVERT, "./", name if name == "all.json" else "list.txt", "db", saying=words)


def test_records_for_classification(cortado):
    cortado.refused("convert_annoset", "./", "list.txt", "db", saying="--anno_type=detection")
    cortado.ok("convert_annoset", "./", cortado.write("classes.txt", "0.png 5\n"), "db")
    _, labels = first_sample_batch(cortado, annotated_layer(8), (8, 10))
    assert labels.tolist() == [[5] * 8]


@pytest.mark.parametrize(
    ("text", "flags"),
    [("cat\r\ndog\r\n", []), ("dog  2 a dog\ncat\t1\n", []), ("cat, 1, a cat\ndog,2,dog\n", ["--delimiter=,"])],
)
def test_create_label_map(cortado, text, flags):
    cortado.ok("create_label_map", "--include_background", *flags, cortado.write("names.txt", text), "map.prototxt")
    assert_clean(converted(cortado))


def test_create_label_map_refuses_names_that_it_would_split(cortado):
    names = cortado.write("names.txt", "cat\ntraffic light\n")
    cortado.refused("create_label_map", names, "out", saying=["names.txt:2:", "--delimiter"])


def test_get_image_size(cortado):
    cortado.ok("get_image_size", "./", "list.txt", "sizes.txt")
    assert (cortado.folder / "sizes.txt").read_text() == "0 8 10\n"
    cortado.ok("get_image_size", f"--name_id_file={cortado.write('ids.txt', '0 12')}", "./", "list.txt", "sizes.txt")
    assert (cortado.folder / "sizes.txt").read_text() == "12 8 10\n"
