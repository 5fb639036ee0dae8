"""Random tensors with a seed of their own, whose numbers no other system would draw."""

from __future__ import annotations

from typing import Any

from rx.ir import Array, UnsupportedError
from rx.op import definition_of


def seeded_draws(call: Any) -> Array:
    """What the call draws each time."""
    result = call.struct_info
    sizes = result._normal_dims()
    if sizes is None or not all(isinstance(size, int) for size in sizes):
        raise UnsupportedError(
            "draws with a seed of their own need a constant shape", "leave out `seed`"
        )
    definition: Any = definition_of(call.op)
    drawn: Array = definition.on_arrays(call, [sizes], result)
    return drawn.astype(result.dtype.numpy)
