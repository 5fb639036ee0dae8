"""Where accesses point, and the order of loops that suits them."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from math import inf, prod
from typing import NamedTuple

from rx.arith._expr import IntImm
from rx.arith._normal import normal_form
from rx.arith._poly import (
    QUOTIENT,
    Atom,
    Dim,
    as_atom,
    atoms,
    linear_atoms,
    map_atoms,
    rebuilt,
    replace,
    terms_of,
)
from rx.backend._arithmetic import is_narrow_float
from rx.ir._walk import post_order
from rx.runtime._kernel._nest import Access, Loop, Nest, offset_of
from rx.tir._inspect import Accumulation, linear_in, operands, walk
from rx.tir._stmt import BufferStore, ForKind

_UNROLLED_REDUCTION = 32  # LLVM unrolls this many steps, and vectorises the loop around them.
_TRANSPOSE_TILE = 16
_STILL, _ADJACENT, _SCATTERED = 0, 1, -2  # How well an access suits the innermost loop.


def simple_offset(access: Access, extents: Mapping[Atom, Dim]) -> Dim:
    """An access's offset, without the divisions that cancel inside loops of these extents.

    That turns the indices of a reshape into one running count.
    """
    offset = offset_of(access)
    if not any(atom.kind == QUOTIENT for atom in atoms(offset)):
        return offset
    sizes = [*extents.values(), *map(normal_form, access.buffer.shape)]
    non_negative = {*extents, *map(as_atom, sizes)}

    def is_increasing(dim: Dim) -> bool:
        return all(c > 0 and non_negative.issuperset(m) for m, c in terms_of(dim).items())

    def is_below(numerator: Dim, divisor: Dim) -> bool:
        for atom, coefficient in linear_atoms(numerator):
            rest = numerator - atom.poly
            if atom.kind == QUOTIENT and coefficient == 1 and is_increasing(atom.args[1]):
                return is_below(atom.args[0] + rest * atom.args[1], divisor * atom.args[1])
        greatest = replace(numerator, {atom: extent - 1 for atom, extent in extents.items()})
        return is_increasing(numerator) and is_increasing(divisor - 1 - greatest)

    def decided(atom: Atom, args: list[Dim]) -> Dim:
        if atom.kind != QUOTIENT or args[1] == 0:
            return atom.poly
        quotient = rebuilt(atom, args)
        left = (a for a in atoms(quotient) if a.kind == QUOTIENT)
        return replace(quotient, {a: 0 for a in left if is_below(*a.args)})

    return map_atoms(offset, decided)


def continues(outer: Loop, inner: Loop, store: BufferStore, extents: Mapping[Atom, Dim]) -> bool:
    """Whether a step of `outer` is, for all that the store does, a whole run of `inner`."""
    if outer.kind != ForKind.SERIAL or inner.kind != ForKind.SERIAL:
        return False
    values = post_order(
        store.value, lambda node: [] if isinstance(node, Access) else operands(node)
    )
    for node in (store, *values):
        if node is outer.var or node is inner.var:
            return False
        if isinstance(node, Access):
            line = linear_in(simple_offset(node, extents), [outer.var, inner.var])
            run = line and line[1].get(inner.var, 0) * extents[inner.var._atom]
            if line is None or line[1].get(outer.var, 0) != run:
                return False
    return True


class Schedule(NamedTuple):
    """Loops from the outside in."""

    tiles: list[tuple[Loop, int]]  # These step by so many, and the loop itself fills the step in.
    loops: list[Loop]
    in_register: list[Loop]  # The reduction over these keeps its total in a register.


def schedule(nest: Nest, update: Accumulation | None, extents: Mapping[Atom, Dim]) -> Schedule:
    """Put innermost the loop along which memory is adjacent, so that LLVM vectorises it."""
    extents = {**extents, **{loop.var._atom: normal_form(loop.extent) for loop in nest.loops}}
    roots = [nest.body] if update is None else [update.term]
    offsets = [simple_offset(node, extents) for node in walk(*roots) if isinstance(node, Access)]

    def merit(loop: Loop) -> tuple[bool, bool, float]:
        fit = sum(_fit(offset, loop) for offset in offsets)
        return loop.kind == ForKind.VECTORIZED, _length([loop]) >= 4, fit

    def best_last(loops: Iterable[Loop]) -> list[Loop]:
        listed = list(loops)
        best = max(reversed(listed), key=merit, default=None)
        return sorted(listed, key=lambda loop: loop is best)

    is_scheduled = any(loop.kind != ForKind.SERIAL for loop in nest.loops)
    spatial, reduced = list(nest.spatial), best_last(nest.reduced)
    if update is None:
        if is_scheduled or not isinstance(nest.body, BufferStore):
            return Schedule([], spatial, [])
        target = offsets[-1]
        spatial.sort(key=lambda loop: _fit(target, loop) == _ADJACENT)
        across = [
            loop
            for loop in spatial[:-1]
            if any(_fit(o, loop) == _ADJACENT and _fit(o, spatial[-1]) < 0 for o in offsets)
        ]
        if across and min(_length(across[-1:]), _length(spatial[-1:])) > _TRANSPOSE_TILE:
            return Schedule([(spatial[-1], _TRANSPOSE_TILE)], spatial, [])
        return Schedule([], spatial, [])
    if update.guard is not None:
        return Schedule([], spatial + reduced, [])
    spatial = best_last(spatial)
    if (
        not spatial
        or is_narrow_float(update.store.buffer.dtype)
        or (_length(reduced) <= _UNROLLED_REDUCTION and not is_scheduled)
        or merit(reduced[-1]) >= merit(spatial[-1])
    ):
        return Schedule([], spatial, reduced)
    return Schedule([], [*spatial[:-1], *reduced, spatial[-1]], [])


def _length(loops: Iterable[Loop]) -> float:
    return prod(loop.extent.value if isinstance(loop.extent, IntImm) else inf for loop in loops)


def _fit(offset: Dim, loop: Loop) -> int:
    counter = loop.var._atom
    if counter not in atoms(offset):
        return _STILL
    rest = offset - counter.poly
    return _SCATTERED if counter in atoms(rest) else _ADJACENT
