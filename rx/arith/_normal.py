"""From scalar expressions to their normal form, and back to short expressions."""

from __future__ import annotations

import operator
from collections.abc import Callable, Hashable
from functools import reduce
from typing import TYPE_CHECKING, Any

from rx.arith import builders, nodes
from rx.arith._poly import (
    OPAQUE,
    POSITIVE_PART,
    QUOTIENT,
    VARIABLE,
    Atom,
    Dim,
    Poly,
    as_atom,
    atoms,
    dim_max,
    dim_min,
    from_terms,
    is_unknown,
    linear_atoms,
    size,
    terms_of,
    value_at,
)
from rx.ir import INT64, DataType, Node, children, post_order, rewrite, set_field

if TYPE_CHECKING:
    from rx.ir import Comparer

# `nodes` imports this module while it loads, so its classes are reached through it.

__all__ = ["normal_form", "to_expr"]

_ARITHMETIC: dict[str, Callable[[Dim, Dim], Dim]] = {
    "Add": operator.add,
    "Sub": operator.sub,
    "Mul": operator.mul,
    "FloorDiv": operator.floordiv,
    "FloorMod": operator.mod,
    "Min": dim_min,
    "Max": dim_max,
}


def normal_form(expr: nodes.PrimExpr) -> Dim:
    """The int or polynomial that an integer expression equals. It is cached on the node."""
    if expr._normal is None:
        for node in post_order(expr, _without_normal_form):
            set_field(node, "_normal", _from_operands(node))
    return expr._normal  # type: ignore[return-value]


def _without_normal_form(expr: nodes.PrimExpr) -> list[Node]:
    return [c for c in children(expr) if isinstance(c, nodes.PrimExpr) and c._normal is None]


def _from_operands(expr: Any) -> Dim:
    if isinstance(expr, nodes.IntImm):
        return expr.value
    if isinstance(expr, nodes.Var):
        poly = expr._atom.poly
        poly._expr = expr
        return poly
    if expr.dtype.is_int and not expr.dtype.is_unsigned and expr.dtype.lanes == 1:
        compute = _ARITHMETIC.get(type(expr).__name__)
        if compute and not (compute in (operator.floordiv, operator.mod) and expr.b._normal == 0):
            return compute(expr.a._normal, expr.b._normal)
        is_cast = isinstance(expr, nodes.Cast) and expr.value.dtype.is_int
        if is_cast and expr.value.dtype.bits < expr.dtype.bits:
            return normal_form(expr.value)
    operands = tuple(normal_form(c) for c in children(expr) if isinstance(c, nodes.PrimExpr))
    key = (type(expr), *(_opaque_key(getattr(expr, name)) for name in expr._fields))
    return Atom.compound(OPAQUE, operands, key, source=expr).poly


def _opaque_key(value: object) -> Hashable:
    if isinstance(value, tuple):
        return tuple(map(_opaque_key, value))
    if isinstance(value, nodes.PrimExpr):
        return value.dtype
    return id(value) if isinstance(value, Node) else repr(value)


def variables(dim: Dim) -> list[nodes.Var]:
    """The variables of a normal form, oldest first."""
    return [atom.source for atom in sorted(atoms(dim)) if atom.kind == VARIABLE]


def to_expr(dim: Dim, dtype: str = INT64) -> nodes.PrimExpr:
    """A short expression for a normal form."""
    if not isinstance(dim, Poly):
        return nodes.shared_int(dtype, dim)
    if dim._expr is None or dim._expr.dtype != dtype:
        dim._expr = _Speller(DataType(dtype), dim).polynomial(dim)
        if dim._expr._normal is None:
            set_field(dim._expr, "_normal", dim)
    return dim._expr  # type: ignore[no-any-return]


def describe(dim: Poly) -> str:
    """A dimension as it reads in a message."""
    return "?" if is_unknown(dim) else to_expr(dim).script(int_dtype="int64")


