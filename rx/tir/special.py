"""Vectorised functions that NumPy lacks."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cache
from typing import Any

from rx._lazy import np
from rx.ir import INT32, INT64, DataType

_ERF_SATURATES = 4.0  # From here on, erf is 1 in float32.
_TANH_SATURATES = 5.0  # Where the fit is far enough out for `tanh` to give exactly 1.
_ERF_DEGREE = 6
_CHUNK = 1 << 15  # Elements at a time, so that the temporaries stay in the cache.


def truncating_dtype(dtype: DataType) -> DataType:
    """The integer that a float is truncated to, before it wraps around into `dtype`."""
    return INT32 if dtype.bits < 32 or dtype == INT32 else INT64


def cast(array: Any, dtype: DataType) -> Any:
    """`astype`, but a float out of range has one result on every processor, at every index."""
    if not (dtype.is_int and array.dtype.kind in "fV"):
        return array.astype(dtype.numpy)
    whole = truncating_dtype(dtype)
    end = np.float32(2.0 ** (whole.bits - 1))
    array = array.astype("float32") if array.itemsize < 4 else array
    if dtype == "uint64":
        array = np.where((array >= end) & (array < 2 * end), array - 2 * end, array)
    return np.where(np.abs(array) < end, array, -end).astype(whole.numpy).astype(dtype.numpy)


def in_chunks(function: Callable[[Any], Any], array: Any) -> Any:
    """Apply an elementwise function of many steps to one piece of an array at a time."""
    if array.size <= _CHUNK:
        return function(array)
    result = np.empty_like(array, function(array.flat[:1]).dtype)
    access: Any = [["readonly"], ["writeonly"]]
    with np.nditer([array, result], ["external_loop", "buffered"], access, buffersize=_CHUNK) as it:
        for piece, out in it:
            out[...] = function(piece)
    return result


def erf(array: Any) -> Any:
    """The error function, to within a few units in the last place of the array's dtype."""
    array = np.asarray(array)
    if array.dtype == np.float64:
        values = map(math.erf, array.ravel().tolist())
        return np.fromiter(values, np.float64, array.size).reshape(array.shape)
    result = in_chunks(_fitted_erf, array.astype(np.float32, copy=False))
    return np.asarray(result, array.dtype)


def _fitted_erf(x: Any) -> Any:
    x = x.clip(-_TANH_SATURATES, _TANH_SATURATES)
    constant, *middle, leading = _erf_coefficients()
    square = x * x
    total = square * np.float32(leading)
    for coefficient in reversed(middle):
        total += coefficient
        total *= square
    total += constant
    total *= x
    return np.tanh(total)


@cache
def _erf_coefficients() -> list[float]:
    """The polynomial p, constant term first, that best fits `erf(x) = tanh(x * p(x * x))`."""
    x = np.linspace(0.01, _ERF_SATURATES, 400)
    y = erf(x)
    relative_effect = np.maximum(1 - y * y, 1e-6) * x / y
    fit = np.polynomial.polynomial.polyfit(x * x, np.arctanh(y) / x, _ERF_DEGREE, w=relative_effect)
    return [float(coefficient) for coefficient in fit]


def sigmoid(array: Any) -> Any:
    """`1 / (1 + exp(-x))`, without overflow."""
    array = np.asarray(array)
    one, decay = array.dtype.type(1), np.exp(-np.abs(array))
    return np.maximum(decay, array >= 0) / (one + decay)  # Faster than `np.where`.


def power(base: Any, exponent: Any) -> Any:
    """`base ** exponent`. A negative power of an integer truncates to 0, except of 1 and -1."""
    base, exponent = np.asarray(base), np.asarray(exponent)
    if exponent.dtype.kind != "i":
        return np.power(base, exponent)
    is_fraction = (exponent < 0) & (np.abs(base) != 1)
    return np.power(base, np.where(exponent < 0, exponent % 2, exponent)) * ~is_fraction


def q_multiply_shift(x: Any, y: Any, q: Any, s: Any) -> Any:
    x, y, q, s = (np.asarray(operand, np.int64) for operand in (x, y, q, s))
    dropped = q + np.maximum(-s, 0)
    return ((x << np.maximum(s, 0)) * y + ((1 << dropped) >> 1)) >> dropped


def _bits(array: Any) -> Any:
    """Each integer's bits along a new last axis, the most significant first."""
    array = np.asarray(array)
    big_endian = array.astype(array.dtype.newbyteorder(">"))[..., None].copy()
    return np.unpackbits(big_endian.view(np.uint8), axis=-1)


def popcount(array: Any) -> Any:
    """The number of bits that are set."""
    return _bits(array).sum(axis=-1, dtype=np.asarray(array).dtype)


def clz(array: Any) -> Any:
    """The number of leading zero bits."""
    return (_bits(array).cumsum(axis=-1) == 0).sum(axis=-1, dtype=np.int32)
