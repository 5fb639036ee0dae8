"""Reductions and running totals."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from rx import op
from rx.arith import product
from rx.frontend.onnx._emitter import Emitter
from rx.frontend.onnx._precision import in_working
from rx.frontend.onnx._registry import Converter, Value, converts
from rx.frontend.onnx._shapes import axis_mask, squeeze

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
        keepdims: int = 1,
        noop_with_empty_axes: int = 0,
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
        g: Emitter, x: Value, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0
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
        g: Emitter, x: Value, axis: Value, *, exclusive: int = 0, reverse: int = 0
    ) -> Value:
        def along(axis: int) -> Value:
            totals = accumulate(op.flip(x, axis) if reverse else x, axis, exclusive=bool(exclusive))
            return op.flip(totals, axis) if reverse else totals

        return g.on_axis(x, axis, along)

    return convert


converts("CumSum")(_running(op.cumsum))
converts("CumProd")(_running(op.cumprod))
