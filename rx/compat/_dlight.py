"""`dlight`: rx's default schedules under the names of TVM's rules, and users' own rules."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from itertools import groupby
from typing import Any, ClassVar

from rx.arith import normal_form
from rx.ir import ArgumentError, IRModule, KindError, Target
from rx.ir.transform import Pass, PassContext, makes_pass
from rx.tir import (
    IndexMap,
    IntImm,
    IterVar,
    PrimExpr,
    PrimFunc,
    Schedule,
    ScheduleError,
    Var,
    transform,
)
from rx.tir.analysis import as_stage, doubtful_indices, root_of, steps_of
from rx.tir.rules import Processor, cpu, gpu, is_scheduled, take_stages
from rx.tir.schedule import LoopRV, SBlockRV

__all__ = [
    "ApplyDefaultSchedule",
    "IterInfo",
    "SBlockInfo",
    "ScheduleRule",
    "get_root_block",
    "get_sblock_info",
    "normalize_prim_func",
    "try_inline",
    "try_inline_contiguous_spatial",
]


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


@makes_pass
def ApplyDefaultSchedule(*rules: ScheduleRule) -> Pass:
    """A pass that gives each kernel that is not scheduled to the first rule that takes it."""
    for rule in rules:
        if not isinstance(rule, ScheduleRule):
            raise KindError(f"{rule!r} is no rule", "make one, as in `dlight.gpu.Fallback()`")
    return _scheduling("ApplyDefaultSchedule", rules)


@makes_pass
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


# What users' own rules are written with

_KINDS = {IterVar.DataPar: "S", IterVar.CommReduce: "R"}


class IterInfo:
    """A block's axis and its loop. `kind` is "S" for spatial, "R" for reduced or "O" for other."""

    def __init__(self, kind: str, var: Var, dom: PrimExpr, loop_rv: LoopRV) -> None:
        self.kind, self.var, self.loop_rv = kind, var, loop_rv
        self.dom = dom.value if isinstance(dom, IntImm) else dom

    def __repr__(self) -> str:
        return f'Iter("{self.kind}", {self.dom})'


class SBlockInfo:
    """A block and its axes."""

    def __init__(
        self, name: str, iters: list[IterInfo], block_rv: SBlockRV, reduction_block: bool = False
    ) -> None:
        self.name, self.iters, self.block_rv = name, iters, block_rv
        self._reduces = reduction_block

    def dom(self) -> list[int | PrimExpr]:
        return [axis.dom for axis in self.iters]

    def dom_kind(self) -> str:
        return "".join(axis.kind for axis in self.iters)

    def get_loops(self) -> list[LoopRV]:
        return [axis.loop_rv for axis in self.iters]

    def is_injective(self) -> bool:
        return set(self.dom_kind()) <= {"S"}

    def is_reduction(self) -> bool:
        return self._reduces

    def is_elementwise(self, sch: Schedule) -> bool:
        """Whether it reads one buffer, and writes another, at just its axes."""
        block = sch.get(self.block_rv)
        places = [[normal_form(r.min) for r in x.region] for x in (*block.reads, *block.writes)]
        axes = [normal_form(axis.var) for axis in self.iters]
        return self.is_injective() and len(block.reads) == 1 and places == [axes, axes]

    def __repr__(self) -> str:
        return f'SBlockInfo("{self.name}", "{self.dom_kind()}", {self.dom()})'


def get_root_block(sch: Schedule, func_name: str = "main") -> SBlockRV:
    """The block around a kernel's whole body."""
    if (root := root_of(sch.mod[func_name])) is None:
        raise ScheduleError(f"`{func_name}` has no block around its body")
    return sch.get_sblock(root.name_hint, func_name)


def get_sblock_info(sch: Schedule, block: SBlockRV) -> SBlockInfo:
    """For a block that has a loop for each axis."""
    node = sch.get(block)
    iters = [
        IterInfo(_KINDS.get(axis.iter_type, "O"), axis.var, axis.dom.extent, loop)
        for axis, loop in zip(node.iter_vars, sch.get_loops(block), strict=False)
    ]
    return SBlockInfo(node.name_hint, iters, block, any(axis.kind == "R" for axis in iters))


def normalize_prim_func(sch: Schedule) -> list[SBlockInfo] | None:
    """Drop the axes of extent 1, and describe the blocks. None unless all are in plain nests."""
    func = sch.mod["main"]
    if root_of(func) is None or not all(map(as_stage, steps_of(func))):
        return None
    blocks = sch.get_child_blocks(get_root_block(sch))
    if any(sch.get_child_blocks(block) for block in blocks):
        return None
    for block in blocks:
        _drop_unit_axes(sch, block)
    return [get_sblock_info(sch, block) for block in blocks]


def _drop_unit_axes(sch: Schedule, block: SBlockRV) -> None:
    """One spatial axis stays in any case, for a rule to bind."""
    axes = sch.get(block).iter_vars
    kept = [n for n, axis in enumerate(axes) if normal_form(axis.dom.extent) != 1]
    extra = [] if any(axes[n].iter_type == IterVar.DataPar for n in kept) else [0]

    def layout(*indices: Var) -> list[Any]:
        return [*extra, *(indices[n] for n in kept)]

    if axes:
        sch.transform_block_layout(block, IndexMap.from_func(layout, ndim=len(axes)))


def try_inline(sch: Schedule, blocks: Sequence[SBlockInfo]) -> list[SBlockInfo]:
    """Merge blocks into their consumers, or else their producers, and give those that remain."""
    remaining = list(blocks)
    for inline in (sch.compute_inline, sch.reverse_compute_inline):
        for info in list(remaining):
            with suppress(ScheduleError):
                inline(info.block_rv)
                remaining.remove(info)
    return remaining


def try_inline_contiguous_spatial(
    sch: Schedule, block_infos: Sequence[SBlockInfo] | None
) -> list[SBlockInfo] | None:
    """`try_inline` for each run of blocks that have only spatial axes."""
    if block_infos is None:
        return None
    runs = groupby(block_infos, SBlockInfo.is_injective)
    return [x for is_spatial, run in runs for x in (try_inline(sch, [*run]) if is_spatial else run)]
