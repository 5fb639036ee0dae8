"""Joining neighbouring "Composite" calls that go to the same compiler."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

from rx.analysis import Aliases, prerequisites
from rx.core import (
    Binding,
    BindingBlock,
    Call,
    DataflowVar,
    Function,
    Rewriter,
    Var,
    copy_with_new_vars,
)
from rx.ir import GlobalVar, IRModule
from rx.ir.transform import Pass, PassContext, PassInfo
from rx.transform._codegen import codegen_of, publish
from rx.transform._dead_code import eliminate_dead_code
from rx.transform._outline import DisjointSets, Group, movable, outline_groups, unfused_functions
from rx.transform._pass import StandardModulePass


def MergeCompositeFunctions() -> Pass:
    """Move connected calls of one compiler's composite functions into a "Codegen" function."""
    return StandardModulePass(_merge, PassInfo(0, "MergeCompositeFunctions"))


def _merge(mod: IRModule, context: PassContext) -> IRModule:
    merged = outline_groups(
        mod, unfused_functions(mod), partial(_partition, mod, Aliases(mod.by_name))
    )
    regions = {
        name: _InlineComposites(mod).rewrite(func).without_attr("Primitive")
        for name, func in merged.by_name.items()
        if name not in mod and isinstance(func, Function)
    }
    return eliminate_dead_code(publish(merged, regions), ())


def _partition(
    mod: IRModule, aliases: Aliases, func: Function, bindings: Sequence[Binding]
) -> list[Group]:
    def compiler(binding: Binding, is_movable: bool) -> str | None:
        callee = binding.value.op if isinstance(binding.value, Call) else None
        return codegen_of(mod[callee]) if is_movable and isinstance(callee, GlobalVar) else None

    compilers = list(map(compiler, bindings, movable(bindings)))
    sets = DisjointSets(len(bindings))
    users: list[set[int]] = [set() for _ in bindings]  # For each root, those outside its set.

    def reaches(start: int, goals: set[int]) -> bool:
        pending, seen = [start], {start}
        while pending:
            for user in map(sets.root, users[pending.pop()]):
                if user not in seen:
                    if user in goals:
                        return True
                    seen.add(user)
                    pending.append(user)
        return False

    for position, earlier in enumerate(prerequisites(bindings, aliases)):
        parents = set(map(sets.root, earlier))
        # Joining a parent that another parent needs would make a cycle.
        joined = [
            parent
            for parent in parents
            if compilers[position] is not None
            and compilers[parent] == compilers[position]
            and not (len(parents) > 1 and reaches(parent, parents))
        ]
        for parent in parents.difference(joined):
            users[parent].add(position)
        for parent in joined:
            sets.merge(parent, into=position)
            smaller, users[position] = sorted((users[parent], users[position]), key=len)
            users[position] |= smaller
    return [
        Group(positions, {"Codegen": compilers[root]})
        for root, positions in sets.members().items()
        if compilers[root] is not None
    ]


class _InlineComposites(Rewriter):
    """Makes each composite function local, in an ordinary block, before its first call."""

    def __init__(self, mod: IRModule) -> None:
        super().__init__()
        self._mod = mod
        self._locals: dict[GlobalVar, Var] = {}

    def visit_dataflow_block_(self, block: BindingBlock) -> BindingBlock:
        return super().visit_dataflow_block_(BindingBlock(block.bindings))

    def visit_binding(self, binding: Binding) -> None:
        if isinstance(var := binding.var, DataflowVar):
            self.set_var_remap(var.vid, Var(var.vid, var.struct_info))
        super().visit_binding(binding)

    def visit_global_var_(self, op: GlobalVar) -> Any:
        if op not in self._locals:
            func = copy_with_new_vars(self._mod[op])
            func = func.without_attr("Primitive").without_attr("global_symbol")
            self._locals[op] = self.builder_.emit(func, op.name_hint)
        return self._locals[op]
