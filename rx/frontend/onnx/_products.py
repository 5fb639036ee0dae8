"""Matrix products."""

from __future__ import annotations

from typing import Any

from rx import op
from rx.arith import Dim
from rx.frontend._tensors import Complex, Fourier, transformed
from rx.frontend.onnx._emitter import Emitter, Flag, Value, converts, in_working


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
    transA: Flag = 0,
    transB: Flag = 0,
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


@converts("Gemm", before=7)
def gemm_6(g: Emitter, *operands: Value, broadcast: int = 0, **options: Any) -> Value:
    """Without `broadcast`, the shapes are equal, and so broadcasting changes nothing."""
    return gemm(g, *operands, **options)


@converts("Einsum")
def einsum(g: Emitter, *operands: Value, equation: str) -> Value:
    return op.einsum(list(operands), equation.replace(" ", ""))


# Fourier transforms, as products with the transform's matrix


def _transformed(
    g: Emitter, x: Value, axis: int, length: Dim, inverse: bool, onesided: bool
) -> Value:
    """The last axis of `x` and of the result has the real part, then any imaginary one."""
    half, is_real = length // 2 + 1, inverse and onesided
    wide = g.cast(op.strided_slice(x, [axis], [0], [half if is_real else length]), "float64")
    *dims, parts = g.dims(wide := g.emit(wide))
    is_complex = g.static(parts, "a number of parts") == 2
    signal = Complex.from_pairs(wide) if is_complex else g.reshape(wide, dims)
    if inverse:
        fourier = Fourier(length, length, 1, scaling=2, is_half=onesided)
    else:
        fourier = Fourier(length, half if onesided else length, -1, scaling=0)
    result = transformed(signal, axis, fourier.matrix(dims[axis], "float64"))
    return g.like(op.expand_dims(result.real, -1) if is_real else result.pairs(), x)


@converts("DFT")
def dft(
    g: Emitter,
    x: Value,
    length: Value = None,
    axis: Value = None,
    *,
    inverse: Flag = 0,
    onesided: Flag = 0,
) -> Value:
    def along(axis: int) -> Value:
        size = g.dims(x)[axis]
        usual = 2 * (size - 1) if inverse and onesided else size
        count = usual if length is None else g.sizes(length)[0]
        return _transformed(g, x, axis, count, bool(inverse), bool(onesided))

    usual_axis = -2 if g.node.opset >= 20 else 1
    return g.on_axis(x, usual_axis if axis is None else axis, along, spared=1)


@converts("STFT")
@in_working
def stft(
    g: Emitter,
    x: Value,
    step: Value,
    window: Value = None,
    length: Value = None,
    *,
    onesided: Flag = 1,
) -> Value:
    x = op.expand_dims(x, 2) if g.rank(x) == 2 else x  # As PyTorch writes a real signal.
    samples, (hop,) = g.dims(x)[1], g.sizes(step)
    usual = samples if window is None else g.dims(window)[0]
    size = usual if length is None or window is not None else g.sizes(length)[0]
    starts = op.arange((samples - size) // hop + 1) * g.tensor(hop)
    frames = op.take(x, g.along(starts, 0, 2) + op.arange(size), 1)
    frames = frames if window is None else frames * g.along(window, 0, 2)
    return _transformed(g, frames, 2, size, False, bool(onesided))
