"""The definitions in a Python file, and what is known of the names that they read.

A name is known if every statement that may have bound it gives it the same value, which the parser
can compute and which nothing else in the file could change. Any other name is `FAILED`.
"""

from __future__ import annotations

import ast
import builtins
import re
from collections.abc import Iterator, Mapping
from functools import cache, cached_property
from typing import Any

from rx.ir import IRModule, post_order
from rx.lsp._repair import UNKNOWN
from rx.lsp._scopes import ANY_NAME, SCOPES, Scope, Site
from rx.script import FAILED, Findings, Inspector, Source, importable_names, imported

MOST_STEPS = 20_000  # of unrolled loops and calls in one text, which is read after each key

_language = cache(importable_names)
_ASSUMED = ("I", "R", "T", "tvm")  # A printed script has its imports as comments.
_CHANGEABLE = (list, dict, set, Iterator, IRModule)
_READING_METHODS = ("copy", "count", "get", "index", "items", "keys", "script", "show", "values")
_READING_FUNCTIONS = ("enumerate", "len", "list", "print", "sorted", "sum", "tuple", "zip")
_DYNAMIC_NAMES = re.compile(r"(?<![.\w])(exec|globals)\(")


class Definition:
    """A function, kernel, macro or module that stands in plain Python."""

    def __init__(self, file: File, site: Site, decorator: ast.expr, kind: str) -> None:
        self.node, self.site, self.decorator, self.kind = site.node, site, decorator, kind
        self.names, self._source = Names(file, site.scope, site), file.source
        self._inspector = file.inspector

    def holds(self, line: int) -> bool:
        """Whether a line, counted from 0, is one of its own."""
        return bool(self.node.decorator_list[0].lineno <= line + 1 <= self.node.end_lineno)

    def _read(self, inspector: Inspector, is_detailed: bool) -> Findings:
        if self.kind == "macro":  # It is read where it is called.
            return Findings(FAILED, [], [], [])
        return inspector.read(self.node, self.decorator, self.kind, self.names, is_detailed)

    @cached_property
    def findings(self) -> Findings:
        return self._read(self._inspector, is_detailed=False)

    @cached_property
    def details(self) -> Findings:
        """With the value of every expression, which only hovering needs."""
        return self._read(Inspector(self._source, MOST_STEPS), is_detailed=True)


class Names(Mapping[str, Any]):
    """What a statement of a scope sees; or without one, what a function defined there sees."""

    def __init__(self, file: File, scope: Scope, reader: Site | None) -> None:
        self._file, self._scope, self._reader = file, scope, reader
        self._known: dict[str, Any] = {}

    def __getitem__(self, name: str) -> Any:
        if name not in self._known:
            self._known[name] = self._file.value_of(name, self.bindings(name))
        return self._known[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._known)

    def __len__(self) -> int:
        return len(self._known)

    def bindings(self, name: str) -> list[Site] | None:
        """The statements that may have bound a name. None if no scope around has it."""
        scope, reader = self._scope, self._reader
        while True:
            is_visible = not scope.is_class or (scope is self._scope and reader is not None)
            if is_visible and name in scope.bindings:
                sites = scope.reaching(name, reader)
                if sites or not scope.is_class:
                    return sites
            if scope.site is None:
                return None
            # A class's body runs at once, and a function's at any later time.
            scope, reader = scope.site.scope, scope.site if scope.is_class and reader else None


