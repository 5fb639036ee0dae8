"""What takes the place of a call that TVM lacks, or reads with another meaning."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import chain
from typing import Any

from rx import op, tir
from rx.arith import normal_form
from rx.core import (
    BlockBuilder,
    Call,
    Expr,
    PrimStructInfo,
    PrimValue,
    ShapeExpr,
    ShapeStructInfo,
    TensorStructInfo,
    Tuple,
    TupleGetItem,
    TupleStructInfo,
    keep_if_same,
)
from rx.export._tvm._gaps import falls_in_gap, may_be_negative
from rx.export._tvm._slices import plain_slice
from rx.ir import Op
from rx.op import display_name, with_named_sizes
from rx.printer import call_form

Substitute = Callable[[BlockBuilder, Any], Expr]

_substitutes: dict[str, Substitute] = {}
# TVM's rules for these need the rank of each operand, and some an expression for each size.
_NEED_SIZES = """
    builtin.alloc_tensor dequantize eye_like meshgrid nn.attention nn.attention_bias nn.batch_norm
    nn.group_norm nn.instance_norm nn.layer_norm nn.pad nn.rms_norm outer quantize scatter_nd stack
    tensor_to_shape
""".split()


class Obstacle(Exception):
    def __init__(self, problem: str, remedy: str = "") -> None:
        self.problem, self.remedy = problem, remedy


def _replaces(names: str) -> Callable[[Substitute], Substitute]:
    def register(function: Substitute) -> Substitute:
        _substitutes.update({f"relax.{name}": function for name in names.split()})
        return function

    return register


def substitute(builder: BlockBuilder, call: Call) -> Expr:
    """The value to bind in place of an operator's call, which may be that call."""
    assert isinstance(call.op, Op)
    result = call.struct_info
    if isinstance(result, PrimStructInfo) and result.value is not None and not call.sinfo_args:
        return PrimValue(result.value)
    name = call.op.name
    is_built_in = getattr(call.op.get_attr("FMake"), "__module__", "").startswith("rx.op.")
    if not is_built_in or call_form(call)[0] == "R.call_op":
        return _substitutes.get(name, _as_kernel)(builder, call)
    if name.removeprefix("relax.") in _NEED_SIZES:
        call = with_operands(builder, call, [_named(builder, call, arg) for arg in call.args])
    # Without its result's shape TVM compiles nothing for a call, and so nothing wrong.
    if falls_in_gap(builder, call) and getattr(call.struct_info, "ndim", 0) >= 0:
        return _as_kernel(builder, call)
    return _substitutes[name](builder, call) if name in _substitutes else call


def with_operands(builder: BlockBuilder, call: Call, operands: Sequence[Expr]) -> Any:
    if keep_if_same(call.args, operands) is call.args:
        return call
    return builder.normalize(Call(call.op, operands, call.attrs, call.sinfo_args, call.span))


def _as_kernel(builder: BlockBuilder, call: Any) -> Expr:
    legalize, name = call.op.get_attr("FLegalize"), display_name(call.op)
    if legalize is None:
        raise Obstacle(f"the operator `{name}`", "give the operator a `lower` function")
    lowered: Expr = legalize(builder, call)
    if isinstance(lowered, Call) and lowered.op is call.op:
        remedy = "`R.match_cast` the operands to a shape and dtype, or use other operators"
        raise Obstacle(f"this use of `{name}`", remedy)
    return lowered


def _named(builder: BlockBuilder, call: Any, operand: Expr) -> Any:
    """An operand of a call, with a symbolic variable for each size that it has."""
    parts = getattr(operand.struct_info, "fields", [operand.struct_info])
    if any(getattr(part, "ndim", 0) < 0 for part in parts):
        remedy = "`R.match_cast` the operand to a rank"
        raise Obstacle(f"`{display_name(call.op)}` on an unknown rank", remedy)
    return with_named_sizes(builder, operand)


@_replaces("dim concat_shape add_shape sub_shape mul_shape div_floor_shape div_ceil_shape")
def _inferred_shape(builder: BlockBuilder, call: Any) -> Expr:
    operands = [_named(builder, call, operand) for operand in call.args]
    return ShapeExpr(with_operands(builder, call, operands).struct_info.dims)


@_replaces("const_shape")
def _const_shape(builder: BlockBuilder, call: Any) -> Expr:
    if call.struct_info.values is None:
        raise Obstacle("`R.const_shape` with an unknown extent", "give the extent a size")
    return ShapeExpr(call.struct_info.values)


