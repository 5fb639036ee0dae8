"""Floating-point functions as LLVM text.

A call into the C library stops a loop from being vectorised, so the functions that networks
spend their time in are written out for float32. Their coefficients are least-squares fits at
Chebyshev points, constant term first.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial, reduce
from math import log

from rx.backend._writer import Writer, float_literal

# exp(x) for |x| <= log(2) / 2
_EXP = (1.0, 1.0, 0.499999915, 0.166664205, 0.0416683605, 0.00837480156, 0.00138293773)
# tanh(x) / x in powers of x * x, for |x| <= 0.625
_TANH = (1.0, -0.333332587, 0.133310911, -0.053718485, 0.020583489, -0.00565235526)
# erf(x) / x in powers of x * x, for |x| <= 1
_ERF = (
    *(1.12837917, -0.376126256, 0.112835822, -0.0268536911),
    *(0.00518809889, -0.000800818932, 7.84725913e-05),
)
# log(1 - erf(x + 1)) for 0 <= x <= 3
_LOG_ERFC = (
    *(-1.84960552, -2.63896686, -0.843117797, -0.0415030535),
    *(0.00989525301, -0.00182963569, 0.00018655171),
)
_LOG_2_HEAD = 355 / 512  # So few bits that its product with an exponent is exact.

_IN_LLVM = {name: name for name in "ceil copysign fabs floor pow sqrt trunc".split()}
_IN_LLVM |= {"fma": "fmuladd", "nearbyint": "rint", "round": "rint"}
_IN_C = frozenset(
    "acos acosh asin asinh atan atan2 atanh cos cosh erf exp exp2 fmod hypot "
    "log log10 log1p log2 nextafter sin sinh tan tanh".split()
)


class Math:
    """Writes functions of `float` or of `double` values."""

    def __init__(self, writer: Writer, kind: str) -> None:
        self._out, self._kind = writer, kind

    def apply(self, name: str, *args: str) -> str | None:
        """The value of an intrinsic, or None if there is no code for it."""
        if name in ("exp10", "rsqrt", "sigmoid"):
            return str(getattr(self, f"_{name}")(*args))
        if name in ("erf", "exp", "tanh") and self._kind == "float":
            return self._out.subroutine(name, self._kind, getattr(self, f"_{name}"), *args)
        return self._call(name, *args) if name in _IN_LLVM or name in _IN_C else None

    def power(self, x: str, exponent: int) -> str:
        """A small whole power, by multiplying."""
        return reduce(partial(self._op, "fmul"), [x] * exponent)

    def _call(self, name: str, *args: str | float) -> str:
        operands = map(self._text, args)
        if name in _IN_LLVM:
            return self._out.builtin(_IN_LLVM[name], self._kind, *operands)
        return self._out.from_library(name + "f" * (self._kind == "float"), self._kind, *operands)

    def _text(self, value: str | float) -> str:
        return value if isinstance(value, str) else float_literal(value, self._kind)

    def _op(self, name: str, a: str | float, b: str | float) -> str:
        return self._out.op(name, self._kind, self._text(a), self._text(b))

    def _where(self, condition: str, then: str | float, otherwise: str | float) -> str:
        return self._out.select(condition, self._kind, self._text(then), self._text(otherwise))

    def _at_most(self, x: str, limit: float) -> str:
        return self._where(self._op("fcmp ogt", x, limit), limit, x)  # NaN passes through.

    def _polynomial(self, x: str, coefficients: Sequence[float]) -> str:
        total = self._text(coefficients[-1])
        for coefficient in coefficients[-2::-1]:
            total = self._call("fma", total, x, coefficient)
        return total

    def _exp10(self, x: str) -> str:
        return self._call("pow", 10.0, x)

    def _rsqrt(self, x: str) -> str:
        return self._op("fdiv", 1.0, self._call("sqrt", x))

    def _sigmoid(self, x: str) -> str:
        decay = self.apply("exp", self._op("fsub", 0.0, x))
        assert decay is not None
        return self._op("fdiv", 1.0, self._op("fadd", 1.0, decay))

    def _exp(self, x: str) -> str:
        """2**n * exp(r), where n is the integer nearest to x / log(2)."""
        out = self._out
        vanishes = self._op("fcmp olt", x, -104.0)
        x = self._where(vanishes, 0.0, self._at_most(x, 89.0))  # Underflow is slow: skip it.
        n = self._call("round", self._op("fmul", x, 1 / log(2)))
        r = self._call("fma", n, _LOG_2_HEAD - log(2), self._call("fma", n, -_LOG_2_HEAD, x))
        result = self._polynomial(r, _EXP)
        # In two factors, since 2**n itself may lie outside the range of float32.
        whole = out.convert("fptosi", "float", n, "i32")
        exponent = out.value(f"freeze {out.typed('i32', whole)}")
        half = out.op("ashr", "i32", exponent, 1)
        for part in (half, out.op("sub", "i32", exponent, half)):
            bits = out.op("shl", "i32", out.op("add", "i32", part, 127), 23)
            result = self._op("fmul", result, out.convert("bitcast", "i32", bits, "float"))
        return self._where(vanishes, 0.0, result)

    def _odd(
        self, x: str, limit: float, near: Sequence[float], shortfall: Callable[[str], str]
    ) -> str:
        """An odd function: a polynomial up to `limit`, and `1 - shortfall(|x|)` beyond."""
        size = self._call("fabs", x)
        small = self._op("fmul", x, self._polynomial(self._op("fmul", x, x), near))
        large = self._call("copysign", self._op("fsub", 1.0, shortfall(size)), x)
        return self._where(self._op("fcmp olt", size, limit), small, large)

    def _tanh(self, x: str) -> str:
        def shortfall(size: str) -> str:
            growth = self._exp(self._op("fmul", self._at_most(size, 10.0), 2.0))
            return self._op("fdiv", 2.0, self._op("fadd", growth, 1.0))

        return self._odd(x, 0.625, _TANH, shortfall)

    def _erf(self, x: str) -> str:
        def shortfall(size: str) -> str:
            excess = self._op("fsub", self._at_most(size, 4.0), 1.0)
            return self._exp(self._polynomial(excess, _LOG_ERFC))

        return self._odd(x, 1.0, _ERF, shortfall)