class File:
    def __init__(self, source: Source) -> None:
        self.source, self.inspector = source, Inspector(source, MOST_STEPS)
        self.top = Scope(source.statements)
        self._values: dict[tuple[ast.AST, str], Any] = {}
        self._definitions: dict[ast.AST, Definition | None] = {}
        self._scopes = [self.top]
        for scope in self._scopes:
            for site in scope.sites:
                if isinstance(site.node, SCOPES) and not self._definition(site):
                    self._scopes.append(Scope(site.node.body, site))
        self._values.clear()  # They were found before all the scopes were.
        self.__dict__.pop("_rebound", None)
        found = filter(None, self._definitions.values())
        self.definitions = sorted(found, key=lambda definition: definition.node.lineno)

    def _definition(self, site: Site) -> Definition | None:
        node, around = site.node, site.scope.site
        if node not in self._definitions:
            self._definitions[node] = None
            # A decorator of its class that is not known might be what reads it.
            is_alone = not (site.scope.is_class and around and around.node.decorator_list)
            for decorator in node.decorator_list:
                kind = self._kind(getattr(decorator, "func", decorator), site)
                if isinstance(node, ast.ClassDef):
                    fits = kind == "ir_module"
                else:
                    fits = is_alone and kind in ("function", "prim_func", "macro")
                if fits and not isinstance(node, ast.AsyncFunctionDef):
                    self._definitions[node] = Definition(self, site, decorator, kind)
        return self._definitions[node]

    def _kind(self, decorator: ast.expr, site: Site) -> str:
        value = self.inspector.value(decorator, Names(self, site.scope, site))
        is_rewriter = getattr(value, "__module__", "") == "rx.script._rewriter"
        return "ir_module" if is_rewriter else getattr(value, "_defines", "")

    def value_of(self, name: str, sites: list[Site] | None) -> Any:
        """The value of a name that some statements may have bound. KeyError if it has none."""
        if name in self._rebound:
            return FAILED
        if sites is None:
            return self._unbound(name)
        values = [self._bound(name, site) for site in sites] or [FAILED]
        if any(value is not values[0] for value in values):
            return FAILED
        if isinstance(sites and sites[0].node, (ast.Import, ast.ImportFrom)):
            return values[0]
        stars = [star.order for star in self._foreign_stars if star.scope is self.top]
        is_replaced = stars and any(s.scope is self.top and s.order < stars[-1] for s in sites)
        may_change = any(isinstance(part, _CHANGEABLE) for part in _parts(values[0]))
        return FAILED if is_replaced or (may_change and name in self._touched) else values[0]

    def _unbound(self, name: str) -> Any:
        is_builtin, is_open = hasattr(builtins, name), ANY_NAME in self.top.bindings
        if name in _ASSUMED or (name in _language() and not (is_builtin and self._foreign_stars)):
            return _language()[name]
        if is_builtin or is_open or name.startswith("__") or name == UNKNOWN or self._is_dynamic:
            return FAILED
        raise KeyError(name)

    def _bound(self, name: str, site: Site) -> Any:
        key = site.node, name
        if key not in self._values:
            self._values[key] = FAILED  # In a loop, it may depend on itself.
            self._values[key] = self._computed(name, site)
        return self._values[key]

    def _computed(self, name: str, site: Site) -> Any:
        node, later = site.node, Names(self, site.scope, None)
        if isinstance(node, (ast.Import, ast.ImportFrom)) and not getattr(node, "level", 0):
            value = dict(imported(node, alias, _language()) for alias in node.names)[name]
            return FAILED if value is None else value
        if isinstance(node, (ast.Assign, ast.AnnAssign)) and node.value is not None:
            targets = getattr(node, "targets", None) or [node.target]  # type: ignore[union-attr]
            if any(isinstance(part, ast.Subscript) for t in targets for part in ast.walk(t)):
                return FAILED
            is_late = any(isinstance(part, ast.Lambda) for part in ast.walk(node.value))
            names = later if is_late else Names(self, site.scope, site)
            return self.inspector.assigned(name, node, names)
        if not isinstance(node, SCOPES) or node.name != name:
            return FAILED
        definition = self._definition(site)
        if definition and definition.kind != "macro":
            is_rewriter = ast.unparse(definition.decorator).endswith("rewriter")
            return FAILED if is_rewriter or node.decorator_list[1:] else definition.findings.value
        return self.inspector.routine(node, later) if type(node) is ast.FunctionDef else FAILED

    @cached_property
    def _rebound(self) -> set[str]:
        """The names that a function assigns from afar."""
        nodes = (site.node for scope in self._scopes for site in scope.sites)
        return {
            name for n in nodes if isinstance(n, (ast.Global, ast.Nonlocal)) for name in n.names
        }

    @cached_property
    def _foreign_stars(self) -> list[Site]:
        stars = self.top.bindings.get(ANY_NAME, [])
        return [s for s in stars if not re.match(r"(rx\.|tvm\.)?script\b", s.node.module or "")]

    @cached_property
    def _is_dynamic(self) -> bool:
        return any(map(_DYNAMIC_NAMES.search, self.source.name.lines))

    @cached_property
    def _touched(self) -> set[str]:
        """The names whose lists and dicts the file may change, or hand to code that might."""
        found = set()
        pending: list[tuple[ast.AST, bool, bool]] = [
            (n, False, False) for n in self.source.statements
        ]
        while pending:
            node, is_script, is_safe = pending.pop()
            if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load) and not is_safe:
                found.add(node.id)
            if isinstance(node, ast.AugAssign):
                found.add(getattr(node.target, "id", ""))
            is_script = is_script or bool(self._definitions.get(node))
            for part in ast.iter_child_nodes(node):
                pending.append((part, is_script, _only_reads(node, part, is_script, is_safe)))
        return found


def _only_reads(parent: Any, part: ast.AST, is_script: bool, is_safe: bool) -> bool:
    """Whether a node leaves the value of one of its parts as it is. `is_safe` is its own answer."""
    if isinstance(parent, ast.Subscript) and part is parent.value:
        return isinstance(parent.ctx, ast.Load) and is_safe
    if isinstance(parent, ast.Attribute):
        return parent.attr in _READING_METHODS
    if isinstance(parent, ast.Call) and getattr(parent.func, "id", "") in _READING_FUNCTIONS:
        return True
    readers = ast.BinOp, ast.Compare, ast.FormattedValue, ast.Starred, ast.Subscript
    return is_script or isinstance(parent, readers)


def _parts(root: Any) -> Iterator[Any]:
    return post_order(root, lambda value: value if isinstance(value, tuple) else ())
