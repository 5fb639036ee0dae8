"""The steps that a schedule has taken, to read, store or take again."""

from __future__ import annotations

import ast
import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Sized
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, TypeAlias

from rx.arith import substitute
from rx.arith.nodes import PrimExpr, Var
from rx.ir import Error, KindError, Models, count
from rx.tir._index_map import IndexMap
from rx.tir.analysis._variables import undefined_vars
from rx.tir.schedule._instruction import (
    Formula,
    Instruction,
    as_line,
    as_record,
    from_line,
    from_record,
    mapped,
    names_in,
    parsed,
    plain,
)
from rx.tir.schedule._tree import Handle, ScheduleError

if TYPE_CHECKING:
    from rx.tir.schedule._base import ScheduleBase

__all__ = ["Trace"]

MOST_CHARACTERS, MOST_INSTRUCTIONS = 1_000_000, 10_000  # Of a trace that is read.

# It gets an instruction, its inputs in the new schedule, its attrs and its decision so far.
DecisionProvider: TypeAlias = Callable[[Instruction, list[Any], list[Any], Any], Any]


class Trace:
    """Instructions in order, with the decision that each random one took. It prints as Python.

    `remove_postproc` leaves out `enter_postproc` and all that follows it.
    """

    def __init__(
        self, insts: Iterable[Instruction] = (), decisions: Mapping[Instruction, Any] | None = None
    ) -> None:
        self.insts, self.decisions = list(insts), dict(decisions or {})

    def get_decision(self, inst: Instruction) -> Any:
        return self.decisions.get(inst)

    def append(self, inst: Instruction, decision: Any = None) -> None:
        self.insts.append(inst)
        if decision is not None:
            self.decisions[inst] = mapped(decision, plain)

    def pop(self) -> Instruction | None:
        """Remove the last instruction and give it, if there is one."""
        if not self.insts:
            return None
        self.decisions.pop(self.insts[-1], None)
        return self.insts.pop()

    def with_decision(
        self, inst: Instruction, decision: Any, remove_postproc: bool = False
    ) -> Trace:
        """A trace in which one random instruction decides otherwise, or with None draws again."""
        if inst not in self.insts or not inst.kind.decides:
            raise ScheduleError(f"`{inst}` is not a random instruction of this trace")
        return _decided(self._steps(remove_postproc), self.decisions | {inst: decision})

    def simplified(self, remove_postproc: bool = False) -> Trace:
        """The trace without the queries and samples whose results nothing uses."""
        used: set[Any] = set()
        kept = []
        for inst in reversed(self._steps(remove_postproc)):
            if not inst.kind.is_pure or not used.isdisjoint(inst.outputs):
                kept.append(inst)
                mapped([inst.inputs, inst.attrs], lambda value: used.update(_results_in(value)))
        return _decided(reversed(kept), self.decisions)

    def apply_to_schedule(
        self,
        sch: ScheduleBase,
        remove_postproc: bool = False,
        decision_provider: DecisionProvider | None = None,
    ) -> None:
        """Take the same steps on another schedule: all of them, or if one fails none.

        An instruction without a decision draws one.
        """
        replay = _Replay(sch)
        with sch._all_or_nothing():
            for position, inst in enumerate(self._steps(remove_postproc), 1):
                with _blamed(f"instruction {position}"):
                    inputs, attrs = mapped([inst.inputs, inst.attrs], replay.translated)
                decision = self.decisions.get(inst)
                if decision_provider is not None:
                    decision = decision_provider(inst, inputs, attrs, decision)
                with _blamed(f"instruction {position}"):
                    replay.take(inst, inputs, attrs, decision)

    def as_python(self, remove_postproc: bool = False) -> list[str]:
        """One line for each instruction."""
        names = names_in(insts := self._steps(remove_postproc))
        return [as_line(inst, names, self.decisions.get(inst)) for inst in insts]

    @staticmethod
    def from_python(text: str | Sequence[str]) -> Trace:
        """Read what `as_python` or `str` gave. Nothing in it is executed."""
        text = text if isinstance(text, str) else "\n".join(text)
        _check_size(text, MOST_CHARACTERS, "characters")
        with _blamed("the text"):
            lines = parsed(text, "exec")
        if len(lines) == 1 and isinstance(lines[0], ast.FunctionDef):
            lines = lines[0].body
        _check_size(lines, MOST_INSTRUCTIONS, "instructions")
        trace, scope = Trace(), dict[str, Any]()
        for line in lines:
            if not isinstance(line, ast.Pass):
                with _blamed(f"line {line.lineno}"):
                    trace.append(*from_line(line, scope))
        return trace

    def as_json(self, remove_postproc: bool = False) -> list[Any]:
        """The instructions and the decisions as plain lists, in TVM's layout."""
        names = names_in(insts := self._steps(remove_postproc))
        decided = ((n, inst) for n, inst in enumerate(insts) if inst in self.decisions)
        return [
            [as_record(inst, names) for inst in insts],
            [[n, mapped(self.decisions[inst], plain)] for n, inst in decided],
        ]

    @staticmethod
    def from_json(json_obj: Any) -> Trace:
        """Read what `as_json` gave, or the text of that."""
        if not isinstance(json_obj, str):
            json_obj = _text_of(json_obj)
        _check_size(json_obj, MOST_CHARACTERS, "characters")
        with _blamed("the JSON"):
            records, decisions = map(list, json.loads(json_obj))
        _check_size(records, MOST_INSTRUCTIONS, "instructions")
        trace, scope = Trace(), dict[str, Any]()
        for position, record in enumerate(records, 1):
            with _blamed(f"instruction {position}"):
                trace.append(from_record(record, scope))
        with _blamed("a decision"):
            for position, decision in decisions:
                if position not in range(len(records)) or not trace.insts[position].kind.decides:
                    raise ScheduleError(f"there is no random instruction at {position!r}")
                trace.decisions[trace.insts[position]] = decision
        return trace

    @staticmethod
    def apply_json_to_schedule(json_obj: Any, sch: ScheduleBase) -> None:
        Trace.from_json(json_obj).apply_to_schedule(sch)

    def show(self, style: str | None = None, black_format: bool = False) -> None:
        """Print the steps as plain lines, whatever `style` and `black_format` say."""
        print(self)

    def __repr__(self) -> str:
        lines = self.as_python() or ["pass"]
        if Models.are_for_tvm:
            head = "# from tvm import s_tir\ndef apply_trace(sch: s_tir.Schedule) -> None:"
            return "\n  ".join([head, *lines])
        return "\n    ".join(["def apply_trace(sch):", *lines])

    def _steps(self, remove_postproc: bool) -> list[Instruction]:
        ends = (n for n, inst in enumerate(self.insts) if inst.kind.name == "EnterPostproc")
        return self.insts[: next(ends, None) if remove_postproc else None]


