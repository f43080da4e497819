"""The folders of src/ are tiers: each includes only itself and those before it."""

import re
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
ORDER = [
    "base",
    "formats",
    "importer",
    "data",
    "ir",
    "layers",
    "zoo",
    "net",
    "rewrites",
    "memory",
    "kernels",
    "backends",
    "runtime",
    "ranks",
    "job",
    "deploy",
    "onnx",
    "project",
    "solver",
    "measure",
    "report",
    "api",
]


def includes_under(folder):
    """Pairs of a file and a project header that it includes."""
    files = [path for path in (ROOT / folder).rglob("*") if path.suffix in {".h", ".cpp", ".cu", ".cuh"}]
    assert files
    for path in files:
        for header in re.findall(r'^#include "(.+?)"', path.read_text(), re.MULTILINE):
            yield path.relative_to(ROOT / folder), Path(header)


def test_every_folder_has_a_tier():
    assert {path.name for path in (ROOT / "src").iterdir() if path.is_dir()} <= set(ORDER)


def test_no_folder_includes_a_later_one():
    upward = [
        f"{file} includes {header}"
        for file, header in includes_under("src")
        if header.parts[0] not in ["cortado", "proto", *ORDER[: ORDER.index(file.parts[0]) + 1]]
        and header.suffix != ".inc"  # text that the build embeds
    ]
    assert not upward


def test_deploying_needs_no_solver():
    for folder in ("job", "deploy", "onnx"):
        assert not [file for file, header in includes_under(f"src/{folder}") if header.parts[0] == "solver"]


def test_public_headers_include_no_private_ones():
    private = [
        f"{file} includes {header}" for file, header in includes_under("include") if header.parts[0] != "cortado"
    ]
    assert not private


def test_cuda_files_are_free_of_protobuf():
    assert not [file for file, header in includes_under("src") if "cu" in file.suffix and header.parts[0] == "proto"]
