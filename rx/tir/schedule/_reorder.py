"""Putting loops in another order."""

from __future__ import annotations

from collections.abc import Sequence

from rx.arith.builders import convert
from rx.tir._inspect import as_accumulation, mentions
from rx.tir._stmt import BufferStore, For, Stmt, in_loops
from rx.tir.analysis._accesses import Access, Kernel
from rx.tir.analysis._dependence import conflicts, is_private, owns, starts_once
from rx.tir.schedule._base import ScheduleBase
from rx.tir.schedule._handles import Block, LoopRV
from rx.tir.schedule._loops import check_bounds
from rx.tir.schedule._registry import step
from rx.tir.schedule._scope import scope_of
from rx.tir.schedule._tree import ScheduleError, check_no_effects, name_of, replaced


class ReorderSteps(ScheduleBase):
    @step("Reorder", "*ordered_loops")
    def reorder(self, *ordered_loops: LoopRV) -> None:
        """Put loops of one nest in this order. Those that are not listed keep their places."""
        if ordered_loops:
            name, stmts = self._loops(ordered_loops)
            scope, path = scope_of(self._kernel(name), *stmts)
            self._commit(name, replaced(path, reorder(scope, stmts)))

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


def reorder(kernel: Kernel, order: Sequence[For]) -> Stmt:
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
    _check_interchange(kernel, band, after)
    return replaced(paths[0], in_loops(after, band[-1].body))


def _check_interchange(kernel: Kernel, before: Sequence[For], after: Sequence[For]) -> None:
    """The loops whose iterations meet on an element must keep their order among themselves."""
    check_no_effects(before[0])
    fixed = len(kernel.place(before[0]).loops)
    for buffer, accesses in conflicts(kernel, before[0], fixed).items():
        meeting = [loop for n, loop in enumerate(before) if not owns(accesses, fixed + n, fixed)]
        moved = [loop for loop in after if loop in meeting]
        if moved == meeting or is_private(kernel, buffer, before[-1]):
            continue
        if not is_commutative(kernel, accesses, meeting):
            first, second = next((a, b) for a, b in zip(meeting, moved, strict=True) if a is not b)
            raise ScheduleError(
                f"{name_of(first)} and {name_of(second)} may both come back to an element of "
                f"`{buffer.name}`, which would then be read or written in another order"
            )


def is_commutative(kernel: Kernel, accesses: Sequence[Access], loops: Sequence[For]) -> bool:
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
