"""Complex values within a model, as their two real parts, and Fourier transforms."""

from __future__ import annotations

from typing import Any

from rx import op
from rx.frontend._tensors import (
    Complex,
    Fourier,
    Tensor,
    broadcast,
    cast,
    complex_product,
    dims_of,
    narrow,
    transformed,
)
from rx.frontend.torch._elementwise import hypot, rescaling
from rx.frontend.torch._importer import Importer
from rx.frontend.torch._registry import CONVERTERS, converts, converts_complex, operator_name
from rx.ir import UnsupportedError


def _as_complex(g: Importer, x: Any) -> Complex:
    if isinstance(x, Tensor):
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
def _from_parts(g: Importer, real: Tensor, imag: Tensor) -> Complex:
    return Complex(broadcast(real, g.dims), broadcast(imag, g.dims))


@converts_complex("polar")
def _polar(g: Importer, length: Tensor, angle: Tensor) -> Complex:
    return Complex.polar(length, angle)


@converts_complex("view_as_complex")
def _from_pairs(g: Importer, x: Tensor) -> Complex:
    return Complex.from_pairs(x)


@converts_complex("view_as_real")
def _to_pairs(g: Importer, x: Complex) -> Tensor:
    return x.pairs()


@converts_complex("_conj _conj_physical")
def _conjugate(g: Importer, x: Complex) -> Complex:
    return Complex(x.real, -x.imag)


@converts("_neg_view")
def _negated(g: Importer, x: Tensor) -> Tensor:
    """PyTorch takes the imaginary part of a conjugate this way."""
    return -x


@converts_complex("abs")
def _magnitude(g: Importer, x: Complex) -> Tensor:
    return cast(hypot(g, *x), g.dtype)


@converts_complex("angle")
def _angle(g: Importer, x: Complex) -> Tensor:
    return op.atan2(x.imag, x.real)


@converts_complex("exp")
def _exp(g: Importer, x: Complex) -> Complex:
    return Complex.polar(op.exp(x.real), x.imag)


@converts_complex("add.Tensor add.Scalar sub.Tensor sub.Scalar")
def _sum(g: Importer, a: Any, b: Any, alpha: Any) -> Complex:
    if isinstance(alpha, complex):
        raise UnsupportedError("a complex `alpha`")
    convert = CONVERTERS[operator_name(g.node.target)]
    pairs = zip(_as_complex(g, a), _as_complex(g, b), strict=True)
    return Complex(*(convert(g, *pair, alpha) for pair in pairs))


@converts_complex("mul.Tensor mul.Scalar")
def _multiply(g: Importer, a: Any, b: Any) -> Complex:
    return complex_product(op.multiply, _as_complex(g, a), _as_complex(g, b))


@converts_complex("div.Tensor div.Scalar")
def _divide(g: Importer, a: Any, b: Any) -> Complex:
    b = _as_complex(g, b)
    scale = cast(rescaling(g, *(cast(part, g.working) for part in b)), g.dtype)
    b = Complex(*(part * scale for part in b))
    norm = op.square(b.real) + op.square(b.imag)
    inverse = Complex(*(part / norm for part in _conjugate(g, b)))
    return Complex(*(part * scale for part in _multiply(g, a, inverse)))


@converts_complex("mm bmm matmul")
def _matmul(g: Importer, a: Complex, b: Complex) -> Complex:
    return complex_product(op.matmul, a, b)


def _transformed(g: Importer, x: Complex | Tensor, axis: int, fourier: Fourier) -> Complex:
    inputs = dims_of(x.real if isinstance(x, Complex) else x)[axis]
    parts = enumerate(fourier.matrix(inputs, g.dtype))
    matrix = Complex(*(g.shared((fourier, inputs, g.dtype, i), part) for i, part in parts))
    return transformed(x, axis, matrix)


@converts_complex("_fft_c2c")
def _fft(g: Importer, x: Complex, axes: list[int], scaling: int, is_forward: bool) -> Complex:
    sign = -1 if is_forward else 1
    for axis in axes:
        x = _transformed(g, x, axis, Fourier(g.dims[axis], g.dims[axis], sign, scaling))
    return x


@converts_complex("_fft_r2c")
def _fft_of_real(g: Importer, x: Tensor, axes: list[int], scaling: int, is_half: bool) -> Complex:
    *others, last = axes
    fourier = Fourier(dims_of(x)[last], g.dims[last], -1, scaling)
    return _fft(g, _transformed(g, x, last, fourier), others, scaling, True)


@converts_complex("_fft_c2r")
def _fft_to_real(g: Importer, x: Complex, axes: list[int], scaling: int, length: Any) -> Tensor:
    *others, last = axes
    parts = _fft(g, x, others, scaling, False)
    half = Complex(*(narrow(part, last, 0, length // 2 + 1) for part in parts))
    return _transformed(g, half, last, Fourier(length, g.dims[last], 1, scaling, is_half=True)).real
