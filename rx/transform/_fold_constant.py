"""Computing at compile time what depends only on constants."""

from __future__ import annotations

from collections.abc import Collection
from math import prod
from typing import Any

from rx._lazy import np
from rx.analysis import Aliases, all_global_vars, has_effect, mentioned_symbolic_vars, walk
from rx.core import (
    Binding,
    BindingBlock,
    Call,
    Constant,
    Expr,
    Function,
    Id,
    MatchCast,
    Rewriter,
    SeqExpr,
    ShapeExpr,
    ShapeStructInfo,
    TensorStructInfo,
    Tuple,
    TupleGetItem,
    TupleStructInfo,
    Var,
    VarBinding,
)
from rx.ir import Error, IRModule, Op, Trait
from rx.ir.transform import Pass, PassInfo, makes_pass
from rx.rewrite import with_parts, without_unused
from rx.runtime import Interpreter
from rx.transform._pass import StandardFunctionPass

# A tensor made from nothing, such as `zeros`, is cheaper to make than to store beyond this size.
_MOST_CREATED_ELEMENTS = 1024
_KEPT = Trait.ALLOCATES, Trait.ALIAS, Trait.CALLS


@makes_pass
def FoldConstant() -> Pass:
    """Evaluate each `call_tir`, and each operator in a dataflow block, that has constant operands.

    A call that fails is left for run time to report, since it may be in a branch not taken.
    """
    return StandardFunctionPass(folded, PassInfo(0, "FoldConstant"))


def folded(func: Function, mod: IRModule, aliases: Aliases, kept: Collection[Id] = ()) -> Function:
    return without_unused(_Folder(mod, aliases, kept).rewrite(func), aliases)


class _Folder(Rewriter):
    def __init__(self, mod: IRModule, aliases: Aliases, kept: Collection[Id]) -> None:
        super().__init__(mod)
        self._aliases, self._kept = aliases, kept
        self._results: dict[Id, Tuple] = {}  # Of the folded calls that give several tensors.

    def visit_binding(self, binding: Binding) -> None:
        # A constant is read-only.
        is_kept = binding.var.vid in self._kept or self._aliases.touched_by(binding.var)
        if isinstance(binding, MatchCast) or is_kept:
            super().visit_binding(binding)
            return
        value = self.new_value(binding)
        if isinstance(value, Call) and isinstance(value.op, Op):
            value = self._with_inline_shapes(value)
            value = self._folded(value) if isinstance(value, Call) else value
            if isinstance(value, Tuple):
                self._results[binding.var.vid] = value
        elif isinstance(value, TupleGetItem) and isinstance(value.tuple_value, Var):
            result = self._results.get(value.tuple_value.vid)
            value = value if result is None else result[value.index]
        self.emit(binding, value)
        if isinstance(value, Constant):
            self.set_var_remap(binding.var.vid, value)

    def _with_inline_shapes(self, call: Call) -> Expr:
        shapes = [self.lookup_binding(arg) for arg in call.args]
        if not any(isinstance(shape, ShapeExpr) for shape in shapes):
            return call
        pairs = zip(shapes, call.args, strict=True)
        args = tuple(shape if isinstance(shape, ShapeExpr) else arg for shape, arg in pairs)
        return self.builder_.normalize(call._replace(args=args))  # type: ignore[no-any-return]

    def _folded(self, call: Call) -> Expr:
        closed = with_parts(call, args=tuple(map(self._tuple_behind, call.args)))
        if not self._is_foldable(closed):
            return call
        var = Var("folded", call.struct_info)
        body = SeqExpr([BindingBlock([VarBinding(var, closed)])], var)
        kernels = {k: self._aliases.functions[k.name_hint] for k in all_global_vars(closed)}
        try:
            result = Interpreter(IRModule(kernels)).call(Function([], body, call.struct_info), ())
        except Error:
            return call
        return _as_constant(result, call.struct_info)

    def _tuple_behind(self, arg: Expr) -> Expr:
        value = self.lookup_binding(arg)
        return value if isinstance(value, Tuple) else arg

    def _is_foldable(self, call: Call) -> bool:
        if any(isinstance(arg, Var) for arg in call.args) or has_effect(call):
            return False
        is_evaluated = call.op.name == "relax.call_tir" or (
            self.builder_.current_block_is_dataflow() and not any(map(call.op.has_trait, _KEPT))
        )
        parts = list(walk(call)) if is_evaluated and _can_be_constant(call.struct_info) else []
        if not parts or any(isinstance(p, Var) for p in parts) or mentioned_symbolic_vars(call):
            return False
        has_input = any(isinstance(part, Constant) for part in parts)
        return has_input or _element_count(call.struct_info) <= _MOST_CREATED_ELEMENTS


def _can_be_constant(sinfo: Any) -> bool:
    if isinstance(sinfo, TupleStructInfo):
        return bool(sinfo.fields) and all(map(_can_be_constant, sinfo.fields))
    is_placed = getattr(sinfo, "vdevice", None) is not None
    return isinstance(sinfo, (TensorStructInfo, ShapeStructInfo)) and not is_placed


def _element_count(sinfo: Any) -> int:
    if isinstance(sinfo, TupleStructInfo):
        return sum(map(_element_count, sinfo.fields))
    dims = sinfo._normal_dims() if isinstance(sinfo, TensorStructInfo) else ()
    return prod(dim for dim in dims or () if type(dim) is int)


def _as_constant(value: Any, sinfo: Any) -> Expr:
    if isinstance(sinfo, TupleStructInfo):
        return Tuple(map(_as_constant, value, sinfo.fields))
    if isinstance(sinfo, ShapeStructInfo):
        return ShapeExpr(value)
    return Constant(np.asarray(value, order="C"))
