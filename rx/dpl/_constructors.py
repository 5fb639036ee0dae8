"""Short ways to write patterns."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from rx.core import Expr
from rx.dpl._pattern import (
    AttrPattern,
    CallPattern,
    ConstantPattern,
    DataflowVarPattern,
    DataTypePattern,
    DFPattern,
    ExprPattern,
    ExternFuncPattern,
    GlobalVarPattern,
    NotPattern,
    PrimArrPattern,
    TupleGetItemPattern,
    TuplePattern,
    UnorderedTuplePattern,
    VarPattern,
    WildcardPattern,
)
from rx.ir import KindError, Op

__all__ = [
    "has_attr",
    "has_dtype",
    "is_call_dps_packed",
    "is_call_packed",
    "is_call_tir",
    "is_const",
    "is_dfv",
    "is_expr",
    "is_gv",
    "is_op",
    "is_shape",
    "is_tuple",
    "is_tuple_get_item",
    "is_var",
    "make_fused_bias_activation_pattern",
    "reject",
    "wildcard",
]

Arguments = Sequence[DFPattern] | DFPattern | None


def wildcard() -> WildcardPattern:
    """Anything."""
    return WildcardPattern()


def is_var(name: str = "") -> VarPattern:
    """A variable whose value is not known, such as a parameter."""
    return VarPattern(name)


def is_dfv(name: str = "") -> DataflowVarPattern:
    """A `DataflowVar` whose value is not known."""
    return DataflowVarPattern(name)


def is_gv(name: str = "") -> GlobalVarPattern:
    """A function of the module whose name contains `name`."""
    return GlobalVarPattern(name)


def is_const() -> ConstantPattern:
    """A constant tensor."""
    return ConstantPattern()


def is_expr(expr: Expr) -> ExprPattern:
    """An expression that is structurally equal to this one."""
    return ExprPattern(expr)


def is_op(op_name: str) -> ExprPattern:
    """An operator such as "relax.add". Call the result to match a call of it."""
    return ExprPattern(Op.get(op_name))


def is_tuple(
    fields: Iterable[DFPattern], unordered: bool = False
) -> TuplePattern | UnorderedTuplePattern:
    """A tuple with these fields."""
    return UnorderedTuplePattern(fields) if unordered else TuplePattern(fields)


def is_tuple_get_item(tuple_value: DFPattern, index: int | None = None) -> TupleGetItemPattern:
    """A field of a tuple: the one at `index` or, by default, any."""
    return TupleGetItemPattern(tuple_value, index)


def is_shape(shape: Iterable[Any]) -> PrimArrPattern:
    """A shape value. For the shape of a tensor, use `has_shape`."""
    if not isinstance(shape, Iterable):
        raise KindError(f"a shape must be a list or tuple, not `{shape}`")
    return PrimArrPattern(shape)


def has_dtype(dtype: str, pattern: DFPattern | None = None) -> DataTypePattern:
    """A tensor of this dtype."""
    return DataTypePattern(_or_anything(pattern), dtype)


def has_attr(attrs: Mapping[str, Any], pattern: DFPattern | None = None) -> AttrPattern:
    """A call, function or operator with these attributes."""
    return AttrPattern(_or_anything(pattern), attrs)


def reject(pattern: DFPattern) -> NotPattern:
    """What the pattern does not match."""
    return NotPattern(pattern)


def _or_anything(pattern: Arguments) -> DFPattern:
    if pattern is None:
        return WildcardPattern()
    return pattern if isinstance(pattern, DFPattern) else TuplePattern(pattern)


def is_call_tir(
    func_name: str, args: Arguments = None, tir_vars: DFPattern | None = None
) -> CallPattern:
    """A `call_tir` of `is_gv(func_name)`. It has `tir_vars` only if a pattern is given for them."""
    operands = [is_gv(func_name), _or_anything(args), *([] if tir_vars is None else [tir_vars])]
    return is_op("relax.call_tir")(*operands, add_constraint=False)


def is_call_dps_packed(func_name: str, args: Arguments = None) -> CallPattern:
    """A `call_dps_packed` of the named function."""
    operands = ExternFuncPattern(func_name), _or_anything(args)
    return is_op("relax.call_dps_packed")(*operands, add_constraint=False)


def is_call_packed(func_name: str, args: Sequence[DFPattern] | None = None) -> CallPattern:
    """A `call_packed` of the named function."""
    return ExternFuncPattern(func_name)(*args or (), varg_default_wildcard=args is None)


def make_fused_bias_activation_pattern(
    op_name: str,
    with_bias: bool = False,
    activation: str | None = None,
    allow_reshape: bool = False,
) -> DFPattern:
    """A binary operator, then perhaps a bias, then perhaps an activation."""
    result: DFPattern = is_op(op_name)(wildcard(), wildcard())
    if with_bias:
        bias: DFPattern = wildcard()
        if allow_reshape:
            bias = is_op("relax.reshape")(bias, wildcard(), varg_default_wildcard=True)
        result = is_op("relax.add")(result, bias, varg_default_wildcard=allow_reshape)
    return is_op(activation)(result) if activation else result
