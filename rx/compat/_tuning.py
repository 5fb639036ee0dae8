"""`tvm.meta_schedule`, over `rx.tune`. TVM limits a search by its trials, and not by time."""

from __future__ import annotations

import math
import os
import warnings
from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from functools import partial
from typing import Any, NamedTuple

from rx import backend, transform, tune
from rx.core import Function
from rx.ir import ArgumentError, IRModule, KindError, Target, UnsupportedError, suggest
from rx.ir.transform import ModulePass, Pass, PassContext, PassInfo, Sequential, makes_pass
from rx.tir import PrimFunc
from rx.tir.schedule import Schedule, Trace

__all__ = [
    "Database",
    "ExtractedTask",
    "JSONDatabase",
    "MemoryDatabase",
    "ScheduleFn",
    "TuningRecord",
    "compile_relax",
    "compile_tir",
    "create",
    "extract_tasks",
    "tune_relax",
    "tune_tir",
]


_open: ContextVar[tuple[Database, ...]] = ContextVar("open_databases", default=())


class TuningRecord(NamedTuple):
    trace: Trace
    workload: IRModule | None  # None for a kernel that this process has not named.
    run_secs: list[float]


class Database:
    """The schedules that were timed. In a `with` block, `MetaScheduleApplyDatabase` takes it."""

    def __init__(self, records: tune.Records) -> None:
        self.records = records
        self._workloads: dict[str, IRModule] = {}

    @staticmethod
    def create(kind: str = "json", *args: Any, **kwargs: Any) -> Database:
        kinds: dict[str, Any] = {"json": JSONDatabase, "memory": MemoryDatabase}
        if kind not in kinds:
            raise UnsupportedError(f"rx has no database {kind!r}", 'use "json" or "memory"')
        return kinds[kind](*args, **kwargs)  # type: ignore[no-any-return]

    @staticmethod
    def current() -> Database | None:
        return next(reversed(_open.get()), None)

    def __enter__(self) -> Database:
        _open.set((*_open.get(), self))
        return self

    def __exit__(self, *exception: object) -> None:
        _open.set(_open.get()[:-1])

    def __len__(self) -> int:
        return sum(len(self._timed(key)) for key in self.records.keys())  # noqa: SIM118

    def get_all_tuning_records(self) -> list[TuningRecord]:
        """The fastest first."""
        keys = self.records.keys()
        found = [self._shown(key, record) for key in keys for record in self._timed(key)]
        return sorted(found, key=lambda record: record.run_secs)

    def query_tuning_record(
        self, mod: IRModule | PrimFunc, target: str | Target, workload_name: str = "main"
    ) -> TuningRecord | None:
        """A kernel is known by its structure, whatever its `workload_name`."""
        key = self.key_of(_only_workload(mod), target)
        return next((self._shown(key, record) for record in self._timed(key)), None)

    def query_schedule(
        self, mod: IRModule | PrimFunc, target: str | Target, workload_name: str = "main"
    ) -> Schedule | None:
        """A kernel is known by its structure, whatever its `workload_name`."""
        key = self.key_of(workload := _only_workload(mod), target)
        found = tune.best_schedule(workload["main"], self._timed(key))
        # A search may end before it has timed anything but the default.
        return found or (Schedule(workload) if self.records.ranked(key) else None)

    def query_ir_module(
        self, mod: IRModule | PrimFunc, target: str | Target, workload_name: str = "main"
    ) -> IRModule | None:
        sch = self.query_schedule(mod, target, workload_name)
        return None if sch is None else sch.mod

    def key_of(self, workload: IRModule, target: str | Target) -> str:
        self._workloads[key := tune.Machine(target).key(workload["main"])] = workload
        return key

    def _timed(self, key: str) -> list[tune.Record]:
        return [r for r in self.records.ranked(key) if r.has_steps and not r.problem]

    def _shown(self, key: str, record: tune.Record) -> TuningRecord:
        return TuningRecord(record.trace, self._workloads.get(key), [record.seconds])


