"""`rx lsp`, through a real client."""

import asyncio
import subprocess
from functools import wraps
from random import Random

import pytest

types = pytest.importorskip("lsprotocol.types")
pytest.importorskip("pygls")

from pygls.exceptions import JsonRpcException  # noqa: E402
from support.editing import function  # noqa: E402
from support.lsp_client import COMMAND, ENVIRONMENT, change, started  # noqa: E402

from rx.lsp._workspace import Units  # noqa: E402

URI = "file:///a%20b/model.py"
TEXT = function('s = R.str("😀é"); y = R.nn.rellu(x)\nz = R.exp(y)\nreturn z')
RESOLVING = types.TextDocumentClientCapabilities(
    code_action=types.CodeActionClientCapabilities(
        resolve_support=types.ClientCodeActionResolveOptions(["edit"])
    )
)


def in_a_loop(test):
    return wraps(test)(
        lambda *args, **keywords: asyncio.run(asyncio.wait_for(test(*args, **keywords), 120))
    )


def start_of(place):
    return place.start.line, place.start.character


def apply(editor, edit):
    for uri, edits in edit.changes.items():
        for one in sorted(edits, key=lambda one: start_of(one.range), reverse=True):
            end = one.range.end.line, one.range.end.character
            editor.change(uri, start_of(one.range), end, one.new_text)


@pytest.mark.parametrize(
    ("encoding", "extra", "features"), [(None, 1, RESOLVING), ("utf-8", 4, None)]
)
@in_a_loop
async def test_a_session(encoding, extra, features):
    general = types.GeneralClientCapabilities(position_encodings=encoding and [encoding])
    async with started(general=general, text_document=features) as editor:
        y = 2, TEXT.split("\n")[2].index("y =") + extra
        editor.open(URI, TEXT.replace("\n", "\r\n"))
        (error,) = await editor.diagnostics(URI)
        assert start_of(error.range) == (2, y[1] + 4)
        assert error.message.endswith("\nhelp: did you mean `R.nn.relu`?")

        only = types.CodeActionContext([error], only=["quickfix"])
        (fix,) = await editor.ask(types.TEXT_DOCUMENT_CODE_ACTION, URI, 2, 0, context=only)
        apply(editor, fix.edit)
        assert await editor.diagnostics(URI) == []
        hints = [(h.position.line, h.position.character, h.label) for h in await editor.hints(URI)]
        assert hints[1:] == [(2, y[1] + 1, ": (n, 4) float32"), (3, 5, ": (n, 4) float32")]
        assert len(await editor.hints(URI, change((3, 0), (4, 0), "").range)) == 1

        hover = await editor.ask(types.TEXT_DOCUMENT_HOVER, URI, *y)
        assert ("y: R.Tensor((n, 4)" in hover.contents.value, start_of(hover.range)) == (True, y)
        (target,) = await editor.ask(types.TEXT_DOCUMENT_DEFINITION, URI, 3, 14)
        assert (target.uri, start_of(target.range)) == (URI, y)
        context = types.ReferenceContext(include_declaration=True)
        uses = await editor.ask(types.TEXT_DOCUMENT_REFERENCES, URI, *y, context=context)
        assert [start_of(use.range) for use in uses] == [y, (3, 14)]

        assert await editor.ask(types.TEXT_DOCUMENT_PREPARE_RENAME, URI, 3, 8) is None
        assert start_of(await editor.ask(types.TEXT_DOCUMENT_PREPARE_RENAME, URI, *y)) == y
        with pytest.raises(JsonRpcException, match="`z` is in use already"):
            await editor.ask(types.TEXT_DOCUMENT_RENAME, URI, *y, new_name="z")
        apply(editor, await editor.ask(types.TEXT_DOCUMENT_RENAME, URI, *y, new_name="hidden"))
        params = types.DocumentSymbolParams(types.TextDocumentIdentifier(URI))
        (symbol,) = await editor.text_document_document_symbol_async(params)
        assert [child.name for child in symbol.children] == ["s", "hidden", "z"]

        editor.change(URI, (3, 0), (3, 0), "    w = R.add(x,\r\n")
        assert [hint.position.line for hint in await editor.hints(URI)] == [2, 2, 4]
        editor.change(URI, (3, 0), (4, 0), "")

        context = types.CodeActionContext([])
        (action,) = await editor.ask(types.TEXT_DOCUMENT_CODE_ACTION, URI, 3, 0, context=context)
        assert (action.edit is None) == bool(features)
        apply(editor, action.edit or (await editor.code_action_resolve_async(action)).edit)
        assert [hint.label for hint in await editor.hints(URI)] == [": object"]

        editor.close(URI)
        assert await editor.hints(URI) is None


