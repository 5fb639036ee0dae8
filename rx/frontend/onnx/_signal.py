"""Fourier transforms, as products with the transform's matrix."""

from __future__ import annotations

from math import pi

from rx import op
from rx.arith import Dim
from rx.frontend.onnx._emitter import Emitter
from rx.frontend.onnx._precision import in_working
from rx.frontend.onnx._registry import Value, converts
from rx.frontend.onnx._shapes import pieces


def _transformed(
    g: Emitter, x: Value, axis: int, length: Dim, inverse: bool, onesided: bool
) -> Value:
    """The last axis of `x` and of the result has the real part, then any imaginary one."""
    rank, half = g.rank(x), length // 2 + 1
    x = op.strided_slice(x, [axis], [0], [half if inverse and onesided else length])
    order = [*(i for i in range(rank - 1) if i != axis), rank - 1, axis]
    rows = g.cast(op.permute_dims(x, order), "float64")
    sources = g.along(op.arange(g.dims(x)[axis]), 0, 2)
    turns = sources * op.arange(half if onesided and not inverse else length) % g.tensor(length)
    size = g.cast(g.tensor(length), "float64")
    angles = g.like(turns, size) * (2 * pi if inverse else -2 * pi) / size
    if inverse and onesided:  # Each frequency but the two at the ends also stands for its mirror.
        is_mirrored = op.not_equal(sources * 2 % g.tensor(length), g.tensor(0))
        rows = rows * op.flatten(g.like(is_mirrored, size) + 1)
    parts = g.static(g.dims(x)[-1], "a number of parts")
    cosines, sines = (pieces(g, rows @ f(angles), [1] * parts, rank - 2) for f in (op.cos, op.sin))
    real = cosines[0] - sines[1] if parts == 2 else cosines[0]
    imaginary = sines[0] + cosines[1] if parts == 2 else sines[0]
    result = real if inverse and onesided else op.concat([real, imaginary], rank - 2)
    result = op.permute_dims(
        result / size if inverse else result, list(map(order.index, range(rank)))
    )
    return g.like(result, x)


@converts("DFT")
def dft(
    g: Emitter,
    x: Value,
    length: Value = None,
    axis: Value = None,
    *,
    inverse: int = 0,
    onesided: int = 0,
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
    onesided: int = 1,
) -> Value:
    x = op.expand_dims(x, 2) if g.rank(x) == 2 else x  # As PyTorch writes a real signal.
    samples, (hop,) = g.dims(x)[1], g.sizes(step)
    usual = samples if window is None else g.dims(window)[0]
    size = usual if length is None or window is not None else g.sizes(length)[0]
    starts = op.arange((samples - size) // hop + 1) * g.tensor(hop)
    frames = op.take(x, g.along(starts, 0, 2) + op.arange(size), 1)
    frames = frames if window is None else frames * g.along(window, 0, 2)
    return _transformed(g, frames, 2, size, False, bool(onesided))
