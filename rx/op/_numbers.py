"""Operators on scalars: which stands for each of Python's, and for each scalar expression.

A run-time scalar stands for a Python number, so it follows Python's rules among its own kind.
"""

from __future__ import annotations

from collections.abc import Iterable
from numbers import Integral, Real
from typing import Any

from rx.arith import nodes
from rx.arith.builders import cast, const
from rx.arith.nodes import PrimExpr
from rx.core import Call, Expr, PrimValue, call_operator, known_struct_info
from rx.ir import BOOL, INT64, DataType, KindError, reader
from rx.op._arguments import beside, scalar_dtype, tensor_dtype

FLOAT64 = DataType("float64")
_COMPARISONS = ("equal", "not_equal", "less", "less_equal", "greater", "greater_equal")


def operation(name: str, a: Any, b: Any) -> Call:
    """Python's operator that is named after the operator `name`."""
    if scalar_dtype(a) and scalar_dtype(b):
        if name not in _COMPARISONS:
            dtype = result_dtype(name, a, b)
            a, b = converted(a, dtype), converted(b, dtype)
        call = call_operator(name, a, b)
        known_struct_info(call)  # So that the next operator sees a scalar.
        return call
    dtypes = [scalar_dtype(value) or tensor_dtype(value) for value in (a, b)]
    are_whole = any(dtypes) and not any(dtype.is_float for dtype in dtypes)
    in_script = reader.get() is not None  # To the builder, as in TVM, `/` is `R.divide`.
    if name == "divide" and are_whole and in_script:
        raise KindError(
            f"`{a} / {b}` divides integers, which gives floats in NumPy but not in `R.divide`",
            "convert with `R.astype`, or write `//` or `R.divide`",
        )
    if name == "power" and are_whole and in_script and scalar_dtype(b):
        _check_exponent(b)
    if name in _COMPARISONS:  # The operator takes any two dtypes, but 0.1 differs between them.
        a, b = (beside(x, y) if _is_float(y) else x for x, y in ((a, b), (b, a)))
    return call_operator(name, a, b)


def unary_operation(name: str, value: Expr) -> Expr:
    """`-value`, `+value`, `abs(value)` or `~value`, of a scalar."""
    if name == "bitwise_not":
        check_invertible(value, scalar_dtype(value))
        return operation("subtract", -1, value)
    if name == "abs":
        return operation("maximum", value, operation("subtract", 0, value))
    return operation("multiply", value, -1 if name == "negative" else 1)


def check_invertible(value: object, dtype: DataType) -> None:
    if not dtype.is_int or dtype.is_unsigned:
        remedy = "write `not`" if dtype.is_bool else "use `^`"
        raise KindError(f"`~` needs a signed integer, but `{value}` is {dtype}", remedy)


def result_dtype(name: str, a: Any, b: Any) -> DataType:
    """The dtype in which an operator on two scalars gives what Python would."""
    dtype = common_dtype((a, b))
    if name == "divide" and not dtype.is_float:
        return FLOAT64
    if name == "power" and not dtype.is_float:
        _check_exponent(b)
    return INT64 if dtype.is_bool and not name.startswith("bitwise") else dtype


def common_dtype(scalars: Iterable[Any]) -> DataType:
    """A dtype that holds each of some scalars. A Python number takes that of the others."""
    scalars = list(scalars)
    dtypes = set(map(scalar_dtype, scalars))
    if dtypes == {BOOL}:
        return BOOL
    is_float = any(dtype.is_float for dtype in dtypes)
    typed = {scalar_dtype(scalar) for scalar in scalars if not isinstance(scalar, Real)}
    widest = {dtype for dtype in typed if (dtype.is_float if is_float else dtype.is_int)}
    return widest.pop() if len(widest) == 1 else FLOAT64 if is_float else INT64


def converted(scalar: Any, dtype: DataType) -> Any:
    """A scalar as a run-time value of a dtype."""
    if isinstance(scalar, Real):
        return PrimValue(cast(dtype, scalar) if dtype.is_float else const(scalar, dtype))
    if scalar_dtype(scalar) == dtype:
        return scalar
    if isinstance(scalar, PrimExpr):
        return cast(dtype, scalar)
    call = call_operator("item", scalar, dtype)
    known_struct_info(call)
    return call


def _is_float(tensor: Any) -> bool:
    return tensor_dtype(tensor).is_float


def _check_exponent(exponent: Any) -> None:
    if not (isinstance(exponent, Integral) and int(exponent) >= 0):
        raise KindError(
            f"an integer to the power `{exponent}` may be a fraction",
            "make the base a float, or write `<<` or `R.power`",
        )


_OF_NODES = {
    nodes.Add: "add",
    nodes.Sub: "subtract",
    nodes.Mul: "multiply",
    nodes.Div: "divide",
    nodes.Mod: "mod",
    nodes.FloorDiv: "floor_divide",
    nodes.FloorMod: "floor_mod",
    nodes.Min: "minimum",
    nodes.Max: "maximum",
    nodes.EQ: "equal",
    nodes.NE: "not_equal",
    nodes.LT: "less",
    nodes.LE: "less_equal",
    nodes.GT: "greater",
    nodes.GE: "greater_equal",
    nodes.And: "logical_and",
    nodes.Or: "logical_or",
    nodes.Not: "logical_not",
    nodes.Cast: "astype",
    nodes.Select: "where",
}
_OF_INTRINSICS = {
    "fabs": "abs",
    "fmod": "mod",
    "if_then_else": "where",
    "nearbyint": "round",
    "pow": "power",
    "shift_left": "left_shift",
    "shift_right": "right_shift",
}


def operator_for(node: nodes.PrimExpr) -> str:
    """Its name under `R`, or "". Other intrinsics keep their names, which `R` may lack."""
    if not isinstance(node, nodes.Call):
        return _OF_NODES.get(type(node), "")
    name = node.op.name.removeprefix("tirx.")
    return _OF_INTRINSICS.get(name, name)
