"""What both exporters know of the calls that other systems may compute otherwise."""

from __future__ import annotations

from math import ceil
from typing import Any

from rx.analysis import operand_checks
from rx.arith import Claim, Condition, ceil_div, dim_max, normal_form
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
    if call.op.name == "relax.arange" and not call.attrs.dtype.is_float:
        return _range_fits(call.attrs.dtype, *(bound.struct_info for bound in call.args))
    if call.op.name not in _GIVE_POSITIONS or call.attrs.get("ret_type") == "values":
        return True
    operand = call.args[0].struct_info
    dtype, dims = call.attrs.get("dtype") or operand.dtype, operand._normal_dims()
    count = dims[call.attrs.get("axis", 1)] if dims else None
    if not dtype or dtype.bits == 64:
        return True
    return bool(dtype.bits == 32) if count is None else _all_held(dtype, 0, 1, count)


def _range_fits(dtype: DataType, *bounds: Any) -> Claim:
    start, end, step = numbers = [_number(bound.value) for bound in bounds]
    if any(bounds[i].dtype.is_float and not isinstance(numbers[i], int) for i in (0, 2)):
        return False
    if dtype.bits == 64:
        return True
    if None in numbers:
        return False

    def fits_towards(sign: int) -> Any:
        stop = ceil(end * sign) if isinstance(end, float) else end * sign
        count = ceil_div(stop - start * sign, dim_max(step * sign, 1))
        return (step * sign <= 0) | _all_held(dtype, start, step, count)

    return fits_towards(1) & fits_towards(-1)  # type: ignore[no-any-return]


def _all_held(dtype: DataType, start: Any, step: Any, count: Any) -> Claim:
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
