"""StructInfo as text: short for a hint, or as an annotation that Python can evaluate."""

from __future__ import annotations

from typing import Any

from rx.arith.nodes import IntImm, Var
from rx.core import (
    FuncStructInfo,
    ObjectStructInfo,
    PrimStructInfo,
    ShapeStructInfo,
    StructInfo,
    TensorStructInfo,
    TupleStructInfo,
)


def _tuple(items: list[str]) -> str:
    return f"({', '.join(items)}{',' * (len(items) == 1)})"


def _dimension(dim: Any) -> str:
    if dim is None:
        return "?"
    if isinstance(dim, (IntImm, Var)):
        return dim.name if isinstance(dim, Var) else str(dim.value)
    # By itself, an expression prints each constant with its dtype.
    return str(ShapeStructInfo([dim]))[len("R.Shape([") : -2] if dim.dtype == "int64" else str(dim)


def brief(sinfo: StructInfo) -> str:
    """Such as `(n, 4) float32`."""
    if isinstance(sinfo, TupleStructInfo):
        return f"[{', '.join(map(brief, sinfo.fields))}]"
    if isinstance(sinfo, PrimStructInfo):
        return str(sinfo.dtype) + ("" if sinfo.value is None else f" = {_dimension(sinfo.value)}")
    if not isinstance(sinfo, (TensorStructInfo, ShapeStructInfo)):
        return "function" if isinstance(sinfo, FuncStructInfo) else "object"
    dims = (None,) * sinfo.ndim if sinfo.dims is None else sinfo.dims
    shape = "(...)" if sinfo.ndim < 0 else _tuple(list(map(_dimension, dims)))
    return (
        f"shape {shape}" if isinstance(sinfo, ShapeStructInfo) else f"{shape} {sinfo.dtype or '?'}"
    )


def annotation(sinfo: StructInfo, dialect: str) -> str | None:
    """With each size in quotes, and `dialect` for `R`. None if more than sizes must be in scope."""
    if isinstance(sinfo, TupleStructInfo):
        fields: list[Any] = [annotation(field, dialect) for field in sinfo.fields]
        return f"{dialect}.Tuple({', '.join(fields)})" if all(fields) else None
    if isinstance(sinfo, ObjectStructInfo):
        return f"{dialect}.Object"
    if isinstance(sinfo, PrimStructInfo):
        value = "" if sinfo.value is None else f", value={_quoted(sinfo.value)}"
        return f'{dialect}.Prim("{sinfo.dtype}"{value})'
    if not isinstance(sinfo, (TensorStructInfo, ShapeStructInfo)):
        return None
    parts = [] if sinfo.dims is None else [_tuple(list(map(_quoted, sinfo.dims)))]
    if isinstance(sinfo, TensorStructInfo):
        if sinfo.shape_var is not None or sinfo.vdevice is not None:
            return None
        parts += [f'"{sinfo.dtype}"' if parts else f'dtype="{sinfo.dtype}"'] * bool(sinfo.dtype)
    parts += [f"ndim={sinfo.ndim}"] * (sinfo.dims is None and sinfo.ndim >= 0)
    return f"{dialect}.{type(sinfo).__name__.removesuffix('StructInfo')}({', '.join(parts)})"


def _quoted(dim: Any) -> str:
    text = _dimension(dim)
    return text if isinstance(dim, IntImm) else repr(text) if '"' in text else f'"{text}"'
