"""One step that was taken, as an object, as a line of Python and as JSON."""

from __future__ import annotations

import ast
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from rx.arith.nodes import FloatImm, IntImm, Var
from rx.ir import suggest
from rx.tir.schedule._handles import Handle, LoopRV, SBlockRV
from rx.tir.schedule._registry import KINDS, InstructionKind
from rx.tir.schedule._tree import ScheduleError
from rx.tir.schedule._values import as_code, mapped, parsed, plain, value_of

__all__ = ["Instruction"]


class Instruction:
    """One call of a schedule's method. `inputs` may use the `outputs` of earlier ones."""

    def __init__(
        self,
        kind: InstructionKind,
        inputs: Iterable[Any],
        attrs: Iterable[Any],
        outputs: Iterable[Any],
    ) -> None:
        self.kind, self.outputs = kind, list(outputs)
        self.inputs, self.attrs = mapped(list(inputs), plain), mapped(list(attrs), _literal)

    def same_as(self, other: object) -> bool:
        return self is other

    def __repr__(self) -> str:
        return as_line(self, dict.fromkeys(self.outputs, "_"), None)


def _literal(value: Any) -> Any:
    return value.value if isinstance(value, (IntImm, FloatImm)) else plain(value)


def names_in(insts: Iterable[Instruction]) -> dict[Any, str]:
    """A name for each output: `b0` for a block, `l1` for a loop, `v2` for a number."""
    letters = {SBlockRV: "b", LoopRV: "l"}
    outputs = (output for inst in insts for output in inst.outputs)
    return {output: f"{letters.get(type(output), 'v')}{n}" for n, output in enumerate(outputs)}


def _declared(kind: InstructionKind, names: Sequence[str], scope: dict[str, Any]) -> list[Any]:
    """New outputs, which enter the scope under these names."""
    if not kind.gives_list and len(names) > 1:
        raise ScheduleError(f"{kind.name} does not give {len(names)} results")
    for name in names:
        if not (isinstance(name, str) and name.isidentifier()):
            raise ScheduleError(f"{name!r} is no name for a result")
        scope[name] = kind.output(name=name) if kind.output else Var(name, "int32")
    return [scope[name] for name in names]


def as_line(inst: Instruction, names: Mapping[Any, str], decision: Any) -> str:
    kind = inst.kind
    listed, named = kind.call(kind.gathered(inst.inputs, inst.attrs))
    named |= {} if decision is None else {"decision": decision}
    args = [as_code(value, names) for value in listed]
    args += (
        f"{name}={as_code(value, names)}"
        for name, value in named.items()
        if not (isinstance(value, list) and not value and kind.is_optional(name))
    )
    targets = ", ".join(names[output] for output in inst.outputs)
    targets += "," if kind.gives_list and len(inst.outputs) == 1 else ""
    return f"{targets}{' = ' if targets else ''}sch.{kind.method.__name__}({', '.join(args)})"


def from_line(line: ast.stmt, scope: dict[str, Any]) -> tuple[Instruction, Any]:
    """The reverse of `as_line`: the instruction and its decision."""
    match line:
        case ast.Assign([ast.Tuple(targets) | ast.List(targets)], call):
            is_unpacked = True
        case ast.Assign([_] as targets, call):
            is_unpacked = False
        case ast.Expr(call):
            targets, is_unpacked = [], False
        case _:
            raise ScheduleError("it is no call of a step")
    match call:
        case ast.Call(ast.Attribute(ast.Name("sch"), method), args, keywords):
            kind = _kind_called(method)
        case _:
            raise ScheduleError("it is no call such as `sch.split(...)`")
    if targets and is_unpacked != kind.gives_list:
        raise ScheduleError(
            f"`{method}` gives {'a list to unpack' if kind.gives_list else 'no list'}"
        )
    named = {keyword.arg or "**": value_of(keyword.value, scope) for keyword in keywords}
    arguments = kind.named([value_of(arg, scope) for arg in args], named)
    outputs = _declared(kind, list(map(ast.unparse, targets)), scope)
    return Instruction(kind, *kind.laid_out(arguments), outputs), arguments.get("decision")


def _kind_called(method: str) -> InstructionKind:
    kinds = {kind.method.__name__: kind for kind in KINDS.values()}
    kinds["get_block"] = kinds["get_sblock"]
    if method not in kinds:
        raise ScheduleError(f"there is no step {method!r}", suggest(method, kinds))
    return kinds[method]


def as_record(inst: Instruction, names: Mapping[Any, str]) -> list[Any]:
    """TVM's layout: a string among the inputs is Python, and one among the attrs is text."""

    def is_number(value: Any) -> bool:
        return isinstance(value, int) or (isinstance(value, float) and math.isfinite(value))

    def as_input(value: Any) -> Any:
        if isinstance(value, Handle) and value not in names:
            raise ScheduleError(f"{inst.kind.name} uses {value!r}, which no earlier step gave")
        return value if is_number(value) else as_code(value, names)

    def as_attr(value: Any) -> Any:
        if isinstance(value, list):
            return list(map(as_attr, value))
        is_plain = value is None or isinstance(value, str) or is_number(value)
        return value if is_plain else {"python": as_code(value, names)}

    outputs = [names[output] for output in inst.outputs]
    return [inst.kind.name, mapped(inst.inputs, as_input), as_attr(inst.attrs), outputs]


def from_record(record: Any, scope: dict[str, Any]) -> Instruction:
    """The reverse of `as_record`."""

    def from_input(value: Any) -> Any:
        return value_of(parsed(value), scope) if isinstance(value, str) else value

    def from_attr(value: Any) -> Any:
        if isinstance(value, (list, tuple)):
            return list(map(from_attr, value))
        return from_input(value["python"]) if isinstance(value, dict) else value

    match record:
        case [str(name), [*inputs], [*attrs], [*outputs]]:
            kind = InstructionKind.get(name)
            inputs, attrs = mapped(inputs, from_input), from_attr(attrs)
            kind.named(*kind.call(kind.gathered(inputs, attrs)))  # Which checks the arguments.
            return Instruction(kind, inputs, attrs, _declared(kind, outputs, scope))
    raise ScheduleError("expected [kind, inputs, attrs, outputs]")
