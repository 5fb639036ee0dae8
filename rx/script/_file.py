"""Parsing a whole text, to what importing it would define.

Top-level statements wait until a definition needs one of the text's own names, and then the parser
runs them. One that it cannot run is passed over, and what that could have changed is refused.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator, Mapping
from copy import copy
from typing import Any

from rx.ir import Error, ScriptError, as_text, fewer_rescans, post_order
from rx.printer import mended
from rx.script._calls import Routine
from rx.script._frame import FAILED, Frame, Hidden, Indirect, Role
from rx.script._log import Log, Reading
from rx.script._module import name_of, parse_definition
from rx.script._names import ANY_NAME, assigned_by, read_by
from rx.script._parser import Parser
from rx.script._pieces import statements_in
from rx.script._source import Lookup, Source
from rx.script._text import default_names, imported
from rx.script._values import CONTAINERS, is_array

_NOT_IMPORTED = Hidden(
    "is imported, but text is not executed",
    "use `math` or `R`, or give it to `from_source` in `extra_vars`",
)

# The built-ins that `from numpy import *` and its kin give another meaning.
_OFTEN_REPLACED = set("abs all any bool divmod max min pow round sum".split())
_REACHING_ANY_NAME = {"eval", "exec", "globals", "locals", "vars"}
_NAMESPACES = ("__dict__", "__globals__", "f_globals", "f_locals")


def read_text(
    text: str, filename: str, extra_vars: Mapping[str, Any], check: bool, values: Any = None
) -> Reading:
    log = Log(values)
    reading = Reading(filename, {}, [], [] if values is None else values, {}, set())
    try:
        with fewer_rescans(as_text(text, "a script")):
            source = Source(mended(text), filename)
            FileParser(source, extra_vars, check, log, reading).parse()
            source.statements.clear()  # The parser is a cycle, which would keep the tree alive.
    except ScriptError as error:  # The text is no Python, or is past a limit.
        log.errors.append(error)
    return reading._replace(errors=log.in_order())


class Unread(Indirect):
    """A name whose value is unknown because of a statement, which using the value may run."""

    def __init__(self, statement: ast.stmt, error: Error) -> None:
        self.statement, self.error = statement, error

    def read(self, name: str) -> Any:
        raise copy(self.error)  # Each use may add its own place.


class FileParser(Parser):
    def __init__(
        self, source: Source, extra_vars: Mapping[str, Any], check: bool, log: Log, reading: Reading
    ) -> None:
        self._language = default_names()
        self.names = {**self._language, "__name__": "script", **extra_vars}
        # These statements have their own budget, and a mistake in one matters only to its users.
        supplied = set(map(id, extra_vars.values()))
        frame = Frame(source, Lookup(self.global_value), supplied, Role.MACRO)
        super().__init__(frame, Log(log.values))
        self._extra_vars, self._check, self._errors, self._reading = extra_vars, check, log, reading
        self._waiting: list[ast.stmt] = []
        self._own = set(extra_vars)  # The names that a statement of the text might affect.
        self._is_running = False

    def parse(self) -> None:
        for node in self.frame.source.statements:
            self._take(node)
        definitions = self._reading.definitions
        if any(definitions.keys() & {*assigned_by(s), *changed_by(s)} for s in self._waiting):
            self._catch_up()
        for name in [name for name, value in definitions.items() if self.names[name] is not value]:
            statements = reversed(self.frame.source.statements)
            place = getattr(self.names[name], "statement", None)
            place = place or next(s for s in statements if name in assigned_by(s))
            message = f"this replaces or changes `{name}`, so the text and its import would differ"
            remedy = 'use another name, or move this under `if __name__ == "__main__":`'
            self._errors.report(ScriptError(message, remedy, self.span(place)))

    def _take(self, node: ast.stmt) -> None:
        if isinstance(node, (ast.Import, ast.ImportFrom)) and node.names[0].name != ANY_NAME:
            if not self._own.isdisjoint(assigned_by(node)):
                self._catch_up()
            self._import(node)
        elif isinstance(node, (ast.FunctionDef, ast.ClassDef)) and self._is_decorated(node):
            self._define(node)
        elif isinstance(node, ast.If) and any(map(self._is_decorated, statements_in(node))):
            self._take_either(node)
        else:
            self._waiting.append(node)
            self._own.update(assigned_by(node), changed_by(node))
            self._own |= _OFTEN_REPLACED if ANY_NAME in self._own else set()

    def _take_either(self, node: ast.If) -> None:
        try:
            with self.activated():
                block = node.body if self.condition(node.test) is True else node.orelse
        except Error as error:
            self._catch_up()
            self._pass_over(node, error)
            return
        for statement in block:
            self._take(statement)

    def _import(self, node: ast.Import | ast.ImportFrom) -> None:
        for alias in node.names:
            name, value = imported(node, alias, self._language)
            if name not in self._extra_vars:
                self.names[name] = _NOT_IMPORTED if value is None else value

    # Definitions

    def _is_decorated(self, node: Any) -> bool:
        """Whether a decorator of a statement may be one of the language's."""

        def is_ours(decorator: Any) -> bool:
            while isinstance(decorator, (ast.Call, ast.Attribute)):
                decorator = decorator.func if isinstance(decorator, ast.Call) else decorator.value
            value = self.frame.outer.get(getattr(decorator, "id", ""))
            return not (isinstance(value, (Hidden, Routine)) or value is staticmethod)

        return any(map(is_ours, getattr(node, "decorator_list", ())))

    def _define(self, node: ast.FunctionDef | ast.ClassDef) -> None:
        if node.name in self._own:
            self._catch_up()
        value = FAILED
        try:
            with self.activated():
                kind, options = self.decorator_of(node)
                if isinstance(node, ast.ClassDef) != (kind == "ir_module"):
                    raise ScriptError(
                        "`@I.ir_module` is for a class, and the other decorators for functions"
                    )
                if kind == "macro":
                    value = self.define(node, kind, options)  # type: ignore[arg-type]
        except Error as error:
            self._errors.report(error.at(self.span(node)))
        else:
            if kind != "macro":
                options = options if self._check else options | {"check_well_formed": False}
                value = parse_definition(self.frame, self._errors, node, kind, options)
                self._reading.symbols[node.name] = name_of(node, options)
        self._reading.definitions.pop(node.name, None)
        if not isinstance(value, (Indirect, Routine)):
            self._reading.definitions[node.name] = value
        self.names[node.name] = value
        self._own.add(node.name)

    # Other statements

    def global_value(self, name: str) -> Any:
        if self._waiting and name in self._own:
            self._catch_up()
        if name in self._reading.definitions and not self._is_running:
            self._reading.used.add(name)
        return self.names[name]

    def _catch_up(self) -> None:
        waiting, self._waiting = self._waiting, []
        was_running, self._is_running = self._is_running, True
        for statement in waiting:
            try:
                with self.activated():
                    self.visit(statement)
            except Error as error:
                self._pass_over(statement, error)
        self._is_running = was_running

    def _pass_over(self, statement: ast.stmt, error: Error) -> None:
        names = at_risk(statement, self.names)
        if ANY_NAME in names and not _is_import_of_language(statement):
            names |= self._own - self._reading.definitions.keys()
            names |= _OFTEN_REPLACED if getattr(statement, "module", "") != "math" else {"pow"}
        inner = [statement, *statements_in(statement)]
        imports = (part for part in inner if isinstance(part, (ast.Import, ast.ImportFrom)))
        imported = {name for part in imports for name in assigned_by(part)}
        is_constant = isinstance(statement, (ast.Assign, ast.AnnAssign, ast.AugAssign))
        for name in names - (imported & self._language.keys()):
            refusal = ScriptError(
                f"line {statement.lineno} could change `{name}`, but text does not execute it",
                "give it its value in one assignment, as a number or a tuple",
            )
            is_own_failure = is_constant and name in assigned_by(statement)
            self.names[name] = Unread(statement, error if is_own_failure else refusal)

    def set_name(self, target: ast.Name, value: Any) -> None:
        if self.frame.parent is None:
            self.budget.keep(value)
            self.names[target.id] = self.recorded(target, value)
        else:
            super().set_name(target, value)

    def visit_Expr(self, node: ast.Expr) -> None:
        call = node.value
        is_print = isinstance(call, ast.Call) and getattr(call.func, "id", "") == "print"
        if is_print and "print" not in self._own:  # It changes nothing.
            self.items([*call.args, *(keyword.value for keyword in call.keywords)])  # type: ignore[attr-defined]
        else:
            super().visit_Expr(node)


