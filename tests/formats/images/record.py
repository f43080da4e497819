#!/usr/bin/env python3
"""Writes the sample images of this folder, and what OpenCV makes of each to expected.tsv.

Needs Pillow, tifffile and OpenCV.
"""

import struct
import zlib
from pathlib import Path

import cv2
import numpy as np
import tifffile
from PIL import Image

FOLDER = Path(__file__).parent
HEIGHT, WIDTH = 19, 37
RESIZES = [(7, 11), (40, 50), (19, 18), (1, 1)]


def pattern(channels, height=HEIGHT, width=WIDTH):
    y, x, c = np.ogrid[:height, :width, :channels]
    return ((x * (5 + 9 * c) + y * (23 - 7 * c) + (x // 5 + y // 3) % 2 * 60) % 256).astype(np.uint8).squeeze()


def png(values, bits, color_type, interlaced=False):
    def chunk(kind, body):
        return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))

    adam7 = [(0, 0, 8, 8), (0, 4, 8, 8), (4, 0, 8, 4), (0, 2, 4, 4), (2, 0, 4, 2), (0, 1, 2, 2), (1, 0, 2, 1)]
    passes = [values[y::dy, x::dx] for y, x, dy, dx in adam7] if interlaced else [values]
    rows = b"".join(b"\0" + row.tobytes() for part in passes for row in part)
    header = struct.pack(">IIBBBBB", WIDTH, HEIGHT, bits, color_type, 0, 0, interlaced)
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", zlib.compress(rows)) + chunk(b"IEND", b"")


def bmp(width, height, bits, compression, table, pixels):
    offset = 54 + len(table)
    header = struct.pack("<IiiHHIIiiII", 40, width, height, 1, bits, compression, len(pixels), 0, 0, 0, 0)
    return b"BM" + struct.pack("<III", offset + len(pixels), 0, offset) + header + table + pixels


def write_with_pillow():
    rgb, gray = Image.fromarray(pattern(3)), Image.fromarray(pattern(1))
    for name, subsampling in (("444", 0), ("422", 1), ("420", 2)):
        rgb.save(FOLDER / f"color_{name}.jpg", subsampling=subsampling)
    rgb.save(FOLDER / "progressive.jpg", progressive=True)
    rgb.save(FOLDER / "restarts.jpg", restart_marker_blocks=2)
    Image.frombytes("CMYK", (WIDTH, HEIGHT), pattern(4).tobytes()).save(FOLDER / "cmyk.jpg")
    for orientation in range(2, 9):
        exif = Image.Exif()
        exif.endian = "<>"[orientation % 2]
        exif[0x112] = orientation
        rgb.save(FOLDER / f"orientation_{orientation}.jpg", exif=exif, quality=30)
    for ending in ("jpg", "png", "bmp", "pgm"):
        gray.save(FOLDER / f"gray.{ending}")
    for ending in ("png", "bmp", "ppm"):
        rgb.save(FOLDER / f"color.{ending}")
    for ending in ("png", "bmp", "pbm"):
        gray.convert("1").save(FOLDER / f"one_bit.{ending}")
    for ending in ("png", "bmp"):
        rgb.quantize(13).save(FOLDER / f"palette.{ending}")
    rgb.quantize(13).save(FOLDER / "palette_alpha.png", transparency=3)
    Image.fromarray(pattern(4)).save(FOLDER / "color_alpha.png")
    Image.fromarray(pattern(2)).save(FOLDER / "gray_alpha.png")


def write_tiff_webp_and_turned():
    rgb, gray, rgba = (Image.fromarray(pattern(channels)) for channels in (3, 1, 4))
    for compression in ("raw", "tiff_lzw", "packbits", "jpeg"):
        rgb.save(FOLDER / f"color_{compression.removeprefix('tiff_')}.tif", compression=compression)
    others = {"gray": gray, "color_alpha": rgba, "cmyk": rgb.convert("CMYK"), "palette": rgb.quantize(13)}
    for name, image in others.items():
        image.save(FOLDER / f"{name}.tif", compression="tiff_adobe_deflate")
    gray.convert("1").save(FOLDER / "one_bit.tif", compression="group4")
    tifffile.imwrite(FOLDER / "gray_16.tif", pattern(1).astype(np.uint16) * 251, byteorder=">")
    tifffile.imwrite(FOLDER / "tiles.tif", pattern(3), tile=(16, 16), bigtiff=True, compression="zlib")
    tifffile.imwrite(FOLDER / "planes.tif", pattern(3).transpose(2, 0, 1), photometric="rgb", rowsperstrip=4)
    rgb.save(FOLDER / "lossy.webp")
    rgb.save(FOLDER / "lossless.webp", lossless=True)
    rgba.save(FOLDER / "color_alpha.webp")
    for orientation in (2, 3, 6, 7):
        exif = Image.Exif()
        exif[0x112] = orientation
        for ending in ("png", "tif", "webp"):
            gray.save(FOLDER / f"orientation_{orientation}.{ending}", exif=exif)


def write_by_hand():
    wide = (pattern(3).astype(np.uint16) * 251).astype(">u2")
    palette = pattern(4, 2, 256)[0].tobytes()
    masks = struct.pack("<III", 0xF800, 0x7E0, 0x1F)
    runs_8 = [2, 7, 0, 3, 1, 2, 3, 0, 0, 0, 5, 9, 0, 0, 0, 2, 2, 0, 1, 200, 0, 1]
    runs_4 = [5, 0x12, 0, 0, 0, 5, 0x34, 0x56, 0x70, 0, 0, 1]
    files = {
        "color_16.png": png(wide, 16, 2),
        "gray_16.png": png(wide[..., 0], 16, 0),
        "interlaced.png": png(pattern(3), 8, 2, interlaced=True),
        "color_16.ppm": b"P6 37 4 65535\n" + wide[:4].tobytes(),
        "text.ppm": b"P3\n# a comment\n2 1\n15\n0 7 15\n15 1 2\n",
        "text.pbm": b"P1\n3 2\n101\n0 1 1\n",
        "top_down.bmp": bmp(4, -3, 24, 0, b"", pattern(3, 3, 4).tobytes()),
        "bits_4.bmp": bmp(7, 3, 4, 0, palette[:64], pattern(1, 3, 4).tobytes()),
        "bits_555.bmp": bmp(4, 3, 16, 0, b"", pattern(2, 3, 4).tobytes()),
        "bits_565.bmp": bmp(4, 3, 16, 3, masks, pattern(2, 3, 4).tobytes()),
        "bits_32.bmp": bmp(4, 3, 32, 0, b"", pattern(4, 3, 4).tobytes()),
        "runs_8.bmp": bmp(5, 3, 8, 1, palette, bytes(runs_8)),
        "runs_4.bmp": bmp(5, 2, 4, 2, palette[:64], bytes(runs_4)),
    }
    for name, content in files.items():
        (FOLDER / name).write_bytes(content)


def row(name, how, pixels):
    pixels = np.atleast_3d(pixels >> 8 if pixels.dtype == np.uint16 else pixels).astype(np.uint8)
    height, width, channels = pixels.shape
    return f"{name}\t{how}\t{channels}\t{height}\t{width}\t{zlib.adler32(pixels.tobytes())}\n"


def main():
    write_with_pillow()
    write_tiff_webp_and_turned()
    write_by_hand()
    flags = {"bgr": cv2.IMREAD_COLOR, "gray": cv2.IMREAD_GRAYSCALE, "stored": cv2.IMREAD_UNCHANGED}
    rows = [f"# From OpenCV {cv2.__version__}: file, how it is read, channels, height, width, Adler-32 of the pixels\n"]
    for path in sorted(FOLDER.iterdir()):
        if path.suffix not in (".py", ".tsv"):
            file = np.fromfile(path, np.uint8)
            rows += [row(path.name, how, cv2.imdecode(file, flag)) for how, flag in flags.items()]
    color = cv2.imread(str(FOLDER / "color.png"))
    for how, method in (("bilinear", cv2.INTER_LINEAR), ("nearest", cv2.INTER_NEAREST)):
        rows += [row("color.png", how, cv2.resize(color, size[::-1], interpolation=method)) for size in RESIZES]
    (FOLDER / "expected.tsv").write_text("".join(rows))


if __name__ == "__main__":
    main()
