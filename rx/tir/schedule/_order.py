"""Running the iterations of loops in another order, or all at once."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from rx.arith import substitute, variables_in
from rx.arith.builders import convert
from rx.arith.nodes import IntImm, PrimExpr, Range, Var
from rx.ir import ArgumentError, rewrite
from rx.tir._buffer import Buffer, IterVar
from rx.tir._edit import nested
from rx.tir._index_map import IndexMap
from rx.tir._inspect import as_accumulation, mentions, substatements
from rx.tir._stmt import BufferStore, For, ForKind, SBlock, SBlockRealize, Stmt, check_tag, in_loops
from rx.tir.analysis._accesses import Access, Kernel
from rx.tir.analysis._dependence import (
    carried_buffer,
    conflicts,
    is_independent,
    is_private,
    is_sum_over,
    owns,
    starts_once,
)
from rx.tir.schedule._base import ScheduleBase
from rx.tir.schedule._indices import Shortener
from rx.tir.schedule._instruction import step
from rx.tir.schedule._loops import check_bounds, fuse, split
from rx.tir.schedule._maps import MapLike, inverted, map_over, mapped_shape
from rx.tir.schedule._nests import counters_for, plain_loops
from rx.tir.schedule._reduction import fold_of
from rx.tir.schedule._tree import (
    Block,
    LoopRV,
    ScheduleError,
    check_no_effects,
    find,
    loop_handle,
    name_of,
    replaced,
    scope_of,
)
from rx.tir.threads import thread_of


class OrderSteps(ScheduleBase):
    @step("Reorder", "*ordered_loops")
    def reorder(self, *ordered_loops: LoopRV) -> None:
        """Put loops of one nest in this order. Those that are not listed keep their places."""
        if ordered_loops:
            name, stmts = self._loops(ordered_loops)
            scope, path = scope_of(self._kernel(name), *stmts)
            self._commit(name, replaced(path, _reorder(scope, stmts)))

    @step("ReorderBlockIterVar", "block new_order")
    def reorder_block_iter_var(self, block: Block, new_order: Sequence[int]) -> None:
        """List a block's axes in another order. Its loops stay as they are."""
        name, realize = self._block(block)
        axes, order = realize.block.iter_vars, [self.get(convert(n)) for n in new_order]
        if len(order) != len(axes) or set(order) != set(range(len(axes))):
            raise ScheduleError(
                f"{order} is no order for the {len(axes)} axes of {name_of(realize)}"
            )
        for position, n in enumerate(order):
            if any(mentions(axes[later].var, axes[n].dom) for later in order[position + 1 :]):
                raise ScheduleError(f"the range of `{axes[n].var.name}` would use a later axis")
        new = realize._replace(
            iter_values=tuple(realize.iter_values[n] for n in order),
            block=realize.block._replace(iter_vars=tuple(axes[n] for n in order)),
        )
        self._commit(name, replaced(self._kernel(name).place(realize).path, new), [(realize, new)])

    @step("TransformBlockLayout", "block")
    def transform_block_layout(self, block: Block, index_map: MapLike) -> None:
        """Replace a block's axes, and its loops, by those that a map makes of them."""
        name, realize = self._block(block)
        kernel, extents = self._kernel(name), [axis.dom.extent for axis in realize.block.iter_vars]
        index_map, separators = map_over(kernel, index_map, extents, self._samples)
        if separators:
            raise ScheduleError("only the axes of a buffer can have separators")
        self._record(index_map=index_map)
        body, new = _transformed(kernel, realize, index_map)
        self._commit(name, body, renamed=[(realize, new)])

    @step("Parallel", "loop")
    def parallel(self, loop: LoopRV) -> None:
        """Share a loop between threads. Its iterations must be independent."""
        self._mark(loop, ForKind.PARALLEL)

    @step("Vectorize", "loop")
    def vectorize(self, loop: LoopRV) -> None:
        """Run a loop in the lanes of vector instructions. Its iterations must be independent."""
        self._mark(loop, ForKind.VECTORIZED)

    @step("VectorizeReduction", "loop")
    def vectorize_reduction(self, loop: LoopRV) -> None:
        """Run the innermost loop of a sum, or the like, in vector lanes with a total for each."""
        name, stmt = self._resolve(loop, LoopRV)
        if not is_sum_over(self._kernel(name), stmt):
            raise ScheduleError(f"{name_of(stmt)} does not just add terms into one element")
        self._put(name, stmt, stmt._replace(kind=int(ForKind.VECTORIZED), thread_binding=None))

    @step("Unroll", "loop")
    def unroll(self, loop: LoopRV) -> None:
        """Write out a loop's body once for each iteration."""
        self._mark(loop, ForKind.UNROLLED)

    @step("Bind", "loop")
    def bind(self, loop: LoopRV, thread_axis: str) -> None:
        """Make a loop run over a GPU's threads or blocks.

        Its iterations must be independent, except that a "threadIdx" may run over a reduction.
        """
        try:
            check_tag(thread_axis)
        except ArgumentError as error:
            raise ScheduleError(error.message, error.remedy) from None
        self._mark(loop, ForKind.THREAD_BINDING, thread_axis)

    def _mark(self, loop: LoopRV, kind: ForKind, thread: str | None = None) -> None:
        name, stmt = self._resolve(loop, LoopRV)
        scope, path = scope_of(self._kernel(name), stmt)
        self._commit(name, replaced(path, _marked(scope, stmt, kind, thread)))

    @step("Spread", "*loops")
    def spread(
        self, *loops: LoopRV, threads: int | None = 256, thread_axis: str = "threadIdx.x"
    ) -> list[LoopRV]:
        """Fuse loops, split off `threads`, and bind the two to "blockIdx.x" and `thread_axis`.

        It proves the loops independent as they are, which symbolic extents make hard afterwards.
        With `threads=None`, each iteration gets a whole block.
        """
        if thread_axis not in ("threadIdx.x", "threadIdx.y", "threadIdx.z"):
            raise ScheduleError(f"{thread_axis!r} is no direction of a block's threads")
        name, stmts = self._loops(loops)
        kernel = self._kernel(name)
        for loop in stmts:
            if not is_independent(kernel, loop):
                raise ScheduleError(f"the iterations of {name_of(loop)} may depend on each other")
        body, var = fuse(kernel, stmts, True)
        fused = find(body, var)[-1]
        parts = [var]
        if threads is not None:
            factors = [None, self._factor(threads)]
            body, parts = split(kernel.with_body(body), fused, factors, True, True)
        tags = dict(zip(parts, ("blockIdx.x", thread_axis), strict=False))

        def bound(old: Any, new: Any) -> Any:
            if not isinstance(new, For) or new.loop_var not in tags:
                return new
            return new._replace(kind=int(ForKind.THREAD_BINDING), thread_binding=tags[new.loop_var])

        self._commit(name, rewrite(body, bound, substatements))
        return [loop_handle(name, part) for part in parts]


