"""Buffers, and the expressions that read them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, ClassVar

from rx.arith import normal_form, to_expr
from rx.arith.builders import convert, unify
from rx.arith.nodes import ExprOp, PrimExpr, Range, ScalarLike, Var
from rx.ir import DataType, KindError, Node, PointerType, PrimType, ShapeError, Span, count

__all__ = ["Buffer", "BufferLoad", "BufferRegion", "IterVar", "decl_buffer"]


class Buffer(Node):
    """A dense array in a kernel. Like a variable, it is defined once and its name is a hint."""

    __slots__ = ("name", "dtype", "shape", "strides", "elem_offset", "storage_scope", "data")
    _usual: ClassVar = {"data": Var}
    _labels: ClassVar[tuple[str, ...]] = ("span", "name")
    _dimensions = ("shape",)
    _identified_by = "data._atom"
    name: str
    dtype: DataType
    shape: tuple[PrimExpr, ...]
    strides: tuple[PrimExpr, ...]  # Empty for row-major order.
    elem_offset: PrimExpr | None
    storage_scope: str
    data: Var

    def __init__(
        self,
        shape: Any,
        dtype: str | None = None,
        name: str = "buffer",
        data: Var | None = None,
        strides: Sequence[ScalarLike] | None = None,
        elem_offset: ScalarLike = None,
        scope: str = "",
        span: Span | None = None,
    ) -> None:
        dims = tuple(map(convert, shape if isinstance(shape, (tuple, list)) else (shape,)))
        for dim in dims:
            if not dim.dtype.is_int:
                raise KindError(f"a buffer's dimension must be an integer, not `{dim}`")
        dtype, scope = DataType(dtype or "float32"), scope or "global"
        self._init(
            name=name,
            dtype=dtype,
            shape=dims,
            strides=tuple(map(convert, strides or ())),
            elem_offset=None if elem_offset is None else convert(elem_offset),
            storage_scope=scope,
            data=Var(name, PointerType(PrimType(dtype), scope)) if data is None else data,
            span=span,
        )

    def scope(self) -> str:
        return self.storage_scope

    __iter__ = None  # Indexing never runs out, so Python must not iterate by it.

    def __getitem__(self, indices: Any) -> Any:
        """A load, or with slices a region."""
        indices = tuple(indices) if isinstance(indices, (tuple, list)) else (indices,)
        if not any(isinstance(index, slice) for index in indices):
            return BufferLoad(self, indices)
        return BufferRegion(self, list(map(_as_range, _one_each(self, indices), self.shape)))

    def vload(self, begin: Any, dtype: str | None = None) -> BufferLoad:
        if dtype is not None and DataType(dtype) != self.dtype:
            raise KindError(f"`{self.name}` holds {self.dtype}, not {dtype}", "cast what is loaded")
        return self[begin]  # type: ignore[no-any-return]


decl_buffer = Buffer


def _one_each(buffer: Buffer, indices: Sequence[Any]) -> Sequence[Any]:
    if len(indices) != len(buffer.shape):
        raise ShapeError(
            f"`{buffer.name}` has {count(len(buffer.shape), 'dimension')}, "
            f"but is indexed with {len(indices)}"
        )
    return indices


def as_indices(buffer: Buffer, indices: Sequence[ScalarLike]) -> tuple[PrimExpr, ...]:
    converted = tuple(map(convert, _one_each(buffer, indices)))
    for index in converted:
        if not index.dtype.is_int:
            raise KindError(f"the index `{index}` of `{buffer.name}` is {index.dtype}, no integer")
    return converted


def _as_range(index: Any, extent: PrimExpr) -> Range:
    if not isinstance(index, slice):
        return Range.from_min_extent(index, 1)
    start = 0 if index.start is None else index.start
    start, stop = unify(start, extent if index.stop is None else index.stop)
    return Range.from_min_extent(start, to_expr(normal_form(stop - start), start.dtype))


class BufferLoad(PrimExpr):
    """`buffer[indices]`"""

    __slots__ = ("buffer", "indices")
    buffer: Buffer
    indices: tuple[PrimExpr, ...]

    def __init__(
        self, buffer: Buffer, indices: Sequence[ScalarLike], span: Span | None = None
    ) -> None:
        self._init(
            dtype=buffer.dtype, buffer=buffer, indices=as_indices(buffer, indices), span=span
        )


class BufferRegion(Node):
    """A box of a buffer's elements."""

    __slots__ = ("buffer", "region")
    _usual: ClassVar = {"region": Range}
    buffer: Buffer
    region: tuple[Range, ...]

    def __init__(self, buffer: Buffer, region: Sequence[Range]) -> None:
        self._init(buffer=buffer, region=tuple(_one_each(buffer, region)))


def as_region(access: Any) -> BufferRegion:
    """The region of a slice, of a single element, or of a whole buffer."""
    if isinstance(access, BufferLoad):
        return BufferRegion(access.buffer, [Range.from_min_extent(i, 1) for i in access.indices])
    if isinstance(access, Buffer):
        return BufferRegion(access, [Range(extent) for extent in access.shape])
    if not isinstance(access, BufferRegion):
        raise KindError(f"expected part of a buffer, got `{access}`")
    return access


ITER_TYPES = ("DataPar", "ThreadIndex", "CommReduce", "Ordered", "Opaque")


class IterVar(ExprOp, Node):
    """A variable with the range that it runs over, and the way in which it does."""

    __slots__ = ("dom", "var", "iter_type", "thread_tag")
    _usual: ClassVar = {"dom": Range, "var": Var}
    _binders = ("var",)
    DataPar, ThreadIndex, CommReduce, Ordered, Opaque = range(5)
    dom: Range  # Only the node of an attribute may have none.
    var: Var
    iter_type: int
    thread_tag: str

    def __init__(
        self,
        dom: Range | Sequence[ScalarLike] | None,
        var: Var | str,
        iter_type: int,
        thread_tag: str = "",
        span: Span | None = None,
    ) -> None:
        dom = dom if dom is None or isinstance(dom, Range) else Range(*dom)
        var = Var(var, dom.extent.dtype if dom else "int32") if isinstance(var, str) else var
        self._init(dom=dom, var=var, iter_type=iter_type, thread_tag=thread_tag, span=span)

    @property
    def dtype(self) -> DataType:
        return self.var.dtype

    def asobject(self) -> PrimExpr:
        return self.var
