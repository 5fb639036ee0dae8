"""The intrinsics that move values between lanes."""

from __future__ import annotations

from rx.arith.builders import cast, convert, intrinsic, unify
from rx.arith.nodes import Broadcast, PrimExpr, Ramp, ScalarLike
from rx.ir import INT32, VOID, DataType, KindError, declare_op

__all__ = [
    "broadcast",
    "dp4a",
    "get_active_lane_mask",
    "load_vector",
    "ramp",
    "store_vector",
    "vectorcombine",
    "vectorhigh",
    "vectorlow",
]

for _name in ("dp4a", "get_active_lane_mask", "vectorcombine", "vectorhigh", "vectorlow"):
    declare_op(f"tirx.{_name}")
for _name in ("load_vector", "store_vector"):
    declare_op(f"tirx.{_name}").set_attr("FPurity", False)


def ramp(base: ScalarLike, stride: ScalarLike, lanes: ScalarLike) -> PrimExpr:
    """The same as `Ramp`."""
    return Ramp(base, stride, lanes)


def broadcast(value: ScalarLike, lanes: ScalarLike) -> PrimExpr:
    """The same as `Broadcast`."""
    return Broadcast(value, lanes)


def vectorlow(dtype: str, vec: ScalarLike) -> PrimExpr:
    """The first half of a vector."""
    return intrinsic("vectorlow", dtype, vec)


def vectorhigh(dtype: str, vec: ScalarLike) -> PrimExpr:
    """The second half of a vector."""
    return intrinsic("vectorhigh", dtype, vec)


def vectorcombine(dtype: str, vec1: ScalarLike, vec2: ScalarLike) -> PrimExpr:
    """Two vectors end to end."""
    return intrinsic("vectorcombine", dtype, vec1, vec2)


def get_active_lane_mask(dtype: str, base: ScalarLike, limit: ScalarLike) -> PrimExpr:
    """For each lane `i`, whether `base + i < limit`."""
    return intrinsic("get_active_lane_mask", DataType(dtype).mask, *unify(base, limit))


def dp4a(vec1: ScalarLike, vec2: ScalarLike, acc: ScalarLike = 0) -> PrimExpr:
    """`acc` plus the dot product of two vectors of four bytes, in int32."""
    for vector in map(convert, (vec1, vec2)):
        if vector.dtype not in ("int8x4", "uint8x4"):
            raise KindError(f"`dp4a` takes int8x4 or uint8x4, but `{vector}` is {vector.dtype}")
    return intrinsic("dp4a", INT32, vec1, vec2, cast(INT32, acc))


def load_vector(dtype: str, pointer: PrimExpr) -> PrimExpr:
    """The vector at an address. In a lowered kernel, native functions get their vectors so."""
    return intrinsic("load_vector", dtype, pointer)


def store_vector(pointer: PrimExpr, value: PrimExpr) -> PrimExpr:
    """Put the vector that a native function gives at an address."""
    return intrinsic("store_vector", VOID, pointer, value)
