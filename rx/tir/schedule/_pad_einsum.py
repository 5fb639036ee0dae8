"""Running a block over whole tiles, on padded copies of its buffers."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from functools import partial
from math import isfinite
from typing import Any

from rx.arith import builders, normal_form
from rx.arith.nodes import Add, Cast, FloatImm, IntImm, Mul, PrimExpr, Range, Sub, Var
from rx.ir import count, rewrite
from rx.tir._buffer import Buffer, BufferLoad, IterVar
from rx.tir._inspect import (
    DIVISIONS,
    LoadOrStore,
    as_accumulation,
    is_one_element,
    mentions,
    operands,
    walk,
)
from rx.tir._stmt import BufferStore, SBlock, SBlockRealize, Stmt, in_loops, stmt_list, stmt_seq
from rx.tir.analysis._accesses import Kernel
from rx.tir.analysis._regions import infer_regions
from rx.tir.analysis._sweep import facts_of
from rx.tir.schedule._base import ScheduleBase
from rx.tir.schedule._handles import Block
from rx.tir.schedule._indices import with_regions_moved
from rx.tir.schedule._nests import plain_loops, pointwise, replaced_with_buffers
from rx.tir.schedule._registry import step
from rx.tir.schedule._spelling import conjunction
from rx.tir.schedule._stages import check_stage
from rx.tir.schedule._tree import ScheduleError, name_of


class PadEinsumSteps(ScheduleBase):
    @step("PadEinsum", "block")
    def pad_einsum(self, block: Block, padding: Sequence[int | PrimExpr]) -> None:
        """Lengthen each axis of a block to a multiple of its `padding`, through padded copies."""
        name, realize = self._block(block)
        factors = [self.get(builders.convert(factor)) for factor in padding]
        self._record(padding=factors)
        self._commit(name, pad_einsum(self._kernel(name), realize, factors))


def pad_einsum(kernel: Kernel, realize: SBlockRealize, factors: Sequence[int]) -> Stmt:
    block, loops = realize.block, plain_loops(kernel, realize)
    if len(factors) != len(block.iter_vars) or not all(
        isinstance(n, int) and n > 0 for n in factors
    ):
        raise ScheduleError(
            f"{name_of(realize)} needs {count(len(block.iter_vars), 'positive factor')}, "
            f"one for each axis, but has {list(factors)}"
        )
    check_stage(kernel, realize)
    longer = {
        axis.var: (axis.dom.extent + (factor - 1)) // factor * factor
        for axis, factor in zip(block.iter_vars, factors, strict=True)
        if normal_form(axis.dom.extent) % factor != 0
    }
    _check_zeros_do_nothing(realize, longer)
    copies = _Copies(kernel, realize, longer)
    axes = [a._replace(dom=Range(longer[a.var])) if a.var in longer else a for a in block.iter_vars]
    padded = copies.redirected()._replace(iter_vars=tuple(axes))
    path = kernel.place(loops[0] if loops else realize).path
    for axis, value in zip(block.iter_vars, realize.iter_values, strict=True):
        if axis.var in longer:
            position = next((n for n, loop in enumerate(loops) if loop.loop_var is value), None)
            if position is None:
                raise ScheduleError(f"the axis `{axis.var.name}` has no loop to lengthen")
            loops[position] = loops[position]._replace(extent=longer[axis.var])
    nest = in_loops(loops, realize._replace(block=padded))
    stages = stmt_seq(*copies.before, nest, *copies.after)
    return replaced_with_buffers(path, stages, copies.buffers())


def _check_zeros_do_nothing(realize: SBlockRealize, longer: Collection[Var]) -> None:
    """The new steps must not fail, and must add exactly 0 to a sum."""
    block, name = realize.block, name_of(realize)
    parts = [*stmt_list(block.body), *(stmt_list(block.init) if block.init else ())]
    stores = [part for part in parts if isinstance(part, BufferStore)]
    if len(stores) < len(parts):
        raise ScheduleError(f"{name} does more than store values")
    for node in walk(*parts):
        if isinstance(node, DIVISIONS) and node.dtype.is_int and not isinstance(node.b, IntImm):
            raise ScheduleError(f"{name} divides by `{node.b}`, which may be 0 in the padding")
    for axis in (axis for axis in block.iter_vars if axis.var in longer):
        if axis.iter_type == IterVar.CommReduce:
            updates = map(as_accumulation, stmt_list(block.body))
            is_safe = all(u and u.combine is Add and _is_zero(u.term, axis.var) for u in updates)
        else:
            is_safe = all(mentions(axis.var, *store.indices) for store in stores)
        if not is_safe:
            raise ScheduleError(
                f"zeros along `{axis.var.name}` could change the result of {name}",
                "pad an axis of the output, or that of a sum of products of padded elements",
            )


def _is_zero(term: PrimExpr, axis: Var) -> bool:
    """Whether a term is 0 if the elements along an axis are. 0 times any float is not."""
    if isinstance(term, BufferLoad):
        return any(index is axis for index in term.indices)
    if isinstance(term, Cast):
        return _is_zero(term.value, axis)
    if not isinstance(term, (Add, Sub, Mul)):
        return False
    others = [side for side in (term.a, term.b) if not _is_zero(side, axis)]
    if isinstance(term, Mul) and len(others) == 1:
        return term.dtype.is_int or (isinstance(others[0], FloatImm) and isfinite(others[0].value))
    return not others


class _Copies:
    """A padded copy for each way in which a block indexes a buffer by a lengthened axis."""

    def __init__(self, kernel: Kernel, realize: SBlockRealize, longer: dict[Var, PrimExpr]) -> None:
        self._kernel, self._realize, self._longer = kernel, realize, longer
        self._extents = {axis.var: axis.dom.extent for axis in realize.block.iter_vars}
        self._copies: dict[tuple[Any, ...], Buffer] = {}
        self.before: list[Stmt] = []
        self.after: list[Stmt] = []
        for access in sorted(kernel.within(realize), key=lambda access: access.is_write):
            if not access.is_direct or not is_one_element(access.node):
                raise ScheduleError(f"`{access.buffer.name}` is used through a view, or by vectors")
            self._add(access.node)

    def buffers(self) -> list[Buffer]:
        return list(self._copies.values())

    def redirected(self) -> SBlock:
        """The block, on the copies."""

        def change(old: Any, new: Any) -> Any:
            copy = self._copies.get(_key(old)) if isinstance(old, LoadOrStore) else None
            return new if copy is None else new._replace(buffer=copy)

        block = rewrite(self._realize.block, change, operands)
        moved = {key[0]: copy for key, copy in self._copies.items()}
        used = {_key(node) for node in walk(self._realize) if isinstance(node, LoadOrStore)}
        if sum(key[0] in moved for key in used) == len(moved):
            return with_regions_moved(block, moved)
        reads, writes = infer_regions(block.body, block.init)
        return block._replace(reads=tuple(reads), writes=tuple(writes))  # type: ignore[no-any-return]

    def _add(self, access: LoadOrStore) -> None:
        buffer, indices = access.buffer, access.indices
        if _key(access) in self._copies or not any(mentions(v, *indices) for v in self._longer):
            return
        facts = facts_of((), self._kernel.sizes)
        used = []
        for index, size in zip(indices, buffer.shape, strict=True):
            is_axis = isinstance(index, Var) and index in self._extents
            if not is_axis and not isinstance(index, IntImm):
                raise ScheduleError(f"`{buffer.name}` is indexed by `{index}`, which is no axis")
            used.append(self._extents[index] if isinstance(index, Var) else size)
            if not facts.proves(normal_form(used[-1]) <= normal_form(size)):
                raise ScheduleError(f"the axis `{index}` may be longer than `{buffer.name}`")
        shape = [
            self._longer.get(i, n) if isinstance(i, Var) else n
            for i, n in zip(indices, used, strict=True)
        ]
        copy = Buffer(shape, buffer.dtype, f"{buffer.name}_pad", scope=buffer.scope())
        self._copies[_key(access)] = copy
        if isinstance(access, BufferLoad):
            self.before.append(pointwise(copy.name, shape, partial(_padded, copy, buffer, used))[0])
            return
        axes = {index for index in indices if isinstance(index, Var)}
        if len(axes) < sum(
            normal_form(n) != 1 or isinstance(i, Var) for i, n in zip(indices, used, strict=True)
        ):
            raise ScheduleError(f"{name_of(self._realize)} writes only part of `{buffer.name}`")
        nest = pointwise(copy.name, used, lambda at: BufferStore(buffer, BufferLoad(copy, at), at))
        self.after.append(nest[0])


def _key(access: LoadOrStore) -> tuple[Any, ...]:
    return access.buffer, *map(normal_form, access.indices)


def _padded(copy: Buffer, buffer: Buffer, used: Sequence[PrimExpr], point: list[Var]) -> Stmt:
    sizes = zip(point, used, copy.shape, strict=True)
    is_inside = conjunction(var < size for var, size, padded in sizes if padded is not size)
    zero = builders.const(0, buffer.dtype)
    return BufferStore(
        copy, builders.if_then_else(is_inside, BufferLoad(buffer, point), zero), point
    )
