"""Resizing images, with the modes of ONNX's Resize."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any, TypeAlias

from rx.arith.builders import cast, if_then_else, maximum, minimum
from rx.arith.nodes import PrimExpr, ScalarLike, Select
from rx.ir import INT64, ArgumentError, DataType
from rx.te import Tensor
from rx.tir.intrinsics import all as all_of
from rx.tir.intrinsics import ceil, copysign, floor, nearbyint
from rx.topi._shape import Index, replaced, tabulate
from rx.topi.nn._window import spatial_axes

__all__ = ["resize1d", "resize2d", "resize3d"]

_Taps: TypeAlias = list[tuple[PrimExpr, Any]]  # Places on one axis, each with its weight.

_COORDINATE = DataType("float64")
_NUDGE = 1e-5  # Keeps a value that should be whole from being rounded the wrong way.
_ROUNDINGS: dict[str, Callable[[PrimExpr], PrimExpr]] = {
    "round": nearbyint,
    "floor": lambda x: floor(x + _NUDGE),
    "ceil": lambda x: ceil(x - _NUDGE),
    "round_prefer_floor": lambda x: ceil(x - 0.5),
    "round_prefer_ceil": lambda x: floor(x + 0.5),
}


def _source_place(i: Any, length: Any, size: Any, mode: str, start: float, stop: float) -> PrimExpr:
    """Where place `i` of `size` lies on an input axis of this length."""
    i, length, size = (cast(_COORDINATE, value) for value in (i, length, size))
    steps, centred = maximum(size - 1, 1), (i + 0.5) * length / size
    places: dict[str, PrimExpr] = {
        "half_pixel": centred - 0.5,
        "align_corners": i * (length - 1) / steps,
        "asymmetric": i * length / size,
        "pytorch_half_pixel": if_then_else(size > 1, centred - 0.5, 0),
        "tf_half_pixel_for_nn": centred,
        "tf_crop_and_resize": (length - 1)
        * if_then_else(size > 1, start + i * (stop - start) / steps, (start + stop) / 2),
    }
    if mode not in places:
        raise ArgumentError(f"unknown coordinate mode {mode!r}", f"use one of {', '.join(places)}")
    return places[mode]


def linear_taps(place: PrimExpr) -> _Taps:
    below = floor(place)
    return [(below, 1 - (place - below)), (below + 1, place - below)]


def cubic_taps(place: PrimExpr, length: PrimExpr, alpha: float, exclude: bool) -> _Taps:
    """Keys' cubic kernel. With `exclude`, places outside the image have no weight."""

    def near(distance: Any) -> Any:
        return ((alpha + 2) * distance - (alpha + 3)) * distance * distance + 1

    def far(distance: Any) -> Any:
        return alpha * (((distance - 5) * distance + 8) * distance - 4)

    below = floor(place)
    t = place - below
    weights = far(t + 1), near(t), near(1 - t), far(2 - t)
    taps = [(below + offset, weight) for offset, weight in enumerate(weights, -1)]
    if not exclude:
        return taps
    taps = [(at, Select(all_of(at >= 0, at < length), weight, 0)) for at, weight in taps]
    total = reduce(operator.add, (weight for _, weight in taps))
    return [(at, weight / total) for at, weight in taps]


def _resize(name: str, default_layout: str) -> Callable[..., Tensor]:
    def resize(
        data: Tensor,
        roi: Sequence[float],
        size: Sequence[ScalarLike],
        layout: str = default_layout,
        method: str = "linear",
        coordinate_transformation_mode: str = "half_pixel",
        rounding_method: str = "",
        bicubic_alpha: float = -0.75,
        bicubic_exclude: int = 0,
        extrapolation_value: float = 0.0,
        out_dtype: str | None = None,
    ) -> Tensor:
        """The image at another size, by the method "nearest_neighbor", "linear" or "cubic"."""
        axes, mode = spatial_axes(layout), coordinate_transformation_mode
        lengths, dtype = [data.shape[axis] for axis in axes], DataType(out_dtype) or data.dtype
        exact = data.dtype.working if data.dtype.is_float else _COORDINATE

        def taps(place: PrimExpr, length: PrimExpr) -> _Taps:
            if method == "linear":
                return linear_taps(place)
            if method == "cubic":
                return cubic_taps(place, length, bicubic_alpha, bool(bicubic_exclude))
            raise ArgumentError(f"unknown method {method!r}")

        def place_of(n: int, i: PrimExpr) -> PrimExpr:
            return _source_place(i, lengths[n], size[n], mode, roi[n], roi[len(axes) + n])

        def inside(n: int, place: PrimExpr) -> PrimExpr:
            return maximum(minimum(cast(INT64, place), lengths[n] - 1), 0)

        def nearest(index: Index) -> PrimExpr:
            rounded = _ROUNDINGS[
                rounding_method or ("round" if mode == "align_corners" else "floor")
            ]
            places = (inside(n, rounded(place_of(n, index[axis]))) for n, axis in enumerate(axes))
            return data(*replaced(index, axes, places))

        def along(source: Tensor, n: int, index: Index) -> PrimExpr:
            terms = (
                cast(exact, source[replaced(index, [axes[n]], [inside(n, at)])])
                * cast(exact, weight)
                for at, weight in taps(place_of(n, index[axes[n]]), lengths[n])
            )
            return reduce(operator.add, terms)

        # One axis at a time, so that the taps of the axes add up and do not multiply.
        source, is_nearest = data, method == "nearest_neighbor"
        for n in () if is_nearest else range(len(axes) - 1, 0, -1):
            shape = replaced(source.shape, [axes[n]], [size[n]])
            source = tabulate(shape, partial(along, source, n), "resize_axis")

        def element(index: Index) -> PrimExpr:
            value = nearest(index) if is_nearest else along(source, 0, index)
            if mode == "tf_crop_and_resize":
                limits = ((place_of(n, index[axis]), lengths[n]) for n, axis in enumerate(axes))
                is_inside = all_of(*(all_of(place >= 0, place <= n - 1) for place, n in limits))
                value = Select(is_inside, cast(exact, value), extrapolation_value)
            if value.dtype.is_float and not dtype.is_float:
                value += copysign(_NUDGE, value)
            return cast(dtype, value)

        return tabulate(replaced(data.shape, axes, size), element, "resize")

    resize.__name__ = resize.__qualname__ = name
    return resize


resize1d = _resize("resize1d", "NCW")
resize2d = _resize("resize2d", "NCHW")
resize3d = _resize("resize3d", "NCDHW")


def upsampling(
    data: Tensor,
    scale_h: ScalarLike,
    scale_w: ScalarLike,
    layout: str = "NCHW",
    method: str = "nearest_neighbor",
    align_corners: bool = False,
    output_shape: Sequence[ScalarLike] | None = None,
) -> Tensor:
    """Images enlarged by factors, by the method "nearest_neighbor", "bilinear" or "bicubic"."""
    axes = spatial_axes(layout)
    size = [
        output_shape[axis] if output_shape else _scaled(data.shape[axis], scale)
        for axis, scale in zip(axes, (scale_h, scale_w), strict=True)
    ]
    mode = "align_corners" if align_corners else "asymmetric"
    return resize2d(data, [0.0] * 4, size, layout, method.removeprefix("bi"), mode)


def _scaled(length: PrimExpr, scale: ScalarLike) -> PrimExpr:
    if isinstance(scale, float) and scale.is_integer():
        scale = int(scale)
    return cast(length.dtype, nearbyint(length * scale))
