"""What blocks tell about the buffers that they write, kept for the steps after they are gone."""

from __future__ import annotations

from typing import NamedTuple

from rx.tir._function import PrimFunc
from rx.tir._stmt import SBlock, statements_in

_KEY = "staged_buffers"


class Alignment(NamedTuple):
    """The stride of an axis is to be `offset` modulo `factor`."""

    axis: int
    factor: int
    offset: int


def staged_buffers(func: PrimFunc) -> dict[str, list[Alignment]]:
    """The temporaries that blocks with axes write, with what `storage_align` noted for them.

    They go by name, since steps replace the buffers. A namesake costs no more than some padding.
    """
    staged = {name: [Alignment(*n) for n in notes] for name, *notes in func.attrs.get(_KEY, ())}
    params = set(func.buffer_map.values())
    for block in statements_in(func.body):
        if isinstance(block, SBlock) and block.iter_vars:
            notes = [list(map(int, note)) for note in block.annotations.get("buffer_dim_align", ())]
            for position, region in enumerate(block.writes):
                if region.buffer not in params:
                    known = staged.setdefault(region.buffer.name, [])
                    wanted = (Alignment(*note[1:]) for note in notes if note[0] == position)
                    known += (alignment for alignment in wanted if alignment not in known)
    return staged


def with_staging_noted(func: PrimFunc) -> PrimFunc:
    """A kernel with an attribute that gives the same `staged_buffers` without blocks."""
    notes = [[name, *map(list, notes)] for name, notes in staged_buffers(func).items()]
    return func.with_attr(_KEY, notes) if notes else func


def without_staging(func: PrimFunc) -> PrimFunc:
    return func.without_attr(_KEY)
