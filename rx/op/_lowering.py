"""Replacing an operator's call by the call of a kernel made from its tensor expression."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from typing import Any, NamedTuple

from rx.arith import ALL, ANY, NON_NEGATIVE, Condition, builders, normal_form, to_expr, variables_in
from rx.arith.nodes import PrimExpr
from rx.arith.nodes import Var as ScalarVar
from rx.core import (
    BlockBuilder,
    Call,
    Constant,
    Expr,
    ObjectStructInfo,
    PrimStructInfo,
    ShapeExpr,
    ShapeStructInfo,
    StructInfo,
    TensorStructInfo,
    Tuple,
    TupleGetItem,
    TupleStructInfo,
    Var,
    known_struct_info,
)
from rx.ir import ArgumentError, GlobalVar, Node, Op, set_field
from rx.op._calls import call_tir
from rx.op._definition import Definition, definition_of, display_name
from rx.op._emit_te import Arguments
from rx.te import PlaceholderOp, Tensor, operations_behind
from rx.tir import AssertStmt, Stmt, as_tuple
from rx.tir.intrinsics import all as all_of
from rx.tir.intrinsics import any as any_of
from rx.topi import cast

# Kernels are named as in TVM, because modules compare by the names of their functions.
_SCALAR_FUNCTIONS = """
    abs acos acosh asin asinh atan atanh bitwise_not ceil clip cos cosh exp floor isfinite isinf
    isnan log logical_not negative round rsqrt sigmoid sign sin sinh sqrt square tan tanh trunc
"""
_KERNEL_NAMES = {name: f"tir_{name}" for name in _SCALAR_FUNCTIONS.split()} | {
    "astype": "cast",
    "collapse_sum_like": "collapse_sum",
    "collapse_sum_to": "collapse_sum",
    "concat": "concatenate",
    "eye_like": "eye",
    "flatten": "reshape",
    "full_like": "full",
    "gather_elements": "gather",
    "gather_nd": "te_gather_nd",
    "layout_transform": "te_layout_transform",
    "leakyrelu": "leaky_relu",
    "ones_like": "ones",
    "permute_dims": "transpose",
    "zeros_like": "zeros",
}


def lower_call(builder: BlockBuilder, call: Call, definition: Definition) -> Expr:
    """The `call_tir` that computes a call, or the call itself if it cannot be lowered."""
    call = _normalized(builder, call)
    if not all(_is_ranked(arg.struct_info) for arg in call.args):
        return call
    operands = [with_named_sizes(builder, arg) for arg in call.args]
    if not all(map(Node.same_as, operands, call.args)):
        call = _normalized(builder, Call(call.op, operands, call.attrs, call.sinfo_args, call.span))
    result = call.struct_info
    fields = result.fields if isinstance(result, TupleStructInfo) else (result,)
    outputs = [_spelled_out(f) for f in fields if isinstance(f, TensorStructInfo) and _is_known(f)]
    if not outputs or len(outputs) < len(fields):
        return call
    leaves = list(_leaves(call.args))
    key = (lower_call, call.op, _key(call.attrs and call.attrs.entries), _key((*call.args, result)))
    is_new = key not in builder.inferred
    if is_new:
        # The entry holds the call, which keeps the ids in the key alive.
        builder.inferred[key] = _add_kernel(builder, call, leaves, outputs, definition), call
    kernel, _ = builder.inferred[key]
    if kernel is None:
        return call
    callee, inputs, sizes = kernel
    passed = [leaves[source] if isinstance(source, int) else source for source in inputs]
    lowered = call_tir(callee, passed, outputs, sizes)
    if not is_new:  # The first call is checked against the kernel's signature, and stands for all.
        set_field(lowered, "struct_info_", lowered.sinfo_args[0])
    # A lone output comes back bare, even where the operator gives a tuple of one.
    is_bare = len(outputs) == 1 and isinstance(result, TupleStructInfo)
    return Tuple([lowered]) if is_bare else lowered


def _normalized(builder: BlockBuilder, call: Call) -> Call:
    return builder.normalize(call)  # type: ignore[no-any-return]


def _spelled_out(sinfo: TensorStructInfo) -> TensorStructInfo:
    """With dimensions in place of a variable that holds the shape."""
    if sinfo.shape_var is None:
        return sinfo
    return TensorStructInfo(sinfo.dims, sinfo.dtype, sinfo.vdevice)


def _add_kernel(
    builder: BlockBuilder,
    call: Call,
    leaves: list[Expr],
    outputs: list[Any],
    definition: Definition,
) -> tuple[GlobalVar, list[int | Expr], Expr | None] | None:
    """The kernel's name, each of its inputs as a position in `leaves`, and its `tir_vars`."""
    arguments = _Operands(builder)
    # Stand-ins tell apart the operands of a call such as `x + x`, whose kernel others will share.
    stand_ins = [_stand_in(leaf) for leaf in leaves]
    positions = {id(stand_in): position for position, stand_in in enumerate(stand_ins)}
    operands = arguments.convert(_regrouped(call.args, iter(stand_ins)))
    try:
        tensors = _in_loops(definition, call, operands, outputs)
    except ArgumentError:
        # A constant divisor of 0 is an error only if the call is reached, so the call stays.
        if not any(is_immediate(leaf) and not leaf.data.numpy() for leaf in leaves):  # type: ignore[attr-defined]
            raise
        return None
    if tensors is None:
        return None
    arguments.drop_unread(tensors)
    kernel, inputs, _, sizes = arguments.kernel_call(tensors, _checks(builder, call, tensors))
    assert isinstance(call.op, Op)
    if definition.fusion is not None:
        kernel = kernel.with_attr("op_pattern", int(definition.fusion))
    name = call.op.name.rpartition(".")[2]
    callee = builder.add_func(kernel, _KERNEL_NAMES.get(name, name))
    return callee, [positions.get(id(value), value) for value in inputs], sizes


