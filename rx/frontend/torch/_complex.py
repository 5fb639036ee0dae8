"""Complex values within a model, as their two real parts, and Fourier transforms."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from rx import op
from rx.core import Expr
from rx.frontend.torch._importer import Complex, Importer
from rx.frontend.torch._layout import narrow
from rx.frontend.torch._registry import CONVERTERS, converts, converts_complex, operator_name
from rx.frontend.torch._special import hypot, rescaling
from rx.frontend.torch._tensors import (
    broadcast,
    cast,
    dims_of,
    inverse,
    permute,
    positions,
    rank_of,
    with_trailing_axes,
)
from rx.ir import UnsupportedError


def _as_complex(g: Importer, x: Any) -> Complex:
    if isinstance(x, Expr):
        return Complex(cast(x, g.dtype), op.zeros(dims_of(x), g.dtype))
    return Complex(cast(x.real, g.dtype), cast(x.imag, g.dtype))


def _by_parts(g: Importer, x: Any, *args: Any, **options: Any) -> Any:
    """Apply the operator's real converter to each part of its first operand."""
    convert = CONVERTERS[operator_name(g.node.target)]
    if not g.node.meta["val"].is_complex():
        return convert(g, x.real, *args, **options)
    if isinstance(x, list):
        parts = map(list, zip(*(_as_complex(g, item) for item in x), strict=True))
        return Complex(*(convert(g, part, *args, **options) for part in parts))
    return Complex(*(convert(g, part, *args, **options) for part in _as_complex(g, x)))


converts_complex("""
    _to_copy _unsafe_view alias cat clone detach detach_ expand flip index.Tensor index_select
    lift_fresh_copy mean mean.dim neg permute repeat select.int slice.Tensor squeeze squeeze.dim
    squeeze.dims sum sum.dim_IntList transpose.int unsqueeze view
""")(_by_parts)


@converts_complex("complex")
def _from_parts(g: Importer, real: Expr, imag: Expr) -> Complex:
    return Complex(broadcast(real, g.dims), broadcast(imag, g.dims))


@converts_complex("polar")
def _polar(g: Importer, length: Expr, angle: Expr) -> Complex:
    return Complex(op.multiply(length, op.cos(angle)), op.multiply(length, op.sin(angle)))


@converts_complex("view_as_complex")
def _from_pairs(g: Importer, x: Expr) -> Complex:
    return Complex.from_pairs(x)


@converts_complex("view_as_real")
def _to_pairs(g: Importer, x: Complex) -> Expr:
    return x.pairs()


@converts_complex("_conj _conj_physical")
def _conjugate(g: Importer, x: Complex) -> Complex:
    return Complex(x.real, op.negative(x.imag))


@converts("_neg_view")
def _negated(g: Importer, x: Expr) -> Expr:
    """PyTorch takes the imaginary part of a conjugate this way."""
    return op.negative(x)


@converts_complex("abs")
def _magnitude(g: Importer, x: Complex) -> Expr:
    return cast(hypot(g, *x), g.dtype)


@converts_complex("angle")
def _angle(g: Importer, x: Complex) -> Expr:
    return op.atan2(x.imag, x.real)


@converts_complex("exp")
def _exp(g: Importer, x: Complex) -> Complex:
    return _polar(g, g.emit(op.exp(x.real)), x.imag)


@converts_complex("add.Tensor add.Scalar sub.Tensor sub.Scalar")
def _sum(g: Importer, a: Any, b: Any, alpha: Any) -> Complex:
    if isinstance(alpha, complex):
        raise UnsupportedError("a complex `alpha`")
    convert = CONVERTERS[operator_name(g.node.target)]
    pairs = zip(_as_complex(g, a), _as_complex(g, b), strict=True)
    return Complex(*(convert(g, *pair, alpha) for pair in pairs))


