"""One version of a text, and all that an editor may ask about it."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import accumulate
from typing import Any

from rx.ir import ArgumentError, Error, ShapeError, UnknownNameError, as_text, fewer_rescans
from rx.lsp import _actions, _hints
from rx.lsp._file import Definition, File
from rx.lsp._hover import hover
from rx.lsp._lines import Lines, split_lines
from rx.lsp._memory import Memory
from rx.lsp._mentions import Mention
from rx.lsp._references import References
from rx.lsp._repair import FILENAME, repaired, without_magics
from rx.lsp._results import Diagnostic, Edit, Hint, Hover, Position, Range, Symbol
from rx.script import LimitError, Source

__all__ = ["Document"]

LONGEST_DOCUMENT = 2**21  # characters

_PLACE = re.compile(rf"{FILENAME}:(\d+):\d+")
_DECORATOR = re.compile(r"@(?:\w+\.)*(?:(?:R|relax)\.function|prim_func|ir_module)\b")


class Document:
    """A Python file with scripts in it, which is read and never executed.

    Lines count from 0, and columns count characters from 0, as an index of a `str` does.

    text: The file; or the code cells of a notebook, whose lines are then numbered right through.
    previous: The version before this one. What an edit cannot have changed is not read again, and
        half-typed code keeps its hints. It still answers afterwards, but not meanwhile.
    """

    def __init__(self, text: str | Sequence[str], previous: Document | None = None) -> None:
        is_notebook = isinstance(text, (list, tuple))
        cells = [as_text(cell, "a document") for cell in (text if is_notebook else [text])]
        self._cells = cells
        is_too_long = sum(map(len, cells)) > LONGEST_DOCUMENT
        lengths = (len(split_lines(cell)) for cell in cells[:-1])
        self.cell_starts = [0, *accumulate(lengths)]  # The first line of each cell.
        if is_too_long:
            self.text = ""
        else:
            self.text = "\n".join(map(without_magics, cells)) if is_notebook else cells[0]
        self._lines = Lines(self.text, self.cell_starts if is_notebook else ())
        self._references: dict[Definition, References] = {}
        with fewer_rescans(self.text):
            source, mistakes, self._replaced = repaired(
                self.text, previous._give_up() if previous else None
            )
            self._python, self._file = source.name.lines, File(source)
            earlier = previous._kept if previous else {}
            memory = Memory(self._file, earlier)
        # A definition that is no Python for the moment will be back.
        self._kept: dict[Any, Any] = earlier | memory.kept if mistakes else memory.kept
        self._errors: list[Error] = []
        # The Python language server reports the mistakes of a file that is not for rx.
        if self._file.definitions or any(map(_DECORATOR.search, cells)):
            errors = (error for summary in memory.summaries for error in summary.errors)
            self._errors += [*mistakes, *filter(self._is_sure, errors)]
            if is_too_long:
                self._errors += [LimitError(f"this has more than {LONGEST_DOCUMENT:,} characters")]
        self._bound = _hints.bindings(memory.summaries, self._lines)
        self._hints = {hint.position: hint for hint in _hints.hints(self._bound, self._lines)}
        if previous and self._errors:
            self._keep_hints(previous, is_python=not mistakes)

    @cached_property
    def _file(self) -> File:
        """Parsed again, if a later version has taken the tree."""
        return File(Source("\n".join(self._python), FILENAME, is_whole=True))

    def _give_up(self) -> Source:
        source = self._file.dissolve()
        del self._file
        self._references.clear()
        return source

    def _keep_hints(self, previous: Document, is_python: bool) -> None:
        """Keep those that a mistake hides. After a conflict of shapes, they would be wrong."""
        kinds: dict[Any, set[bool]] = {}
        for error in self._errors:
            holder = error.span and self._file.definition_at(error.span.line - 1)
            kinds.setdefault(holder, set()).add(isinstance(error, ShapeError))
        half_typed = [
            found for found, conflicts in kinds.items() if found and True not in conflicts
        ]
        for hint in _hints.carried_over(previous.hints(), previous._lines, self._lines):
            line = hint.position.line
            if not is_python or any(definition.holds(line) for definition in half_typed):
                self._hints.setdefault(hint.position, hint)

    def _is_sure(self, error: Error) -> bool:
        """Whether an error is due neither to a repair, nor to an operator of the user's own."""
        if error.span is None:
            return True
        place = self._lines.range(error.span)
        definition = self._file.definition_at(place.start.line)
        if definition and isinstance(error, UnknownNameError):
            dialect = definition.dialect(place.start.line)
            named = re.fullmatch(rf"{dialect}\.([\w.]+)", self._lines.part(place))
            if named and self._file.may_register(named[1], is_like_another=bool(error.fix)):
                return False
        return place.start.line not in self._replaced

    def diagnostics(self) -> list[Diagnostic]:
        """Every independent mistake, in order of position."""
        found = dict.fromkeys(map(self._diagnostic, self._errors))
        return sorted(found, key=lambda diagnostic: diagnostic.range)

    def _diagnostic(self, error: Error) -> Diagnostic:
        lines = self._lines
        place = lines.range(error.span) if error.span else Range(Position(0, 0), Position(0, 0))
        definition = self._file.definition_at(place.start.line) if error.fix else None
        fixes = _actions.fixes(error.fix, place, definition, lines) if definition else ()
        if lines[place.end.line].strip() and lines[place.start.line].rstrip().endswith(":"):
            # Of a function or a block, only the first line is marked.
            end = Position(place.start.line, len(lines[place.start.line]))
            place = Range(place.start, min(place.end, end))
        message = _PLACE.sub(lambda found: lines.label(int(found[1])), error.message)
        if isinstance(error, LimitError):
            return Diagnostic(place, f"rx reads no further: {message}", severity="warning")
        return Diagnostic(place, message, error.remedy, fixes)

    def hints(self) -> list[Hint]:
        """The shape and dtype of each binding that has no annotation, in order of position."""
        return sorted(self._hints.values(), key=lambda h: (h.position.line, h.position.column))

    def hover(self, line: int, column: int) -> Hover | None:
        """What there is to say about the character at a place, in Markdown."""
        definition = self._file.definition_at(line)
        return hover(definition, self._lines, Position(line, column)) if definition else None

    def outline(self) -> list[Symbol]:
        """The definitions, with their functions and variables."""
        return [_hints.outline(found, self._bound, self._lines) for found in self._file.definitions]

    # Names

    def _named_at(self, line: int, column: int) -> tuple[References, Mention] | None:
        inside = self._file.definition_at(line)
        text = self._lines[line] if 0 <= line < len(self._lines) else ""
        named = [found for found in self._file.definitions if found.node.name in text]
        for definition in filter(None, [inside, *named]):
            if definition not in self._references:
                self._references[definition] = References(self._file, definition, self._lines)
            if mention := self._references[definition].at(Position(line, column)):
                return self._references[definition], mention
        return None

    def definition(self, line: int, column: int) -> list[Range]:
        """Where the name at a place gets its value. After a branch, that may be several places."""
        found = self._named_at(line, column)
        return found[0].definitions(found[1]) if found else []

    def references(self, line: int, column: int, with_definitions: bool = True) -> list[Range]:
        """The uses of the variable, size or module's function at a place."""
        found = self._named_at(line, column)
        if not (found and found[0].is_own(found[1].key)):
            return []
        references, mentions = found[0], found[0].of(found[1].key)
        places = {mention.range for mention in mentions}
        if not with_definitions:
            places -= {mention.range for mention in mentions if mention.binds}
            places -= {*references.definitions(found[1])} if found[1].key.is_size else set()
        return sorted(places)

    def renamable(self, line: int, column: int) -> Range | None:
        """The name at a place, if it is a script's own. Other names are Python's."""
        found = self._named_at(line, column)
        return found[1].range if found and found[0].is_own(found[1].key) else None

    def rename(self, line: int, column: int, name: str) -> list[Edit]:
        """The edits that rename what is at a place. If they might miss a use, this raises."""
        found = self._named_at(line, column)
        if not (found and found[0].is_own(found[1].key)):
            raise ArgumentError("this is no variable, size or function of a script")
        written = (line for cell in self._cells for line in split_lines(cell))
        pairs = enumerate(zip(written, self._python, strict=True))
        unread = {number: line for number, (line, read) in pairs if line.lstrip("\ufeff") != read}
        return found[0].rename(found[1].key, as_text(name, "a name"), unread)

    # Annotations

    def can_annotate(self, line: int | None = None) -> bool:
        """Whether `annotate` has a binding to write to. This is quick, and that is not."""
        functions = _actions.functions_at(self._file, line)
        return any(any(_actions.unannotated(f, self._bound, self._lines)) for _, f in functions)

    def annotate(self, line: int | None = None) -> list[Edit]:
        """The edits that write what is inferred into the function around a line, or into all."""
        return _actions.annotations_at(self._file, self._bound, self._lines, line)

    def edited(self, edits: Iterable[Edit]) -> str:
        """`text` after some edits."""
        return self._lines.edited(edits)
