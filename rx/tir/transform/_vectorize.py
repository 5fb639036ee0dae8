"""`T.vectorized` loops as vector statements, which is the reverse of `lower_vectors`."""

from __future__ import annotations

from typing import Any

from rx.arith import BINARY, scalar_operands, substitute
from rx.arith.builders import cast
from rx.arith.nodes import (
    Add,
    Call,
    Cast,
    IntImm,
    Mul,
    Not,
    PrimExpr,
    Ramp,
    Select,
    Shuffle,
    Sub,
    Var,
)
from rx.ir import MOST_LANES, rewrite
from rx.tir._buffer import Buffer, BufferLoad
from rx.tir._edit import map_inside
from rx.tir._function import PrimFunc
from rx.tir._inspect import as_choice, mentions, operands, substatements, walk
from rx.tir._stmt import (
    AllocBuffer,
    Bind,
    BufferStore,
    For,
    ForKind,
    IfThenElse,
    SBlock,
    SeqStmt,
    Stmt,
    stmt_seq,
)
from rx.tir.analysis._accesses import Kernel
from rx.tir.analysis._dependence import is_independent


def vectorize_loop(func: PrimFunc, enable_vectorize: bool = True) -> PrimFunc:
    """Write each `T.vectorized` loop with vectors, as far as that computes the same.

    The rest becomes a serial loop, as all do without `enable_vectorize`. A loop around a block
    stays as it is, so `LowerBlocks` comes first.
    """
    kernel = Kernel(func)

    def change(old: Stmt, new: Any) -> Any:
        if not (isinstance(old, For) and old.kind == ForKind.VECTORIZED):
            return new
        nodes, serial = walk(new.body), new._replace(kind=int(ForKind.SERIAL))
        if any(isinstance(node, SBlock) for node in nodes):
            return new
        lanes = old.extent.value if isinstance(old.extent, IntImm) else 0
        is_fit = enable_vectorize and 1 < lanes <= MOST_LANES and not any(map(_is_unfit, nodes))
        try:
            is_fit = is_fit and is_independent(kernel, old)
            return _Vectorizer(serial, lanes).statement(new.body) if is_fit else serial
        except _LaneByLane:
            return serial

    return func.with_body(rewrite(func.body, change, substatements))


def _is_unfit(node: Any) -> bool:
    is_vector = isinstance(node, (PrimExpr, Buffer)) and node.dtype.lanes > 1
    return is_vector or isinstance(node, (AllocBuffer, Shuffle))


class _LaneByLane(Exception):
    """No vector statement does what this one does."""


class _Vectorizer:
    def __init__(self, loop: For, lanes: int) -> None:
        self._loop, self._lanes = loop, lanes
        self._ramp = Ramp(loop.min, 1, lanes)
        self._bound: dict[Var, Var] = {}  # The vector that each variable of the body has become.

    def statement(self, stmt: Stmt) -> Stmt:
        if isinstance(stmt, SeqStmt):
            return stmt_seq(*map(self.statement, stmt.seq))
        bound = list(self._bound)
        try:
            return self._as_vectors(stmt)
        except _LaneByLane:
            if isinstance(stmt, Bind) or any(mentions(var, stmt) for var in bound):
                raise
        old = self._loop.loop_var
        own = Var(f"{old.name}_s", old.dtype)
        return self._loop._replace(loop_var=own, body=substitute(stmt, {old: own}))

    def _as_vectors(self, stmt: Stmt) -> Stmt:
        if isinstance(stmt, BufferStore):
            indices = self._indices(list(map(self._value, stmt.indices)))
            value = cast(stmt.value.dtype.with_lanes(self._lanes), self._value(stmt.value))
            if not indices or indices[-1].dtype.lanes == 1 or stmt.predicate is not None:
                raise _LaneByLane
            return BufferStore(stmt.buffer, value, indices, span=stmt.span)
        if isinstance(stmt, Bind):
            if (value := self._value(stmt.value)).dtype.lanes == 1:
                return stmt
            self._bound[stmt.var] = Var(stmt.var.name, value.dtype)
            return Bind(self._bound[stmt.var], value, stmt.span)
        is_control = isinstance(stmt, (For, IfThenElse))
        if not is_control or any(self._value(x) is not x for x in scalar_operands(stmt)):
            raise _LaneByLane
        return map_inside(stmt, self.statement)

    @staticmethod
    def _indices(indices: Any) -> Any:
        if any(index.dtype.lanes > 1 for index in indices[:-1]):
            raise _LaneByLane
        return indices

    def _value(self, expr: PrimExpr) -> PrimExpr:
        def change(old: Any, new: Any) -> Any:
            if old is self._loop.loop_var:
                return self._ramp
            if isinstance(old, (Var, Buffer)):
                return self._bound.get(old, old)  # type: ignore[arg-type]
            return old if new is old else self._widened(new)

        return rewrite(expr, change, operands)  # type: ignore[no-any-return]

    def _widened(self, node: Any) -> PrimExpr:
        """A node that has been given vectors for some of its operands."""

        def wide(value: PrimExpr) -> PrimExpr:
            return cast(value.dtype.with_lanes(self._lanes), value)

        if type(node) in BINARY:
            ramp = _as_ramp(node)
            return type(node)(node.a, node.b, node.span) if ramp is None else ramp
        if isinstance(node, BufferLoad) and node.predicate is None:
            return BufferLoad(node.buffer, self._indices(node.indices), span=node.span)
        if isinstance(node, Select):
            return Select(wide(node.condition), wide(node.true_value), wide(node.false_value))
        dtype = node.dtype.with_lanes(self._lanes)
        if not isinstance(node, Call):
            if not isinstance(node, (Cast, Not)):
                raise _LaneByLane
            return node._replace(dtype=dtype)
        if choice := as_choice(node):
            if choice[0].dtype.lanes > 1:
                raise _LaneByLane
            return node._replace(dtype=dtype, args=(choice[0], *map(wide, choice[1:])))
        if not (node.op.has_attr("FCompute") or node.op.name == "tirx.reinterpret"):
            raise _LaneByLane
        return node._replace(dtype=dtype, args=tuple(map(wide, node.args)))


def _as_ramp(node: Any) -> Ramp | None:
    """A sum, difference or product of integers that still moves in even steps."""
    sides = node.a, node.b
    ramps = [side for side in sides if isinstance(side, Ramp)]
    if not isinstance(node, (Add, Sub, Mul)) or not node.a.dtype.is_int:
        return None
    if len(ramps) != sum(side.dtype.lanes > 1 for side in sides) or (
        isinstance(node, Mul) and len(ramps) > 1
    ):
        return None
    combine = BINARY[type(node)][0]
    bases = [side.base if isinstance(side, Ramp) else side for side in sides]
    steps = [s.stride if isinstance(s, Ramp) else s if isinstance(node, Mul) else 0 for s in sides]
    return Ramp(combine(*bases), combine(*steps), ramps[0].lanes)
