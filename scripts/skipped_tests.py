"""Names the tests that pytest and GoogleTest skipped, which ctest hides when a suite passes.

Usage: skipped_tests.py build/Testing/Temporary/LastTest.log
pytest must have run with `-rs --no-fold-skipped`.
"""

import re
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

NO_GPU = "there is no CUDA device"


def skips(log: Iterable[str]) -> Iterator[tuple[str, str]]:
    """Yields the name of each skipped test, after that of its suite, and the reason."""
    suite = reason = previous = ""
    for line in log:
        if found := re.match(r"\d+/\d+ Test: (.*)", line):
            suite = found[1]
        elif found := re.match(r"SKIPPED (.*?)(?: - (?:Skipped: )?(.*))?$", line):
            yield f"{suite}: {found[1]}", found[2] or ""
        elif found := re.match(r"\[  SKIPPED \] (.*) \(\d+ ms\)$", line):
            yield f"{suite}: {found[1]}", reason
            reason = ""
        elif previous.endswith(": Skipped"):
            reason = line
        previous = line


def report(log: Iterable[str]) -> list[str]:
    skipped = list(skips(log))
    lines = [f"Skipped {name} ({reason or 'no reason given'})" for name, reason in skipped if reason != NO_GPU]
    if gpu_rows := len(skipped) - len(lines):
        lines.append(f"Skipped {gpu_rows} tests that need a GPU ({NO_GPU})")
    return lines or ["No test was skipped."]


if __name__ == "__main__":
    print(*report(Path(sys.argv[1]).read_text(errors="replace").splitlines()), sep="\n")
