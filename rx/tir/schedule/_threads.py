"""What no step may do to loops over threads."""

from __future__ import annotations

from collections.abc import Iterator

from rx.tir._function import PrimFunc
from rx.tir._inspect import mentions
from rx.tir._stmt import statements_in
from rx.tir.analysis._accesses import Kernel
from rx.tir.analysis._dependence import carried_buffer
from rx.tir.analysis._paths import Path, is_within, paths_from
from rx.tir.schedule._tree import ScheduleError, name_of
from rx.tir.threads import tag_of


def check_threads(before: PrimFunc, after: PrimFunc) -> None:
    """Refuse a step that adds to what is wrong with a kernel's threads."""
    if (found := list(_mistakes(after))) and len(found) > len(list(_mistakes(before))):
        raise found[-1]


def _mistakes(func: PrimFunc) -> Iterator[ScheduleError]:
    if not any(map(tag_of, statements_in(func.body))):
        return
    for path in paths_from((func.body,)):
        if not (tag := tag_of(inner := path[-1])):
            continue
        launch = path[next(n for n, stmt in enumerate(path) if tag_of(stmt)) :]
        for outer in launch[:-1]:
            is_block = tag.startswith("blockIdx")
            if tag_of(outer) == tag and (is_block or mentions(outer.loop_var, inner)):
                yield ScheduleError(
                    f"{name_of(inner)} would depend on {name_of(outer)}, though both are {tag}",
                    'bind the outer loop before `compute_at`, and make the copy "shared"',
                )
        if tag.startswith("blockIdx") and not all(map(tag_of, launch)):
            yield from _waiting_blocks(Kernel(func), launch)


def _waiting_blocks(kernel: Kernel, launch: Path) -> Iterator[ScheduleError]:
    """Blocks cannot wait for each other, nor for what else their launch does."""
    loop, accesses = launch[-1], kernel.within(launch[0])
    written = {access.buffer for access in accesses if access.is_write}
    outside = {access.buffer for access in accesses if not is_within(access.place.path, loop)}
    passed = (access.buffer for access in kernel.within(loop) if access.buffer in written & outside)
    fixed = len(kernel.place(launch[0]).loops)
    if (buffer := next(passed, None) or carried_buffer(kernel, loop, fixed)) is not None:
        yield ScheduleError(
            f"the blocks of {name_of(loop)} would race on `{buffer.name}`",
            f"bind {tag_of(loop)} to a loop that is outside {name_of(launch[0])}",
        )
