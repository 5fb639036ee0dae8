"""The random choices of a schedule."""

from __future__ import annotations

from collections.abc import Sequence
from math import isqrt, prod
from numbers import Integral
from random import Random

from rx.arith.nodes import IntImm, PrimExpr, Var
from rx.tir._stmt import For, SBlockRealize
from rx.tir.analysis._accesses import Kernel
from rx.tir.analysis._paths import shared_length
from rx.tir.schedule._base import ScheduleBase
from rx.tir.schedule._instruction import step
from rx.tir.schedule._stages import readers_of
from rx.tir.schedule._tree import (
    INLINE,
    ROOT,
    Block,
    LoopRV,
    ScheduleError,
    block_around,
    loop_handle,
    loops_in,
)

MOST_FACTORS = 64
_MARKS = {-2: INLINE, -1: ROOT}


class SamplingSteps(ScheduleBase):
    """A decision that no longer fits, since an earlier one was changed, is made to fit."""

    @step("SampleCategorical", pure=True)
    def sample_categorical(
        self, candidates: Sequence[int], probs: Sequence[float], decision: int | None = None
    ) -> PrimExpr:
        """One of the candidates at random. A decision is a position among them."""
        count = len(candidates)
        if len(probs) != count or not all(p >= 0 for p in probs) or not sum(probs):
            raise ScheduleError(f"{list(probs)} are not probabilities for {count} candidates")
        if decision is None:
            decision = self._random.choices(range(count), probs)[0]
        if not isinstance(decision, Integral) or decision not in range(count):
            raise ScheduleError(f"the decision must be from 0 to {count - 1}, not {decision}")
        self._record(decision=decision)
        return self._sample(candidates[decision])

    @step("SamplePerfectTile", "loop", pure=True)
    def sample_perfect_tile(
        self,
        loop: LoopRV,
        n: int,
        max_innermost_factor: int = 16,
        decision: Sequence[int] | None = None,
    ) -> list[PrimExpr]:
        """`n` random factors for `split`, whose product is the loop's extent."""
        extent = self._extent_to_tile(loop, n, decision)
        if extent and decision is None:
            decision = _factors(self._random, extent, n, max_innermost_factor)
        return self._tile(extent, decision or [1] * n)

    @step("SamplePartitionedTile", "loop", pure=True)
    def sample_partitioned_tile(
        self,
        loop: LoopRV,
        n: int,
        partition_pos: int = 0,
        innerpart_factor: int = 1,
        decision: Sequence[int] | None = None,
    ) -> list[PrimExpr]:
        """A perfect tile whose factors from `partition_pos` on make a multiple of a number."""
        extent = self._extent_to_tile(loop, n, decision)
        if partition_pos not in range(n) or innerpart_factor < 1 or extent % innerpart_factor:
            raise ScheduleError(
                f"the factors from {partition_pos} on cannot make a multiple of {innerpart_factor}"
            )
        if decision is None and extent:
            rest = extent // innerpart_factor
            outer = self._random.choice(_divisors(rest)) if partition_pos else 1
            decision = [
                *_factors(self._random, outer, partition_pos),
                *_factors(self._random, extent // outer, n - partition_pos),
            ]
        tile = self._tile(extent, decision or [*[1] * (n - 1), innerpart_factor])
        inner = [self.get(factor) for factor in tile[partition_pos:]]
        if prod(inner) % innerpart_factor:
            raise ScheduleError(f"{inner} do not make a multiple of {innerpart_factor}")
        return tile

    @step("SampleComputeLocation", "block", pure=True)
    def sample_compute_location(self, block: Block, decision: int | None = None) -> LoopRV:
        """A random place for `compute_at`, which then also takes "inline" and "stay where it is".

        A decision is a position among the loops of the block's consumers, or -2 or -1 for those.
        """
        name, realize = self._block(block)
        places = {n: LoopRV(name, mark, mark) for n, mark in _MARKS.items()}
        loops = _loops_of_consumers(self._kernel(name), realize)
        places |= {n: loop_handle(name, loop.loop_var) for n, loop in enumerate(loops)}
        if decision is None:
            order = self._random.sample(list(places), len(places))
        elif isinstance(decision, Integral):
            order = [*(n for n in reversed(places) if n <= decision), -1]
        else:
            raise ScheduleError(f"the decision must be an integer, not {decision!r}")
        choice = next(n for n in order if self._allows("ComputeAt", block, places[n], True))
        self._record(decision=choice)
        return places[choice]

    def _extent_to_tile(self, loop: LoopRV, n: int, decision: Sequence[int] | None) -> int:
        """The loop's extent, or 0 if that is symbolic."""
        if not 1 <= n <= MOST_FACTORS:
            raise ScheduleError(f"a tile has from 1 to {MOST_FACTORS} factors, not {n}")
        if decision is not None and (
            len(decision) != n
            or not all(isinstance(factor, Integral) for factor in decision)
            or min(decision[1:], default=1) < 1
        ):
            raise ScheduleError(f"the decision must be {n} positive integers, not {decision}")
        extent = self._resolve(loop, LoopRV)[1].extent
        return max(extent.value, 0) if isinstance(extent, IntImm) else 0

    def _tile(self, extent: int, wanted: Sequence[int]) -> list[PrimExpr]:
        """From the inside out, a factor that does not divide what is left takes all of it."""
        factors = list(map(int, wanted))
        rest = extent
        for position in range(len(factors) - 1, 0, -1) if extent else ():
            factors[position] = rest if rest % factors[position] else factors[position]
            rest //= factors[position]
        factors[0] = rest or -1  # Which `split` takes as None.
        self._record(decision=factors)
        return list(map(self._sample, factors))

    def _sample(self, value: int) -> Var:
        if not isinstance(value, Integral):
            raise ScheduleError(f"a candidate must be an integer, not {value!r}")
        var = Var(f"v{len(self._samples)}", "int32" if abs(value) < 1 << 31 else "int64")
        self._samples[var] = int(value)
        return var


def _factors(random: Random, rest: int, count: int, innermost: int = 0) -> list[int]:
    """Factors of a number. The last is at most `innermost`, if that is positive."""
    factors: list[int] = []
    for _ in range(count - 1):
        limit = rest if factors or innermost < 1 else innermost
        factors.append(random.choice([d for d in _divisors(rest) if d <= limit]))
        rest //= factors[-1]
    outer = [rest, *factors[1:]]
    random.shuffle(outer)  # Those that are drawn later would otherwise be smaller.
    return [*outer, *factors[:1]][:count]


def _divisors(number: int) -> list[int]:
    small = [d for d in range(1, isqrt(number) + 1) if number % d == 0]
    return sorted({*small, *(number // d for d in small)})


def _loops_of_consumers(kernel: Kernel, realize: SBlockRealize) -> list[For]:
    paths = [block_around(read.place.path) for read in readers_of(kernel, realize)]
    shared = paths[0][: shared_length(*paths)] if paths else ()
    scope = block_around(kernel.place(realize).path)
    return loops_in(shared[len(scope) :])
