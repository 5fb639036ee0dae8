"""Functions of real numbers. Those that the solver lacks are known only by a few true facts."""

from __future__ import annotations

import operator
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from fractions import Fraction
from functools import reduce
from itertools import combinations, combinations_with_replacement
from math import copysign
from typing import Any

import z3

Z3 = Any
INFINITY = z3.Real("infinity")
_ORDERLY_CASTS = "float16 bfloat16 float32 float64".split()  # Narrower ones may overflow to NaN.
_MOST_RELATED = 6  # applications of one function, whose pairs and triples get facts


def opaque(name: str, sort: Z3, *args: Z3) -> Z3:
    return z3.Function(name, *(arg.sort() for arg in args), sort)(*args)


def _of(name: str, *args: Z3) -> Z3:
    return opaque(name, z3.RealSort(), *args)


def inverse(x: Z3) -> Z3:
    """`1 / x`. As a factor, it leaves a quotient linear in what is divided."""
    if is_root(x):
        return inverse(x.arg(0) * _radicand(x.arg(1))) * x.arg(1)
    is_constant = z3.is_rational_value(simple := z3.simplify(x)) and simple.as_fraction()
    return z3.simplify(1 / simple) if is_constant else _of("inverse", x)


def _radicand(x: Z3) -> Z3:
    return x.arg(0) if x.decl().name() == "sqrt" else None


def is_root(x: Z3) -> bool:
    """Whether it is a constant as `root_near` gives them, which is never 0."""
    if not (z3.is_mul(x) and x.num_args() == 2):
        return False
    parts = x.arg(0), _radicand(x.arg(1))
    return all(map(z3.is_rational_value, parts)) and (
        parts[0].as_fraction() != 0 and parts[1].as_fraction() > 0
    )


def is_never_infinite(value: Z3, is_real: Z3) -> bool:
    """Whether it is the root of a real number, and so either that or a NaN."""
    square = _radicand(value)
    return square is not None and is_real is not True and bool(is_real.eq(square >= 0))


def root_near(value: float, rounds_to_it: Callable[[float], bool]) -> Z3:
    """The square root of a small whole number, or of its inverse, that a constant stands for."""
    is_small = abs(value) < 1
    if not 1 / 64 < abs(value) < 64 or not (whole := round(value ** (-2 if is_small else 2))):
        return None
    if not rounds_to_it(copysign(whole ** (-0.5 if is_small else 0.5), value)):
        return None
    return _root(whole, Fraction(1 if value > 0 else -1, whole if is_small else 1))


def _root(whole: int, factor: Fraction = Fraction(1)) -> Z3:
    """A multiple of the square root of a positive number, with the squares taken out."""
    outside = max(k for k in range(1, 65) if whole % k**2 == 0)
    multiple, inside = z3.RealVal(str(factor * outside)), whole // outside**2
    return multiple if inside == 1 else multiple * _of("sqrt", z3.RealVal(inside))


def _sqrt(x: Z3) -> tuple[Z3, Z3]:
    square = simple.as_fraction() if z3.is_rational_value(simple := z3.simplify(x)) else 0
    if square > 0 and square.denominator == 1:
        return _root(int(square)), True
    return _of("sqrt", x), x >= 0


def floored(x: Z3) -> Z3:
    return z3.ToReal(z3.ToInt(x))


def truncated(x: Z3) -> Z3:
    return z3.If(x >= 0, floored(x), -floored(-x))


def _rounded(x: Z3) -> Z3:
    up = z3.ToInt(x + 0.5)
    return z3.ToReal(z3.If(z3.And(z3.ToReal(up) == x + 0.5, up % 2 == 1), up - 1, up))


def _power(x: Z3, y: Z3) -> tuple[Z3, Z3]:
    if z3.is_rational_value(y := z3.simplify(y)):
        exponent = y.as_fraction()
        if exponent.denominator <= 2 and abs(exponent) <= 8:
            base, is_defined = applied("sqrt", x) if exponent.denominator == 2 else (x, True)
            product = reduce(operator.mul, [base] * abs(exponent.numerator), z3.RealVal(1))
            return (
                (inverse(product), z3.And(is_defined, x != 0))
                if exponent < 0
                else (product, is_defined)
            )
    return _of("pow", x, y), z3.Or(x > 0, opaque("has pow", z3.BoolSort(), x, y))


