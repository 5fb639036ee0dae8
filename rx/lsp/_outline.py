"""The definitions, the functions in them, and their variables."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from typing import Any

from rx.lsp._file import Definition
from rx.lsp._hints import Bound, described
from rx.lsp._lines import Lines
from rx.lsp._results import Range, Symbol
from rx.lsp._scopes import SCOPES, own_parts

_KINDS: dict[str, Any] = {"ir_module": "module", "prim_func": "kernel", "macro": "macro"}


def outline(definition: Definition, bound: Bound, lines: Lines) -> Symbol:
    known: dict[int, str] = {}

    def variables(statement: Any, parts: list[Any]) -> Iterator[Symbol]:
        for part in parts:
            if isinstance(part, (ast.Tuple, ast.List)):
                yield from variables(statement, part.elts)
            elif isinstance(part, ast.Name):
                name = lines.range(part)
                if infos := bound.get(name.start):
                    detail = described(infos, known)
                    yield Symbol(part.id, "variable", detail, lines.range(statement), name)

    def symbol(node: Any) -> Symbol:
        children: list[Symbol] = []
        for site in definition.scopes[node].sites:
            if isinstance(site.node, SCOPES):
                children.append(symbol(site.node))
            elif isinstance(site.node, (ast.Assign, ast.AnnAssign)):
                children += variables(site.node, own_parts(site.node))
        whole, params = lines.range(node), getattr(getattr(node, "args", None), "args", None)
        start = lines.range(node.decorator_list[0]).start if node.decorator_list else whole.start
        return Symbol(
            node.name,
            _KINDS.get(definition.kind_of(node), "function"),
            "" if params is None else f"({', '.join(param.arg for param in params)})",
            Range(start, whole.end),
            lines.name_of(node),
            tuple(children),
        )

    return symbol(definition.node)
