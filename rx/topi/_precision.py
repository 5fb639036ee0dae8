"""The one policy on narrow floats: compute in `DataType.working`, and round once at the end."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from rx.arith.builders import cast, convert
from rx.arith.nodes import Add, Call, Div, FloatImm, Mul, PrimExpr, ScalarLike, Sub
from rx.ir import children, post_order, set_field
from rx.te import Tensor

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
