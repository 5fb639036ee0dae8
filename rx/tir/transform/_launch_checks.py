"""Refusing the lowered launches that a device cannot run, or whose threads surely race."""

from __future__ import annotations

from math import prod
from typing import Any, NamedTuple

from rx._lazy import np
from rx.arith import Atom, Dim, normal_form, replace
from rx.arith.nodes import Add, Call, Mul, PrimExpr, StringImm, Var
from rx.ir import Error, RunError, Span, UnsupportedError
from rx.tir._buffer import Buffer, BufferLoad
from rx.tir._function import PrimFunc
from rx.tir._inspect import as_accumulation, has_effect, walk
from rx.tir._stmt import BufferStore, For, statements_in
from rx.tir.analysis._accesses import Access, Kernel
from rx.tir.special import on_arrays
from rx.tir.threads import BARRIER, called_by, tag_of, thread_of
from rx.tir.transform._launches import Launch, launches_in

Point = dict[Atom, Dim]  # A value for each size and each counter.
_SIZES = 2, 1 << 12  # A race must show at both, since an author may count on large or small ones.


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
    refuse_sure_races(kernel)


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


def refuse_sure_races(kernel: Kernel) -> None:
    """Raise if the first thread and a neighbour meet in one store, and their order would show.

    No barrier can be inside a statement. Any other race is found when the kernel is called.
    """
    func = kernel.func
    shapes = (n for buffer in func.buffer_map.values() for n in buffer.shape)
    sizes = [n._atom for n in shapes if isinstance(n, Var)]
    if any(has_effect(s) or called_by(s) not in ("", BARRIER) for s in statements_in(func.body)):
        sizes = []  # An assertion or a return may rule some out.
    for write in kernel.accesses:
        scope = write.buffer.storage_scope
        if not isinstance(write.node, BufferStore) or scope == "local":
            continue
        start: Point = {loop.counter: 0 for loop in write.place.loops}
        for loop in filter(thread_of if scope == "shared" else tag_of, write.place.path):
            points = (start | dict.fromkeys(sizes, n) for n in _SIZES)
            if all(races := [_race(kernel, write, loop, point) for point in points]):
                raise RunError(
                    races[0],
                    "give each its own element, or let just one write it; to sum across threads, "
                    "bind the reduction axis of a block",
                    write.node.span,
                )


def _race(kernel: Kernel, write: Access, loop: For, first: Point) -> str:
    """What goes wrong between a thread and the next along a loop, if that is sure."""
    second, update = first | {loop.loop_var._atom: 1}, as_accumulation(write.node)
    try:
        if (element := _element_at(write, first)) != _element_at(write, second):
            return ""
        deed = "both update it, so that one update may be lost"
        if not (update and update.combine in (Add, Mul)):
            value, inputs = update.term if update else write.node.value, dict[Any, int]()
            a, b = (_value_at(kernel, write, value, point, inputs) for point in (first, second))
            deed = "write different values to it" if a < b or b < a else ""
    except (_Unsure, Error, ZeroDivisionError):
        return ""
    name = write.buffer.name + (str(element) if element else "")
    return deed and f"two threads race on `{name}`: those with {tag_of(loop)}=0 and 1 {deed}"


class _Unsure(Exception):
    """Something depends on a parameter or a condition, or on what the kernel has computed."""


def _element_at(access: Access, point: Point) -> list[Dim]:
    place = access.place
    limits = [*place.guards, *(extent - 1 - counter.poly for counter, extent in place.loops)]
    values = [replace(dim, point) for dim in (*access.indices, *limits)]
    if not (place.is_certain and all(isinstance(value, int) and value >= 0 for value in values)):
        raise _Unsure
    return values[: len(access.indices)]


def _value_at(
    kernel: Kernel, write: Access, value: PrimExpr, point: Point, inputs: dict[Any, int]
) -> Any:
    """Each element of an input is given a number of its own, in `inputs`."""
    reads = {id(access.node): access for access in kernel.within(write.node)}

    def number(node: Any) -> Dim:
        if isinstance(node, Var) and node._atom in point:
            return point[node._atom]
        read = reads.get(id(node))
        if read is None or read.is_declared or kernel.writes(read.buffer):
            raise _Unsure
        element = read.buffer, *_element_at(read, point)
        return inputs.setdefault(element, (len(inputs) + 1) ** 2 % 101)

    leaves = [node for node in walk(value) if _is_unknown_to_numpy(node)]
    with np.errstate(all="ignore"):
        numbers = [np.array(number(node)).astype(node.dtype.numpy) for node in leaves]
        return on_arrays(value, *leaves)(*numbers)


def _is_unknown_to_numpy(node: Any) -> bool:
    if isinstance(node, Call):
        return has_effect(node) or not node.op.get_attr("FCompute")
    return isinstance(node, (Var, BufferLoad, StringImm))
