"""`tvm.meta_schedule.database`, over `rx.tune.Records`."""

from __future__ import annotations

import os
from contextvars import ContextVar
from typing import Any, NamedTuple

from rx import tune
from rx.ir import ArgumentError, IRModule, KindError, Target, UnsupportedError
from rx.tir import PrimFunc
from rx.tir.schedule import Schedule, Trace

__all__ = ["Database", "JSONDatabase", "MemoryDatabase", "TuningRecord", "create"]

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
        key = self.key_of(only_workload(mod), target)
        return next((self._shown(key, record) for record in self._timed(key)), None)

    def query_schedule(
        self, mod: IRModule | PrimFunc, target: str | Target, workload_name: str = "main"
    ) -> Schedule | None:
        """A kernel is known by its structure, whatever its `workload_name`."""
        key = self.key_of(workload := only_workload(mod), target)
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
        require_structural(module_equality)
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
        require_structural(module_equality)
        path = path_tuning_record or path_workload
        if work_dir is None and path is None:
            raise ArgumentError("a database needs a place", "give `work_dir`")
        folder = os.path.dirname(path) if path else work_dir
        if not allow_missing and not os.path.isdir(folder or "."):
            raise ArgumentError(f"there is no folder {folder}")
        super().__init__(tune.Records(folder))


create = Database.create


def require_structural(module_equality: str) -> None:
    if module_equality != "structural":
        raise UnsupportedError(f"rx has no `module_equality={module_equality!r}`", "leave it out")


def as_workload(kernel: PrimFunc) -> IRModule:
    return IRModule({"main": kernel.with_attr("global_symbol", "main")})


def workloads_of(mod: IRModule | PrimFunc) -> list[IRModule]:
    kernels = tune.kernels_of(mod if isinstance(mod, IRModule) else IRModule({"main": mod}))
    if not kernels:
        raise KindError("there is no kernel to tune", "apply `LegalizeOps` first")
    return list(map(as_workload, kernels.values()))


def only_workload(mod: IRModule | PrimFunc) -> IRModule:
    workload, *others = workloads_of(mod)
    if others:
        raise ArgumentError("a query takes one kernel", "pass `mod[name]`")
    return workload
