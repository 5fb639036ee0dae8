"""Other formulas for the calls whose values TVM computes otherwise, in TVM's own operators."""

from __future__ import annotations

from math import prod
from typing import Any

from rx import op, te, tir, topi
from rx.arith import builders
from rx.core import BlockBuilder, Constant, Expr, TensorStructInfo, Tuple
from rx.export._agreement import seeded_draws
from rx.export._tvm._checks import check_each
from rx.export._tvm._gaps import known_dims
from rx.export._tvm._operators import emitted, named, replaces, substitute, with_operands
from rx.ir import UnsupportedError
from rx.op import display_name, with_named_sizes


def _is_float(x: Expr) -> bool:
    sinfo = x.struct_info
    return isinstance(sinfo, TensorStructInfo) and sinfo.dtype.is_float


def _is_nan(x: Any) -> Any:
    dtype = x.struct_info.dtype
    return op.isnan(x if dtype == dtype.working else op.astype(x, dtype.working))


@replaces("nn.relu")
def _relu(builder: BlockBuilder, call: Any) -> Any:
    """TVM's maximum, and all that is built on it, drops a NaN."""
    (x,) = call.args
    return op.where(x < 0, 0, x) if _is_float(x) else call


@replaces("maximum minimum")
def _extreme(builder: BlockBuilder, call: Any) -> Any:
    a, b = call.args
    if not (_is_float(a) and _is_float(b)):
        return call
    a_wins = a > b if call.op.name == "relax.maximum" else a < b
    return op.where(op.logical_or(a_wins, _is_nan(a)), a, b)


@replaces("clip")
def _clip(builder: BlockBuilder, call: Any) -> Any:
    x = call.args[0]
    return op.where(_is_nan(x), x, call) if _is_float(x) else call


@replaces("wrap_param")
def _wrap_param(builder: BlockBuilder, call: Any) -> Any:
    return substitute(builder, builder.normalize(op.astype(call.args[0], call.attrs.dtype)))


@replaces("nn.dropout")
def _dropout(builder: BlockBuilder, call: Any) -> Any:
    return Tuple([call.args[0], op.ones_like(call.args[0])])


@replaces("nn.attention_var_len")
def _not_compiled(builder: BlockBuilder, call: Any) -> Any:
    raise UnsupportedError(f"`{display_name(call.op)}`, for which TVM has no kernel")


@replaces("squeeze")
def _squeeze(builder: BlockBuilder, call: Any) -> Any:
    """TVM looks for no ones among symbolic sizes."""
    before, after = known_dims(call.args[0]), known_dims(call)
    is_static = before is None or all(isinstance(size, int) for size in before)
    return call if is_static or after is None else op.reshape(call.args[0], call.struct_info.dims)


def _sort_keys(x: te.Tensor) -> Any:
    """Integers in the order of the elements, where NaN is largest and the zeros are equal."""

    def key(*index: Any) -> Any:
        element = x[index]
        if not x.dtype.is_float:
            return element.astype("int64") ^ (-(2**63) if x.dtype == "uint64" else 0)
        number, whole = element.astype(x.dtype.working), f"int{x.dtype.working.bits}"
        size = tir.reinterpret(whole, tir.abs(number))
        return tir.Select(
            tir.isnan(number), tir.max_value(whole), tir.Select(number < 0, -size, size)
        )

    return te.compute(x.shape, key, "keys")


@replaces("sort argsort topk")
def _sorting(builder: BlockBuilder, call: Any) -> Any:
    """TVM sorts few dtypes, and a NaN leaves the other elements out of order."""
    sinfo, attrs, name = call.args[0].struct_info, call.attrs, call.op.name
    if sinfo.dtype in ("", "int32", "int64") or sinfo.ndim < 0:
        return call
    x = named(builder, call, call.args[0])
    keys, dtype = builder.emit_te(_sort_keys, x), attrs.get("dtype") or "int64"
    if name == "relax.topk":
        order = builder.emit(op.topk(keys, attrs.k, attrs.axis, "indices", attrs.largest, "int64"))
        wanted = attrs.ret_type
    else:
        order = builder.emit(op.argsort(keys, attrs.axis, attrs.descending, "int64"))
        wanted = "values" if name == "relax.sort" else "indices"
    values = op.gather_elements(x, order, attrs.axis % sinfo.ndim)
    if 0 in known_dims(order):  # TVM gathers nothing empty.
        values = op.zeros_like(order, sinfo.dtype)
    indices = order if dtype == "int64" else op.astype(order, dtype)
    return {"both": Tuple([values, indices]), "values": values, "indices": indices}[wanted]


