"""The fields that describe a tensor, as scalars. A tensor always reads as compact, at offset 0."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from rx.arith import Dim, is_unknown, product, to_expr
from rx.core import Call, Expr, PrimStructInfo, StructInfo
from rx.ir import DataType, dtype_of
from rx.op._arguments import ScalarLike
from rx.op._definition import Maker, make_call, operator
from rx.op._rule import Context, Scalar, Tensor

__all__ = [
    "tensor_byte_offset",
    "tensor_dtype_bits",
    "tensor_dtype_code",
    "tensor_dtype_lanes",
    "tensor_elem_offset",
    "tensor_ndim",
    "tensor_shape_i",
    "tensor_stride_i",
]


def _scalar(dtype: str, value: Dim | None) -> PrimStructInfo:
    if value is None or is_unknown(value):
        return PrimStructInfo(dtype)
    return PrimStructInfo(dtype, to_expr(value, dtype))


def _field(
    name: str, dtype: str, read: Callable[[DataType, Sequence[Dim] | None], int | None]
) -> Callable[[Maker], Maker]:
    """An operator that reads a number off a dtype and dimensions, or None off unknown ones."""
    return operator(
        f"relax.inspect.{name}",
        infer=lambda ctx, tensor: _scalar(dtype, read(tensor.dtype, tensor.dims)),
        run=lambda array: read(dtype_of(array), array.shape),
    )


def _per_axis(name: str, read: Callable[[Sequence[Any], int], Dim]) -> Callable[[Maker], Maker]:
    def infer(ctx: Context, tensor: Tensor, axis: Scalar) -> StructInfo:
        axis.expect("int")
        if tensor.dims is None or not isinstance(axis.value, int):
            return PrimStructInfo("int64")
        return _scalar("int64", read(tensor.dims, tensor.axis(axis.value)))

    return operator(
        f"relax.inspect.{name}", infer=infer, run=lambda x, axis: read(x.shape, axis % x.ndim)
    )


_offset = partial(_field, dtype="uint64", read=lambda dtype, dims: None if dims is None else 0)


@_field("tensor_dtype_code", "uint8", lambda dtype, dims: dtype.type_code if dtype else None)
def tensor_dtype_code(tensor: Expr) -> Call:
    """DLPack's code for the kind of the elements."""
    return make_call(tensor_dtype_code, tensor)


@_field("tensor_dtype_bits", "uint8", lambda dtype, dims: dtype.bits if dtype else None)
def tensor_dtype_bits(tensor: Expr) -> Call:
    """The bits in one lane of an element."""
    return make_call(tensor_dtype_bits, tensor)


@_field("tensor_dtype_lanes", "uint16", lambda dtype, dims: dtype.lanes if dtype else None)
def tensor_dtype_lanes(tensor: Expr) -> Call:
    """The lanes in an element."""
    return make_call(tensor_dtype_lanes, tensor)


@_field("tensor_ndim", "int32", lambda dtype, dims: None if dims is None else len(dims))
def tensor_ndim(tensor: Expr) -> Call:
    """The rank."""
    return make_call(tensor_ndim, tensor)


@_per_axis("tensor_shape_i", lambda dims, axis: dims[axis])
def tensor_shape_i(tensor: Expr, axis: ScalarLike) -> Call:
    """The size of an axis."""
    return make_call(tensor_shape_i, tensor, axis)


@_per_axis("tensor_stride_i", lambda dims, axis: product(dims[axis + 1 :]))
def tensor_stride_i(tensor: Expr, axis: ScalarLike) -> Call:
    """The number of elements between neighbours along an axis."""
    return make_call(tensor_stride_i, tensor, axis)


@_offset("tensor_byte_offset")
def tensor_byte_offset(tensor: Expr) -> Call:
    """The bytes before the first element."""
    return make_call(tensor_byte_offset, tensor)


@_offset("tensor_elem_offset")
def tensor_elem_offset(tensor: Expr) -> Call:
    """`tensor_byte_offset` in elements."""
    return make_call(tensor_elem_offset, tensor)