@in_a_loop
async def test_a_notebook():
    sources = {
        "cell:1": "%pip install rx\nWIDTH = 4",
        "cell:2": "Some *prose* (",
        "cell:3": function("y = x + R.zeros((4,), 'float32')\nreturn y", "x: R.Tensor((WIDTH,), 'float32')"),
    }  # fmt: skip
    kinds = types.NotebookCellKind
    cells = [types.NotebookCell(kinds.Markup if "*" in s else kinds.Code, uri) for uri, s in sources.items()]  # fmt: skip
    texts = [types.TextDocumentItem(uri, "python", 0, source) for uri, source in sources.items()]

    def changed(**changes):
        event = types.NotebookDocumentChangeEvent(
            cells=types.NotebookDocumentCellChanges(**changes)
        )
        notebook = types.VersionedNotebookDocumentIdentifier(1, "file:///a.ipynb")
        editor.notebook_document_did_change(types.DidChangeNotebookDocumentParams(notebook, event))

    async with started(notebook_document=types.NotebookDocumentClientCapabilities(
        types.NotebookDocumentSyncClientCapabilities()
    )) as editor:  # fmt: skip
        assert editor.capabilities.notebook_document_sync
        notebook = types.NotebookDocument("file:///a.ipynb", "jupyter-notebook", 0, cells)
        editor.notebook_document_did_open(types.DidOpenNotebookDocumentParams(notebook, texts))
        assert await editor.diagnostics("cell:3") == []
        (hint,) = await editor.hints("cell:3")
        assert (hint.position.line, hint.label) == (2, ": (4,) float32")
        assert not await editor.hints("cell:1")
        (target,) = await editor.ask(types.TEXT_DOCUMENT_DEFINITION, "cell:3", 1, 20)
        assert (target.uri, start_of(target.range)) == ("cell:1", (1, 0))

        edit = [change((1, 8), (1, 9), "5")]
        changed(
            text_content=[
                types.NotebookDocumentCellContentChanges(editor.next_version("cell:1"), edit)
            ]
        )
        (error,) = await editor.diagnostics("cell:3")
        assert start_of(error.range) == (2, 8)

        gone = [types.TextDocumentIdentifier("cell:1")]
        removal = types.NotebookCellArrayChange(0, 1)
        changed(structure=types.NotebookDocumentCellChangeStructure(removal, did_close=gone))
        (error,) = await editor.diagnostics("cell:3")
        assert error.message.startswith("`WIDTH` is not defined")


@pytest.mark.parametrize(("encoding", "codec", "unit"), [("utf-8", "utf-8", 1), ("utf-16", "utf-16-le", 2), ("utf-32", "utf-32-le", 4)])  # fmt: skip
def test_changes_land_where_the_editor_made_them(encoding, codec, unit):
    random, units, parts = Random(0), Units(encoding), []
    units.put_text_document(types.TextDocumentItem(URI, "python", 0, ""))

    def position(count):
        *lines, last = "".join(parts[:count]).replace("\r\n", "\n").split("\n")
        return len(lines), len(last.encode(codec)) // unit

    for version in range(300):
        start = random.randint(0, len(parts))
        stop = min(start + random.randrange(3), len(parts))
        new = random.choices(
            ["a", "é", "数", "😀", "\n", "\r\n", "\f", "\u2028"], k=random.randrange(4)
        )
        edit = change(position(start), position(stop), "".join(new))
        units.update_text_document(types.VersionedTextDocumentIdentifier(version, URI), edit)
        parts[start:stop] = new
        assert units.get_text_document(URI).source == "".join(parts)


def test_a_long_message_is_refused_before_it_is_sent():
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([*COMMAND, "--stdio"], env=ENVIRONMENT, **pipes) as server:
        server.stdin.write(b"Content-Length: 1000000000\r\n\r\n")
        server.stdin.flush()
        assert server.wait(60) == 1
        assert b"a message may have 67,108,864 bytes" in server.stderr.read()
