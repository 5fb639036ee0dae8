"""Summing over a batch inside the product that gives a weight's gradient."""

from __future__ import annotations

from math import prod
from typing import Any

from rx.core import Binding, Function, Rewriter
from rx.ir import IRModule, structural_equal
from rx.op import info, matmul, reshape, transposed
from rx.rewrite import remove_all_unused
from rx.transform._gradient._transposes import operands_of, transposes


def with_merged_batches(func: Function, mod: IRModule) -> Function:
    """TVM's form, which `Gradient` keeps, holds a matrix of the weight's size for each example."""
    return remove_all_unused(_Merger(mod).rewrite(func))


class _Merger(Rewriter):
    def new_value(self, binding: Binding) -> Any:
        value = super().new_value(binding)
        summed = operands_of(value, "relax.collapse_sum_to")
        product: Any = self.lookup_binding(summed[0]) if summed else None
        factors = operands_of(product, "relax.matmul")
        if not factors or getattr(binding.var.struct_info, "ndim", None) != 2:
            return value
        x: Any = transposes(self.lookup_binding(factors[0]))
        if x is None:
            return value
        left, right = x.struct_info._all_dims(), factors[1].struct_info._all_dims()
        if not (left and right and structural_equal(left[:-1], right[:-1])):
            return value
        rows = prod(left[:-1])
        x, g = reshape(x, [rows, left[-1]]), reshape(factors[1], [rows, right[-1]])
        merged = matmul(transposed(x), g, product.attrs.out_dtype)
        return self.builder_.normalize(merged) if info(merged) == binding.var.struct_info else value
