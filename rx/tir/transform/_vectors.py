"""Vector statements as loops over their lanes, so that neither executor has to know vectors."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from rx.arith import normal_form
from rx.arith.nodes import Call, PrimExpr, Range, Shuffle, Var
from rx.ir import INT32, Error, rewrite, structural_equal
from rx.tir._buffer import Buffer, BufferLoad, BufferRegion
from rx.tir._edit import flattened
from rx.tir._function import PrimFunc
from rx.tir._inspect import LoadOrStore, is_stable, linear_in, operands, substatements, walk
from rx.tir._stmt import (
    AllocBuffer,
    Bind,
    BufferStore,
    Evaluate,
    For,
    ForKind,
    MatchBufferRegion,
    Stmt,
    guarded,
    stmt_seq,
)
from rx.tir.analysis._memory import behind, owners, windows_in
from rx.tir.calls import NATIVE_CALLS
from rx.tir.pointers import name_called
from rx.tir.transform._hoisting import hoisted
from rx.tir.transform._lanes import FIRST, Lanes
from rx.tir.vectors import load_vector, store_vector

_ON_WHOLE_VECTORS = (*NATIVE_CALLS, "tirx.load_vector", "tirx.store_vector")


def lower_vectors(func: PrimFunc, overlapping: bool = False) -> PrimFunc:
    """Replace vectors by `T.vectorized` loops. A buffer of vectors gets an axis for the lanes.

    With `overlapping`, the result is also right for arguments that share memory.
    """
    nodes = walk(func.body)
    if not any(map(_needs_lowering, (*nodes, *func.buffer_map.values()))):
        return func
    lowering = _Lowering(func, nodes, overlapping)
    body = rewrite(hoisted(func.body, _runs_once), lowering.statement, substatements)
    buffers = {var: buffer.of_scalars for var, buffer in func.buffer_map.items()}
    return func._replace(body=body, buffer_map=buffers)


def _needs_lowering(node: Any) -> bool:
    if isinstance(node, LoadOrStore) and node.predicate is not None:
        return True
    if isinstance(node, (PrimExpr, Buffer)) and node.dtype.lanes > 1:
        return True
    return isinstance(node, Shuffle)


def _runs_once(node: Any) -> bool:
    """Whether it is a call that may not be repeated for each lane."""
    return name_called(node) in (*_ON_WHOLE_VECTORS, "tirx.tvm_call_packed")


def _each_lane(lanes: int, body: Callable[[PrimExpr], Stmt]) -> Stmt:
    if lanes == 1:
        return body(FIRST)
    return For(lane := Var("lane", INT32), 0, lanes, ForKind.VECTORIZED, body(lane))


class _Lowering:
    def __init__(self, func: PrimFunc, nodes: Sequence[Any], overlapping: bool) -> None:
        self._lanes, self._windows = Lanes(), windows_in(nodes)
        self._memories: dict[Var, object] = dict(owners(func, nodes))
        if overlapping:
            self._memories |= {buffer.data: func for buffer in func.buffer_map.values()}
        self._before: list[Stmt] = []

    def statement(self, _: Stmt, stmt: Any) -> Stmt:
        self._before = []
        try:
            last = self._lowered(stmt)
        except Error as error:
            raise error.at(stmt.span) from None
        return stmt_seq(*self._before, *last)

    def _lowered(self, stmt: Any) -> Sequence[Stmt]:
        if isinstance(stmt, BufferStore):
            return [self._store(stmt)]
        if not isinstance(stmt, (Bind, Evaluate)):
            return [flattened(self._with_scalars(stmt))]
        value, lanes = stmt.value, stmt.value.dtype.lanes
        if isinstance(value, Call) and value.op.name in _ON_WHOLE_VECTORS:
            call = value._replace(args=tuple(map(self._argument, value.args)))
            if lanes == 1 or isinstance(stmt, Evaluate):
                return [stmt._replace(value=call)]
            result = self._temporary(value, stmt.var.name)
            self._lanes.vectors[stmt.var] = result[:].as_vector()
            return [Evaluate(store_vector(result.data, call), stmt.span)]
        if lanes == 1:
            return [self._with_scalars(stmt)]
        if isinstance(stmt, Evaluate):
            return [
                _each_lane(lanes, lambda lane: Evaluate(self._lanes.of(value, lane), stmt.span))
            ]
        is_free = is_stable(value)  # Then analysis sees a ramp as the index that it is.
        self._lanes.vectors[stmt.var] = value if is_free else self._kept(value, stmt.var.name)
        return []

    def _with_scalars(self, node: Any) -> Any:
        """A statement or a part of a block, in which only scalars are computed from vectors."""
        parts = [part for part in operands(node) if not isinstance(part, Stmt)]
        if isinstance(node, BufferRegion) and (lanes := node.buffer.dtype.lanes) > 1:
            node = BufferRegion(node.buffer.of_scalars, [*node.region, Range(lanes)])
            return self._with_scalars(node)

        def change(old: Any, new: Any) -> Any:
            if old is node:
                return new
            if isinstance(old, Buffer):
                return old.of_scalars
            return self._lanes.of(old) if isinstance(old, PrimExpr) else self._with_scalars(old)

        is_code = isinstance(node, (Stmt, BufferRegion, MatchBufferRegion, Range))
        return rewrite(node, change, lambda n: parts if n is node else ()) if is_code else node

    def _argument(self, arg: PrimExpr) -> PrimExpr:
        if arg.dtype.lanes == 1:
            return self._lanes.of(arg)
        return load_vector(arg.dtype, self._kept(arg, "argument").buffer.data)

    def _temporary(self, model: PrimExpr, name: str) -> Buffer:
        buffer = Buffer(model.dtype.lanes, model.dtype.element, name, scope="local")
        self._memories[buffer.data] = buffer
        self._before.append(AllocBuffer(buffer))
        return buffer

    def _kept(self, value: PrimExpr, name: str, predicate: PrimExpr | None = None) -> BufferLoad:
        """A load of the lanes that a value has now."""
        buffer = self._temporary(value, name)

        def store(lane: PrimExpr) -> Stmt:
            conditions = [] if predicate is None else [self._lanes.of(predicate, lane)]
            stmt = BufferStore(buffer, self._lanes.of(value, lane), [lane], span=value.span)
            return guarded(conditions, stmt)

        self._before.append(_each_lane(value.dtype.lanes, store))
        return BufferLoad(buffer, [slice(None)])

    def _store(self, store: BufferStore) -> Stmt:
        predicate, value, indices = store.predicate, store.value, list(store.indices)
        if value.dtype.lanes > 1:
            if predicate is not None and self._is_disturbed(predicate, store):
                predicate = self._kept(predicate, "mask")
            if self._is_disturbed(value, store):
                value = self._kept(value, "lanes", predicate)
            for axis, index in enumerate(indices):
                if self._is_disturbed(index, store):
                    is_by_lane = index.dtype.lanes == value.dtype.lanes
                    indices[axis] = self._kept(index, "places", predicate if is_by_lane else None)

        def one(lane: PrimExpr) -> Stmt:
            place = self._lanes.indices(store.buffer, indices, lane)
            scalar = self._lanes.of(value, lane)
            conditions = [] if predicate is None else [self._lanes.of(predicate, lane)]
            stmt = BufferStore(store.buffer.of_scalars, scalar, place, span=store.span)
            return guarded(conditions, stmt)

        return _each_lane(value.dtype.lanes, one)

    def _is_disturbed(self, part: PrimExpr, store: BufferStore) -> bool:
        """Whether one lane of a part of a store may read what another lane writes."""
        lane = Var("lane", INT32)
        place = self._lanes.indices(store.buffer, store.indices, lane)
        _, slopes = linear_in(normal_form(place[-1]), [lane]) or (0, {})
        is_apart = isinstance(slopes.get(lane), int)
        is_by_lane = part.dtype.lanes in (1, store.value.dtype.lanes)
        for load in walk(self._lanes.of(part, lane)):
            if isinstance(load, BufferLoad) and self._may_share(load.buffer, store.buffer):
                is_own = load.buffer is store.buffer.of_scalars and is_apart and is_by_lane
                if not (is_own and structural_equal(load.indices, tuple(place))):
                    return True
        return False

    def _may_share(self, *buffers: Buffer) -> bool:
        a, b = (self._memories.get(behind(buffer.data, self._windows)) for buffer in buffers)
        return a is b or a is None or b is None
