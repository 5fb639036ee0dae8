"""The steps from a kernel to what the emitter takes, for one kind of call."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property, partial
from typing import Any, NamedTuple

from rx.arith import builders, value_at
from rx.arith.nodes import Var
from rx.backend._llvm import host
from rx.ir import FLOAT32, rewrite
from rx.runtime import plan_of
from rx.tir import For, ForKind, LoadOrStore, PrimFunc, substatements, transform, walk
from rx.tir.analysis import Doubt, doubtful_indices, overflows, refuse_long_loops, work_of
from rx.tir.rules import apply_rules, cpu, is_scheduled

_LEAST_WORK = 1 << 15  # As `work_of` counts. Less takes no longer than the call itself.
# A size stands for all up to it, so that a kernel has few schedules however its sizes change.
_TYPICAL_SIZES = 1, 3, 16, 64, 256


class Variant(NamedTuple):
    """All that a kernel's code depends on, beside the kernel and the processor."""

    checks: tuple[tuple[int, int], ...]  # Which accesses, by their place in the text, and axes.
    sizes: tuple[int, ...] | None  # Typical ones, or None if there is too little work to schedule.
    threads: int
    overlapping: bool
    wraps: bool  # Whether these sizes could wrap an index or a bound, which no step expects.


class Lowering:
    def __init__(
        self, func: PrimFunc, sizes: Sequence[Var], checked: bool, overlapping: bool
    ) -> None:
        self._given, self._sizes, self._overlapping = func, sizes, overlapping
        self._checked, self._may_wrap = checked, dict[int, bool]()

    @cached_property
    def _desugared(self) -> PrimFunc:
        if self._overlapping:
            return transform.desugared(self._given, overlapping=True)
        return plan_of(self._given).desugared

    @cached_property
    def _func(self) -> PrimFunc:
        return transform.widen_axes(self._desugared)

    @cached_property
    def _accesses(self) -> list[LoadOrStore]:
        return [node for node in walk(self._func.body) if isinstance(node, LoadOrStore)]

    @cached_property
    def _doubts(self) -> list[Any]:
        return doubtful_indices(self._func)

    @cached_property
    def _work(self) -> Any:
        return work_of(self._func.body, self._sizes)

    def _wraps(self, sizes: Mapping[Var, int]) -> bool:
        """Sizes change with each token that is decoded, so a bound on them all usually answers."""
        plain = plan_of(self._given).plain.body
        bits = max((n.bit_length() for n in sizes.values()), default=0)
        if bits not in self._may_wrap:
            self._may_wrap[bits] = overflows(plain, dict.fromkeys(self._sizes, 1 << bits))
        return self._may_wrap[bits] and overflows(plain, sizes)

    def _checks(self, values: Mapping[Var, int] | None) -> tuple[tuple[int, int], ...]:
        doubts = self._doubts
        if values and (open_ones := {id(at[0]) for at, why in doubts if why is not Doubt.DATA}):
            settled = [doubt for doubt in doubts if id(doubt[0][0]) not in open_ones]
            doubts = settled + doubtful_indices(self._func, values, open_ones)
        places = {id(access): n for n, access in enumerate(self._accesses)} if doubts else {}
        checks = {
            (places[id(access)], axis)
            for (access, axis), why in doubts
            if transform.needs_check(self._given, why, self._checked)
        }
        return tuple(sorted(checks))

    def variant(self, values: Mapping[Var, int] | None, threads: int) -> Variant:
        """For a call with these sizes, or for any that is large."""
        given = [(values or {}).get(var, _TYPICAL_SIZES[-1]) for var in self._sizes]
        actual = dict(zip(self._sizes, given, strict=True))
        if self._wraps(values or {}):
            refuse_long_loops(plan_of(self._given).plain, values or {})
            return Variant((), None, 0, self._overlapping, wraps=True)
        is_large = value_at(self._work, lambda atom: actual[atom.source]) >= _LEAST_WORK
        is_free = is_large and not (self._overlapping or is_scheduled(self._func))
        sizes = tuple(map(_typical, given)) if is_free else None
        return Variant(self._checks(values), sizes, threads * is_free, self._overlapping, False)

    def steps(self, variant: Variant) -> Iterator[tuple[str, PrimFunc]]:
        """The kernel after each step, with the step's name. The last is what the emitter takes."""
        yield "desugared", self._desugared
        yield "widen_axes", (func := self._func)
        for step in self._steps(variant):
            yield getattr(step, "func", step).__name__, (func := step(func))

    def _steps(self, variant: Variant) -> Iterator[Callable[[PrimFunc], PrimFunc]]:
        typical = dict(zip(self._sizes, variant.sizes or (), strict=False))
        processor = host().processor(variant.threads, typical)
        sites = [(self._accesses[n], axis) for n, axis in variant.checks]
        if variant.wraps:  # No proof holds, and only a checked index is computed as it is written.
            sites = [(at, axis) for at in self._accesses for axis in range(len(at.indices))]
        yield partial(transform.check_indices, sites=sites)
        if variant.overlapping or variant.wraps:  # Every access keeps its place.
            yield from (transform.zero_temporaries, transform.lower_blocks, _unmarked)
            return
        if 1 in typical.values():
            yield partial(_with_units, units={var for var, n in typical.items() if n == 1})
        if not is_scheduled(self._func):
            yield from (transform.raise_blocks, transform.inline_temporaries)
        yield from (transform.zero_temporaries, transform.compact_buffers, transform.verify_marks)
        if variant.sizes is not None:
            yield partial(apply_rules, rules=cpu.rules(processor))
        yield from (transform.lower_blocks, transform.accumulate_in_registers)
        yield partial(transform.split_long_vectors, lanes=processor.lanes(FLOAT32))
        yield transform.hoist_guards


def _typical(size: int) -> int:
    fitting = (typical for typical in _TYPICAL_SIZES[size != 1 :] if size <= typical)
    return next(fitting, _TYPICAL_SIZES[-1])


def _with_units(func: PrimFunc, units: set[Var]) -> PrimFunc:
    def change(old: Any, new: Any) -> Any:
        return builders.cast(old.dtype, 1) if isinstance(old, Var) and old in units else new

    return rewrite(func, change)._replace(params=func.params)  # type: ignore[no-any-return]


def _unmarked(func: PrimFunc) -> PrimFunc:
    def change(old: Any, new: Any) -> Any:
        return new._replace(kind=int(ForKind.SERIAL)) if isinstance(new, For) else new

    return func.with_body(rewrite(func.body, change, substatements))
