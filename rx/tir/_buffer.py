"""Buffers, and the expressions that read them."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from itertools import pairwise
from typing import Any, ClassVar

from rx._late import late
from rx.arith import normal_form, to_expr
from rx.arith.builders import cast, const, convert, div, intrinsic, mask, multiply, unify
from rx.arith.nodes import ExprOp, IntImm, PrimExpr, Ramp, Range, ScalarLike, Var, same_indices
from rx.ir import (
    INT32,
    INT64,
    ArgumentError,
    Correspondence,
    DataType,
    KindError,
    Node,
    PointerType,
    PrimType,
    ShapeError,
    Span,
    UnsupportedError,
    count,
    set_field,
)

__all__ = ["Buffer", "BufferLoad", "BufferRegion", "IterVar", "decl_buffer"]

USUAL_ALIGNMENT = 64
# A scope starts with one of these, as "shared.dyn" does.
SCOPES = ("global", "shared", "warp", "local", "wmma", "m16n8k8", "metal", "amx", "texture")


class Buffer(Node):
    """An array in a kernel. Like a variable, it is defined once and its name is a hint.

    Its element at `indices` lies `offset_of(indices)` elements after the pointer `data`. Buffers
    with the same `data` are views of one memory.
    """

    __slots__ = (
        "name",
        "dtype",
        "shape",
        "strides",
        "elem_offset",
        "storage_scope",
        "data_alignment",
        "offset_factor",
        "axis_separators",
        "data",
        "_of_scalars",
    )
    _labels: ClassVar[tuple[str, ...]] = ("span", "name")
    _dimensions = ("shape",)
    _identified_by = "data._atom"
    _has_views = True
    _added: ClassVar = {
        "data_alignment": USUAL_ALIGNMENT,
        "offset_factor": 1,
        "axis_separators": (),
    }
    READ, WRITE = 1, 2
    name: str
    dtype: DataType
    shape: tuple[PrimExpr, ...]
    strides: tuple[PrimExpr, ...]  # Empty for row-major order.
    elem_offset: PrimExpr | None  # None for 0.
    storage_scope: str
    data_alignment: int  # In bytes. No executor relies on it.
    offset_factor: int  # What `elem_offset` is a multiple of.
    axis_separators: tuple[int, ...]  # The axes at which flattening starts a new one.
    data: Var
    _of_scalars: Buffer | None

    def __init__(
        self,
        shape: Any,
        dtype: str | None = None,
        name: str = "buffer",
        data: Var | None = None,
        strides: Sequence[ScalarLike] | None = None,
        elem_offset: ScalarLike = None,
        scope: str = "",
        data_alignment: int = -1,
        offset_factor: int = 0,
        buffer_type: str = "",
        axis_separators: Sequence[int] | None = None,
        span: Span | None = None,
        layout: Any = "default",
    ) -> None:
        """With an `offset_factor` and no `elem_offset`, the offset is a new variable."""
        if layout not in (None, "default"):
            raise UnsupportedError("a buffer cannot have a `layout` of its own", "give `strides`")
        dims = _integers(as_tuple(shape), "dimension")
        dtype, scope = DataType(dtype or "float32"), scope or "global"
        if data is not None and not (isinstance(data, Var) and data.dtype == "handle"):
            raise KindError(f"a buffer's `data` must be a handle, not `{data}`")
        if buffer_type not in ("", "default", "auto"):  # TVM prints the usual one as "auto".
            raise UnsupportedError(
                f"a buffer cannot have the `buffer_type` {buffer_type!r}",
                "to repeat its elements along an axis, give that the stride 0",
            )
        if strides and len(strides) != len(dims):
            raise ShapeError(f"`{name}` needs a stride for each of {count(len(dims), 'dimension')}")
        separators = tuple(map(int, axis_separators or ()))
        if separators and any(a > b for a, b in pairwise((0, *separators, len(dims)))):
            raise ArgumentError(
                f"`axis_separators` must rise from 0 to at most {len(dims)}, unlike {separators}"
            )
        if elem_offset is None and offset_factor:
            elem_offset = Var(f"{name}_elem_offset", dims[0].dtype if dims else INT32)
        self._init(
            name=name,
            dtype=dtype,
            shape=dims,
            strides=_integers(strides or (), "stride"),
            elem_offset=None if elem_offset is None else _integers([elem_offset], "offset")[0],
            storage_scope=scope,
            data_alignment=int(data_alignment) if data_alignment > 0 else USUAL_ALIGNMENT,
            offset_factor=max(int(offset_factor), 1),
            axis_separators=separators,
            data=Var(name, PointerType(PrimType(dtype), scope)) if data is None else data,
            span=span,
        )

    def _derive(self) -> None:
        if isinstance(self.elem_offset, IntImm) and not self.elem_offset.value:
            set_field(self, "elem_offset", None)

    def _matches(self, other: Any, known: Correspondence) -> bool:
        return (
            type(other) is type(self)
            and known.to_left.get(other.data._atom) is self
            and known.to_right[self.data._atom] is other
        ) or known.same_fields(self, other)

    def _defines(self, other: Any, known: Correspondence) -> bool:
        is_dense = not self.strides and self.elem_offset is None
        if type(other) is not type(self) or not is_dense or self.data._atom in known.to_right:
            return known.same_fields(self, other, defining=True)
        if other.data._atom in known.to_left:
            return False
        known.to_right[self.data._atom], known.to_left[other.data._atom] = other, self
        return (
            self.dtype is other.dtype
            and known.same_dimensions(self.shape, other.shape, True)
            and not other.strides
            and other.elem_offset is None
            and self.storage_scope == other.storage_scope
            and self.data_alignment == other.data_alignment
            and self.offset_factor == other.offset_factor
            and self.axis_separators == other.axis_separators
        )

    def scope(self) -> str:
        return self.storage_scope

    @property
    def of_scalars(self) -> Buffer:
        """The same memory, with a last axis for the lanes if the elements are vectors."""
        if (lanes := self.dtype.lanes) == 1:
            return self
        if self._of_scalars is None:
            width = const(lanes, self.shape[0].dtype if self.shape else INT32)
            scalars = self._replace(
                dtype=self.dtype.element,
                shape=(*self.shape, width),
                strides=self.strides and (*(n * lanes for n in self.strides), const(1)),
                elem_offset=None if self.elem_offset is None else self.elem_offset * lanes,
            )
            set_field(self, "_of_scalars", scalars)
        return self._of_scalars  # type: ignore[return-value]

    __iter__ = None  # Indexing never runs out, so Python must not iterate by it.

    def __getitem__(self, indices: Any) -> Any:
        """A load, or with slices a region. A slice with a step is a load of a vector."""
        indices = as_tuple(indices)
        steps = [index.step for index in indices if isinstance(index, slice)]
        if not steps or any(step is not None and normal_form(convert(step)) != 1 for step in steps):
            return BufferLoad(self, indices)
        return BufferRegion(self, list(map(_as_range, _one_each(self, indices), self.shape)))

    def vload(
        self, begin: Any, dtype: str | None = None, predicate: ScalarLike = None
    ) -> BufferLoad:
        """The element at `begin`, or as many from there on as fill the vector `dtype`."""
        return BufferLoad(self, self._run_from(begin, DataType(dtype or self.dtype)), predicate)

    def vstore(self, begin: Any, value: ScalarLike, predicate: ScalarLike = None) -> Any:
        """The statement that stores a value at `begin`, and a vector from there on."""
        lanes = max(convert(value).dtype.lanes, self.dtype.lanes)
        indices = self._run_from(begin, self.dtype.with_lanes(lanes))
        return late.tir.BufferStore(self, value, indices, predicate)

    def _run_from(self, begin: Any, dtype: DataType) -> Sequence[PrimExpr]:
        indices = as_indices(self, as_tuple(begin))
        length, rest = divmod(dtype.lanes, self.dtype.lanes)
        if dtype.element != self.dtype.element or rest:
            raise KindError(f"`{self.name}` holds {self.dtype}, not {dtype}", "cast what is loaded")
        if length == 1 or (indices and indices[-1].dtype.lanes == length):
            return indices
        return [*indices[:-1], Ramp(indices[-1] if indices else 0, 1, length)]

    def offset_of(self, indices: Any) -> tuple[PrimExpr]:
        """How many elements after `data` an element lies, as an index of the flattened buffer."""
        indices = as_indices(self, as_tuple(indices))
        offset = const(0, self._index_dtype)
        for axis, index in enumerate(indices):
            if self.strides:
                offset += index * self.strides[axis]
            else:
                offset = offset * self.shape[axis] + index
        offset += self._start
        return (offset if offset.dtype.lanes > 1 else to_expr(normal_form(offset), offset.dtype),)

    def get_flattened_buffer(self) -> Buffer:
        """A view with one axis, or with one for each group that `axis_separators` makes."""
        groups = pairwise((0, *self.axis_separators, len(self.shape)))
        if self.strides:
            shape = [self._length]
        else:
            shape = [reduce(multiply, self.shape[a:b], const(1)) for a, b in groups]
        if len(shape) == len(self.shape) and not self.strides:
            return self
        separators = tuple(range(1, len(shape)))
        return self._replace(shape=tuple(shape), strides=(), axis_separators=separators)

    def access_ptr(
        self,
        access_mask: int | str,
        ptr_type: str = "handle",
        content_lanes: int = 1,
        offset: ScalarLike = 0,
        extent: ScalarLike = None,
    ) -> PrimExpr:
        """A pointer `offset` elements after the first, for reading ("r"), writing ("w") or both."""
        if isinstance(access_mask, str):
            if set(access_mask) - set("rw"):
                raise ArgumentError(f'an access is "r", "w" or "rw", not {access_mask!r}')
            access_mask = self.READ * ("r" in access_mask) + self.WRITE * ("w" in access_mask)
        start = div(self._start + offset, content_lanes)
        extent = div(self._length - offset, content_lanes) if extent is None else extent
        unit = intrinsic("type_annotation", self.dtype.with_lanes(self.dtype.lanes * content_lanes))
        return intrinsic("tvm_access_ptr", ptr_type, unit, self.data, start, extent, access_mask)

    def ptr_to(self, indices: Sequence[ScalarLike]) -> PrimExpr:
        """`T.address_of(self[indices])`"""
        return intrinsic("address_of", "handle", BufferLoad(self, indices))

    @property
    def byte_offset(self) -> PrimExpr:
        return self._start * self.dtype.itemsize

    @property
    def _index_dtype(self) -> DataType:
        return self.shape[0].dtype if self.shape else INT64

    @property
    def _start(self) -> PrimExpr:
        return const(0, self._index_dtype) if self.elem_offset is None else self.elem_offset

    @property
    def _length(self) -> PrimExpr:
        """In elements, with the gaps that strides leave."""
        if self.strides:
            return self.strides[0] * self.shape[0]
        return reduce(multiply, self.shape, const(1, self._index_dtype))


decl_buffer = Buffer


def as_tuple(value: Any) -> tuple[Any, ...]:
    """The items of a list or tuple, or else the value alone."""
    return tuple(value) if isinstance(value, (tuple, list)) else (value,)


def _integers(values: Sequence[ScalarLike], noun: str) -> tuple[PrimExpr, ...]:
    converted = tuple(map(convert, values))
    for value in converted:
        if not value.dtype.is_int or value.dtype.lanes > 1:
            raise KindError(f"a buffer's {noun} must be an integer, not `{value}`")
    return converted


def _one_each(buffer: Buffer, indices: Sequence[Any]) -> Sequence[Any]:
    if len(indices) != len(buffer.shape):
        raise ShapeError(
            f"`{buffer.name}` has {count(len(buffer.shape), 'dimension')}, "
            f"but is indexed with {len(indices)}"
        )
    return indices


def as_indices(buffer: Buffer, indices: Sequence[Any]) -> tuple[PrimExpr, ...]:
    """One integer for each axis. The last may be a vector, or a slice that stands for one."""
    converted = []
    for index, extent in zip(_one_each(buffer, indices), buffer.shape, strict=True):
        index = _as_lanes(index, extent) if type(index) is slice else convert(index)
        if not index.dtype.is_int:
            raise KindError(f"the index `{index}` of `{buffer.name}` is {index.dtype}, no integer")
        converted.append(index)
        if index.dtype.lanes > 1 and len(converted) < len(indices):
            raise KindError(f"only the last index of `{buffer.name}` may be a vector or a slice")
    return tuple(converted)


def accessed_dtype(buffer: Buffer, indices: Sequence[PrimExpr]) -> DataType:
    """The lanes of all the elements that some indices reach."""
    if indices and (elements := indices[-1].dtype.lanes) > 1:
        return buffer.dtype.with_lanes(buffer.dtype.lanes * elements)
    return buffer.dtype


def as_predicate(predicate: ScalarLike, dtype: DataType) -> PrimExpr:
    """A condition for each lane of an access."""
    expr = convert(predicate)
    expr = mask(cast(expr.dtype.mask, expr) if expr.dtype.element == "uint1" else expr)
    if expr.dtype.lanes != dtype.lanes:
        raise KindError(
            f"the predicate has {count(expr.dtype.lanes, 'lane')}, but the access has {dtype.lanes}"
        )
    return expr


def _as_range(index: Any, extent: PrimExpr) -> Range:
    if not isinstance(index, slice):
        return Range.from_min_extent(index, 1)
    start = 0 if index.start is None else index.start
    start, stop = unify(start, extent if index.stop is None else index.stop)
    return Range.from_min_extent(start, to_expr(normal_form(stop - start), start.dtype))


def _as_lanes(index: slice, extent: PrimExpr) -> PrimExpr:
    return _ramp_over(_as_range(index, extent), 1 if index.step is None else index.step)


def _ramp_over(span: Range, step: ScalarLike) -> PrimExpr:
    length, stride = normal_form(span.extent), normal_form(convert(step))
    if not (isinstance(length, int) and isinstance(stride, int) and length > 0 and stride > 0):
        raise KindError(
            "as a vector, a slice needs a length and a step that are positive constants, "
            f"not `{span.extent}` and `{step}`",
            "write a loop, or index with `T.Ramp(start, step, lanes)`",
        )
    return Ramp(span.min, stride, -(-length // stride)) if length > stride else span.min


class BufferLoad(PrimExpr):
    """`buffer[indices]`. A lane in which `predicate` is false reads nothing, and is 0."""

    __slots__ = ("buffer", "indices", "predicate")
    buffer: Buffer
    indices: tuple[PrimExpr, ...]
    predicate: PrimExpr | None

    def __init__(
        self,
        buffer: Buffer,
        indices: Sequence[ScalarLike],
        predicate: ScalarLike = None,
        span: Span | None = None,
    ) -> None:
        indices = as_indices(buffer, indices)
        dtype = accessed_dtype(buffer, indices)
        predicate = None if predicate is None else as_predicate(predicate, dtype)
        self._init(dtype=dtype, buffer=buffer, indices=indices, predicate=predicate, span=span)

    @property
    def producer(self) -> Buffer | None:
        """The buffer, if it is a tensor of `te`."""
        return self.buffer if hasattr(self.buffer, "op") else None

    def _matches(self, other: Any, known: Correspondence) -> bool:
        if type(other) is not type(self) or not (self.predicate is other.predicate is None):
            return known.same_fields(self, other)
        return known.matched.get(id(self)) is other or (
            self.dtype is other.dtype
            and self.buffer._matches(other.buffer, known)
            and same_indices(self.indices, other.indices, known)
            and known.remember(self, other)
        )


class BufferRegion(Node):
    """A box of a buffer's elements."""

    __slots__ = ("buffer", "region")
    buffer: Buffer
    region: tuple[Range, ...]

    def __init__(self, buffer: Buffer, region: Sequence[Range]) -> None:
        self._init(buffer=buffer, region=tuple(_one_each(buffer, region)))

    def as_vector(self) -> BufferLoad:
        """The load that the region stands for where a value is needed."""
        return BufferLoad(self.buffer, [_ramp_over(span, 1) for span in self.region])

    def _matches(self, other: Any, known: Correspondence) -> bool:
        return (
            type(other) is type(self)
            and self.buffer._matches(other.buffer, known)
            and known.each_matches(self.region, other.region)
        )