_TOTAL: dict[str, Callable[..., Z3]] = {
    "floor": floored,
    "ceil": lambda x: -floored(-x),
    "trunc": truncated,
    "round": _rounded,
    "nearbyint": _rounded,
    "fabs": lambda x: z3.If(x >= 0, x, -x),
    "fma": lambda x, y, z: x * y + z,
    "sigmoid": lambda x: inverse(1 + _of("exp", -x)),
    "sinh": lambda x: (_of("exp", x) - _of("exp", -x)) / 2,
    "cosh": lambda x: (_of("exp", x) + _of("exp", -x)) / 2,
    "tanh": lambda x: 2 * inverse(1 + _of("exp", -2 * x)) - 1,
    **{name: lambda x, name=name: _of(name, x) for name in "exp erf sin cos atan asinh".split()},
}
_PARTIAL: dict[str, Callable[..., tuple[Z3, Z3]]] = {
    "sqrt": _sqrt,
    "rsqrt": lambda x: (inverse(_of("sqrt", x)), x > 0),
    "log": lambda x: (_of("log", x), x > 0),
    "log1p": lambda x: applied("log", z3.simplify(1 + x)),
    "pow": _power,
}


def applied(name: str, *args: Z3) -> tuple[Z3, Z3]:
    """The value of an intrinsic, and whether that is a real number."""
    if name in _TOTAL:
        return _TOTAL[name](*args), True
    if name in _PARTIAL:
        return _PARTIAL[name](*args)
    return _of(name, *args), opaque(f"has {name}", z3.BoolSort(), *args)


def facts_about(applications: Iterable[Z3]) -> Iterator[Z3]:
    """What is true of some applications of opaque functions, alone and together."""
    found: dict[str, list[tuple[Z3, Z3]]] = defaultdict(list)
    for app in applications:
        if app.num_args() == 1:
            found[app.decl().name()].append((app.arg(0), app))
    for casts in filter(None, (found[f"to {dtype}"] for dtype in _ORDERLY_CASTS)):
        points = [*casts[:_MOST_RELATED], *((z3.RealVal(n),) * 2 for n in (-1, 0, 1))]
        for (a, to_a), (b, to_b) in combinations(points, 2):
            yield z3.And(z3.Implies(a <= b, to_a <= to_b), z3.Implies(a >= b, to_a >= to_b))
    for x, y in found["inverse"]:
        yield z3.Implies(x != 0, x * y == 1)
    for x, y in found["sqrt"]:
        yield z3.Implies(x >= 0, z3.And(y >= 0, y * y == x))
    for x, y in found["exp"]:
        yield z3.And(y > 0, (y > 1) == (x > 0), (y == 1) == (x == 0))
    for x, y in found["log"]:
        yield z3.Implies(
            x > 0, z3.And(_of("exp", y) == x, (y == 0) == (x == 1), (y > 0) == (x > 1))
        )
    for x, y in found["sin"]:
        yield y * y + _of("cos", x) * _of("cos", x) == 1
    for x, y in found["erf"]:
        yield z3.And(y > -1, y < 1, (y > 0) == (x > 0))
    for name, sign in (("sin", -1), ("erf", -1), ("atan", -1), ("asinh", -1), ("cos", 1)):
        yield from (_of(name, -x) == sign * y for x, y in found[name])
    powers = (found["exp"] + [(y, _of("exp", y)) for _, y in found["log"]])[:_MOST_RELATED]
    for (a, exp_a), (b, exp_b) in combinations(powers, 2):
        yield z3.And((a < b) == (exp_a < exp_b), (a == b) == (exp_a == exp_b))
    for (a, exp_a), (b, exp_b) in combinations_with_replacement(powers, 2):
        for c, exp_c in (*powers, (0, 1)):
            yield (a + b == c) == (exp_a * exp_b == exp_c)
