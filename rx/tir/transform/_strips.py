"""Cutting long vectorized loops into strips that fit the processor's vectors."""

from __future__ import annotations

from typing import Any

from rx.arith import atoms, ceil_div, normal_form, to_expr
from rx.arith.builders import cast
from rx.arith.nodes import FloorDiv, PrimExpr, Var
from rx.ir import rewrite
from rx.tir._edit import copied, swapped
from rx.tir._function import PrimFunc
from rx.tir._inspect import as_accumulation, conjuncts, mentions, operands, substatements, walk
from rx.tir._stmt import For, ForKind, IfThenElse, Stmt, guarded, in_loops, nest_of, stmt_seq

MOST_LANES = 128  # A loop of up to so many steps is one vector, which may take several registers.
_LONG_BODY = 200  # In nodes. It keeps the processor busy one vector at a time.


def split_long_vectors(func: PrimFunc, lanes: int = 8) -> PrimFunc:
    """Split each vectorized loop that is long, odd or of unknown length into whole vectors."""

    def change(old: Stmt, new: Stmt) -> Stmt:
        is_marked = isinstance(new, For) and new.kind == ForKind.VECTORIZED
        return _in_vectors(new, lanes) if is_marked else new

    return func.with_body(rewrite(func.body, change, substatements))


def _in_vectors(loop: Any, lanes: int) -> Stmt:
    var, length = loop.loop_var, normal_form(loop.extent)
    if not isinstance(length, int) or length > MOST_LANES:
        width, kind = lanes * (1 + (len(walk(loop.body)) < _LONG_BODY)), ForKind.SERIAL
    elif length > lanes and (length.bit_count() > 1 or _shares_words(loop)):
        # LLVM would take such a vector apart, or shuffle its parts about.
        width, kind = lanes, ForKind.UNROLLED
    else:
        return loop  # type: ignore[no-any-return]
    if not isinstance(length, int) or length % width == 0:
        return in_strips(loop, width, kind)
    whole, lane = length - length % width, Var(f"{var.name}_1", var.dtype)
    rest = For(lane, 0, length % width, ForKind.VECTORIZED, _at(loop, lane + whole))
    strips = in_strips(loop._replace(extent=cast(var.dtype, whole)), width, kind)
    return stmt_seq(strips, _in_vectors(copied(rest), lanes))


def _shares_words(loop: For) -> bool:
    """Whether it adds up terms whose lanes share elements, or several terms in each lane."""
    (_, *inner), body = nest_of(loop)
    update = as_accumulation(body)
    if update is None or not mentions(loop.loop_var, *update.store.indices):
        return False
    if inner:
        return all(each.kind == ForKind.VECTORIZED for each in inner)
    quotients = (node for node in walk(update.term) if isinstance(node, FloorDiv))
    return mentions(loop.loop_var, *quotients)


def in_strips(loop: For, lanes: int, kind: ForKind) -> Stmt:
    var, length = loop.loop_var, normal_form(loop.extent)
    strip, lane = (Var(f"{var.name}_{part}", var.dtype) for part in (0, 1))
    inner, body = nest_of(_at(loop, position := strip * lanes + lane))
    tests = [] if length % lanes == 0 else [position < loop.extent]
    if not all(isinstance(normal_form(each.extent), int) for each in inner):
        inner, body = [], in_loops(inner, body)
    if isinstance(body, IfThenElse) and body.else_case is None:
        tests, body = [*tests, *conjuncts(body.condition)], body.then_case
    body = For(lane, 0, lanes, ForKind.VECTORIZED, in_loops(inner, guarded(tests, body)))
    if any(atom.args for atom in atoms(length)):  # Spelled anew, `x % 16` could overflow.
        return For(strip, 0, (loop.extent + (lanes - 1)) // lanes, kind, body)
    return For(strip, 0, to_expr(ceil_div(length, lanes), var.dtype), kind, body)


def _at(loop: For, position: PrimExpr) -> Any:
    return swapped(loop.body, {loop.loop_var: position}, operands)
