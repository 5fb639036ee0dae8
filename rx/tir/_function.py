"""Kernels."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any, ClassVar

from rx._late import late
from rx.arith.nodes import Var
from rx.ir import HANDLE, Attrs, BaseFunc, KindError, Span, StructInfo, Type, as_attrs, set_field
from rx.tir._buffer import Buffer
from rx.tir._specialize import specialized
from rx.tir._stmt import Stmt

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
    _usual: ClassVar = {"params": Var}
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
        body: Stmt,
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
            body=body,
            attrs=as_attrs(attrs),
            span=span,
        )

    def with_body(self, new_body: Stmt, span: Span | None = None) -> PrimFunc:
        return self._replace(body=new_body, span=span or self.span)

    def specialize(self, param_map: Mapping[Var, Any]) -> PrimFunc:
        """The kernel for some values of its parameters, with constants folded.

        A scalar takes a value, and leaves the signature. A handle takes a `Buffer`, which gives
        values to the sizes, strides and offset of its own.
        """
        return specialized(self, param_map) if param_map else self

    @property
    def struct_info(self) -> StructInfo:
        """The kernel's signature as graph-level functions see it."""
        if self.struct_info_ is None:
            set_field(self, "struct_info_", late.kernel_signature(self))
        return self.struct_info_  # type: ignore[return-value]
