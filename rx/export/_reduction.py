"""Converters for statistics, searching, sorting and products of tensors."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import reduce
from operator import add, mul, or_
from string import ascii_lowercase
from typing import Any, NamedTuple, TypeAlias

from rx import topi
from rx.export._converter import converts, filled, widened
from rx.export._elementwise import as_float, in_full_precision
from rx.export._graph import Graph, Value
from rx.ir import DataType, UnsupportedError
from rx.op import FAR_END
from rx.topi import Labels, einsum_labels, einsum_steps

Axes: TypeAlias = Sequence[int] | None

_REDUCTIONS = {"add": "ReduceSum", "mul": "ReduceProd", "max": "ReduceMax", "min": "ReduceMin"}


def reduced(op_type: str, x: Value, axes: Axes, keepdims: bool = True) -> Value:
    if axes is not None and not axes:
        return x
    if axes is not None and x.dims is not None:  # ONNX Runtime misreads -1 if `x` is empty.
        axes = [axis % x.ndim for axis in axes]
    return x.graph.op(op_type, x, axes, keepdims=int(keepdims))


def combined(how: str, x: Value, shape: Value, start: int) -> Value:
    """Integers reduced to a shape that broadcasts to theirs.

    They are scattered, since ONNX Runtime's reductions go through float64 or lack the dtype.
    """
    g, starts = x.graph, filled(x.graph, shape, start, x.dtype).reshape([-1])
    places = g.arange(g.op("Size", starts)).reshape(shape).expand(x.shape)
    flat = places.reshape([-1]), x.reshape([-1])
    return g.op("ScatterElements", starts, *flat, reduction=how).reshape(shape)


def folded(how: str, x: Value, axes: Axes, keepdims: bool, start: int) -> Value:
    if x.dtype.is_float:
        return reduced(_REDUCTIONS[how], x, axes, keepdims)
    if axes is None and not keepdims:
        return combined(how, x, x.graph.vector([]), start)
    gone = range(x.ndim) if axes is None else [axis % x.ndim for axis in axes]
    shape = x.graph.vector([1 if axis in gone else x.size(axis) for axis in range(x.ndim)])
    result = combined(how, x, shape, start)
    return result if keepdims or not gone else x.graph.op("Squeeze", result, list(gone))


def _extreme(how: str) -> Callable[..., Value]:
    def extreme(g: Graph, x: Value, *, axis: Axes, keepdims: bool, result: Any) -> Value:
        limits = topi.extremes(result.dtype or x.dtype)
        if not x.dtype.is_float:
            return folded(how, x, axis, keepdims, limits[how == "min"])
        found = reduced(_REDUCTIONS[how], x, axis, keepdims)
        if math.isfinite(limits[0]):  # There is no infinity to give for an empty axis.
            found = g.op("Clip", found, *limits)
        nans = reduced("ReduceSum", g.op("IsNaN", x).cast("int32"), axis, keepdims)
        return g.op("Where", nans > 0, math.nan, found)

    return extreme


converts("sum")(lambda g, x, *, axis, keepdims: folded("add", x, axis, keepdims, 0))
converts("prod")(lambda g, x, *, axis, keepdims: folded("mul", x, axis, keepdims, 1))
converts("max")(_extreme("max"))
converts("min")(_extreme("min"))


def _count(g: Graph, x: Value, axes: Axes) -> Value:
    """How many elements a reduction combines into one."""
    sizes = [g.op("Size", x)] if axes is None else [x.size(axis) for axis in axes]
    return reduce(mul, sizes, g.constant(1, "int64"))


@converts("mean")
def _any_mean(g: Graph, x: Value, *, axis: Axes, keepdims: bool, result: Any) -> Any:
    if x.dtype.is_float or result.dtype.is_float:
        return _mean(g, as_float(x), axis=axis, keepdims=keepdims)
    x = x.cast("int64") if x.dtype.bits < 64 else x
    high, low = (folded("add", replace(h, dims=x.dims), axis, keepdims, 0) for h in topi.halves(x))
    return topi.mean_of_halves(high, low, _count(g, x, axis).cast(x.dtype))


def _mean(g: Graph, x: Value, *, axis: Axes, keepdims: bool) -> Value:
    total = reduced("ReduceSum", in_full_precision(x), axis, keepdims)
    return total / _count(g, x, axis).cast(total.dtype)


@converts("variance")
def _variance(g: Graph, x: Value, *, axis: Axes, keepdims: bool) -> Value:
    x = in_full_precision(x) if x.dtype.is_float else x.cast("float64")
    centred = x - _mean(g, x, axis=axis, keepdims=True)
    return _mean(g, replace(centred * centred, dims=x.dims), axis=axis, keepdims=keepdims)


@converts("std")
def _std(g: Graph, x: Value, *, axis: Axes, keepdims: bool) -> Value:
    return g.op("Sqrt", _variance(g, x, axis=axis, keepdims=keepdims))


def _terms(x: Value, axis: int | None, dtype: str) -> Value:
    """What a running total goes over, in a dtype that ONNX Runtime accumulates in."""
    terms = widened((x.reshape([-1]) if axis is None else x).cast(dtype))
    terms = in_full_precision(terms) if terms.dtype.is_float else terms.cast("int64")
    return replace(terms, dims=(None,) if axis is None else x.dims)


@converts("cumsum")
def _cumsum(g: Graph, x: Value, *, axis: int | None, exclusive: bool, result: Any) -> Value:
    terms, along = _terms(x, axis, result.dtype), g.constant(axis or 0, "int64")
    return g.op("CumSum", terms, along, exclusive=int(bool(exclusive)))


@converts("cumprod")
def _cumprod(g: Graph, x: Value, *, axis: int | None, exclusive: bool, result: Any) -> Value:
    # This opset has no running product, so each result gets a row of its own factors.
    terms = _terms(x, axis, result.dtype)
    axis = (axis or 0) % terms.ndim
    places = g.arange(terms.size(axis))
    ends = (places if exclusive else places + 1).unsqueeze(1)
    is_factor = (places < ends).unsqueeze(*range(2, 1 + terms.ndim - axis))
    factors = g.op("Where", is_factor, terms.unsqueeze(axis), 1)
    return folded("mul", replace(factors, dims=(None,) * (terms.ndim + 1)), [axis + 1], False, 1)


def _keys(x: Value) -> Value:
    """Values in the same order, in a dtype that ONNX Runtime can search and sort."""
    return (x + 2**63).cast("int64") if x.dtype == "uint64" else x


def _from_keys(keys: Value, like: Value) -> Value:
    return keys.cast(like.dtype) + 2**63 if like.dtype == "uint64" else keys


@converts("median")
def _median(g: Graph, x: Value, *, axis: Axes, keepdims: bool) -> Any:
    axes = list(range(x.ndim)) if axis is None else [a % x.ndim for a in axis]
    kept, count = [a for a in range(x.ndim) if a not in axes], _count(g, x, axes)
    rows = x.transpose(kept + axes).reshape([*map(x.size, kept), count])
    keys = _keys(rows)
    _, order = g.node("TopK", [keys, g.vector([count])], [keys.dtype, "int64"], largest=0)
    places = g.op("Gather", order, [(count - 1) / 2], axis=len(kept))
    places = _first_nan_or(g, rows, places, len(kept), keepdims=True)
    values = g.op("GatherElements", rows, places, axis=len(kept))
    shape = [1 if a in axes else x.size(a) for a in (range(x.ndim) if keepdims else kept)]
    has_places = axis is not None and len(axis) == 1
    return (values.reshape(shape), places.reshape(shape)) if has_places else values.reshape(shape)


def _first_nan_or(g: Graph, x: Value, places: Value, axis: int, keepdims: bool) -> Value:
    """ONNX leaves open where a search ends if there is a NaN."""
    if not x.dtype.is_float:
        return places
    nans = g.op("IsNaN", x).cast("int32")
    has_nan = reduced("ReduceMax", nans, [axis], keepdims) > 0
    return g.op("Where", has_nan, g.op("ArgMax", nans, axis=axis, keepdims=int(keepdims)), places)


def _place_of(op_type: str) -> Callable[..., Value]:
    def place(g: Graph, x: Value, *, axis: int | None, keepdims: bool) -> Value:
        if axis is None:
            found = place(g, x.reshape([-1]), axis=0, keepdims=False)
            return found.reshape([1] * x.ndim) if keepdims else found
        axis = axis % x.ndim if x.dims else axis
        found = g.op(op_type, _keys(x), axis=axis, keepdims=int(keepdims))
        return _first_nan_or(g, x, found, axis, keepdims)

    return place


converts("argmax")(_place_of("ArgMax"))
converts("argmin")(_place_of("ArgMin"))


@converts("topk")
def _topk(g: Graph, x: Value, *, k: int, axis: int, ret_type: str, largest: bool) -> Any:
    count = g.vector([x.size(axis) if k < 1 else k])
    if count.data is not None and count.item() == 0:  # Which ONNX's checker forbids.
        both = [x, x.cast("int64")]
    else:
        keys = _keys(x)
        both = g.node("TopK", [keys, count], [keys.dtype, "int64"], axis=axis, largest=int(largest))
        both = [_from_keys(both[0], x), both[1]]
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
    if x.dtype.is_float and boundaries.dtype.is_float:  # But no number is past NaN.
        is_past &= ~g.op("IsNaN", boundaries) | (g.op("IsNaN", column) & right)
    return reduced("ReduceSum", is_past.cast("int64"), [x.ndim], keepdims=False)


@converts("nonzero", widens=False)
def _nonzero(g: Graph, x: Value) -> Value:
    return g.op("NonZero", (x.reshape([1]) if x.dims == () else x).cast("bool"))


@converts("unique")
def _unique(g: Graph, x: Value, is_sorted: Value, *options: Value) -> Any:
    keys = in_full_precision(x) if x.dtype.is_float else _keys(x).cast("int64")
    if x.dtype.is_float:
        nans = reduced("ReduceSum", g.op("IsNaN", keys).cast("int32"), None, keepdims=False)
        g.require(nans.equals(0), "R.unique in ONNX needs elements that are not NaN")
    attrs = {"sorted": int(is_sorted.item()), "axis": options[3].item() if options[3:] else None}
    values, *extras = g.node("Unique", [keys], [keys.dtype, "int64", "int64", "int64"], **attrs)
    wanted = [extra for extra, flag in zip(extras, options, strict=False) if flag.item()]
    values = _from_keys(values, x)
    return [values, *wanted] if wanted else values


@converts("multinomial_from_uniform")
def _multinomial(g: Graph, prob: Value, samples: Value, rows: Value) -> Value:
    chosen = g.op("GatherND", in_full_precision(prob), rows.cast("int64"))
    totals = g.op("Slice", g.op("CumSum", chosen, g.constant(1, "int64")), [0], [-1], [1])
    return reduced("ReduceSum", (totals <= samples.cast(totals.dtype)).cast("int64"), [1])


def accumulated(x: Value, result: Any) -> Value:
    """An operand of a product, in the result's dtype if that is the wider one."""
    if not result.dtype:
        return x
    is_wider = (result.dtype.is_float, result.dtype.bits) > (x.dtype.is_float, x.dtype.bits)
    return x.cast(result.dtype) if is_wider else x


