"""The values that an expression over data can have, of which only the dtypes are known."""

from __future__ import annotations

from rx.arith.nodes import Add, Cast, IntImm, PrimExpr, Sub
from rx.ir import DataType


def holds(dtype: DataType, value: PrimExpr) -> bool:
    """Whether a dtype has all the values that an expression can, going by its operands' dtypes."""
    if dtype == value.dtype or not (dtype.is_int and value.dtype.is_int):
        return dtype == value.dtype or (dtype == value.dtype.working)
    return all(end in dtype._integer_range for end in _ends(value))


def _ends(value: PrimExpr, depth: int = 4) -> tuple[int, int]:
    whole = value.dtype._integer_range
    ends = whole[0], whole[-1]
    if isinstance(value, IntImm):
        ends = value.value, value.value
    elif depth and isinstance(value, Cast) and value.value.dtype.is_int:
        ends = _ends(value.value, depth - 1)
    elif depth and isinstance(value, (Add, Sub)):
        a, b = _ends(value.a, depth - 1), _ends(value.b, depth - 1)
        ends = (a[0] + b[0], a[1] + b[1]) if isinstance(value, Add) else (a[0] - b[1], a[1] - b[0])
    return ends if all(end in whole for end in ends) else (whole[0], whole[-1])
