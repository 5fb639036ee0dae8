"""The search for one kernel: propose, check, time and record, and then time the best again."""

from __future__ import annotations

import json
import math
import sys
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from numbers import Integral, Real
from random import Random
from time import monotonic
from typing import Any, NamedTuple

from rx.ir import ArgumentError, Error, KindError, RunError, UnsupportedError, count
from rx.tir import PrimFunc
from rx.tir.schedule import Schedule, ScheduleError
from rx.tune._machine import Machine
from rx.tune._records import NO_STEPS, WRONG, Record, Records, keeps_parameters, replayed, steps_in
from rx.tune._space import Choices, schedule_at
from rx.tune._tasks import Task, variables_of
from rx.tune._worker import Worker

_FINALISTS = 4
_FINAL_SHARE, _LONGEST_FINAL = 0.1, 2.0  # Of the time, and in seconds.
_DUEL = 0.06  # Seconds in which a candidate and the fastest so far take turns.
_MOST_PATIENCE = 10.0  # Seconds that a candidate may take, beyond thrice the default's.
Space = Callable[[Schedule], Schedule | Sequence[Schedule] | None]

_GREED = 0.7  # How often the fastest of the remaining schedules is the one to vary.
_FRESH = 0.3  # How often a user's space is drawn from anew.
_FIRST_DRAWS = 4


def check_budget(seconds: float, trials: int | None) -> None:
    if not isinstance(seconds, Real) or not seconds > 0:
        raise ArgumentError(f"`seconds` must be a positive number, not {seconds!r}")
    if trials is not None and (not isinstance(trials, Integral) or trials < 0):
        raise ArgumentError(f"`trials` must be a count or None, not {trials!r}")
    if seconds == math.inf and trials is None:
        raise ArgumentError("the search would never end", "limit `seconds` or `trials`")


