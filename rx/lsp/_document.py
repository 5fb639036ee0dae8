"""One version of a text, and all that an editor may ask about it."""

from __future__ import annotations

from rx.ir import as_text, fewer_rescans
from rx.lsp import _hints
from rx.lsp._file import File
from rx.lsp._hover import hover
from rx.lsp._lines import Lines
from rx.lsp._repair import repaired
from rx.lsp._results import Diagnostic, Hint, Hover, Position, Range

__all__ = ["Document"]

LONGEST_DOCUMENT = 2**21  # characters


class Document:
    """A Python file with scripts in it, which is read and never executed.

    Lines count from 0, and columns count characters from 0, as an index of a `str` does.

    previous: The version before this one. Half-typed code keeps its hints.
    """

    def __init__(self, text: str, previous: Document | None = None) -> None:
        self.text = as_text(text, "a document")
        self._lines = Lines(text)
        with fewer_rescans(text):
            self._repair = repaired(text)
            source = self._repair.source
            self._definitions = File(source).definitions if source else []
            self._errors = [e for d in self._definitions for e in d.findings.errors]
        self._bound = _hints.bindings(self._definitions, self._lines)
        self._hints = list(_hints.hints(self._bound, self._lines))

    def diagnostics(self) -> list[Diagnostic]:
        """Every independent mistake, in order of position."""
        errors = [*self._repair.errors, *self._errors]
        origin = Position(0, 0)
        found = [
            Diagnostic(
                self._lines.range(e.span) if e.span else Range(origin, origin), e.message, e.remedy
            )
            for e in errors
        ]
        return sorted(found, key=lambda diagnostic: diagnostic.range)

    def hints(self) -> list[Hint]:
        """The shape and dtype of each binding that has no annotation."""
        return sorted(self._hints)

    def hover(self, line: int, column: int) -> Hover | None:
        """What there is to say about the character at a place, in Markdown."""
        definition = next((d for d in self._definitions if d.holds(line)), None)
        return definition and hover(definition, self._lines, Position(line, column))
