"""`python -m rx.compat FILE.py [ARGUMENT...]` runs a file in which `import tvm` gives rx."""

from __future__ import annotations

import runpy
import sys
from pathlib import Path

from rx.compat import install

_USAGE = "usage: python -m rx.compat (FILE.py | -m MODULE) [ARGUMENT...]"


def main(arguments: list[str]) -> int:
    if arguments[:1] in (["-h"], ["--help"]):
        print(f"{_USAGE}\n\nRun Python code in which `import tvm` gives rx.")
        return 0
    if arguments in ([], ["-m"]):
        print(_USAGE, file=sys.stderr)
        return 2
    install()
    if arguments[0] == "-m":
        sys.argv = arguments[1:]
        runpy.run_module(arguments[1], run_name="__main__", alter_sys=True)
        return 0
    file = Path(arguments[0])
    if not file.is_file():
        print(f"rx.compat: {file}: no such file", file=sys.stderr)
        return 2
    sys.argv = arguments
    sys.path.insert(0, str(file.resolve().parent))
    runpy.run_path(str(file), run_name="__main__")
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
