"""The barriers that keep the threads of a block in the order of the text."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

from rx.arith import atoms, is_unknown, normal_form
from rx.tir._function import PrimFunc
from rx.tir._stmt import Evaluate, For, ForKind, SeqStmt, Stmt, While, stmt_seq
from rx.tir.analysis._accesses import Access, Kernel
from rx.tir.analysis._dependence import owns
from rx.tir.analysis._paths import parts_of
from rx.tir.analysis._varying import Varying
from rx.tir.threads import BARRIER, called_by, has_barrier, tvm_storage_sync
from rx.tir.transform._launches import Launch, with_launches
from rx.tir.transform._staging import with_barriers_settled


def barrier() -> Stmt:
    return Evaluate(tvm_storage_sync("shared"))


def insert_barriers(func: PrimFunc) -> PrimFunc:
    """Put a barrier between statements of a unified launch in which two threads may meet.

    None goes where only some threads would reach it, and none can help within one statement.
    """
    kernel = Kernel(func)

    def synchronised(root: For) -> Stmt:
        launch = Launch.at(root)
        return launch.around(_Planner(kernel, launch).statement(launch.body).stmt)

    return with_barriers_settled(with_launches(func, synchronised))


class _Stretch(NamedTuple):
    """A statement with its barriers, and the accesses that none keeps from what is around it."""

    stmt: Stmt
    head: list[Access]
    tail: list[Access]
    always_waits: bool = False


class _Planner:
    def __init__(self, kernel: Kernel, launch: Launch) -> None:
        self._kernel, local = kernel, launch.buffers("local")
        threads = [loop for loop in launch.threads if normal_form(loop.extent) != 1]
        self._depths = [len(kernel.place(loop).loops) for loop in threads]
        self._varying = Varying(launch.body, [loop.loop_var for loop in threads], local)
        written = {access.buffer for access in kernel.within(launch.body) if access.is_write}
        self._watched = written.difference(local) if threads else set()
        self._may_meet = cache(self._may_meet_uncached)

    def statement(self, stmt: Stmt) -> _Stretch:
        if called_by(stmt) == BARRIER:
            return _Stretch(stmt, [], [], always_waits=True)
        if isinstance(stmt, SeqStmt):
            return self._sequence(list(map(self.statement, stmt.seq)))
        accesses = [
            access for access in self._kernel.within(stmt) if access.buffer in self._watched
        ]
        # A barrier of its own is the author's word that all threads come here.
        if not parts_of(stmt) or not (
            has_barrier(stmt) or (accesses and stmt not in self._varying)
        ):
            return _Stretch(stmt, accesses, accesses)
        control = [access for access in accesses if access.place.path[-1] is stmt]
        test = _Stretch(SeqStmt(()), control, control)
        parts = {n: self._sequence([test, self.statement(p)]) for n, p in parts_of(stmt).items()}
        if isinstance(stmt, (For, While)):
            return self._loop(stmt, parts["body"], control)
        return _Stretch(
            stmt._replace(**{name: part.stmt for name, part in parts.items()}),
            [access for part in parts.values() for access in part.head],
            [*control, *(access for part in parts.values() for access in part.tail)],
        )

    def _sequence(self, parts: Sequence[_Stretch]) -> _Stretch:
        stmts, head, pending, has_waited = list[Stmt](), list[Access](), list[Access](), False
        for part in parts:
            if self._clash(pending, part.head):
                stmts.append(barrier())
                pending, has_waited = [], True
            stmts.append(part.stmt)
            head += [] if has_waited else part.head
            pending = [*([] if part.always_waits else pending), *part.tail]
            has_waited |= part.always_waits
        return _Stretch(stmt_seq(*stmts), head, pending, has_waited)

    def _loop(self, loop: Any, body: _Stretch, control: list[Access]) -> _Stretch:
        if self._clash(body.tail, body.head):
            body = _Stretch(stmt_seq(body.stmt, barrier()), body.head, [], always_waits=True)
        extent = normal_form(loop.extent) if isinstance(loop, For) else None
        always_waits = body.always_waits and isinstance(extent, int) and extent > 0
        loop = loop._replace(body=body.stmt)
        if isinstance(loop, For) and loop.kind == ForKind.VECTORIZED and body.always_waits:
            loop = loop._replace(kind=int(ForKind.SERIAL))
        return _Stretch(loop, body.head, [*control, *body.tail], always_waits)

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
        # Each thread has one element, so two that met here would race whatever is between them.
        is_one_place = (
            write.indices == other.indices
            and not any(map(is_unknown, write.indices))
            and used.isdisjoint(loop.counter for loop in loops[self._depths[-1] + 1 :])
        )
        return not all(
            all(-loops[depth].counter.poly in access.place.guards for access in (write, other))
            or (is_one_place and loops[depth].counter in used)
            or owns([write, other], depth, fixed)
            for depth in self._depths
        )
