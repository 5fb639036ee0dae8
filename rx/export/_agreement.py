"""What both exporters know of the calls that other systems may compute otherwise."""

from __future__ import annotations

from math import ceil
from typing import Any

from rx.analysis import operand_checks
from rx.arith import Claim, Condition, ceil_div, normal_form
from rx.arith.nodes import FloatImm
from rx.ir import Array, DataType, UnsupportedError
from rx.op import definition_of

_FACTORS = 1, 2, 4, 8, 16
_GIVE_POSITIONS = "relax.argsort", "relax.topk", "relax.multinomial_from_uniform"


def conditions_of(call: Any) -> list[Condition]:
    """What `rx.run` checks about the sizes in an operator's call, and other systems do not."""
    fits = _integers_fit(call)
    if fits is False:
        raise UnsupportedError(
            "a dtype that may not hold the result's values", "use int64, or a float for fractions"
        )
    found = {*operand_checks(call, {}), fits}
    return sorted((each for each in found if isinstance(each, Condition)), key=str)


def _integers_fit(call: Any) -> Claim:
    """Whether the positions or the range that a call gives are exact in its dtype."""
    if call.op.name in _GIVE_POSITIONS and call.attrs.get("ret_type") != "values":
        operand = call.args[0].struct_info
        dtype, dims = call.attrs.get("dtype") or operand.dtype, operand._normal_dims()
        start, step, count = 0, 1, dims[call.attrs.get("axis", 1)] if dims else None
    elif call.op.name == "relax.arange" and not call.attrs.dtype.is_float:
        start, end, step = (_number(bound.struct_info.value) for bound in call.args)
        if float in (type(start), type(step)):
            return False
        dtype, count = call.attrs.dtype, None
        if isinstance(step, int) and None not in (start, end):
            stop = end if step > 0 else -end
            stop = ceil(stop) if isinstance(stop, float) else stop
            count = ceil_div(stop - (start if step > 0 else -start), abs(step))
    else:
        return True
    if not dtype or dtype.bits == 64:
        return True
    if start is None or step is None or count is None:
        return bool(dtype.bits == 32)
    held = _whole_numbers(dtype)
    first, last = ((x >= held[0]) & (x <= held[-1]) for x in (start, start + (count - 1) * step))
    return (count <= 0) | (first & last)  # type: ignore[no-any-return]


def _number(scalar: Any) -> Any:
    if isinstance(scalar, FloatImm):
        return scalar.value if scalar.value % 1 else int(scalar.value)
    return None if scalar is None or scalar.dtype.is_float else normal_form(scalar)


def _whole_numbers(dtype: DataType) -> range:
    if not dtype.is_float:
        return dtype._integer_range
    return range(min(2 ** (dtype.finfo.nmant + 1), int(dtype.finfo.max)) + 1)


def only_repeats(call: Any) -> bool:
    """Whether a nearest resize repeats each pixel, at places that are exact in any float."""
    mode, rounding = (
        call.attrs.coordinate_transformation_mode,
        call.attrs.rounding_method or "floor",
    )
    if (mode, rounding[:5]) not in (("asymmetric", "floor"), ("half_pixel", "round")):
        return False
    before, after = (x.struct_info._normal_dims() or [None] for x in (call.args[0], call))
    if None in (*before, *after):
        return False
    pairs = zip(before, after, strict=True)
    return all(any(new == old * factor for factor in _FACTORS) for old, new in pairs)


def seeded_draws(call: Any) -> Array:
    """What a call with a seed of its own draws each time, and no other system would."""
    result = call.struct_info
    sizes = result._normal_dims()
    if sizes is None or not all(isinstance(size, int) for size in sizes):
        raise UnsupportedError(
            "draws with a seed of their own need a constant shape", "leave out `seed`"
        )
    definition: Any = definition_of(call.op)
    drawn: Array = definition.on_arrays(call, [sizes], result)
    return drawn.astype(result.dtype.numpy)
