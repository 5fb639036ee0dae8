"""TVM's mutator, as an adapter of the rewriter."""

from __future__ import annotations

from typing import Any

from rx.core._builder import BlockBuilder
from rx.core._expr import Expr, MatchCast, Var, VarBinding
from rx.core._rewriter import Rewriter
from rx.core._visitor import METHOD_FOR, ExprFunctor
from rx.ir import IRModule, Span


class PyExprMutator(Rewriter):
    """A `Rewriter` with TVM's rules. Override the `visit_..._` methods that you need.

    It works on a copy of `mod`, `visit_expr` takes IR in any form, and a variable's StructInfo
    always follows its value's.
    """

    # A mutator's own attributes may have these names.
    replacements: Any = None
    sizes: Any = None

    def __init__(self, mod: IRModule | None = None) -> None:
        if mod is not None:
            self.builder_ = BlockBuilder(mod)

    visit_var_def = ExprFunctor.visit_var_def  # A replacement is only for a variable's uses.

    def visit_var_binding_(self, binding: VarBinding) -> None:
        self.rebind(binding, self.visit_expr(binding.value))

    def visit_match_cast_(self, binding: MatchCast) -> None:
        Rewriter.emit_like(self, binding, self.visit_expr(binding.value))

    def visit_expr_post_order(self, expr: Expr) -> Any:
        """Rewrite the parts of an expression, as the method that you override would have."""
        method = "visit_var_" if isinstance(expr, Var) else METHOD_FOR[type(expr)]
        return self.builder_.normalize(getattr(Rewriter, method)(self, expr))

    def visit_span(self, span: Span) -> Span:
        """Present for TVM's sake. The traversal does not call it."""
        return span