class Search:
    def __init__(
        self,
        task: Task,
        machine: Machine,
        records: Records,
        worker: Worker,
        progress: Progress,
        random: Random,
        space: Space | None = None,
        args: Sequence[Any] | None = None,
    ) -> None:
        self._task, self._records, self._worker, self._progress = task, records, worker, progress
        self._machine, self._key = machine, machine.key(task.kernel)
        self._job, self._reference = (task.kernel, task.sizes, args, machine), "numpy"
        sizes = {v: int(task.sizes[v.name]) for v in variables_of(task.kernel) if v.dtype.is_int}
        processor = machine.processor._replace(sizes=sizes)
        gpu = machine.target if machine.is_gpu else None

        def built_in(choices: Choices) -> Schedule:
            return schedule_at(task.kernel, choices, processor, gpu, self._deadline)

        self._proposer = (
            Mutations(task.kernel, space, random) if space else Neighbours(built_in, random)
        )
        self._known = {record.steps: record for record in records.ranked(self._key, task.sizes)}
        self._schedules: dict[str, Schedule | None] = {NO_STEPS: Schedule(task.kernel)}
        self.trials, self._deadline = 0, math.inf

    def run(self, seconds: float, trials: int | None) -> None:
        """An interrupt passes through, and loses nothing but the candidate under way."""
        self._start = monotonic()
        final = min(seconds * _FINAL_SHARE, _LONGEST_FINAL)
        self._deadline = self._start + seconds
        try:
            with suppress(TimeoutError):
                self._show()
                usual = self._time_default(seconds)
                self._patience = 3 * usual + min(max(seconds / 6, 1), _MOST_PATIENCE)
                self._explore(self._deadline - final, trials)
                spent = monotonic() - self._start
                self._time_finalists(min(final, spent * _FINAL_SHARE, (seconds - spent) / 2))
        finally:
            self._progress.finish(self._line())

    def best(self) -> Schedule:
        """Until one has been timed, it is the kernel as it is, which builds with the default."""
        held = list(filter(self._proposer.holds, self._ranked()))
        if held and all(record.problem for record in held):
            raise RunError(f"no schedule that was tried is of use: {held[0].problem}")
        schedules = (self._schedule(record) for record in held if not record.problem)
        return next(filter(None, schedules), None) or Schedule(self._task.kernel)

    def _time_default(self, seconds: float) -> float:
        """Gives the seconds that all of that took, which is about what a candidate needs."""
        self._worker.call(self._deadline, "wake")
        try:
            self._prepare(min(self._deadline, monotonic() + min(max(seconds / 3, 2), 20)))
        except (TimeoutError, UnsupportedError):
            # NumPy is slow on loops whose steps depend on each other, and calls no C function.
            self._reference = "as written"
            self._prepare(self._deadline)
        start, kernel = monotonic(), self._task.kernel
        if not self._worker.call(self._deadline, "check", NO_STEPS, kernel):
            self._warn("the default schedule")
        (took,) = self._worker.call(self._deadline, "time", {NO_STEPS: kernel}, _DUEL)
        self._note(Record(NO_STEPS, self._task.sizes, took))
        return monotonic() - start

    def _explore(self, end: float, trials: int | None) -> None:
        """It stops early enough for the last candidate to end in time."""
        idle, needed = 0, 0.0

        def is_over() -> bool:
            return self.trials == trials or monotonic() + needed >= end

        while idle < self._proposer.patience and not is_over():
            idle, start = idle + 1, monotonic()
            if (proposed := self._proposer.propose(self._ranked())) is None:
                return
            for candidate in proposed:
                if not is_over() and self._try(candidate):
                    idle, needed = 0, min(needed + monotonic() - start, self._patience) / 2

    def _try(self, candidate: Candidate) -> bool:
        """Say whether it was new."""
        sch, steps = candidate.sch, steps_in(candidate.sch.trace)
        if not keeps_parameters(self._task.kernel, sch):
            raise ArgumentError("the space changes a parameter's layout, which callers would miss")
        if steps in self._known:
            return False
        self._schedules[steps], kernel = sch, sch.mod["main"]
        record = Record(steps, self._task.sizes, math.inf, choices=candidate.choices)
        self._prepare(self._deadline)
        rival = self._kernels(self._timed(), 1)
        try:
            if self._patiently(1, "check", steps, kernel):
                own, *other = self._patiently(3, "time", {steps: kernel, **rival}, _DUEL)
                self._note_again(rival, other)
                record = record._replace(seconds=own)
            else:
                self._warn("a schedule, which is left out,")
                record = record._replace(problem=WRONG)
        except Error as error:  # As when it asks more of a GPU than that has.
            record = record._replace(problem=error.message)
        self.trials += 1
        self._note(record)
        return True

    def _patiently(self, share: float, *request: Any) -> Any:
        limit = monotonic() + share * self._patience
        try:
            return self._worker.call(min(limit, self._deadline), *request)
        except TimeoutError:
            if limit >= self._deadline:  # It had no fair chance, so a later search may try again.
                raise
            raise RunError("it took too long") from None

    def _time_finalists(self, seconds: float) -> None:
        kernels = self._kernels(self._timed(), _FINALISTS) | {NO_STEPS: self._task.kernel}
        if len(kernels) > 1:
            self._prepare(self._deadline)
            self._note_again(kernels, self._worker.call(self._deadline, "time", kernels, seconds))

    def _prepare(self, deadline: float) -> None:
        if self._worker.job is not self:
            self._worker.call(deadline, "prepare", *self._job, self._reference)
            self._worker.job = self

    def _ranked(self) -> list[Record]:
        return sorted(self._known.values(), key=lambda record: record.rank)

    def _timed(self) -> list[Record]:
        return [record for record in self._ranked() if not record.problem]

    def _schedule(self, record: Record) -> Schedule | None:
        if record.steps not in self._schedules:
            self._schedules[record.steps] = replayed(self._task.kernel, record)
        return self._schedules[record.steps]

    def _kernels(self, records: Sequence[Record], most: int) -> dict[str, PrimFunc]:
        found: dict[str, PrimFunc] = {}
        for record in records:
            if len(found) < most and (sch := self._schedule(record)):
                found[record.steps] = sch.mod["main"]
        return found

    def _note_again(self, kernels: dict[str, PrimFunc], times: Sequence[float]) -> None:
        for steps, seconds in zip(kernels, times, strict=True):
            if seconds < self._known[steps].seconds:
                self._note(self._known[steps]._replace(seconds=seconds))

    def _note(self, record: Record) -> None:
        earlier = self._known.get(record.steps, record)
        self._known[record.steps] = min(record, earlier, key=lambda each: each.seconds)
        self._records.add(self._key, record, self._ranked()[0] is record)
        self._show()

    def _warn(self, subject: str) -> None:
        warnings.warn(
            f"{subject} gives other results for `{self._task.name}` than its reference does: "
            "its sums are sensitive to their order, a step is unsafe, or rx has a bug",
            RuntimeWarning,
            stacklevel=1,
        )

    def _show(self) -> None:
        self._progress.update(self._line())

    def _line(self) -> str:
        line = f"{self._task.name[:28]}: {count(self.trials, 'trial')}"
        line += f" in {monotonic() - self._start:.0f} s"
        best = min((r.seconds for r in self._timed() if self._proposer.holds(r)), default=None)
        if best and (default := self._known.get(NO_STEPS)):
            line += f", best {duration(best)}, default {duration(default.seconds)}"
        return line + " (emulated)" * self._machine.is_emulated


class Candidate(NamedTuple):
    sch: Schedule
    choices: Mapping[str, Any] | None = None


