"""Visiting expressions, with one method to override for each kind of node."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from rx.core._expr import (
    Binding,
    BindingBlock,
    Call,
    Constant,
    DataflowBlock,
    DataflowVar,
    DataTypeImm,
    Expr,
    ExternFunc,
    Function,
    If,
    MatchCast,
    PrimValue,
    SeqExpr,
    ShapeExpr,
    StringImm,
    Tuple,
    TupleGetItem,
    Var,
    VarBinding,
)
from rx.core._struct_info import StructInfo, TensorStructInfo, TupleStructInfo
from rx.ir import GlobalVar, KindError, Op, Span, UnknownNameError, UnsupportedError, suggest

METHOD_FOR: dict[type, str] = {
    Constant: "visit_constant_",
    Tuple: "visit_tuple_",
    DataflowVar: "visit_dataflow_var_",
    Var: "visit_var_",
    ShapeExpr: "visit_shape_expr_",
    ExternFunc: "visit_extern_func_",
    GlobalVar: "visit_global_var_",
    Function: "visit_function_",
    Call: "visit_call_",
    SeqExpr: "visit_seq_expr_",
    If: "visit_if_",
    Op: "visit_op_",
    TupleGetItem: "visit_tuple_getitem_",
    PrimValue: "visit_prim_value_",
    StringImm: "visit_string_imm_",
    DataTypeImm: "visit_data_type_imm_",
}
_HOOKS = (
    *METHOD_FOR.values(),
    "visit_var_binding_",
    "visit_match_cast_",
    "visit_binding_block_",
    "visit_dataflow_block_",
    "visit_var_def_",
    "visit_dataflow_var_def_",
)


def _abstract(self: ExprFunctor, node: Any) -> Any:
    raise UnsupportedError(f"{type(self).__name__} does not handle {type(node).__name__}")


class ExprFunctor:
    """Dispatches on the kind of node, and has no behaviour of its own."""

    def __init_subclass__(cls) -> None:
        # A misspelt hook would never be called, and nothing would say so.
        for name in vars(cls):
            if name.startswith("visit_") and not any(hasattr(base, name) for base in cls.__bases__):
                squashed = name.replace("_", "")
                alike = [hook for hook in _HOOKS if hook.replace("_", "") == squashed]
                if alike or name.endswith("_"):
                    remedy = suggest(alike[0] if alike else name, _HOOKS)
                    raise UnknownNameError(f"`{cls.__name__}.{name}` would never be called", remedy)

    def visit_expr(self, expr: Expr) -> Any:
        method = METHOD_FOR.get(type(expr))
        if method is None:
            raise KindError(f"expected a graph-level expression, got a {type(expr).__name__}")
        return getattr(self, method)(expr)

    def visit_binding(self, binding: Binding) -> Any:
        if isinstance(binding, MatchCast):
            return self.visit_match_cast_(binding)
        return self.visit_var_binding_(binding)

    def visit_binding_block(self, block: BindingBlock) -> Any:
        if isinstance(block, DataflowBlock):
            return self.visit_dataflow_block_(block)
        return self.visit_binding_block_(block)

    def visit_var_def(self, var: Var) -> Any:
        if isinstance(var, DataflowVar):
            return self.visit_dataflow_var_def_(var)
        return self.visit_var_def_(var)

    visit_constant_: Any = _abstract
    visit_tuple_: Any = _abstract
    visit_dataflow_var_: Any = _abstract
    visit_var_: Any = _abstract
    visit_shape_expr_: Any = _abstract
    visit_extern_func_: Any = _abstract
    visit_global_var_: Any = _abstract
    visit_function_: Any = _abstract
    visit_call_: Any = _abstract
    visit_seq_expr_: Any = _abstract
    visit_if_: Any = _abstract
    visit_op_: Any = _abstract
    visit_tuple_getitem_: Any = _abstract
    visit_prim_value_: Any = _abstract
    visit_string_imm_: Any = _abstract
    visit_data_type_imm_: Any = _abstract
    visit_var_binding_: Any = _abstract
    visit_match_cast_: Any = _abstract
    visit_binding_block_: Any = _abstract
    visit_dataflow_block_: Any = _abstract
    visit_var_def_: Any = _abstract
    visit_dataflow_var_def_: Any = _abstract


def shapes_in(sinfo: StructInfo | None) -> list[Expr]:
    """The expressions that a StructInfo holds: its tensors' shapes."""
    if isinstance(sinfo, TupleStructInfo):
        return [shape for field in sinfo.fields for shape in shapes_in(field)]
    return [sinfo.shape] if isinstance(sinfo, TensorStructInfo) and sinfo.shape is not None else []


