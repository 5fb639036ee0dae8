"""The ways to tile a sum of products, and about what each costs.

Each spatial loop of `C[...] += A[...] * B[...]` moves one factor, or is a batch that moves both.
Either factor may lie along the vectors. Its loops are then the columns, and the other's the rows.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from rx.arith.nodes import Add, Mul, PrimExpr
from rx.ir import INT32, DataType
from rx.tir._buffer import BufferLoad
from rx.tir._inspect import as_accumulation, linear_in, offset_of, walk
from rx.tir.analysis._limits import holds
from rx.tir.rules._nest import Movement, Nest
from rx.tir.schedule import LoopRV, ScheduleError

_FEWEST = 4  # With fewer rows or columns, no copy pays.
_ROUNDS = 8  # Tasks for each thread, so that one that is held up delays the others little.
_MOST_IDLE = 1.15  # The time of all threads, over that of one alone.
_SHORTEST_NARROW = 8
_BUSY = 8  # Totals that keep a core's multipliers busy.
# Cycles for an element that is copied in vectors, across them, or from anywhere.
_ALONG, _ACROSS, _GATHERED = 0.15, 0.6, 2.5


class Tiling(NamedTuple):
    factor: int  # The one that lies along the vectors.
    rows: int  # Of a tile.
    width: int  # Of a tile.
    panels: int  # Tiles across a copy.
    shares_rows: bool  # Whether threads take rows of one copy, or else each make their own.
    depth: int  # Steps of the first reduction loop in a panel, or 0 for all.
    packs_rows: bool  # Whether the other factor is copied too.
    narrow: tuple[DataType, ...]  # The dtypes of both copies, if several terms share a lane.
    cost: float = 0  # In cycles.

    def groups(self, nest: Nest) -> tuple[list[LoopRV], list[LoopRV], list[LoopRV]]:
        """The loops of the batch, the rows and the columns."""
        return groups_of(nest, self.factor)


def factors_of(nest: Nest) -> tuple[PrimExpr, PrimExpr]:
    update = as_accumulation(nest.body)
    if (
        not update
        or update.guard is not None
        or update.combine is not Add
        or not isinstance(update.term, Mul)
    ):
        raise ScheduleError("it is no sum of products")
    return update.term.a, update.term.b


def groups_of(nest: Nest, factor: int) -> tuple[list[LoopRV], list[LoopRV], list[LoopRV]]:
    other, own = factors_of(nest)[:: 1 if factor else -1]
    rows = [x for x in nest.spatial if nest.uses(other, x) and not nest.uses(own, x)]
    columns = [x for x in nest.spatial if nest.uses(own, x) and not nest.uses(other, x)]
    return [loop for loop in nest.spatial if loop not in rows + columns], rows, columns


def has_rows_and_columns(nest: Nest) -> bool:
    _, rows, columns = groups_of(nest, 1)
    return bool(nest.reduced) and min(nest.length(*rows), nest.length(*columns)) >= _FEWEST


def tilings(nest: Nest) -> list[Tiling]:
    """One for each factor and each shape of tile that fits the registers."""
    if not has_rows_and_columns(nest):
        raise ScheduleError("it has too few rows or columns")
    return [tiling for factor in (1, 0) for tiling in _tilings(nest, factor)]


def _tilings(nest: Nest, factor: int) -> Iterator[Tiling]:
    processor, store = nest.processor, nest.stores[0]
    other, own = factors_of(nest)[:: 1 if factor else -1]
    batch, rows, columns = groups_of(nest, factor)
    count, height, length, deep = (nest.length(*x) for x in (batch, rows, columns, nest.reduced))
    lanes, dtype = processor.lanes(store.buffer.dtype), store.buffer.dtype
    narrow = _narrowest(nest) if dtype == INT32 else ()
    size = (narrow[0] if narrow else own.dtype).itemsize
    inner = max(nest.reduced[::-1], key=lambda loop: nest.length(loop) > 1)
    is_streamed = (
        isinstance(other, BufferLoad)
        and nest.movement(other, inner) <= Movement.DENSE
        and linear_in(offset_of(other), [nest.var(inner)]) is not None
    )
    packs_rows = bool(narrow) or not is_streamed
    copy, row_copy = (
        _copy_cost(nest, own, columns),
        min(_copy_cost(nest, other, x) for x in (rows, nest.reduced)),
    )
    write = _ALONG if _is_dense(nest, store.buffer[store.indices], columns) else _ACROSS
    for vectors in range(1, processor.registers // 8 + 1):
        width = vectors * lanes
        across = -(-length // width)
        # With two panels in a copy, the rows are read half as often.
        depth = _slab(nest, processor.cache_bytes // (width * size * min(across, 2)))
        slabs = -(-nest.length(nest.reduced[0]) // depth) if depth else 1
        most = max(1, processor.cache_bytes * slabs // (width * size * max(deep, 1)))
        tallest = min((processor.registers - vectors - 2) // vectors, 8 if vectors > 1 else 12)
        tall = min(tallest, 6) if vectors == 4 else tallest
        tall = -(-height // -(-height // tall))
        if len(nest.reduced) > 1:  # A convolution's tile at the edge takes long to compile.
            even = (n for n in range(tall, 0, -1) if nest.extent(*rows) % n == 0)
            tall = next((n for n in even if n * vectors >= 2 * _BUSY), tall)
        panels, shares_rows = _tasks(across, count, height // tall, most, processor.threads)
        # Loads of rows and of vectors go on beside the multiplications.
        step = max(tall * vectors, _BUSY, (tall + vectors) * 1.2) + 0.2 * (tall + vectors) + 1
        # Of a length that is not known, half a tile is wasted on average.
        tiles = across if isinstance(nest.extent(*columns), int) else max(length / width + 0.6, 1)
        cost = (
            -(-height // tall) * tiles * deep * step / (8 // size if narrow else 2)
            + across * width * deep * copy
            + height * deep * row_copy * packs_rows * -(-across // panels)
            + height * length * write * slabs
        )
        yield Tiling(
            factor, tall, width, panels, shares_rows, depth, packs_rows, narrow, cost * count
        )


def _narrowest(nest: Nest) -> tuple[DataType, ...]:
    """Dtypes for two factors, of which one instruction multiplies several and adds them up."""
    kinds = [("uint8", "int8"), ("int8", "uint8")] * nest.processor.adds_bytes + [("int16",) * 2]
    for names in kinds if nest.length(nest.reduced[-1]) >= _SHORTEST_NARROW else ():
        if all(map(holds, dtypes := tuple(map(DataType, names)), factors_of(nest))):
            return dtypes
    return ()


def _is_dense(nest: Nest, part: Any, loops: Sequence[LoopRV]) -> bool:
    """Whether a part moves through neighbours along some loops, once they are one."""
    moving = [loop for loop in loops if nest.length(loop) > 1]
    return (
        bool(moving)
        and nest.movement(part, moving[-1]) <= Movement.DENSE
        and len(nest.runs(moving, part)) == 1
    )


def _copy_cost(nest: Nest, factor: PrimExpr, loops: Sequence[LoopRV]) -> float:
    if _is_dense(nest, factor, loops):
        return _ALONG
    is_across = _is_dense(nest, factor, nest.reduced)
    is_simple = sum(isinstance(x, BufferLoad) and bool(x.indices) for x in walk(factor)) <= 1
    return _ACROSS if is_across and is_simple else _GATHERED


def _slab(nest: Nest, most: int) -> int:
    """Steps of the first reduction loop in even slabs of at most so many terms, or 0 for all."""
    first, *others = nest.reduced
    if nest.stores[0].buffer.dtype.bits < 32 and nest.stores[0].buffer.dtype.is_float:
        return 0  # It would be rounded after each.
    steps = max(4, most // max(nest.length(*others), 1) // 4 * 4)
    extent = nest.extent(first)
    if not isinstance(extent, int):
        return steps
    slabs = -(-extent // steps)
    unit = 32 if steps >= 64 else 4
    if nest.length(*others) > 1:  # The edge of a slab of windows is copied an element at a time.
        slabs = next((n for n in range(slabs, 2 * slabs) if extent % (n * unit) == 0), slabs)
    return 0 if slabs <= 1 else -(-extent // (slabs * unit)) * unit


def _tasks(across: int, batches: int, tiles: int, most: int, threads: int) -> tuple[int, bool]:
    """Panels in a copy, and whether to share the rows, so that the threads end together.

    Threads that share a copy wait for each other twice, and read it from each other's caches.
    """

    def time(panels: int, threads: int = threads) -> float:
        rounds = -(-batches * -(-across // panels) // threads)
        return rounds * panels * (1 + 0.05 / panels)

    choices = range(1, min(most, across, 8) + 1)
    panels = min(choices, key=time)
    is_even = time(panels) * threads <= batches * across * _MOST_IDLE
    if is_even or tiles < threads * _ROUNDS:
        return panels, False
    return min(choices, key=lambda panels: time(panels, 1)), True
