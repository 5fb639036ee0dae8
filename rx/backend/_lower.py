"""From a kernel as it is written to the few statements that both executors run.

Blocks, attributes, views and threads are gone afterwards. Every loop starts at 0, and every
access names the very buffer that a parameter or an `AllocBuffer` declares.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import reduce
from typing import Any

from rx.arith import builders, normal_form, substitute, to_expr
from rx.arith.nodes import And, Call, IntImm, PrimExpr, Var
from rx.backend._nest import Access, Loop, Nest, Written, in_any_order, in_order
from rx.ir import UnsupportedError, post_order
from rx.tir import (
    AllocBuffer,
    AttrStmt,
    Bind,
    Buffer,
    BufferLoad,
    BufferStore,
    For,
    IfThenElse,
    IterVar,
    MatchBufferRegion,
    PrimFunc,
    SBlockRealize,
    SeqStmt,
    Stmt,
    conjuncts,
    is_stable,
    mentions,
    operands,
    stmt_list,
    stmt_seq,
    strides_of,
)
from rx.tir.threads import BARRIER, INVARIANT, called_by

Indices = Sequence[PrimExpr]


def lower(func: PrimFunc, reorder: bool, written: Mapping[Var, Written] | None = None) -> Stmt:
    """The body of a kernel. Without `reorder` it has no `Nest`, so its arrays may overlap."""
    nest = in_any_order if reorder else in_order
    return _Lowering(func, nest, written or {}).statement(func.body)


class _Lowering:
    def __init__(
        self,
        func: PrimFunc,
        nest: Callable[[Sequence[Loop], Stmt], Stmt],
        written: Mapping[Var, Written],
    ) -> None:
        self._nest, self._written = nest, written
        self._values: dict[Var, PrimExpr] = {}
        # By data pointer: each buffer as it is declared, and as the lowered body has it.
        self._declared = {buffer.data: (buffer, buffer) for buffer in func.buffer_map.values()}
        self._windows: dict[Var, tuple[Buffer, Indices]] = {}

    def _keeps(self, stmt: Stmt) -> bool:
        return False

    def statement(self, stmt: Stmt) -> Stmt:
        if isinstance(stmt, SeqStmt):
            return stmt_seq(*map(self.statement, stmt.seq))
        if isinstance(stmt, (For, SBlockRealize)):
            return self._loops(stmt)
        if isinstance(stmt, AttrStmt):
            return self.statement(stmt.body)
        if called_by(stmt) == BARRIER and not self._keeps(stmt):
            return SeqStmt(())
        if isinstance(stmt, Bind):
            return SeqStmt(self._bind(stmt.var, self._expr(stmt.value)))
        if isinstance(stmt, AllocBuffer):
            return SeqStmt(self._allocate(stmt.buffer))
        if isinstance(stmt, BufferStore):
            buffer, indices = self._element(stmt, [self._expr(index) for index in stmt.indices])
            return BufferStore(buffer, self._expr(stmt.value), indices, span=stmt.span)
        changes: dict[str, object] = {}
        for name in stmt._fields:
            part = getattr(stmt, name)
            if isinstance(part, (PrimExpr, Stmt)):
                changes[name] = self.statement(part) if isinstance(part, Stmt) else self._expr(part)
        return stmt._replace(**changes)

    def _expr(self, root: PrimExpr) -> PrimExpr:
        done: dict[int, Any] = {}
        for node in post_order(root, operands):
            if isinstance(node, Var):
                done[id(node)] = self._values.get(node, node)
            elif isinstance(node, BufferLoad):
                indices = [done[id(index)] for index in node.indices]
                done[id(node)] = BufferLoad(*self._element(node, indices), span=node.span)
            elif isinstance(node, Call) and node.op.name == INVARIANT:
                done[id(node)] = done[id(node.args[0])]
            elif isinstance(node, PrimExpr) and operands(node):
                fields = {name: getattr(node, name) for name in node._fields}
                done[id(node)] = node._replace(
                    **{
                        name: tuple(done[id(item)] for item in part)
                        if isinstance(part, tuple)
                        else done.get(id(part), part)
                        for name, part in fields.items()
                    }
                )
            else:
                done[id(node)] = node
        return done[id(root)]  # type: ignore[no-any-return]

    def _bind(self, var: Var, value: PrimExpr) -> list[Stmt]:
        """Give a variable its value: in place where that is safe, since analysis then sees it."""
        if is_stable(value):
            self._values[var] = builders.cast(var.dtype, value)
            return []
        self._values.pop(var, None)
        return [Bind(var, value)]

    def _allocate(self, buffer: Buffer) -> list[Stmt]:
        known = self._declared.get(buffer.data)
        if known is not None and known[0] is not buffer:
            return []  # A view of memory that exists.
        dense = buffer._replace(shape=tuple(map(self._expr, buffer.shape)), strides=())
        self._declared[buffer.data] = buffer, dense
        return [AllocBuffer(dense, buffer.span)]

    def _open_window(self, match: MatchBufferRegion) -> list[Stmt]:
        region, bindings = match.source.region, []
        self._windows[match.buffer.data] = match.source.buffer, [part.min for part in region]
        for extent, part in zip(match.buffer.shape[::-1], region[::-1], strict=False):
            if isinstance(extent, Var) and not mentions(extent, part.extent):
                bindings += self._bind(extent, self._expr(part.extent))
        return bindings

    def _element(self, access: Access, indices: Indices) -> tuple[Buffer, Indices]:
        """The declared buffer and the indices into it, for an access that may be to a view."""
        buffer = access.buffer
        while buffer.data in self._windows:
            buffer, origin = self._windows[buffer.data]
            padded = [*[0] * (len(origin) - len(indices)), *indices]
            indices = [self._expr(low) + index for low, index in zip(origin, padded, strict=True)]
        declared, lowered = self._declared.get(buffer.data, (None, buffer))
        if declared is buffer:
            return lowered, indices
        if declared is None or declared.dtype != buffer.dtype:
            raise UnsupportedError(
                f"`{buffer.name}` is no parameter, no temporary, and no view of one of its dtype",
                span=access.span,
            )
        start = 0 if buffer.elem_offset is None else buffer.elem_offset
        offset = self._expr(builders.cast("int64", start))
        for index, stride in zip(indices, strides_of(buffer), strict=True):
            offset += index * self._expr(to_expr(stride))
        inner = []
        for extent in lowered.shape[:0:-1]:
            inner.append(offset % extent)
            offset //= extent
        return lowered, [offset, *inner[::-1]][: len(lowered.shape)]

    def _loops(self, stmt: Stmt) -> Stmt:
        """Directly nested loops, with the block that they may end in."""
        loops: list[Loop] = []
        while isinstance(stmt, For) and not self._keeps(stmt):
            var, start, extent = stmt.loop_var, self._expr(stmt.min), self._expr(stmt.extent)
            if not is_stable(start):
                first = Var(f"{var.name}_start", var.dtype)
                rest = self._loops(stmt._replace(min=first))
                return self._nest(loops, stmt_seq(Bind(first, start), rest))
            if isinstance(extent, IntImm) and extent.value == 1:
                self._values[var] = start
            else:
                counter = Var(var.name, var.dtype)
                self._values[var] = counter + start
                loops.append(Loop(counter, extent, stmt.kind, self._written.get(var)))
            stmt = stmt.body
        if isinstance(stmt, SBlockRealize):
            return self._block(loops, stmt)
        return self._nest(loops, self.statement(stmt))

    def _block(self, loops: list[Loop], realize: SBlockRealize) -> Stmt:
        block = realize.block
        guards = conjuncts(self._expr(realize.predicate))
        prelude: list[Stmt] = []
        for axis, value in zip(block.iter_vars, realize.iter_values, strict=True):
            prelude += self._bind(axis.var, self._expr(value))
        for buffer in block.alloc_buffers:
            prelude += self._allocate(buffer)
        for match in block.match_buffers:
            prelude += self._open_window(match)
        body = self.statement(block.body)
        if block.init is not None:
            init = self.statement(block.init)
            # How far each reduction axis is from its start.
            progress = [
                self._expr(axis.var - axis.dom.min)
                for axis in block.iter_vars
                if axis.iter_type == IterVar.CommReduce
            ]
            hoisted = None if prelude else self._start_first(loops, guards, progress, init, body)
            if hoisted is not None:
                return hoisted
            body = stmt_seq(_guarded([builders.equal(step, 0) for step in progress], init), body)
        return self._nest(loops, _guarded(guards, stmt_seq(*prelude, body)))

    def _start_first(
        self, loops: list[Loop], guards: Indices, progress: Indices, init: Stmt, body: Stmt
    ) -> Stmt | None:
        """A reduction with `init` ahead of its loops, where it also runs if they are empty."""
        reduced = [loop for loop in loops if mentions(loop.var, *progress)]
        counters = {loop.var: 0 for loop in reduced}
        spatial = [loop for loop in loops if loop.var not in counters]
        outside = [init, *(loop.extent for loop in spatial)]
        if any(normal_form(substitute(step, counters)) != 0 for step in progress) or any(
            mentions(var, *outside) for var in counters
        ):
            return None
        shared = [guard for guard in guards if not any(mentions(v, guard) for v in counters)]
        update = self._nest(reduced, _guarded(guards, body))
        result = self._nest(spatial, stmt_seq(_guarded(shared, init), update))
        is_interchanged = any(loop.var in counters for loop in loops[: len(spatial)])
        is_free = all(
            isinstance(part, Nest) and len(part.spatial) >= len(spatial)
            for part in stmt_list(result)
        )
        return result if is_free or not is_interchanged else None


def _guarded(conditions: Sequence[PrimExpr], stmt: Stmt) -> Stmt:
    open_ones = [c for c in conditions if not (isinstance(c, IntImm) and c.value)]
    return IfThenElse(reduce(And, open_ones), stmt) if open_ones else stmt