def subexpressions(expr: Expr) -> Sequence[Expr]:
    """The expressions directly inside one, in the order in which they run."""
    if isinstance(expr, Call):
        declared = (shape for sinfo in expr.sinfo_args for shape in shapes_in(sinfo))
        return expr.op, *declared, *expr.args
    if isinstance(expr, Tuple):
        return expr.fields
    if isinstance(expr, TupleGetItem):
        return (expr.tuple_value,)
    if isinstance(expr, If):
        return expr.cond, expr.true_branch, expr.false_branch
    if isinstance(expr, SeqExpr):
        return *(binding.value for block in expr.blocks for binding in block.bindings), expr.body
    return (expr.body,) if isinstance(expr, Function) else ()


def _with_inferred_shapes(expr: Expr) -> Sequence[Expr]:
    parts = subexpressions(expr)
    return (*parts, *shapes_in(expr.struct_info_)) if parts else ()


class PyExprVisitor(ExprFunctor):
    """Visits every part of an expression. Override the `visit_..._` methods that you need."""

    def _visit_parts(self, op: Expr) -> None:
        # Parts that no override would see are opened here, so that depth costs no recursion.
        is_plain = type(self).visit_expr is ExprFunctor.visit_expr
        sees_shapes = type(self).visit_shape_expr_ is not PyExprVisitor._visit_parts
        parts_of = _with_inferred_shapes if sees_shapes else subexpressions
        pending = list(reversed(parts_of(op)))
        while pending:
            part = pending.pop()
            method = getattr(type(self), METHOD_FOR.get(type(part), "visit_expr"))
            if is_plain and method is PyExprVisitor._visit_parts:
                pending += reversed(parts_of(part))
            else:
                self.visit_expr(part)

    visit_constant_ = visit_tuple_ = visit_var_ = visit_shape_expr_ = _visit_parts
    visit_extern_func_ = visit_global_var_ = visit_call_ = visit_if_ = visit_op_ = _visit_parts
    visit_tuple_getitem_ = visit_prim_value_ = visit_string_imm_ = _visit_parts
    visit_data_type_imm_ = visit_var_def_ = _visit_parts

    def visit_dataflow_var_(self, op: DataflowVar) -> None:
        self.visit_var_(op)

    def visit_dataflow_var_def_(self, var: DataflowVar) -> None:
        self.visit_var_def_(var)

    def visit_function_(self, op: Function) -> None:
        for param in op.params:
            self.visit_var_def(param)
        self.visit_expr(op.body)

    def visit_seq_expr_(self, op: SeqExpr) -> None:
        for block in op.blocks:
            self.visit_binding_block(block)
        self.visit_expr(op.body)

    def visit_binding_block_(self, block: BindingBlock) -> None:
        for binding in block.bindings:
            self.visit_binding(binding)

    visit_dataflow_block_ = visit_binding_block_

    def visit_var_binding_(self, binding: VarBinding) -> None:
        self.visit_expr(binding.value)
        self.visit_var_def(binding.var)

    def visit_match_cast_(self, binding: MatchCast) -> None:
        for expr in (binding.value, *shapes_in(binding.struct_info)):
            self.visit_expr(expr)
        self.visit_var_def(binding.var)

    def visit_span(self, span: Span) -> None:
        """Present for TVM's sake. The traversal does not call it."""


def post_order_visit(expr: Expr, fvisit: Callable[[Expr], Any]) -> None:
    """Call `fvisit` on each use of a leaf, and on each other expression after its parts."""
    finished: set[int] = set()
    stack = [(expr, iter(subexpressions(expr)))]
    while stack:
        for part in stack[-1][1]:
            if below := subexpressions(part):
                if id(part) not in finished:
                    finished.add(id(part))
                    stack.append((part, iter(below)))
                    break
            else:
                fvisit(part)
        else:
            fvisit(stack.pop()[0])
