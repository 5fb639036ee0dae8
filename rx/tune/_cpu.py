"""The schedules of one stage on a CPU: the default rules with other numbers, and a general tile."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from rx.tir.rules import Nest, Processor, Rule, Tiling, cpu, tilings
from rx.tir.schedule import LoopRV, SBlockRV, Schedule, ScheduleError
from rx.tune._choices import Choices

_UNROLLED = 1, 2, 3, 4, 6, 8


def rules(choices: Choices, processor: Processor) -> list[Rule]:
    """In the order in which to try them."""
    # A rule cuts its work into tasks for the threads that it is told of.
    threads = processor.threads
    counts = [1, threads, threads * 2] if threads > 1 else [1]
    processor = processor._replace(threads=choices.pick("threads", counts, threads, 0.7))
    own = (partial(rule, choices=choices, processor=processor) for rule in (_product, _tiled))
    return [*own, *cpu.rules(processor)]


def _product(sch: Schedule, block: SBlockRV, choices: Choices, processor: Processor) -> None:
    nest = Nest(sch, block, processor)
    modelled = sorted(tilings(nest), key=lambda tiling: tiling.cost)
    position = choices.pick("tiling", range(len(modelled)), 0, 4)
    cpu.product(sch, block, processor, _near(modelled[position], nest, choices.within(position)))


def _near(tiling: Tiling, nest: Nest, choices: Choices) -> Tiling:
    processor, deep = nest.processor, nest.length(nest.reduced[0])
    vectors = max(tiling.width // processor.lanes(nest.stores[0].buffer.dtype), 1)
    height = nest.length(*tiling.groups(nest)[1])
    tallest = min((processor.registers - 1) // vectors - 1, height, 14)
    slabs = [-(-deep // (count * 16)) * 16 for count in (16, 8, 6, 4, 3, 2)]
    # A narrow total would be rounded after each slab.
    is_narrow = (dtype := nest.stores[0].buffer.dtype) != dtype.working
    depths = [*(n for n in slabs if 32 <= n < deep and not is_narrow), deep]
    depth = choices.pick("depth", depths, tiling.depth or deep, 1.5)
    flags = [False, True]
    return tiling._replace(
        rows=choices.pick("rows", range(max(tallest // 2, 1), tallest + 1), tiling.rows, 1.5),
        panels=choices.pick("panels", [1, 2, 3, 4, 6, 8, 16], tiling.panels, 1.5),
        depth=depth if depth != deep else 0,
        shares_rows=processor.threads > 1 and choices.pick("shares", flags, tiling.shares_rows),
        packs_rows=bool(tiling.narrow) or choices.pick("packs", flags, tiling.packs_rows),
    )


def _tiled(sch: Schedule, block: SBlockRV, choices: Choices, processor: Processor) -> None:
    """Vectors along one loop and copies of the body along another, inside all other loops."""
    nest = Nest(sch, block, processor)
    if not nest.stores or not (moving := [x for x in nest.loops if nest.extent(x) != 1]):
        raise ScheduleError("it has nothing to tile")
    ranked = sorted(moving, key=lambda x: (nest.cost(nest.accesses, x), -moving.index(x)))
    # Until a loop is chosen, the default rules have the stage.
    position = choices.pick("vector", range(-1, min(len(ranked), 3)), -1, 4)
    if position < 0:
        raise ScheduleError("it is left to the default rules")
    along, choices = ranked[position], choices.within(f"vector{position}")
    loops = {loop: loop for loop in nest.loops}  # Each with its outer part.
    loops[along], lane = sch.split(along, [None, _width(nest, along, choices)])
    copies = []
    if others := [loop for loop in nest.spatial[::-1] if loop in moving and loop is not along]:
        across = others[choices.pick("across", range(len(others)), 0, 0.5)]
        counts = [n for n in _UNROLLED if n <= nest.length(across)]
        usual = min(4, *counts[-1:]) if nest.reduced and counts else 1
        if (count := choices.pick("copies", counts, usual, 2)) > 1:
            loops[across], *copies = sch.split(across, [None, count])
    outer, reduced = ([loops[x] for x in kind] for kind in (nest.spatial, nest.reduced))
    if len(outer) > 1 and choices.pick("swaps", [False, True], False):
        outer[-2:] = outer[:-3:-1]
    if reduced and (count := choices.pick("terms", [1, 2, 4, 8], 1)) > 1:
        reduced[-1], terms = sch.split(reduced[-1], [None, count])
        copies.insert(0, terms)
    sch.reorder(*outer, *reduced, *copies, lane)
    for loop in copies:
        sch.unroll(loop)
    (sch.vectorize_reduction if along in nest.reduced else sch.vectorize)(lane)
    _share(sch, outer if processor.threads > 1 else [], choices)


def vectorize_innermost(nest: Nest, choices: Choices) -> None:
    """For a stage that is computed in another's loops."""
    if (loop := nest.loops[-1]) in nest.reduced:
        nest.sch.vectorize_reduction(nest.sch.split(loop, [None, _width(nest, loop, choices)])[1])
    else:
        nest.sch.vectorize(loop)


def _width(nest: Nest, loop: LoopRV, choices: Choices) -> int:
    lanes = nest.processor.lanes(nest.stores[0].buffer.dtype)
    widths = [n for n in (lanes // 2, lanes, lanes * 2, lanes * 4, lanes * 8) if n]
    widths = [n for n in widths if n <= nest.length(loop)] or [max(nest.length(loop), 1)]
    return choices.pick("width", widths, min(widths[-1], lanes * 4), 2)


def _share(sch: Schedule, outer: Sequence[LoopRV], choices: Choices) -> None:
    if outer:
        count = choices.pick("shared", range(1, len(outer) + 1), max(len(outer) - 1, 1))
        sch.parallel(sch.fuse(*outer[:count]) if count > 1 else outer[0])
