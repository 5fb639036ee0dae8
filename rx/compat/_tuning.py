"""`tvm.meta_schedule`, over `rx.tune`. TVM limits a search by its trials, and not by time."""

from __future__ import annotations

import math
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from rx import backend, tune
from rx.compat._tuning_database import (
    Database,
    JSONDatabase,
    as_workload,
    require_structural,
    workloads_of,
)
from rx.core import Function
from rx.ir import ArgumentError, IRModule, Target, UnsupportedError, suggest
from rx.tir import PrimFunc
from rx.tir.schedule import Schedule

__all__ = [
    "ExtractedTask",
    "ScheduleFn",
    "compile_relax",
    "compile_tir",
    "extract_tasks",
    "tune_relax",
    "tune_tir",
]

_EMULATED_SECONDS = 30  # Times say nothing of a GPU then, so more trials would not pay.
_STEERING = """
    cost_model num_threads num_trials_per_iter num_tuning_cores strategy task_name task_scheduler
""".split()
_AS_IT_IS = [
    ("builder", "local"),
    ("runner", "local"),
    ("measure_callbacks", "default"),
    ("module_equality", "structural"),
    ("post_optimization", False),
    ("space", "post-order-apply"),
    ("special_space", None),
]
Params = Mapping[str, Any] | None


class ScheduleFn:
    """A space of schedules. The function changes a schedule, or returns one or a list of them."""

    def __init__(self, sch_fn: Callable[[Schedule], Any], **rules: Any) -> None:
        """A schedule is timed as the function leaves it, so no rules may change it further."""
        for name, value in rules.items():
            is_known = name in ("sch_rules", "postprocs", "mutator_probs")
            if not is_known or (value and value != "from-target"):
                raise UnsupportedError(f"rx's search takes no `{name}`", "leave it out")
        self._function = sch_fn

    def __call__(self, sch: Schedule) -> list[Schedule]:
        result = self._function(sch)
        return list(result) if isinstance(result, (list, tuple)) else [result or sch]

    def generate_design_space(self, mod: IRModule, seed: int | None = None) -> list[Schedule]:
        return self(Schedule(mod, seed=seed))


class ExtractedTask(NamedTuple):
    task_name: str
    mod: IRModule
    target: Target
    dispatched: list[IRModule]
    weight: int


def tune_tir(
    mod: IRModule | PrimFunc,
    target: str | Target,
    work_dir: str,
    max_trials_global: int,
    *,
    max_trials_per_task: int | None = None,
    space: Callable[[Schedule], Any] | str = "post-order-apply",
    database: Database | str = "json",
    seed: int | None = None,
    **search_options: Any,
) -> Database:
    """`rx.tune.tune_kernel` for each kernel, with an equal share of the trials.

    Options that only steer TVM's search, such as `strategy`, leave rx's as it is.
    """
    _check(search_options | ({"space": space} if isinstance(space, str) else {}))
    workloads, database = workloads_of(mod), _database(database, work_dir)
    trials = min(max_trials_global // len(workloads), max_trials_per_task or max_trials_global)
    for workload in workloads:
        database.key_of(workload, target)
        tune.tune_kernel(
            workload,
            _seconds(target) / len(workloads),
            target=target,
            space=None if isinstance(space, str) else space,
            trials=trials,
            records=database.records,
            seed=seed,
        )
    return database


def compile_tir(
    database: Database, mod: IRModule | PrimFunc, target: str | Target
) -> Schedule | None:
    """The fastest schedule that was found for a kernel, or None if it was not tuned."""
    return database.query_schedule(mod, target)


def extract_tasks(
    mod: IRModule | Function,
    target: str | Target,
    params: Params = None,
    module_equality: str = "structural",
) -> list[ExtractedTask]:
    """The distinct kernels that a module calls, each weighted by the number of its calls."""
    require_structural(module_equality)
    tasks = [(task, as_workload(task.kernel)) for task in tune.tasks_of(_bound(mod, params))]
    return [ExtractedTask(t.name, own, Target(target), [own], t.calls) for t, own in tasks]


def tune_relax(
    mod: IRModule,
    params: Params,
    target: str | Target,
    work_dir: str,
    max_trials_global: int,
    max_trials_per_task: int | None = None,
    op_names: Sequence[str] | None = None,
    *,
    database: Database | str = "json",
    seed: int | None = None,
    **search_options: Any,
) -> Database:
    """`rx.tune.tune_module` on the kernels as they are, or those with one of `op_names` in theirs.

    Options that only steer TVM's search, such as `strategy`, leave rx's as it is.
    """
    _check(search_options)
    mod, database = _bound(mod, params), _database(database, work_dir)
    tasks = [t for t in tune.tasks_of(mod) if not op_names or any(x in t.name for x in op_names)]
    if op_names and not tasks:
        raise ArgumentError(f"no kernel has any of {list(op_names)} in its name")
    for task in tasks:
        database.key_of(as_workload(task.kernel), target)
    tune.tune_module(
        mod,
        _seconds(target),
        target=target,
        relax_pipeline=None,
        only=[task.name for task in tasks],
        trials=max_trials_global,
        trials_per_kernel=max_trials_per_task,
        records=database.records,
        seed=seed,
    )
    return database


def compile_relax(
    database: Database,
    mod: IRModule,
    target: str | Target,
    params: Params,
    enable_warning: bool = False,
) -> backend.Executable:
    return backend.build(applied(database, _bound(mod, params), target, enable_warning), target)


def applied(database: Database, mod: IRModule, target: str | Target, warns: bool) -> IRModule:
    result, is_known = tune.with_best_schedules(mod, database.records, tune.Machine(target))
    if warns and (missing := [name for name in is_known if not is_known[name]]):
        warnings.warn(f"the database has no schedule for {missing}", RuntimeWarning, stacklevel=2)
    return result


def _check(options: Mapping[str, Any]) -> None:
    for name, value in options.items():
        if name not in _STEERING and (name, value) not in _AS_IT_IS:
            remedy = suggest(name, _STEERING) or "leave it out"
            raise UnsupportedError(f"rx's search takes no `{name}={value!r}`", remedy)


def _database(database: Database | str, work_dir: str) -> Database:
    if isinstance(database, Database):
        return database
    return JSONDatabase(work_dir=work_dir) if database == "json" else Database.create(database)


def _seconds(target: str | Target) -> float:
    return _EMULATED_SECONDS if tune.Machine(target).is_emulated else math.inf


def _bound(mod: IRModule | Function, params: Params) -> IRModule:
    return backend.build(mod, "llvm", params, relax_pipeline=None).ir_module
