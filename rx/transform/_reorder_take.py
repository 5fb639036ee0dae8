"""Selecting from a matrix product, in place of selecting the weights for it."""

from __future__ import annotations

from typing import Any

from rx import op
from rx.core import Expr
from rx.dpl import is_op, same_scalar, wildcard
from rx.ir.transform import Pass
from rx.transform._algebra import Found, Known, is_matmul, rule_pass

_TAKE = is_op("relax.take")(wildcard(), wildcard())
_PRODUCT = is_matmul(rhs=_TAKE)


def ReorderTakeAfterMatmul() -> Pass:
    """Turn `x @ take(w, indices)` into a `take` from `x @ w`.

    The indices are a vector, which selects columns, or one matrix for each of a batch.
    """
    return rule_pass("ReorderTakeAfterMatmul", {_PRODUCT: _reordered})


def _reordered(found: Found, known: Known) -> Expr | None:
    product, take = found[_PRODUCT], found[_TAKE]
    x, (table, indices) = product.args[0], take.args
    ndim, mode = table.struct_info.ndim, take.attrs.mode
    is_vector = getattr(indices.struct_info, "ndim", 0) == 1
    if ndim < 2 or x.struct_info.ndim < 1 or not is_vector or mode == "nan":
        return None
    axis = take.attrs.axis % ndim
    if axis == ndim - 1:
        whole = op.matmul(x, table, product.attrs.out_dtype)
        return op.take(whole, indices, product.struct_info.ndim - 1, mode)
    return _for_each_of_a_batch(product, take) if axis == 0 and ndim == 3 else None


def _for_each_of_a_batch(product: Any, take: Any) -> Expr | None:
    x, (table, indices) = product.args[0], take.args
    dims = [*x.struct_info.dims, *table.struct_info.dims]
    if len(dims) != 6 or any(dim is None for dim in dims):
        return None
    batch, rows, _, count, inner, columns = dims
    if not same_scalar(batch, indices.struct_info.dims[0]):
        return None
    side_by_side = op.reshape(op.permute_dims(table, [1, 0, 2]), [inner, count * columns])
    whole = op.matmul(x, side_by_side, product.attrs.out_dtype)
    chosen = op.take(op.reshape(whole, [batch, rows, count, columns]), indices, 2, take.attrs.mode)
    return op.einsum([chosen], "ijik->ijk")
