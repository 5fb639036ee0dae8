"""Convolution and pooling."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from rx import op
from rx.arith import product
from rx.core import Expr
from rx.frontend.torch._importer import Importer
from rx.frontend.torch._precision import accumulator, computes
from rx.frontend.torch._registry import converts
from rx.frontend.torch._tensors import (
    cast,
    constants,
    dims_of,
    dtype_of,
    least,
    permute,
    positions,
    rank_of,
    reshape,
    windows,
    with_trailing_axes,
)


def _per_axis(values: Any, rank: int) -> list[int]:
    listed = constants([values] if isinstance(values, int) else values, "window")
    return listed * rank if len(listed) == 1 else listed


def _batched(x: Expr, rank: int, function: Callable[[Expr], Expr]) -> Expr:
    """Apply an operator on `rank` spatial axes to an input that may lack the batch axis."""
    if rank_of(x) == rank + 2:
        return function(x)
    return op.squeeze(function(op.expand_dims(x, 0)), [0])


@converts("convolution")
def _convolution(
    g: Importer,
    x: Expr,
    weight: Expr,
    bias: Expr | None,
    stride: Any,
    padding: Any,
    dilation: Any,
    is_transposed: bool,
    output_padding: Any,
    groups: int,
) -> Expr:
    rank = rank_of(weight) - 2
    window = {"strides": stride, "padding": padding, "dilation": dilation}
    if is_transposed:
        window["output_padding"] = output_padding
    options: dict[str, Any] = {name: _per_axis(values, rank) for name, values in window.items()}
    options["out_dtype"] = None if bias is None else accumulator(g)
    convolve = getattr(op.nn, f"conv{rank}d{'_transpose' if is_transposed else ''}")
    result = _batched(x, rank, lambda batch: convolve(batch, weight, groups=groups, **options))
    if bias is None:
        return result
    return cast(op.add(result, with_trailing_axes(cast(bias, g.working), rank)), g.dtype)


@converts("conv1d conv2d conv3d")
def _plain_convolution(g: Importer, x: Expr, weight: Expr, bias: Any, *options: Any) -> Expr:
    stride, padding, dilation, groups = options
    return _convolution(g, x, weight, bias, stride, padding, dilation, False, 0, groups)


def _window(rank: int, size: Any, stride: Any, padding: Any, dilation: Any = 1) -> list[list[int]]:
    return [_per_axis(values, rank) for values in (size, stride or size, padding, dilation)]


def _elements(g: Importer, window: list[list[int]], x: Expr, fill: float) -> Expr:
    """The result's shape, with a last axis for the elements of each window."""
    rank = len(window[0])
    outer, counts = dims_of(x)[:-rank], g.dims[-rank:]
    # One more stride at the end holds the last window of `ceil_mode`.
    widths = [(pad, pad + stride) for _, stride, pad, _ in zip(*window, strict=True)]
    x = op.nn.pad(x, [(0, 0)] * len(outer) + widths, "constant", fill)
    for i, (size, stride, _, dilation) in enumerate(zip(*window, strict=True)):
        x = windows(x, len(outer) + 2 * i, counts[i], size, stride, dilation)
    spatial = range(len(outer), len(outer) + 2 * rank)
    x = permute(x, [*range(len(outer)), *spatial[::2], *spatial[1::2]])
    return g.emit(reshape(x, [*outer, *counts, math.prod(window[0])]))


def _positions_of_maxima(g: Importer, x: Expr, window: list[list[int]]) -> Expr:
    """For each window, where its maximum lies among the flattened spatial axes."""
    lengths = dims_of(x)[-len(window[0]) :]
    # The padding must never win, not even among the least values. Of several NaNs, the last does.
    values = _elements(g, window, x, least(dtype_of(x)))
    places = _elements(g, window, reshape(positions(product(lengths)), lengths), -1)
    beyond = cast(product(lengths), "int64")
    is_best = op.equal(values, op.max(values, [-1], keepdims=True))
    first = op.min(
        op.where(op.logical_and(is_best, op.greater_equal(places, 0)), places, beyond), [-1]
    )
    if not dtype_of(x).is_float:
        return first
    last_nan = g.emit(op.max(op.where(op.isnan(values), places, -1), [-1]))
    return op.where(op.greater_equal(last_nan, 0), last_nan, first)


def _maxima_of_unequal_windows(x: Expr, axis: int, length: Any, count: Any) -> Expr:
    """Each window repeats its last element, up to a size that none exceeds."""
    if count == 1:
        return op.max(x, [axis], keepdims=True)
    first, last = (
        with_trailing_axes(op.floor_divide(positions(count, length, at), cast(count, "int64")), 1)
        for at in (0, length - 1)
    )
    places = op.minimum(op.add(first, positions(length // count + 2)), last)
    return op.max(op.take(x, places, axis), [axis])


def _register_pools(rank: int) -> None:
    max_pool, avg_pool, adaptive_avg_pool = (
        getattr(op.nn, f"{kind}_pool{rank}d") for kind in ("max", "avg", "adaptive_avg")
    )

    @converts(f"max_pool{rank}d")
    def maximum(g: Importer, x: Expr, *options: Any) -> Expr:
        *window, ceil_mode = options
        return _batched(x, rank, lambda batch: max_pool(batch, *_window(rank, *window), ceil_mode))

    @converts(f"max_pool{rank}d_with_indices")
    def maximum_with_indices(g: Importer, x: Expr, *options: Any) -> tuple[Expr, ...]:
        if not g.is_used(1):
            return (maximum(g, x, *options),)
        return maximum(g, x, *options), _positions_of_maxima(g, x, _window(rank, *options[:-1]))

    @converts(f"adaptive_max_pool{rank}d")
    def adaptive_maximum(g: Importer, x: Expr, counts: list[int]) -> tuple[Expr, ...]:
        pairs = list(zip(dims_of(x)[-rank:], g.dims[-rank:], strict=True))
        if not all(isinstance(length, int) and length % count == 0 for length, count in pairs):
            for axis, (length, count) in enumerate(pairs, -rank):
                x = _maxima_of_unequal_windows(x, axis, length, count)
            return (x,)
        size = [length // count for length, count in pairs]
        return maximum_with_indices(g, x, size, size, 0, 1, False)

    @computes(f"avg_pool{rank}d")
    def average(
        g: Importer,
        x: Expr,
        size: Any,
        stride: Any,
        padding: Any,
        ceil_mode: bool,
        include_pad: bool,
        divisor: int | None = None,
    ) -> Expr:
        window = sizes, strides, pads, dilation = _window(rank, size, stride, padding)
        if divisor is None and g.dtype.is_float:
            return _batched(x, rank, lambda batch: avg_pool(batch, *window, ceil_mode, include_pad))
        total, lengths = op.sum(_elements(g, window, x, 0), [-1]), dims_of(x)[-rank:]
        if divisor is not None:
            return op.divide(total, divisor)
        if include_pad:
            lengths = [length + 2 * pad for length, pad in zip(lengths, pads, strict=True)]
            window = [sizes, strides, [0] * rank, dilation]
        return op.divide(total, op.sum(_elements(g, window, op.ones(lengths, g.dtype), 0), [-1]))

    @converts(f"adaptive_avg_pool{rank}d _adaptive_avg_pool{rank}d")
    def adaptive_average(g: Importer, x: Expr, size: Any) -> Expr:
        counts = constants(g.dims[-rank:], "output size")
        return _batched(x, rank, lambda batch: adaptive_avg_pool(batch, counts))


for _rank in (1, 2, 3):
    _register_pools(_rank)