def _integer(builder: BlockBuilder, scalar: Expr) -> Any:
    """The symbolic value of an integer, which is a scalar or a tensor of rank 0."""
    sinfo: Any = scalar.struct_info
    if isinstance(sinfo, TensorStructInfo):
        shape = builder.emit(op.tensor_to_shape(op.reshape(op.astype(scalar, "int64"), [1])))
        return with_named_sizes(builder, shape).struct_info.dims[0]  # type: ignore[attr-defined]
    if sinfo.value is None:
        sinfo = PrimStructInfo(value=tir.Var("s", sinfo.dtype))
        builder.match_cast(scalar, sinfo)
    return sinfo.value.astype("int64")


@_replaces("from_extents")
def _from_extents(builder: BlockBuilder, call: Any) -> Expr:
    return ShapeExpr([_integer(builder, extent) for extent in call.args])


@_replaces("get_extent")
def _get_extent(builder: BlockBuilder, call: Any) -> Expr:
    extents = _named(builder, call, call.args[0]).struct_info.dims
    index = _integer(builder, call.args[1])
    if isinstance(position := normal_form(index), int):
        return PrimValue(extents[position])
    chosen = extents[0]
    for axis, extent in enumerate(extents[1:], 1):
        chosen = tir.Select(index % len(extents) == axis, extent, chosen)
    return PrimValue(chosen)


def _is_pair(value: Expr) -> bool:
    return isinstance(value.struct_info, TupleStructInfo)


@_replaces("with_shape")
def _with_shape(builder: BlockBuilder, call: Any) -> Expr:
    x, shape = call.args
    sinfo = call.struct_info.fields[0]
    if sinfo.ndim >= 0 and shape.struct_info.ndim < 0:
        shape = builder.match_cast(shape, ShapeStructInfo(ndim=sinfo.ndim))
    extents = _named(builder, call, shape).struct_info.dims
    checked = TensorStructInfo(extents, sinfo.dtype, sinfo.vdevice)
    tensor = builder.match_cast(builder.emit(TupleGetItem(x, 0)) if _is_pair(x) else x, checked)
    return Tuple([tensor, ShapeExpr(extents)])


@_replaces("value_of")
def _value_of(builder: BlockBuilder, call: Any) -> Expr:
    return TupleGetItem(call.args[0], 0)


@_replaces("shape_of")
def _shape_of(builder: BlockBuilder, call: Any) -> Any:
    return TupleGetItem(call.args[0], 1) if _is_pair(call.args[0]) else call


@_replaces("tile")
def _tile(builder: BlockBuilder, call: Any) -> Any:
    """By a shape, it is a broadcast along a new axis before each of the tensor's."""
    if len(call.args) == 1:
        return call
    x, multiples = (_named(builder, call, operand) for operand in call.args)
    pairs = list(zip(multiples.struct_info.dims, x.struct_info.dims, strict=True))
    spread = op.expand_dims(x, range(0, 2 * len(pairs), 2))
    return op.reshape(op.broadcast_to(spread, [*chain(*pairs)]), [k * size for k, size in pairs])


@_replaces("take")
def _take(builder: BlockBuilder, call: Any) -> Any:
    if call.attrs.mode == "fast" and may_be_negative(call.args[1]):
        return op.take(call.args[0], call.args[1], call.attrs.axis, "wrap")
    return call


@_replaces("strided_slice")
def _strided_slice(builder: BlockBuilder, call: Any) -> Expr:
    plain = plain_slice(builder, call)
    return _as_kernel(builder, call) if plain is None else plain


@_replaces("reshape")
def _reshape(builder: BlockBuilder, call: Any) -> Any:
    """TVM wants to know what a -1 stands for."""
    x, shape = call.args
    if not isinstance(shape, ShapeExpr) or -1 not in map(normal_form, shape.values):
        return call
    return op.reshape(_named(builder, call, x), shape.values)


@_replaces("permute_dims")
def _permute_dims(builder: BlockBuilder, call: Any) -> Any:
    """TVM does not learn the rank from the axes."""
    sinfo = call.args[0].struct_info
    if sinfo.ndim >= 0 or call.attrs.axes is None:
        return call
    ranked = TensorStructInfo(None, sinfo.dtype, sinfo.vdevice, len(call.attrs.axes))
    return with_operands(builder, call, [builder.match_cast(call.args[0], ranked)])


@_replaces("median")
def _median(builder: BlockBuilder, call: Any) -> Any:
    if len(call.attrs.axis or ()) > 1:
        raise Obstacle("`R.median` over several axes", "`R.reshape` them into one")
    return call


@_replaces("nn.attention nn.attention_bias")
def _attention(builder: BlockBuilder, call: Any) -> Any:
    """TVM's kernel wants as many heads of keys and values as of queries."""
    query, key, value, *bias = call.args
    heads, shared = (normal_form(x.struct_info.dims[2]) for x in (query, key))
    if heads == shared:
        return call
    if not isinstance(group := heads // shared, int):
        return _as_kernel(builder, call)
    repeated = (builder.emit(op.repeat(x, group, axis=2)) for x in (key, value))
    return with_operands(builder, call, [query, *repeated, *bias])
