"""Steps and formulas that the importers share. A step builds nothing if nothing would change."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

from rx import op, topi
from rx._lazy import np
from rx.arith import Dim, product
from rx.core import Constant, Expr, ExprWithOp, PrimValue
from rx.ir import DataType
from rx.op import FAR_END

Tensor: TypeAlias = ExprWithOp  # An expression with Python's operators.


def dims_of(x: Expr) -> list[Dim]:
    return list(op.info(x)._normal_dims())


def rank_of(x: Expr) -> int:
    return int(op.info(x).ndim)


def dtype_of(x: Expr) -> DataType:
    return DataType(op.info(x).dtype)


def axis_of(x: Tensor, dim: int) -> int:
    """An axis counted from the front. PyTorch lets a scalar have the axes 0 and -1."""
    return dim % max(rank_of(x), 1)


def cast(value: Any, dtype: DataType | str) -> Tensor:
    """A tensor, a number or a symbolic scalar as a tensor of a dtype."""
    if isinstance(value, Tensor):
        return value if dtype_of(value) == dtype else op.astype(value, dtype)
    if isinstance(value, (int, float)):
        with np.errstate(all="ignore"):  # Numbers wrap and overflow, as they do in PyTorch.
            return Constant(np.array(value).astype(DataType(dtype).numpy))
    return op.full((), PrimValue(value), dtype)


def filled(dims: Sequence[Any], value: Any, dtype: DataType | str) -> Tensor:
    scalar = cast(value, dtype)
    return op.full(dims, scalar, dtype) if dims else scalar


def reshape(x: Tensor, dims: Sequence[Any]) -> Tensor:
    return x if dims_of(x) == list(dims) else op.reshape(x, dims)


def broadcast(x: Tensor, dims: Sequence[Any]) -> Tensor:
    return x if dims_of(x) == list(dims) else op.broadcast_to(x, dims)


def permute(x: Tensor, axes: Iterable[int]) -> Tensor:
    order = list(axes)
    return x if order == sorted(order) else op.permute_dims(x, order)


def inverse(order: Sequence[int]) -> list[int]:
    return sorted(range(len(order)), key=order.__getitem__)


def with_trailing_axes(x: Tensor, count: int) -> Tensor:
    return op.expand_dims(x, list(range(-count, 0))) if count else x


def narrow(x: Tensor, axis: int, start: Any, length: Any) -> Tensor:
    """A slice that is known to lie within its axis."""
    if start == 0 and dims_of(x)[axis] == length:
        return x
    return op.strided_slice(x, [axis], [start], [start + length], assume_inbound=True)


def positions(length: Any, step: Any = 1, start: Any = 0) -> Tensor:
    """The int64 vector `start + step * arange(length)`."""
    result = op.arange(0, length, 1, "int64")
    if step != 1:
        result = result * cast(step, "int64")
    return result if start == 0 else result + cast(start, "int64")


def taken_or(fill: Any, x: Tensor, places: Tensor, axis: int) -> Tensor:
    """`take`, for which the place just past the end of the axis holds `fill`."""
    dims = dims_of(x)
    dims[axis] = 1
    return op.take(op.concat([x, filled(dims, fill, dtype_of(x))], axis), places, axis)


def padded(x: Tensor, axis: int, size: Any, before: Any, fill: Any) -> Tensor:
    """An axis padded or cropped to a size, by widths that need not be constant."""
    source, end = positions(size) - cast(before, "int64"), cast(dims_of(x)[axis], "int64")
    return taken_or(fill, x, op.where(source < 0, end, op.minimum(source, end)), axis)


def expm1(x: Tensor) -> Tensor:
    """`exp(x) - 1`, which as written would cancel near 0."""
    return op.tanh(x * 0.5) * (op.exp(x) + 1)


def below_zero(x: Tensor) -> Tensor:
    """For the arm of a `where` that is unused above 0: its overflow would make the gradient NaN."""
    return op.clip(x, -math.inf, 0.0)


def log1p(x: Tensor) -> Tensor:
    """`1 + x` rounds a small `x` away, but `2 * atanh(x / (2 + x))` does not."""
    near = op.clip(x, -0.5, 0.5)  # Far out, `atanh` would make the gradient NaN.
    return op.where(op.abs(x) < 0.5, op.atanh(near / (near + 2)) * 2, op.log(x + 1))


def statistics(x: Tensor, axes: list[int], epsilon: float, keepdims: bool) -> tuple[Tensor, Tensor]:
    """The mean and the inverse of the standard deviation."""
    return op.mean(x, axes, keepdims), op.rsqrt(op.variance(x, axes, keepdims) + epsilon)


def linear_weights(distance: Tensor) -> Tensor:
    return op.nn.relu(1 - distance)


def cubic_weights(alpha: float, d: Tensor) -> Tensor:
    """Keys' kernel, at the distances `d`."""
    near, far = ((alpha + 2) * d - (alpha + 3)) * d * d + 1, alpha * (((d - 5) * d + 8) * d - 4)
    return op.where(d < 1, near, op.where(d < 2, far, 0))


