"""The plain form of a kernel: nests in a row, each with one block whose axes are its loops."""

from __future__ import annotations

from typing import Any, NamedTuple

from rx.arith import normal_form
from rx.arith.nodes import IntImm, PrimExpr, Var
from rx.tir._buffer import IterVar
from rx.tir._function import PrimFunc
from rx.tir._inspect import is_stable, mentions, walk
from rx.tir._stmt import For, ForKind, SBlock, SBlockRealize, Stmt, nest_of, stmt_list


class Stage(NamedTuple):
    """A box of serial loops around a block, as a tensor expression gives."""

    loops: list[For]
    realize: SBlockRealize

    @property
    def block(self) -> SBlock:
        return self.realize.block

    @property
    def axes(self) -> dict[Var, PrimExpr]:
        """The extent of each axis that has more than one value."""
        extents = {axis.var: axis.dom.extent for axis in self.block.iter_vars}
        return {var: extent for var, extent in extents.items() if normal_form(extent) != 1}

    @property
    def reduces(self) -> bool:
        return any(axis.iter_type == IterVar.CommReduce for axis in self.block.iter_vars)


def as_stage(stmt: Stmt) -> Stage | None:
    loops, realize = nest_of(stmt)
    if not isinstance(realize, SBlockRealize) or not is_box(loops):
        return None
    block, is_always = realize.block, isinstance(realize.predicate, IntImm) and realize.predicate
    if not is_always or block.alloc_buffers or block.match_buffers:
        return None
    pairs = zip(block.iter_vars, realize.iter_values, strict=True)
    axes = [(axis.dom, value) for axis, value in pairs]
    units = {loop.loop_var: 0 for loop in loops if normal_form(loop.extent) == 1}
    moving = [
        (normal_form(v), normal_form(d.extent)) for d, v in axes if normal_form(d.extent) != 1
    ]
    counted = [
        (normal_form(loop.loop_var), normal_form(loop.extent))
        for loop in loops
        if loop.loop_var not in units
    ]
    is_plain = moving == counted and all(
        normal_form(dom.min) == 0
        and (normal_form(dom.extent) != 1 or normal_form(value) == 0 or _is_in(value, units))
        for dom, value in axes
    )
    counters = {id(loop.loop_var) for loop in loops}
    return Stage(loops, realize) if is_plain and counters.isdisjoint(map(id, walk(block))) else None


def _is_in(value: PrimExpr, variables: dict[Var, Any]) -> bool:
    return isinstance(value, Var) and value in variables


def is_box(loops: list[For]) -> bool:
    """Whether loops are plain ones from 0, with extents that depend on none of them."""
    extents = [loop.extent for loop in loops]
    return is_stable(*extents) and all(
        loop.kind == ForKind.SERIAL
        and not loop.annotations
        and normal_form(loop.min) == 0
        and not mentions(loop.loop_var, *extents)
        for loop in loops
    )


def root_of(func: PrimFunc) -> SBlock | None:
    """The block around a kernel's whole body, which only declares its temporaries."""
    body = func.body
    if not isinstance(body, SBlockRealize) or body.block.iter_vars or body.block.init is not None:
        return None
    is_always = isinstance(body.predicate, IntImm) and body.predicate
    return body.block if is_always and not body.block.match_buffers else None


def steps_of(func: PrimFunc) -> list[Stmt]:
    """The statements at the top of a kernel."""
    root = root_of(func)
    return stmt_list(func.body if root is None else root.body)
