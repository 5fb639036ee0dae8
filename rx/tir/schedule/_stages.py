"""Blocks whose results depend on nothing but their inputs, and so may be computed elsewhere."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from rx.arith import (
    Dim,
    atoms,
    builders,
    is_unknown,
    normal_form,
    replace,
    substitute,
    variables_in,
)
from rx.arith.nodes import PrimExpr, Var
from rx.tir._buffer import Buffer, IterVar
from rx.tir._edit import over_axes
from rx.tir._inspect import walk
from rx.tir._stmt import Bind, For, SBlock, SBlockRealize, Stmt
from rx.tir.analysis._accesses import Access, Kernel
from rx.tir.analysis._dependence import covers, domain_of, owns, reduces_in_full
from rx.tir.analysis._paths import is_within
from rx.tir.analysis._sweep import Interval
from rx.tir.analysis._variables import undefined_vars
from rx.tir.schedule._indices import spell, stays_in_domain
from rx.tir.schedule._tree import ScheduleError, check_no_effects, name_of


def outputs_of(kernel: Kernel, realize: SBlockRealize) -> list[Buffer]:
    """The buffers that a block writes, without its own temporaries."""
    return _buffers(kernel, realize, (a for a in kernel.within(realize) if a.is_write))


def inputs_of(kernel: Kernel, realize: SBlockRealize) -> list[Access]:
    reads = [access for access in kernel.within(realize) if not access.is_write]
    buffers = _buffers(kernel, realize, reads)
    return [read for read in reads if read.buffer in buffers]


def _buffers(kernel: Kernel, realize: SBlockRealize, accesses: Iterable[Access]) -> list[Buffer]:
    own = {b for b, place in kernel.declarations.items() if is_within(place.path, realize)}
    return list(dict.fromkeys(access.buffer for access in accesses if access.buffer not in own))


def readers_of(kernel: Kernel, realize: SBlockRealize) -> list[Access]:
    """The reads of what a block writes, outside it."""
    reads = (read for buffer in outputs_of(kernel, realize) for read in kernel.reads(buffer))
    return [read for read in reads if not is_within(read.place.path, realize)]


def where(access: Access) -> str:
    return "the kernel" if access.block is None else name_of(access.block)


def unwritten(kernel: Kernel, reads: Iterable[Access]) -> list[Access]:
    """The reads that may find an element which no store has given a value, and so is 0."""
    return [r for r in reads if not any(covers(write, r) for write in kernel.writes(r.buffer))]


def reads_too_much(read: Access, write: Access) -> ScheduleError:
    return ScheduleError(
        f"{where(read)} may read more of `{read.buffer.name}` than {where(write)} writes",
        "let it write every element, with `T.if_then_else`",
    )


def check_stage(kernel: Kernel, realize: SBlockRealize) -> None:
    """Refuse a block unless it alone defines its outputs, each element from one point."""
    block, name = realize.block, name_of(realize)
    check_no_effects(realize)
    kinds = (IterVar.DataPar,) if block.init is None else (IterVar.DataPar, IterVar.CommReduce)
    for axis in block.iter_vars:
        if axis.iter_type not in kinds:
            raise ScheduleError(
                f"the axis `{axis.var.name}` of {name} is neither spatial nor reduced from `init`"
            )
    if block.init is not None and not reduces_in_full(kernel, realize):
        raise ScheduleError(f"the reduction of {name} does not have loops of its own")
    local = {node.var for node in walk(kernel.func.body) if isinstance(node, Bind)}
    local |= {stmt.loop_var for stmt in kernel.place(realize).path if isinstance(stmt, For)}
    for var in undefined_vars(block):
        if var in local:
            raise ScheduleError(f"{name} uses `{var.name}`, which is not one of its axes")
    if not (outputs := outputs_of(kernel, realize)):
        raise ScheduleError(f"{name} writes nothing")
    for buffer in outputs:
        for write in kernel.writes(buffer):
            if not is_within(write.place.path, realize):
                raise ScheduleError(f"both {name} and {where(write)} write `{buffer.name}`")
        if not _is_owned_by_axes(kernel, realize, buffer):
            raise ScheduleError(f"{name} does not index `{buffer.name}` by its spatial axes")
        if any(read.buffer is buffer for read in inputs_of(kernel, realize)):
            raise ScheduleError(f"{name} reads `{buffer.name}`, which it also writes")


def _is_owned_by_axes(kernel: Kernel, realize: SBlockRealize, buffer: Buffer) -> bool:
    """Whether an element tells the spatial axes of the points that write it, and no other axis."""
    if not all(write.is_direct for write in kernel.writes(buffer)):
        return False
    if all(_is_pointwise(write, realize) for write in kernel.writes(buffer)):
        return True
    writes = kernel.with_body(in_loops_over_axes(realize.block)).writes(buffer)
    indices = [index for write in writes for index in write.indices]
    return not any(map(is_unknown, indices)) and all(
        owns(writes, depth, 0)
        if axis.iter_type == IterVar.DataPar
        else not any(axis.var._atom in atoms(index) for index in indices)
        for depth, axis in enumerate(realize.block.iter_vars)
    )


def _is_pointwise(write: Access, realize: SBlockRealize) -> bool:
    """The usual case: each spatial axis has an index to itself, but for an offset from outside."""
    outside = {var._atom for var in undefined_vars(realize.block)}
    indices = list(map(normal_form, write.node.indices))
    return all(
        any(atoms(index - axis.var._atom.poly) <= outside for index in indices)
        == (axis.iter_type == IterVar.DataPar)
        for axis in realize.block.iter_vars
        if normal_form(axis.dom.extent) != 1
    )


def check_same_tile(kernel: Kernel, realize: SBlockRealize, uses: Sequence[Access]) -> None:
    """Refuse to take a block's formula to where the axes of a block around it mean otherwise."""
    free, writes = set(undefined_vars(realize.block)), kernel.writes(outputs_of(kernel, realize)[0])
    for outer in kernel.place(realize).path[:-1]:
        if isinstance(outer, SBlockRealize) and free & {a.var for a in outer.block.iter_vars}:
            depth = len(kernel.place(outer).loops)
            for use in uses:
                if not is_within(use.place.path, outer) or (
                    use.buffer is writes[0].buffer and not covers(writes[0], use, depth)
                ):
                    raise ScheduleError(
                        f"{name_of(realize)} is one tile of {name_of(outer)}, "
                        f"and {where(use)} does not keep to it"
                    )


