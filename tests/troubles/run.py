#!/usr/bin/env python3
"""Run the trouble cases against a Caffe-compatible binary."""

from __future__ import annotations

import argparse
import fnmatch
import runpy
import shutil
import sys
import tempfile
from pathlib import Path

sys.dont_write_bytecode = True

import kit  # noqa: E402  (after the line above, so that no cache is written beside it)


def parse_arguments(argv: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, epilog="Flags after -- are added to every train, test and time command."
    )
    parser.add_argument("--binary", required=True, metavar="PATH", help="the program under test")
    parser.add_argument(
        "--only", action="append", metavar="GLOB", help="run the cases with a matching name (repeatable)"
    )
    parser.add_argument(
        "--cases",
        type=Path,
        nargs=1,
        default=[Path(__file__).with_name(name) for name in ("cases.py", "reported.py")],
        metavar="FILE",
        help="take the cases from this file instead of cases.py and reported.py",
    )
    parser.add_argument("--verbose", action="store_true", help="list the cases that pass too")
    split = argv.index("--") if "--" in argv else len(argv)
    args = parser.parse_args(argv[:split])
    args.extra = argv[split + 1 :]
    found = shutil.which(args.binary) or shutil.which(f"./{args.binary}")
    if found is None:
        parser.error(f"{args.binary} is not an executable file")
    args.binary = Path(found).absolute()
    if not args.cases[0].is_file():
        parser.error(f"{args.cases[0]} is not a file")
    return args


def run_case(case: kit.Case, binary: Path, extra: list[str]) -> str | None:
    """Return why the case failed, or None if it passed."""
    with tempfile.TemporaryDirectory(prefix="troubles-") as root:
        lab = kit.Lab(binary, extra, Path(root))
        try:
            case(lab)
        except kit.Failure as failure:
            return str(failure)
        except OSError as error:
            return f"an expected file could not be used: {error}"
    return None


def main() -> int:
    args = parse_arguments(sys.argv[1:])
    for file in args.cases:
        runpy.run_path(str(file))
    names = [name for name in kit.CASES if any(fnmatch.fnmatch(name, glob) for glob in args.only or ["*"])]
    if not names:
        print(f"no case matches {args.only}", file=sys.stderr)
        return 2
    failed = 0
    for name in names:
        case = kit.CASES[name]
        problem = run_case(case, args.binary, args.extra)
        if problem is not None:
            failed += 1
            print(f"FAIL {name}: {case.__doc__}", flush=True)
            print("\n".join(f"     {text}" for text in problem.splitlines()), flush=True)
        elif args.verbose:
            print(f"ok   {name}", flush=True)
    print(f"{len(names) - failed} passed, {failed} failed")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
