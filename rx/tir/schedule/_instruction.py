"""The kinds of step, and one that was taken: as an object, as a line of Python and as JSON.

Reading executes nothing.
"""

from __future__ import annotations

import ast
import inspect
import json
import math
import operator
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import wraps
from inspect import Parameter, Signature
from numbers import Integral, Real
from typing import Any, TypeVar, cast

from rx.arith import builders, substitute, variables_in
from rx.arith.nodes import FloatImm, IntImm, PrimExpr, Select, Var
from rx.ir import SCALAR_DTYPES, KindError, suggest, syntax_tree
from rx.tir._buffer import Buffer
from rx.tir._index_map import IndexMap
from rx.tir.schedule._tree import Handle, LoopRV, SBlockRV, ScheduleError

__all__ = ["Instruction", "InstructionKind"]

Method = TypeVar("Method", bound=Callable[..., Any])
KINDS: dict[str, InstructionKind] = {}
_TYPES: dict[str, tuple[Any, str]] = {  # What the arguments with these annotations are checked for.
    "int": (Integral, "an integer"),
    "bool": (Integral, "True or False"),
    "str": (str, "a string"),
    "Sequence": ((list, tuple, range), "a list"),
    "Sequence | None": ((list, tuple, type(None)), "a list"),
}
_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.USub: operator.neg,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
}
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "float": float,
    "T.Cast": builders.cast,
    "T.index_map": IndexMap.from_func,
    "T.Select": Select,
    "T.min": builders.minimum,
    "T.max": builders.maximum,
    **{
        f"T.{name}": getattr(builders, name)
        for name in "if_then_else bitwise_and bitwise_or bitwise_xor shift_left shift_right".split()
    },
}


def step(name: str, inputs: str = "", *, pure: bool = False) -> Callable[[Method], Method]:
    """Declare a method of `Schedule` to be a step, under TVM's name for its instruction.

    `inputs` are the parameters that may hold handles or samples; a `*` marks a list that TVM
    splices among them. `decision` is the random choice, and the other parameters are the attrs.
    A `pure` step changes no kernel.

    A name given for an input called "...block..." is looked up before the method runs. The method
    may `_record` its decision, or the plain form of an argument. Steps that it takes itself are
    left out of the trace, and are undone if it fails.
    """

    def declare(method: Method) -> Method:
        KINDS[name] = kind = InstructionKind(name, method, inputs, pure)

        @wraps(method)
        def taken(self: Any, *args: Any, **kwargs: Any) -> Any:
            return self._take(kind, args, kwargs)

        return cast(Method, taken)

    return declare


