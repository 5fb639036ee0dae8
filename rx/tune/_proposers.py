"""What to try next, given what has been timed."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from random import Random
from typing import Any, NamedTuple

from rx.ir import KindError
from rx.tir import PrimFunc
from rx.tir.schedule import Schedule, ScheduleError
from rx.tune._choices import Choices
from rx.tune._records import Record, steps_in

Space = Callable[[Schedule], Schedule | Sequence[Schedule] | None]

_GREED = 0.7  # How often the fastest of the remaining schedules is the one to vary.
_FRESH = 0.3  # How often a user's space is drawn from anew.
_FIRST_DRAWS = 4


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
