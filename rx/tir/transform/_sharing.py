"""What the threads of a block share, and whether they may run one after another."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from rx.arith.nodes import Var
from rx.ir import UnsupportedError
from rx.tir._buffer import Buffer
from rx.tir._function import PrimFunc
from rx.tir._stmt import For, Stmt, While, statements_in
from rx.tir.analysis._accesses import Kernel
from rx.tir.analysis._dependence import owns
from rx.tir.analysis._paths import Path, paths_from
from rx.tir.threads import ALL_REDUCE, BARRIER, called_by, thread_of
from rx.tir.transform._launches import with_launches_as_loops


class Sharing(NamedTuple):
    """Temporaries by their `data`. Any other has a copy for each thread around its declaration."""

    shared: set[Var]  # One for the block, wherever it is declared.
    reduced: set[Var]  # Those of them that a block's reduction axis takes across threads.
    private: dict[Var, set[str]]  # One for each thread of these tags too.


def _tag(stmt: Stmt) -> str:
    return (isinstance(stmt, For) and stmt.thread_binding) or ""


def sharing_of(func: PrimFunc) -> Sharing | None:
    """None if the loops over threads give the right result when they run as plain loops."""
    func = with_launches_as_loops(func)
    if not any(map(_tag, statements_in(func.body))):
        return None
    paths = list(paths_from((func.body,)))
    for path in paths:
        _check_can_run(path)
    if not any(thread_of(path[-1]) for path in paths):
        return None
    kernel, sharing = Kernel(func), Sharing(set(), set(), {})
    must_meet = any(map(_threads_meet, paths))
    for buffer, declared in kernel.declarations.items():
        accesses = [access.place.path for access in kernel.accesses if access.buffer is buffer]
        if _is_reduced_across_threads(kernel, buffer):
            sharing.shared.add(buffer.data)
            sharing.reduced.add(buffer.data)
            must_meet |= any(_threads(read.place.path) for read in kernel.reads(buffer))
        elif buffer.storage_scope.startswith("shared"):
            sharing.shared.add(buffer.data)
            must_meet |= any(map(_threads, accesses))
        elif buffer.storage_scope == "global":
            if not _threads(declared.path):
                sharing.shared.add(buffer.data)
        elif tags := _copied_along(kernel, buffer):
            sharing.private[buffer.data] = tags
            must_meet |= not _ends_with_its_thread(accesses, len(declared.path))
    if must_meet:
        _check_scalars(kernel, sharing)
    return sharing if must_meet else None


def _threads(path: Path) -> list[For]:
    return list(filter(thread_of, path[:-1]))


def _check_can_run(path: Path) -> None:
    stmt, tags = path[-1], set(map(_tag, path[:-1])) - {""}
    problem = ""
    if called_by(stmt) == "tirx.ret" and tags:
        problem = "a `return` that ends only one thread"
    elif called_by(stmt) == BARRIER and getattr(stmt.value.args[0], "value", "") == "global":
        problem = "a barrier across blocks"
    elif _tag(stmt).startswith("blockIdx") and _tag(stmt) in tags:
        problem = f"a loop over {_tag(stmt)} inside another"
    if problem:
        raise UnsupportedError(f"rx cannot run {problem}", span=stmt.span)


def _threads_meet(path: Path) -> bool:
    """Whether threads wait for each other here, or an inner loop stands for the same threads."""
    tags = set(map(thread_of, _threads(path)))
    return thread_of(path[-1]) in tags or (
        bool(tags) and called_by(path[-1]) in (BARRIER, ALL_REDUCE)
    )


def _is_reduced_across_threads(kernel: Kernel, buffer: Buffer) -> bool:
    places = (write.place for write in kernel.writes(buffer))
    return any(loop.loop_var._atom in at.reducing for at in places for loop in _threads(at.path))


def _copied_along(kernel: Kernel, buffer: Buffer) -> set[str]:
    """The tags of the threads that need copies of their own of a local buffer.

    None do if an element tells which thread writes it. A schedule leaves such a buffer, which is
    as large as the whole result.
    """
    reads = kernel.reads(buffer)
    writes = kernel.writes(buffer) + [r for r in reads if called_by(r.place.path[-1]) == ALL_REDUCE]
    tags = {thread_of(loop) for write in writes for loop in _threads(write.place.path)}
    for write in writes:
        innermost = {thread_of(loop): loop.loop_var._atom for loop in _threads(write.place.path)}
        depths = [n for n, loop in enumerate(write.place.loops) if loop[0] in innermost.values()]
        if set(innermost) != tags or not all(owns([write], depth, 0) for depth in depths):
            return tags
    return set()


def _ends_with_its_thread(accesses: Sequence[Path], declared_at: int) -> bool:
    """Whether each thread is done with a buffer before the next one starts."""
    nests = [_threads(path[declared_at:]) for path in accesses]
    if not any(nests):
        return True
    if any(nest != nests[0] for nest in nests):
        return False
    around = accesses[0][declared_at : accesses[0].index(nests[0][-1])]
    loops = (stmt for stmt in around if isinstance(stmt, (For, While)))
    return all(map(_tag, loops))


def _check_scalars(kernel: Kernel, sharing: Sharing) -> None:
    """A name that changes is one variable to Python, but one for each thread to a GPU."""
    for buffer, declared in kernel.declarations.items():
        is_scalar = not buffer.shape and buffer.storage_scope == "global"
        if not is_scalar or buffer.data in sharing.reduced:
            continue
        for write in kernel.writes(buffer):
            if _threads(write.place.path[len(declared.path) :]):
                raise UnsupportedError(
                    f"threads change `{buffer.name}`, which is declared outside their loop",
                    'declare it inside, or make it a buffer with the scope "local" or "shared"',
                    write.node.span,
                )
