"""Doing without a temporary, by merging the block that writes it with those that read it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from rx.arith import all_of, builders, normal_form, substitute, to_expr
from rx.arith.nodes import PrimExpr, Var
from rx.ir import rewrite, structural_equal
from rx.tir._buffer import BufferLoad, IterVar
from rx.tir._function import PrimFunc
from rx.tir._inspect import axis_values, is_stable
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
from rx.tir.analysis._accesses import Access, Kernel
from rx.tir.analysis._ranges import doubtful_indices
from rx.tir.analysis._stages import as_stage, root_of, steps_of
from rx.tir.analysis._sweep import facts_of
from rx.tir.schedule._base import ScheduleBase
from rx.tir.schedule._indices import as_condition, conjunction
from rx.tir.schedule._instruction import step
from rx.tir.schedule._stages import (
    box_run_by,
    check_declared,
    check_final,
    check_same_tile,
    check_stage,
    check_temporary,
    inputs_of,
    inverse_of,
    readers_of,
    where,
)
from rx.tir.schedule._tree import (
    Block,
    SBlockRV,
    ScheduleError,
    block_handle,
    find,
    key_of,
    name_of,
    replaced,
    with_regions,
)
from rx.tir.transform._inline import inline_temporaries
from rx.tir.transform._raise import raise_blocks
from rx.tir.transform._steps import desugared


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

    @step("PrepareStages")
    def prepare_stages(self, inline: bool = True) -> list[SBlockRV]:
        """Put blocks in bare loops and inline temporaries, as `rx.build` does before its rules.

        It gives the block of each nest that is still in its plain form.
        """
        if (name := self._working_on) is None:
            raise ScheduleError("the module does not have just one kernel", "call `work_on`")
        func = raise_blocks(self._kernel(name).func)
        if inline and not _may_overrun_temporary(func):
            func = inline_temporaries(func)
        self._commit(name, func.body)
        stages = filter(None, map(as_stage, steps_of(func)))
        return [block_handle(name, stage.block) for stage in stages]


def compute_inline(kernel: Kernel, realize: SBlockRealize) -> Stmt:
    formula = _Formula(kernel, realize)
    check_temporary(kernel, realize)
    reads = readers_of(kernel, realize)
    for read in reads:
        if not read.is_direct:
            raise ScheduleError(f"{where(read)} reads `{read.buffer.name}` through a view")
    check_same_tile(kernel, realize, reads)
    check_final(kernel, [*inputs_of(kernel, realize), *reads])
    body = replaced(kernel.place(realize).path, None)
    after = kernel.with_body(formula.inlined_in(body))
    earlier = {id(access.node) for access in kernel.accesses} - {
        id(access.node) for access in kernel.within(realize)
    }
    sources = {read.buffer for read in inputs_of(kernel, realize)}
    copied = [a for b in sources for a in after.reads(b) if id(a.node) not in earlier]
    check_declared(after, copied)
    check_final(after, copied)
    return after.func.body


def reverse_compute_inline(kernel: Kernel, realize: SBlockRealize) -> Stmt:
    consumer, name = _Formula(kernel, realize), name_of(realize)
    inputs = inputs_of(kernel, realize)
    writes = [write for read in inputs for write in kernel.writes(read.buffer)]
    if len({write.block for write in writes}) != 1 or writes[0].block is None:
        raise ScheduleError(f"{name} must read the result of exactly one block")
    producer = writes[0].block
    source = _Formula(kernel, producer)
    check_temporary(kernel, producer)
    for read in readers_of(kernel, producer):
        if read.block is not realize:
            raise ScheduleError(f"{where(read)} reads `{source.store.buffer.name}` too")
    reads = [read for read in inputs if read.buffer is source.store.buffer]
    check_same_tile(kernel, producer, inputs)
    check_same_tile(kernel, realize, kernel.within(producer))
    axes, guards = _paired_axes(kernel, reads, writes[-1])
    check_final(kernel, [*inputs_of(kernel, producer), *inputs, *readers_of(kernel, realize)])

    def computed(old: Any, new: Any) -> Any:
        is_source = isinstance(new, BufferLoad) and new.buffer is source.store.buffer
        return source.store.value if is_source else new

    merged = rewrite(substitute(consumer.store, axes), computed)
    values = axis_values(producer)
    predicate = conjunction([producer.predicate, *(substitute(test, values) for test in guards)])
    block = with_regions(producer.block._replace(body=merged, init=None))
    path = find(replaced(kernel.place(realize).path, None), key_of(producer))
    body = replaced(path, producer._replace(predicate=predicate, block=block))
    after = kernel.with_body(source.inlined_in(body))
    result = find(after.func.body, key_of(producer))[-1]
    check_declared(after, after.within(result))
    check_final(after, [*inputs_of(after, result), *readers_of(after, result)])
    return after.func.body


def _paired_axes(
    kernel: Kernel, reads: Sequence[Access], write: Access
) -> tuple[dict[Var, PrimExpr], list[PrimExpr]]:
    """The consumer's axes in terms of the producer's, and the conditions on which they exist."""
    read = reads[0]
    is_one = all(other.is_direct and other.indices == read.indices for other in reads)
    forth = _partner(kernel, write, read) if is_one else None
    back = forth and _partner(kernel, read, write)
    if not forth or not back or back[1]:
        raise ScheduleError(
            f"{where(read)} does not read one element of `{read.buffer.name}` "
            f"for each that {where(write)} writes"
        )
    return forth


def _partner(
    kernel: Kernel, given: Access, other: Access
) -> tuple[dict[Var, PrimExpr], list[PrimExpr]] | None:
    """The one point at which another block touches the element, and when that point is run."""
    mine, theirs = ([axis.var for axis in a.block.block.iter_vars] for a in (given, other))
    facts = facts_of((), kernel.sizes)
    for var, (low, high) in zip(mine, box_run_by(kernel, given.block), strict=True):
        facts.assume(all_of([normal_form(var) >= low, normal_form(var) <= high]))
    point = inverse_of(kernel, other.block, other).spelled_at(given.node.indices)
    guards = []
    for var, (low, high) in zip(theirs, box_run_by(kernel, other.block), strict=True):
        if low == high:
            point[var] = to_expr(low, var.dtype)
        if var not in point:
            return None
        for guard in (normal_form(point[var]) - low, high - normal_form(point[var])):
            if not facts.proves(guard >= 0):
                facts.assume(guard >= 0)
                guards.append(as_condition(guard, [axis._atom for axis in mine], var.dtype))
    for a, b, size in zip(given.node.indices, other.node.indices, given.buffer.shape, strict=True):
        gap = normal_form(a) - normal_form(substitute(b, point))
        if not is_stable(a, b):
            return None
        if gap != 0 and normal_form(size) != 1 and not facts.proves_equal(facts.simplify(gap), 0):
            if not isinstance(normal_form(substitute(b, point)), int):
                return None
            guards.append(builders.equal(a, substitute(b, point)))
    return point, guards


class _Formula:
    """The one store that a block is, with its `init` and the names that it binds written out."""

    def __init__(self, kernel: Kernel, realize: SBlockRealize) -> None:
        block, name = realize.block, name_of(realize)
        if block.init is not None and any(a.iter_type != IterVar.DataPar for a in block.iter_vars):
            raise ScheduleError(f"{name} is a reduction", "move it with `compute_at`")
        check_stage(kernel, realize)
        self.store = _as_store(realize, block.body)
        if block.init is not None:
            self.store = _after(_as_store(realize, block.init), self.store, name)
        self._inverse = inverse_of(kernel, realize, kernel.writes(self.store.buffer)[-1])
        self._units = {a.var: a.dom.min for a in block.iter_vars if normal_form(a.dom.extent) == 1}
        is_told = all(a.var in self._inverse.axes or a.var in self._units for a in block.iter_vars)
        if not is_told or not is_stable(*self.store.indices):
            buffer = self.store.buffer
            raise ScheduleError(f"{name} does not index `{buffer.name}` by its spatial axes")

    def inlined_in(self, body: Stmt) -> Stmt:
        """A statement with the value for each load of the buffer, which is not declared."""
        buffer = self.store.buffer

        def change(old: Any, new: Any) -> Any:
            if isinstance(new, BufferLoad) and new.buffer is buffer:
                axes = self._units | self._inverse.spelled_at(new.indices)
                return substitute(self.store.value, axes)
            if isinstance(new, SeqStmt):
                kept = (
                    s for s in new.seq if not (isinstance(s, AllocBuffer) and s.buffer is buffer)
                )
                return stmt_seq(*kept)
            if isinstance(new, SBlock):
                others = tuple(other for other in new.alloc_buffers if other is not buffer)
                new = new._replace(alloc_buffers=others)
                is_stale = any(region.buffer is buffer for region in (*new.reads, *new.writes))
                return with_regions(new) if is_stale else new
            return new

        return rewrite(body, change)  # type: ignore[no-any-return]


def _as_store(realize: SBlockRealize, body: Stmt) -> BufferStore:
    *before, store = stmt_list(body)
    binds = [stmt for stmt in before if isinstance(stmt, Bind)]
    if realize.block.match_buffers or not isinstance(store, BufferStore) or binds != before:
        raise ScheduleError(f"the body of {name_of(realize)} is not a single store")
    for bind in reversed(binds):
        store = substitute(store, {bind.var: bind.value})
    return store


def _after(start: BufferStore, store: BufferStore, name: str) -> BufferStore:
    """One store for two to the same element."""
    element = BufferLoad(store.buffer, store.indices)
    if not structural_equal(BufferLoad(start.buffer, start.indices), element):
        raise ScheduleError(f"the `init` of {name} writes another element than its body")

    def change(old: Any, new: Any) -> Any:
        return start.value if isinstance(new, BufferLoad) and new.buffer is store.buffer else new

    return store._replace(value=rewrite(store.value, change))


def _may_overrun_temporary(func: PrimFunc) -> bool:
    """The error of such an index would be inlined away."""
    root = root_of(func)
    if root is None or not root.alloc_buffers:
        return False
    given = {buffer.data for buffer in func.buffer_map.values()}
    return any(at[0].buffer.data not in given for at, _ in doubtful_indices(desugared(func)))
