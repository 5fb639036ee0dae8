"""NumPy helpers that the implementations share."""

from __future__ import annotations

from collections.abc import Callable
from math import prod
from typing import Any

from rx._lazy import np


def is_float(array: Any) -> bool:
    return array.dtype.kind in "fV"  # NumPy files bfloat16 and its kin under "V".


def widened(value: Any) -> Any:
    """An array to do arithmetic on: narrow floats become float32, and booleans integers."""
    array = np.asarray(value)
    if array.dtype.itemsize < 4 and is_float(array):
        return array.astype(np.float32)
    return array.astype(np.int64) if array.dtype.kind == "b" else array


def ufunc(name: str) -> Callable[..., Any]:
    """The NumPy function of this name, applied to widened operands."""
    return lambda *operands: getattr(np, name)(*map(widened, operands))


def truncated_divide(a: Any, b: Any) -> Any:
    """`a / b`, which for integers rounds towards zero."""
    a, b = widened(a), widened(b)
    return a / b if is_float(a) else (a - np.fmod(a, b)) // b


def matrix_product(a: Any, b: Any) -> Any:
    """`a @ b`, through BLAS wherever that is exact."""
    if not is_float(a) and max(a.itemsize, b.itemsize) <= 2 and a.shape[-1] < 2**21:
        return matrix_product(a.astype(np.float64), b.astype(np.float64)).astype(np.int64)
    a, b = widened(a), widened(b)
    if a.ndim > 2 and b.ndim == 2:  # One large product is faster than a batch of small ones.
        rows = a.reshape(prod(a.shape[:-1]), a.shape[-1])
        return (rows @ b).reshape(*a.shape[:-1], b.shape[1])
    return a @ b