def resampled(x: Tensor, axis: int, places: Tensor, weights: Tensor, mode: str = "fast") -> Tensor:
    """Each new element of an axis is a weighted sum, by a row of `places` and of `weights`."""
    terms = op.take(x, places, axis, mode) * with_trailing_axes(weights, rank_of(x) - axis - 1)
    return op.sum(terms, [axis + 1])


class Sweep(NamedTuple):
    """How a window passes along one axis, on which it takes `stops` places."""

    length: Any
    stops: Any
    size: Any
    stride: int
    before: Any
    dilation: int


def window_places(sweeps: Sequence[Sweep]) -> Tensor:
    """For each window, a last axis with its places in the flat image. Padding is just past that."""
    rank, places, is_inside = len(sweeps), cast(0, "int64"), cast(True, "bool")
    for axis, (length, stops, size, stride, before, dilation) in enumerate(sweeps, 1):
        starts = with_trailing_axes(positions(stops, stride, -before), rank)
        at = with_trailing_axes(starts + positions(size, dilation), rank - axis)
        places = places * cast(length, "int64") + at
        is_inside = op.logical_and(is_inside, op.logical_and(at >= 0, at < cast(length, "int64")))
    lengths, counts, sizes, *_ = zip(*sweeps, strict=True)
    places = op.where(is_inside, places, cast(product(lengths), "int64"))
    return reshape(places, [*counts, product(sizes)])


def window_elements(x: Tensor, places: Tensor, fill: Any) -> Tensor:
    """What lies at the `window_places` of the last axes of `x`."""
    dims, first = dims_of(x), rank_of(x) - rank_of(places) + 1
    return taken_or(fill, reshape(x, [*dims[:first], product(dims[first:])]), places, first)


def places_of_maxima(x: Tensor, sweeps: Sequence[Sweep]) -> Tensor:
    """In each window, the place of the first maximum, or as in PyTorch that of the last NaN."""
    places, dtype = window_places(sweeps), dtype_of(x)
    values = window_elements(x, places, topi.extremes(dtype)[0])
    is_best = op.equal(values, op.max(values, [-1], keepdims=True))
    first = op.min(op.where(is_best, places, FAR_END), [-1])
    if not dtype.is_float:
        return first
    last_nan = op.max(op.where(op.isnan(values), places, -1), [-1])
    return op.where(last_nan >= 0, last_nan, first)


@dataclass(frozen=True)
class Complex:
    """A complex tensor, as its two real parts."""

    real: Tensor
    imag: Tensor

    def __iter__(self) -> Iterator[Tensor]:
        return iter((self.real, self.imag))

    @staticmethod
    def from_pairs(x: Tensor) -> Complex:
        return Complex(*(op.take(x, cast(place, "int64"), -1) for place in (0, 1)))

    def pairs(self) -> Tensor:
        return op.stack(list(self), -1)

    @staticmethod
    def polar(length: Tensor, angle: Tensor) -> Complex:
        return Complex(length * op.cos(angle), length * op.sin(angle))


def complex_product(
    multiply: Callable[[Tensor, Tensor], Tensor], a: Complex | Tensor, b: Complex
) -> Complex:
    if not isinstance(a, Complex):
        return Complex(multiply(a, b.real), multiply(a, b.imag))
    return Complex(
        multiply(a.real, b.real) - multiply(a.imag, b.imag),
        multiply(a.real, b.imag) + multiply(a.imag, b.real),
    )


class Fourier(NamedTuple):
    """A Fourier transform, as a product with its matrix."""

    period: Any
    outputs: Any
    sign: int
    scaling: int  # The result is divided by the root of the period so many times.
    is_half: bool = False  # Each input stands for its mirror image too, unless it is its own.

    def matrix(self, inputs: Any, dtype: str) -> Complex:
        rows, period = with_trailing_axes(positions(inputs), 1), cast(self.period, "int64")
        # Whole turns go first, in integers, so that the angles keep their precision.
        steps = cast(rows * positions(self.outputs) % period, dtype)
        length = cast(self.period, dtype) ** (-self.scaling / 2)
        if self.is_half:
            length *= cast(cast(rows * 2 % period, "bool"), dtype) + 1
        return Complex.polar(length, steps * (self.sign * math.tau / cast(self.period, dtype)))


def transformed(x: Complex | Tensor, axis: int, matrix: Complex) -> Complex:
    """The product of one axis with a matrix."""
    rank = rank_of(x.real if isinstance(x, Complex) else x)
    order = [*range(axis), *range(axis + 1, rank), axis]
    moved = (
        Complex(*(permute(part, order) for part in x))
        if isinstance(x, Complex)
        else permute(x, order)
    )
    result = complex_product(op.matmul, moved, matrix)
    return Complex(*(permute(part, inverse(order)) for part in result))
