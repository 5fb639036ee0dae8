"""Activation functions, softmax and dropout."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from rx import op, topi
from rx._lazy import np
from rx.arith import dims_equal
from rx.core import Call, Expr, StructInfo, TupleStructInfo
from rx.ir import ArgumentError
from rx.op._definition import Maker, Trait, composite, make_call, operator, vectorized
from rx.op._rule import Context, Tensor
from rx.op._unary import infer_along, infer_float, infer_unchanged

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


def _activation(
    name: str, scalar: Callable[..., Any], infer: Callable[..., StructInfo] = infer_float
) -> Callable[[Maker], Maker]:
    return operator(f"relax.nn.{name}", infer=infer, scalar=scalar, run=vectorized(scalar))


@_activation("relu", lambda x: topi.nn.relu(x), infer_unchanged)
def relu(data: Expr) -> Call:
    """`max(data, 0)`"""
    return make_call(relu, data)


def relu6(data: Expr) -> Call:
    """`data` clipped to between 0 and 6."""
    return op.clip(data, 0, 6)


@_activation("leakyrelu", lambda x, alpha: topi.nn.leaky_relu(x, alpha))
def leakyrelu(data: Expr, alpha: float = 0.01) -> Call:
    """`data` where it is positive, and `alpha * data` elsewhere."""
    return make_call(leakyrelu, data, alpha=alpha)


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


@operator(
    "relax.nn.prelu",
    infer=_infer_prelu,
    lower=lambda x, a, axis: topi.nn.prelu(x, a, axis),
    traits=Trait.NAMES_AXES,
)
def prelu(data: Expr, alpha: Expr, axis: int = 1) -> Call:
    """`leakyrelu` with a tensor of slopes: one for each place on `axis`, or one for all."""
    return make_call(prelu, data, alpha, axis=axis)


@_activation("gelu", lambda x: topi.nn.gelu(x))
def gelu(data: Expr) -> Call:
    """`data` times the standard normal distribution function of `data`."""
    return make_call(gelu, data)


@_activation("gelu_tanh", lambda x: topi.nn.gelu_tanh(x))
def gelu_tanh(data: Expr) -> Call:
    """The approximation of `gelu` that uses `tanh`."""
    return make_call(gelu_tanh, data)


@_activation("selu", lambda x: topi.nn.selu(x))
def selu(data: Expr) -> Call:
    """The scaled exponential linear unit, with the constants that make it self-normalising."""
    return make_call(selu, data)


@_activation("silu", lambda x: topi.nn.silu(x))
def silu(data: Expr) -> Call:
    """`data * sigmoid(data)`"""
    return make_call(silu, data)


@_activation("softplus", lambda x, beta, threshold: topi.nn.softplus(x, beta, threshold))
def softplus(data: Expr, beta: float = 1.0, threshold: float = 20.0) -> Call:
    """`log(1 + exp(beta * data)) / beta`, or `data` where `beta * data` is over `threshold`."""
    return make_call(softplus, data, beta=beta, threshold=threshold)


def _infer_softmax(ctx: Context, data: Tensor, *, axis: int) -> StructInfo:
    data.expect("float")
    return infer_along(ctx, data, axis=axis)


@composite(
    "relax.nn.softmax",
    _infer_softmax,
    lambda data, axis: topi.nn.softmax(data, axis),
    traits=Trait.NAMES_AXES,
)
def softmax(data: Expr, axis: int = -1) -> Call:
    """`exp(data)`, scaled to sum to 1 along `axis`."""
    return make_call(softmax, data, axis=axis)


@composite(
    "relax.nn.log_softmax",
    _infer_softmax,
    lambda x, axis: topi.nn.log_softmax(x, axis),
    traits=Trait.NAMES_AXES,
)
def log_softmax(data: Expr, axis: int = -1) -> Call:
    """The logarithm of `softmax`, without its underflow."""
    return make_call(log_softmax, data, axis=axis)


def _infer_dropout(ctx: Context, data: Tensor, *, rate: float) -> StructInfo:
    if not 0 <= rate <= 1:
        raise ArgumentError(f"`rate` is a probability, but it is {rate}")
    return TupleStructInfo([data.sinfo, data.sinfo])


@operator(
    "relax.nn.dropout",
    infer=_infer_dropout,
    run=lambda data: (data, np.ones_like(data)),
    lower=lambda data: [topi.identity(data), topi.full_like(data, 1)],
)
def dropout(data: Expr, rate: float = 0.5) -> Call:
    """Dropout as at inference: `data` unchanged, and a mask of ones."""
    return make_call(dropout, data, rate=rate)
