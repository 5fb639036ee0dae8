"""Doing without a temporary, by merging the block that writes it with those that read it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, cast

from rx.arith import all_of, builders, normal_form, substitute, to_expr
from rx.arith.nodes import Add, FloatImm, FloorDiv, FloorMod, IntImm, PrimExpr, Var
from rx.ir import rewrite, structural_equal
from rx.tir._buffer import Buffer, BufferLoad, IterVar
from rx.tir._function import PrimFunc
from rx.tir._index_map import IndexMap
from rx.tir._inspect import DIVISIONS, as_accumulation, axis_values, is_stable, walk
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
from rx.tir.analysis._dependence import owns
from rx.tir.analysis._ranges import doubtful_indices
from rx.tir.analysis._stages import as_stage, root_of, steps_of
from rx.tir.analysis._sweep import Interval, facts_of
from rx.tir.schedule._base import ScheduleBase
from rx.tir.schedule._indices import as_condition, conjunction, stays_in_domain
from rx.tir.schedule._instruction import step
from rx.tir.schedule._maps import inverted
from rx.tir.schedule._reduction import fold_of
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
    reads_too_much,
    unwritten,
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
        self._commit(name, _compute_inline(self._kernel(name), realize))

    @step("ReverseComputeInline", "block")
    def reverse_compute_inline(self, block: Block) -> None:
        """Remove an element-wise block, and let its only producer compute its result."""
        name, realize = self._block(block)
        self._commit(name, _reverse_compute_inline(self._kernel(name), realize))

    @step("FuseReductionEpilogue", "reduction_block epilogue_block")
    def fuse_reduction_epilogue(self, reduction_block: Block, epilogue_block: Block) -> None:
        """Remove a block that adds a bias to a sum, and start the sum from that bias."""
        (name, producer), (other, realize) = map(self._block, (reduction_block, epilogue_block))
        if name != other:
            raise ScheduleError(f"one block is in `{name}`, but the other is in `{other}`")
        self._commit(name, _fuse_epilogue(self._kernel(name), producer, realize))

    @step("PrepareStages")
    def prepare_stages(self, inline: bool = True) -> list[SBlockRV]:
        """Put blocks in bare loops and inline temporaries, as `rx.build` does before its rules.

        It gives the block of each nest that is still in its plain form.
        """
        name = self._main("call `work_on`")
        func = raise_blocks(self._kernel(name).func)
        if inline and not _may_overrun_temporary(func):
            func = inline_temporaries(func)
        self._commit(name, func.body)
        stages = filter(None, map(as_stage, steps_of(func)))
        return [block_handle(name, stage.block) for stage in stages]


def _compute_inline(kernel: Kernel, realize: SBlockRealize) -> Stmt:
    formula = _Formula(kernel, realize)
    check_temporary(kernel, realize)
    reads = readers_of(kernel, realize)
    for read in reads:
        if not read.is_direct:
            raise ScheduleError(f"{where(read)} reads `{read.buffer.name}` through a view")
    check_same_tile(kernel, realize, reads)
    check_final(kernel, [*inputs_of(kernel, realize), *reads])
    write = kernel.writes(formula.store.buffer)[-1]
    for read in unwritten(kernel, reads):
        if read.block is None or (point := _partner(kernel, read, write)) is None or point[1]:
            raise reads_too_much(read, write)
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


def _reverse_compute_inline(kernel: Kernel, realize: SBlockRealize) -> Stmt:
    consumer = _Formula(kernel, realize)
    writers = {w.block for read in inputs_of(kernel, realize) for w in kernel.writes(read.buffer)}
    if len(writers) != 1 or (producer := writers.pop()) is None:
        raise ScheduleError(f"{name_of(realize)} must read the result of exactly one block")
    source = _Formula(kernel, producer)
    store, producer = _in_producer(kernel, producer, realize, consumer.store)
    merged = _with_value(store, source.store.buffer, source.store.value)
    body = _merged(kernel, realize, producer, merged, None)
    return _checked(kernel.with_body(source.inlined_in(body)), producer)


def _fuse_epilogue(kernel: Kernel, producer: SBlockRealize, realize: SBlockRealize) -> Stmt:
    consumer, name = _Formula(kernel, realize), name_of(producer)
    check_stage(kernel, producer)
    fold_of(kernel, producer)
    if (update := as_accumulation(producer.block.body)) is None or update.combine is not Add:
        raise ScheduleError(f"{name} is no sum")
    total, place = update.store.buffer, kernel.place(producer)
    for depth, (counter, _) in enumerate(place.loops):
        if counter not in place.reducing and not owns(kernel.writes(total), depth, 0):
            raise ScheduleError(f"{name} may compute an element more than once")
    value = consumer.store.value
    sides = (value.a, value.b) if isinstance(value, Add) else ()
    biases = [side for side in sides if total not in set(walk(side))]
    if len(biases) != 1 or not any(isinstance(x, BufferLoad) and x.buffer is total for x in sides):
        raise ScheduleError(
            f"{name_of(realize)} does more than add a bias to `{total.name}`, "
            "and would give another result if it were applied to each term",
            "move it with `reverse_compute_at`",
        )
    store = consumer.store._replace(value=biases[0])
    store, producer = _in_producer(kernel, producer, realize, store)
    first = cast(BufferStore, producer.block.init).value
    is_zero = isinstance(first, (IntImm, FloatImm)) and first.value == 0
    init = store if is_zero else store._replace(value=first + store.value)
    body = store._replace(value=BufferLoad(store.buffer, store.indices) + update.term)
    return _checked(kernel.with_body(_merged(kernel, realize, producer, body, init)), producer)


def _in_producer(
    kernel: Kernel, producer: SBlockRealize, realize: SBlockRealize, store: BufferStore
) -> tuple[BufferStore, SBlockRealize]:
    """A consumer's store on its producer's axes, and the producer where the consumer runs too."""
    check_temporary(kernel, producer)
    inputs, reads = inputs_of(kernel, realize), readers_of(kernel, producer)
    for read in reads:
        if read.block is not realize:
            raise ScheduleError(f"{where(read)} reads `{read.buffer.name}` too")
    check_same_tile(kernel, producer, inputs)
    check_same_tile(kernel, realize, kernel.within(producer))
    axes, guards = _paired_axes(kernel, reads, kernel.writes(reads[0].buffer)[-1])
    check_final(kernel, [*inputs_of(kernel, producer), *inputs, *readers_of(kernel, realize)])
    tests = (substitute(test, axis_values(producer)) for test in guards)
    predicate = conjunction([producer.predicate, *tests])
    return substitute(store, axes), producer._replace(predicate=predicate)


def _merged(
    kernel: Kernel, realize: SBlockRealize, producer: SBlockRealize, body: Stmt, init: Stmt | None
) -> Stmt:
    """The kernel's body without a consumer, and with new statements in its producer."""
    path = find(replaced(kernel.place(realize).path, None), key_of(producer))
    block = with_regions(producer.block._replace(body=body, init=init))
    return replaced(path, producer._replace(block=block))


