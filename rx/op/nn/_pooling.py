"""Maximum, average and adaptive average pooling in one, two and three dimensions."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from math import prod
from typing import Any

from rx import topi
from rx._lazy import np
from rx.arith import ceil_div
from rx.core import Call, Expr, StructInfo
from rx.ir import Array, dtype_of
from rx.op._arguments import Ints, per_axis, per_side
from rx.op._definition import Maker, Trait, make_call, operator
from rx.op._numeric import average, widened
from rx.op._rule import Context, Tensor
from rx.op.nn._spatial import (
    Layout,
    Slide,
    image_layout,
    infer_counts,
    lower_spatial,
    padded,
    slides,
    taps,
)

__all__ = [
    "adaptive_avg_pool1d",
    "adaptive_avg_pool2d",
    "adaptive_avg_pool3d",
    "avg_pool1d",
    "avg_pool2d",
    "avg_pool3d",
    "max_pool1d",
    "max_pool2d",
    "max_pool3d",
]


def _geometry(attrs: dict[str, Any]) -> tuple[list[Slide], Layout, Layout]:
    """A call's window, and the layouts of its data and its result."""
    window = slides(attrs["pool_size"], attrs["strides"], attrs["dilation"], attrs["padding"])
    source, target = (image_layout(attrs[key], len(window)) for key in ("layout", "out_layout"))
    return window, source, target


def _infer_pool(ctx: Context, data: Tensor, **attrs: Any) -> StructInfo:
    window, source, target = _geometry(attrs)
    batch, channels, *lengths = source.read(ctx, data)
    counts = infer_counts(ctx, data, lengths, window, attrs["ceil_mode"])
    return ctx.tensor(target.arrange([batch, channels, *counts]), data.dtype)


def _fold(x: Any, window: Sequence[Slide], ceil_mode: bool, combine: Any, neutral: Any) -> Any:
    """Combine each window's elements. An axis at a time takes k + k steps rather than k * k."""
    still = Slide(size=1, stride=1, dilation=1, before=0, after=0)
    for axis, slide in enumerate(window, -len(window)):
        along = [slide] + [still] * (-axis - 1)
        counts = [slide.count(x.shape[axis], ceil_mode), *x.shape[x.ndim + axis + 1 :]]
        source = padded(x, along, counts, neutral)
        first, *others = taps(along, counts)
        x = source[first].copy()
        for tap in others:
            combine(x, source[tap], out=x)
    return x


def _max_pool(data: Array, **attrs: Any) -> Any:
    window, source, target = _geometry(attrs)
    lowest, _ = topi.extremes(dtype_of(data))
    x = widened(source.unpack(data))
    out = _fold(x, window, attrs["ceil_mode"], np.maximum, lowest)
    return target.pack(out)


def _avg_pool(data: Array, **attrs: Any) -> Any:
    window, source, target = _geometry(attrs)
    x = source.unpack(data)
    sizes = np.ones((), np.int64)
    for slide, length in zip(window, x.shape[2:], strict=True):
        starts = np.arange(slide.count(length, attrs["ceil_mode"])) * slide.stride - slide.before
        places = starts[:, None] + np.arange(slide.size) * slide.dilation
        if attrs["count_include_pad"]:
            is_counted = places < length + slide.after
        else:
            is_counted = (places >= 0) & (places < length)
        sizes = sizes[..., None] * is_counted.sum(axis=1)
    out = average(
        lambda x: _fold(x, window, attrs["ceil_mode"], np.add, 0), x, np.maximum(sizes, 1)
    )
    return target.pack(out)


def _lower_pool(kind: str, data: Any, **attrs: Any) -> Any:
    window, source, target = _geometry(attrs)
    steps = [attrs[key] for key in ("pool_size", "strides", "dilation", "padding")]

    def stage(tensor: Any, layout: str) -> Any:
        pool = getattr(topi.nn, f"pool{len(window)}d")
        return pool(tensor, *steps, kind, attrs["ceil_mode"], layout, attrs["count_include_pad"])

    return lower_spatial(data, source, target, stage)


