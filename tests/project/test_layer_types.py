"""Outside the layers, code asks for a layer's traits and not for its type, so that a plug-in can have them too."""

import re
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
MAY_NAME_TYPES = [
    "src/layers/*",
    "src/zoo/*",  # it writes nets
    "src/onnx/*_layers.cpp",  # the layers' own exporters
    "src/onnx/graph_builder.cpp",  # this and the next two name ONNX's operators
    "src/onnx/layer_export.cpp",
    "src/onnx/tape_export.cpp",
    "src/importer/*",  # makes layers of ONNX's operators
    "src/formats/prototxt/upgrade*.cpp",  # old formats
    "src/formats/prototxt/forks.cpp",
    "src/report/memory/caffe_estimate.cpp",  # a model of Caffe
]


def layer_types():
    sources = "".join(path.read_text() for path in (ROOT / "src/layers").glob("*.cpp"))
    registered = re.findall(r"^CORTADO_REGISTER_LAYER(?:_AS)?\((\w+)", sources, re.MULTILINE)
    return {*registered, *re.findall(r'register_layer\(\s*"(\w+)"', sources)}


def type_tests(text, types):
    """Lines that quote a type, other than to make a layer of it, or that look at a part of a type's name."""
    quoted = rf'(?<!set_type\()(?<!type: )"(?:{"|".join(types)})"'
    partial = r'\btype(?:\(\))?\.(?:find|starts_with|ends_with)\("'
    return [line.strip() for line in text.splitlines() if re.search(f"{quoted}|{partial}", line.partition("//")[0])]


def test_a_list_of_types_is_recognised():
    types = layer_types()
    for line in ('if (layer.type == "ReLU") {', '{"Python", "Input"}', 'layer.type().ends_with("Loss")'):
        assert type_tests(line, types)
    assert not type_tests('input.set_type("Input");  // not "Data"', types)


def test_only_the_layers_name_types():
    types = layer_types()
    files = [
        path for folder in ("src", "tools") for path in (ROOT / folder).rglob("*") if path.suffix in {".h", ".cpp"}
    ]
    found = [
        f"{path.relative_to(ROOT)}: {line}"
        for path in files
        if not any(path.match(pattern) for pattern in MAY_NAME_TYPES)
        for line in type_tests(path.read_text(), types)
    ]
    assert not found
