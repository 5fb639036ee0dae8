"""Matrix products and distances."""

from __future__ import annotations

from typing import Any

from rx import op
from rx.core._expr import Expr
from rx.frontend.torch._elementwise import scaled
from rx.frontend.torch._importer import Importer
from rx.frontend.torch._reduce import vector_norm
from rx.frontend.torch._registry import converts
from rx.frontend.torch._tensors import cast, dims_of


@converts("mm bmm matmul")
def _matmul(g: Importer, a: Expr, b: Expr) -> Expr:
    return op.matmul(cast(a, g.dtype), cast(b, g.dtype))


@converts("linear")
def _linear(g: Importer, x: Expr, weight: Expr, bias: Expr | None) -> Expr:
    return op.linear(x, weight, bias)


@converts("addmm")
def _addmm(g: Importer, bias: Expr, a: Expr, b: Expr, beta: Any, alpha: Any) -> Expr:
    result = scaled(op.matmul(a, b), alpha, g.dtype)
    return result if beta == 0 else op.add(result, scaled(bias, beta, g.dtype))


@converts("_cdist_forward")
def _cdist(g: Importer, a: Expr, b: Expr, order: float, compute_mode: int | None = None) -> Expr:
    return vector_norm(op.subtract(op.expand_dims(a, -2), op.expand_dims(b, -3)), order, [-1])


@converts("_pdist_forward")
def _pdist(g: Importer, x: Expr, order: float) -> Expr:
    rows = dims_of(x)[0]
    pairs = op.permute_dims(op.nonzero(op.triu(op.ones([rows, rows], "int8"), 1)))
    return op.gather_nd(_cdist(g, x, x, order), pairs)
