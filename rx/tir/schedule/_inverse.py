"""Which point of a block touches an element."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from rx.arith import (
    Dim,
    atoms,
    builders,
    is_unknown,
    normal_form,
    replace,
    substitute,
    variables_in,
)
from rx.arith.nodes import PrimExpr, Var
from rx.tir._edit import over_axes
from rx.tir._stmt import SBlock, SBlockRealize, Stmt
from rx.tir.analysis._accesses import Access, Kernel
from rx.tir.schedule._indices import stays_in_domain
from rx.tir.schedule._spelling import spell


class Inverse(NamedTuple):
    """A block's axes in terms of the indices of an element, for those axes that it tells."""

    element: Sequence[Var]
    axes: dict[Var, Dim]

    def positions(self) -> dict[Var, int]:
        """The axes that are an index by themselves."""
        indices = {normal_form(index): n for n, index in enumerate(self.element)}
        return {axis: indices[value] for axis, value in self.axes.items() if value in indices}

    def is_shift(self, axis: Var) -> bool:
        """Whether an axis is one index plus what does not depend on the element."""
        indices = {var._atom for var in self.element}
        return any(indices.isdisjoint(atoms(self.axes[axis] - index.poly)) for index in indices)

    def at(self, indices: Sequence[Dim]) -> dict[Var, Dim]:
        given = {var._atom: index for var, index in zip(self.element, indices, strict=True)}
        return {axis: replace(value, given) for axis, value in self.axes.items()}

    def spelled_at(self, indices: Sequence[PrimExpr]) -> dict[Var, PrimExpr]:
        given = dict(zip(self.element, indices, strict=True))
        spelled = {axis: spell(value, axis.dtype) for axis, value in self.axes.items()}
        plain = {
            axis: builders.cast(axis.dtype, indices[n]) for axis, n in self.positions().items()
        }
        return {axis: substitute(value, given) for axis, value in spelled.items()} | plain


def inverse_of(kernel: Kernel, realize: SBlockRealize, access: Access) -> Inverse:
    """The inverse of a load or store in a block. Indices may permute, shift, split and fuse."""
    indices, axes = access.node.indices, {axis.var: axis for axis in realize.block.iter_vars}
    element = [Var("index", index.dtype) for index in indices]
    point = list(map(normal_form, element))
    found = {i: x for i, x in zip(indices, point, strict=True) if isinstance(i, Var) and i in axes}
    used = {var for index in indices for var in variables_in(index)}
    if used <= set(found) or set(found) == set(axes):
        return Inverse(element, found)
    if not all(stays_in_domain(kernel, realize, axis) for axis in axes.values()):
        return Inverse(element, found)
    alone = kernel.with_body(in_loops_over_axes(realize.block))
    twins = [a for a in alone.accesses if a.node is access.node]
    if len(twins) == 1:
        sweep = twins[0].sweep(0)
        digits = sweep.solve(point)
        for var, axis in axes.items():
            value = replace(sweep.counters[var._atom], digits)
            if not sweep.digits_in(value) and not is_unknown(value):
                found.setdefault(var, value + normal_form(axis.dom.min))
    return Inverse(element, found)


def in_loops_over_axes(block: SBlock) -> Stmt:
    """A block by itself, with a loop in place of each axis."""
    return over_axes(block.iter_vars, SBlockRealize((), True, block._replace(iter_vars=())))
