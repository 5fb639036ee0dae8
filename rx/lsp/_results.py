"""The answers of a `Document`. Lines count from 0, and columns count characters from 0."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

__all__ = ["Action", "Diagnostic", "Edit", "Hint", "Hover", "Position", "Range", "Symbol"]


@dataclass(frozen=True, order=True, slots=True)
class Position:
    line: int
    column: int

    def after(self, text: str) -> Position:
        """Where a text that starts here ends."""
        *before, last = text.split("\n")
        return Position(self.line + len(before), len(last) + self.column * (not before))


@dataclass(frozen=True, order=True, slots=True)
class Range:
    """The text from `start` up to `end`."""

    start: Position
    end: Position

    def holds(self, position: Position) -> bool:
        """Whether a cursor is in the range, or touches it."""
        return self.start <= position <= self.end


@dataclass(frozen=True, order=True, slots=True)
class Edit:
    range: Range
    text: str


@dataclass(frozen=True, slots=True)
class Action:
    """Edits that belong together. None of them overlap, and all refer to the text before them."""

    title: str
    edits: tuple[Edit, ...]


@dataclass(frozen=True, slots=True)
class Diagnostic:
    """A mistake; or, as a warning, a limit past which the text was not read."""

    range: Range
    message: str
    remedy: str = ""
    fixes: tuple[Action, ...] = ()
    severity: Literal["error", "warning"] = "error"


@dataclass(frozen=True, order=True, slots=True)
class Hint:
    """Text to show after a name, such as ": (n, 4) float32"."""

    position: Position
    label: str


@dataclass(frozen=True, slots=True)
class Hover:
    range: Range
    markdown: str


@dataclass(frozen=True, slots=True)
class Symbol:
    """An entry of the outline. `range` is all of it, and `name_range` its name."""

    name: str
    kind: Literal["module", "function", "kernel", "macro", "variable"]
    detail: str
    range: Range
    name_range: Range
    children: tuple[Symbol, ...] = ()
