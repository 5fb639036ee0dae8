"""Rewriting expressions, with one method to override for each kind of node."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from rx.arith._expr import PrimExpr
from rx.core._builder import BlockBuilder
from rx.core._expr import (
    BindingBlock,
    Call,
    DataflowBlock,
    DataflowVar,
    Expr,
    Function,
    Id,
    If,
    MatchCast,
    PrimValue,
    SeqExpr,
    ShapeExpr,
    Tuple,
    TupleGetItem,
    Var,
    VarBinding,
)
from rx.core._struct_info import (
    StructInfo,
    TensorStructInfo,
    keep_if_same,
    map_struct_info,
)
from rx.core._visitor import METHOD_FOR, ExprFunctor
from rx.ir._errors import KindError
from rx.ir._module import IRModule
from rx.ir._span import Span

__all__ = ["PyExprMutator"]


def _unchanged(self: PyExprMutator, op: Any) -> Any:
    return op


class PyExprMutator(ExprFunctor):
    """Rebuilds an expression through `builder_`, in normal form and with fresh StructInfo.

    Override the `visit_..._` methods that you need. What did not change stays the same object.
    """

    builder_: BlockBuilder
    _remap: dict[Id, Expr]
    _built_blocks: dict[int, BindingBlock]
    _finished: Expr | None = None

    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        # Set up here, so that a subclass may leave out `super().__init__()`.
        self = super().__new__(cls)
        self.builder_ = BlockBuilder()
        self._remap = {}
        self._built_blocks = {}
        return self

    def __init__(self, mod: IRModule | None = None) -> None:
        if mod is not None:
            self.builder_ = BlockBuilder(mod)

    def visit_expr(self, expr: Expr) -> Any:
        result = super().visit_expr(expr)
        if result is None:
            method = f"{type(self).__name__}.{METHOD_FOR[type(expr)]}"
            raise KindError(f"`{method}` returned None", "return the expression to use")
        # A sequence or function that the default methods made is in normal form already.
        if result is self._finished:
            return result
        return self.builder_.normalize(result)

    def visit_expr_post_order(self, expr: Expr) -> Any:
        """Rewrite the parts of an expression, as the method that you override would have."""
        method = "visit_var_" if isinstance(expr, Var) else METHOD_FOR[type(expr)]
        return self.builder_.normalize(getattr(PyExprMutator, method)(self, expr))

    def set_var_remap(self, vid: Id, var: Expr) -> None:
        """Replace later uses of a variable."""
        self._remap[vid] = var

    def get_var_remap(self, vid: Id) -> Any:
        return self._remap.get(vid)

    def lookup_binding(self, var: Expr) -> Expr | None:
        """The rewritten value that a variable is bound to, if there is one."""
        return self.builder_.lookup_binding(var)

    def with_struct_info(self, var: Var, struct_info: StructInfo) -> Var:
        """The same variable with other StructInfo."""
        if var.struct_info_ is not None and var.struct_info_ == struct_info:
            return var
        return type(var)(var.vid, struct_info, var.span)

    def visit_prim_expr(self, expr: PrimExpr) -> PrimExpr:
        """Override this to rewrite dimensions and scalar values, wherever they stand."""
        return expr

    def visit_struct_info(self, sinfo: StructInfo) -> StructInfo:
        """Rewrite the shapes and scalars in a StructInfo."""
        cls = type(self)
        if isinstance(sinfo, TensorStructInfo) and sinfo.shape_var is None:
            if (
                cls.visit_shape_expr_ is not PyExprMutator.visit_shape_expr_
                and sinfo.shape is not None
            ):
                shape = self.visit_expr(sinfo.shape)
                return (
                    sinfo
                    if shape is sinfo.shape
                    else TensorStructInfo(shape, sinfo.dtype, sinfo.vdevice)
                )
            if cls.visit_prim_expr is PyExprMutator.visit_prim_expr:
                return sinfo
        return map_struct_info(sinfo, self.visit_prim_expr, self._visit_shape_var)

    def _visit_shape_var(self, var: Var) -> Expr | None:
        shape = self.visit_expr(var)
        return shape if isinstance(shape, (Var, ShapeExpr)) else None

    def _is_current(self, expr: Expr) -> bool:
        sinfo = expr.struct_info_
        return sinfo is None or self.visit_struct_info(sinfo) is sinfo

    def _visit_each(self, exprs: tuple[Expr, ...]) -> tuple[Expr, ...]:
        return keep_if_same(exprs, [self.visit_expr(expr) for expr in exprs])

    visit_constant_ = visit_extern_func_ = visit_global_var_ = visit_op_ = _unchanged
    visit_string_imm_ = visit_data_type_imm_ = _unchanged

    def visit_var_(self, op: Var) -> Any:
        return self._remap.get(op.vid, op)

    def visit_dataflow_var_(self, op: DataflowVar) -> Any:
        return self.visit_var_(op)

    def visit_shape_expr_(self, op: ShapeExpr) -> Any:
        values = keep_if_same(op.values, [self.visit_prim_expr(value) for value in op.values])
        return op if values is op.values else ShapeExpr(values, op.span)

    def visit_prim_value_(self, op: PrimValue) -> Any:
        value = self.visit_prim_expr(op.value)
        return op if value is op.value else PrimValue(value, op.span)

    def visit_tuple_(self, op: Tuple) -> Any:
        fields = self._visit_each(op.fields)
        return op if fields is op.fields else Tuple(fields, op.span)

    def visit_tuple_getitem_(self, op: TupleGetItem) -> Any:
        source = self.visit_expr(op.tuple_value)
        return op if source is op.tuple_value else TupleGetItem(source, op.index, op.span)

    def visit_call_(self, op: Call) -> Any:
        callee = self.visit_expr(op.op)
        declared = keep_if_same(op.sinfo_args, [self.visit_struct_info(s) for s in op.sinfo_args])
        args = self._visit_each(op.args)
        if (
            callee is op.op
            and declared is op.sinfo_args
            and args is op.args
            and self._is_current(op)
        ):
            return op
        return Call(callee, args, op.attrs, declared, op.span)

    def visit_if_(self, op: If) -> Any:
        cond = self.visit_expr(op.cond)
        then = self.visit_with_new_scope(op.true_branch)
        otherwise = self.visit_with_new_scope(op.false_branch)
        is_same = cond is op.cond and then is op.true_branch and otherwise is op.false_branch
        if not (is_same and op.struct_info_):
            op = self.builder_.make_if(
                self.builder_.normalize_operand(cond), then, otherwise, op.span
            )
        self._finished = op
        return op

    def visit_function_(self, op: Function) -> Any:
        params = keep_if_same(op.params, [self._define(param) for param in op.params])
        body = self.visit_with_new_scope(op.body, params)
        if params is not op.params or body is not op.body:
            declared = self.visit_struct_info(op.ret_struct_info)
            inferred = body.struct_info
            still_holds = inferred.is_base_of(declared) or op.body.struct_info_ == inferred
            op = Function(
                params, body, declared if still_holds else None, op.is_pure, op.attrs, op.span
            )
        self._finished = op
        return op

    def visit_with_new_scope(self, expr: Expr, params: Iterable[Var] | None = None) -> SeqExpr:
        """Rewrite a function's body or a branch, keeping what it emits inside it."""
        builder = self.builder_
        with builder.activated():
            builder.scope.enter(params or ())
            builder.begin_block()
            result = self.visit_expr(expr)
            if isinstance(result, SeqExpr) and not builder.open_bindings:
                return result
            return builder.normalize(SeqExpr([builder.end_block()], result))  # type: ignore[no-any-return]

    def visit_seq_expr_(self, op: SeqExpr) -> Any:
        builder = self.builder_
        with builder.activated():
            builder.scope.enter()
            blocks = [self.visit_binding_block(block) for block in op.blocks]
            builder.begin_block()
            body = builder.normalize_operand(self.visit_expr(op.body))
            blocks.append(builder.end_block())
            seq = builder.end_sequence(blocks, body, op)
        # Blocks that an override put together by hand still have to be normalised.
        if all(id(block) in self._built_blocks for block in blocks[:-1]):
            self._finished = seq
        return seq

    def _visit_block(self, block: BindingBlock) -> BindingBlock:
        if isinstance(block, DataflowBlock):
            self.builder_.begin_block(dataflow=True)
        else:
            self.builder_.begin_block()
        for binding in block.bindings:
            self.visit_binding(binding)
        rebuilt = self.builder_.end_block()
        if keep_if_same(block.bindings, rebuilt.bindings) is not block.bindings:
            block = rebuilt
        self._built_blocks[id(block)] = block
        return block

    visit_binding_block_ = visit_dataflow_block_ = _visit_block

    def visit_var_binding_(self, binding: VarBinding) -> None:
        self.rebind(binding, self.visit_expr(binding.value))

    def rebind(self, binding: VarBinding, value: Expr) -> Var:
        """Emit a binding with a new value, whose StructInfo the variable follows."""
        var = self._define(binding.var)
        if value is not binding.value or var.struct_info_ is None:
            value = value if value.struct_info_ else self.builder_.normalize(value)
            before = binding.value.struct_info_
            # An annotation that said more than the old value did still holds for the new one.
            if before is None or var.struct_info_ is None or before != value.struct_info:
                var = self.with_struct_info(var, value.struct_info)
            if var is not binding.var:
                self._remap[binding.var.vid] = self._remap[var.vid] = var
        is_same = var is binding.var and value is binding.value
        self.builder_.emit_normalized(binding if is_same else VarBinding(var, value, binding.span))
        return var

    def visit_match_cast_(self, binding: MatchCast) -> None:
        value = self.visit_expr(binding.value)
        target = self.visit_struct_info(binding.struct_info)
        var = self._define(binding.var)
        if var.struct_info_ is None or target is not binding.struct_info:
            var = self._remap[binding.var.vid] = self.with_struct_info(var, target)
        if (
            value is not binding.value
            or target is not binding.struct_info
            or var is not binding.var
        ):
            binding = MatchCast(var, value, target, binding.span)
        self.builder_.emit_normalized(binding)

    def _define(self, var: Var) -> Var:
        defined: Var = self.visit_var_def(var)
        if defined is not var:
            self._remap[var.vid] = defined
        return defined

    def visit_var_def_(self, var: Var) -> Var:
        if var.struct_info_ is None:
            return var
        sinfo = self.visit_struct_info(var.struct_info_)
        return var if sinfo is var.struct_info_ else type(var)(var.vid, sinfo, var.span)

    def visit_dataflow_var_def_(self, var: DataflowVar) -> Var:
        return self.visit_var_def_(var)

    def visit_span(self, span: Span) -> Span:
        """Present for TVM's sake. The traversal does not call it."""
        return span
