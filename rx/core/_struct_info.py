"""What is known about a value before the program runs."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from itertools import islice
from operator import is_
from typing import TYPE_CHECKING, Any, TypeAlias

from rx.arith import Dim, Poly, is_unknown, normal_form, to_expr
from rx.arith.builders import const, convert
from rx.arith.nodes import ExprOp, IntImm, PrimExpr, int64
from rx.ir import (
    INT64,
    ArgumentError,
    DataType,
    EnvFunc,
    KindError,
    RelaxExpr,
    ShapeError,
    Span,
    StructInfo,
    VDevice,
    register_func,
    set_field,
)

if TYPE_CHECKING:
    from rx.core._expr import Call, ShapeExpr, Var
    from rx.ir import Correspondence

__all__ = [
    "FuncStructInfo",
    "ObjectStructInfo",
    "PrimStructInfo",
    "ShapeStructInfo",
    "StructInfo",
    "TensorStructInfo",
    "TupleStructInfo",
]

Dims: TypeAlias = tuple[PrimExpr | None, ...]  # None is an unknown dimension.
LARGEST_RANK = 4096


def as_struct_info(value: Any) -> StructInfo:
    """Accept a StructInfo, or a bare annotation such as `R.Object`."""
    if isinstance(value, StructInfo):
        return value
    converted = value.asobject() if hasattr(type(value), "asobject") else value
    if not isinstance(converted, StructInfo):
        raise KindError(
            f"expected StructInfo, got {type(value).__name__} `{value}`",
            'write an annotation such as `R.Tensor((4, "n"), "float32")`',
        )
    return converted


class ObjectStructInfo(StructInfo):
    """Any value."""

    __slots__ = ()

    def __init__(self, span: Span | None = None) -> None:
        self._init(span=span)


class PrimStructInfo(StructInfo):
    """A scalar, and perhaps the expression that it equals."""

    __slots__ = ("dtype", "value")
    dtype: DataType
    value: PrimExpr | None

    def __init__(self, dtype: Any = None, value: Any = None, span: Span | None = None) -> None:
        if dtype is None and value is None:
            raise KindError("a PrimStructInfo needs a dtype or a value")
        if isinstance(dtype, (ExprOp, int, float)):
            raise KindError(f"expected a dtype, got the value `{dtype}`", "write `value=`")
        if type(value) in (int, float, bool):
            value = const(
                value, dtype or {int: "int64", float: "float64", bool: "bool"}[type(value)]
            )
        value = None if value is None else convert(value)
        dtype = value.dtype if dtype is None else DataType(dtype)
        if value is not None and value.dtype != dtype:
            raise KindError(f"the value `{value}` is {value.dtype}, but the dtype given is {dtype}")
        self._init(dtype=dtype, value=value, span=span)


def as_dimension(value: Any) -> PrimExpr | None:
    """An int64 expression, or None for "?"."""
    if type(value) is int:
        return int64(value)
    if value is None or (isinstance(value, str) and value == "?"):
        return None
    if isinstance(value, Poly):
        return None if is_unknown(value) else to_expr(value)
    if isinstance(value, ExprOp):
        expr = value.asobject()
        if expr.dtype is INT64:
            return expr
        if not (isinstance(expr, IntImm) and expr.dtype.is_int):
            remedy = f'make it int64, as in `T.Cast("int64", {expr})`'
            raise KindError(f"the dimension `{expr}` is {expr.dtype}, not int64", remedy)
    if isinstance(value, RelaxExpr) and isinstance(value.struct_info_, PrimStructInfo):
        if value.struct_info_.value is not None:
            return as_dimension(value.struct_info_.value)
        remedy = 'name its value with `R.Prim(value="n")`, and use `n`'
        raise KindError(f"the scalar `{value}` has no symbolic value to use as a dimension", remedy)
    if isinstance(value, bool) or not hasattr(type(value), "__index__"):
        remedy = 'use `tir.Var(name, "int64")`, or `R.Tensor`' if isinstance(value, str) else ""
        raise KindError(f"a dimension must be an integer, not `{value!r}`", remedy)
    return int64(int(value))


def _rank_and_dims(values: Iterable[Any] | None, ndim: int, noun: str) -> tuple[int, Dims | None]:
    if isinstance(ndim, bool) or not hasattr(type(ndim), "__index__"):
        raise KindError(f"ndim must be an integer, not `{ndim!r}`")
    if values is None:
        if not -1 <= int(ndim) <= LARGEST_RANK:
            raise ArgumentError(f"ndim must be from -1 (unknown) to {LARGEST_RANK}, not {ndim}")
        return int(ndim), None if ndim == -1 else (None,) * int(ndim)
    if ndim != -1:
        raise ArgumentError(f"both {noun} and ndim={ndim} are given", "leave out `ndim`")
    if isinstance(values, str) or not isinstance(values, Iterable):
        raise KindError(f"{noun} must be a tuple or list, not `{values!r}`", f"write ({values!r},)")
    dims = tuple(map(as_dimension, islice(values, LARGEST_RANK + 1)))
    if len(dims) > LARGEST_RANK:
        raise ArgumentError(f"{noun} may have at most {LARGEST_RANK} dimensions")
    return len(dims), dims


class _Shaped(StructInfo):
    __slots__ = ("ndim", "dims", "_extents")
    _dimensions = ("dims",)
    ndim: int  # -1 if the rank is unknown
    dims: Dims | None  # None if the rank is unknown
    _extents: tuple[Dim | None, ...] | None

    def _derive(self) -> None:
        if self.ndim != (-1 if self.dims is None else len(self.dims)):
            raise ArgumentError(f"`dims` does not go with ndim={self.ndim}")

    def _normal_dims(self) -> tuple[Dim | None, ...] | None:
        if self._extents is None and self.dims is not None:
            extents = tuple(None if dim is None else normal_form(dim) for dim in self.dims)
            set_field(self, "_extents", extents)
        return self._extents

    def _all_dims(self) -> tuple[PrimExpr, ...] | None:
        if self.dims is None or any(dim is None for dim in self.dims):
            return None
        return self.dims  # type: ignore[return-value]


class ShapeStructInfo(_Shaped):
    """A shape. An extent given as "?" or None is unknown."""

    __slots__ = ()

    def __init__(
        self, values: Iterable[Any] | None = None, ndim: int = -1, span: Span | None = None
    ) -> None:
        ndim, dims = _rank_and_dims(values, ndim, "values")
        self._init(ndim=ndim, dims=dims, span=span)

    @property
    def values(self) -> tuple[PrimExpr, ...] | None:
        """The extents if all are known. `dims` has None for each unknown one."""
        return self._all_dims()


class TensorStructInfo(_Shaped):
    """A tensor. Its shape is a list of dimensions ("?" is unknown) or a variable of shape kind."""

    __slots__ = ("dtype", "shape_var", "vdevice", "_shape", "_is_closed")
    dtype: DataType  # "" if unknown
    shape_var: Var | None
    vdevice: VDevice | None
    _shape: ShapeExpr | None

    def __init__(
        self,
        shape: Any = None,
        dtype: Any = "float32",
        vdevice: VDevice | str | None = None,
        ndim: int = -1,
        span: Span | None = None,
    ) -> None:
        holder = shape if isinstance(shape, RelaxExpr) else None
        if holder is not None:
            if not isinstance(holder, (_expr.ShapeExpr, _expr.Var)):
                raise KindError(
                    f"a tensor's shape must be a ShapeExpr or a Var, not `{holder}`",
                    "bind it to a variable first",
                )
            if not isinstance(holder.struct_info, ShapeStructInfo):
                raise KindError(f"`{holder}` is no shape: it is {holder.struct_info}")
            _rank_and_dims((), ndim, "a shape")
            ndim, dims = holder.struct_info.ndim, holder.struct_info.dims
        else:
            ndim, dims = _rank_and_dims(shape, ndim, "a shape")
        for dim in dims or ():
            if type(dim) is IntImm and dim.value < 0:
                raise ShapeError(f"a dimension cannot be {dim.value}", 'write "?" if it is unknown')
        self._init(
            ndim=ndim,
            dims=dims,
            dtype=DataType(dtype),
            shape_var=holder if isinstance(holder, _expr.Var) else None,
            vdevice=vdevice if vdevice is None or type(vdevice) is VDevice else VDevice(vdevice),
            _shape=holder if isinstance(holder, _expr.ShapeExpr) else None,
            span=span,
        )

    def _derive(self) -> None:
        super()._derive()
        is_static = {IntImm, type(None)}.issuperset(map(type, self.dims or ()))
        set_field(self, "_is_closed", is_static and self.shape_var is None)

    @property
    def shape(self) -> ShapeExpr | Var | None:
        """The shape if it is in a variable or fully known. `dims` has None for each unknown."""
        if self.shape_var is not None:
            return self.shape_var
        if self._shape is None and (dims := self._all_dims()) is not None:
            set_field(self, "_shape", _expr.ShapeExpr(dims))
        return self._shape

    def _matches(self, other: Any, known: Correspondence, defining: bool = False) -> bool:
        if (self is other and self._is_closed) or known.matched.get(id(self), known) is other:
            return True
        if type(other) is not type(self) or self.shape_var is not None or self.vdevice:
            return known.same_fields(self, other, defining)
        return (
            other.shape_var is None
            and other.vdevice is None
            and self.dtype is other.dtype
            and self.ndim == other.ndim
            and known.same_dimensions(self.dims, other.dims, defining)
            and known.remember(self, other, defining)
        )

    def _defines(self, other: Any, known: Correspondence) -> bool:
        return self._matches(other, known, True)


@lru_cache(maxsize=4096)
def tensor_info(
    dims: tuple[Dim, ...] | None, dtype: str, vdevice: VDevice | None = None
) -> TensorStructInfo:
    """The StructInfo for dimensions in normal form. Recent results are shared."""
    return TensorStructInfo(dims, dtype, vdevice)


class TupleStructInfo(StructInfo):
    """A tuple of known length."""

    __slots__ = ("fields",)
    fields: tuple[StructInfo, ...]

    def __init__(self, fields: Iterable[StructInfo], span: Span | None = None) -> None:
        if not isinstance(fields, Iterable):
            raise KindError(f"a tuple's fields must be a list, not `{fields}`")
        self._init(fields=tuple(map(as_struct_info, fields)), span=span)


class FuncStructInfo(StructInfo):
    """A function. Its parameters bind the symbolic variables that are their dimensions."""

    __slots__ = ("params", "ret", "derive_func", "purity")
    _binders = ("params",)
    _is_scope = True
    params: tuple[StructInfo, ...] | None  # None if the function is opaque
    ret: StructInfo
    derive_func: EnvFunc | None
    purity: bool

    def __init__(
        self,
        params: Sequence[StructInfo],
        ret: StructInfo,
        purity: bool = True,
        span: Span | None = None,
    ) -> None:
        if not isinstance(params, Iterable):
            raise KindError(f"a function's parameters must be a list, not `{params}`")
        checked = tuple(map(as_struct_info, params))
        self._init(params=checked, ret=as_struct_info(ret), purity=bool(purity), span=span)

    @staticmethod
    def opaque_func(
        *,
        ret: StructInfo | None = None,
        derive_func: EnvFunc | str | None = None,
        purity: bool = False,
        span: Span | None = None,
    ) -> FuncStructInfo:
        """A function of any arguments. Its result is `ret`, or `derive_func(call, builder)`."""
        if ret is not None and derive_func is not None:
            raise ArgumentError("both `ret` and `derive_func` are given", "leave out one")
        self = object.__new__(FuncStructInfo)
        self._init(
            ret=OBJECT if ret is None else as_struct_info(ret),
            derive_func=EnvFunc.get(derive_func) if isinstance(derive_func, str) else derive_func,
            purity=bool(purity),
            span=span,
        )
        return self


OBJECT = ObjectStructInfo()
VOID = TupleStructInfo(())


def is_void(sinfo: StructInfo | None) -> bool:
    return isinstance(sinfo, TupleStructInfo) and not sinfo.fields


def declared_result(call: Call, builder: object = None) -> StructInfo:
    """The result that a call's `sinfo_args` declare: any value, the one given, or their tuple."""
    if len(call.sinfo_args) > 1:
        return TupleStructInfo(call.sinfo_args)
    return call.sinfo_args[0] if call.sinfo_args else OBJECT


