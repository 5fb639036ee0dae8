"""Python's syntax tree for a long text, in less than half the memory that `ast.parse` takes.

Python holds every token of a text, and a second copy of its tree, until it has read them all. So
runs of one-line assignments are read a few at a time. The first line of each stays in the text,
which shows where the others belong, and that they are not inside a string or brackets.
"""

from __future__ import annotations

import ast
import re
from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import Any, NamedTuple

from rx.ir import syntax_tree

BLOCKS = "body", "handlers", "orelse", "finalbody", "cases"  # The fields that hold statements.
_SHORTEST_PIECE = 250  # Lines.
_MOST_PIECES = 200  # Each begins with a blank line for every line before it.
_ASSIGNMENT = re.compile(r"([ \t]+)\w+(?::| =) ")


class _Run(NamedTuple):
    """Assignments at one indentation, as the slice `start:stop` of the lines."""

    start: int
    stop: int
    column: int


class Repeated(ast.expr):
    """An annotation that is written as an earlier one, `like`, and is read again when needed."""

    _fields = ("like",)
    like: ast.expr


def parse_python(text: str, filename: str) -> ast.Module:
    """What `ast.parse` gives, except that an annotation that neighbours share may be `Repeated`."""
    if text.count("\n") > 8 * _SHORTEST_PIECE and "\\\n" not in text:
        try:
            if tree := _parse_in_pieces(text.split("\n"), filename):
                return tree
        except SyntaxError:
            pass  # Only the whole text shows whether that is a mistake.
    return syntax_tree(text, filename)  # type: ignore[no-any-return]


def statements_in(node: Any) -> Iterator[Any]:
    """Each statement, before those inside it."""
    for statement in _inside(node):
        yield statement
        yield from statements_in(statement)


def _inside(node: Any) -> list[Any]:
    return [statement for field in BLOCKS for statement in getattr(node, field, ())]


def _parse_in_pieces(lines: list[str], filename: str) -> ast.Module | None:
    size = max(_SHORTEST_PIECE, len(lines) // _MOST_PIECES)
    outline, following = lines.copy(), {}
    for first in range(0, len(lines), size):
        runs = list(_runs(lines[first : first + size], first))
        piece = [""] * size
        for start, stop, _ in runs:
            piece[start - first : stop - first] = ["if 1:", *lines[start + 1 : stop]]
            outline[start + 1 : stop] = [""] * (stop - start - 1)
        blocks: Any = syntax_tree("\n" * first + "\n".join(piece), filename).body
        if [len(block.body) for block in blocks] != [run.stop - run.start - 1 for run in runs]:
            return None
        for run, block in zip(runs, blocks, strict=True):
            _share_annotations(block.body, lines)
            following[run.start + 1, run.start + 1, run.column] = block.body
    tree = syntax_tree("\n".join(outline), filename)
    for node in reversed(list(statements_in(tree))):  # Inner blocks first.
        _restore_runs(node, following)
    return None if following else tree


def _runs(lines: Iterable[str], start: int) -> Iterator[_Run]:
    def indentation(line: str) -> str | None:
        match = _ASSIGNMENT.match(line)
        return match[1] if match and ";" not in line else None

    for indent, group in groupby(lines, indentation):
        stop = start + len(list(group))
        if indent and stop - start > 1:
            yield _Run(start, stop, len(indent))
        start = stop


def _restore_runs(node: Any, following: dict[tuple[int, int, int], list[ast.stmt]]) -> None:
    for field in ("body", "orelse", "finalbody"):
        if block := getattr(node, field, None):
            restored = []
            for s in block:
                restored += [s, *following.pop((s.lineno, s.end_lineno, s.col_offset), ())]
            block[:] = restored
    if inner := _inside(node):
        node.end_lineno, node.end_col_offset = inner[-1].end_lineno, inner[-1].end_col_offset


def _share_annotations(statements: list[Any], lines: list[str]) -> None:
    """Annotations are half of a printed script, and most of them repeat."""
    known: dict[bytes, ast.expr] = {}
    for statement in statements:
        if type(statement) is ast.AnnAssign:
            own: Any = statement.annotation
            text = lines[own.lineno - 1].encode()[own.col_offset : own.end_col_offset]
            if known.setdefault(text, own) is not own:
                statement.annotation = ast.copy_location(Repeated(like=known[text]), own)  # type: ignore[call-arg]


def written_out(node: Repeated) -> ast.expr:
    """The tree of a repeated annotation, at its own place."""
    from copy import deepcopy

    tree: Any = ast.increment_lineno(deepcopy(node.like), node.lineno - node.like.lineno)
    for part in ast.walk(tree):
        if isinstance(part, (ast.expr, ast.keyword, ast.arg)):
            part.col_offset += node.col_offset - node.like.col_offset
            part.end_col_offset += node.col_offset - node.like.col_offset  # type: ignore[operator]
    return tree  # type: ignore[no-any-return]
