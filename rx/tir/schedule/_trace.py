"""The steps that a schedule has taken, to read or to take again."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, NamedTuple

from rx.arith import substitute
from rx.arith.nodes import PrimExpr, Var
from rx.tir.schedule._tree import Key

if TYPE_CHECKING:
    from rx.tir.schedule._schedule import Schedule

__all__ = ["BlockRV", "ExprRV", "Instruction", "LoopRV", "SBlockRV", "Trace"]


class Handle:
    """A loop or block of one of a schedule's kernels, which stays valid as the kernel changes."""

    def __init__(self, func_name: str, key: Key, name: str) -> None:
        self._func_name, self._key, self._name = func_name, key, name

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._name!r})"


class LoopRV(Handle):
    """A loop. It ends when the loop is split or fused."""


class SBlockRV(Handle):
    """A block. It ends when the block is inlined."""


BlockRV = SBlockRV  # The name before TVM 0.25.
ExprRV = PrimExpr


class Instruction:
    """One call of a schedule's method."""

    def __init__(
        self, name: str, args: Iterable[Any], kwargs: Mapping[str, Any], result: Any
    ) -> None:
        self.kind = SimpleNamespace(name="".join(map(str.title, name.split("_"))))
        self.outputs = [] if result is None else [*result] if isinstance(result, list) else [result]
        self._name, self._gives_list = name, isinstance(result, list)
        self._args, self._kwargs = _map(list(args), _same), _map(dict(kwargs), _same)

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

        kwargs = self._kwargs | ({} if decision is None else {"decision": decision})
        args = [*map(repr, _map(self._args, shown))]
        args += (f"{key}={value!r}" for key, value in _map(kwargs, shown).items())
        for output in self.outputs:
            letter = {LoopRV: "l", SBlockRV: "b"}.get(type(output), "v")
            names[output] = f"{letter}{len(names)}"
        targets = ", ".join(names[output] for output in self.outputs)
        targets += "," if self._gives_list and len(self.outputs) == 1 else ""
        return f"{targets}{' = ' if targets else ''}sch.{self._name}({', '.join(args)})"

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

    def apply_to_schedule(self, sch: Schedule, remove_postproc: bool = False) -> None:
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
            args, kwargs = _map(inst._args, translated), _map(inst._kwargs, translated)
            result = getattr(sch, inst._name)(*args, **kwargs, **decided)
            results.update(
                zip(inst.outputs, result if inst._gives_list else [result], strict=False)
            )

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
