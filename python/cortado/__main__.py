"""The `cortado` command of a wheel."""

import os
import sys
from pathlib import Path


def main() -> None:
    # Python layers run in this environment, whether it is active or not.
    os.environ.setdefault("CORTADO_PYTHON", sys.executable)
    program = str(Path(__file__).parent / "bin" / "cortado")
    os.execv(program, [program, *sys.argv[1:]])


if __name__ == "__main__":
    main()
