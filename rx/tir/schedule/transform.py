"""Sequences of steps that prepare a block for `tensorize`."""

from __future__ import annotations

from rx.tir._tensor_intrin import TensorIntrin
from rx.tir.schedule._schedule import Schedule
from rx.tir.schedule._tree import Block, LoopRV
from rx.tir.schedule.analysis import get_tensorize_loop_mapping

__all__ = ["tile_with_tensor_intrin"]


def tile_with_tensor_intrin(
    sch: Schedule, block: Block, intrin_name: str, allow_padding: bool = False
) -> LoopRV | None:
    """Split a block's loops into tiles of an intrinsic's size, and give the loop to tensorize.

    Gives None, and takes no step, if the loops do not fit.
    """
    intrinsic = TensorIntrin.get(intrin_name)
    info = get_tensorize_loop_mapping(sch, block, intrinsic.desc, allow_padding)
    if info is None:
        return None
    tiles = {reference.stmt.loop_var: loop for reference, loop in info.loop_map.items()}
    with sch._all_or_nothing():
        if info.block_iter_paddings:
            sch.pad_einsum(block, info.block_iter_paddings)
        outer, inner = [], {}
        for handle in sch.get_loops(block):
            if (tile := tiles.get(sch.get(handle).loop_var)) is not None:
                handle, inner[info.desc_loop_indexer[tile]] = sch.split(handle, [None, tile.extent])
            outer.append(handle)
        sch.reorder(*outer, *(inner[position] for position in sorted(inner)))
    return inner[min(inner)] if inner else None
