"""The definitions in a Python file, and what is known of the names that they read.

A name is known if every statement that may have bound it gives it the same value, which the parser
can compute and which nothing else in the file could change. Any other name is `FAILED`.
"""

from __future__ import annotations

import ast
import builtins
import re
import sys
from collections.abc import Container, Iterator
from functools import cache, cached_property
from math import inf
from types import BuiltinMethodType
from typing import Any

from rx.ir import IRModule
from rx.lsp._repair import UNKNOWN
from rx.lsp._scopes import IMPORTS, SCOPES, Scope, Site, callee_name, targets
from rx.script import (
    ANY_NAME,
    FAILED,
    Findings,
    Inspector,
    Lookup,
    R,
    Routine,
    Source,
    first_line,
    importable_names,
    imported,
)

MOST_STEPS = 20_000  # of unrolled loops and calls in one text, which is read after each key
UNBOUND = object()

_language = cache(importable_names)
_ASSUMED = ("I", "R", "T", "tvm")  # A printed script has its imports as comments.
_DYNAMIC_NAMES = re.compile(
    r"""(?<![.\w])(exec\(("[^"\n]*"|'[^'\n]*'|[^,\n"'])*\)|globals\(\)|(locals|vars)\(\)(\[|\.update))"""
)
_ONCE = "enumerate", "filter", "iter", "map", "reversed", "zip"  # What they give can be read once.
_WITHOUT_OPERATORS = {*sys.stdlib_module_names, *"numpy onnx pytest rx script torch tvm".split()}
_CHANGEABLE = (list, dict, set, Iterator, IRModule)
_DEEPEST = 8
# The depth at which a method exposes its owner, or a built-in function its arguments.
_OF_METHODS = dict.fromkeys(("copy", "get", "items", "keys", "values"), 1.0)
_OF_METHODS |= dict.fromkeys(("count", "index", "script", "show"), inf)
_OF_BUILTINS = dict.fromkeys(("enumerate", "list", "reversed", "sorted", "tuple", "zip"), 1.0)
_OF_BUILTINS |= dict.fromkeys(("len", "print"), inf)


class Definition:
    """A function, kernel, macro or module that stands in plain Python."""

    def __init__(self, file: File, site: Site, decorator: ast.expr, kind: str) -> None:
        self.node, self.site, self.decorator, self.kind = site.node, site, decorator, kind
        self.names, self._file = Names(file, site.scope, site), file

    def holds(self, line: int) -> bool:
        """Whether a line, counted from 0, is one of its own."""
        return bool(first_line(self.node) <= line + 1 <= self.node.end_lineno)

    @property
    def is_rewriter(self) -> bool:
        return ast.unparse(self.decorator).endswith("rewriter")

    @cached_property
    def scopes(self) -> dict[ast.AST, Scope]:
        """Its own scope and all those inside it, by their statements."""
        found = [Scope(self.node.body, self.site)]
        for scope in found:
            found += [Scope(s.node.body, s) for s in scope.sites if isinstance(s.node, SCOPES)]
        return {scope.node: scope for scope in found}

    def value(self, node: ast.expr) -> Any:
        """The value of an expression just before it."""
        return self._file.inspector.value(node, self.names)

    def program_of(self, node: Any) -> Any:
        """What was made of its own statement or of a member's, if all could be read."""
        value = self.findings.value
        if node in self.node.body and isinstance(value, IRModule):
            return value.by_name.get(node.name)
        return value if node is self.node else None

    def kind_of(self, node: Any) -> str:
        """What the decorators make of one of its functions or classes: "" for a helper."""
        if node is self.node:
            return self.kind
        kinds = (self._file.kind(decorator, self.names) for decorator in node.decorator_list)
        return next(filter(None, kinds), "")

    def functions_around(self, line: int) -> list[Scope]:
        """The graph-level functions that hold a line, outermost first."""
        return [
            scope
            for node, scope in self.scopes.items()
            if first_line(node) <= line + 1 <= scope.node.end_lineno
            and self.kind_of(node) == "function"
        ]

    def dialect(self, line: int) -> str:
        """How `R` is spelled around a line."""
        for scope in self.functions_around(line):
            for decorator in scope.node.decorator_list:
                spelled = ast.unparse(getattr(decorator, "func", decorator))
                if spelled.endswith(".function"):
                    return spelled.removesuffix(".function")
        return "R"

    def read(self, node: Any, inspector: Inspector, is_detailed: bool = False) -> Findings:
        """Parse its node, or one that stands for a part of it."""
        if self.kind == "macro":  # It is read where it is called.
            return Findings(FAILED, [], [], [])
        return inspector.read(node, self.decorator, self.kind, self.names, is_detailed)

    @cached_property
    def findings(self) -> Findings:
        return self.read(self.node, self._file.inspector)

    @cached_property
    def details(self) -> Findings:
        """With the value of every expression, which only hovering needs."""
        return self.read(self.node, Inspector(self._file.source, MOST_STEPS), is_detailed=True)


