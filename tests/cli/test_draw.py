"""`cortado draw`, as Graphviz reads it."""

import shutil
import subprocess
from xml.etree import ElementTree

import pytest
from tiny_project import edit, write_project

DRAW = ("draw", "--model=net.prototxt")


def test_layers_are_joined_by_blobs_with_their_shapes(cortado):
    write_project(cortado)
    text = cortado.ok(*DRAW, "--shape=data:7x3x9x9,label:7").stdout
    assert r'layer1 [label="conv\nConvolution 3x3\n112 parameters"' in text
    assert r'layer0 -> layer1 [label=" data\n 7x3x9x9"]' in text
    assert r'layer2 -> layer3 [label=" conv\n 7x4x7x7"]' in text  # in place
    assert text.count("->") == 8


@pytest.mark.skipif(not shutil.which("dot"), reason="Graphviz is not installed")
def test_graphviz_shows_any_name_as_it_is(cortado):
    write_project(cortado)
    edit(cortado, "net.prototxt", '"relu"', r'"a\"]; b -> c [x=\"\\N &lt; <i>\\"')
    edit(cortado, "net.prototxt", '"drop"', r'"é\n\377"')
    cortado.ok(*DRAW, "--output=net.dot", "--rankdir=LR")
    drawn = subprocess.run(["dot", "-Tsvg", "net.dot"], cwd=cortado.folder, capture_output=True, check=True)
    assert not drawn.stderr
    texts = {node.text for node in ElementTree.fromstring(drawn.stdout).findall(".//{*}text")}
    assert {'a"]; b -> c [x="\\N &lt; <i>\\', r"é\x0a\xff", "tiny"} <= texts


def test_only_graphviz_text_is_written(cortado):
    write_project(cortado)
    cortado.refused(*DRAW, "--output=net.png", saying="dot -Tsvg")
