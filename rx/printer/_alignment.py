"""The lines of two scripts, paired up."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from difflib import SequenceMatcher
from itertools import islice, zip_longest
from keyword import iskeyword
from typing import NamedTuple

from rx.ir import MismatchError, Node
from rx.printer._diff import summarise
from rx.printer._locate import locate
from rx.printer._options import FOR_PEOPLE, Options

_CONTEXT_LINES = 3
_REACH = 40  # How many lines to pair on each side of the first difference.
_STRING_OR_VARIABLE = re.compile(r'"(?:\\.|[^"\\])*"|(?<![\w.])[^\W\d]\w*(?![\w.(=])')


class Line(NamedTuple):
    text: str
    differs: bool
    marked: tuple[int, int] | None  # The columns of the first difference.


Row = tuple[Line | None, Line | None]


def aligned(error: MismatchError) -> Iterator[Row | None]:
    """The rows around the differences, with None where some are left out.

    Lines that differ only in the names of variables count as the same.
    """
    if error.path is None:
        return
    _, paths = summarise(error.lhs, error.rhs, error.path)
    sides, cut_before, cut_after = [], False, False
    for root, path in zip((error.lhs, error.rhs), paths, strict=True):
        texts, (places,) = locate(root, Options(**FOR_PEOPLE), [path])
        row, start, stop = places[0] if places else (0, 0, 0)
        first, last = max(row - _REACH, 0), row + _REACH
        cut_before, cut_after = cut_before or first > 0, cut_after or last < len(texts)
        sides.append(
            [
                Line(text, False, (start, stop) if places and number == row else None)
                for number, text in islice(enumerate(texts), first, last)
                if _is_code(text)
            ]
        )
    yield from _around_changes(list(_paired(*sides)), cut_before, cut_after)


def changes(before: Node, after: Node) -> Iterator[Row | None]:
    """The same for all changes to a text. Lines that moved sideways together count as the same."""
    left, right = (
        [text for text in locate(root, Options(**FOR_PEOPLE), [])[0] if _is_code(text)]
        for root in (before, after)
    )
    matcher = SequenceMatcher(None, [x.lstrip() for x in left], [x.lstrip() for x in right])
    rows: list[Row] = []
    for tag, left_start, left_stop, right_start, right_stop in matcher.get_opcodes():
        last = None
        for a, b in zip_longest(left[left_start:left_stop], right[right_start:right_stop]):
            shift = len(b or "") - len(a or "")
            differs, last = tag != "equal" or last not in (None, shift), shift
            old, new = (Line(text, differs, None) if text else None for text in (a, b))
            rows.append((old, new))
    return _around_changes(rows, False, False)


def _is_code(text: str) -> bool:
    return bool(text) and not text.startswith("# from")


def _around_changes(rows: list[Row], cut_before: bool, cut_after: bool) -> Iterator[Row | None]:
    changed = [i for i, row in enumerate(rows) if any(line and line.differs for line in row)]
    shown = {i + step for i in changed for step in range(-_CONTEXT_LINES, _CONTEXT_LINES + 1)}
    in_gap = cut_before
    for index, pair in enumerate(rows):
        if index in shown:
            yield from [None, pair] if in_gap else [pair]
        in_gap = index not in shown
    if in_gap or cut_after:
        yield None


def _paired(left: list[Line], right: list[Line]) -> Iterator[Row]:
    # If the first difference is in which variable is meant, only the marks tell the lines apart.
    look_alike = len({_key(line) for line in left + right if line.marked}) == 1
    left_keys, right_keys = (
        [side if line.marked and look_alike else _key(line) for line in lines]
        for side, lines in (("left", left), ("right", right))
    )
    matcher = SequenceMatcher(None, left_keys, right_keys, autojunk=False)
    for tag, left_start, left_stop, right_start, right_stop in matcher.get_opcodes():
        runs = left[left_start:left_stop], right[right_start:right_stop]
        yield from zip_longest(
            *([line._replace(differs=tag != "equal") for line in run] for run in runs)
        )


def _key(line: Line) -> str:
    def erased(match: re.Match[str]) -> str:
        return match[0] if match[0][0] == '"' or iskeyword(match[0]) else "_"

    return _STRING_OR_VARIABLE.sub(erased, line.text)


def unified(rows: Iterable[Row | None]) -> str:
    """The rows in one column, with `-` for the left and `+` for the right."""
    lines = []
    for row in rows:
        if row is None:
            lines.append("  ...")
        elif row[0] and not row[0].differs:
            lines.append(f"  {row[0].text}")
        else:
            lines += (f"{sign} {line.text}" for sign, line in zip("-+", row, strict=True) if line)
    return "\n".join(lines)
