"""Copies of the factors and totals of a sum, in the order of their use. TVM has no such steps."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from rx.arith import builders, normal_form, substitute
from rx.arith.nodes import Mul, PrimExpr, Var
from rx.ir import DataType, post_order, rewrite
from rx.tir._buffer import Buffer, BufferLoad
from rx.tir._edit import nested, swapped
from rx.tir._inspect import (
    always_computed,
    as_accumulation,
    axis_values,
    conjuncts,
    is_stable,
    mentions,
    operands,
    walk,
)
from rx.tir._stmt import (
    AllocBuffer,
    Bind,
    BufferStore,
    For,
    ForKind,
    SBlock,
    SBlockRealize,
    Stmt,
    statements_in,
    stmt_list,
    stmt_seq,
)
from rx.tir.analysis._accesses import Kernel
from rx.tir.analysis._limits import as_limit, holds, is_padded, simplified
from rx.tir.analysis._paths import is_within
from rx.tir.analysis._regions import with_inferred_regions
from rx.tir.schedule._base import ScheduleBase, chosen_buffer
from rx.tir.schedule._indices import conjunction
from rx.tir.schedule._instruction import step
from rx.tir.schedule._nests import (
    counters_for,
    nest_around,
    new_block,
    path_between,
    redirected,
    replaced_with_buffers,
    spatial_axes,
)
from rx.tir.schedule._reduction import decompose_reduction, initialiser
from rx.tir.schedule._tree import (
    Block,
    LoopRV,
    SBlockRV,
    ScheduleError,
    block_around,
    block_handle,
    check_no_effects,
    loops_in,
    name_of,
    replaced,
)


class ProductSteps(ScheduleBase):
    @step("CacheFactor", "block loop")
    def cache_factor(
        self, block: Block, loop: LoopRV, factor: int, dtype: str | None = None
    ) -> SBlockRV:
        """Compute factor 0 or 1 of a sum of products at the start of each iteration of a loop.

        The copy has an axis for each loop inside that the factor moves with, so it lies in the
        order of its use. A `dtype` must hold every value that the factor can have.
        """
        name, realize, stmt = self._pair(block, loop)
        body, copier = _cache_factor(self._kernel(name), realize, stmt, factor, dtype)
        self._commit(name, body)
        return block_handle(name, copier)

    @step("CacheOperand", "block loop")
    def cache_operand(
        self, block: Block, loop: LoopRV, read_buffer_index: int | str | Buffer
    ) -> SBlockRV:
        """As `cache_factor`, for a buffer of which an element-wise block reads one element."""
        name, realize, stmt = self._pair(block, loop)
        buffer, position = chosen_buffer(realize, "reads", read_buffer_index)
        self._record(read_buffer_index=position)
        body, copier = _cache_operand(self._kernel(name), realize, stmt, buffer)
        self._commit(name, body)
        return block_handle(name, copier)

    @step("CacheTotals", "block loop")
    def cache_totals(self, block: Block, loop: LoopRV) -> SBlockRV:
        """Keep a block's sums in "local" memory during a loop, and give the block that stores them.

        The copy has an axis for each spatial loop inside, so it is small however those were fused.
        The loops that start and store the sums are bound to threads as those are.
        """
        name, realize, stmt = self._pair(block, loop)
        body, storer = _cache_totals(self._kernel(name), realize, stmt)
        self._commit(name, body)
        return block_handle(name, storer)


def _cache_factor(
    kernel: Kernel, realize: SBlockRealize, loop: For, which: int, dtype: str | None
) -> tuple[Stmt, SBlock]:
    update = as_accumulation(realize.block.body)
    if update is None or update.guard is not None or not isinstance(update.term, Mul):
        raise ScheduleError(f"{name_of(realize)} is no sum of products")
    if which not in (0, 1):
        raise ScheduleError(f"a product has the factors 0 and 1, not {which!r}")
    factor = (update.term.a, update.term.b)[which]
    stored = DataType(dtype or factor.dtype)
    if not holds(stored, factor):
        raise ScheduleError(f"{stored} may not hold the values of `{factor}`")
    inner = _loops_between(kernel, loop, realize)
    bound = axis_values(realize)
    cache, value, used = _cache_for(kernel, realize, loop, inner, factor, stored)
    target = [_at(index, bound) for index in update.store.indices]
    spatial = [each for each in inner if mentions(each.loop_var, *target)]
    # A zero among the terms of an integer sum does no harm, so its lanes need no mask.
    lanes = [x for x in used if x.kind == ForKind.VECTORIZED and x not in spatial and stored.is_int]
    copier, nest = _copier(cache, value, realize, inner, used, spatial, lanes)

    element = builders.cast(factor.dtype, cache[[each.loop_var for each in used]])
    term = update.term._replace(**{"ab"[which]: element})
    reader = _reading(realize, update.term, term)
    if lanes and all(is_padded(_at(term, bound), each) for each in lanes):
        tests = conjuncts(realize.predicate)
        reader = reader._replace(predicate=conjunction(_at_first(test, lanes) for test in tests))
    return _with_copy(kernel, loop, cache, nest, realize, reader), copier


def _cache_operand(
    kernel: Kernel, realize: SBlockRealize, loop: For, buffer: Buffer
) -> tuple[Stmt, SBlock]:
    block, steps = realize.block, stmt_list(realize.block.body)
    if block.init is not None or not all(isinstance(s, (Bind, BufferStore)) for s in steps):
        raise ScheduleError(f"{name_of(realize)} is not element-wise")
    loads = [node for node in walk(block.body) if getattr(node, "buffer", None) is buffer]
    values = (s.value for s in steps if isinstance(s, (Bind, BufferStore)))
    certain = (node for value in values for node in post_order(value, always_computed))
    if len(loads) != 1 or not any(node is loads[0] for node in certain):
        raise ScheduleError(
            f"{name_of(realize)} does not always read one element of `{buffer.name}`"
        )
    inner = _loops_between(kernel, loop, realize)
    cache, value, used = _cache_for(kernel, realize, loop, inner, loads[0], buffer.dtype)
    copier, nest = _copier(cache, value, realize, inner, used, inner, ())
    reader = _reading(realize, loads[0], cache[[each.loop_var for each in used]])
    return _with_copy(kernel, loop, cache, nest, realize, reader), copier


def _cache_for(
    kernel: Kernel,
    realize: SBlockRealize,
    loop: For,
    inner: Sequence[For],
    factor: PrimExpr,
    stored: DataType,
) -> tuple[Buffer, PrimExpr, list[For]]:
    """The copy, the factor in terms of the loops, and those of them that are the copy's axes."""
    _check_unchanged(kernel, loop, factor)
    extents = {
        x.loop_var: x.extent
        for x in kernel.place(realize).path
        if isinstance(x, For) and normal_form(x.min) == 0 and is_stable(x.extent)
    }
    value = simplified(_at(factor, axis_values(realize)), extents)
    used = [each for each in inner if mentions(each.loop_var, value)]
    sources = [node.buffer.name for node in walk(factor) if isinstance(node, BufferLoad)]
    shape = [builders.maximum(each.extent, 0) for each in used]
    cache = Buffer(shape, stored, f"{next(iter(sources), 'factor')}_packed")
    return cache, value, used


