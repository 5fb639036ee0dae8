"""Layers that only move elements: padding, pixel shuffle and flattening."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from rx import topi
from rx._lazy import np
from rx.arith import Dim, dims_equal, product, unknown_dim
from rx.core import Call, Constant, Expr, PrimValue, StructInfo
from rx.ir import ArgumentError, Array, choice, dtype_of, exact_array, exact_number
from rx.op._arguments import Ints, at_least, integers, listed, real, tensor_dtype
from rx.op._definition import make_call, operator
from rx.op._reshape import reshaping
from rx.op._rule import Context, Tensor, show

__all__ = ["batch_flatten", "pad", "pixel_shuffle"]

NUMPY_PAD_MODES = {
    "constant": "constant",
    "reflect": "reflect",
    "replicate": "edge",
    "circular": "wrap",
}


def _pairs(pad_width: Sequence[int]) -> list[tuple[int, int]]:
    return list(zip(pad_width[::2], pad_width[1::2], strict=True))


def _infer_pad(
    ctx: Context, data: Tensor, *, pad_width: Sequence[int], pad_mode: str
) -> StructInfo:
    if len(pad_width) % 2 or data.ndim not in (-1, len(pad_width) // 2):
        raise ArgumentError(
            f"`pad_width` has {len(pad_width)} values, but needs two for each axis of {data}, "
            f"whose shape is {show(data.dims)}"
        )

    def padded(dim: Dim, widths: tuple[int, int]) -> Dim:
        kept = dim + sum(min(width, 0) for width in widths)
        ctx.require(kept >= 0, lambda: f"the widths {widths} crop more than {data} has: {dim}")
        if pad_mode != "constant" and max(widths) > 0:
            ctx.require(dim >= 1, lambda: f"{pad_mode!r} cannot extend an empty axis of {data}")
        return dim + sum(widths)

    widths = _pairs(pad_width)
    return ctx.tensor(list(map(padded, data.ranked(len(widths)), widths)), data.dtype)


def _pad(data: Array, *, pad_width: Sequence[int], pad_mode: str, pad_value: float) -> Any:
    if not any(pad_width):
        return data
    options: dict[str, Any] = {"mode": NUMPY_PAD_MODES[pad_mode]}
    if pad_mode == "constant":
        options["constant_values"] = exact_array(pad_value, dtype_of(data), "the padding")
    grown = np.pad(data, _pairs([max(width, 0) for width in pad_width]), **options)
    crops = _pairs([min(width, 0) for width in pad_width])
    return grown[tuple(slice(-before, after or None) for before, after in crops)]


def _lower_pad(data: Any, *, pad_width: Sequence[int], pad_mode: str, pad_value: float) -> Any:
    before, after = pad_width[::2], pad_width[1::2]
    if pad_mode == "constant":
        return topi.nn.pad(data, before, after, pad_value)
    return getattr(topi.nn, f"{pad_mode}_pad")(data, before, after)


@operator("relax.nn.pad", infer=_infer_pad, run=_pad, lower=_lower_pad)
def pad(
    data: Expr,
    pad_width: Iterable[Ints],
    pad_mode: str = "constant",
    pad_value: float | Expr | None = 0.0,
) -> Call:
    """Extend each axis by a width before and a width after. A negative width crops.

    Only the mode "constant" has a use for `pad_value`.
    """
    value: Any = pad_value
    if isinstance(value, (Constant, PrimValue)):
        value = value.data.numpy() if isinstance(value, Constant) else value.value
    dtype = tensor_dtype(data)
    if type(value) is int and dtype.is_float:  # Stored as a float, it could round.
        exact_number(value, dtype, "the padding")
    return make_call(
        pad,
        data,
        pad_width=[width for item in listed(pad_width) for width in integers(item, "pad_width")],
        pad_value=0.0 if value is None else real(value, "pad_value"),
        pad_mode=choice(pad_mode, "pad_mode", NUMPY_PAD_MODES),
    )


def _infer_pixel_shuffle(ctx: Context, data: Tensor, *, upscale_factor: int) -> StructInfo:
    data.require_rank(3)
    if data.dims is None:
        return ctx.tensor(None, data.dtype)
    *leading, channels, height, width = data.dims
    block = upscale_factor**2
    ctx.require(
        dims_equal(channels % block, 0),
        lambda: f"the {channels} channels of {data} do not divide into blocks of {block}",
    )
    dims = [*leading, channels // block, height * upscale_factor, width * upscale_factor]
    return ctx.tensor(dims, data.dtype)


def shuffled(data: Any, sizes: Sequence[Any], factor: int) -> Any:
    """`pixel_shuffle` of an array, or of an exported value."""
    *leading, channels, height, width = sizes
    outer = [*leading, channels // factor**2]
    blocks = data.reshape([*outer, factor, factor, height, width])
    order = [*range(len(outer)), *(len(outer) + axis for axis in (2, 0, 3, 1))]
    return blocks.transpose(order).reshape([*outer, height * factor, width * factor])


@operator(
    "relax.nn.pixel_shuffle",
    infer=_infer_pixel_shuffle,
    run=lambda data, upscale_factor: shuffled(data, data.shape, upscale_factor),
    lower=lambda data, upscale_factor: topi.nn.pixel_shuffle(data, upscale_factor),
)
def pixel_shuffle(data: Expr, upscale_factor: int) -> Call:
    """Trade channels for resolution: `(..., c * r * r, h, w)` becomes `(..., c, h * r, w * r)`."""
    factor = at_least(1, upscale_factor, "upscale_factor")
    return make_call(pixel_shuffle, data, upscale_factor=factor)


def _infer_batch_flatten(ctx: Context, data: Tensor) -> StructInfo:
    data.require_rank(2)
    batch, *rest = data.dims or (unknown_dim(), unknown_dim())
    return ctx.tensor((batch, product(rest)), data.dtype)


@reshaping("relax.nn.batch_flatten", infer=_infer_batch_flatten)
def batch_flatten(data: Expr) -> Call:
    """Merge all axes but the first into one."""
    return make_call(batch_flatten, data)
