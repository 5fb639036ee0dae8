"""Dissolving dataflow blocks."""

from __future__ import annotations

from rx.analysis import bindings_in
from rx.core import BindingBlock, DataflowVar, Function, Var, replace_variables
from rx.ir.transform import Pass, PassInfo
from rx.rewrite import map_blocks
from rx.transform._pass import StandardFunctionPass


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
