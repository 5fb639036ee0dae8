"""Defining an operator. Built-in operators and users' own go through the same decorator."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from enum import IntEnum
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

from rx.core._convert import convert_to_expr
from rx.core._expr import Call, Expr, ShapeExpr
from rx.core._struct_info import StructInfo, TensorStructInfo, as_struct_info
from rx.ir._attrs import shared_attrs
from rx.ir._errors import ArgumentError, Error
from rx.ir._op import Op, Trait, declare_op
from rx.op._operands import OperandReader, keyword_filter
from rx.op._rule import Context

if TYPE_CHECKING:
    from rx.core._builder import BlockBuilder

__all__ = ["Fusion", "Trait", "call_op", "make_call", "operator"]

Maker = TypeVar("Maker", bound=Callable[..., Expr])
Spelling = tuple[str, list[Any], dict[str, Any]]  # A name under `R`, with arguments and keywords.

_op_of_function: dict[Callable[..., Any], Op] = {}


class Fusion(IntEnum):
    """How an operator's output depends on its input, which decides what it can be fused with."""

    ELEMENTWISE = 0
    BROADCAST = 1
    INJECTIVE = 2
    REDUCTION = 3
    TAKES_EPILOGUE = 4  # Such as matmul: elementwise work on its output can join it.
    OPAQUE = 8


def operator(
    name: str,
    *,
    infer: Callable[..., Any],
    run: Callable[..., Any],
    lower: Callable[..., Any] | None = None,
    contents: Callable[..., Any] | None = None,
    spell: Callable[[Call], Spelling | None] | None = None,
    fusion: Fusion = Fusion.OPAQUE,
    traits: Trait = Trait.NONE,
    pure: bool = True,
) -> Callable[[Maker], Maker]:
    """Define an operator. The decorated function builds its calls, with `make_call`.

    `infer`, `run`, `lower` and `contents` get the operands by position, and by keyword those
    attributes that they name. A name that starts with "relax." is also reachable under `R`.

    infer: `(ctx, *operands)` to StructInfo. Each operand's annotation says what it must be:
        `Tensor` (the default), `Shape`, `Scalar`, a union or `list[...]` of those, or any `Expr`.
    run: The implementation on NumPy arrays. Operands have passed `infer` at their real sizes,
        and the output is cast to the inferred dtype. A keyword `result` gets that StructInfo.
    lower: The same on `te.Tensor`s, for `LegalizeOps`. It may return None to decline.
    contents: The same on object arrays of dimensions, so that shapes can be followed through it.
    spell: How a call prints, if not as the function applied to its operands and attributes.
    """
    op = declare_op(name)

    def register(function: Maker) -> Maker:
        _op_of_function[function] = op
        rule = _Rule(op, infer)
        op.set_attr("FMake", function)
        op.set_attr("FInferStructInfo", rule.apply)
        op.set_attr("FCompute", _implementation(run))
        op.set_attr("TTraits", traits)
        op.set_attr("FPurity", pure)
        op.set_attr("TOpPattern", fusion)
        op.set_attr("TCheckedWhenRun", not rule.reader.sees_expressions)
        op.set_num_inputs(rule.reader.most if rule.reader.most == rule.reader.least else -1)
        if lower is not None:
            op.set_attr("FLegalize", partial(_legalize, lower))
        if contents is not None:
            op.set_attr("FContents", _implementation(contents))
        if spell is not None:
            op.set_attr("FSpell", spell)
        return function

    return register


def make_call(function: Callable[..., Any], /, *operands: Any, **attrs: Any) -> Call:
    """The call of the operator that `function` defines."""
    for operand in operands:
        if not isinstance(operand, Expr):
            operands = tuple(map(convert_to_expr, operands))
            break
    return Call(_op_of_function[function], operands, shared_attrs(attrs) if attrs else None)


def call_op(name: str, /, *operands: Any, sinfo_args: Sequence[Any] = (), **attrs: Any) -> Call:
    """The call of any operator, by its full name, with exactly these operands and attributes."""
    return Call(Op.get(name), map(convert_to_expr, operands), attrs, sinfo_args)


def display_name(op: Op) -> str:
    return f"R.{op.name[6:]}" if op.name.startswith("relax.") else op.name


class _Rule:
    def __init__(self, op: Op, infer: Callable[..., Any]) -> None:
        self.op = op
        self.infer = infer
        self.reader = OperandReader(infer)
        self.select = keyword_filter(infer)
        code = infer.__code__
        keywords = code.co_varnames[code.co_argcount :][: code.co_kwonlyargcount]
        self.required = frozenset(keywords).difference(infer.__kwdefaults__ or ())

    def apply(self, call: Call, builder: BlockBuilder) -> StructInfo:
        key: tuple[Hashable, ...] = ()
        if not self.reader.sees_expressions:
            # All that a rule can learn from its call, short of asking for an operand's contents.
            key = self, builder.scope.generation, id(call.attrs)
            for arg in call.args:
                sinfo = arg.struct_info_
                key += (id(sinfo) if type(sinfo) is TensorStructInfo else _cache_key(arg),)
            if known := builder.inferred.get(key):
                return known[0]  # type: ignore[no-any-return]
        ctx = Context(call, builder)
        attrs = {} if call.attrs is None else self.select(call.attrs.entries)
        try:
            if missing := self.required.difference(attrs):
                raise ArgumentError(f"the attribute `{min(missing)}` is missing")
            result = as_struct_info(self.infer(ctx, *self.reader.read(ctx, call.args), **attrs))
        except Error as error:
            error.message = f"{display_name(self.op)}: {error.message}"
            raise
        if key and ctx.is_cacheable:
            builder.inferred[key] = result, call  # The call keeps the ids in the key alive.
        return result


def _cache_key(operand: Expr) -> Hashable:
    return operand.struct_info_._normal_dims() if type(operand) is ShapeExpr else id(operand)  # type: ignore[union-attr]


def _implementation(function: Callable[..., Any]) -> Callable[..., Any]:
    select = keyword_filter(function)
    code = getattr(function, "__code__", None)
    wants_result = (
        code and "result" in code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    )

    def apply(call: Call, operands: Sequence[Any], result: StructInfo | None = None) -> Any:
        attrs = {} if call.attrs is None else select(call.attrs.entries)
        if wants_result:
            return function(*operands, **attrs, result=result or call.struct_info)
        return function(*operands, **attrs)

    return apply


def _legalize(lower: Callable[..., Any], builder: BlockBuilder, call: Call) -> Expr:
    from rx.op._lowering import lower_call

    return lower_call(builder, call, _implementation(lower))
