"""Making the `If` of a graph-level branch, from its arms and the values that differ in them."""

from __future__ import annotations

from typing import Any, NamedTuple

from rx.arith import normal_form, variables_in
from rx.arith.builders import cast
from rx.arith.nodes import PrimExpr
from rx.arith.nodes import Var as ScalarVar
from rx.core import (
    BindingBlock,
    BlockBuilder,
    Expr,
    If,
    PrimStructInfo,
    PrimValue,
    SeqExpr,
    ShapeExpr,
    ShapeStructInfo,
    StructInfo,
    TensorStructInfo,
    Tuple,
    TupleStructInfo,
    Var,
    VarBinding,
    call_operator,
    convert_to_expr,
)
from rx.ir import post_order
from rx.script._branch import UNUSED, Slot
from rx.script._logic import as_bool
from rx.script._values import (
    cannot_fail,
    dtype_of,
    inferred,
    is_scalar,
    is_tensor,
    rank_of,
    struct_info_of,
)


class Code(NamedTuple):
    """What an arm emitted, and the sizes that it defined."""

    blocks: list[BindingBlock]
    sizes: dict[ScalarVar, PrimExpr | None]

    def is_empty(self) -> bool:
        return not any(block.bindings for block in self.blocks)

    def is_needed_by(self, value: Any) -> bool:
        """Whether a value cannot be had outside the arm."""
        if isinstance(value, PrimExpr):
            return not cannot_fail(value) or any(var in self.sizes for var in variables_in(value))
        if isinstance(value, Var):
            return any(b.var.vid is value.vid for block in self.blocks for b in block.bindings)
        return isinstance(value, Expr) and bool(list(post_order(value))[1:])


def as_logic(test: Any, slot: Slot) -> Any:
    """`and` or `or` of two booleans, if it is harmless to compute both; otherwise None."""
    a, b = slot.values
    are_booleans = all(isinstance(x, bool) or dtype_of(x) == "bool" for x in (test, a, b))
    if slot.is_exact or not are_booleans or rank_of(test):
        return None
    for name, other, own, constant in (("and", a, b, False), ("or", b, a, True)):
        if (own is constant or own is test) and cannot_fail(other) and not rank_of(other):
            is_test = other is (not constant)
            result = test if is_test else call_operator(f"logical_{name}", test, other)
            return inferred(result) if own is test else as_bool(result)
    return None


def make_if(
    builder: BlockBuilder, test: Expr, codes: list[Code], slots: list[Slot], span: Any
) -> If:
    """The branch whose value is that of the one slot, or else a tuple of all."""
    pairs = [slot.values if slot.is_exact else _in_one_dtype(*slot.values) for slot in slots]
    arms = []
    for side, code in enumerate(codes):
        hidden = codes[1 - side].sizes
        builder.scope.resume(code.sizes)
        builder.begin_block()
        results = [
            _placeholder(builder, convert_to_expr(pair[1 - side]), hidden)
            if pair[side] is UNUSED
            else convert_to_expr(pair[side])
            for pair in pairs
        ]
        result = builder.normalize_operand(results[0] if len(results) == 1 else Tuple(results))
        arms.append(_sequence(builder, [*code.blocks, builder.end_block()], result))
    return builder.make_if(test, arms[0], arms[1], span)


def _sequence(builder: BlockBuilder, blocks: list[BindingBlock], result: Expr) -> SeqExpr:
    *earlier, block = [block for block in blocks if block.bindings] or [BindingBlock(())]
    last = block.bindings[-1] if block.bindings and type(block) is BindingBlock else None
    # A closing `y = z` only names the result.
    if isinstance(last, VarBinding) and last.var is result and isinstance(last.value, Var):
        blocks, result = [*earlier, BindingBlock(block.bindings[:-1])], last.value
    return builder.end_sequence(blocks, result)


def _in_one_dtype(a: Any, b: Any) -> tuple[Any, Any]:
    """Two numbers as one kind of value. To NumPy, a tensor of rank 0 is a number too."""
    from rx.op import beside, common_dtype, converted

    values = [a, b]
    for own, other in ((0, 1), (1, 0)):
        tensor = values[own]
        if is_scalar(values[other]) and is_tensor(tensor) and tensor.struct_info.ndim == 0:
            if dtype_of(tensor).is_float:
                number = beside(values[other], tensor)
                values[other] = number if is_tensor(number) else call_operator("full", (), number)
            elif dtype_of(tensor):
                values[own] = call_operator("item", tensor)
    if not all(map(is_scalar, values)):
        return values[0], values[1]
    dtype = common_dtype(values)
    return converted(values[0], dtype), converted(values[1], dtype)


def _placeholder(builder: BlockBuilder, model: Expr, hidden: dict[ScalarVar, Any]) -> Expr:
    """A value like `model`, for the arm after which it is never read."""

    def extent(dim: PrimExpr | None) -> Any:
        if dim is None or not (cannot_fail(dim) and hidden.keys().isdisjoint(variables_in(dim))):
            return 0
        return dim if builder.scope.facts.proves(normal_form(dim) >= 0) else 0

    def like(sinfo: StructInfo | None) -> Expr:
        if isinstance(sinfo, TupleStructInfo):
            return Tuple(map(like, sinfo.fields))
        if isinstance(sinfo, PrimStructInfo) and sinfo.dtype != "handle":
            return PrimValue(cast(sinfo.dtype, 0))
        if isinstance(sinfo, ShapeStructInfo):
            return ShapeExpr(map(extent, sinfo.dims or ()))
        if isinstance(sinfo, TensorStructInfo):
            return call_operator("zeros", [*map(extent, sinfo.dims or ())], sinfo.dtype or "bool")
        return call_operator("null_value")

    return like(struct_info_of(model))
