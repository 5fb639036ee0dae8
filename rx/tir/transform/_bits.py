"""Values as pieces of wider ones, and the reverse. The first piece has the lowest bits."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce

from rx.arith.builders import bitwise_or, cast, const
from rx.arith.nodes import PrimExpr
from rx.ir import DataType, UnsupportedError
from rx.tir.intrinsics import reinterpret


def _unsigned(dtype: DataType) -> DataType:
    if dtype.is_bool or dtype.bits % 8 or not dtype.bits or dtype == "handle":
        raise UnsupportedError(f"{dtype or 'void'} cannot share its bytes with another dtype")
    return DataType(f"uint{dtype.bits}")


def _bits(value: PrimExpr) -> PrimExpr:
    return reinterpret(_unsigned(value.dtype), value)


def joined(pieces: Sequence[PrimExpr], dtype: DataType) -> PrimExpr:
    """The value that is made of some pieces."""
    wide, width = _unsigned(dtype), pieces[0].dtype.bits
    parts = [cast(wide, _bits(part)) for part in pieces]
    shifted = [part << n * width if n else part for n, part in enumerate(parts)]
    return reinterpret(dtype, reduce(bitwise_or, shifted))


def piece(whole: PrimExpr, position: PrimExpr, dtype: DataType) -> PrimExpr:
    """One of the values of a narrower dtype that make up the whole."""
    bits = _bits(whole)
    shifted = bits >> cast(bits.dtype, position * dtype.bits)
    return reinterpret(dtype, cast(_unsigned(dtype), shifted))


def with_piece(whole: PrimExpr, position: PrimExpr, value: PrimExpr) -> PrimExpr:
    """The whole, with one piece replaced."""
    bits, width = _bits(whole), value.dtype.bits
    shift = cast(bits.dtype, position * width)
    others = bits & ~(const(2**width - 1, bits.dtype) << shift)
    return reinterpret(whole.dtype, others | cast(bits.dtype, _bits(value)) << shift)
