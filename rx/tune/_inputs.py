"""Arguments to time a kernel on, and the comparison of what two of its schedules make of them."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from math import prod
from typing import Any

import numpy as np
from numpy.random import Generator, default_rng

from rx.arith import evaluate, variables_in
from rx.arith.nodes import Var
from rx.ir import ArgumentError, Array, DataType, UnknownNameError, UnsupportedError, suggest
from rx.runtime import plan_of
from rx.tir import Buffer, LoadOrStore, PrimFunc, walk

_MOST_DRAWN = 65_521  # More repeat. It is prime, so that the rows of a matrix still differ.
_MOST_BYTES = 1 << 32
_MOST_ROUNDED = 1e-3
_WIDEST = 100  # Of integers, which may count the steps of a loop.


class NoValidArguments(ArgumentError):
    """A kernel fails on all that were made up."""


def variables_of(kernel: PrimFunc) -> list[Var]:
    """The scalar parameters and the symbolic sizes."""
    shapes = (var for b in kernel.buffer_map.values() for n in b.shape for var in variables_in(n))
    scalars = (param for param in kernel.params if param not in kernel.buffer_map)
    return list(dict.fromkeys([*scalars, *shapes]))


def sizes_in(kernel: PrimFunc, args: Sequence[Any]) -> dict[str, Any]:
    signature = plan_of(kernel).signature
    values = signature.sizes(signature.convert(args))
    return {var.name: values[var] for var in variables_of(kernel)}


def checked_sizes(kernel: PrimFunc, sizes: Mapping[Any, Any]) -> dict[str, Any]:
    """A value for each variable, by name. Only a float may be left out."""
    variables = {var.name: var for var in variables_of(kernel)}
    given = {getattr(key, "name", key): value for key, value in sizes.items()}
    for name in given.keys() - variables.keys():
        raise UnknownNameError(f"the kernel has no size `{name}`", suggest(str(name), variables))
    values = {}
    for name, var in variables.items():
        if var.dtype == "handle":
            raise UnsupportedError(f"the tuner cannot make up the handle `{name}`")
        value = given.get(name, 0.75 if var.dtype.is_float else None)
        if value is None:
            remedy = f"give the usual one, as in `sizes={{{name!r}: 256}}`"
            raise ArgumentError(f"the kernel's speed depends on the value of `{name}`", remedy)
        if not isinstance(
            value, (int, np.integer) if var.dtype.is_int else (int, float, np.number)
        ):
            raise ArgumentError(f"`{name}` has dtype {var.dtype}, and cannot be {value!r}")
        values[name] = float(value) if var.dtype.is_float else int(value)
    shapes = {b: _shape(b, values) for b in plan_of(kernel).signature.buffers.values()}
    if any(n < 0 for shape in shapes.values() for n in shape):
        raise ArgumentError(f"the sizes {values} make a dimension negative")
    if sum(prod(shape) * b.dtype.itemsize for b, shape in shapes.items()) > _MOST_BYTES:
        raise UnsupportedError(f"the tuner takes at most {_MOST_BYTES >> 30} GiB of arguments")
    return values


def _shape(buffer: Buffer, sizes: Mapping[str, Any]) -> list[int]:
    return [evaluate(n, {var: sizes[var.name] for var in variables_in(n)}) for n in buffer.shape]


def attempts(kernel: PrimFunc, sizes: Mapping[str, Any], is_signed: bool) -> Iterator[list[Any]]:
    """Arguments with integers from ever narrower ranges, since they may be indices or divisors."""
    kernel = plan_of(kernel).plain  # In which the lanes of a vector dtype are an axis.
    buffers = kernel.buffer_map
    lengths = sorted({n for buffer in buffers.values() for n in _shape(buffer, sizes) if n > 1})
    ranges = [(-_WIDEST, _WIDEST), *((0, n) for n in reversed(lengths)), (1, 4), (0, 1)]
    for ends in ranges if any(b.dtype.is_int for b in buffers.values()) else ranges[:1]:
        random = default_rng(0)
        yield [
            _array(random, _shape(buffers[p], sizes), buffers[p].dtype, ends, is_signed)
            if p in buffers
            else sizes[p.name]
            for p in kernel.params
        ]


def _array(
    random: Generator,
    shape: list[int],
    dtype: DataType,
    ends: tuple[int, int],
    is_signed: bool,
) -> Array:
    count = min(prod(shape), _MOST_DRAWN)
    drawn: Array
    if dtype.is_float:  # Odd sixteenths, whose sums of products are exact in any order.
        drawn = np.floor(random.normal(0, 6, count)) / 8 + 1 / 16
        drawn = drawn if is_signed else np.abs(drawn) / 4
    else:
        drawn = random.integers(*((0, 2) if dtype.is_bool else ends), count)
    return np.resize(drawn.astype(dtype.numpy), shape)


def are_finite(arrays: Sequence[Array]) -> bool:
    return all(np.isfinite(array).all() for array in arrays)


def tolerance_of(kernel: PrimFunc) -> float:
    """Half the digits of its least precise floats, since a schedule may reorder a sum."""
    nodes = walk(plan_of(kernel).plain.body)
    dtypes = {node.buffer.dtype for node in nodes if isinstance(node, LoadOrStore)}
    return max((float(d.finfo.eps) ** 0.5 for d in dtypes if d.is_float), default=0)


def agree(actual: Array, expected: Array, tolerance: float) -> bool:
    """Floats are compared with their own size and the usual one, as terms of a sum may cancel."""
    if np.array_equal(actual, expected):
        return True
    is_whole = expected.dtype.kind in "biu"
    actual, expected = actual.astype("float64"), expected.astype("float64")
    if is_whole:  # Now and then a float's last bit decides how it is rounded.
        steps = np.abs(actual - expected)
        return bool(0 < steps.mean() <= min(tolerance, _MOST_ROUNDED) and steps.max() <= 1)
    finite = np.abs(expected[np.isfinite(expected)])
    usual = finite.mean() if finite.size else 0
    return bool(np.allclose(actual, expected, tolerance, tolerance * usual, equal_nan=True))
