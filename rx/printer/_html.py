"""Scripts and their differences as HTML.

Styles are inline, because Jupyter drops style sheets from a notebook that is not yet trusted.
Text keeps the page's colour, and each other colour has a contrast of 4 on white and on black.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from html import escape
from itertools import groupby

from pygments.lexers.python import PythonLexer
from pygments.token import Comment, Keyword, Name, Number, String, is_token_subtype

from rx.ir import MismatchError, count
from rx.printer._alignment import Line, Row, aligned

_COLOURS = {
    Comment: "#7d7d7d",
    Keyword: "#a855d8",
    Name.Class: "#2b7de0",
    Name.Decorator: "#a855d8",
    Name.Function: "#2b7de0",
    Number: "#c4620a",
    String: "#2a8f46",
}
_DIALECTS = ("I.", "R.", "T.")
_FONT = "font-family:Menlo,Consolas,'DejaVu Sans Mono',monospace;font-size:13px"
_CODE = (
    f"margin:0;padding:0;border:0;background:none;color:inherit;{_FONT};line-height:1.35;"
    "white-space:pre-wrap;word-break:normal;overflow-wrap:anywhere"
)
_CELL = "text-align:left;vertical-align:top;padding:1px 6px"
_TINTS = ("rgba(240,70,70,0.16)", "rgba(40,180,90,0.16)")
_MARK = "background:rgba(255,190,0,0.3);font-weight:bold;text-decoration:underline"
_LONGEST_UNFOLDED = 60  # Lines.
_LINES_BEFORE_FOLD = 20
_LONGEST_UNWRAPPED = 60  # Characters; a longer line may not fit.
_MOST_COLOURED = 200_000  # Characters; beyond that, colour would make a cell slow.
_DEFINITION = re.compile(r"^ *def (\w+)", re.MULTILINE)
_DOTTED = re.compile(r"[@\w.]+")


def script_html(text: str) -> str:
    """A highlighted script. In a long one, each function is folded, except for a short `main`."""
    in_colour = len(text) <= _MOST_COLOURED
    text = re.sub(r"\A(# from .*\n)+\n", "", text)

    def block(part: str) -> str:
        if not in_colour:
            return plain_html(part)
        lines = (_hanging(line, _highlighted(line)) for line in part.splitlines(keepends=True))
        return f'<pre style="{_CODE}">{"".join(lines)}</pre>'

    def folded(summary: str, part: str) -> str:
        size = part.count("\n") + 1
        style = f"cursor:pointer;display:list-item;{_FONT}"
        title = f'<summary style="{style}">{escape(summary)} ({count(size, "line")})</summary>'
        state = " open" if summary == "def main" and size < _LONGEST_UNFOLDED else ""
        return f"<details{state}>{title}{block(part)}</details>"

    if text.count("\n") < _LONGEST_UNFOLDED:
        return block(text)
    head, *functions = re.split(r"\n+(?=    @)", text) if text.startswith("@I.") else [text]
    if len(functions) < 2:
        lines = text.split("\n")
        start, rest = lines[:_LINES_BEFORE_FOLD], lines[_LINES_BEFORE_FOLD:]
        return block("\n".join(start)) + folded("the rest", "\n".join(rest))
    names = (_DEFINITION.search(function) for function in functions)
    return block(head) + "".join(
        folded(f"def {name[1]}" if name else "...", function)
        for name, function in zip(names, functions, strict=True)
    )


def plain_html(text: str) -> str:
    """Text that keeps its lines and columns."""
    return f'<pre style="{_CODE}">{escape(text)}</pre>'


def _hanging(line: str, code: str) -> str:
    """The HTML of a line, made to wrap to the right of where it starts."""
    if len(line) <= _LONGEST_UNWRAPPED:
        return code
    indent = f"{(len(line) - len(line.lstrip()) + 8) * 0.6:.1f}em"  # Jupyter drops the unit `ch`.
    return f'<span style="display:block;padding-left:{indent};text-indent:-{indent}">{code}</span>'


def _tokens(text: str) -> Iterator[tuple[str | None, str]]:
    """Each piece of the text with its colour."""
    name_end, name_kind = 0, Name.Function
    for start, kind, piece in PythonLexer().get_tokens_unprocessed(text):
        if kind is Name.Decorator or (kind is Name and text.startswith(_DIALECTS, start)):
            name_end = _DOTTED.match(text, start).end()  # type: ignore[union-attr]
            name_kind = Name.Function if kind is Name else kind
        if start < name_end:
            kind = name_kind
        colours = (colour for base, colour in _COLOURS.items() if is_token_subtype(kind, base))
        yield next(colours, None), piece


def _highlighted(text: str) -> str:
    parts = []
    for colour, run in groupby(_tokens(text), key=lambda token: token[0]):
        code = escape("".join(piece for _, piece in run), quote=False)
        parts.append(f'<span style="color:{colour}">{code}</span>' if colour else code)
    return "".join(parts)


def mismatch_html(error: MismatchError) -> str:
    """What differs, the two sides, and the remedy."""
    sentence = escape(error.message.partition("\n")[0])
    remedy = f"<p>help: {escape(error.remedy)}</p>" if error.remedy else ""
    return f"<p>{sentence}</p>{side_by_side(aligned(error), 'left', 'right')}{remedy}"


def side_by_side(pairs: Iterable[Row | None], *headings: str) -> str:
    """Two scripts next to each other, with what differs tinted and what is marked underlined."""
    rows = ["".join(f'<th style="{_CELL}">{side}</th>' for side in headings)]
    for row in pairs:
        rows.append(f'<td colspan="2" style="{_CELL}">⋯</td>' if row is None else _cells(row))
    body = "".join(f'<tr style="background:none;color:inherit">{row}</tr>' for row in rows)
    style = "width:100%;table-layout:fixed;border-collapse:collapse;color:inherit"
    return f'<table style="{style}">{body}</table>'


def _cells(row: Sequence[Line | None]) -> str:
    cells = []
    for line, tint in zip(row, _TINTS, strict=True):
        code = _highlighted(line.text) if line else ""
        if line and line.marked and line.differs:
            start, stop = line.marked
            before, inside, after = line.text[:start], line.text[start:stop], line.text[stop:]
            mark = f'<span style="{_MARK}">{escape(inside)}</span>'
            code = _highlighted(before) + mark + _highlighted(after)
        background = f";background:{tint}" if line and line.differs else ""
        pre = f'<pre style="{_CODE}">{_hanging(line.text, code) if line else ""}</pre>'
        cells.append(f'<td style="{_CELL}{background}">{pre}</td>')
    return "".join(cells)