def _fast_first(ranked: Sequence[Record], random: Random) -> Iterator[Record]:
    pending = [record for record in ranked if not record.problem]
    while pending:
        yield pending.pop(next((n for n in range(len(pending)) if random.random() < _GREED), 0))


class Neighbours:
    """Walks the built-in space from its default, one knob at a time."""

    patience = 400  # Proposals in a row that bring nothing new, after which the space is spent.

    def __init__(self, schedule_at: Callable[[Choices], Schedule], random: Random) -> None:
        self._schedule_at, self._random = schedule_at, random
        self._untried: dict[str, list[dict[str, Any]]] = {}  # Around a point, the best last.
        self._seen: set[str] = set()

    def holds(self, record: Record) -> bool:
        """Every `record` may be the answer, wherever it came from."""
        return True

    def propose(self, ranked: Sequence[Record]) -> list[Candidate] | None:
        """None if there is nothing left to try."""
        if not self._seen:
            return self._visit({})
        points = [r.choices for r in _fast_first(ranked, self._random) if r.choices is not None]
        for point in [*points, {}]:
            if _name(point) not in self._seen:  # An earlier search found it.
                return self._visit(point)
            untried = self._untried.get(_name(point), [])
            while untried:
                if _name(near := untried.pop()) not in self._seen:
                    return self._visit(near)
        return None

    def _visit(self, point: Mapping[str, Any]) -> list[Candidate]:
        self._seen.add(_name(point))
        try:
            sch = self._schedule_at(choices := Choices(point))
        except ScheduleError:
            return []
        self._seen.add(name := _name(choices.made))
        around = sorted(choices.neighbours(), key=lambda x: x[0] * self._random.uniform(0.3, 1))
        self._untried.setdefault(name, [near for _, near in around])
        return [Candidate(sch, choices.made)]


def _name(point: Mapping[str, Any]) -> str:
    return json.dumps(point, sort_keys=True)


class Mutations:
    """Draws from a user's space, and draws single decisions of the fastest schedules again."""

    patience = 40

    def __init__(self, kernel: PrimFunc, space: Space, random: Random) -> None:
        self._kernel, self._space, self._random = kernel, space, random
        self._forms: set[str] = set()  # The instructions of its traces, without their decisions.
        self._draws = 0

    def holds(self, record: Record) -> bool:
        return _form(record.steps) in self._forms

    def propose(self, ranked: Sequence[Record]) -> list[Candidate]:
        parent = next(_fast_first(list(filter(self.holds, ranked)), self._random), None)
        if parent is None or self._draws < _FIRST_DRAWS or self._random.random() < _FRESH:
            return self._draw()
        trace, sch = parent.trace, self._fresh()
        if not trace.decisions:
            return self._draw()
        with suppress(ScheduleError):
            changed = self._random.choice(list(trace.decisions))
            trace.with_decision(changed, None).apply_to_schedule(sch)
            return [Candidate(sch)]
        return []

    def _fresh(self) -> Schedule:
        return Schedule(self._kernel, seed=self._random.randrange(1, 2**31))

    def _draw(self) -> list[Candidate]:
        """Some draws may be refused, but a space of which all are has a mistake to report."""
        self._draws += 1
        try:
            result = self._space(sch := self._fresh())
        except ScheduleError:
            if self._forms or self._draws < self.patience:
                return []
            raise
        drawn: Any = result if isinstance(result, (list, tuple)) else [result or sch]
        if not all(isinstance(each, Schedule) for each in drawn):
            raise KindError(f"a space gives None, a schedule or a list of them, not {result!r}")
        self._forms.update(_form(steps_in(each.trace)) for each in drawn)
        return list(map(Candidate, drawn))


def _form(steps: str) -> str:
    return json.dumps(json.loads(steps)[0])


class Progress:
    """A terminal or notebook sees the line change. A log gets only its last state."""

    def __init__(self, is_shown: bool) -> None:
        is_notebook = type(sys.stdout).__module__.startswith("ipykernel")
        self._stream = sys.stdout if is_notebook else sys.stderr
        self._is_shown, self._width = is_shown, 0
        self._is_live = is_notebook or (is_shown and self._stream.isatty())

    def update(self, line: str) -> None:
        if self._is_shown and self._is_live:
            print(f"\r{line:{self._width}}", end="", file=self._stream, flush=True)
            self._width = len(line)

    def finish(self, line: str) -> None:
        if self._is_shown:
            self.update(line)
            print("" if self._is_live else line, file=self._stream, flush=True)
            self._width = 0


def duration(seconds: float) -> str:
    unit, scale = ("s", 1) if seconds >= 1 else ("ms", 1e3) if seconds >= 1e-3 else ("us", 1e6)
    return f"{seconds * scale:.{2 if seconds * scale < 10 else 1}f} {unit}"