class InstructionKind:
    """A step of a schedule, and how its arguments are laid out in an `Instruction`."""

    def __init__(self, name: str, method: Callable[..., Any], inputs: str, is_pure: bool) -> None:
        self.name, self.is_pure, self.method = name, is_pure, method
        signature = inspect.signature(method)
        parameters = list(signature.parameters.values())[1:]
        self.signature = signature.replace(parameters=parameters)
        self.input_names = inputs.replace("*", "").split()
        others = {*self.input_names, "decision"}
        self.attr_names = [p.name for p in parameters if p.name not in others]
        self.decides = "decision" in signature.parameters
        self.gives_list = signature.return_annotation.startswith("list[")
        gives = signature.return_annotation
        self.output = LoopRV if "LoopRV" in gives else SBlockRV if "BlockRV" in gives else None
        self._checks = [
            (p.name, *_TYPES[word])
            for p in parameters
            if (word := re.sub(r"\[.*\]", "", p.annotation)) in _TYPES
        ]
        self._spliced = next((word[1:] for word in inputs.split() if word[0] == "*"), None)
        self._variadic = next((p.name for p in parameters if p.kind == p.VAR_POSITIONAL), None)

    @staticmethod
    def get(name: str) -> InstructionKind:
        """The kind that TVM calls by this name, such as "ComputeAt"."""
        name = "GetSBlock" if name == "GetBlock" else name  # As it was before TVM 0.25.
        if name not in KINDS:
            raise ScheduleError(f"there is no instruction {name!r}", suggest(name, KINDS))
        return KINDS[name]

    def same_as(self, other: object) -> bool:
        return self is other

    def __repr__(self) -> str:
        return f"InstructionKind({self.name!r})"

    def named(self, args: Sequence[Any], kwargs: dict[str, Any]) -> dict[str, Any]:
        """The arguments of a call by name, with the defaults."""
        try:
            bound = self.signature.bind(*args, **kwargs)
        except TypeError as error:
            remedy = f"its parameters are {', '.join(self.signature.parameters)}"
            raise KindError(f"{self.method.__name__}: {error}", remedy) from None
        bound.apply_defaults()
        for name, types, wanted in self._checks:
            if not isinstance(given := bound.arguments[name], types):
                raise KindError(
                    f"`{name}` of {self.method.__name__} must be {wanted}, not {given!r}"
                )
        return bound.arguments

    def is_optional(self, name: str) -> bool:
        return self.signature.parameters[name].default is None

    def outputs_in(self, result: Any) -> list[Any]:
        return result if self.gives_list else [] if result is None else [result]

    def call(self, arguments: dict[str, Any]) -> tuple[Sequence[Any], dict[str, Any]]:
        """The reverse of `named`."""
        kwargs = {name: value for name, value in arguments.items() if name != self._variadic}
        return arguments[self._variadic] if self._variadic else (), kwargs

    def laid_out(self, arguments: dict[str, Any]) -> tuple[list[Any], list[Any]]:
        """The inputs and the attrs."""
        inputs: list[Any] = []
        for name in self.input_names:
            inputs += arguments[name] if name == self._spliced else [arguments[name]]
        return inputs, [arguments[name] for name in self.attr_names]

    def gathered(self, inputs: Sequence[Any], attrs: Sequence[Any]) -> dict[str, Any]:
        """The reverse of `laid_out`."""
        values = list(inputs)
        if self._spliced and len(values) >= len(self.input_names) - 1:
            start = self.input_names.index(self._spliced)
            spliced = slice(start, start + len(values) - len(self.input_names) + 1)
            values[spliced] = [values[spliced]]
        for what, names, given in (
            ("inputs", self.input_names, values),
            ("attrs", self.attr_names, attrs),
        ):
            if len(names) != len(given):
                raise ScheduleError(f"{self.name} takes the {what} {names}, but has {len(given)}")
        found = dict(zip([*self.input_names, *self.attr_names], [*values, *attrs], strict=True))
        return {name: found[name] for name in self.signature.parameters if name in found}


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


def mapped(value: Any, change: Callable[[Any], Any]) -> Any:
    """A copy of some arguments, with all but lists and dicts changed."""
    if isinstance(value, dict):
        return {key: mapped(item, change) for key, item in value.items()}
    if isinstance(value, (list, tuple, range)):
        return [mapped(item, change) for item in value]
    return change(value)


def plain(value: Any) -> Any:
    """Python's own number for one of NumPy's."""
    return value.item() if isinstance(value, Real) and hasattr(value, "item") else value


def as_code(value: Any, names: Mapping[Any, str]) -> str:
    """A value as Python. A handle that has no name is `_`."""
    if isinstance(value, (list, tuple)):
        return f"[{', '.join(as_code(item, names) for item in value)}]"
    if isinstance(value, dict):
        pairs = (f"{as_code(key, names)}: {as_code(item, names)}" for key, item in value.items())
        return f"{{{', '.join(pairs)}}}"
    if isinstance(value, Handle):
        return names.get(value, "_")
    if isinstance(value, PrimExpr):
        renamed = {v: Var(_name_of(v, names), v.dtype) for v in variables_in(value)}
        dtype = value.dtype if value.dtype.is_int else "int32"
        return str(substitute(value, renamed).script(int_dtype=dtype).splitlines()[-1])
    if isinstance(value, IndexMap):
        maps = [_as_lambda(m, names) for m in (value, value.inverse_index_map) if m is not None]
        return maps[0] if len(maps) == 1 else f"T.index_map({maps[0]}, inverse_index_map={maps[1]})"
    if isinstance(value, (str, Buffer)):
        return json.dumps(getattr(value, "name", value), ensure_ascii=False)
    if isinstance(value, float) and not math.isfinite(value):
        return f'float("{value}")'
    if value is None or isinstance(value, (int, float, Formula)):
        return repr(value)
    raise ScheduleError(f"a trace cannot write down a {type(value).__name__}")