class Names(Lookup):
    """What a statement of a scope sees; or without one, what a function defined there sees."""

    def __init__(self, file: File, scope: Scope, reader: Site | None) -> None:
        self._file, self._scope, self._reader = file, scope, reader
        self.asked: dict[str, Any] = {}

    def value(self, name: str) -> Any:
        """`FAILED` if it is unknown, and `UNBOUND` if there surely is none."""
        if name not in self.asked:
            self.asked[name] = self._file.value_of(name, self.bindings(name))
        return self.asked[name]

    def __missing__(self, name: str) -> Any:
        if (value := self.value(name)) is UNBOUND:
            raise KeyError(name)
        return value

    def bindings(self, name: str) -> list[Site] | None:
        """The statements that may have bound a name. None if no scope around has it."""
        reader = self._reader
        for scope in self._scope.chain():
            is_visible = not scope.is_class or (scope is self._scope and reader is not None)
            if is_visible and name in scope.bindings:
                sites = scope.reaching(name, reader)
                if sites or not scope.is_class:
                    return sites
            # A class's body runs at once, and a function's at any later time.
            reader = scope.site if scope.is_class and reader else None
        return None


class File:
    def __init__(self, source: Source) -> None:
        self.source, self.inspector = source, Inspector(source, MOST_STEPS)
        self.top, self._text = Scope(source.statements), "\n".join(source.name.lines)
        self._values: dict[tuple[ast.AST, str], Any] = {}
        self._definitions: dict[ast.AST, Definition | None] = {}
        self._scopes = [self.top]
        for scope in self._scopes:
            for site in scope.sites:
                if isinstance(site.node, SCOPES) and not self._definition(site):
                    self._scopes.append(Scope(site.node.body, site))
        # What the decorators needed was worked out before all the scopes were known.
        self._values.clear()
        for name in ("_rebound", "_exposures"):
            vars(self).pop(name, None)
        found = filter(None, self._definitions.values())
        self.definitions = sorted(found, key=lambda definition: definition.node.lineno)

    def dissolve(self) -> Source:
        """Give up the tree. The rest is in cycles, which only a scan of the heap would free."""
        source, inner = self.source, (vars(found).get("scopes", {}) for found in self.definitions)
        scopes = [*self._scopes, *(scope for own in inner for scope in own.values())]
        for part in (*scopes, *self.definitions, self):
            vars(part).clear()
        return source

    def definition_at(self, line: int) -> Definition | None:
        return next((found for found in self.definitions if found.holds(line)), None)

    def plain_sites(self) -> Iterator[Site]:
        """The statements outside the definitions."""
        return (
            s for scope in self._scopes for s in scope.sites if not self._definitions.get(s.node)
        )

    def may_register(self, operator: str, is_like_another: bool) -> bool:
        """Whether running the file could add an operator, such as "nn.swish", to `R`."""
        if operator in self._registered:
            return True
        for node in (site.node for site in self.plain_sites()):
            for alias in node.names if isinstance(node, IMPORTS) else ():
                package = (getattr(node, "module", None) or alias.name).partition(".")[0]
                is_named = alias.name == operator.rpartition(".")[2]
                if package not in _WITHOUT_OPERATORS and (is_named or not is_like_another):
                    return True
        return False

    @cached_property
    def _registered(self) -> list[str]:
        assigned = re.findall(r"(?m)^[ \t]*R\.([\w.]+) *=", self._text)
        return assigned + re.findall(r"""['"]relax\.([\w.]+)['"]""", self._text)

    def _definition(self, site: Site) -> Definition | None:
        node, around = site.node, site.scope.site
        if node not in self._definitions:
            self._definitions[node] = None
            # A decorator of its class that is not known might be what reads it.
            is_alone = not (site.scope.is_class and around and around.node.decorator_list)
            for decorator in node.decorator_list:
                kind = self.kind(decorator, Names(self, site.scope, site))
                if isinstance(node, ast.ClassDef):
                    fits = kind == "ir_module"
                else:
                    fits = is_alone and kind in ("function", "prim_func", "macro")
                if fits and not isinstance(node, ast.AsyncFunctionDef):
                    self._definitions[node] = Definition(self, site, decorator, kind)
        return self._definitions[node]

    def kind(self, decorator: ast.expr, names: Names) -> str:
        """Which of the language's decorators this is, if it is one."""
        value = self.inspector.value(getattr(decorator, "func", decorator), names)
        return "ir_module" if value is R.rewriter else getattr(value, "_defines", "")

    def value_of(self, name: str, sites: list[Site] | None) -> Any:
        """The value of a name that some statements may have bound."""
        if name in self._rebound:
            return FAILED
        if sites is None:
            return self._unbound(name)
        values = [self._bound(name, site) for site in sites] or [FAILED]
        if any(value is not values[0] for value in values):
            return FAILED
        if isinstance(sites and sites[0].node, IMPORTS):
            return values[0]
        stars = [star.order for star in self._foreign_stars if star.scope is self.top]
        last = len(self.top.sites) if self._is_dynamic else max(stars, default=-1)
        is_replaced = any(s.scope is self.top and s.order < last for s in sites)
        parts = _changeable_parts(name, values[0])
        may_change = any(depth >= self._exposures.get(holder, inf) for holder, depth in parts)
        return FAILED if is_replaced or may_change else values[0]

    def _unbound(self, name: str) -> Any:
        is_builtin, is_open = hasattr(builtins, name), ANY_NAME in self.top.bindings
        if name in _ASSUMED or (name in _language() and not (is_builtin and self._foreign_stars)):
            return _language()[name]
        if is_builtin or is_open or name.startswith("__") or name == UNKNOWN or self._is_dynamic:
            return FAILED
        return UNBOUND

    def _bound(self, name: str, site: Site) -> Any:
        key = site.node, name
        if key not in self._values:
            self._values[key] = FAILED  # In a loop, it may depend on itself.
            self._values[key] = self._computed(name, site)
        return self._values[key]

    def _computed(self, name: str, site: Site) -> Any:
        node, later = site.node, Names(self, site.scope, None)
        if isinstance(node, IMPORTS) and not getattr(node, "level", 0):
            value = dict(imported(node, alias, _language()) for alias in node.names)[name]
            return FAILED if value is None else value
        if isinstance(node, (ast.Assign, ast.AnnAssign)) and node.value is not None:
            if any(isinstance(part, ast.Subscript) for t in targets(node) for part in ast.walk(t)):
                return FAILED
            if isinstance(node.value, ast.GeneratorExp) or callee_name(node.value) in _ONCE:
                return FAILED
            is_late = any(isinstance(part, ast.Lambda) for part in ast.walk(node.value))
            names = later if is_late else Names(self, site.scope, site)
            return self.inspector.assigned(name, node, names)
        if not isinstance(node, SCOPES) or node.name != name:
            return FAILED
        definition = self._definition(site)
        if definition and definition.kind != "macro":
            is_wrapped = definition.is_rewriter or node.decorator_list[1:]
            return FAILED if is_wrapped else definition.findings.value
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
        may_be = any(word in self._text for word in ("exec(", "als()", "vars()"))  # Much quicker.
        return may_be and bool(_DYNAMIC_NAMES.search(self._text))

    @cached_property
    def _exposures(self) -> dict[str, float]:
        scripts = {definition.node for definition in self._definitions.values() if definition}
        bound = {name for scope in self._scopes for name in scope.bindings}
        return _find_exposures(self.source.statements, scripts, bound)


