"""Asking for memory before it is needed, where the processor cannot see that it will be."""

from __future__ import annotations

from collections.abc import Iterator

from rx.arith import Dim, normal_form, replace
from rx.tir import Buffer, BufferLoad, For, ForKind, linear_in, nest_of, offset_of, walk

_SHORTEST_ROW = 128


def rows_ahead(loop: For) -> Iterator[tuple[Buffer, Dim]]:
    """In a step along the rows of a tile, one element of the next tile's rows, each in turn.

    Such rows end before the processor has learnt to follow them.
    """
    (_, *inner), body = nest_of(loop)
    rows = normal_form(inner[0].extent) if inner and inner[0].kind == ForKind.UNROLLED else None
    length = normal_form(loop.extent)
    if (
        not isinstance(rows, int)
        or rows < 2
        or (isinstance(length, int) and length < _SHORTEST_ROW)
    ):
        return
    step, row = loop.loop_var, inner[0].loop_var
    turns = 1 << (rows - 1).bit_length()
    for load in (node for node in walk(body) if isinstance(node, BufferLoad)):
        line = linear_in(offset := offset_of(load), [step, *(each.loop_var for each in inner)])
        if line and line[1].keys() == {step, row} and line[1][step] == 1:
            yield load.buffer, replace(offset, {row._atom: rows + normal_form(step) % turns})
