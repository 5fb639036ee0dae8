"""Moving a block into a loop of its consumers, or of its producers."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from rx.arith import normal_form
from rx.tir._stmt import For, SBlockRealize, Stmt, stmt_list
from rx.tir.analysis._accesses import Access, Kernel, positions_in
from rx.tir.analysis._dependence import owns
from rx.tir.analysis._paths import is_within
from rx.tir.analysis._sweep import facts_of
from rx.tir.schedule._base import ScheduleBase
from rx.tir.schedule._footprint import Footprint
from rx.tir.schedule._handles import INLINE, Block, LoopRV
from rx.tir.schedule._inverse import inverse_of
from rx.tir.schedule._registry import KINDS, step
from rx.tir.schedule._scope import scope_of
from rx.tir.schedule._stages import (
    box_run_by,
    check_declared,
    check_final,
    check_stage,
    check_temporary,
    inputs_of,
    outputs_of,
    readers_of,
    where,
)
from rx.tir.schedule._tree import (
    ScheduleError,
    block_around,
    find,
    inserted,
    key_of,
    name_of,
    replaced,
)


class ComputeAtSteps(ScheduleBase):
    @step("ComputeAt", "block loop")
    def compute_at(
        self, block: Block, loop: LoopRV, preserve_unit_loops: bool = False, index: int = -1
    ) -> None:
        """Move a block into a loop of its consumers, to compute what each iteration reads.

        `index` is its position in the loop: -1 for the last possible, -2 for the first.
        """
        self._move(compute_at, "ComputeInline", block, loop, preserve_unit_loops, index)

    @step("ReverseComputeAt", "block loop")
    def reverse_compute_at(
        self, block: Block, loop: LoopRV, preserve_unit_loops: bool = False, index: int = -1
    ) -> None:
        """Move a block into a loop of its producers, to use what each iteration finishes."""
        self._move(
            reverse_compute_at, "ReverseComputeInline", block, loop, preserve_unit_loops, index
        )

    def _move(
        self, move: Callable[..., Stmt], inline: str, block: Block, loop: LoopRV, *options: Any
    ) -> None:
        if isinstance(loop, LoopRV) and loop._is_mark:
            if loop._key == INLINE:
                self._take(KINDS[inline], [block], {})
            return
        name, realize, stmt = self._pair(block, loop)
        scope, path = scope_of(self._kernel(name), realize, stmt)
        self._commit(name, replaced(path, move(scope, realize, stmt, *options)))


def compute_at(
    kernel: Kernel, realize: SBlockRealize, loop: For, keep_units: bool, index: int
) -> Stmt:
    _check_movable(kernel, realize, loop)
    check_temporary(kernel, realize)
    reads = readers_of(kernel, realize)
    if not reads:
        raise ScheduleError(f"nothing reads what {name_of(realize)} writes")
    for read in reads:
        if not is_within(read.place.path, loop.body):
            raise ScheduleError(f"{where(read)} reads `{read.buffer.name}` outside {name_of(loop)}")
        if read.is_init:
            _check_starts_inside(kernel, read, loop)
    writes = [write for buffer in outputs_of(kernel, realize) for write in kernel.writes(buffer)]
    inverse, *others = (inverse_of(kernel, realize, write) for write in writes)
    element = list(map(normal_form, inverse.element))
    if any(len(access.indices) != len(element) for access in (*reads, *writes)) or any(
        other.at(element) != inverse.axes for other in others
    ):
        raise ScheduleError(f"{name_of(realize)} indexes its outputs in different ways")
    nest = Footprint(kernel, loop.body, realize.block, inverse, keep_units).around(reads)
    return _moved(kernel, realize, loop, nest, index)[0].func.body


def reverse_compute_at(
    kernel: Kernel, realize: SBlockRealize, loop: For, keep_units: bool, index: int
) -> Stmt:
    _check_movable(kernel, realize, loop)
    box = box_run_by(kernel, realize)
    feeds = [
        (write, inverse_of(kernel, realize, read))
        for read in inputs_of(kernel, realize)
        for write in kernel.writes(read.buffer)
        if is_within(write.place.path, loop.body) and read.is_direct
    ]
    if not feeds:
        raise ScheduleError(f"nothing in {name_of(loop)} writes what {name_of(realize)} reads")
    write, inverse = max(feeds, key=lambda feed: (len(feed[1].axes), feed[0].order))
    nest = Footprint(kernel, loop.body, realize.block, inverse, keep_units, box).along(write)
    after, moved = _moved(kernel, realize, loop, nest, index)
    if box_run_by(after, moved) != box:
        raise ScheduleError(f"{name_of(realize)} would not run for every value of its axes")
    _check_reduces_once(after, moved)
    return after.func.body


def _check_starts_inside(kernel: Kernel, read: Access, loop: For) -> None:
    """An `init` runs even for no terms, but the blocks in its loops do not."""
    around = read.place.loops[: len(kernel.place(loop).loops) + 1]
    facts = facts_of((), kernel.sizes)
    if any(counter in read.place.reducing and not facts.proves(n >= 1) for counter, n in around):
        raise ScheduleError(
            f"{where(read)} needs `{read.buffer.name}` in its `init`, even for no terms",
            "call `decompose_reduction` first",
        )


def _check_movable(kernel: Kernel, realize: SBlockRealize, loop: For) -> None:
    path, target = kernel.place(realize).path, kernel.place(loop).path
    if is_within(path, loop):
        raise ScheduleError(f"{name_of(realize)} is inside {name_of(loop)} already")
    if block_around(path) != block_around(target):
        raise ScheduleError(f"{name_of(realize)} and {name_of(loop)} are in different blocks")
    check_stage(kernel, realize)
    check_final(kernel, [*inputs_of(kernel, realize), *readers_of(kernel, realize)])


def _moved(
    kernel: Kernel, realize: SBlockRealize, loop: For, nest: Stmt, index: int
) -> tuple[Kernel, SBlockRealize]:
    """The kernel with `nest` in the loop in place of the block, once it is known to be sound."""
    writes = [w for read in inputs_of(kernel, realize) for w in kernel.writes(read.buffer)]
    first = max(positions_in(loop.body, writes), default=-1) + 1
    reads = readers_of(kernel, realize)
    last = min(positions_in(loop.body, reads), default=len(stmt_list(loop.body)))
    position = {-1: last, -2: first}.get(index, index)
    if index not in (-1, -2) and not first <= index <= last:
        raise ScheduleError(f"the index must be -1, -2 or from {first} to {last}, not {index}")
    path = find(replaced(kernel.place(realize).path, None), loop.loop_var)
    after = kernel.with_body(inserted((*path, path[-1].body), position, nest))
    moved = find(after.func.body, key_of(realize))[-1]
    check_declared(after, after.within(moved))
    check_stage(after, moved)
    check_final(after, [*inputs_of(after, moved), *readers_of(after, moved)])
    return after, moved


def _check_reduces_once(kernel: Kernel, realize: SBlockRealize) -> None:
    """No loop inside the outermost one of a reduction may repeat a step of it."""
    place = kernel.place(realize)
    reducing = [n for n, loop in enumerate(place.loops) if loop.counter in place.reducing]
    for buffer in outputs_of(kernel, realize) if reducing else ():
        for depth in range(reducing[0], len(place.loops)):
            if depth not in reducing and not owns(kernel.writes(buffer), depth, reducing[0]):
                raise ScheduleError(f"{name_of(realize)} would add some terms more than once")
