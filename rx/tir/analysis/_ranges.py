"""Proving that the indices of a kernel are in range, so that ordinary loops need no checks."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from enum import Enum, auto
from functools import cached_property
from typing import Any, TypeAlias

from rx.arith import (
    OPAQUE,
    Atom,
    Claim,
    Condition,
    Dim,
    Facts,
    all_of,
    as_claim,
    atoms,
    builders,
    negate,
    normal_form,
    terms_of,
)
from rx.arith.nodes import Add, Call, IntImm, Mul, PrimExpr, Sub, Var
from rx.ir import INT64, Node, rewrite
from rx.tir._buffer import IterVar
from rx.tir._function import PrimFunc
from rx.tir._inspect import LoadOrStore, as_choice, conjuncts, is_stable, operands, walk
from rx.tir._stmt import For, SBlockRealize
from rx.tir.analysis._paths import Walk

Site: TypeAlias = tuple[LoadOrStore, int]  # An access, and one of its axes.
_LARGEST_FACTOR = 1 << 31  # Up to it, 64 bits are taken to hold an index.


class Doubt(Enum):
    """Why an index is not proved."""

    DATA = auto()  # It is read from memory, so no sizes could prove it.
    SOMETIMES = auto()  # A condition, or a loop of varying extent, may save it.
    ALWAYS = auto()


def doubtful_indices(
    func: PrimFunc, sizes: Mapping[Var, int] | None = None, among: Collection[int] | None = None
) -> list[tuple[Site, Doubt]]:
    """The indices that may be out of range, for any sizes or for the given ones.

    The kernel has no views. `among` holds the `id` of each access to look at.
    """
    prover = _Prover({var: builders.const(n, var.dtype) for var, n in (sizes or {}).items()}, among)
    dims = (prover.resolved(n) for buffer in func.buffer_map.values() for n in buffer.shape)
    prover._visit(func.body, _Given(tuple(normal_form(n) >= 0 for n in dims), {}, False))
    return prover.found


class _Given:
    """What holds at one place."""

    def __init__(self, claims: tuple[Claim, ...], ends: dict[Var, Dim], is_partial: bool) -> None:
        self.claims, self.ends, self.is_partial = claims, ends, is_partial

    @cached_property
    def facts(self) -> Facts:
        facts = Facts(lambda var: False)
        facts.assume(all_of(self.claims))
        return facts

    def is_between(self, dim: Dim, low: int, end: Dim) -> bool:
        if isinstance(end, int):
            least, most = self.facts.bounds(dim)
            if low <= least and most < end:
                return True
        return self.facts.proves(dim >= low) and self.facts.proves(dim < end)

    def is_exact(self, root: PrimExpr) -> bool:
        """Whether an expression's normal form is its value: it is stable, and nothing overflows."""
        if isinstance(root, (Var, IntImm)):
            return True
        nodes = walk(root)
        # Sums and products may wrap around on the way, and come out right.
        inputs = (x for n in nodes if not isinstance(n, (Add, Sub, Mul)) for x in operands(n))
        return is_stable(root) and all(map(self._fits, (root, *inputs)))

    def _fits(self, expr: Any) -> bool:
        if not isinstance(expr, PrimExpr) or isinstance(expr, Var) or not expr.dtype.is_int:
            return True
        dim, values = normal_form(expr), expr.dtype._integer_range
        if any(atom.kind == OPAQUE for atom in atoms(dim)):
            return False
        if expr.dtype.bits < 64 or isinstance(dim, int):
            return self.is_between(dim, values.start, values.stop)
        return all(abs(factor) <= _LARGEST_FACTOR for factor in terms_of(dim).values())

    def assuming(self, condition: PrimExpr, holds: bool) -> _Given:
        claims = list(self.claims)
        for test in conjuncts(condition) if holds else [condition]:
            claim = as_claim(test) if self.is_exact(test) else None
            if claim is not None and all(atom.kind != OPAQUE for atom in _atoms(claim)):
                claims.append(claim if holds else negate(claim))
        is_plain = isinstance(condition, IntImm) and condition.value == holds
        return self if is_plain else _Given(tuple(claims), self.ends, True)

    def inside(self, var: Var, start: PrimExpr, extent: PrimExpr) -> _Given:
        value, end = normal_form(var), start + extent
        claims = [value >= normal_form(start)] if self.is_exact(start) else []
        is_known = bool(claims) and self.is_exact(extent) and self.is_exact(end)
        claims += [value < normal_form(end)] if is_known else []
        ends = self.ends | ({var: normal_form(end)} if is_known and normal_form(start) == 0 else {})
        varies = not is_known or any(a.source in self.ends for a in atoms(normal_form(end)))
        return _Given((*self.claims, *claims), ends, self.is_partial or varies)

    def without(self, counters: Collection[Atom]) -> _Given:
        claims = tuple(claim for claim in self.claims if _atoms(claim).isdisjoint(counters))
        ends = {var: end for var, end in self.ends.items() if var._atom not in counters}
        return _Given(claims, ends, self.is_partial)


