"""The part of a kernel that a step has to understand."""

from __future__ import annotations

from rx.tir._function import PrimFunc
from rx.tir._stmt import For, SBlockRealize, Stmt, While
from rx.tir.analysis._accesses import Kernel
from rx.tir.analysis._paths import Path, shared_length
from rx.tir.schedule._tree import block_around


def scope_of(kernel: Kernel, *stmts: For | SBlockRealize) -> tuple[Kernel, Path]:
    """The block around some statements as a kernel of its own, if it is in a `while`; and its path.

    Nothing is known of how often such a block runs. Seen alone, the scalars from outside it are
    sizes and the buffers are parameters, so a step that is sound there is sound in each run.
    """
    paths = [kernel.place(stmt).path for stmt in stmts]
    path = block_around((*paths[0][: shared_length(*(p[:-1] for p in paths))], stmts[0]))
    has_views = any(isinstance(s, SBlockRealize) and s.block.match_buffers for s in path)
    if has_views or not any(isinstance(stmt, While) for stmt in path):
        return kernel, (kernel.func.body,)
    return kernel_of(kernel, path[-1], path[-1]), path


def kernel_of(kernel: Kernel, part: Stmt, body: Stmt) -> Kernel:
    """A kernel for a part of another, with the buffers from outside that part as parameters."""
    outer = [b for b, place in kernel.declarations.items() if part not in place.path]
    return Kernel(PrimFunc([*kernel.func.buffer_map.values(), *outer], body))
