"""Questions that help to choose a schedule's steps, which check the answers themselves."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from itertools import pairwise
from typing import Any, NamedTuple, TypeAlias

from rx.arith import QUOTIENT, Dim, as_atom, normal_form, product, terms_of, to_expr
from rx.arith.nodes import PrimExpr, Var
from rx.ir import structural_equal
from rx.tir._buffer import Buffer, BufferLoad, IterVar
from rx.tir._function import PrimFunc
from rx.tir._index_map import IndexMap
from rx.tir._inspect import LoadOrStore, mentions, offset_of, operands, strides_of
from rx.tir._stmt import BufferStore, For, SBlockRealize, nest_of
from rx.tir.analysis._sweep import Loop, facts_of
from rx.tir.schedule._indices import Shortener
from rx.tir.schedule._nests import bindings
from rx.tir.schedule._schedule import Schedule
from rx.tir.schedule._stages import outputs_of
from rx.tir.schedule._tree import Block, ScheduleError, block_around
from rx.tir.stmt_functor import renew_defs

__all__ = [
    "AutoTensorizeMappingInfo",
    "TensorizeInfo",
    "get_auto_tensorize_mapping_info",
    "get_tensorize_loop_mapping",
    "has_block",
    "is_output_block",
    "suggest_index_map",
]

_Axes: TypeAlias = Sequence[tuple[Dim, Dim]]  # The stride and the extent of each.


def has_block(sch: Schedule, block_name: str) -> bool:
    """Whether `get_block` would find a block of this name."""
    return sch._allows("GetSBlock", block_name)


def is_output_block(sch: Schedule, block: Block) -> bool:
    """Whether a block writes a buffer from outside the block around it."""
    name, realize = sch._block(block)
    kernel = sch._kernel(name)
    scope = block_around(kernel.place(realize).path) or (realize,)
    return not set(outputs_of(kernel, scope[-1])).isdisjoint(outputs_of(kernel, realize))


class _Digit(NamedTuple):
    """`counter // unit % extent` of the loop at `depth`, which moves an offset by `stride`."""

    depth: int
    unit: int
    extent: int
    stride: int


def suggest_index_map(
    buffer: Buffer, indices: Sequence[PrimExpr], loops: Sequence[For], predicate: PrimExpr
) -> IndexMap | None:
    """The layout in which the loops go through a buffer from start to end, if there is one.

    It comes with its inverse, and is of the whole buffer, whatever the `predicate` leaves out.
    """
    digits = _digits(offset_of(BufferLoad(buffer, indices)), loops)
    size: Dim = 1
    for digit in sorted(digits or (), key=lambda digit: digit.stride):
        if digit.stride != size:
            return None
        size *= digit.extent
    shape = list(map(normal_form, buffer.shape))
    if not digits or size != product(shape):
        return None
    digits.sort(key=lambda digit: (digit.depth, -digit.unit))
    old, dtype = list(zip(strides_of(buffer), shape, strict=True)), buffer.shape[0].dtype
    new = [(digit.stride, digit.extent) for digit in digits]
    return _same_offset(old, new, dtype)._replace(inverse_index_map=_same_offset(new, old, dtype))


def _same_offset(old: _Axes, new: _Axes, dtype: str) -> IndexMap:
    """The map between two ways to index the same memory."""
    indices = [Var(f"i{n}", dtype) for n in range(len(old))]
    axes = list(zip(indices, old, strict=True))
    facts = facts_of((Loop(var._atom, extent) for var, (_, extent) in axes), ())

    def place(stride: Dim, extent: Dim) -> PrimExpr:
        # An axis that all fits within one step of this one cannot move it.
        offset = sum(normal_form(var) * step for var, (step, n) in axes if stride % (step * n) != 0)
        return to_expr(facts.simplify(offset // stride % extent), dtype)

    return IndexMap(indices, [place(*axis) for axis in new])


def _digits(offset: Dim, loops: Sequence[For]) -> list[_Digit] | None:
    """The parts of the counters that an offset adds up, if it is no more than that."""
    slopes: dict[Any, dict[int, int]] = {loop.loop_var._atom: {1: 0} for loop in loops}
    for monomial, slope in terms_of(offset).items():
        atom, unit = monomial[0] if len(monomial) == 1 else None, 1
        if atom is not None and atom.kind == QUOTIENT and isinstance(divisor := atom.args[1], int):
            atom, unit = as_atom(atom.args[0]), divisor
        if atom not in slopes:
            return None
        slopes[atom][unit] = slope
    digits = []
    for depth, loop in enumerate(loops):
        own, steps = slopes[loop.loop_var._atom], normal_form(loop.extent)
        if not isinstance(steps, int):
            return None
        for unit, end in pairwise([*sorted(unit for unit in own if unit < steps), steps]):
            stride = sum(slope * (unit // finer) for finer, slope in own.items())
            if stride and end % unit:
                return None
            digits += [_Digit(depth, unit, end // unit, stride)] if stride else []
    return digits


class TensorizeInfo(NamedTuple):
    """Which loops of a block, as references, can be tiled into which loops of a description."""

    loop_map: dict[Any, For]
    desc_loop_indexer: dict[For, int]
    block_iter_paddings: list[int] | None  # For `pad_einsum`, if the tiles do not divide them.


def get_tensorize_loop_mapping(
    sch: Schedule, block: Block, desc_func: PrimFunc, allow_padding: bool = False
) -> TensorizeInfo | None:
    """Pair the axes of a description, from the last, with the block's last of the same kind."""
    realize = sch._block(block)[1]
    wanted, inner = _described(desc_func)
    handles = sch._twin().get_loops(block)
    loops = {sch.get(handle).loop_var: handle for handle in handles}
    counters = {loop.loop_var: loop for loop in wanted}
    axes = bindings(realize)
    found, paddings = {}, [1] * len(axes)
    for tile, counter in reversed(bindings(inner)):
        while axes and axes[-1][0].iter_type != tile.iter_type:
            axes.pop()
        if not axes or not isinstance(counter, Var) or counter not in counters:
            return None
        value, length = axes.pop()[1], normal_form(counters[counter].extent)
        used = [handle for var, handle in loops.items() if mentions(var, value)]
        if not used or not isinstance(length, int):
            return None
        if normal_form(sch.get(used[-1]).extent) % length != 0:
            if not allow_padding:
                return None
            paddings[len(axes)] = length
        found[sch.get_sref(used[-1])] = counters[counter]
    order = {loop: position for position, loop in enumerate(wanted)}
    return TensorizeInfo(found, order, paddings if max(paddings, default=1) > 1 else None)


