"""Dataflow graphs, laid out by Graphviz."""

from __future__ import annotations

import os
from pathlib import Path

from rx.core import Function
from rx.ir import ArgumentError, Error, IRModule, KindError, MissingExtraError, import_extra
from rx.storage import replacing
from rx.viz._dot import dot_source

__all__ = ["Graph", "graph"]

_SOURCE_FORMATS = ("dot", "gv")
_FORMATS = ("svg", "png", "pdf", *_SOURCE_FORMATS)


def graph(function_or_module: Function | IRModule, entry: str | None = None) -> Graph:
    """The dataflow graph of a function, or of a module's `entry`, `main` or only function.

    Given the module, it draws the inside of each fused group in a box.
    """
    module, function = IRModule(), function_or_module
    if isinstance(function_or_module, IRModule):
        module = function_or_module
        names = [name for name, member in module.by_name.items() if isinstance(member, Function)]
        function = module[entry or (names[0] if len(names) == 1 else "main")]
    elif entry is not None:
        raise ArgumentError(f"`entry` is {entry!r}, but there is no module to look in")
    if not isinstance(function, Function):
        raise KindError(f"a graph shows an `R.function`, not a {type(function).__name__}")
    return Graph(dot_source(function, module))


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