def _make(
    function: Callable[..., Call],
    rank: int,
    data: Expr,
    window: tuple[Ints, Ints, Ints, Ints],
    ceil_mode: bool,
    count_include_pad: bool,
    layout: str,
    out_layout: str | None,
) -> Call:
    pool_size, strides, padding, dilation = window
    return make_call(
        function,
        data,
        pool_size=per_axis(pool_size, "pool_size", rank),
        strides=per_axis(strides, "strides", rank),
        dilation=per_axis(dilation, "dilation", rank),
        padding=per_side(padding, rank),
        ceil_mode=ceil_mode,
        count_include_pad=count_include_pad,
        layout=layout,
        out_layout=out_layout or layout,
    )


_pooling = partial(operator, infer=_infer_pool, traits=Trait.NAMES_AXES)
_maximum = partial(_pooling, run=_max_pool, lower=partial(_lower_pool, "max"))
_mean = partial(
    _pooling,
    run=_avg_pool,
    lower=partial(_lower_pool, "avg"),
    traits=Trait.ACCUMULATES | Trait.NAMES_AXES,
)


@_maximum("relax.nn.max_pool1d")
def max_pool1d(
    data: Expr,
    pool_size: Ints = (1,),
    strides: Ints = (1,),
    padding: Ints = (0, 0),
    dilation: Ints = (1,),
    ceil_mode: bool = False,
    count_include_pad: bool = False,
    layout: str = "NCW",
    out_layout: str | None = None,
) -> Call:
    """The largest element of each window, in one dimension."""
    window = pool_size, strides, padding, dilation
    return _make(max_pool1d, 1, data, window, ceil_mode, count_include_pad, layout, out_layout)


@_maximum("relax.nn.max_pool2d")
def max_pool2d(
    data: Expr,
    pool_size: Ints = (1, 1),
    strides: Ints = (1, 1),
    padding: Ints = (0, 0),
    dilation: Ints = (1, 1),
    ceil_mode: bool = False,
    count_include_pad: bool = False,
    layout: str = "NCHW",
    out_layout: str | None = None,
) -> Call:
    """The largest element of each window, in two dimensions."""
    window = pool_size, strides, padding, dilation
    return _make(max_pool2d, 2, data, window, ceil_mode, count_include_pad, layout, out_layout)


@_maximum("relax.nn.max_pool3d")
def max_pool3d(
    data: Expr,
    pool_size: Ints = (1, 1, 1),
    strides: Ints = (1, 1, 1),
    padding: Ints = (0, 0, 0),
    dilation: Ints = (1, 1, 1),
    ceil_mode: bool = False,
    count_include_pad: bool = False,
    layout: str = "NCDHW",
    out_layout: str | None = None,
) -> Call:
    """The largest element of each window, in three dimensions."""
    window = pool_size, strides, padding, dilation
    return _make(max_pool3d, 3, data, window, ceil_mode, count_include_pad, layout, out_layout)


@_mean("relax.nn.avg_pool1d")
def avg_pool1d(
    data: Expr,
    pool_size: Ints = (1,),
    strides: Ints = (1,),
    padding: Ints = (0, 0),
    dilation: Ints = (1,),
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    layout: str = "NCW",
    out_layout: str | None = None,
) -> Call:
    """The mean of each window, in one dimension."""
    window = pool_size, strides, padding, dilation
    return _make(avg_pool1d, 1, data, window, ceil_mode, count_include_pad, layout, out_layout)


@_mean("relax.nn.avg_pool2d")
def avg_pool2d(
    data: Expr,
    pool_size: Ints = (1, 1),
    strides: Ints = (1, 1),
    padding: Ints = (0, 0),
    dilation: Ints = (1, 1),
    ceil_mode: bool = False,
    count_include_pad: bool = False,
    layout: str = "NCHW",
    out_layout: str | None = None,
) -> Call:
    """The mean of each window, in two dimensions."""
    window = pool_size, strides, padding, dilation
    return _make(avg_pool2d, 2, data, window, ceil_mode, count_include_pad, layout, out_layout)


@_mean("relax.nn.avg_pool3d")
def avg_pool3d(
    data: Expr,
    pool_size: Ints = (1, 1, 1),
    strides: Ints = (1, 1, 1),
    padding: Ints = (0, 0, 0),
    dilation: Ints = (1, 1, 1),
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    layout: str = "NCDHW",
    out_layout: str | None = None,
) -> Call:
    """The mean of each window, in three dimensions."""
    window = pool_size, strides, padding, dilation
    return _make(avg_pool3d, 3, data, window, ceil_mode, count_include_pad, layout, out_layout)


