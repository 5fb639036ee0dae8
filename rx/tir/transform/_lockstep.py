"""Threads as plain loops, for one processor: all run up to a barrier before any goes past it.

What a thread keeps across a barrier becomes an array over the threads.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import groupby
from typing import Any

from rx.arith import builders, substitute
from rx.arith.nodes import PrimExpr, Var
from rx.tir._buffer import Buffer
from rx.tir._function import PrimFunc
from rx.tir._inspect import expressions_of, mentions, walk
from rx.tir._stmt import (
    AllocBuffer,
    AssertStmt,
    Bind,
    BufferStore,
    For,
    ForKind,
    SeqStmt,
    Stmt,
    While,
    in_loops,
    stmt_list,
    stmt_seq,
)
from rx.tir.analysis._paths import parts_of
from rx.tir.analysis._varying import Varying
from rx.tir.threads import has_barrier
from rx.tir.transform._gpu import lower_launches
from rx.tir.transform._launches import Launch, has_threads, with_launches
from rx.tir.transform._scopes import replaced_buffer, with_own_counters


def lower_threads(func: PrimFunc) -> PrimFunc:
    """Replace a GPU's threads by loops that compute the same on one processor."""
    if not has_threads(func):
        return func
    return with_launches(lower_launches(func), lambda root: _Lockstep(Launch.at(root)).launch())


class _Lockstep:
    def __init__(self, launch: Launch) -> None:
        self._launch, self._threads = launch, list(map(_serial, launch.threads))
        self._ids = [loop.loop_var for loop in self._threads]
        self._varying = Varying(launch.body, self._ids, launch.buffers("local"))
        self._kept: list[Buffer] = []  # The local buffers that last across a barrier.
        self._cells: dict[Var, PrimExpr] = {}  # For the variables that do.

    def launch(self) -> Stmt:
        body = substitute(self._sequence(self._launch.body), self._cells)
        for buffer in self._kept:
            copies = buffer._replace(shape=(*(x.extent for x in self._threads), *buffer.shape))
            body = replaced_buffer(body, buffer, copies, self._threads)
        loops = [*self._launch.loops.values()][: len(self._launch.loops) - len(self._threads)]
        return in_loops(list(map(_serial, loops)), with_own_counters(body, self._threads))

    def _sequence(self, body: Stmt) -> Stmt:
        stmts = stmt_list(body)
        shared = [s for s in stmts if isinstance(s, AllocBuffer) and s.buffer.scope() == "shared"]
        pieces: list[list[Stmt]] = []
        for waits, run in groupby((stmt for stmt in stmts if stmt not in shared), has_barrier):
            piece = list(run)
            pieces += [[stmt] for stmt in piece] if waits else [piece]
        result: list[Stmt] = [*shared]
        for position, piece in enumerate(pieces):
            later = [stmt for rest in pieces[position + 1 :] for stmt in rest]
            result.append(
                self._joint(*piece) if has_barrier(piece[0]) else self._each(piece, later)
            )
        return stmt_seq(*result)

    def _each(self, stmts: Sequence[Stmt], later: Sequence[Stmt]) -> Stmt:
        """Statements that each thread runs by itself. The `later` ones may use what they define."""
        used, before, steps = set(map(id, walk(*later))), list[Stmt](), list[Stmt]()
        for stmt in stmts:
            if isinstance(stmt, AllocBuffer) and {id(stmt.buffer), id(stmt.buffer.data)} & used:
                self._kept.append(stmt.buffer)
                before.append(stmt)
            elif isinstance(stmt, Bind) and id(stmt.var) in used:
                self._kept.append(cell := Buffer((), stmt.var.dtype, stmt.var.name, scope="local"))
                before.append(AllocBuffer(cell))
                steps.append(BufferStore(cell, stmt.value, (), span=stmt.span))
                self._cells[stmt.var] = cell[()]
            else:
                steps.append(stmt)
        return stmt_seq(*before, *[in_loops(self._threads, stmt_seq(*steps))] * bool(steps))

    def _joint(self, stmt: Any) -> Stmt:
        """A barrier, or a loop or condition around one, on which all threads must agree."""
        if not (parts := parts_of(stmt)):
            return SeqStmt(())
        parts = {name: stmt_seq(self._sequence(part)) for name, part in parts.items()}
        control = expressions_of(stmt)[-1]  # An extent or a condition.
        if not self._is_own(control):
            return stmt._replace(**parts)  # type: ignore[no-any-return]
        agreed = Buffer((), control.dtype, "agreed")
        # Even a value that cannot vary may be in a local buffer, of which one thread's is taken.
        first = [
            loop._replace(extent=builders.cast(loop.extent.dtype, 1)) for loop in self._threads
        ]
        vote = in_loops(first, BufferStore(agreed, control, ()))
        if stmt in self._varying:
            message = "only some of a block's threads reach a barrier in here"
            check = AssertStmt(builders.equal(agreed[()], control), message, span=stmt.span)
            vote = stmt_seq(vote, in_loops(self._threads, check))
        if isinstance(stmt, While):
            parts["body"] = stmt_seq(parts["body"], vote)
        field = "extent" if isinstance(stmt, For) else "condition"
        return stmt_seq(AllocBuffer(agreed), vote, stmt._replace(**parts, **{field: agreed[()]}))

    def _is_own(self, expr: PrimExpr) -> bool:
        kept = any(node is buffer for node in walk(expr) for buffer in self._kept)
        return kept or any(mentions(var, expr) for var in (*self._ids, *self._cells))


def _serial(loop: For) -> For:
    return loop._replace(kind=int(ForKind.SERIAL), thread_binding=None)
