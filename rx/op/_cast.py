"""Changing a tensor's dtype, plainly or with a scale."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from rx import te, tir, topi
from rx.arith import dims_equal
from rx.core import Call, Expr, PrimStructInfo, StructInfo
from rx.ir import DataType, KindError, ShapeError, exact_number
from rx.op._definition import make_call, operator
from rx.op._numeric import accumulator, in_working, widened
from rx.op._rule import Context, Scalar, Tensor, show
from rx.tir.special import cast

__all__ = ["astype", "dequantize", "item", "quantize", "wrap_param"]


def _infer_cast(ctx: Context, x: Tensor, *, dtype: str) -> StructInfo:
    return x.with_dtype(dtype)


def _run_cast(x: Any, *, dtype: str) -> Any:
    return cast(in_working(x), DataType(dtype))


_casting = partial(
    operator, infer=_infer_cast, run=_run_cast, scalar=lambda x, *, dtype: x.astype(dtype)
)


@_casting("relax.astype", contents=lambda x: x)
def astype(x: Expr, dtype: str) -> Call:
    """Convert each element. A float becomes an integer by rounding towards zero."""
    return make_call(astype, x, dtype=DataType(dtype))


@_casting("relax.wrap_param")
def wrap_param(data: Expr, dtype: str = "float32") -> Call:
    """`astype`, for a model's parameter."""
    return make_call(wrap_param, data, dtype=DataType(dtype))


def _infer_item(ctx: Context, x: Tensor | Scalar, *, dtype: str = "") -> StructInfo:
    if isinstance(x, Tensor):
        for size in x.dims or ():
            ctx.require(dims_equal(size, 1), f"{x} must have one element, not {show(x.dims)}")
    if not (dtype or x.dtype):
        raise KindError(f"the dtype of {x} is unknown", "give one")
    return PrimStructInfo(dtype or x.dtype)


def _item(x: Any, *, result: Any) -> Any:
    number = widened(x).item()
    if not result.dtype.is_int:
        return number
    return exact_number(int(number), result.dtype, "the result")


@operator("relax.item", infer=_infer_item, run=_item)
def item(x: Any, dtype: str | None = None) -> Call:
    """A scalar, or a tensor's one element, as a scalar. An integer must hold the whole part."""
    return make_call(item, x, dtype=DataType(dtype))


def _check_parameters(
    ctx: Context, data: Tensor, scale: Tensor, zero_point: Tensor, axis: int
) -> None:
    scale.expect("float")
    if zero_point.dtype != "float16":
        zero_point.expect("int")
    channels = data.dims[data.axis(axis)] if data.dims else 1
    for parameter in (scale, zero_point):
        if parameter.ndim > 1:
            raise ShapeError(
                f"{parameter} must be a scalar or a vector, not {show(parameter.dims)}"
            )
        if parameter.dims and data.dims is not None:
            (size,) = parameter.dims
            ctx.require(
                dims_equal(size, channels) | dims_equal(size, 1),
                f"{parameter} has {size} elements, but axis {axis} of {data} has {channels}",
            )


def _infer_quantize(
    ctx: Context, data: Tensor, scale: Tensor, zero_point: Tensor, *, axis: int, out_dtype: str
) -> StructInfo:
    data.expect("float")
    dtype = DataType(out_dtype)
    if not (dtype.is_int or (dtype.is_float and dtype.bits <= 8)):
        raise KindError(f"`out_dtype` must be an integer or a float of 8 bits, not {out_dtype!r}")
    _check_parameters(ctx, data, scale, zero_point, axis)
    return data.with_dtype(dtype)


def _infer_dequantize(
    ctx: Context, data: Tensor, scale: Tensor, zero_point: Tensor, *, axis: int, out_dtype: str
) -> StructInfo:
    if not DataType(out_dtype).is_float:
        raise KindError(f"`out_dtype` must be a float, not {out_dtype!r}")
    _check_parameters(ctx, data, scale, zero_point, axis)
    return data.with_dtype(out_dtype)


def _at(parameter: Any, index: tuple[Any, ...], axis: int) -> Any:
    """A parameter's value for one element of the data."""
    if not parameter.ndim:
        return parameter[()]
    (size,) = topi.get_const_tuple(parameter.shape)
    if not index or (isinstance(size, int) and size == 1):
        return parameter[0]
    # A symbolic size may turn out to be 1.
    return parameter[index[axis] if isinstance(size, int) else tir.min(index[axis], size - 1)]


def quantized(x: Any, scale: Any, zero_point: Any, out: DataType) -> Any:
    real = accumulator(x.dtype)
    exact = "float64" if out.bits > 16 else real
    scaled = x.astype(real) / scale.astype(real)
    shifted = (tir.round(scaled) if out.is_int else scaled).astype(exact) + zero_point.astype(exact)
    low, high = tir.min_value(out).astype(exact), tir.max_value(out).astype(exact)
    return tir.max(tir.min(shifted, high), low).astype(out)


def dequantized(x: Any, scale: Any, zero_point: Any, out: DataType) -> Any:
    real = accumulator(scale.dtype)
    is_whole = x.dtype.is_int and zero_point.dtype.is_int
    widths = x.dtype.bits, zero_point.dtype.bits
    if is_whole and 64 in widths:
        centred = topi.difference(x, zero_point)
    else:
        exact = real if not is_whole else "int64" if 32 in widths else "int32"
        centred = x.astype(exact) - zero_point.astype(exact)
    return (centred.astype(real) * scale.astype(real)).astype(out)


def _per_channel(formula: Callable[..., Any]) -> Callable[..., Any]:
    def lower(data: Any, *parameters: Any, axis: int, result: Any) -> Any:
        def element(*index: Any) -> Any:
            return formula(data[index], *(_at(x, index, axis) for x in parameters), result.dtype)

        return te.compute(data.shape, element, formula.__name__)

    return lower


@operator("relax.quantize", infer=_infer_quantize, lower=_per_channel(quantized))
def quantize(
    data: Expr, scale: Expr, zero_point: Expr, axis: int = -1, out_dtype: str = "int8"
) -> Call:
    """`round(data / scale) + zero_point`, saturated. Vector parameters run along `axis`."""
    return make_call(quantize, data, scale, zero_point, out_dtype=DataType(out_dtype), axis=axis)


@operator("relax.dequantize", infer=_infer_dequantize, lower=_per_channel(dequantized))
def dequantize(
    data: Expr, scale: Expr, zero_point: Expr, axis: int = -1, out_dtype: str = "float32"
) -> Call:
    """`(data - zero_point) * scale`. Vector parameters run along `axis`."""
    return make_call(dequantize, data, scale, zero_point, out_dtype=DataType(out_dtype), axis=axis)
