"""The precision that layers are computed in."""

from __future__ import annotations

from typing import Any

from rx._lazy import np
from rx.ir._tensor import Array, dtype_of


def widened(array: Array) -> Any:
    """A float array in at least float32, so that a result is rounded only once."""
    is_narrow = array.dtype.itemsize < 4 and dtype_of(array).is_float
    return array.astype(np.float32) if is_narrow else array
