"""The calls of TVM's own operators that it refuses, or for which it computes something else."""

from __future__ import annotations

from collections.abc import Callable
from itertools import pairwise
from typing import Any

from rx.arith import normal_form
from rx.core import BlockBuilder, Constant, Expr, Tuple
from rx.op import Kind, definition_of, unproved_agreements

Test = Callable[[BlockBuilder, Any], bool]

_tests: dict[str, list[Test]] = {}


def _gap_in(names: str) -> Callable[[Test], Test]:
    def register(test: Test) -> Test:
        for name in names.split():
            _tests.setdefault(f"relax.{name}", []).append(test)
        return test

    return register


def falls_in_gap(builder: BlockBuilder, call: Any) -> bool:
    is_elementwise = getattr(definition_of(call.op), "kind", None) is Kind.ELEMENTWISE
    if is_elementwise and _sizes_may_differ(builder, call):
        return True
    return any(test(builder, call) for test in _tests.get(call.op.name, ()))


def known_dims(value: Expr) -> Any:
    """The dimensions, if there is an expression for each."""
    dims = value.struct_info._normal_dims()  # type: ignore[attr-defined]
    return None if dims is None or None in dims else dims


def known_integer(scalar: Any) -> Any:
    value = scalar.struct_info.value
    return None if value is None or value.dtype.is_float else normal_form(value)


def ascends(builder: BlockBuilder, *values: Any) -> bool:
    facts = builder.scope.facts
    return None not in values and all(facts.proves(a <= b) for a, b in pairwise(values))


def may_be_negative(indices: Any) -> bool:
    """TVM reads outside the tensor for an index that counts from the end."""
    if isinstance(indices, Tuple):
        return any(map(may_be_negative, indices.fields))
    if isinstance(indices, Constant):
        return bool((indices.data.numpy() < 0).any())
    literal = getattr(getattr(indices.struct_info, "value", None), "value", None)
    if isinstance(literal, int):
        return literal < 0
    return not getattr(indices.struct_info, "dtype", "").startswith("uint")


@_gap_in("gather_elements gather_nd index_put index_tensor scatter_elements scatter_nd")
def _indices_from_the_end(builder: BlockBuilder, call: Any) -> bool:
    is_mean = (call.attrs or {}).get("reduction") == "mean"  # TVM divides by 2 for each update.
    return is_mean or may_be_negative(call.args[1])


@_gap_in("broadcast_to dequantize index_put nn.prelu quantize scatter_nd")
def _sizes_may_differ(builder: BlockBuilder, call: Any) -> bool:
    """TVM does not wait for the run to see whether two sizes are equal, or one is 1."""
    return bool(unproved_agreements(builder, call))


@_gap_in("slice_scatter")
def _unusual_scatter(builder: BlockBuilder, call: Any) -> bool:
    dims, (begin, end, step) = known_dims(call.args[0]), map(known_integer, call.args[2:])
    size = dims and dims[call.attrs.axis]
    return not (ascends(builder, 0, begin, end, size) and ascends(builder, 1, step))


@_gap_in("arange")
def _descending_range(builder: BlockBuilder, call: Any) -> bool:
    start, end, step = bounds = list(map(known_integer, call.args))
    if None in bounds:
        return bool(known_dims(call) == (0,))
    return not (ascends(builder, start, end) and ascends(builder, 1, step))


@_gap_in("split")
def _unsorted_cuts(builder: BlockBuilder, call: Any) -> bool:
    cuts = call.attrs.indices_or_sections
    return not isinstance(cuts, int) and any(a >= b for a, b in pairwise((0, *cuts)))


@_gap_in("reshape")
def _empty_shape(builder: BlockBuilder, call: Any) -> bool:
    """To TVM a 0 means "as before"."""
    return 0 in (known_dims(call) or ())


@_gap_in("nn.adaptive_avg_pool2d nn.adaptive_avg_pool3d")
def _uneven_windows(builder: BlockBuilder, call: Any) -> bool:
    dims, sizes, layout = known_dims(call.args[0]), call.attrs.output_size, call.attrs.layout
    if dims is None or sizes is None or len(dims) != len(layout):
        return False
    lengths = (dims[layout.index(axis)] for axis in "DHW"[-len(sizes) :])
    return any(size and length % size != 0 for length, size in zip(lengths, sizes, strict=True))


@_gap_in("nn.batch_norm nn.group_norm nn.instance_norm nn.layer_norm")
def _ignored_flags(builder: BlockBuilder, call: Any) -> bool:
    return not (call.attrs.center and call.attrs.scale)


@_gap_in("nn.attention nn.attention_bias")
def _more_queries_than_keys(builder: BlockBuilder, call: Any) -> bool:
    query, key = map(known_dims, call.args[:2])
    return call.attrs.causal_mask == "BottomRight" and not ascends(builder, query[1], key[1])


@_gap_in("logical_and logical_not logical_or logical_xor")
def _not_booleans(builder: BlockBuilder, call: Any) -> bool:
    return call.args[0].struct_info.dtype not in ("", "bool")


@_gap_in("mean std variance")
def _integers(builder: BlockBuilder, call: Any) -> bool:
    return bool(call.args[0].struct_info.dtype.is_int)


@_gap_in("image.resize2d image.resize3d")
def _other_dtype(builder: BlockBuilder, call: Any) -> bool:
    return bool(call.struct_info.dtype != call.args[0].struct_info.dtype)


_gap_in("concat")(lambda builder, call: call.attrs.axis is None)
_gap_in("meshgrid")(lambda builder, call: call.attrs.indexing == "xy")
_gap_in("image.affine_grid")(lambda builder, call: "align_corners" in (call.attrs or ()))
# Its kernel wants the coordinates on the grid's second axis, and not on the last.
_gap_in("image.grid_sample")(lambda builder, call: True)