class _Replay:
    """What the results and sizes in a trace stand for in another schedule."""

    def __init__(self, sch: ScheduleBase) -> None:
        self._sch = sch
        self._results: dict[Any, Any] = {}

    def translated(self, value: Any) -> Any:
        if isinstance(value, Formula):
            return value.seeing(self._sch._sizes())
        for part in _results_in(value):
            if part not in self._results:
                sizes = self._sch._sizes()
                if not (isinstance(part, Var) and part.name in sizes):
                    name = part.name if isinstance(part, Var) else part
                    raise ScheduleError(f"it uses `{name}`, which no earlier step gave")
                self._results[part] = sizes[part.name]
        if isinstance(value, (Handle, Var)):
            return self._results[value]
        return substitute(value, self._results) if _results_in(value) else value

    def take(self, inst: Instruction, inputs: list[Any], attrs: list[Any], decision: Any) -> None:
        kind = inst.kind
        arguments = kind.gathered(inputs, attrs) | ({"decision": decision} if kind.decides else {})
        outputs = kind.outputs_in(self._sch._take(kind, *kind.call(arguments)))
        if inst.outputs and len(outputs) != len(inst.outputs):
            raise ScheduleError(
                f"{kind.name} gives {count(len(outputs), 'result')} here, not {len(inst.outputs)}",
                "apply a trace to a kernel like the one that it was made on",
            )
        self._results.update(zip(inst.outputs, outputs, strict=False))


def _results_in(value: Any) -> Sequence[Any]:
    """The handles, samples and sizes that a value uses."""
    if isinstance(value, (PrimExpr, IndexMap)):
        return undefined_vars(value)
    return [value] if isinstance(value, Handle) else []


def _decided(insts: Iterable[Instruction], decisions: Mapping[Instruction, Any]) -> Trace:
    trace = Trace()
    for inst in insts:
        trace.append(inst, decisions.get(inst))
    return trace


def _text_of(json_obj: Any) -> str:
    """The text, but no more of it than shows that it is too long."""
    pieces, length = [], 0
    with _blamed("the JSON"):
        for piece in json.JSONEncoder(default=_as_number).iterencode(json_obj):
            pieces.append(piece)
            if (length := length + len(piece)) > MOST_CHARACTERS:
                break
    return "".join(pieces)


def _as_number(value: Any) -> Any:
    if not isinstance(number := getattr(value, "value", plain(value)), (int, float)):
        raise KindError(f"JSON cannot hold a {type(value).__name__}")
    return number


def _check_size(parts: Sized, most: int, noun: str) -> None:
    if len(parts) > most:
        raise ScheduleError(f"a trace may have at most {most:,} {noun}")


@contextmanager
def _blamed(place: str) -> Iterator[None]:
    """A trace may come from a damaged file, so whatever its values provoke is its mistake."""
    try:
        yield
    except Error as error:
        raise ScheduleError(f"{place} of the trace: {error.message}", error.remedy) from None
    except (TypeError, ValueError, LookupError, ArithmeticError, RecursionError) as error:
        raise ScheduleError(f"{place} of the trace is damaged: {error}") from error
