"""Resizing and sampling images."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

from rx import topi
from rx.arith import Dim
from rx.core import Call, Expr, ShapeExpr, StructInfo, TensorStructInfo
from rx.ir import ArgumentError, DataType, ShapeError, as_text, choice
from rx.op._arguments import flag, listed, real
from rx.op._definition import Trait, make_call, operator
from rx.op._rule import Context, Shape, Tensor
from rx.op.nn._spatial import image_layout, lower_spatial

__all__ = ["affine_grid", "grid_sample", "resize2d", "resize3d"]

_ROUNDINGS = ("round", "floor", "ceil", "round_prefer_floor", "round_prefer_ceil")
_COORDINATE_MODES = (
    "half_pixel",
    "align_corners",
    "asymmetric",
    "pytorch_half_pixel",
    "tf_half_pixel_for_nn",
    "tf_crop_and_resize",
)


def _as_size(size: Any, rank: int) -> Expr:
    if isinstance(size, Expr):
        return size
    dims = listed(size)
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
        cubic_alpha=alpha,
        cubic_exclude=exclude,
        extrapolation_value=extrapolation_value,
        out_dtype=DataType(out_dtype),
    )


_resizing = partial(operator, infer=_infer_resize, lower=_lower_resize, traits=Trait.NAMES_AXES)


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


def _lower_grid_sample(data: Any, grid: Any, *, layout: str, **sampling: Any) -> Any:
    axes = image_layout(layout, grid.ndim - 2)
    return axes.pack_in_loops(topi.sample_grid(axes.unpack_in_loops(data), grid, **sampling))


@operator("relax.image.grid_sample", infer=_infer_grid_sample, lower=_lower_grid_sample)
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
        layout=as_text(layout, "`layout`"),
        padding_mode=choice(padding_mode, "padding_mode", ("zeros", "border", "reflection")),
        align_corners=align_corners,
    )


def _infer_affine_grid(ctx: Context, data: Tensor, size: Shape) -> StructInfo:
    data.expect("float")
    batch, rows, columns = data.ranked(3)
    ctx.same(rows, 2, lambda: f"the rows of {data} and of a 2 by 3 matrix")
    ctx.same(columns, 3, lambda: f"the columns of {data} and of a 2 by 3 matrix")
    return ctx.tensor((batch, 2, *_read_size(size, 2)), data.dtype)


@operator(
    "relax.image.affine_grid",
    infer=_infer_affine_grid,
    lower=lambda data, size, *, align_corners=True: topi.affine_grid(data, size, align_corners),
)
def affine_grid(data: Expr, size: Any, align_corners: bool = True) -> Call:
    """Where each 2 by 3 matrix takes the points of an image of `size`, as `(n, 2, h, w)`."""
    # TVM 0.25 has no such attribute.
    attrs = {} if flag(align_corners, "align_corners") else {"align_corners": False}
    return make_call(affine_grid, data, _as_size(size, 2), **attrs)
