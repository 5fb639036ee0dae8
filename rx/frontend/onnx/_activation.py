"""Activations with parameters. ONNX's definitions of some lose digits, or cast the parameters."""

from __future__ import annotations

from typing import Literal

from rx import op
from rx.frontend.onnx._elementwise import expm1
from rx.frontend.onnx._emitter import Emitter
from rx.frontend.onnx._precision import in_working
from rx.frontend.onnx._registry import Value, converts


@converts("LeakyRelu")
def leaky_relu(g: Emitter, x: Value, *, alpha: float = 0.01) -> Value:
    return op.nn.leakyrelu(x, alpha)


@converts("PRelu")
def prelu(g: Emitter, x: Value, slope: Value) -> Value:
    return op.where(x < 0, x * slope, x)


@converts("ThresholdedRelu")
@in_working
def thresholded_relu(g: Emitter, x: Value, *, alpha: float = 1.0) -> Value:
    return op.where(x > alpha, x, g.like(0, x))


@converts("Shrink")
@in_working
def shrink(g: Emitter, x: Value, *, bias: float = 0.0, lambd: float = 0.5) -> Value:
    wide = x if g.dtype(x).is_float or bias == 0 else g.cast(x, "float64" if bias % 1 else "int64")
    limit, shift = g.tensor(lambd, "float32"), g.like(bias, wide)
    above = op.where(op.greater(x, limit), wide - shift, g.like(0, wide))
    return g.like(op.where(op.less(x, -limit), wide + shift, above), x)


@converts("Elu")
@in_working
def elu(g: Emitter, x: Value, *, alpha: float = 1.0) -> Value:
    return op.where(x < 0, expm1(g, x) * alpha, x)


@converts("Celu")
@in_working
def celu(g: Emitter, x: Value, *, alpha: float = 1.0) -> Value:
    return op.where(x < 0, expm1(g, g.emit(x / alpha)) * alpha, x)


@converts("Selu")
@in_working
def selu(
    g: Emitter, x: Value, *, alpha: float = 1.6732631921768188, gamma: float = 1.0507010221481323
) -> Value:
    return elu(g, x, alpha=alpha) * gamma


@converts("Gelu")
def gelu(g: Emitter, x: Value, *, approximate: Literal["none", "tanh"] = "none") -> Value:
    return op.nn.gelu_tanh(x) if approximate == "tanh" else op.nn.gelu(x)


@converts("HardSigmoid")
@in_working
def hard_sigmoid(g: Emitter, x: Value, *, alpha: float = 0.2, beta: float = 0.5) -> Value:
    return op.clip(x * alpha + beta, 0, 1)


@converts("Softplus")
def softplus(g: Emitter, x: Value) -> Value:
    # Past the threshold, the result must round to `x`.
    return op.nn.softplus(x, threshold=40.0 if g.dtype(x) == "float64" else 20.0)


@converts("Softsign")
@in_working
def softsign(g: Emitter, x: Value) -> Value:
    return x / (1 + op.abs(x))
