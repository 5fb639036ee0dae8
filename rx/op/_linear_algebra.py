"""Matrix products."""

from __future__ import annotations

from typing import Any

from rx import topi
from rx.core import Call, Expr, StructInfo, call_operator
from rx.ir import DataType, ShapeError, dtype_of
from rx.op._binary import add
from rx.op._definition import Trait, make_call, operator
from rx.op._numeric import accumulator, matrix_product, widened
from rx.op._rule import Context, Tensor, show

__all__ = ["linear", "matmul", "outer"]


def _infer_matmul(ctx: Context, x1: Tensor, x2: Tensor, *, out_dtype: str = "") -> StructInfo:
    dtype = out_dtype or ctx.same_dtype(x1, x2)
    for operand in (x1, x2):
        if operand.ndim == 0:
            raise ShapeError(f"{operand} has rank 0", "use `R.multiply` for a scalar")
    a, b = x1.dims, x2.dims
    if a is None or b is None:
        return ctx.tensor(None, dtype)
    ctx.same(
        a[-1],
        b[-2:][0],
        lambda: f"the contracted dimensions of {x1} {show(a)} and {x2} {show(b)}",
    )
    batch = ctx.broadcast(a[:-2], b[:-2], lambda: f"the batches of {x1} and {x2}")
    return ctx.tensor([*batch, *a[-2:-1], *b[1:][-1:]], dtype)


def _matmul(a: Any, b: Any, *, result: Any) -> Any:
    def as_accumulated(x: Any) -> Any:
        if x.itemsize <= 2 and dtype_of(x).is_int and result.dtype.is_int:
            return x  # Products of short integers are exact, and come out as int64.
        return widened(x).astype(accumulator(result.dtype).numpy, copy=False)

    return matrix_product(as_accumulated(a), as_accumulated(b))


def _lower_matmul(a: Any, b: Any, *, result: Any) -> Any:
    return topi.matmul(a, b, out_dtype=accumulator(result.dtype))


@operator(
    "relax.matmul",
    infer=_infer_matmul,
    run=_matmul,
    lower=_lower_matmul,
    traits=Trait.ACCUMULATES | Trait.PRODUCT,
)
def matmul(x1: Expr, x2: Expr, out_dtype: str | None = None) -> Call:
    """The matrix product, with NumPy's rules for vectors and batches."""
    return make_call(matmul, x1, x2, out_dtype=DataType(out_dtype))


def linear(
    data: Expr, weight: Expr, bias: Expr | None = None, out_dtype: str | None = None
) -> Call:
    """`data @ weight.T + bias`."""
    result = matmul(data, call_operator("permute_dims", weight), out_dtype)
    return result if bias is None else add(result, bias)


def _infer_outer(ctx: Context, x1: Tensor, x2: Tensor) -> StructInfo:
    return ctx.tensor(x1.ranked(1) + x2.ranked(1), ctx.same_dtype(x1, x2))


@operator(
    "relax.outer",
    infer=_infer_outer,
    run=lambda a, b: a[:, None] * b,
    lower=lambda a, b: topi.einsum("i,j", a, b),
    dtypes="int float",
)
def outer(x1: Expr, x2: Expr) -> Call:
    """The product of each element of one vector with each of another."""
    return make_call(outer, x1, x2)
