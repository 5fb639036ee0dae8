"""Random operators. They draw from PyTorch's distributions, with the stream that `rx.seed` sets."""

from __future__ import annotations

import math
from typing import Any

from rx import op
from rx.core import Expr
from rx.frontend.torch._importer import Importer
from rx.frontend.torch._layout import narrow
from rx.frontend.torch._precision import computes
from rx.frontend.torch._registry import converts
from rx.frontend.torch._tensors import cast, dims_of, filled, rank_of, with_trailing_axes
from rx.ir import UnsupportedError


def _uniform(g: Importer, dims: list[Any], dtype: str = "float64") -> Expr:
    """Bound at once, so that it is drawn once however often it is read."""
    return g.emit(op.random_uniform(dims, dtype))


def _chances(g: Importer, probability: Any) -> Expr:
    dtype = "float64" if g.dtype == "float64" else "float32"
    return g.emit(op.less(_uniform(g, g.dims, dtype), cast(probability, dtype)))


@converts("rand rand_like")
def _rand(g: Importer, model: Any) -> Expr:
    return op.random_uniform(g.dims, g.dtype)


@converts("randn randn_like")
def _randn(g: Importer, model: Any) -> Expr:
    return op.random_normal(g.dims, g.dtype)


@converts("uniform")
def _uniform_between(g: Importer, model: Expr, low: float, high: float) -> Expr:
    drawn = g.emit(cast(op.add(op.multiply(_uniform(g, g.dims), high - low), low), g.dtype))
    # Rounding may reach the end, which is left out.
    return op.where(op.less(drawn, cast(high, g.dtype)), drawn, cast(low, g.dtype))


@computes("normal.Tensor_Tensor normal.Tensor_float normal.float_Tensor normal.float_float")
def _normal(g: Importer, mean: Any, deviation: Any, size: Any = None) -> Expr:
    if isinstance(deviation, Expr):
        deviation = g.unless(deviation, op.less(deviation, 0), "a standard deviation is negative")
    drawn = op.multiply(g.emit(op.random_normal(g.dims, g.working)), cast(deviation, g.working))
    return op.add(drawn, cast(mean, g.working))


@computes("normal_functional")
def _normal_like(g: Importer, model: Expr, mean: float, deviation: float) -> Expr:
    return _normal(g, mean, deviation)


@computes("log_normal")
def _log_normal(g: Importer, model: Expr, mean: float, deviation: float) -> Expr:
    return op.exp(_normal(g, mean, deviation))


def _waits(g: Importer, dims: list[Any], rate: Any) -> Expr:
    """Exponential draws."""
    return op.divide(op.negative(op.log(op.subtract(1, _uniform(g, dims)))), rate)


@computes("exponential")
def _exponential(g: Importer, model: Expr, rate: float) -> Expr:
    return _waits(g, g.dims, rate)


@computes("geometric")
def _geometric(g: Importer, model: Expr, probability: float) -> Expr:
    return op.add(op.floor(_waits(g, g.dims, -math.log1p(-probability))), 1)


@computes("cauchy")
def _cauchy(g: Importer, model: Expr, median: float, scale: float) -> Expr:
    angles = op.multiply(op.subtract(_uniform(g, g.dims), 0.5), math.pi)
    return op.add(op.multiply(op.tan(angles), scale), median)


@converts("randint randint.low randint_like randint_like.low_dtype")
def _randint(g: Importer, *arguments: Any) -> Expr:
    *_, low, high = 0, *(each for each in arguments if not isinstance(each, (Expr, list)))
    if isinstance(high - low, int) and high - low > 2**53:
        raise UnsupportedError("a range of more than 2**53 integers")
    g.require(low < high, "the range of random integers is empty")
    offsets = op.multiply(_uniform(g, g.dims), cast(high - low, "float64"))
    return cast(op.add(cast(offsets, "int64"), cast(low, "int64")), g.dtype)


@converts("randperm")
def _randperm(g: Importer, count: Any) -> Expr:
    return cast(op.argsort(_uniform(g, g.dims), dtype="int64"), g.dtype)


@converts("bernoulli bernoulli.p bernoulli.Tensor")
def _bernoulli(g: Importer, *arguments: Any) -> Expr:
    probability = arguments[-1]
    if isinstance(probability, Expr):
        is_valid = op.logical_and(op.greater_equal(probability, 0), op.less_equal(probability, 1))
        message = "a probability is not between 0 and 1"
        probability = g.unless(probability, op.logical_not(is_valid), message)
    return cast(_chances(g, probability), g.dtype)


@converts("multinomial")
def _multinomial(g: Importer, weights: Expr, count: Any, has_replacement: bool) -> Expr:
    weights = g.emit(cast(weights, "float64"))
    total = g.emit(op.sum(weights, [-1], keepdims=True))
    is_valid = op.logical_and(op.greater_equal(weights, 0), op.isfinite(weights))
    message = "the weights of `multinomial` must be finite, not negative, and not all zero"
    is_valid = op.logical_and(is_valid, op.greater(total, 0))
    weights = g.unless(weights, op.logical_not(is_valid), message)
    if has_replacement:
        ends = g.emit(op.cumsum(weights, -1))
        drawn = op.multiply(_uniform(g, g.dims), op.max(ends, [-1], keepdims=True))
        is_passed = op.less_equal(op.expand_dims(ends, -2), with_trailing_axes(drawn, 1))
        return op.sum(cast(is_passed, "int64"), [-1])
    # Each entry arrives after an exponential wait, whose rate is its weight.
    waits = _waits(g, dims_of(weights), weights)
    return narrow(op.argsort(waits, dtype="int64"), rank_of(weights) - 1, 0, count)


@computes("native_dropout")
def _dropout_with_mask(g: Importer, x: Expr, rate: float, is_training: Any) -> tuple[Expr, Expr]:
    if not rate or is_training is False:
        return x, filled(dims_of(x), True, "bool")
    is_kept = _chances(g, 1 - rate)
    factors = op.multiply(cast(is_kept, g.working), 1 / (1 - rate) if rate < 1 else 0)
    return op.multiply(x, factors), is_kept


@computes("dropout")
def _dropout(g: Importer, x: Expr, rate: float, is_training: bool) -> Expr:
    return _dropout_with_mask(g, x, rate, is_training)[0]
