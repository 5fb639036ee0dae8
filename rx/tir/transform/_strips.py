"""Cutting long vectorized loops into strips that fit the processor's vectors."""

from __future__ import annotations

from typing import Any

from rx.arith import ceil_div, normal_form, to_expr
from rx.arith.nodes import Var
from rx.ir import rewrite
from rx.tir._function import PrimFunc
from rx.tir._inspect import conjuncts, operands, substatements
from rx.tir._stmt import For, ForKind, IfThenElse, Stmt, guarded, in_loops, nest_of

MOST_LANES = 128  # A loop of up to so many steps is one vector, which may take several registers.


def split_long_vectors(func: PrimFunc, lanes: int = 8) -> PrimFunc:
    """Split each vectorized loop that is long, odd or of unknown length into whole vectors."""

    def change(old: Stmt, new: Stmt) -> Stmt:
        if not isinstance(new, For) or new.kind != ForKind.VECTORIZED:
            return new
        length = normal_form(new.extent)
        if not isinstance(length, int) or length > MOST_LANES:
            return in_strips(new, 2 * lanes, ForKind.SERIAL)
        # LLVM takes apart a long vector that is no power of 2.
        is_whole = length <= lanes or length.bit_count() == 1
        return new if is_whole else in_strips(new, lanes, ForKind.UNROLLED)

    return func.with_body(rewrite(func.body, change, substatements))


def in_strips(loop: For, lanes: int, kind: ForKind) -> Stmt:
    var, length = loop.loop_var, normal_form(loop.extent)
    strip, lane = (Var(f"{var.name}_{part}", var.dtype) for part in (0, 1))
    position = strip * lanes + lane

    def change(old: Any, new: Any) -> Any:
        return position if old is var else new

    inner, body = nest_of(rewrite(loop.body, change, operands))
    tests = [] if length % lanes == 0 else [position < loop.extent]
    if not all(isinstance(normal_form(each.extent), int) for each in inner):
        inner, body = [], in_loops(inner, body)
    if isinstance(body, IfThenElse) and body.else_case is None:
        tests, body = [*tests, *conjuncts(body.condition)], body.then_case
    body = For(lane, 0, lanes, ForKind.VECTORIZED, in_loops(inner, guarded(tests, body)))
    return For(strip, 0, to_expr(ceil_div(length, lanes), var.dtype), kind, body)
