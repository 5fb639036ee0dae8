"""The default schedules for a GPU. Each rule takes one block, or raises `ScheduleError`.

They have two aims: that neighbouring threads touch neighbouring elements of global memory, and that
what is used many times is read from there once.
"""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from itertools import dropwhile, takewhile
from math import isqrt
from typing import NamedTuple

from rx.ir import Target
from rx.tir._buffer import BufferLoad
from rx.tir._function import PrimFunc
from rx.tir._inspect import LoadOrStore
from rx.tir.analysis._accesses import Kernel, hull_of
from rx.tir.analysis._dependence import is_independent
from rx.tir.analysis._paths import is_within
from rx.tir.analysis._stages import steps_of
from rx.tir.rules._apply import Rule, apply_rules, take_stages
from rx.tir.rules._nest import Nest, plain_blocks
from rx.tir.rules._processor import Processor
from rx.tir.rules._tiling import factors_of, groups_of
from rx.tir.schedule import LoopRV, SBlockRV, Schedule, ScheduleError

__all__ = ["fallback", "normalization", "product", "reduction", "rules", "transpose"]

_THREADS = 256  # In a block. Every GPU keeps its units busy with so many.
_WARP = 32  # Threads that access memory together, and banks of shared memory.
_SHORT = 8  # A loop with fewer steps is not worth a tile, or a tree of sums.
_MANY = 1 << 15  # So many threads fill a GPU.
_PART = 1 << 12  # Terms for one block, of a very long sum.
_TOTALS = 4  # A thread keeps up to so many rows and columns of a product.
_MOST_STAGES = 12  # Each step of a schedule reads its whole kernel.


class ProductTile(NamedTuple):
    """The sizes that `product` uses in place of its usual ones."""

    side: int  # A block has so many threads along x, and along y.
    totals: int  # A thread keeps up to so many rows and columns.
    depth: int  # Terms in a strip.


def rules(target: Target) -> list[Rule]:
    """The rules, in the order in which to try them. What none takes runs on one thread."""
    kinds = product, normalization, reduction, transpose, fallback
    return [partial(rule, target=target) for rule in kinds]


def with_default_schedule(func: PrimFunc, target: Target) -> PrimFunc:
    """The stages of a long kernel are scheduled one by one, and so never share a launch."""
    if len(steps_of(func)) > _MOST_STAGES:
        return apply_rules(func, rules(target))
    return take_stages(Schedule(func), rules(target)).mod["main"]  # type: ignore[no-any-return]


