"""The comments above a script that say where `I`, `T` and `R` come from."""

from __future__ import annotations

import re
import sys

from rx.printer._dialect import Dialect

_IMPORTS = {
    "I": "# from rx.script import ir as I\n",
    "T": "# from rx.script import tir as T\n",
    "R": "# from rx.script import relax as R\n",
}
_TVM_IMPORTS = {
    "tvm": "# import tvm\n",
    "I": "# from tvm.script import ir as I\n",
    "T": "# from tvm.script import tirx as T\n",
    "R": "# from tvm.script import relax as R\n",
}


def imitates_tvm() -> bool:
    """Whether `tvm` is the one that `rx.compat` provides, which brings its own comments."""
    return hasattr(sys.modules.get("tvm"), "__script_imports__")


def import_comments(text: str, dialect: Dialect) -> str:
    lines = sys.modules["tvm"].__script_imports__ if imitates_tvm() else _IMPORTS
    lines = _TVM_IMPORTS if dialect.is_tvm else lines
    # Looking behind only after a match keeps the search fast.
    return "".join(line for x, line in lines.items() if re.search(rf"{x}\.(?<![\w.]{x}.)", text))
