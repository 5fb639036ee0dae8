"""A short cut for structural equality, which settles most variables without the general walk.

A True here is certain. A False only means that the general walk must decide.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from rx.arith._expr import BinaryOpExpr, IntImm
from rx.arith._expr import Var as ScalarVar
from rx.core._expr import (
    Call,
    Constant,
    DataflowVar,
    DataTypeImm,
    PrimValue,
    ShapeExpr,
    StringImm,
    Tuple,
    TupleGetItem,
    Var,
    VarBinding,
)
from rx.core._struct_info import TensorStructInfo, TupleStructInfo
from rx.ir._equal import Comparer
from rx.ir._expr import GlobalVar
from rx.ir._op import Op

_DEEPEST = 8


def unsettled_params(lhs: Any, rhs: Any, comparer: Comparer) -> Iterator[int]:
    """The positions at which two lists of parameters need a closer look, in order."""
    for index, (var, partner) in enumerate(zip(lhs, rhs, strict=False)):
        if not _pair_up(var, partner, comparer):
            yield index
    if len(lhs) != len(rhs):
        yield min(len(lhs), len(rhs))


def unsettled_bindings(lhs: Any, rhs: Any, comparer: Comparer) -> Iterator[int]:
    """The positions at which two lists of bindings need a closer look, in order."""
    for index, (left, right) in enumerate(zip(lhs, rhs, strict=False)):
        a, b = left.value, right.value
        if type(a) is not Call or type(b) is not Call:
            same = _same_part(a, b, comparer, _DEEPEST)
        else:
            same = (
                (a.op is b.op if type(a.op) is Op else _same_part(a.op, b.op, comparer, 0))
                and a.attrs is b.attrs  # Plain attributes are shared.
                and _same_parts(a.args, b.args, comparer, _DEEPEST)
                and (
                    not (a.sinfo_args or b.sinfo_args)
                    or _same_parts(a.sinfo_args, b.sinfo_args, comparer, _DEEPEST)
                )
            )
        is_plain = type(left) is VarBinding and type(right) is VarBinding
        if not (same and is_plain and _pair_up(left.var, right.var, comparer)):
            yield index
    if len(lhs) != len(rhs):
        yield min(len(lhs), len(rhs))


def _pair_up(var: Var, partner: Var, comparer: Comparer) -> bool:
    info, left, right = var.struct_info_, var.vid, partner.vid
    if type(var) is not type(partner) or left in comparer.to_right or right in comparer.to_left:
        return False
    if comparer.matched.get(id(info), comparer) is not partner.struct_info_:
        if not _same_part(info, partner.struct_info_, comparer, _DEEPEST):
            return False
        comparer.matched[id(info)] = partner.struct_info_
    comparer.to_right[left] = partner
    comparer.to_left[right] = var
    return True


def _same_parts(lhs: Any, rhs: Any, comparer: Comparer, depth: int) -> bool:
    if not depth or len(lhs) != len(rhs):
        return False
    position = 0  # Several times cheaper than `zip`, for so few items.
    for a in lhs:
        kind, b = type(a), rhs[position]
        position += 1  # noqa: SIM113
        if kind is DataflowVar or kind is Var:
            if comparer.to_right.get(a.vid) is not b:
                return False
        elif kind is ScalarVar:
            if comparer.to_right.get(a._atom) is not b or b is None:
                return False
        elif not ((kind is IntImm and a is b) or _same_part(a, b, comparer, depth - 1)):
            return False
    return True


def _same_part(a: Any, b: Any, comparer: Comparer, depth: int) -> bool:
    kind = type(a)
    if kind is not type(b):
        return False
    if kind is ShapeExpr:
        return _same_parts(a.values, b.values, comparer, depth)
    if kind is TensorStructInfo:
        is_plain = a.shape_var is b.shape_var is None and a.ndim == b.ndim >= 0
        is_alike = is_plain and a.dtype is b.dtype and a.vdevice is b.vdevice
        return is_alike and _same_parts(a.dims, b.dims, comparer, depth)
    if isinstance(a, BinaryOpExpr):
        return _same_parts((a.a, a.b), (b.a, b.b), comparer, depth)
    if kind is Tuple or kind is TupleStructInfo:
        return _same_parts(a.fields, b.fields, comparer, depth)
    if kind is PrimValue:
        return _same_parts((a.value,), (b.value,), comparer, depth)
    if kind is TupleGetItem:
        sources = (a.tuple_value,), (b.tuple_value,)
        return a.index == b.index and _same_parts(*sources, comparer, depth)
    if kind is Constant:
        is_scalar = not a.data.shape and not b.data.shape and a.data.dtype is b.data.dtype
        return (
            is_scalar
            and a.struct_info_ is b.struct_info_
            and a.data.__array__().tobytes() == b.data.__array__().tobytes()
        )
    if kind is IntImm:
        return bool(a.value == b.value and a.dtype is b.dtype)
    if kind is GlobalVar:
        return bool(a.name_hint == b.name_hint)
    if kind is DataTypeImm or kind is StringImm:
        return bool(a.value == b.value)
    if isinstance(a, ScalarVar):
        return comparer.to_right.get(a._atom) is b
    return isinstance(a, Var) and comparer.to_right.get(a.vid) is b