# Whether Python that is not run could change a list, a dict or a module that a script reads.
# Both sides count depth: 0 is a value itself, 1 its items, and so on.


def _changeable_parts(name: str, value: Any) -> Iterator[tuple[str, float]]:
    """A name and a depth for each part that can be changed. A closure's have names of their own."""
    pending, seen = [(name, 0, value)], set()
    for name, depth, value in pending:
        if (key := (name, depth, id(value))) in seen:
            continue
        seen.add(key)
        if isinstance(value.__self__ if type(value) is BuiltinMethodType else value, _CHANGEABLE):
            yield name, depth
        if depth == _DEEPEST:
            yield name, inf
        elif isinstance(value, Routine):
            pending += [(own, 0, part) for names in value.captured() for own, part in names.items()]
        elif isinstance(value, (tuple, list, dict)):
            items = value.values() if isinstance(value, dict) else value
            pending += [(name, depth + 1, item) for item in items]


def _find_exposures(
    statements: list[ast.stmt], scripts: Container[ast.AST], bound: Container[str]
) -> dict[str, float]:
    """For each name, the least depth at which its value is changed, or is given to other code.

    bound: The names that the file binds, which may then be no built-ins.
    """
    found: dict[str, float] = {}
    pending: list[tuple[Any, float, bool]] = [(node, 0, False) for node in statements]
    while pending:
        node, depth, is_script = pending.pop()
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load):
            found[node.id] = min(depth, found.get(node.id, inf))
        elif isinstance(node, ast.AugAssign) and isinstance(node.target, ast.Name):
            found[node.target.id] = 0
        elif isinstance(node, ast.Assign) and node.targets[1:]:  # They share one value.
            found |= {target.id: 0 for target in node.targets if isinstance(target, ast.Name)}
        is_script = is_script or node in scripts
        for part in ast.iter_child_nodes(node):
            pending.append((part, _exposure(node, part, depth, is_script, bound), is_script))
    return found


def _exposure(
    parent: Any, part: ast.AST, depth: float, is_script: bool, bound: Container[str]
) -> float:
    """How much of a part's value a node exposes, if its own is exposed at `depth`."""
    if isinstance(parent, ast.Subscript) and part is parent.value:
        return depth + 1 if isinstance(parent.ctx, ast.Load) else 0
    if isinstance(parent, ast.Attribute):
        return _OF_METHODS.get(parent.attr, 0)
    if is_script or isinstance(parent, (ast.Compare, ast.FormattedValue)):
        return inf
    if isinstance(parent, (ast.BinOp, ast.Starred, ast.For, ast.comprehension)):
        return 1
    callee = getattr(getattr(parent, "func", None), "id", "")
    return 0 if callee in bound else _OF_BUILTINS.get(callee, 0)