@replaces("median")
def _median(builder: BlockBuilder, call: Any) -> Any:
    """The middle of the sorted elements, or the first NaN."""
    x, axes = named(builder, call, call.args[0]), call.attrs.axis
    dims, result = x.struct_info.dims, with_operands(builder, call, [x]).struct_info
    gone = range(len(dims)) if axes is None else [axis % len(dims) for axis in axes]
    kept = [axis for axis in range(len(dims)) if axis not in gone]
    count = prod(dims[axis] for axis in gone)
    moved = op.permute_dims(x, [*kept, *gone]) if dims else x
    rows = builder.emit(op.reshape(moved, [*(dims[axis] for axis in kept), count]))

    order = emitted(builder, op.argsort(rows, -1, dtype="int64"))
    places = builder.emit_te(_middle_or_nan, rows, order)
    values = op.gather_elements(rows, places, len(kept))
    if isinstance(result, TensorStructInfo):
        return op.reshape(values, result._all_dims() or ())
    return Tuple([op.reshape(part, result.fields[0].dims) for part in (values, places)])


def _middle_or_nan(rows: te.Tensor, order: te.Tensor) -> Any:
    *outer, count = rows.shape
    k = te.reduce_axis((0, count), "k")

    def nan_at(*index: Any) -> Any:
        is_nan = (
            tir.isnan(rows[(*index, k)].astype(rows.dtype.working))
            if rows.dtype.is_float
            else False
        )
        return te.min(tir.Select(is_nan, k, count), k)

    first = te.compute(outer, nan_at, "first_nan")

    def place(*index: Any) -> Any:
        row = index[:-1]
        return tir.Select(first[row] < count, first[row], order[(*row, (count - 1) // 2)])

    return te.compute([*outer, 1], place, "middle")


@replaces("multinomial_from_uniform")
def _multinomial(builder: BlockBuilder, call: Any) -> Any:
    """TVM's may draw an outcome beyond the last."""

    prob, samples, rows = (named(builder, call, operand) for operand in call.args)
    dtype = prob.struct_info.dtype.working
    chosen = emitted(builder, op.take(op.astype(prob, dtype), op.flatten(rows), 0))
    totals = emitted(builder, op.strided_slice(op.cumsum(chosen, 1), [1], [0], [-1]))
    is_passed = emitted(builder, op.less_equal(totals, op.astype(samples, dtype)))
    drawn = emitted(builder, op.sum(op.astype(is_passed, "int64"), 1, True))
    return op.astype(drawn, call.struct_info.dtype)


@replaces("dynamic_strided_slice")
def _dynamic_strided_slice(builder: BlockBuilder, call: Any) -> Any:
    """TVM has its own results for negative bounds."""
    x, *bounds = (named(builder, call, operand) for operand in call.args)

    def spans(data: te.Tensor, *columns: te.Tensor) -> list[Any]:
        rows = enumerate(data.shape)
        return [topi.slice_bounds(size, *(c[axis] for c in columns)) for axis, size in rows]

    def lengths(data: te.Tensor, *columns: te.Tensor) -> Any:
        def length(i: Any) -> Any:
            chosen: Any = tir.const(0, "int64")
            for axis, (_, count) in enumerate(spans(data, *columns)):
                chosen = tir.Select(builders.equal(i, axis), count, chosen)
            return chosen

        return te.compute([data.ndim], length, "lengths")

    def sliced(data: te.Tensor, begin: Any, end: Any, steps: Any, shape: Any) -> Any:
        def element(*index: Any) -> Any:
            starts = (first for first, _ in spans(data, begin, end, steps))
            rows = enumerate(zip(starts, index, strict=True))
            return data(*(first + i * steps[axis].astype("int64") for axis, (first, i) in rows))

        return te.compute(shape, element, "slice")

    check_each(builder, bounds[2], lambda step, _: builders.not_equal(step, 0), "steps != 0")
    extents = builder.emit(op.tensor_to_shape(builder.emit_te(lengths, x, *bounds)))
    shape = with_named_sizes(builder, extents).struct_info.dims  # type: ignore[attr-defined]
    return builder.call_te(sliced, x, *bounds, list(shape))


@replaces("random_uniform random_normal")
def _draws(builder: BlockBuilder, call: Any) -> Any:
    if call.attrs.get("seed") is None:
        raise UnsupportedError(f"`{display_name(call.op)}`", "pass random tensors as arguments")
    return Constant(seeded_draws(call))
