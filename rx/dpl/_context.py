"""Graph patterns: expression patterns joined by who uses whom."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from contextvars import ContextVar
from itertools import pairwise
from typing import TYPE_CHECKING, Any

from rx.core import BindingBlock, TensorStructInfo, Var
from rx.dpl._graph import Edge, GraphSearch
from rx.dpl._matcher import same_dims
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
