"""New tensors, copies and conversions."""

from __future__ import annotations

import math
from typing import Any

from rx import op
from rx.frontend._tensors import (
    Tensor,
    broadcast,
    cast,
    dims_of,
    dtype_of,
    filled,
    narrow,
    positions,
    rank_of,
    with_trailing_axes,
)
from rx.frontend.torch._importer import Importer, computes
from rx.frontend.torch._registry import converts
from rx.ir import UnsupportedError


@converts("full full_like fill.Scalar fill.Tensor")
def _full(g: Importer, model: Any, value: Any) -> Tensor:
    return filled(g.dims, value, g.dtype)


@converts("scalar_tensor prims.scalar_tensor.default")
def _scalar_tensor(g: Importer, value: Any) -> Tensor:
    return cast(value, g.dtype)


@converts("ones ones_like new_ones")
def _ones(g: Importer, *layout: Any) -> Tensor:
    return filled(g.dims, 1, g.dtype)


@converts("zeros zeros_like new_zeros empty.memory_format empty_strided empty_permuted")
def _zeros(g: Importer, *layout: Any) -> Tensor:
    return op.zeros(g.dims, g.dtype)


@converts("arange.start_step arange.start arange")
def _arange(g: Importer, *bounds: Any) -> Tensor:
    return op.arange(*bounds, dtype=g.dtype)  # type: ignore[misc]


def _fused(base: Tensor, step: Tensor, count: Tensor) -> Tensor:
    """`base + step * count` in float64, with what each of the two roundings lost put back."""
    short = cast(cast(step, "float32"), "float64")
    product = step * count
    total = base + product
    added = total - base
    lost_by_product = (short * count - product) + (step - short) * count
    return total + (lost_by_product + ((base - (total - added)) + (product - added)))


