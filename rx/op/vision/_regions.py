"""Pooling regions of interest. `topi` has the formulas; NumPy visits only the pixels that count."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

from rx import topi
from rx._lazy import np
from rx.core import Call, Expr, StructInfo
from rx.ir import Array, RunError, choice
from rx.op._arguments import Ints, per_axis
from rx.op._definition import Trait, make_call, operator
from rx.op._numeric import widened
from rx.op._rule import Context, Tensor
from rx.op.nn._spatial import image_layout

__all__ = ["roi_align", "roi_pool"]


def _infer(
    ctx: Context, data: Tensor, rois: Tensor, *, pooled_size: Sequence[int], layout: str
) -> StructInfo:
    data.expect("float")
    rois.expect("float")
    axes = image_layout(layout, 2)
    _, channels, *lengths = axes.read(ctx, data)
    count, columns = rois.ranked(2)
    ctx.same(columns, 5, f"the columns of {rois} and those of an image's index and a box")
    for length in lengths:
        ctx.require(length >= 1, lambda: f"{data} has no pixels to sample")
    return ctx.tensor(axes.arrange([count, channels, *pooled_size]), data.dtype)


def _regions(images: Any, rois: Array, scale: float) -> Iterator[tuple[Any, Any, Any]]:
    """Each region's image, and its first and last corner as (y, x)."""
    for index, *box in widened(rois):
        if not -1 < index < len(images):
            raise RunError(f"a region is of image {index:g}, but there are {len(images)}")
        corners = np.array(box) * scale
        yield images[int(index)], corners[1::-1], corners[:1:-1]


def _samples(start: Any, size: Any, bins: int, length: int, ratio: int) -> tuple[Any, ...]:
    """As `topi`'s, with a row for each bin."""
    dtype = start.dtype
    count = dtype.type(ratio) if ratio > 0 else np.ceil(size)
    some = np.fmax(count, 1)
    starts, step = (start + np.arange(bins, dtype=dtype) * size)[:, None], size / some
    numbers = np.arange(int(min(some, topi.most_samples(length, ratio))), dtype=dtype)
    if ratio <= 0 and count > 1:
        numbers = numbers + np.clip(np.floor((-1 - starts) / step) - 2, 0, some - len(numbers))
    places = starts + (numbers + 0.5) * step
    is_inside = (count > 0) & (places >= -1) & (places <= length)
    places = np.minimum(np.fmax(places, 0), length - 1).ravel()
    below = places.astype(np.int64)
    share = places - np.floor(places)
    return [(below, 1 - share), (np.minimum(below + 1, length - 1), share)], is_inside, some


def _align(data: Array, rois: Array, *, pooled_size: Any, layout: str, **attrs: Any) -> Any:
    axes = image_layout(layout, 2)
    images = widened(axes.unpack(data))
    out = np.empty((len(rois), images.shape[1], *pooled_size), images.dtype)
    aligned, ratios = attrs["aligned"], [attrs["sample_ratio"]] * 2
    for i, (image, first, last) in enumerate(_regions(images, rois, attrs["spatial_scale"])):
        first, last = first - aligned / 2, last - aligned / 2
        sizes = (last - first if aligned else np.maximum(last - first, 1)) / np.float32(pooled_size)
        along = map(_samples, first, sizes, pooled_size, image.shape[1:], ratios)
        (ys, in_y, rows), (xs, in_x, columns) = along
        values: Any = sum(image[:, y[:, None], x] * (a[:, None] * b) for y, a in ys for x, b in xs)
        values = values.reshape(len(image), *in_y.shape, *in_x.shape)
        values = np.where(in_y[:, :, None, None] & in_x, values, 0)
        is_max = attrs["mode"] == "max"
        out[i] = values.max((2, 4)) if is_max else (values / (rows * columns)).sum((2, 4))
    return axes.pack(out)


def _pool(data: Array, rois: Array, *, pooled_size: Any, spatial_scale: float, layout: str) -> Any:
    def spans(first: Any, last: Any, bins: int, length: int) -> list[slice]:
        first, last = (np.copysign(np.floor(abs(x) + 0.5), x) for x in (first, last))
        edges = np.arange(bins + 1, dtype=first.dtype) * (np.maximum(last - first + 1, 1) / bins)
        bounds = np.stack([np.floor(edges[:-1]), np.ceil(edges[1:])], 1) + first
        bounds[np.isnan(bounds).any(1)] = 0
        return [slice(*pair) for pair in bounds.clip(0, length).astype(np.int64)]

    axes = image_layout(layout, 2)
    images = widened(axes.unpack(data))
    out = np.zeros((len(rois), images.shape[1], *pooled_size), images.dtype)
    for region, (image, first, last) in zip(
        out, _regions(images, rois, spatial_scale), strict=True
    ):
        rows, columns = map(spans, first, last, pooled_size, image.shape[1:])
        for i, j in np.ndindex(*pooled_size):
            if (pixels := image[:, rows[i], columns[j]]).size:
                region[:, i, j] = pixels.max((1, 2))
    return axes.pack(out)


def _in_loops(name: str, *keys: str) -> Any:
    def lower(data: Any, rois: Any, **attrs: Any) -> Any:
        axes = image_layout(attrs["layout"], 2)
        settings = (attrs[key] for key in ("pooled_size", "spatial_scale", *keys))
        return axes.pack_in_loops(getattr(topi, name)(axes.unpack_in_loops(data), rois, *settings))

    return lower


_pooling = partial(operator, infer=_infer, traits=Trait.ON_BLAS | Trait.NAMES_AXES)


@_pooling(
    "relax.vision.roi_align",
    run=_align,
    lower=_in_loops("roi_align", "sample_ratio", "aligned", "mode"),
)
def roi_align(
    data: Expr,
    rois: Expr,
    pooled_size: Ints,
    spatial_scale: float,
    sample_ratio: int = -1,
    aligned: bool = False,
    layout: str = "NCHW",
    mode: str = "avg",
) -> Call:
    """For each row `(image, x1, y1, x2, y2)`, the mean or maximum of bilinear samples in each bin.

    A bin has `sample_ratio` samples along each axis, or if that is not positive, one for each pixel
    of its size. With `aligned`, a pixel's centre is at 0.5, and a region may be under a pixel wide.
    """
    return make_call(
        roi_align,
        data,
        rois,
        pooled_size=per_axis(pooled_size, "pooled_size", 2),
        spatial_scale=spatial_scale,
        sample_ratio=sample_ratio,
        aligned=aligned,
        layout=layout,
        mode=choice(mode, "mode", ("avg", "max")),
    )


@_pooling("relax.vision.roi_pool", run=_pool, lower=_in_loops("roi_pool"))
def roi_pool(
    data: Expr, rois: Expr, pooled_size: Ints, spatial_scale: float, layout: str = "NCHW"
) -> Call:
    """For each row `(image, x1, y1, x2, y2)`, the largest pixel of each bin, or 0 for none."""
    return make_call(
        roi_pool,
        data,
        rois,
        pooled_size=per_axis(pooled_size, "pooled_size", 2),
        spatial_scale=spatial_scale,
        layout=layout,
    )
