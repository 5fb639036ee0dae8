"""Replacing loops by a tensor intrinsic that computes the same."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from rx.arith import BINARY, builders
from rx.arith.nodes import BinaryOpExpr, IntImm, Var
from rx.ir import INT64, Attrs, as_text, rewrite
from rx.tir._buffer import Buffer, BufferRegion
from rx.tir._function import PrimFunc
from rx.tir._inspect import walk
from rx.tir._stmt import BufferStore, For, MatchBufferRegion, SBlock, SBlockRealize, Stmt
from rx.tir._tensor_intrin import TensorIntrin
from rx.tir.analysis._accesses import Kernel
from rx.tir.schedule._base import ScheduleBase
from rx.tir.schedule._blockize import blockize
from rx.tir.schedule._handles import Block, Handle, LoopRV
from rx.tir.schedule._pattern import windows_of
from rx.tir.schedule._registry import step
from rx.tir.schedule._tree import ScheduleError, name_of, replaced


class TensorizeSteps(ScheduleBase):
    @step("Tensorize", "block_or_loop")
    def tensorize(
        self, block_or_loop: Block | LoopRV, tensor_intrin: str, preserve_unit_iters: bool = True
    ) -> None:
        """Replace a block's body, or a loop, by the registered intrinsic that it matches."""
        intrinsic = TensorIntrin.get(as_text(tensor_intrin, "an intrinsic's name"))
        name, stmt = self._resolve(block_or_loop, Handle)
        kernel, realize = self._kernel(name), stmt
        if isinstance(stmt, For):
            body, realize, _ = blockize(kernel, stmt, preserve_unit_iters)
            kernel = kernel.with_body(body)
        try:
            windows = windows_of(intrinsic.desc, kernel.func, realize.block.body)
        except ScheduleError as error:
            problem = f"{name_of(stmt)} is not {tensor_intrin!r}: {error.message}"
            raise ScheduleError(problem) from None
        _check_apart(intrinsic.desc, windows)
        self._commit(name, _implemented(kernel, realize, intrinsic.impl, windows))


def _check_apart(desc: PrimFunc, windows: Sequence[BufferRegion]) -> None:
    """An implementation may count on its outputs being none of its other buffers."""
    written = {node.buffer for node in walk(desc.body) if isinstance(node, BufferStore)}
    for param, window in zip(desc.buffer_map.values(), windows, strict=True):
        if param in written and sum(w.buffer.data is window.buffer.data for w in windows) > 1:
            raise ScheduleError(
                f"`{window.buffer.name}` would be both an output of the intrinsic and another of "
                "its buffers",
                "give it a copy with `cache_read`",
            )


def _implemented(
    kernel: Kernel, realize: SBlockRealize, impl: PrimFunc, windows: Sequence[BufferRegion]
) -> Stmt:
    impl = _instance(impl, windows)
    views = map(MatchBufferRegion, impl.buffer_map.values(), windows)
    block, given = realize.block, _root_of(impl)
    block = block._replace(
        body=given.body,
        alloc_buffers=(*block.alloc_buffers, *given.alloc_buffers),
        match_buffers=(*block.match_buffers, *views, *given.match_buffers),
        annotations=Attrs({**given.annotations, **block.annotations}),
    )
    return replaced(kernel.place(realize).path, realize._replace(block=block))


def _root_of(func: PrimFunc) -> SBlock:
    """A block without axes that does all that a kernel does."""
    match func.body:
        case SBlockRealize(
            iter_values=(), predicate=IntImm(value=1), block=SBlock(init=None) as root
        ):
            return root
    return SBlock((), (), (), "root", func.body)


def _instance(impl: PrimFunc, windows: Sequence[BufferRegion]) -> PrimFunc:
    """A copy with variables of its own, and the windows' shapes. Its offsets are as wide."""
    pairs = list(zip(impl.buffer_map.values(), windows, strict=True))
    shapes = {p: [r.extent for r in w.region[len(w.region) - len(p.shape) :]] for p, w in pairs}
    sizes = {
        size: builders.cast(size.dtype, extent)
        for param, shape in shapes.items()
        for size, extent in zip(param.shape, shape, strict=True)
        if isinstance(size, Var)
    }
    wide = {id(p.elem_offset) for p, w in pairs if any(r.min.dtype == INT64 for r in w.region)}

    def change(old: Any, new: Any) -> Any:
        if isinstance(old, Var):
            fresh = old._replace(dtype=INT64 if id(old) in wide else old.dtype)
            return sizes.get(old, fresh)
        if isinstance(old, Buffer) and old in shapes:
            return new._replace(shape=tuple(shapes[old]))
        if isinstance(new, BinaryOpExpr) and {new.a.dtype, new.b.dtype} != {old.a.dtype}:
            return BINARY[type(new)][0](new.a, new.b)
        return new

    return rewrite(impl, change)  # type: ignore[no-any-return]
