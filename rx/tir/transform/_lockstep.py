"""A GPU's threads as plain loops, so that the CPU's emitter need not know them.

Every thread of a block runs up to the next barrier before any goes past it. What a thread keeps
across a barrier becomes an array over the threads. Blocks are shared between cores, and threads
that are neighbours are the lanes of a vector, where `verify_marks` finds that they do not meet.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import groupby
from typing import Any

from rx.arith import normal_form, substitute
from rx.arith.nodes import PrimExpr, Var
from rx.ir import UnsupportedError, rewrite
from rx.tir._buffer import Buffer, BufferLoad
from rx.tir._edit import renewed
from rx.tir._function import PrimFunc
from rx.tir._inspect import LoadOrStore, mentions, operands, walk
from rx.tir._stmt import (
    AllocBuffer,
    Bind,
    BufferStore,
    For,
    ForKind,
    SeqStmt,
    Stmt,
    guarded,
    in_loops,
    stmt_list,
    stmt_seq,
)
from rx.tir.analysis._accesses import Kernel
from rx.tir.analysis._paths import parts_of
from rx.tir.threads import BARRIER, called_by, has_barrier
from rx.tir.transform._divergence import check_barriers
from rx.tir.transform._gpu import lower_launches
from rx.tir.transform._launch_checks import refuse_sure_races
from rx.tir.transform._launches import Launch, has_threads, with_launches
from rx.tir.transform._strips import in_strips

_LANES = 16


def lower_threads(func: PrimFunc) -> PrimFunc:
    """Replace a GPU's threads by loops that compute the same, unless the threads race."""
    if not has_threads(func):
        return func
    refuse_sure_races(Kernel(func := lower_launches(func)))
    return with_launches(check_barriers(func), lambda root: _Block(Launch.at(root)).loops())


def _plain(loop: For, kind: ForKind = ForKind.SERIAL) -> For:
    return loop._replace(kind=int(kind), thread_binding=None)


class _Block:
    def __init__(self, launch: Launch) -> None:
        units = [loop for loop in launch.loops.values() if normal_form(loop.extent) == 1]
        self._body = substitute(launch.body, {loop.loop_var: 0 for loop in units})
        self._threads = launch.crowds
        self._blocks = [x for x in launch.loops.values() if x not in (*units, *self._threads)]
        self._ids = [loop.loop_var for loop in self._threads]
        self._kept: dict[Var | Buffer, Buffer] = {}  # The threads are the last axes of each.

    def loops(self) -> Stmt:
        kinds = [ForKind.PARALLEL, ForKind.SERIAL, ForKind.SERIAL]
        body = guarded((loop.extent > 0 for loop in self._threads), self._together(self._body))
        return in_loops(list(map(_plain, self._blocks, kinds)), body)

    def _together(self, stmt: Stmt) -> Stmt:
        """What all threads reach."""
        rest, done = stmt_list(stmt), list[Stmt]()
        for waits, group in groupby(stmt_list(stmt), has_barrier):
            parts = list(group)
            rest = rest[len(parts) :]
            done += map(self._control, parts) if waits else self._stretch(parts, rest)
        return stmt_seq(*done)

    def _stretch(self, parts: Sequence[Stmt], rest: Sequence[Stmt]) -> list[Stmt]:
        """Statements between two barriers, after the arrays that they need."""
        later, arrays, own = set(map(id, walk(*rest))), list[Stmt](), list[Stmt]()
        for part in parts:
            if isinstance(part, Bind) and id(part.var) in later:
                arrays.append(self._keep(part.var, ()))
                own.append(BufferStore(self._kept[part.var], part.value, self._ids, span=part.span))
            elif not isinstance(part, AllocBuffer):
                own.append(part)
            elif part.buffer.storage_scope == "shared":
                arrays.append(part)
            elif id(part.buffer) in later or self._suits_lanes(part.buffer):
                arrays.append(self._keep(part.buffer, part.buffer.shape))
            else:
                own.append(part)
        return [*arrays, self._each(stmt_seq(*own))] if own else arrays

    def _suits_lanes(self, buffer: Buffer) -> bool:
        """Whether it is better outside the loops over threads, where no vector could have it."""
        is_fixed = all(isinstance(normal_form(extent), int) for extent in buffer.shape)
        return bool(buffer.shape) and is_fixed and not mentions(buffer.data, self._body)

    def _keep(self, old: Var | Buffer, shape: Sequence[PrimExpr]) -> Stmt:
        if isinstance(old, Buffer) and self._ids and mentions(old.data, self._body):
            problem = f"`{old.name}` is passed to a function, and kept across a barrier"
            raise UnsupportedError(f"rx cannot run these threads: {problem}", span=old.span)
        counts = (loop.extent for loop in self._threads)
        self._kept[old] = Buffer((*shape, *counts), old.dtype, old.name, scope="local")
        return AllocBuffer(self._kept[old], old.span)

    def _own(self, root: Any) -> Any:
        def change(old: Any, new: Any) -> Any:
            if isinstance(old, LoadOrStore) and old.buffer in self._kept:
                indices = (*new.indices, *self._ids)
                return new._replace(buffer=self._kept[old.buffer], indices=indices)
            is_kept = isinstance(old, Var) and old in self._kept
            return BufferLoad(self._kept[old], self._ids) if is_kept else new

        return rewrite(root, change, operands)

    def _each(self, part: Stmt) -> Stmt:
        stmt: Stmt = self._own(part)
        if not self._threads:
            return stmt
        *outer, last = self._threads
        inner: Stmt = _plain(last, ForKind.VECTORIZED)._replace(body=stmt)
        if not isinstance(count := normal_form(last.extent), int) or count > _LANES:
            inner = in_strips(inner, _LANES, ForKind.SERIAL)  # type: ignore[arg-type]
        return renewed(in_loops(list(map(_plain, outer)), inner), self._ids)

    def _control(self, stmt: Any) -> Stmt:
        """A barrier, or a loop or a branch around one, on which the threads agree."""
        if called_by(stmt) == BARRIER:
            return SeqStmt(())
        field = "extent" if isinstance(stmt, For) else "condition"
        first = substitute(self._own(getattr(stmt, field)), dict.fromkeys(self._ids, 0))
        parts = {name: self._together(part) for name, part in parts_of(stmt).items()}
        stmt = _plain(stmt) if isinstance(stmt, For) else stmt
        return stmt._replace(**parts, **{field: first})  # type: ignore[no-any-return]
