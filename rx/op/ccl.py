"""Collective operators. They infer shapes for any number of workers, and run on a single one."""

from __future__ import annotations

from typing import Any

from rx.arith import dims_equal
from rx.core import Call, Expr, StructInfo
from rx.ir import UnsupportedError, choice
from rx.op._arguments import at_least
from rx.op._definition import make_call, operator
from rx.op._rule import Context, Tensor
from rx.op._unary import infer_unchanged

__all__ = ["allgather", "allreduce", "broadcast_from_worker0", "scatter_from_worker0"]


def _alone(x: Any, *, num_workers: int = 1) -> Any:
    if num_workers != 1:
        raise UnsupportedError(f"rx runs on one worker, and not on {num_workers}")
    return x.copy()


@operator("relax.ccl.allreduce", infer=infer_unchanged, run=_alone)
def allreduce(x: Expr, op_type: str = "sum", in_group: bool = True) -> Call:
    """Combine the workers' tensors element by element, and give each worker the result."""
    choice(op_type, "op_type", ("sum", "prod", "min", "max", "avg"))
    return make_call(allreduce, x, op_type=op_type, in_group=in_group)


def _infer_allgather(ctx: Context, x: Tensor, *, num_workers: int) -> StructInfo:
    if x.dims is None:
        return x.sinfo
    return ctx.tensor([x.dims[x.axis(0)] * num_workers, *x.dims[1:]], x.dtype)


@operator("relax.ccl.allgather", infer=_infer_allgather, run=_alone)
def allgather(x: Expr, num_workers: int, in_group: bool = True) -> Call:
    """Join the workers' tensors along their first axis, and give each worker the result."""
    at_least(1, num_workers, "num_workers")
    return make_call(allgather, x, num_workers=num_workers, in_group=in_group)


@operator("relax.ccl.broadcast_from_worker0", infer=infer_unchanged, run=_alone)
def broadcast_from_worker0(x: Expr) -> Call:
    """Give each worker the first one's tensor."""
    return make_call(broadcast_from_worker0, x)


def _infer_scatter(ctx: Context, x: Tensor, *, num_workers: int, axis: int) -> StructInfo:
    if x.dims is None:
        return x.sinfo
    dims, split = list(x.dims), x.axis(axis)
    problem = f"axis {axis} of {x} has {dims[split]} elements, for {num_workers} workers to share"
    ctx.require(dims_equal(dims[split] % num_workers, 0), problem)
    dims[split] //= num_workers
    return ctx.tensor(dims, x.dtype)


@operator("relax.ccl.scatter_from_worker0", infer=_infer_scatter, run=_alone)
def scatter_from_worker0(x: Expr, num_workers: int, axis: int = 0) -> Call:
    """Give each worker an equal part of the first one's tensor."""
    at_least(1, num_workers, "num_workers")
    return make_call(scatter_from_worker0, x, num_workers=num_workers, axis=axis)
