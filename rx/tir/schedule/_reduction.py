"""Taking the `init` of a reduction out of its loops."""

from __future__ import annotations

from rx.arith import substitute
from rx.arith.nodes import PrimExpr, Var
from rx.tir._buffer import Buffer, IterVar
from rx.tir._inspect import conjuncts, mentions, walk
from rx.tir._stmt import For, SBlock, SBlockRealize, Stmt, stmt_seq
from rx.tir.analysis._accesses import Kernel
from rx.tir.analysis._dependence import owns, starts_once
from rx.tir.analysis._paths import is_within
from rx.tir.analysis._regions import infer_regions
from rx.tir.schedule._base import ScheduleBase
from rx.tir.schedule._handles import Block, LoopRV, SBlockRV, block_handle
from rx.tir.schedule._nests import path_between
from rx.tir.schedule._registry import step
from rx.tir.schedule._scope import scope_of
from rx.tir.schedule._spelling import conjunction
from rx.tir.schedule._stages import where
from rx.tir.schedule._tree import ScheduleError, check_no_effects, name_of, replaced, without_init
from rx.tir.threads import thread_of


class ReductionSteps(ScheduleBase):
    @step("DecomposeReduction", "block loop")
    def decompose_reduction(self, block: Block, loop: LoopRV) -> SBlockRV:
        """Move a block's `init` into a block of its own just before the loop, and give that."""
        name, realize, stmt = self._pair(block, loop)
        scope, path = scope_of(self._kernel(name), realize, stmt)
        body, start = decompose_reduction(scope, realize, stmt)
        self._commit(name, replaced(path, body))
        return block_handle(name, start.block)


def decompose_reduction(
    kernel: Kernel, realize: SBlockRealize, loop: For
) -> tuple[Stmt, SBlockRealize]:
    """The new body, and the block that initialises."""
    block, place, outer = realize.block, kernel.place(realize), kernel.place(loop).path
    if block.init is None:
        raise ScheduleError(f"{name_of(realize)} has no `T.init`")
    between = path_between(kernel, loop, realize)
    check_reduces_inside(kernel, realize, loop)
    check_init_may_precede(kernel, realize, loop)
    loops = [stmt for stmt in between if isinstance(stmt, For)]
    start, nest = initialiser(realize, block.init, loops, place.reducing)
    for each in loops:
        if each.loop_var._atom in place.reducing and thread_of(each):
            raise ScheduleError(f"threads share {name_of(each)}, and combine their results in it")
    rest = without_init(block)._replace(name_hint=f"{block.name_hint}_update")
    update = realize._replace(block=rest)
    return replaced(outer, stmt_seq(nest, replaced(between, update))), start


def check_reduces_inside(kernel: Kernel, realize: SBlockRealize, loop: For) -> None:
    place = kernel.place(realize)
    for counter, extent in place.loops[: len(kernel.place(loop).loops)]:
        if counter in place.reducing and extent != 1:
            raise ScheduleError(
                f"loop `{counter.source.name}` of the reduction is outside {name_of(loop)}, "
                "so the result would be reset at each of its steps",
                f"decompose at `{counter.source.name}` or further out",
            )


def check_init_may_precede(kernel: Kernel, realize: SBlockRealize, loop: For) -> None:
    """Refuse unless a block's `init` may run for all of a loop's iterations before the first."""
    place, fixed, name = kernel.place(realize), len(kernel.place(loop).loops), name_of(realize)
    block = realize.block
    inner = [*block.alloc_buffers, *(view.buffer for view in block.match_buffers)]
    uses_inner = block.init is not None and any(
        node in inner for node in walk(block.init) if isinstance(node, Buffer)
    )
    if uses_inner or not starts_once(kernel, realize):
        raise ScheduleError(f"{name} is not a plain reduction with loops of its own")
    check_no_effects(realize)
    spatial = [n for n in range(fixed, len(place.loops)) if place.loops[n][0] not in place.reducing]
    for start in kernel.within(block.init) if block.init else ():
        rivals = [a for a in kernel.within(loop) if a.buffer is start.buffer and a is not start]
        if not start.is_write:
            rivals = [access for access in rivals if access.is_write]
        elif not all(owns([start], depth, fixed) for depth in spatial):
            raise ScheduleError(
                f"{name} may compute an element more than once in {name_of(loop)}",
                "decompose at a loop further in",
            )
        for rival in rivals:
            is_own = start.is_write and is_within(rival.place.path, realize)
            if is_own and (
                rival.indices == start.indices
                or all(owns([start, rival], n, fixed) for n in spatial)
            ):
                continue
            shared = range(fixed, start.place.shared_depth(rival.place))
            is_later = start.is_write and rival.order > start.order
            if not is_later or not all(owns([start, rival], n, fixed) for n in shared):
                raise ScheduleError(
                    f"{where(rival)} uses `{start.buffer.name}` in {name_of(loop)}, "
                    f"and could tell that {name} is initialised earlier"
                )


def initialiser(
    realize: SBlockRealize,
    init: Stmt,
    loops: list[For],
    reducing: frozenset[object],
    suffix: str = "init",
) -> tuple[SBlockRealize, Stmt]:
    """The block that runs `init`, and its copy of the spatial loops."""
    renamed: dict[Var, PrimExpr] = {}
    axes, values = [], []
    for axis, value in zip(realize.block.iter_vars, realize.iter_values, strict=True):
        if axis.iter_type == IterVar.CommReduce:
            renamed[axis.var] = axis.dom.min
        else:
            axes.append(IterVar(axis.dom, Var(axis.var.name, axis.dtype), axis.iter_type))
            values.append(value)
            renamed[axis.var] = axes[-1].var
    dropped = [loop.loop_var for loop in loops if loop.loop_var._atom in reducing]
    tests = [t for t in conjuncts(realize.predicate) if not any(mentions(v, t) for v in dropped)]
    used = [loop for loop in loops if mentions(loop.loop_var, *values, *tests, init)]
    kept = [loop for loop in used if loop.loop_var._atom not in reducing]
    renamed |= {loop.loop_var: loop.min for loop in loops}
    renamed |= {k.loop_var: Var(f"{k.loop_var.name}_{suffix}", k.loop_var.dtype) for k in kept}
    body = substitute(init, renamed)
    name, annotations = f"{realize.block.name_hint}_{suffix}", realize.block.annotations
    block = SBlock(axes, *infer_regions(body), name, body, annotations=annotations)
    start = substitute(SBlockRealize(values, conjunction(reversed(tests)), block), renamed)
    nest: Stmt = start
    for loop in reversed(kept):
        nest = substitute(loop._replace(body=stmt_seq()), renamed)._replace(body=nest)
    return start, nest
