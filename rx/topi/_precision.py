"""Staying exact where a dtype has too few digits.

Narrow floats compute in `DataType.working`, and round once at the end. The formulas on 64-bit
integers use only operators and `astype`, so that they serve scalar expressions, arrays and
exported values alike.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

from rx.arith.builders import (
    cast,
    convert,
    equal,
    logical_and,
    logical_not,
    logical_or,
    minimum,
    unify,
)
from rx.arith.nodes import Add, Call, Div, FloatImm, Mul, PrimExpr, ScalarLike, Select, Sub
from rx.ir import DataType, children, exact_number, post_order, set_field
from rx.te import Tensor
from rx.tir.intrinsics import max_value

_ROUNDING = (Add, Sub, Mul, Div, Call)


def widened(value: ScalarLike) -> Any:
    """A scalar in the dtype that it is computed in."""
    return cast(value.dtype.working, value) if isinstance(value, PrimExpr) else value


def rounded_once(formula: Callable[..., ScalarLike], *operands: Any) -> PrimExpr:
    """A scalar formula's value. One that rounds only once as it stands needs no casts."""
    result = convert(formula(*operands))
    narrow = [x for x in operands if isinstance(x, PrimExpr) and x.dtype.working != x.dtype]
    if narrow:
        given = set(map(id, operands))
        nodes = post_order(result, lambda node: () if id(node) in given else children(node))
        if sum(_roundings(node) for node in nodes if id(node) not in given) > 1:
            return cast(result.dtype, formula(*map(widened, operands)))
    return result


def _roundings(node: Any) -> int:
    if isinstance(node, FloatImm):  # Within this range, any 16-bit float is near enough.
        is_moderate = not node.value or 2**-14 <= abs(node.value) <= 2**15
        return 0 if is_moderate or abs(node.value) == float("inf") else 2
    return isinstance(node, _ROUNDING) and node.dtype.is_float


class Widened(Tensor, same_kind=True):
    """A tensor whose elements are read in the dtype that they are computed in."""

    __slots__ = ("_source",)
    _source: Tensor

    def __call__(self, *indices: ScalarLike) -> PrimExpr:
        return widened(self._source(*indices))  # type: ignore[no-any-return]

    @staticmethod
    def of(x: Tensor) -> Tensor:
        if x.dtype.working == x.dtype:
            return x
        view = Widened(x.shape, x.dtype.working, x.name, x.op, x.value_index)
        set_field(view, "_source", x)
        return view


_BASE = 2**31  # Sums of up to this many halves cannot overflow.


@cache
def extremes(dtype: DataType) -> tuple[Any, Any]:
    """The lowest and the highest value. Those of floats are infinite, if the dtype allows."""
    if not dtype.is_float:
        return dtype._integer_range[0], dtype._integer_range[-1]
    highest = max_value(dtype).value if "fn" in dtype else math.inf  # type: ignore[attr-defined]
    return -highest, highest


def saturated(bound: float, dtype: DataType) -> Any:
    """A bound within a dtype's range, beyond which it would wrap around or become NaN."""
    low, high = extremes(dtype)
    bound = min(max(bound, low), high)
    return float(bound) if dtype.is_float else exact_number(bound, dtype, "the bound")


def halves(x: Any) -> tuple[Any, Any]:
    """The high and the low digit of a 64-bit integer."""
    return x // _BASE, x % _BASE


def mean_of_halves(high: Any, low: Any, count: Any) -> Any:
    """A mean, rounded towards zero, by long division of the sums of its terms' `halves`."""
    rest = high % count * _BASE + low
    floor = high // count * _BASE + rest // count
    return floor + ((floor < 0) & (rest % count > 0)).astype(floor.dtype)


def floored_mean(total: Callable[..., Any], terms: Sequence[Any], count: Any) -> Any:
    """`total(*terms) // count` for a function that sums 64-bit integers, even if that overflows."""
    high, low = (total(*digits) for digits in zip(*map(halves, terms), strict=True))
    return high // count * _BASE + (high % count * _BASE + low) // count


def difference(a: Any, b: Any) -> Any:
    """`a - b` of any two integers, as the nearest float64."""
    digits = (halves(x if x.dtype == "uint64" else x.astype("int64")) for x in (a, b))
    high, low = (x.astype("float64") - y.astype("float64") for x, y in zip(*digits, strict=True))
    return high * _BASE + low


def _holds(wide: DataType, dtype: DataType) -> bool:
    """Whether each value of `dtype` is one of `wide`."""
    if dtype.is_float:
        return wide == dtype or (wide.is_float and wide.working == wide and wide.bits > dtype.bits)
    if wide.is_float:
        return dtype.is_bool or dtype.bits * 2 <= wide.bits
    return all(end in wide._integer_range for end in extremes(dtype))


def compared(compare: Callable[[Any, Any], PrimExpr], a: Any, b: Any) -> PrimExpr:
    """A comparison of two scalars by their exact values, whatever their dtypes."""
    if not (isinstance(a, PrimExpr) and isinstance(b, PrimExpr)):
        return compare(a, b)
    for dtype in map(DataType, (unify(a, b)[0].dtype, "int64", "float32", "float64")):
        if _holds(dtype, a.dtype) and _holds(dtype, b.dtype):
            return compare(cast(dtype, a), cast(dtype, b))
    # One is a 64-bit integer. Rounding keeps the order, but for ties, which integers decide.
    whole = max(a.dtype, b.dtype, key=lambda dtype: (dtype.is_int, dtype.is_unsigned))
    top = extremes(whole)[1]
    has_float = a.dtype.is_float or b.dtype.is_float
    rough = [  # The largest integers would round to a float that `whole` does not hold.
        cast("float64", minimum(x, top - (top >> 53)) if has_float and x.dtype.is_int else x)
        for x in (a, b)
    ]
    is_tie = equal(*rough)
    exact = (cast(whole, Select(is_tie, rough[0], 0) if x.dtype.is_float else x) for x in (a, b))
    return logical_or(
        logical_and(is_tie, compare(*exact)), logical_and(logical_not(is_tie), compare(*rough))
    )
