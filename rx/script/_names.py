"""Which names some statements assign, and which ones later code may read."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import Any

ANY_NAME = "*"  # What `from m import *` assigns.
_LATE = (ast.FunctionDef, ast.Lambda, ast.GeneratorExp)  # They read names when they are used.
_OWN_SCOPE = (*_LATE, ast.ClassDef, ast.ListComp, ast.SetComp, ast.DictComp)


def parts_of(node: ast.AST) -> list[Any]:
    """What `ast.walk` gives, without contexts and operators, in a third of the time."""
    parts: list[Any] = [node]
    for part in parts:
        for field in part._fields:
            value = getattr(part, field, None)
            if type(value) is list:
                parts += [item for item in value if isinstance(item, ast.AST)]
            elif isinstance(value, ast.AST) and value._fields:
                parts.append(value)
    return parts


def assigned_by(node: ast.AST) -> Iterator[str]:
    """The names that a statement binds in its own scope."""
    pending = [node]
    while pending:
        part = pending.pop()
        if isinstance(part, ast.Name) and not isinstance(part.ctx, ast.Load):
            yield part.id
        elif isinstance(part, ast.alias):
            yield part.asname or part.name.partition(".")[0]
        elif isinstance(name := getattr(part, "name", None), str):
            yield name
        if not isinstance(part, _OWN_SCOPE):
            pending += ast.iter_child_nodes(part)
        elif not isinstance(part, (ast.stmt, ast.Lambda)):
            yield from (n.target.id for n in ast.walk(part) if isinstance(n, ast.NamedExpr))


def target_names(target: ast.expr) -> list[str]:
    """The name of each part of a target, or "" where it is none."""
    if type(target) is ast.Name:
        return [target.id]
    return [getattr(part, "id", "") for part in getattr(target, "elts", [target])]


def reads_in(node: ast.AST) -> Iterator[str]:
    """A name for each place that reads one."""
    for part in ast.walk(node):
        if isinstance(part, ast.Name) and isinstance(part.ctx, ast.Load):
            yield part.id
        elif isinstance(part, ast.AugAssign) and isinstance(part.target, ast.Name):
            yield part.target.id


def read_by(node: ast.AST) -> set[str]:
    return set(reads_in(node))


def captured_by(function: Any) -> set[str]:
    """The names that a function's body reads from around it."""
    body = function.body if isinstance(function.body, list) else [function.body]
    own = {arg.arg for arg in ast.walk(function.args) if isinstance(arg, ast.arg)}
    own.update(name for statement in body for name in assigned_by(statement))
    return set().union(*map(read_by, body)) - own


@lru_cache(maxsize=64)
def live_after(function: Any) -> dict[ast.stmt, frozenset[str]]:
    """For each compound statement and each that ends a block, the names that may be read later."""
    found: dict[ast.stmt, frozenset[str]] = {}
    late = [part for part in ast.walk(function) if isinstance(part, _LATE) and part is not function]
    always = frozenset().union(
        *(
            read_by(part) if isinstance(part, ast.GeneratorExp) else captured_by(part)
            for part in late
        )
    )

    def live_before(statements: list[Any], after: Iterable[str]) -> set[str]:
        live = set(after)
        for statement in reversed(statements):
            if statement is statements[-1] or hasattr(statement, "body"):
                found[statement] = always | live
            if isinstance(statement, ast.If):
                arms = live_before(statement.body, live) | live_before(statement.orelse, live)
                live = arms | read_by(statement.test)
            elif isinstance(statement, (ast.For, ast.While)):  # Its body may run again.
                live |= read_by(statement)
                inner = (part for part in ast.walk(statement) if isinstance(part, ast.stmt))
                found.update(dict.fromkeys(inner, always | live))
            elif isinstance(statement, ast.With):
                live = live_before(statement.body, live)
            else:
                if not (isinstance(statement, ast.AnnAssign) and statement.value is None):
                    live.difference_update(assigned_by(statement))
                live |= read_by(statement)
        return live

    live_before(function.body, ())
    return found


def always_jumps(statements: list[ast.stmt]) -> bool:
    """Whether a block surely ends in `return`, `break` or `continue`."""
    last = statements[-1] if statements else None
    if isinstance(last, ast.If):
        return always_jumps(last.body) and always_jumps(last.orelse)
    return isinstance(last, (ast.Return, ast.Break, ast.Continue))
