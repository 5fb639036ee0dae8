"""Python's values as the operands and attributes of a call."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from numbers import Integral, Real
from operator import index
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
from rx.ir import BOOL, ArgumentError, DataType, KindError, attr_value, exact_number

ScalarLike: TypeAlias = Expr | PrimExpr | Poly | float
ShapeLike: TypeAlias = Expr | Sequence[PrimExpr | Poly | int]
Ints: TypeAlias = int | Sequence[int]
Axes: TypeAlias = int | Sequence[int] | None
Check: TypeAlias = Callable[[Any, str], Any]  # From a value and its name, what is stored.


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


def integer(value: Any, name: str, remedy: str = "") -> int:
    try:
        return index(value)
    except TypeError:
        raise KindError(f"`{name}` must be a constant integer, not `{value!r}`", remedy) from None


def listed(values: Any) -> list[Any]:
    """Several values, or the extents of a shape, as a list. One alone is a list of one."""
    if hasattr(values, "struct_info_"):
        return list(values) if isinstance(values, ShapeExpr) else [values]
    is_list = isinstance(values, Iterable) and getattr(values, "ndim", 1) > 0
    return list(values) if is_list else [values]


def integers(values: Any, name: str, remedy: str = "") -> list[int]:
    return [integer(value, name, remedy) for value in listed(values)]


def flag(value: Any, name: str) -> bool:
    """True or False, which 1, 0 and None may stand for."""
    return exact_number(False if value is None else value, BOOL, f"`{name}`")  # type: ignore[no-any-return]


def at_least(least: int, value: Any, name: str) -> int:
    number = integer(value, name)
    if number < least:
        raise ArgumentError(f"`{name}` must be at least {least}, not {number}")
    return number


def real(value: Any, name: str) -> float:
    number = attr_value(value)
    if not isinstance(number, (int, float)):
        raise KindError(f"`{name}` must be a constant number, not {value!r}")
    return float(number) if float(number) == number else number  # Such as the largest int64.


def per_axis(values: Ints, name: str, rank: int, least: int = 1) -> list[int]:
    """A value for each of `rank` spatial axes, from one for all or one for each."""
    found = [at_least(least, value, name) for value in integers(values, name)]
    if len(found) not in (1, rank):
        raise ArgumentError(f"`{name}` needs one value, or one for each of {rank} axes: {found}")
    return found * (rank // len(found))


def per_side(padding: Ints, rank: int) -> list[int]:
    """The padding before each spatial axis, then the padding after each."""
    found = [at_least(0, value, "padding") for value in integers(padding, "padding")]
    if len(found) not in (1, rank, 2 * rank):
        raise ArgumentError(
            f"`padding` needs one value, one for each of {rank} axes, or one for each side: {found}"
        )
    return found * (2 * rank // len(found))


def _optional(check: Check) -> Check:
    return lambda value, name: None if value is None else check(value, name)


_CHECK_OF_ANNOTATION: dict[str, Check] = {
    "bool": flag,
    "int": integer,
    "float": real,
    "int | None": _optional(integer),
    "float | None": _optional(real),
    "Axes": _optional(integers),
}


def attribute_checks(function: Callable[..., Any]) -> dict[str, Check]:
    """How to check the attribute that is named after each parameter, by its annotation."""
    annotations = function.__annotations__.items()
    return {name: check for name, text in annotations if (check := _CHECK_OF_ANNOTATION.get(text))}
