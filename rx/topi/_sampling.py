"""Sampling images at the points of a grid. Coordinates run from -1 to 1 over each axis."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from functools import reduce
from itertools import product
from typing import Any

from rx.arith.builders import cast, if_then_else, maximum, minimum
from rx.arith.nodes import PrimExpr, ScalarLike
from rx.ir import INT64
from rx.te import Tensor
from rx.tir.intrinsics import abs, floor, nearbyint
from rx.tir.intrinsics import all as all_of
from rx.topi._precision import widened
from rx.topi._shape import Index, tabulate
from rx.topi.image import cubic_taps, linear_taps


def _taps(
    coordinate: PrimExpr, size: PrimExpr, method: str, padding_mode: str, align_corners: bool
) -> list[tuple[PrimExpr, Any]]:
    length = cast(coordinate.dtype, size)
    low, extent = (0.0, length - 1) if align_corners else (-0.5, length)

    def folded(x: PrimExpr) -> PrimExpr:
        if padding_mode == "reflection":
            period = maximum(extent, 1) * 2
            x = low + extent - abs(x - low - floor((x - low) / period) * period - extent)
        return x if padding_mode == "zeros" else maximum(minimum(x, length - 1), 0)

    place = low + (coordinate + 1) / 2 * extent
    if method == "bicubic":
        return [(folded(at), w) for at, w in cubic_taps(place, length, -0.75, exclude=False)]
    return linear_taps(folded(place)) if method == "bilinear" else [(nearbyint(folded(place)), 1)]


def sample_grid(
    data: Tensor, grid: Tensor, method: str, padding_mode: str, align_corners: bool
) -> Tensor:
    """Data with the axes batch, channel and space, at a grid whose last axis holds x, y and z."""
    batch, channels, *lengths = data.shape

    def term(n: PrimExpr, c: PrimExpr, corner: Sequence[tuple[PrimExpr, Any]]) -> PrimExpr:
        places, weights = zip(*corner, strict=True)
        limits = zip(places, lengths, strict=True)
        is_inside = all_of(*(all_of(at >= 0, at < size) for at, size in limits))
        pixel = widened(data(n, c, *(cast(INT64, at) for at in places)))
        return if_then_else(is_inside, pixel * reduce(operator.mul, weights), 0)

    def element(index: Index) -> PrimExpr:
        n, c, *point = index
        by_axis = [
            _taps(widened(grid(n, *point, k)), size, method, padding_mode, align_corners)
            for k, size in zip(reversed(range(len(lengths))), lengths, strict=True)
        ]
        return cast(data.dtype, reduce(operator.add, (term(n, c, x) for x in product(*by_axis))))

    return tabulate((batch, channels, *grid.shape[1:-1]), element, "grid_sample")


def affine_grid(data: Tensor, size: Sequence[ScalarLike], align_corners: bool = True) -> Tensor:
    """Where each 2 by 3 matrix takes the points of an image of `size`, as `(n, 2, h, w)`."""

    def element(index: Index) -> PrimExpr:
        n, row, *point = index
        along_x, along_y, offset = (widened(data[n, row, k]) for k in range(3))
        y, x = (
            cast(offset.dtype, i * 2 + 1 - count)
            / cast(offset.dtype, maximum(count - int(align_corners), 1))
            for i, count in zip(point, size, strict=True)
        )
        return cast(data.dtype, along_x * x + along_y * y + offset)

    return tabulate((data.shape[0], 2, *size), element, "affine_grid")
