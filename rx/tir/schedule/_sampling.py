"""The random choices of a schedule."""

from __future__ import annotations

from collections.abc import Sequence
from math import isqrt, prod
from random import Random

from rx.arith.nodes import IntImm, PrimExpr, Var
from rx.tir._stmt import For
from rx.tir.schedule._base import ScheduleBase
from rx.tir.schedule._handles import (
    LoopRV,
)
from rx.tir.schedule._registry import step
from rx.tir.schedule._tree import (
    ScheduleError,
    name_of,
)


class SamplingSteps(ScheduleBase):
    @step("SamplePerfectTile", "loop", pure=True)
    def sample_perfect_tile(
        self,
        loop: LoopRV,
        n: int,
        max_innermost_factor: int = 16,
        decision: Sequence[int] | None = None,
    ) -> list[PrimExpr]:
        """`n` random factors for `split`, whose product is the loop's extent."""
        stmt = self._resolve(loop, LoopRV)[1]
        tile = perfect_tile(self._random, stmt, n, max_innermost_factor, decision)
        self._record(decision=tile)
        return list(map(self._sample, tile))

    @step("SampleCategorical", pure=True)
    def sample_categorical(
        self, candidates: Sequence[int], probs: Sequence[float], decision: int | None = None
    ) -> PrimExpr:
        """One of the candidates at random. A decision is a position among them."""
        choice = categorical(self._random, len(candidates), probs, decision)
        self._record(decision=choice)
        return self._sample(candidates[choice])

    def _sample(self, value: int) -> Var:
        var = Var(f"v{len(self._samples)}", "int32")
        self._samples[var] = value
        return var


def perfect_tile(
    random: Random, loop: For, count: int, innermost: int, decision: Sequence[int] | None
) -> list[int]:
    """Factors whose product is the loop's extent. If that is symbolic, the first is -1."""
    if count < 1 or (decision is not None and len(decision) != count):
        raise ScheduleError(f"cannot give {count} factors, or the decision has another number")
    if not isinstance(loop.extent, IntImm) or loop.extent.value < 1:
        return [-1, *(decision[1:] if decision else [1] * (count - 1))]
    rest = loop.extent.value
    if decision is not None:
        if prod(decision) != rest or min(decision) < 1:
            raise ScheduleError(
                f"{list(decision)} do not divide the {rest} steps of {name_of(loop)}"
            )
        return list(map(int, decision))
    factors: list[int] = []
    for _ in range(count - 1):
        limit = rest if factors or innermost < 1 else innermost
        factors.append(random.choice([d for d in _divisors(rest) if d <= limit]))
        rest //= factors[-1]
    outer = [rest, *factors[1:]]
    random.shuffle(outer)  # Those that are drawn later would otherwise be smaller.
    return [*outer, *factors[:1]]


def _divisors(number: int) -> list[int]:
    small = [d for d in range(1, isqrt(number) + 1) if number % d == 0]
    return sorted({*small, *(number // d for d in small)})


def categorical(random: Random, count: int, weights: Sequence[float], decision: int | None) -> int:
    """The position of one of `count` candidates."""
    if len(weights) != count or min(weights, default=-1) < 0 or not sum(weights):
        raise ScheduleError(f"{list(weights)} are not probabilities for {count} candidates")
    if decision is not None and decision not in range(count):
        raise ScheduleError(f"the decision must be from 0 to {count - 1}, not {decision}")
    return random.choices(range(count), weights)[0] if decision is None else decision
