"""The Language Server Protocol, over `Document`."""

from __future__ import annotations

import asyncio
import gc
import re
import sys
from collections.abc import Callable
from contextlib import redirect_stdout
from functools import cached_property, partial
from typing import Any, BinaryIO

from lsprotocol import types
from pygls.exceptions import JsonRpcException
from pygls.lsp.server import LanguageServer
from pygls.protocol import LanguageServerProtocol

from rx.ir import ArgumentError, Error
from rx.lsp._document import Document
from rx.lsp._results import Diagnostic, Range, Symbol
from rx.lsp._workspace import Text, Unit, Units

LONGEST_MESSAGE = 64 * 2**20  # bytes
_LONGEST_HEADER = 1024
_LENGTH = re.compile(rb"Content-Length: (\d+)")
_PAUSE = 0.005  # Seconds without a change before a text is read, so that waiting changes merge.
_IDLE = 2.0  # Seconds after an answer, from which nobody seems to be typing.
_MOST_UNSCANNED = 1_000_000  # New objects, beyond which the collector does not wait for that.
_FIRST_SCRIPT = '@R.function\ndef f(x: R.Tensor(("n",), "int8")):\n    y = x * 2\n    return R.y'
_FIX, _REWRITE = types.CodeActionKind.QuickFix, types.CodeActionKind.RefactorRewrite
_SYMBOLS = {
    "module": types.SymbolKind.Module,
    "function": types.SymbolKind.Function,
    "kernel": types.SymbolKind.Function,
    "macro": types.SymbolKind.Function,
    "variable": types.SymbolKind.Variable,
}

_FEATURES: list[tuple[str, Any, Callable[..., Any]]] = []


def _feature(method: str, options: Any = None) -> Callable[[Any], Any]:
    def register(handler: Any) -> Any:
        _FEATURES.append((method, options, handler))
        return handler

    return register


class _Protocol(LanguageServerProtocol):
    @cached_property
    def workspace(self) -> Units:
        return Units(super().workspace.position_encoding)


class _Input:
    """A stream that refuses a long message before reading it.

    Going on without one of the changes to a text would misplace every later edit.
    """

    def __init__(self, stream: BinaryIO) -> None:
        self._stream, self.read = stream, stream.read

    def readline(self) -> bytes:
        line = self._stream.readline(_LONGEST_HEADER)
        length = _LENGTH.match(line)
        if len(line) == _LONGEST_HEADER or (length and int(length[1]) > LONGEST_MESSAGE):
            raise ArgumentError(
                f"a message may have {LONGEST_MESSAGE:,} bytes, and a header {_LONGEST_HEADER:,}"
            )
        return line


class Server(LanguageServer):
    workspace: Units

    def __init__(self, version: str) -> None:
        cells = [types.NotebookCellLanguage("python")]
        notebooks = types.NotebookDocumentSyncOptions(
            [types.NotebookDocumentFilterWithNotebook("*", cells)]
        )
        super().__init__("rx", version, notebook_document_sync=notebooks, protocol_cls=_Protocol)
        self._waiting: dict[str, asyncio.TimerHandle] = {}
        for method, options, handler in _FEATURES:
            self.feature(method, options)(self._guarded(handler))

    def _guarded(self, handler: Any) -> Any:
        def handle(params: Any) -> Any:
            try:
                return handler(self, params)
            except Error as error:
                message = _with_remedy(error.message, error.remedy)
                raise JsonRpcException(message, types.LSPErrorCodes.RequestFailed) from None

        return handle

    def supports(self, path: str) -> Any:
        found: Any = self.client_capabilities
        for name in path.split("."):
            found = getattr(found, name, None)
        return found

    def find(self, uri: str) -> tuple[Unit, Text] | None:
        unit = self.workspace.unit(uri)
        texts = [text for text in unit.texts if text.uri == uri] if unit else []
        return (unit, texts[0]) if unit and texts else None

    def publish_soon(self, uri: str) -> None:
        self._postpone(uri, _PAUSE, partial(self._publish, uri))

    def forget(self, uri: str) -> None:
        self.workspace.forget(uri)
        self._postpone("freeing", _PAUSE, gc.collect)

    def _postpone(self, key: str, seconds: float, step: Callable[[], object]) -> None:
        if key in self._waiting:
            self._waiting[key].cancel()
        self._waiting[key] = asyncio.get_running_loop().call_later(seconds, step)

    def _publish(self, uri: str) -> None:
        del self._waiting[uri]
        if unit := self.workspace.unit(uri):
            found = unit.document.diagnostics()
            gc.collect(1)  # New ones are quick, and their cycles would keep this version alive.
            for text in unit.texts:
                own = [_diagnostic(text, d) for d in found if text.holds(d.range.start)]
                version = self.workspace.get_text_document(text.uri).version
                self.report(text.uri, own, version)
            # An editor asks again only about the cell that was changed.
            if unit.texts[1:] and self.supports("workspace.inlay_hint.refresh_support"):
                self.workspace_inlay_hint_refresh(None)
        self._postpone("collecting", _IDLE, gc.collect)  # All objects take longer than an answer.

    def report(self, uri: str, found: list[types.Diagnostic], version: int | None = None) -> None:
        self.text_document_publish_diagnostics(types.PublishDiagnosticsParams(uri, found, version))


