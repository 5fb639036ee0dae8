"""Whether loop IR defines each variable and buffer once, and uses it only where it exists."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from rx.arith import variables_in
from rx.arith.nodes import PrimExpr, Var
from rx.ir import (
    IRModule,
    Node,
    Steps,
    WellFormedError,
    nodes_in,
    post_order,
    structural_equal,
    trampoline,
)
from rx.tir._buffer import Buffer, IterVar
from rx.tir._function import PrimFunc
from rx.tir._stmt import AttrStmt, DeclBuffer, IfThenElse, MatchBufferRegion, Stmt, While, is_launch

__all__ = ["expr_deep_equal", "undefined_vars", "verify_ssa", "verify_well_formed"]


def undefined_vars(node: Node, defs: Iterable[Var] | None = None) -> list[Var]:
    """The variables that a node uses, and that neither it nor `defs` defines."""
    defined = set(defs or ())
    for part in post_order(node):
        for binder in nodes_in([getattr(part, field) for field in part._binders]):
            if isinstance(binder, Var):
                defined.add(binder)
            elif isinstance(part, (PrimFunc, MatchBufferRegion)):
                # A buffer that is matched against an array takes its sizes from it.
                given = variables_in(part.source) if isinstance(part, MatchBufferRegion) else ()
                defined |= set(variables_in(binder)).difference(given)
            elif isinstance(binder, Buffer) and not isinstance(part, DeclBuffer):
                defined.add(binder.data)
    return [var for var in variables_in(node) if var not in defined]


def expr_deep_equal(lhs: PrimExpr, rhs: PrimExpr) -> bool:
    """Whether two expressions are the same tree over the same variables."""
    return structural_equal(lhs, rhs)


def verify_well_formed(obj: PrimFunc | IRModule, assert_mode: bool = True) -> bool:
    """Whether every variable and buffer is defined once, and before its uses.

    With `assert_mode`, a `WellFormedError` says what is wrong.
    """
    functions = obj.by_name.values() if isinstance(obj, IRModule) else [obj]
    for func in functions:
        for problem in _Scopes(func).problems if isinstance(func, PrimFunc) else ():
            if assert_mode:
                raise problem
            return False
    return True


def verify_ssa(func: PrimFunc) -> bool:
    """Whether no variable is defined twice."""
    return not _Scopes(func).has_repeats


class _Scopes:
    def __init__(self, func: PrimFunc) -> None:
        self.problems: list[WellFormedError] = []
        self.has_repeats = False
        self._seen: set[Var] = set()
        self._live: dict[Var, None] = {}
        for var in func.params:
            self._define(var, func)
        for buffer in func.buffer_map.values():
            self._match(buffer)
        trampoline(self._visit(func.body, func))

    def _define(self, var: Var, place: Node, may_repeat: bool = False) -> None:
        if var in self._seen and not may_repeat:
            self.has_repeats = True
            self._report(f"`{var.name}` is defined twice", "make a new one: `renew_defs`", place)
        self._seen.add(var)
        self._live[var] = None

    def _match(self, buffer: Buffer) -> None:
        """A buffer that is matched against an array takes its sizes from it."""
        self._live.update(dict.fromkeys(variables_in(buffer)))

    def _report(self, message: str, remedy: str, place: Node) -> None:
        self.problems.append(WellFormedError(message, remedy, place.span))

    def _visit(self, node: Node, place: Node) -> Steps[None]:
        place, count = node if node.span else place, len(self._live)
        if isinstance(node, Var):
            if node not in self._live:
                self._report(f"`{node.name}` is undefined here", "define it around its uses", place)
            return
        is_hint = isinstance(node, AttrStmt)
        for name in ("value", "node", "body") if is_hint else node._fields:
            start = len(self._live)
            for part in nodes_in(getattr(node, name)):
                if name in node._binders:
                    yield self._bind(part, node, place)
                elif name != "node" or is_launch(node):
                    yield self._visit(part, place)
            if isinstance(node, (IfThenElse, While)) or name == "init":
                self._end(start)
        if node._is_scope:
            self._end(count)

    def _bind(self, part: Any, owner: Node, place: Node) -> Steps[None]:
        if isinstance(part, Var):
            # A reducer or `Let` may be shared, and launches may share their thread.
            is_shared = not isinstance(owner, (Stmt, IterVar)) or bool(
                getattr(owner, "thread_tag", "")
            )
            self._define(part, place, may_repeat=is_shared)
        elif isinstance(owner, MatchBufferRegion):
            self._match(part)
        else:
            if not isinstance(owner, DeclBuffer):
                self._live.setdefault(part.data)
            yield self._visit(part, place)

    def _end(self, count: int) -> None:
        while len(self._live) > count:
            self._live.popitem()
