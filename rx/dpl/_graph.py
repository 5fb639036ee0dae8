"""The search for a graph pattern among bindings."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

from rx.analysis import uses
from rx.core import Binding, Call, Id, Var, VarBinding
from rx.dpl._matcher import Matcher

if TYPE_CHECKING:
    from rx.dpl._context import DFConstraint
    from rx.dpl._pattern import DFPattern


class Edge(NamedTuple):
    """`user` uses `source`: at an operand position, or anywhere if that is -1."""

    source: DFPattern
    user: DFPattern
    position: int
    is_only_use: bool


class GraphSearch:
    """Gives each pattern its own variable, by backtracking along the edges.

    Only the first pattern of each connected part is tried everywhere; the others are looked for
    among the neighbours of one that has its variable.
    """

    def __init__(
        self,
        edges: Sequence[Edge],
        constraints: Sequence[DFConstraint],
        bindings: Sequence[Binding],
    ) -> None:
        self._constraints = constraints
        self._edges_at: dict[DFPattern, list[Edge]] = {}
        for edge in edges:
            self._edges_at.setdefault(edge.source, []).append(edge)
            self._edges_at.setdefault(edge.user, []).append(edge)
        for pattern in (pattern for constraint in constraints for pattern in constraint.args):
            self._edges_at.setdefault(pattern, [])
        self._users_in_pattern = {edge.user for edge in edges}

        self._values = {binding.var.vid: binding.value for binding in bindings}
        self._matcher = Matcher({b.var.vid: b.value for b in bindings if isinstance(b, VarBinding)})
        self._variables: dict[Id, Var] = {}
        self._operands: dict[Id, list[Var]] = {}
        self._users: dict[Id, dict[Id, Var]] = {}
        for binding in bindings:
            self._operands[binding.var.vid] = uses(binding.value)
            for operand in self._operands[binding.var.vid]:
                self._variables.setdefault(operand.vid, operand)
                self._users.setdefault(operand.vid, {})[binding.var.vid] = binding.var
            self._variables[binding.var.vid] = binding.var
        self._taken: set[Id] = set()

    def matches(self) -> Iterator[dict[DFPattern, Var]]:
        """Matches that share nothing but their inputs."""
        order = self._connected_order()
        for start in self._variables.values() if order else ():
            while matched := self._complete(order, {}, [start]):
                inner = {matched[pattern].vid for pattern in self._users_in_pattern or order}
                self._taken |= inner
                yield {pattern: matched[pattern] for pattern in self._edges_at}

    def _connected_order(self) -> list[DFPattern]:
        order: dict[DFPattern, None] = {}
        pending = list(reversed(self._edges_at))
        while pending:
            pattern = pending.pop()
            if pattern not in order:
                order[pattern] = None
                pending += (end for edge in reversed(self._edges_at[pattern]) for end in edge[:2])
        return list(order)

    def _complete(
        self, order: list[DFPattern], matched: dict[DFPattern, Var], candidates: Iterable[Var]
    ) -> dict[DFPattern, Var] | None:
        pattern = order[len(matched)]
        for var in candidates:
            if var.vid in self._taken or any(var.vid is other.vid for other in matched.values()):
                continue
            extended = {**matched, pattern: var}
            if not self._fits(pattern, extended):
                continue
            if len(extended) == len(order):
                return extended
            following = self._candidates(order[len(extended)], extended)
            if complete := self._complete(order, extended, following):
                return complete
        return None

    def _candidates(self, pattern: DFPattern, matched: dict[DFPattern, Var]) -> Iterable[Var]:
        for edge in self._edges_at[pattern]:
            if edge.user in matched:
                return self._operands.get(matched[edge.user].vid, ())
            if edge.source in matched:
                return self._users.get(matched[edge.source].vid, {}).values()
        return self._variables.values()

    def _fits(self, pattern: DFPattern, matched: dict[DFPattern, Var]) -> bool:
        edges = (e for e in self._edges_at[pattern] if e.source in matched and e.user in matched)
        constraints = (c for c in self._constraints if all(arg in matched for arg in c.args))
        return (
            all(self._is_use(edge, matched[edge.source], matched[edge.user]) for edge in edges)
            and self._matcher.first(pattern, matched[pattern]) is not None
            and all(constraint._holds(matched) for constraint in constraints)
        )

    def _is_use(self, edge: Edge, source: Var, user: Var) -> bool:
        users = self._users.get(source.vid, {})
        if user.vid not in users or (edge.is_only_use and len(users) > 1):
            return False
        if edge.position == -1:
            return True
        # A position counts either the variables that are used, as suits `call_tir`, or arguments.
        value, at = self._values[user.vid], slice(edge.position, edge.position + 1)
        there = [
            *self._operands[user.vid][at],
            *(value.args[at] if isinstance(value, Call) else ()),
        ]
        return any(isinstance(operand, Var) and operand.vid is source.vid for operand in there)
