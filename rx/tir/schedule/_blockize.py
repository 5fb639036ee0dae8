"""Wrapping loops in a block, whose axes count tiles."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from rx.arith import Dim, atoms, builders, ceil_div, is_unknown, normal_form, substitute, to_expr
from rx.arith.nodes import PrimExpr, Range, Var
from rx.ir import rewrite
from rx.tir._buffer import IterVar
from rx.tir._edit import nested
from rx.tir._inspect import conjuncts, is_stable, mentions
from rx.tir._stmt import For, SBlock, SBlockRealize, SeqStmt, Stmt, in_loops, nest_of, stmt_seq
from rx.tir.analysis._accesses import Kernel
from rx.tir.analysis._paths import shared_length
from rx.tir.analysis._regions import infer_regions
from rx.tir.analysis._sweep import facts_of
from rx.tir.schedule._base import ScheduleBase
from rx.tir.schedule._indices import conjunction, spell, terms_with
from rx.tir.schedule._instruction import step
from rx.tir.schedule._nests import bindings
from rx.tir.schedule._reduction import check_init_may_precede, initialiser
from rx.tir.schedule._tree import (
    Block,
    LoopRV,
    SBlockRV,
    ScheduleError,
    block_around,
    block_handle,
    loops_in,
    name_of,
    replaced,
    without_init,
)


class BlockizeSteps(ScheduleBase):
    @step("Blockize", "target")
    def blockize(
        self, target: LoopRV | Sequence[Block], preserve_unit_iters: bool = True
    ) -> SBlockRV:
        """Wrap a loop, or the loops of neighbouring blocks, in a new block, and give that.

        Each axis becomes `tile * length + offset`, with the tile an axis of the new block.
        """
        if isinstance(target, (list, tuple)):
            self._record(target=(blocks := self._looked_up(target)))
            found = list(map(self._block, blocks))
            if len({name for name, _ in found}) != 1:
                raise ScheduleError("give one or more blocks, all of the same kernel")
            name, realizes = found[0][0], [realize for _, realize in found]
            body, outer, inners = _blockize_blocks(
                self._kernel(name), realizes, preserve_unit_iters
            )
        else:
            name, loop = self._resolve(target, LoopRV)
            realizes = [nest_of(loop)[1]]
            body, outer, inners = blockize(self._kernel(name), loop, preserve_unit_iters)
        self._commit(name, body, renamed=zip(realizes, inners, strict=True))
        return block_handle(name, outer.block)


class Wrapped(NamedTuple):
    body: Stmt  # Of the kernel.
    outer: SBlockRealize
    inners: list[SBlockRealize]


def blockize(kernel: Kernel, loop: For, keep_units: bool) -> Wrapped:
    tiles = _Tiles(kernel, keep_units)
    loops, realize = _nest(loop)
    inner, conditions = tiles.divide(loops, realize)
    regions, starts = infer_regions(_regions(loops, inner)), None
    if (init := inner.block.init) is not None:
        check_init_may_precede(kernel, realize, loop)
        firsts = {axis.var: 0 for axis in tiles.axes if axis.iter_type == IterVar.CommReduce}
        reducing = kernel.place(realize).reducing
        starts = initialiser(inner, substitute(init, firsts), loops, reducing)[1]
        inner = inner._replace(block=without_init(inner.block))
    name, body = f"{realize.block.name_hint}_o", in_loops(loops, inner)
    block = SBlock(tiles.axes, *regions, name, body, starts)
    outer = SBlockRealize(tiles.values, conjunction(conditions), block)
    return Wrapped(replaced(kernel.place(loop).path, outer), outer, [inner])


def _blockize_blocks(
    kernel: Kernel, realizes: Sequence[SBlockRealize], keep_units: bool
) -> Wrapped:
    paths = [kernel.place(realize).path for realize in realizes]
    if len(set(map(id, realizes))) < len(realizes):
        raise ScheduleError("a block is listed twice")
    if len(set(map(block_around, paths))) > 1:
        raise ScheduleError("the blocks are not all just inside the same block")
    site = paths[0][: min(shared_length(*paths), len(paths[0]) - 1)]
    if not site:
        raise ScheduleError(f"{name_of(realizes[0])} is the whole kernel")
    parts = site[-1].seq if isinstance(site[-1], SeqStmt) else (paths[0][len(site)],)
    chosen = [n for n, part in enumerate(parts) if any(p[len(site)] is part for p in paths)]
    if len(chosen) != len(paths) or chosen[-1] - chosen[0] >= len(chosen):
        raise ScheduleError("the blocks, each with loops of its own, must follow each other")
    tiles, nests, touched, inners = _Tiles(kernel, keep_units), [], [], {}
    for position in chosen:
        loops, realize = _nest(parts[position])
        inner, conditions = tiles.divide(loops, realize)
        _check_init_stays(kernel, realize, len(loops))
        inner = inner._replace(predicate=conjunction([*conditions, inner.predicate]))
        nests.append(in_loops(loops, inner))
        touched.append(_regions(loops, inner))
        inners[realize] = inner
    name = f"outer_{''.join(f'{realize.block.name_hint}_' for realize in inners)}"
    reads, writes = infer_regions(stmt_seq(*touched))
    regions = reads[::-1], writes[::-1]  # As TVM lists them.
    outer = SBlockRealize(tiles.values, True, SBlock(tiles.axes, *regions, name, stmt_seq(*nests)))
    new = stmt_seq(*parts[: chosen[0]], outer, *parts[chosen[-1] + 1 :])
    path = site if isinstance(site[-1], SeqStmt) else (*site, parts[0])
    return Wrapped(replaced(path, new), outer, [inners[realize] for realize in realizes])


def _nest(stmt: Stmt) -> tuple[list[For], SBlockRealize]:
    loops, realize = nest_of(stmt)
    if not isinstance(realize, SBlockRealize):
        subject = name_of(loops[0]) if loops else "each statement"
        raise ScheduleError(f"{subject} must hold one block, with nothing but loops around it")
    return loops, realize


def _check_init_stays(kernel: Kernel, realize: SBlockRealize, inner_loops: int) -> None:
    place = kernel.place(realize)
    if realize.block.init is not None and place.reduces_in(len(place.loops) - inner_loops):
        raise ScheduleError(
            f"the reduction of {name_of(realize)} starts outside the new block",
            "call `decompose_reduction` first",
        )


def _regions(loops: Sequence[For], inner: SBlockRealize) -> Stmt:
    """A statement that touches what a block declares, over the whole range of its axes."""
    axes = inner.block.iter_vars
    once = SBlockRealize((), True, inner.block._replace(iter_vars=()))
    return in_loops(loops, nested([(axis.var, axis.dom.extent) for axis in axes], once))


class _Tiles:
    """The axes of the new block, with their values."""

    def __init__(self, kernel: Kernel, keep_units: bool) -> None:
        self._kernel, self._keep_units = kernel, keep_units
        self.axes: list[IterVar] = []
        self.values: list[PrimExpr] = []

    def divide(
        self, loops: Sequence[For], realize: SBlockRealize
    ) -> tuple[SBlockRealize, list[PrimExpr]]:
        """The block within one tile, and the part of its predicate that holds for whole tiles."""
        block, known = realize.block, list(zip(self.axes, self.values, strict=True))
        axes, values = [], []
        meanings: dict[Var, PrimExpr] = {}
        in_tile: dict[Dim, PrimExpr] = {}  # Each old value, without the loops outside.
        for axis, value in bindings(realize):
            tile, length, offset = self._parts(loops, realize, axis, value)
            count = 1 if tile == 0 else ceil_div(normal_form(axis.dom.extent), length)
            tile_value = _spelled(tile, value)
            var = self._axis(known, axis, count, tile_value)
            is_kept = length == 1 and self._keep_units
            is_first = not is_kept and self._is_zero(realize, tile_value)
            start = axis.dom.min if is_first else var * to_expr(length, var.dtype) + axis.dom.min
            meanings[axis.var] = start
            in_tile[normal_form(value)] = start + _spelled(offset, value)
            if length != 1:
                domain = Range(to_expr(length, axis.dtype))
                axes.append(IterVar(domain, f"{axis.var.name}_i", axis.iter_type))
                values.append(_spelled(offset, value))
                meanings[axis.var] = start + axes[-1].var
        tests = conjuncts(realize.predicate)
        inside = [
            test
            for test in tests
            if not is_stable(test) or any(mentions(loop.loop_var, test) for loop in loops)
        ]
        predicate = conjunction(_in_terms_of(in_tile, test) for test in inside)
        block = substitute(block._replace(iter_vars=()), meanings)._replace(iter_vars=tuple(axes))
        outside = [test for test in tests if all(test is not other for other in inside)]
        return SBlockRealize(values, predicate, block), outside

    def _parts(
        self, loops: Sequence[For], realize: SBlockRealize, axis: IterVar, value: PrimExpr
    ) -> tuple[Dim, Dim, Dim]:
        """An axis as `start + tile * length + offset`, where only the offset uses the loops."""
        kernel, place = self._kernel, self._kernel.place(realize)
        depth = len(place.loops) - len(loops)
        droppable = loops if self._keep_units else loops_in(place.path)
        units = {loop.loop_var: loop.min for loop in droppable if normal_form(loop.extent) == 1}
        dim = normal_form(substitute(value - axis.dom.min, units))
        moving = terms_with(dim, {loop.loop_var._atom for loop in loops})
        sweep = kernel.sweep(place, depth, [kernel.dimension(to_expr(moving, axis.dtype))])
        ends = sweep.hull(sweep.values[0]) if is_stable(value) else None
        counters = {loop.counter for loop in place.loops}
        if ends is not None and counters.isdisjoint(atoms(ends[0]) | atoms(ends[1])):
            length, start = ends[1] - ends[0] + 1, dim - moving + ends[0]
            tile = 0 if start == 0 or length == 0 else start // length
            if tile * length == start:
                return tile, length, moving - ends[0]
        raise ScheduleError(
            f"the axis `{axis.var.name}` of {name_of(realize)} is `{value}`, "
            "which is not a number of whole tiles plus a place in one",
            "make the inner loops with `split`",
        )

    def _axis(
        self, known: list[tuple[IterVar, PrimExpr]], axis: IterVar, count: Dim, value: PrimExpr
    ) -> Var:
        """The axis that counts these tiles, which an earlier block may have added."""
        wanted = axis.iter_type, axis.dtype, count, normal_form(value)
        for position, (old, given) in enumerate(known):
            if (old.iter_type, old.dtype, *map(normal_form, (old.dom.extent, given))) == wanted:
                return known.pop(position)[0].var
        domain = Range(to_expr(count, axis.dtype))
        self.axes.append(IterVar(domain, f"{axis.var.name}_o", axis.iter_type))
        self.values.append(builders.cast(axis.dtype, value))
        return self.axes[-1].var

    def _is_zero(self, realize: SBlockRealize, value: PrimExpr) -> bool:
        dim, loops = self._kernel.dimension(value), self._kernel.place(realize).loops
        return not is_unknown(dim) and facts_of(loops, self._kernel.sizes).proves_equal(dim, 0)


def _spelled(part: Dim, value: PrimExpr) -> PrimExpr:
    """A part of an axis's value, as the user wrote it if it is all of that."""
    return value if part == normal_form(value) else spell(part, value.dtype)


def _in_terms_of(values: dict[Dim, PrimExpr], test: PrimExpr) -> PrimExpr:
    def change(old: Any, new: Any) -> Any:
        is_index = isinstance(old, PrimExpr) and old.dtype.is_int
        if is_index and not isinstance(dim := normal_form(old), int) and dim in values:
            return builders.cast(old.dtype, values[dim])
        return new

    return rewrite(test, change)  # type: ignore[no-any-return]
