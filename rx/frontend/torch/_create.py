"""New tensors, copies and conversions."""

from __future__ import annotations

from typing import Any

from rx import op
from rx.core import Expr
from rx.frontend.torch._importer import Importer
from rx.frontend.torch._registry import converts
from rx.frontend.torch._tensors import broadcast, cast, filled
from rx.ir import UnsupportedError


@converts("full full_like fill.Scalar")
def _full(g: Importer, model: Any, value: Any) -> Expr:
    return filled(g.dims, value, g.dtype)


@converts("scalar_tensor")
def _scalar_tensor(g: Importer, value: Any) -> Expr:
    return cast(value, g.dtype)


@converts("ones ones_like new_ones")
def _ones(g: Importer, *layout: Any) -> Expr:
    return filled(g.dims, 1, g.dtype)


@converts("zeros zeros_like new_zeros empty.memory_format empty_strided empty_permuted")
def _zeros(g: Importer, *layout: Any) -> Expr:
    return op.zeros(g.dims, g.dtype)


@converts("arange.start_step arange.start arange")
def _arange(g: Importer, *bounds: Any) -> Expr:
    return op.arange(*bounds, dtype=g.dtype)  # type: ignore[misc]


@converts("alias clone contiguous detach lift_fresh_copy")
@converts("_to_copy to.device to.dtype to.dtype_layout type_as")
def _converted(g: Importer, x: Expr, *target: Any, copy: bool = False) -> Expr:
    return cast(x, g.dtype)


@converts("copy")
def _copy(g: Importer, target: Expr, source: Any, non_blocking: bool) -> Expr:
    return broadcast(cast(source, g.dtype), g.dims)


def require_inference(rate: float, is_training: bool | None) -> None:
    if rate and is_training is not False:
        raise UnsupportedError("random dropout; call `model.eval()` before exporting")


@converts("dropout")
def _dropout(g: Importer, x: Expr, rate: float, is_training: bool | None) -> Expr:
    require_inference(rate, is_training)
    return x


@converts("native_dropout")
def _dropout_with_mask(g: Importer, *arguments: Any) -> tuple[Expr, Expr]:
    return _dropout(g, *arguments), op.ones(g.dims, "bool")


@converts("tril")
def _tril(g: Importer, x: Expr, diagonal: Any) -> Expr:
    return op.tril(x, diagonal)


@converts("triu")
def _triu(g: Importer, x: Expr, diagonal: Any) -> Expr:
    return op.triu(x, diagonal)
