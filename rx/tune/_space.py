"""The built-in space. With its usual choices, it is the default schedule."""

from __future__ import annotations

import math
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from time import monotonic

from rx.ir import Target
from rx.tir import PrimFunc
from rx.tir.analysis import doubtful_indices
from rx.tir.rules import Nest, Processor, first_that_fits
from rx.tir.schedule import SBlockRV, Schedule, ScheduleError
from rx.tir.transform import desugared
from rx.tune import _cpu, _gpu
from rx.tune._choices import Choices


def schedule_at(
    kernel: PrimFunc,
    choices: Choices,
    processor: Processor,
    gpu: Target | None,
    deadline: float = math.inf,
) -> Schedule:
    """Each stage is inlined, computed in a neighbour's loops, or scheduled by itself."""
    sch = Schedule(kernel, seed=0)
    blocks = sch.prepare_stages()
    nests = [Nest(sch.copy(), block, processor) for block in blocks]  # Queries leave no trace.
    work = [max(nest.length(*nest.loops), 1) for nest in nests]
    parts = {b: choices.within(n, (work[n] / max(work)) ** 0.5) for n, b in enumerate(blocks)}
    places = _places(nests, choices, gpu is not None)
    is_doubtful = bool(gpu and doubtful_indices(desugared(kernel)))

    def alone(sch: Schedule, block: SBlockRV) -> Schedule:
        part = parts[block]
        rules = (
            _gpu.rules(part, processor, gpu, is_doubtful) if gpu else _cpu.rules(part, processor)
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
            _cpu.vectorize_innermost(Nest(sch, block, processor, own), choices)
