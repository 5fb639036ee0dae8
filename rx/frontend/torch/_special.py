"""Functions for which rx has no operator, by formulas that keep their digits and their range."""

from __future__ import annotations

import math
from typing import Any

from rx import op
from rx._lazy import np
from rx.core import Constant, Expr
from rx.frontend.torch._importer import Importer
from rx.frontend.torch._precision import computes
from rx.frontend.torch._tensors import cast, with_trailing_axes


@computes("expm1")
def expm1(g: Importer, x: Expr) -> Expr:
    """`exp(x) - 1` cancels near 0, where this equals `tanh(x / 2) * (exp(x) + 1)`."""
    x = g.emit(cast(x, g.working))
    return op.multiply(op.tanh(op.multiply(x, 0.5)), op.add(op.exp(x), 1))


@computes("log1p")
def log1p(g: Importer, x: Expr) -> Expr:
    """`1 + x` rounds a small `x` away, but `2 * atanh(x / (2 + x))` does not."""
    x = g.emit(cast(x, g.working))
    near = g.emit(op.clip(x, -0.5, 0.5))  # Far out, `atanh` would make the gradient NaN.
    small = op.multiply(op.atanh(op.divide(near, op.add(near, 2))), 2)
    return op.where(op.less(op.abs(x), 0.5), small, op.log(op.add(x, 1)))


@computes("log_sigmoid")
def _log_sigmoid(g: Importer, x: Expr) -> Expr:
    """PyTorch's decomposition has two kinks at 0, which cancel only with its own slopes."""
    return op.negative(op.nn.softplus(op.negative(x), threshold=40.0))


@computes("xlogy.Tensor")
def _xlogy(g: Importer, x: Expr, y: Expr) -> Expr:
    """It is 0 where `x` is. Choosing that 0 wherever it could would take away the slope."""
    x, y = (g.emit(cast(each, g.working)) for each in (x, y))
    is_wild = op.logical_or(op.less_equal(y, 0), op.isinf(y))
    tame = op.where(op.logical_and(op.equal(x, 0), is_wild), cast(1, g.working), y)
    return op.multiply(x, op.log(tame))


def _register_logarithm(base: int) -> None:
    @computes(f"log{base}")
    def convert(g: Importer, x: Expr) -> Expr:
        """The nearest power is divided out first, so that a power's logarithm is exact."""
        x, most = g.emit(cast(x, g.working)), int(math.log(np.finfo(g.working).max, base)) - 1

        def estimate(value: Expr) -> Expr:
            return op.divide(op.log(value), math.log(base))

        whole = g.emit(op.clip(op.round(estimate(x)), float(-most), float(most)))
        return op.add(whole, estimate(op.divide(x, op.power(base, whole))))


_register_logarithm(2)
_register_logarithm(10)


def rescaling(g: Importer, a: Expr, b: Expr) -> Expr:
    """A power of two that brings the larger of two values to where it can be squared."""
    largest, top = g.emit(op.maximum(op.abs(a), op.abs(b))), np.finfo(g.working).maxexp
    limit, factor = 2.0 ** int(0.4 * top), 2.0 ** int(0.7 * top)
    raised = op.where(op.less(largest, 1 / limit), cast(factor, g.working), 1)
    return g.emit(op.where(op.greater(largest, limit), 1 / factor, raised))


@computes("hypot")
def hypot(g: Importer, a: Expr, b: Expr) -> Expr:
    a, b = (g.emit(cast(x, g.working)) for x in (a, b))
    scale = rescaling(g, a, b)
    length = op.sqrt(op.add(*(op.square(op.multiply(x, scale)) for x in (a, b))))
    # An infinite side decides, even if the other is NaN.
    return op.where(op.logical_or(op.isinf(a), op.isinf(b)), math.inf, op.divide(length, scale))


@computes("erfc")
def erfc(g: Importer, x: Expr) -> Expr:
    """`1 - erf(x)` cancels from 1 on.

    There it is `exp(-x * x) * 2 * x / pi` times the integral of `exp(-t * t) / (x * x + t * t)`
    over positive `t`, for which the midpoint rule errs by about `exp(-2 * pi * x / step)`.
    """
    x = g.emit(cast(x, g.working))
    digits = -math.log(np.finfo(g.working).eps)
    step = 2 * math.pi / (digits + 4)
    squares = np.arange(step / 2, math.sqrt(digits) + step, step) ** 2
    nodes, weights = (
        Constant(values.astype(g.working))
        for values in (squares, np.exp(-squares) * 2 * step / math.pi)
    )
    far: Any = g.emit(op.clip(x, 1.0, 30.0))
    integral = op.sum(
        op.divide(weights, op.add(with_trailing_axes(op.square(far), 1), nodes)), [-1]
    )
    # The exponential would magnify the rounding of `x * x`, but a short number's square is exact.
    short: Any = g.emit(op.round(far * 16) / 16)
    tail = far * integral * op.exp((short - far) * (short + far)) * op.exp(-short * short)
    return op.where(op.greater(x, 1), tail, op.subtract(1, op.erf(x)))