def serve(version: str) -> None:
    """Answer an editor on standard input and output."""
    server, stdin, stdout = Server(version), _Input(sys.stdin.buffer), sys.stdout.buffer
    with redirect_stdout(sys.stderr):
        server.start_io(stdin, stdout)  # type: ignore[arg-type]


def _with_remedy(message: str, remedy: str) -> str:
    return f"{message}\nhelp: {remedy}" if remedy else message


def _diagnostic(text: Text, found: Diagnostic) -> types.Diagnostic:
    severity = types.DiagnosticSeverity[found.severity.title()]
    message = _with_remedy(found.message, found.remedy)
    return types.Diagnostic(text.range(found.range), message, severity, source="rx")


# Texts


@_feature(types.INITIALIZED)
def _initialized(server: Server, params: Any) -> None:
    """Load the parser before the first key, and keep the collector out of the answers."""
    Document(_FIRST_SCRIPT).diagnostics()
    gc.freeze()
    gc.set_threshold(_MOST_UNSCANNED)


@_feature(types.TEXT_DOCUMENT_DID_OPEN)
@_feature(types.TEXT_DOCUMENT_DID_CHANGE)
def _text_changed(server: Server, params: Any) -> None:
    server.publish_soon(params.text_document.uri)


@_feature(types.TEXT_DOCUMENT_DID_CLOSE)
def _text_closed(server: Server, params: types.DidCloseTextDocumentParams) -> None:
    server.forget(params.text_document.uri)
    server.report(params.text_document.uri, [])


@_feature(types.NOTEBOOK_DOCUMENT_DID_OPEN)
def _notebook_opened(server: Server, params: types.DidOpenNotebookDocumentParams) -> None:
    server.publish_soon(params.notebook_document.uri)


@_feature(types.NOTEBOOK_DOCUMENT_DID_CHANGE)
def _notebook_changed(server: Server, params: types.DidChangeNotebookDocumentParams) -> None:
    structure = params.change.cells and params.change.cells.structure
    for cell in (structure and structure.did_close) or ():
        server.report(cell.uri, [])
    server.publish_soon(params.notebook_document.uri)


@_feature(types.NOTEBOOK_DOCUMENT_DID_CLOSE)
def _notebook_closed(server: Server, params: types.DidCloseNotebookDocumentParams) -> None:
    server.forget(params.notebook_document.uri)
    for cell in params.cell_text_documents:
        server.report(cell.uri, [])


# Questions


def _question(method: str, options: Any = None) -> Callable[[Any], Any]:
    """A request about a text, which has no answer unless that is open."""

    def register(answer: Any) -> Any:
        def handle(server: Server, params: Any) -> Any:
            found = server.find(params.text_document.uri)
            return found and answer(server, *found, params)

        return _feature(method, options)(handle)

    return register


def _cursor(text: Text, params: Any) -> tuple[int, int]:
    position = text.ours(params.position)
    return position.line, position.column


def _selection(text: Text, params: Any) -> Range:
    return Range(text.ours(params.range.start), text.ours(params.range.end))