def _reading(realize: SBlockRealize, value: PrimExpr, cached: PrimExpr) -> SBlockRealize:
    body = rewrite(realize.block.body, lambda old, new: cached if old is value else new, operands)
    return realize._replace(block=with_inferred_regions(realize.block._replace(body=body)))


def _with_copy(
    kernel: Kernel, loop: For, cache: Buffer, nest: Stmt, realize: Stmt, reader: Stmt
) -> Stmt:
    path, outer = kernel.place(realize).path, kernel.place(loop).path
    body = stmt_seq(AllocBuffer(cache), nest, replaced(path[len(outer) :], reader))
    return replaced(outer, loop._replace(body=body))


def _loops_between(kernel: Kernel, loop: For, realize: SBlockRealize) -> list[For]:
    inner = loops_in(path_between(kernel, loop, realize)[1:])
    extents = [each.extent for each in inner]
    if not is_stable(*extents, realize.predicate, *realize.iter_values) or any(
        normal_form(each.min) != 0 or each.thread_binding or mentions(each.loop_var, *extents)
        for each in inner
    ):
        raise ScheduleError(f"the loops inside {name_of(loop)} are no box that counts from 0")
    return inner


def _check_unchanged(kernel: Kernel, loop: For, factor: PrimExpr) -> None:
    check_no_effects(loop)
    changed: set[Any] = {a.buffer.data for a in kernel.within(loop) if a.is_write}
    changed |= {stmt.var for stmt in statements_in(loop.body) if isinstance(stmt, Bind)}
    changed |= {b.data for b, at in kernel.declarations.items() if is_within(at.path, loop)}
    has_views = any(not access.is_direct for access in kernel.within(loop))
    for node in walk(factor):
        if isinstance(node, (Buffer, Var)) and (
            has_views or getattr(node, "data", node) in changed
        ):
            raise ScheduleError(f"`{node.name}` may change while {name_of(loop)} runs")


