"""The least that can be written of a call or a float, and still read back as the same."""

from __future__ import annotations

from collections.abc import Callable, Container, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import product
from math import isfinite
from typing import Any

from rx.core import Call
from rx.ir import ArgumentError, DataType, Op, exact_array, structural_equal
from rx.printer._tvm_calls import CallForm


def without_defaults(call: Call, form: CallForm, kept: Container[str]) -> CallForm:
    """Leave out each argument without which the operator's function builds the same call.

    A signature alone cannot tell: `strides=1` is stored as a pair, and `out_layout=None` as the
    layout of the data.
    """
    callee, arguments, named = form
    if type(call.op) is not Op or callee != call.op.name.replace("relax.", "R.", 1):
        return form
    make = call.op.get_attr("FMake")
    for key in named:
        others = {name: value for name, value in named.items() if name != key}
        if key not in kept and _builds(call, make, arguments, others):
            named = others
    while arguments and _builds(call, make, arguments[:-1], named):
        arguments = arguments[:-1]
    return callee, arguments, named


def _builds(
    call: Call, make: Callable[..., Any], arguments: Sequence[Any], named: Mapping[str, Any]
) -> bool:
    try:
        made = make(*arguments, **named)
    except Exception:  # It needs the argument. A user's function may say so in any way.
        return False
    if type(made) is not Call or len(made.args) != len(call.args):
        return False
    ours, theirs = ((each.op, each.attrs, each.sinfo_args, *each.args) for each in (call, made))
    return all(a is b or structural_equal(a, b) for a, b in zip(ours, theirs, strict=True))


def with_fewest_digits(value: float, dtype: DataType) -> float:
    """The shortest decimal that `R.const` rounds to an element of a tensor."""
    is_written_in_full = value.is_integer() and abs(value) < 1e16  # 65500.0 saves nothing.
    return value if is_written_in_full or not isfinite(value) else _shortest(value, dtype)


@lru_cache(maxsize=1024)
def _shortest(value: float, dtype: DataType) -> float:
    from decimal import ROUND_HALF_EVEN, ROUND_UP, Context

    # The step above a power of two is the wider one, so a farther decimal may serve there.
    for digits, rounding in product(range(1, 17), (ROUND_HALF_EVEN, ROUND_UP)):
        decimal = float(Context(digits, rounding).create_decimal_from_float(value))
        with suppress(ArgumentError):
            if float(exact_array(decimal, dtype, "the constant")) == value:
                return decimal
    return value
