"""Making up arguments that fit a StructInfo."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from rx.arith import evaluate, variables_in
from rx.core import PrimStructInfo, ShapeStructInfo, StructInfo, TensorStructInfo, TupleStructInfo
from rx.ir import FLOAT32, ArgumentError, Array, DataType, UnsupportedError

ANY_SIZE, ANY_RANK = "?", "? rank"
Fill = Callable[[tuple[int, ...], DataType], Array]


def random_value(
    name: str, sinfo: StructInfo, sizes: Mapping[str, int], random: np.random.Generator
) -> Any:
    def fill(shape: tuple[int, ...], dtype: DataType) -> Array:
        # Integers are 0 or 1, so that they can serve as indices and masks.
        values = random.uniform(-1, 1, shape) if dtype.is_float else random.integers(0, 2, shape)
        return np.asarray(values).astype(dtype.numpy)

    return made_up(name, sinfo, sizes, fill)


def made_up(name: str, sinfo: StructInfo, sizes: Mapping[str, int], fill: Fill) -> Any:
    """A value for a parameter. `sizes` is by name, with `ANY_SIZE` and `ANY_RANK` for unknowns."""
    if isinstance(sinfo, TupleStructInfo):
        return tuple(made_up(name, field, sizes, fill) for field in sinfo.fields)
    values = {var: sizes[var.name] for var in variables_in(sinfo)}
    if isinstance(sinfo, PrimStructInfo):
        if sinfo.value is not None:
            return evaluate(sinfo.value, values)
        return fill((), sinfo.dtype).item()
    dims = None
    if isinstance(sinfo, (TensorStructInfo, ShapeStructInfo)):
        dims = (None,) * sizes[ANY_RANK] if sinfo.dims is None and ANY_RANK in sizes else sinfo.dims
    if dims is None or (ANY_SIZE not in sizes and any(dim is None for dim in dims)):
        raise UnsupportedError(f"cannot make up a value for `{name}`, which is {sinfo}")
    shape = tuple(sizes[ANY_SIZE] if dim is None else evaluate(dim, values) for dim in dims)
    if not isinstance(sinfo, TensorStructInfo):
        return shape
    try:
        if min(shape, default=0) < 0:
            raise ValueError("a dimension is negative")
        return fill(shape, sinfo.dtype or FLOAT32)
    except ValueError as error:
        raise ArgumentError(f"cannot make `{name}` of shape {shape}: {error}") from None
