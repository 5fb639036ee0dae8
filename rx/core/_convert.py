"""Python values as expressions."""

from __future__ import annotations

from collections.abc import Iterable
from numbers import Integral, Real
from typing import Any

from rx._lazy import np
from rx.arith import Poly
from rx.arith.nodes import ExprOp, FloatImm
from rx.core._expr import Call, Constant, Expr, ExternFunc, PrimValue, ShapeExpr, StringImm, Tuple
from rx.core._struct_info import StructInfo, TensorStructInfo
from rx.ir import (
    FLOAT32,
    INT32,
    INT64,
    ArgumentError,
    DataType,
    KindError,
    Op,
    Span,
    Tensor,
    TensorType,
    exact_array,
    exact_number,
)

__all__ = ["const", "convert_to_expr", "extern", "get_shape_of", "make_shape"]


def convert_to_expr(value: Any) -> Expr:
    """A number becomes a PrimValue, a string a StringImm, a list a Tuple, an array a Constant."""
    if isinstance(value, Expr):
        return value
    if isinstance(value, (tuple, list)):
        return Tuple([convert_to_expr(field) for field in value])
    if isinstance(value, str):
        return StringImm(value)
    if isinstance(value, (bool, ExprOp, Poly)):
        return PrimValue(value)
    if isinstance(value, Real):
        is_integer = isinstance(value, Integral)
        return PrimValue(int(value) if is_integer else FloatImm("float64", float(value)))  # type: ignore[call-overload]
    if isinstance(value, Tensor) or hasattr(value, "__array_interface__"):
        return const(value)
    converted = value.asobject() if hasattr(type(value), "asobject") else value
    if not isinstance(converted, Expr):
        kind = "an annotation" if isinstance(converted, StructInfo) else type(value).__name__
        remedy = 'write `nn.wrap_nested(operator(x._expr), "name")`' * hasattr(value, "_expr")
        raise KindError(f"expected a value, got {'None' if value is None else kind}", remedy)
    return converted


def call_with(callee: Expr, args: Iterable[Any], attrs: Any = None) -> Call:
    """What Python's call of an expression builds."""
    return Call(callee, [convert_to_expr(arg) for arg in args], attrs)


def const(value: Any, dtype: Any = None) -> Constant:
    """A constant tensor, which holds the values without loss.

    Without a dtype an array keeps its own, Python's integers are int32 if they fit, and its floats
    are float32.
    """
    dtype = dtype.dtype if isinstance(dtype, (TensorType, TensorStructInfo)) else dtype
    if isinstance(value, Tensor) and dtype in (None, value.dtype):
        return Constant(value)
    if isinstance(value, ExprOp):
        expr = value.asobject()
        if not hasattr(expr, "_literal"):
            raise KindError(f"`{expr}` is not a constant", "use `R.prim_value` or `R.full`")
        value, dtype = expr._literal(), dtype or expr.dtype
    if isinstance(value, str) and value in ("inf", "-inf", "nan"):  # As TVM prints them.
        value = float(value)
    if isinstance(value, (Expr, str, bytes)) or value is None:
        raise KindError(f"a constant is made from numbers, not from {type(value).__name__}")
    if type(value) is float and DataType(dtype) is FLOAT32:  # The usual constant, more quickly.
        return Constant(Tensor(np.array(exact_number(value, FLOAT32, "the constant"), "float32")))
    array = exact_array(value, DataType(dtype) or _default_dtype(value), "the constant")
    return Constant(np.array(array))


def _default_dtype(value: Any) -> DataType | None:
    if _has_dtype(value):
        return None
    array = exact_array(value, None, "the constant")
    if array.dtype == "int64" and (array.astype("int32") == array).all():
        return INT32
    if array.dtype == "float64" and np.size(value) and _are_integers(value):
        return INT64  # NumPy makes floats of those that fit no integer dtype. They are refused.
    return FLOAT32 if array.dtype == "float64" else None


def _are_integers(value: Any) -> bool:
    is_list = isinstance(value, (list, tuple))
    return all(map(_are_integers, value)) if is_list else isinstance(value, int)


def _has_dtype(value: Any) -> bool:
    is_list = isinstance(value, (list, tuple))
    return any(map(_has_dtype, value)) if is_list else hasattr(value, "dtype")


def rounded_const(value: Any, dtype: str | None) -> Constant:
    """A term of a formula in `dtype`. As in that arithmetic, it may round to zero or infinity."""
    if not DataType(dtype).is_float:
        return const(value, dtype)
    with np.errstate(over="ignore"):
        return Constant(np.array(value, "float64").astype(DataType(dtype).numpy))


def extern(
    name: str, struct_info: StructInfo | None = None, span: Span | None = None
) -> ExternFunc:
    """A reference to a function given to `rx.register_func`."""
    return ExternFunc(name, struct_info, span)


def make_shape(shape: Iterable[Any]) -> ShapeExpr:
    return ShapeExpr(shape)


def get_shape_of(expr: Expr) -> Expr:
    """The shape in a tensor's StructInfo, or a call of `shape_of` if that is not known."""
    sinfo = expr.struct_info
    if not isinstance(sinfo, TensorStructInfo):
        raise ArgumentError(f"`{expr}` has no shape: it is {sinfo}", "use `match_cast`")
    return Op.get("relax.shape_of")(expr) if sinfo.shape is None else sinfo.shape
