"""Matrix products."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from rx import op
from rx.arith import Dim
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
    dtype, c = g.dtype(a), None if beta == 0 else c
    sums = dtype if c is None and alpha == 1 else dtype.working
    product = op.matmul(a, op.permute_dims(b) if transB else b, None if sums == dtype else sums)
    exact = sums if dtype.is_float or alpha % 1 == beta % 1 == 0 else "float64"

    def scaled(x: Value, factor: float) -> Value:
        return g.cast(x, exact) if factor == 1 else g.cast(x, exact) * g.cast(factor, exact)

    total = scaled(product, alpha)
    return g.cast(total if c is None else total + scaled(c, beta), dtype)


class Factor(NamedTuple):
    """One side of a sum of quantised products. Both fields broadcast against the result."""

    zero: Value
    sums: Callable[[], Value]  # Of its elements in each of the sums of products.


def is_zero(g: Emitter, zero_point: Value) -> bool:
    return zero_point is None or not any(g.constants(zero_point) or [True])


def centred_product(g: Emitter, total: Value, a: Factor, b: Factor, count: Dim) -> Value:
    """`sum((a - a.zero) * (b - b.zero))` from `total = sum(a * b)`, whose factors stay narrow.

    It is exact even where a term wraps around in int32.
    """
    if not is_zero(g, a.zero):
        total = total - g.cast(a.zero, "int32") * b.sums()
    if is_zero(g, b.zero):
        return total
    sums = a.sums()
    if not is_zero(g, a.zero):
        sums = sums - g.cast(a.zero, "int32") * g.tensor(count, "int32")
    return total - g.cast(b.zero, "int32") * sums


@converts("MatMulInteger", "com.microsoft.MatMulInteger16")
def matmul_integer(
    g: Emitter, a: Value, b: Value, a_zero: Value = None, b_zero: Value = None
) -> Value:
    are_matrices = g.rank(a) > 1 and g.rank(b) > 1

    def factor(x: Value, zero: Value, summed: int) -> Factor:
        if zero is not None and g.dims(zero) == [1]:
            zero = g.reshape(zero, [])
        elif zero is not None and g.rank(zero) == 1 and summed == -1 and are_matrices:
            zero = op.expand_dims(zero, 1)  # One for each row.
        axis = max(summed, -g.rank(x))
        return Factor(zero, lambda: op.sum(g.cast(x, "int32"), axis, are_matrices))

    factors = factor(a, a_zero, -1), factor(b, b_zero, -2)
    return centred_product(g, op.matmul(a, b, "int32"), *factors, g.dims(a)[-1])


@converts("Einsum")
def einsum(g: Emitter, *operands: Value, equation: str) -> Value:
    return op.einsum(list(operands), equation.replace(" ", ""))
