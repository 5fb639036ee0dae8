"""Asking for memory before it is needed, where the processor cannot see that it will be."""

from __future__ import annotations

from collections.abc import Iterator
from math import prod
from typing import Any

from rx.arith import OPAQUE, Atom, Dim, atoms, normal_form, replace
from rx.tir import (
    Buffer,
    BufferLoad,
    BufferStore,
    For,
    ForKind,
    IfThenElse,
    as_accumulation,
    linear_in,
    nest_of,
    offset_of,
    walk,
)
from rx.tir.analysis import may_fail

_SHORTEST_ROW = 128
_STEPS_AHEAD = 64
_ROWS_AHEAD = 8
_MOST_LINES = 16
_LINE, _PAGE = 64, 4096  # In bytes.


def fetched_ahead(loop: For, is_sum: bool) -> Iterator[tuple[Buffer, Dim]]:
    """The elements to ask for in each step of a loop."""
    (_, *inner), body = nest_of(loop)
    is_innermost = is_sum and all(each.kind != ForKind.SERIAL for each in inner)
    store = body.then_case if isinstance(body, IfThenElse) else body
    is_copy = isinstance(store, BufferStore) and not is_sum
    if not inner or not (is_innermost or is_copy):
        return
    loads = (node for node in walk(body) if isinstance(node, BufferLoad))
    for buffer, offset in {load.buffer: offset_of(load) for load in loads}.items():
        if may_fail(offset) or any(atom.kind == OPAQUE for atom in atoms(offset)):
            continue
        if is_copy:
            ahead = _panel_below(offset, loop, inner, buffer)
        else:
            ahead = _next_rows(offset, loop, inner) or _further_on(offset, loop, inner, buffer)
        yield from ((buffer, place) for place in ahead)


def _panel_below(offset: Dim, loop: For, inner: list[For], buffer: Buffer) -> list[Dim]:
    """A copy of some columns takes a few lines of each row, and so is no stream."""
    line = linear_in(offset, [each.loop_var for each in (loop, *inner)])
    extents: list[Any] = [normal_form(each.extent) for each in inner]
    if not line or not all(isinstance(n, int) for n in (*extents, *line[1].values())):
        return []
    strides: Any = line[1]
    width, down = _LINE // buffer.dtype.itemsize, strides.get(loop.loop_var, 0)
    if down < 4 * width or prod(extents) > _MOST_LINES * width:
        return []
    places = {0}
    for each, extent in zip(inner, extents, strict=True):
        places = {at + strides.get(each.loop_var, 0) * i for at in places for i in range(extent)}
    starts = {at for at in places if at % width == 0 or not {at - 1, at + 1} <= places}
    first = replace(offset, {each.loop_var._atom: 0 for each in inner}) + down * _ROWS_AHEAD
    is_panel = len(starts) <= _MOST_LINES and width // 2 <= len(places) <= down // 2
    return [first + start for start in sorted(starts)] if is_panel else []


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
