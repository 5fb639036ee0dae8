"""`tvm.meta_schedule`, as a random search: draw schedules, time each, and keep the fastest."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from random import Random
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np

from rx.arith.nodes import IntImm
from rx.backend import require_this_machine
from rx.compat._kernels import build
from rx.ir import (
    ArgumentError,
    IRModule,
    KindError,
    Target,
    UnsupportedError,
    cpu,
    structural_equal,
    structural_hash,
    suggest,
)
from rx.tir import IterVar, PrimFunc, SBlockRealize
from rx.tir.schedule import SBlockRV, Schedule, ScheduleError, Trace

__all__ = ["Database", "ScheduleFn", "TuningRecord", "compile_tir", "tune_tir"]

_TILE_LIMITS = 8, 64  # For the last two spatial axes: rows to unroll, and lanes.
_STEERING = """
    cost_model num_threads num_trials_per_iter num_tuning_cores strategy task_name task_scheduler
""".split()
_AS_IT_IS = [("builder", "local"), ("runner", "local"), ("database", "memory")]


class ScheduleFn:
    """A space of schedules. The function changes a schedule, or returns one or a list of them."""

    def __init__(self, sch_fn: Callable[[Schedule], Any], **rules: Any) -> None:
        """A schedule is timed as the function leaves it, so no rules may change it further."""
        for name, value in rules.items():
            is_known = name in ("sch_rules", "postprocs", "mutator_probs")
            if not is_known or (value and value != "from-target"):
                raise UnsupportedError(f"rx's search takes no `{name}`", "leave it out")
        self._function = sch_fn

    def generate_design_space(self, mod: IRModule, seed: int | None = None) -> list[Schedule]:
        result = self._function(sch := Schedule(mod, seed=seed))
        return list(result) if isinstance(result, (list, tuple)) else [result or sch]


class TuningRecord(NamedTuple):
    trace: Trace
    workload: IRModule
    run_secs: list[float]


class Database:
    """The schedules that were timed."""

    def __init__(self, records: list[TuningRecord]) -> None:
        self._records = records

    def __len__(self) -> int:
        return len(self._records)

    def get_all_tuning_records(self) -> list[TuningRecord]:
        """The fastest first."""
        return sorted(self._records, key=lambda record: fmean(record.run_secs))


def tune_tir(
    mod: IRModule | PrimFunc,
    target: str | Target,
    work_dir: str,
    max_trials_global: int,
    *,
    max_trials_per_task: int | None = None,
    space: ScheduleFn | Callable[[Schedule], Any] | str = "post-order-apply",
    seed: int | None = None,
    **search_options: Any,
) -> Database:
    """Time up to `max_trials_global` different schedules of each kernel's space.

    "post-order-apply" is the built-in space. The records stay in memory, not in `work_dir`. Options
    that only steer TVM's search, such as `strategy`, leave it random; the others are refused.
    """
    for name, value in search_options.items():
        if name not in _STEERING and (name, value) not in _AS_IT_IS:
            remedy = suggest(name, _STEERING) or "leave it out"
            raise UnsupportedError(f"rx's search takes no `{name}={value!r}`", remedy)
    if isinstance(space, str) and space != "post-order-apply":
        raise ArgumentError(f"unknown space {space!r}", 'use "post-order-apply" or a `ScheduleFn`')
    if not isinstance(space, ScheduleFn):
        space = ScheduleFn(_tile_all if isinstance(space, str) else space)
    workloads, random = _workloads(mod), Random(seed)
    trials = min(max_trials_global // len(workloads), max_trials_per_task or max_trials_global)
    records = []
    for workload in workloads:
        args = _arguments(workload["main"])
        for sch in _candidates(space, workload, trials, random):
            lib = build(sch.mod, target)
            timer = lib.time_evaluator("main", cpu(), number=1, repeat=3, min_repeat_ms=1)
            records.append(TuningRecord(sch.trace, workload, list(timer(*args).results)))
    return Database(records)


def compile_tir(
    database: Database, mod: IRModule | PrimFunc, target: str | Target
) -> Schedule | None:
    """The fastest schedule that was found for a kernel, or None if it was not tuned."""
    require_this_machine(Target(target))
    workload, *others = _workloads(mod)
    if others:
        raise ArgumentError("`compile_tir` takes one kernel", "pass `mod[name]`")
    for record in database.get_all_tuning_records():
        if structural_equal(record.workload, workload):
            record.trace.apply_to_schedule(sch := Schedule(workload))
            return sch
    return None


def _workloads(mod: IRModule | PrimFunc) -> list[IRModule]:
    """Each kernel as the "main" of a module."""
    functions = mod.by_name.values() if isinstance(mod, IRModule) else [mod]
    kernels = [function for function in functions if isinstance(function, PrimFunc)]
    if not kernels:
        raise KindError("there is no kernel to tune", "apply `LegalizeOps` first")
    return [IRModule({"main": kernel.with_attr("global_symbol", "main")}) for kernel in kernels]


def _arguments(kernel: PrimFunc) -> list[Any]:
    """Zeros, which are valid as indices too, and never slow as subnormal floats are."""
    buffers = list(kernel.buffer_map.values())
    shapes = [[n.value for n in buffer.shape if isinstance(n, IntImm)] for buffer in buffers]
    pairs = list(zip(shapes, buffers, strict=True))
    if len(buffers) < len(kernel.params) or any(len(s) < len(b.shape) for s, b in pairs):
        raise UnsupportedError("only a kernel whose parameters all have fixed shapes can be tuned")
    # Unlike `zeros`, `full` gives each page memory of its own, so the cache behaves as usual.
    return [np.full(shape, 0, buffer.dtype.numpy) for shape, buffer in pairs]


def _candidates(space: ScheduleFn, mod: IRModule, trials: int, random: Random) -> list[Schedule]:
    """The different schedules among so many draws. Only some draws may be refused."""
    found: dict[int, Schedule] = {}
    refusal = None
    for _ in range(trials):
        try:
            for sch in space.generate_design_space(mod, random.randrange(2**31)):
                found.setdefault(structural_hash(sch.mod), sch)
        except ScheduleError as error:
            refusal = error
    if refusal and not found:
        raise refusal
    return list(found.values())[:trials]


def _tile_all(sch: Schedule) -> None:
    """The built-in space: inline what can be, and tile the rest."""
    body = sch.mod["main"].body
    if not isinstance(body, SBlockRealize):
        return
    for block in sch.get_child_blocks(sch.get_sblock(body.block.name_hint)):
        try:
            sch.compute_inline(block)
        except ScheduleError:
            with suppress(ScheduleError):  # The steps before a refused one still count.
                _tile(sch, block)


def _tile(sch: Schedule, block: SBlockRV) -> None:
    loops, axes = sch.get_loops(block), sch.get(block).iter_vars
    if len(loops) != len(axes):
        return
    pairs = list(zip(loops, axes, strict=True))
    outer = [loop for loop, axis in pairs if axis.iter_type == IterVar.DataPar]
    reduced = [loop for loop in loops if loop not in outer]
    if not outer:
        return
    inner = []
    for position in range(-min(len(outer), len(_TILE_LIMITS)), 0):
        factors = sch.sample_perfect_tile(outer[position], 2, _TILE_LIMITS[position])
        outer[position], part = sch.split(outer[position], factors)
        inner.append(part)
    sch.reorder(*outer, *reduced, *inner)
    sch.vectorize(inner[-1])
    for loop in inner[:-1]:
        sch.unroll(loop)
    sch.parallel(sch.fuse(*outer))
    if reduced:
        sch.decompose_reduction(block, reduced[0])
