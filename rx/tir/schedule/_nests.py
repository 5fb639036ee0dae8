"""Blocks in their loops: taking such a nest apart, making a new one, and placing it."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any

from rx.arith import normal_form, variables_in
from rx.arith.nodes import IntImm, PrimExpr, Range, Var
from rx.ir import Attrs, rewrite
from rx.tir._buffer import Buffer, BufferLoad, IterVar
from rx.tir._edit import nested
from rx.tir._inspect import LoadOrStore, conjuncts, is_stable, mentions, operands, returned_value
from rx.tir._stmt import (
    BufferStore,
    For,
    ForKind,
    SBlock,
    SBlockRealize,
    SeqStmt,
    Stmt,
    statements_in,
)
from rx.tir.analysis._accesses import Kernel, Place
from rx.tir.analysis._paths import Path, is_within
from rx.tir.analysis._regions import infer_regions
from rx.tir.analysis._sweep import facts_of
from rx.tir.analysis._variables import undefined_vars
from rx.tir.schedule._tree import (
    ScheduleError,
    block_around,
    loops_in,
    name_of,
    own_loops,
    replaced,
)


def bindings(realize: SBlockRealize) -> list[tuple[IterVar, PrimExpr]]:
    """Each axis of a block, with its value."""
    return list(zip(realize.block.iter_vars, realize.iter_values, strict=True))


def tests_without(realize: SBlockRealize, variables: Collection[Var]) -> list[PrimExpr]:
    """The parts of a block's predicate that use none of some variables."""
    return [t for t in conjuncts(realize.predicate) if not any(mentions(v, t) for v in variables)]


def plain_loops(kernel: Kernel, realize: SBlockRealize) -> list[For]:
    """The loops of a block, if they hold nothing else and each runs over just one of its axes."""
    path, name = kernel.place(realize).path, name_of(realize)
    loops = own_loops(path)
    remedy = "take this step before those that change its loops"
    if any(
        outer.body is not inner for outer, inner in zip(loops, [*loops[1:], realize], strict=False)
    ):
        raise ScheduleError(f"the loops of {name} hold other statements too", remedy)
    unused = {loop.loop_var: loop for loop in loops}
    facts = facts_of(kernel.place(loops[0] if loops else realize).loops, kernel.sizes)
    for axis, value in bindings(realize):
        loop = unused.pop(value, None) if isinstance(value, Var) else None
        start, extent = (
            map(normal_form, (loop.min, loop.extent)) if loop else (normal_form(value), 1)
        )
        if not (
            start == 0 == normal_form(axis.dom.min)
            and extent == normal_form(axis.dom.extent)
            and is_stable(axis.dom.extent)
            and not any(mentions(other.loop_var, axis.dom.extent) for other in loops)
            and facts.proves(extent >= 0)
        ):
            raise ScheduleError(
                f"the axis `{axis.var.name}` of {name} is not one loop from 0 to its end", remedy
            )
    for loop in loops:
        if loop.loop_var in unused or loop.kind != ForKind.SERIAL or loop.annotations:
            raise ScheduleError(f"{name_of(loop)} is no plain loop over an axis of {name}", remedy)
    if not (isinstance(realize.predicate, IntImm) and realize.predicate.value):
        raise ScheduleError(f"{name} has a `T.where`", remedy)
    return loops


def path_between(kernel: Kernel, loop: For, realize: SBlockRealize) -> Path:
    """From a loop down to a block, both included, with only loops and sequences on the way."""
    path = kernel.place(realize).path
    between = path[len(kernel.place(loop).path) - 1 :]
    if not is_within(path, loop) or not all(isinstance(s, (For, SeqStmt)) for s in between[:-1]):
        raise ScheduleError(f"{name_of(loop)} is not one of the loops of {name_of(realize)}")
    return between


def loops_around(place: Place) -> list[For]:
    """The loops around a place that a new block is to go to."""
    loops = loops_in(place.path[:-1])
    if len(loops) < len(place.loops) or any(normal_form(loop.min) != 0 for loop in loops):
        raise ScheduleError("the loops around that place must all count from 0")
    return loops


def nest_around(path: Path) -> Path:
    """The path to the outermost statement around one that is still inside the same block."""
    depth = len(block_around(path))
    return path[: depth + 1 + isinstance(path[depth], SeqStmt)]


def check_no_return(stmt: Stmt) -> None:
    if any(returned_value(part) is not None for part in statements_in(stmt)):
        raise ScheduleError("the kernel may return before the copy is written back")


def new_block(
    name: str,
    axes: Sequence[IterVar],
    body: Stmt,
    init: Stmt | None = None,
    annotations: Mapping[str, Any] | Attrs | None = None,
) -> SBlock:
    return SBlock(axes, *infer_regions(body, init), name, body, init, annotations=annotations)


def spatial_axes(extents: Iterable[PrimExpr], stem: str = "v") -> list[IterVar]:
    return [IterVar(Range(size), f"{stem}{n}", IterVar.DataPar) for n, size in enumerate(extents)]


def counters_for(extents: Iterable[PrimExpr], stem: str = "ax") -> list[Var]:
    return [Var(f"{stem}{n}", size.dtype) for n, size in enumerate(extents)]


def pointwise(
    name: str, extents: Sequence[PrimExpr], store_at: Callable[[list[Var]], Stmt]
) -> tuple[Stmt, SBlockRealize]:
    """Loops over a box, and the block in them that runs a store for each point."""
    axes, counters = spatial_axes(extents), counters_for(extents)
    realize = SBlockRealize(counters, True, new_block(name, axes, store_at([a.var for a in axes])))
    return nested(list(zip(counters, extents, strict=True)), realize), realize


def twin_of(buffer: Buffer, scope: str) -> Buffer:
    return Buffer(buffer.shape, buffer.dtype, f"{buffer.name}_{scope}", scope=scope)


def copy_of(target: Buffer, source: Buffer, name: str) -> tuple[Stmt, SBlockRealize]:
    """Loops that copy all of a buffer, and their block."""
    return pointwise(name, source.shape, lambda at: BufferStore(target, BufferLoad(source, at), at))


def redirected(block: SBlock, buffer: Buffer, element: BufferLoad) -> SBlock:
    """A block that uses one element wherever it used a buffer. Its regions are still the old."""

    def change(old: Any, new: Any) -> Any:
        is_use = isinstance(new, LoadOrStore) and new.buffer is buffer
        return new._replace(buffer=element.buffer, indices=element.indices) if is_use else new

    return rewrite(block, change, operands)  # type: ignore[no-any-return]


def replaced_with_buffers(path: Path, new: Stmt, buffers: Iterable[Buffer]) -> Stmt:
    """As `replaced`, with new temporaries in the block around the statement."""
    scope: Any = block_around(path)
    if not scope:
        raise ScheduleError("there is no block around it to hold a temporary")
    block, buffers = scope[-1].block, list(buffers)
    visible = set(undefined_vars(scope[-1])) | {axis.var for axis in block.iter_vars}
    for size in (size for buffer in buffers for size in buffer.shape):
        if not visible.issuperset(variables_in(size)):
            raise ScheduleError(
                f"the size `{size}` of a temporary is not known at the block's start"
            )
    holder = scope[-1]._replace(
        block=block._replace(alloc_buffers=(*block.alloc_buffers, *buffers))
    )
    return replaced(scope, replaced((holder, *path[len(scope) :]), new))
