"""Doing without a temporary, by merging the block that writes it with those that read it."""

from __future__ import annotations

from typing import Any

from rx.arith import normal_form, substitute
from rx.arith.nodes import PrimExpr, Var
from rx.ir import rewrite
from rx.tir._buffer import Buffer, BufferLoad
from rx.tir._stmt import (
    AllocBuffer,
    Bind,
    BufferStore,
    SBlock,
    SBlockRealize,
    SeqStmt,
    Stmt,
    stmt_list,
    stmt_seq,
)
from rx.tir.analysis._accesses import Kernel
from rx.tir.analysis._dependence import domain_of
from rx.tir.schedule._base import ScheduleBase
from rx.tir.schedule._handles import (
    Block,
)
from rx.tir.schedule._registry import step
from rx.tir.schedule._stages import (
    check_declared,
    check_final,
    check_same_tile,
    check_stage,
    check_temporary,
    check_whole,
    inputs_of,
    readers_of,
    where,
)
from rx.tir.schedule._tree import (
    ScheduleError,
    find,
    key_of,
    name_of,
    replaced,
    with_regions,
)


class InlineSteps(ScheduleBase):
    @step("ComputeInline", "block")
    def compute_inline(self, block: Block) -> None:
        """Remove a block that defines a temporary, and use its formula wherever that is read."""
        name, realize = self._block(block)
        self._commit(name, compute_inline(self._kernel(name), realize))

    @step("ReverseComputeInline", "block")
    def reverse_compute_inline(self, block: Block) -> None:
        """Remove an element-wise block, and let its only producer compute its result."""
        name, realize = self._block(block)
        self._commit(name, reverse_compute_inline(self._kernel(name), realize))


def compute_inline(kernel: Kernel, realize: SBlockRealize) -> Stmt:
    store = _formula(kernel, realize)
    check_temporary(kernel, realize)
    reads = readers_of(kernel, realize)
    for read in reads:
        if not read.is_direct:
            raise ScheduleError(f"{where(read)} reads `{store.buffer.name}` through a view")
    check_same_tile(kernel, realize, reads)
    check_final(kernel, [*inputs_of(kernel, realize), *reads])
    body = replaced(kernel.place(realize).path, None)
    after = kernel.with_body(_without(body, store, realize.block))
    earlier = {id(access.node) for access in kernel.accesses} - {
        id(access.node) for access in kernel.within(realize)
    }
    sources = {read.buffer for read in inputs_of(kernel, realize)}
    copied = [a for b in sources for a in after.reads(b) if id(a.node) not in earlier]
    check_declared(after, copied)
    check_final(after, copied)
    return after.func.body


def reverse_compute_inline(kernel: Kernel, realize: SBlockRealize) -> Stmt:
    store, name = _formula(kernel, realize), name_of(realize)
    inputs = inputs_of(kernel, realize)
    writes = [write for read in inputs for write in kernel.writes(read.buffer)]
    if len({write.block for write in writes}) != 1 or writes[0].block is None:
        raise ScheduleError(f"{name} must read the result of exactly one block")
    producer = writes[0].block
    source = _formula(kernel, producer)
    check_temporary(kernel, producer)
    for read in readers_of(kernel, producer):
        if read.block is not realize:
            raise ScheduleError(f"{where(read)} reads `{source.buffer.name}` too")
    loads = [read.node for read in inputs if read.buffer is source.buffer]
    axes = _paired_axes(kernel, realize, producer, loads, source)
    check_same_tile(kernel, producer, inputs)
    check_same_tile(kernel, realize, kernel.within(producer))
    for block in (realize, producer):
        check_whole(kernel, block)
    check_final(kernel, [*inputs_of(kernel, producer), *inputs, *readers_of(kernel, realize)])
    merged = _without(substitute(store, axes), source, producer.block)
    path = find(replaced(kernel.place(realize).path, None), key_of(producer))
    body = replaced((*path, path[-1].block.body), merged)
    after = kernel.with_body(_without(body, source, producer.block))
    result = find(after.func.body, key_of(producer))[-1]
    check_declared(after, after.within(result))
    check_final(after, [*inputs_of(after, result), *readers_of(after, result)])
    return after.func.body


