"""What tracing assumed of the inputs' sizes: the ranges of `Dim`s, and guards."""

from __future__ import annotations

import ast
import math
import operator
import re
import sys
from collections.abc import Callable, Iterator, Mapping
from functools import reduce
from typing import Any

from rx.frontend.torch._interface import Interface, Path
from rx.frontend.torch._sizes import is_symbolic, sizes_in
from rx.ir import UnsupportedError, import_extra, syntax_tree

_OPERATORS: dict[type[ast.AST], Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
    ast.And: operator.and_,
    ast.Or: operator.or_,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}


def bounds_of(allowed: Any) -> tuple[int | None, int | None]:
    """PyTorch traces as if no size were 0 or 1, but accepts them: to it, `>= 2` is no bound."""
    low = int(allowed.lower) if allowed.lower > 2 else None
    return low, int(allowed.upper) if allowed.upper < sys.maxsize - 1 else None


def conditions(interface: Interface, traced: list[Any]) -> list[Any]:
    """The guards of a program with these inputs, as SymPy relations.

    A saved program has them only as text, and what decomposing assumed is only with the symbols.
    """
    inputs: dict[Path, Any] = {}
    for position, (path, value) in enumerate(zip(interface.inputs, traced, strict=True)):
        inputs = dict.fromkeys(_other_spellings(path, position), value) | inputs | {path: value}
    # rx's tensors have no strides.
    texts = (text for text in interface.guards if not re.search(r"stride\(|_offset\(", text))
    stated = [_Guard(text, inputs).value for text in texts]
    relations = [guard.node.expr for guard in stated if is_symbolic(guard)]
    environments = {size.node.shape_env for value in traced for size in sizes_in(value)}
    relations += [env.replace(guard.expr) for env in environments for guard in env.guards]
    return [relation for relation in dict.fromkeys(relations) if relation.free_symbols]


def _other_spellings(path: Path, position: int) -> Iterator[Path]:
    yield "flat_args", position
    yield "**", *path  # One of `**kwargs`, whose own name is not recorded.
    name, _, index = str(path[0]).rpartition("_")
    if index.isdigit():  # One of `*args`.
        yield name, int(index), *path[1:]


class _Guard:
    """Python such as `L['x'].size()[0] % 2 == 0`, applied to traced inputs and never executed."""

    def __init__(self, text: str, inputs: Mapping[Path, Any]) -> None:
        torch = import_extra("torch", "torch")
        self._inputs = inputs
        self._functions: dict[str, Callable[..., Any]] = {
            "abs": abs,
            "round": round,
            "not": torch.sym_not,
            "math.sqrt": torch._sym_sqrt,
            "torch._sym_sqrt": torch._sym_sqrt,
            **dict.fromkeys(("float", "torch.sym_float"), torch.sym_float),
            **dict.fromkeys(("max", "torch.sym_max"), lambda *xs: reduce(torch.sym_max, xs)),
            **dict.fromkeys(("min", "torch.sym_min"), lambda *xs: reduce(torch.sym_min, xs)),
            **{f"math.{name}": getattr(math, name) for name in ("floor", "ceil", "trunc")},
        }
        try:
            self.value = self._value(syntax_tree(text, mode="eval").body)
        except (SyntaxError, LookupError, TypeError, AttributeError, ArithmeticError):
            raise UnsupportedError(f"cannot check the program's guard `{text[:200]}`") from None

    def _value(self, node: ast.expr) -> Any:
        match node:
            case ast.Constant(int() | float() as number):
                return number
            case ast.UnaryOp(ast.Not(), operand):
                return self._functions["not"](self._value(operand))
            case ast.UnaryOp(ast.USub(), operand):
                return -self._value(operand)
            case ast.BinOp(a, how, b) | ast.Compare(a, [how], [b]) if type(how) in _OPERATORS:
                return _OPERATORS[type(how)](self._value(a), self._value(b))
            case ast.BoolOp(how, operands):
                return reduce(_OPERATORS[type(how)], map(self._value, operands))
            case ast.Call(function, operands, []) if ast.unparse(function) in self._functions:
                return self._functions[ast.unparse(function)](*map(self._value, operands))
            case ast.Subscript(ast.Call(ast.Attribute(x, "size"), [], []), ast.Constant(int(axis))):
                return self._input(x).shape[axis]
        return self._input(node)

    def _input(self, node: ast.expr) -> Any:
        path = _path(node)
        return self._inputs[path if path in self._inputs else ("**", *path[1:])]


def _path(node: ast.expr) -> Path:
    """The keys and fields that follow `L`."""
    match node:
        case ast.Name("L"):
            return ()
        case ast.Subscript(parent, ast.Constant(key)) | ast.Attribute(parent, key):
            return *_path(parent), key
    raise LookupError
