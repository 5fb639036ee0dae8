"""Undoing indices that permute, shift, split and fuse axes."""

from __future__ import annotations

from contextlib import AbstractContextManager

from rx.arith import (
    Analyzer,
    Dim,
    builders,
    normal_form,
    replace,
    terms_of,
    to_expr,
    value_at,
    variables_in,
)
from rx.arith.nodes import Add, FloorDiv, FloorMod, Mul, PrimExpr, Sub, Var
from rx.ir import UnsupportedError, post_order
from rx.tir.intrinsics import all as all_of


def within(extents: dict[Var, Dim], analyzer: Analyzer) -> AbstractContextManager[None]:
    """A scope in which each variable is known to be in its range."""
    limits = (c for var, n in extents.items() for c in (var >= 0, var < to_expr(n)))
    return analyzer.constraint_scope(all_of(*limits))


def out_of_range(
    index: PrimExpr, extent: Dim, sizes: dict[Var, Dim], analyzer: Analyzer
) -> list[PrimExpr]:
    """When an index is below 0, and when it reaches `extent`, leaving out what cannot happen.

    As in TVM, `i * 4 + j >= 14` is written `i == 3 and 2 <= j`.
    """
    dim, dtype, found = normal_form(index), index.dtype, []
    slopes = {var: terms_of(dim).get((var._atom,), 0) for var in sizes}
    lead = max(slopes, key=slopes.__getitem__, default=None)
    for is_above, test in enumerate((index < 0, index >= to_expr(extent, dtype))):
        if analyzer.can_prove(builders.logical_not(test)):
            continue
        edge = sizes[lead] - 1 if is_above and lead is not None else 0
        if lead is not None and isinstance(edge, int) and isinstance(extent, int):
            rest = replace(dim, {lead._atom: edge})
            start = terms_of(rest).get((), 0)
            offset, bound = to_expr(rest - start, dtype), extent * is_above - start
            if analyzer.can_prove(builders.logical_or(builders.logical_not(test), lead == edge)):
                is_last = is_above and analyzer.can_prove(offset <= bound)
                above = offset == bound if is_last else builders.less_equal(bound, offset)
                test = builders.logical_and(lead == edge, above if is_above else offset < bound)
        found.append(test)
    return found


def _digits(index: PrimExpr, extents: dict[Var, Dim]) -> tuple[list[tuple[PrimExpr, Dim]], Dim]:
    """Write an index as a sum of `digit * stride`, plus an offset."""

    def is_fixed(expr: PrimExpr) -> bool:
        return extents.keys().isdisjoint(variables_in(expr))

    digits: list[tuple[PrimExpr, Dim]] = []
    offset: Dim = 0
    pending: list[tuple[PrimExpr, Dim]] = [(index, 1)]
    while pending:
        expr, stride = pending.pop()
        if is_fixed(expr):
            offset += normal_form(expr) * stride
        elif isinstance(expr, (Add, Sub)):
            pending += (expr.b, stride if isinstance(expr, Add) else -stride), (expr.a, stride)
        elif isinstance(expr, Mul) and (is_fixed(expr.a) or is_fixed(expr.b)):
            factor, rest = (expr.a, expr.b) if is_fixed(expr.a) else (expr.b, expr.a)
            pending.append((rest, stride * normal_form(factor)))
        elif isinstance(expr, Var) or (isinstance(expr, (FloorDiv, FloorMod)) and is_fixed(expr.b)):
            digits.append((expr, stride))
        else:
            raise UnsupportedError(f"`{index}` does more than permute, split and fuse axes")
    return digits, offset


def solve(known: list[tuple[PrimExpr, PrimExpr]], extents: dict[Var, Dim]) -> list[PrimExpr]:
    """The old indices, given the value of each new one. Outer expressions are undone first."""
    totals: dict[Dim, PrimExpr] = {}  # What is known so far of each expression that was split.
    pending: dict[Dim, PrimExpr] = {}

    def learn(index: PrimExpr, value: PrimExpr) -> None:
        while isinstance(index, (FloorDiv, FloorMod)):
            index, value = index.a, value * index.b if isinstance(index, FloorDiv) else value
        key = normal_form(index)
        totals[key] = totals[key] + value if key in totals else value
        if not (isinstance(index, Var) and index in extents):
            pending[key] = index

    for index, value in known:
        learn(index, value)
    while pending:
        key = max(pending, key=lambda key: len(list(post_order(pending[key]))))
        digits, offset = _digits(pending.pop(key), extents)
        total = totals.pop(key)
        rest = total - to_expr(offset, total.dtype)
        if all(isinstance(stride, int) and stride < 0 for _, stride in digits):
            rest = to_expr(offset, total.dtype) - total
            digits = [(digit, -stride) for digit, stride in digits]
        for digit, stride in sorted(
            digits, key=lambda d: value_at(d[1], lambda _: 2), reverse=True
        ):
            learn(digit, rest // to_expr(stride, rest.dtype))
            rest = rest % to_expr(stride, rest.dtype)
    return [totals.get(normal_form(var), builders.const(0, var.dtype)) for var in extents]
