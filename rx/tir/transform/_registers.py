"""Keeping the totals of a reduction in a small buffer of their own, which becomes registers."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod
from typing import Any

from rx.arith import builders, nodes, normal_form, substitute
from rx.arith.nodes import FloatImm, IntImm, PrimExpr
from rx.ir import DataType
from rx.tir._buffer import Buffer, BufferLoad
from rx.tir._edit import copied, map_inside
from rx.tir._function import PrimFunc
from rx.tir._inspect import (
    Accumulation,
    as_accumulation,
    conjuncts,
    is_stable,
    linear_in,
    mentions,
    offset_of,
)
from rx.tir._reduce import identity_of
from rx.tir._stmt import (
    AllocBuffer,
    BufferStore,
    For,
    ForKind,
    IfThenElse,
    Stmt,
    guarded,
    in_loops,
    nest_of,
    stmt_list,
    stmt_seq,
)
from rx.tir.analysis._accesses import Kernel
from rx.tir.analysis._dependence import is_independent
from rx.tir.analysis._limits import as_limit, is_padded
from rx.tir.transform._strips import MOST_LANES

_MOST_TOTALS = 1024


def accumulate_in_registers(func: PrimFunc) -> PrimFunc:
    """Give a reduction one total for each unrolled step and vector lane inside it.

    Floats of 16 bits add up in float32.
    """
    return func.with_body(_Promotion(func).statement(func.body))


class _Promotion:
    def __init__(self, func: PrimFunc) -> None:
        self._func = func
        self._around: list[For] = []

    def statement(self, stmt: Stmt) -> Stmt:
        done: list[Stmt] = []
        for part in stmt_list(stmt):
            tile = _Tile.at(part)
            if tile is None:
                outer = self._around
                self._around = [*outer, part] if isinstance(part, For) else outer
                done.append(map_inside(part, self.statement))
                self._around = outer
                continue
            start = self._start(done[-1], tile) if done else None
            if start is not None:
                done.pop()
            done.append(tile.promoted(start, self))
        return stmt_seq(*done)

    def _start(self, before: Stmt, tile: _Tile) -> PrimExpr | None:
        """The constant that a statement gives to just the elements of a tile, if it does."""
        loops, body = nest_of(before)
        store = body.then_case if isinstance(body, IfThenElse) else body
        if not isinstance(store, BufferStore) or not isinstance(store.value, (IntImm, FloatImm)):
            return None
        if tile.lanes or len(loops) != len(tile.spatial) or store.buffer is not tile.buffer:
            return None
        own = {a.loop_var: b.loop_var for a, b in zip(tile.spatial, loops, strict=True)}
        wanted = guarded(tile.spatial_tests, tile.update.store._replace(value=store.value))
        extents = [[normal_form(loop.extent) for loop in side] for side in (loops, tile.spatial)]
        if extents[0] != extents[1] or not _is_same(substitute(wanted, own), body):
            return None
        kernel = Kernel(self._func.with_body(in_loops(self._around, before)))
        return store.value if all(is_independent(kernel, loop) for loop in loops) else None


def _is_same(a: Stmt, b: Stmt) -> bool:
    def key(stmt: Any) -> object:
        if isinstance(stmt, IfThenElse):
            tests = [normal_form(test) for test in conjuncts(stmt.condition)]
            return tests, stmt.else_case, key(stmt.then_case)
        return list(map(normal_form, stmt.indices))

    return key(a) == key(b)


class _Tile:
    """A nest of loops, of which the first is a reduction, around one accumulation."""

    def __init__(self, loops: list[For], update: Accumulation) -> None:
        self.loops, self.update, self.buffer = loops, update, update.store.buffer
        self.spatial = [loop for loop in loops if mentions(loop.loop_var, *update.store.indices)]
        self.reduced = [loop for loop in loops if loop not in self.spatial]
        self.is_widened = self.buffer.dtype.working != self.buffer.dtype
        # Each lane keeps a partial total, unless there are lanes enough around it.
        vectors = [loop for loop in loops if loop.kind == ForKind.VECTORIZED]
        self.lanes = [] if self.is_widened else [x for x in vectors[:1] if x in self.reduced]
        self.axes = [loop for loop in loops if loop in self.spatial or loop in self.lanes]
        self.tests = [] if update.guard is None else conjuncts(update.guard)
        self.spatial_tests = [test for test in self.tests if not _uses(test, self.reduced)]

    @staticmethod
    def at(stmt: Stmt) -> _Tile | None:
        loops, body = nest_of(stmt)
        update = as_accumulation(body) if loops else None
        if update is None or mentions(loops[0].loop_var, *update.store.indices):
            return None
        tile = _Tile(loops, update)
        return tile if tile._is_sound() and tile._is_useful() else None

    def _is_sound(self) -> bool:
        """Whether the first step of the reduction touches each element that any step does."""
        extents = [loop.extent for loop in self.loops]
        return (
            is_stable(*extents, *self.tests)
            and not any(mentions(loop.loop_var, *extents) for loop in self.loops)
            and all(loop.kind != ForKind.PARALLEL for loop in self.loops)
            and all(
                any(test is other for other in self.spatial_tests) or as_limit(test, self.reduced)
                for test in self.tests
            )
        )

    def _is_useful(self) -> bool:
        if self.is_widened:
            return True
        lengths: list[Any] = [normal_form(loop.extent) for loop in self.axes]
        return (
            len(self.lanes) < len(self.reduced)
            and all(loop.kind != ForKind.SERIAL for loop in self.axes)
            and all(isinstance(n, int) and 0 < n <= MOST_LANES for n in lengths)
            and prod(lengths) <= _MOST_TOTALS
        )

    def promoted(self, start: PrimExpr | None, promotion: _Promotion) -> Stmt:
        update, dtype = self.update, self.buffer.dtype.working
        shape = [builders.maximum(loop.extent, 0) for loop in self.axes]
        totals = Buffer(shape, dtype, f"{self.buffer.name}_total", scope="local")
        total = BufferLoad(totals, [loop.loop_var for loop in self.axes])
        first = identity_of(update.combine, dtype) if start is None else start
        step = _stored(total, update.combine(total, _widened(update, dtype)), update.store)
        tests = list(map(self._relaxed, self.tests))
        steps = in_loops(self.loops, guarded(self._inner(tests), step))
        parts = stmt_seq(
            AllocBuffer(totals),
            copied(in_loops(self.axes, _stored(total, first, update.store))),
            promotion.statement(steps) if self.is_widened else steps,
            copied(self._result(total, is_started=start is not None)),
        )
        has_terms = [loop.extent > 0 for loop in self.reduced] if start is None else []
        return guarded([*has_terms, *(t for t in tests if not _uses(t, self.loops))], parts)

    def _inner(self, tests: Sequence[PrimExpr]) -> list[PrimExpr]:
        return [test for test in tests if _uses(test, self.loops)]

    def _result(self, total: BufferLoad, is_started: bool) -> Stmt:
        store, element = self.update.store, self.buffer[self.update.store.indices]
        if is_started:
            tests, value = self._inner(self.spatial_tests), total
        else:
            at_first = {loop.loop_var: 0 for loop in self.reduced}
            tests = [substitute(test, at_first) for test in self._inner(self.tests)]
            element = element._replace(span=store.span)
            value = self.update.combine(builders.cast(total.dtype, element), total)
        return in_loops(
            self._by_address(is_started), guarded(tests, _stored(element, value, store))
        )

    def _by_address(self, is_started: bool) -> list[For]:
        """The axes in the order in which to write the result, with neighbours innermost."""
        line = linear_in(offset_of(self.update.store), [x.loop_var for x in self.spatial])
        adjacent = [x for x in self.spatial if line and line[1].get(x.loop_var) == 1]
        if adjacent and adjacent[0].kind == ForKind.UNROLLED and not self.lanes:
            others = [loop for loop in self.axes if loop is not adjacent[0]]
            length = prod(normal_form(loop.extent) for loop in self.axes)
            # Adding to the result also loads it transposed, which takes long to compile.
            is_small = isinstance(length, int) and length <= MOST_LANES * (1 + is_started)
            # Several totals may belong to one element, as for `out[row + lane]`.
            may_meet = any(
                all(mentions(loop.loop_var, index) for loop in self.axes)
                for index in self.update.store.indices
            )
            if len(others) == 1 and is_small and not may_meet:
                return [adjacent[0]._replace(kind=int(ForKind.VECTORIZED)), *others]
            return [*map(_serial, others), adjacent[0]]
        vectors = [x for x in self.spatial if x.kind == ForKind.VECTORIZED]
        line = linear_in(offset_of(self.update.store), [x.loop_var for x in vectors])
        if vectors and line and 1 not in line[1].values() and not self.lanes:
            # Each lane would be a store of its own, and so many take long to compile.
            return [*map(_serial, vectors), *(x for x in self.axes if x not in vectors)]
        return [*(loop for loop in self.axes if loop not in self.lanes), *self.lanes]

    def _relaxed(self, test: PrimExpr) -> PrimExpr:
        """A test that lets steps past the edge through, if all they do is to read padding."""
        if _uses(test, self.reduced):  # It also leaves out terms of totals that are stored.
            return test
        inner = [x for x in self.spatial if mentions(x.loop_var, test)]
        is_harmless = as_limit(test, inner) and all(is_padded(self.update.term, x) for x in inner)
        return substitute(test, {x.loop_var: 0 for x in inner}) if is_harmless else test


def _serial(loop: For) -> For:
    return loop._replace(kind=int(ForKind.SERIAL))


def _uses(test: PrimExpr, loops: Sequence[For]) -> bool:
    return any(mentions(loop.loop_var, test) for loop in loops)


def _stored(element: BufferLoad, value: PrimExpr, like: BufferStore) -> Stmt:
    return BufferStore(element.buffer, value, element.indices, span=like.span)


def _widened(update: Accumulation, dtype: DataType) -> PrimExpr:
    """The term. A product of narrow floats is exact in the wider dtype."""
    term = update.term
    if update.combine is nodes.Add and isinstance(term, nodes.Mul) and term.dtype != dtype:
        return nodes.Mul(builders.cast(dtype, term.a), builders.cast(dtype, term.b))
    return builders.cast(dtype, term)
