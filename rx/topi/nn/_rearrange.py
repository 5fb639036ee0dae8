"""Layers that only move elements, or add some around and between them."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from rx.arith.builders import cast, fitted, if_then_else, maximum, minimum
from rx.arith.nodes import PrimExpr, ScalarLike
from rx.ir import ArgumentError, choice
from rx.te import Tensor
from rx.tir.intrinsics import all as all_of
from rx.topi._shape import Index, dim_of, element_count, shortened, tabulate
from rx.topi._transform import reshape

__all__ = [
    "circular_pad",
    "dilate",
    "flatten",
    "mirror_pad",
    "pad",
    "pixel_shuffle",
    "reflect_pad",
    "replicate_pad",
]

Widths = Sequence[ScalarLike]  # One for each axis.


def _margins(data: Tensor, before: Widths, after: Widths | None) -> list[tuple[Any, Any, Any]]:
    """For each axis, the width before, the data's own size, and the width after."""
    after = after or before
    if not len(before) == len(after) == data.ndim:
        raise ArgumentError(f"padding must be given for each of {data.ndim} axes")
    return list(zip(before, data.shape, after, strict=True))


def pad(
    data: Tensor,
    pad_before: Widths,
    pad_after: Widths | None = None,
    pad_value: ScalarLike = 0.0,
    name: str = "PadInput",
    attrs: Mapping[str, Any] | None = None,
) -> Tensor:
    """The data surrounded by a constant. A negative width cuts elements off."""
    margins = _margins(data, pad_before, pad_after)

    def element(index: Index) -> PrimExpr:
        inside: list[PrimExpr] = []
        for i, (before, size, after) in zip(index, margins, strict=True):
            if dim_of(before) != 0 or dim_of(after) != 0:
                inside += before <= i, i < shortened(size + before)
        value = data[[i - before for i, before in zip(index, pad_before, strict=True)]]
        return if_then_else(all_of(*inside), value, fitted(data.dtype, pad_value))

    return tabulate([sum(margin) for margin in margins], element, name, attrs)


def _extended(
    data: Tensor,
    before: Widths,
    after: Widths | None,
    source: Callable[[PrimExpr, PrimExpr], PrimExpr],
    name: str,
) -> Tensor:
    """The data surrounded by its own elements: `source(i, size)` brings an index into range."""
    margins = _margins(data, before, after)

    def along(i: PrimExpr, margin: tuple[Any, Any, Any]) -> PrimExpr:
        before, size, after = margin
        return i if dim_of(before) == dim_of(after) == 0 else source(i - before, size)

    shape = [sum(margin) for margin in margins]
    return tabulate(shape, lambda index: data[list(map(along, index, margins))], name)


def mirror_pad(
    data: Tensor,
    pad_before: Widths,
    pad_after: Widths | None = None,
    mode: str = "SYMMETRIC",
    name: str = "MirrorPadInput",
) -> Tensor:
    """The data surrounded by its mirror image, which repeats the edge only if "SYMMETRIC"."""
    choice(mode, "mode", ("SYMMETRIC", "REFLECT"))

    def source(i: PrimExpr, size: PrimExpr) -> PrimExpr:
        if mode == "SYMMETRIC":
            return minimum(i % (size * 2), size * 2 - 1 - i % (size * 2))
        period = maximum(size * 2 - 2, 1)
        return minimum(i % period, period - i % period)

    return _extended(data, pad_before, pad_after, source, name)


def reflect_pad(
    data: Tensor, pad_before: Widths, pad_after: Widths | None = None, name: str = "ReflectPadInput"
) -> Tensor:
    """The data surrounded by its mirror image, without repeating the edge."""
    return mirror_pad(data, pad_before, pad_after, "REFLECT", name)


def replicate_pad(
    data: Tensor,
    pad_before: Widths,
    pad_after: Widths | None = None,
    name: str = "ReplicatePadInput",
) -> Tensor:
    """The data surrounded by copies of its edge."""
    return _extended(data, pad_before, pad_after, lambda i, n: maximum(minimum(i, n - 1), 0), name)


def circular_pad(
    data: Tensor,
    pad_before: Widths,
    pad_after: Widths | None = None,
    name: str = "CircularPadInput",
) -> Tensor:
    """The data surrounded by copies of itself."""
    return _extended(data, pad_before, pad_after, lambda i, size: i % size, name)


def dilate(
    data: Tensor, strides: Widths, dilation_value: ScalarLike = 0.0, name: str = "DilatedInput"
) -> Tensor:
    """The data with its elements `strides` apart, and a constant between them."""

    def element(index: Index) -> PrimExpr:
        steps = list(zip(index, strides, strict=True))
        is_original = all_of(*(i % stride == 0 for i, stride in steps))
        value = data[[i // stride for i, stride in steps]]
        return if_then_else(is_original, value, cast(data.dtype, dilation_value))

    shape = [(size - 1) * stride + 1 for size, stride in zip(data.shape, strides, strict=True)]
    return tabulate(shape, element, name)


def pixel_shuffle(data: Tensor, upscale_factor: int) -> Tensor:
    """`(..., c * r * r, h, w)` as `(..., c, h * r, w * r)`, where r is the factor."""
    r = upscale_factor

    def element(index: Index) -> PrimExpr:
        *outer, c, y, x = index
        return data(*outer, (c * r + y % r) * r + x % r, y // r, x // r)

    *leading, channels, height, width = data.shape
    return tabulate((*leading, channels // (r * r), height * r, width * r), element, "PixelShuffle")


def flatten(data: Tensor) -> Tensor:
    """The data as a matrix that keeps its first axis."""
    return reshape(data, [data.shape[0], element_count(data.shape[1:])])
