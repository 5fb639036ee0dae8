"""Matrix products and distances."""

from __future__ import annotations

from itertools import pairwise
from typing import Any

from rx import op, tir
from rx.arith import normal_form
from rx.core import Expr, ShapeStructInfo
from rx.frontend.torch._elementwise import scaled
from rx.frontend.torch._importer import Importer
from rx.frontend.torch._layout import narrow
from rx.frontend.torch._precision import accumulator, computes
from rx.frontend.torch._reduce import vector_norm
from rx.frontend.torch._registry import converts
from rx.frontend.torch._tensors import cast, constants, dims_of, dtype_of, rank_of
from rx.ir import UnsupportedError


@converts("mm bmm matmul")
def _matmul(g: Importer, a: Expr, b: Expr) -> Expr:
    return op.matmul(cast(a, g.dtype), cast(b, g.dtype))


@converts("_int_mm")
def _integer_matmul(g: Importer, a: Expr, b: Expr) -> Expr:
    return op.matmul(a, b, g.dtype)


@converts("linear")
def _linear(g: Importer, x: Expr, weight: Expr, bias: Expr | None) -> Expr:
    if bias is None:
        return op.linear(x, weight)
    return cast(op.linear(x, weight, cast(bias, g.working), accumulator(g)), g.dtype)


@converts("addmm")
def _addmm(g: Importer, bias: Expr, a: Expr, b: Expr, beta: Any, alpha: Any) -> Expr:
    result = scaled(op.matmul(a, b, accumulator(g)), alpha, g.working)
    return cast(result if beta == 0 else op.add(result, scaled(bias, beta, g.working)), g.dtype)


@converts("_grouped_mm transformers.grouped_mm_fallback.default")
def _grouped_matmul(g: Importer, x: Expr, weights: Expr, ends: Expr | None, *rest: Any) -> Expr:
    """A mixture of experts: each run of rows, up to its end, has a matrix of its own."""
    if (
        ends is None
        or (rank_of(x), rank_of(weights)) != (2, 3)
        or any(isinstance(bias, Expr) for bias in rest)
    ):
        raise UnsupportedError("other than runs of rows without a bias")
    (count,) = constants(dims_of(weights)[:1], "number of groups")
    bounds: list[Any] = [tir.Var(f"{g.node.name}_end{i}", "int64") for i in range(count)]
    g.block_builder.match_cast(
        op.tensor_to_shape(cast(ends, "int64")), ShapeStructInfo(bounds), "ends"
    )
    bounds = [0, *map(normal_form, bounds)]
    parts: list[Expr] = [
        op.matmul(narrow(x, 0, start, end - start), op.squeeze(narrow(weights, 0, i, 1), [0]))
        for i, (start, end) in enumerate(pairwise(bounds))
    ]
    rows, columns = g.dims
    return cast(op.concat([*parts, op.zeros([rows - bounds[-1], columns], dtype_of(x))]), g.dtype)


@computes("_cdist_forward")
def _cdist(g: Importer, a: Expr, b: Expr, order: float, compute_mode: int | None = None) -> Expr:
    gaps = op.subtract(op.expand_dims(a, -2), op.expand_dims(b, -3))
    if order == 0:  # Unlike the norm, this count is NaN if a gap is.
        return op.sum(op.abs(op.sign(gaps)), [-1])
    return vector_norm(gaps, order, [-1])


@computes("_pdist_forward")
def _pdist(g: Importer, x: Expr, order: float) -> Expr:
    rows = dims_of(x)[0]
    pairs = op.permute_dims(op.nonzero(op.triu(op.ones([rows, rows], "int8"), 1)))
    return op.gather_nd(_cdist(g, x, x, order), pairs)
