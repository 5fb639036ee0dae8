"""Kernels."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from rx._late import late
from rx.arith import builders, normal_form, substitute, to_expr, variables_in
from rx.arith.nodes import FloatImm, IntImm, PrimExpr, Var
from rx.ir import (
    HANDLE,
    ArgumentError,
    Attrs,
    BaseFunc,
    Correspondence,
    KindError,
    ShapeError,
    Span,
    StructInfo,
    Type,
    UnknownNameError,
    as_attrs,
    set_field,
)
from rx.tir._buffer import Buffer
from rx.tir._inspect import strides_of
from rx.tir._stmt import Bind, Evaluate, Stmt, as_body, stmt_list, stmt_seq

__all__ = ["PrimFunc"]


class PrimFunc(BaseFunc):
    """A loop-level function. Each array is a handle parameter with a buffer in `buffer_map`."""

    __slots__ = (
        "params",
        "buffer_map",
        "ret_type",
        "body",
        "attrs",
        "s_tir",
        "is_scheduled",
        "_plan",
        "_linked",
        "_written",
        "__weakref__",
    )
    _labels = (*BaseFunc._labels, "s_tir", "is_scheduled")
    _binders = ("params", "buffer_map")
    _is_scope = True
    params: tuple[Var, ...]
    buffer_map: dict[Var, Buffer]
    ret_type: Type | None
    body: Stmt
    s_tir: bool | None  # Whether its script said so. Only the printer reads it.
    is_scheduled: bool | None  # Whether a schedule gave it, so that no default one may change it.
    _plan: Any  # What the executor prepared.
    _linked: Any  # The kernels that it calls, and what `linked` made of it with them.
    _written: frozenset[int] | None

    def __init__(
        self,
        params: Iterable[Var | Buffer],
        body: Stmt | None,
        ret_type: Type | None = None,
        buffer_map: Mapping[Var, Buffer] | None = None,
        attrs: Attrs | Mapping[str, Any] | None = None,
        span: Span | None = None,
    ) -> None:
        buffers, variables = dict(buffer_map or {}), []
        for param in params:
            if isinstance(param, Buffer):
                variables.append(Var(f"{param.name}_handle", HANDLE))
                buffers[variables[-1]] = param
            elif isinstance(param, Var):
                variables.append(param)
            else:
                raise KindError(f"a kernel's parameter must be a Var or a Buffer, not `{param}`")
        self._init(
            params=tuple(variables),
            buffer_map={var: buffers[var] for var in variables if var in buffers},
            ret_type=ret_type,
            body=Evaluate(0) if body is None else as_body(body),
            attrs=as_attrs(attrs),
            span=span,
        )

    def _derive(self) -> None:
        if "s_tir" in self.attrs.entries:  # TVM keeps the decorator's flag as an attribute.
            attrs = dict(self.attrs.entries)
            set_field(self, "s_tir", bool(attrs.pop("s_tir")) or None)
            set_field(self, "attrs", as_attrs(attrs))

    @property
    def __name__(self) -> str:
        """Its "global_symbol". A private kernel has none."""
        if "global_symbol" not in self.attrs:
            raise UnknownNameError("a private kernel has no `__name__`")
        return str(self.attrs["global_symbol"])

    def with_body(self, new_body: Stmt, span: Span | None = None) -> PrimFunc:
        return self._replace(body=as_body(new_body), span=span or self.span)

    def specialize(self, param_map: Mapping[Var, Any]) -> PrimFunc:
        """The kernel for some values of its parameters, with constants folded.

        A scalar takes a value, and leaves the signature. A handle takes a `Buffer`, which gives
        values to the sizes, strides and offset of its own.
        """
        return _specialized(self, param_map) if param_map else self

    @property
    def struct_info(self) -> StructInfo:
        """The kernel's signature as graph-level functions see it."""
        if self.struct_info_ is None:
            set_field(self, "struct_info_", late.kernel_signature(self))
        return self.struct_info_  # type: ignore[return-value]

    def _matches(self, other: Any, known: Correspondence) -> bool:
        scope = known.mark()
        return (
            type(other) is type(self)
            and known.each_defines(self.params, other.params)
            and known.each_matches([*self.buffer_map], [*other.buffer_map])
            and known.each_defines([*self.buffer_map.values()], [*other.buffer_map.values()])
            and known.settle_dimensions(scope)
            and known.same(self.ret_type, other.ret_type)
            and self.body._matches(other.body, known)
            and self.attrs._matches(other.attrs, known)
            and known.end_scope(scope)
        )


