"""The variables of loop IR."""

from __future__ import annotations

from collections.abc import Iterable

from rx.arith import variables_in
from rx.arith.nodes import PrimExpr, Var
from rx.ir import Node, nodes_in, post_order, structural_equal
from rx.tir._buffer import Buffer
from rx.tir._function import PrimFunc
from rx.tir._stmt import DeclBuffer, MatchBufferRegion

__all__ = ["expr_deep_equal", "undefined_vars"]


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
