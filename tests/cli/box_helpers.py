"""Makes annotated images, and reads back what AnnotatedData gives."""

import numpy as np
from data_helpers import logged, png, write_job

LABEL_MAP = """item { name: "background" label: 0 }
item { name: "cat" label: 1 display_name: "Cat" }
item { name: "dog" label: 2 }
item { name: "ox" label: 3 }
"""
NAMES = ["background", "cat", "dog", "ox"]
CONVERT = ("convert_annoset", "--anno_type=detection", "--label_map_file=map.prototxt")


def voc_xml(height, width, boxes, names=NAMES):
    """Each box is (label, x1, y1, x2, y2), and has a line of its own from the third on."""
    objects = "".join(
        f"<object><name>{names[label]}</name><bndbox><xmin>{x1}</xmin><ymin>{y1}</ymin>"
        f"<xmax>{x2}</xmax><ymax>{y2}</ymax></bndbox></object>\n"
        for label, x1, y1, x2, y2 in boxes
    )
    return f"<annotation>\n<size><width>{width}</width><height>{height}</height></size>\n{objects}</annotation>\n"


def write_annotated_set(cortado, samples):
    """Each sample is an image and its boxes."""
    cortado.write("map.prototxt", LABEL_MAP)
    for i, (image, boxes) in enumerate(samples):
        cortado.write(f"{i}.png", png(image))
        cortado.write(f"{i}.xml", voc_xml(*image.shape[:2], boxes))
    cortado.write("list.txt", "".join(f"{i}.png {i}.xml\n" for i in range(len(samples))))


def make_database(cortado, samples, *flags):
    write_annotated_set(cortado, samples)
    cortado.ok(*CONVERT, *flags, "./", "list.txt", "db")


def annotated_layer(batch_size=1, transform="", options="", source="db", data=""):
    return f"""layer {{ name: "feed" type: "AnnotatedData" top: "data" top: "label" transform_param {{ {transform} }}
                 data_param {{ source: "{source}" batch_size: {batch_size} {data} }}
                 annotated_data_param {{ {options} }} }}"""


def first_sample_batch(cortado, net, extent):
    """The images as N x H x W x 3, and the rows of their boxes."""
    log = cortado.ok(*write_job(cortado, net)).stderr
    return logged(log, "data").reshape(-1, 3, *extent).transpose(0, 2, 3, 1), logged(log, "label").reshape(-1, 8)


def noise(height, width, seed=0):
    return np.random.default_rng(seed).integers(0, 256, (height, width, 3))
