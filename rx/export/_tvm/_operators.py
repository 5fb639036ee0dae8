"""What takes the place of a call that TVM lacks, or reads with another meaning."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import chain
from typing import Any

from rx import op, tir
from rx.arith import normal_form, to_expr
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
from rx.export._agreement import conditions_of
from rx.export._tvm._checks import check, check_each, check_operands, stated_value
from rx.export._tvm._gaps import (
    ascends,
    falls_in_gap,
    known_dims,
    known_integer,
    may_be_negative,
    needs_widening,
)
from rx.export._tvm._kernels import narrow_rounding
from rx.ir import Op, UnsupportedError
from rx.op import as_expr, definition_of, display_name, with_named_sizes
from rx.printer import call_form

Substitute = Callable[[BlockBuilder, Any], Expr]

_substitutes: dict[str, Substitute] = {}
# TVM's rules for these need the rank of each operand, and some an expression for each size.
_NEED_SIZES = """
    builtin.alloc_tensor dequantize eye_like meshgrid nn.attention nn.attention_bias nn.batch_norm
    nn.group_norm nn.instance_norm nn.layer_norm nn.pad nn.rms_norm outer quantize scatter_nd stack
    tensor_to_shape
""".split()
_TO_THE_END = 2**62  # No size is this large.


def replaces(names: str) -> Callable[[Substitute], Substitute]:
    def register(function: Substitute) -> Substitute:
        _substitutes.update({f"relax.{name}": function for name in names.split()})
        return function

    return register


def substitute(builder: BlockBuilder, call: Call) -> Any:
    """The value to bind in place of an operator's call, which may be that call."""
    assert isinstance(call.op, Op)
    name = call.op.name
    result: Any = call.struct_info
    if name == "relax.require":
        stated = getattr(call.args[1].struct_info, "value", None)
        claim = call.args[2].value if stated is None else stated.script(int_dtype="int64")  # type: ignore[attr-defined]
        check(builder, call.args[1], claim or str(call.args[1]))
        return call.args[0]
    if isinstance(result, PrimStructInfo) and result.value is not None and not call.sinfo_args:
        return PrimValue(result.value)
    definition = definition_of(call.op)
    if isinstance(result, PrimStructInfo) and definition and definition.scalar:
        return PrimValue(definition.element(call, *(stated_value(builder, x) for x in call.args)))
    is_built_in = getattr(call.op.get_attr("FMake"), "__module__", "").startswith("rx.op.")
    if not is_built_in or call_form(call)[0] == "R.call_op":
        return _substitutes.get(name, _as_kernel)(builder, call)
    if name.removeprefix("relax.") in _NEED_SIZES:
        call = with_operands(builder, call, [named(builder, call, arg) for arg in call.args])
    is_computed = isinstance(result, TensorStructInfo) and call.op.get_attr("FLegalize")
    if is_computed and result.dtype and 0 in (known_dims(call) or ()):  # TVM would divide by it.
        return op.zeros(result.dims, result.dtype)
    if needs_widening(call):
        return _widened(builder, call)
    check_operands(builder, call)
    # Without its result's shape TVM compiles nothing for a call, and so nothing wrong.
    if falls_in_gap(builder, call) and getattr(call.struct_info, "ndim", 0) >= 0:
        return _as_kernel(builder, call)
    return _substitutes[name](builder, call) if name in _substitutes else call


def emitted(builder: BlockBuilder, call: Expr) -> Any:
    """A variable for a new call, or for what takes its place."""
    return builder.emit(substitute(builder, builder.normalize(call)))


def _widened(builder: BlockBuilder, call: Any) -> Any:
    """A call on narrow floats, computed in float32 and rounded once."""

    def cast(value: Any, like: Any, is_widened: bool) -> Any:
        if isinstance(like, TupleStructInfo):
            items = (builder.emit(TupleGetItem(value, i)) for i in range(len(like.fields)))
            fields = zip(
                value.fields if isinstance(value, Tuple) else items, like.fields, strict=True
            )
            return Tuple([cast(item, field, is_widened) for item, field in fields])
        if not isinstance(like, TensorStructInfo) or like.dtype == like.dtype.working:
            return value
        if like.dtype.bits < 16 and not is_widened:
            raise narrow_rounding(like.dtype)
        return builder.emit(op.astype(value, like.dtype.working if is_widened else like.dtype))

    attrs, operands = dict(call.attrs or {}), call.args
    attrs |= {key: call.struct_info.dtype.working for key in ("dtype", "out_dtype") if key in attrs}
    if "out_dtype" not in attrs:  # Products keep their operands, which accelerators match.
        operands = [cast(x, x.struct_info, True) for x in operands]
    wide = Call(
        call.op, operands, call.attrs and call.attrs._replace(entries=attrs), span=call.span
    )
    return cast(emitted(builder, wide), call.struct_info, False)


