"""Where accesses point, and the order of loops that suits them."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from math import inf, prod
from typing import NamedTuple

from rx.arith import (
    QUOTIENT,
    Atom,
    Dim,
    as_atom,
    atoms,
    linear_atoms,
    map_atoms,
    normal_form,
    rebuilt,
    replace,
    substitute,
    terms_of,
)
from rx.arith.nodes import LT, IntImm, PrimExpr
from rx.backend._arithmetic import is_narrow_float
from rx.backend._nest import Access, Loop, Nest
from rx.ir import post_order
from rx.tir import (
    DIVISIONS,
    Accumulation,
    BufferStore,
    ForKind,
    IfThenElse,
    conjuncts,
    is_stable,
    linear_in,
    mentions,
    offset_of,
    operands,
    walk,
)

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
    is_narrow = update is not None and is_narrow_float(update.store.buffer.dtype)
    if nest.is_scheduled and not is_narrow:  # A narrow total must stay in a wider register.
        return _as_written(nest, update)
    extents = {**extents, **{loop.var._atom: normal_form(loop.extent) for loop in nest.loops}}
    roots = [nest.body] if update is None else [update.term]
    offsets = [simple_offset(node, extents) for node in walk(*roots) if isinstance(node, Access)]

    def merit(loop: Loop) -> tuple[bool, float]:
        return _length([loop]) >= 4, sum(_fit(offset, loop) for offset in offsets)

    def best_last(loops: Iterable[Loop]) -> list[Loop]:
        listed = list(loops)
        best = max(reversed(listed), key=merit, default=None)
        return sorted(listed, key=lambda loop: loop is best)

    spatial, reduced = list(nest.spatial), best_last(nest.reduced)
    if update is None:
        if not isinstance(nest.body, BufferStore):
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
        or is_narrow
        or _length(reduced) <= _UNROLLED_REDUCTION
        or merit(reduced[-1]) >= merit(spatial[-1])
    ):
        return Schedule([], spatial, reduced)
    return Schedule([], [*spatial[:-1], *reduced, spatial[-1]], [])


class Tiles(NamedTuple):
    """A nest that was split unevenly. All but the tiles at the edge can do without the guard."""

    outer: list[Loop]
    is_whole: PrimExpr
    whole: Nest
    edge: Nest


def as_tiles(nest: Nest) -> Tiles | None:
    body = nest.body
    if not nest.is_scheduled or not isinstance(body, IfThenElse) or body.else_case is not None:
        return None
    divisors = [node.b for node in walk(body.condition) if isinstance(node, DIVISIONS)]
    if not all(isinstance(divisor, IntImm) and divisor.value for divisor in divisors):
        return None  # One may be 0 just when the loops are empty and never reach it.
    loops, depth = _written_order(nest), 0
    for test in conjuncts(body.condition):
        if not isinstance(test, LT) or not test.a.dtype.is_int or not is_stable(test):
            return None
        used = [n for n, loop in enumerate(loops) if mentions(loop.var, test)]
        depth = max(depth, used[-2] + 1) if len(used) > 1 else depth
    last = {loop.var: loop.extent - 1 for loop in loops[depth:]}
    for test in conjuncts(body.condition):
        gap = normal_form(test.a) - normal_form(test.b)  # type: ignore[attr-defined]
        slopes = (gap - replace(gap, {var._atom: var._atom.poly - 1}) for var in last)
        if not all(isinstance(slope, int) and slope >= 0 for slope in slopes):
            return None  # The last iteration would not speak for the others.
    inner = [[loop for loop in part if loop.var in last] for part in (nest.spatial, nest.reduced)]
    whole, edge = (Nest(inner[0], inner[1], stmt) for stmt in (body.then_case, body))
    return Tiles(loops[:depth], substitute(body.condition, last), whole, edge) if last else None


def _written_order(nest: Nest) -> list[Loop]:
    return sorted(nest.loops, key=lambda loop: loop.written or ())


def _as_written(nest: Nest, update: Accumulation | None) -> Schedule:
    loops = _written_order(nest)
    reduced = {loop.var for loop in nest.reduced} if update and update.guard is None else set()
    outer = max((n + 1 for n, loop in enumerate(loops) if loop.var not in reduced), default=0)
    return Schedule([], loops[:outer], loops[outer:])


def _length(loops: Iterable[Loop]) -> float:
    return prod(loop.extent.value if isinstance(loop.extent, IntImm) else inf for loop in loops)


def _fit(offset: Dim, loop: Loop) -> int:
    counter = loop.var._atom
    if counter not in atoms(offset):
        return _STILL
    rest = offset - counter.poly
    return _SCATTERED if counter in atoms(rest) else _ADJACENT
