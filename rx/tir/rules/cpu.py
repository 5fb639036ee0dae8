"""The default schedules for a CPU. Each rule takes one block, or raises `ScheduleError`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

from rx.tir._buffer import BufferLoad
from rx.tir._inspect import as_accumulation
from rx.tir.rules._nest import Nest
from rx.tir.rules._processor import Processor
from rx.tir.rules._tiling import Tiling, has_rows_and_columns, tilings
from rx.tir.schedule import LoopRV, SBlockRV, Schedule, ScheduleError

__all__ = ["elementwise", "fallback", "product", "reduction", "rules"]

_TASKS_PER_THREAD = 8
_LEAST_SHARED = 1 << 14  # Steps. Fewer are done before another thread would have begun.
_BAND = 2048  # Totals that stay in the first cache while rows stream past.


def rules(processor: Processor) -> list[Callable[[Schedule, SBlockRV], None]]:
    """The rules, in the order in which to try them."""
    kinds = product, reduction, elementwise, fallback
    return [partial(rule, processor=processor) for rule in kinds]


def elementwise(sch: Schedule, block: SBlockRV, processor: Processor) -> None:
    """Vector lanes along memory, and threads on the loops outside."""
    nest = Nest(sch, block, processor)
    if nest.reduced or not nest.loops or not nest.stores:
        raise ScheduleError("it is not element-wise")
    loops = _merge(nest, nest.loops)
    if len(loops) == 1 and nest.length(*nest.loops) >= _LEAST_SHARED:
        loops = sch.split(loops[0], [None, _LEAST_SHARED // _TASKS_PER_THREAD])
        sch.vectorize(loops[1])
        _share(nest, loops[:1])
    else:
        _share(nest, _along_memory(nest.over(*loops)))


def reduction(sch: Schedule, block: SBlockRV, processor: Processor) -> None:
    """Vector lanes along memory, be that within one sum or across many."""
    nest, update = Nest(sch, block, processor), as_accumulation(sch.get(block).body)
    if not nest.reduced or update is None:
        raise ScheduleError("it is no sum")
    sch.reorder(*nest.spatial, *nest.reduced)
    spatial, reduced = _merge(nest, nest.spatial), _merge(nest, nest.reduced)
    nest, lanes = nest.over(*spatial, *reduced), processor.lanes(update.store.buffer.dtype)
    loads = [access for access in nest.accesses if access.buffer is not update.store.buffer]
    best = min([*reduced[::-1], *spatial[::-1]], key=partial(nest.cost, loads))
    # With the longest loop outermost, the large operand is read once.
    outer = sorted((x for x in spatial if x is not best), key=lambda loop: -nest.length(loop))
    inner = [loop for loop in reduced if loop is not best]
    if best in reduced:
        widths = [lanes * 4, lanes * 2, lanes]  # Several totals, since an addition takes a while.
        fitting = (w for w in widths if nest.length(best) % w == 0 or nest.length(best) > 8 * w)
        steps, lane = sch.split(best, [None, next(fitting, lanes)])
        sch.reorder(*outer, *inner, steps, lane)
        sch.vectorize_reduction(lane)
    elif nest.length(*inner) <= 32:
        sch.reorder(*outer, best, *inner)
        sch.vectorize(best)
    else:
        share = -(-nest.length(best) // (processor.threads * 4 * lanes)) * 4 * lanes
        is_split = nest.length(best) > _BAND or nest.length(*outer) < processor.threads
        *bands, band = sch.split(best, [None, min(share, _BAND)]) if is_split else [best]
        steps, rows = sch.split(inner.pop(), [None, 8])
        sch.reorder(*outer, *bands, *inner, steps, band, rows)
        sch.vectorize(band)
        sch.unroll(rows)
        outer += bands
    _share(nest, outer)


def product(
    sch: Schedule, block: SBlockRV, processor: Processor, tiling: Tiling | None = None
) -> None:
    """A matrix product or a convolution, with a tile of totals in registers.

    Some columns of one factor are copied side by side, and the other's rows sweep over them.
    """
    nest = Nest(sch, block, processor)
    for loop in nest.spatial if not has_rows_and_columns(nest) else ():
        if len(groups := nest.divisors(loop)) == 1:  # As the channels of a grouped convolution.
            sch.split(loop, [None, *groups])
            nest = Nest(sch, block, processor)
            break
    tiling = tiling or min(tilings(nest), key=lambda tiling: tiling.cost)
    batch, rows, columns = tiling.groups(nest)
    depth, dtypes = list(nest.reduced), tiling.narrow or (None, None)
    if tiling.depth and nest.node.init is not None:
        elementwise(sch, sch.decompose_reduction(block, nest.loops[0]), processor)
    sch.reorder(*batch, *columns, *rows, *depth)
    part, panel, lane = sch.split(sch.fuse(*columns), [None, tiling.panels, tiling.width])
    tile, row = sch.split(sch.fuse(*rows), [None, tiling.rows])
    slabs = []
    if tiling.depth:
        *slabs, depth[0] = sch.split(depth[0], [None, tiling.depth])
    terms = []
    if tiling.narrow:
        depth[-1], *terms = sch.split(depth[-1], [None, 4 // tiling.narrow[0].itemsize])
    sch.reorder(*batch, part, *slabs, tile, panel, *depth, row, lane, *terms)
    sch.unroll(row)
    sch.vectorize(lane)
    for loop in terms:
        sch.vectorize_reduction(loop)
    part = sch.fuse(*batch, part)
    if processor.threads > 1:
        sch.parallel(tile if tiling.shares_rows else part)
    own, other = tiling.factor, 1 - tiling.factor
    copy = sch.cache_factor(block, [part, *slabs][-1], own, dtypes[own])
    _pack(sch, copy, processor, terms, tiling.shares_rows)
    if tiling.packs_rows:
        _pack(sch, sch.cache_factor(block, tile, other, dtypes[other]), processor, terms)


def fallback(sch: Schedule, block: SBlockRV, processor: Processor) -> None:
    """Threads on the outermost loop."""
    nest = Nest(sch, block, processor)
    _share(nest, nest.loops[:1])


def _merge(nest: Nest, loops: Sequence[LoopRV]) -> list[LoopRV]:
    """Fewer and longer loops: one that carries on where the next ends is fused with it."""
    return [run[0] if len(run) == 1 else nest.sch.fuse(*run) for run in nest.runs(loops)]


def _along_memory(nest: Nest, last: Sequence[LoopRV] | None = None) -> list[LoopRV]:
    """Put a loop in vector lanes, before any `last` ones, and give the loops outside it."""
    sch, loops = nest.sch, [loop for loop in nest.loops if loop not in (last or ())]
    loads = [access for access in nest.accesses if isinstance(access, BufferLoad)]
    read, written = (min(loops[::-1], key=partial(nest.cost, x)) for x in (loads, nest.stores))
    if nest.cost(nest.accesses, read) >= nest.cost(nest.accesses, written) * 2:
        read = written
    outer = [loop for loop in loops if loop not in (read, written)]
    if last is not None and loads and any(nest.span(loads[0], x) for x in outer):
        outer.sort(key=lambda loop: -nest.span(loads[0], loop))  # A copy reads its source in order.
    inner, last = [read], last or ()
    lanes = nest.processor.lanes(nest.stores[0].buffer.dtype)
    if read is not written and not last and len(loads) <= 2:
        # A transpose, which goes a square at a time.
        (down, row), (across, read) = (sch.split(loop, [None, lanes]) for loop in (written, read))
        outer, inner, last = [*outer, down], [across, row], [read]
        read = row
    elif read is not written or last:
        lines, lane = sch.split(read, [None, lanes])
        outer, inner = (
            ([*outer, lines], [written, lane]) if read is not written else (outer, [lines, lane])
        )
        read = lane
    sch.reorder(*outer, *inner, *last)
    for loop in (read, *last):
        sch.vectorize(loop)
    return outer


def _pack(
    sch: Schedule,
    block: SBlockRV,
    processor: Processor,
    terms: Sequence[LoopRV],
    is_shared: bool = False,
) -> None:
    own = sch.get_loops(block)[-len(sch.get(block).iter_vars) :]
    last = [own.pop() for _ in terms]
    nest = Nest(sch, block, processor, [*own, *last])
    outer = _along_memory(nest.over(*_merge(nest, own), *last), last)
    _share(nest, outer if is_shared else ())


def _share(nest: Nest, outer: Sequence[LoopRV]) -> None:
    """Share the first of some outermost loops between threads, as many as make enough tasks."""
    threads = nest.processor.threads
    if outer and threads > 1 and nest.length(*nest.loops) >= _LEAST_SHARED:
        enough, now = threads * _TASKS_PER_THREAD, nest.over(*outer)
        count = next((n for n in range(1, len(outer)) if now.length(*outer[:n]) >= enough), None)
        shared = outer[:count]
        nest.sch.parallel(nest.sch.fuse(*shared) if shared[1:] else shared[0])
