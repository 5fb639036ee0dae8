"""The open files and notebooks, and the protocol's places in them."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from lsprotocol import types
from pygls.workspace import Workspace

from rx.lsp._document import Document
from rx.lsp._lines import Lines
from rx.lsp._results import Edit, Position, Range

_CODECS = {"utf-8": ("utf-8", 1), "utf-16": ("utf-16-le", 2), "utf-32": ("utf-32-le", 4)}


class Text:
    """A file or a cell, whose lines start at `first` in its document."""

    def __init__(self, uri: str, source: str, encoding: str, first: int = 0) -> None:
        self.uri, self.lines, self.first = uri, Lines(source), first
        self._codec, self._unit = _CODECS[encoding]

    def holds(self, position: Position) -> bool:
        return 0 <= position.line - self.first < len(self.lines)

    def _units(self, text: str) -> int:
        return len(text.encode(self._codec, "surrogatepass")) // self._unit

    def ours(self, position: types.Position) -> Position:
        """A place beyond the end of a line or of the text is at that end."""
        number = min(position.line, len(self.lines) - 1)
        line = self.lines[number]
        units = position.character if number == position.line else self._units(line)
        column = min(units, len(line))
        while (excess := self._units(line[:column]) - units) > 0:
            column -= -(-excess // 4)  # No character has more than four units.
        return Position(self.first + number, column)

    def theirs(self, position: Position) -> types.Position:
        number = min(position.line - self.first, len(self.lines) - 1)
        line = self.lines[number][: position.column]
        return types.Position(number, len(line) if line.isascii() else self._units(line))

    def range(self, place: Range) -> types.Range:
        return types.Range(self.theirs(place.start), self.theirs(place.end))


class Unit:
    """A file, or the code cells of a notebook, as one `Document`."""

    def __init__(self, document: Document, texts: list[Text]) -> None:
        self.document, self.texts = document, texts

    def text_at(self, place: Range) -> Text:
        return next(text for text in self.texts if text.holds(place.start))

    def location(self, place: Range) -> types.Location:
        text = self.text_at(place)
        return types.Location(text.uri, text.range(place))

    def edit(self, edits: Iterable[Edit]) -> types.WorkspaceEdit:
        changes: dict[str, Any] = {}
        for edit in edits:
            where = self.location(edit.range)
            changes.setdefault(where.uri, []).append(types.TextEdit(where.range, edit.text))
        return types.WorkspaceEdit(changes=changes)


class Units(Workspace):
    """Reads a unit when it is asked for, and not after each change."""

    def __init__(self, encoding: Any) -> None:
        super().__init__(None, position_encoding=encoding)
        self._encoding = str(getattr(encoding, "value", encoding))
        self._units: dict[str, Unit] = {}
        self._sources: dict[str, list[tuple[str, str]]] = {}  # That each unit was read from.

    def update_text_document(self, text_doc: Any, change: Any) -> None:
        """pygls would end a line at a form feed too, and misplace an edit at the end of a text."""
        source = change.text
        if place := getattr(change, "range", None):
            text = Text(text_doc.uri, self.get_text_document(text_doc.uri).source, self._encoding)
            edit = Edit(Range(text.ours(place.start), text.ours(place.end)), change.text)
            source = text.lines.edited([edit])
        super().update_text_document(text_doc, types.TextDocumentContentChangeWholeDocument(source))

    def unit(self, uri: str) -> Unit | None:
        """The unit of a file, a notebook or a cell, if that is open."""
        notebook = self.get_notebook_document(notebook_uri=uri)
        notebook = notebook or self.get_notebook_document(cell_uri=uri)
        uris = [cell.document for cell in notebook.cells] if notebook else [uri]
        opened = set(map(id, self.text_documents.values()))
        found = [text for text in map(self.get_text_document, uris) if id(text) in opened]
        if notebook:
            code = {c.document for c in notebook.cells if c.kind == types.NotebookCellKind.Code}
            found = [text for text in found if text.uri in code and text.language_id == "python"]
        if not found:
            return None
        key, sources = notebook.uri if notebook else uri, [(t.uri, t.source) for t in found]
        if self._sources.get(key) != sources:
            cells, earlier = [source for _, source in sources], self._units.get(key)
            previous = earlier.document if earlier else None
            document = Document(cells if notebook else cells[0], previous)
            starts = zip(sources, document.cell_starts, strict=True)
            texts = [Text(*source, self._encoding, first) for source, first in starts]
            self._units[key], self._sources[key] = Unit(document, texts), sources
        return self._units[key]

    def forget(self, uri: str) -> None:
        self._units.pop(uri, None)
        self._sources.pop(uri, None)
