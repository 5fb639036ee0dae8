"""`T.int64` and its kin: a dtype that makes constants and variables, and annotates scalars."""

from __future__ import annotations

import builtins
from typing import Any

from rx.arith.builders import cast, const
from rx.arith.nodes import ExprOp, FloatImm, PrimExpr, SizeVar, Var, shared_int
from rx.core import OBJECT, PrimStructInfo, StructInfo
from rx.ir import (
    HANDLE,
    NAMED_LANES,
    NARROW_FLOATS,
    SCALAR_DTYPES,
    DataType,
    KindError,
    PointerType,
    PrimType,
)
from rx.script._parser import current_parser


class ScalarType:
    def __init__(self, dtype: str) -> None:
        self.dtype = DataType(dtype)

    def __call__(
        self, expr: Any = None, storage_scope: str = "global", *, is_size_var: builtins.bool = False
    ) -> Any:
        """A constant; or, without a value, a variable that takes the name it is assigned to."""
        if expr is None:
            return _variable(SizeVar if is_size_var else Var, self.dtype)
        if self.dtype == HANDLE:
            return _variable(Var, PointerType(PrimType(expr), storage_scope))
        if storage_scope != "global":
            raise KindError(f"`{self}` takes one value")
        if self.dtype.lanes > 1:
            return cast(
                self.dtype, expr if is_vector(expr) else ScalarType(self.dtype.element)(expr)
            )
        if isinstance(expr, ExprOp):
            return cast(self.dtype, expr)
        if self.dtype.is_float:
            return FloatImm(self.dtype, expr)
        return shared_int(self.dtype, expr) if type(expr) is int else const(expr, self.dtype)

    def asobject(self) -> StructInfo:
        return OBJECT if self.dtype == HANDLE else PrimStructInfo(self.dtype)

    def __repr__(self) -> str:
        return f"T.{self.dtype or 'void'}"


def is_vector(value: Any) -> builtins.bool:
    """Whether a value has lanes, as a slice of a buffer may."""
    return hasattr(value, "as_vector") or (isinstance(value, PrimExpr) and value.dtype.lanes > 1)


class _Pointer:
    """`T.Ptr(dtype, scope)` or `T.Ptr[dtype, scope]`, the older spellings of `T.handle`."""

    def __call__(self, dtype: Any, storage_scope: str = "global") -> Any:
        return handle(dtype, storage_scope)

    def __getitem__(self, args: Any) -> Any:
        return self(*args) if isinstance(args, tuple) else self(args)

    __iter__ = None  # Indexing never runs out, so Python must not iterate by it.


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
void = ScalarType("void")
Ptr = _Pointer()
globals().update({name: ScalarType(name) for name in NARROW_FLOATS})
_VECTORS = [f"{name}x{lanes}" for name in SCALAR_DTYPES for lanes in NAMED_LANES]


def __getattr__(name: str) -> ScalarType:
    """A vector type, of which there are too many to make at the start."""
    if name not in _VECTORS:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return globals().setdefault(name, ScalarType(name))  # type: ignore[no-any-return]


__all__ = [
    "Ptr",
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
    "void",
]
__all__ += NARROW_FLOATS
__all__ += _VECTORS
