"""Small steps that converters share. Each builds nothing where nothing would change."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from rx import op
from rx._lazy import np
from rx.arith import Dim
from rx.core import Constant, Expr, PrimValue, known_struct_info
from rx.frontend.torch._sizes import is_symbolic
from rx.ir import DataType, Error, UnsupportedError, import_extra


def dtype_from_torch(dtype: Any) -> DataType:
    name = str(dtype).removeprefix("torch.")
    try:
        return DataType(name)
    except Error:
        raise UnsupportedError(f"rx has no dtype {name}") from None


def promoted(a: Any, b: Any) -> DataType:
    """The dtype in which PyTorch combines two traced tensors or numbers."""
    examples = (x.node.pytype(1) if is_symbolic(x) else x for x in (a, b))
    return dtype_from_torch(import_extra("torch", "torch").result_type(*examples))


def _info(x: Expr) -> Any:
    return known_struct_info(x)


def dims_of(x: Expr) -> list[Dim]:
    return list(_info(x)._normal_dims())


def rank_of(x: Expr) -> int:
    return int(_info(x).ndim)


def dtype_of(x: Expr) -> DataType:
    return DataType(_info(x).dtype)


def axis_of(x: Expr, dim: int) -> int:
    """An axis counted from the front. PyTorch lets a scalar have the axes 0 and -1."""
    return dim % max(rank_of(x), 1)


def cast(value: Any, dtype: DataType | str) -> Expr:
    """A tensor, a number or a symbolic scalar as a tensor of a dtype."""
    if isinstance(value, Expr):
        return value if dtype_of(value) == dtype else op.astype(value, dtype)
    if isinstance(value, (int, float)):
        with np.errstate(all="ignore"):  # Numbers wrap and overflow, as they do in PyTorch.
            return Constant(np.array(value).astype(DataType(dtype).numpy))
    return op.full((), PrimValue(value), dtype)


def filled(dims: Sequence[Any], value: Any, dtype: DataType | str) -> Expr:
    scalar = cast(value, dtype)
    return op.full(dims, scalar, dtype) if dims else scalar


def least(dtype: DataType) -> float:
    return float("-inf") if dtype.is_float else 0 if dtype.is_bool else int(np.iinfo(dtype).min)


def reshape(x: Expr, dims: Sequence[Any]) -> Expr:
    return x if dims_of(x) == list(dims) else op.reshape(x, dims)


def broadcast(x: Expr, dims: Sequence[Any]) -> Expr:
    return x if dims_of(x) == list(dims) else op.broadcast_to(x, dims)


def permute(x: Expr, axes: Iterable[int]) -> Expr:
    order = list(axes)
    return x if order == sorted(order) else op.permute_dims(x, order)


def inverse(order: Sequence[int]) -> list[int]:
    return sorted(range(len(order)), key=order.__getitem__)


def with_trailing_axes(x: Expr, count: int) -> Expr:
    return op.expand_dims(x, list(range(-count, 0))) if count else x


def positions(length: Any, step: Any = 1, start: Any = 0) -> Expr:
    """The int64 vector `start + step * arange(length)`."""
    result: Expr = op.arange(0, length, 1, "int64")
    if step != 1:
        result = op.multiply(result, cast(step, "int64"))
    return result if start == 0 else op.add(result, cast(start, "int64"))


def windows(x: Expr, axis: int, count: Any, size: Any, stride: Any, dilation: int = 1) -> Expr:
    """Replace an axis by two: the windows along it, and the elements of each."""
    starts = with_trailing_axes(positions(count, stride), 1)
    return op.take(x, op.add(starts, positions(size, dilation)), axis)


def constants(values: Iterable[Any], what: str) -> list[int]:
    """Sizes that an rx operator takes as attributes."""
    listed = list(values)
    if not all(isinstance(value, int) for value in listed):
        raise UnsupportedError(f"symbolic {what}")
    return listed
