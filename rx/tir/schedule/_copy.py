"""The cache of `cache_read` or `cache_write`, and the block that copies."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from rx.arith import Dim, all_of, normal_form, to_expr
from rx.arith.nodes import PrimExpr, Range, Var
from rx.ir import rewrite
from rx.tir._buffer import Buffer, BufferLoad, BufferRegion, IterVar
from rx.tir._inspect import is_stable, substatements
from rx.tir._stmt import BufferStore, SBlock, SBlockRealize, Stmt
from rx.tir.analysis._accesses import Access, Kernel
from rx.tir.analysis._paths import Path
from rx.tir.analysis._regions import infer_regions
from rx.tir.analysis._sweep import Interval, facts_of
from rx.tir.schedule._footprint import Footprint
from rx.tir.schedule._inverse import Inverse
from rx.tir.schedule._spelling import spell
from rx.tir.schedule._tree import inserted, with_regions


class Copy:
    """A cache for a buffer, or for a box of it, and the block that copies to or from it."""

    def __init__(
        self,
        kernel: Kernel,
        site: Path,
        buffer: Buffer,
        scope: str,
        box: Sequence[Interval | None],
        is_read: bool,
    ) -> None:
        self._kernel, self._site, self._buffer, self._is_read = kernel, site, buffer, is_read
        facts, shape = facts_of((), kernel.sizes), list(buffer.shape)
        self._origin: list[Dim] = [0] * len(shape)
        for n, (low, high) in ((n, part) for n, part in enumerate(box) if part):
            is_inside = facts.proves(all_of([low >= 0, high < normal_form(shape[n])]))
            if is_inside and isinstance(length := high - low + 1, int) and length > 0:
                self._origin[n], shape[n] = low, to_expr(length, shape[n].dtype)
        self._cache = cache = Buffer(shape, buffer.dtype, f"{buffer.name}_{scope}", scope=scope)
        axes = [IterVar(Range(n), f"v{i}", IterVar.DataPar) for i, n in enumerate(shape)]
        moved = (spell(low, a.dtype) + a.var for low, a in zip(self._origin, axes, strict=True))
        ends = BufferLoad(buffer, list(moved)), BufferLoad(cache, [axis.var for axis in axes])
        source, target = ends if is_read else ends[::-1]
        store = BufferStore(target.buffer, source, target.indices)
        self.block = SBlock(axes, *infer_regions(store), cache.name, store)

    def footprint(self, follows: bool = True) -> Footprint:
        element = [Var("index", axis.dtype) for axis in self.block.iter_vars]
        parts = zip(self.block.iter_vars, element, self._origin, strict=True)
        axes = {axis.var: normal_form(index) - low for axis, index, low in parts if follows}
        inverse = Inverse(element, axes)
        return Footprint(self._kernel, self._site[-1], self.block, inverse, keep_units=True)

    def placed(self, nest: Stmt, position: int, accesses: Sequence[Access]) -> SBlock:
        """The outermost block, with the copy's loops, and with these accesses in the cache."""
        users = {access.block for access in accesses}

        def change(old: Any, new: Any) -> Any:
            if isinstance(old, SBlockRealize) and old in users:
                return new._replace(block=rewrite(old.block, self._redirected))
            return with_regions(new) if isinstance(new, SBlock) and new is not old else new

        root: Any = inserted(self._site, position, nest)
        body, buffers = rewrite(root.block.body, change, substatements), root.block.alloc_buffers
        return root.block._replace(body=body, alloc_buffers=(*buffers, self._cache))  # type: ignore[no-any-return]

    def _redirected(self, old: Any, new: Any) -> Any:
        if isinstance(new, SBlock):
            sides = ("reads",) if self._is_read else ("reads", "writes")
            return new._replace(**{s: tuple(map(self._region, getattr(new, s))) for s in sides})
        kinds = BufferLoad if self._is_read else (BufferLoad, BufferStore)
        if isinstance(new, kinds) and new.buffer is self._buffer:
            indices = tuple(map(_shifted, new.indices, self._origin))
            return new._replace(buffer=self._cache, indices=indices)
        return new

    def _region(self, part: BufferRegion) -> BufferRegion:
        if part.buffer is not self._buffer:
            return part
        pairs = zip(part.region, self._origin, strict=True)
        ranges = [Range.from_min_extent(_shifted(r.min, low), r.extent) for r, low in pairs]
        return BufferRegion(self._cache, ranges)


def _shifted(index: PrimExpr, origin: Dim) -> PrimExpr:
    if origin == 0 or not is_stable(index):
        return index - spell(origin, index.dtype)
    return to_expr(normal_form(index) - origin, index.dtype)