def _specialized(func: PrimFunc, given: Mapping[Var, Any]) -> Any:
    params, buffers, body = func.params, func.buffer_map, func.body
    known = {*params, *(var for buffer in buffers.values() for var in variables_in(buffer))}
    pairs: list[tuple[PrimExpr, PrimExpr]] = []
    for var, value in given.items():
        if not isinstance(var, Var) or var not in known:
            raise ArgumentError(f"`{var}` is no parameter of the kernel", "take one from `params`")
        if isinstance(value, Buffer) != (var in buffers):
            wanted = "a buffer" if var in buffers else "a scalar"
            raise KindError(f"the parameter `{var.name}` takes {wanted}, not `{value}`")
        if isinstance(value, Buffer):
            pairs += _layout_pairs(buffers[var], value)
            pairs += [(buffers[var].data, value.data)] if value.data in known else []
        else:
            pairs.append((var, _as_value_of(var, value)))
    values = {own: value for own, value in reversed(pairs) if isinstance(own, Var)}
    for own, value in pairs:
        found = substitute(own, values)
        if found is not value and normal_form(found) != normal_form(value):
            raise ShapeError(f"`{own}` cannot be `{value}`, since it is `{found}`")
    remaining = tuple(var for var in params if values.get(var, var) is var)
    for var, value in list(values.items()):
        if var.dtype == HANDLE and not isinstance(value, Var):  # A buffer's data is a variable.
            body = _bound_before_use(var, values.pop(var), body)
    return substitute(func._replace(params=remaining, body=body, struct_info_=None), values)


def _as_value_of(var: Var, value: Any) -> PrimExpr:
    expr = builders.const(value, var.dtype) if type(value) is int else builders.convert(value)
    is_constant = isinstance(expr, IntImm) or (isinstance(expr, FloatImm) and var.dtype.is_float)
    if not (is_constant or expr.dtype == var.dtype or (expr.dtype.is_int and var.dtype.is_int)):
        raise KindError(f"`{var.name}` is {var.dtype}, so it cannot be `{expr}`")
    if isinstance(expr, IntImm):
        return builders.const(expr.value, var.dtype)
    return builders.cast(var.dtype, expr)


def _layout_pairs(own: Buffer, given: Buffer) -> Iterator[tuple[PrimExpr, PrimExpr]]:
    if (own.dtype, len(own.shape)) != (given.dtype, len(given.shape)):
        raise ShapeError(
            f"`{own.name}` is {own.dtype} of rank {len(own.shape)}, "
            f"not {given.dtype} of rank {len(given.shape)}"
        )
    sides = [
        (*b.shape, *(_strides(b) if own.strides or given.strides else ()), _offset(b))
        for b in (own, given)
    ]
    for size, value in zip(*sides, strict=True):
        yield size, _as_value_of(size, value) if isinstance(size, Var) else value


def _strides(buffer: Buffer) -> tuple[PrimExpr, ...]:
    return buffer.strides or tuple(map(to_expr, strides_of(buffer)))


def _offset(buffer: Buffer) -> PrimExpr:
    return builders.const(0) if buffer.elem_offset is None else buffer.elem_offset


def _bound_before_use(var: Var, value: PrimExpr, body: Stmt) -> Stmt:
    parts = stmt_list(body)
    first = next((n for n, part in enumerate(parts) if var in set(variables_in(part))), len(parts))
    return stmt_seq(*parts[:first], Bind(var, value), *parts[first:])
