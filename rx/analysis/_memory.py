"""How much memory a function allocates."""

from __future__ import annotations

from math import prod
from typing import Any

from rx.analysis._variables import bindings_in, named_functions
from rx.core import Call, Function
from rx.ir import IRModule, Op, count

__all__ = ["estimate_memory_usage"]


def estimate_memory_usage(mod: IRModule | Function) -> str:
    """A report on each function's allocations, with and without its memory plan.

    It adds up the allocations that are written in the function, whichever branch they are in.
    """
    reports = (_report(name or "main", func) for name, func in named_functions(mod))
    return "".join(["Memory usage estimation:\n", *reports])


def _report(name: str, func: Function) -> str:
    unplanned: list[int | None] = []
    planned: list[int | None] = []
    for binding in bindings_in(func):
        call: Any = binding.value
        op = call.op.name if isinstance(call, Call) and isinstance(call.op, Op) else ""
        if op in ("relax.builtin.alloc_tensor", "relax.memory.alloc_tensor"):
            unplanned.append(_bytes(call.struct_info, call.struct_info.dtype.itemsize))
        if op == "relax.builtin.alloc_tensor":
            planned.append(unplanned[-1])
        elif op == "relax.memory.alloc_storage":
            planned.append(_bytes(call.args[0].struct_info, 1))
    return (
        f"- Function {name}:\n"
        f" * Unplanned: {_summary(unplanned)}.\n"
        f" * Planned: {_summary(planned)}.\n"
    )


def _bytes(sinfo: Any, itemsize: int) -> int | None:
    dims = sinfo._normal_dims()
    is_static = dims is not None and all(type(dim) is int for dim in dims)
    return prod(dims, start=itemsize) if is_static else None


def _summary(sizes: list[int | None]) -> str:
    known = [size for size in sizes if size is not None]
    symbolic = f", and {len(sizes) - len(known)} of symbolic size" if None in sizes else ""
    return f"{sum(known):,} bytes in {count(len(known), 'allocation')}{symbolic}"
