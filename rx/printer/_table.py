"""Rows of text, for a terminal and for a notebook."""

from __future__ import annotations

from collections.abc import Container, Sequence
from html import escape
from typing import NamedTuple

_WIDEST_ALIGNED = 72  # A longer cell pushes its own row out, and no other.


class Table(NamedTuple):
    headings: Sequence[str]
    rows: Sequence[Sequence[str]]
    numeric: Container[int] = ()  # The columns to align to the right.
    marked: int | None = None  # The row to highlight.

    def text(self) -> str:
        rows = [self.headings, *self.rows]
        widths = [
            max(len(cell) for cell in column if len(cell) <= _WIDEST_ALIGNED)
            for column in zip(*rows, strict=True)
        ]
        formats = [f"{'>' if i in self.numeric else '<'}{width}" for i, width in enumerate(widths)]
        return "\n".join("  ".join(map(format, row, formats)).rstrip() for row in rows)

    def html(self) -> str:
        def line(row: Sequence[str], tag: str, is_marked: bool) -> str:
            tint = ' style="background:rgba(240,70,70,0.25)"' if is_marked else ""
            cells = (
                f'<{tag} style="text-align:{"right" if i in self.numeric else "left"}">'
                f"{escape(cell)}</{tag}>"
                for i, cell in enumerate(row)
            )
            return f"<tr{tint}>{''.join(cells)}</tr>"

        body = "".join(line(row, "td", i == self.marked) for i, row in enumerate(self.rows))
        head = line(self.headings, "th", False)
        return f"<table><thead>{head}</thead><tbody>{body}</tbody></table>"
