"""Whose memory a kernel changes, through views and pointers too, and whether it fills that."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from enum import Enum, auto
from typing import Any

from rx.arith.nodes import PrimExpr, Var
from rx.ir import HANDLE, post_order, set_field
from rx.tir._buffer import Buffer, BufferLoad
from rx.tir._function import PrimFunc
from rx.tir._inspect import (
    LoadOrStore,
    always_computed,
    counts_through,
    is_stable,
    mentions,
    offset_of,
    operands,
    returned_value,
    walk,
)
from rx.tir._stmt import (
    AllocBuffer,
    AttrStmt,
    BufferStore,
    DeclBuffer,
    For,
    MatchBufferRegion,
    SBlock,
    SeqStmt,
    Stmt,
)
from rx.tir.pointers import access_of, addressed_by


def owners(func: PrimFunc, nodes: Iterable[Any]) -> dict[Var, Buffer]:
    """For each pointer, the parameter or temporary whose `data` it is, given all the nodes."""
    params = {buffer.data: buffer for buffer in func.buffer_map.values()}
    found: dict[Var, Buffer] = {}
    for node in nodes:
        if isinstance(node, SBlock):  # It comes after its body, whose views it outranks.
            found |= {buffer.data: buffer for buffer in reversed(node.alloc_buffers)}
        elif isinstance(node, AllocBuffer) and not isinstance(node, DeclBuffer):
            found.setdefault(node.buffer.data, node.buffer)
    return found | params


def windows_in(nodes: Iterable[Any]) -> dict[Var, MatchBufferRegion]:
    return {node.buffer.data: node for node in nodes if isinstance(node, MatchBufferRegion)}


def behind(data: Var, windows: dict[Var, MatchBufferRegion]) -> Var:
    """The `data` of the buffer that a window shows."""
    for _ in windows:
        data = windows[data].source.buffer.data if data in windows else data
        if data not in windows:
            break
    return data


def pointers_in(nodes: Iterable[Any]) -> Iterator[tuple[Var, int]]:
    """Each `data` from which a pointer is made, and whether to read, to write or both."""
    for node in nodes:
        if (element := addressed_by(node)) is not None:
            yield element.buffer.data, access_of(node)
        for part in () if isinstance(node, AttrStmt) else operands(node):
            if isinstance(part, Var) and part.dtype is HANDLE:
                yield part, access_of(node)


def written_parameters(func: PrimFunc) -> frozenset[int]:
    """The positions of the arrays that a kernel stores to, or lets another function write."""
    if func._written is None:
        nodes = walk(func.body)
        windows = windows_in(nodes)
        written = {node.buffer.data for node in nodes if isinstance(node, BufferStore)}
        written.update(data for data, access in pointers_in(nodes) if access & Buffer.WRITE)
        written = {behind(data, windows) for data in written}
        arrays = ((n, var) for n, var in enumerate(func.params) if var in func.buffer_map)
        positions = (n for n, var in arrays if {var, func.buffer_map[var].data} & written)
        set_field(func, "_written", frozenset(positions))
    return func._written  # type: ignore[return-value]


def stores_through_alias(func: PrimFunc) -> bool:
    """Whether a kernel may write some memory as another dtype than that was declared with."""
    nodes = walk(func.body)
    dtypes = {data: buffer.dtype for data, buffer in owners(func, nodes).items()}
    dtypes |= {data: window.buffer.dtype for data, window in windows_in(nodes).items()}
    stores = (node for node in nodes if isinstance(node, BufferStore))
    return any(store.buffer.dtype != dtypes.get(store.buffer.data) for store in stores)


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
