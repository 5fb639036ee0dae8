"""What the passes that make memory explicit have in common."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from rx.analysis import FORCE_PURE, Aliases, bindings_in, contains_impure_call
from rx.arith import Dim
from rx.core import (
    BlockBuilder,
    Call,
    Expr,
    Function,
    Rewriter,
    ShapeExpr,
    StringImm,
    StructInfo,
    TensorStructInfo,
    Var,
)
from rx.ir import IRModule
from rx.ir.transform import Pass, PassInfo
from rx.op import memory
from rx.transform._pass import alias_aware_pass
from rx.transform._to_non_dataflow import without_dataflow

ALLOC_TENSOR = "relax.builtin.alloc_tensor"


def known_dims(sinfo: StructInfo) -> tuple[Dim, ...] | None:
    """A tensor's dimensions, if there is an expression for each."""
    dims = sinfo._normal_dims() if isinstance(sinfo, TensorStructInfo) else None
    return None if dims is None or None in dims else dims  # type: ignore[return-value]


class EffectRewriter(Rewriter):
    """Spells pure values with impure calls. A function that gains one keeps its promise."""

    def __init__(self, mod: IRModule, aliases: Aliases) -> None:
        super().__init__(mod)
        self.aliases = aliases

    def visit_function_(self, op: Function) -> Any:
        func = super().visit_function_(op)
        if func.is_pure and FORCE_PURE not in func.attrs and contains_impure_call(func):
            func = self.finished(func.with_attr(FORCE_PURE, True))
        return func


def lowering_pass(
    name: str, is_lowered: Callable[[Expr], bool], rewriter: type[EffectRewriter]
) -> Pass:
    """A pass over the functions that bind a value to lower, which lose their dataflow blocks."""

    def lower(func: Function, mod: IRModule, aliases: Aliases) -> Function:
        if not any(is_lowered(binding.value) for binding in bindings_in(func)):
            return func
        return rewriter(mod, aliases).rewrite(without_dataflow(func))

    return alias_aware_pass(lower, PassInfo(0, name))


def emit_storage(builder: BlockBuilder, allocation: Call, size: Dim, dtype: Expr | str) -> Var:
    """A storage of `size` bytes, where a call of `R.builtin.alloc_tensor` asks for its tensor."""
    device, scope = placement(allocation)
    return builder.emit(memory.alloc_storage(ShapeExpr([size]), device, scope, dtype), "storage")


def placement(allocation: Call) -> tuple[Expr, Expr]:
    """The device index and the storage scope of a call of `R.builtin.alloc_tensor`."""
    device, *scope = allocation.args[2:]
    return device, scope[0] if scope else StringImm("global")


def placed_in(storage: Var, allocation: Call) -> Call:
    """A call of `R.builtin.alloc_tensor`, as a tensor at the start of a storage."""
    shape, dtype, device = allocation.args[:3]
    return memory.alloc_tensor(storage, 0, shape, dtype, device)
