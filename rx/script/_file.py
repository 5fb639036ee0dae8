"""Parsing a whole text: its imports, constants and definitions."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

from rx.ir._errors import Error, ScriptError, as_text
from rx.script._evaluator import Deferred, Hidden
from rx.script._module import parse_definition
from rx.script._parser import Parser
from rx.script._reading import Reading
from rx.script._source import Source
from rx.script._text import Namespace, default_names

_NOT_IMPORTED = Hidden(
    "is imported, but text is not executed",
    "use `math` or `R`, or give it to `from_source` in `extra_vars`",
)
_CHANGING_METHODS = "append clear extend insert pop remove reverse setdefault sort update".split()


def read_text(
    text: str, filename: str, extra_vars: Mapping[str, Any], check: bool, values: Any = None
) -> Reading:
    try:
        source = Source(as_text(text, "a script"), filename)
    except ScriptError as error:
        return Reading(filename, {}, [error], [], {}, set())
    return FileParser(source, extra_vars, check).parse()


class FileParser(Parser):
    """Reads the definitions and constants of a file, and passes over the code that uses them."""

    def __init__(self, source: Source, extra_vars: Mapping[str, Any], check: bool) -> None:
        self._language = default_names()
        self._names = {**self._language, **extra_vars}
        super().__init__(source, self._names, set(map(id, extra_vars.values())))
        self._extra_vars = extra_vars
        self._check = check
        self._results: dict[str, Any] = {}
        self._symbols: dict[str, str] = {}

    def parse(self) -> Reading:
        errors = []
        with self.activated():  # So that all its parsers share one budget.
            for statement in self.source.statements:
                try:
                    self._statement(statement)
                except Error as error:
                    errors.append(error.at(self.source.span(statement)))
                    break
        return Reading(self.source.name.name, self._results, errors, [], self._symbols, set())

    def _statement(self, node: ast.stmt) -> None:
        if isinstance(node, (ast.Import, ast.ImportFrom)):
            self._import(node)
        elif isinstance(node, (ast.FunctionDef, ast.ClassDef)):
            self._definition(node)
        else:
            is_constant = isinstance(node, (ast.Assign, ast.AnnAssign, ast.AugAssign))
            for name in _changed_names(node, in_place_only=is_constant):
                if type(self._names.get(name)) is Deferred:  # Its old value would be wrong.
                    reason = f"is changed on line {node.lineno}, which text does not execute"
                    self._names[name] = Hidden(reason, "give it its value in one assignment")
            if is_constant:
                self._constant(node)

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

    def _constant(self, node: Any) -> None:
        """Keep an assignment to evaluate if a function uses it, with the names as they are now."""
        used = {part.id for part in ast.walk(node) if isinstance(part, ast.Name)}
        names = {name: self._names[name] for name in used if name in self._names}
        reader = Parser(self.source, names, self.supplied)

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
            self._results[node.name] = self._names[node.name]
            self._symbols[node.name] = options.get("name") or node.name

    def _is_foreign(self, decorator: ast.expr) -> bool:
        """Whether a decorator comes from an import, as pytest's do."""
        while isinstance(decorator, (ast.Call, ast.Attribute)):
            decorator = decorator.func if isinstance(decorator, ast.Call) else decorator.value
        return isinstance(decorator, ast.Name) and self._names.get(decorator.id) is _NOT_IMPORTED


def _changed_names(statement: ast.stmt, in_place_only: bool) -> Iterator[str]:
    for node in ast.walk(statement):
        is_store = isinstance(getattr(node, "ctx", None), (ast.Store, ast.Del))
        if isinstance(node, ast.Name):
            if is_store and not in_place_only:
                yield node.id
        elif is_store or (isinstance(node, ast.Attribute) and node.attr in _CHANGING_METHODS):
            while isinstance(node, (ast.Attribute, ast.Subscript)):
                node = node.value
            if isinstance(node, ast.Name):
                yield node.id
