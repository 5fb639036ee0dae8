"""Whether a device can run a lowered kernel."""

from __future__ import annotations

from math import prod
from typing import NamedTuple

from rx.arith import normal_form
from rx.ir import Span, UnsupportedError
from rx.tir._buffer import Buffer
from rx.tir._function import PrimFunc
from rx.tir.analysis._accesses import Kernel
from rx.tir.threads import tag_of
from rx.tir.transform._launches import Launch, launches_in


class LaunchLimits(NamedTuple):
    """What a device allows one launch. The defaults are those of every CUDA device."""

    threads: int = 1024  # In a block.
    threads_along: tuple[int, ...] = (1024, 1024, 64)  # x, y and z.
    shared_bytes: int = 48 << 10
    blocks_along: tuple[int, ...] = (2**31 - 1, 65535, 65535)

    def check(self, extents: dict[str, int], span: Span | None = None) -> None:
        """Refuse a launch with these numbers of blocks and threads, by tag."""
        threads = prod(extent for tag, extent in extents.items() if tag.startswith("thread"))
        claims = [("threads in a block", threads, self.threads)]
        for tag, extent in extents.items():
            along = self.threads_along if tag.startswith("thread") else self.blocks_along
            claims.append((f"steps of {tag}", extent, along["xyz".index(tag[-1])]))
        for what, wanted, limit in claims:
            if wanted > limit:
                raise UnsupportedError(
                    f"the kernel launches {wanted} {what}, but the target allows {limit}",
                    "split the loop, and bind only a part of it",
                    span,
                )


def check_launch(func: PrimFunc, limits: LaunchLimits) -> None:
    """Refuse a result of `lower_for_gpu` that a device cannot run.

    A number of blocks or threads that is not constant is for `limits.check`, once it is known.
    """
    kernel = Kernel(func)
    for buffer, declared in kernel.declarations.items():
        is_launched = any(map(tag_of, declared.path))
        paths = (access.place.path for access in kernel.uses(buffer))
        is_for_threads = any(tag_of(stmt) for path in paths for stmt in path)
        if is_for_threads and not is_launched and not buffer.storage_scope.startswith("global"):
            raise UnsupportedError(
                f'`{buffer.name}` has the scope "{buffer.storage_scope}", but is used outside '
                "every loop over blocks and threads",
                "move the blocks that use it under those loops, with `compute_at`",
                buffer.span,
            )
        if is_launched and not kernel.writes(buffer) and (reads := kernel.reads(buffer)):
            raise UnsupportedError(
                f"this launch reads `{buffer.name}` but never writes it",
                f"{buffer.storage_scope} memory does not last from one launch to the next",
                reads[0].node.span,
            )
    for root in launches_in(func.body):
        launch = Launch.at(root)
        extents = {tag: normal_form(loop.extent) for tag, loop in launch.loops.items()}
        limits.check({tag: n for tag, n in extents.items() if isinstance(n, int)}, root.span)
        sizes = {buffer: _bytes_of(buffer) for buffer in launch.buffers("shared")}
        if (total := sum(sizes.values())) > limits.shared_bytes:
            largest = max(sizes, key=sizes.__getitem__)
            raise UnsupportedError(
                f"the kernel needs {total} bytes of shared memory for a block, "
                f"but the target has {limits.shared_bytes}",
                f"use a smaller tile: `{largest.name}` takes {sizes[largest]}",
                largest.span or root.span,
            )


def _bytes_of(buffer: Buffer) -> int:
    size = prod(map(normal_form, buffer.shape))
    if not isinstance(size, int):
        raise UnsupportedError(
            f"the size of `{buffer.name}` must be constant, since it is in "
            f"{buffer.storage_scope} memory",
            "split symbolic loops by a constant: then cache one part, or reduce across its threads",
            buffer.span,
        )
    return size * buffer.dtype.itemsize