class _Speller:
    """Writes polynomials with `%`, `min` and `max` wherever that is shorter."""

    def __init__(self, dtype: DataType, root: Poly) -> None:
        self._dtype = dtype
        self._atoms: dict[Atom, nodes.PrimExpr] = {}
        for atom in sorted(atoms(root)):  # Innermost first, which keeps the recursion shallow.
            self._atoms[atom] = self._atom(atom)

    def _atom(self, atom: Atom) -> nodes.PrimExpr:
        if atom.kind == QUOTIENT:
            return nodes.FloorDiv(self.polynomial(atom.args[0]), self.polynomial(atom.args[1]))
        if atom.kind == POSITIVE_PART:
            return nodes.Max(self.polynomial(atom.args[0]), 0)
        source: nodes.PrimExpr = atom.source
        return builders.cast(self._dtype, source) if source.dtype.is_int else source

    def polynomial(self, dim: Dim) -> nodes.PrimExpr:
        terms: list[tuple[nodes.PrimExpr, int]] = []
        for atom, _ in sorted(linear_atoms(dim), reverse=True):
            coefficient = terms_of(dim).get((atom,))
            if coefficient and atom.kind in (QUOTIENT, POSITIVE_PART):
                rest = dim - atom.poly * coefficient
                if shorter := self._absorb(atom, coefficient, rest):
                    terms.append(shorter[:2])
                    dim = shorter[2]
        by_degree = sorted(terms_of(dim).items(), key=lambda term: (-len(term[0]), term[0]))
        for monomial, coefficient in by_degree:
            if monomial:
                factors = (self._atoms[atom] for atom in monomial)
                terms.append((reduce(nodes.Mul, factors), coefficient))
        return self._sum(terms, terms_of(dim).get((), 0))

    def _absorb(self, atom: Atom, k: int, rest: Dim) -> tuple[nodes.PrimExpr, int, Dim] | None:
        """Write `k * atom + rest` as `c * expr + less`, and return those three, if it helps."""
        inside = atom.args[0]
        if atom.kind == QUOTIENT:
            divisor = atom.args[1]
            if isinstance(divisor, Poly) or k % divisor:
                return None
            # x - c * (x // c) = x % c
            less = rest + inside * (k // divisor)
            if size(less) >= size(rest):
                return None
            return nodes.FloorMod(self.polynomial(inside), divisor), -k // divisor, less
        # With x = a - b: max(x, 0) = max(a, b) - b = a - min(a, b)
        plus = from_terms({m: c for m, c in terms_of(inside).items() if c > 0})
        pairs = [(plus, plus - inside), (inside, 0), (0, -inside)]
        if abs(k) == 1:
            pairs += [(rest * k + inside, rest * k), (rest * -k, rest * -k - inside)]
        options: list[tuple[type[nodes.BinaryOpExpr], Dim, Dim, int, Dim]] = []
        options += [(nodes.Max, a, b, k, rest - b * k) for a, b in pairs]
        options += [(nodes.Min, a, b, -k, rest + a * k) for a, b in pairs]
        kind, a, b, coefficient, less = min(
            options, key=lambda o: (size(o[1]) + size(o[2]) + size(o[4]), o[3] < 0, o[4] != 0)
        )
        if isinstance(a, int):
            a, b = b, a
        return kind(self.polynomial(a), self.polynomial(b)), coefficient, less

    def _sum(self, terms: list[tuple[nodes.PrimExpr, int]], constant: int) -> nodes.PrimExpr:
        total: nodes.PrimExpr | None = None
        if not terms or (constant and all(c < 0 for _, c in terms)):
            total, constant = nodes.IntImm(self._dtype, constant), 0
        for expr, coefficient in sorted(terms, key=lambda term: term[1] < 0):
            if total is None:
                total = builders.multiply(expr, coefficient)
            else:
                kind = nodes.Add if coefficient > 0 else nodes.Sub
                total = kind(total, builders.multiply(expr, abs(coefficient)))
        assert total is not None
        if constant < 0 and -constant in self._dtype._integer_range:
            return nodes.Sub(total, -constant)
        return nodes.Add(total, constant) if constant else total


def as_plain(expr: nodes.PrimExpr) -> nodes.PrimExpr | None:
    """The constant or variable that a dimension equals, if it equals one."""
    if isinstance(expr, (nodes.IntImm, nodes.Var)) or not expr.dtype.is_int:
        return expr
    dim = normal_form(expr)
    if not isinstance(dim, Poly):
        return to_expr(dim, expr.dtype) if dim in expr.dtype._integer_range else None
    atom = as_atom(dim)
    return to_expr(dim, expr.dtype) if atom and atom.kind == VARIABLE else None


def same_dimension(
    lhs: nodes.PrimExpr, rhs: nodes.PrimExpr, comparer: Comparer, pair_new: bool
) -> bool:
    """Whether two dimensions have one normal form, under the variables' correspondence.

    With `pair_new`, variables that have no partner yet get one, in order of appearance.
    """
    if pair_new:
        new_left = [v for v in _appearances(lhs) if v._atom not in comparer.to_right]
        new_right = [v for v in _appearances(rhs) if v._atom not in comparer.to_left]
        for left, right in zip(new_left, new_right, strict=False):
            comparer.pair_up(left, right, defining=not comparer.map_free_vars)
    mine = variables(normal_form(lhs))
    unpaired = [var for var in mine if var._atom not in comparer.to_right]
    if any(var._atom in comparer.to_left for var in unpaired):
        return False
    theirs = (var._atom for var in variables(normal_form(rhs)))
    if any(atom in comparer.to_right and atom not in comparer.to_left for atom in theirs):
        return False  # It is free on the right, and the left has bound it.
    if unpaired and comparer.map_free_vars:
        return False  # They could pair up later, and not necessarily with themselves.
    # A normal form depends on the order in which variables were made, which differs by side.
    return lhs.dtype == rhs.dtype and (
        _translated(lhs, comparer.to_right) == normal_form(rhs)
        or (not unpaired and _translated(rhs, comparer.to_left) == normal_form(lhs))
    )


def _translated(expr: nodes.PrimExpr, partners: dict[object, Any]) -> Dim:
    return normal_form(rewrite(expr, lambda old, new: partners.get(_atom_of(old), new)))


def _atom_of(node: Node) -> Atom | None:
    return node._atom if isinstance(node, nodes.Var) else None


def _appearances(expr: nodes.PrimExpr) -> list[nodes.Var]:
    used = atoms(normal_form(expr))
    return [node for node in post_order(expr) if _atom_of(node) in used]


def hash_dimension(expr: nodes.PrimExpr, number: Callable[[nodes.Var], int]) -> int:
    """The dimension's values at fixed points, which equal normal forms share."""

    def at(salt: int) -> int:
        def point(atom: Atom) -> int:
            index = number(atom.source) if atom.kind == VARIABLE else 0
            return hash((index, salt)) % 100_003 + 1

        return value_at(normal_form(expr), point)

    return hash((at(1), at(2)))
