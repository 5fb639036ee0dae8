"""Printing, asserting, shapes as values, and devices."""

from __future__ import annotations

import builtins
from collections.abc import Sequence
from math import prod
from typing import Any

from rx import topi
from rx._late import late
from rx._lazy import np
from rx.core import (
    OBJECT,
    VOID,
    Call,
    Expr,
    PrimStructInfo,
    ShapeStructInfo,
    StructInfo,
    TensorStructInfo,
    Tuple,
)
from rx.ir import Device, FailedAssertionError, KindError, RunError, VDevice
from rx.op._definition import Spelling, make_call, operator
from rx.op._rule import Context, Pair, Shape, Tensor
from rx.op._unary import marking

__all__ = [
    "assert_op",
    "hint_on_device",
    "null_value",
    "print",
    "shape_of",
    "shape_to_tensor",
    "size",
    "tensor_to_shape",
    "to_vdevice",
]


def _rendered(value: Any) -> str:
    return f"({', '.join(map(_rendered, value))})" if type(value) is tuple else str(value)


def _formatted(format: str, values: Sequence[Any], separator: str) -> str:
    texts = list(map(_rendered, values))
    try:
        return format.format(*texts) if format else separator.join(texts)
    except (LookupError, ValueError, AttributeError, TypeError) as error:
        raise RunError(f"the format {format!r} does not fit {texts}: {error}") from None


def _infer_print(ctx: Context, format: Expr, *values: Expr) -> StructInfo:
    return VOID


def _print(format: str, *values: Any) -> tuple[()]:
    builtins.print(_formatted(format, values, " "))
    return ()


def _spell_print(call: Call) -> Spelling | None:
    return ("print", list(call.args[1:]), {"format": call.args[0]}) if call.args else None


@operator("relax.print", infer=_infer_print, run=_print, spell=_spell_print, pure=False)
def print(*values: Any, format: str | Expr = "") -> Call:
    """Print values when the program runs, each in the place of a `{}` if there is a format."""
    return make_call(print, format, *values)


def _infer_assert(ctx: Context, condition: Expr, format: Expr, *values: Expr) -> StructInfo:
    sinfo = condition.struct_info
    is_scalar = isinstance(sinfo, PrimStructInfo) or (
        isinstance(sinfo, TensorStructInfo) and sinfo.ndim <= 0
    )
    if not is_scalar or getattr(sinfo, "dtype", "") not in ("bool", ""):
        raise KindError(f"the condition must be one boolean, but `{condition}` is {sinfo}")
    return VOID


def _assert(condition: Any, format: str, *values: Any) -> tuple[()]:
    held = np.asarray(condition)
    if held.shape or held.dtype != bool:
        raise RunError(f"the condition must be one boolean, not {held.dtype} of shape {held.shape}")
    if not held:
        raise FailedAssertionError(_formatted(format, values, ", ") or "Assertion Failed")
    return ()


def _spell_assert(call: Call) -> Spelling | None:
    if len(call.args) < 2:
        return None
    condition, format, *values = call.args
    # A tuple written in first place would be read back as the list of values.
    spelled: list[Any] = [values] if values and isinstance(values[0], Tuple) else values
    return "assert_op", [condition, *spelled], {"format": format}


@operator("relax.assert_op", infer=_infer_assert, run=_assert, spell=_spell_assert, pure=False)
def assert_op(
    condition: Any, format_args: Any = None, *more: Any, format: str | Expr | None = None
) -> Call:
    """Stop the program, with a message as `print` would give it, unless the condition holds."""
    if format is None:  # The format may also come third, by position.
        format, more = (more[-1], more[:-1]) if more else ("", ())
    if not isinstance(format_args, (list, tuple)):
        format_args = [] if format_args is None else [format_args]
    return make_call(assert_op, condition, format, *format_args, *more)


@operator("relax.null_value", infer=lambda ctx: OBJECT, run=lambda: None)
def null_value() -> Call:
    """The object that stands for no value."""
    return make_call(null_value)


def _infer_shape_of(ctx: Context, expr: Tensor | Pair) -> StructInfo:
    return ctx.shape(expr.dims)


@operator(
    "relax.shape_of", infer=_infer_shape_of, run=lambda x: x[1] if type(x) is tuple else x.shape
)
def shape_of(expr: Expr) -> Call:
    """The shape of a tensor, or of a pair from `with_shape`."""
    return make_call(shape_of, expr)


@operator(
    "relax.size",
    infer=lambda ctx, expr: ctx.tensor((), "int64"),
    run=lambda x: x.size,
    lower=lambda x: topi.full((), "int64", prod(x.shape)),
)
def size(expr: Expr) -> Call:
    """The number of a tensor's elements, as an int64 tensor of rank 0."""
    return make_call(size, expr)


def _infer_shape_to_tensor(ctx: Context, expr: Shape) -> StructInfo:
    return ctx.tensor(None if expr.dims is None else [expr.ndim], "int64", ndim=1)


@operator(
    "relax.shape_to_tensor",
    infer=_infer_shape_to_tensor,
    run=lambda shape: np.array(shape, np.int64),
    contents=lambda shape: shape,
)
def shape_to_tensor(expr: Expr) -> Call:
    """A shape as an int64 vector."""
    return make_call(shape_to_tensor, expr)


def _infer_tensor_to_shape(ctx: Context, expr: Tensor) -> StructInfo:
    (length,) = expr.ranked(1)
    expr.expect("int")
    known = ctx.contents(expr)
    if known is None:
        return ctx.shape(None, length if isinstance(length, int) else -1)
    # Not `ctx.shape`: an extent may be negative here, such as the -1 that `reshape` takes.
    return ShapeStructInfo(map(ctx.facts.simplify, known))


@operator("relax.tensor_to_shape", infer=_infer_tensor_to_shape, run=lambda x: x.tolist())
def tensor_to_shape(expr: Expr) -> Call:
    """An integer vector as a shape, whose extents are known if it was computed from shapes."""
    return make_call(tensor_to_shape, expr)


def _infer_to_vdevice(ctx: Context, data: Tensor, *, dst_vdevice: VDevice) -> StructInfo:
    return TensorStructInfo(data.sinfo.shape_var or data.sinfo.dims, data.dtype, dst_vdevice)


@marking("relax.to_vdevice", infer=_infer_to_vdevice)
def to_vdevice(data: Expr, dst_vdevice: VDevice | str) -> Call:
    """The tensor on another virtual device. In a module, "cuda:0" names one of its own."""
    return make_call(to_vdevice, data, dst_vdevice=late.language.I.lookup_vdevice(dst_vdevice))


def _spell_hint(call: Call) -> Spelling | None:
    attrs: Any = call.attrs
    if set(attrs or ()) != {"device_type", "index", "memory_scope"} or len(call.args) != 1:
        return None
    device = Device(attrs.device_type, attrs.index)
    return "hint_on_device", [call.args[0], device, attrs.memory_scope], {}


@marking("relax.hint_on_device", spell=_spell_hint)
def hint_on_device(data: Expr, dst_vdevice: Device, memory_scope: str = "global") -> Call:
    """The tensor, with a note for `RealizeVDevice` of where it should live."""
    if not isinstance(dst_vdevice, Device):
        raise KindError(f"expected a device, got {dst_vdevice!r}", 'write `rx.device("cuda")`')
    return make_call(
        hint_on_device,
        data,
        device_type=dst_vdevice.device_type,
        index=dst_vdevice.index,
        memory_scope=memory_scope,
    )
