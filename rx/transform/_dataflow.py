"""Making and dissolving dataflow blocks."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import groupby

from rx.analysis import bindings_in, has_effect
from rx.core import (
    Binding,
    BindingBlock,
    DataflowBlock,
    DataflowVar,
    Function,
    If,
    Var,
    replace_variables,
)
from rx.ir.transform import Pass, PassInfo, makes_pass
from rx.rewrite import canonicalize, map_blocks
from rx.transform._pass import StandardFunctionPass


@makes_pass
def ConvertToDataflow(min_size: int = 2) -> Pass:
    """Make a dataflow block of each run of at least `min_size` pure bindings, and canonicalize."""
    return StandardFunctionPass(
        lambda func, mod, _: canonicalize(regrouped(func, min_size), mod),
        PassInfo(0, "ConvertToDataflow"),
    )


def regrouped(func: Function, min_size: int) -> Function:
    """The new blocks. `canonicalize` must then give their variables the right kinds."""

    def regroup(blocks: Sequence[BindingBlock]) -> Iterator[BindingBlock]:
        placed = [(b, type(block) is DataflowBlock) for block in blocks for b in block.bindings]
        for is_allowed, group in groupby(placed, lambda pair: fits_in_dataflow(pair[0])):
            bindings, were_dataflow = zip(*group, strict=True)
            is_dataflow = is_allowed and (len(bindings) >= min_size or any(were_dataflow))
            yield (DataflowBlock if is_dataflow else BindingBlock)(bindings)

    return map_blocks(func, regroup)


def fits_in_dataflow(binding: Binding) -> bool:
    return not (isinstance(binding.value, If) or has_effect(binding.value))


@makes_pass
def ToNonDataflow() -> Pass:
    """Turn every dataflow block into an ordinary one, and every DataflowVar into a Var."""
    return StandardFunctionPass(
        lambda func, *_: without_dataflow(func), PassInfo(0, "ToNonDataflow")
    )


def without_dataflow(func: Function) -> Function:
    func = without_dataflow_vars(func)
    return map_blocks(func, lambda blocks: [BindingBlock(b.bindings, b.span) for b in blocks])


def without_dataflow_vars(func: Function) -> Function:
    """The function with every variable an output of its block, so that blocks can be split."""
    local = (binding.var for binding in bindings_in(func) if type(binding.var) is DataflowVar)
    return replace_variables(func, {v.vid: Var(v.vid, v.struct_info_, v.span) for v in local})
