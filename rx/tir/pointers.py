"""Addresses of elements, for views and for the functions that a kernel calls."""

from __future__ import annotations

from typing import Any

from rx.arith.builders import convert, intrinsic
from rx.arith.nodes import Call, IntImm, PrimExpr, ScalarLike, Var
from rx.ir import BOOL, HANDLE, DataType, KindError, Node, declare_op
from rx.tir._buffer import Buffer, BufferLoad, BufferRegion, as_region

__all__ = [
    "address_of",
    "handle_add_byte_offset",
    "isnullptr",
    "ptr_byte_offset",
    "tvm_access_ptr",
    "type_annotation",
]

ADDRESS, ACCESS, REGION = "tirx.address_of", "tirx.tvm_access_ptr", "tirx.region"
MOVED = ("tirx.handle_add_byte_offset", "tirx.ptr_byte_offset")

for _name in (*__all__, "region"):
    declare_op(f"tirx.{_name}")


def address_of(obj: Buffer | BufferRegion | PrimExpr) -> PrimExpr:
    """The address of an element, or of the first in a buffer or region."""
    if isinstance(obj, (Buffer, BufferRegion)):
        region = as_region(obj)
        return region.buffer.ptr_to([span.min for span in region.region])
    if not isinstance(obj, (BufferLoad, Var)):
        raise KindError(f"`{obj}` has no address", "pass an element, such as `A[i]`")
    return intrinsic("address_of", HANDLE, obj)


def type_annotation(dtype: str) -> PrimExpr:
    """A dtype as the argument of an intrinsic."""
    return intrinsic("type_annotation", dtype)


def _as_pointer(value: Any) -> PrimExpr:
    if not (isinstance(value, PrimExpr) and value.dtype == HANDLE):
        raise KindError(f"`{value}` is no pointer", "pass `A.data` or `T.address_of(A[i])`")
    return value


def _as_unit(dtype: Any) -> PrimExpr:
    return dtype if isinstance(dtype, PrimExpr) else type_annotation(DataType(dtype))


def tvm_access_ptr(
    ptype: Any, data: PrimExpr, offset: ScalarLike, extent: ScalarLike, rw_mask: ScalarLike
) -> PrimExpr:
    """The address of `extent` elements, `offset` after `data`, to read (1), write (2) or both."""
    unit, data = _as_unit(ptype), _as_pointer(data)
    return intrinsic("tvm_access_ptr", HANDLE, unit, data, offset, extent, rw_mask)


def handle_add_byte_offset(handle: PrimExpr, offset: ScalarLike) -> PrimExpr:
    """The address some bytes further on."""
    return intrinsic("handle_add_byte_offset", HANDLE, _as_pointer(handle), offset)


def ptr_byte_offset(data: PrimExpr, byte_offset: ScalarLike, dtype: Any) -> PrimExpr:
    """The address some bytes further on, where elements of a dtype lie."""
    return intrinsic("ptr_byte_offset", HANDLE, _as_pointer(data), byte_offset, _as_unit(dtype))


def isnullptr(x: ScalarLike) -> PrimExpr:
    """Whether a pointer leads nowhere."""
    return intrinsic("isnullptr", BOOL, convert(x))


def region_argument(part: Buffer | BufferRegion) -> PrimExpr:
    """A buffer or region as the argument of a kernel: its first element, and then its extents."""
    region = as_region(part)
    first = BufferLoad(region.buffer, [span.min for span in region.region])
    return intrinsic("region", HANDLE, first, *(span.extent for span in region.region))


def name_called(node: Node) -> str:
    return node.op.name if isinstance(node, Call) else ""


def addressed_by(node: Any) -> BufferLoad | None:
    """The element of which an expression takes the address, and not the value."""
    is_address = name_called(node) in (ADDRESS, REGION) and isinstance(node.args[0], BufferLoad)
    return node.args[0] if is_address else None


def access_of(pointer: Any) -> int:
    """Whether a pointer is for `Buffer.READ`, `Buffer.WRITE` or both."""
    is_said = name_called(pointer) == ACCESS and isinstance(pointer.args[4], IntImm)
    return int(pointer.args[4]) if is_said else Buffer.READ | Buffer.WRITE
