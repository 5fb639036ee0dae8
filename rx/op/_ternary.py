"""Operators on three tensors, element by element."""

from __future__ import annotations

from numbers import Real

from rx import topi
from rx._lazy import np
from rx.core import Call, Expr, StructInfo
from rx.ir import KindError
from rx.op._arguments import as_tensor, beside, scalar_dtype
from rx.op._create import full, full_like
from rx.op._definition import make_call, operator
from rx.op._numbers import common_dtype, converted
from rx.op._numeric import widened
from rx.op._rule import Context, Tensor

__all__ = ["ewise_fma", "masked_fill", "where"]


def _infer_where(ctx: Context, condition: Tensor, x1: Tensor, x2: Tensor) -> StructInfo:
    if condition.dtype != "bool":
        dtype = condition.dtype or "of unknown dtype"
        raise KindError(f"{condition} must be bool, not {dtype}", "compare it, or use `R.astype`")
    return ctx.elementwise((condition, x1, x2), ctx.same_dtype(x1, x2))


@operator(
    "relax.where",
    infer=_infer_where,
    run=lambda condition, a, b: np.where(condition, a, b),
    scalar=lambda condition, a, b: topi.where(condition, a, b),
    contents=lambda condition, a, b: np.where(condition.astype(bool), a, b),
)
def where(condition: Expr, x1: Expr | float, x2: Expr | float) -> Call:
    """`x1` where the condition holds and `x2` elsewhere, with broadcasting."""
    values = beside(x1, x2), beside(x2, x1)
    if all(map(scalar_dtype, values)) and not all(isinstance(x, Real) for x in values):
        values = converted(x1, common_dtype(values)), converted(x2, common_dtype(values))
    tensors = (full((), x) if scalar_dtype(x) else x for x in map(as_tensor, values))
    return make_call(where, condition, *tensors)


def masked_fill(x: Expr, mask: Expr, value: Expr | float) -> Call:
    """`x`, with `value` where the mask holds."""
    return where(mask, full_like(x, value), x)


def _infer_fma(ctx: Context, x1: Tensor, x2: Tensor, x3: Tensor) -> StructInfo:
    operands = x1, x2, x3
    dtype = ctx.same_dtype(*operands)
    first, *others = sorted(operands, key=lambda operand: operand.dims is None)
    if first.dims is None or all(
        x.sinfo.shape_var is x1.sinfo.shape_var is not None for x in operands
    ):
        return ctx.elementwise(operands, dtype)
    dims = list(first.dims)
    for other in others:
        dims = ctx.same_dims(dims, first, other)
    return ctx.tensor(dims, dtype)


@operator(
    "relax.ewise_fma",
    infer=_infer_fma,
    run=lambda a, b, c: widened(a) * widened(b) + widened(c),
    scalar=lambda a, b, c: a * b + c,
    dtypes="int float",
)
def ewise_fma(x1: Expr, x2: Expr, x3: Expr) -> Call:
    """`x1 * x2 + x3`, for tensors of one shape."""
    return make_call(ewise_fma, x1, x2, x3)
