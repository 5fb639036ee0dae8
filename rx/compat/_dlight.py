"""`dlight`: rx's default schedules under the names of TVM's rules, and users' own rules."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, ClassVar

from rx.ir import ArgumentError, IRModule, KindError, Target
from rx.ir.transform import Pass, PassContext
from rx.tir import PrimFunc, Schedule, ScheduleError, transform
from rx.tir.analysis import doubtful_indices
from rx.tir.rules import Processor, cpu, gpu, is_scheduled, take_stages

__all__ = ["ApplyDefaultSchedule", "ScheduleRule"]

Schedules = Schedule | Sequence[Schedule] | None
Apply = Callable[[PrimFunc, Target, bool], Schedules]


class ScheduleRule:
    """A way to schedule the kernels of some kind. A subclass defines `apply`."""

    def apply(self, func: PrimFunc, target: Target, tunable: bool) -> Schedules:
        """A schedule, several with the best first, or None for a kernel of another kind."""
        raise NotImplementedError(f"the rule {type(self).__name__} defines no `apply`")

    def is_target_available(self, target: Target) -> bool:
        """Whether to try the rule for a target. By default it is tried whatever `target` is."""
        return True

    @staticmethod
    def from_callable(name: str) -> Callable[[Apply], ScheduleRule]:
        """A decorator that makes a rule of a function with the arguments of `apply`."""
        return lambda apply: type(name, (ScheduleRule,), {"apply": staticmethod(apply)})()


def ApplyDefaultSchedule(*rules: ScheduleRule) -> Pass:
    """A pass that gives each kernel that is not scheduled to the first rule that takes it."""
    for rule in rules:
        if not isinstance(rule, ScheduleRule):
            raise KindError(f"{rule!r} is no rule", "make one, as in `dlight.gpu.Fallback()`")
    return _scheduling("ApplyDefaultSchedule", rules)


def DefaultGPUSchedule() -> Pass:
    """A pass that gives a thread to each element, in the kernels for a GPU that have no threads."""
    return _scheduling("DefaultGPUSchedule", [Fallback()])


def _scheduling(name: str, rules: Sequence[ScheduleRule]) -> Pass:
    def schedule(func: PrimFunc, mod: IRModule, context: PassContext) -> PrimFunc:
        if _is_marked(func):
            return func
        if (given := func.attrs.get("target") or Target.current()) is None:
            raise ArgumentError(f"`{name}` needs a target", 'apply it in `with Target("cuda"):`')
        target = Target(given)
        for rule in (rule for rule in rules if rule.is_target_available(target)):
            found = rule.apply(func, target, False)
            for sch in found if isinstance(found, Sequence) else filter(None, [found]):
                if not isinstance(sch, Schedule):
                    raise KindError(f"the rule {type(rule).__name__} gave no schedule")
                return sch.mod["main"].with_attr("tirx.is_scheduled", True)  # type: ignore[no-any-return]
        return func

    return transform.prim_func_pass(schedule, 0, name)  # type: ignore[no-any-return]


def _is_marked(func: PrimFunc) -> bool:
    """Steps that a user took before, such as inlining, do not count."""
    return is_scheduled(func._replace(is_scheduled=None))


def _start(func: PrimFunc, is_cautious: bool = False) -> Schedule | None:
    """A schedule that begins where `rx.build` does. It too leaves a doubtful index where it is."""
    if not isinstance(func, PrimFunc) or transform.has_threads(func):
        return None
    func = transform.raise_blocks(transform.desugared(func))._replace(is_scheduled=None)
    if doubtful_indices(func):
        return Schedule(func) if is_cautious else None
    return Schedule(transform.inline_temporaries(func))


def _taken(sch: Schedule | None, rules: Sequence[Any]) -> Schedule | None:
    """The schedule after some rules, if they took any stage."""
    try:
        after = sch and take_stages(sch, rules)
    except ScheduleError:  # No step is possible, as in a kernel that jumps.
        return None
    return None if after is sch else after


class GPUScheduleRule(ScheduleRule):
    """The base of the rules for GPUs."""

    def is_target_available(self, target: Target) -> bool:
        return "gpu" in target.keys


class _ForGpu(GPUScheduleRule):
    """It takes a kernel that has a stage of its kinds, and gives the others to `rx.build`'s."""

    _kinds: ClassVar[Sequence[Callable[..., None]]]

    def apply(self, func: PrimFunc, target: Target, tunable: bool) -> Schedule | None:
        """It makes no random choice, whatever `tunable` allows."""
        own = [partial(kind, target=target) for kind in self._kinds]
        sch = _taken(_start(func), own) if self.is_target_available(target) else None
        return sch and take_stages(sch, gpu.rules(target))


class Matmul(_ForGpu):
    """For matrix products and convolutions."""

    _kinds = (gpu.product,)


class Reduction(_ForGpu):
    """For sums and the like, with the stages that follow them."""

    _kinds = gpu.normalization, gpu.reduction


class GeneralReduction(Reduction):
    """For several reductions in a row, as in a softmax."""


class GEMV(Reduction):
    """For matrix-vector products, which are reductions like any other here."""


class LowBatchGEMV(Reduction):
    """For products with a few rows. Each result has its own threads, whatever `bucket` is."""

    def __init__(self, bucket: int = 4) -> None:
        self.bucket = bucket


class RMSNorm(_ForGpu):
    """For norms."""

    _kinds = (gpu.normalization,)


class Transpose(_ForGpu):
    """For stages that read rows and write columns."""

    _kinds = (gpu.transpose,)


class Fallback(GPUScheduleRule):
    """For any kernel: a thread for each element."""

    def apply(self, func: PrimFunc, target: Target, tunable: bool) -> Schedule | None:
        """It makes no random choice, whatever `tunable` allows."""
        sch = _start(func, is_cautious=True) if self.is_target_available(target) else None
        return _taken(sch, [partial(gpu.fallback, target=target)])


class CPUScheduleRule(ScheduleRule):
    """The base of the rules for CPUs."""

    def is_target_available(self, target: Target) -> bool:
        return "cpu" in target.keys


class CpuReduction(CPUScheduleRule):
    """For sums and matrix-vector products. It leaves larger products to `rx.build`."""

    def apply(self, func: PrimFunc, target: Target, tunable: bool) -> Schedule | None:
        """It makes no random choice, whatever `tunable` allows."""
        processor = Processor(threads=os.cpu_count() or 1)
        sch = _start(func) if self.is_target_available(target) else None
        if _taken(sch, [partial(cpu.product, processor=processor)]):
            return None
        sch = _taken(sch, [partial(cpu.reduction, processor=processor)])
        return sch and take_stages(sch, cpu.rules(processor))