@_question(types.TEXT_DOCUMENT_INLAY_HINT)
def _hints(server: Server, unit: Unit, text: Text, params: Any) -> Any:
    shown, kind = _selection(text, params), types.InlayHintKind.Type
    hints = (hint for hint in unit.document.hints() if shown.holds(hint.position))
    return [types.InlayHint(text.theirs(hint.position), hint.label, kind) for hint in hints]


@_question(types.TEXT_DOCUMENT_HOVER)
def _hover(server: Server, unit: Unit, text: Text, params: Any) -> Any:
    if found := unit.document.hover(*_cursor(text, params)):
        content = types.MarkupContent(types.MarkupKind.Markdown, found.markdown)
        return types.Hover(content, text.range(found.range))
    return None


@_question(types.TEXT_DOCUMENT_DEFINITION)
def _definition(server: Server, unit: Unit, text: Text, params: Any) -> Any:
    return list(map(unit.location, unit.document.definition(*_cursor(text, params)))) or None


@_question(types.TEXT_DOCUMENT_REFERENCES)
def _references(server: Server, unit: Unit, text: Text, params: Any) -> Any:
    found = unit.document.references(*_cursor(text, params), params.context.include_declaration)
    return list(map(unit.location, found)) or None


@_question(types.TEXT_DOCUMENT_PREPARE_RENAME)
def _prepare_rename(server: Server, unit: Unit, text: Text, params: Any) -> Any:
    found = unit.document.renamable(*_cursor(text, params))
    return found and text.range(found)


@_question(types.TEXT_DOCUMENT_RENAME)
def _rename(server: Server, unit: Unit, text: Text, params: Any) -> Any:
    cursor, document = _cursor(text, params), unit.document
    return document.renamable(*cursor) and unit.edit(document.rename(*cursor, params.new_name))


@_question(types.TEXT_DOCUMENT_DOCUMENT_SYMBOL, types.DocumentSymbolOptions(label="rx"))
def _outline(server: Server, unit: Unit, text: Text, params: Any) -> Any:
    def entry(symbol: Symbol) -> types.DocumentSymbol:
        places = text.range(symbol.range), text.range(symbol.name_range)
        children = list(map(entry, symbol.children))
        kind = _SYMBOLS[symbol.kind]
        return types.DocumentSymbol(symbol.name, kind, *places, symbol.detail, children=children)

    return [entry(symbol) for symbol in unit.document.outline() if text.holds(symbol.range.start)]


@_question(
    types.TEXT_DOCUMENT_CODE_ACTION,
    types.CodeActionOptions(code_action_kinds=[_FIX, _REWRITE], resolve_provider=True),
)
def _actions(server: Server, unit: Unit, text: Text, params: Any) -> Any:
    def is_wanted(kind: Any) -> bool:
        only = [getattr(wanted, "value", wanted) for wanted in params.context.only or ()]
        return not only or any(f"{kind.value}.".startswith(f"{wanted}.") for wanted in only)

    chosen, document = _selection(text, params), unit.document
    actions = [
        types.CodeAction(fix.title, _FIX, [_diagnostic(text, found)], edit=unit.edit(fix.edits))
        for found in document.diagnostics()
        if found.range.start.line <= chosen.end.line and chosen.start.line <= found.range.end.line
        for fix in found.fixes
        if is_wanted(_FIX)
    ]
    if is_wanted(_REWRITE) and document.can_annotate(chosen.start.line):
        data = [text.uri, chosen.start.line]
        action = types.CodeAction("Write the inferred annotations", _REWRITE, data=data)
        # Its edits take another parse, so they wait until it is picked, if the editor can ask.
        resolved = server.supports("text_document.code_action.resolve_support.properties")
        if "edit" in (resolved or ()):
            actions.append(action)
        elif edits := document.annotate(chosen.start.line):
            actions.append(types.CodeAction(action.title, _REWRITE, edit=unit.edit(edits)))
    return actions


@_feature(types.CODE_ACTION_RESOLVE)
def _resolve_action(server: Server, action: types.CodeAction) -> types.CodeAction:
    if action.data and (found := server.find(action.data[0])):
        action.edit = found[0].edit(found[0].document.annotate(action.data[1]))
    return action
