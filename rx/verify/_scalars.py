"""Scalar expressions as the solver's terms.

Floats are reals, and the elements of integer tensors are bit-vectors. Sizes and indices are whole
numbers, which are taken not to overflow.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from fractions import Fraction
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
import z3

from rx.arith import nodes
from rx.ir import DataType
from rx.verify import _reals
from rx.verify._reals import Z3

EXTENT = "extent "  # How the name of a size starts, if it is the length of an axis.


class NoMeaning(Exception):
    """What a program has that the prover cannot state."""


class Term(NamedTuple):
    """`is_real` is false after a division by zero, the logarithm of 0, and the like."""

    value: Z3
    is_real: Z3 = True


def both(*claims: Z3) -> Z3:
    open_claims = [claim for claim in claims if claim is not True]
    return z3.And(open_claims) if open_claims[1:] else open_claims[0] if open_claims else True


def absorbed(result: Term, *operands: Term) -> Term:
    """The result of something that may make a number of an infinity, as `exp` and `max` do.

    That number is left open. Only operands that are written alike are sure to give the same.
    """
    if (are_real := both(*(x.is_real for x in operands))) is True:
        return result
    name, args = f"odd {result.value.get_id()}", [x.value for x in operands]
    value = _reals.opaque(name, result.value.sort(), *args)
    may_be_real = _reals.opaque(f"{name} is real", z3.BoolSort(), *args)
    is_real = z3.If(are_real, result.is_real, may_be_real) if z3.is_real(value) else True
    return Term(z3.If(are_real, result.value, value), is_real)


def sort_of(dtype: DataType) -> Z3:
    if dtype.lanes > 1 or not (dtype.is_bool or dtype.is_float or dtype.is_int):
        raise NoMeaning(f"the dtype {str(dtype)!r}" if dtype else "a value of unknown dtype")
    if dtype.is_bool:
        return z3.BoolSort()
    return z3.RealSort() if dtype.is_float else z3.BitVecSort(dtype.bits)


def number(value: Any, dtype: DataType) -> Z3:
    """A float stands for the plainest number that rounds to it, such as a tenth or a root."""
    if not dtype.is_float:
        return z3.BoolVal(bool(value)) if dtype.is_bool else z3.IntVal(int(value))
    kind = dtype.numpy.type
    if math.isnan(value := float(kind(value))):
        raise NoMeaning("a NaN")
    if math.isinf(value):
        return _reals.INFINITY if value > 0 else -_reals.INFINITY
    exact = Fraction(value)
    readings = [exact.limit_denominator(1000), *(Fraction(f"{value:.{n}e}") for n in range(17))]

    def rounds_to_it(reading: Any) -> bool:
        with np.errstate(over="ignore"):
            return bool(float(kind(float(reading))) == value)

    plain = next(filter(rounds_to_it, (*readings, exact)))
    may_be_root = dtype.bits >= 32 and plain.denominator > 1000
    if may_be_root and (root := _reals.root_near(value, rounds_to_it)) is not None:
        return root
    return z3.RealVal(str(exact if exact.denominator == 1 else plain))


def as_element(value: Z3, dtype: DataType) -> Z3:
    """An index as a bit-vector. Any other value stays as it is."""
    if not z3.is_int(value):
        return value
    if z3.is_int_value(value := z3.simplify(value)):
        return z3.BitVecVal(value.as_long(), dtype.bits)
    return z3.Int2BV(value, dtype.bits)


def as_index(value: Z3, dtype: DataType) -> Z3:
    if z3.is_app_of(value, z3.Z3_OP_INT2BV) and dtype == "int64":
        return value.arg(0)
    if z3.is_app_of(value, z3.Z3_OP_ITE):
        return z3.If(value.arg(0), as_index(value.arg(1), dtype), as_index(value.arg(2), dtype))
    return value if z3.is_int(value) else z3.BV2Int(value, not dtype.is_unsigned)


def _as_vector(value: Z3) -> Z3:
    """The integer that a real was cast from, signed and in 65 bits; or None.

    The solver is slow to cross between bit-vectors and numbers, so a way back saves it both trips.
    """
    whole = value.arg(0) if z3.is_to_real(value) else value
    unsigned = whole.arg(2) if z3.is_app_of(whole, z3.Z3_OP_ITE) else whole
    if not z3.is_app_of(unsigned, z3.Z3_OP_BV2INT):
        return None
    vector, is_signed = unsigned.arg(0), unsigned is not whole
    extended = (z3.SignExt if is_signed else z3.ZeroExt)(65 - vector.size(), vector)
    return extended if whole.eq(z3.BV2Int(vector, is_signed)) else None


def converted(value: Z3, source: DataType, target: DataType) -> Z3:
    if target.is_bool or source.is_bool:
        if source.is_bool and not target.is_bool:
            return z3.If(value, *(as_element(number(n, target), target) for n in (1, 0)))
        return value if source.is_bool else value != 0
    if target.is_float:
        return value if source.is_float else z3.ToReal(as_index(value, source))
    if source.is_float:
        if (whole := _as_vector(value)) is not None:
            within = z3.Extract(target.bits - 1, 0, whole)
        else:
            within = as_element(whole := z3.ToInt(_reals.truncated(value)), target)
        span = target._integer_range
        beyond = _reals.opaque(f"to {target}", sort_of(target), value)
        return z3.If(z3.And(whole >= span.start, whole <= span.stop - 1), within, beyond)
    if z3.is_int(value):
        return value if target == "int64" else as_element(value, target)
    if target.bits <= source.bits:
        return z3.Extract(target.bits - 1, 0, value)
    return (z3.ZeroExt if source.is_unsigned else z3.SignExt)(target.bits - source.bits, value)


_ORDER: dict[type, Any] = {
    nodes.LT: (operator.lt, z3.ULT),
    nodes.LE: (operator.le, z3.ULE),
    nodes.GT: (operator.gt, z3.UGT),
    nodes.GE: (operator.ge, z3.UGE),
    nodes.EQ: (operator.eq, operator.eq),
    nodes.NE: (operator.ne, operator.ne),
}
_KEEPING_INFINITY = "sqrt log log1p fabs floor ceil trunc round nearbyint fma sin cos".split()
_RING = {nodes.Add: operator.add, nodes.Sub: operator.sub, nodes.Mul: operator.mul}
_BITWISE: dict[str, tuple[Callable[..., Z3], Callable[..., Z3]]] = {
    "bitwise_and": (operator.and_, z3.And),
    "bitwise_or": (operator.or_, z3.Or),
    "bitwise_xor": (operator.xor, z3.Xor),
    "bitwise_not": (operator.invert, z3.Not),
}


def extreme(kind: type, a: Z3, b: Z3, dtype: DataType) -> Z3:
    """The `Min` or `Max` of two values."""
    if dtype.is_bool:
        return z3.Or(a, b) if kind is nodes.Max else z3.And(a, b)
    neutral = -_reals.INFINITY if kind is nodes.Max else _reals.INFINITY
    if a.eq(neutral) or b.eq(neutral):
        return b if a.eq(neutral) else a
    return z3.If(compared(nodes.GE if kind is nodes.Max else nodes.LE, a, b, dtype), a, b)


def compared(kind: type, a: Z3, b: Z3, dtype: DataType) -> Z3:
    if dtype.is_bool:
        a, b = z3.If(a, 1, 0), z3.If(b, 1, 0)
    elif dtype.is_float and all(x is not None for x in (_as_vector(a), _as_vector(b))):
        a, b = _as_vector(a), _as_vector(b)
    return _ORDER[kind][dtype.is_unsigned and z3.is_bv(a)](a, b)


def _divided(a: Z3, b: Z3, dtype: DataType, floors: bool) -> tuple[Z3, Z3]:
    """The quotient and remainder of integers."""
    if z3.is_bv(a):
        if dtype.is_unsigned:
            return z3.UDiv(a, b), z3.URem(a, b)
        if floors:
            return z3.If(a % b == z3.SRem(a, b), a / b, a / b - 1), a % b
        return a / b, z3.SRem(a, b)
    if floors and _is_never_negative(b):
        return a / b, a % b
    quotient = z3.If(b > 0, a / b, -a / -b) if floors else z3.If(a >= 0, a / b, -(-a / b))
    return quotient, a - quotient * b


def _is_never_negative(term: Z3) -> bool:
    if term.decl().kind() in (z3.Z3_OP_ADD, z3.Z3_OP_MUL):
        return all(map(_is_never_negative, term.children()))
    if z3.is_int_value(term):
        return bool(term.as_long() >= 0)
    return bool(term.decl().name().startswith(EXTENT))


class Translator:
    """Gives terms for the expressions of one formula. A subclass reads tensors and reduces.

    risks: If it is a list, it gets what must hold for the formula to run without an error.
    """

    def __init__(self, values: dict[Any, Term], risks: list[Z3] | None = None) -> None:
        self.values, self.risks = values, risks
        self._known: dict[int, Term] = {}
        self._path: list[Z3] = []

    def other(self, expr: Any) -> Term:
        raise NoMeaning(f"`{expr}`")

    def need(self, claim: Z3) -> None:
        if self.risks is not None:
            self.risks.append(z3.Implies(both(*self._path), claim))

    @contextmanager
    def given(self, claim: Z3) -> Iterator[None]:
        self._path.append(claim)
        outer, self._known = self._known, dict(self._known)
        try:
            yield
        finally:
            self._known = outer
            self._path.pop()

    def index(self, expr: Any) -> Z3:
        return as_index(self(expr).value, expr.dtype)

    def __call__(self, expr: Any) -> Term:
        if id(expr) not in self._known:
            self._known[id(expr)] = self._term(expr)
        return self._known[id(expr)]

    def _term(self, expr: Any) -> Term:
        if isinstance(expr, (nodes.IntImm, nodes.FloatImm)):
            value = number(expr.value, expr.dtype)
            return Term(value if expr.dtype == "int64" else as_element(value, expr.dtype))
        if isinstance(expr, nodes.Var) and expr in self.values:
            return self.values[expr]
        if isinstance(expr, nodes.Select):
            return self._choice(expr.condition, expr.true_value, expr.false_value)
        if isinstance(expr, nodes.Call):
            name = expr.op.name.removeprefix("tirx.")
            return self._choice(*expr.args) if name == "if_then_else" else self._call(name, expr)
        if isinstance(expr, nodes.Cast):
            value, is_real = self(expr.value)
            value = converted(value, expr.value.dtype, expr.dtype)
            return (
                Term(value, is_real)
                if z3.is_real(value)
                else absorbed(Term(value), self(expr.value))
            )
        if isinstance(expr, nodes.Not):
            return Term(z3.Not(self(expr.a).value), self(expr.a).is_real)
        if isinstance(expr, nodes.BinaryOpExpr):
            return self._binary(type(expr), self(expr.a), self(expr.b), expr.a.dtype)
        return self.other(expr)

    def _choice(self, condition: Any, *arms: Any) -> Term:
        test, terms = self(condition), []
        for claim, arm in zip((test.value, z3.Not(test.value)), arms, strict=True):
            with self.given(claim):
                terms.append(self(arm))
        return chosen(test, *terms, arms[0].dtype)  # type: ignore[call-arg, arg-type]

    def _binary(self, kind: type, x: Term, y: Term, dtype: DataType) -> Term:
        (a, b), is_real = _alike(x.value, y.value, dtype), both(x.is_real, y.is_real)
        if kind in _ORDER:
            return absorbed(Term(compared(kind, a, b, dtype)), x, y)
        if kind in (nodes.And, nodes.Or):
            return Term((z3.And if kind is nodes.And else z3.Or)(a, b), is_real)
        if kind in (nodes.Min, nodes.Max):
            return absorbed(Term(extreme(kind, a, b, dtype)), x, y)
        if dtype.is_bool:
            raise NoMeaning("arithmetic on bools")
        if kind in _RING:
            return Term(_RING[kind](a, b), is_real)
        floors = kind in (nodes.FloorDiv, nodes.FloorMod)
        is_remainder = kind in (nodes.Mod, nodes.FloorMod)
        is_constant = _reals.is_root(b) or z3.is_true(z3.simplify(b != 0))
        if not dtype.is_float:
            if not is_constant:
                self.need(b != 0)
            return Term(_divided(a, b, dtype, floors)[is_remainder], is_real)
        quotient = a * _reals.inverse(b)
        if kind is not nodes.Div:
            quotient = _reals.floored(quotient) if floors else _reals.truncated(quotient)
        value = a - quotient * b if is_remainder else quotient
        is_defined = True if is_constant else b != 0
        if _reals.is_never_infinite(*y):
            return Term(value, both(is_real, is_defined))
        return absorbed(Term(value, both(x.is_real, is_defined)), y)

    def _call(self, name: str, call: Any) -> Term:
        terms, dtype = [self(arg) for arg in call.args], call.args[0].dtype
        args = [as_element(t.value, arg.dtype) for t, arg in zip(terms, call.args, strict=True)]
        is_real = both(*(term.is_real for term in terms))
        if name in _BITWISE:
            return Term(_BITWISE[name][dtype.is_bool](*args), is_real)
        if name in ("shift_left", "shift_right") and dtype.is_int:
            right = z3.LShR if dtype.is_unsigned else operator.rshift
            return Term((operator.lshift if name == "shift_left" else right)(*args), is_real)
        if name == "isnan" and is_real is True:
            return Term(z3.BoolVal(False))
        count = z3.simplify(args[-1])
        if name == "pow" and z3.is_bv_value(count) and 0 < count.as_long() <= 8:
            return Term(reduce(operator.mul, [args[0]] * count.as_long()), is_real)
        if not (dtype.is_float and call.dtype.is_float and call.op.has_attr("FCompute")):
            raise NoMeaning(f"`T.{name}` of {dtype}")
        value, is_defined = _reals.applied(name, *args)
        if name in _KEEPING_INFINITY:
            return Term(value, both(is_real, is_defined))
        return absorbed(Term(value, is_defined), *terms)


def chosen(test: Term, a: Term, b: Term, dtype: DataType) -> Term:
    is_real = a.is_real is b.is_real is True or z3.If(test.value, a.is_real, b.is_real)
    return Term(z3.If(test.value, *_alike(a.value, b.value, dtype)), both(test.is_real, is_real))


def _alike(a: Z3, b: Z3, dtype: DataType) -> tuple[Z3, Z3]:
    return (a, b) if a.sort() == b.sort() else (as_element(a, dtype), as_element(b, dtype))
