"""Functions that are one operator each."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from numbers import Real
from typing import Any

from rx import op as R
from rx.core import Expr, const
from rx.frontend.nn._tensor import IntExpr, Tensor, unwrap, wrap, wrap_nested
from rx.ir import ArgumentError

__all__ = [
    "add",
    "arange",
    "argsort",
    "astype",
    "broadcast_to",
    "ccl_allgather",
    "ccl_allreduce",
    "ccl_broadcast_from_worker0",
    "chunk",
    "concat",
    "cumsum",
    "divide",
    "empty",
    "equal",
    "exp",
    "floor",
    "full",
    "gelu",
    "greater",
    "greater_equal",
    "less",
    "less_equal",
    "log",
    "matmul",
    "max",
    "maximum",
    "min",
    "minimum",
    "multiply",
    "negative",
    "not_equal",
    "ones",
    "pad",
    "permute",
    "permute_dims",
    "prelu",
    "relu",
    "relu6",
    "repeat",
    "reshape",
    "sigmoid",
    "silu",
    "softmax",
    "softplus",
    "sort",
    "split",
    "sqrt",
    "square",
    "squeeze",
    "subtract",
    "sum",
    "take",
    "tanh",
    "topk",
    "triu",
    "unsqueeze",
    "where",
    "zeros",
]

Axes = int | Sequence[int]
Shape = Sequence[IntExpr]


def _unary(make: Callable[[Expr], Expr]) -> Callable[..., Tensor]:
    def apply(x: Tensor, name: str = make.__name__) -> Tensor:
        return wrap(make(unwrap(x)), name)

    return _named_after(make, apply)


def _binary(make: Callable[[Expr, Expr], Expr]) -> Callable[..., Tensor]:
    def apply(a: Tensor, b: Tensor, name: str = make.__name__) -> Tensor:
        return wrap(make(unwrap(a), unwrap(b)), name)

    return _named_after(make, apply)


def _reduction(make: Callable[..., Expr]) -> Callable[..., Tensor]:
    def apply(
        x: Tensor, axis: Axes | None = None, keepdims: bool = False, name: str = make.__name__
    ) -> Tensor:
        return wrap(make(unwrap(x), axis, keepdims), name)

    return _named_after(make, apply)


def _named_after(make: Callable[..., Expr], apply: Callable[..., Tensor]) -> Callable[..., Tensor]:
    apply.__name__ = apply.__qualname__ = make.__name__
    apply.__doc__ = make.__doc__
    return apply


relu = _unary(R.nn.relu)
relu6 = _unary(R.nn.relu6)
silu = _unary(R.nn.silu)
sigmoid = _unary(R.sigmoid)
tanh = _unary(R.tanh)
exp = _unary(R.exp)
log = _unary(R.log)
floor = _unary(R.floor)
negative = _unary(R.negative)
square = _unary(R.square)
sqrt = _unary(R.sqrt)
add = _binary(R.add)
subtract = _binary(R.subtract)
multiply = _binary(R.multiply)
divide = _binary(R.divide)
less = _binary(R.less)
less_equal = _binary(R.less_equal)
greater = _binary(R.greater)
greater_equal = _binary(R.greater_equal)
equal = _binary(R.equal)
not_equal = _binary(R.not_equal)
sum, max, min = _reduction(R.sum), _reduction(R.max), _reduction(R.min)


def maximum(x1: Tensor, x2: Tensor, name: str = "maximum") -> Tensor:
    return wrap(R.maximum(unwrap(x1), unwrap(x2)), name)


def minimum(x1: Tensor, x2: Tensor, name: str = "minimum") -> Tensor:
    return wrap(R.minimum(unwrap(x1), unwrap(x2)), name)


def where(condition: Tensor, x1: Tensor, x2: Tensor, name: str = "where") -> Tensor:
    """`x1` where the condition is not zero, and `x2` elsewhere."""
    return wrap(R.where(condition.astype("bool")._expr, unwrap(x1), unwrap(x2)), name)


def astype(x: Tensor, dtype: str, name: str = "astype") -> Tensor:
    return x.astype(dtype, name)


def matmul(a: Tensor, b: Tensor, out_dtype: str | None = None, name: str = "matmul") -> Tensor:
    return wrap(R.matmul(unwrap(a), unwrap(b), out_dtype), name)


def softmax(x: Tensor, axis: int = -1, name: str = "softmax") -> Tensor:
    return wrap(R.nn.softmax(unwrap(x), axis), name)


def softplus(
    x: Tensor, beta: float = 1.0, threshold: float = 20.0, name: str = "softplus"
) -> Tensor:
    return wrap(R.nn.softplus(unwrap(x), beta, threshold), name)


def prelu(x: Tensor, alpha: Tensor, name: str = "prelu") -> Tensor:
    return wrap(R.nn.prelu(unwrap(x), unwrap(alpha)), name)


def gelu(x: Tensor, approximate: str | None = None, name: str = "gelu") -> Tensor:
    if approximate not in (None, False, "none", "tanh"):
        raise ArgumentError(f'`approximate` must be None or "tanh", not {approximate!r}')
    return wrap((R.nn.gelu_tanh if approximate == "tanh" else R.nn.gelu)(unwrap(x)), name)


# Movement


def unsqueeze(x: Tensor, dim: int, name: str = "unsqueeze") -> Tensor:
    return wrap(R.expand_dims(unwrap(x), dim), name)


def squeeze(x: Tensor, axis: int = -1, name: str = "squeeze") -> Tensor:
    return wrap(R.squeeze(unwrap(x), axis), name)


def reshape(x: Tensor, shape: Shape, name: str = "reshape") -> Tensor:
    return wrap(R.reshape(unwrap(x), shape), name)


def broadcast_to(x: Tensor, shape: Shape, name: str = "broadcast_to") -> Tensor:
    return wrap(R.broadcast_to(unwrap(x), shape), name)


def permute_dims(x: Tensor, axes: Sequence[int] | None = None, name: str | None = None) -> Tensor:
    return wrap(R.permute_dims(unwrap(x), axes), name or "permute_dims")


def permute(x: Tensor, axes: Sequence[int] | None, name: str = "permute") -> Tensor:
    return permute_dims(x, axes, name)


def repeat(x: Tensor, repeats: int, axis: int | None = None, name: str = "repeat") -> Tensor:
    """Each element several times in a row, as NumPy's `repeat` and not as PyTorch's."""
    return wrap(R.repeat(unwrap(x), repeats, axis), name)


def concat(x: Sequence[Tensor], dim: int, name: str = "concat") -> Tensor:
    return wrap(R.concat(unwrap(x), dim), name)


def split(ary: Tensor, indices_or_sections: Axes, axis: int = 0, name: str = "split") -> Any:
    """Parts that begin at these indices, or so many parts. A single part is no tuple."""
    return wrap_nested(R.split(unwrap(ary), indices_or_sections, axis), name)


def chunk(x: Tensor, chunks: int, dim: int = 0, name: str = "chunk") -> Any:
    return split(x, chunks, dim, name)


def take(x: Tensor, indices: Tensor, axis: int | None = None, name: str = "take") -> Tensor:
    return wrap(R.take(unwrap(x), unwrap(indices), axis), name)


def triu(x: Tensor, diagonal: int = 0, name: str = "triu") -> Tensor:
    return wrap(R.triu(unwrap(x), diagonal), name)


def pad(
    x: Tensor, pad: Sequence[int], mode: str = "constant", value: float = 0.0, name: str = "pad"
) -> Tensor:
    """`pad` has the amounts before and after each axis, from the first axis to the last."""
    return wrap(R.nn.pad(unwrap(x), pad, mode, value), name)


# Order


def cumsum(
    data: Tensor,
    axis: int | None = None,
    dtype: str | None = None,
    exclusive: bool | None = None,
    name: str = "cumsum",
) -> Tensor:
    return wrap(R.cumsum(unwrap(data), axis, dtype, bool(exclusive)), name)


def sort(x: Tensor, axis: int = -1, descending: bool = False, name: str = "sort") -> Tensor:
    return wrap(R.sort(unwrap(x), axis, descending), name)


def argsort(
    data: Tensor,
    axis: int = -1,
    descending: bool = False,
    dtype: str = "int32",
    name: str = "argsort",
) -> Tensor:
    return wrap(R.argsort(unwrap(data), axis, descending, dtype), name)


def topk(
    data: Tensor,
    k: int = 1,
    axis: int = -1,
    ret_type: str = "both",
    largest: bool = True,
    dtype: str = "int32",
    name: str = "topk",
) -> Any:
    return wrap_nested(R.topk(unwrap(data), k, axis, ret_type, largest, dtype), name)


# New tensors


def arange(
    start: IntExpr,
    end: IntExpr | None = None,
    step: IntExpr = 1,
    dtype: str | None = "float32",
    name: str = "arange",
) -> Tensor:
    return wrap(R.arange(start, end, step, dtype), name)


def full(
    shape: Shape, fill_value: Tensor | float, dtype: str = "float32", name: str = "full"
) -> Tensor:
    value = const(fill_value, dtype) if isinstance(fill_value, Real) else unwrap(fill_value)
    return wrap(R.full(shape, value, dtype), name)


def zeros(shape: Shape, dtype: str = "float32", name: str = "zeros") -> Tensor:
    return wrap(R.zeros(shape, dtype), name)


def ones(shape: Shape, dtype: str = "float32", name: str = "ones") -> Tensor:
    return wrap(R.ones(shape, dtype), name)


def empty(shape: Shape, dtype: str = "float32", name: str = "empty") -> Tensor:
    return wrap(R.builtin.alloc_tensor(shape, dtype, 0), name)


# Collectives


def ccl_allreduce(
    x: Tensor, op_type: str = "sum", in_group: bool = True, name: str = "ccl_allreduce"
) -> Tensor:
    return wrap(R.ccl.allreduce(unwrap(x), op_type, in_group), name)


def ccl_allgather(x: Tensor, num_workers: int, name: str = "ccl_allgather") -> Tensor:
    return wrap(R.ccl.allgather(unwrap(x), num_workers), name)


def ccl_broadcast_from_worker0(x: Tensor, name: str = "broadcast_from_worker") -> Tensor:
    return wrap(R.ccl.broadcast_from_worker0(unwrap(x)), name)