def _is_import_of_language(statement: ast.stmt) -> bool:
    package = (getattr(statement, "module", None) or "").partition(".")[0]
    return isinstance(statement, ast.ImportFrom) and package in ("rx", "script", "tvm", "typing")


# What a statement could change, if the parser has to pass over it


def changed_by(node: ast.AST) -> set[str]:
    """The names that some code may assign from afar, or whose attributes it may assign."""
    names: set[str] = set()
    for part in ast.walk(node):
        if isinstance(part, ast.Global):
            names.update(part.names)
        elif isinstance(part, ast.Name) and part.id in _REACHING_ANY_NAME:
            names.add(ANY_NAME)
        elif isinstance(part, ast.Attribute):
            if part.attr in _NAMESPACES or (part.attr == "modules" and "sys" in read_by(part)):
                names.add(ANY_NAME)
            elif not isinstance(part.ctx, ast.Load) or part.attr.startswith("update"):
                names.update(_root(part))
        elif isinstance(part, ast.Subscript) and not isinstance(part.ctx, ast.Load):
            names.update(_root(part))
        elif isinstance(part, ast.Call) and getattr(part.func, "id", "") in ("setattr", "delattr"):
            names.update(name for arg in part.args[:1] for name in _root(arg))
    return names


def _root(node: ast.expr) -> Iterator[str]:
    while isinstance(node, (ast.Attribute, ast.Subscript)):
        node = node.value
    if isinstance(node, ast.Name):
        yield node.id


