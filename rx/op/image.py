"""Resizing and sampling images."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import product
from math import prod
from typing import Any

from rx import topi
from rx._lazy import np
from rx.arith._poly import Dim
from rx.core._expr import Call, Expr, ShapeExpr
from rx.core._struct_info import StructInfo, TensorStructInfo
from rx.ir._dtype import DataType
from rx.ir._errors import ArgumentError, ShapeError
from rx.ir._tensor import Array, dtype_of
from rx.op._attributes import choice, flag, integer
from rx.op._define import Fusion, make_call, operator
from rx.op._numeric import widened
from rx.op._rule import Context, Shape, Tensor
from rx.op.nn._attributes import real
from rx.op.nn._layout import image_layout, lower_spatial

__all__ = ["affine_grid", "grid_sample", "resize2d", "resize3d"]

_Taps = list[tuple[Any, Any]]  # Places on one axis, each with its weight.

_NUDGE = 1e-5  # Keeps a coordinate that should be whole from being rounded the wrong way.
_GRID_CUBIC_ALPHA = -0.75
_ROUNDINGS: dict[str, Callable[[Any], Any]] = {
    "round": lambda x: np.rint(x),
    "floor": lambda x: np.floor(x + _NUDGE),
    "ceil": lambda x: np.ceil(x - _NUDGE),
    "round_prefer_floor": lambda x: np.ceil(x - 0.5),
    "round_prefer_ceil": lambda x: np.floor(x + 0.5),
}
_COORDINATE_MODES = (
    "half_pixel",
    "align_corners",
    "asymmetric",
    "pytorch_half_pixel",
    "tf_half_pixel_for_nn",
    "tf_crop_and_resize",
)


def _linear_taps(x: Any) -> _Taps:
    below = np.floor(x)
    return [(below, 1 - (x - below)), (below + 1, x - below)]


def _cubic_taps(x: Any, alpha: float) -> _Taps:
    """Keys' cubic convolution kernel, on the four nearest places."""
    below = np.floor(x)
    weights = topi.image.cubic_weights(x - below, alpha)
    return [(below + offset, weight) for offset, weight in enumerate(weights, -1)]


def _as_float(array: Array) -> Any:
    return widened(array) if dtype_of(array).is_float else array.astype(np.float64)


def _as_size(size: Any, rank: int) -> Expr:
    if isinstance(size, Expr):
        return size
    dims = list(size) if isinstance(size, Iterable) else [size]
    return ShapeExpr(dims * rank if len(dims) == 1 else dims)


def _read_size(size: Shape, rank: int) -> tuple[Dim, ...]:
    if size.dims is None:
        raise ShapeError(
            f"{size} must be known to have {rank} values",
            f"`R.match_cast` it to `R.Shape(ndim={rank})`",
        )
    return size.ranked(rank)


def _infer_resize(
    ctx: Context, data: Tensor, size: Shape, *, roi: Sequence[float], layout: str, out_dtype: str
) -> StructInfo:
    rank = len(roi) // 2
    axes = image_layout(layout, rank)
    batch, channels, *lengths = axes.read(ctx, data)
    sizes = _read_size(size, rank)
    for length, wanted in zip(lengths, sizes, strict=True):
        ctx.require((length >= 1) | (wanted <= 0), lambda: f"{data} has no pixels to sample")
    return ctx.tensor(axes.arrange([batch, channels, *sizes]), DataType(out_dtype) or data.dtype)


def _source_places(length: int, size: int, mode: str, start: float, stop: float) -> Any:
    """Where each of `size` output places lies on an input axis of this length."""
    i = np.arange(size, dtype=np.float64)
    if mode == "align_corners":
        return i * (length - 1) / max(size - 1, 1)
    if mode == "tf_crop_and_resize":
        fractions = start + i * (stop - start) / (size - 1) if size > 1 else i + (start + stop) / 2
        return fractions * (length - 1)
    if mode == "asymmetric" or (mode == "pytorch_half_pixel" and size == 1):
        return i * length / size
    return (i + 0.5) * length / size - (0 if mode == "tf_half_pixel_for_nn" else 0.5)