def _atoms(claim: Claim) -> frozenset[Atom]:
    return claim.atoms if isinstance(claim, Condition) else frozenset()


class _Prover(Walk[_Given]):
    def __init__(self, values: dict[Var, PrimExpr], among: Collection[int] | None) -> None:
        self.found: list[tuple[Site, Doubt]] = []
        self._values, self._among = values, among
        self._counters: set[Atom] = set()
        self._read: set[Var] = set()  # Variables whose values come from memory.

    def resolved(self, expr: PrimExpr) -> PrimExpr:
        """In terms of counters and sizes."""

        def change(old: Any, new: Any) -> Any:
            if isinstance(new, Call) and new.op.name == "tirx.likely":
                return new.args[0]
            return self._values.get(old, old) if isinstance(old, Var) else new

        is_leaf = isinstance(expr, (Var, IntImm))
        return change(expr, expr) if is_leaf else rewrite(expr, change, operands)  # type: ignore[no-any-return]

    def _in_loop(self, loop: For, given: _Given) -> _Given:
        self._counters.add(loop.loop_var._atom)
        return given.inside(loop.loop_var, *map(self.resolved, (loop.min, loop.extent)))

    def _assuming(self, condition: PrimExpr, holds: bool, given: _Given) -> _Given:
        return given.assuming(self.resolved(condition), holds)

    def _visit_block(self, realize: SBlockRealize, given: _Given) -> None:
        block, reducing = realize.block, set[Atom]()
        self._compute(realize.predicate, given)
        given = self._assuming(realize.predicate, True, given)
        for axis, value in zip(block.iter_vars, realize.iter_values, strict=True):
            self._compute(value, given)
            self._bind(axis.var, value)
            if axis.iter_type == IterVar.CommReduce:
                reducing |= atoms(normal_form(self.resolved(value))) & self._counters
        for buffer in block.alloc_buffers:
            for extent in buffer.shape:
                self._compute(extent, given)
        if block.init is not None:  # It runs even if the reduction is empty.
            self._visit(block.init, given.without(reducing))
        self._visit(block.body, given)

    def _bind(self, var: Var, value: PrimExpr) -> None:
        self._values.pop(var, None)
        # Arithmetic in 64 bits is taken not to wrap around, so data of that width stays data.
        if is_stable(value) or var.dtype == INT64:
            self._values[var] = builders.cast(var.dtype, self.resolved(value))
        else:
            self._read.add(var)

    def _compute(self, root: Node, given: _Given) -> None:
        pending, seen = [(root, given)], {}
        while pending:
            node, given = pending.pop()
            if (id(node), given) in seen:
                continue
            seen[id(node), given] = node
            if isinstance(node, LoadOrStore) and (self._among is None or id(node) in self._among):
                self.found += self._doubts(node, given)
            choice = as_choice(node) if isinstance(node, PrimExpr) else None
            if choice is None:
                pending += ((part, given) for part in operands(node))
                continue
            pending.append((choice[0], given))
            for holds, arm in zip((True, False), choice[1:], strict=True):
                if not is_stable(arm):
                    pending.append((arm, self._assuming(choice[0], holds, given)))

    def _doubts(self, access: LoadOrStore, given: _Given) -> Iterator[tuple[Site, Doubt]]:
        for axis, pair in enumerate(zip(access.indices, access.buffer.shape, strict=True)):
            index, extent = map(self.resolved, pair)
            if isinstance(index, Var) and given.ends.get(index) == normal_form(extent):
                continue
            if not is_stable(index):
                yield (access, axis), Doubt.DATA
            elif not (
                given.is_exact(index)
                and given.is_exact(extent)
                and given.is_between(normal_form(index), 0, normal_form(extent))
            ):
                free = atoms(normal_form(index)) - self._counters
                is_read = any(atom.kind == OPAQUE or atom.source in self._read for atom in free)
                is_partial = given.is_partial and not is_read
                yield (access, axis), Doubt.SOMETIMES if is_partial else Doubt.ALWAYS
