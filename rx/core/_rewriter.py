"""The rewriter that users' passes and rx's own share."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any, ClassVar, TypeVar

from rx.arith.nodes import PrimExpr
from rx.arith.nodes import Var as ScalarVar
from rx.core._bounds import bounds_of, with_bounds
from rx.core._builder import BlockBuilder, builder_over
from rx.core._expr import (
    Binding,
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
from rx.core._lattice import substitute_scalar
from rx.core._normalizer import is_hand_built
from rx.core._struct_info import (
    StructInfo,
    TensorStructInfo,
    TupleStructInfo,
    keep_if_same,
    map_struct_info,
)
from rx.core._visitor import METHOD_FOR, ExprFunctor
from rx.ir import IRModule, KindError, Op, set_field

E = TypeVar("E", bound=Expr)

_SIZE_HOOKS = (
    "visit_struct_info",
    "visit_prim_expr",
    "visit_shape_expr_",
    "visit_var_def",
    "visit_var_def_",
    "visit_dataflow_var_def_",
)
_OPERAND_HOOKS = (
    "visit_expr",
    *(hook for kind, hook in METHOD_FOR.items() if kind not in (Function, SeqExpr, If)),
)


def _unchanged(self: Rewriter, op: Any) -> Any:
    return op


class Rewriter(ExprFunctor):
    """Rebuilds a function through `builder_`, in normal form and with fresh StructInfo.

    Override `new_value` to change what a variable is bound to, `visit_binding` to drop or add
    bindings, or the `visit_..._` method for a kind of node. What did not change stays the same
    object. Functions that the builder adds go into `mod` itself.
    """

    # A call of an operator that no replacement reaches is not opened, unless a method would see it.
    watches_operands: ClassVar[bool] = False
    _watches_sizes: ClassVar[bool] = False

    builder_: BlockBuilder
    __remap: dict[Id, Expr]
    __sizes: dict[ScalarVar, PrimExpr]
    _built_blocks: dict[int, BindingBlock]
    _finished: Expr | None = None

    def __init_subclass__(cls) -> None:
        def overrides(hooks: Iterable[str]) -> bool:
            return any(getattr(cls, hook) is not getattr(Rewriter, hook) for hook in hooks)

        super().__init_subclass__()
        cls._watches_sizes = overrides(_SIZE_HOOKS)
        if "watches_operands" not in vars(cls):
            cls.watches_operands = cls.watches_operands or overrides(_OPERAND_HOOKS)

    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        # Set up here, so that a subclass may leave out `super().__init__()`.
        self = super().__new__(cls)
        self.builder_ = BlockBuilder()
        self.__remap, self.__sizes, self._built_blocks = {}, {}, {}
        return self

    def __init__(self, mod: IRModule | None = None) -> None:
        if mod is not None:
            self.builder_ = builder_over(mod)

    @property
    def replacements(self) -> dict[Id, Expr]:
        """What stands for each variable from here on, by its `vid`. Add to it."""
        return self.__remap

    @property
    def sizes(self) -> dict[ScalarVar, PrimExpr]:
        """What stands for each symbolic variable from here on. Add to it."""
        return self.__sizes

    def rewrite(self, func: Function) -> Function:
        """The rewritten function."""
        if not isinstance(func, Function):
            remedy = "give each function to `rewrite` in a `rx.transform.function_pass`"
            raise KindError(f"expected a graph-level function, got {type(func).__name__}", remedy)
        if is_hand_built(func.body):
            func = self.builder_.normalize(func)
        return self.visit_expr(func)  # type: ignore[no-any-return]

    # Bindings

    def visit_var_binding_(self, binding: VarBinding) -> None:
        self.emit(binding, self.new_value(binding))

    def visit_match_cast_(self, binding: MatchCast) -> None:
        self.emit_like(binding, self.new_value(binding))

    def new_value(self, binding: Binding) -> Any:
        """A binding's value, with the replacements so far."""
        value = binding.value
        if type(value) is Function:
            self._define(binding.var)  # It may call itself.
        elif self.watches_operands:
            pass
        elif type(value) is Call and type(value.op) is Op and self._is_fixed(value.struct_info_):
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
        return self.visit_expr(value)

    def emit(self, binding: Binding, value: Expr) -> Var:
        """Bind a binding's variable to a new value, and return the variable as it now is."""
        if value is not binding.value and (
            type(value) is Tuple or not getattr(value, "struct_info_", None)
        ):
            value = self._normalized(value, "new_value")
        old, sinfo = binding.var, value.struct_info
        var = self._define(old)
        # An annotation stays if it says all that the new value does, or is yet to be checked.
        may_differ = value is not binding.value and sinfo is not var.struct_info_
        if (
            may_differ
            and not sinfo.is_base_of(var.struct_info)
            and (not has_open_annotation(binding) or var.struct_info.is_base_of(sinfo))
        ):
            var = self.__remap[old.vid] = self.with_struct_info(var, sinfo)
        is_same = value is binding.value and var is old and type(binding) is VarBinding
        self.builder_.append(binding if is_same else VarBinding(var, value, binding.span))
        return var

    def rebind(self, binding: VarBinding, value: Expr) -> Var:
        """`emit`, except that the variable's StructInfo follows the new value's."""
        var = self._define(binding.var)
        if value is not binding.value or var.struct_info_ is None:
            value = value if value.struct_info_ else self.builder_.normalize(value)
            before = binding.value.struct_info_
            # An annotation that said more than the old value did still holds for the new one.
            if before is None or var.struct_info_ is None or before != value.struct_info:
                var = self.with_struct_info(var, value.struct_info)
            if var is not binding.var:
                self.__remap[binding.var.vid] = self.__remap[var.vid] = var
        is_same = var is binding.var and value is binding.value
        self.builder_.emit_normalized(binding if is_same else VarBinding(var, value, binding.span))
        return var

    def emit_like(self, binding: Binding, value: Expr) -> Var:
        """`emit`, except that a `match_cast` stays one."""
        if not isinstance(binding, MatchCast):
            return self.emit(binding, value)
        if value is not binding.value:
            value = self._normalized(value, "new_value")
        target = self.visit_struct_info(binding.struct_info)
        var = self._define(binding.var)
        if var.struct_info_ is None or target is not binding.struct_info:
            var = self.__remap[binding.var.vid] = self.with_struct_info(var, target)
        if (
            value is not binding.value
            or target is not binding.struct_info
            or var is not binding.var
        ):
            binding = MatchCast(var, value, target, binding.span)
        self.builder_.emit_normalized(binding)
        return var

    def keep_if_unaffected(self, binding: Binding) -> bool:
        """Emit the usual binding, a call that no replacement reaches. Say whether it is one."""
        var, value, remap = binding.var, binding.value, self.__remap
        if type(value) is not Call or type(value.op) is not Op or type(binding) is not VarBinding:
            return False
        sinfo = var.struct_info_
        if self.watches_operands or sinfo is not value.struct_info_ or var.vid in remap:
            return False
        if not self._is_fixed(sinfo):
            return False
        for arg in value.args if remap else ():
            if isinstance(arg, Var):
                if arg.vid in remap:
                    return False
            elif type(arg) is Tuple and self._renamed(arg.fields) is not arg.fields:
                return False
        self.builder_.append(binding)
        return True

    def _is_unchanged(self, leaf: Expr) -> bool:
        return isinstance(leaf, Var) and leaf.vid not in self.__remap

    def _renamed(self, leaves: tuple[Expr, ...]) -> tuple[Expr, ...] | None:
        """The leaves with variables replaced, or None if that is more than a change of name."""
        renamed, is_same = [], True
        for leaf in leaves:
            if isinstance(leaf, Var):
                if (new := self.__remap.get(leaf.vid, leaf)) is not leaf:
                    if not (isinstance(new, Var) and same_info(new, leaf)):
                        return None
                    leaf, is_same = new, False
            elif type(leaf) is Tuple and (fields := self._renamed(leaf.fields)) is not leaf.fields:
                if fields is None:
                    return None
                leaf, is_same = Tuple(fields, leaf.span), False
            renamed.append(leaf)
        return leaves if is_same else tuple(renamed)

    # Variables and StructInfo

    def set_var_remap(self, vid: Id, var: Expr) -> None:
        """Replace later uses of a variable."""
        self.__remap[vid] = var

    def get_var_remap(self, vid: Id) -> Any:
        return self.__remap.get(vid)

    def lookup_binding(self, var: Expr) -> Expr | None:
        """The rewritten value that a variable is bound to, if there is one."""
        return self.builder_.lookup_binding(var)

    def with_struct_info(self, var: Var, struct_info: StructInfo) -> Var:
        """The same variable with other StructInfo."""
        if var.struct_info_ is not None and var.struct_info_ == struct_info:
            return var
        return type(var)(var.vid, struct_info, var.span)

    def _define(self, var: Var) -> Var:
        if var.vid not in self.__remap and self._is_fixed(var.struct_info_):
            return var
        defined: Var = self.visit_var_def(var)
        if defined is not var:
            self.__remap[var.vid] = defined
        return defined

    def visit_var_def(self, var: Var) -> Any:
        """A variable that has a replacement before it is defined is defined as that one."""
        replacement = self.__remap.get(var.vid, var)
        var = replacement if isinstance(replacement, Var) else var
        return var if self._is_fixed(var.struct_info_) else super().visit_var_def(var)

    def visit_var_def_(self, var: Var) -> Var:
        if var.struct_info_ is None:
            return var
        sinfo = self.visit_struct_info(var.struct_info_)
        return var if sinfo is var.struct_info_ else type(var)(var.vid, sinfo, var.span)

    def visit_dataflow_var_def_(self, var: DataflowVar) -> Var:
        return self.visit_var_def_(var)

    def visit_prim_expr(self, expr: PrimExpr) -> PrimExpr:
        """Override this to rewrite dimensions and scalar values, wherever they stand."""
        return substitute_scalar(expr, self.__sizes) if self.__sizes else expr  # type: ignore[return-value]

    def visit_struct_info(self, sinfo: StructInfo) -> StructInfo:
        """Rewrite the shapes and scalars in a StructInfo."""
        cls = type(self)
        if type(sinfo) is TensorStructInfo and sinfo.shape_var is None:
            if cls.visit_shape_expr_ is not Rewriter.visit_shape_expr_ and sinfo.shape is not None:
                shape = self.visit_expr(sinfo.shape)
                is_same = shape is sinfo.shape
                return sinfo if is_same else TensorStructInfo(shape, sinfo.dtype, sinfo.vdevice)
            if not self.__sizes and cls.visit_prim_expr is Rewriter.visit_prim_expr:
                return sinfo
        return map_struct_info(sinfo, self.visit_prim_expr, self._visit_shape_var)

    def _is_fixed(self, sinfo: StructInfo | None) -> bool:
        """Whether it is quick to see that nothing can change a StructInfo."""
        if self.__sizes or self._watches_sizes:
            return False
        if type(sinfo) is TensorStructInfo:
            return sinfo.shape_var is None
        return type(sinfo) is TupleStructInfo and all(map(self._is_fixed, sinfo.fields))

    def _visit_shape_var(self, var: Var) -> Expr | None:
        shape = self.visit_expr(var)
        return shape if isinstance(shape, (Var, ShapeExpr)) else None

    def _is_current(self, expr: Expr) -> bool:
        sinfo = expr.struct_info_
        return sinfo is None or self.visit_struct_info(sinfo) is sinfo

    # Expressions

    def visit_expr(self, expr: Expr) -> Any:
        result = super().visit_expr(expr)
        is_finished = result is self._finished and result is not None
        return result if is_finished else self._normalized(result, METHOD_FOR[type(expr)])

    def _normalized(self, result: Any, method: str) -> Any:
        if result is None:
            name = f"{type(self).__name__}.{method}"
            raise KindError(f"`{name}` returned None", "return the expression to use")
        return self.builder_.normalize(result)

    def finished(self, expr: E) -> E:
        """Say that what a method returns is in normal form, which spares a second walk over it."""
        self._finished = expr
        return expr

    visit_constant_ = visit_extern_func_ = visit_global_var_ = visit_op_ = _unchanged
    visit_string_imm_ = visit_data_type_imm_ = _unchanged

    def visit_var_(self, op: Var) -> Any:
        return self.__remap.get(op.vid, op)

    def visit_dataflow_var_(self, op: DataflowVar) -> Any:
        return self.visit_var_(op)

    def visit_shape_expr_(self, op: ShapeExpr) -> Any:
        values = keep_if_same(op.values, [self.visit_prim_expr(value) for value in op.values])
        return op if values is op.values else ShapeExpr(values, op.span)

    def visit_prim_value_(self, op: PrimValue) -> Any:
        value = self.visit_prim_expr(op.value)
        return op if value is op.value else PrimValue(value, op.span)

    def visit_tuple_(self, op: Tuple) -> Any:
        fields = keep_if_same(op.fields, [self.visit_expr(part) for part in op.fields])
        return op if fields is op.fields else Tuple(fields, op.span)

    def visit_tuple_getitem_(self, op: TupleGetItem) -> Any:
        source = self.visit_expr(op.tuple_value)
        return op if source is op.tuple_value else TupleGetItem(source, op.index, op.span)

    def visit_call_(self, op: Call) -> Any:
        callee = self.visit_expr(op.op)
        declared = keep_if_same(op.sinfo_args, [self.visit_struct_info(s) for s in op.sinfo_args])
        args = keep_if_same(op.args, [self.visit_expr(part) for part in op.args])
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
            bounds = bounds_of(op)
            op = Function(
                params, body, declared if still_holds else None, op.is_pure, op.attrs, op.span
            )
            moved = [bound._replace(size=self.visit_prim_expr(bound.size)) for bound in bounds]
            if any(new.size is not old.size for new, old in zip(moved, bounds, strict=True)):
                op = with_bounds(op, moved)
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


def replace_variables(func: Function, replacements: Mapping[Id, Var]) -> Function:
    """A function with other variables in place of some, where they are defined and used."""
    if not replacements:
        return func
    rewriter = Rewriter()
    rewriter.replacements.update(replacements)
    return rewriter.rewrite(func)


def same_info(a: Expr, b: Expr) -> bool:
    return a.struct_info_ is b.struct_info_ or a.struct_info_ == b.struct_info_


def has_open_annotation(binding: Binding) -> bool:
    """Whether a variable's annotation says more than its value's does, and so is a check."""
    stated, known = binding.var.struct_info_, binding.value.struct_info_
    return stated is not known and bool(stated and known and not stated.is_base_of(known))
