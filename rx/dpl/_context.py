"""Graph patterns: expression patterns joined by who uses whom."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from itertools import pairwise
from typing import TYPE_CHECKING, Any, NamedTuple

from rx.analysis import uses
from rx.core import Binding, BindingBlock, Call, Id, TensorStructInfo, Var, VarBinding
from rx.dpl._matcher import Matcher, same_dims
from rx.ir import ArgumentError, Error, KindError

if TYPE_CHECKING:
    from typing_extensions import Self

    from rx.dpl._pattern import DFPattern

__all__ = ["DFConstraint", "PatternContext", "PatternSeq", "SameShapeConstraint"]

_open: ContextVar[tuple[PatternContext, ...]] = ContextVar("pattern contexts", default=())


class PatternContext:
    """A `with` block that collects a graph pattern. An incremental one extends the outer one's."""

    def __init__(self, incremental: bool = False) -> None:
        outer = PatternContext.current() if incremental else None
        self._edges: list[Edge] = list(outer._edges) if outer else []
        self._constraints: list[DFConstraint] = list(outer._constraints) if outer else []

    @staticmethod
    def current() -> PatternContext:
        """The innermost context that is open."""
        if not _open.get():
            raise Error("no PatternContext is open", "work inside `with PatternContext()`")
        return _open.get()[-1]

    def __enter__(self) -> Self:
        _open.set((*_open.get(), self))
        return self

    def __exit__(self, *exception: object) -> None:
        _open.set(_open.get()[:-1])

    def match_dfb(self, dfb: BindingBlock) -> dict[DFPattern, Var] | None:
        """A different variable of the block for each pattern, or None if there is no match."""
        if not isinstance(dfb, BindingBlock):
            remedy = "pass one of `function.body.blocks`"
            raise KindError(f"expected a block, got a {type(dfb).__name__}", remedy)
        return next(GraphSearch(self._edges, self._constraints, dfb.bindings).matches(), None)


class PatternSeq:
    """A chain of patterns, each used by the next. `^` and `>>` join the ends of two chains."""

    def __init__(self, patterns: Iterable[DFPattern], only_use: bool = False) -> None:
        self.patterns = tuple(patterns)
        if not self.patterns:
            raise ArgumentError("a PatternSeq needs at least one pattern")
        self._edges = [_declare(Edge(*pair, -1, only_use)) for pair in pairwise(self.patterns)]

    def used_by(self, other: DFPattern | PatternSeq, index: int = -1) -> PatternSeq:
        """Require the start of `other` to use the end of this chain, as operand `index`."""
        return self._join(other, index, is_only_use=False)

    def only_used_by(self, other: DFPattern | PatternSeq, index: int = -1) -> PatternSeq:
        """Like `used_by`, and nothing else may use it."""
        return self._join(other, index, is_only_use=True)

    __xor__ = used_by
    __rshift__ = only_used_by

    def _join(self, other: Any, index: int, is_only_use: bool) -> PatternSeq:
        if not hasattr(other, "used_by"):
            raise KindError(f"expected a pattern, got {type(other).__name__} `{other}`")
        tail = other if isinstance(other, PatternSeq) else PatternSeq([other])
        link = _declare(Edge(self[-1], tail[0], index, is_only_use))
        return _chain([*self._edges, link, *tail._edges])

    def dup(self) -> PatternSeq:
        """A chain of copies of the patterns, joined in the same way."""
        copies = [pattern.dup() for pattern in self.patterns]
        edges = [
            _declare(edge._replace(source=source, user=user))
            for edge, (source, user) in zip(self._edges, pairwise(copies), strict=True)
        ]
        return _chain(edges) if edges else PatternSeq(copies)

    def __getitem__(self, index: int) -> DFPattern:
        return self.patterns[index]

    def __repr__(self) -> str:
        links = (f" {'>>' if edge.is_only_use else '^'} {edge.user}" for edge in self._edges)
        return f"{self[0]}{''.join(links)}"


def _chain(edges: list[Edge]) -> PatternSeq:
    chain = PatternSeq([edges[0].source])
    chain.patterns += tuple(edge.user for edge in edges)
    chain._edges = edges
    return chain


def _declare(edge: Edge) -> Edge:
    if _open.get():
        PatternContext.current()._edges.append(edge)
    return edge


class DFConstraint:
    """A condition on several patterns of the current `PatternContext`."""

    def __init__(self, *args: DFPattern) -> None:
        self.args = args
        if _open.get():
            PatternContext.current()._constraints.append(self)

    def _holds(self, matched: Mapping[DFPattern, Var]) -> bool:
        raise NotImplementedError


class SameShapeConstraint(DFConstraint):
    """The patterns match tensors of provably one shape."""

    def _holds(self, matched: Mapping[DFPattern, Var]) -> bool:
        infos = [matched[pattern].struct_info_ for pattern in self.args]
        return all(
            isinstance(a, TensorStructInfo)
            and isinstance(b, TensorStructInfo)
            and (same_dims(a.dims, b.dims) or (a.shape_var is not None and a.shape is b.shape))
            for a, b in pairwise(infos)
        )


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
