"""Removing the transposes that the gradient of `x @ w.T` is full of."""

from __future__ import annotations

from typing import Any

from rx.core import Binding, DataflowVar, Expr, Rewriter, VarBinding, operator_name
from rx.op import matmul, transposed


def operands_of(value: Any, name: str) -> tuple[Any, ...]:
    return value.args if operator_name(value) == name else ()


def transposes(value: Any) -> Expr | None:
    """The operand of a call that swaps its last two axes and no others."""
    for x in operands_of(value, "relax.permute_dims"):
        rank = x.struct_info.ndim
        axes = range(rank)[::-1] if value.attrs.axes is None else value.attrs.axes
        if rank >= 2 and [axis % rank for axis in axes] == [*range(rank - 2), rank - 1, rank - 2]:
            return x  # type: ignore[no-any-return]
    return None


class WithoutTransposes(Rewriter):
    def visit_binding(self, binding: Binding) -> None:
        if type(binding) is not VarBinding:
            super().visit_binding(binding)
            return
        value = self.new_value(binding)
        source = transposes(value)
        inner = None if source is None else self.lookup_binding(source)
        factors = operands_of(inner, "relax.matmul")
        if type(binding.var) is DataflowVar and (original := transposes(inner)) is not None:
            self.replacements[binding.var.vid] = original
            return
        if factors and all(x.struct_info.ndim >= 2 for x in factors):
            a, b = (transposes(self.lookup_binding(x)) or transposed(x) for x in factors)
            value = matmul(b, a, inner.attrs.out_dtype)  # type: ignore[union-attr]
        self.emit(binding, value)
