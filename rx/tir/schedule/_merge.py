"""Making one loop out of several that stand side by side."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import combinations

from rx.arith import normal_form, substitute
from rx.arith.nodes import Var
from rx.tir._buffer import Buffer
from rx.tir._inspect import has_effects
from rx.tir._stmt import For, SeqStmt, Stmt, in_loops, stmt_seq
from rx.tir.analysis._accesses import Kernel
from rx.tir.analysis._dependence import owns
from rx.tir.analysis._paths import Path, shared_length
from rx.tir.schedule._base import ScheduleBase
from rx.tir.schedule._handles import LoopRV, loop_handle
from rx.tir.schedule._loops import check_plain
from rx.tir.schedule._registry import step
from rx.tir.schedule._tree import ScheduleError, name_of, replaced


class MergeSteps(ScheduleBase):
    @step("Merge", "*loops")
    def merge(self, *loops: LoopRV) -> LoopRV:
        """Run the bodies of loops with the same bounds in one loop, where the last of them is.

        The loops around them are merged too, up to the one that they share.
        """
        name, stmts = self._loops(loops)
        body, var = _merge(self._kernel(name), stmts)
        self._commit(name, body)
        return loop_handle(name, var)


def _merge(kernel: Kernel, loops: Sequence[For]) -> tuple[Stmt, Var]:
    site, nests = _nests(kernel, loops)
    counters = [Var(f"{loop.loop_var.name}_m", loop.loop_var.dtype) for loop in nests[0]]
    bodies = [
        substitute(nest[-1].body, {a.loop_var: b for a, b in zip(nest, counters, strict=True)})
        for nest in nests
    ]
    around = [a._replace(loop_var=b) for a, b in zip(nests[0], counters, strict=True)]
    merged = in_loops(around, stmt_seq(*bodies))
    parts, moved = site[-1].seq, [nest[0] for nest in nests]
    first, *_, last = sorted(map(parts.index, moved))
    kept = [part for part in parts[:last] if part not in moved]
    after = kernel.with_body(replaced(site, stmt_seq(*kept, merged, *parts[last + 1 :])))
    if any(map(has_effects, parts[first : last + 1])):
        raise ScheduleError("there is a call, `assert` or `return` whose order matters")
    fixed = len(after.place(merged).loops)
    for earlier, later in combinations(parts[first : last + 1], 2):
        for buffer in _meeting_points(kernel, earlier, later) if earlier in moved else ():
            if later not in moved[moved.index(earlier) :]:
                raise ScheduleError(
                    f"{name_of(earlier)} would move past another use of `{buffer.name}`"
                )
            accesses = [access for access in after.within(merged) if access.buffer is buffer]
            accesses.sort(key=lambda access: not access.is_write)
            if not all(owns(accesses, n, n) for n in range(fixed, fixed + len(counters))):
                raise ScheduleError(
                    f"{name_of(earlier)} and {name_of(later)} may come to an element of "
                    f"`{buffer.name}` in different iterations"
                )
    return after.func.body, counters[-1]


def _nests(kernel: Kernel, loops: Sequence[For]) -> tuple[Path, list[Path]]:
    """The sequence that holds the loops, and for each the loops from there down to it."""
    if len(loops) < 2 or len(set(map(id, loops))) < len(loops):
        raise ScheduleError("give two or more different loops")
    paths = [kernel.place(loop).path for loop in loops]
    site = paths[0][: shared_length(*paths)]
    nests = [path[len(site) :] for path in paths]
    if (
        not isinstance(site[-1], SeqStmt)
        or len(set(map(len, nests))) > 1
        or not all(isinstance(stmt, For) for nest in nests for stmt in nest)
    ):
        raise ScheduleError("the loops are not equally deep in nests that stand side by side")
    for level in zip(*nests, strict=True):
        for loop in level:
            check_plain(loop)
            if _bounds(loop) != _bounds(level[0]):
                raise ScheduleError(f"{name_of(level[0])} and {name_of(loop)} have other bounds")
    return site, nests


def _bounds(loop: For) -> tuple[object, ...]:
    return normal_form(loop.min), normal_form(loop.extent)


def _meeting_points(kernel: Kernel, a: Stmt, b: Stmt) -> list[Buffer]:
    """The buffers that both statements use, and at least one writes."""
    mine, theirs = kernel.within(a), kernel.within(b)
    both = {access.buffer for access in mine} & {access.buffer for access in theirs}
    return list({x.buffer: None for x in (*mine, *theirs) if x.is_write and x.buffer in both})
