"""Static types: what is left of a StructInfo without its dimensions."""

from __future__ import annotations

from collections.abc import Sequence

from rx.ir._dtype import DataType
from rx.ir._equal import ValueNode
from rx.ir._errors import as_text
from rx.ir._span import Span

__all__ = [
    "DynTensorType",
    "FuncType",
    "ObjectType",
    "PackedFuncType",
    "PointerType",
    "PrimType",
    "ShapeType",
    "TensorType",
    "TupleType",
    "Type",
]


class Type(ValueNode):
    """A static type."""

    __slots__ = ()

    def __init__(self, span: Span | None = None) -> None:
        self._init(span=span)


class ObjectType(Type):
    """Any value."""

    __slots__ = ()


class PackedFuncType(Type):
    """A function of any signature."""

    __slots__ = ()


class PrimType(Type):
    """A scalar."""

    __slots__ = ("dtype",)
    dtype: DataType

    def __init__(self, dtype: str) -> None:
        self._init(dtype=DataType(dtype))


class PointerType(Type):
    """The address of elements in a storage scope."""

    __slots__ = ("element_type", "storage_scope")
    element_type: Type
    storage_scope: str

    def __init__(self, element_type: Type, storage_scope: str = "") -> None:
        self._init(element_type=element_type, storage_scope=as_text(storage_scope, "a scope"))


class ShapeType(Type):
    """A shape of `ndim` extents; -1 is an unknown number."""

    __slots__ = ("ndim",)
    ndim: int

    def __init__(self, ndim: int = -1, span: Span | None = None) -> None:
        self._init(ndim=ndim, span=span)


class TensorType(Type):
    """A tensor of rank `ndim`; -1 is an unknown rank."""

    __slots__ = ("ndim", "dtype")
    ndim: int
    dtype: DataType

    def __init__(
        self, ndim: int = -1, dtype: str | None = "float32", span: Span | None = None
    ) -> None:
        self._init(ndim=ndim, dtype=DataType(dtype), span=span)


DynTensorType = TensorType


class TupleType(Type):
    """A tuple."""

    __slots__ = ("fields",)
    fields: tuple[Type, ...]

    def __init__(self, fields: Sequence[Type], span: Span | None = None) -> None:
        self._init(fields=tuple(fields), span=span)


class FuncType(Type):
    """A function of known signature."""

    __slots__ = ("arg_types", "ret_type")
    arg_types: tuple[Type, ...]
    ret_type: Type

    def __init__(self, arg_types: Sequence[Type], ret_type: Type, span: Span | None = None) -> None:
        self._init(arg_types=tuple(arg_types), ret_type=ret_type, span=span)
