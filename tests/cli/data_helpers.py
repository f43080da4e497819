"""Makes image files, and reads back what data layers give."""

import re
import struct
import zlib

import numpy as np


def png_of_rows(rows, width, bits, color_type):
    def chunk(kind, body):
        return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))

    header = struct.pack(">IIBBBBB", width, len(rows), bits, color_type, 0, 0, 0)
    data = zlib.compress(b"".join(b"\0" + row.tobytes() for row in rows))
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", data) + chunk(b"IEND", b"")


def png(pixels):
    """From H x W gray or H x W x 3 BGR values."""
    pixels = np.atleast_3d(np.asarray(pixels, np.uint8))[..., ::-1]
    return png_of_rows(pixels, pixels.shape[1], 8, 2 if pixels.shape[2] == 3 else 0)


def png_of_depth(values, bits):
    """A gray PNG that stores H x W values in 1, 2, 4, 8 or 16 bits each."""
    digits = values[..., None] >> np.arange(bits)[::-1] & 1
    return png_of_rows(np.packbits(digits.reshape(len(values), -1), axis=1), values.shape[1], bits, 0)


def write_image_set(cortado, images):
    """Image i is images/i.png, with label i in list.txt."""
    for i, image in enumerate(images):
        cortado.write(f"images/{i}.png", png(image))
    cortado.write("list.txt", "".join(f"{i}.png {i}\n" for i in range(len(images))))


def data_layer(source, batch_size, transform=""):
    return f"""layer {{ name: "feed" type: "Data" top: "data" top: "label" transform_param {{ {transform} }}
                        data_param {{ source: "{source}" batch_size: {batch_size} }} }}"""


def write_job(cortado, net, iterations=1, solver=""):
    cortado.write("net.prototxt", net)
    cortado.write(
        "solver.prototxt",
        f"""net: "net.prototxt" base_lr: 0 lr_policy: "fixed" display: 1 max_iter: {iterations}
            random_seed: 1 snapshot_after_train: false {solver}""",
    )
    return "train", "--solver=solver.prototxt"


def logged(log, name, phase="Train"):
    """All the values that were logged for an output."""
    return np.array([float(value) for value in re.findall(rf"{phase} net output #\d+: {name} = (\S+)", log)])


def warnings_in(log):
    return re.findall(r"^W\d.*?\] (.*)", log, re.MULTILINE)


def first_batch(cortado, net):
    """The flat values of the tops `data` and `label`."""
    log = cortado.ok(*write_job(cortado, net)).stderr
    return logged(log, "data"), logged(log, "label")
