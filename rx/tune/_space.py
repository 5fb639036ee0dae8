"""The built-in space: steps that ask for each number. The usual answers give the default."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from time import monotonic
from typing import Any, TypeVar

from rx.ir import Target
from rx.runtime import plan_of
from rx.tir import PrimFunc
from rx.tir.analysis import doubtful_indices
from rx.tir.rules import Nest, Processor, Rule, Tiling, cpu, first_that_fits, gpu, tilings
from rx.tir.schedule import LoopRV, SBlockRV, Schedule, ScheduleError

T = TypeVar("T")
_UNROLLED = 1, 2, 3, 4, 6, 8


class Choices:
    """Answers a space's questions, and notes the other answers that each one has."""

    def __init__(self, given: Mapping[str, Any], prefix: str = "", weight: float = 1) -> None:
        self._given, self._prefix, self._weight = given, prefix, weight
        self.made: dict[str, Any] = {}  # Those that are not the usual ones.
        self._others: list[tuple[float, str, Any]] = []

    def within(self, name: object, weight: float = 1) -> Choices:
        """For the knobs of one part, which matters so much."""
        part = Choices(self._given, f"{self._prefix}{name}.", self._weight * weight)
        part.made, part._others = self.made, self._others
        return part

    def pick(self, name: str, options: Iterable[T], usual: T, weight: float = 1) -> T:
        """One of some options, of which neighbours are alike."""
        name, listed = self._prefix + name, list(dict.fromkeys(options))
        if usual not in listed:
            listed = sorted([*listed, usual])  # type: ignore[type-var]
        wanted = self._given.get(name, usual)
        at = listed.index(wanted if wanted in listed else usual)
        if listed[at] != usual:
            self.made[name] = listed[at]
        self._others += (
            (self._weight * weight / abs(n - at) ** 1.5, name, option)
            for n, option in enumerate(listed)
            if n != at
        )
        return listed[at]

    def neighbours(self) -> Iterator[tuple[float, dict[str, Any]]]:
        """The points that differ in one knob, each with its promise."""
        return ((weight, self.made | {name: value}) for weight, name, value in self._others)


def schedule_at(
    kernel: PrimFunc,
    choices: Choices,
    processor: Processor,
    target: Target | None,
    deadline: float = math.inf,
) -> Schedule:
    """Each stage is inlined, computed in a neighbour's loops, or scheduled by itself."""
    sch = Schedule(kernel, seed=0)
    blocks = sch.prepare_stages()
    nests = [Nest(sch.copy(), block, processor) for block in blocks]  # Queries leave no trace.
    work = [max(nest.length(*nest.loops), 1) for nest in nests]
    parts = {b: choices.within(n, (work[n] / max(work)) ** 0.5) for n, b in enumerate(blocks)}
    places = _places(nests, choices, target is not None)
    is_doubtful = bool(target and doubtful_indices(plan_of(kernel).desugared))

    def alone(sch: Schedule, block: SBlockRV) -> Schedule:
        part = parts[block]
        rules = (
            _gpu_rules(part, processor, target, is_doubtful)
            if target
            else _cpu_rules(part, processor)
        )
        return first_that_fits(sch, block, rules) or sch

    for place, order in (("inline", 1), ("alone", 1), ("consumer", -1), ("producer", 1)):
        for block in (block for block in blocks[::order] if places[block] == place):
            if monotonic() > deadline:  # A kernel may have hundreds of stages.
                raise TimeoutError
            moved = None
            if place != "alone":
                steps = partial(_move, place=place, choices=parts[block], processor=processor)
                moved = first_that_fits(sch, block, [steps])
            sch = moved or alone(sch, block)
    return sch


def _places(nests: Sequence[Nest], choices: Choices, is_gpu: bool) -> dict[SBlockRV, str]:
    """One knob moves all stages, since those of a norm only gain together."""
    options = {nest.block: _options(nest, is_gpu) for nest in nests}
    offered = [x for x in ("consumer", "producer") if any(x in own for own in options.values())]
    usual = choices.pick("places", [*offered[:1], "alone", *offered[1:]], "alone", 4)
    return {
        block: choices.pick(f"{n}.place", own, usual if usual in own else "alone", 0.5)
        for n, (block, own) in enumerate(options.items())
    }


def _options(nest: Nest, is_gpu: bool) -> list[str]:
    is_read, reads = nest.sch.get_consumers(nest.block), nest.sch.get_producers(nest.block)
    possible = {
        "inline": is_read and not nest.reduced,
        "alone": True,
        "consumer": is_read and not is_gpu,
        "producer": reads and not is_read and not nest.reduced and not is_gpu,
    }
    return [place for place, is_possible in possible.items() if is_possible]


def _move(
    sch: Schedule, block: SBlockRV, place: str, choices: Choices, processor: Processor
) -> None:
    if place == "inline":
        sch.compute_inline(block)
        return
    neighbours = sch.get_consumers(block) if place == "consumer" else sch.get_producers(block)
    loops = sch.get_loops(neighbours[0 if place == "consumer" else -1]) if neighbours else []
    if not loops:
        raise ScheduleError("its neighbour has no loops")
    depth = choices.pick("depth", range(min(len(loops), 3)), 0)
    (sch.compute_at if place == "consumer" else sch.reverse_compute_at)(block, loops[depth])
    if own := sch.get_loops(block)[depth + 1 :]:
        with suppress(ScheduleError):
            _vectorize_innermost(Nest(sch, block, processor, own), choices)


def _cpu_rules(choices: Choices, processor: Processor) -> list[Rule]:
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


def _vectorize_innermost(nest: Nest, choices: Choices) -> None:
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


def _gpu_rules(
    choices: Choices, processor: Processor, target: Target, is_doubtful: bool
) -> list[Rule]:
    """In the order in which to try them. An index that may be wrong must not land in a tile."""
    kinds: dict[str, list[Any]] = {"spread": [partial(_spread, processor=processor)], "default": []}
    if not is_doubtful:
        kinds["tiles"] = [partial(_tiles, target=target)]
    kind = choices.pick("kind", kinds, "default", 6)
    own = (partial(rule, choices=choices.within(kind)) for rule in kinds[kind])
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


def _tiles(sch: Schedule, block: SBlockRV, choices: Choices, target: Target) -> None:
    """The default rule for products, with other sizes."""
    tile = gpu.ProductTile(
        choices.pick("side", [n for n in (2, 4, 8, 16, 32) if n * n <= target.max_num_threads], 8),
        choices.pick("totals", [1, 2, 4, 8], 4),
        choices.pick("depth", [4, 8, 16, 32], 8),
    )
    gpu.product(sch, block, target, tile)
