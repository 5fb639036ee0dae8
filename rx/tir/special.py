"""What scalar expressions compute on whole arrays, with the functions that NumPy lacks."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from functools import cache
from typing import Any

from rx._lazy import np
from rx.arith import nodes, scalar_operands
from rx.ir import INT32, INT64, DataType, post_order

_ERF_SATURATES = 4.0  # From here on, erf is 1 in float32.
_TANH_SATURATES = 5.0  # Where the fit is far enough out for `tanh` to give exactly 1.
_ERF_DEGREE = 6
_CHUNK = 1 << 15  # Elements at a time, so that the temporaries stay in the cache.

FARTHEST_EXPONENT = 4096  # It takes any float to 0 or to infinity.


def ldexp(x: Any, exponent: Any) -> Any:
    return np.ldexp(x, np.clip(exponent, -FARTHEST_EXPONENT, FARTHEST_EXPONENT).astype("int32"))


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
        if (is_root := exponent == 0.5).any():  # NumPy may take `sqrt`, which differs at these two.
            base = np.where(is_root & ((base == 0) | (base == -np.inf)), np.abs(base), base)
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


def _divide(a: Any, b: Any) -> Any:
    return (a - np.fmod(a, b)) // b if a.dtype.kind in "iu" else a / b


BINARY: dict[type, Callable[[Any, Any], Any]] = {
    nodes.Add: operator.add,
    nodes.Sub: operator.sub,
    nodes.Mul: operator.mul,
    nodes.Div: _divide,
    nodes.Mod: lambda a, b: np.fmod(a, b),
    nodes.FloorDiv: operator.floordiv,
    nodes.FloorMod: operator.mod,
    nodes.Min: lambda a, b: np.minimum(a, b),
    nodes.Max: lambda a, b: np.maximum(a, b),
    nodes.EQ: operator.eq,
    nodes.NE: operator.ne,
    nodes.LT: operator.lt,
    nodes.LE: operator.le,
    nodes.GT: operator.gt,
    nodes.GE: operator.ge,
}
_OTHERS: dict[type, Callable[..., Any]] = {
    nodes.And: operator.and_,
    nodes.Or: operator.or_,
    nodes.Not: operator.invert,
    nodes.Select: lambda *operands: np.where(*operands),
}


def on_arrays(expr: nodes.PrimExpr, *variables: nodes.Var) -> Callable[..., Any]:
    """An expression as a function of some variables. It computes both sides of every choice."""

    parts, given = list(post_order(expr, scalar_operands)), set(map(id, variables))
    order = [*variables, *(node for node in parts if id(node) not in given)]
    is_varying = not given.isdisjoint(map(id, parts))
    places = {id(node): place for place, node in enumerate(order)}
    steps = [
        (_meaning(node), [places[id(x)] for x in scalar_operands(node)])
        for node in order[len(variables) :]
    ]

    def compute(*arrays: Any) -> Any:
        values = list(arrays)
        for meaning, sources in steps:
            values.append(meaning(*[values[source] for source in sources]))
        result = values[places[id(expr)]]
        return result if is_varying else np.full(np.broadcast(0, *arrays).shape, result)

    return compute


def _meaning(node: Any) -> Any:
    if isinstance(node, (nodes.IntImm, nodes.FloatImm)):
        constant = node.dtype.numpy.type(node.value)
        return lambda: constant
    if isinstance(node, nodes.Cast):
        return lambda value: cast(value, node.dtype)
    if isinstance(node, nodes.Call):
        return node.op.get_attr("FCompute")
    return BINARY.get(type(node)) or _OTHERS[type(node)]