class _Immediate(Tensor, same_kind=True):
    """A constant of rank 0, which is written into the kernel."""

    __slots__ = ()

    def __call__(self, *indices: Any) -> PrimExpr:
        """The one value, at any `indices`."""
        assert isinstance(self.op, PlaceholderOp)
        return builders.const(self.op.value.data.numpy().item(), self.dtype)


class _Operands(Arguments):
    def _value(self, value: Expr) -> Any:
        if not is_immediate(value):
            return super()._value(value)
        dtype = value.struct_info.dtype  # type: ignore[attr-defined]
        return _Immediate((), dtype, "constant", PlaceholderOp("constant", (), dtype, value), 0)


def is_immediate(value: Expr) -> bool:
    return isinstance(value, Constant) and not value.data.shape


def _stand_in(leaf: Expr) -> Expr:
    if is_immediate(leaf) or isinstance(leaf.struct_info, ObjectStructInfo):
        return leaf
    return Var(leaf.name_hint if isinstance(leaf, Var) else "data", leaf.struct_info)


def _leaves(values: tuple[Expr, ...]) -> Iterator[Expr]:
    for value in values:
        yield from _leaves(value.fields) if isinstance(value, Tuple) else [value]


def _regrouped(values: tuple[Expr, ...], leaves: Iterator[Expr]) -> list[Any]:
    return [_regrouped(v.fields, leaves) if isinstance(v, Tuple) else next(leaves) for v in values]


def _is_ranked(sinfo: StructInfo) -> bool:
    if isinstance(sinfo, TupleStructInfo):
        return all(map(_is_ranked, sinfo.fields))
    return getattr(sinfo, "ndim", 0) >= 0 and getattr(sinfo, "dtype", None) != ""


def _is_known(sinfo: TensorStructInfo | ShapeStructInfo) -> bool:
    return _is_ranked(sinfo) and sinfo._all_dims() is not None


def with_named_sizes(builder: BlockBuilder, value: Expr) -> Expr:
    """The value with its tuples spelled out, and a variable for each size that has no name."""
    sinfo = value.struct_info
    if isinstance(sinfo, TupleStructInfo):
        is_literal = isinstance(value, Tuple)
        items = (builder.emit(TupleGetItem(value, i)) for i in range(len(sinfo.fields)))
        old = list(value.fields if isinstance(value, Tuple) else items)
        new = [with_named_sizes(builder, field) for field in old]
        return value if is_literal and all(map(Node.same_as, new, old)) else Tuple(new)
    if isinstance(sinfo, PrimStructInfo) and sinfo.value is None and sinfo.dtype == "int64":
        return builder.match_cast(value, PrimStructInfo(value=ScalarVar("s")))
    if not isinstance(sinfo, (TensorStructInfo, ShapeStructInfo)) or _is_known(sinfo):
        return value
    dims = [ScalarVar(f"d{i}") if dim is None else dim for i, dim in enumerate(sinfo.dims or ())]
    if isinstance(sinfo, ShapeStructInfo):
        return builder.match_cast(value, ShapeStructInfo(dims))
    return builder.match_cast(value, TensorStructInfo(dims, sinfo.dtype, sinfo.vdevice))


