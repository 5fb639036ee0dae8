"""The schedules that were timed, in a file for each kernel and machine, and their replay.

A file only grows, by one write for each line, so processes need no lock. Each line is a checksum
and a JSON object, and stands by itself.
"""

from __future__ import annotations

import json
import math
import os
import warnings
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple
from zlib import crc32

from rx.backend import cache_folder
from rx.ir import ArgumentError, Error, IRModule, KindError, UnsupportedError
from rx.tir import PrimFunc
from rx.tir.schedule import Schedule, Trace
from rx.tune._machine import Machine, TargetLike
from rx.tune._tasks import kernels_of

__all__ = ["Record", "Records", "apply_records"]

VERSION = 1
MOST_BYTES = 1 << 24  # Of a file. From half of that on, only a new best is added.
# These could change a result or bring in native code, so a file's word is not taken for them.
_UNPROVED = '["Unsafe', '"pragma_import_'
_PROMISES = "disable_predication", "assume_injective_transform"  # Made for other calls, perhaps.
WRONG = "its results are wrong"
_TIE = 1.03  # A schedule that can be read is preferred to none, within this much noise.


class Record(NamedTuple):
    """One schedule of a kernel, with the least time that a call took, or why it has none."""

    steps: str  # The trace's JSON.
    sizes: Mapping[str, float]
    seconds: float
    problem: str = ""
    choices: Mapping[str, Any] | None = None  # Where it is in the built-in space.

    @property
    def trace(self) -> Trace:
        """Without steps, it stands for the kernel as `rx.build` schedules it."""
        return Trace.from_json(self.steps)

    @property
    def has_steps(self) -> bool:
        return self.steps != NO_STEPS

    @property
    def rank(self) -> float:
        return self.seconds * (1 if self.has_steps else _TIE)


def steps_in(trace: Trace) -> str:
    return json.dumps(trace.simplified().as_json())


NO_STEPS = steps_in(Trace())


class Records:
    """What searches have found: in a folder, or without one only in memory."""

    def __init__(self, folder: str | os.PathLike[str] | None = None) -> None:
        if not isinstance(folder, (str, os.PathLike, type(None))):
            raise KindError(f"records are `Records` or a folder, not a {type(folder).__name__}")
        self.folder = None if folder is None else Path(folder).absolute()
        if self.folder and self.folder.is_file():
            raise ArgumentError(f"{self.folder} is a file", "name a folder for the records")
        self._added: dict[str, list[Record]] = {}

    @staticmethod
    def default() -> Records:
        """Those that a search keeps unless told otherwise, beside rx's cache of machine code."""
        return Records((root := cache_folder()) and root / "tuning")

    def __repr__(self) -> str:
        return f"Records({str(self.folder)!r})" if self.folder else "Records()"

    def of(self, kernel: PrimFunc, target: TargetLike = None) -> list[Record]:
        """A kernel's records on this machine, for the sizes last tuned, and the fastest first."""
        return self.ranked(Machine(target).key(kernel))

    def keys(self) -> list[str]:
        """One for each kernel and machine that has records."""
        stored = (path.stem for path in self.folder.glob("*.records")) if self.folder else ()
        return sorted({*stored, *self._added})

    def ranked(self, key: str, sizes: Mapping[str, float] | None = None) -> list[Record]:
        """One for each schedule. Noise only ever adds time, so its least time counts."""
        found = [*self._read(key), *self._added.get(key, ())]
        sizes = found[-1].sizes if found and sizes is None else sizes
        alike = [record for record in found if record.sizes == sizes]
        wrong = {record.steps for record in alike if record.problem == WRONG}
        distinct: dict[str, Record] = {}
        for record in sorted(alike, key=lambda record: record.rank):
            if record.steps not in wrong or record.problem == WRONG:
                distinct.setdefault(record.steps, record)
        return list(distinct.values())

    def add(self, key: str, record: Record, is_best: bool = False) -> None:
        self._added.setdefault(key, []).append(record)
        if self.folder is None:
            return
        fields = record._asdict() | {"seconds": None if record.problem else record.seconds}
        fields |= {"steps": json.loads(record.steps)}
        text = json.dumps({"version": VERSION, **fields}).encode()
        line = b"\n%08x %s" % (crc32(text), text)  # The break comes first, to end a torn line.
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            with open(self.folder / f"{key}.records", "ab", buffering=0) as file:
                if file.tell() + len(line) <= MOST_BYTES // (1 if is_best else 2):
                    file.write(line)
        except OSError as error:
            remedy = "name another folder, or keep them in memory with `Records()`"
            raise ArgumentError(f"the records cannot be written: {error}", remedy) from None

    def _read(self, key: str) -> Iterator[Record]:
        if self.folder is None or not (path := self.folder / f"{key}.records").is_file():
            return
        if path.stat().st_size > MOST_BYTES:
            message = f"{path} has more than {MOST_BYTES:,} bytes"
            raise ArgumentError(message, "delete it, or name another folder")
        for line in path.read_bytes().split(b"\n"):
            checksum, _, text = line.partition(b" ")
            if checksum == b"%08x" % crc32(text) and (record := _parsed(text, path)):
                yield record


def _parsed(text: bytes, path: Path) -> Record | None:
    try:
        fields = json.loads(text)
    except (ValueError, RecursionError):
        return None
    match fields:
        case {"version": int(version)} if version > VERSION:
            remedy = "upgrade rx, or name another folder"
            raise UnsupportedError(f"{path} has records of version {version}", remedy)
        case {
            "steps": [list(), list()] as steps,
            "sizes": dict(sizes),
            "seconds": float() | None as seconds,
            "problem": str(problem),
            "choices": dict() | None as choices,
        } if problem or 0 < (seconds or 0) < math.inf:
            spelled = json.dumps(steps)
            if not any(word in spelled for word in _UNPROVED):
                return Record(spelled, sizes, seconds or math.inf, problem, choices)
    return None


def as_records(records: Records | str | os.PathLike[str] | None) -> Records:
    if records is None:
        return Records.default()
    return records if isinstance(records, Records) else Records(records)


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
    calls = (inst.kind.gathered(inst.inputs, inst.attrs) for inst in sch.trace.insts)
    is_promised = any(call.get(name) for call in calls for name in _PROMISES)
    return sch if keeps_parameters(kernel, sch) and not is_promised else None


def keeps_parameters(kernel: PrimFunc, sch: Schedule) -> bool:
    """Callers know nothing of a schedule, so it may not give an array another layout."""
    after = sch.mod["main"].buffer_map
    return all(after.get(param) is buffer for param, buffer in kernel.buffer_map.items())
