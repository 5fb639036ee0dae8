"""Conditions that cut loops short, as those of an uneven split do."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from rx.arith import OPAQUE, QUOTIENT, Dim, atoms, normal_form, terms_of
from rx.arith.nodes import LT, IntImm, PrimExpr, Var
from rx.tir._inspect import is_stable, linear_in, walk
from rx.tir._stmt import For

_LARGEST_FACTOR = {32: 1 << 16, 64: 1 << 31}  # By bits. Beyond it, a product may wrap around.


class Limit(NamedTuple):
    """`sum(slope * counter) < room`, where no slope is negative."""

    room: Dim
    slopes: dict[Var, Dim]


def as_limit(test: PrimExpr, loops: Iterable[For]) -> Limit | None:
    """A condition in terms of some loops from 0, if a later iteration can only turn it false."""
    if not isinstance(test, LT) or not (is_index(test.a) and is_index(test.b)):
        return None
    line = linear_in(normal_form(test.a) - normal_form(test.b), [x.loop_var for x in loops])
    if line is None or not all(isinstance(s, int) and s > 0 for s in line[1].values()):
        return None
    return Limit(-line[0], line[1])


def is_index(expr: PrimExpr) -> bool:
    """Whether an expression is modest arithmetic on counters, and so equals its normal form."""
    if isinstance(expr, IntImm):
        return expr.dtype.is_int
    if not is_stable(expr):
        return False
    for node in walk(expr):
        if not isinstance(node, PrimExpr):  # The operator of a call.
            return False
        if not node.dtype.is_int or node.dtype.is_unsigned or node.dtype.bits < 32:
            return False
        dim, largest = normal_form(node), _LARGEST_FACTOR[node.dtype.bits]
        if any(monomial and abs(c) > largest for monomial, c in terms_of(dim).items()):
            return False
        if any(atom.kind == OPAQUE for atom in atoms(dim)):
            return False
    return True


def may_fail(dim: Dim) -> bool:
    """Whether computing a dimension may divide by zero."""
    return any(a.kind == QUOTIENT and not isinstance(a.args[1], int) for a in atoms(dim))
