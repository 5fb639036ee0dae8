"""Fully connected layers."""

from __future__ import annotations

from collections.abc import Sequence

from rx.arith import Analyzer
from rx.arith.builders import cast
from rx.arith.nodes import ScalarLike
from rx.ir import ShapeError
from rx.te import Tensor
from rx.topi import _linear
from rx.topi._shape import element_count, tabulate
from rx.topi._transform import reshape

__all__ = ["batch_matmul", "dense", "flatten", "matmul"]


def matmul(
    tensor_a: Tensor,
    tensor_b: Tensor,
    bias: Tensor | None = None,
    out_dtype: str | None = None,
    transpose_a: bool = False,
    transpose_b: bool = False,
) -> Tensor:
    """`tensor_a @ tensor_b + bias`, with either operand transposed first if asked."""
    dtype = out_dtype or tensor_a.dtype
    product = _linear.matmul(tensor_a, tensor_b, transpose_a, transpose_b, dtype)
    if bias is None:
        return product
    return tabulate(product.shape, lambda i: product[i] + cast(dtype, bias[i[-1]]), "compute")


def dense(
    data: Tensor, weight: Tensor, bias: Tensor | None = None, out_dtype: str | None = None
) -> Tensor:
    """`data @ weight.T + bias`"""
    return matmul(data, weight, bias, out_dtype, transpose_b=True)


def batch_matmul(
    tensor_a: Tensor,
    tensor_b: Tensor,
    oshape: Sequence[ScalarLike] | None = None,
    out_dtype: str | None = None,
    transpose_a: bool = False,
    transpose_b: bool = True,
) -> Tensor:
    """`matmul` for each index along the first axis. `oshape` must be the result's shape."""
    result = matmul(tensor_a, tensor_b, None, out_dtype, transpose_a, transpose_b)
    if oshape is not None and not (
        len(oshape) == result.ndim and all(map(Analyzer().can_prove_equal, oshape, result.shape))
    ):
        raise ShapeError(f"`oshape` is {list(oshape)}, but the product is {list(result.shape)}")
    return result


def flatten(data: Tensor) -> Tensor:
    """The data as a matrix that keeps its first axis."""
    return reshape(data, [data.shape[0], element_count(data.shape[1:])])