def check_temporary(kernel: Kernel, realize: SBlockRealize) -> None:
    for buffer in outputs_of(kernel, realize):
        if buffer not in kernel.declarations:
            raise ScheduleError(
                f"{name_of(realize)} writes `{buffer.name}`, which is an output of the kernel",
                "move it with `reverse_compute_at` or `reverse_compute_inline`",
            )


def check_declared(kernel: Kernel, accesses: Iterable[Access]) -> None:
    """Refuse accesses that have moved out of the reach of a temporary's declaration."""
    for access in accesses:
        if access.buffer in kernel.func.buffer_map.values():
            continue
        path = kernel.declarations[access.buffer].path if access.is_declared else ()
        if not path or not is_within(access.place.path, path[-1]):
            raise ScheduleError(f"`{access.buffer.name}` does not exist where {where(access)} goes")


def box_run_by(kernel: Kernel, realize: SBlockRealize) -> list[Interval]:
    """The values that a block's axes take, which must be all those of a box."""
    axes, place = realize.block.iter_vars, kernel.place(realize)
    sweep = kernel.sweep(place, 0, [kernel.dimension(axis.var) for axis in axes])
    domain = domain_of(kernel, axes)
    if place.is_certain and all(isinstance(n, int) and n > 0 for n in sweep.unused()):
        if sweep.reaches(domain):
            return domain
        hull = [sweep.hull(x) or whole for x, whole in zip(sweep.values, domain, strict=True)]
        if sweep.reaches(hull):
            return hull
    raise ScheduleError(f"{name_of(realize)} may not run for every value of its axes")


