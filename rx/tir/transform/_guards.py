"""Taking the conditions of uneven splits out of the inner loops."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import reduce
from typing import Any

from rx.arith import Dim, atoms, builders, ceil_div, dim_min, normal_form, to_expr, variables_in
from rx.arith.nodes import And, IntImm, PrimExpr, Var
from rx.ir import INT64, rewrite
from rx.tir._edit import copied, map_inside
from rx.tir._function import PrimFunc
from rx.tir._inspect import as_choice, conjuncts, mentions, operands
from rx.tir._stmt import BufferStore, For, ForKind, IfThenElse, Stmt, guarded, in_loops, nest_of
from rx.tir.analysis._limits import Limit, as_limit, is_index, may_fail, open_ended

_IN_TILES = ForKind.UNROLLED, ForKind.VECTORIZED


def hoist_guards(func: PrimFunc) -> PrimFunc:
    """End serial loops at their limit, and give whole tiles a copy of the loops without one."""
    wild = open_ended(func.body)

    def statement(stmt: Stmt) -> Stmt:
        loops, body = nest_of(stmt)
        body = map_inside(body, statement)
        return _hoisted(wild, loops, body) if loops else body

    return func.with_body(statement(func.body))


def _hoisted(wild: set[Var], loops: list[For], body: Stmt) -> Stmt:
    def can_move(test: PrimExpr) -> bool:
        return wild.isdisjoint(variables_in(test))

    if isinstance(body, IfThenElse) and body.else_case is None:
        may_end = all(can_move(loop.extent) for loop in loops)
        tests = conjuncts(body.condition)
        tests = [t for t in tests if not (may_end and can_move(t) and _shorten(loops, t))]
        body = guarded(tests, body.then_case)
    limits = {
        id(test): limit
        for test in _tests_in(body)
        if can_move(test) and (limit := _tile_limit(test, loops)) is not None
    }
    if not limits:
        return in_loops(loops, body)
    # The choice is made once for all the loops that it does not depend on.
    tiled = {loop.loop_var for loop in loops if _is_tile(loop)}
    outer = {var for limit in limits.values() for var in _variables(limit)} - tiled
    depth = max((n + 1 for n, loop in enumerate(loops) if loop.loop_var in outer), default=0)
    inner = {loop.loop_var: normal_form(loop.extent) - 1 for loop in loops[depth:]}
    gaps = {
        limit.room - sum(c * inner.get(v, normal_form(v)) for v, c in limit.slopes.items())
        for limit in limits.values()
    }
    is_whole = reduce(builders.logical_and, (to_expr(gap) > 0 for gap in sorted(gaps, key=str)))
    edge = in_loops(loops[depth:], body)
    whole = copied(in_loops(loops[depth:], _assuming(body, limits)))
    if isinstance(is_whole, IntImm):
        return in_loops(loops[:depth], whole if is_whole else edge)
    return in_loops(loops[:depth], IfThenElse(is_whole, whole, edge))


def _is_tile(loop: For) -> bool:
    return loop.kind in _IN_TILES and isinstance(normal_form(loop.extent), int)


def _variables(limit: Limit) -> set[Var]:
    return {*limit.slopes, *(atom.source for atom in atoms(limit.room) if not atom.args)}


def _shorten(loops: list[For], test: PrimExpr) -> bool:
    """End the innermost serial loop of a test where it fails. Tell whether that says it all."""
    used = [n for n, loop in enumerate(loops) if mentions(loop.loop_var, test)]
    serial = [n for n in used if not _is_tile(loops[n])]
    limit = as_limit(test, loops[serial[-1] :]) if serial else None
    if limit is None or may_fail(limit.room):
        return False
    loop = loops[serial[-1]]
    if loop.loop_var not in limit.slopes or not is_index(loop.extent):
        return False
    steps = dim_min(normal_form(loop.extent), ceil_div(limit.room, limit.slopes[loop.loop_var]))
    is_narrow = _fits(steps, loop) and not any(atom.args for atom in atoms(limit.room))
    extent = to_expr(steps, loop.extent.dtype if is_narrow else INT64)
    loops[serial[-1]] = loop._replace(extent=builders.cast(loop.extent.dtype, extent))
    return len(limit.slopes) == 1


def _fits(dim: Dim, loop: For) -> bool:
    return all(a.args or a.source.dtype.bits <= loop.extent.dtype.bits for a in atoms(dim))


def _tests_in(body: Stmt) -> Iterator[PrimExpr]:
    """The conditions of a store, and of the choices in its value."""
    if isinstance(body, IfThenElse) and body.else_case is None:
        yield from conjuncts(body.condition)
        body = body.then_case
    if isinstance(body, BufferStore) and (choice := as_choice(body.value)) is not None:
        yield from conjuncts(choice[0])


def _tile_limit(test: PrimExpr, loops: Sequence[For]) -> Limit | None:
    limit = as_limit(test, filter(_is_tile, loops))
    return limit if limit is not None and limit.slopes and not may_fail(limit.room) else None


def _assuming(body: Stmt, tests: dict[int, Any]) -> Stmt:
    """The body, where the tests with these `id`s hold."""

    def change(old: Any, new: Any) -> Any:
        if id(old) in tests:
            return builders.const(True)
        if isinstance(new, And):
            return builders.logical_and(new.a, new.b)
        if isinstance(new, IfThenElse) and new.else_case is None:
            return guarded([new.condition], new.then_case)
        choice = as_choice(new) if isinstance(new, PrimExpr) else None
        return choice[1] if choice and isinstance(choice[0], IntImm) and choice[0] else new

    return rewrite(body, change, operands)  # type: ignore[no-any-return]