def with_operands(builder: BlockBuilder, call: Call, operands: Sequence[Expr]) -> Any:
    if keep_if_same(call.args, operands) is call.args:
        return call
    return builder.normalize(Call(call.op, operands, call.attrs, call.sinfo_args, call.span))


def _as_kernel(builder: BlockBuilder, call: Any) -> Expr:
    legalize, name = call.op.get_attr("FLegalize"), display_name(call.op)
    if legalize is None:
        raise UnsupportedError(f"the operator `{name}`", "give the operator a `lower` function")
    definition = definition_of(call.op)
    if definition and definition.decompose and not definition.lower:
        return _in_parts(builder, definition.decomposed(call), {})
    lowered: Expr = legalize(builder, call)
    if isinstance(lowered, Call) and lowered.op is call.op:
        remedy = "`R.match_cast` the operands to a shape and dtype, or use other operators"
        raise UnsupportedError(f"this use of `{name}`", remedy)
    return lowered


def _in_parts(builder: BlockBuilder, nest: Any, done: dict[int, Expr]) -> Expr:
    """A decomposition, whose own calls may need something in their place."""
    if isinstance(nest, Tuple):
        return Tuple([_in_parts(builder, field, done) for field in nest.fields])
    if isinstance(nest, TupleGetItem):
        return builder.emit(TupleGetItem(_in_parts(builder, nest.tuple_value, done), nest.index))
    if isinstance(nest, Call) and id(nest) not in done:
        operands = [_in_parts(builder, operand, done) for operand in nest.args]
        done[id(nest)] = emitted(builder, Call(nest.op, operands, nest.attrs, nest.sinfo_args))
    return done.get(id(nest), nest)


def named(builder: BlockBuilder, call: Any, operand: Expr) -> Any:
    """An operand of a call, with a symbolic variable for each size that it has."""
    parts = getattr(operand.struct_info, "fields", [operand.struct_info])
    if any(getattr(part, "ndim", 0) < 0 for part in parts):
        remedy = "`R.match_cast` the operand to a rank"
        raise UnsupportedError(f"`{display_name(call.op)}` on an unknown rank", remedy)
    return with_named_sizes(builder, operand)


@replaces("dim concat_shape add_shape sub_shape mul_shape div_floor_shape div_ceil_shape")
def _inferred_shape(builder: BlockBuilder, call: Any) -> Expr:
    operands = [named(builder, call, operand) for operand in call.args]
    sized = with_operands(builder, call, operands)
    for condition in conditions_of(sized) if sized is not call else ():
        check(builder, as_expr(condition), str(condition))
    return ShapeExpr(sized.struct_info.dims)


@replaces("const_shape")
def _const_shape(builder: BlockBuilder, call: Any) -> Expr:
    if call.struct_info.values is None:
        raise UnsupportedError("`R.const_shape` with an unknown extent", "give the extent a size")
    return ShapeExpr(call.struct_info.values)


def _integer(builder: BlockBuilder, scalar: Expr) -> Any:
    """The symbolic value of an integer, which is a scalar or a tensor of rank 0."""
    sinfo: Any = scalar.struct_info
    if isinstance(sinfo, TensorStructInfo):
        shape = builder.emit(op.tensor_to_shape(op.reshape(op.astype(scalar, "int64"), [1])))
        return with_named_sizes(builder, shape).struct_info.dims[0]  # type: ignore[attr-defined]
    return stated_value(builder, scalar).astype("int64")


@replaces("from_extents")
def _from_extents(builder: BlockBuilder, call: Any) -> Expr:
    extents = [_integer(builder, extent) for extent in call.args]
    for operand in call.args:
        check_each(builder, operand, lambda extent, _: extent >= 0, "extent >= 0")
    return ShapeExpr(extents)


@replaces("item")
def _item(builder: BlockBuilder, call: Any) -> Expr:
    if not call.args[0].struct_info.dtype.is_int or call.struct_info.dtype != "int64":
        raise UnsupportedError("`R.item` of anything but an integer", "keep the value in a tensor")
    return PrimValue(_integer(builder, call.args[0]))


@replaces("get_extent")
def _get_extent(builder: BlockBuilder, call: Any) -> Expr:
    extents = named(builder, call, call.args[0]).struct_info.dims
    index = _integer(builder, call.args[1])
    if isinstance(position := normal_form(index), int):
        return PrimValue(extents[position])
    count = len(extents)
    check_each(builder, call.args[1], lambda i, _: (i >= -count) & (i < count), "index in range")
    chosen = extents[0]
    for axis, extent in enumerate(extents[1:], 1):
        chosen = tir.Select(index % count == axis, extent, chosen)
    return PrimValue(chosen)


