"""The barriers that keep the threads of a block in the order of the text."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

from rx.arith import atoms, is_unknown, normal_form
from rx.tir._function import PrimFunc
from rx.tir._stmt import For, ForKind, SeqStmt, Stmt, While, stmt_seq
from rx.tir.analysis._accesses import Access, Kernel
from rx.tir.analysis._dependence import keeps_apart
from rx.tir.analysis._paths import is_within, parts_of
from rx.tir.threads import BARRIER, barrier, called_by, has_barrier
from rx.tir.transform._divergence import with_barriers_reached
from rx.tir.transform._launches import Launch, with_launches
from rx.tir.transform._staging import with_barriers_settled


def insert_barriers(func: PrimFunc) -> PrimFunc:
    """Put a barrier between statements of a unified launch in which two threads may meet.

    All threads come to it, even where they differ on a condition. None can help within a statement.
    """
    kernel, added = Kernel(func), set[Stmt]()

    def synchronised(root: For) -> Stmt:
        launch = Launch.at(root)
        return launch.around(_Planner(kernel, launch, added).statement(launch.body).stmt)

    return with_barriers_settled(with_barriers_reached(with_launches(func, synchronised), added))


class _Stretch(NamedTuple):
    """A statement with its barriers, and the accesses that none keeps from what is around it."""

    stmt: Stmt
    head: list[Access]
    tail: list[Access]
    always_waits: bool = False


class _Planner:
    def __init__(self, kernel: Kernel, launch: Launch, added: set[Stmt]) -> None:
        self._kernel, self._added, self._varying = kernel, added, launch.varying()
        self._depths = [len(kernel.place(loop).loops) for loop in launch.crowds]
        written = {access.buffer for access in kernel.within(launch.body) if access.is_write}
        self._watched = written.difference(launch.buffers("local")) if self._depths else set()
        self._may_meet = cache(self._may_meet_uncached)

    def statement(self, stmt: Stmt) -> _Stretch:
        if called_by(stmt) == BARRIER:
            return _Stretch(stmt, [], [], always_waits=True)
        if isinstance(stmt, SeqStmt):
            return self._sequence(list(map(self.statement, stmt.seq)))
        accesses = [
            access for access in self._kernel.within(stmt) if access.buffer in self._watched
        ]
        if not parts_of(stmt) or not (accesses or has_barrier(stmt)):
            return _Stretch(stmt, accesses, accesses)
        control = [access for access in accesses if access.place.path[-1] is stmt]
        test = _Stretch(SeqStmt(()), control, control)
        parts = {n: self._sequence([test, self.statement(p)]) for n, p in parts_of(stmt).items()}
        if isinstance(stmt, (For, While)):
            return self._loop(stmt, parts["body"], control)
        second = parts.get("else_case") if stmt in self._varying else None  # Both arms may run.
        if second and self._clash(parts["then_case"].tail, second.head):
            parts["else_case"] = second._replace(stmt=stmt_seq(self._barrier(), second.stmt))
        return _Stretch(
            stmt._replace(**{name: part.stmt for name, part in parts.items()}),
            [access for part in parts.values() for access in part.head],
            [*control, *(access for part in parts.values() for access in part.tail)],
        )

    def _sequence(self, parts: Sequence[_Stretch]) -> _Stretch:
        stmts, head, pending, has_waited = list[Stmt](), list[Access](), list[Access](), False
        for part in parts:
            if self._clash(pending, part.head):
                stmts.append(self._barrier())
                pending, has_waited = [], True
            stmts.append(part.stmt)
            head += [] if has_waited else part.head
            pending = [*([] if part.always_waits else pending), *part.tail]
            has_waited |= part.always_waits
        return _Stretch(stmt_seq(*stmts), head, pending, has_waited)

    def _loop(self, loop: Any, body: _Stretch, control: list[Access]) -> _Stretch:
        if self._clash(body.tail, body.head):
            body = _Stretch(stmt_seq(body.stmt, self._barrier()), body.head, [], always_waits=True)
        extent = normal_form(loop.extent) if isinstance(loop, For) else None
        always_waits = body.always_waits and isinstance(extent, int) and extent > 0
        loop = loop._replace(body=body.stmt)
        if isinstance(loop, For) and loop.kind == ForKind.VECTORIZED and body.always_waits:
            loop = loop._replace(kind=int(ForKind.SERIAL))
        return _Stretch(loop, body.head, [*control, *body.tail], always_waits)

    def _barrier(self) -> Stmt:
        self._added.add(stmt := barrier())
        return stmt

    def _clash(self, earlier: Sequence[Access], later: Sequence[Access]) -> bool:
        return any(
            self._may_meet(*((a, b) if a.is_write else (b, a)))
            for a in earlier
            for b in later
            if a.buffer is b.buffer and (a.is_write or b.is_write) and a is not b
        )

    def _may_meet_uncached(self, write: Access, other: Access) -> bool:
        """Whether two threads of one block may touch one element, each by one of the accesses."""
        loops, fixed = write.place.loops, self._depths[0]
        used = {atom for index in write.indices for atom in atoms(index)}
        # Each thread writes one element, so two that met here would race whatever is between them.
        is_one_place = (
            write.indices == other.indices
            and self._goes_with(write, other)
            and not any(map(is_unknown, write.indices))
            and used.isdisjoint(loop.counter for loop in loops[self._depths[-1] + 1 :])
        )
        return not all(
            (is_one_place and loops[depth].counter in used)
            or keeps_apart([write, other], depth, fixed)
            for depth in self._depths
        )

    def _goes_with(self, write: Access, other: Access) -> bool:
        """Whether a thread that makes the other access makes the write too."""
        mine, theirs = write.place, other.place
        if mine.is_certain and set(mine.guards) <= set(theirs.guards):
            around = [stmt for stmt in mine.path if isinstance(stmt, For)]
        else:
            around = list(mine.path[:-1])
        return not any(stmt in self._varying for stmt in around if not is_within(theirs.path, stmt))