def at_risk(statement: ast.stmt, names: Mapping[str, Any]) -> set[str]:
    """The names whose values a statement could change, itself or through what it calls."""
    changed, objects = set(assigned_by(statement)), set()
    pending, seen = _executed(statement), set()
    while pending:
        node = pending.pop()
        if node not in seen:
            seen.add(node)
            changed |= changed_by(node)
            for value in (part for name in read_by(node) for part in _held(names.get(name))):
                if isinstance(value, (Routine, Unread)):
                    pending.append(value.node if isinstance(value, Routine) else value.statement)
                elif _can_change(value):
                    objects.add(id(value))
    sharing = (name for name in names if any(id(part) in objects for part in _held(names[name])))
    return changed.union(sharing) if objects else changed


def _executed(statement: Any) -> list[ast.AST]:
    """The parts of a statement that run at once. A decorator may call what it is given."""
    if getattr(statement, "decorator_list", True):
        return [statement]
    if isinstance(statement, ast.ClassDef):
        return [*statement.bases, *(part for inner in statement.body for part in _executed(inner))]
    return [statement.args]


def _can_change(value: Any) -> bool:
    return isinstance(value, (list, dict, set, Iterator)) or is_array(value)


def _held(root: Any) -> Iterator[Any]:
    """A value, and all that can be reached through it."""

    def parts(value: Any) -> Any:
        if isinstance(value, Routine):
            return value.captured()
        if isinstance(value, CONTAINERS):
            return value.values() if isinstance(value, dict) else value
        return [value.__self__] if isinstance(getattr(value, "__self__", None), CONTAINERS) else ()

    return post_order(root, parts)