def _reorder(kernel: Kernel, order: Sequence[For]) -> Stmt:
    if len(set(map(id, order))) < len(order):
        raise ScheduleError("a loop is listed twice")
    if len(order) < 2:
        return kernel.func.body
    paths = sorted((kernel.place(loop).path for loop in order), key=len)
    band = paths[-1][len(paths[0]) - 1 :]
    listed = set(map(id, order))
    if not listed <= set(map(id, band)) or not all(isinstance(stmt, For) for stmt in band):
        raise ScheduleError(
            "the loops are not nested directly, with nothing else between them",
            "reorder before `compute_at` or `decompose_reduction` puts statements there",
        )
    taken = iter(order)
    after = [next(taken) if id(loop) in listed else loop for loop in band]
    for position, loop in enumerate(after):
        check_bounds(loop, after[position + 1 :])
    check_no_effects(band[0])
    for buffer, meeting in _meetings(kernel, band):
        for first, second in zip(meeting, (x for x in after if x in meeting), strict=True):
            if first is not second and not is_private(kernel, buffer, band[-1]):
                raise ScheduleError(
                    f"{name_of(first)} and {name_of(second)} may both come back to an element of "
                    f"`{buffer.name}`, which would then be read or written in another order"
                )
    return replaced(paths[0], in_loops(after, band[-1].body))


def _meetings(kernel: Kernel, loops: Sequence[For]) -> Iterator[tuple[Buffer, list[For]]]:
    """For each buffer, the loops whose iterations meet on an element, where their order matters."""
    fixed = len(kernel.place(loops[0]).loops)
    for buffer, accesses in conflicts(kernel, loops[0], fixed).items():
        meeting = [loop for n, loop in enumerate(loops) if not owns(accesses, fixed + n, fixed)]
        if meeting and not _is_commutative(kernel, accesses, meeting):
            yield buffer, meeting


