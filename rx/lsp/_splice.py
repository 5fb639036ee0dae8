"""Parsing only the statements that an edit changed.

Python's parser takes longer than all the rest of a reading, and so does copying its tree. The
earlier tree is therefore changed in place.
"""

from __future__ import annotations

import ast
import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from copy import copy
from itertools import pairwise
from typing import Any, NamedTuple

from rx.ir import ScriptError
from rx.lsp._lines import common_ends, has_code, indentation
from rx.script import BLOCKS, Source, first_line

_STATEMENT = re.compile(r"[ \t]*(?!(?:elif|else|except|finally)\b)[^\s#\\]")
_REACHES_ON = re.compile(r"""^\s*@|'''|\"\"\"|\\$|:\s*(#|$)""")  # Later lines matter to it.


class _Run(NamedTuple):
    """Some whole statements of a block, or none, and the numbers of the lines that they fill.

    holders: The statements around the block, outermost first, after the module.
    """

    holders: list[Any]
    block: list[Any]
    statements: slice
    first: int
    last: int


def spliced(base: Source, lines: list[str]) -> Source | None:
    """The source of some lines, which uses up `base`; or None if all must be parsed.

    A sure mistake is raised.
    """
    old: Any = base.name.lines
    if old == lines:
        return base
    (head, tail), added = common_ends(old, lines), len(lines) - len(old)
    module = ast.Module(base.statements, [])
    for run in _runs([module], module.body, head + 1, len(old) - tail, old):
        own = lines[run.first - 1 : run.last + added]
        if not _can_replace(run, old, own):
            continue
        try:
            piece = Source("\n" * (run.first - 1) + "\n".join(own), base.name.name, is_whole=True)
        except ScriptError:
            if own[1:] or _REACHES_ON.search(own[0]):
                return None
            raise
        _replace(run, piece.statements, added)
        return base.with_text(lines, module.body)
    return None


def _runs(
    holders: list[Any], block: list[Any], first: int, last: int, lines: list[str]
) -> Iterator[_Run]:
    """Those that cover some lines, innermost first. For an insertion, `last` is before `first`."""
    if not block or first < first_line(block[0]):
        return
    if any(map(has_code, lines[block[-1].end_lineno : last])):
        return
    if before := bisect_left(block, first, key=first_line):
        holder = block[before - 1]
        for field in ("body", "orelse"):
            yield from _runs([*holders, holder], getattr(holder, field, []), first, last, lines)
    start = bisect_left(block, first, key=lambda node: node.end_lineno)
    stop = bisect_right(block, last, key=first_line)
    if start < stop:
        first, last = min(first, first_line(block[start])), max(last, block[stop - 1].end_lineno)
    yield _Run(holders, block, slice(start, stop), first, last)


def _can_replace(run: _Run, old: list[str], own: list[str]) -> bool:
    """Whether a run stands on lines of its own, and some others would be statements there."""
    block, start, stop = run.block, run.statements.start, run.statements.stop
    indent, code = indentation(old[first_line(block[0]) - 1]), list(filter(has_code, own))
    near = [block[0], *block[max(start - 1, 0) : start + 1], *block[stop : stop + 1]]
    edges = [old[node.end_lineno - 1] for node in near] + old[max(run.first - 2, 0) : run.last]
    return (
        all(_starts_line(node, old, indent) for node in near)
        # A block ends after a semicolon, and a statement before it.
        and not any(";" in line or line.endswith("\\") for line in edges + own)
        and all(line.startswith(indent) and "\f" not in line for line in code)
        and (_is_statement(code[0], indent) if code else stop - start < len(block))
    )


def _is_statement(line: str, indent: str) -> bool:
    return indentation(line) == indent and bool(_STATEMENT.match(line))


def _starts_line(node: Any, lines: list[str], indent: str) -> bool:
    number = first_line(node)
    return (
        node.col_offset == len(indent)
        and _is_statement(lines[number - 1], indent)
        and (number == node.lineno or lines[number - 1].startswith(f"{indent}@"))
        and not lines[number - 2].endswith("\\")
    )


def _replace(run: _Run, statements: list[ast.stmt], added: int) -> None:
    parts = (part for h in run.holders for field in BLOCKS for part in getattr(h, field, ()))
    _move([part for part in parts if part.lineno > run.last] if added else [], added)
    run.block[run.statements] = statements
    for parent, holder in pairwise(run.holders):
        if holder.end_lineno > run.last:
            holder.end_lineno += added
        else:
            last = run.block[-1]
            holder.end_lineno, holder.end_col_offset = last.end_lineno, last.end_col_offset
        block = parent.body if holder in parent.body else parent.orelse
        block[block.index(holder)] = copy(holder)  # The parser keeps what it knows of a node.


def _move(parts: list[Any], by: int) -> None:
    """As `ast.increment_lineno` does, in a fraction of the time."""
    for part in parts:
        if type(part) is list:
            parts += part
        elif isinstance(part, ast.AST):
            if hasattr(part, "lineno"):
                part.lineno += by
                part.end_lineno += by  # type: ignore[attr-defined]
            if type(part) not in (ast.Name, ast.Constant):
                for field in part._fields:
                    parts.append(getattr(part, field))
