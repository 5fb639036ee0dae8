"""Activation functions, softmax and dropout."""

from __future__ import annotations

import math
from typing import Any

from rx import op, topi
from rx._lazy import np
from rx.arith._condition import dims_equal
from rx.core._expr import Call, Expr
from rx.core._struct_info import StructInfo, TupleStructInfo
from rx.ir._errors import ArgumentError
from rx.ir._tensor import Array
from rx.op._attributes import integer
from rx.op._define import Fusion, make_call, operator
from rx.op._numeric import widened
from rx.op._rule import Context, Tensor
from rx.op.nn._attributes import real
from rx.tir._special import GELU_CUBIC, SELU_ALPHA, SELU_SCALE, erf, in_chunks

__all__ = [
    "dropout",
    "gelu",
    "gelu_tanh",
    "leakyrelu",
    "log_softmax",
    "prelu",
    "relu",
    "relu6",
    "selu",
    "silu",
    "softmax",
    "softplus",
]


def _infer_same(ctx: Context, data: Tensor) -> StructInfo:
    return data.sinfo


def _infer_float(ctx: Context, data: Tensor) -> StructInfo:
    data.expect("float")
    return data.sinfo


@operator(
    "relax.nn.relu",
    infer=_infer_same,
    run=lambda data: np.maximum(data, data.dtype.type(0)),
    lower=lambda data: topi.nn.relu(data),
    fusion=Fusion.ELEMENTWISE,
)
def relu(data: Expr) -> Call:
    """`max(data, 0)`"""
    return make_call(relu, data)


def relu6(data: Expr) -> Call:
    """`data` clipped to between 0 and 6."""
    return op.clip(data, 0, 6)


def _leaky(data: Array, alpha: Any) -> Any:
    x = widened(data)
    return np.where(x > 0, x, x * alpha)


@operator(
    "relax.nn.leakyrelu",
    infer=_infer_float,
    run=_leaky,
    lower=lambda data, alpha: topi.nn.leaky_relu(data, alpha),
    fusion=Fusion.ELEMENTWISE,
)
def leakyrelu(data: Expr, alpha: float = 0.01) -> Call:
    """`data` where it is positive, and `alpha * data` elsewhere."""
    return make_call(leakyrelu, data, alpha=real(alpha, "alpha"))


def _infer_prelu(ctx: Context, data: Tensor, alpha: Tensor, *, axis: int) -> StructInfo:
    data.expect("float")
    ctx.same_dtype(data, alpha)
    (slopes,) = alpha.ranked(1)
    if data.dims is not None:
        channels = data.dims[data.axis(axis)]
        ctx.require(
            dims_equal(slopes, channels) | dims_equal(slopes, 1),
            lambda: f"{alpha} has {slopes} slopes, but axis {axis} of {data} has {channels}",
        )
    return data.sinfo


def _prelu(data: Array, alpha: Array, *, axis: int) -> Any:
    trailing = data.ndim - 1 - axis % data.ndim
    return _leaky(data, widened(alpha).reshape(alpha.shape + (1,) * trailing))


@operator(
    "relax.nn.prelu",
    infer=_infer_prelu,
    run=_prelu,
    lower=lambda data, alpha, axis: topi.nn.prelu(data, alpha, axis),
    fusion=Fusion.BROADCAST,
)
def prelu(data: Expr, alpha: Expr, axis: int = 1) -> Call:
    """`leakyrelu` with a tensor of slopes: one for each place on `axis`, or one for all."""
    return make_call(prelu, data, alpha, axis=integer(axis, "axis"))


def _gate(x: Any, signed_gate: Any) -> Any:
    """`x * (1 + signed_gate) / 2`, which overwrites the gate."""
    signed_gate += 1
    signed_gate *= 0.5
    signed_gate *= x
    return signed_gate


def _gelu(data: Array) -> Any:
    return in_chunks(lambda x: _gate(x, erf(x * math.sqrt(0.5))), widened(data))


@operator(
    "relax.nn.gelu",
    infer=_infer_float,
    run=_gelu,
    lower=lambda data: topi.nn.gelu(data),
    fusion=Fusion.ELEMENTWISE,
)
def gelu(data: Expr) -> Call:
    """`data` times the standard normal distribution function of `data`."""
    return make_call(gelu, data)


def _gelu_tanh(data: Array) -> Any:
    def gated(x: Any) -> Any:
        return _gate(x, np.tanh(math.sqrt(2 / math.pi) * x * (1 + GELU_CUBIC * x * x)))

    return in_chunks(gated, widened(data))


