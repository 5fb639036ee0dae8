"""Writing the results of element-wise operators over operands that nothing reads again."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from rx import op
from rx.analysis import Aliases, Memory, calls_operator_with, known_dims, needs, operand_checks
from rx.arith import substitute
from rx.core import (
    Binding,
    BindingBlock,
    BlockBuilder,
    Call,
    DataflowVar,
    Expr,
    Id,
    Var,
    operator_name,
)
from rx.dpl import same_dims
from rx.ir import IRModule, Trait
from rx.ir.transform import Pass, PassInfo, makes_pass
from rx.transform._pass import StandardFunctionPass, StandardRewriter

# TVM's choice. Any operator whose kernel reads each element only to write the same one would do.
_OPERATORS = {f"relax.{name}" for name in "add subtract multiply divide nn.relu nn.silu".split()}


@makes_pass
def DataflowUseInplaceCalls() -> Pass:
    """Turn arithmetic, `relu` and `silu` into `call_tir_inplace` where an operand is then dead.

    Only a tensor that its dataflow block makes, and that does not leave it, is overwritten.
    """
    return StandardFunctionPass(_Overwriter.apply, PassInfo(0, "DataflowUseInplaceCalls"))


class _Overwriter(StandardRewriter):
    def __init__(self, mod: IRModule, aliases: Aliases) -> None:
        super().__init__(mod, aliases)
        self._targets: dict[Id, int] = {}

    def visit_dataflow_block_(self, block: BindingBlock) -> BindingBlock:
        for position, dead in dead_operands(block.bindings, self.aliases):
            self._targets[block.bindings[position].var.vid] = dead[-1]
        return super().visit_dataflow_block_(block)

    def new_value(self, binding: Binding) -> Any:
        call = super().new_value(binding)
        target = self._targets.get(binding.var.vid)
        return call if target is None else in_place(self.builder_, call, target)


def dead_operands(bindings: Sequence[Binding], aliases: Aliases) -> Iterator[tuple[int, list[int]]]:
    """The positions of a dataflow block's calls, each with those of the operands to overwrite."""
    last_use: dict[Memory, int] = {}
    for position, binding in enumerate(bindings):
        last_use |= {m: position for var in needs(binding) for m in aliases.memory_of(var)}
    for binding in bindings:
        if type(binding.var) is not DataflowVar:
            last_use |= dict.fromkeys(aliases.memory_of(binding.var), len(bindings))
    owned: set[Expr] = set()
    for position, binding in enumerate(bindings):
        call: Any = binding.value
        if is_fresh(call) or call in owned:
            owned.add(binding.var)
        dead = []
        for index in fitting_operands(call):
            operand, memory = call.args[index], aliases.memory_of(call.args[index])
            is_shared = any(memory & aliases.memory_of(x) for x in call.args if x is not operand)
            if operand in owned and not is_shared and all(last_use[m] == position for m in memory):
                dead.append(index)
        if dead:
            yield position, dead


def is_fresh(value: Expr) -> bool:
    """Whether a value is in memory of its own."""
    name = operator_name(value)
    may_share = any(calls_operator_with(trait, value) for trait in (Trait.VIEW, Trait.CALLS))
    return name == "relax.call_tir" or bool(name and not may_share)


def fitting_operands(call: Any) -> list[int]:
    """The positions of the operands that have room for a call's result, if it can go there."""
    if operator_name(call) not in _OPERATORS or operand_checks(call, {}):
        return []
    result, infos = call.struct_info, [arg.struct_info for arg in call.args]
    if not all(known_dims(sinfo) is not None and sinfo.dtype for sinfo in (result, *infos)):
        return []
    if not op.is_of_kind(result, call.op.get_attr("TDefinition").dtypes):
        return []  # It has no kernel.
    fits = (same_dims(sinfo.dims, result.dims) and sinfo.dtype == result.dtype for sinfo in infos)
    return [index for index, is_fitting in enumerate(fits) if is_fitting]


def in_place(builder: BlockBuilder, call: Any, target: int) -> Call:
    """An element-wise call as that of a kernel which writes into the operand at `target`."""
    scratch = BlockBuilder()
    stand_ins = [Var(getattr(arg, "name_hint", "data"), arg.struct_info) for arg in call.args]
    scratch.begin_scope(stand_ins)
    lowered = call.op.get_attr("FLegalize")(scratch, Call(call.op, stand_ins, call.attrs))
    callee, _, *sizes = lowered.args
    kernel = scratch.get()[callee]
    output = kernel.params[len(stand_ins)]
    old, new = kernel.buffer_map[output], kernel.buffer_map[kernel.params[target]]
    kernel = kernel._replace(
        params=tuple(param for param in kernel.params if param is not output),
        buffer_map={param: x for param, x in kernel.buffer_map.items() if param is not output},
        body=substitute(kernel.body, {old: new, old.data: new.data}),
    )
    callee = builder.add_func(kernel, f"{callee.name_hint}_inplace")
    return op.call_tir_inplace(callee, call.args, target, lowered.sinfo_args[0], *sizes)