def _resize_taps(places: Any, length: int, attrs: dict[str, Any]) -> _Taps:
    if attrs["method"] == "nearest_neighbor":
        usual = "round" if attrs["coordinate_transformation_mode"] == "align_corners" else "floor"
        return [(_ROUNDINGS[attrs["rounding_method"] or usual](places), None)]
    if attrs["method"] == "linear":
        return _linear_taps(places)
    taps = _cubic_taps(places, attrs["cubic_alpha"])
    if not attrs["cubic_exclude"]:
        return taps
    taps = [(at, weight * ((at >= 0) & (at < length))) for at, weight in taps]
    total = sum(weight for _, weight in taps)
    return [(at, weight / total) for at, weight in taps]


def _resize(data: Array, size: Sequence[int], *, result: TensorStructInfo, **attrs: Any) -> Any:
    rank, mode, roi = len(size), attrs["coordinate_transformation_mode"], attrs["roi"]
    layout = image_layout(attrs["layout"], rank)
    x = layout.unpack(data)
    if attrs["method"] != "nearest_neighbor":
        x = _as_float(x)
    is_outside = np.zeros(size, bool)
    # Every method is separable, so the axes are resized one after another.
    for i in reversed(range(rank)):
        axis, length, upright = i + 2, x.shape[i + 2], (size[i],) + (1,) * (rank - 1 - i)
        places = _source_places(length, size[i], mode, roi[i], roi[rank + i])
        is_outside |= ((places < 0) | (places > length - 1)).reshape(upright)
        source, x = x, None
        for at, weight in _resize_taps(places, length, attrs):
            term = source.take(at.astype(np.intp), axis, mode="clip")
            if weight is not None:
                term *= weight.astype(term.dtype).reshape(upright)
            x = term if x is None else np.add(x, term, out=x)
    if mode == "tf_crop_and_resize":
        x = np.where(is_outside, attrs["extrapolation_value"], _as_float(x))
    if x.dtype.kind == "f" and not result.dtype.is_float:
        x = x + np.copysign(_NUDGE, x)
    return layout.pack(x)


def _lower_resize(data: Any, size: Any, *, result: TensorStructInfo, **attrs: Any) -> Any:
    modes = [attrs[key] for key in ("method", "coordinate_transformation_mode", "rounding_method")]
    numbers = [attrs[key] for key in ("cubic_alpha", "cubic_exclude", "extrapolation_value")]

    def stage(tensor: Any, order: str) -> Any:
        resize = getattr(topi.image, f"resize{len(size)}d")
        return resize(tensor, attrs["roi"], size, order, *modes, *numbers, result.dtype)

    layout = image_layout(attrs["layout"], len(size))
    return lower_spatial(data, layout, layout, stage)


def _make_resize(
    function: Callable[..., Call],
    rank: int,
    operands: tuple[Expr, Any],
    roi: float | Sequence[float] | None,
    layout: str,
    modes: tuple[str, str, str],
    cubic: tuple[float, int],
    extrapolation_value: float,
    out_dtype: str | None,
) -> Call:
    (data, size), (method, coordinates, rounding), (alpha, exclude) = operands, modes, cubic
    bounds = list(roi) if isinstance(roi, Iterable) else [roi or 0.0] * (2 * rank)
    if len(bounds) != 2 * rank:
        raise ArgumentError(f"`roi` needs {rank} starts and then {rank} ends: {bounds}")
    return make_call(
        function,
        data,
        _as_size(size, rank),
        roi=[real(bound, "roi") for bound in bounds],
        layout=layout,
        method=choice(method, "method", ("nearest_neighbor", "linear", "cubic")),
        coordinate_transformation_mode=choice(
            coordinates, "coordinate_transformation_mode", _COORDINATE_MODES
        ),
        rounding_method=rounding and choice(rounding, "rounding_method", _ROUNDINGS),
        cubic_alpha=real(alpha, "cubic_alpha"),
        cubic_exclude=integer(exclude, "cubic_exclude"),
        extrapolation_value=real(extrapolation_value, "extrapolation_value"),
        out_dtype=DataType(out_dtype),
    )


