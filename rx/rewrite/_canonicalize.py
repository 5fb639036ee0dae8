"""Removing the bindings that only give a known value another name."""

from __future__ import annotations

from typing import Any

from rx.analysis import shape_vars_in
from rx.core import (
    Binding,
    BindingBlock,
    Call,
    Constant,
    DataflowVar,
    Expr,
    Function,
    Id,
    MatchCast,
    Rewriter,
    SeqExpr,
    Tuple,
    TupleGetItem,
    TupleStructInfo,
    Var,
    same_info,
    sizes_given_by,
)
from rx.ir import IRModule


def canonicalize(
    func: Function, mod: IRModule | None = None, inline_constants: bool = True
) -> Function:
    canonicalizer = _Canonicalizer(mod)
    func = canonicalizer.rewrite(func)
    kinds = canonicalizer.corrected_kinds()
    constants = canonicalizer.constants if inline_constants else {}
    # A constant that took over an output's name stays that output.
    constants = {v: c for v, c in constants.items() if type(kinds.get(v)) is not Var}
    return _Finisher(mod, kinds, constants).rewrite(func) if kinds or constants else func


class _Finisher(Rewriter):
    def __init__(
        self, mod: IRModule | None, kinds: dict[Id, Var], constants: dict[Id, Constant]
    ) -> None:
        super().__init__(mod)
        self.replacements.update(kinds)
        self._constants = constants

    def visit_binding(self, binding: Binding) -> None:
        if self.keep_if_unaffected(binding):
            return
        super().visit_binding(binding)
        if (vid := binding.var.vid) in self._constants:
            self.set_var_remap(vid, self._constants[vid])


class _Canonicalizer(Rewriter):
    """Substitutes without regard to dataflow scope, and notes which variables then leave theirs."""

    watches_operands = False  # `visit_binding` notes their uses, which is faster.

    def __init__(self, mod: IRModule | None) -> None:
        super().__init__(mod)
        self.constants: dict[Id, Constant] = {}
        self._selections: dict[Id, Tuple | TupleGetItem] = {}
        self._block: BindingBlock | None = None  # The open dataflow block.
        self._first_block: BindingBlock | None = None
        self._homes: dict[Id, BindingBlock] = {}
        self._dataflow_bound: list[Var] = []
        self._escaping: set[Id] = set()
        self._output_names: dict[Id, Id] = {}

    def corrected_kinds(self) -> dict[Id, Var]:
        """A Var for each DataflowVar that is used outside its block, and the reverse."""
        corrected: dict[Id, Var] = {}
        for var in reversed(self._dataflow_bound):
            if var.vid in self._escaping:
                self._escaping.update(shape.vid for shape in shape_vars_in(var.struct_info_))
                if type(var) is DataflowVar:
                    vid = self._output_names.get(var.vid, var.vid)
                    corrected[var.vid] = Var(vid, var.struct_info_, var.span)
            elif type(var) is Var:
                corrected[var.vid] = DataflowVar(var.vid, var.struct_info_, var.span)
        return corrected

    def _note_uses(self, leaves: tuple[Expr, ...]) -> None:
        for leaf in leaves:
            if isinstance(leaf, Var):
                if self._homes.get(leaf.vid, self._block) is not self._block:
                    self._escaping.add(leaf.vid)
            elif type(leaf) is Tuple:
                self._note_uses(leaf.fields)

    def visit_var_(self, op: Var) -> Any:
        replacement = super().visit_var_(op)
        self._note_uses((op, replacement))
        return replacement

    def visit_dataflow_block_(self, block: BindingBlock) -> BindingBlock:
        self._block = block
        if self._first_block is None:
            self._first_block = block
        self._homes |= {binding.var.vid: block for binding in block.bindings}
        rewritten = super().visit_dataflow_block_(block)
        self._block = None
        self._dataflow_bound += [binding.var for binding in rewritten.bindings]
        return rewritten

    def visit_function_(self, op: Function) -> Any:
        outer, self._block = self._block, None  # A closure sees no DataflowVar.
        rewritten = super().visit_function_(op)
        self._block = outer
        return rewritten

    def visit_seq_expr_(self, op: SeqExpr) -> Any:
        outer = len(self.sizes)
        rewritten = super().visit_seq_expr_(op)
        while len(self.sizes) > outer:  # Each branch may give a variable a value of its own.
            self.sizes.popitem()
        return rewritten

    def visit_binding(self, binding: Binding) -> None:
        # Until the first dataflow block ends, no use can be of a variable that leaves one.
        if self._block is self._first_block and self.keep_if_unaffected(binding):
            return
        var, value = binding.var, self.new_value(binding)
        if type(value) is Call:
            self._note_uses(value.args)
        elif type(value) is TupleGetItem:
            self._note_uses((value.tuple_value,))
        if isinstance(binding, MatchCast) and not self._is_needless(binding, value):
            self.emit_like(binding, value)
            return
        known = self._seen_through(value) if type(value) in (Tuple, TupleGetItem) else value
        if isinstance(known, Var) and self._can_stand_for(known, var):
            self.replacements[var.vid] = known
            if type(var) is Var:
                self._output_names.setdefault(known.vid, var.vid)
            self._note_uses((known,))
            return
        self.emit(binding, value)
        if type(known) is Constant:
            self.constants[var.vid] = known
        elif type(known) in (Tuple, TupleGetItem):
            self._selections[var.vid] = known

    def _is_needless(self, cast: MatchCast, value: Expr) -> bool:
        """Give the cast's new symbolic variables the values that are known. Is nothing left?"""
        is_defined = self.builder_.scope.is_defined
        target = self.visit_struct_info(cast.struct_info)
        sizes = sizes_given_by([target], [value], [cast.var.name_hint])
        self.sizes.update({var: size for var, size in sizes.items() if not is_defined(var)})
        return self.visit_struct_info(target) == value.struct_info

    def _can_stand_for(self, value: Var, var: Var) -> bool:
        # An annotation that says more is a check, and later calls may depend on it.
        stated = self.visit_struct_info(var.struct_info)
        return same_info(value, var) or stated.is_base_of(value.struct_info)

    def _selection(self, expr: Expr) -> Expr | None:
        return self._selections.get(expr.vid) if isinstance(expr, Var) else expr

    def _seen_through(self, value: Tuple | TupleGetItem) -> Any:
        """The field selected from a known tuple, or the tuple that is put together again."""
        if isinstance(value, TupleGetItem):
            source = self._selection(value.tuple_value)
            return source.fields[value.index] if isinstance(source, Tuple) else value
        whole: Any = None
        for index, field in enumerate(value.fields):
            item = self._selection(field)
            if not isinstance(item, TupleGetItem) or item.index != index:
                return value
            if index and item.tuple_value is not whole:
                return value
            whole = item.tuple_value
        sinfo = whole.struct_info if isinstance(whole, Var) else None
        is_complete = isinstance(sinfo, TupleStructInfo) and len(sinfo.fields) == len(value.fields)
        return whole if is_complete else value