class MemoryDatabase(Database):
    def __init__(self, module_equality: str = "structural") -> None:
        _require_structural(module_equality)
        super().__init__(tune.Records())


class JSONDatabase(Database):
    """rx's records in a folder. They are not TVM's two files, whose paths only name the folder."""

    def __init__(
        self,
        path_workload: str | None = None,
        path_tuning_record: str | None = None,
        *,
        work_dir: str | None = None,
        allow_missing: bool = True,
        module_equality: str = "structural",
    ) -> None:
        _require_structural(module_equality)
        path = path_tuning_record or path_workload
        if work_dir is None and path is None:
            raise ArgumentError("a database needs a place", "give `work_dir`")
        folder = os.path.dirname(path) if path else work_dir
        if not allow_missing and not os.path.isdir(folder or "."):
            raise ArgumentError(f"there is no folder {folder}")
        super().__init__(tune.Records(folder))


create = Database.create


def _require_structural(module_equality: str) -> None:
    if module_equality != "structural":
        raise UnsupportedError(f"rx has no `module_equality={module_equality!r}`", "leave it out")


def _as_workload(kernel: PrimFunc) -> IRModule:
    return IRModule({"main": kernel.with_attr("global_symbol", "main")})


def _workloads_of(mod: IRModule | PrimFunc) -> list[IRModule]:
    kernels = tune.kernels_of(mod if isinstance(mod, IRModule) else IRModule({"main": mod}))
    if not kernels:
        raise KindError("there is no kernel to tune", "apply `LegalizeOps` first")
    return list(map(_as_workload, kernels.values()))


def _only_workload(mod: IRModule | PrimFunc) -> IRModule:
    workload, *others = _workloads_of(mod)
    if others:
        raise ArgumentError("a query takes one kernel", "pass `mod[name]`")
    return workload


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
    workloads, database = _workloads_of(mod), _database(database, work_dir)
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
    _require_structural(module_equality)
    tasks = [(task, _as_workload(task.kernel)) for task in tune.tasks_of(_bound(mod, params))]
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
        database.key_of(_as_workload(task.kernel), target)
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
    return backend.build(_applied(database, _bound(mod, params), target, enable_warning), target)


def _applied(database: Database, mod: IRModule, target: str | Target, warns: bool) -> IRModule:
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


# Passes. Each takes its target from `with Target(...)`.


def _tuning(name: str, search: Callable[..., object]) -> Pass:
    def run(mod: IRModule, context: PassContext) -> IRModule:
        search(mod, target=Target.current(allow_none=False))
        return mod

    return ModulePass(run, PassInfo(0, name))


@makes_pass
def MetaScheduleTuneTIR(work_dir: str, max_trials_global: int) -> Pass:
    """Tune each kernel, with so many trials for each."""

    def search(mod: IRModule, target: Target) -> None:
        for workload in _workloads_of(mod):
            tune_tir(workload, target, work_dir, int(max_trials_global))

    return _tuning("MetaScheduleTuneTIR", search)


@makes_pass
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


@makes_pass
def MetaScheduleApplyDatabase(work_dir: str | None = None, enable_warning: bool = False) -> Pass:
    """Give each kernel its fastest schedule, from the current database or else from `work_dir`."""

    def run(mod: IRModule, context: PassContext) -> IRModule:
        database, target = Database.current(), Target.current(allow_none=False)
        if database is None and work_dir is None:
            raise ArgumentError("there is no database", "give `work_dir`, or use `with database:`")
        database = JSONDatabase(work_dir=work_dir) if database is None else database
        return _applied(database, mod, Target(target or "llvm"), enable_warning)

    return ModulePass(run, PassInfo(0, "MetaScheduleApplyDatabase"))


get_pipeline = transform.get_pipeline  # Whoever takes it from here finds the pipeline below.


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
