"""Cutting a loop into pieces that run one after another."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from itertools import accumulate
from typing import Any

from rx.arith import atoms, builders, normal_form
from rx.arith.nodes import PrimExpr, Range, Var
from rx.ir import nodes_in, post_order, rewrite
from rx.tir._buffer import Buffer, BufferRegion, IterVar
from rx.tir._stmt import For, SBlock, SBlockRealize, Stmt, statements_in, stmt_seq
from rx.tir.analysis._accesses import Kernel
from rx.tir.analysis._dependence import starts_once
from rx.tir.schedule._base import ScheduleBase
from rx.tir.schedule._handles import LoopRV, loop_handle
from rx.tir.schedule._loops import check_plain
from rx.tir.schedule._registry import step
from rx.tir.schedule._tree import ScheduleError, child_blocks, name_of, replaced, without_init


class PartitionSteps(ScheduleBase):
    @step("LoopPartition", "loop *factors")
    def loop_partition(
        self,
        loop: LoopRV,
        factors: Sequence[int | PrimExpr | None],
        preserve_unit_iters: bool = True,
    ) -> list[LoopRV]:
        """Make consecutive loops of these extents out of one. None, or one more loop, is the rest.

        Each gets a copy of the blocks, such as "B_i0" for a block "B" and a loop `i`. Without
        `preserve_unit_iters`, those in a loop of one step get its value in place of its variable.
        """
        name, stmt = self._resolve(loop, LoopRV)
        kernel = self._kernel(name)
        pieces = _pieces(kernel, stmt, list(map(self._factor, factors)), preserve_unit_iters)
        path = kernel.place(stmt).path
        stem = "".join(f"{child[-1].block.name_hint}_" for child in child_blocks(path)[:1])
        parts = (_wrapped(f"{stem}{piece.loop_var.name}_partition", piece) for piece in pieces)
        whole = _wrapped(f"{stem}{stmt.loop_var.name}_common", stmt_seq(*parts))
        self._commit(name, replaced(path, whole))
        return [loop_handle(name, piece.loop_var) for piece in pieces]


def _wrapped(name: str, body: Stmt) -> Stmt:
    return SBlockRealize((), True, SBlock((), (), (), name, body))


def _pieces(
    kernel: Kernel, loop: For, factors: Sequence[PrimExpr | None], keep_units: bool
) -> list[For]:
    check_plain(loop)
    start, length = normal_form(loop.min), normal_form(loop.extent)
    given = [normal_form(factor) for factor in factors if factor is not None]
    numbers = [n for n in given if isinstance(n, int) and n > 0]
    if not isinstance(start, int) or not isinstance(length, int):
        raise ScheduleError(f"the bounds of {name_of(loop)} are not constant")
    if not given or len(numbers) < len(given) or len(factors) - len(given) > 1:
        raise ScheduleError("give positive constants as factors, and leave at most one as None")
    if (rest := length - sum(numbers)) < 1:
        raise ScheduleError(f"the factors leave no rest of the {length} steps of {name_of(loop)}")
    numbers.insert(next((n for n, f in enumerate(factors) if f is None), len(factors)), rest)
    started = _started_by(kernel, loop)
    return [
        _piece(loop, n, first, extent, started if n else (), keep_units)
        for n, (first, extent) in enumerate(
            zip(accumulate([start, *numbers]), numbers, strict=False)
        )
    ]


def _started_by(kernel: Kernel, loop: For) -> list[Stmt]:
    """The reductions whose `init` only runs in the loop's first iteration."""
    return [
        stmt
        for stmt in statements_in(loop)
        if isinstance(stmt, SBlockRealize)
        and stmt.block.init is not None
        and any(
            loop.loop_var._atom in atoms(kernel.dimension(axis.var))
            for axis in stmt.block.iter_vars
            if axis.iter_type == IterVar.CommReduce
        )
        and starts_once(kernel, stmt)
    ]


def _piece(
    loop: For, position: int, first: int, extent: int, started: Collection[Stmt], keep_units: bool
) -> For:
    """A copy of the loop over part of its range, with variables and temporaries of its own."""
    var = loop.loop_var
    counter = Var(f"{var.name}{position}", var.dtype)
    start, length = (builders.const(n, var.dtype) for n in (first, extent))
    copies: dict[Var, PrimExpr] = {var: counter if keep_units or extent > 1 else start}
    for node in post_order(loop.body):
        for bound in nodes_in([getattr(node, field) for field in node._binders]):
            if isinstance(old := bound.data if isinstance(bound, Buffer) else bound, Var):
                copies[old] = Var(old.name, old.type_annotation)

    def change(old: Any, new: Any) -> Any:
        if isinstance(old, Var):
            return copies.get(old, old)
        if not isinstance(new, SBlockRealize):
            return new
        block = without_init(new.block) if old in started else new.block
        is_restarted = position and block.init is not None
        axes = [
            axis._replace(dom=Range.from_min_extent(builders.const(first, axis.dtype), extent))
            if value is var and not (is_restarted and axis.iter_type == IterVar.CommReduce)
            else axis
            for axis, value in zip(block.iter_vars, old.iter_values, strict=True)
        ]
        block = block._replace(name_hint=f"{block.name_hint}_{counter.name}", iter_vars=tuple(axes))
        return new._replace(block=_with_whole_regions(block))

    return loop._replace(
        loop_var=counter, min=start, extent=length, body=rewrite(loop.body, change)
    )


def _with_whole_regions(block: SBlock) -> SBlock:
    """As in TVM, a region that is indexed by an axis takes in all of that axis."""
    domains: dict[Any, Range] = {axis.var: axis.dom for axis in block.iter_vars}

    def widened(part: BufferRegion) -> BufferRegion:
        ranges = (domains.get(r.min, r) if normal_form(r.extent) == 1 else r for r in part.region)
        return BufferRegion(part.buffer, list(ranges))

    reads, writes = (tuple(map(widened, side)) for side in (block.reads, block.writes))
    return block._replace(reads=reads, writes=writes)
