"""The schedules of one stage on a GPU: the default rules, or a thread for each few elements."""

from __future__ import annotations

from functools import partial
from typing import Any

from rx.ir import Target
from rx.tir.rules import Nest, Processor, Rule, gpu
from rx.tir.schedule import SBlockRV, Schedule, ScheduleError
from rx.tune._choices import Choices


def rules(choices: Choices, processor: Processor, target: Target, is_doubtful: bool) -> list[Rule]:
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