def _copier(
    cache: Buffer,
    value: PrimExpr,
    realize: SBlockRealize,
    inner: Sequence[For],
    used: Sequence[For],
    spatial: Sequence[For],
    lanes: Sequence[For],
) -> tuple[SBlock, Stmt]:
    """The block that fills the copy, and its loops. It computes only what the sum would have."""
    others = [each for each in inner if each not in used]
    axes, counters = spatial_axes(cache.shape), counters_for(cache.shape)
    as_axes, as_counters = (
        dict(zip((each.loop_var for each in used), new, strict=True))
        for new in ([axis.var for axis in axes], counters)
    )
    padding, predicate = [], [each.extent > 0 for each in others]
    for test in conjuncts(realize.predicate):
        test = _at_first(test, others)
        own = [each for each in used if mentions(each.loop_var, test)]
        # A tile at the edge may compute on past it, which zeros make harmless.
        is_edge = own and all(each in spatial for each in own)
        if is_edge or any(each in lanes for each in own):
            padding.append(_at(test, as_axes))
        if not is_edge:
            predicate.append(_at(_at_first(test, lanes), as_counters))
    value = builders.cast(cache.dtype, _at(value, as_axes))
    if padding:
        value = builders.if_then_else(conjunction(padding), value, builders.cast(cache.dtype, 0))
    store = BufferStore(cache, value, [axis.var for axis in axes], span=realize.block.body.span)
    copier = new_block(cache.name, axes, store)
    loops = list(zip(counters, cache.shape, strict=True))
    return copier, nested(loops, SBlockRealize(counters, conjunction(predicate), copier))


def _at_first(test: PrimExpr, loops: Sequence[For]) -> PrimExpr:
    """A test in the first step of some loops, where it holds if it does in any."""
    own = [each for each in loops if mentions(each.loop_var, test)]
    if own and as_limit(test, own) is None:
        raise ScheduleError(f"`{test}` is not the limit of a split")
    return substitute(test, {each.loop_var: 0 for each in own})  # type: ignore[no-any-return]


def _at(root: Any, values: dict[Var, Any]) -> Any:
    return swapped(root, {var: builders.cast(var.dtype, x) for var, x in values.items()}, operands)


def _cache_totals(kernel: Kernel, realize: SBlockRealize, loop: For) -> tuple[Stmt, SBlock]:
    block, update = realize.block, as_accumulation(realize.block.body)
    if update is None or not isinstance(block.init, BufferStore):
        raise ScheduleError(f"{name_of(realize)} is no sum, or the like, with a `T.init`")
    decompose_reduction(kernel, realize, loop)  # It proves that each sum is whole, and made once.
    result, place, outer = update.store, kernel.place(realize), kernel.place(loop).path
    uses = [access for access in kernel.within(loop) if access.buffer is result.buffer]
    if block.init.buffer is not result.buffer or any(
        use.block is not realize or use.indices != uses[0].indices or not use.is_direct
        for use in uses
    ):
        raise ScheduleError(f"{name_of(loop)} has other uses of `{result.buffer.name}`")
    path = place.path[len(outer) - 1 :]
    loops = loops_in(path)
    spatial = [each for each in loops if each.loop_var._atom not in place.reducing]
    if any(normal_form(x.min) != 0 or not isinstance(normal_form(x.extent), int) for x in spatial):
        raise ScheduleError(f"the tile inside {name_of(loop)} has no fixed size", "split its loops")
    shape = [each.extent for each in spatial]
    totals = Buffer(shape, result.buffer.dtype, f"{result.buffer.name}_local", scope="local")
    total = BufferLoad(totals, [each.loop_var for each in spatial])
    first = block.init._replace(buffer=totals, indices=total.indices)
    _, start = initialiser(realize, first, loops, place.reducing)
    end, store = initialiser(realize, result._replace(value=total), loops, place.reducing, "store")
    adder = redirected(block._replace(init=None), result.buffer, total)
    sums = replaced(path, realize._replace(block=with_inferred_regions(adder)))
    if block_around(outer) and nest_around(outer) == outer:  # The block declares it.
        return replaced_with_buffers(outer, stmt_seq(start, sums, store), [totals]), end.block
    return replaced(outer, stmt_seq(AllocBuffer(totals), start, sums, store)), end.block
