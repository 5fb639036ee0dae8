"""Reading or writing a buffer through a copy of it."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

from rx.arith import Dim, all_of, normal_form, to_expr
from rx.arith.nodes import PrimExpr, Range, Var
from rx.ir import rewrite
from rx.tir._buffer import Buffer, BufferLoad, BufferRegion
from rx.tir._edit import swapped
from rx.tir._inspect import is_stable, substatements
from rx.tir._stmt import BufferStore, SBlock, SBlockRealize, SeqStmt, Stmt, stmt_list, stmt_seq
from rx.tir.analysis._accesses import Access, Kernel, hull_of, positions_in
from rx.tir.analysis._dependence import covers, initialises, owns
from rx.tir.analysis._memory import written_parameters
from rx.tir.analysis._paths import Path, is_within, shared_length
from rx.tir.analysis._sweep import Interval, facts_of
from rx.tir.schedule._base import ScheduleBase, chosen_buffer
from rx.tir.schedule._compute_at import Footprint
from rx.tir.schedule._indices import spell, stays_in_domain
from rx.tir.schedule._instruction import step
from rx.tir.schedule._nests import copy_of, new_block, spatial_axes, twin_of
from rx.tir.schedule._stages import Inverse, reads_too_much, where
from rx.tir.schedule._tree import (
    Block,
    SBlockRV,
    ScheduleError,
    block_around,
    block_handle,
    child_blocks,
    inserted,
    kernel_of,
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
        buffer, position = chosen_buffer(realize, side, which)
        self._record(**{f"{side[:-1]}_buffer_index": position}, consumer_blocks=consumers or [])
        users = [self._block(consumer)[1] for consumer in consumers or ()]
        kernel, path = _scope_of(self._kernel(name), realize)
        make = partial(_cache_read, is_nested=len(path) > 1) if side == "reads" else _cache_write
        block_of_copy, holder = make(kernel, realize, buffer, scope, users)
        old = path[-1].block
        new = old._replace(body=holder.body, alloc_buffers=holder.alloc_buffers)
        self._commit(name, replaced(path, path[-1]._replace(block=new)))
        return block_handle(name, block_of_copy)


def _scope_of(kernel: Kernel, realize: SBlockRealize) -> tuple[Kernel, Path]:
    """The body of the block around one, as a kernel with the axes as sizes; and its path."""
    inner = kernel.place(realize).path
    path = block_around(inner)
    if not path or is_within(inner, path[-1].block.init):
        raise ScheduleError(f"{name_of(realize)} is in no block's body that could hold the copy")
    if len(path) == 1 and not path[0].block.iter_vars:
        return kernel, path
    if any(isinstance(stmt, SBlockRealize) and stmt.block.match_buffers for stmt in path):
        raise ScheduleError(f"{name_of(realize)} is in a block that has views")
    block = path[-1].block
    body = SBlockRealize((), True, block._replace(iter_vars=(), init=None))
    scope = kernel_of(kernel, path[-1], body)
    for axis in (a for a in block.iter_vars if stays_in_domain(kernel, path[-1], a)):
        offset = normal_form(axis.var - axis.dom.min)
        scope.sizes += offset, normal_form(axis.dom.extent) - 1 - offset
    return scope, path


def _cache_read(
    kernel: Kernel,
    realize: SBlockRealize,
    buffer: Buffer,
    scope: str,
    consumers: Sequence[Stmt],
    is_nested: bool,
) -> tuple[SBlock, SBlock]:
    """The block that copies, and the one around it. By default all but its writers read the copy.

    As in TVM, the kernel's outermost block copies the whole buffer, and one inside what it reads.
    """
    if not (consumers or is_nested) and _is_viewed_input(kernel, buffer, scope):
        cache, root = twin_of(buffer, scope), kernel.func.body.block  # type: ignore[attr-defined]
        nest, copier = copy_of(cache, buffer, cache.name)
        body = stmt_seq(nest, swapped(root.body, {buffer: cache, buffer.data: cache.data}))
        return copier.block, root._replace(body=body, alloc_buffers=(*root.alloc_buffers, cache))
    writes, reads = _accesses(kernel, buffer)
    stages = (path[-1] for path in child_blocks((kernel.func.body,)))
    writers = [s for s in stages if s is not realize and any(_is_in(w, [s]) for w in writes)]
    reads = [r for r in reads if (_is_in(r, consumers) if consumers else not _is_in(r, writers))]
    if not reads:
        raise ScheduleError(f"none of the consumers reads `{buffer.name}`")
    for write in writes:
        if write.is_init and any(read.block is write.block for read in reads):
            raise ScheduleError(f"{where(write)} adds to `{buffer.name}`", "use `cache_write`")
    is_unchanged = all(_ends_before(read, write) for write in writes for read in reads)
    site = _sequence_around(kernel, [] if is_unchanged else [*writes, *reads])
    positions, depth = positions_in(site[-1], reads), len(kernel.place(site[-1]).loops)
    between = range(positions[0] if writes else 0, positions[-1] + 1)
    rivals = [write for write in writes if positions_in(site[-1], [write])[0] in between]
    if all(_comes_first(read, write, depth) for write in rivals for read in reads):
        box = hull_of(kernel, reads, 0) if is_nested and not depth else ()
        copy = _Copy(kernel, site, buffer, scope, box, is_read=True)
        nest = copy.footprint(follows=is_nested or depth > 0).around(reads)
        return copy.block, copy.placed(nest, between[0], reads)
    # The copy follows the writer, so it gets each element as that is finished.
    site, position = _after_writer(kernel, writes, reads)
    if buffer not in kernel.declarations:
        _check_written(writes[0], reads)
    if not all(_is_part_of(write, writes[0]) for write in writes):
        raise ScheduleError(
            f"`{buffer.name}` is written between its reads, so a copy would be stale"
        )
    copy = _Copy(kernel, site, buffer, scope, (), is_read=True)
    return copy.block, copy.placed(copy.footprint().along(writes[0]), position, reads)


def _cache_write(
    kernel: Kernel, realize: SBlockRealize, buffer: Buffer, scope: str, consumers: Sequence[Stmt]
) -> tuple[SBlock, SBlock]:
    """The block that copies, and the one around it. Only the `consumers` read the cache."""
    writes, reads = _accesses(kernel, buffer)
    name = name_of(realize)
    if not writes:
        raise ScheduleError(f"{name} stores nothing in `{buffer.name}`")
    first = writes[0]
    for write in writes:
        if not is_within(write.place.path, realize):
            raise ScheduleError(
                f"both {name} and {where(write)} write `{buffer.name}`",
                "call `cache_write` before `decompose_reduction`",
            )
        if not _is_part_of(write, first) and not initialises(kernel, realize, first, write):
            raise ScheduleError(
                f"{name} writes `{buffer.name}` at several indices, or under several conditions"
            )
    own = [read for read in reads if _finds_own_write(kernel, realize, first, read)]
    old = [r for r in reads if _ends_before(r, first) and not is_within(r.place.path, realize)]
    reads = [read for read in reads if read not in (*own, *old)]
    for read in reads:
        if read.order < writes[-1].order or is_within(read.place.path, realize):
            raise ScheduleError(f"{where(read)} reads `{buffer.name}` before {name} has written it")
    cached = [read for read in reads if _is_in(read, consumers)]
    _check_written(first, cached)
    site, position = _after_writer(kernel, writes, [r for r in reads if r not in cached])
    sweep = first.sweep(depth := len(kernel.place(site[-1]).loops))
    used = sweep.digits_in(*sweep.values)
    is_init = realize.block.init is not None and is_within(first.place.path, realize.block.init)
    is_conditional = any(digit not in used for digit in sweep.digits_in(*sweep.guards))
    if is_conditional or not (is_init or all(isinstance(n, int) and n > 0 for n in sweep.unused())):
        raise ScheduleError(f"{name} may leave out elements of `{buffer.name}`")
    box = () if depth else hull_of(kernel, [first], 0)
    copy = _Copy(kernel, site, buffer, scope, box, is_read=False)
    nest = copy.footprint().along(first)
    return copy.block, copy.placed(nest, position, [*writes, *own, *cached])


def _is_viewed_input(kernel: Kernel, buffer: Buffer, scope: str) -> bool:
    """Whether views or pointers only read a parameter, so that an exact twin can stand for it."""
    func = kernel.func
    inputs = (p for n, p in enumerate(func.params) if n not in written_parameters(func))
    return (
        not all(access.is_direct for access in kernel.uses(buffer))
        and buffer in map(func.buffer_map.get, inputs)
        and (buffer.scope(), buffer.strides, buffer.elem_offset) == (scope, (), None)
    )


def _accesses(kernel: Kernel, buffer: Buffer) -> tuple[list[Access], list[Access]]:
    writes, reads = kernel.writes(buffer), kernel.reads(buffer)
    for access in (*writes, *reads):
        if not access.is_direct or access.block in (None, kernel.func.body):
            raise ScheduleError(f"`{buffer.name}` is used outside blocks, or through a view")
    return writes, reads


def _is_in(access: Access, blocks: Sequence[Stmt]) -> bool:
    return any(is_within(access.place.path, block) for block in blocks)


def _is_part_of(write: Access, first: Access) -> bool:
    """Whether a store only touches what an earlier one does."""
    is_as_narrow = set(first.place.guards) <= set(write.place.guards)
    return write.block is first.block and write.indices == first.indices and is_as_narrow


def _ends_before(read: Access, write: Access) -> bool:
    """Whether all of a load's runs precede a store's first."""
    shared = read.place.loops[: read.place.shared_depth(write.place)]
    return read.order < write.order and all(loop.extent == 1 for loop in shared)


def _comes_first(read: Access, write: Access, fixed: int) -> bool:
    """Whether an element is only read before it is written, as by an update in place."""
    shared = range(fixed, read.place.shared_depth(write.place))
    return read.order < write.order and all(owns([write, read], n, n) for n in shared)


def _finds_own_write(kernel: Kernel, realize: SBlockRealize, write: Access, read: Access) -> bool:
    return initialises(kernel, realize, write, read) or (
        is_within(read.place.path, realize) and write.order < read.order and covers(write, read)
    )


def _check_written(write: Access, reads: Sequence[Access]) -> None:
    for read in reads:
        if not covers(write, read):
            raise reads_too_much(read, write)


def _sequence_around(kernel: Kernel, accesses: Sequence[Access]) -> Path:
    """The innermost sequence that holds the accesses, or without any the outermost."""
    root: Any = kernel.func.body
    paths = [access.place.path for access in accesses]
    path = paths[0][: shared_length(*paths)] if paths else ()
    while len(path) > 2 and not isinstance(path[-1], SeqStmt):
        path = path[:-1]
    return path if len(path) > 2 else (root, root.block.body)


def _after_writer(
    kernel: Kernel, writes: Sequence[Access], reads: Sequence[Access]
) -> tuple[Path, int]:
    """The sequence, and the position in it, of the first read that follows the writes."""
    sites = (_sequence_around(kernel, [*writes, read]) for read in reads)
    site = max(sites, key=len, default=_sequence_around(kernel, []))
    position = min(positions_in(site[-1], reads), default=len(stmt_list(site[-1])))
    depth = len(kernel.place(site[-1]).loops)
    if position <= positions_in(site[-1], writes)[-1] or writes[0].place.reduces_in(depth):
        raise ScheduleError(f"`{writes[0].buffer.name}` is read among the loops that write it")
    return site, position


class _Copy:
    """A cache for a buffer, or for a box of it, and the block that copies to or from it."""

    def __init__(
        self,
        kernel: Kernel,
        site: Path,
        buffer: Buffer,
        scope: str,
        box: Sequence[Interval | None],
        is_read: bool,
    ) -> None:
        self._kernel, self._site, self._buffer, self._is_read = kernel, site, buffer, is_read
        facts, shape = facts_of((), kernel.sizes), list(buffer.shape)
        self._origin: list[Dim] = [0] * len(shape)
        for n, (low, high) in ((n, part) for n, part in enumerate(box) if part):
            is_inside = facts.proves(all_of([low >= 0, high < normal_form(shape[n])]))
            if is_inside and isinstance(length := high - low + 1, int) and length > 0:
                self._origin[n], shape[n] = low, to_expr(length, shape[n].dtype)
        self._cache = cache = Buffer(shape, buffer.dtype, f"{buffer.name}_{scope}", scope=scope)
        axes = spatial_axes(shape)
        moved = (spell(low, a.dtype) + a.var for low, a in zip(self._origin, axes, strict=True))
        ends = BufferLoad(buffer, list(moved)), BufferLoad(cache, [axis.var for axis in axes])
        source, target = ends if is_read else ends[::-1]
        store = BufferStore(target.buffer, source, target.indices)
        self.block = new_block(cache.name, axes, store)

    def footprint(self, follows: bool = True) -> Footprint:
        element = [Var("index", axis.dtype) for axis in self.block.iter_vars]
        parts = zip(self.block.iter_vars, element, self._origin, strict=True)
        axes = {axis.var: normal_form(index) - low for axis, index, low in parts if follows}
        inverse = Inverse(element, axes)
        return Footprint(self._kernel, self._site[-1], self.block, inverse, keep_units=True)

    def placed(self, nest: Stmt, position: int, accesses: Sequence[Access]) -> SBlock:
        """The outermost block, with the copy's loops, and with these accesses in the cache."""
        users = {access.block for access in accesses}

        def change(old: Any, new: Any) -> Any:
            if isinstance(old, SBlockRealize) and old in users:
                return new._replace(block=rewrite(old.block, self._redirected))
            return with_regions(new) if isinstance(new, SBlock) and new is not old else new

        root: Any = inserted(self._site, position, nest)
        body, buffers = rewrite(root.block.body, change, substatements), root.block.alloc_buffers
        return root.block._replace(body=body, alloc_buffers=(*buffers, self._cache))  # type: ignore[no-any-return]

    def _redirected(self, old: Any, new: Any) -> Any:
        if isinstance(new, SBlock):
            sides = ("reads",) if self._is_read else ("reads", "writes")
            return new._replace(**{s: tuple(map(self._region, getattr(new, s))) for s in sides})
        kinds = BufferLoad if self._is_read else (BufferLoad, BufferStore)
        if isinstance(new, kinds) and new.buffer is self._buffer:
            indices = tuple(map(_shifted, new.indices, self._origin))
            return new._replace(buffer=self._cache, indices=indices)
        return new

    def _region(self, part: BufferRegion) -> BufferRegion:
        if part.buffer is not self._buffer:
            return part
        pairs = zip(part.region, self._origin, strict=True)
        ranges = [Range.from_min_extent(_shifted(r.min, low), r.extent) for r, low in pairs]
        return BufferRegion(self._cache, ranges)


def _shifted(index: PrimExpr, origin: Dim) -> PrimExpr:
    if origin == 0 or not is_stable(index):
        return index - spell(origin, index.dtype)
    return to_expr(normal_form(index) - origin, index.dtype)
