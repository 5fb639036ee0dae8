"""The mutator that the standard passes share."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from rx.arith._expr import PrimExpr
from rx.arith._expr import Var as ScalarVar
from rx.core._builder import BlockBuilder
from rx.core._expr import (
    Binding,
    Call,
    Expr,
    Function,
    Id,
    MatchCast,
    SeqExpr,
    Tuple,
    TupleGetItem,
    Var,
    VarBinding,
)
from rx.core._lattice import substitute_scalar
from rx.core._mutator import PyExprMutator
from rx.core._scope import Scope
from rx.core._struct_info import StructInfo, TensorStructInfo, TupleStructInfo
from rx.ir._module import IRModule
from rx.ir._node import set_field
from rx.ir._op import Op


def builder_over(mod: IRModule) -> BlockBuilder:
    """A builder on the module itself. A copy for each of its functions would be quadratic."""
    builder = BlockBuilder()
    builder.module = mod
    return builder


class Rewriter(PyExprMutator):
    """Replaces variables of both kinds in a function in normal form.

    A call of an operator is inferred again only if what is known of its operands has changed.
    Subclasses override `visit_binding`, and see other calls in `visit_call_`.
    """

    def __init__(self, mod: IRModule | None = None) -> None:
        if mod is not None:
            self.builder_ = builder_over(mod)
        self.sizes: dict[ScalarVar, PrimExpr] = {}

    def rewrite(self, func: Function) -> Function:
        return self.visit_expr(func)  # type: ignore[no-any-return]

    def visit_prim_expr(self, expr: PrimExpr) -> PrimExpr:
        return substitute_scalar(expr, self.sizes) if self.sizes else expr  # type: ignore[return-value]

    def visit_struct_info(self, sinfo: StructInfo) -> StructInfo:
        return sinfo if self._is_fixed(sinfo) else super().visit_struct_info(sinfo)

    def _is_fixed(self, sinfo: StructInfo | None) -> bool:
        """Whether it is quick to see that no replacement can change a StructInfo."""
        if type(sinfo) is TensorStructInfo:
            return sinfo.shape_var is None and not self.sizes
        return type(sinfo) is TupleStructInfo and all(map(self._is_fixed, sinfo.fields))

    def visit_with_new_scope(self, expr: Expr, params: Iterable[Var] | None = None) -> SeqExpr:
        # Most parameters are weights of constant shape, which define nothing.
        defining = [param for param in params or () if not param.struct_info._is_closed()]
        return super().visit_with_new_scope(expr, defining)

    def visit_binding(self, binding: Binding) -> None:
        self.emit_like(binding, self.new_value(binding))

    def keep_if_unaffected(self, binding: Binding) -> bool:
        """Emit the usual binding, a call that no replacement reaches. Say whether it is one."""
        var, value, remap = binding.var, binding.value, self._remap
        if type(value) is not Call or type(value.op) is not Op or type(binding) is not VarBinding:
            return False
        sinfo = var.struct_info_
        if sinfo is not value.struct_info_ or var.vid in remap or not self._is_fixed(sinfo):
            return False
        for arg in value.args:
            if isinstance(arg, Var):
                if arg.vid in remap:
                    return False
            elif type(arg) is Tuple and self._renamed(arg.fields) is not arg.fields:
                return False
        self.builder_.open_bindings.append(binding)
        self.builder_.bound_values[var.vid] = value
        return True

    def new_value(self, binding: Binding) -> Any:
        """A binding's value, with the replacements so far."""
        value = binding.value
        if type(value) is Call and type(value.op) is Op and self._is_fixed(value.struct_info_):
            args = self._renamed(value.args)
            if args is value.args:
                return value
            if args is not None:
                call = Call(value.op, args, value.attrs, value.sinfo_args, value.span)
                set_field(call, "struct_info_", value.struct_info_)
                return call
        elif type(value) is TupleGetItem and self._is_unchanged(value.tuple_value):
            return value
        elif isinstance(value, Var):
            return self.visit_var_(value)
        elif type(value) is Function:
            self._define(binding.var)  # It may call itself.
        return self.visit_expr(value)

    def _is_unchanged(self, leaf: Expr) -> bool:
        return isinstance(leaf, Var) and leaf.vid not in self._remap

    def _renamed(self, leaves: tuple[Expr, ...]) -> tuple[Expr, ...] | None:
        """The leaves with variables replaced, or None if that is more than a change of name."""
        renamed, is_same = [], True
        for leaf in leaves:
            if isinstance(leaf, Var):
                if (new := self._remap.get(leaf.vid, leaf)) is not leaf:
                    if not (isinstance(new, Var) and same_info(new, leaf)):
                        return None
                    leaf, is_same = new, False
            elif type(leaf) is Tuple and (fields := self._renamed(leaf.fields)) is not leaf.fields:
                if fields is None:
                    return None
                leaf, is_same = Tuple(fields, leaf.span), False
            renamed.append(leaf)
        return leaves if is_same else tuple(renamed)

    def emit(self, binding: Binding, value: Expr) -> Var:
        """Bind a binding's variable to a new value, and return the variable as it now is."""
        old, sinfo = binding.var, value.struct_info
        if sinfo is old.struct_info_ and old.vid not in self._remap and self._is_fixed(sinfo):
            var = old
        else:
            var = self._define(old)
            # An annotation stays only if it says all that the new value does.
            may_differ = value is not binding.value and sinfo is not var.struct_info_
            if may_differ and not sinfo.is_base_of(var.struct_info):
                var = self._remap[old.vid] = self.with_struct_info(var, sinfo)
        is_same = value is binding.value and var is old and type(binding) is VarBinding
        self.builder_.append(binding if is_same else VarBinding(var, value, binding.span))
        return var

    def emit_like(self, binding: Binding, value: Expr) -> Var:
        """`emit`, except that a `match_cast` stays one."""
        if not isinstance(binding, MatchCast):
            return self.emit(binding, value)
        target, var = self.visit_struct_info(binding.struct_info), self._define(binding.var)
        if not (var is binding.var and value is binding.value and target is binding.struct_info):
            binding = MatchCast(var, value, target, binding.span)
        self.builder_.append(binding)
        return var

    def visit_var_def(self, var: Var) -> Any:
        """A variable that has a replacement before it is defined is defined as that one."""
        replacement = self._remap.get(var.vid, var)
        var = replacement if isinstance(replacement, Var) else var
        return var if self._is_fixed(var.struct_info_) else super().visit_var_def(var)


def replace_variables(func: Function, replacements: Mapping[Id, Var]) -> Function:
    """A function with other variables in place of some, where they are defined and used."""
    if not replacements:
        return func
    rewriter = Rewriter()
    rewriter._remap.update(replacements)
    return rewriter.rewrite(func)


def sizes_given_by(
    patterns: Sequence[StructInfo], values: Sequence[Expr], names: Sequence[str]
) -> dict[ScalarVar, PrimExpr]:
    """What is known of the patterns' symbolic variables if the values match them."""
    scope = Scope()
    scope.enter()
    for pattern, value, name in zip(patterns, values, names, strict=True):
        actual = value.struct_info
        scope.check(
            pattern,
            actual,
            f"the value for `{name}`",
            lambda: f"`{name}` is {pattern}, but is given {actual}",  # noqa: B023
            defines=True,
        )
    return {var: size for var, size in scope.leave().items() if size is not None}


def same_info(a: Expr, b: Expr) -> bool:
    return a.struct_info_ is b.struct_info_ or a.struct_info_ == b.struct_info_
