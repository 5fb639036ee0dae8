"""`T.int64` and its kin: a dtype that makes constants and variables, and annotates scalars."""

from __future__ import annotations

import builtins
from typing import Any

from rx.arith.builders import cast, const
from rx.arith.nodes import ExprOp, FloatImm, SizeVar, Var, shared_int
from rx.core import OBJECT, PrimStructInfo, StructInfo
from rx.ir import HANDLE, NARROW_FLOATS, DataType, PointerType, PrimType
from rx.script._parser import current_parser


class ScalarType:
    def __init__(self, dtype: str) -> None:
        self.dtype = DataType(dtype)

    def __call__(self, expr: Any = None, *more: str, is_size_var: builtins.bool = False) -> Any:
        """A constant; or, without a value, a variable that takes the name it is assigned to."""
        if expr is None:
            return _variable(SizeVar if is_size_var else Var, self.dtype)
        if self.dtype == HANDLE:
            return _variable(Var, PointerType(PrimType(expr), *more))
        if isinstance(expr, ExprOp):
            return cast(self.dtype, expr)
        if self.dtype.is_float:
            return FloatImm(self.dtype, expr)
        return shared_int(self.dtype, expr) if type(expr) is int else const(expr, self.dtype)

    def asobject(self) -> StructInfo:
        return OBJECT if self.dtype == HANDLE else PrimStructInfo(self.dtype)

    def __repr__(self) -> str:
        return f"T.{self.dtype}"


def var(dtype: str, name: str = "") -> Var:
    """A variable. `T.int64()` is the newer spelling of `T.var("int64")`."""
    return Var(name, dtype) if name else _variable(Var, DataType(dtype))


def _variable(kind: type[Var], dtype: Any) -> Var:
    parser = current_parser()
    return kind("", dtype) if parser is None else parser.new_size(kind, dtype)


bool = boolean = ScalarType("bool")
int8 = ScalarType("int8")
int16 = ScalarType("int16")
int32 = ScalarType("int32")
int64 = ScalarType("int64")
uint8 = ScalarType("uint8")
uint16 = ScalarType("uint16")
uint32 = ScalarType("uint32")
uint64 = ScalarType("uint64")
bfloat16 = ScalarType("bfloat16")
float16 = ScalarType("float16")
float32 = ScalarType("float32")
float64 = ScalarType("float64")
handle = ScalarType("handle")
globals().update({name: ScalarType(name) for name in NARROW_FLOATS})

__all__ = [
    "bfloat16",
    "bool",
    "boolean",
    "float16",
    "float32",
    "float64",
    "handle",
    "int8",
    "int16",
    "int32",
    "int64",
    "uint8",
    "uint16",
    "uint32",
    "uint64",
    "var",
]
__all__ += NARROW_FLOATS
