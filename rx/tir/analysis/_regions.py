"""The regions that a block reads and writes, for blocks that leave them out."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Iterable, Mapping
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
from rx.arith.nodes import GE, GT, LE, LT, Call, Cast, IntImm, Let, Min, PrimExpr, Range, Var
from rx.ir import HANDLE, ArgumentError, Node, children
from rx.tir._buffer import Buffer, BufferLoad, BufferRegion, span_of
from rx.tir._inspect import conjuncts
from rx.tir._stmt import (
    AllocBuffer,
    BufferStore,
    DeclBuffer,
    For,
    MatchBufferRegion,
    SBlock,
    SBlockRealize,
    Stmt,
    is_launch,
    loop_of_launch,
)
from rx.tir.analysis._hull import Interval, Ranges, is_usually_non_negative
from rx.tir.analysis._paths import Walk
from rx.tir.pointers import ACCESS, REGION, access_of

Boxes: TypeAlias = dict[Buffer, list[Range]]
Loops: TypeAlias = dict[Atom, Interval | None]  # The values of the variables of those around.

_BOTH = Buffer.READ | Buffer.WRITE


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
    accesses = _Boxes(local_buffers, match_buffers, arrays or {})
    for part in (body,) if init is None else (init, body):
        accesses._visit(part, {})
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


class _Boxes(Walk[Loops]):
    """Unlike `Kernel`, it keeps the spelling of indices, and believes what inner blocks declare."""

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
        self._values: dict[Var, PrimExpr] = {}
        # What the block's declaration cannot name. A buffer is among them by its `data`.
        self._hidden = {buffer.data for buffer in (*self._local, *self._views)}

    def _enter(self, stmt: Stmt, loops: Loops) -> Loops:
        if isinstance(stmt, AllocBuffer):
            self._local.add(stmt.buffer)
            self._hidden.add(stmt.buffer.data)
            if isinstance(stmt, DeclBuffer):
                self._point_into(stmt.buffer.data, _BOTH, loops)
        return self._in_loop(loop_of_launch(stmt), loops) if is_launch(stmt) else loops

    def _in_loop(self, loop: For, loops: Loops) -> Loops:
        steps = substitute(Range.from_min_extent(loop.min, loop.extent), self._values)
        return loops | {loop.loop_var._atom: _span(steps, loops)}

    def _assuming(self, condition: PrimExpr, holds: bool, loops: Loops) -> Loops:
        """Narrow the loops whose variables the condition compares with a bound."""
        loops = dict(loops)
        for test in reversed(conjuncts(condition)) if holds else ():
            if isinstance(test, (LT, LE, GT, GE)):
                low, high = (test.a, test.b) if isinstance(test, (LT, LE)) else (test.b, test.a)
                gap = int(isinstance(test, (LT, GT)))
                below, above = _interval(low, loops), _interval(high, loops)
                if below and above and isinstance(low, Var) and low._atom in loops:
                    loops[low._atom] = below[0], dim_min(below[1], above[1] - gap)
                if below and above and isinstance(high, Var) and high._atom in loops:
                    loops[high._atom] = dim_max(above[0], below[0] + gap), above[1]
        return loops

    def _bind(self, var: Var, value: PrimExpr) -> None:
        self._values[var] = substitute(value, self._values)

    def _visit_block(self, realize: SBlockRealize, loops: Loops) -> None:
        block = realize.block
        for axis, value in zip(block.iter_vars, realize.iter_values, strict=True):
            self._bind(axis.var, value)
        for boxes, regions in ((self.reads, block.reads), (self.writes, block.writes)):
            for region in regions:
                self._record(boxes, region.buffer, region.region, loops)

    def _compute(self, root: Node, loops: Loops) -> None:
        pending = [root]
        while pending:
            node = pending.pop()
            if isinstance(node, (BufferLoad, BufferStore)):
                boxes = self.reads if isinstance(node, BufferLoad) else self.writes
                self._record(
                    boxes, node.buffer, map(span_of, node.indices, node.buffer.shape), loops
                )
                pending += reversed(node.indices)
                pending += () if isinstance(node, BufferLoad) else (node.value,)
                pending += () if node.predicate is None else (node.predicate,)
            elif isinstance(node, (Var, IntImm)):
                if node.dtype is HANDLE:
                    self._point_into(node, _BOTH, loops)
            elif isinstance(node, Call) and node.op.name == ACCESS:
                self._point_into(node.args[1], access_of(node), loops)
                pending += reversed(node.args[1 + isinstance(node.args[1], Var) :])
            elif isinstance(node, Call) and node.op.name == REGION:
                first: Any = node.args[0]
                spans = list(map(Range.from_min_extent, first.indices, node.args[1:]))
                self._record(self.writes, first.buffer, spans, loops)
                self._record(self.reads, first.buffer, spans, loops)
            elif isinstance(node, Call) and node.op.name == "tirx.if_then_else":
                condition, taken, other = node.args
                self._compute(condition, loops)
                self._compute(taken, self._assuming(condition, True, loops))
                pending.append(other)
            else:
                if isinstance(node, Let):
                    self._hidden.add(node.var)
                pending += reversed(children(node))

    def _point_into(self, data: PrimExpr, access: int, loops: Loops) -> None:
        if buffer := self._arrays.get(data):  # type: ignore[call-overload]
            for boxes, bit in ((self.reads, Buffer.READ), (self.writes, Buffer.WRITE)):
                if access & bit:
                    self._record(boxes, buffer, map(Range, buffer.shape), loops)

    def _record(self, boxes: Boxes, buffer: Buffer, region: Iterable[Range], loops: Loops) -> None:
        if buffer in self._local:
            return
        if buffer in self._views:
            source, inner = self._views[buffer], list(region)
            dropped = len(source.region) - len(inner)
            moved = [
                Range.from_min_extent(outer.min + part.min, part.extent)
                for outer, part in zip(source.region[dropped:], inner, strict=True)
            ]
            self._record(boxes, source.buffer, [*source.region[:dropped], *moved], loops)
            return
        parts = zip(region, buffer.shape, strict=True)
        try:
            box = [self._relaxed(part, size, loops) for part, size in parts]
            if buffer in boxes:
                box = list(map(_union, boxes[buffer], box, buffer.shape))
        except ArgumentError:  # The ends of a hash, say, do not fit its dtype.
            box = list(map(Range, buffer.shape))
        boxes[buffer] = box

    def _relaxed(self, part: Range, size: PrimExpr, loops: Loops) -> Range:
        """The range that covers `part` in every iteration of the loops."""
        part = substitute(part, self._values)
        if _varies(part, loops):
            span = _span(part, loops)
            part = Range(size) if span is None else _as_range(span, part.min.dtype)
        return (
            Range(size) if self._hidden and self._hidden.intersection(variables_in(part)) else part
        )


def _varies(node: Node, loops: Loops) -> bool:
    return bool(loops) and any(var._atom in loops for var in variables_in(node))


def _span(part: Range, loops: Loops) -> Interval | None:
    first, last = _interval(part.min, loops), _interval(part.min + (part.extent - 1), loops)
    return (first[0], last[1]) if first and last else None


def _interval(expr: PrimExpr, loops: Loops) -> Interval | None:
    if not expr.dtype.is_int:
        return None
    dim = normal_form(expr)
    if any(atom.kind == OPAQUE for atom in atoms(dim)) and _varies(expr, loops):
        dim = map_atoms(dim, _without_cast)
    return Ranges(loops, is_usually_non_negative).hull(dim)


def _without_cast(atom: Atom, args: list[Dim]) -> Dim:
    """An index is taken to fit its dtype."""
    is_cast = isinstance(atom.source, Cast) and atom.source.value.dtype.is_int
    return args[0] if is_cast else rebuilt(atom, args)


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
