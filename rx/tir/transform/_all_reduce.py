"""`T.tvm_thread_allreduce`, as a tree of steps in shared memory."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod
from typing import Any

from rx.arith import builders, normal_form
from rx.arith.nodes import PrimExpr, Var
from rx.ir import UnsupportedError
from rx.tir._buffer import Buffer, BufferLoad
from rx.tir._edit import map_inside
from rx.tir._function import PrimFunc
from rx.tir._inspect import mentions
from rx.tir._reduce import CommReducer, combined
from rx.tir._stmt import (
    AllocBuffer,
    AttrStmt,
    Bind,
    BufferStore,
    For,
    ForKind,
    IfThenElse,
    Stmt,
    stmt_seq,
)
from rx.tir.threads import ALL_REDUCE, called_by
from rx.tir.transform._barriers import barrier
from rx.tir.transform._launches import Launch, with_launches

_MOST_LEVELS = 16  # Of the tree, for a number of threads that is not constant.


def lower_all_reduce(func: PrimFunc) -> PrimFunc:
    """Replace the reductions across the threads of unified launches by stores and barriers."""
    return with_launches(func, lambda root: _Lowering(Launch.at(root)).launch())


def assigned(elements: Sequence[BufferLoad], values: Sequence[PrimExpr], span: Any) -> Stmt:
    """Stores of values that are all computed before any is stored."""
    if len(values) == 1:
        return BufferStore(elements[0].buffer, values[0], elements[0].indices, span=span)
    names = [Var("combined", value.dtype) for value in values]
    stores = (
        assigned([element], [name], span) for element, name in zip(elements, names, strict=True)
    )
    return stmt_seq(*map(Bind, names, values), *stores)


class _Lowering:
    def __init__(self, launch: Launch) -> None:
        self._launch, self._scratch = launch, list[Buffer]()

    def launch(self) -> Stmt:
        body = self._statement(self._launch.body, None)
        return self._launch.around(stmt_seq(*map(AllocBuffer, self._scratch), body))

    def _statement(self, stmt: Stmt, reducer: CommReducer | None) -> Stmt:
        if isinstance(stmt, AttrStmt) and isinstance(stmt.node, CommReducer):
            return self._statement(stmt.body, stmt.node)
        if called_by(stmt) == ALL_REDUCE:
            return self._tree(stmt, reducer)
        return map_inside(stmt, lambda part: self._statement(part, reducer))

    def _tree(self, stmt: Any, reducer: CommReducer | None) -> Stmt:
        (count, *args), span = stmt.value.args, stmt.span
        n = count.value
        values, takes_part, results = args[:n], args[n], args[n + 1 : 2 * n + 1]
        if reducer is None:
            raise UnsupportedError(
                'this reduction across threads is in no "reduce_scope"', span=span
            )
        if len(reducer.result) != n or not all(isinstance(x, BufferLoad) for x in results):
            raise UnsupportedError(
                f"this reduction needs {len(reducer.result)} elements for its results",
                span=span,
            )
        threads = self._launch.threads
        over = [loop for loop in threads if mentions(loop.loop_var, *args[2 * n + 1 :])]
        group, groups = _flattened([loop for loop in threads if loop not in over])
        rank, size = _flattened(over)
        # Neighbouring threads get neighbouring elements, which lie in different banks.
        order = 1 if any(loop.thread_binding == "threadIdx.x" for loop in over) else -1
        shape = (groups, size)[::order]
        scratch = [Buffer(shape, v.dtype, "partial", scope="shared") for v in reducer.lhs]
        self._scratch += scratch

        def at(position: Any) -> list[BufferLoad]:
            return [BufferLoad(buffer, (group, position)[::order], span=span) for buffer in scratch]

        pairs = zip(values, reducer.identity_element, strict=True)
        given = [builders.if_then_else(takes_part, value, neutral) for value, neutral in pairs]
        known, level = normal_form(size), Var("level", "int32")
        levels = max(known - 1, 0).bit_length() if isinstance(known, int) else _MOST_LEVELS
        half = builders.shift_right((1 << levels) >> 1, level)
        step = IfThenElse(
            builders.logical_and(rank < half, rank + half < size),
            assigned(at(rank), combined(reducer, at(rank), at(rank + half)), span),
        )
        return stmt_seq(
            assigned(at(rank), given, span),
            barrier(),
            For(level, 0, levels, ForKind.UNROLLED, stmt_seq(step, barrier())),
            assigned(results, at(0), span),
            barrier(),
        )


def _flattened(loops: Sequence[For]) -> tuple[PrimExpr, PrimExpr]:
    """A thread's number among those of some loops, and how many there are."""
    number = builders.convert(0)
    for loop in loops:
        number = number * loop.extent + loop.loop_var
    return number, builders.convert(prod((loop.extent for loop in loops), start=1))