@converts("matmul", widens=False)
def _matmul(g: Graph, a: Value, b: Value, *, result: Any) -> Value:
    if a.dtype.bits == b.dtype.bits == 8 and fits_integer_product(a, b, result.dtype):
        return integer_product("MatMulInteger", a, b, a.size(-1))
    a = accumulated(widened(a), result)
    return a @ b.cast(a.dtype)


converts("outer")(lambda g, a, b: a.unsqueeze(1) * b)


@converts("einsum")
def _einsum(g: Graph, operands: Sequence[Value], *, subscripts: str) -> Value:
    # Runtimes differ on ellipses and implicit outputs, so every axis gets a letter.
    inputs, output = einsum_labels(subscripts, [x.ndim for x in operands])
    labels = list(dict.fromkeys(label for term in inputs for label in term))
    if len(labels) > len(ascii_lowercase):
        raise UnsupportedError("it has more axes than there are letters")
    letters = dict(zip(labels, ascii_lowercase, strict=False))

    def contracted(factors: Sequence[Value], terms: Sequence[Labels], kept: Labels) -> Value:
        *left, right = ("".join(letters[label] for label in term) for term in (*terms, kept))
        return g.op("Einsum", *factors, equation=f"{','.join(left)}->{right}")

    # They also choose their own order for more than two operands, so each pair gets a node.
    factors = list(_einsum_factors(g, operands, inputs))
    result, held, steps = factors[0], inputs[0], list(einsum_steps(inputs, output))
    for number, (position, needed) in enumerate(steps, 1):
        kept = sorted(needed) if number < len(steps) else output
        result, held = contracted([result, factors[position]], [held, inputs[position]], kept), kept
    result = result if steps else contracted(factors, inputs, output)
    unsure = [
        x.size(axis).equals(0)
        for x, term in zip(operands, inputs, strict=True)
        for axis, label in enumerate(term)
        if label not in output and not (x.dims or ())[axis]
    ]
    if steps and unsure and result.dtype.is_float:  # The added 0 may have met an infinity.
        result = g.op("Where", reduce(or_, unsure).reshape([]), 0, result)
    for x, term in zip(operands, inputs, strict=True):  # Drop what was added to an empty axis.
        ends = {
            output.index(label): g.op("Min", x.size(axis), 1) * FAR_END
            for axis, label in enumerate(term)
            if label in output and not (x.dims or ())[axis]
        }
        if ends:
            result = g.op("Slice", result, [0] * len(ends), [*ends.values()], [*ends])
    return result


