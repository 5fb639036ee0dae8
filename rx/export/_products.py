"""Products of narrow integers, which ONNX has as operators of their own."""

from __future__ import annotations

from functools import reduce
from operator import add
from typing import Any, NamedTuple

from rx.export._graph import Value
from rx.ir import DataType

_SUM_BYTES = 4  # They add up in int32, and wrap around.


class _Byte(NamedTuple):
    stored: Value
    zero_point: Value | None


def fits_integer_product(a: Value, b: Value, result: DataType) -> bool:
    """Whether `integer_product` gives all the bits of a result."""
    return not (a.dtype.is_float or b.dtype.is_float) and result.is_int and result.bits <= 32


def integer_product(op_type: str, a: Value, b: Value, depth: Value, **attrs: Any) -> Value:
    """MatMulInteger or ConvInteger over an axis of size `depth`, byte by byte if need be."""
    terms = []
    for i, left in enumerate(_bytes(a)):
        for j, right in enumerate(_bytes(b)[: _SUM_BYTES - i]):
            inputs = [left.stored, right.stored, left.zero_point, right.zero_point]
            (term,) = a.graph.node(op_type, inputs, ["int32"], **attrs)
            terms.append(term * 256 ** (i + j) if i + j else term)
    total: Value = reduce(add, terms)
    if depth.data is not None and depth.item():
        return total
    return total * (depth > 0).cast("int32")  # ONNX Runtime does not write a sum of nothing.


def _bytes(x: Value) -> list[_Byte]:
    """The digits in base 256, lowest first.

    All are stored unsigned: on processors without VNNI, ONNX Runtime's products of uint8 and int8
    saturate at 16 bits.
    """
    g, count = x.graph, min(max(x.dtype.bits // 8, 1), _SUM_BYTES)
    shifted = (
        g.op("BitShift", x.cast("uint32"), 8 * i, direction="RIGHT") for i in range(1, count)
    )
    *lower, top = (part.cast("uint8") for part in (x, *shifted))
    is_signed = x.dtype.is_int and not x.dtype.is_unsigned
    zero = g.constant(128, "uint8") if is_signed else None
    highest = _Byte(g.op("BitwiseXor", top, zero) if zero else top, zero)
    return [*(_Byte(part, None) for part in lower), highest]
