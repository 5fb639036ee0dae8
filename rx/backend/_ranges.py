"""Proving, for the sizes of one call, that the indices of a kernel are in range.

Native code checks whatever is not proved here, so ordinary loops carry no checks at all.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from rx.arith import Dim, nodes, normal_form, terms_of
from rx.arith.builders import truncated_quotient
from rx.arith.nodes import PrimExpr, Var
from rx.backend._nest import Access, Loop, Nest
from rx.ir import Steps, trampoline
from rx.tir import (
    DIVISIONS,
    Buffer,
    BufferStore,
    For,
    IfThenElse,
    Stmt,
    as_choice,
    is_stable,
    operands,
)

Interval = tuple[int, int]  # Both ends belong to it. None stands for a value that depends on data.

_MONOTONIC: dict[type, Callable[[int, int], int]] = {
    nodes.Add: operator.add,
    nodes.Sub: operator.sub,
    nodes.Mul: operator.mul,
    nodes.Min: min,
    nodes.Max: max,
    nodes.Div: truncated_quotient,
    nodes.FloorDiv: operator.floordiv,
}
_NEGATIONS: dict[type, type] = {nodes.LT: nodes.GE, nodes.LE: nodes.GT, nodes.EQ: nodes.NE}
_NEGATIONS |= {negation: test for test, negation in _NEGATIONS.items()}


class Ranges:
    """Interval analysis. Accesses are listed by `id`."""

    def __init__(self, sizes: Mapping[Var, Any], shapes: Mapping[Buffer, Sequence[int]]) -> None:
        self.unproved: set[int] = set()
        # Those that depend on data, or that no condition and no varying extent could save.
        self.suspect: set[int] = set()
        self._shapes = shapes
        self._variables: dict[Var, Interval | None] = {
            var: (value, value) for var, value in sizes.items() if var.dtype.is_int
        }
        self._facts: dict[Dim, Interval] = {}  # By normal form, without its constant term.
        self._known: dict[int, Interval | None] = {}
        self._is_exact = True

    def visit(self, stmt: Stmt) -> int:
        """Analyse a statement, and estimate how many stores it runs."""
        if isinstance(stmt, Nest):
            return self._loops(stmt.loops, stmt.body)
        if isinstance(stmt, For):
            return self._loops([Loop(stmt.loop_var, stmt.extent, stmt.kind)], stmt.body)
        work = 0
        if isinstance(stmt, IfThenElse):
            self.of(stmt.condition)
            for holds, arm in ((True, stmt.then_case), (False, stmt.else_case)):
                with self._assuming(stmt.condition, holds) as is_possible:
                    work += self.visit(arm) if arm is not None and is_possible else 0
            return work
        if isinstance(stmt, BufferStore):
            self.of(stmt.value)
            self._access(stmt, list(map(self.of, stmt.indices)))
            return 1
        for part in operands(stmt):
            if isinstance(part, Stmt):
                work += self.visit(part)
            elif isinstance(part, PrimExpr):
                self.of(part)
        return work

    def of(self, expr: PrimExpr) -> Interval | None:
        self._known = {}
        return trampoline(self._interval(expr))

    def _loops(self, loops: Sequence[Loop], body: Stmt) -> int:
        was_exact, iterations = self._is_exact, 1
        for loop in loops:
            extent = self.of(loop.extent)
            self._variables[loop.var] = extent and (0, extent[1] - 1)
            self._is_exact &= extent is not None and extent[0] == extent[1]
            iterations *= max(extent[1], 0) if extent else 1
        work = iterations and iterations * self.visit(body)
        self._is_exact = was_exact
        return work

    def _access(self, access: Access, indices: Sequence[Interval | None]) -> None:
        for index, extent in zip(indices, self._shapes[access.buffer], strict=True):
            if index is None or index[0] < 0 or index[1] >= extent:
                self.unproved.add(id(access))
                if index is None or self._is_exact:
                    self.suspect.add(id(access))

    def _interval(self, expr: Any) -> Steps[Interval | None]:
        if isinstance(expr, nodes.IntImm):
            return expr.value, expr.value
        if id(expr) in self._known:
            return self._known[id(expr)]
        parts: list[Interval | None] = []
        if isinstance(expr, Var):
            result = self._variables.get(expr)
        elif (choice := as_choice(expr)) is not None:
            yield self._interval(choice[0])
            for holds, arm in zip((True, False), choice[1:], strict=True):
                with self._assuming(choice[0], holds) as is_possible:
                    if is_possible:
                        parts.append((yield self._interval(arm)))
            ends = [end for part in parts if part for end in part]
            result = (min(ends), max(ends)) if parts and all(parts) else None
        else:
            for operand in operands(expr):
                if isinstance(operand, PrimExpr):
                    parts.append((yield self._interval(operand)))
            if isinstance(expr, Access):
                self._access(expr, parts)
            result = _combined(expr, parts) if all(parts) else None
        self._known[id(expr)] = result = self._narrowed(expr, result)
        return result

    def _narrowed(self, expr: PrimExpr, interval: Interval | None) -> Interval | None:
        if interval is None or not expr.dtype.is_int:
            return None
        if any(end not in expr.dtype._integer_range for end in interval):
            return None  # It may wrap around.
        if self._facts:
            key, shift = _without_constant(expr)
            if (fact := self._facts.get(key)) is not None:
                low, high = max(interval[0], fact[0] + shift), min(interval[1], fact[1] + shift)
                return (low, high) if low <= high else interval
        return interval

    @contextmanager
    def _assuming(self, condition: PrimExpr, holds: bool) -> Iterator[bool]:
        """Learn from a condition that was just analysed, and tell whether it can be so."""
        outer = self._facts, self._known, self._is_exact
        self._facts, is_possible = dict(self._facts), True
        for test, a, b in _comparisons(condition, holds):
            first, second = self._analysed(a), self._analysed(b)
            if first is not None and second is not None:
                for side, (low, high) in zip((a, b), _satisfying(test, first, second), strict=True):
                    key, shift = _without_constant(side)
                    least, most = self._facts.get(key, (low - shift, high - shift))
                    self._facts[key] = max(least, low - shift), min(most, high - shift)
                    is_possible &= self._facts[key][0] <= self._facts[key][1]
        self._known, self._is_exact = {}, False
        yield is_possible
        self._facts, self._known, self._is_exact = outer

    def _analysed(self, expr: PrimExpr) -> Interval | None:
        """The interval of part of a condition, whose accesses are accounted for already."""
        return self.of(expr) if expr.dtype.is_int and is_stable(expr) else None


def _without_constant(expr: PrimExpr) -> tuple[Dim, int]:
    dim = normal_form(expr)
    constant = terms_of(dim).get((), 0)
    return dim - constant, constant


def _combined(expr: PrimExpr, parts: Sequence[Any]) -> Interval | None:
    if isinstance(expr, nodes.Cast):
        return parts[0]  # type: ignore[no-any-return]
    if not isinstance(expr, nodes.BinaryOpExpr):
        return None
    a, b = parts
    if isinstance(expr, DIVISIONS) and b[0] <= 0:
        return None
    if isinstance(expr, nodes.FloorMod) or (isinstance(expr, nodes.Mod) and a[0] >= 0):
        return a if a[0] >= 0 and a[1] < b[0] else (0, b[1] - 1)
    if type(expr) not in _MONOTONIC:
        return None
    corners = [_MONOTONIC[type(expr)](x, y) for x in a for y in b]
    return min(corners), max(corners)


def _comparisons(condition: PrimExpr, holds: bool) -> Iterator[tuple[type, PrimExpr, PrimExpr]]:
    """The comparisons that are true if the condition has the given value."""
    pending = [(condition, holds)]
    while pending:
        node, holds = pending.pop()
        if isinstance(node, nodes.Not):
            pending.append((node.a, not holds))
        elif isinstance(node, nodes.Call) and node.op.name == "tirx.likely":
            pending.append((node.args[0], holds))
        elif isinstance(node, (nodes.And, nodes.Or)) and holds == isinstance(node, nodes.And):
            pending += [(node.b, holds), (node.a, holds)]
        elif isinstance(node, nodes.CmpExpr):
            yield type(node) if holds else _NEGATIONS[type(node)], node.a, node.b


def _satisfying(test: type, a: Interval, b: Interval) -> tuple[Interval, Interval]:
    """What is left of two intervals where a comparison between them is true."""
    if test in (nodes.GT, nodes.GE):
        return _satisfying(nodes.LT if test is nodes.GT else nodes.LE, b, a)[::-1]
    if test is nodes.EQ:
        both = max(a[0], b[0]), min(a[1], b[1])
        return both, both
    if test is nodes.NE:
        return (a[0] + (b == (a[0], a[0])), a[1] - (b == (a[1], a[1]))), b
    gap = test is nodes.LT
    return (a[0], min(a[1], b[1] - gap)), (max(b[0], a[0] + gap), b[1])
