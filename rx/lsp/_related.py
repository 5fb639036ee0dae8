"""The statements that may handle a definition, under its own name or under another."""

from __future__ import annotations

import ast
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

from rx.lsp._scopes import SCOPES, Site, own_nodes


def related_to(definition: Site, sites: Iterable[Site]) -> list[Site]:
    """Those that a chain of shared variables joins to a definition."""
    users = defaultdict(list)
    for site in sites:
        for name in _names_used(site):
            users[name].append(site)
    found: dict[ast.AST, Site] = {}
    pending = [*_names_of(definition)]
    for name in pending:
        for site in users.pop(name, ()):
            if site.node not in found:
                found[site.node] = site
                pending += _names_joined(site)
    return list(found.values())


def _names_of(site: Site) -> Iterator[Any]:
    """Those of a function or class. A member or a fixture is also reached without its scope."""
    yield site.scope, site.node.name
    if site.scope.is_class or any("fixture" in ast.unparse(d) for d in site.node.decorator_list):
        yield site.node.name


def _names_used(site: Site) -> Iterator[Any]:
    for node in own_nodes(site.node):
        if isinstance(node, ast.Attribute):
            yield node.attr
        elif isinstance(node, ast.Name):
            yield node.id
            yield next((s for s in site.scope.chain() if node.id in s.bindings), None), node.id


def _names_joined(site: Site) -> Iterator[Any]:
    """Those that a statement may pass a value to, or take one from. Libraries join nothing."""
    if isinstance(site.node, ast.Return) or isinstance(getattr(site.node, "value", 0), ast.Yield):
        yield from _names_of(site.scope.site) if site.scope.site else ()
    for node in own_nodes(site.node):
        if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store):
            yield node.attr
    for scope, name in (name for name in _names_used(site) if isinstance(name, tuple)):
        binder = scope and scope.bindings[name][0].node
        if binder and not isinstance(binder, (ast.Import, ast.ImportFrom, *SCOPES)):
            yield scope, name
