"""Asking for memory before it is needed, where the processor cannot see that it will be."""

from __future__ import annotations

from collections.abc import Iterator

from rx.arith import OPAQUE, Atom, Dim, atoms, normal_form, replace
from rx.tir import (
    Buffer,
    BufferLoad,
    For,
    ForKind,
    as_accumulation,
    linear_in,
    nest_of,
    offset_of,
    walk,
)
from rx.tir.analysis import may_fail

_SHORTEST_ROW = 128
_STEPS_AHEAD = 64
_PAGE = 4096  # In bytes.


def fetched_ahead(loop: For) -> Iterator[tuple[Buffer, Dim]]:
    """The elements to ask for in each step of a sum's innermost serial loop."""
    (_, *inner), body = nest_of(loop)
    if not inner or any(each.kind == ForKind.SERIAL for each in inner):
        return
    loads = (node for node in walk(body) if isinstance(node, BufferLoad))
    for buffer, offset in {load.buffer: offset_of(load) for load in loads}.items():
        if not may_fail(offset) and all(atom.kind != OPAQUE for atom in atoms(offset)):
            ahead = _next_rows(offset, loop, inner) or _further_on(offset, loop, inner, buffer)
            yield from ((buffer, place) for place in ahead)


def _next_rows(offset: Dim, loop: For, inner: list[For]) -> list[Dim]:
    """An element of each row of the next tile in turn. Rows end before they are seen as streams."""
    step, row = loop.loop_var, inner[0].loop_var
    rows, length = normal_form(inner[0].extent), normal_form(loop.extent)
    line = linear_in(offset, [step, *(each.loop_var for each in inner)])
    if not isinstance(rows, int) or (isinstance(length, int) and length < _SHORTEST_ROW):
        return []
    if not line or line[1].keys() != {step, row} or line[1][step] != 1 or inner[0] is inner[-1]:
        return []
    turns = 1 << (rows - 1).bit_length()
    return [replace(offset, {row._atom: rows + normal_form(step) % turns})]


def _further_on(offset: Dim, loop: For, inner: list[For], buffer: Buffer) -> list[Dim]:
    """Packed weights are read a part of a line at a time, too slowly to be seen as a stream."""
    step = loop.loop_var._atom
    first: dict[Atom, Dim] = {each.loop_var._atom: 0 for each in inner}
    offset = replace(offset, first)
    ahead = replace(offset, {step: _STEPS_AHEAD}) - replace(offset, {step: 0})
    is_slow = isinstance(ahead, int) and 0 < ahead * buffer.dtype.itemsize <= _PAGE
    is_weight = bool(atoms(offset) - {step}) and buffer.storage_scope == "global"
    return [offset + ahead] if is_slow and is_weight and _is_in_lanes(loop, inner) else []


def _is_in_lanes(loop: For, inner: list[For]) -> bool:
    """Whether the loops inside only take further terms of the same sum."""
    update = as_accumulation(nest_of(loop)[1])
    return (
        update is not None
        and len(update.store.indices) == 1
        and inner[-1].kind == ForKind.VECTORIZED
    )
