"""`ast.parse` for several threads."""

from __future__ import annotations

import ast
from _thread import RLock  # `threading` would slow the start.
from typing import Any

_parsing = RLock()


def syntax_tree(text: str, filename: str = "<unknown>", mode: str = "exec") -> Any:
    """Python 3.11.7 raises a SystemError if two threads build trees at once, so they take turns."""
    with _parsing:
        return ast.parse(text, filename, mode)