def _is_pair(value: Expr) -> bool:
    return isinstance(value.struct_info, TupleStructInfo)


@replaces("with_shape")
def _with_shape(builder: BlockBuilder, call: Any) -> Expr:
    x, shape = call.args
    sinfo = call.struct_info.fields[0]
    if sinfo.ndim >= 0 and shape.struct_info.ndim < 0:
        shape = builder.match_cast(shape, ShapeStructInfo(ndim=sinfo.ndim))
    extents = named(builder, call, shape).struct_info.dims
    checked = TensorStructInfo(extents, sinfo.dtype, sinfo.vdevice)
    tensor = builder.match_cast(builder.emit(TupleGetItem(x, 0)) if _is_pair(x) else x, checked)
    return Tuple([tensor, ShapeExpr(extents)])


@replaces("value_of")
def _value_of(builder: BlockBuilder, call: Any) -> Expr:
    return TupleGetItem(call.args[0], 0)


@replaces("shape_of")
def _shape_of(builder: BlockBuilder, call: Any) -> Any:
    return TupleGetItem(call.args[0], 1) if _is_pair(call.args[0]) else call


@replaces("tile")
def _tile(builder: BlockBuilder, call: Any) -> Any:
    """By a shape, it is a broadcast along a new axis before each of the tensor's."""
    if len(call.args) == 1:
        return call
    x, multiples = (named(builder, call, operand) for operand in call.args)
    pairs = list(zip(multiples.struct_info.dims, x.struct_info.dims, strict=True))
    spread = op.expand_dims(x, range(0, 2 * len(pairs), 2))
    return op.reshape(op.broadcast_to(spread, [*chain(*pairs)]), [k * size for k, size in pairs])


@replaces("take")
def _take(builder: BlockBuilder, call: Any) -> Any:
    if call.attrs.mode == "fast" and may_be_negative(call.args[1]):
        return op.take(call.args[0], call.args[1], call.attrs.axis, "wrap")
    return call


@replaces("strided_slice")
def _strided_slice(builder: BlockBuilder, call: Any) -> Expr:
    plain = plain_slice(builder, call)
    return _as_kernel(builder, call) if plain is None else plain


@replaces("reshape")
def _reshape(builder: BlockBuilder, call: Any) -> Any:
    """TVM wants to know what a -1 stands for."""
    x, shape = call.args
    if not isinstance(shape, ShapeExpr) or -1 not in map(normal_form, shape.values):
        return call
    return op.reshape(named(builder, call, x), shape.values)


@replaces("permute_dims")
def _permute_dims(builder: BlockBuilder, call: Any) -> Any:
    """TVM does not learn the rank from the axes."""
    sinfo = call.args[0].struct_info
    if sinfo.ndim >= 0 or call.attrs.axes is None:
        return call
    ranked = TensorStructInfo(None, sinfo.dtype, sinfo.vdevice, len(call.attrs.axes))
    return with_operands(builder, call, [builder.match_cast(call.args[0], ranked)])


@replaces("nn.attention nn.attention_bias")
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


def _position(builder: BlockBuilder, bound: Any, size: Any) -> Any:
    """A bound as a position from 0 to `size`, if it is sure which."""
    if bound is None:
        return None
    if ascends(builder, size, bound) or ascends(builder, _TO_THE_END, bound):
        return size
    position = bound + size if ascends(builder, bound, -1) else bound
    return position if ascends(builder, 0, position, size) else None


def plain_slice(builder: BlockBuilder, call: Any) -> Call | None:
    """The same slice in a form for which TVM infers what rx does, if there is one.

    It gives a negative size where a slice ends before it begins. For a symbolic size it gives a
    formula that it cannot match with the sizes of other tensors, unless it may trust the bounds.
    """
    x, *bounds = call.args
    dims = known_dims(x)
    if dims is None:
        return call  # type: ignore[no-any-return]
    if not all(isinstance(bound, Tuple) for bound in bounds):
        return None
    rows = list(zip(*(map(known_integer, bound.fields) for bound in bounds), strict=True))
    if all(isinstance(value, int) for axis, *rest in rows for value in (dims[axis], *rest)):
        is_trusted = call.attrs.assume_inbound and any(min(row[1:3]) < 0 for row in rows)
        return None if is_trusted or 0 in known_dims(call) else call
    axes, begins, ends = [], [], []
    for axis, begin, end, *step in rows:
        begin, end = (_position(builder, bound, dims[axis]) for bound in (begin, end))
        if not (ascends(builder, begin, end) and ascends(builder, 1, *step)):
            return None
        axes.append(axis % len(dims))
        begins.append(to_expr(begin))
        ends.append(to_expr(end))
    steps = bounds[3] if len(bounds) > 3 else None
    return op.strided_slice(x, axes, begins, ends, steps, assume_inbound=True)