_resizing = partial(
    operator, infer=_infer_resize, run=_resize, lower=_lower_resize, fusion=Fusion.INJECTIVE
)


@_resizing("relax.image.resize2d")
def resize2d(
    data: Expr,
    size: Any,
    roi: float | Sequence[float] | None = None,
    layout: str = "NCHW",
    method: str = "linear",
    coordinate_transformation_mode: str = "half_pixel",
    rounding_method: str = "round",
    cubic_alpha: float = -0.75,
    cubic_exclude: int = 0,
    extrapolation_value: float = 0.0,
    out_dtype: str | None = None,
) -> Call:
    """Resample images to the height and width in `size`. The modes are those of ONNX's Resize."""
    modes = method, coordinate_transformation_mode, rounding_method
    cubic = cubic_alpha, cubic_exclude
    return _make_resize(
        resize2d, 2, (data, size), roi, layout, modes, cubic, extrapolation_value, out_dtype
    )


@_resizing("relax.image.resize3d")
def resize3d(
    data: Expr,
    size: Any,
    roi: float | Sequence[float] | None = None,
    layout: str = "NCDHW",
    method: str = "linear",
    coordinate_transformation_mode: str = "half_pixel",
    rounding_method: str = "",
    cubic_alpha: float = -0.75,
    cubic_exclude: int = 0,
    extrapolation_value: float = 0.0,
    out_dtype: str | None = None,
) -> Call:
    """Resample volumes to the depth, height and width in `size`, as `resize2d` does images."""
    modes = method, coordinate_transformation_mode, rounding_method
    cubic = cubic_alpha, cubic_exclude
    return _make_resize(
        resize3d, 3, (data, size), roi, layout, modes, cubic, extrapolation_value, out_dtype
    )


def _infer_grid_sample(ctx: Context, data: Tensor, grid: Tensor, *, layout: str) -> StructInfo:
    grid.expect("float")
    rank = 3 if "D" in layout else 2
    axes = image_layout(layout, rank)
    batch, channels, *lengths = axes.read(ctx, data)
    grids, *sizes, coordinates = grid.ranked(rank + 2)
    batch = ctx.same(batch, grids, lambda: f"the batch sizes of {data} and {grid}")
    ctx.same(coordinates, rank, lambda: f"the last axis of {grid} and the spatial rank of {data}")
    for length in lengths:
        ctx.require(length >= 1, lambda: f"{data} has no pixels to sample")
    return ctx.tensor(axes.arrange([batch, channels, *sizes]), data.dtype)


def _grid_taps(
    coordinates: Any, length: int, method: str, padding_mode: str, align_corners: bool
) -> _Taps:
    """The taps for coordinates that run from -1 to 1 over an axis."""
    low, extent = (0, length - 1) if align_corners else (-0.5, length)

    def folded(x: Any) -> Any:
        if padding_mode == "reflection" and extent:
            x = low + extent - abs((x - low) % (2 * extent) - extent)
        return x if padding_mode == "zeros" else np.clip(x, 0, length - 1)

    places = low + (coordinates + 1) / 2 * extent
    if method == "bicubic":
        return [(folded(at), weight) for at, weight in _cubic_taps(places, _GRID_CUBIC_ALPHA)]
    return _linear_taps(folded(places)) if method == "bilinear" else [(np.rint(folded(places)), 1)]


