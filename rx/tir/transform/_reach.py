"""A schedule's cache stays in global memory until its values need not leave a thread or a block."""

from __future__ import annotations

from collections.abc import Sequence

from rx.arith import Atom, atoms, is_unknown, normal_form
from rx.tir._buffer import Buffer
from rx.tir._function import PrimFunc
from rx.tir._stmt import For, SBlockRealize
from rx.tir.analysis._accesses import Access, Kernel
from rx.tir.analysis._dependence import have_one_owner
from rx.tir.threads import tag_of, thread_of
from rx.tir.transform._scopes import replaced_buffer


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
