"""The table of hand-written rules, and what they share."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from rx.arith import normal_form
from rx.arith.builders import convert
from rx.arith.nodes import IntImm
from rx.core import (
    Expr,
    TensorStructInfo,
    Tuple,
    TupleGetItem,
    TupleStructInfo,
    const,
    known_struct_info,
)
from rx.ir import UnsupportedError
from rx.op._create import full

# For each operand: its gradient, or None if it has no say in the result.
Partials = Sequence[Expr | None]
# From the gradient of the result, the result, the operands and any attributes. None declines.
Rule = Callable[..., Partials | None]
RULES: dict[str, Rule] = {}


def rule(names: str) -> Callable[[Rule], Rule]:
    def register(function: Rule) -> Rule:
        RULES.update({f"relax.{name}": function for name in names.split()})
        return function

    return register


def info(x: Expr) -> Any:
    return known_struct_info(x)


def dims(x: Expr) -> list[Any]:
    sizes = info(x)._all_dims() if isinstance(info(x), TensorStructInfo) else None
    if sizes is None:
        remedy = "give it a shape with `R.match_cast`"
        raise UnsupportedError(f"the sizes of a value are needed, but it is {info(x)}", remedy)
    return [size.value if isinstance(size, IntImm) else size for size in sizes]


def same(a: Any, b: Any) -> bool:
    return bool(normal_form(convert(a)) == normal_form(convert(b)))


def number(value: Any, like: Expr) -> Expr:
    """A number, or a symbolic size, in a tensor's dtype."""
    dtype = info(like).dtype
    return const(value, dtype) if isinstance(value, (int, float)) else full((), value, dtype)


def fields(value: Expr) -> list[Expr]:
    if isinstance(value, Tuple):
        return list(value.fields)
    return [TupleGetItem(value, index) for index in range(len(info(value).fields))]


def first(value: Expr) -> Expr:
    """A tensor, or the first of a tuple whose other fields are indices."""
    return fields(value)[0] if isinstance(info(value), TupleStructInfo) else value
