#!/usr/bin/env python3
"""Cuts a text into parallel streams of bytes, and saves them as the character LSTM's HDF5 files and their lists."""

from __future__ import annotations

import argparse
from pathlib import Path

import h5py
import numpy as np

TEST_SHARE = 0.05


def save(text: bytes, streams: int, stem: Path) -> None:
    """Each dataset has a row for each time step and a column for each stream, so a batch of rows is a sequence."""
    steps = (len(text) - 1) // streams
    symbols = np.frombuffer(text, np.uint8)
    continues = np.ones((steps, streams), np.uint8)
    continues[0] = 0  # the state is cleared where the streams begin
    path = stem.with_suffix(".h5")
    with h5py.File(path, "w") as file:
        file["data"] = symbols[: steps * streams].reshape(streams, steps).T
        file["label"] = symbols[1 : steps * streams + 1].reshape(streams, steps).T
        file["cont"] = continues
    stem.with_suffix(".txt").write_text(f"{path}\n")
    print(f"{path}: {steps} steps of {streams} streams")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", type=Path, help="any file; a megabyte or more works best")
    parser.add_argument("--output", type=Path, default=Path("data/text"), help="default: %(default)s")
    parser.add_argument("--streams", type=int, default=32, help="sequences in a batch (default: %(default)s)")
    arguments = parser.parse_args()
    stems = [arguments.output / "train", arguments.output / "test"]
    if arguments.text.resolve() in [stem.with_suffix(".txt").resolve() for stem in stems]:
        parser.exit(1, f"{arguments.text} would be replaced by a list; move it, or choose another --output\n")
    try:
        text = arguments.text.read_bytes()
        test_bytes = int(len(text) * TEST_SHARE)
        if not 0 < arguments.streams < test_bytes:
            parser.exit(1, f"{arguments.text} cannot be cut into {arguments.streams} streams\n")
        arguments.output.mkdir(parents=True, exist_ok=True)
        save(text[:-test_bytes], arguments.streams, stems[0])
        save(text[-test_bytes:], arguments.streams, stems[1])
    except OSError as error:
        parser.exit(1, f"{error}\n")


if __name__ == "__main__":
    main()
