"""`rx lsp` in a process of its own, behind pygls' client."""

import asyncio
import os
import sys
from collections import defaultdict
from contextlib import asynccontextmanager
from pathlib import Path

from lsprotocol import types
from pygls.lsp.client import LanguageClient

import rx

COMMAND = [sys.executable, "-m", "rx", "lsp"]
ENVIRONMENT = os.environ | {"PYTHONPATH": str(Path(rx.__file__).parents[1])}
EVERYTHING = types.Range(types.Position(0, 0), types.Position(10**6, 0))


class Editor(LanguageClient):
    def __init__(self):
        super().__init__("editor", "1")
        self.published, self.messages, self._version = defaultdict(asyncio.Queue), [], 0

        @self.feature(types.TEXT_DOCUMENT_PUBLISH_DIAGNOSTICS)
        def published(params):
            self.published[params.uri].put_nowait(params)

        @self.feature(types.WINDOW_SHOW_MESSAGE)
        def shown(params):
            self.messages.append(params.message)

    def open(self, uri, text):
        item = types.TextDocumentItem(uri, "python", 0, text)
        self.text_document_did_open(types.DidOpenTextDocumentParams(item))

    def close(self, uri):
        closed = types.DidCloseTextDocumentParams(types.TextDocumentIdentifier(uri))
        self.text_document_did_close(closed)

    def next_version(self, uri):
        self._version += 1
        return types.VersionedTextDocumentIdentifier(self._version, uri)

    def change(self, uri, start, end, text):
        changes = [change(start, end, text)]
        self.text_document_did_change(
            types.DidChangeTextDocumentParams(self.next_version(uri), changes)
        )

    async def diagnostics(self, uri):
        return list((await asyncio.wait_for(self.published[uri].get(), 60)).diagnostics)

    async def hints(self, uri, shown=EVERYTHING):
        params = types.InlayHintParams(types.TextDocumentIdentifier(uri), shown)
        return await self.text_document_inlay_hint_async(params)

    async def ask(self, method, uri, line, character, **more):
        kind = types.METHOD_TO_TYPES[method][2]
        place = {"position": types.Position(line, character)}
        if method == types.TEXT_DOCUMENT_CODE_ACTION:
            place = {"range": types.Range(*[place["position"]] * 2)}
        params = kind(text_document=types.TextDocumentIdentifier(uri), **place, **more)
        return await self.protocol.send_request_async(method, params)


def change(start, end, text):
    place = types.Range(types.Position(*start), types.Position(*end))
    return types.TextDocumentContentChangePartial(place, text)


@asynccontextmanager
async def started(**capabilities):
    editor = Editor()
    await editor.start_io(*COMMAND, env=ENVIRONMENT)
    params = types.InitializeParams(types.ClientCapabilities(**capabilities))
    editor.capabilities = (await editor.initialize_async(params)).capabilities
    editor.initialized(types.InitializedParams())
    try:
        yield editor
    finally:
        await editor.shutdown_async(None)
        editor.exit(None)
        await editor.stop()
    assert editor.messages == []
