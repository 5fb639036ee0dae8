"""Operators that work element by element."""

from __future__ import annotations

from numbers import Real
from typing import Any

from rx.core._builder import known_struct_info
from rx.core._convert import const
from rx.core._expr import Call, Expr
from rx.core._struct_info import PrimStructInfo, StructInfo, TensorStructInfo
from rx.ir._errors import KindError
from rx.op._define import Fusion, make_call, operator
from rx.op._rule import Context, Scalar, Tensor

__all__ = ["add"]


def like_tensor(value: Any, other: Any) -> Any:
    """A Python number as a constant with the dtype of the tensor that it is combined with."""
    if isinstance(value, Expr) or not isinstance(value, Real) or not isinstance(other, Expr):
        return value
    sinfo = known_struct_info(other)
    if not isinstance(sinfo, TensorStructInfo):
        return value
    if sinfo.dtype and not sinfo.dtype.is_float and (value != value or value % 1):
        raise KindError(
            f"{value} cannot take the dtype of `{other}`, which is {sinfo.dtype}",
            "convert the tensor with `R.astype`",
        )
    return const(value, sinfo.dtype or None)


def _broadcast_result(
    ctx: Context, x1: Tensor | Scalar, x2: Tensor | Scalar, dtype: str
) -> StructInfo:
    if isinstance(x1, Scalar) or isinstance(x2, Scalar):
        other = x2 if isinstance(x1, Scalar) else x1
        return other.with_dtype(dtype) if isinstance(other, Tensor) else PrimStructInfo(dtype)
    if x1.sinfo.shape_var is not None and x1.sinfo.shape_var is x2.sinfo.shape_var:
        return x1.with_dtype(dtype)
    if x1.dims is None or x2.dims is None:
        return ctx.tensor(None, dtype)
    return ctx.tensor(ctx.broadcast(x1.dims, x2.dims, lambda: f"{x1} with {x2}"), dtype)


def _infer_arithmetic(ctx: Context, x1: Tensor | Scalar, x2: Tensor | Scalar) -> StructInfo:
    return _broadcast_result(ctx, x1, x2, ctx.same_dtype(x1, x2))


@operator(
    "relax.add",
    infer=_infer_arithmetic,
    run=lambda a, b: a + b,
    contents=lambda a, b: a + b,
    fusion=Fusion.BROADCAST,
)
def add(x1: Expr | float, x2: Expr | float) -> Call:
    """`x1 + x2`, with broadcasting."""
    return make_call(add, like_tensor(x1, x2), like_tensor(x2, x1))
