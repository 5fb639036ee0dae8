"""Changing a tensor's dtype, plainly or with a scale."""

from __future__ import annotations

from typing import Any

from rx import te, tir, topi
from rx.arith._condition import dims_equal
from rx.core._expr import Call, Expr
from rx.core._struct_info import PrimStructInfo, StructInfo
from rx.ir._dtype import DataType
from rx.ir._errors import KindError, ShapeError
from rx.ir._exact import exact_number
from rx.op._define import make_call, operator
from rx.op._numeric import accumulator, is_float, widened
from rx.op._rule import Context, Scalar, Tensor, show

__all__ = ["astype", "dequantize", "item", "quantize", "wrap_param"]


def _infer_cast(ctx: Context, x: Tensor, *, dtype: str) -> StructInfo:
    return x.with_dtype(dtype)


def _cast(x: Any) -> Any:
    # The result is cast to its dtype anyway, but NumPy cannot go between all narrow floats.
    return widened(x) if is_float(x) else x


@operator(
    "relax.astype",
    infer=_infer_cast,
    run=_cast,
    scalar=lambda x, *, dtype: x.astype(dtype),
    contents=lambda x: x,
)
def astype(x: Expr, dtype: str) -> Call:
    """Convert each element. A float becomes an integer by rounding towards zero."""
    return make_call(astype, x, dtype=DataType(dtype))


@operator(
    "relax.wrap_param",
    infer=_infer_cast,
    run=_cast,
    scalar=lambda x, *, dtype: x.astype(dtype),
)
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


def _at(parameter: Any, index: tuple[Any, ...], axis: int, dtype: str) -> Any:
    """A parameter's value for one element of the data."""
    if not parameter.ndim:
        return parameter[()].astype(dtype)
    (size,) = topi.get_const_tuple(parameter.shape)
    if not index or (isinstance(size, int) and size == 1):
        return parameter[0].astype(dtype)
    # A symbolic size may turn out to be 1.
    channel = index[axis] if isinstance(size, int) else tir.min(index[axis], size - 1)
    return parameter[channel].astype(dtype)


def _lower_quantize(data: Any, scale: Any, zero_point: Any, *, axis: int, result: Any) -> Any:
    out, real = result.dtype, accumulator(data.dtype)
    exact = "float64" if out.bits > 16 else real

    def element(*index: Any) -> Any:
        scaled = data[index].astype(real) / _at(scale, index, axis, real)
        rounded = tir.round(scaled) if out.is_int else scaled
        shifted = rounded.astype(exact) + _at(zero_point, index, axis, exact)
        low, high = tir.min_value(out).astype(exact), tir.max_value(out).astype(exact)
        return tir.max(tir.min(shifted, high), low).astype(out)

    return te.compute(data.shape, element, "quantized")


def _lower_dequantize(data: Any, scale: Any, zero_point: Any, *, axis: int, result: Any) -> Any:
    real = accumulator(scale.dtype)
    is_whole = data.dtype.is_int and zero_point.dtype.is_int
    exact = real if not is_whole else "int32" if data.dtype.bits < 32 else "int64"

    def element(*index: Any) -> Any:
        if is_whole and 64 in (data.dtype.bits, zero_point.dtype.bits):
            centred = topi.difference(data[index], _at(zero_point, index, axis, zero_point.dtype))
        else:
            centred = data[index].astype(exact) - _at(zero_point, index, axis, exact)
        return (centred.astype(real) * _at(scale, index, axis, real)).astype(result.dtype)

    return te.compute(data.shape, element, "dequantized")


@operator(
    "relax.quantize",
    infer=_infer_quantize,
    lower=_lower_quantize,
)
def quantize(
    data: Expr, scale: Expr, zero_point: Expr, axis: int = -1, out_dtype: str = "int8"
) -> Call:
    """`round(data / scale) + zero_point`, saturated. Vector parameters run along `axis`."""
    return make_call(quantize, data, scale, zero_point, out_dtype=DataType(out_dtype), axis=axis)


@operator(
    "relax.dequantize",
    infer=_infer_dequantize,
    lower=_lower_dequantize,
)
def dequantize(
    data: Expr, scale: Expr, zero_point: Expr, axis: int = -1, out_dtype: str = "float32"
) -> Call:
    """`(data - zero_point) * scale`. Vector parameters run along `axis`."""
    return make_call(dequantize, data, scale, zero_point, out_dtype=DataType(out_dtype), axis=axis)
