"""Reading or writing a buffer through a copy of it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from rx.arith import substitute
from rx.arith.nodes import Range
from rx.ir import rewrite
from rx.tir._buffer import Buffer, BufferLoad, IterVar
from rx.tir._regions import infer_regions
from rx.tir._stmt import (
    BufferStore,
    SBlock,
    SBlockRealize,
    SeqStmt,
    Stmt,
    stmt_list,
    stmt_seq,
)
from rx.tir.analysis._accesses import Access, Kernel, positions_in
from rx.tir.analysis._dependence import covers, initialises
from rx.tir.analysis._paths import Path, is_within, shared_length
from rx.tir.schedule._base import ScheduleBase, chosen_buffer
from rx.tir.schedule._footprint import Footprint
from rx.tir.schedule._handles import (
    Block,
    SBlockRV,
    block_handle,
)
from rx.tir.schedule._registry import step
from rx.tir.schedule._stages import where
from rx.tir.schedule._tree import (
    ScheduleError,
    name_of,
    replaced,
    with_regions,
)


class CacheSteps(ScheduleBase):
    @step("CacheRead", "block consumer_blocks")
    def cache_read(
        self,
        block: Block,
        read_buffer_index: int | str | Buffer,
        storage_scope: str,
        consumer_blocks: Sequence[Block] | None = None,
    ) -> SBlockRV:
        """Read one of a block's inputs from a new copy, and give the block that makes the copy."""
        return self._cached("reads", block, read_buffer_index, storage_scope, consumer_blocks)

    @step("CacheWrite", "block consumer_blocks")
    def cache_write(
        self,
        block: Block,
        write_buffer_index: int | str | Buffer,
        storage_scope: str,
        consumer_blocks: Sequence[Block] | None = None,
    ) -> SBlockRV:
        """Write one of a block's outputs to a new buffer, and give the block that copies back."""
        return self._cached("writes", block, write_buffer_index, storage_scope, consumer_blocks)

    def _cached(
        self, side: str, block: Block, which: Any, scope: str, consumers: Sequence[Block] | None
    ) -> SBlockRV:
        name, realize = self._block(block)
        buffer = chosen_buffer(getattr(realize.block, side), which, f"{name_of(realize)} {side}")
        position = [region.buffer for region in getattr(realize.block, side)].index(buffer)
        self._record(**{f"{side[:-1]}_buffer_index": position}, consumer_blocks=consumers or [])
        users = [self._block(consumer)[1] for consumer in consumers or ()]
        make = cache_read if side == "reads" else cache_write
        body, copier = make(self._kernel(name), realize, buffer, scope, users)
        self._commit(name, body)
        return block_handle(name, copier)


def cache_read(
    kernel: Kernel,
    realize: SBlockRealize,
    buffer: Buffer,
    scope: str,
    consumers: Sequence[SBlockRealize] | None,
) -> tuple[Stmt, SBlock]:
    """The new body, and the block that copies. By default every reader reads the copy."""
    writes = _direct(kernel, buffer, kernel.writes(buffer))
    writers = {write.block for write in writes}
    reads = _direct(kernel, buffer, kernel.reads(buffer))
    if realize in writers:
        raise ScheduleError(f"{name_of(realize)} also writes `{buffer.name}`", "use `cache_write`")
    reads = [r for r in reads if (r.block in consumers if consumers else r.block not in writers)]
    if not reads:
        raise ScheduleError(f"none of the consumers reads `{buffer.name}`")
    site = _site(kernel, realize, [*writes, *reads] if writes else [])
    positions = positions_in(site[-1], reads)
    first = positions[0] if writes else 0
    if any(first <= position <= positions[-1] for position in positions_in(site[-1], writes)):
        raise ScheduleError(
            f"`{buffer.name}` is written between its reads, so a copy would be stale"
        )
    cache, copy = _copy(buffer, scope, is_read=True)
    nest = _footprint(kernel, site, copy, follows=bool(kernel.place(site[-1]).loops)).around(reads)
    return _rewired(site, reads, cache, first, nest), copy


