"""Formulas on narrow floats compute in `DataType.working` and round once, as PyTorch's do."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from rx import op
from rx._lazy import np
from rx.core import Call, Constant, Expr, TensorStructInfo, TupleGetItem, known_struct_info
from rx.frontend.torch._importer import Importer
from rx.frontend.torch._registry import Converter, FxNode, converts
from rx.frontend.torch._tensors import cast, dtype_from_torch, dtype_of
from rx.ir import DataType, Op


def computes(
    names: str, only_if: Callable[[FxNode], bool] | None = None
) -> Callable[[Converter], Converter]:
    """`converts`, for a formula: it gets its operands widened, and works in `g.working`."""

    def register(formula: Converter) -> Converter:
        @converts(names, only_if)
        def convert(g: Importer, *args: Any, **options: Any) -> Any:
            return _rounded(g, formula(g, *map(_widened, args), **options), g.node.meta["val"])

        return formula

    return register


def accumulator(g: Importer) -> DataType | None:
    """The `out_dtype` of a product that more steps follow. Widening would copy the weights."""
    return g.working if g.working != g.dtype else None


def _widened(x: Any) -> Any:
    return cast(x, dtype_of(x).working) if isinstance(x, Expr) else x


def _rounded(g: Importer, result: Any, traced: Any) -> Any:
    if isinstance(traced, (tuple, list)):
        return [_rounded(g, *pair) for pair in zip(result, traced, strict=False)]
    dtype = dtype_from_torch(traced.dtype.to_real())
    narrow = _in_one_step(g, result, dtype) if dtype != dtype.working else None
    return cast(result if narrow is None else narrow, dtype)


def _in_one_step(g: Importer, value: Expr, dtype: DataType) -> Expr | None:
    """The same value without the casts, if it takes one operator: each keeps the policy itself."""
    if isinstance(value, TupleGetItem):
        whole = _in_one_step(g, value.tuple_value, dtype)
        return None if whole is None else TupleGetItem(whole, value.index)
    narrow = _exactly(g, value, dtype)
    if narrow is not None or not isinstance(value, Call) or "dtype" in (value.attrs or ()):
        return narrow
    operands = [_exactly(g, operand, dtype) for operand in value.args]
    exact = [operand for operand in operands if operand is not None]
    return Call(value.op, exact, value.attrs) if len(exact) == len(operands) else None


def _exactly(g: Importer, x: Expr, dtype: DataType) -> Expr | None:
    """A widened operand in the narrow dtype again, if that loses nothing."""
    if not isinstance(known_struct_info(x), TensorStructInfo) or not dtype_of(x).is_float:
        return x
    value = x if isinstance(x, (Call, Constant)) else g.block_builder.lookup_binding(x)
    if isinstance(value, Constant) and not value.data.shape:
        number = np.asarray(value.data).item()
        narrow: Any = cast(number, dtype)
        return narrow if float(np.asarray(narrow.data)) == number else None
    if isinstance(value, Call) and value.op is Op.get("relax.astype"):
        return value.args[0] if dtype_of(value.args[0]) == dtype else None
    if isinstance(value, Call) and value.op is Op.get("relax.full"):
        fill = _exactly(g, value.args[1], dtype)
        return None if fill is None else op.full(value.args[0], fill, dtype)
    return None
