"""Kernels, in the forms in which TVM can check their calls and starts their reductions."""

from __future__ import annotations

from typing import Any

from rx.arith import Facts, normal_form
from rx.arith.nodes import FloorDiv, FloorMod, Max, Min, Var
from rx.core import Call, Function, TupleStructInfo
from rx.ir import GlobalVar, IRModule, Op, UnsupportedError, post_order, rewrite
from rx.printer import Obstacles
from rx.tir import PrimFunc, SBlock, Schedule, ScheduleError, walk
from rx.tir.calls import NATIVE_CALLS
from rx.tir.pointers import REGION, name_called
from rx.tir.transform import linked, lower_vectors, resolve_views


def in_plain_terms(kernel: PrimFunc, mod: IRModule) -> PrimFunc:
    """Without calls that pass regions, and with vectors only where native code takes them.

    TVM has no such calls, and its vectors would not take the scalars' exact spellings.
    """
    called = set(map(name_called, walk(kernel.body)))
    if REGION in called:
        kernel = resolve_views(linked(kernel, mod.by_name))
    return lower_vectors(kernel) if called.isdisjoint(NATIVE_CALLS) else kernel


def with_plain_sizes(kernel: PrimFunc) -> PrimFunc:
    """With a new variable for each size of a parameter that is no polynomial.

    TVM refuses a call unless it proves each size equal to the argument's, which it often cannot
    where the two are written differently.
    """

    def plain(size: Any) -> Any:
        parts = post_order(size)
        is_hard = any(isinstance(part, (FloorDiv, FloorMod, Max, Min)) for part in parts)
        return Var("size", size.dtype) if is_hard else size

    shapes = {id(buffer): tuple(map(plain, buffer.shape)) for buffer in kernel.buffer_map.values()}

    def resized(old: Any, new: Any) -> Any:
        return new._replace(shape=shapes[id(old)]) if id(old) in shapes else new

    return rewrite(kernel, resized)._replace(struct_info_=None)  # type: ignore[no-any-return]


def with_starts_apart(kernel: PrimFunc) -> PrimFunc:
    """With a loop of its own for each `T.init` whose reduction may be empty, as TVM skips those."""
    blocks = [part for part in walk(kernel.body) if isinstance(part, SBlock) and part.init]
    if not (names := [block.name_hint for block in blocks if _may_be_empty(block)]):
        return kernel
    schedule = Schedule(kernel)
    for name in names:
        try:
            block = schedule.get_sblock(name)
            schedule.decompose_reduction(block, schedule.get_loops(block)[0])
        except ScheduleError as error:
            raise UnsupportedError(
                f"a reduction that may be empty and cannot be decomposed ({error.message})",
                "give it a loop for its first value in place of `T.init`",
            ) from None
    return kernel._replace(body=schedule.mod["main"].body)


def _may_be_empty(block: SBlock) -> bool:
    extents = (axis.dom.extent for axis in block.iter_vars if axis.iter_type == axis.CommReduce)
    return not all(Facts(lambda var: True).proves(normal_form(extent) >= 1) for extent in extents)


def is_kernel_call(call: Call) -> bool:
    return isinstance(call.op, Op) and call.op.name.startswith("relax.call_tir")


def _moved_outputs(call: Call) -> range:
    """The positions of the outputs that stand before sizes among a kernel's parameters."""
    if not is_kernel_call(call) or len(call.args) < 3:
        return range(0)
    result, first = call.struct_info, len(call.args[1].struct_info.fields)  # type: ignore[attr-defined]
    count = len(result.fields) if isinstance(result, TupleStructInfo) else 1
    in_place = sum(index >= 0 for index in (call.attrs or {}).get("inplace_indices", ()))
    return range(first, first + count - in_place)


def with_sizes_before_outputs(mod: IRModule, obstacles: Obstacles) -> IRModule:
    """For a release without `tir_vars`, where a call's sizes are among its inputs."""
    moves: dict[str, range] = {}
    functions = (f for f in mod.by_name.values() if isinstance(f, Function))
    for call in (n for f in functions for n in post_order(f) if isinstance(n, Call)):
        callee = call.args[0] if is_kernel_call(call) else call.op
        if isinstance(callee, GlobalVar):
            outputs = _moved_outputs(call)
            if moves.setdefault(callee.name_hint, outputs) != outputs:
                problem = "a kernel whose calls disagree on which parameters are `tir_vars`"
                obstacles.add(problem, callee, call, "call it in one way")
    for name, outputs in moves.items():
        if outputs and isinstance(kernel := mod.by_name.get(name), PrimFunc):
            old, start, stop = kernel.params, outputs.start, outputs.stop
            params = (*old[:start], *old[stop:], *old[start:stop])
            mod[name] = kernel._replace(params=params, struct_info_=None)
    return mod
