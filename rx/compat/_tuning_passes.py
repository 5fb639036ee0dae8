"""The passes and the pipeline that tune. Each takes its target from `with Target(...)`."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from rx import transform
from rx.compat._tuning import applied, tune_relax, tune_tir
from rx.compat._tuning_database import Database, JSONDatabase, workloads_of
from rx.ir import ArgumentError, IRModule, Target, UnsupportedError
from rx.ir.transform import ModulePass, Pass, PassContext, PassInfo, Sequential
from rx.transform import get_pipeline  # Whoever takes it from here finds the pipeline below.

__all__ = [
    "MetaScheduleApplyDatabase",
    "MetaScheduleTuneIRMod",
    "MetaScheduleTuneTIR",
    "get_pipeline",
    "static_shape_tuning_pipeline",
]


def _tuning(name: str, search: Callable[..., object]) -> Pass:
    def run(mod: IRModule, context: PassContext) -> IRModule:
        search(mod, target=Target.current(allow_none=False))
        return mod

    return ModulePass(run, PassInfo(0, name))


def MetaScheduleTuneTIR(work_dir: str, max_trials_global: int) -> Pass:
    """Tune each kernel, with so many trials for each."""

    def search(mod: IRModule, target: Target) -> None:
        for workload in workloads_of(mod):
            tune_tir(workload, target, work_dir, int(max_trials_global))

    return _tuning("MetaScheduleTuneTIR", search)


def MetaScheduleTuneIRMod(
    params: Mapping[str, Any] | None,
    work_dir: str,
    max_trials_global: int,
    max_trials_per_task: int | None = None,
    op_names: Sequence[str] | None = None,
) -> Pass:
    """Tune the kernels, by where the module's time goes."""
    search = partial(
        tune_relax,
        params=params,
        work_dir=work_dir,
        max_trials_global=int(max_trials_global),
        max_trials_per_task=max_trials_per_task,
        op_names=op_names,
    )
    return _tuning("MetaScheduleTuneIRModule", search)


def MetaScheduleApplyDatabase(work_dir: str | None = None, enable_warning: bool = False) -> Pass:
    """Give each kernel its fastest schedule, from the current database or else from `work_dir`."""

    def run(mod: IRModule, context: PassContext) -> IRModule:
        database, target = Database.current(), Target.current(allow_none=False)
        if database is None and work_dir is None:
            raise ArgumentError("there is no database", "give `work_dir`, or use `with database:`")
        database = JSONDatabase(work_dir=work_dir) if database is None else database
        return applied(database, mod, Target(target or "llvm"), enable_warning)

    return ModulePass(run, PassInfo(0, "MetaScheduleApplyDatabase"))


@transform.register_pipeline("static_shape_tuning")
def static_shape_tuning_pipeline(
    total_trials: int,
    target: str | Target,
    work_dir: str = "tuning_logs",
    cpu_weight_prepack: bool = False,
    max_trials_per_task: int | None = None,
) -> Pass:
    """Lower and fuse a model, tune it, and apply what `work_dir` then holds."""
    if cpu_weight_prepack:
        raise UnsupportedError("rx's tuner keeps the layout of weights", "leave the option out")
    search = MetaScheduleTuneIRMod({}, work_dir, total_trials, max_trials_per_task)
    passes = [
        transform.DecomposeOpsForInference(),
        transform.CanonicalizeBindings(),
        get_pipeline("zero"),
        *[search] * (total_trials > 0),
        MetaScheduleApplyDatabase(work_dir),
    ]

    def run(mod: IRModule, context: PassContext) -> IRModule:
        with Target(target):
            return Sequential(passes)(mod)

    return ModulePass(run, PassInfo(0, "static_shape_tuning"))