def check_final(kernel: Kernel, reads: Sequence[Access]) -> None:
    """Refuse unless each read finds the value that its element keeps to the end of the kernel."""
    pending, recomputed = list(reads), set()
    while pending:
        read = pending.pop()
        writes = kernel.writes(read.buffer)
        for write in writes:
            depth = write.place.shared_depth(read.place)
            if write.order < read.order and all(owns([write, read], n, n) for n in range(depth)):
                continue
            # A stage gives the same value however often it runs, if its own inputs are final.
            if (
                write.order > read.order
                or write.block is None
                or not covers(writes[0], read, depth)
            ):
                raise ScheduleError(
                    f"{where(read)} may read an element of `{read.buffer.name}` "
                    f"before {where(write)} has finished it"
                )
            if write.block not in recomputed:
                recomputed.add(write.block)
                check_stage(kernel, write.block)
                pending += inputs_of(kernel, write.block)


class Inverse(NamedTuple):
    """A block's axes in terms of the indices of an element, for those axes that it tells."""

    element: Sequence[Var]
    axes: dict[Var, Dim]

    def positions(self) -> dict[Var, int]:
        """The axes that are an index by themselves."""
        indices = {normal_form(index): n for n, index in enumerate(self.element)}
        return {axis: indices[value] for axis, value in self.axes.items() if value in indices}

    def is_shift(self, axis: Var) -> bool:
        """Whether an axis is one index plus what does not depend on the element."""
        indices = {var._atom for var in self.element}
        return any(indices.isdisjoint(atoms(self.axes[axis] - index.poly)) for index in indices)

    def at(self, indices: Sequence[Dim]) -> dict[Var, Dim]:
        given = {var._atom: index for var, index in zip(self.element, indices, strict=True)}
        return {axis: replace(value, given) for axis, value in self.axes.items()}

    def spelled_at(self, indices: Sequence[PrimExpr]) -> dict[Var, PrimExpr]:
        given = dict(zip(self.element, indices, strict=True))
        spelled = {axis: spell(value, axis.dtype) for axis, value in self.axes.items()}
        plain = {
            axis: builders.cast(axis.dtype, indices[n]) for axis, n in self.positions().items()
        }
        return {axis: substitute(value, given) for axis, value in spelled.items()} | plain


def inverse_of(kernel: Kernel, realize: SBlockRealize, access: Access) -> Inverse:
    """The inverse of a load or store in a block. Indices may permute, shift, split and fuse."""
    indices, axes = access.node.indices, {axis.var: axis for axis in realize.block.iter_vars}
    element = [Var("index", index.dtype) for index in indices]
    point = list(map(normal_form, element))
    found = {i: x for i, x in zip(indices, point, strict=True) if isinstance(i, Var) and i in axes}
    used = {var for index in indices for var in variables_in(index)}
    if used <= set(found) or set(found) == set(axes):
        return Inverse(element, found)
    if not all(stays_in_domain(kernel, realize, axis) for axis in axes.values()):
        return Inverse(element, found)
    alone = kernel.with_body(in_loops_over_axes(realize.block))
    twins = [a for a in alone.accesses if a.node is access.node]
    if len(twins) == 1:
        sweep = twins[0].sweep(0)
        digits = sweep.solve(point)
        for var, axis in axes.items():
            value = replace(sweep.counters[var._atom], digits)
            if not sweep.digits_in(value) and not is_unknown(value):
                found.setdefault(var, value + normal_form(axis.dom.min))
    return Inverse(element, found)


def in_loops_over_axes(block: SBlock) -> Stmt:
    """A block by itself, with a loop in place of each axis."""
    return over_axes(block.iter_vars, SBlockRealize((), True, block._replace(iter_vars=())))
