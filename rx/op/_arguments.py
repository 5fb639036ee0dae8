"""Python values as operands, for the functions that build calls."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from numbers import Integral, Real
from typing import Any, TypeAlias

from rx.arith import Poly
from rx.arith.nodes import PrimExpr
from rx.core import (
    DataTypeImm,
    Expr,
    PrimStructInfo,
    ShapeExpr,
    TensorStructInfo,
    Tuple,
    call_operator,
    const,
    convert_to_expr,
    known_struct_info,
    rounded_const,
)
from rx.ir import DataType, KindError

ScalarLike: TypeAlias = Expr | PrimExpr | Poly | float
ShapeLike: TypeAlias = Expr | Sequence[PrimExpr | Poly | int]


def as_shape(shape: ShapeLike) -> Expr:
    """Extents as a shape. Those that only the running program knows go through `from_extents`."""
    if hasattr(type(shape), "asobject") or (isinstance(shape, Expr) and type(shape) is not Tuple):
        return convert_to_expr(shape)
    extents = list(shape) if isinstance(shape, Iterable) else shape
    if isinstance(extents, list) and any(map(_is_computed, extents)):
        return call_operator("from_extents", *extents)
    return ShapeExpr(extents)


def _is_computed(extent: Any) -> bool:
    return isinstance(extent, Expr) and getattr(extent.struct_info_, "value", None) is None


def as_dtype(dtype: Expr | str) -> Expr:
    return dtype if isinstance(dtype, Expr) else DataTypeImm(dtype)


def scalar_dtype(value: Any) -> DataType:
    """The dtype of a number, at compile time or at run time; empty for any other value."""
    if isinstance(value, Expr):
        sinfo = known_struct_info(value)
        return sinfo.dtype if isinstance(sinfo, PrimStructInfo) else DataType("")
    if isinstance(value, PrimExpr):
        return value.dtype
    if type(value).__name__ in ("bool", "bool_"):
        return DataType("bool")
    is_integer = isinstance(value, Integral)
    return DataType("int64" if is_integer else "float64" if isinstance(value, Real) else "")


def tensor_dtype(value: Any) -> DataType:
    """The dtype of a tensor; empty if that is unknown, and for any other value."""
    sinfo = known_struct_info(value) if isinstance(value, Expr) else None
    return sinfo.dtype if isinstance(sinfo, TensorStructInfo) else DataType("")


def beside(value: Any, other: Any) -> Any:
    """An operand of arithmetic. A number takes the dtype of a tensor, at run time too."""
    own, wanted = scalar_dtype(value), tensor_dtype(other)
    if isinstance(value, Real) or not (own and wanted) or own == wanted:
        return like_tensor(value, other)
    if (own.is_float and not wanted.is_float) or wanted.is_bool:
        raise KindError(
            f"`{value}` is {own}, and cannot take the dtype of `{other}`, which is {wanted}",
            "convert the tensor with `R.astype`",
        )
    if wanted.is_int and (isinstance(value, Expr) or wanted.bits < 32 or wanted.is_unsigned):
        value = call_operator("item", value, wanted)  # It fails where NumPy's would overflow.
    return call_operator("full", (), value, wanted)


def counted(mask: Any, other: Any) -> Any:
    """A tensor of bools as numbers, if it stands beside a number that is no bool."""
    dtype = scalar_dtype(other)
    if not (dtype.is_int or dtype.is_float) or not tensor_dtype(mask).is_bool:
        return mask
    return call_operator("astype", mask, "float32" if dtype.is_float else "int64")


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
    return rounded_const(value, sinfo.dtype)


def as_tensor(value: Any, dtype: str | None = None) -> Any:
    """A Python number as a constant."""
    return const(value, dtype) if isinstance(value, Real) else value
