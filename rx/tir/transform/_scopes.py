"""Which temporaries belong to a thread, which to a block, and which to the host."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from rx.arith import variables_in
from rx.arith.nodes import FloatImm, IntImm
from rx.ir import UnsupportedError, rewrite
from rx.tir._buffer import Buffer
from rx.tir._edit import defined_in, flattened, map_inside, renewed
from rx.tir._function import PrimFunc
from rx.tir._inspect import LoadOrStore, is_stable, mentions, substatements, walk
from rx.tir._stmt import AllocBuffer, BufferStore, For, SeqStmt, Stmt, stmt_seq
from rx.tir.analysis._accesses import Kernel
from rx.tir.analysis._paths import is_within
from rx.tir.threads import is_virtual, tag_of, thread_of
from rx.tir.transform._launches import with_launches
from rx.tir.transform._staging import staged_buffers


def place_buffers(func: PrimFunc) -> PrimFunc:
    """Declare each temporary of a block or a thread in its launch, as "shared" or "local".

    One that the host uses too stays outside. A global one gets a scope if a launch declares it.
    """
    kernel, staged = Kernel(func), staged_buffers(func)
    scoped: dict[Buffer, tuple[Buffer, list[For]]] = {}
    moved: set[Buffer] = set()  # To the top of each launch that uses them.
    for buffer, declared in kernel.declarations.items():
        accesses = kernel.uses(buffer)
        if not all(any(map(tag_of, access.place.path)) for access in accesses):
            continue
        is_inside = any(map(tag_of, declared.path))
        if not buffer.storage_scope.startswith("global"):
            is_shared = buffer.storage_scope.startswith(("shared", "warp"))
            scoped[buffer] = _in_scope(buffer, "shared" if is_shared else "local"), []
        elif is_inside:
            scoped[buffer] = _of_iteration(kernel, buffer, buffer.name in staged)
        elif _is_table(kernel, buffer):
            scoped[buffer] = _in_scope(buffer, "local"), []
        else:
            continue
        if not is_inside or scoped[buffer][0].storage_scope == "shared":
            moved.add(buffer)

    def without_declarations(old: Any, new: Any) -> Any:
        if isinstance(old, AllocBuffer) and old.buffer in moved:
            return SeqStmt(())
        return new if new is old else flattened(new)

    def placed(launch: For) -> Stmt:
        used = set(map(id, walk(launch)))
        own = [buffer for buffer in scoped if id(buffer) in used or id(buffer.data) in used]
        tops = [AllocBuffer(buffer, buffer.span) for buffer in own if buffer in moved]
        result: Stmt = launch._replace(body=stmt_seq(*tops, launch.body))
        for buffer in own:
            new, copies = scoped[buffer]
            if buffer in moved:
                _check_size_is_known(new, launch)
            result = replaced_buffer(result, buffer, _in_scope(new, new.storage_scope), copies)
        return result

    body = rewrite(func.body, without_declarations, substatements)
    return with_launches(func.with_body(body), placed)


def replaced_buffer(stmt: Stmt, old: Buffer, new: Buffer, copies: Sequence[For]) -> Stmt:
    """A statement that uses another buffer, which has a leading axis for each loop of `copies`."""
    if copies and mentions(old.data, stmt):
        raise UnsupportedError(
            f"each {tag_of(copies[0])} needs its own `{old.name}`, which is passed to a function",
            span=old.span,
        )

    def change(before: Any, after: Any) -> Any:
        if isinstance(before, LoadOrStore) and before.buffer is old:
            leading = (loop.loop_var for loop in copies)
            return after._replace(buffer=new, indices=(*leading, *after.indices))
        return new if before is old else new.data if before is old.data else after

    return rewrite(stmt, change)  # type: ignore[no-any-return]


def with_own_counters(stmt: Stmt, nest: Sequence[For]) -> Stmt:
    """A statement that holds copies of a nest of loops, with new variables for each copy."""
    if isinstance(stmt, For) and nest and stmt.loop_var is nest[0].loop_var:
        return renewed(stmt, (loop.loop_var for loop in nest))
    return map_inside(stmt, lambda part: with_own_counters(part, nest))


def _in_scope(buffer: Buffer, scope: str, copies: Sequence[For] = ()) -> Buffer:
    shape = [*(loop.extent for loop in copies), *buffer.shape]
    return Buffer(shape, buffer.dtype, buffer.name, scope=scope, span=buffer.span)


def _of_iteration(kernel: Kernel, buffer: Buffer, is_staged: bool) -> tuple[Buffer, list[For]]:
    """A buffer for each step of the loops around its declaration, and those that index its copies.

    Threads fill it together in inner loops of other tags, or in blocks under any inner ones.
    """
    home = kernel.declarations[buffer].path[:-1]
    together = {thread_of(s) for w in kernel.writes(buffer) for s in w.place.path[len(home) :]}
    together -= {""} if is_staged else {"", *map(thread_of, home)}
    if not together:
        return _in_scope(buffer, "local"), []
    innermost = {thread_of(loop): loop for loop in home if thread_of(loop) not in together}
    copies = [x for x in filter(tag_of, home) if is_virtual(x) or innermost.get(tag_of(x)) is x]
    return _in_scope(buffer, "shared", copies), copies


def _is_table(kernel: Kernel, buffer: Buffer) -> bool:
    """Whether each thread that reads a buffer has just filled it with the same constants."""
    writes, reads = kernel.writes(buffer), kernel.reads(buffer)
    return bool(writes and reads) and all(
        isinstance(write.node, BufferStore)
        and isinstance(write.node.value, (IntImm, FloatImm))
        and all(isinstance(index, int) for index in write.indices)
        and all(
            write.order < r.order and is_within(r.place.path, write.place.path[-2]) for r in reads
        )
        and isinstance(write.place.path[-2], SeqStmt)
        for write in writes
    )


def _check_size_is_known(buffer: Buffer, launch: For) -> None:
    needed = {var for extent in buffer.shape for var in variables_in(extent)}
    if not is_stable(*buffer.shape) or not needed.isdisjoint(defined_in(launch)):
        raise UnsupportedError(
            f"the size of `{buffer.name}` must be known before the threads start", span=buffer.span
        )
