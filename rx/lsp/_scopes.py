"""The Python around the definitions: its scopes, and which statements may have bound a name."""

from __future__ import annotations

import ast
import re
from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property
from typing import Any, NamedTuple

from rx.script import BLOCKS, assigned_by

IMPORTS = (ast.Import, ast.ImportFrom)
SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_CATCHING = re.compile("raises|suppress", re.IGNORECASE)


class Site(NamedTuple):
    """A statement in its scope.

    order: Its position among the scope's statements.
    branches: The blocks around it that may not run, outermost first.
    loops: The loops around it.
    """

    node: Any
    scope: Scope
    order: int
    branches: tuple[tuple[ast.AST, str], ...]
    loops: tuple[ast.AST, ...]

    def surely_precedes(self, later: Site) -> bool:
        is_around = later.branches[: len(self.branches)] == self.branches
        return self.order < later.order and is_around


class Scope:
    """A file, or the body of a function or class that stands at `site`."""

    def __init__(self, body: list[ast.stmt], site: Site | None = None) -> None:
        self.site = site
        self.is_class = site is not None and isinstance(site.node, ast.ClassDef)
        self.sites: list[Site] = []
        pending: list[Any] = [(node, (), ()) for node in reversed(body)]
        while pending:
            node, branches, loops = pending.pop()
            self.sites.append(Site(node, self, len(self.sites), branches, loops))
            for field in () if isinstance(node, SCOPES) else reversed(BLOCKS):
                if block := getattr(node, field, None):
                    inner = branches if _surely_finishes(node) else (*branches, (node, field))
                    around = (*loops, node) if isinstance(node, (ast.For, ast.While)) else loops
                    pending += [(part, inner, around) for part in reversed(block)]

    @property
    def node(self) -> Any:
        return self.site and self.site.node

    def chain(self) -> Iterator[Scope]:
        """This scope and those around it, innermost first."""
        yield self
        if self.site is not None:
            yield from self.site.scope.chain()

    @cached_property
    def bindings(self) -> dict[str, list[Site]]:
        """The statements that bind each name. A function's own statement binds its parameters."""
        found = defaultdict(list)
        if self.site is not None and not self.is_class:
            arguments = self.site.node.args
            for arg in parameters(self.site.node):
                found[arg.arg].append(Site(arguments, self, -1, (), ()))
        for site in self.sites:
            for name in set(_bound_by(site.node)):
                found[name].append(site)
        return dict(found)

    def reaching(self, name: str, reader: Site | None) -> list[Site]:
        """The bindings that a statement may see; or without one, that a later call may."""
        sites = self.bindings.get(name, [])
        if reader is None:
            return sites
        sure = max((s.order for s in sites if s.surely_precedes(reader)), default=-1)
        # A loop brings a later binding round again, unless the sure one is inside it too.
        loops = set(reader.loops).difference(*(s.loops for s in sites if s.order == sure))
        return [s for s in sites if sure <= s.order < reader.order or loops.intersection(s.loops)]


def _bound_by(node: Any) -> Iterator[str]:
    """The names that a statement binds, apart from the statements inside it."""
    if not any(hasattr(node, field) for field in BLOCKS):
        yield from assigned_by(node)
        return
    if isinstance(node, (ast.ExceptHandler, *SCOPES)) and node.name:
        yield node.name
    for part in defaults(node) if isinstance(node, SCOPES) else own_parts(node):
        yield from assigned_by(part)


def parameters(function: Any) -> list[ast.arg]:
    return [part for part in ast.iter_child_nodes(function.args) if isinstance(part, ast.arg)]


def targets(assignment: Any) -> list[ast.expr]:
    return getattr(assignment, "targets", None) or [assignment.target]


def defaults(node: Any) -> list[ast.expr]:
    args = getattr(node, "args", None)
    return [*args.defaults, *filter(None, args.kw_defaults)] if args else []


def own_parts(statement: ast.AST) -> list[Any]:
    """The parts of a statement, without its blocks."""
    blocks = ast.stmt, ast.ExceptHandler, ast.match_case
    return [part for part in ast.iter_child_nodes(statement) if not isinstance(part, blocks)]


def own_nodes(statement: ast.AST) -> list[Any]:
    return [node for part in own_parts(statement) for node in ast.walk(part)]


def _surely_finishes(node: Any) -> bool:
    """Whether a statement runs all of its block, unless the file stops there."""
    return type(node) is ast.With and not any(
        _CATCHING.search(callee_name(item.context_expr)) for item in node.items
    )


def callee_name(node: Any) -> str:
    """The last word of what a node calls or indexes, as in `R.output(x)`; or else ""."""
    callee = getattr(node, "func", node.value if isinstance(node, ast.Subscript) else None)
    return getattr(callee, "attr", None) or getattr(callee, "id", "")
