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
from rx.core._struct_info import ObjectStructInfo, TensorStructInfo, TupleStructInfo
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
    index, partners = -1, comparer.to_right
    for left in lhs[: len(rhs)]:
        index += 1
        right = rhs[index]
        a, b = left.value, right.value
        if type(a) is not Call or type(b) is not Call:
            same = _same_part(a, b, comparer, _DEEPEST)
        elif a.attrs is not b.attrs or len(a.args) != len(b.args):  # Plain attributes are shared.
            same = False
        else:
            same = a.op is b.op if type(a.op) is Op else _same_part(a.op, b.op, comparer, 1)
            position = 0  # `_same_parts` is written out, since this loop is most of the time.
            for arg in a.args:
                if type(arg) is DataflowVar or type(arg) is Var:
                    if partners.get(arg.vid) is not b.args[position]:
                        same = False
                elif not _same_part(arg, b.args[position], comparer, _DEEPEST):
                    same = False
                position += 1  # noqa: SIM113
            if a.sinfo_args or b.sinfo_args:
                same = same and _same_parts(a.sinfo_args, b.sinfo_args, comparer, _DEEPEST)
        is_plain = type(left) is VarBinding and type(right) is VarBinding
        if not (same and is_plain and _pair_up(left.var, right.var, comparer)):
            yield index
    if len(lhs) != len(rhs):
        yield min(len(lhs), len(rhs))


def _pair_up(var: Var, partner: Var, comparer: Comparer) -> bool:
    info, left, right = var.struct_info_, var.vid, partner.vid
    if type(var) is not type(partner) or left in comparer.to_right or right in comparer.to_left:
        return False
    is_known = comparer.matched.get(id(info), comparer) is partner.struct_info_
    if not (is_known or _same_part(info, partner.struct_info_, comparer, _DEEPEST)):
        return False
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
    if kind is ShapeExpr or kind is TensorStructInfo:  # The parser shares those that repeat.
        if comparer.matched.get(id(a)) is b:
            return True
        same = _same_shapes(a, b, comparer, depth)
        if same:
            comparer.matched[id(a)] = b
        return same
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
        x, y = a.data._array, b.data._array  # None while one is still in its file.
        return (
            a.struct_info_ is b.struct_info_
            and a.data.dtype is b.data.dtype
            and a.data.shape == b.data.shape == ()
            and x is not None
            and y is not None
            and x.tobytes() == y.tobytes()
        )
    if kind is IntImm:
        return bool(a.value == b.value and a.dtype is b.dtype)
    if kind is ObjectStructInfo:
        return True
    if kind is GlobalVar:
        return bool(a.name_hint == b.name_hint)
    if kind is DataTypeImm or kind is StringImm:
        return bool(a.value == b.value)
    if isinstance(a, ScalarVar):
        return comparer.to_right.get(a._atom) is b
    return isinstance(a, Var) and comparer.to_right.get(a.vid) is b


def _same_shapes(a: Any, b: Any, comparer: Comparer, depth: int) -> bool:
    if type(a) is ShapeExpr:
        return _same_parts(a.values, b.values, comparer, depth)
    is_plain = a.shape_var is b.shape_var is None and a.ndim == b.ndim >= 0
    is_alike = is_plain and a.dtype is b.dtype and a.vdevice is b.vdevice
    return is_alike and _same_parts(a.dims, b.dims, comparer, depth)
