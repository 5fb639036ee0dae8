"""The regions that a block reads and writes, for blocks that leave them out."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, TypeAlias

from rx.arith import (
    OPAQUE,
    POSITIVE_PART,
    Atom,
    Dim,
    atoms,
    dim_max,
    dim_min,
    map_atoms,
    normal_form,
    rebuilt,
    substitute,
    to_expr,
    variables_in,
)
from rx.arith.nodes import GE, GT, LE, LT, And, Call, Cast, IntImm, Min, PrimExpr, Range, Var
from rx.ir import HANDLE, Node, children
from rx.tir._buffer import Buffer, BufferLoad, BufferRegion, span_of
from rx.tir._stmt import (
    AllocBuffer,
    Bind,
    BufferStore,
    DeclBuffer,
    For,
    IfThenElse,
    MatchBufferRegion,
    SBlock,
    SBlockRealize,
    Stmt,
    is_launch,
    loop_of_launch,
)
from rx.tir.analysis._hull import Interval, Ranges, is_usually_non_negative
from rx.tir.pointers import ACCESS, REGION, access_of

Boxes: TypeAlias = dict[Buffer, list[Range]]


def infer_regions(
    body: Stmt,
    init: Stmt | None = None,
    local_buffers: Iterable[Buffer] = (),
    match_buffers: Iterable[MatchBufferRegion] = (),
    arrays: Mapping[Var, Buffer] | None = None,
) -> tuple[list[BufferRegion], list[BufferRegion]]:
    """The reads and writes of a block: for each buffer not its own, a box around its accesses.

    A reduction does not count as reading what it accumulates into. A pointer reaches all of
    the buffer that `arrays` gives for it.
    """
    accesses = _Accesses(local_buffers, match_buffers, arrays or {})
    for part in (body,) if init is None else (init, body):
        accesses.visit(part)
    accumulators = () if init is None else accesses.writes
    return (
        [BufferRegion(b, box) for b, box in accesses.reads.items() if b not in accumulators],
        [BufferRegion(b, box) for b, box in accesses.writes.items()],
    )


def with_inferred_regions(block: SBlock, arrays: Mapping[Var, Buffer] | None = None) -> SBlock:
    """The block, with the regions that its statements touch now."""
    known = {r.buffer.data: r.buffer for r in (*block.reads, *block.writes)}
    own = block.alloc_buffers, block.match_buffers
    reads, writes = infer_regions(block.body, block.init, *own, arrays or known)
    return block._replace(reads=tuple(reads), writes=tuple(writes))


class _Accesses:
    def __init__(
        self,
        local: Iterable[Buffer],
        views: Iterable[MatchBufferRegion],
        arrays: Mapping[Var, Buffer],
    ) -> None:
        self.reads: Boxes = {}
        self.writes: Boxes = {}
        self._local = set(local)
        self._views = {view.buffer: view.source for view in views}
        self._arrays = ChainMap({view.data: view for view in self._views}, arrays)  # type: ignore[arg-type]
        self._loops: dict[Var, Interval | None] = {}
        self._values: dict[Var, PrimExpr] = {}

    def visit(self, root: Node) -> None:
        pending = [root]
        while pending:
            node = pending.pop()
            if isinstance(node, BufferLoad):
                self._record(self.reads, node.buffer, _spans(node))
                pending += reversed(node.indices)
                pending += () if node.predicate is None else (node.predicate,)
            elif isinstance(node, BufferStore):
                self._record(self.writes, node.buffer, _spans(node))
                pending += reversed((node.value, *node.indices))
                pending += () if node.predicate is None else (node.predicate,)
            elif isinstance(node, (Var, IntImm)):
                if node.dtype is HANDLE:
                    self._point_into(node, Buffer.READ | Buffer.WRITE)
            elif isinstance(node, Call) and node.op.name == ACCESS:
                self._point_into(node.args[1], access_of(node))
                pending += reversed(node.args[1 + isinstance(node.args[1], Var) :])
            elif isinstance(node, Call) and node.op.name == REGION:
                first: Any = node.args[0]
                spans = list(map(Range.from_min_extent, first.indices, node.args[1:]))
                self._record(self.writes, first.buffer, spans)
                self._record(self.reads, first.buffer, spans)
            elif isinstance(node, Bind):
                self._values[node.var] = substitute(node.value, self._values)
                pending.append(node.value)
            elif isinstance(node, AllocBuffer):
                self._local.add(node.buffer)
                if isinstance(node, DeclBuffer):
                    self._point_into(node.buffer.data, access_of(node))
            elif isinstance(node, For):
                self._visit_loop(node)
            elif is_launch(node):
                self._visit_loop(loop_of_launch(node))
            elif isinstance(node, SBlockRealize):
                self._visit_block(node)
            elif isinstance(node, IfThenElse):
                self._visit_branches(node.condition, node.then_case, node.else_case)
            elif isinstance(node, Call) and node.op.name == "tirx.if_then_else":
                self._visit_branches(*node.args)
            else:
                pending += reversed(children(node))

    def _point_into(self, data: PrimExpr, access: int) -> None:
        if data.dtype == "handle" and (buffer := self._arrays.get(data)):  # type: ignore[call-overload]
            for boxes, bit in ((self.reads, Buffer.READ), (self.writes, Buffer.WRITE)):
                if access & bit:
                    self._record(boxes, buffer, map(Range, buffer.shape))

    def _visit_loop(self, loop: For) -> None:
        self.visit(loop.min)
        self.visit(loop.extent)
        self._loops[loop.loop_var] = self._span(Range.from_min_extent(loop.min, loop.extent))
        self.visit(loop.body)
        del self._loops[loop.loop_var]

    def _visit_block(self, realize: SBlockRealize) -> None:
        block = realize.block
        for axis, value in zip(block.iter_vars, realize.iter_values, strict=True):
            self._values[axis.var] = substitute(value, self._values)
        for boxes, regions in ((self.reads, block.reads), (self.writes, block.writes)):
            for region in regions:
                self._record(boxes, region.buffer, region.region)

    def _visit_branches(self, condition: PrimExpr, taken: Node, other: Node | None) -> None:
        self.visit(condition)
        with self._assuming(condition):
            self.visit(taken)
        if other is not None:
            self.visit(other)

    @contextmanager
    def _assuming(self, condition: PrimExpr) -> Iterator[None]:
        """Narrow the loops whose variables the condition compares with a bound."""
        outside, pending = dict(self._loops), [condition]
        while pending:
            test = pending.pop()
            if isinstance(test, And):
                pending += test.a, test.b
            elif isinstance(test, (LT, LE, GT, GE)):
                low, high = (test.a, test.b) if isinstance(test, (LT, LE)) else (test.b, test.a)
                gap = int(isinstance(test, (LT, GT)))
                below, above = self._interval(low), self._interval(high)
                if below and above and isinstance(low, Var) and low in self._loops:
                    self._loops[low] = below[0], dim_min(below[1], above[1] - gap)
                if below and above and isinstance(high, Var) and high in self._loops:
                    self._loops[high] = dim_max(above[0], below[0] + gap), above[1]
        yield
        self._loops = outside

    def _record(self, boxes: Boxes, buffer: Buffer, region: Iterable[Range]) -> None:
        if buffer in self._local:
            return
        if buffer in self._views:
            source, inner = self._views[buffer], list(region)
            dropped = len(source.region) - len(inner)
            moved = [
                Range.from_min_extent(outer.min + part.min, part.extent)
                for outer, part in zip(source.region[dropped:], inner, strict=True)
            ]
            self._record(boxes, source.buffer, [*source.region[:dropped], *moved])
            return
        box = list(map(self._relaxed, region, buffer.shape))
        if buffer in boxes:
            box = list(map(_union, boxes[buffer], box, buffer.shape))
        boxes[buffer] = box

    def _relaxed(self, part: Range, size: PrimExpr) -> Range:
        """The range that covers `part` in every iteration of the enclosing loops."""
        resolved: Range = substitute(part, self._values)
        if not self._varies(resolved):
            return resolved
        span = self._span(resolved)
        return Range(size) if span is None else _as_range(span, resolved.min.dtype)

    def _varies(self, node: Node) -> bool:
        return bool(self._loops) and not self._loops.keys().isdisjoint(variables_in(node))

    def _span(self, part: Range) -> Interval | None:
        part = substitute(part, self._values)
        first, last = self._interval(part.min), self._interval(part.min + (part.extent - 1))
        return (first[0], last[1]) if first and last else None

    def _interval(self, expr: PrimExpr) -> Interval | None:
        if not expr.dtype.is_int:
            return None
        dim = normal_form(expr)
        if any(atom.kind == OPAQUE for atom in atoms(dim)) and self._varies(expr):
            dim = map_atoms(dim, _without_cast)
        loops = {var._atom: interval for var, interval in self._loops.items()}
        return Ranges(loops, is_usually_non_negative).hull(dim)


def _without_cast(atom: Atom, args: list[Dim]) -> Dim:
    """An index is taken to fit its dtype."""
    is_cast = isinstance(atom.source, Cast) and atom.source.value.dtype.is_int
    return args[0] if is_cast else rebuilt(atom, args)


def _spans(access: BufferLoad | BufferStore) -> Iterator[Range]:
    return map(span_of, access.indices, access.buffer.shape)


def _as_range(interval: Interval, dtype: str) -> Range:
    low, high = interval
    return Range.from_min_extent(to_expr(low, dtype), to_expr(high - low + 1, dtype))


def _union(a: Range, b: Range, size: PrimExpr) -> Range:
    starts = normal_form(a.min), normal_form(b.min)
    ends = starts[0] + normal_form(a.extent) - 1, starts[1] + normal_form(b.extent) - 1
    if starts[0] == starts[1] and ends[0] == ends[1]:
        return a
    is_ordered = isinstance(starts[0] - starts[1], int)
    # Each further clamped index would double the length of an exact union.
    if not is_ordered and any(atom.kind == POSITIVE_PART for s in starts for atom in atoms(s)):
        return Range(size)
    union = _as_range((dim_min(*starts), dim_max(*ends)), a.min.dtype)
    return union if is_ordered else Range.from_min_extent(Min(a.min, b.min), union.extent)
