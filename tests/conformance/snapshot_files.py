"""Reads caffemodel and solverstate files without the code under test."""

from __future__ import annotations

import math
import struct
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

VARINT, FIXED64, BYTES, FIXED32 = 0, 1, 2, 5


@dataclass(frozen=True)
class Blob:
    shape: tuple[int, ...]
    values: tuple[float, ...]


@dataclass(frozen=True)
class Layer:
    type: str
    blobs: list[Blob]


@dataclass(frozen=True)
class SolverState:
    iteration: int
    current_step: int
    learned_net: str
    history: list[Blob]


def read_varint(data: bytes, position: int) -> tuple[int, int]:
    value = shift = 0
    while position < len(data):
        byte = data[position]
        position += 1
        value |= (byte & 0x7F) << shift
        if byte < 0x80:
            return value, position
        shift += 7
    raise ValueError("truncated varint")


def varints(data: bytes) -> Iterator[int]:
    position = 0
    while position < len(data):
        value, position = read_varint(data, position)
        yield value


def fields(message: bytes) -> defaultdict[int, list[bytes]]:
    """Map each field number to its raw payloads; joined, they equal the packed form."""
    found: defaultdict[int, list[bytes]] = defaultdict(list)
    position = 0
    while position < len(message):
        tag, position = read_varint(message, position)
        wire_type = tag & 7
        if wire_type == VARINT:
            end = read_varint(message, position)[1]
        elif wire_type == BYTES:
            size, position = read_varint(message, position)
            end = position + size
        elif wire_type in (FIXED32, FIXED64):
            end = position + (4 if wire_type == FIXED32 else 8)
        else:
            raise ValueError(f"unexpected wire type {wire_type}")
        if end > len(message):
            raise ValueError("truncated field")
        found[tag >> 3].append(message[position:end])
        position = end
    return found


def last_int(payloads: list[bytes]) -> int:
    return read_varint(payloads[-1], 0)[0] if payloads else 0


def last_text(payloads: list[bytes]) -> str:
    return payloads[-1].decode() if payloads else ""


def parse_blob(message: bytes) -> Blob:
    """BlobProto: 1-4 legacy dimensions, 5 data, 7 shape, 8 double_data."""
    blob = fields(message)
    if any(blob[number] for number in (1, 2, 3, 4)):
        shape = tuple(last_int(blob[number]) for number in (1, 2, 3, 4))
    else:
        shape = tuple(varints(b"".join(fields(b"".join(blob[7]))[1])))
    code, raw = ("d", b"".join(blob[8])) if blob[8] else ("f", b"".join(blob[5]))
    count = math.prod(shape)
    if len(raw) != count * struct.calcsize(code):
        raise ValueError(f"a blob of shape {shape} holds {len(raw)} bytes")
    return Blob(shape, struct.unpack(f"<{count}{code}", raw))


def read_weights(path: Path) -> dict[str, Layer]:
    """NetParameter: 100 layer. LayerParameter: 1 name, 2 type, 7 blobs."""
    layers = {}
    for message in fields(path.read_bytes())[100]:
        layer = fields(message)
        if layer[7]:
            blobs = [parse_blob(blob) for blob in layer[7]]
            layers[last_text(layer[1])] = Layer(last_text(layer[2]), blobs)
    return layers


def read_solver_state(path: Path) -> SolverState:
    """SolverState: 1 iter, 2 learned_net, 3 history, 4 current_step."""
    state = fields(path.read_bytes())
    history = [parse_blob(blob) for blob in state[3]]
    return SolverState(last_int(state[1]), last_int(state[4]), last_text(state[2]), history)
