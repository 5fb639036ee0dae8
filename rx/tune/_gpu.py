"""The schedules of one stage on a GPU: the default rules, or threads with tiles of their own."""

from __future__ import annotations

from functools import partial

from rx.ir import Target
from rx.tir.rules import Nest, Processor, Rule, gpu
from rx.tir.schedule import LoopRV, SBlockRV, Schedule, ScheduleError
from rx.tune._choices import Choices


def rules(choices: Choices, processor: Processor, target: Target, is_doubtful: bool) -> list[Rule]:
    """In the order in which to try them. An index that may be wrong must not land in a tile."""
    kinds = {"spread": [_spread], "default": [], **({} if is_doubtful else {"tiles": [_tiles]})}
    kind = choices.pick("kind", kinds, "default", 6)
    own = (partial(x, choices=choices.within(kind), processor=processor) for x in kinds[kind])
    return [*own, *([partial(gpu.fallback, target=target)] if is_doubtful else gpu.rules(target))]


def _spread(sch: Schedule, block: SBlockRV, choices: Choices, processor: Processor) -> None:
    """A thread for each element, or for a few."""
    nest = Nest(sch, block, processor)
    if not (outer := list(nest.spatial)):
        raise ScheduleError("it has one element")
    own = []
    if (count := choices.pick("elements", [1, 2, 4, 8], 1)) > 1:
        outer[-1], *own = sch.split(outer[-1], [None, count])
    sch.reorder(*outer, *nest.reduced, *own)
    for loop in own:
        sch.unroll(loop)
    sch.spread(*outer, threads=choices.pick("threads", [32, 64, 128, 256, 512, 1024], 128))


def _tiles(sch: Schedule, block: SBlockRV, choices: Choices, processor: Processor) -> None:
    """Each thread keeps a tile of totals, and a block's threads fetch slabs of the operands."""
    nest = Nest(sch, block, processor)
    if len(nest.spatial) < 2 or not nest.reduced:
        raise ScheduleError("it is no sum over rows and columns")
    *batch, rows, columns = nest.spatial
    *outer, deep = nest.reduced

    def cut(name: str, loop: LoopRV) -> tuple[int, list[LoopRV]]:
        own = choices.pick(name, [1, 2, 4, 8], 4 if nest.length(loop) >= 64 else 1)
        threads = choices.pick(f"{name}_threads", [2, 4, 8, 16, 32], 8)
        return threads, sch.split(loop, [None, threads, own])

    (high, (i0, i1, i2)), (wide, (j0, j1, j2)) = cut("rows", rows), cut("columns", columns)
    slab, step = sch.split(deep, [None, choices.pick("slab", [4, 8, 16, 32], 8)])
    sch.reorder(*batch, i0, j0, i1, j1, *outer, slab, step, i2, j2)
    blocks, threads = sch.fuse(*batch, i0, j0), sch.fuse(i1, j1)
    sch.bind(blocks, "blockIdx.x")
    sch.bind(threads, "threadIdx.x")
    if choices.pick("local", [False, True], True):
        sch.reverse_compute_at(sch.cache_write(block, 0, "local"), threads)
    if choices.pick("shared", [False, True], True, 2):
        lanes = choices.pick("lanes", [1, 2, 4], 1)
        written = {region.buffer for region in sch.get(block).writes}
        for position, region in enumerate(sch.get(block).reads):
            if region.buffer not in written:
                fetch = sch.cache_read(block, position, "shared")
                _fetch_together(sch, fetch, slab, high * wide, lanes)
    if choices.pick("unrolls", [False, True], True):
        sch.unroll(i2)
        sch.unroll(j2)
    if nest.node.init is not None:
        sch.decompose_reduction(block, [*outer, slab][0])


def _fetch_together(sch: Schedule, fetch: SBlockRV, loop: LoopRV, threads: int, lanes: int) -> None:
    sch.compute_at(fetch, loop, preserve_unit_loops=True)
    own = sch.get_loops(fetch)[-len(sch.get(fetch).iter_vars) :]
    _, thread, lane = sch.split(sch.fuse(*own), [None, threads, lanes])
    sch.bind(thread, "threadIdx.x")
    if lanes > 1:
        sch.vectorize(lane)
