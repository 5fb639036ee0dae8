"""What users' own rules for `dlight` are written with."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from itertools import groupby
from typing import Any

from rx.arith import normal_form
from rx.tir import IndexMap, IntImm, IterVar, PrimExpr, Schedule, ScheduleError, Var
from rx.tir.analysis import as_stage, root_of, steps_of
from rx.tir.schedule import LoopRV, SBlockRV

__all__ = [
    "IterInfo",
    "SBlockInfo",
    "get_root_block",
    "get_sblock_info",
    "normalize_prim_func",
    "try_inline",
    "try_inline_contiguous_spatial",
]

_KINDS = {IterVar.DataPar: "S", IterVar.CommReduce: "R"}


class IterInfo:
    """A block's axis and its loop. `kind` is "S" for spatial, "R" for reduced or "O" for other."""

    def __init__(self, kind: str, var: Var, dom: PrimExpr, loop_rv: LoopRV) -> None:
        self.kind, self.var, self.loop_rv = kind, var, loop_rv
        self.dom = dom.value if isinstance(dom, IntImm) else dom

    def __repr__(self) -> str:
        return f'Iter("{self.kind}", {self.dom})'


class SBlockInfo:
    """A block and its axes."""

    def __init__(
        self, name: str, iters: list[IterInfo], block_rv: SBlockRV, reduction_block: bool = False
    ) -> None:
        self.name, self.iters, self.block_rv = name, iters, block_rv
        self._reduces = reduction_block

    def dom(self) -> list[int | PrimExpr]:
        return [axis.dom for axis in self.iters]

    def dom_kind(self) -> str:
        return "".join(axis.kind for axis in self.iters)

    def get_loops(self) -> list[LoopRV]:
        return [axis.loop_rv for axis in self.iters]

    def is_injective(self) -> bool:
        return set(self.dom_kind()) <= {"S"}

    def is_reduction(self) -> bool:
        return self._reduces

    def is_elementwise(self, sch: Schedule) -> bool:
        """Whether it reads one buffer, and writes another, at just its axes."""
        block = sch.get(self.block_rv)
        places = [[normal_form(r.min) for r in x.region] for x in (*block.reads, *block.writes)]
        axes = [normal_form(axis.var) for axis in self.iters]
        return self.is_injective() and len(block.reads) == 1 and places == [axes, axes]

    def __repr__(self) -> str:
        return f'SBlockInfo("{self.name}", "{self.dom_kind()}", {self.dom()})'


def get_root_block(sch: Schedule, func_name: str = "main") -> SBlockRV:
    """The block around a kernel's whole body."""
    if (root := root_of(sch.mod[func_name])) is None:
        raise ScheduleError(f"`{func_name}` has no block around its body")
    return sch.get_sblock(root.name_hint, func_name)


def get_sblock_info(sch: Schedule, block: SBlockRV) -> SBlockInfo:
    """For a block that has a loop for each axis."""
    node = sch.get(block)
    iters = [
        IterInfo(_KINDS.get(axis.iter_type, "O"), axis.var, axis.dom.extent, loop)
        for axis, loop in zip(node.iter_vars, sch.get_loops(block), strict=False)
    ]
    return SBlockInfo(node.name_hint, iters, block, any(axis.kind == "R" for axis in iters))


def normalize_prim_func(sch: Schedule) -> list[SBlockInfo] | None:
    """Drop the axes of extent 1, and describe the blocks. None unless all are in plain nests."""
    func = sch.mod["main"]
    if root_of(func) is None or not all(map(as_stage, steps_of(func))):
        return None
    blocks = sch.get_child_blocks(get_root_block(sch))
    if any(sch.get_child_blocks(block) for block in blocks):
        return None
    for block in blocks:
        _drop_unit_axes(sch, block)
    return [get_sblock_info(sch, block) for block in blocks]


def _drop_unit_axes(sch: Schedule, block: SBlockRV) -> None:
    """One spatial axis stays in any case, for a rule to bind."""
    axes = sch.get(block).iter_vars
    kept = [n for n, axis in enumerate(axes) if normal_form(axis.dom.extent) != 1]
    extra = [] if any(axes[n].iter_type == IterVar.DataPar for n in kept) else [0]

    def layout(*indices: Var) -> list[Any]:
        return [*extra, *(indices[n] for n in kept)]

    if axes:
        sch.transform_block_layout(block, IndexMap.from_func(layout, ndim=len(axes)))


def try_inline(sch: Schedule, blocks: Sequence[SBlockInfo]) -> list[SBlockInfo]:
    """Merge blocks into their consumers, or else their producers, and give those that remain."""
    remaining = list(blocks)
    for inline in (sch.compute_inline, sch.reverse_compute_inline):
        for info in list(remaining):
            with suppress(ScheduleError):
                inline(info.block_rv)
                remaining.remove(info)
    return remaining


def try_inline_contiguous_spatial(
    sch: Schedule, block_infos: Sequence[SBlockInfo] | None
) -> list[SBlockInfo] | None:
    """`try_inline` for each run of blocks that have only spatial axes."""
    if block_infos is None:
        return None
    runs = groupby(block_infos, SBlockInfo.is_injective)
    return [x for is_spatial, run in runs for x in (try_inline(sch, [*run]) if is_spatial else run)]
