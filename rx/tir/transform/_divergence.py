"""Barriers under conditions, and in loops, on which the threads of a block may differ.

All threads are led through such a statement, and each is idle in the parts that it would have
skipped. Then each comes to every barrier.
"""

from __future__ import annotations

from collections.abc import Callable, Collection
from functools import cached_property
from typing import Any

from rx.arith import builders, to_expr
from rx.arith.nodes import IntImm, PrimExpr, Var
from rx.tir._buffer import Buffer
from rx.tir._edit import map_inside
from rx.tir._function import PrimFunc
from rx.tir._inspect import DIVISIONS, is_stable, walk
from rx.tir._stmt import (
    AllocBuffer,
    AssertStmt,
    Bind,
    BufferStore,
    For,
    IfThenElse,
    SeqStmt,
    Stmt,
    While,
    guarded,
    statements_in,
    stmt_seq,
)
from rx.tir.analysis._accesses import Kernel
from rx.tir.threads import BARRIER, barrier, called_by, thread_of
from rx.tir.transform._launches import Launch, with_launches

AtBarrier = Callable[[PrimExpr, Stmt], Stmt]  # It gets the condition on which a thread is busy.


def with_barriers_reached(func: PrimFunc, barriers: Collection[Stmt]) -> PrimFunc:
    """A lowered kernel in which all the threads of a block come to each of some barriers."""
    return _Convoy(func, barriers, lambda _, stmt: stmt).kernel()


def check_barriers(func: PrimFunc) -> PrimFunc:
    """A lowered kernel that fails as it runs, if only some threads of a block reach a barrier."""

    def checked(is_busy: PrimExpr, stmt: Stmt) -> Stmt:
        vote, is_any = _vote(is_busy)  # It is a barrier too.
        message = "only some of a block's threads reach a barrier here"
        return stmt_seq(vote, AssertStmt(builders.equal(is_busy, is_any), message, stmt.span))

    barriers = {stmt for stmt in statements_in(func.body) if called_by(stmt) == BARRIER}
    return _Convoy(func, barriers, checked).kernel()


class _Convoy:
    def __init__(self, func: PrimFunc, barriers: Collection[Stmt], at_barrier: AtBarrier) -> None:
        self._func, self._barriers, self._at_barrier = func, barriers, at_barrier

    def kernel(self) -> PrimFunc:
        return with_launches(self._func, self._launch) if self._barriers else self._func

    def _launch(self, root: For) -> Stmt:
        launch = Launch.at(root)
        varying = launch.varying()

        def together(stmt: Stmt) -> Stmt:
            if stmt in self._barriers or not self._waits(stmt):
                return stmt
            if stmt in varying:
                return self._where(builders.convert(True), stmt)
            return map_inside(stmt, together)

        return launch.around(together(launch.body))

    def _waits(self, stmt: Stmt) -> bool:
        return any(part in self._barriers for part in statements_in(stmt))

    def _where(self, is_busy: PrimExpr, stmt: Any) -> Stmt:
        """What all threads go through, in place of a statement that only the busy ones run."""
        if stmt in self._barriers:
            return self._at_barrier(is_busy, stmt)
        if isinstance(stmt, SeqStmt):
            return stmt_seq(*(self._where(is_busy, part) for part in stmt.seq))
        if isinstance(stmt, AllocBuffer):
            return stmt
        if isinstance(stmt, Bind):
            zero = builders.const(0, stmt.var.dtype)
            return stmt._replace(value=builders.if_then_else(is_busy, stmt.value, zero))
        if not self._waits(stmt):
            return guarded([is_busy], stmt)
        if isinstance(stmt, IfThenElse):
            return self._branch(is_busy, stmt)
        return self._count(is_busy, stmt) if isinstance(stmt, For) else self._repeat(is_busy, stmt)

    def _branch(self, is_busy: PrimExpr, stmt: IfThenElse) -> Stmt:
        if not is_stable(stmt.condition):
            held = Bind(Var("is_taken", "bool"), stmt.condition, stmt.span)
            return self._where(is_busy, stmt_seq(held, stmt._replace(condition=held.var)))
        arms = (
            (stmt.condition, stmt.then_case),
            (builders.logical_not(stmt.condition), stmt.else_case),
        )
        taken = (
            (builders.logical_and(is_busy, test), arm) for test, arm in arms if arm is not None
        )
        return stmt_seq(*(self._where(*pair) for pair in taken))

    def _count(self, is_busy: PrimExpr, loop: For) -> Stmt:
        var = loop.loop_var
        if (most := self._most_steps(loop)) is not None:
            body = self._where(builders.logical_and(is_busy, var < loop.extent), loop.body)
            return loop._replace(extent=most, body=body)
        end = Bind(Var(f"{var.name}_end", var.dtype), loop.extent, loop.span)
        counter = Buffer((), var.dtype, "counter", scope="local")
        step = stmt_seq(Bind(var, counter[()]), BufferStore(counter, var + 1, ()), loop.body)
        steps = While(counter[()] < end.var, step, loop.span)
        start = AllocBuffer(counter), BufferStore(counter, 0, ())
        return self._where(is_busy, stmt_seq(end, *start, steps))

    @cached_property
    def _kernel(self) -> Kernel:
        return Kernel(self._func)

    def _most_steps(self, loop: For) -> PrimExpr | None:
        """A bound that all threads of a block agree on, and that idle ones can compute too."""
        kernel, place = self._kernel, self._kernel.place(loop)
        depth = len(kernel.place(next(filter(thread_of, place.path))).loops)
        sweep = kernel.sweep(place, depth, [kernel.dimension(loop.extent)])
        if not is_stable(loop.extent) or (ends := sweep.hull(sweep.values[0])) is None:
            return None
        most = to_expr(ends[1], loop.extent.dtype)
        divisors = (node.b for node in walk(most) if isinstance(node, DIVISIONS))
        return most if all(isinstance(divisor, IntImm) for divisor in divisors) else None

    def _repeat(self, is_busy: PrimExpr, loop: While) -> Stmt:
        """All go on as long as any does."""
        own, anyone = (Buffer((), "bool", name, scope="local") for name in ("goes_on", "any_does"))
        vote, is_any = _vote(own[()])
        step = stmt_seq(
            BufferStore(own, builders.logical_and(own[()], loop.condition), (), span=loop.span),
            vote,
            BufferStore(anyone, is_any, ()),
            self._where(own[()], loop.body),
        )
        start = BufferStore(own, is_busy, ()), BufferStore(anyone, True, ())
        return stmt_seq(AllocBuffer(own), AllocBuffer(anyone), *start, While(anyone[()], step))


def _vote(condition: PrimExpr) -> tuple[Stmt, Var]:
    """What all threads of a block run to learn whether a condition holds in any, and the answer."""
    ballot, is_any = Buffer((), "bool", "ballot", scope="shared"), Var("is_any", "bool")
    steps = (
        BufferStore(ballot, False, ()),
        guarded([condition], BufferStore(ballot, True, ())),
        Bind(is_any, ballot[()]),
    )
    return stmt_seq(AllocBuffer(ballot), *(stmt_seq(step, barrier()) for step in steps)), is_any
