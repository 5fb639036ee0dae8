"""What a kernel or block does with memory, in the forms that TVM's passes ask for."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from typing import Any

from rx.arith import normal_form, product
from rx.arith.nodes import Var
from rx.ir import FailedAssertionError, IRModule, UnsupportedError
from rx.tir._buffer import Buffer, BufferRegion, as_region
from rx.tir._function import PrimFunc
from rx.tir._inspect import walk
from rx.tir._stmt import For, SBlock, SBlockRealize
from rx.tir.analysis._accesses import Kernel
from rx.tir.analysis._paths import shared_length
from rx.tir.analysis._regions import infer_regions

__all__ = [
    "assert_pure_function",
    "calculate_allocated_bytes",
    "detect_buffer_access_lca",
    "get_block_access_region",
    "get_block_read_write_region",
    "get_sblock_access_region",
    "get_sblock_read_write_region",
    "is_pure_function",
]

Regions = list[BufferRegion]


def get_sblock_access_region(block: SBlock, buffer_var_map: Mapping[Var, Buffer]) -> list[Regions]:
    """What a block reads, writes, and hands to calls by pointer, of the buffers in the map."""
    regions = infer_regions(block.body, block.init, (), block.match_buffers)
    pointers = (node for node in walk(block) if isinstance(node, Var) and node in buffer_var_map)
    known = [[r for r in part if r.buffer.data in buffer_var_map] for part in regions]
    return [*known, [as_region(buffer_var_map[pointer]) for pointer in pointers]]


def get_sblock_read_write_region(
    block: SBlock, buffer_var_map: Mapping[Var, Buffer]
) -> list[Regions]:
    """What a block reads and writes. A buffer that it hands to a call counts as both."""
    *parts, opaque = get_sblock_access_region(block, buffer_var_map)
    whole = {region.buffer for region in opaque}
    return [[r for r in part if r.buffer not in whole] + opaque for part in parts]


get_block_access_region = get_sblock_access_region  # The names before TVM 0.25.
get_block_read_write_region = get_sblock_read_write_region


def detect_buffer_access_lca(func: PrimFunc) -> dict[Buffer, Any]:
    """For each buffer, the innermost loop or block around all its accesses, or None."""
    paths: dict[Buffer, list[Any]] = {}
    for access in Kernel(func).accesses:
        paths.setdefault(access.buffer, []).append(access.place.path)
    homes = {}
    for buffer, own in paths.items():
        around = (s for s in own[0][: shared_length(*own)] if isinstance(s, (For, SBlockRealize)))
        *_, home = None, *around
        homes[buffer] = home.block if isinstance(home, SBlockRealize) else home
    return homes


def calculate_allocated_bytes(func_or_mod: PrimFunc | IRModule) -> dict[str, dict[str, int]]:
    """By kernel and scope, the most bytes of temporaries that exist at one time."""
    functions = func_or_mod.by_name if isinstance(func_or_mod, IRModule) else {"main": func_or_mod}
    return {name: _peak_bytes(f) for name, f in functions.items() if isinstance(f, PrimFunc)}


def _peak_bytes(func: PrimFunc) -> dict[str, int]:
    declarations, peaks = Kernel(func).declarations, Counter[str]()
    for place in declarations.values():
        live = Counter[str]()
        for buffer, outer in declarations.items():
            if shared_length(outer.path, place.path) == len(outer.path):
                if not isinstance(size := product(map(normal_form, buffer.shape)), int):
                    raise UnsupportedError(f"the size of `{buffer.name}` is not constant")
                live[buffer.storage_scope] += size * buffer.dtype.itemsize
        peaks |= live
    return dict(peaks)


def is_pure_function(func: PrimFunc) -> bool:
    """Whether a kernel has no effect that its caller could see."""
    return bool(func.struct_info.purity)  # type: ignore[attr-defined]


def assert_pure_function(func: PrimFunc) -> None:
    if not is_pure_function(func):
        raise FailedAssertionError(
            "the kernel writes to a parameter, asserts, or calls with effects"
        )
