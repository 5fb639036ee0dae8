"""Giving kernels the schedules that their records hold."""

from __future__ import annotations

import os
import warnings
from collections.abc import Iterable

from rx.ir import ArgumentError, Error, IRModule
from rx.tir import PrimFunc
from rx.tir.schedule import Schedule
from rx.tune._machine import Machine, TargetLike
from rx.tune._records import Record, Records, as_records
from rx.tune._tasks import kernels_of

__all__ = ["apply_records"]


def apply_records(
    mod: IRModule, records: Records | str | os.PathLike[str], target: TargetLike = None
) -> IRModule:
    """The module with the fastest known schedule for each of its kernels, as they are now."""
    records = as_records(records)
    if records.folder and not records.folder.is_dir():
        raise ArgumentError(f"there is no folder {records.folder}", "tune into it first")
    result, is_known = with_best_schedules(mod, records, Machine(target))
    if is_known and not any(is_known.values()):
        problem = "was tuned for this target, processor and number of threads"
        warnings.warn(f"no kernel of the module {problem}", RuntimeWarning, stacklevel=2)
    return result


def with_best_schedules(
    mod: IRModule, records: Records, machine: Machine
) -> tuple[IRModule, dict[str, bool]]:
    """Also gives, for each kernel, whether the records have a schedule for it."""
    result, is_known = mod.clone(), {}
    for name, kernel in kernels_of(mod).items():
        sch = best_schedule(kernel, records.ranked(machine.key(kernel)))
        is_known[name] = sch is not None
        if sch and sch.trace.insts:
            result[name] = sch.mod["main"].with_attr({"tirx.is_scheduled": True, "tuned": True})
    return result, is_known


def best_schedule(kernel: PrimFunc, ranked: Iterable[Record]) -> Schedule | None:
    return next(filter(None, (replayed(kernel, r) for r in ranked if not r.problem)), None)


def replayed(kernel: PrimFunc, record: Record) -> Schedule | None:
    """Each step is proved again, so a record from anywhere can only change the speed."""
    try:
        record.trace.apply_to_schedule(sch := Schedule(kernel))
    except Error:  # Its blocks had other names, or another release wrote it.
        return None
    return sch if keeps_parameters(kernel, sch) else None


def keeps_parameters(kernel: PrimFunc, sch: Schedule) -> bool:
    """Callers know nothing of a schedule, so it may not give an array another layout."""
    after = sch.mod["main"].buffer_map
    return all(after.get(param) is buffer for param, buffer in kernel.buffer_map.items())