def _adaptive_avg_pool(
    rank: int, data: Array, output_size: Sequence[int] | None, layout: str, out_layout: str
) -> Any:
    x = image_layout(layout, rank).unpack(data)
    bounds = [
        [slice(i * length // count, ceil_div((i + 1) * length, count)) for i in range(count)]
        for length, count in zip(x.shape[2:], output_size or x.shape[2:], strict=True)
    ]

    def total(x: Any) -> Any:
        for axis, windows in enumerate(bounds, 2):
            source, x = x, np.empty((*x.shape[:axis], len(windows), *x.shape[axis + 1 :]), x.dtype)
            leading: tuple[Any, ...] = (slice(None),) * axis
            for i, window in enumerate(windows):
                x[(*leading, i)] = source[(*leading, window)].sum(axis)
        return x

    sizes = prod(np.ix_(*([w.stop - w.start for w in windows] for windows in bounds)))
    return image_layout(out_layout, rank).pack(average(total, x, sizes))


def _adaptive(name: str, rank: int) -> Callable[[Maker], Maker]:
    """The decorator for one rank, which a call without `output_size` would not tell."""

    def infer(
        ctx: Context,
        data: Tensor,
        *,
        output_size: Sequence[int] | None,
        layout: str,
        out_layout: str,
    ) -> StructInfo:
        batch, channels, *lengths = image_layout(layout, rank).read(ctx, data)
        if output_size is None and layout == out_layout and data.dims is not None:
            return data.sinfo
        dims = [batch, channels, *(output_size or lengths)]
        return ctx.tensor(image_layout(out_layout, rank).arrange(dims), data.dtype)

    def lower(data: Any, *, output_size: Sequence[int] | None, layout: str, out_layout: str) -> Any:
        def stage(tensor: Any, order: str) -> Any:
            if output_size is None:
                return topi.identity(tensor)
            return topi.nn.adaptive_pool(tensor, output_size, "avg", order)

        return lower_spatial(
            data, image_layout(layout, rank), image_layout(out_layout, rank), stage
        )

    run = partial(_adaptive_avg_pool, rank)
    return operator(
        name, infer=infer, run=run, lower=lower, traits=Trait.ACCUMULATES | Trait.NAMES_AXES
    )


def _adaptive_attrs(
    rank: int, output_size: Ints | None, layout: str, out_layout: str | None
) -> dict[str, Any]:
    if output_size is not None:
        output_size = per_axis(output_size, "output_size", rank, least=0)
    return {"output_size": output_size, "layout": layout, "out_layout": out_layout or layout}


@_adaptive("relax.nn.adaptive_avg_pool1d", 1)
def adaptive_avg_pool1d(
    data: Expr, output_size: Ints | None = None, layout: str = "NCW", out_layout: str | None = None
) -> Call:
    """The means of `output_size` windows that cover the data evenly, in one dimension."""
    attrs = _adaptive_attrs(1, output_size, layout, out_layout)
    return make_call(adaptive_avg_pool1d, data, **attrs)


@_adaptive("relax.nn.adaptive_avg_pool2d", 2)
def adaptive_avg_pool2d(
    data: Expr, output_size: Ints | None = None, layout: str = "NCHW", out_layout: str | None = None
) -> Call:
    """The means of `output_size` windows that cover the data evenly, in two dimensions."""
    attrs = _adaptive_attrs(2, output_size, layout, out_layout)
    return make_call(adaptive_avg_pool2d, data, **attrs)


@_adaptive("relax.nn.adaptive_avg_pool3d", 3)
def adaptive_avg_pool3d(
    data: Expr,
    output_size: Ints | None = None,
    layout: str = "NCDHW",
    out_layout: str | None = None,
) -> Call:
    """The means of `output_size` windows that cover the data evenly, in three dimensions."""
    attrs = _adaptive_attrs(3, output_size, layout, out_layout)
    return make_call(adaptive_avg_pool3d, data, **attrs)
