"""Which temporaries belong to a thread, which to a block, and which to the host."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from rx.arith import Atom, atoms, is_unknown, normal_form, variables_in
from rx.ir import UnsupportedError, rewrite, suggest
from rx.tir._buffer import SCOPES, Buffer, IterVar
from rx.tir._edit import defined_in, flattened, map_inside, renewed
from rx.tir._function import PrimFunc
from rx.tir._inspect import LoadOrStore, is_stable, mentions, substatements, walk
from rx.tir._stmt import (
    DIRECTIONS,
    AllocBuffer,
    For,
    SBlock,
    SBlockRealize,
    SeqStmt,
    Stmt,
    While,
    check_tag,
    statements_in,
    stmt_seq,
)
from rx.tir.analysis._accesses import Access, Kernel
from rx.tir.analysis._dependence import have_one_owner, is_private, owns
from rx.tir.analysis._paths import is_within, shared_length
from rx.tir.analysis._regions import with_inferred_regions
from rx.tir.threads import is_virtual, tag_of, thread_of
from rx.tir.transform._launches import has_threads, with_launches
from rx.tir.transform._staging import staged_buffers


def check_names(func: PrimFunc) -> PrimFunc:
    """Refuse an unknown thread, and a scope that does not say which threads share a temporary."""
    for stmt in statements_in(func.body) if has_threads(func) else ():
        if tag := tag_of(stmt):
            check_tag(tag, stmt.span)
        declared = stmt.alloc_buffers if isinstance(stmt, SBlock) else ()
        for buffer in [stmt.buffer] if isinstance(stmt, AllocBuffer) else declared:
            if not (scope := buffer.storage_scope).startswith(SCOPES):
                raise UnsupportedError(
                    f"`{buffer.name}` is in {scope!r}, which is no scope",
                    suggest(scope.lower(), SCOPES) or 'use "shared", "local" or "global"',
                    buffer.span,
                )
    return func


def widen_scopes(func: PrimFunc) -> PrimFunc:
    """Make global each cache of the host whose scope does not reach from its writer to its reader.

    A schedule chooses scopes and threads in any order, and must compute the same after each step.
    """
    root = func.body
    buffers = root.block.alloc_buffers if isinstance(root, SBlockRealize) else ()
    if not (caches := [b for b in buffers if not b.storage_scope.startswith("global")]):
        return func
    kernel = Kernel(func)
    for cache in caches:
        writes, reads = kernel.writes(cache), kernel.reads(cache)
        is_staged = all(a.block.block.iter_vars and _launch(a) for a in (*writes, *reads))
        # One that is read before any write is a fault, which `rx.run` reports.
        is_filled = all(any(write.order < read.order for write in writes) for read in reads)
        if is_staged and is_filled and not _reaches(writes, reads):
            wide = Buffer(cache.shape, cache.dtype, cache.name, span=cache.span)
            root = replaced_buffer(root, cache, wide, ())
    return func.with_body(root)


def _launch(access: Access) -> For | None:
    return next(filter(tag_of, access.place.path), None)


def _reaches(writes: Sequence[Access], reads: Sequence[Access]) -> bool:
    for write in writes:
        host = write.place.path[: write.place.path.index(_launch(write))]
        if any(s.loop_var._atom in write.place.reducing for s in host if isinstance(s, For)):
            return False
    for read in reads:
        own = [write for write in writes if _launch(write) is _launch(read)]
        if not any(write.order < read.order for write in own):
            return False
        if not all(_is_same_holder(write, read) for write in own):
            return False
    return True


def _is_same_holder(write: Access, read: Access) -> bool:
    """Whether the thread, or for shared memory the block, that reads an element wrote it."""
    mine, theirs = _holders(write), _holders(read)
    return not _leaves_out(write, read) and all(
        counter is theirs.get(tag)
        or not any(is_unknown(index) or counter in atoms(index) for index in write.indices)
        or (tag in theirs and have_one_owner(write, counter, read, theirs[tag]))
        for tag, counter in mine.items()
    )


def _leaves_out(write: Access, read: Access) -> bool:
    """Whether threads read a local buffer that are idle in the shorter loop that writes it."""
    if write.buffer.storage_scope.startswith(("shared", "warp")):
        return False
    mine, theirs = (
        {thread_of(s): normal_form(s.extent) for s in access.place.path if thread_of(s)}
        for access in (write, read)
    )
    gaps = (extent - theirs[tag] for tag, extent in mine.items() if tag in theirs)
    return any(not isinstance(gap, int) or gap < 0 for gap in gaps)


def _holders(access: Access) -> dict[str, Atom]:
    """The counters, by tag, that tell whose copy of the buffer is meant."""
    prefix = "blockIdx" if access.buffer.storage_scope.startswith(("shared", "warp")) else ""
    loops = (s for s in access.place.path if tag_of(s) and tag_of(s).startswith(prefix))
    return {tag_of(loop): loop.loop_var._atom for loop in loops if normal_form(loop.extent) != 1}


def separate_recomputed(func: PrimFunc) -> PrimFunc:
    """Declare a recomputed temporary in the loop whose iterations would overwrite its values.

    After `compute_at`, several blocks or threads may compute the same elements. Run one after
    another they may share the buffer. Run at once, each needs its own.
    """
    if not has_threads(func):
        return func
    kernel = Kernel(func)
    homes = {buffer: home for buffer in kernel.declarations if (home := _home(kernel, buffer))}
    # It has no scope, so that the next steps give it the one that it needs.
    own = {old: Buffer(old.shape, old.dtype, old.name, span=old.span) for old in homes}

    def change(old: Any, new: Any) -> Any:
        if isinstance(old, Buffer):
            return own.get(old, old)
        if isinstance(old, AllocBuffer) and old.buffer in own:
            return SeqStmt(())
        if isinstance(old, SBlock) and new is not old:
            kept = tuple(buffer for buffer in old.alloc_buffers if buffer not in own)
            block = new._replace(alloc_buffers=kept)
            return with_inferred_regions(block) if old.reads or old.writes else block
        if here := [AllocBuffer(own[buffer]) for buffer, home in homes.items() if home is old]:
            return new._replace(body=stmt_seq(*here, new.body))
        return new if new is old else flattened(new)

    return func.with_body(rewrite(func.body, change)) if homes else func


def _home(kernel: Kernel, buffer: Buffer) -> For | None:
    writes, scope = kernel.writes(buffer), buffer.storage_scope
    accesses = kernel.uses(buffer)
    if not writes or not all(a.is_direct and a.block and a.block.block.iter_vars for a in accesses):
        return None
    accumulates = any(_axes(write, IterVar.CommReduce) for write in writes)
    # Threads that only store the same values do no harm, and a scope says who has a copy.
    if not scope.startswith("global") and not (scope.startswith("shared") and accumulates):
        return None
    path = writes[0].place.path[: shared_length(*(access.place.path for access in accesses))]
    for position in range(len(path) - 1, len(kernel.declarations[buffer].path) - 1, -1):
        loop = path[position]
        if not _overlap_along(kernel, loop, position, writes):
            continue
        if not thread_of(loop):
            # Blocks can tell each other nothing, so only a loop of the host calls for a proof.
            is_once = all(
                tag_of(stmt) or not isinstance(stmt, (For, While)) for stmt in path[:position]
            )
            is_apart = (is_once and all(map(_is_by_element, writes))) or is_private(
                kernel, buffer, loop
            )
            return loop if is_apart and scope.startswith("global") else None
        if is_private(kernel, buffer, loop):
            return loop  # type: ignore[no-any-return]
        if accumulates and all(map(_is_by_element, writes)):
            raise UnsupportedError(
                f"several of {tag_of(loop)} may accumulate in the same elements of `{buffer.name}`",
                'give it the scope "local", or compute it outside that loop',
                writes[-1].node.span,
            )
    return None


def _overlap_along(kernel: Kernel, loop: Any, position: int, writes: list[Access]) -> bool:
    """Whether the iterations of a loop may write one element, other than by working together."""
    if tag_of(loop) not in DIRECTIONS:
        return False
    below = (stmt for write in writes for stmt in write.place.path[position + 1 :])
    reduced = (var for write in writes for var in _axes(write, IterVar.CommReduce))
    depth = len(kernel.place(loop).loops)
    return not (
        tag_of(loop) in map(tag_of, below)
        or any(loop.loop_var._atom in atoms(kernel.dimension(var)) for var in reduced)
        or owns(writes, depth, depth)
    )


def _axes(write: Access, kind: int) -> list[Any]:
    return [axis.var for axis in write.block.block.iter_vars if axis.iter_type == kind]


def _is_by_element(write: Access) -> bool:
    """Whether the element tells the spatial axes, so that whoever computes it does the same."""
    return all(mentions(var, *write.node.indices) for var in _axes(write, IterVar.DataPar))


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
        write.is_constant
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