def _checked(after: Kernel, producer: SBlockRealize) -> Stmt:
    result = find(after.func.body, key_of(producer))[-1]
    check_declared(after, after.within(result))
    check_final(after, [*inputs_of(after, result), *readers_of(after, result)])
    return after.func.body


def _with_value(store: BufferStore, buffer: Buffer, value: PrimExpr) -> BufferStore:
    """A store with a value in place of each load of a buffer."""

    def change(old: Any, new: Any) -> Any:
        return value if isinstance(new, BufferLoad) and new.buffer is buffer else new

    return rewrite(store, change)  # type: ignore[no-any-return]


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
    mine, theirs = (_spatial_box(kernel, access.block) for access in (given, other))
    facts = facts_of((), kernel.sizes)
    for var, (low, high) in mine.items():
        facts.assume(all_of([normal_form(var) >= low, normal_form(var) <= high]))
    point = _unsplit(kernel, other, given.node.indices)
    point = point or inverse_of(kernel, other.block, other).spelled_at(given.node.indices)
    guards = []
    for var, (low, high) in theirs.items():
        if low == high and not (var in point and facts.proves_equal(normal_form(point[var]), low)):
            point[var] = to_expr(low, var.dtype)
        if var not in point:
            return None
        for guard in (normal_form(point[var]) - low, high - normal_form(point[var])):
            if not facts.proves(guard >= 0):
                facts.assume(guard >= 0)
                guards.append(as_condition(guard, [own._atom for own in mine], var.dtype))
    for a, b, size in zip(given.node.indices, other.node.indices, given.buffer.shape, strict=True):
        gap = normal_form(a) - normal_form(substitute(b, point))
        if not is_stable(a, b):
            return None
        if gap != 0 and normal_form(size) != 1 and not facts.proves_equal(facts.simplify(gap), 0):
            if not isinstance(normal_form(substitute(b, point)), int):
                return None
            guards.append(builders.equal(a, substitute(b, point)))
    return point, guards


def _spatial_box(kernel: Kernel, realize: SBlockRealize) -> dict[Var, Interval]:
    pairs = zip(realize.block.iter_vars, box_run_by(kernel, realize), strict=True)
    return {axis.var: ends for axis, ends in pairs if axis.iter_type == IterVar.DataPar}


def _unsplit(kernel: Kernel, read: Access, element: Sequence[PrimExpr]) -> dict[Var, PrimExpr]:
    """The axes at which a load that divides them finds an element, even if tiles are uneven."""
    axes, indices = read.block.block.iter_vars, read.node.indices
    if not any(isinstance(node, DIVISIONS) for node in walk(*indices)) or not all(
        normal_form(a.dom.min) == 0 and stays_in_domain(kernel, read.block, a) for a in axes
    ):
        return {}
    places = IndexMap([axis.var for axis in axes], indices[::-1])  # TVM adds the finest first.
    try:
        inverse = inverted(kernel, places, [axis.dom.extent for axis in axes])[0]
    except ScheduleError:
        return {}
    values = (rewrite(index, _as_digit) for index in inverse.map_indices(element[::-1]))
    return {a.var: builders.cast(a.dtype, x) for a, x in zip(axes, values, strict=True)}


def _as_digit(old: Any, new: Any) -> Any:
    """`x % 32 % 8` is `x % 8`, and `x % 32 // 8` is `x // 8 % 4`."""
    match new:
        case FloorMod(a=FloorMod(a=x, b=IntImm(value=m)), b=IntImm(value=n)) if m % n == 0:
            return x % n
        case FloorDiv(a=FloorMod(a=x, b=IntImm(value=m)), b=IntImm(value=n)) if m % n == 0:
            return x // n % (m // n)
    return new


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
    return _with_value(store, store.buffer, start.value)


def _may_overrun_temporary(func: PrimFunc) -> bool:
    """The error of such an index would be inlined away."""
    root = root_of(func)
    if root is None or not root.alloc_buffers:
        return False
    given = {buffer.data for buffer in func.buffer_map.values()}
    return any(at[0].buffer.data not in given for at, _ in doubtful_indices(desugared(func)))
