"""Reductions and running totals, and the normalisations that rest on them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Literal

from rx import op
from rx.arith import product
from rx.frontend._tensors import statistics
from rx.frontend.onnx._emitter import Converter, Emitter, Flag, Value, converts, in_working
from rx.frontend.onnx._movement import axis_mask, flatten, squeeze
from rx.frontend.onnx._proto import dtype_from

_Reduce = Callable[[Value, list[int], bool], Value]


def _log_sum_exp(x: Value, axes: list[int], keepdims: bool) -> Value:
    peak = op.max(x, axes, True)
    shift = op.where(op.isfinite(peak), peak, op.zeros_like(peak))
    total = op.log(op.sum(op.exp(x - shift), axes, True)) + shift
    return total if keepdims else op.squeeze(total, axes)


def _reduced(
    g: Emitter, reduce: _Reduce, x: Value, axes: Value, keepdims: bool, noop: bool
) -> Value:
    rank = g.rank(x)
    known = [] if axes is None or g.dims(g.cast(axes, "int64")) == [0] else g.numbers(axes)
    if known is not None:
        return x if noop and not known else reduce(x, known or list(range(rank)), keepdims)
    if reduce is op.mean and g.dtype(x).is_int:  # Each axis would round.
        total = _reduced(g, op.sum, g.cast(x, "int64"), axes, keepdims, noop)
        count = g.tensor(product(g.dims(x))) // op.maximum(op.size(total), g.tensor(1))
        return g.like(op.divide(total, count), x)
    # Each of these reductions can be done an axis at a time, so each axis gets a branch.
    is_listed, total = g.emit(axis_mask(g, axes, rank)), g.widened(x)
    for axis in range(rank):
        total = g.emit(total)
        arms = partial(reduce, total, [axis], True), partial(g.emit, total)
        total = g.branch(op.take(is_listed, g.tensor(axis), 0), *arms)
    return g.like(total if keepdims else squeeze(g, total, axes), x)


def _reduction(
    reduce: _Reduce,
    before: Callable[[Value], Value] | None = None,
    after: Callable[[Value], Value] | None = None,
) -> Converter:
    def convert(
        g: Emitter,
        x: Value,
        axes: Value = None,
        *,
        keepdims: Flag = 1,
        noop_with_empty_axes: Flag = 0,
    ) -> Value:
        dtype = g.dtype(x)
        if is_widened := dtype.is_int and (after or reduce is _log_sum_exp):
            x = op.astype(x, "float64")
        terms = before(x) if before else x
        total = _reduced(g, reduce, terms, axes, bool(keepdims), bool(noop_with_empty_axes))
        total = after(total) if after else total
        return op.astype(total, dtype) if is_widened else total

    return in_working(convert) if before or after or reduce is _log_sum_exp else convert


converts("ReduceSum")(_reduction(op.sum))
converts("ReduceMean")(_reduction(op.mean))
converts("ReduceProd")(_reduction(op.prod))
converts("ReduceMax")(_reduction(op.max))
converts("ReduceMin")(_reduction(op.min))
converts("ReduceL1")(_reduction(op.sum, op.abs))
converts("ReduceL2")(_reduction(op.sum, op.square, op.sqrt))
converts("ReduceSumSquare")(_reduction(op.sum, op.square))
converts("ReduceLogSum")(_reduction(op.sum, after=op.log))
converts("ReduceLogSumExp")(_reduction(_log_sum_exp))


def _search(find: Callable[[Value, int, bool], Value]) -> Converter:
    def convert(
        g: Emitter, x: Value, *, axis: int = 0, keepdims: Flag = 1, select_last_index: Flag = 0
    ) -> Value:
        if not select_last_index:
            return find(x, axis, bool(keepdims))
        last = g.tensor(g.dims(x)[g.axis(x, axis)] - 1)
        return last - find(op.flip(x, axis), axis, bool(keepdims))

    return convert


converts("ArgMax")(_search(op.argmax))
converts("ArgMin")(_search(op.argmin))


def _running(accumulate: Callable[..., Value]) -> Converter:
    def convert(
        g: Emitter, x: Value, axis: Value, *, exclusive: Flag = 0, reverse: Flag = 0
    ) -> Value:
        def along(axis: int) -> Value:
            totals = accumulate(op.flip(x, axis) if reverse else x, axis, exclusive=bool(exclusive))
            return op.flip(totals, axis) if reverse else totals

        return g.on_axis(x, axis, along)

    return convert


converts("CumSum")(_running(op.cumsum))
converts("CumProd")(_running(op.cumprod))


# Softmax and the normalisations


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
    training_mode: Flag = 0,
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


@converts("BatchNormalization", before=7)
def batch_norm_6(g: Emitter, *inputs: Value, is_test: int = 0, **options: Any) -> Value:
    return _batch_norm(g, *inputs, training_mode=not is_test, **options)


@converts("BatchNormalization", before=14)
def batch_norm_7(g: Emitter, *inputs: Value, **options: Any) -> Value:
    return _batch_norm(g, *inputs, training_mode=g.node.output_count > 1, **options)


def _batch_norm(
    g: Emitter, x: Value, *parameters: Value, spatial: int = 1, **options: Any
) -> Value:
    if spatial or g.rank(parameters[0]) == 1:
        return batch_norm(g, x, *parameters, **options)
    batch, *features = g.dims(x)  # Each has statistics of its own.
    rows = g.reshape(x, [batch, product(features)])
    result, *moving = batch_norm(g, rows, *map(op.flatten, parameters), **options)
    return g.reshape(result, g.dims(x)), *(g.reshape(each, features) for each in moving)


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
        result, *others = _layer_norm_in_steps(g, x, scale, bias, axes, epsilon)
        return result, *(g.cast(each, dtype_from(stash_type)) for each in others)
    return op.nn.layer_norm(x, scale, bias, axes, epsilon)


def _layer_norm_in_steps(
    g: Emitter, x: Value, scale: Value, bias: Value, axes: list[int], epsilon: float
) -> Value:
    wide = g.widened(x)
    mean, inverse = statistics(wide, axes, epsilon, keepdims=True)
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
