"""Operators that passes insert and look for."""

from __future__ import annotations

from collections.abc import Sequence

from rx._lazy import np
from rx.core import Call, Expr, StructInfo
from rx.ir import DataType
from rx.op._arguments import ScalarLike, ShapeLike, as_dtype, as_shape
from rx.op._definition import Spelling, Trait, call_op, make_call, operator
from rx.op._rule import Context
from rx.op._unary import marking
from rx.op.memory import allocated

__all__ = ["alloc_tensor", "stop_lift_params"]


def _infer_tensor(
    ctx: Context, shape: Expr, dtype: Expr, device: Expr, scope: Expr | None = None
) -> StructInfo:
    declared = ctx.call.sinfo_args
    return declared[0] if declared else allocated(ctx, shape, dtype)


def _spell_tensor(call: Call) -> Spelling:
    declared = {"sinfo_args": call.sinfo_args} if call.sinfo_args else {}
    return "builtin.alloc_tensor", list(call.args), declared


@operator(
    "relax.builtin.alloc_tensor",
    infer=_infer_tensor,
    run=lambda shape, dtype, *placement: np.zeros(shape, DataType(dtype).numpy),
    spell=_spell_tensor,
    traits=Trait.ALLOCATES,
)
def alloc_tensor(
    shape: ShapeLike,
    dtype: str | Expr,
    runtime_device_index: ScalarLike,
    storage_scope: str | Expr = "global",
    sinfo_args: Sequence[StructInfo] = (),
) -> Call:
    """A tensor for a kernel to fill. `sinfo_args` may describe it, to say which device it is on."""
    operands = as_shape(shape), as_dtype(dtype), runtime_device_index, storage_scope
    return call_op("relax.builtin.alloc_tensor", *operands, sinfo_args=sinfo_args)


@marking("relax.builtin.stop_lift_params")
def stop_lift_params(x: Expr) -> Call:
    """`x`, with a mark that keeps `LiftTransformParams` from lifting what is computed from it."""
    return make_call(stop_lift_params, x)
