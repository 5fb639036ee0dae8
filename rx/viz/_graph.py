"""Dataflow graphs, laid out by Graphviz."""

from __future__ import annotations

import os
import sys
from pathlib import Path

from rx.analysis import Fold, extract_layer, function_in
from rx.core import Function
from rx.ir import ArgumentError, Error, IRModule, MissingExtraError, import_extra
from rx.storage import replacing
from rx.viz._dot import dot_source

__all__ = ["Graph", "graph"]

_SOURCE_FORMATS = ("dot", "gv")
_FORMATS = ("svg", "png", "pdf", *_SOURCE_FORMATS)


def graph(
    function_or_module: Function | IRModule,
    entry: str | None = None,
    *,
    layer: str | None = None,
    fold: Fold = True,
) -> Graph:
    """The dataflow graph of a function, or of a module's `entry`, `main` or only function.

    Given the module, it draws the inside of each fused group in a box.

    layer: The one layer to draw, such as "encoder.layer.0".
    fold: The layers to draw as single nodes: True for as many as it takes to fit a page, False
        for none, a depth, or their names.
    """
    module, function = function_in(function_or_module, entry)
    part = function if layer is None else extract_layer(function, layer)
    return Graph(dot_source(part, module, fold))


class Graph:
    """A picture that a notebook displays. `source` is its DOT text, which needs no Graphviz."""

    def __init__(self, source: str) -> None:
        self.source = source

    def svg(self) -> str:
        """The picture as an `<svg>` element."""
        document = self._render("svg").decode()
        return document[document.index("<svg") :]

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a .svg, .png, .pdf or .dot file."""
        kind = Path(path).suffix.lower().removeprefix(".")
        if kind not in _FORMATS:
            raise ArgumentError(f"cannot draw to {path}", "write a .svg, .png, .pdf or .dot file")
        data = self.source.encode() if kind in _SOURCE_FORMATS else self._render(kind)
        with replacing(path) as draft:
            draft.write_bytes(data)

    def _render(self, kind: str) -> bytes:
        if sys.platform == "emscripten":
            raise MissingExtraError("a browser cannot run Graphviz", "`.source` is the DOT text")
        graphviz = import_extra("graphviz", "viz")
        try:
            return bytes(graphviz.pipe("dot", kind, self.source.encode(), quiet=True))
        except graphviz.ExecutableNotFound:
            raise MissingExtraError(
                "this needs Graphviz's program `dot`: install `graphviz` with apt, brew or conda"
            ) from None
        except graphviz.CalledProcessError as error:
            raise Error(f"Graphviz failed: {error.stderr.decode(errors='replace')}") from None

    def _repr_mimebundle_(self, **_: object) -> dict[str, str]:
        try:
            return {"image/svg+xml": self.svg()}
        except MissingExtraError as error:
            return {"text/plain": str(error)}

    def __repr__(self) -> str:
        return "<rx.viz.Graph>"
