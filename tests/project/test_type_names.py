"""Two types of one name share their inline members, and neither the compiler nor the linker says so."""

import re
from collections import defaultdict
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


def shared_types(path):
    """The full names of the types that a formatted file defines outside unnamed namespaces."""
    namespaces = []
    for line in path.read_text().splitlines():
        if opened := re.fullmatch(r"namespace ?(\S*) \{", line):
            namespaces.append(opened[1])
        elif line.startswith("}  // namespace"):
            namespaces.pop()
        elif (defined := re.match(r"(?:class|struct|union|enum class|enum) ([\w:]+) [^;]*\{", line)) and all(
            namespaces
        ):
            yield "::".join([*namespaces, defined[1]])


def test_no_two_types_have_one_name():
    files = defaultdict(list)
    for folder in ("include", "src", "tools", "tests"):
        for path in (ROOT / folder).rglob("*"):
            if path.suffix in {".h", ".cpp", ".cu", ".cuh"}:
                for name in shared_types(path):
                    files[name].append(path.name)
    assert "cortado::Shape" in files
    assert not {name: where for name, where in files.items() if len(where) > 1}