def _grid_sample(data: Array, grid: Array, *, layout: str, **sampling: Any) -> Any:
    axes = image_layout(layout, grid.shape[-1])
    x = np.moveaxis(_as_float(axes.unpack(data)), 1, -1)
    lengths = x.shape[1:-1]
    coordinates = np.moveaxis(widened(grid), -1, 0)[::-1]  # A grid lists the last axis first.
    by_axis = [_grid_taps(c, n, **sampling) for c, n in zip(coordinates, lengths, strict=True)]
    images = np.arange(len(x)).reshape(len(x), *[1] * len(lengths))
    out = np.zeros((*grid.shape[:-1], x.shape[-1]), x.dtype)
    for corner in product(*by_axis):
        places, weights = zip(*corner, strict=True)
        is_inside = np.all([(at >= 0) & (at < n) for at, n in zip(places, lengths, strict=True)], 0)
        pixels = x[(images, *(np.where(is_inside, at, 0).astype(np.intp) for at in places))]
        out += np.where(is_inside[..., None], pixels * np.asarray(prod(weights))[..., None], 0)
    return axes.pack(np.moveaxis(out, -1, 1))


def _lower_grid_sample(data: Any, grid: Any, *, layout: str, **sampling: Any) -> Any:
    from rx.topi._sampling import sample_grid

    axes = image_layout(layout, grid.ndim - 2)
    return axes.pack_in_loops(sample_grid(axes.unpack_in_loops(data), grid, **sampling))


@operator(
    "relax.image.grid_sample",
    infer=_infer_grid_sample,
    run=_grid_sample,
    lower=_lower_grid_sample,
    fusion=Fusion.INJECTIVE,
)
def grid_sample(
    data: Expr,
    grid: Expr,
    method: str = "bilinear",
    layout: str = "NCHW",
    padding_mode: str = "zeros",
    align_corners: bool = False,
) -> Call:
    """Sample images at `grid`, of shape `(n, h, w, 2)`, whose x and y run from -1 to 1."""
    return make_call(
        grid_sample,
        data,
        grid,
        method=choice(method, "method", ("nearest", "bilinear", "bicubic")),
        layout=layout,
        padding_mode=choice(padding_mode, "padding_mode", ("zeros", "border", "reflection")),
        align_corners=flag(align_corners, "align_corners"),
    )


def _infer_affine_grid(ctx: Context, data: Tensor, size: Shape) -> StructInfo:
    data.expect("float")
    batch, rows, columns = data.ranked(3)
    ctx.same(rows, 2, lambda: f"the rows of {data} and of a 2 by 3 matrix")
    ctx.same(columns, 3, lambda: f"the columns of {data} and of a 2 by 3 matrix")
    return ctx.tensor((batch, 2, *_read_size(size, 2)), data.dtype)


def _affine_grid(data: Array, size: Sequence[int], *, align_corners: bool = True) -> Any:
    def centres(count: int) -> Any:
        return (2 * np.arange(count) + 1 - count) / max(count - align_corners, 1)

    y, x = np.meshgrid(*map(centres, size), indexing="ij")
    matrices = widened(data)
    points = np.stack([x, y, np.ones_like(x)]).reshape(3, x.size).astype(matrices.dtype)
    return (matrices @ points).reshape(len(data), 2, *size)


def _lower_affine_grid(data: Any, size: Any, *, align_corners: bool = True) -> Any:
    from rx.topi._sampling import affine_grid

    return affine_grid(data, size, align_corners)


@operator(
    "relax.image.affine_grid",
    infer=_infer_affine_grid,
    run=_affine_grid,
    lower=_lower_affine_grid,
    fusion=Fusion.INJECTIVE,
)
def affine_grid(data: Expr, size: Any, align_corners: bool = True) -> Call:
    """Where each 2 by 3 matrix takes the points of an image of `size`, as `(n, 2, h, w)`."""
    attrs = {} if align_corners else {"align_corners": False}  # TVM 0.25 has no such attribute.
    return make_call(affine_grid, data, _as_size(size, 2), **attrs)