def span_of(index: PrimExpr, extent: PrimExpr) -> Range:
    """A range around the lanes of an index along an axis."""
    if index.dtype.lanes == 1:
        return Range.from_min_extent(index, 1)
    if not (isinstance(index, Ramp) and isinstance(index.stride, IntImm)):
        return Range(extent)
    reach = index.stride.value * (index.lanes.value - 1)
    return Range.from_min_extent(index.base + min(reach, 0), abs(reach) + 1)


def as_region(access: Any) -> BufferRegion:
    """The region of a slice, of a single element, or of a whole buffer."""
    if isinstance(access, BufferLoad):
        return BufferRegion(access.buffer, list(map(span_of, access.indices, access.buffer.shape)))
    if isinstance(access, Buffer):
        return BufferRegion(access, [Range(extent) for extent in access.shape])
    if not isinstance(access, BufferRegion):
        raise KindError(f"expected part of a buffer, got `{access}`")
    return access


ITER_TYPES = ("DataPar", "ThreadIndex", "CommReduce", "Ordered", "Opaque")


class IterVar(ExprOp, Node):
    """A variable with the range that it runs over, and the way in which it does."""

    __slots__ = ("dom", "var", "iter_type", "thread_tag")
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

    def _matches(self, other: Any, known: Correspondence) -> bool:
        return (
            type(other) is type(self)
            and (other.dom is None if self.dom is None else self.dom._matches(other.dom, known))
            and self.var._defines(other.var, known)
            and self.iter_type is other.iter_type
            and self.thread_tag == other.thread_tag
        )
