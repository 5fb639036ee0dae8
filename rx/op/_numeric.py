"""Helpers that implementations and lowerings share."""

from __future__ import annotations

from collections.abc import Callable
from math import prod
from typing import Any

from rx import topi
from rx._lazy import np
from rx.ir import INT64, DataType, RunError

_FEW_ROWS = 256


def is_float(array: Any) -> bool:
    return array.dtype.kind in "fV"  # NumPy files bfloat16 and its kin under "V".


def in_working(array: Any) -> Any:
    """An array in `DataType.working`. NumPy neither orders NaN in narrow floats nor casts all."""
    is_narrow = array.dtype.itemsize < 4 and is_float(array)
    return array.astype(DataType(array.dtype).working.numpy) if is_narrow else array


def widened(value: Any) -> Any:
    """An array to do arithmetic on: narrow floats become float32, and booleans integers."""
    array = np.asarray(value)
    return array.astype(np.int64) if array.dtype.kind == "b" else in_working(array)


def is_of_kind(tensor: Any, kinds: str) -> bool:
    """Whether the dtype of a tensor expression is among some kinds, such as "bool int"."""
    return any(getattr(tensor.dtype, f"is_{kind}") for kind in kinds.split())


def accumulator(dtype: DataType) -> DataType:
    """The dtype in which a kernel adds up values of this one."""
    return INT64 if dtype.is_bool else dtype.working


def ufunc(name: str) -> Callable[..., Any]:
    """The NumPy function of this name, applied to widened operands."""
    return lambda *operands: getattr(np, name)(*map(widened, operands))


def truncated_divide(a: Any, b: Any) -> Any:
    """`a / b`, which for integers rounds towards zero."""
    a, b = widened(a), widened(b)
    return a / b if is_float(a) else (a - np.fmod(a, b)) // b


def average(total: Callable[[Any], Any], x: Any, count: Any) -> Any:
    """`total(x) / count` for a function that sums, even if that overflows the integers of `x`."""
    if is_float(x):
        return total(x) / np.asarray(count, x.dtype)
    if not np.all(count):
        raise RunError("the mean of no integers divides by zero")
    if x.itemsize < 8:
        return truncated_divide(total(x.astype(np.int64)), count)
    high, low = (total(half[0])[None] for half in topi.halves(x[None]))  # NumPy 1 widens scalars.
    return topi.mean_of_halves(high, low, np.asarray(count, x.dtype))[0]


def matrix_product(a: Any, b: Any) -> Any:
    """`a @ b`, through BLAS wherever that is exact."""
    if not is_float(a) and max(a.itemsize, b.itemsize) <= 2 and a.shape[-1] < 2**21:
        return matrix_product(a.astype(np.float64), b.astype(np.float64)).astype(np.int64)
    a, b = widened(a), widened(b)
    if a.ndim > 2 and b.ndim == 2:  # One large product is faster than a batch of small ones.
        rows = a.reshape(prod(a.shape[:-1]), a.shape[-1])
        return matrix_product(rows, b).reshape(*a.shape[:-1], b.shape[1])
    if a.ndim == b.ndim == 2 and b.flags.f_contiguous and len(a) <= _FEW_ROWS <= min(b.shape):
        # For a large transposed weight, OpenBLAS is about a quarter faster this way round.
        return (b.T @ a.T).T
    return a @ b
