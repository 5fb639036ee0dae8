"""Checking run-time values against StructInfo, which binds symbolic dimensions."""

from __future__ import annotations

from numbers import Integral, Real
from typing import Any

import numpy as np

from rx.arith import evaluate, variables_in
from rx.arith.nodes import EQ, GE, GT, LE, LT, NE, And, CmpExpr, PrimExpr
from rx.arith.nodes import Var as ScalarVar
from rx.core import (
    FuncStructInfo,
    PrimStructInfo,
    ShapeStructInfo,
    StructInfo,
    TensorStructInfo,
    TupleStructInfo,
)
from rx.ir import INT64, DeviceArray, KindError, RunError, dtype_of, exact_array, exact_number
from rx.runtime._values import ShapeTuple

# What a comparison asks of its left side, and of its right.
_DEMANDS: dict[type, tuple[str, str]] = {
    EQ: ("be", "be"),
    NE: ("not be", "not be"),
    LT: ("be <", "be >"),
    LE: ("be <=", "be >="),
    GT: ("be >", "be <"),
    GE: ("be >=", "be <="),
}


def is_exactly(sinfo: Any, value: Any) -> bool:
    """A short cut for the usual weight: an array of just the fixed shape and dtype that are due."""
    return (
        type(value) is np.ndarray
        and type(sinfo) is TensorStructInfo
        and value.shape == sinfo._normal_dims()
        and dtype_of(value) is sinfo.dtype
        and sinfo.shape_var is None
    )


class Checker:
    """Checks values that belong together, such as a function's arguments.

    `scope` maps each symbolic variable, and the `Id` of each variable, to its value.
    """

    def __init__(self, scope: dict[Any, Any]) -> None:
        self._scope = scope
        self._origins: dict[ScalarVar, str] = {}
        self._pending: list[tuple[PrimExpr, Any, str]] = []

    def accept(self, sinfo: StructInfo, value: Any, subject: str) -> Any:
        """The value in the form that `sinfo` describes. `finish` completes the check."""
        if isinstance(sinfo, TensorStructInfo):
            return self._tensor(sinfo, value, subject)
        if isinstance(sinfo, ShapeStructInfo):
            is_shape = isinstance(value, tuple) and all(isinstance(v, Integral) for v in value)
            _expect(is_shape, subject, "a tuple of integers", value)
            self._dims(sinfo, value, subject)
            return ShapeTuple([exact_number(int(dim), INT64, subject) for dim in value])
        if isinstance(sinfo, TupleStructInfo):
            value = () if value is None and not sinfo.fields else value
            _expect(isinstance(value, tuple), subject, f"a tuple of {len(sinfo.fields)}", value)
            if len(value) != len(sinfo.fields):
                raise RunError(
                    f"{subject} must be a tuple of {len(sinfo.fields)}, but has {len(value)} items"
                )
            return tuple(
                self.accept(field, value[index], f"field {index} of {subject}")
                for index, field in enumerate(sinfo.fields)
            )
        if isinstance(sinfo, PrimStructInfo):
            return self._scalar(sinfo, value, subject)
        if isinstance(sinfo, FuncStructInfo):
            _expect(callable(value), subject, "a function", value)
        return value

    def _tensor(self, sinfo: TensorStructInfo, value: Any, subject: str) -> Any:
        if isinstance(value, (tuple, Real)) and not isinstance(value, (ShapeTuple, np.generic)):
            value = exact_array(value, sinfo.dtype, subject)
        if not isinstance(value, DeviceArray):
            _expect(isinstance(value, (np.ndarray, np.generic)), subject, "a tensor", value)
            value = np.asarray(value)
        if sinfo.dtype and dtype_of(value) != sinfo.dtype:
            raise RunError(
                f"the dtype of {subject} is {value.dtype}, but must be {sinfo.dtype}",
                f'convert it with `.astype("{sinfo.dtype}")`',
            )
        self._dims(sinfo, value.shape, subject)
        held = sinfo.shape_var and self._scope.get(sinfo.shape_var.vid)
        if held is not None and held != value.shape:
            raise RunError(f"{subject} has shape {value.shape}, but `{sinfo.shape_var}` is {held}")
        return value

    def _scalar(self, sinfo: PrimStructInfo, value: Any, subject: str) -> Any:
        if isinstance(value, (np.ndarray, np.generic)) and value.ndim == 0:
            value = value.item()
        if sinfo.dtype.is_float:
            _expect(isinstance(value, Real), subject, "a number", value)
            value = exact_number(value, sinfo.dtype, subject)
        elif sinfo.dtype != "handle":
            fits = isinstance(value, int) and int(value) in sinfo.dtype._integer_range
            _expect(fits, subject, f"a scalar of {sinfo.dtype}", value)
            value = bool(value) if sinfo.dtype.is_bool else int(value)
        if sinfo.value is not None:
            self._match(sinfo.value, value, subject)
        return value

    def _dims(self, sinfo: Any, shape: tuple[int, ...], subject: str) -> None:
        if sinfo.dims is None or sinfo._extents == shape:
            return
        if len(shape) != sinfo.ndim:
            raise RunError(
                f"the rank of {subject} is {len(shape)} (shape {shape}), "
                f"but must be ndim={sinfo.ndim}"
            )
        sinfo._normal_dims()
        for axis, (dim, actual) in enumerate(zip(sinfo.dims, shape, strict=True)):
            if dim is not None:
                self._match(dim, int(actual), f"dimension {axis} of {subject}")

    def _match(self, expected: PrimExpr, actual: Any, place: str) -> None:
        var = expected._as_plain_dimension()
        if isinstance(var, ScalarVar) and var not in self._scope:
            self._scope[var], self._origins[var] = actual, place
        else:
            self._pending.append((expected, actual, place))

    def finish(self) -> None:
        """Check the dimensions that could not be until all variables were bound."""
        for expected, actual, place in self._pending:
            wanted = evaluate(expected, self._scope)
            is_close = expected.dtype.is_float and np.isclose(
                wanted, actual, atol=0, equal_nan=True
            )
            if wanted != actual and not is_close:
                used = variables_in(expected)
                formula = f"{_text(expected)} = " if used else ""
                notes = "".join(
                    f"\nnote: `{var.name}` is {self._scope[var]}, from {self._origins[var]}"
                    for var in used
                    if var in self._origins
                )
                raise RunError(f"{place} is {actual}, but must be {formula}{wanted}{notes}")


