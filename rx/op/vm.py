"""Memory and calls as a virtual machine sees them."""

from __future__ import annotations

from typing import Any

from rx.core import VOID, Call, Expr, StructInfo
from rx.op._arguments import ScalarLike, ShapeLike, as_dtype, as_shape
from rx.op._definition import Trait, make_call, operator
from rx.op._rule import Context
from rx.op.memory import (
    allocated,
    call_kernel,
    infer_release,
    infer_storage,
    new_storage,
    tensor_in,
)

__all__ = ["alloc_storage", "alloc_tensor", "call_tir_dyn", "kill_object"]


@operator(
    "relax.vm.alloc_storage",
    infer=infer_storage,
    run=lambda shape, device, dtype, scope: new_storage(shape, dtype),
    traits=Trait.ALLOCATES,
)
def alloc_storage(
    shape: ShapeLike,
    runtime_device_index: ScalarLike,
    dtype: str | Expr,
    storage_scope: str | Expr = "global",
) -> Call:
    """Memory enough for a tensor of this shape and dtype."""
    operands = as_shape(shape), runtime_device_index, as_dtype(dtype), storage_scope
    return make_call(alloc_storage, *operands)


def _infer_tensor(
    ctx: Context, storage: Expr, offset: Expr, shape: Expr, dtype: Expr, device: Expr | None = None
) -> StructInfo:
    return allocated(ctx, shape, dtype, keeps_var=False)


@operator("relax.vm.alloc_tensor", infer=_infer_tensor, run=tensor_in, traits=Trait.ALLOCATES)
def alloc_tensor(
    storage: Expr,
    offset: ScalarLike,
    shape: ShapeLike,
    dtype: str | Expr,
    runtime_device_ind: ScalarLike = 0,
) -> Call:
    """A tensor that starts `offset` bytes into a storage."""
    operands = storage, offset, as_shape(shape), as_dtype(dtype), runtime_device_ind
    return make_call(alloc_tensor, *operands)


@operator("relax.vm.kill_object", infer=infer_release, run=lambda value: (), pure=False)
def kill_object(obj: Expr) -> Call:
    """Say that a value is not used again."""
    return make_call(kill_object, obj)


def _infer_kernel_call(ctx: Context, func: Expr, args: list[Expr]) -> StructInfo:
    return VOID


@operator(
    "relax.vm.call_tir_dyn",
    infer=_infer_kernel_call,
    run=call_kernel,
    traits=Trait.CALLS,
    pure=False,
)
def call_tir_dyn(func: Expr, args: Any) -> Call:
    """Call a kernel on tensors, and then on each extent of the shape that ends `args`."""
    return make_call(call_tir_dyn, func, args)