def _key(value: Any) -> Hashable:
    """Equal for operands and attributes that give the same kernel."""
    if isinstance(value, (tuple, dict)):
        return tuple(map(_key, value.items() if isinstance(value, dict) else value))
    if isinstance(value, (Tuple, TupleStructInfo)):
        return _key(value.fields)
    if isinstance(value, Constant) and is_immediate(value):
        return value.data.dtype, value.data.numpy().tobytes()
    if isinstance(value, Expr) and not isinstance(value.struct_info, ObjectStructInfo):
        return _key(value.struct_info)
    if isinstance(value, (TensorStructInfo, ShapeStructInfo)):
        return value._normal_dims(), getattr(value, "dtype", None)
    if isinstance(value, PrimStructInfo):
        return value.dtype, _key(value.value)
    if isinstance(value, PrimExpr):
        return value.dtype, normal_form(value)
    return repr(value) if value is None or isinstance(value, (str, int, float)) else id(value)


def unproved_agreements(builder: BlockBuilder, call: Call) -> list[Condition]:
    """The agreements between symbolic sizes that an operator requires and cannot prove."""
    return [claim for claim in _unproved(builder, call) if claim.kind != NON_NEGATIVE]


def _unproved(builder: BlockBuilder, call: Call) -> list[Condition]:
    if not any(variables_in(arg.struct_info) for arg in call.args):
        return []
    # What earlier bindings require must not count: they may be removed. Nor has anything checked
    # that the dimensions in a literal shape are not negative.
    alone = _alone_with([arg for arg in call.args if type(arg) is not ShapeExpr])
    alone.bound_values = builder.bound_values
    assert isinstance(call.op, Op)
    call.op.get_attr("FInferStructInfo")(call, alone)
    return [claim for claim, _ in alone.scope.requirements]


def _alone_with(operands: Sequence[Expr]) -> BlockBuilder:
    alone = BlockBuilder()
    alone.begin_scope([Var("operand", known_struct_info(arg)) for arg in operands])
    return alone


class Formulas(NamedTuple):
    call: Call  # With its StructInfo.
    tensors: list[Tensor] | None  # Their placeholders hold the operands.
    requirements: list[PrimExpr]  # On sizes.


def formulas(call: Call) -> Formulas:
    """All that an operator's definition says of a call whose operands have named sizes."""
    builder = _alone_with(call.args)
    assert isinstance(call.op, Op)
    result = call.op.get_attr("FInferStructInfo")(call, builder)
    call, definition = call._replace(struct_info_=result), definition_of(call.op)
    requirements = [as_expr(claim) for claim, _ in builder.scope.requirements]
    outputs = result.fields if isinstance(result, TupleStructInfo) else (result,)
    is_known = all(isinstance(output, TensorStructInfo) and _is_known(output) for output in outputs)
    if not (is_known and outputs and definition and (definition.scalar or definition.lower)):
        return Formulas(call, None, requirements)
    operands = _Operands(builder).convert(list(call.args))
    return Formulas(call, _in_loops(definition, call, operands, outputs), requirements)


def _in_loops(
    definition: Definition, call: Call, operands: Any, outputs: Any
) -> list[Tensor] | None:
    results = definition.in_loops(call, operands, call.struct_info)
    if results is None:
        return None
    pairs = zip(as_tuple(results), outputs, strict=True)
    return [x if x.dtype == output.dtype else cast(x, output.dtype) for x, output in pairs]


def _checks(builder: BlockBuilder, call: Call, tensors: list[Tensor]) -> list[Stmt]:
    """TVM's kernels assert no inequality, and most can be spared.

    One that fails gives an index out of range or an empty result, unless it empties a reduction.
    """
    assert isinstance(call.op, Op)
    conditions = _unproved(builder, call)
    if conditions and not builder.asserts_inequalities:
        axes = (
            axis for op in operations_behind(tensors) for axis in getattr(op, "reduce_axis", ())
        )
        needed = [normal_form(axis.dom.extent) >= 1 for axis in axes]
        conditions = [each for each in conditions if each.kind != NON_NEGATIVE or each in needed]
    return [
        AssertStmt(as_expr(condition), f"{display_name(call.op)} requires {condition}")
        for condition in conditions
    ]


def as_expr(condition: Condition) -> PrimExpr:
    if condition.kind in (ALL, ANY):
        return (all_of if condition.kind == ALL else any_of)(*map(as_expr, condition.parts))
    compare = builders.greater_equal if condition.kind == NON_NEGATIVE else builders.equal
    return compare(to_expr(condition.parts[0]), 0)
