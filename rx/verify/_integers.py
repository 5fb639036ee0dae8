"""Claims about bit-vectors, restated in whole numbers, where division by a constant is easy.

Each vector is a number that equals it modulo its range. An operation that is not linear becomes an
unknown of its own. So whatever satisfies a claim also satisfies the restated one.
"""

from __future__ import annotations

import operator
from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

import z3

from rx.verify._reals import Z3
from rx.verify._sums import subterms

_DIVISIONS = {z3.Z3_OP_BUDIV, z3.Z3_OP_BUREM, z3.Z3_OP_BSDIV, z3.Z3_OP_BSREM, z3.Z3_OP_BSMOD}
_COMPARISONS = {
    getattr(z3, f"Z3_OP_{sign}{name}"): (compare, sign == "S")
    for sign in "SU"
    for name, compare in zip(
        ("LT", "LEQ", "GT", "GEQ"),
        (operator.lt, operator.le, operator.gt, operator.ge),
        strict=True,
    )
} | {z3.Z3_OP_EQ: (operator.eq, True), z3.Z3_OP_DISTINCT: (operator.ne, True)}


class _Number(NamedTuple):
    value: Z3
    low: int
    high: int

    def plus(self, other: _Number) -> _Number:
        return _Number(self.value + other.value, self.low + other.low, self.high + other.high)

    def times(self, factor: int) -> _Number:
        return _Number(self.value * factor, *sorted((self.low * factor, self.high * factor)))

    def floored(self, divisor: int) -> _Number:
        return _Number(self.value / divisor, self.low // divisor, self.high // divisor)

    def wrapped(self, start: int, count: int) -> _Number:
        """The one among `count` numbers from `start` on that equals it modulo `count`."""
        if (turns := (self.low - start) // count) == (self.high - start) // count:
            return self.plus(_constant(-turns * count))
        return _Number((self.value - start) % count + start, start, start + count - 1)


def _constant(value: int) -> _Number:
    return _Number(z3.IntVal(value), value, value)


def _either(test: Z3, a: _Number, b: _Number) -> _Number:
    return _Number(z3.If(test, a.value, b.value), min(a.low, b.low), max(a.high, b.high))


def divides_vectors(claim: Z3) -> bool:
    return any(term.decl().kind() in _DIVISIONS for term in subterms(claim))


def in_whole_numbers(claims: Sequence[Z3]) -> list[Z3]:
    restating = _Restating()
    return [*map(restating.claim, claims), *restating.ranges]


class _Restating:
    def __init__(self) -> None:
        self.ranges: list[Z3] = []
        self._known: dict[int, _Number] = {}

    def claim(self, claim: Z3) -> Z3:
        pairs = []
        for term in subterms(claim):
            if term.decl().kind() in _COMPARISONS and term.num_args() == 2:
                compare, is_signed = _COMPARISONS[term.decl().kind()]
                if z3.is_bv(term.arg(0)):
                    sides = (self._read(side, is_signed).value for side in term.children())
                    pairs.append((term, compare(*sides)))
        return z3.substitute(claim, *pairs) if pairs else claim

    def _read(self, vector: Z3, is_signed: bool) -> _Number:
        count = 1 << vector.size()
        return self._number(vector).wrapped(-count // 2 if is_signed else 0, count)

    def _number(self, vector: Z3) -> _Number:
        if (key := vector.get_id()) not in self._known:
            if (number := self._linear(vector)) is None:
                half = 1 << vector.size() - 1
                number = _Number(z3.FreshInt(), -half, half - 1)
                self.ranges += number.value >= -half, number.value < half
            self._known[key] = number
        return self._known[key]

    def _linear(self, vector: Z3) -> _Number | None:
        kind, args = vector.decl().kind(), vector.children()
        if z3.is_bv_value(constant := z3.simplify(vector)):
            return _constant(constant.as_signed_long())
        if kind == z3.Z3_OP_ITE:
            return _either(self.claim(args[0]), *map(self._number, args[1:]))
        if kind == z3.Z3_OP_BADD:
            return reduce(_Number.plus, map(self._number, args))
        if kind == z3.Z3_OP_BNEG:
            return self._number(args[0]).times(-1)
        if kind in (z3.Z3_OP_SIGN_EXT, z3.Z3_OP_ZERO_EXT):
            return self._read(args[0], kind == z3.Z3_OP_SIGN_EXT)
        if kind == z3.Z3_OP_EXTRACT and vector.params()[1] == 0:
            return self._number(args[0])
        if len(args) != 2 or not all(map(z3.is_bv, args)):
            return None
        if kind == z3.Z3_OP_BSUB:
            return self._number(args[0]).plus(self._number(args[1]).times(-1))
        if kind == z3.Z3_OP_BMUL and z3.is_bv_value(z3.simplify(args[0])):
            args.reverse()
        constant = z3.simplify(args[1])
        return self._with_constant(kind, args[0], constant) if z3.is_bv_value(constant) else None

    def _with_constant(self, kind: int, vector: Z3, constant: Z3) -> _Number | None:
        signed, unsigned = constant.as_signed_long(), constant.as_long()
        if kind == z3.Z3_OP_BMUL:
            return self._number(vector).times(signed)
        if kind == z3.Z3_OP_BAND and not unsigned & unsigned + 1:
            return self._number(vector).wrapped(0, unsigned + 1)
        if kind == z3.Z3_OP_BSHL and unsigned < vector.size():
            return self._number(vector).times(1 << unsigned)
        if kind in (z3.Z3_OP_BASHR, z3.Z3_OP_BLSHR) and unsigned < vector.size():
            return self._read(vector, kind == z3.Z3_OP_BASHR).floored(1 << unsigned)
        if kind not in _DIVISIONS or not unsigned:
            return None
        if kind in (z3.Z3_OP_BUDIV, z3.Z3_OP_BUREM):
            x = self._read(vector, is_signed=False)
            return x.floored(unsigned) if kind == z3.Z3_OP_BUDIV else x.wrapped(0, unsigned)
        x, size = self._read(vector, is_signed=True), abs(signed)
        if kind == z3.Z3_OP_BSMOD:
            return x.wrapped(0 if signed > 0 else signed + 1, size)
        if kind == z3.Z3_OP_BSREM:
            return _either(x.value >= 0, x.wrapped(0, size), x.wrapped(1 - size, size))
        raised = x.plus(_either(x.value >= 0, _constant(0), _constant(size - 1)))
        return raised.floored(size).times(signed // size)