def _einsum_factors(
    g: Graph, operands: Sequence[Value], inputs: Sequence[Labels]
) -> Iterator[Value]:
    sizes = {
        label: x.size(axis)
        for x, term in zip(operands, inputs, strict=True)
        for axis, label in enumerate(term)
        if (x.dims or ())[axis] != 1
    }
    for x, term in zip(operands, inputs, strict=True):
        dims = list(x.dims or ())
        # ONNX's checker does not broadcast, so an axis of 1 gets the size that another operand has.
        if ones := [a for a, label in enumerate(term) if dims[a] == 1 and label in sizes]:
            shape = g.vector([sizes[k] if a in ones else x.size(a) for a, k in enumerate(term)])
            x = x.expand(shape)
        # ONNX Runtime crashes on an empty axis, so that gets one element of 0.
        if axes := [axis for axis, dim in enumerate(dims) if not dim or axis in ones]:
            is_empty = [x.size(axis).equals(0) for axis in axes]
            x = g.op("Pad", x, [0] * len(axes) + is_empty, None, axes)
        yield x


# Products of narrow integers, which ONNX has as operators of their own


_SUM_BYTES = 4  # They add up in int32, and wrap around.


class _Byte(NamedTuple):
    stored: Value
    zero_point: Value | None


def fits_integer_product(a: Value, b: Value, result: DataType) -> bool:
    """Whether `integer_product` gives all the bits of a result."""
    return not (a.dtype.is_float or b.dtype.is_float) and result.is_int and result.bits <= 32


