"""Convolution, pooling and resampling."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from rx import op
from rx.arith import product
from rx.core import Expr
from rx.frontend.torch._importer import Importer
from rx.frontend.torch._registry import FxNode, arguments_of, converts
from rx.frontend.torch._tensors import (
    cast,
    constants,
    dims_of,
    dtype_of,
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
    options = {name: _per_axis(values, rank) for name, values in window.items()}
    convolve = getattr(op.nn, f"conv{rank}d{'_transpose' if is_transposed else ''}")
    result = _batched(x, rank, lambda batch: convolve(batch, weight, groups=groups, **options))
    return result if bias is None else op.add(result, with_trailing_axes(bias, rank))


@converts("conv1d conv2d conv3d")
def _plain_convolution(g: Importer, x: Expr, weight: Expr, bias: Any, *options: Any) -> Expr:
    stride, padding, dilation, groups = options
    return _convolution(g, x, weight, bias, stride, padding, dilation, False, 0, groups)


def _window(rank: int, size: Any, stride: Any, padding: Any, dilation: Any = 1) -> list[list[int]]:
    return [_per_axis(values, rank) for values in (size, stride or size, padding, dilation)]


def _positions_of_maxima(g: Importer, x: Expr, window: list[list[int]]) -> Expr:
    """For each window, where its maximum lies among the flattened spatial axes."""
    rank = len(window[0])
    lengths, counts = dims_of(x)[-rank:], g.dims[-rank:]

    def elements(tensor: Expr, fill: float) -> Expr:
        outer = dims_of(tensor)[:-rank]
        # One more stride at the end holds the last window of `ceil_mode`.
        widths = [(pad, pad + stride) for _, stride, pad, _ in zip(*window, strict=True)]
        tensor = op.nn.pad(tensor, [(0, 0)] * len(outer) + widths, "constant", fill)
        for i, (size, stride, _, dilation) in enumerate(zip(*window, strict=True)):
            tensor = windows(tensor, len(outer) + 2 * i, counts[i], size, stride, dilation)
        spatial = range(len(outer), len(outer) + 2 * rank)
        tensor = permute(tensor, [*range(len(outer)), *spatial[::2], *spatial[1::2]])
        return reshape(tensor, [*outer, *counts, math.prod(window[0])])

    if not dtype_of(x).is_float:
        x = op.astype(x, "float64")
    best = op.argmax(elements(x, -math.inf), -1, keepdims=True)
    places = elements(reshape(positions(product(lengths)), lengths), 0)
    candidates = op.broadcast_to(places, [*g.dims, math.prod(window[0])])
    return op.squeeze(op.gather_elements(candidates, best, -1), [-1])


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
    def maximum_with_indices(g: Importer, x: Expr, *options: Any) -> tuple[Expr, Expr]:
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

    @converts(f"avg_pool{rank}d")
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
        sizes, strides, pads, dilation = _window(rank, size, stride, padding)

        def pool(tensor: Expr, pads: list[int], *modes: bool) -> Expr:
            return _batched(
                tensor, rank, lambda batch: avg_pool(batch, sizes, strides, pads, dilation, *modes)
            )

        if divisor is None:
            return pool(x, pads, ceil_mode, include_pad)
        # With the padding written out, every window is whole and has the same count.
        axes = zip(dims_of(x)[-rank:], g.dims[-rank:], sizes, strides, pads, strict=True)
        after = [(count - 1) * step + span - pad - n for n, count, span, step, pad in axes]
        widths = zip(pads, constants(after, "sizes with a divisor"), strict=True)
        padded = op.nn.pad(x, [(0, 0)] * (rank_of(x) - rank) + list(widths))
        return op.multiply(pool(padded, [0] * rank), math.prod(sizes) / divisor)

    @converts(f"adaptive_avg_pool{rank}d _adaptive_avg_pool{rank}d")
    def adaptive_average(g: Importer, x: Expr, size: Any) -> Expr:
        counts = constants(g.dims[-rank:], "output size")
        return _batched(x, rank, lambda batch: adaptive_avg_pool(batch, counts))


for _rank in (1, 2, 3):
    _register_pools(_rank)


def _has_whole_scales(node: FxNode) -> bool:
    """rx samples by the ratio of the sizes, which a fractional scale may not equal."""
    return all(scale % 1 == 0 for scale in arguments_of(node)[0][-1] or ())


@converts("upsample_nearest2d.vec", only_if=_has_whole_scales)
def _upsample_nearest(g: Importer, x: Expr, size: Any, scales: Any) -> Expr:
    return op.image.resize2d(x, g.dims[2:], None, "NCHW", "nearest_neighbor", "asymmetric", "floor")


def _register_interpolation(name: str, method: str) -> None:
    @converts(f"upsample_{name}2d.vec", only_if=_has_whole_scales)
    def convert(g: Importer, x: Expr, size: Any, align_corners: bool, scales: Any) -> Expr:
        mode = "align_corners" if align_corners else "half_pixel"
        return op.image.resize2d(x, g.dims[2:], None, "NCHW", method, mode)


_register_interpolation("bilinear", "linear")
_register_interpolation("bicubic", "cubic")


def _triangle(distance: Expr) -> Expr:
    return op.nn.relu(op.subtract(1, distance))


def _cubic(d: Any) -> Expr:
    """Keys' kernel, with the parameter -0.5."""
    near, far = (1.5 * d - 2.5) * d * d + 1, -0.5 * (((d - 5) * d + 8) * d - 4)
    return op.where(op.less(d, 1), near, op.where(op.less(d, 2), far, 0))


def _register_antialiasing(name: str, kernel: Callable[[Expr], Expr]) -> None:
    @converts(f"_upsample_{name}2d_aa")
    def convert(g: Importer, x: Expr, size: Any, align_corners: bool, *scales: Any) -> Expr:
        """Resample each axis by a matrix, whose kernel widens as the image shrinks."""
        for length, count, scale in zip(dims_of(x)[2:], g.dims[2:], scales, strict=True):
            ratio: Any = length, count
            if align_corners:
                ratio = (length - 1, count - 1) if count != 1 else (0, 1)
            elif scale:
                ratio = 1, scale
            step = g.emit(op.divide(*(cast(term, "float64") for term in ratio)))
            pixels, centres = (op.add(cast(positions(n), "float64"), 0.5) for n in (length, count))
            offsets = op.subtract(with_trailing_axes(pixels, 1), op.multiply(centres, step))
            weights = g.emit(kernel(g.emit(op.abs(op.divide(offsets, op.maximum(step, 1))))))
            weights = op.divide(weights, op.sum(weights, [0]))
            x = op.matmul(permute(x, [0, 1, 3, 2]), cast(weights, g.dtype))
        return x

    @converts(f"_upsample_{name}2d_aa.vec")
    def convert_listed(g: Importer, x: Expr, size: Any, align_corners: bool, scales: Any) -> Expr:
        return convert(g, x, size, align_corners, *scales or (None, None))


_register_antialiasing("bilinear", _triangle)
_register_antialiasing("bicubic", _cubic)


@converts("grid_sampler_2d grid_sampler_3d")
def _grid_sample(
    g: Importer, x: Expr, grid: Expr, method: int, padding: int, align_corners: bool
) -> Expr:
    return op.image.grid_sample(
        x,
        grid,
        ("bilinear", "nearest", "bicubic")[method],
        "NCHW" if rank_of(x) == 4 else "NCDHW",
        ("zeros", "border", "reflection")[padding],
        align_corners,
    )
