"""Virtual threads, as loops in each real thread."""

from __future__ import annotations

from typing import Any

from rx.arith import substitute
from rx.arith.nodes import Var
from rx.ir import UnsupportedError, rewrite
from rx.tir._buffer import Buffer
from rx.tir._edit import flattened, map_inside
from rx.tir._function import PrimFunc
from rx.tir._inspect import substatements
from rx.tir._stmt import (
    AllocBuffer,
    Bind,
    BufferStore,
    For,
    ForKind,
    SeqStmt,
    Stmt,
    statements_in,
    stmt_seq,
)
from rx.tir.analysis._accesses import Kernel
from rx.tir.analysis._dependence import conflicts, owns
from rx.tir.analysis._paths import is_within, parts_of
from rx.tir.analysis._varying import Varying
from rx.tir.threads import TURNS, has_barrier, is_virtual, tag_of
from rx.tir.transform._scopes import replaced_buffer, with_own_counters
from rx.tir.transform._staging import leaves_barriers_to_lowering


def lower_virtual_threads(func: PrimFunc) -> PrimFunc:
    """Run the virtual threads of unified launches in turn, and what they have in common once."""
    while loop := next(filter(is_virtual, statements_in(func.body)), None):
        assert isinstance(loop, For)
        func = func.with_body(_Interleaving(Kernel(func), loop).body())
    return func


class _Interleaving:
    def __init__(self, kernel: Kernel, loop: For) -> None:
        self._kernel, self._loop = kernel, loop
        self._private = [
            buffer
            for buffer in kernel.declarations
            if buffer.storage_scope == "local"
            if all(is_within(a.place.path, loop) for a in kernel.uses(buffer))
        ]
        self._varying = Varying(loop.body, [loop.loop_var], self._private)
        self._cells: dict[Var, Any] = {}  # For the variables that have a value in each.
        contended = self._contended()
        self._notes = {TURNS: [tag_of(loop), *contended]} if contended else {}

    def _contended(self) -> list[str]:
        """The buffers in which virtual threads may meet. In a schedule's caches they take turns."""
        kernel, depth = self._kernel, len(self._kernel.place(self._loop).loops)
        is_scheduled = leaves_barriers_to_lowering(kernel.func)
        return [
            buffer.name
            for buffer, accesses in conflicts(kernel, self._loop, depth).items()
            if buffer not in (kernel.declarations if is_scheduled else self._private)
            if not owns(accesses, depth, depth)
        ]

    def body(self) -> Stmt:
        """The body of the whole kernel."""
        loop, body = self._loop, self._kernel.func.body
        if not has_barrier(loop) and not self._may_interleave():
            return _replaced(body, loop, self._in_turn(ForKind.SERIAL, loop.body))
        body = _replaced(body, loop, substitute(self._statement(loop.body), self._cells))
        for buffer in self._private:
            if buffer.data in self._varying.variables:
                copies = buffer._replace(shape=(loop.extent, *buffer.shape))
                body = replaced_buffer(body, buffer, copies, [loop])
        return with_own_counters(body, [loop])

    def _may_interleave(self) -> bool:
        """Whether the steps of different virtual threads may mix, since they keep apart."""
        kernel, place = self._kernel, self._kernel.place(self._loop)
        first = next(kernel.place(stmt) for stmt in place.path if tag_of(stmt))
        writes = [access for access in kernel.within(self._loop) if access.is_write]
        for buffer in dict.fromkeys(w.buffer for w in writes if w.buffer not in self._private):
            own = [write for write in writes if write.buffer is buffer]
            varies = any(
                stmt in self._varying for w in own for stmt in w.place.path[len(place.path) :]
            )
            is_common = buffer.storage_scope == "shared" and not varies
            fixed = len(first.loops if buffer.storage_scope == "shared" else place.loops)
            if not is_common and not owns(own, len(place.loops), fixed):
                return False
        return True

    def _statement(self, stmt: Stmt) -> Stmt:
        if isinstance(stmt, SeqStmt):
            return stmt_seq(*map(self._statement, stmt.seq))
        leaves = [part for part in statements_in(stmt) if not parts_of(part)]
        steps = [part for part in leaves if not isinstance(part, (SeqStmt, AllocBuffer))]
        if stmt in self._varying or (steps and all(map(self._is_done_by_each, steps))):
            return self._for_each(stmt)
        return map_inside(stmt, self._statement)

    def _is_done_by_each(self, step: Stmt) -> bool:
        is_seen = isinstance(step, BufferStore) and step.buffer.storage_scope == "global"
        return is_seen or step in self._varying

    def _for_each(self, stmt: Stmt) -> Stmt:
        loop = self._loop
        if isinstance(stmt, Bind):
            cells = Buffer([loop.extent], stmt.var.dtype, stmt.var.name, scope="local")
            store = BufferStore(
                cells, substitute(stmt.value, self._cells), [loop.loop_var], span=stmt.span
            )
            self._cells[stmt.var] = cells[loop.loop_var]
            return stmt_seq(AllocBuffer(cells), self._for_each(store))
        if has_barrier(stmt):
            raise UnsupportedError(
                f"whether a barrier is reached here depends on {tag_of(loop)}", span=stmt.span
            )
        return self._in_turn(ForKind.UNROLLED, stmt)

    def _in_turn(self, kind: ForKind, body: Stmt) -> For:
        loop = self._loop
        return For(loop.loop_var, 0, loop.extent, kind, body, None, self._notes, span=loop.span)


def _replaced(body: Stmt, loop: For, replacement: Stmt) -> Stmt:
    def change(old: Any, new: Any) -> Any:
        return replacement if old is loop else flattened(new)

    return rewrite(body, change, substatements)  # type: ignore[no-any-return]