@operator(
    "relax.nn.gelu_tanh",
    infer=_infer_float,
    run=_gelu_tanh,
    lower=lambda data: topi.nn.gelu_tanh(data),
    fusion=Fusion.ELEMENTWISE,
)
def gelu_tanh(data: Expr) -> Call:
    """The approximation of `gelu` that uses `tanh`."""
    return make_call(gelu_tanh, data)


def _selu(data: Array) -> Any:
    x = widened(data)
    return SELU_SCALE * np.where(x > 0, x, SELU_ALPHA * np.expm1(np.minimum(x, 0)))


@operator(
    "relax.nn.selu",
    infer=_infer_float,
    run=_selu,
    lower=lambda data: topi.nn.selu(data),
    fusion=Fusion.ELEMENTWISE,
)
def selu(data: Expr) -> Call:
    """The scaled exponential linear unit, with the constants that make it self-normalising."""
    return make_call(selu, data)


def _silu(data: Array) -> Any:
    return in_chunks(lambda x: x / (1 + np.exp(-x)), widened(data))


@operator(
    "relax.nn.silu",
    infer=_infer_float,
    run=_silu,
    lower=lambda data: topi.nn.silu(data),
    fusion=Fusion.ELEMENTWISE,
)
def silu(data: Expr) -> Call:
    """`data * sigmoid(data)`"""
    return make_call(silu, data)


def _softplus(data: Array, *, beta: float, threshold: float) -> Any:
    x = widened(data)
    scaled = x * beta
    return np.where(scaled > threshold, x, np.logaddexp(scaled, 0) / beta)


@operator(
    "relax.nn.softplus",
    infer=_infer_float,
    run=_softplus,
    lower=lambda data, beta, threshold: topi.nn.softplus(data, beta, threshold),
    fusion=Fusion.ELEMENTWISE,
)
def softplus(data: Expr, beta: float = 1.0, threshold: float = 20.0) -> Call:
    """`log(1 + exp(beta * data)) / beta`, or `data` where `beta * data` is over `threshold`."""
    return make_call(
        softplus, data, beta=real(beta, "beta"), threshold=real(threshold, "threshold")
    )


def _infer_softmax(ctx: Context, data: Tensor, *, axis: int) -> StructInfo:
    if data.dims is not None:
        data.axis(axis)
    return _infer_float(ctx, data)


def _below_peak(data: Array, axis: int) -> Any:
    x = widened(data)
    return x - x.max(axis, keepdims=True, initial=-np.inf)


def _softmax(data: Array, *, axis: int) -> Any:
    weights = _below_peak(data, axis)
    np.exp(weights, out=weights)
    weights /= weights.sum(axis, keepdims=True)
    return weights


@operator(
    "relax.nn.softmax",
    infer=_infer_softmax,
    run=_softmax,
    lower=lambda data, axis: topi.nn.softmax(data, axis),
    fusion=Fusion.TAKES_EPILOGUE,
)
def softmax(data: Expr, axis: int = -1) -> Call:
    """`exp(data)`, scaled to sum to 1 along `axis`."""
    return make_call(softmax, data, axis=integer(axis, "axis"))


def _log_softmax(data: Array, *, axis: int) -> Any:
    shifted = _below_peak(data, axis)
    # The peak's term, 1, stays out of the sum, where it would swamp the small ones.
    is_peak = shifted == 0
    others = (np.exp(shifted) - is_peak).sum(axis, keepdims=True)
    shifted -= np.log1p(others + (is_peak.sum(axis, shifted.dtype, keepdims=True) - 1))
    return shifted


@operator(
    "relax.nn.log_softmax",
    infer=_infer_softmax,
    run=_log_softmax,
    lower=lambda data, axis: topi.nn.log_softmax(data, axis),
    fusion=Fusion.TAKES_EPILOGUE,
)
def log_softmax(data: Expr, axis: int = -1) -> Call:
    """The logarithm of `softmax`, without its underflow."""
    return make_call(log_softmax, data, axis=integer(axis, "axis"))


def _infer_dropout(ctx: Context, data: Tensor, *, rate: float) -> StructInfo:
    if not 0 <= rate <= 1:
        raise ArgumentError(f"`rate` is a probability, but it is {rate}")
    return TupleStructInfo([data.sinfo, data.sinfo])


@operator(
    "relax.nn.dropout",
    infer=_infer_dropout,
    run=lambda data: (data, np.ones_like(data)),
    lower=lambda data: [topi.identity(data), topi.full_like(data, 1)],
    fusion=Fusion.ELEMENTWISE,
)
def dropout(data: Expr, rate: float = 0.5) -> Call:
    """Dropout as at inference: `data` unchanged, and a mask of ones."""
    return make_call(dropout, data, rate=real(rate, "rate"))
