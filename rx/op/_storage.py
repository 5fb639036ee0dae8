"""What the operators that allocate and view memory share. A storage is an array of bytes."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod
from typing import Any

from rx._lazy import np
from rx.core import (
    OBJECT,
    VOID,
    DataTypeImm,
    Expr,
    ShapeExpr,
    ShapeStructInfo,
    StructInfo,
    TensorStructInfo,
    Var,
)
from rx.ir import DataType, KindError, RunError
from rx.op._rule import Context


def dtype_named(ctx: Context, dtype: Expr) -> str:
    """The dtype that an operand stands for, or "" if only running will tell."""
    while isinstance(dtype, Var) and (bound := ctx.builder.lookup_binding(dtype)) is not None:
        dtype = bound
    if isinstance(dtype, DataTypeImm):
        return dtype.value
    if dtype.struct_info != OBJECT:
        raise KindError(f"`dtype` must be a dtype, but `{dtype}` is {dtype.struct_info}")
    return ""


def shape_info(shape: Expr) -> ShapeStructInfo:
    if not isinstance(shape.struct_info, ShapeStructInfo):
        raise KindError(f"`shape` must be a shape, but `{shape}` is {shape.struct_info}")
    return shape.struct_info


def allocated(ctx: Context, shape: Expr, dtype: Expr, keeps_var: bool = True) -> TensorStructInfo:
    dims = shape_info(shape).dims
    is_held = keeps_var and isinstance(shape, (Var, ShapeExpr))
    return TensorStructInfo(shape if is_held else dims, dtype_named(ctx, dtype))


def infer_storage(ctx: Context, size: Expr, device: Expr, first: Expr, second: Expr) -> StructInfo:
    return OBJECT


def infer_release(ctx: Context, value: Expr) -> StructInfo:
    return VOID


def new_storage(shape: Sequence[int], dtype: str) -> Any:
    return np.zeros(prod(shape) * DataType(dtype).itemsize, np.uint8)


def tensor_in(storage: Any, offset: int, shape: Sequence[int], dtype: str, *_: Any) -> Any:
    """A tensor over the bytes of an array from `offset` on."""
    data = np.ascontiguousarray(storage).reshape(-1).view(np.uint8)
    size = prod(shape) * DataType(dtype).itemsize
    if min(shape, default=0) < 0 or not 0 <= offset <= data.size - size:
        raise RunError(
            f"a {dtype} tensor of shape {tuple(shape)} at byte {offset} "
            f"does not fit in {data.size} bytes"
        )
    return data[offset : offset + size].view(DataType(dtype).numpy).reshape(shape)


def call_kernel(func: Any, args: tuple[Any, ...]) -> tuple[()]:
    has_sizes = bool(args) and isinstance(args[-1], tuple)
    func(*(args[:-1] + tuple(args[-1]) if has_sizes else args))
    return ()
