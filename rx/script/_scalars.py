"""`T.int64` and its kin: a dtype that makes constants and variables, and annotates scalars."""

from __future__ import annotations

from typing import Any

from rx.arith._build import cast, const
from rx.arith._expr import ExprOp, FloatImm, IntImm, SizeVar, Var
from rx.core._struct_info import OBJECT, PrimStructInfo, StructInfo
from rx.ir._dtype import HANDLE, SCALAR_DTYPES, DataType
from rx.ir._type import PointerType, PrimType


class ScalarType:
    def __init__(self, dtype: str) -> None:
        self.dtype = DataType(dtype)

    def __call__(self, expr: Any = None, *more: str, is_size_var: bool = False) -> Any:
        """A constant; or, without a value, a variable that takes the name it is assigned to."""
        if expr is None:
            return (SizeVar if is_size_var else Var)("", self.dtype)
        if self.dtype == HANDLE:
            return Var("", PointerType(PrimType(expr), *more))
        if isinstance(expr, ExprOp):
            return cast(self.dtype, expr)
        if self.dtype.is_float:
            return FloatImm(self.dtype, expr)
        return IntImm(self.dtype, expr) if type(expr) is int else const(expr, self.dtype)

    def asobject(self) -> StructInfo:
        return OBJECT if self.dtype == HANDLE else PrimStructInfo(self.dtype)

    def __repr__(self) -> str:
        return f"T.{self.dtype}"


def var(dtype: str, name: str = "") -> Var:
    """A variable. `T.int64()` is the newer spelling of `T.var("int64")`."""
    return Var(name, dtype)


_TYPES = {name: ScalarType(name) for name in (*SCALAR_DTYPES, "handle")}
_TYPES["boolean"] = _TYPES["bool"]
globals().update(_TYPES)

__all__ = ["var", *_TYPES]
