"""Blocks for loops that were written without them, since schedules go by blocks."""

from __future__ import annotations

from collections.abc import Sequence

from rx.arith import normal_form
from rx.arith.nodes import Range, Var
from rx.tir._buffer import IterVar
from rx.tir._edit import swapped
from rx.tir._function import PrimFunc
from rx.tir._inspect import as_accumulation, is_stable, mentions
from rx.tir._stmt import (
    AllocBuffer,
    Bind,
    BufferStore,
    For,
    ForKind,
    SBlock,
    SBlockRealize,
    Stmt,
    in_loops,
    nest_of,
    statements_in,
    stmt_list,
    stmt_seq,
)
from rx.tir.analysis._regions import infer_regions
from rx.tir.analysis._stages import is_box, root_of, steps_of
from rx.tir.transform._blocks import lower_blocks


def raise_blocks(func: PrimFunc) -> PrimFunc:
    """Put a block in each outermost nest of serial loops that has none, and one around them all."""
    steps, root = steps_of(func), root_of(func)
    temporaries = list(root.alloc_buffers if root else ())
    if not any(isinstance(step, Bind) for step in steps):
        moved = [s for s in steps if isinstance(s, AllocBuffer) and is_stable(*s.buffer.shape)]
        temporaries += (step.buffer for step in moved)
        steps = [step for step in steps if step not in moved]
    body = stmt_seq(*(_raised(func, step) if _is_bare(step) else step for step in steps))
    block = SBlock((), (), (), "root", body, alloc_buffers=temporaries)
    return func.with_body(SBlockRealize((), True, block))


def _is_bare(step: Stmt) -> bool:
    return isinstance(step, For) and not any(
        (isinstance(stmt, For) and stmt.kind != ForKind.SERIAL)
        or (isinstance(stmt, SBlock) and stmt.iter_vars)
        for stmt in statements_in(step)
    )


def _raised(func: PrimFunc, step: Stmt) -> Stmt:
    loops, body = nest_of(lower_blocks(func.with_body(step)).body)
    while not is_box(loops):
        body = loops.pop()
    if not loops:
        return step
    init, *rest = stmt_list(body)
    inner, update = nest_of(rest[0]) if len(rest) == 1 else ([], body)
    if inner and is_box([*loops, *inner]) and _starts(init, update, inner):
        return _stage([*loops, *inner], inner, update, init)
    sum = as_accumulation(body)
    reduced = [loop for loop in loops if sum and not mentions(loop.loop_var, *sum.store.indices)]
    return _stage(loops, reduced, body, None)


def _starts(init: Stmt, update: Stmt, reduced: Sequence[For]) -> bool:
    """Whether a statement gives its first value to the element that a reduction updates."""
    if not isinstance(init, BufferStore) or not isinstance(update, BufferStore):
        return False
    return (
        as_accumulation(update) is not None
        and init.buffer is update.buffer
        and is_stable(*init.indices)
        and list(map(normal_form, init.indices)) == list(map(normal_form, update.indices))
        and not any(mentions(loop.loop_var, *update.indices) for loop in reduced)
    )


def _stage(loops: Sequence[For], reduced: Sequence[For], body: Stmt, init: Stmt | None) -> Stmt:
    axes = {
        loop.loop_var: IterVar(
            Range(loop.extent),
            Var(f"v_{loop.loop_var.name}", loop.loop_var.dtype),
            IterVar.CommReduce if loop in reduced else IterVar.DataPar,
        )
        for loop in loops
    }

    renamed = {var: axis.var for var, axis in axes.items()}
    body, init = swapped(body, renamed), init and swapped(init, renamed)
    reads, writes = infer_regions(body, init)
    name = writes[0].buffer.name if writes else "loops"
    block = SBlock(axes.values(), reads, writes, name, body, init)
    return in_loops(loops, SBlockRealize(axes, True, block))
