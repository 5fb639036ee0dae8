"""New tensors, copies and conversions."""

from __future__ import annotations

from typing import Any

from rx import op
from rx.core import Expr
from rx.frontend.torch._importer import Importer
from rx.frontend.torch._registry import converts
from rx.frontend.torch._tensors import broadcast, cast, dtype_of, filled, positions


@converts("full full_like fill.Scalar fill.Tensor")
def _full(g: Importer, model: Any, value: Any) -> Expr:
    return filled(g.dims, value, g.dtype)


@converts("scalar_tensor prims.scalar_tensor.default")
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


def _fused(g: Importer, base: Any, step: Any, count: Any) -> Expr:
    """`base + step * count` in float64, with what each of the two roundings lost put back."""
    short: Any = g.emit(cast(cast(step, "float32"), "float64"))
    product: Any = g.emit(step * count)
    total: Any = g.emit(base + product)
    added: Any = g.emit(total - base)
    lost_by_product = (short * count - product) + (step - short) * count
    return op.add(total, lost_by_product + ((base - (total - added)) + (product - added)))


def _spaced(g: Importer, start: Any, end: Any, count: Any, dtype: str) -> Expr:
    """Each half steps away from its own end, so that both ends are exact."""
    first, last = (g.emit(cast(cast(bound, g.dtype), dtype)) for bound in (start, end))
    gaps, places = g.emit(cast(count - 1, "int64")), g.emit(positions(count))
    step = g.emit(op.divide(op.subtract(last, first), cast(op.maximum(gaps, 1), dtype)))
    is_early = g.emit(op.less(places, op.maximum(cast(count // 2, "int64"), 1)))
    base = g.emit(op.where(is_early, first, last))
    steps = g.emit(cast(op.where(is_early, places, op.subtract(places, gaps)), dtype))
    # PyTorch fuses these two, and the last bit decides which integer a value is cut to.
    return (
        op.add(base, op.multiply(step, steps)) if g.dtype.is_float else _fused(g, base, step, steps)
    )


_BOUNDS = "default", "Tensor_Tensor", "Tensor_Scalar", "Scalar_Tensor"


@converts(" ".join(f"linspace.{overload}" for overload in _BOUNDS))
def _linspace(g: Importer, start: Any, end: Any, count: Any) -> Expr:
    dtype = g.working if g.dtype.is_float else "float64"
    return cast(_spaced(g, start, end, count, dtype), g.dtype)


@converts(" ".join(f"logspace.{overload}" for overload in _BOUNDS))
def _logspace(g: Importer, start: Any, end: Any, count: Any, base: float) -> Expr:
    return cast(op.power(base, _spaced(g, start, end, count, "float64")), g.dtype)


@converts("alias clone contiguous lift_fresh_copy")
@converts("_to_copy to.device to.dtype to.dtype_layout type_as prims.convert_element_type.default")
def _converted(g: Importer, x: Expr, *target: Any, copy: bool = False) -> Expr:
    return cast(x, g.dtype)


@converts("copy")
def _copy(g: Importer, target: Expr, source: Any, non_blocking: bool) -> Expr:
    return broadcast(cast(source, g.dtype), g.dims)


@converts("view.dtype")
def _reinterpreted(g: Importer, x: Expr, dtype: Any) -> Expr:
    if g.dtype.is_bool:  # A byte other than 0 and 1 is no boolean to rx.
        return cast(op.memory.view(x, g.dims, "uint8"), "bool")
    return x if dtype_of(x) == g.dtype else op.memory.view(x, g.dims, g.dtype)


@converts("tril")
def _tril(g: Importer, x: Expr, diagonal: Any) -> Expr:
    return op.tril(x, diagonal)


@converts("triu")
def _triu(g: Importer, x: Expr, diagonal: Any) -> Expr:
    return op.triu(x, diagonal)