def integer_product(op_type: str, a: Value, b: Value, depth: Value, **attrs: Any) -> Value:
    """MatMulInteger or ConvInteger over an axis of size `depth`, byte by byte if need be."""
    terms = []
    for i, left in enumerate(_bytes(a)):
        for j, right in enumerate(_bytes(b)[: _SUM_BYTES - i]):
            inputs = [left.stored, right.stored, left.zero_point, right.zero_point]
            (term,) = a.graph.node(op_type, inputs, ["int32"], **attrs)
            terms.append(term * 256 ** (i + j) if i + j else term)
    total: Value = reduce(add, terms)
    if depth.data is not None and depth.item():
        return total
    return total * (depth > 0).cast("int32")  # ONNX Runtime does not write a sum of nothing.


def _bytes(x: Value) -> list[_Byte]:
    """The digits in base 256, lowest first.

    All are stored unsigned: on processors without VNNI, ONNX Runtime's products of uint8 and int8
    saturate at 16 bits.
    """
    g, count = x.graph, min(max(x.dtype.bits // 8, 1), _SUM_BYTES)
    shifted = (
        g.op("BitShift", x.cast("uint32"), 8 * i, direction="RIGHT") for i in range(1, count)
    )
    *lower, top = (part.cast("uint8") for part in (x, *shifted))
    is_signed = x.dtype.is_int and not x.dtype.is_unsigned
    zero = g.constant(128, "uint8") if is_signed else None
    highest = _Byte(g.op("BitwiseXor", top, zero) if zero else top, zero)
    return [*(_Byte(part, None) for part in lower), highest]