def _is_commutative(kernel: Kernel, accesses: Sequence[Access], loops: Sequence[For]) -> bool:
    """Whether the accesses are one sum, or the like, whose terms may come in any order."""
    steps = {access.place.path[-1] for access in accesses if not access.is_init}
    if len(steps) != 1 or not isinstance(store := steps.pop(), BufferStore):
        return False
    if as_accumulation(store) is None or not all(access.is_direct for access in accesses):
        return False
    first = accesses[0]
    return not first.is_init or (
        all(access.block is first.block and access.is_write for access in accesses)
        and all(loop.loop_var._atom in first.place.reducing for loop in loops)
        and starts_once(kernel, first.block)
    )


def _transformed(
    kernel: Kernel, realize: SBlockRealize, index_map: IndexMap
) -> tuple[Stmt, SBlockRealize]:
    old, loops = realize.block.iter_vars, plain_loops(kernel, realize)
    extents = [axis.dom.extent for axis in old]
    inverse, is_gap = inverted(kernel, index_map, extents)
    if not isinstance(is_gap, IntImm):
        raise ScheduleError(
            f"`{index_map}` would add steps to {name_of(realize)}, where `{is_gap}`",
            "call `pad_einsum` first",
        )
    shape = mapped_shape(kernel, index_map, extents)
    kinds = {var: axis.iter_type for var, axis in zip(index_map.initial_indices, old, strict=True)}
    axes = [
        IterVar(Range(size), f"v{n}", _kind(index, kinds))
        for n, (index, size) in enumerate(zip(index_map.final_indices, shape, strict=True))
    ]
    check_no_effects(realize)
    for buffer, meeting in _meetings(kernel, loops) if loops else ():
        raise ScheduleError(
            f"{name_of(meeting[0])} may come back to an element of `{buffer.name}`, "
            "which would then be read or written in another order"
        )
    block = _in_terms_of(realize, inverse.map_indices([axis.var for axis in axes]))
    counters = counters_for(shape)
    new = SBlockRealize(counters, True, block._replace(iter_vars=tuple(axes)))
    path = kernel.place(loops[0] if loops else realize).path
    nest = nested(list(zip(counters, shape, strict=True)), new)
    return replaced(path, Shortener(kernel.with_body(replaced(path, nest))).statement(nest)), new


def _in_terms_of(realize: SBlockRealize, indices: Sequence[PrimExpr]) -> SBlock:
    """A block with these for its axes and their loops. Its `init` still sees the first step."""
    block, meanings, firsts = realize.block, {}, {}
    for axis, value, index in zip(block.iter_vars, realize.iter_values, indices, strict=True):
        for var in (axis.var, value) if isinstance(value, Var) else (axis.var,):
            meanings[var] = index
            firsts[var] = 0 if axis.iter_type == IterVar.CommReduce else index
    init = None if block.init is None else substitute(block.init, firsts)
    return substitute(block._replace(iter_vars=(), init=init), meanings)  # type: ignore[no-any-return]


def _kind(index: PrimExpr, kinds: dict[Var, int]) -> int:
    found = {kinds[var] for var in variables_in(index) if var in kinds} or {IterVar.DataPar}
    if len(found) > 1:
        raise ScheduleError(f"the new axis `{index}` would mix axes of different kinds")
    return found.pop()


def _marked(kernel: Kernel, loop: For, kind: ForKind, thread: str | None = None) -> Stmt:
    """Give a loop another kind. All but unrolling need iterations that do not meet."""
    place, marked = kernel.place(loop), loop._replace(kind=int(kind), thread_binding=thread)
    if kind != ForKind.UNROLLED:
        check_no_effects(loop)
        combined = _reduced_across(kernel, loop) if thread_of(marked) else ()
        if (buffer := carried_buffer(kernel, loop, len(place.loops), combined)) is not None:
            counter = loop.loop_var._atom
            if any(counter in write.place.reducing for write in kernel.writes(buffer)):
                raise ScheduleError(
                    f"{name_of(loop)} is a reduction: its iterations all update the same "
                    f"elements of `{buffer.name}`",
                    "choose a loop over a spatial axis, or call `rfactor` first",
                )
            raise ScheduleError(
                f"an iteration of {name_of(loop)} may read or write an element of "
                f"`{buffer.name}` that another one writes"
            )
    return replaced(place.path, marked)


def _reduced_across(kernel: Kernel, loop: For) -> list[Buffer]:
    """The results of the reductions over a loop, which a block's threads can combine."""
    accesses, counter = kernel.within(loop), loop.loop_var._atom
    starts = [a for a in accesses if a.is_write and a.is_init and counter in a.place.reducing]
    for realize in {start.block: None for start in starts}:
        fold_of(kernel, realize)
    return [
        start.buffer
        for start in starts
        if all(a.block is start.block for a in accesses if a.buffer is start.buffer)
    ]
