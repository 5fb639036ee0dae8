"""Planned memory, and views of it. A storage is an array of bytes."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod
from typing import Any

from rx._lazy import np
from rx.arith import Dim, product
from rx.core import (
    OBJECT,
    VOID,
    Call,
    DataTypeImm,
    Expr,
    PrimStructInfo,
    ShapeExpr,
    ShapeStructInfo,
    StructInfo,
    TensorStructInfo,
    Tuple,
    Var,
    is_void,
)
from rx.ir import DataType, KindError, RunError, dtype_of
from rx.op._arguments import ScalarLike, ShapeLike, as_dtype, as_shape
from rx.op._definition import Trait, make_call, operator
from rx.op._rule import Context, Scalar, Shape, Tensor
from rx.op._unary import marking

__all__ = [
    "alloc_storage",
    "alloc_tensor",
    "ensure_zero_offset",
    "kill_storage",
    "kill_tensor",
    "view",
]


def _dtype_named(ctx: Context, dtype: Expr) -> str:
    """The dtype that an operand stands for, or "" if only running will tell."""
    while isinstance(dtype, Var) and (bound := ctx.builder.lookup_binding(dtype)) is not None:
        dtype = bound
    if isinstance(dtype, DataTypeImm):
        return dtype.value
    if dtype.struct_info != OBJECT:
        raise KindError(f"`dtype` must be a dtype, but `{dtype}` is {dtype.struct_info}")
    return ""


def _shape_info(shape: Expr) -> ShapeStructInfo:
    if not isinstance(shape.struct_info, ShapeStructInfo):
        raise KindError(f"`shape` must be a shape, but `{shape}` is {shape.struct_info}")
    return shape.struct_info


def allocated(ctx: Context, shape: Expr, dtype: Expr, keeps_var: bool = True) -> TensorStructInfo:
    dims = _shape_info(shape).dims
    is_held = keeps_var and isinstance(shape, (Var, ShapeExpr))
    return TensorStructInfo(shape if is_held else dims, _dtype_named(ctx, dtype))


def infer_storage(ctx: Context, size: Expr, device: Expr, first: Expr, second: Expr) -> StructInfo:
    return OBJECT


def infer_release(ctx: Context, value: Expr) -> StructInfo:
    return VOID


def new_storage(shape: Sequence[int], dtype: str) -> Any:
    if min(shape, default=0) < 0:
        raise RunError(f"a storage cannot have the shape {tuple(shape)}")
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


@operator(
    "relax.memory.alloc_storage",
    infer=infer_storage,
    run=lambda size, device, scope, dtype: new_storage(size, "uint8"),
    traits=Trait.ALLOCATES,
)
def alloc_storage(
    size: ShapeLike, virtual_device_index: ScalarLike, storage_scope: str | Expr, dtype: str | Expr
) -> Call:
    """Memory of `size` bytes, meant for tensors of a dtype."""
    operands = as_shape(size), virtual_device_index, storage_scope, as_dtype(dtype)
    return make_call(alloc_storage, *operands)


def _infer_tensor(
    ctx: Context, storage: Expr, offset: Expr, shape: Expr, dtype: Expr, device: Expr | None = None
) -> StructInfo:
    return allocated(ctx, shape, dtype)


@operator("relax.memory.alloc_tensor", infer=_infer_tensor, run=tensor_in, traits=Trait.ALLOCATES)
def alloc_tensor(
    storage: Expr,
    offset: ScalarLike,
    shape: ShapeLike,
    dtype: str | Expr,
    runtime_device_ind: ScalarLike = 0,
) -> Call:
    """A tensor that starts `offset` bytes into a storage."""
    operands = storage, offset, as_shape(shape), as_dtype(dtype), runtime_device_ind
    return make_call(alloc_tensor, *operands)


@operator("relax.memory.kill_storage", infer=infer_release, run=lambda value: (), pure=False)
def kill_storage(storage: Expr) -> Call:
    """Say that a storage is not used again."""
    return make_call(kill_storage, storage)


@operator("relax.memory.kill_tensor", infer=infer_release, run=lambda value: (), pure=False)
def kill_tensor(tensor: Expr) -> Call:
    """Say that a tensor is not used again."""
    return make_call(kill_tensor, tensor)


def _byte_offset(offset: Expr) -> Dim | None:
    sinfo = offset.struct_info
    if is_void(sinfo):
        return 0
    if not isinstance(sinfo, PrimStructInfo) or sinfo.dtype != "int64":
        raise KindError(f"the offset must be an int64 scalar, but `{offset}` is {sinfo}")
    return Scalar("relative_byte_offset", offset, sinfo).value


def _infer_view(ctx: Context, data: Tensor, shape: Expr, dtype: Expr, offset: Expr) -> StructInfo:
    extent = data if is_void(shape.struct_info) else Shape("shape", shape, _shape_info(shape))
    element = DataType(data.dtype if is_void(dtype.struct_info) else _dtype_named(ctx, dtype))
    for packed in (element, data.dtype) if element and data.dtype not in ("", element) else ():
        if packed.bits < 8 and not packed.is_bool:
            raise KindError(f"rx gives each {packed} a byte, so it has no view as another dtype")
    start = _byte_offset(offset)
    if start is not None:
        ctx.require(start >= 0, f"the offset {start} is negative")
    if data.dims is not None and extent.dims is not None and data.dtype and element:
        end = (start or 0) + product(extent.dims) * element.itemsize
        available = product(data.dims) * data.dtype.itemsize
        ctx.require(end <= available, f"the view ends at byte {end}, but {data} has {available}")
    return TensorStructInfo(extent.sinfo.dims, element, data.sinfo.vdevice)


def _view(data: Any, shape: Any, dtype: Any, offset: Any) -> Any:
    # An operand that is left out is a plain empty tuple. An empty shape is of a subclass.
    shape = data.shape if type(shape) is tuple else shape
    return tensor_in(data, offset or 0, shape, dtype or dtype_of(data))


@operator("relax.memory.view", infer=_infer_view, run=_view, traits=Trait.VIEW | Trait.ALIAS)
def view(
    data: Expr,
    shape: ShapeLike | None = None,
    dtype: str | Expr | None = None,
    relative_byte_offset: ScalarLike | None = None,
) -> Call:
    """The bytes of a tensor from an offset on, read with another shape or dtype."""
    absent = Tuple([])
    return make_call(
        view,
        data,
        absent if shape is None else shape if isinstance(shape, Expr) else as_shape(shape),
        absent if dtype is None else as_dtype(dtype),
        absent if relative_byte_offset is None else relative_byte_offset,
    )


@marking("relax.memory.ensure_zero_offset")
def ensure_zero_offset(data: Expr) -> Call:
    """The tensor with a byte offset of 0, which every tensor in rx has."""
    return make_call(ensure_zero_offset, data)
