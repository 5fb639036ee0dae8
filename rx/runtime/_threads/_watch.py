"""Running a kernel only to see what its threads do."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from rx.arith import normal_form
from rx.ir import ArgumentError, IRModule, KindError, count
from rx.runtime._kernel._plan import plan_of
from rx.runtime._threads._executor import Watcher
from rx.tir import PrimFunc
from rx.tir.transform import linked


def watch_threads(kernel: PrimFunc | IRModule, args: Sequence[Any], watcher: Watcher) -> None:
    """Run a kernel on copies of its arguments, or on zeros if none are given."""
    func = _kernel_in(kernel)
    if (plan := plan_of(func)).threaded is None:
        raise ArgumentError(
            "the kernel has no threads",
            'bind a loop, as in `sch.bind(i, "threadIdx.x")`',
            func.span,
        )
    signature = plan.signature
    args = signature.convert(args or _zeros_for(plan.plain))
    arrays = {
        buffer: args[position].copy() if position in signature.outputs else args[position]
        for position, buffer in signature.buffers.items()
    }
    plan.threaded.run(signature.sizes(args), arrays, watcher)


def _kernel_in(given: object) -> PrimFunc:
    functions: Any = given.by_name if isinstance(given, IRModule) else {"main": given}
    kernels = {name: func for name, func in functions.items() if isinstance(func, PrimFunc)}
    if "main" not in kernels and len(kernels) != 1:
        raise KindError(
            f"the module has {count(len(kernels), 'kernel')}, and none is `main`"
            if isinstance(given, IRModule)
            else f"expected a kernel, not a {type(given).__name__}",
            'pass one such as `sch.mod["main"]`',
        )
    return linked(kernels.get("main") or kernels.popitem()[1], functions)


def _zeros_for(func: PrimFunc) -> list[Any]:
    buffers = func.buffer_map.values()
    shapes: list[Any] = [list(map(normal_form, buffer.shape)) for buffer in buffers]
    if len(shapes) < len(func.params) or not all(type(n) is int for s in shapes for n in s):
        raise ArgumentError(
            "the kernel takes scalars, or arrays of any size", "pass its arguments too", func.span
        )
    return [np.zeros(shape, b.dtype.numpy) for shape, b in zip(shapes, buffers, strict=True)]
