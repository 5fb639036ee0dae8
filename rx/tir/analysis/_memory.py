"""Whose memory a kernel changes, through views and pointers too."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

from rx.arith.nodes import Var
from rx.ir import HANDLE, set_field
from rx.tir._buffer import Buffer
from rx.tir._function import PrimFunc
from rx.tir._inspect import operands, walk
from rx.tir._stmt import AllocBuffer, AttrStmt, BufferStore, DeclBuffer, MatchBufferRegion, SBlock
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