def violation(condition: PrimExpr, scope: dict[Any, Any]) -> str:
    """Why a condition is false, as in "`seq` is 600, but must be <= 512"."""
    while isinstance(condition, And):
        condition = condition.b if evaluate(condition.a, scope) else condition.a
    subject = condition
    if isinstance(condition, CmpExpr):
        subject, limit, (demand, mirrored) = condition.a, condition.b, _DEMANDS[type(condition)]
        if not variables_in(subject):
            subject, limit, demand = limit, subject, mirrored
        formula = f"{_text(limit)} = " if variables_in(limit) else ""
        wanted = f"{demand} {formula}{evaluate(limit, scope)}"
        problem = f"is {evaluate(subject, scope)}, but must {wanted}"
    else:
        problem = "does not hold"
    parts = (size for size in variables_in(subject) if size is not subject)
    notes = "".join(f"\nnote: `{size.name}` is {scope[size]}" for size in parts)
    return f"`{_text(subject)}` {problem}{notes}"


def _text(expr: PrimExpr) -> str:
    return expr.script(int_dtype="int64")


def _expect(holds: bool, subject: str, wanted: str, value: Any) -> None:
    if not holds:
        given = repr(value) if isinstance(value, Real) else f"a {type(value).__name__}"
        raise KindError(f"{subject} must be {wanted}, but is {given}")


def checked(sinfo: StructInfo, value: Any, subject: str, scope: dict[Any, Any]) -> Any:
    checker = Checker(scope)
    value = checker.accept(sinfo, value, subject)
    checker.finish()
    return value