def _paired_axes(
    kernel: Kernel,
    consumer: SBlockRealize,
    producer: SBlockRealize,
    loads: list[Any],
    source: BufferStore,
) -> dict[Var, PrimExpr]:
    """The consumer's axes in terms of the producer's, if each element is read for just one."""
    ranges: dict[Any, Any] = {}
    for axes in (consumer.block.iter_vars, producer.block.iter_vars):
        ranges |= zip((axis.var for axis in axes), domain_of(kernel, axes), strict=True)
    pairs = zip(loads[0].indices, source.indices, strict=True)
    paired = {mine: theirs for mine, theirs in pairs if isinstance(mine, Var) and mine in ranges}
    paired = {mine: theirs for mine, theirs in paired.items() if ranges[mine] == ranges.get(theirs)}
    for axis in consumer.block.iter_vars:
        if normal_form(axis.dom.extent) == 1:
            paired.setdefault(axis.var, axis.dom.min)
    is_one_to_one = len(paired) == len(consumer.block.iter_vars) and all(
        load.buffer is source.buffer
        and (normal_form(substitute(mine, paired)) == normal_form(theirs) or normal_form(n) == 1)
        for load in loads
        for mine, theirs, n in zip(load.indices, source.indices, source.buffer.shape, strict=True)
    )
    if not is_one_to_one:
        raise ScheduleError(
            f"{name_of(consumer)} does not read one element of `{source.buffer.name}` "
            f"for each that {name_of(producer)} writes"
        )
    return paired


def _formula(kernel: Kernel, realize: SBlockRealize) -> BufferStore:
    """The one store that a block is, with the names that it binds written out."""
    block, name = realize.block, name_of(realize)
    if block.init is not None:
        raise ScheduleError(f"{name} is a reduction", "move it with `compute_at`")
    check_stage(kernel, realize)
    *binds, store = stmt_list(block.body)
    if block.match_buffers or not isinstance(store, BufferStore):
        raise ScheduleError(f"the body of {name} is not a single store")
    for bind in reversed(binds):
        if not isinstance(bind, Bind):
            raise ScheduleError(f"the body of {name} is not a single store")
        store = substitute(store, {bind.var: bind.value})
    for axis in block.iter_vars:
        if normal_form(axis.dom.extent) != 1 and not any(i is axis.var for i in store.indices):
            raise ScheduleError(f"{name} does not index `{store.buffer.name}` by its spatial axes")
    return store


def _without(body: Stmt, store: BufferStore, block: SBlock) -> Stmt:
    """A statement with the store's value for each load of its buffer, which is not declared."""
    buffer: Buffer = store.buffer
    units = {axis.var: axis.dom.min for axis in block.iter_vars}

    def change(old: Any, new: Any) -> Any:
        if isinstance(new, BufferLoad) and new.buffer is buffer:
            pairs = zip(store.indices, new.indices, strict=True)
            given = {a: index for a, index in pairs if isinstance(a, Var) and a in units}
            return substitute(store.value, units | given)
        if isinstance(new, SeqStmt):
            kept = (s for s in new.seq if not (isinstance(s, AllocBuffer) and s.buffer is buffer))
            return stmt_seq(*kept)
        if isinstance(new, SBlock):
            others = tuple(other for other in new.alloc_buffers if other is not buffer)
            new = new._replace(alloc_buffers=others)
            is_stale = any(region.buffer is buffer for region in (*new.reads, *new.writes))
            return with_regions(new) if is_stale else new
        return new

    return rewrite(body, change)  # type: ignore[no-any-return]
