"""Softmax and the normalisations."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Literal

from rx import op
from rx.arith import product
from rx.frontend.onnx._emitter import Emitter
from rx.frontend.onnx._precision import in_working
from rx.frontend.onnx._proto import dtype_from
from rx.frontend.onnx._registry import Converter, Value, converts
from rx.frontend.onnx._shapes import flatten


def _along_axis(function: Callable[[Emitter, Value, int], Value]) -> Converter:
    def convert(g: Emitter, x: Value, *, axis: int | None = None) -> Value:
        if axis is None:
            axis = -1 if g.node.opset >= 13 else 1
        if g.node.opset >= 13 or axis in (-1, g.rank(x) - 1):
            return function(g, x, axis)
        rows = flatten(g, x, axis=axis)
        return g.reshape(function(g, rows, 1), g.dims(x))

    return convert


def _hardmax(g: Emitter, x: Value, axis: int) -> Value:
    axis = g.axis(x, axis)
    places = g.along(op.arange(g.dims(x)[axis]), axis, g.rank(x))
    return g.like(op.equal(op.argmax(x, axis, True), places), x)


converts("Softmax")(_along_axis(lambda g, x, axis: op.nn.softmax(x, axis)))
converts("LogSoftmax")(_along_axis(lambda g, x, axis: op.nn.log_softmax(x, axis)))
converts("Hardmax")(_along_axis(_hardmax))


def _axes_from(g: Emitter, x: Value, axis: int) -> list[int]:
    return list(range(g.axis(x, axis) - g.rank(x), 0))


@converts("BatchNormalization")
def batch_norm(
    g: Emitter,
    x: Value,
    scale: Value,
    bias: Value,
    mean: Value,
    variance: Value,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    training_mode: int = 0,
) -> Value:
    operands = x, scale, bias, mean, variance
    dtypes = set(map(g.dtype, operands))
    dtype = g.dtype(x) if len(dtypes) == 1 else "float64" if "float64" in dtypes else "float32"
    data, *parameters = (g.cast(operand, dtype) for operand in operands)
    data = op.expand_dims(data, 1) if g.rank(x) == 1 else data  # It has one channel.
    options = {"epsilon": epsilon, "momentum": 1 - momentum, "training": bool(training_mode)}
    results = g.emit(op.nn.batch_norm(data, *parameters, axis=1, **options))  # type: ignore[arg-type, misc]
    result = g.reshape(g.like(results[0], x), g.dims(x))
    if not training_mode:
        return (result,)
    return result, g.like(results[1], mean), g.like(results[2], variance)


@converts("LayerNormalization")
def layer_norm(
    g: Emitter,
    x: Value,
    scale: Value,
    bias: Value = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> Value:
    axes = _axes_from(g, x, axis)
    bias = op.zeros_like(scale) if bias is None else bias
    if g.node.output_count > 1 or not g.dims(scale) == g.dims(bias) == g.dims(x)[axes[0] :]:
        result, *statistics = _layer_norm_in_steps(g, x, scale, bias, axes, epsilon)
        return result, *(g.cast(each, dtype_from(stash_type)) for each in statistics)
    return op.nn.layer_norm(x, scale, bias, axes, epsilon)


def _layer_norm_in_steps(
    g: Emitter, x: Value, scale: Value, bias: Value, axes: list[int], epsilon: float
) -> Value:
    wide = g.widened(x)
    mean, inverse = op.mean(wide, axes, True), op.rsqrt(op.variance(wide, axes, True) + epsilon)
    result = (wide - mean) * inverse * g.like(scale, wide) + g.like(bias, wide)
    return g.like(result, x), mean, inverse


@converts("RMSNormalization")
def rms_norm(
    g: Emitter,
    x: Value,
    scale: Value,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> Value:
    """Narrow floats compute in float32, whatever `stash_type` says."""
    axes = _axes_from(g, x, axis)
    if g.dims(scale) != g.dims(x)[axes[0] :] or g.dtype(scale) != g.dtype(x):
        return NotImplemented
    return op.nn.rms_norm(x, scale, axes, epsilon)


@converts("InstanceNormalization")
def instance_norm(
    g: Emitter, x: Value, scale: Value, bias: Value, *, epsilon: float = 1e-5
) -> Value:
    return op.nn.instance_norm(x, scale, bias, 1, list(range(2, g.rank(x))), epsilon)


@converts("GroupNormalization")
def group_norm(
    g: Emitter,
    x: Value,
    scale: Value,
    bias: Value,
    *,
    num_groups: int,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> Value:
    """Narrow floats compute in float32, whatever `stash_type` says."""
    if g.node.opset < 21:  # The scale and the bias were for each group, not each channel.
        each = g.static(g.dims(x)[1], "a number of channels") // num_groups
        scale, bias = op.repeat(scale, each), op.repeat(bias, each)
    return op.nn.group_norm(x, scale, bias, num_groups, 1, list(range(2, g.rank(x))), epsilon)


@converts("MeanVarianceNormalization")
@in_working
def mean_variance_norm(
    g: Emitter, x: Value, *, axes: Sequence[int] = (0, 2, 3), epsilon: float = 1e-9
) -> Value:
    # Older definitions take the square of the mean from the mean square, which cancels.
    return (x - op.mean(x, axes or None, True)) / (op.std(x, axes or None, True) + epsilon)


@converts("LpNormalization")
@in_working
def lp_norm(g: Emitter, x: Value, *, axis: int = -1, p: Literal[1, 2] = 2) -> Value:
    norm = op.sum(op.abs(x), axis, True) if p == 1 else op.sqrt(op.sum(x * x, axis, True))
    return op.where(op.equal(norm, g.like(0, x)), g.like(0, x), x / norm)


@converts("LRN")
@in_working
def local_response_norm(
    g: Emitter, x: Value, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0
) -> Value:
    dims = g.dims(x)
    squares = g.reshape(x * x, [dims[0], 1, dims[1], product(dims[2:])])
    padding = [(size - 1) // 2, 0, size // 2, 0]
    means = op.nn.avg_pool2d(squares, (size, 1), padding=padding, count_include_pad=True)
    return x / (bias + alpha * g.reshape(means, dims)) ** beta
