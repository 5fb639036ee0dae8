"""Operators on images: convolution, pooling, resizing and sampling."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from rx import op
from rx._lazy import np
from rx.frontend._tensors import (
    Sweep,
    Tensor,
    cast,
    cubic_weights,
    dims_of,
    dtype_of,
    linear_weights,
    places_of_maxima,
    positions,
    rank_of,
    resampled,
    window_elements,
    window_places,
    with_trailing_axes,
)
from rx.frontend.torch._importer import Importer, accumulator, computes
from rx.frontend.torch._registry import converts
from rx.frontend.torch._sizes import constants
from rx.ir import DataType

_SMALL_IMAGE = 128  # The sum of the result's height and width.

Taps = tuple[Tensor, Tensor]  # The places that each result along an axis reads, and their weights.


def _per_axis(values: Any, rank: int) -> list[int]:
    listed = constants([values] if isinstance(values, int) else values, "window")
    return listed * rank if len(listed) == 1 else listed


def _batched(x: Tensor, rank: int, function: Callable[[Tensor], Tensor]) -> Tensor:
    """Apply an operator on `rank` spatial axes to an input that may lack the batch axis."""
    if rank_of(x) == rank + 2:
        return function(x)
    return op.squeeze(function(op.expand_dims(x, 0)), [0])


@converts("convolution")
def _convolution(
    g: Importer,
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Any,
    padding: Any,
    dilation: Any,
    is_transposed: bool,
    output_padding: Any,
    groups: int,
) -> Tensor:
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
    return cast(result + with_trailing_axes(cast(bias, g.working), rank), g.dtype)


@converts("conv1d conv2d conv3d")
def _plain_convolution(g: Importer, x: Tensor, weight: Tensor, bias: Any, *options: Any) -> Tensor:
    stride, padding, dilation, groups = options
    return _convolution(g, x, weight, bias, stride, padding, dilation, False, 0, groups)


def _window(rank: int, size: Any, stride: Any, padding: Any, dilation: Any = 1) -> list[list[int]]:
    return [_per_axis(values, rank) for values in (size, stride or size, padding, dilation)]


def _sweeps(g: Importer, x: Tensor, window: list[list[int]]) -> list[Sweep]:
    rank = len(window[0])
    return list(map(Sweep, dims_of(x)[-rank:], g.dims[-rank:], *window))


def _maxima_of_unequal_windows(x: Tensor, axis: int, length: Any, count: Any) -> Tensor:
    """Each window repeats its last element, up to a size that none exceeds."""
    if count == 1:
        return op.max(x, [axis], keepdims=True)
    first, last = (
        with_trailing_axes(op.floor_divide(positions(count, length, at), cast(count, "int64")), 1)
        for at in (0, length - 1)
    )
    places = op.minimum(first + positions(length // count + 2), last)
    return op.max(op.take(x, places, axis), [axis])


def _register_pools(rank: int) -> None:
    max_pool, avg_pool, adaptive_avg_pool = (
        getattr(op.nn, f"{kind}_pool{rank}d") for kind in ("max", "avg", "adaptive_avg")
    )

    @converts(f"max_pool{rank}d")
    def maximum(g: Importer, x: Tensor, *options: Any) -> Tensor:
        *window, ceil_mode = options
        return _batched(x, rank, lambda batch: max_pool(batch, *_window(rank, *window), ceil_mode))

    @converts(f"max_pool{rank}d_with_indices")
    def maximum_with_indices(g: Importer, x: Tensor, *options: Any) -> tuple[Tensor, ...]:
        if not g.is_used(1):
            return (maximum(g, x, *options),)
        sweeps = _sweeps(g, x, _window(rank, *options[:-1]))
        return maximum(g, x, *options), places_of_maxima(x, sweeps)

    @converts(f"adaptive_max_pool{rank}d")
    def adaptive_maximum(g: Importer, x: Tensor, counts: list[int]) -> tuple[Tensor, ...]:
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
        x: Tensor,
        size: Any,
        stride: Any,
        padding: Any,
        ceil_mode: bool,
        include_pad: bool,
        divisor: int | None = None,
    ) -> Tensor:
        window = _window(rank, size, stride, padding)
        if divisor is None and g.dtype.is_float:
            return _batched(x, rank, lambda batch: avg_pool(batch, *window, ceil_mode, include_pad))
        sweeps = _sweeps(g, x, window)
        total = op.sum(window_elements(x, window_places(sweeps), 0), [-1])
        if divisor is not None:
            return op.divide(total, divisor)
        if include_pad:
            sweeps = [s._replace(length=s.length + 2 * s.before, before=0) for s in sweeps]
        ones = op.ones([sweep.length for sweep in sweeps], g.dtype)
        return op.divide(total, op.sum(window_elements(ones, window_places(sweeps), 0), [-1]))

    @converts(f"adaptive_avg_pool{rank}d _adaptive_avg_pool{rank}d")
    def adaptive_average(g: Importer, x: Tensor, size: Any) -> Tensor:
        counts = constants(g.dims[-rank:], "output size")
        return _batched(x, rank, lambda batch: adaptive_avg_pool(batch, counts))


for _rank in (1, 2, 3):
    _register_pools(_rank)


# Which pixels a resize reads is part of its result, so places are computed as PyTorch computes
# them: in the working dtype, and from the given scale rather than from the sizes.


@dataclass(frozen=True)
class _Axis:
    index: int
    length: Any
    count: Any
    scale: float | None
    align_corners: bool

    def step(self, dtype: str) -> Tensor:
        """The distance in the source between neighbours in the result."""
        if self.align_corners:
            gaps = cast(self.count - 1, dtype)
            return op.where(gaps > 0, cast(self.length - 1, dtype) / gaps, 0)
        if self.scale:
            return cast(1 / self.scale, dtype)
        return cast(self.length, dtype) / cast(self.count, dtype)

    def numbers(self, dtype: str) -> Tensor:
        return cast(positions(self.count), dtype)

    def clamped(self, places: Tensor) -> Tensor:
        return op.minimum(op.maximum(cast(places, "int64"), 0), cast(self.length - 1, "int64"))

    @property
    def follows_sizes(self) -> bool:
        """Whether the step is the ratio of the sizes, which is what `resize2d` takes."""
        return self.align_corners or not self.scale or self.scale % 1 == 0


def _axes(g: Importer, x: Tensor, scales: Any, align_corners: bool = False) -> list[_Axis]:
    """`scales` are the last arguments: a list in the `vec` overloads, or one for each axis."""
    rank = rank_of(x) - 2
    scales = (scales[0] or [None] * rank) if g.node.target._overloadname == "vec" else scales
    triples = zip(dims_of(x)[2:], g.dims[2:], scales, strict=True)
    return [_Axis(index, *triple, align_corners) for index, triple in enumerate(triples, 2)]


def _overloads(*names: str) -> str:
    return " ".join(f"{name} {name}.vec" for name in names)


def _rounds_as_exact(axis: _Axis, dtype: DataType) -> bool:
    """Whether the pixels are those of exact arithmetic, which `resize2d` stands for."""
    if not isinstance(axis.length, int) or not isinstance(axis.count, int):
        return axis.follows_sizes and any(axis.count == axis.length * 2**n for n in range(8))
    numbers = np.arange(axis.count)
    step = np.float32(1 / axis.scale if axis.scale else axis.length / axis.count)
    is_exact = np.floor(numbers.astype("float32") * step) == numbers * axis.length // axis.count
    return dtype != "float64" and axis.count < 10**5 and bool(is_exact.all())


def _nearest(offset: float, g: Importer, x: Tensor, size: Any, *scales: Any) -> Tensor:
    axes = _axes(g, x, scales)
    if len(axes) == 2 and not offset and all(_rounds_as_exact(axis, g.dtype) for axis in axes):
        modes = "nearest_neighbor", "asymmetric", "floor"
        return op.image.resize2d(x, g.dims[2:], None, "NCHW", *modes)

    def places(axis: _Axis, dtype: str) -> Tensor:
        return cast((axis.numbers(dtype) + offset) * axis.step(dtype), "float32")

    for axis in axes:
        picked = places(axis, "float64" if g.dtype == "float64" else "float32")
        if len(axes) == 2 and (g.dtype == "float64" or not axis.follows_sizes):
            # Small images have a kernel of their own, which knows only float32, and ignores the
            # scale of an axis that keeps its size or doubles.
            small = places(axis, "float32")
            if not offset:
                length, count = cast(axis.length, "int64"), cast(axis.count, "int64")
                is_simple = op.logical_or(op.equal(count, length), op.equal(count, length * 2))
                small = op.where(is_simple, places(replace(axis, scale=None), "float32"), small)
            is_small = cast(sum(g.dims[2:]), "int64") <= _SMALL_IMAGE
            picked = op.where(is_small, small, picked)
        x = op.take(x, axis.clamped(picked), axis.index)
    return x


for _rank in (1, 2, 3):
    converts(_overloads(f"upsample_nearest{_rank}d"))(partial(_nearest, 0))
    converts(_overloads(f"_upsample_nearest_exact{_rank}d"))(partial(_nearest, 0.5))


def _taps(axis: _Axis, dtype: str, radius: int) -> Taps:
    """The `2 * radius` pixels around each place. The border repeats."""
    numbers, step = axis.numbers(dtype), axis.step(dtype)
    place: Tensor = numbers * step if axis.align_corners else (numbers + 0.5) * step - 0.5
    if radius == 1:  # Here PyTorch copies an axis that keeps its size, whatever the scale.
        is_same = op.equal(cast(axis.length, "int64"), cast(axis.count, "int64"))
        place = op.where(is_same, numbers, op.maximum(place, 0))
    place = with_trailing_axes(place, 1)
    pixels = op.floor(place) + cast(positions(2 * radius, start=1 - radius), dtype)
    kernel = linear_weights if radius == 1 else partial(cubic_weights, -0.75)
    return axis.clamped(pixels), kernel(op.abs(pixels - place))


def _smoothing_taps(axis: _Axis, dtype: str, radius: int) -> Taps:
    """With antialiasing, the kernel widens as the image shrinks, and ends at the border."""
    step = axis.step(dtype)
    width = op.maximum(step, 1)
    centre = with_trailing_axes((axis.numbers(dtype) + 0.5) * step, 1)
    first = axis.clamped(centre - width * radius + 0.5)
    last = axis.clamped(centre + width * radius - 0.5)
    most_step = 2 * axis.length // axis.count if axis.align_corners else axis.length // axis.count
    most_step = int(1 / axis.scale) if axis.scale and not axis.align_corners else most_step
    pixels = first + positions(2 * radius * (most_step + 1) + 1)
    kernel = linear_weights if radius == 1 else partial(cubic_weights, -0.5)
    is_inside = pixels <= last
    weights = op.where(is_inside, kernel(op.abs((cast(pixels, dtype) - centre + 0.5) / width)), 0)
    # The taps past a window's end read the padding, since no weight would cancel an infinity.
    places = op.where(is_inside, pixels, cast(axis.length, "int64"))
    return places, weights / op.sum(weights, [1], keepdims=True)


def _resampled_bytes(x: Tensor, axis: int, places: Tensor, weights: Tensor) -> Tensor:
    """PyTorch gives these weights 16 bits, and rounds and saturates after each axis."""
    # At the border, taps that read the same pixel add up before they are rounded.
    is_same = op.equal(op.expand_dims(places, 1), op.expand_dims(places, 2))
    sums = op.sum(op.where(is_same, op.expand_dims(weights, 1), 0), [2])
    is_first = op.equal(op.argmax(cast(is_same, "int8"), 2), positions(dims_of(places)[1]))
    merged = op.where(is_first, sums, 0)
    units = op.power(2, cast(positions(22, start=1), "float64"))
    unit = op.max(op.where(op.max(merged) * units + 0.5 < 2**15, units, 1))
    whole = op.trunc(merged * unit + op.sign(merged) * 0.5)
    total = resampled(cast(x, "float64"), axis, places, whole)
    return cast(op.clip(op.floor(total / unit + 0.5), 0.0, 255.0), dtype_of(x))


def _interpolated(
    radius: int, is_smooth: bool, g: Importer, x: Tensor, size: Any, align: bool, *scales: Any
) -> Tensor:
    axes, is_float = _axes(g, x, scales, align), g.dtype.is_float
    if is_float and len(axes) == 2 and not is_smooth and all(a.follows_sizes for a in axes):
        method = "linear" if radius == 1 else "cubic"
        mode = "align_corners" if align else "half_pixel"
        return op.image.resize2d(x, g.dims[2:], None, "NCHW", method, mode)
    dtype = g.working if is_float else "float64"
    for axis in reversed(axes):
        if axis.length != axis.count or (is_float and radius == 2 and not is_smooth):
            taps = (_smoothing_taps if is_smooth else _taps)(axis, dtype, radius)
            if is_smooth:
                x = op.nn.pad(x, [(0, int(index == axis.index)) for index in range(rank_of(x))])
            x = (resampled if is_float else _resampled_bytes)(x, axis.index, *taps)
    return x


_LINEAR = "upsample_linear1d", "upsample_bilinear2d", "upsample_trilinear3d"
computes(_overloads(*_LINEAR))(partial(_interpolated, 1, False))
computes(_overloads("upsample_bicubic2d"))(partial(_interpolated, 2, False))
computes(_overloads("_upsample_bilinear2d_aa"))(partial(_interpolated, 1, True))
computes(_overloads("_upsample_bicubic2d_aa"))(partial(_interpolated, 2, True))


@converts("grid_sampler_2d grid_sampler_3d")
def _grid_sample(
    g: Importer, x: Tensor, grid: Tensor, method: int, padding: int, align_corners: bool
) -> Tensor:
    return op.image.grid_sample(
        x,
        grid,
        ("bilinear", "nearest", "bicubic")[method],
        "NCHW" if rank_of(x) == 4 else "NCDHW",
        ("zeros", "border", "reflection")[padding],
        align_corners,
    )
