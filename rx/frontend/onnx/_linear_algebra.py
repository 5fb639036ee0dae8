"""Matrix products."""

from __future__ import annotations

from rx import op
from rx.frontend.onnx._emitter import Emitter
from rx.frontend.onnx._registry import Value, converts


@converts("MatMul")
def matmul(g: Emitter, a: Value, b: Value) -> Value:
    return op.matmul(a, b)


@converts("Gemm")
def gemm(
    g: Emitter,
    a: Value,
    b: Value,
    c: Value = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Value:
    if transA and (rank := g.rank(a)) > 1:
        a = op.permute_dims(a, [*range(rank - 2), rank - 1, rank - 2])
    product = op.matmul(a, op.permute_dims(b) if transB else b)
    dtype = g.dtype(a)
    exact = dtype if dtype.is_float or alpha % 1 == beta % 1 == 0 else "float64"

    def scaled(x: Value, factor: float) -> Value:
        return g.cast(x, exact) if factor == 1 else g.cast(x, exact) * g.cast(factor, exact)

    total = scaled(product, alpha)
    return g.cast(total if c is None or beta == 0 else total + scaled(c, beta), dtype)


@converts("Einsum")
def einsum(g: Emitter, *operands: Value, equation: str) -> Value:
    return op.einsum(list(operands), equation.replace(" ", ""))
