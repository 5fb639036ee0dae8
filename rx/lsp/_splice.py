"""Parsing only the statement that an edit changed, where it leaves every line in its place.

Python's parser takes as long as all the rest of a reading. The earlier tree is shared, not changed.
"""

from __future__ import annotations

import ast
import re
from bisect import bisect_left
from copy import copy
from typing import Any

from rx.ir import ScriptError
from rx.lsp._lines import common_ends, indentation
from rx.lsp._scopes import first_line
from rx.script import Source

_STATEMENT = re.compile(r"[ \t]*(?!(?:elif|else|except|finally)\b)[^\s#\\]")
_REACHES_ON = re.compile(r"""^\s*@|'''|\"\"\"|\\$""")  # Later lines might complete it.


def spliced(base: Source, lines: list[str]) -> Source | None:
    """The source of some lines, or None if all must be parsed. A sure mistake is raised."""
    old: Any = base.name.lines
    if len(old) != len(lines):
        return None
    head, tail = common_ends(old, lines)
    if head == len(lines):
        return base
    path = _path(base.statements, head + 1, len(lines) - tail)
    while path and not _has_own_lines(*path[-1][1:], old):
        path.pop()
    if not path:
        return None
    node = path[-1][1][path[-1][2]]
    own, indent = lines[first_line(node) - 1 : node.end_lineno], indentation(old[node.lineno - 1])
    if indentation(own[0]) != indent or not _STATEMENT.match(own[0]):
        return None
    if not all(line.startswith(indent) for line in own if line):
        return None
    if ";" in own[-1] + old[node.end_lineno - 1]:  # A block ends after it, and a statement before.
        return None
    try:
        piece = Source(
            "\n" * (first_line(node) - 1) + "\n".join(own), base.name.name, is_whole=True
        )
    except ScriptError:
        if own[1:] or _REACHES_ON.search(own[0]):
            return None
        raise
    new = piece.statements
    for (_, holders, at), (field, block, index) in zip(path[-2::-1], path[:0:-1], strict=True):
        holder = copy(holders[at])
        setattr(holder, field, [*block[:index], *new, *block[index + 1 :]])
        if holder.end_lineno == block[index].end_lineno:
            holder.end_lineno, holder.end_col_offset = new[-1].end_lineno, new[-1].end_col_offset
        new = [holder]
    _, block, index = path[0]
    return base.with_text(lines, [*block[:index], *new, *block[index + 1 :]])


def _path(block: list[Any], first: int, last: int, field: str = "") -> list[tuple[str, Any, int]]:
    """The statements that hold some lines, outermost first, by field, block and index."""
    index = bisect_left(block, first, key=lambda node: node.end_lineno)
    if (
        index == len(block)
        or not first_line(block[index]) <= first <= last <= block[index].end_lineno
    ):
        return []
    inner = (_path(getattr(block[index], f, []), first, last, f) for f in ("body", "orelse"))
    return [(field, block, index), *next(filter(None, inner), [])]


def _has_own_lines(block: list[ast.stmt], index: int, lines: list[str]) -> bool:
    node, start = block[index], first_line(block[index]) - 1
    is_followed = any(
        first_line(later) == node.end_lineno for later in block[index + 1 : index + 2]
    )
    is_first = node.col_offset == len(indentation(lines[start])) and _STATEMENT.match(lines[start])
    return bool(is_first) and not is_followed and not lines[start - 1].endswith("\\")
