"""The arguments of instructions as Python text, and back. Reading executes nothing."""

from __future__ import annotations

import ast
import json
import math
import operator
from collections.abc import Callable, Mapping
from inspect import Parameter, Signature
from numbers import Real
from typing import Any

from rx.arith import builders, substitute, variables_in
from rx.arith.nodes import PrimExpr, Select, Var
from rx.ir import SCALAR_DTYPES, syntax_tree
from rx.tir._buffer import Buffer
from rx.tir._index_map import IndexMap
from rx.tir.schedule._tree import Handle, ScheduleError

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