_BY_SINFO_ARGS = "tvm.relax.struct_info.infer_by_sinfo_args"
register_func(_BY_SINFO_ARGS, declared_result)
PACKED_FUNC = FuncStructInfo.opaque_func(derive_func=_BY_SINFO_ARGS)


def _viewed(call: Any, builder: object = None) -> StructInfo:
    """The result of the function that `R.memory.view` is lowered to."""
    data, shape, dtype, _ = call.args
    vdevice = data.struct_info.vdevice
    return TensorStructInfo(shape.struct_info.dims, getattr(dtype, "value", ""), vdevice)


_BY_VIEW = "tvm.relax.struct_info.infer_view_sinfo"
register_func(_BY_VIEW, _viewed)
VIEW_FUNC = FuncStructInfo.opaque_func(derive_func=_BY_VIEW, purity=True)


def map_struct_info(
    sinfo: StructInfo,
    on_scalar: Callable[[PrimExpr], PrimExpr | None],
    on_shape_var: Callable[[Var], Any] = lambda var: var,
    into_functions: bool = True,
) -> StructInfo:
    """Replace each dimension, scalar value and shape variable. None makes one unknown."""
    if isinstance(sinfo, TensorStructInfo) and sinfo.shape_var is not None:
        shape = on_shape_var(sinfo.shape_var)
        if shape is sinfo.shape_var:
            return sinfo
        if shape is not None:
            return TensorStructInfo(shape, sinfo.dtype, sinfo.vdevice)
        sinfo = sinfo._replace(shape_var=None)
    if isinstance(sinfo, _Shaped) and sinfo.dims:
        dims = keep_if_same(sinfo.dims, [d if d is None else on_scalar(d) for d in sinfo.dims])
        return sinfo if dims is sinfo.dims else sinfo._replace(dims=tuple(map(as_dimension, dims)))
    if isinstance(sinfo, PrimStructInfo) and sinfo.value is not None:
        value = on_scalar(sinfo.value)
        return sinfo if value is sinfo.value else PrimStructInfo(sinfo.dtype, value)

    def each(parts: tuple[StructInfo, ...]) -> tuple[StructInfo, ...]:
        changes = on_scalar, on_shape_var, into_functions
        return keep_if_same(parts, [map_struct_info(part, *changes) for part in parts])

    if isinstance(sinfo, TupleStructInfo):
        fields = each(sinfo.fields)
        return sinfo if fields is sinfo.fields else TupleStructInfo(fields)
    if isinstance(sinfo, FuncStructInfo) and into_functions:
        params, (ret,) = sinfo.params and each(sinfo.params), each((sinfo.ret,))
        if params is not sinfo.params or ret is not sinfo.ret:
            return sinfo._replace(params=params, ret=ret)
    return sinfo


def keep_if_same(old: tuple[Any, ...], new: Sequence[Any]) -> tuple[Any, ...]:
    """`new` as a tuple, or `old` itself if it has the very same items."""
    return old if len(old) == len(new) and all(map(is_, old, new)) else tuple(new)


from rx.core import _expr  # noqa: E402  (a tensor's shape is an expression)
