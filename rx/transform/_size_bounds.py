"""Upper bounds on sizes, from the ranges that a function's attributes give its variables."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterable
from math import inf

from rx.analysis import collect_non_negative_expressions, tir_vars_in_struct_info
from rx.arith import POSITIVE_PART, Dim, Facts, as_claim, atoms, normal_form, product, terms_of
from rx.core import LOWER_BOUND, Function, TupleStructInfo, bounds_of

_LARGEST_SOUGHT = 2**31


class SizeBounds:
    """What the signature and the "tir_var_..._bound" attributes of a function imply."""

    def __init__(self, func: Function) -> None:
        signature = TupleStructInfo(param.struct_info for param in func.params)
        self._facts = Facts(is_size=lambda var: False)
        self._known: dict[Dim, Dim] = {}
        for extent in collect_non_negative_expressions(signature):
            self._facts.assume(normal_form(extent) >= 0)
        bounds = bounds_of(func)
        for bound in bounds:
            self._facts.assume(as_claim(bound.condition))
        from_zero = {*func.attrs.get("tir_non_negative_var", ()), *(b.name for b in bounds)}
        from_zero -= {bound.name for bound in bounds if bound.key == LOWER_BOUND}
        for var in tir_vars_in_struct_info(signature):
            if var.name in from_zero:
                self._facts.assume(normal_form(var) >= 0)

    def most_elements(self, dims: Iterable[Dim]) -> Dim:
        """The most elements that a tensor can have. It is symbolic where no bound is declared."""
        return product(map(self._largest, dims))

    def _largest(self, dim: Dim) -> Dim:
        if dim not in self._known:
            constant = self._constant_bound(dim)
            self._known[dim] = self._symbolic_bound(dim) if constant is None else constant
        return self._known[dim]

    def _constant_bound(self, dim: Dim) -> int | None:
        _, high = self._facts.bounds(dim)
        if not any(atom.kind == POSITIVE_PART for atom in atoms(dim)):
            return None if high == inf else max(int(high), 0)
        # Intervals are loose around a minimum or a maximum, and the prover is not.
        if high == inf and not self._facts.proves(dim <= _LARGEST_SOUGHT):
            return None
        candidates = range(_LARGEST_SOUGHT if high == inf else max(int(high), 0))
        return bisect_left(candidates, True, key=lambda k: self._facts.proves(dim <= k))

    def _symbolic_bound(self, dim: Dim) -> Dim:
        """The dimension with each bounded factor at its largest, if it grows with every one."""
        terms = terms_of(dim)
        ranges = {atom: self._facts.bounds(atom.poly) for monomial in terms for atom in monomial}
        if any(c < 0 for m, c in terms.items() if m) or any(low < 0 for low, _ in ranges.values()):
            return dim
        largest = {a: a.poly if high == inf else int(high) for a, (_, high) in ranges.items()}
        return sum(c * product(largest[atom] for atom in m) for m, c in terms.items())
