"""Defining an operator. Built-in operators and users' own go through the same decorator."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

from rx._late import late
from rx.core import (
    Call,
    Expr,
    ShapeExpr,
    StructInfo,
    TensorStructInfo,
    as_struct_info,
    convert_to_expr,
)
from rx.ir import ArgumentError, Error, Op, Trait, declare_op, register_op_attr, shared_attrs
from rx.op._definition import Definition, Function, Fusion, applied
from rx.op._operands import OperandReader, keyword_filter
from rx.op._rule import Context

if TYPE_CHECKING:
    from rx.core import BlockBuilder

__all__ = ["Trait", "call_op", "make_call", "operator", "register_gradient"]

Maker = TypeVar("Maker", bound=Callable[..., Expr])
Spelling = tuple[str, list[Any], dict[str, Any]]  # A name under `R`, with arguments and keywords.

_op_of_function: dict[Callable[..., Any], Op] = {}


def operator(
    name: str,
    *,
    infer: Function | None = None,
    scalar: Function | None = None,
    lower: Function | None = None,
    decompose: Function | None = None,
    run: Function | None = None,
    gradient: Function | None = None,
    dtypes: str = "bool int float",
    contents: Function | None = None,
    spell: Callable[[Call], Spelling | None] | None = None,
    fusion: Fusion | None = None,
    traits: Trait = Trait.NONE,
    pure: bool = True,
) -> Callable[[Maker], Maker]:
    """Define an operator. The decorated function builds its calls, with `make_call`.

    One of `scalar`, `lower` and `decompose` says what it means, and the rest is derived. Each
    function gets the operands by position, and by keyword those attributes that it names; the
    keyword `result` gets the call's StructInfo. A name that starts with "relax." is also under `R`.

    infer: `(ctx, *operands)` to StructInfo. Each operand's annotation says what it must be:
        `Tensor` (the default), `Shape`, `Scalar`, a union or `list[...]` of those, or any `Expr`.
        With `scalar` or `decompose` it is optional.
    scalar: An element of the result, from scalar expressions for those of the operands.
    lower: The result as a tensor expression, from `te.Tensor`s. It may return None to decline.
    decompose: The result as calls of other operators. With `lower` too, that gives one kernel.
    run: The result from NumPy arrays: a faster route, or the only one. Operands have passed
        `infer` at their real sizes, and the output is cast to the inferred dtype.
    gradient: `(grad, *operands)` to the gradient of each operand, or None for one that has none.
        Without it, the gradient follows from `scalar`, `decompose` or `lower`.
    dtypes: The kinds of dtype, of the first tensor, that `scalar` or `lower` is for.
    contents: The result from object arrays of dimensions, so that shapes can be followed.
    spell: How a call prints, if not as the function applied to its operands and attributes.
    fusion: What its kernel may be fused with, in place of what the kernel's accesses show.
    """
    if not (scalar or decompose or (infer and (lower or run))) or (scalar and (lower or decompose)):
        remedy = "give `scalar`, or `decompose`, or `infer` with `lower` or `run`"
        raise ArgumentError(f"the definition of {name} must say once what it computes", remedy)
    if fusion is not None and decompose and not lower:
        raise ArgumentError("a decomposition fuses as its parts do", "leave out `fusion`")
    op = declare_op(name)

    def register(function: Maker) -> Maker:
        is_built_in = str(function.__module__).startswith("rx.op.")
        meaning = scalar, lower, decompose, run, gradient
        definition = Definition(*meaning, dtypes, fusion, traits, is_built_in)
        rule = _Rule(op, infer or definition.rule())
        _op_of_function[function] = op
        attrs = {
            "TDefinition": definition,
            "TTraits": traits,
            "TCheckedWhenRun": not rule.reader.sees_expressions,
            "FMake": function,
            "FInferStructInfo": rule.apply,
            "FPurity": pure,
            "FCompute": run and definition.on_arrays,
            "FLegalize": (scalar or lower or decompose) and partial(_legalize, definition),
            "FContents": contents and partial(applied, contents),
            "FPrimalGradient": default_gradient,
            "FSpell": spell,
        }
        for key, value in attrs.items():
            if value is None:
                op.reset_attr(key)  # A notebook may define the operator again, in another way.
            else:
                op.set_attr(key, value)
        op.set_num_inputs(rule.reader.most if rule.reader.most == rule.reader.least else -1)
        return function

    return register


def composite(
    name: str, infer: Function, formula: Function, traits: Trait = Trait.NONE
) -> Callable[[Maker], Maker]:
    """Define an operator by a formula of `topi`, which takes any kind of tensor."""
    return operator(name, infer=infer, decompose=formula, lower=formula, run=formula, traits=traits)


def register_gradient(op_name: str, fgradient: Function | None = None, level: int = 10) -> Any:
    """Replace an operator's gradient by `f(result, call, grad, builder)`. Also a decorator."""
    return register_op_attr(op_name, "FPrimalGradient", fgradient, level)


def default_gradient(*args: Any) -> Any:
    return late.primal_gradient(*args)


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


def _legalize(definition: Definition, builder: BlockBuilder, call: Call) -> Expr:
    from rx.op._lowering import lower_call

    if definition.scalar or definition.lower:
        return lower_call(builder, call, definition)
    return definition.decomposed(call)
