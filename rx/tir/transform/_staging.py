"""What a kernel's blocks tell about its buffers and barriers, kept for when they are gone."""

from __future__ import annotations

from typing import NamedTuple

from rx.tir._function import PrimFunc
from rx.tir._stmt import SBlock, statements_in
from rx.tir.analysis._paths import paths_from
from rx.tir.threads import has_barrier, thread_of
from rx.tir.transform._launches import has_threads, with_launches_as_loops

_STAGED, _NEEDS_BARRIERS = "staged_buffers", "needs_barriers"


class Alignment(NamedTuple):
    """The stride of an axis is to be `offset` modulo `factor`."""

    axis: int
    factor: int
    offset: int


def staged_buffers(func: PrimFunc) -> dict[str, list[Alignment]]:
    """The temporaries that blocks with axes write, with what `storage_align` noted for them.

    They go by name, since steps replace the buffers. A namesake costs no more than some padding.
    """
    staged = {name: [Alignment(*n) for n in notes] for name, *notes in func.attrs.get(_STAGED, ())}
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


def leaves_barriers_to_lowering(func: PrimFunc) -> bool:
    """Whether a kernel is a schedule's work, and not written thread by thread.

    It has blocks with axes, and either no barrier or threads that fetch together in loops of their
    own, for which no schedule step makes a barrier.
    """
    if not any(isinstance(stmt, SBlock) and stmt.iter_vars for stmt in statements_in(func.body)):
        return _NEEDS_BARRIERS in func.attrs
    paths = paths_from((with_launches_as_loops(func).body,))
    return not has_barrier(func.body) or any(
        thread_of(path[-1]) in map(thread_of, path[:-1]) for path in paths if thread_of(path[-1])
    )


def with_blocks_noted(func: PrimFunc) -> PrimFunc:
    """A kernel with attributes by which both questions have the same answers without its blocks."""
    if not has_threads(func):
        return func
    if leaves_barriers_to_lowering(func):
        func = func.with_attr(_NEEDS_BARRIERS, True)
    notes = [[name, *map(list, notes)] for name, notes in staged_buffers(func).items()]
    return func.with_attr(_STAGED, notes) if notes else func


def with_buffers_settled(func: PrimFunc) -> PrimFunc:
    return func.without_attr(_STAGED)


def with_barriers_settled(func: PrimFunc) -> PrimFunc:
    return func.without_attr(_NEEDS_BARRIERS)