def _product(multiply: Callable[[Expr, Expr], Expr], a: Complex | Expr, b: Complex) -> Complex:
    if isinstance(a, Expr):
        return Complex(multiply(a, b.real), multiply(a, b.imag))
    return Complex(
        op.subtract(multiply(a.real, b.real), multiply(a.imag, b.imag)),
        op.add(multiply(a.real, b.imag), multiply(a.imag, b.real)),
    )


@converts_complex("mul.Tensor mul.Scalar")
def _multiply(g: Importer, a: Any, b: Any) -> Complex:
    return _product(op.multiply, _as_complex(g, a), _as_complex(g, b))


@converts_complex("div.Tensor div.Scalar")
def _divide(g: Importer, a: Any, b: Any) -> Complex:
    b = _as_complex(g, b)
    scale = cast(rescaling(g, *(cast(part, g.working) for part in b)), g.dtype)
    b = Complex(*(g.emit(op.multiply(part, scale)) for part in b))
    norm = g.emit(op.add(op.square(b.real), op.square(b.imag)))
    inverse = Complex(*(g.emit(op.divide(part, norm)) for part in _conjugate(g, b)))
    return Complex(*(op.multiply(part, scale) for part in _multiply(g, a, inverse)))


@converts_complex("mm bmm matmul")
def _matmul(g: Importer, a: Complex, b: Complex) -> Complex:
    return _product(op.matmul, a, b)


def _transformed(g: Importer, x: Any, axis: int, length: Any, sign: int, scaling: int) -> Complex:
    """The Fourier transform of period `length` along an axis, as a product with its matrix."""
    parts = [x] if isinstance(x, Expr) else list(x)
    rows, columns = dims_of(parts[0])[axis], g.dims[axis]
    period = g.emit(cast(length, g.dtype))
    # Whole turns go first, in integers, so that the angles keep their precision.
    steps: Expr = op.multiply(with_trailing_axes(positions(rows), 1), positions(columns))
    steps = cast(op.floor_mod(steps, cast(length, "int64")), g.dtype)
    angles = g.emit(op.multiply(steps, op.divide(sign * 2 * math.pi, period)))
    matrix = _polar(g, g.emit(op.power(period, -scaling / 2)), angles)
    key = rows, columns, length, sign, scaling, g.dtype
    matrix = Complex(*(g.shared((*key, i), part) for i, part in enumerate(matrix)))
    order = [other for other in range(rank_of(parts[0])) if other != axis] + [axis]
    parts = [g.emit(permute(part, order)) for part in parts]
    result = _product(op.matmul, parts[0] if isinstance(x, Expr) else Complex(*parts), matrix)
    return Complex(*(g.emit(permute(part, inverse(order))) for part in result))


@converts_complex("_fft_c2c")
def _fft(g: Importer, x: Complex, axes: list[int], scaling: int, is_forward: bool) -> Complex:
    for axis in axes:
        x = _transformed(g, x, axis, g.dims[axis], -1 if is_forward else 1, scaling)
    return x


@converts_complex("_fft_r2c")
def _fft_of_real(g: Importer, x: Expr, axes: list[int], scaling: int, is_half: bool) -> Complex:
    *others, last = axes
    return _fft(g, _transformed(g, x, last, dims_of(x)[last], -1, scaling), others, scaling, True)


@converts_complex("_fft_c2r")
def _fft_to_real(g: Importer, x: Complex, axes: list[int], scaling: int, length: Any) -> Expr:
    *others, last = axes
    x = _fft(g, x, others, scaling, False)
    # Each frequency stands for its mirror image too, unless it is its own.
    count = length // 2 + 1
    has_mirror = cast(op.floor_mod(positions(count, 2), cast(length, "int64")), "bool")
    weights = g.emit(
        with_trailing_axes(op.add(cast(has_mirror, g.dtype), 1), len(g.dims) - last - 1)
    )
    x = Complex(*(op.multiply(narrow(part, last, 0, count), weights) for part in x))
    return _transformed(g, x, last, length, 1, scaling).real
