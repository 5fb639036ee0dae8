"""`tvm.relax.testing.transform`: views of single steps, numbered as TVM's tests expect."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import count
from typing import Any

from rx.analysis import Aliases, needs, uses
from rx.core import (
    BlockBuilder,
    Call,
    DataflowBlock,
    DataflowVar,
    Expr,
    Rewriter,
    StructInfo,
    Tuple,
    TupleGetItem,
    TupleStructInfo,
    Var,
)
from rx.ir import ArgumentError, IRModule, Op
from rx.ir.transform import Pass, makes_pass
from rx.transform import dead_operands, fitting_operands, function_pass, in_place, is_fresh

__all__ = [
    "ApplyEmptyCppMutator",
    "dataflow_alias_analysis",
    "dataflow_inplace_analysis",
    "dataflow_liveness_analysis",
    "dataflow_single_inplace_call",
]

_OUTSIDE = -1


@makes_pass
def ApplyEmptyCppMutator() -> Pass:
    """A pass that takes every function through the rewriter, and asks for no change."""
    return function_pass(lambda f, mod, _: Rewriter(mod).rewrite(f), 0, "ApplyEmptyCppMutator")  # type: ignore[no-any-return]


def dataflow_liveness_analysis(block: DataflowBlock) -> dict[Var, tuple[int, int]]:
    """The positions at which each variable is bound and last read, counting the outside."""
    first: dict[Var, int] = {}
    last: dict[Var, int] = {}
    for position, binding in enumerate(block.bindings):
        last |= dict.fromkeys((*needs(binding), binding.var), position)
        first[binding.var] = position
    return {
        var: (first.get(var, _OUTSIDE), end if type(var) is DataflowVar else len(block.bindings))
        for var, end in last.items()
    }


def dataflow_alias_analysis(
    block: DataflowBlock, inputs: Sequence[Var]
) -> tuple[dict[Var, set[int]], dict[int, list[set[int]]]]:
    """The values that each variable may be, numbered as they arise, and those of tuples' fields."""
    numbers, fields = count(), dict[int, list[set[int]]]()

    def new(sinfo: StructInfo) -> set[int]:
        number = next(numbers)
        if isinstance(sinfo, TupleStructInfo):
            fields[number] = [new(field) for field in sinfo.fields]
        return {number}

    def contents(values: set[int]) -> set[int]:
        return values.union(*(contents(f - values) for v in values for f in fields.get(v, ())))

    def values_of(expr: Any) -> set[int]:
        if isinstance(expr, Var):
            return held.get(expr, {_OUTSIDE})
        if isinstance(expr, Tuple):
            number = next(numbers)
            fields[number] = list(map(values_of, expr.fields))
            return {number}
        if isinstance(expr, TupleGetItem):
            tuples = values_of(expr.tuple_value)
            found = [fields[t][expr.index] for t in tuples if expr.index < len(fields.get(t, ()))]
            return (tuples & {_OUTSIDE}).union(*found)
        made = new(expr.struct_info)
        if not isinstance(expr, Call) or is_fresh(expr) or expr.op is Op.get("relax.split"):
            return made
        # A function may return anything that it gets or makes, in any place.
        tuples = contents(made) & fields.keys()
        anything = contents(made.union(*map(values_of, uses(expr))))
        fields.update({number: [anything] * len(fields[number]) for number in tuples})
        return anything

    held = {var: new(var.struct_info) for var in inputs}
    for binding in block.bindings:
        held[binding.var] = values_of(binding.value)
    return held, fields


def dataflow_inplace_analysis(
    block: DataflowBlock, inputs: Sequence[Var], mod: IRModule
) -> tuple[list[tuple[int, set[int]]], list[tuple[int, set[int]]]]:
    """Each binding's position, with the operands that it may overwrite: by size, and by shape.

    rx overwrites only the same shape, and nothing from outside the block, whatever `inputs` are.
    """
    found = [(at, set(dead)) for at, dead in dead_operands(block.bindings, Aliases(mod.by_name))]
    return found, found


def dataflow_single_inplace_call(
    mod: IRModule, call: Call, inplace_indices: Sequence[int]
) -> tuple[Expr, IRModule]:
    """A call as one that overwrites an operand, and the module with the kernel for it."""
    if len(inplace_indices) != 1 or inplace_indices[0] not in fitting_operands(call):
        raise ArgumentError(f"`{call}` cannot write its result to operands {inplace_indices}")
    builder = BlockBuilder(mod)
    return in_place(builder, call, inplace_indices[0]), builder.get()
