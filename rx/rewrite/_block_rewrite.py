"""Editing one dataflow block step by step."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import count

from rx.analysis import all_vars, needs, used_vars, walk
from rx.core import (
    Binding,
    BindingBlock,
    BlockBuilder,
    DataflowBlock,
    DataflowVar,
    Expr,
    Function,
    Rewriter,
    Var,
    VarBinding,
)
from rx.ir import ArgumentError, IRModule
from rx.rewrite._structure import map_blocks, with_bindings
from rx.rewrite._unused import remove_all_unused

__all__ = ["DataflowBlockRewrite"]


class DataflowBlockRewrite:
    """A dataflow block of a function, and the edits so far. The originals do not change."""

    def __init__(self, dfb: DataflowBlock, root_fn: Function) -> None:
        if not any(node is dfb for node in walk(root_fn)):
            raise ArgumentError("the dataflow block is not in the function")
        self.dfb, self.root_fn = dfb, root_fn
        self._original = root_fn

    def mutated_dfb(self) -> DataflowBlock:
        return self.dfb

    def mutated_root_fn(self) -> Function:
        return self.root_fn

    def mutate_irmodule(self, irmodule: IRModule) -> IRModule:
        """A copy of the module, with the edited function in place of the original."""
        result = irmodule.clone()
        result.update({n: self.root_fn for n, f in result.by_name.items() if f is self._original})
        return result

    def replace_all_uses(self, old_var: Var, new_var: Var) -> None:
        """Use `new_var` wherever `old_var` is used. Its binding stays."""
        self._require_defined(old_var)
        self._require_defined(new_var)
        self._change_function(_UseReplacer(old_var, new_var).rewrite)

    def add_binding(self, binding: Binding) -> None:
        """Put a binding just after the last one that it needs, or else second."""
        needed = {var.vid for var in needs(binding)}
        bindings = self.dfb.bindings
        after = max((i + 1 for i, b in enumerate(bindings) if b.var.vid in needed), default=1)
        self._set_bindings([*bindings[:after], binding, *bindings[after:]])

    def add(self, expr: Expr, name: str | None = None, is_dfvar: bool = False) -> None:
        """Bind an expression to a new variable, which is local to the block if `is_dfvar`."""
        taken = {var.name_hint for var in all_vars(self.root_fn)}
        name = name or next(f"tmp{n}" for n in count(1) if f"tmp{n}" not in taken)
        builder = BlockBuilder()
        builder.begin_block(dataflow=True)
        value = builder.normalize(expr)
        var = (DataflowVar if is_dfvar else Var)(name, value.struct_info)
        for binding in (*builder.end_block().bindings, VarBinding(var, value)):
            self.add_binding(binding)

    def remove_unused(self, var: Var, allow_undef: bool = False) -> None:
        """Remove the binding of a variable that nothing uses."""
        if not allow_undef:
            self._require_defined(var)
        if any(used.vid is var.vid for used in used_vars(self.root_fn)):
            raise ArgumentError(f"`{var}` is still used", "call `replace_all_uses` first")
        self._set_bindings([b for b in self.dfb.bindings if b.var.vid is not var.vid])

    def remove_all_unused(self) -> None:
        """Remove every binding that the function does not need."""
        self._change_function(remove_all_unused)

    def _require_defined(self, var: Var) -> None:
        if not any(known.vid is var.vid for known in all_vars(self.root_fn)):
            raise ArgumentError(f"the function has no variable `{var}`")

    def _set_bindings(self, bindings: Sequence[Binding]) -> None:
        old, new = self.dfb, with_bindings(self.dfb, bindings)
        if not old.bindings:
            raise ArgumentError("the dataflow block became empty, and is no longer in the function")

        def replace(blocks: Sequence[BindingBlock]) -> list[BindingBlock]:
            return [new if block is old else block for block in blocks]

        self.dfb, self.root_fn = new, map_blocks(self.root_fn, replace)

    def _change_function(self, change: Callable[[Function], Function]) -> None:
        own = {binding.var.vid for binding in self.dfb.bindings}
        self.root_fn = change(self.root_fn)
        blocks = (node for node in walk(self.root_fn) if isinstance(node, DataflowBlock))
        survivors = (block for block in blocks if block.bindings[0].var.vid in own)
        self.dfb = next(survivors, DataflowBlock([]))


class _UseReplacer(Rewriter):
    def __init__(self, old: Var, new: Var) -> None:
        super().__init__()
        self._old, self._new = old, new

    def visit_var_(self, op: Var) -> Expr:
        return super().visit_var_(self._new if op.vid is self._old.vid else op)  # type: ignore[no-any-return]
