"""Looking up indices in tables, in place of dividing to find them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from functools import partial
from typing import Any

from rx.arith import Dim, normal_form, substitute, to_expr, variables_in
from rx.arith.nodes import IntImm, PrimExpr, Var
from rx.ir import as_text, rewrite
from rx.tir._buffer import Buffer, BufferLoad
from rx.tir._inspect import DIVISIONS, LoadOrStore, is_stable, mentions, operands, walk
from rx.tir._stmt import BufferStore, SBlockRealize, Stmt, stmt_seq
from rx.tir.analysis._accesses import Kernel
from rx.tir.schedule._base import ScheduleBase
from rx.tir.schedule._handles import Block, SBlockRV, block_handle
from rx.tir.schedule._indices import stays_in_domain
from rx.tir.schedule._nests import nest_around, pointwise, replaced_with_buffers
from rx.tir.schedule._registry import step
from rx.tir.schedule._tree import replaced


class CacheIndexSteps(ScheduleBase):
    @step("CacheIndex", "block")
    def cache_index(self, block: Block, storage_scope: str, cse_thresh: int = 0) -> list[SBlockRV]:
        """Make a table of each index that divides, and that a block uses `cse_thresh` times.

        Gives the blocks that fill the tables.
        """
        name, realize = self._block(block)
        scope = as_text(storage_scope, "a scope")
        body, fillers = _tabulated(self._kernel(name), realize, scope, cse_thresh)
        self._commit(name, body)
        return [block_handle(name, filler.block) for filler in fillers]


def _tabulated(
    kernel: Kernel, realize: SBlockRealize, scope: str, least_uses: int
) -> tuple[Stmt, list[SBlockRealize]]:
    sizes = {var for size in kernel.sizes for var in variables_in(to_expr(size))}
    axes = [
        axis
        for axis in realize.block.iter_vars
        if normal_form(axis.dom.min) == 0
        and set(variables_in(axis.dom.extent)) <= sizes
        and stays_in_domain(kernel, realize, axis)
    ]
    known = sizes | {axis.var for axis in axes}
    accesses = (node for node in walk(realize.block) if isinstance(node, LoadOrStore))
    indices = [i for node in accesses for i in node.indices if _is_worth_a_table(i, known)]
    uses = Counter(map(normal_form, indices))
    loads: dict[Dim, BufferLoad] = {}
    stages = []
    for index in indices:
        if (dim := normal_form(index)) not in loads and uses[dim] >= least_uses:
            used = [axis for axis in axes if mentions(axis.var, index)]
            shape, number = [axis.dom.extent for axis in used], len(loads)
            table = Buffer(shape, index.dtype, f"index_var_{number}", scope=scope)
            loads[dim] = BufferLoad(table, [axis.var for axis in used])
            stages.append(pointwise(f"index_{number}", shape, partial(_entry, loads[dim], index)))
    if not loads:
        return kernel.func.body, []

    def change(old: Any, new: Any) -> Any:
        if not isinstance(new, LoadOrStore):
            return new
        return new._replace(indices=tuple(loads.get(normal_form(i), i) for i in new.indices))

    path = kernel.place(realize).path
    site = nest_around(path)
    user = replaced(path[len(site) - 1 :], rewrite(realize, change, operands))
    new = stmt_seq(*(nest for nest, _ in stages), user)
    body = replaced_with_buffers(site, new, [load.buffer for load in loads.values()])
    return body, [filler for _, filler in stages]


def _is_worth_a_table(index: PrimExpr, known: set[Var]) -> bool:
    """Whether an index divides, but never by what could be 0 where the block does not run."""
    divisors = [node.b for node in walk(index) if isinstance(node, DIVISIONS)]
    return (
        bool(divisors)
        and index.dtype.lanes == 1
        and all(isinstance(divisor, IntImm) and divisor.value for divisor in divisors)
        and is_stable(index)
        and set(variables_in(index)) <= known
    )


def _entry(load: BufferLoad, index: PrimExpr, point: Sequence[Var]) -> Stmt:
    value = substitute(index, dict(zip(load.indices, point, strict=True)))
    return BufferStore(load.buffer, value, point)