def cache_write(
    kernel: Kernel,
    realize: SBlockRealize,
    buffer: Buffer,
    scope: str,
    consumers: Sequence[SBlockRealize] | None,
) -> tuple[Stmt, SBlock]:
    """The new body, and the block that copies. Only the `consumers` read the cache."""
    writes, reads = (
        _direct(kernel, buffer, a) for a in (kernel.writes(buffer), kernel.reads(buffer))
    )
    first, name = writes[0], name_of(realize)
    for write in writes:
        if not is_within(write.place.path, realize):
            raise ScheduleError(
                f"both {name} and {where(write)} write `{buffer.name}`",
                "call `cache_write` before `decompose_reduction`",
            )
        if write.indices != first.indices and not initialises(kernel, realize, first, write):
            raise ScheduleError(f"{name} writes `{buffer.name}` at more than one index")
    sums = [read for read in reads if initialises(kernel, realize, first, read)]
    reads = [read for read in reads if read not in sums]
    for read in reads:
        if read.order < writes[-1].order or is_within(read.place.path, realize):
            raise ScheduleError(f"{where(read)} reads `{buffer.name}` before {name} has written it")
    cached = [read for read in reads if read.block in (consumers or ())]
    for read in cached:
        if not covers(first, read, first.place.shared_depth(read.place)):
            raise ScheduleError(
                f"{where(read)} may read more of `{buffer.name}` than {name} writes"
            )
    site = _site(kernel, realize, [*writes, *reads] if reads else [])
    sweep = first.sweep(len(kernel.place(site[-1]).loops))
    used = sweep.digits_in(*sweep.values)
    is_conditional = any(digit not in used for digit in sweep.digits_in(*sweep.guards))
    is_init = realize.block.init is not None and is_within(first.place.path, realize.block.init)
    if is_conditional or not (is_init or all(isinstance(n, int) and n > 0 for n in sweep.unused())):
        raise ScheduleError(f"{name} may leave out elements of `{buffer.name}`")
    position = min(positions_in(site[-1], reads), default=len(stmt_list(site[-1])))
    if position <= positions_in(site[-1], writes)[-1]:
        raise ScheduleError(f"`{buffer.name}` is read among the loops that write it")
    cache, copy = _copy(buffer, scope, is_read=False)
    nest = _footprint(kernel, site, copy, follows=True).along(first)
    return _rewired(site, [*writes, *cached], cache, position, nest), copy


def _direct(kernel: Kernel, buffer: Buffer, accesses: list[Access]) -> list[Access]:
    for access in accesses:
        if not access.is_direct or access.block in (None, kernel.func.body):
            raise ScheduleError(f"`{buffer.name}` is used outside blocks, or through a view")
    return accesses


def _site(kernel: Kernel, realize: SBlockRealize, accesses: Sequence[Access]) -> Path:
    """The innermost sequence that holds the accesses, or without any the kernel's outermost."""
    root = kernel.func.body
    if not isinstance(root, SBlockRealize) or root is realize:
        raise ScheduleError(f"there is no block around {name_of(realize)} to hold the copy")
    path = (
        accesses[0].place.path[: shared_length(*(a.place.path for a in accesses))]
        if accesses
        else ()
    )
    while len(path) > 2 and not isinstance(path[-1], SeqStmt):
        path = path[:-1]
    return path if len(path) > 2 else (root, root.block.body)


def _copy(buffer: Buffer, scope: str, is_read: bool) -> tuple[Buffer, SBlock]:
    cache = Buffer(buffer.shape, buffer.dtype, f"{buffer.name}_{scope}", scope=scope)
    axes = [IterVar(Range(n), f"v{i}", IterVar.DataPar) for i, n in enumerate(buffer.shape)]
    indices = [axis.var for axis in axes]
    source, target = (buffer, cache) if is_read else (cache, buffer)
    store = BufferStore(target, BufferLoad(source, indices), indices)
    return cache, SBlock(axes, *infer_regions(store), cache.name, store)


def _footprint(kernel: Kernel, site: Path, copy: SBlock, follows: bool) -> Footprint:
    dimensions = {axis.var: n for n, axis in enumerate(copy.iter_vars)} if follows else {}
    return Footprint(kernel, site[-1], copy, dimensions, keep_units=True)


def _rewired(
    site: Path, accesses: Sequence[Access], cache: Buffer, position: int, nest: Stmt
) -> Stmt:
    """The body in which the blocks of these accesses use the cache, which `nest` copies."""
    users, buffer = {access.block for access in accesses}, accesses[0].buffer

    def change(old: Any, new: Any) -> Any:
        if isinstance(old, SBlockRealize) and old in users:
            return substitute(new, {buffer: cache})
        return with_regions(new) if isinstance(new, SBlock) and new is not old else new

    parts = [rewrite(part, change) for part in stmt_list(site[-1])]
    root: Any = replaced(site, stmt_seq(*parts[:position], nest, *parts[position:]))
    block = root.block._replace(alloc_buffers=(*root.block.alloc_buffers, cache))
    return root._replace(block=block)  # type: ignore[no-any-return]