def product(
    sch: Schedule, block: SBlockRV, target: Target, tile: ProductTile | None = None
) -> None:
    """A matrix product or a convolution. A block takes a tile, and a thread some of its totals.

    At each step along the sum, the threads together fetch a strip of each factor to shared memory.
    """
    nest = _nest(sch, block)
    if not _is_product(nest):
        raise ScheduleError("it is no product with rows and columns")
    batch, rows, columns = groups_of(nest, 1)
    if _along_memory(nest, nest.stores, nest.spatial) in rows:
        rows, columns = columns, rows
    side = _power_below(isqrt(_threads(target)))
    side, totals, depth = tile or (side, _TOTALS, side)
    height, width = (side * min(totals, -(-nest.length(*x) // side)) for x in (rows, columns))
    size = max(factor.dtype.itemsize for factor in factors_of(nest))
    room = target.max_shared_memory_per_block // ((height + width + 2 * _WARP) * size)
    if not room:
        raise ScheduleError("its strips do not fit in shared memory")
    sch.reorder(*batch, *rows, *columns, *nest.reduced)
    *above, row_tile, row = _tiled(nest, rows, height)
    *beside, column_tile, column = _tiled(nest, columns, width)
    *steps, k = _tiled(nest, nest.reduced, min(depth, room, nest.length(*nest.reduced)))
    tiles = *batch, *above, *beside, row_tile, column_tile
    sch.reorder(*tiles, *steps, k, row, column)
    for factor in (0, 1):
        strip = sch.cache_factor(block, steps[-1], factor)
        sch.set_scope(strip, 0, "shared")
        sch.storage_align(strip, 0, 0, _WARP, 2)  # A warp may write two of its columns.
        _copy_together(sch, strip, side, side)
    # A thread's columns are `side` apart, so that its neighbours' lie between them.
    (i, y), (j, x) = sch.split(row, [None, side]), sch.split(column, [None, side])
    sch.reorder(y, x, k, i, j)
    sch.bind(y, "threadIdx.y")
    sch.bind(x, "threadIdx.x")
    sch.unroll(i)
    sch.unroll(j)
    storer = sch.cache_totals(block, steps[0])
    _finish_in_place(nest, storer)
    sch.spread(*tiles, threads=None)
    _keep_in(sch, storer, "local")


def reduction(sch: Schedule, block: SBlockRV, target: Target) -> None:
    """A sum or the like, such as a matrix-vector product. Several threads share each result."""
    nest = _nest(sch, block)
    threads = _threads(target, len(nest.stores))
    length, results = nest.length(*nest.reduced), nest.length(*nest.spatial)
    is_one_loop = isinstance(nest.extent(*nest.reduced[1:]), int)  # Once they are fused.
    if is_one_loop and results < _WARP <= length // _PART:  # Two rounds, to employ more blocks.
        sch.reorder(*nest.spatial, *nest.reduced)
        reduction(sch, sch.rfactor(_tiled(nest, nest.reduced, _PART)[-2], 0), target)
        nest = _nest(sch, block)
        length = nest.length(*nest.reduced)
    if _is_product(nest):
        raise ScheduleError("it is a product, whose factors are worth keeping")
    if _reduces_rows(nest):
        across, sharing, apart = min(threads, _power_below(length)), "threadIdx.x", "threadIdx.y"
    elif length >= _WARP and results < _MANY:  # Neighbours take neighbouring results.
        across = min(threads // _power_below(min(results, _WARP, threads)), _power_below(length))
        sharing, apart = "threadIdx.y", "threadIdx.x"
    else:
        raise ScheduleError("a thread for each result is as good")
    outer = nest.spatial or [sch.add_unit_loop(nest.loops[0])]
    sch.reorder(*outer, *nest.reduced)
    _share(nest, nest.reduced, across, sharing)
    sch.spread(*outer, threads=min(threads // across, max(results, 1)), thread_axis=apart)


def normalization(sch: Schedule, block: SBlockRV, target: Target) -> None:
    """A norm or a softmax: reductions along rows, with the stages after them, in one launch.

    A block takes a row through all the stages, and keeps its statistics in shared memory.
    """
    later = dropwhile(lambda other: sch.get(other) is not sch.get(block), plain_blocks(sch))
    nests = list(takewhile(_goes_by_rows, (_nest(sch, other) for other in later)))
    if len(nests) < 2 or not any(nest.reduced for nest in nests):
        raise ScheduleError("it starts no chain of stages with a reduction along rows")
    *earlier, last = nests
    written = [store.buffer for nest in earlier for store in nest.stores]
    links = [access for access in last.accesses if access.buffer in written]
    rows = [x for x in last.spatial if all(last.uses(a, x) for a in links) and last.extent(x) != 1]
    longest = max(nest.length(*nest.loops) for nest in nests) // max(last.length(*rows), 1)
    if longest >= _WARP * _PART:
        raise ScheduleError("a row is too long for one block")
    rows = rows or [sch.add_unit_loop(last.loops[0] if last.loops else last.block)]
    sch.reorder(*rows, *(loop for loop in last.loops if loop not in rows))
    for nest in reversed(earlier):
        sch.compute_at(nest.block, rows[-1])
    trees = sum(len(nest.stores) for nest in nests if nest.reduced)
    threads = min(_threads(target, trees), _power_below(longest))
    for before in nests:
        nest = _nest(sch, before.block)
        own = nest.loops[len(rows) :]
        if nest.extent(*nest.loops) != before.extent(*before.loops):
            raise ScheduleError("rows would repeat each other's work")
        if nest.reduced and nest.extent(*own) != nest.extent(*nest.reduced):
            raise ScheduleError("a row has several results of one reduction")
        _share(nest, nest.reduced or own, threads)
    sch.spread(*rows, threads=None)
    for nest in earlier:
        _keep_in(sch, nest.block, "shared")


def transpose(sch: Schedule, block: SBlockRV, target: Target) -> None:
    """A tile is read along its rows into shared memory, and written along its columns."""
    nest, threads = _nest(sch, block), _threads(target)
    loads = [access for access in nest.accesses if isinstance(access, BufferLoad)]
    if nest.reduced or not nest.loops or threads < _WARP:
        raise ScheduleError("it is not element-wise")
    written = _along_memory(nest, nest.stores, nest.loops)
    scattered = [load for load in loads if nest.span(load, written) >= _SHORT][:1]
    read = _along_memory(nest, scattered, nest.loops)
    is_turned = any(nest.span(load, read) == 1 for load in scattered)
    if not is_turned or min(nest.length(read), nest.length(written)) < 2 * _SHORT:
        raise ScheduleError("it turns no rows into columns")
    source = scattered[0].buffer
    if _WARP * (_WARP + 1) * source.dtype.itemsize > target.max_shared_memory_per_block:
        raise ScheduleError("a tile does not fit in shared memory")
    others = [loop for loop in nest.loops if loop not in (read, written)]
    (row_tile, row), (column_tile, x) = (sch.split(each, [None, _WARP]) for each in (read, written))
    sch.reorder(*others, row_tile, column_tile, x, row)
    tile = sch.cache_operand(block, column_tile, source)
    sch.set_scope(tile, 0, "shared")
    sch.storage_align(tile, 0, 0, _WARP, 1)  # A column then lies in all the banks.
    _copy_together(sch, tile, threads // _WARP, _WARP)
    _, y = sch.split(row, [None, threads // _WARP])
    sch.bind(y, "threadIdx.y")
    sch.bind(x, "threadIdx.x")
    sch.spread(*others, row_tile, column_tile, threads=None)


def fallback(sch: Schedule, block: SBlockRV, target: Target) -> None:
    """A thread for each element. It runs the loops whose steps depend on each other."""
    nest, kernel = _nest(sch, block), Kernel(sch.mod["main"])
    free = [loop for loop in nest.spatial if is_independent(kernel, sch.get(loop))]
    if not free:
        raise ScheduleError("its steps all depend on each other")
    sch.reorder(*free, *(loop for loop in nest.loops if loop not in free))
    sch.spread(*free, threads=max(1, min(_threads(target), nest.length(*free))))


def _nest(sch: Schedule, block: SBlockRV, loops: Sequence[LoopRV] | None = None) -> Nest:
    return Nest(sch, block, Processor(), loops)


def _threads(target: Target, trees: int = 0) -> int:
    """For a block. Each tree of sums needs up to 8 shared bytes a thread, and a few beside."""
    most = int(target.attrs.get("max_threads_per_block", _THREADS))
    room = target.max_shared_memory_per_block // (16 * trees) if trees else most
    return _power_below(min(_THREADS, target.max_num_threads, most, room))


def _power_below(number: int) -> int:
    return 1 << max(number.bit_length() - 1, 0)


def _along_memory(nest: Nest, accesses: Sequence[LoadOrStore], loops: Sequence[LoopRV]) -> LoopRV:
    """The loop along which some accesses move least, without all standing still."""

    def stride(loop: LoopRV) -> float:
        span = max((nest.span(access, loop) for access in accesses), default=0)
        return span if span and nest.extent(loop) != 1 else float("inf")

    return min(reversed(loops), key=stride)


def _is_product(nest: Nest) -> bool:
    try:
        _, rows, columns = groups_of(nest, 1)
    except ScheduleError:
        return False
    return all(loops and nest.length(*loops) >= _SHORT for loops in (rows, columns, nest.reduced))


def _reduces_rows(nest: Nest) -> bool:
    """Whether many of the terms of one result lie side by side."""
    loads = [access for access in nest.accesses if isinstance(access, BufferLoad)]
    if not loads or nest.length(*nest.reduced) < 2 * _SHORT:
        return False
    largest = max(loads, key=lambda a: nest.length(*(x for x in nest.loops if nest.uses(a, x))))
    best = _along_memory(nest, [largest], [*nest.reduced, *nest.spatial])
    return best in nest.reduced


def _goes_by_rows(nest: Nest) -> bool:
    return not nest.reduced or (_reduces_rows(nest) and not _is_product(nest))


def _tiled(nest: Nest, loops: Sequence[LoopRV], size: int) -> list[LoopRV]:
    """Fuse the last loops and split off `size`. None is divided by a symbolic extent."""
    symbolic = [n for n, loop in enumerate(loops) if not isinstance(nest.extent(loop), int)]
    first = max(symbolic, default=0)
    inner = nest.sch.fuse(*loops[first:]) if loops[first + 1 :] else loops[first]
    return [*loops[:first], *nest.sch.split(inner, [None, size])]


def _share(nest: Nest, loops: Sequence[LoopRV], threads: int, axis: str = "threadIdx.x") -> None:
    """Deal the steps of some loops out to threads, each the next in turn."""
    if loops:
        nest.sch.bind(_tiled(nest, loops, threads)[-1], axis)


def _finish_in_place(product: Nest, storer: SBlockRV) -> None:
    """An element-wise stage after a product, such as a bias, gets each total from its thread."""
    sch, size = product.sch, product.extent(*product.spatial)
    for nest in [_nest(sch, consumer) for consumer in sch.get_consumers(storer)]:
        if not nest.reduced and nest.extent(*nest.loops) == size:
            with suppress(ScheduleError):
                sch.reverse_compute_at(nest.block, sch.get_loops(storer)[-1])


def _keep_in(sch: Schedule, block: SBlockRV, scope: str) -> None:
    """Take each temporary of a block out of global memory, if one element at a time will do."""
    kernel = Kernel(sch.mod["main"])
    loops = [sch.get(loop) for loop in sch.get_loops(block)]
    home = loops[-1] if scope == "local" else loops[0]
    for position, buffer in enumerate(region.buffer for region in sch.get(block).writes):
        uses = kernel.uses(buffer)
        if buffer in kernel.declarations and all(is_within(a.place.path, home) for a in uses):
            box = hull_of(kernel, uses, len(kernel.place(home).loops) + 1)
            if all(ends and ends[0] == ends[1] for ends in box):
                sch.set_scope(block, position, scope)


def _copy_together(sch: Schedule, copy: SBlockRV, height: int, width: int) -> None:
    """Share a copy's own loops between a block's threads, in the order of its source."""
    nest = _nest(sch, copy, sch.get_loops(copy)[-len(sch.get(copy).iter_vars) :])
    loads = [access for access in nest.accesses if isinstance(access, BufferLoad)]
    last = _along_memory(nest, loads[:1], nest.loops)
    sch.reorder(*(loops := [*(loop for loop in nest.loops if loop is not last), last]))
    _, y, x = sch.split(sch.fuse(*loops), [None, height, width])
    sch.bind(y, "threadIdx.y")
    sch.bind(x, "threadIdx.x")
