"""Errors, hints and hovers, from the analysis that the language server uses."""

from __future__ import annotations

from dataclasses import asdict
from typing import Any

from rx.lsp import Document

_latest: dict[str, Document] = {}  # By editor.


def _document(file: str, text: str) -> Document:
    previous = _latest.get(file)
    if previous is None or previous.text != text:
        _latest[file] = Document(text, previous)
    return _latest[file]


def check(file: str, text: str, edited: bool) -> dict[str, Any]:
    """edited: Whether the text comes from the last one, whose hints a half-typed line keeps."""
    if not edited:
        _latest.pop(file, None)
    document = _document(file, text)
    return {
        "diagnostics": [asdict(diagnostic) for diagnostic in document.diagnostics()],
        "hints": [asdict(hint) for hint in document.hints()],
    }


def hover(file: str, text: str, line: int, column: int) -> dict[str, Any] | None:
    found = _document(file, text).hover(line, column)
    return asdict(found) if found else None
