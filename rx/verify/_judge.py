"""Whether two results differ by more than rounding explains.

Results that are close need no more. Otherwise both programs run again in float64, where rounding
shrinks and a real difference stays. What stays may still come from constants that a rewrite has
folded, and moving those by their own rounding shows how much.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import cache, cached_property
from typing import Any, NamedTuple

import numpy as np

from rx.ir import Array, dtype_of
from rx.runtime import from_host, map_arrays
from rx.verify._programs import (
    Outcome,
    Program,
    epsilon,
    float_constants,
    largest_of,
    masks_in,
    nudging,
    precise,
    working_dtypes,
)

MOST_SHOWN = 8
_NUMERIC = (np.ndarray, np.generic, int, float)
_NUDGES = 10
_LOST_IN_FLOAT64 = 1e-12  # of the largest value on the way
_NOTICEABLE = 0.01  # An overflow that costs less, as in the tail of a sigmoid, is harmless.
Pick = Callable[[Outcome], Any]


class _Evidence(NamedTuple):
    """Runs of both programs in float64. One that cannot run so is None."""

    outcomes: tuple[Outcome | None, Outcome | None]
    nudged: Callable[[], list[tuple[int, Outcome]]]  # Each with the side that it is a run of.


class Judge:
    def __init__(
        self,
        before: Program,
        after: Program,
        tolerance: float,
        aggregate_error: float | None,
        has_users_inputs: bool,
    ) -> None:
        self.has_users_inputs = has_users_inputs  # A huge value among those is a mask.
        self.programs, self.tolerance, self.aggregate = (before, after), tolerance, aggregate_error

    @cached_property
    def _working(self) -> set[Any]:
        return working_dtypes(self.programs[not self.programs[0].nodes])

    @cached_property
    def names_infinity(self) -> bool:
        return any(np.isinf(x).any() for p in self.programs for x in float_constants(p))

    @cached_property
    def _precise(self) -> list[Program | None]:
        return [precise(program, self._working) for program in self.programs]

    @cached_property
    def _nudged(self) -> list[tuple[int, Program]]:
        first, second = ({x.tobytes() for x in float_constants(p)} for p in self.programs)
        nudge = nudging(first & second, np.random.default_rng(0))
        sides = [side for side, own in enumerate((first - second, second - first)) if own]
        found = ((s, precise(self.programs[s], self._working, nudge)) for s in sides * _NUDGES)
        return [(side, program) for side, program in found if program]

    def evidence(self, args: Sequence[Any], traced: bool, masks: Sequence[float]) -> _Evidence:
        def outcome(program: Program | None) -> Outcome | None:
            found = program and program.run(args, traced, masks)
            return found if found and found.error is None else None

        @cache
        def nudged() -> list[tuple[int, Outcome]]:
            runs = ((side, outcome(program)) for side, program in self._nudged)
            return [(side, found) for side, found in runs if found]

        return _Evidence((outcome(self._precise[0]), outcome(self._precise[1])), nudged)


class Case:
    """Judges the values that come from one set of arguments."""

    def __init__(self, judge: Judge, args: Sequence[Any], traced: bool = False) -> None:
        self._judge, self._args, self._is_traced = judge, args, traced

    @cached_property
    def _arrays(self) -> list[Array]:
        found: list[Any] = []
        map_arrays(from_host(tuple(self._args)), found.append)
        return [*found, *(np.array(arg) for arg in self._args if type(arg) in (int, float))]

    @cached_property
    def _masks(self) -> list[float]:
        return masks_in(self._arrays) if self._judge.has_users_inputs else []

    @cached_property
    def _evidence(self) -> _Evidence:
        return self._judge.evidence(self._args, self._is_traced, self._masks)

    @cached_property
    def _magnitudes(self) -> list[Array]:
        return [np.abs(x.astype("float64")) for x in self._arrays]

    @cached_property
    def _is_mild(self) -> bool:
        """Whether only a function's domain, and no overflow, can make a result infinite or NaN."""
        return all(((x == 0) | ((x > 1e-4) & (x < 9))).all() for x in self._magnitudes)

    @cached_property
    def _gains_overflow(self) -> bool:
        """Whether an infinity arises on the way in the second program alone."""
        found: list[list[Array]] = [[], []]
        for side, program in enumerate(self._judge.programs):
            map_arrays(
                tuple(x for _, x in program.run(self._args, traced=True).steps), found[side].append
            )
        before, after = (any(np.isinf(x).any() for x in arrays) for arrays in found)
        return after and not before

    def mismatch(self, was: Any, now: Any, pick: Pick = lambda run: run.result) -> str | None:
        """How two values differ. `pick` finds the same value in another run."""
        if isinstance(was, tuple) and isinstance(now, tuple) and len(was) == len(now):
            for i, pair in enumerate(zip(was, now, strict=True)):
                if mismatch := self.mismatch(*pair, lambda run, i=i: pick(run)[i]):  # type: ignore[misc]
                    return f"field {i}: {mismatch}"
            return None
        if isinstance(was, _NUMERIC) and isinstance(now, _NUMERIC):
            old, new = np.asarray(was), np.asarray(now)
            if not self._judge.programs[0].nodes and old.dtype == "float64":
                # NumPy widens at the touch of an `np.sqrt(8)`, and a finer reference is no fault.
                with np.errstate(over="ignore"):
                    old = old.astype(new.dtype) if dtype_of(new).is_float else old
            if (old.shape, old.dtype) == (new.shape, new.dtype):
                with np.errstate(all="ignore"):
                    return self._element_mismatch(old, new, pick)
        elif not isinstance(was, (*_NUMERIC, tuple, str)) or (isinstance(now, str) and was == now):
            return None  # Functions and foreign objects cannot be compared.
        return f"{summary(was)} became {summary(now)}"

    def _element_mismatch(self, old: Array, new: Array, pick: Pick) -> str | None:
        if self._judge.aggregate is not None:
            return _aggregate_mismatch(old, new, self._judge.aggregate)
        differs = (
            self._floats(old, new, pick) if dtype_of(old).is_float else self._exact(old, new, pick)
        )
        if not differs.any():
            return None
        index = np.unravel_index(np.argmax(differs), old.shape)
        change = f"{old[index]!s} became {new[index]!s}"
        count = f"{differs.sum()} of {old.size} elements differ"
        return f"{change} at {list(map(int, index))} ({count})" if old.ndim else change

    def _picked(self, run: Outcome | None, like: Array, pick: Pick) -> Array | None:
        """A value of a run in float64, if it is there and is as precise as that."""
        try:
            found = np.asarray(run and pick(run))
        except (LookupError, TypeError, ValueError):
            return None
        dtype = "float64" if dtype_of(like).is_float else like.dtype
        return found if (found.shape, found.dtype) == (like.shape, dtype) else None

    def _moved(self, fine: list[Any], like: Array, pick: Pick) -> Iterator[tuple[Array, Array]]:
        for side, run in self._evidence.nudged():
            if (moved := self._picked(run, like, pick)) is not None:
                yield moved, fine[side]

    def _exact(self, old: Array, new: Array, pick: Pick) -> Any:
        """Integers and bools, which rounding may still have decided."""
        differs = old != new
        if differs.any():
            fine = [self._picked(run, old, pick) for run in self._evidence.outcomes]
            if fine[0] is not None and fine[1] is not None:
                differs &= fine[0] != fine[1]
                for moved, unmoved in self._moved(fine, old, pick) if differs.any() else ():
                    differs &= moved == unmoved
        return differs

    def _floats(self, old: Array, new: Array, pick: Pick) -> Any:
        step = epsilon(old.dtype)
        relative = max(self._judge.tolerance, step, min(step**0.75, 1e-5), 1e-10)
        was, now = old.astype("float64"), new.astype("float64")
        allowed = self._judge.tolerance and self._judge.tolerance * _usual_size(was)
        differs = ~np.isclose(now, was, relative, allowed, equal_nan=True)
        if not differs.any():
            return differs
        runs = self._evidence.outcomes
        found = [self._picked(run, old, pick) for run in runs]
        fine = [own if x is None else x for x, own in zip(found, (was, now), strict=True)]
        gap = np.abs(fine[0] - fine[1])
        scales = [max(largest_of(x, self._masks), 1) for x in self._magnitudes]
        scales += [run.largest for run in runs if run]
        slack = relative * np.abs(fine[0]) + _LOST_IN_FLOAT64 * max(scales, default=1)
        if any(x is None for x in found):  # Rounding is unknown, so go by the size of the result.
            largest = np.abs(was).max(initial=0, where=np.isfinite(was))
            slack += step**0.5 * largest if self._is_mild else max(largest, *scales, 1)
            # The side that does run in float64 shows how much the program magnifies rounding.
            own = np.abs(np.stack(fine) - np.stack([was, now]))
            slack += 8 * own.max(initial=0, where=np.isfinite(own))
        is_real = (gap > slack) & ~(gap <= np.abs(was - now) / 2)
        is_real &= np.isfinite(fine[0]) & np.isfinite(fine[1]) & np.isfinite(now)
        if (differs & is_real).any():
            margin = 8 if old.itemsize < 4 else 32  # 32 roundings of a bfloat16 are a tenth.
            for moved, unmoved in self._moved(fine, old, pick):
                is_real &= ~(gap <= slack + margin * np.abs(moved - unmoved))
        is_sound = np.abs(was - fine[0]) <= np.abs(fine[0]) / 2 + slack
        is_at_end = ~np.isfinite((was * (1 + relative)).astype(old.dtype)) & (gap <= slack)
        is_sound &= ~is_at_end  # There, one rounding may overflow.
        is_far = is_sound & (np.abs(was - now) > np.maximum(np.abs(was) / 2, _NOTICEABLE) + slack)
        if (differs & is_far & ~is_real).any() and self._gains_overflow:
            is_real |= is_far
        is_real |= ~np.isfinite(now) & np.isfinite(was) & np.isfinite(fine[0]) & is_sound
        if self._is_mild:
            is_empty = not all(x.size for x in self._magnitudes)  # The mean of nothing is no value.
            was_odd = np.isinf(was) | (np.isnan(was) & (not is_empty))
            is_real |= was_odd & ~np.isfinite(fine[0]) & np.isfinite(now + fine[1])
            if self._judge.names_infinity:  # Any other has its sign from that of a zero.
                is_real |= np.isinf(was) & (was == -now) & (fine[0] == -fine[1])
        return differs & is_real


def _usual_size(values: Array) -> float:
    finite = np.abs(values[np.isfinite(values)])
    return float(np.median(finite)) if finite.size else 0


def _aggregate_mismatch(old: Array, new: Array, allowed: float) -> str | None:
    counts = np.isfinite(was := old.astype("float64"))
    error, size = (np.linalg.norm(x[counts]) for x in (new.astype("float64") - was, was))
    if error <= allowed * size:
        return None
    return f"the error is {error / size:.3g} of the values' norm, and {allowed:g} is allowed"


def summary(value: Any) -> str:
    if isinstance(value, np.ndarray):
        shown = ", ".join(map(str, value.flat[:MOST_SHOWN]))
        return f"{value.dtype} {value.shape} [{shown}{', ...' * (value.size > MOST_SHOWN)}]"
    return f"({', '.join(map(summary, value))})" if isinstance(value, tuple) else repr(value)
