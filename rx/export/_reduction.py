"""Converters for statistics, searching, sorting and products of tensors."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from rx.export._converter import converts
from rx.export._elementwise import in_full_precision
from rx.export._graph import Graph, Value
from rx.ir._errors import UnsupportedError
from rx.op._einsum import _labels

Axes: TypeAlias = Sequence[int] | None


def reduced(op_type: str, x: Value, axes: Axes, keepdims: bool = True) -> Value:
    if axes is not None and not axes:
        return x
    if axes is not None and x.dims is not None:  # ONNX Runtime misreads -1 if `x` is empty.
        axes = [axis % x.ndim for axis in axes]
    return x.graph.op(op_type, x, axes, keepdims=int(keepdims))


def _extreme(op_type: str) -> Callable[..., Value]:
    def extreme(g: Graph, x: Value, *, axis: Axes, keepdims: bool) -> Value:
        found = reduced(op_type, x, axis, keepdims)
        if not x.dtype.is_float:
            return found
        nans = reduced("ReduceSum", g.op("IsNaN", x).cast("int32"), axis, keepdims)
        return g.op("Where", nans > 0, math.nan, found)

    return extreme


converts("sum")(lambda g, x, *, axis, keepdims: reduced("ReduceSum", x, axis, keepdims))
converts("prod")(lambda g, x, *, axis, keepdims: reduced("ReduceProd", x, axis, keepdims))
converts("max")(_extreme("ReduceMax"))
converts("min")(_extreme("ReduceMin"))


@converts("mean")
def _mean(g: Graph, x: Value, *, axis: Axes, keepdims: bool) -> Value:
    total = reduced("ReduceSum", in_full_precision(x), axis, keepdims)
    sizes = [g.op("Size", x)] if axis is None else [x.size(a) for a in axis]
    return total / math.prod(sizes, start=g.constant(1, "int64")).cast(total.dtype)  # type: ignore[union-attr]


@converts("variance")
def _variance(g: Graph, x: Value, *, axis: Axes, keepdims: bool) -> Value:
    x = in_full_precision(x) if x.dtype.is_float else x.cast("float64")
    centred = x - _mean(g, x, axis=axis, keepdims=True)
    squares = centred * centred
    squares.dims = x.dims
    return _mean(g, squares, axis=axis, keepdims=keepdims)


@converts("std")
def _std(g: Graph, x: Value, *, axis: Axes, keepdims: bool) -> Value:
    return g.op("Sqrt", _variance(g, x, axis=axis, keepdims=keepdims))


@converts("cumsum")
def _cumsum(g: Graph, x: Value, *, axis: int | None, exclusive: bool, result: Any) -> Value:
    terms = (x.reshape([-1]) if axis is None else x).cast(result.dtype)
    terms = terms.cast("int64") if not terms.dtype.is_float else terms.cast("float32" if terms.dtype.bits < 32 else "")
    return g.op("CumSum", terms, g.constant(axis or 0, "int64"), exclusive=int(bool(exclusive)))


def _place_of(op_type: str) -> Callable[..., Value]:
    def place(g: Graph, x: Value, *, axis: int | None, keepdims: bool) -> Value:
        if axis is None:
            found = place(g, x.reshape([-1]), axis=0, keepdims=False)
            return found.reshape([1] * x.ndim) if keepdims else found
        attrs = {"axis": axis % x.ndim if x.dims else axis, "keepdims": int(keepdims)}
        found = g.op(op_type, x, **attrs)
        if not x.dtype.is_float:
            return found
        nans = g.op("IsNaN", x).cast("int32")
        has_nan = reduced("ReduceMax", nans, [attrs["axis"]], keepdims) > 0
        return g.op("Where", has_nan, g.op("ArgMax", nans, **attrs), found)

    return place


converts("argmax")(_place_of("ArgMax"))
converts("argmin")(_place_of("ArgMin"))


@converts("topk")
def _topk(g: Graph, x: Value, *, k: int, axis: int, ret_type: str, largest: bool) -> Any:
    count = x.size(axis) if k < 1 else k
    both = g.node("TopK", [x, g.vector([count])], [x.dtype, "int64"], axis=axis, largest=int(largest))
    return both if ret_type == "both" else both[ret_type == "indices"]


@converts("sort")
def _sort(g: Graph, x: Value, *, axis: int, descending: bool) -> Any:
    return _topk(g, x, k=0, axis=axis, ret_type="values", largest=descending)


@converts("argsort")
def _argsort(g: Graph, x: Value, *, axis: int, descending: bool) -> Any:
    return _topk(g, x, k=0, axis=axis, ret_type="indices", largest=descending)


@converts("bucketize")
def _bucketize(g: Graph, x: Value, boundaries: Value, *, right: bool) -> Value:
    column = x.unsqueeze(-1)
    is_past = ~(column < boundaries if right else column <= boundaries)  # So NaN is past all.
    return reduced("ReduceSum", is_past.cast("int64"), [x.ndim], keepdims=False)


@converts("nonzero", widens=False)
def _nonzero(g: Graph, x: Value) -> Value:
    return g.op("NonZero", (x.reshape([1]) if x.dims == () else x).cast("bool"))


@converts("unique")
def _unique(g: Graph, x: Value, is_sorted: Value, *options: Value) -> Any:
    keys = in_full_precision(x) if x.dtype.is_float else x.cast("int64")
    attrs = {"sorted": int(is_sorted.item()), "axis": options[3].item() if options[3:] else None}
    values, *extras = g.node("Unique", [keys], [keys.dtype, "int64", "int64", "int64"], **attrs)
    wanted = [extra for extra, flag in zip(extras, options, strict=False) if flag.item()]
    return [values, *wanted] if wanted else values


@converts("multinomial_from_uniform")
def _multinomial(g: Graph, prob: Value, samples: Value, rows: Value) -> Value:
    chosen = g.op("GatherND", in_full_precision(prob), rows.cast("int64"))
    totals = g.op("Slice", g.op("CumSum", chosen, g.constant(1, "int64")), [0], [-1], [1])
    return reduced("ReduceSum", (totals <= samples.cast(totals.dtype)).cast("int64"), [1])


def accumulated(x: Value, result: Any) -> Value:
    """An operand of a product, in the result's dtype if that is the wider one."""
    is_wider = result.dtype and (result.dtype.is_float, result.dtype.bits) > (x.dtype.is_float, x.dtype.bits)
    return x.cast(result.dtype) if is_wider else x


@converts("matmul")
def _matmul(g: Graph, a: Value, b: Value, *, result: Any) -> Value:
    a = accumulated(a, result)
    return a @ b.cast(a.dtype)


converts("outer")(lambda g, a, b: a.unsqueeze(1) * b)


@converts("einsum")
def _einsum(g: Graph, operands: Sequence[Value], *, subscripts: str) -> Value:
    # Runtimes differ on ellipses and implicit outputs, so every axis gets a letter.
    inputs, output = _labels(subscripts, [x.ndim for x in operands])
    labels = list(dict.fromkeys(label for term in inputs for label in term))
    if len(labels) > 26:
        raise UnsupportedError("it has more axes than there are letters")
    *terms, last = ("".join(chr(ord("a") + labels.index(x)) for x in t) for t in (*inputs, output))
    return g.op("Einsum", *operands, equation=f"{','.join(terms)}->{last}")
