"""A text as lines, and the places in it."""

from __future__ import annotations

import ast
import re
from bisect import bisect_left
from collections.abc import Iterable, Sequence
from itertools import accumulate
from typing import Any

from rx.ir import Span
from rx.lsp._results import Edit, Position, Range

_LINE_END = re.compile(r"\r\n?|\n")  # `splitlines` knows more than Python and editors do.
_BYTE_ORDER_MARK = "\ufeff"
_HEADER = re.compile(r"(async|def|class|[\s\\])*[\s\\]")


def split_lines(text: str) -> list[str]:
    return _LINE_END.split(text) if "\r" in text else text.split("\n")


def indentation(line: str) -> str:
    return line[: len(line) - len(line.lstrip(" \t"))]


def has_code(line: str) -> bool:
    return line.lstrip(" \t\f")[:1] not in ("", "#")


def common_ends(old: Sequence[str], new: Sequence[str]) -> tuple[int, int]:
    """How many lines two texts share at their start, and how many more at their end."""
    shortest = min(len(old), len(new))
    head = next((n for n in range(shortest) if old[n] != new[n]), shortest)
    return head, next((n for n in range(shortest - head) if old[~n] != new[~n]), shortest - head)


class Lines(list[str]):
    """Python counts columns in UTF-8 bytes, and not the byte order mark. This turns them over."""

    def __init__(self, text: str, cell_starts: Sequence[int] = ()) -> None:
        super().__init__(split_lines(text))
        self.text, self._cell_starts = text, cell_starts

    def label(self, number: int) -> str:
        """How a message names the line of a number."""
        cell = bisect_left(self._cell_starts, number)
        if not cell:
            return f"line {number}"
        return f"line {number - self._cell_starts[cell - 1]} of code cell {cell}"

    @property
    def newline(self) -> str:
        found = _LINE_END.search(self.text)
        return found[0] if found else "\n"

    def position(self, number: int, offset: int) -> Position:
        """The place of a line number and a column of `ast`."""
        index = min(max(number, 1), len(self)) - 1
        line = self[index]
        if line.isascii():
            return Position(index, min(offset, len(line)))
        offset += 3 * (index == 0 and line[0] == _BYTE_ORDER_MARK)
        return Position(index, len(line.encode(errors="replace")[:offset].decode(errors="ignore")))

    def range(self, part: Any) -> Range:
        """The place of a span, or of a node of `ast`."""
        if isinstance(part, Range):
            return part
        if isinstance(part, Span):
            start, end = (part.line, part.column), (part.end_line, part.end_column)
        else:
            start, end = (part.lineno, part.col_offset), (part.end_lineno, part.end_col_offset)
        return Range(self.position(*start), self.position(*end))

    def word(self, start: Position) -> Range:
        """The identifier that starts at a place. Python normalises it, so its length may differ."""
        line, end = self[start.line], start.column
        while end < len(line) and f"_{line[end]}".isidentifier():
            end += 1
        return Range(start, Position(start.line, end))

    def last_word(self, end: Position) -> Range:
        line, start = self[end.line], end.column
        while start and f"_{line[start - 1]}".isidentifier():
            start -= 1
        return Range(Position(end.line, start), end)

    def name_of(self, node: ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef) -> Range:
        start = self.position(node.lineno, node.col_offset)
        rest = "\n".join([self[start.line][start.column :], *self[start.line + 1 : start.line + 4]])
        return self.word(start.after(_HEADER.match(rest)[0]))  # type: ignore[index]

    def part(self, place: Range) -> str:
        lines = self[place.start.line : place.end.line + 1]
        lines[-1] = lines[-1][: place.end.column]
        return "\n".join(lines)[place.start.column :]

    def edited(self, edits: Iterable[Edit]) -> str:
        ends = [len(end) for end in _LINE_END.findall(self.text)]
        starts = [0, *accumulate(len(line) + end for line, end in zip(self, ends, strict=False))]
        pieces: list[str] = []
        done = 0
        for edit in sorted(edits, key=lambda edit: edit.range):
            start, end = edit.range.start, edit.range.end
            pieces += self.text[done : starts[start.line] + start.column], edit.text
            done = starts[end.line] + end.column
        return "".join(pieces) + self.text[done:]
