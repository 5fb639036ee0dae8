"""Giving a block other axes, with a loop for each."""

from __future__ import annotations

from collections.abc import Sequence

from rx.arith import substitute, variables_in
from rx.arith.nodes import IntImm, PrimExpr, Range, Var
from rx.tir._buffer import IterVar
from rx.tir._edit import nested
from rx.tir._index_map import IndexMap
from rx.tir._inspect import widest
from rx.tir._stmt import For, SBlock, SBlockRealize, Stmt
from rx.tir.analysis._accesses import Kernel
from rx.tir.analysis._dependence import conflicts, owns
from rx.tir.schedule._base import ScheduleBase
from rx.tir.schedule._handles import Block
from rx.tir.schedule._indices import Shortener
from rx.tir.schedule._maps import MapLike, as_map, fitted, inverted, mapped_shape
from rx.tir.schedule._nests import plain_loops
from rx.tir.schedule._registry import step
from rx.tir.schedule._reorder import is_commutative
from rx.tir.schedule._tree import ScheduleError, check_no_effects, name_of, replaced


class BlockLayoutSteps(ScheduleBase):
    @step("TransformBlockLayout", "block")
    def transform_block_layout(self, block: Block, index_map: MapLike) -> None:
        """Replace a block's axes, and its loops, by those that a map makes of them."""
        name, realize = self._block(block)
        kernel, extents = self._kernel(name), [axis.dom.extent for axis in realize.block.iter_vars]
        index_map, separators = as_map(index_map, extents)
        if separators:
            raise ScheduleError("only the axes of a buffer can have separators")
        index_map = fitted(kernel, substitute(index_map, self._samples), widest(extents))
        self._record(index_map=index_map)
        body, new = _transformed(kernel, realize, index_map)
        self._commit(name, body, renamed=[(realize, new)])


def _transformed(
    kernel: Kernel, realize: SBlockRealize, index_map: IndexMap
) -> tuple[Stmt, SBlockRealize]:
    old, loops = realize.block.iter_vars, plain_loops(kernel, realize)
    extents = [axis.dom.extent for axis in old]
    inverse, is_gap = inverted(kernel, index_map, extents)
    if not isinstance(is_gap, IntImm):
        raise ScheduleError(
            f"`{index_map}` would add steps to {name_of(realize)}, where `{is_gap}`",
            "call `pad_einsum` first",
        )
    shape = mapped_shape(kernel, index_map, extents)
    kinds = {var: axis.iter_type for var, axis in zip(index_map.initial_indices, old, strict=True)}
    axes = [
        IterVar(Range(size), f"v{n}", _kind(index, kinds))
        for n, (index, size) in enumerate(zip(index_map.final_indices, shape, strict=True))
    ]
    _check_any_order(kernel, realize, loops)
    block = _in_terms_of(realize, inverse.map_indices([axis.var for axis in axes]))
    counters = [Var(f"ax{n}", axis.dtype) for n, axis in enumerate(axes)]
    new = SBlockRealize(counters, True, block._replace(iter_vars=tuple(axes)))
    path = kernel.place(loops[0] if loops else realize).path
    nest = nested(list(zip(counters, shape, strict=True)), new)
    return replaced(path, Shortener(kernel.with_body(replaced(path, nest))).statement(nest)), new


def _in_terms_of(realize: SBlockRealize, indices: Sequence[PrimExpr]) -> SBlock:
    """A block with these for its axes and their loops. Its `init` still sees the first step."""
    block, meanings, firsts = realize.block, {}, {}
    for axis, value, index in zip(block.iter_vars, realize.iter_values, indices, strict=True):
        for var in (axis.var, value) if isinstance(value, Var) else (axis.var,):
            meanings[var] = index
            firsts[var] = 0 if axis.iter_type == IterVar.CommReduce else index
    init = None if block.init is None else substitute(block.init, firsts)
    return substitute(block._replace(iter_vars=(), init=init), meanings)  # type: ignore[no-any-return]


def _kind(index: PrimExpr, kinds: dict[Var, int]) -> int:
    found = {kinds[var] for var in variables_in(index) if var in kinds} or {IterVar.DataPar}
    if len(found) > 1:
        raise ScheduleError(f"the new axis `{index}` would mix axes of different kinds")
    return found.pop()


def _check_any_order(kernel: Kernel, realize: SBlockRealize, loops: Sequence[For]) -> None:
    check_no_effects(realize)
    fixed = len(kernel.place(realize).loops) - len(loops)
    for buffer, accesses in conflicts(kernel, loops[0], fixed).items() if loops else ():
        meeting = [loop for n, loop in enumerate(loops) if not owns(accesses, fixed + n, fixed)]
        if meeting and not is_commutative(kernel, accesses, meeting):
            raise ScheduleError(
                f"{name_of(meeting[0])} may come back to an element of `{buffer.name}`, "
                "which would then be read or written in another order"
            )
