"""Source text: places in it, and its syntax tree."""

from __future__ import annotations

from _thread import RLock  # `threading` would slow the start.
from collections.abc import Sequence
from typing import Any

__all__ = ["SequentialSpan", "SourceName", "Span"]

_EXCERPT_WIDTH = 120
_parsing = RLock()


class SourceName:
    """A file name, and the text that was read under it if there is any."""

    __slots__ = ("lines", "name")

    def __init__(self, name: str, lines: Sequence[str] = ()) -> None:
        self.name = name
        self.lines = lines

    def __reduce__(self) -> tuple[Any, ...]:
        return SourceName, (self.name,)

    def __repr__(self) -> str:
        return f"SourceName({self.name!r})"


class Span:
    """A range of text. Lines count from 1; columns count UTF-8 bytes from 0, as in `ast`."""

    __slots__ = ("column", "end_column", "end_line", "line", "source_name")

    def __init__(
        self, source_name: SourceName, line: int, end_line: int, column: int, end_column: int
    ) -> None:
        self.source_name = source_name
        self.line = line
        self.end_line = end_line
        self.column = column
        self.end_column = end_column

    def __repr__(self) -> str:
        from rx.ir._notebook import cell_name

        return f"{cell_name(self.source_name.name)}:{self.line}:{self.column + 1}"

    def excerpt(self) -> str:
        """The place, and under it the first line of the range with a caret."""
        lines = self.source_name.lines
        if not 0 < self.line <= len(lines):
            return f" --> {self}"
        encoded = lines[self.line - 1].rstrip().encode(errors="replace")
        end_column = self.end_column if self.end_line == self.line else len(encoded)
        text, before, through = (
            encoded[:stop].decode(errors="ignore").expandtabs(4)
            for stop in (None, self.column, end_column)
        )
        shown, caret = underline(text, len(before), len(through))
        margin = " " * len(str(self.line))
        return f"{margin}--> {self}\n{self.line} | {shown}\n{margin} | {caret}"


class SequentialSpan(Span):
    """The places of several nodes that became one. Errors point at the first."""

    __slots__ = ("spans",)

    def __init__(self, spans: Sequence[Span]) -> None:
        self.spans: tuple[Span, ...] = tuple(
            part for span in spans for part in getattr(span, "spans", (span,))
        )
        first = self.spans[0] if self.spans else Span(SourceName("<unknown>"), 0, 0, 0, 0)
        place = first.line, first.end_line, first.column, first.end_column
        super().__init__(first.source_name, *place)


def clip(text: str, start: int = 0) -> tuple[str, int]:
    """Cut a long line to a window that shows column `start`; also return how far it shifted."""
    shift = 0
    if len(text) > _EXCERPT_WIDTH and start > _EXCERPT_WIDTH * 2 // 3:
        shift = start - _EXCERPT_WIDTH // 2
        text = "..." + text[shift + 3 :]
    if len(text) > _EXCERPT_WIDTH:
        text = text[: _EXCERPT_WIDTH - 3] + "..."
    return text, shift


def underline(text: str, start: int, stop: int) -> tuple[str, str]:
    """Return the line, clipped, and carets to print under its columns `start:stop`."""
    text, shift = clip(text, start)
    start, stop = start - shift, min(stop - shift, len(text))
    return text, " " * start + "^" * max(stop - start, 1)


def syntax_tree(text: str, filename: str = "<unknown>", mode: str = "exec") -> Any:
    """`ast.parse`. Python 3.11.7 fails if two threads build trees at once, so they take turns."""
    import ast

    with _parsing:
        return ast.parse(text, filename, mode)
