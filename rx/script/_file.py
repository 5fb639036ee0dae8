"""Parsing a whole text: its imports, constants and definitions."""

from __future__ import annotations

import ast
from collections.abc import Mapping
from functools import partial
from typing import Any

from rx.ir._errors import ScriptError
from rx.ir._module import IRModule
from rx.script._evaluator import Deferred, Hidden
from rx.script._module import parse_definition
from rx.script._parser import Parser
from rx.script._source import Source
from rx.script._text import Namespace, default_names

_NOT_IMPORTED = Hidden("is imported, but text is not executed", "pass it in `extra_vars`")


class FileParser(Parser):
    """Reads the definitions and constants of a file, and passes over the code that uses them."""

    def __init__(self, source: Source, extra_vars: Mapping[str, Any], check: bool) -> None:
        self._language = default_names()
        self._names = {**self._language, **extra_vars}
        super().__init__(source, self._names, set(map(id, extra_vars.values())))
        self._extra_vars = extra_vars
        self._check = check
        self._results: list[tuple[str, Any]] = []

    def parse(self) -> Any:
        for statement in self.source.statements:
            if isinstance(statement, (ast.Import, ast.ImportFrom)):
                self._import(statement)
            elif isinstance(statement, (ast.FunctionDef, ast.ClassDef)):
                self._definition(statement)
            elif isinstance(statement, (ast.Assign, ast.AnnAssign)):
                self._constant(statement)
        if not self._results:
            remedy = "decorate one with `@R.function`, `@T.prim_func` or `@I.ir_module`"
            raise ScriptError(f"{self.source.name.name} defines no function or module", remedy)
        modules = [result for _, result in self._results if isinstance(result, IRModule)]
        if modules or len(self._results) == 1:
            return modules[-1] if modules else self._results[0][1]
        return IRModule(dict(self._results))

    def _import(self, node: ast.Import | ast.ImportFrom) -> None:
        for alias in node.names:
            is_from = isinstance(node, ast.ImportFrom)
            path = f"{getattr(node, 'module', '')}.{alias.name}" if is_from else alias.name
            name = alias.asname or (alias.name if is_from else alias.name.partition(".")[0])
            first, *rest = (path if is_from or alias.asname else name).split(".")
            value = self._language.get(first, _NOT_IMPORTED)
            for part in rest:
                if part != "parser":  # `tvm.script.parser.relax` is `tvm.script.relax`.
                    value = vars(value).get(part) if isinstance(value, Namespace) else None
            if name not in self._extra_vars:
                self._names[name] = _NOT_IMPORTED if value is None else value

    def _constant(self, node: ast.Assign | ast.AnnAssign) -> None:
        """Keep an assignment to evaluate if a function uses it, with the names as they are now."""
        reader = Parser(self.source, dict(self._names), self.supplied)

        def value_of(name: str) -> Any:
            if not reader.scopes[0]:
                reader.visit(node)
            return reader.scopes[0][name]

        targets = node.targets if isinstance(node, ast.Assign) else [node.target]
        for part in (part for target in targets for part in ast.walk(target)):
            if isinstance(part, ast.Name) and isinstance(part.ctx, ast.Store) and node.value:
                self._names[part.id] = Deferred(partial(value_of, part.id))

    def _definition(self, node: ast.FunctionDef | ast.ClassDef) -> None:
        if any(self._is_foreign(decorator) for decorator in node.decorator_list):
            return
        kind, options = self.decorator_of(node)
        if isinstance(node, ast.ClassDef) != (kind == "ir_module"):
            if kind:
                message = "`@I.ir_module` is for a class, and the other decorators for functions"
                raise ScriptError(message, span=self.source.span(node))
        elif kind in ("", "macro"):
            self._names[node.name] = self.define(node, kind, options)  # type: ignore[arg-type]
        else:
            options = options if self._check else options | {"check_well_formed": False}
            self._names[node.name] = parse_definition(self, node, kind, options)
            self._results.append((options.get("name") or node.name, self._names[node.name]))

    def _is_foreign(self, decorator: ast.expr) -> bool:
        """Whether a decorator comes from an import, as pytest's do."""
        while isinstance(decorator, (ast.Call, ast.Attribute)):
            decorator = decorator.func if isinstance(decorator, ast.Call) else decorator.value
        return isinstance(decorator, ast.Name) and self._names.get(decorator.id) is _NOT_IMPORTED
