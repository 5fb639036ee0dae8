"""A shortcut for structural equality, which settles most bindings without the general walk.

A True here is certain. A False only means that the general walk must decide.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from rx.arith._expr import BinaryOpExpr, IntImm
from rx.arith._expr import Var as ScalarVar
from rx.core._expr import Call, PrimValue, ShapeExpr, Tuple, TupleGetItem, Var, VarBinding
from rx.ir._equal import Comparer
from rx.ir._op import Op

_DEEPEST = 8


def unsettled_bindings(
    lhs: tuple[Any, ...], rhs: tuple[Any, ...], comparer: Comparer
) -> Iterator[int]:
    """The positions at which two lists of bindings need a closer look, in order."""
    to_right, to_left, matched = comparer.to_right, comparer.to_left, comparer.matched
    for index, (left, right) in enumerate(zip(lhs, rhs, strict=False)):
        var, partner = left.var, right.var
        if (
            type(left) is type(right) is VarBinding
            and type(var) is type(partner)
            and matched.get(id(var.struct_info_), matched) is partner.struct_info_
            and _same_value(left.value, right.value, to_right)
            and var.vid not in to_right
            and partner.vid not in to_left
        ):
            comparer.pair_up(var, partner)
        else:
            yield index
    if len(lhs) != len(rhs):
        yield min(len(lhs), len(rhs))


def _same_value(lhs: Any, rhs: Any, to_right: dict[object, Any]) -> bool:
    if type(lhs) is not Call or type(rhs) is not Call:
        return _same_parts((lhs,), (rhs,), to_right, _DEEPEST)
    return (
        lhs.op is rhs.op
        and type(lhs.op) is Op
        and lhs.attrs is rhs.attrs  # Plain attributes are shared.
        and not (lhs.sinfo_args or rhs.sinfo_args)
        and _same_parts(lhs.args, rhs.args, to_right, _DEEPEST)
    )


def _same_parts(lhs: Any, rhs: Any, to_right: dict[object, Any], depth: int) -> bool:
    if len(lhs) != len(rhs) or not depth:
        return False
    for position, a in enumerate(lhs):
        b, kind = rhs[position], type(a)
        if isinstance(a, Var):
            same = to_right.get(a.vid) is b
        elif kind is not type(b):
            same = False
        elif kind is IntImm:
            same = a.value == b.value and a.dtype is b.dtype
        elif isinstance(a, ScalarVar):
            same = to_right.get(a._atom) is b
        elif kind is ShapeExpr:
            same = _same_parts(a.values, b.values, to_right, depth - 1)
        elif kind is Tuple:
            same = _same_parts(a.fields, b.fields, to_right, depth - 1)
        elif kind is PrimValue:
            same = _same_parts((a.value,), (b.value,), to_right, depth - 1)
        elif kind is TupleGetItem:
            sources = (a.tuple_value,), (b.tuple_value,)
            same = a.index == b.index and _same_parts(*sources, to_right, depth - 1)
        else:
            is_binary = isinstance(a, BinaryOpExpr)
            same = is_binary and _same_parts((a.a, a.b), (b.a, b.b), to_right, depth - 1)
        if not same:
            return False
    return True
