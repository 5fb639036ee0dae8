"""What both exporters know of the calls that other systems may compute otherwise."""

from __future__ import annotations

from typing import Any

from rx.ir import Array, UnsupportedError
from rx.op import definition_of

_FACTORS = 1, 2, 4, 8, 16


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