def _spaced(g: Importer, start: Any, end: Any, count: Any, dtype: str) -> Tensor:
    """Each half steps away from its own end, so that both ends are exact."""
    first, last = (cast(cast(bound, g.dtype), dtype) for bound in (start, end))
    gaps, places = cast(count - 1, "int64"), positions(count)
    step = (last - first) / cast(op.maximum(gaps, 1), dtype)
    is_early = places < op.maximum(cast(count // 2, "int64"), 1)
    base = op.where(is_early, first, last)
    steps = cast(op.where(is_early, places, places - gaps), dtype)
    # PyTorch fuses these two, and the last bit decides which integer a value is cut to.
    return base + step * steps if g.dtype.is_float else _fused(base, step, steps)


_BOUNDS = "default", "Tensor_Tensor", "Tensor_Scalar", "Scalar_Tensor"


@converts(" ".join(f"linspace.{overload}" for overload in _BOUNDS))
def _linspace(g: Importer, start: Any, end: Any, count: Any) -> Tensor:
    dtype = g.working if g.dtype.is_float else "float64"
    return cast(_spaced(g, start, end, count, dtype), g.dtype)


@converts(" ".join(f"logspace.{overload}" for overload in _BOUNDS))
def _logspace(g: Importer, start: Any, end: Any, count: Any, base: float) -> Tensor:
    return cast(op.power(base, _spaced(g, start, end, count, "float64")), g.dtype)


@converts("alias clone contiguous lift_fresh_copy")
@converts("_to_copy to.device to.dtype to.dtype_layout type_as prims.convert_element_type.default")
def _converted(g: Importer, x: Tensor, *target: Any, copy: bool = False) -> Tensor:
    return cast(x, g.dtype)


@converts("copy")
def _copy(g: Importer, target: Tensor, source: Any, non_blocking: bool) -> Tensor:
    return broadcast(cast(source, g.dtype), g.dims)


@converts("view.dtype")
def _reinterpreted(g: Importer, x: Tensor, dtype: Any) -> Tensor:
    if g.dtype.is_bool:  # A byte other than 0 and 1 is no boolean to rx.
        return cast(op.memory.view(x, g.dims, "uint8"), "bool")
    return x if dtype_of(x) == g.dtype else op.memory.view(x, g.dims, g.dtype)


converts("tril")(lambda g, x, diagonal: op.tril(x, diagonal))
converts("triu")(lambda g, x, diagonal: op.triu(x, diagonal))


# Random operators. They draw from PyTorch's distributions, with the stream that `rx.seed` sets.


def _uniform(g: Importer, dims: list[Any], dtype: str = "float64") -> Tensor:
    """Bound at once, so that the draws keep their order."""
    return g.emit(op.random_uniform(dims, dtype))


def _chances(g: Importer, probability: Any) -> Tensor:
    dtype = "float64" if g.dtype == "float64" else "float32"
    return _uniform(g, g.dims, dtype) < cast(probability, dtype)


@converts("rand rand_like")
def _rand(g: Importer, model: Any) -> Tensor:
    return op.random_uniform(g.dims, g.dtype)


@converts("randn randn_like")
def _randn(g: Importer, model: Any) -> Tensor:
    return op.random_normal(g.dims, g.dtype)


@converts("uniform")
def _uniform_between(g: Importer, model: Tensor, low: float, high: float) -> Tensor:
    drawn = cast(_uniform(g, g.dims) * (high - low) + low, g.dtype)
    # Rounding may reach the end, which is left out.
    return op.where(drawn < cast(high, g.dtype), drawn, cast(low, g.dtype))


@computes("normal.Tensor_Tensor normal.Tensor_float normal.float_Tensor normal.float_float")
def _normal(g: Importer, mean: Any, deviation: Any, size: Any = None) -> Tensor:
    if isinstance(deviation, Tensor):
        deviation = g.unless(deviation, deviation < 0, "a standard deviation is negative")
    drawn = g.emit(op.random_normal(g.dims, g.working)) * cast(deviation, g.working)
    return drawn + cast(mean, g.working)


@computes("normal_functional")
def _normal_like(g: Importer, model: Tensor, mean: float, deviation: float) -> Tensor:
    return _normal(g, mean, deviation)


@computes("log_normal")
def _log_normal(g: Importer, model: Tensor, mean: float, deviation: float) -> Tensor:
    return op.exp(_normal(g, mean, deviation))


def _waits(g: Importer, dims: list[Any], rate: Tensor | float) -> Tensor:
    """Exponential draws."""
    return -op.log(1 - _uniform(g, dims)) / rate


@computes("exponential")
def _exponential(g: Importer, model: Tensor, rate: float) -> Tensor:
    return _waits(g, g.dims, rate)


@computes("geometric")
def _geometric(g: Importer, model: Tensor, probability: float) -> Tensor:
    return op.floor(_waits(g, g.dims, -math.log1p(-probability))) + 1


@computes("cauchy")
def _cauchy(g: Importer, model: Tensor, median: float, scale: float) -> Tensor:
    angles = (_uniform(g, g.dims) - 0.5) * math.pi
    return op.tan(angles) * scale + median


@converts("randint randint.low randint_like randint_like.low_dtype")
def _randint(g: Importer, *arguments: Any) -> Tensor:
    *_, low, high = 0, *(each for each in arguments if not isinstance(each, (Tensor, list)))
    if isinstance(high - low, int) and high - low > 2**53:
        raise UnsupportedError("a range of more than 2**53 integers")
    g.require(low < high, "the range of random integers is empty")
    offsets = _uniform(g, g.dims) * cast(high - low, "float64")
    return cast(cast(offsets, "int64") + cast(low, "int64"), g.dtype)


@converts("randperm")
def _randperm(g: Importer, count: Any) -> Tensor:
    return cast(op.argsort(_uniform(g, g.dims), dtype="int64"), g.dtype)


@converts("bernoulli bernoulli.p bernoulli.Tensor")
def _bernoulli(g: Importer, *arguments: Any) -> Tensor:
    probability = arguments[-1]
    if isinstance(probability, Tensor):
        is_valid = op.logical_and(probability >= 0, probability <= 1)
        message = "a probability is not between 0 and 1"
        probability = g.unless(probability, op.logical_not(is_valid), message)
    return cast(_chances(g, probability), g.dtype)


@converts("multinomial")
def _multinomial(g: Importer, weights: Tensor, count: Any, has_replacement: bool) -> Tensor:
    weights = cast(weights, "float64")
    total = op.sum(weights, [-1], keepdims=True)
    is_valid = op.logical_and(weights >= 0, op.isfinite(weights))
    message = "the weights of `multinomial` must be finite, not negative, and not all zero"
    is_valid = op.logical_and(is_valid, total > 0)
    weights = g.unless(weights, op.logical_not(is_valid), message)
    if has_replacement:
        ends = op.cumsum(weights, -1)
        drawn = _uniform(g, g.dims) * op.max(ends, [-1], keepdims=True)
        is_passed = op.expand_dims(ends, -2) <= with_trailing_axes(drawn, 1)
        return op.sum(cast(is_passed, "int64"), [-1])
    # Each entry arrives after an exponential wait, whose rate is its weight.
    waits = _waits(g, dims_of(weights), weights)
    return narrow(op.argsort(waits, dtype="int64"), rank_of(weights) - 1, 0, count)


@computes("native_dropout")
def _dropout_with_mask(
    g: Importer, x: Tensor, rate: float, is_training: Any
) -> tuple[Tensor, Tensor]:
    if not rate or is_training is False:
        return x, filled(dims_of(x), True, "bool")
    is_kept = _chances(g, 1 - rate)
    factors = cast(is_kept, g.working) * (1 / (1 - rate) if rate < 1 else 0)
    return x * factors, is_kept


@computes("dropout")
def _dropout(g: Importer, x: Tensor, rate: float, is_training: bool) -> Tensor:
    return _dropout_with_mask(g, x, rate, is_training)[0]