class AutoTensorizeMappingInfo(NamedTuple):
    """How to fuse the axes of a block (`lhs`) into those of a description (`rhs`)."""

    mappings: list[IndexMap]  # For `transform_block_layout`.
    lhs_buffer_map: dict[Buffer, Buffer]
    lhs_iters: list[IterVar]
    rhs_iters: list[IterVar]


def get_auto_tensorize_mapping_info(
    sch: Schedule, block: Block, desc_func: PrimFunc
) -> AutoTensorizeMappingInfo | None:
    """Fuse the axes that index the same buffers as one of the description's. The rest go first."""
    name, realize = sch._block(block)
    mine, theirs = realize.block, _described(desc_func)[1].block
    pairs = _paired_accesses(Shortener(sch._kernel(name)).statement(mine.body), theirs.body)
    if pairs is None:
        return None

    def role(axis: IterVar, side: int) -> object:
        return axis.iter_type, [mentions(axis.var, *pair[side].indices) for pair in pairs]

    rest, fused = list(mine.iter_vars), []
    for tile in theirs.iter_vars:
        group = [axis for axis in rest if role(axis, 0) == role(tile, 1)]
        if not group:
            return None
        rest = [axis for axis in rest if all(axis is not other for other in group)]
        fused.append(reduce(lambda high, a: high * a.dom.extent + a.var, group[1:], group[0].var))
    fusion = IndexMap([axis.var for axis in mine.iter_vars], [*(a.var for a in rest), *fused])
    buffers = {ours.buffer: wanted.buffer for ours, wanted in pairs}
    return AutoTensorizeMappingInfo(
        [renew_defs(fusion)], buffers, [*mine.iter_vars], [*theirs.iter_vars]
    )


def _described(desc: PrimFunc) -> tuple[list[For], SBlockRealize]:
    root = desc.body
    loops, inner = nest_of(root.block.body if isinstance(root, SBlockRealize) else root)
    if not isinstance(inner, SBlockRealize):
        raise ScheduleError("the description must be one block in directly nested loops")
    return loops, inner


def _paired_accesses(mine: Any, theirs: Any) -> list[tuple[Any, Any]] | None:
    """The loads and stores of two statements, if those differ in nothing but their indices."""
    pairs, pending = [], [(mine, theirs)]
    while pending:
        a, b = pending.pop()
        parts = [[x.value] if isinstance(x, BufferStore) else operands(x) for x in (a, b)]
        is_alike = type(a) is type(b) and getattr(a, "dtype", None) == getattr(b, "dtype", None)
        if is_alike and isinstance(a, LoadOrStore):
            pairs.append((a, b))
        if is_alike and isinstance(a, BufferLoad):
            continue
        if (
            not is_alike
            or len(parts[0]) != len(parts[1])
            or not (parts[0] or structural_equal(a, b))
        ):
            return None
        pending += zip(*parts, strict=True)
    return pairs
