"""Transposes around matrix products: telling them, and doing without them."""

from __future__ import annotations

from math import prod
from typing import Any

from rx import topi
from rx.analysis import Aliases, known_dims, operand_checks
from rx.core import (
    Binding,
    BlockBuilder,
    DataflowVar,
    Expr,
    Function,
    Rewriter,
    VarBinding,
    operator_name,
)
from rx.ir import IRModule, structural_equal
from rx.ir.transform import Pass, PassInfo, makes_pass
from rx.op import accumulator, info, matmul, reshape, transposed
from rx.rewrite import remove_all_unused, without_unused
from rx.te import Tensor
from rx.transform._pass import StandardFunctionPass, StandardRewriter, is_visible


@makes_pass
def FuseTransposeMatmul() -> Pass:
    """In dataflow blocks, turn `x @ w.T` into one kernel, "NT_matmul", that reads `w` as it is."""

    def fuse(func: Function, mod: IRModule, aliases: Aliases) -> Function:
        fused = func if "Codegen" in func.attrs else _Fuser.apply(func, mod, aliases)
        return func if fused is func else without_unused(fused, aliases)

    return StandardFunctionPass(fuse, PassInfo(0, "FuseTransposeMatmul"))


class _Fuser(StandardRewriter):
    def new_value(self, binding: Binding) -> Any:
        call = super().new_value(binding)
        if operator_name(call) != "relax.matmul" or not self.builder_.current_block_is_dataflow():
            return call
        x, transpose = call.args[0], _definition(self.builder_, call.args[1])
        if not self._can_fuse(call, transpose):
            return call
        dtype = call.struct_info.dtype

        def NT_matmul(a: Tensor, b: Tensor) -> Tensor:
            total = topi.matmul(a, b, transp_b=True, out_dtype=accumulator(dtype))
            return total if total.dtype == dtype else topi.cast(total, dtype)

        return self.builder_.call_te(NT_matmul, x, transpose.args[0])

    def _can_fuse(self, call: Any, transpose: Any) -> bool:
        if transposes(transpose) is None:
            return False
        infos = [value.struct_info for value in (call, *call.args)]
        is_known = all(sinfo.dtype and known_dims(sinfo) is not None for sinfo in infos)
        is_written = self.aliases.touched_by(transpose) or self.aliases.touched_by(call.args[1])
        return is_known and not is_written and not operand_checks(call, {})


def permutation_of(call: Any) -> list[int] | None:
    """The axes of a `permute_dims`, counted from the front, if its rank is known."""
    ndim, axes = call.struct_info.ndim, call.attrs.axes
    if ndim < 0:
        return None
    return list(reversed(range(ndim))) if axes is None else [axis % ndim for axis in axes]


def transposition(ndim: int) -> list[int]:
    """The permutation that transposes each matrix of a batch."""
    return [*range(ndim - 2), ndim - 1, ndim - 2]


def _operands_of(value: Any, name: str) -> tuple[Any, ...]:
    return value.args if operator_name(value) == name else ()


def _definition(builder: BlockBuilder, operand: Expr) -> Any:
    """The transpose or product that gives an operand, if its own operands are still in scope."""
    call: Any = builder.lookup_binding(operand)
    is_wanted = operator_name(call) in ("relax.permute_dims", "relax.matmul")
    return call if is_wanted and all(is_visible(builder, arg) for arg in call.args) else None


def transposes(value: Any) -> Expr | None:
    """The operand of a call that swaps its last two axes and no others."""
    for x in _operands_of(value, "relax.permute_dims"):
        if permutation_of(value) == transposition(value.struct_info.ndim):
            return x  # type: ignore[no-any-return]
    return None


class WithoutTransposes(Rewriter):
    """Removes those that the gradient of `x @ w.T` is full of."""

    def visit_binding(self, binding: Binding) -> None:
        if type(binding) is not VarBinding:
            super().visit_binding(binding)
            return
        value = self.new_value(binding)
        source = transposes(value)
        inner: Any = None if source is None else _definition(self.builder_, source)
        factors = _operands_of(inner, "relax.matmul")
        if type(binding.var) is DataflowVar and (original := transposes(inner)) is not None:
            self.replacements[binding.var.vid] = original
            return
        if factors and all(x.struct_info.ndim >= 2 for x in factors):
            a, b = (transposes(_definition(self.builder_, x)) or transposed(x) for x in factors)
            value = matmul(b, a, inner.attrs.out_dtype)
        self.emit(binding, value)


def with_merged_batches(func: Function, mod: IRModule) -> Function:
    """Sum over a batch inside the product that gives a weight's gradient.

    TVM's form, which `Gradient` keeps, holds a matrix of the weight's size for each example.
    """
    return remove_all_unused(_Merger(mod).rewrite(func))


class _Merger(Rewriter):
    def new_value(self, binding: Binding) -> Any:
        value = super().new_value(binding)
        summed = _operands_of(value, "relax.collapse_sum_to")
        product: Any = _definition(self.builder_, summed[0]) if summed else None
        factors = _operands_of(product, "relax.matmul")
        if not factors or getattr(binding.var.struct_info, "ndim", None) != 2:
            return value
        x: Any = transposes(_definition(self.builder_, factors[0]))
        if x is None:
            return value
        left, right = x.struct_info._all_dims(), factors[1].struct_info._all_dims()
        if not (left and right and structural_equal(left[:-1], right[:-1])):
            return value
        rows = prod(left[:-1])
        x, g = reshape(x, [rows, left[-1]]), reshape(factors[1], [rows, right[-1]])
        merged = matmul(transposed(x), g, product.attrs.out_dtype)
        return self.builder_.normalize(merged) if info(merged) == binding.var.struct_info else value