def _as_lambda(index_map: IndexMap, names: Mapping[Any, str]) -> str:
    axes = {var: f"i{n}" for n, var in enumerate(index_map.initial_indices)}
    indices = as_code(index_map.final_indices, {**names, **axes})
    return f"lambda {', '.join(axes.values())}: {indices}"


def _name_of(var: Var, names: Mapping[Any, str]) -> str:
    if var not in names and (var.name in names.values() or not var.name.isidentifier()):
        raise ScheduleError(f"a trace cannot refer to a size named {var.name!r}", "rename it")
    return names.get(var, var.name)


def parsed(text: str, mode: str = "eval") -> Any:
    try:
        return syntax_tree(text, "<trace>", mode).body
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        raise ScheduleError(f"it is not Python: {error}") from None


def value_of(node: ast.expr, scope: Mapping[str, Any]) -> Any:
    """The reverse of `as_code`. A name that is not in the scope is a size of the kernel."""
    match node:
        case ast.Constant(None | str() as value):
            return value
        case ast.Constant(int() | float() as value):
            return _number(value)
        case ast.Name(name):
            return scope[name] if name in scope else Var(name, "int32")
        case ast.List(items) | ast.Tuple(items):
            return [value_of(item, scope) for item in items]
        case ast.Dict(keys, values) if None not in keys:
            pairs = zip(filter(None, keys), values, strict=True)
            return {value_of(key, scope): value_of(item, scope) for key, item in pairs}
        case ast.Lambda():
            return Formula(node, scope)
        case ast.BinOp(a, op, b) | ast.Compare(a, [op], [b]) if type(op) in _OPERATORS:
            return _number(_OPERATORS[type(op)](*(_number(value_of(x, scope)) for x in (a, b))))
        case ast.UnaryOp(ast.USub(), operand):
            return -_number(value_of(operand, scope))
        case ast.Call(ast.Attribute(ast.Name("T"), dtype), [operand], []) if dtype in SCALAR_DTYPES:
            return builders.const(value_of(operand, scope), dtype)
        case ast.Call(function, args, keywords) if (name := ast.unparse(function)) in _FUNCTIONS:
            named = {keyword.arg or "**": value_of(keyword.value, scope) for keyword in keywords}
            return _FUNCTIONS[name](*(value_of(arg, scope) for arg in args), **named)
    raise ScheduleError(f"`{ast.unparse(node)[:60]}` is no value of a trace")


def _number(value: Any) -> Any:
    """Nothing that can be repeated or grow without bound takes part in arithmetic."""
    if isinstance(value, (PrimExpr, float)) or (isinstance(value, int) and abs(value) <= 1 << 64):
        return value
    raise ScheduleError(f"expected a number of at most 64 bits, got a {type(value).__name__}")


class Formula:
    """A `lambda` that was read from a trace, such as an index map."""

    def __init__(self, node: ast.Lambda, scope: Mapping[str, Any]) -> None:
        self._node, self._names = node, [argument.arg for argument in node.args.args]
        if ast.unparse(node.args) != ", ".join(self._names):
            raise ScheduleError("a trace's `lambda` has only plain parameters")
        self.__signature__ = Signature(
            [Parameter(name, Parameter.POSITIONAL_OR_KEYWORD) for name in self._names]
        )
        used = (part.id for part in ast.walk(node.body) if isinstance(part, ast.Name))
        self._scope = {name: scope[name] for name in used if name in scope}

    def seeing(self, sizes: Mapping[str, Var]) -> Formula:
        return Formula(self._node, {**sizes, **self._scope})

    def __call__(self, *args: Any) -> Any:
        return value_of(
            self._node.body, {**self._scope, **dict(zip(self._names, args, strict=True))}
        )

    def __repr__(self) -> str:
        return ast.unparse(self._node)
