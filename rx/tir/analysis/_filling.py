"""Whether a kernel's result depends on what an output held before."""

from __future__ import annotations

from enum import Enum, auto
from typing import Any

from rx.arith.nodes import PrimExpr, Var
from rx.ir import post_order
from rx.tir._buffer import Buffer, BufferLoad
from rx.tir._inspect import (
    LoadOrStore,
    always_computed,
    counts_through,
    is_stable,
    mentions,
    offset_of,
    returned_value,
    walk,
)
from rx.tir._stmt import BufferStore, For, SeqStmt, Stmt


class Filling(Enum):
    WHOLE = auto()  # Every element is written before it is read, or the kernel leaves it alone.
    READ_FIRST = auto()
    UNPROVED = auto()


def filling_of(buffer: Buffer, body: Stmt) -> Filling:
    """Judged from the first statement that touches the buffer, in a lowered body."""

    def accesses(stmt: Any) -> list[LoadOrStore]:
        return [
            node for node in walk(stmt) if isinstance(node, LoadOrStore) and node.buffer is buffer
        ]

    def reads(access: LoadOrStore) -> bool:
        always = post_order(access, always_computed)
        return any(isinstance(node, BufferLoad) and node.buffer is buffer for node in always)

    # Another function may fill it through its pointer.
    if mentions(buffer.data, body):
        return Filling.UNPROVED
    if not (everywhere := accesses(body)):
        return Filling.WHOLE
    if all(map(reads, everywhere)):
        return Filling.READ_FIRST  # No store starts afresh.
    stmt, outermost, loops = body, None, dict[Var, PrimExpr]()
    while isinstance(stmt, (SeqStmt, For)):
        if isinstance(stmt, SeqStmt):
            stmt = next(filter(accesses, stmt.seq))
            continue
        loops[stmt.loop_var] = stmt.extent
        stmt, outermost = stmt.body, outermost or stmt
    extents = loops.values()
    is_box = is_stable(*extents) and not any(mentions(var, *extents) for var in loops)
    if not is_box or not isinstance(stmt, BufferStore):
        return Filling.UNPROVED
    if reads(stmt):
        return Filling.READ_FIRST
    stays_put = all(offset_of(other) == offset_of(stmt) for other in accesses(outermost or stmt))
    is_whole = (
        stays_put
        and len(accesses(stmt)) == 1
        and counts_through(offset_of(stmt), loops, buffer)
        and all(returned_value(node) is None for node in walk(body))
    )
    return Filling.WHOLE if is_whole else Filling.UNPROVED
