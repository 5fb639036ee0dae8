"""The nearest resizes on which all systems agree."""

from __future__ import annotations

from typing import Any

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
