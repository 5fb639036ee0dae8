"""The steps that a schedule has taken, to read or to take again."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from rx.arith import substitute
from rx.arith.nodes import PrimExpr, Var
from rx.tir.schedule._handles import Handle, LoopRV, SBlockRV
from rx.tir.schedule._registry import InstructionKind

if TYPE_CHECKING:
    from rx.tir.schedule._base import ScheduleBase

__all__ = ["Instruction", "Trace"]


class Instruction:
    """One call of a schedule's method."""

    def __init__(
        self,
        kind: InstructionKind,
        inputs: Iterable[Any],
        attrs: Iterable[Any],
        outputs: Iterable[Any],
    ) -> None:
        self.kind, self.outputs = kind, list(outputs)
        self.inputs, self.attrs = _map(list(inputs), _same), _map(list(attrs), _same)

    def _text(self, names: dict[Any, str], decision: Any) -> str:
        """The call, whose results join `names`."""

        def shown(value: Any) -> Any:
            if isinstance(value, PrimExpr):
                variables = {
                    v: Var(name, v.dtype) for v, name in names.items() if isinstance(v, Var)
                }
                return _Code(
                    substitute(value, variables).script(int_dtype="int32").splitlines()[-1]
                )
            return _Code(names.get(value, "_")) if isinstance(value, Handle) else value

        listed, kwargs = self.kind.call(_map(self.kind.gathered(self.inputs, self.attrs), shown))
        kwargs |= {} if decision is None else {"decision": decision}
        args = [*map(repr, listed), *(f"{key}={value!r}" for key, value in kwargs.items())]
        for output in self.outputs:
            letter = {LoopRV: "l", SBlockRV: "b"}.get(type(output), "v")
            names[output] = f"{letter}{len(names)}"
        targets = ", ".join(names[output] for output in self.outputs)
        targets += "," if self.kind.gives_list and len(self.outputs) == 1 else ""
        method = self.kind.method.__name__
        return f"{targets}{' = ' if targets else ''}sch.{method}({', '.join(args)})"

    def __repr__(self) -> str:
        return self._text({}, None)


class _Code(NamedTuple):
    text: str

    def __repr__(self) -> str:
        return self.text


def _same(value: Any) -> Any:
    return value


def _map(value: Any, change: Callable[[Any], Any]) -> Any:
    """A copy of some arguments, with all but lists and dicts changed."""
    if isinstance(value, dict):
        return {key: _map(item, change) for key, item in value.items()}
    return (
        [_map(item, change) for item in value]
        if isinstance(value, (list, tuple))
        else change(value)
    )


class Trace:
    """Instructions in order, with the decision that each random one took. It prints as Python."""

    def __init__(self, insts: Iterable[Instruction], decisions: Mapping[Instruction, Any]) -> None:
        self.insts, self.decisions = list(insts), dict(decisions)

    def get_decision(self, inst: Instruction) -> Any:
        return self.decisions.get(inst)

    def with_decision(
        self, inst: Instruction, decision: Any, remove_postproc: bool = False
    ) -> Trace:
        """A trace in which one random instruction decides otherwise.

        A trace has no postprocessing steps for `remove_postproc` to remove.
        """
        return Trace(self.insts, self.decisions | {inst: decision})

    def apply_to_schedule(self, sch: ScheduleBase, remove_postproc: bool = False) -> None:
        """Take the same steps on another schedule. Those without a decision draw one.

        A trace has no postprocessing steps for `remove_postproc` to remove.
        """
        results: dict[Any, Any] = {}

        def translated(value: Any) -> Any:
            if isinstance(value, PrimExpr):
                return substitute(value, results)
            return results[value] if isinstance(value, Handle) else value

        for inst in self.insts:
            decided = {"decision": self.decisions[inst]} if inst in self.decisions else {}
            arguments = inst.kind.gathered(_map(inst.inputs, translated), inst.attrs)
            result = sch._take(inst.kind, *inst.kind.call(arguments | decided))
            outputs = result if inst.kind.gives_list else [result]
            results.update(zip(inst.outputs, outputs, strict=False))

    def as_python(self, remove_postproc: bool = False) -> list[str]:
        """One line for each instruction.

        A trace has no postprocessing steps for `remove_postproc` to remove.
        """
        names: dict[Any, str] = {}
        return [inst._text(names, self.decisions.get(inst)) for inst in self.insts]

    def show(self, style: str | None = None, black_format: bool = False) -> None:
        """Print the steps as plain lines, whatever `style` and `black_format` say."""
        print(self)

    def __repr__(self) -> str:
        return "\n    ".join(["def apply_trace(sch):", *(self.as_python() or ["pass"])])
