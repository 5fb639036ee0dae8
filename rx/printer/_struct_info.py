"""StructInfo, as annotations."""

from __future__ import annotations

from collections.abc import Sequence

from rx.arith import variables_in
from rx.arith.nodes import IntImm, PrimExpr
from rx.core import (
    PACKED_FUNC,
    FuncStructInfo,
    ObjectStructInfo,
    PrimStructInfo,
    ShapeStructInfo,
    StructInfo,
    TensorStructInfo,
    TupleStructInfo,
)
from rx.ir import INT64, ObjectType
from rx.printer._literal import call_text, list_text, tuple_text
from rx.printer._printer import Printer, Spelling, call, each, spells


def remembered(p: Printer, node: StructInfo | PrimExpr) -> str:
    """The text of an annotation or a dimension, which many bindings share."""
    known = p.memo.get(id(node))
    if known is None:
        known = p.memo[id(node)] = p.text(node), node
    return known[0]


def dimension(p: Printer, dim: PrimExpr | None) -> str:
    if dim is None:
        return '"?"'
    if type(dim) is IntImm and dim.dtype is INT64 and not p.marks:
        return str(dim.value)
    text, new = remembered(p, dim), p.new_symbols
    # Python evaluates a signature before the body declares its variables, hence the quotes.
    if new and any(var._atom in new for var in variables_in(dim)):
        return '"' + text.replace('"', "'") + '"'
    return text


def _known_dimensions(p: Printer, dims: Sequence[PrimExpr | None] | None) -> list[str] | None:
    if dims is None:
        return None
    unknown = [dim is None for dim in dims].count(True)
    if unknown and (p.dialect.is_tvm or unknown == len(dims)):
        return None
    return [dimension(p, dim) for dim in dims]


@spells(ObjectStructInfo, ObjectType)
def _object(p: Printer, kind: object) -> str:
    return "R.Object"


@spells(PrimStructInfo)
def _prim(p: Printer, sinfo: PrimStructInfo) -> str:
    if sinfo.value is None or not p.dialect.has_struct_info:
        return p.call("R.Prim", sinfo.dtype)
    value = dimension(p, sinfo.value)
    if value.startswith('"') and sinfo.dtype != "int64":
        return f'R.Prim("{sinfo.dtype}", value={value})'
    return f"R.Prim(value={value})"


@spells(ShapeStructInfo)
def _shape(p: Printer, sinfo: ShapeStructInfo) -> str:
    dims = _known_dimensions(p, sinfo.dims)
    return f"R.Shape(ndim={sinfo.ndim})" if dims is None else f"R.Shape({list_text(dims)})"


@spells(TensorStructInfo)
def _tensor(p: Printer, sinfo: TensorStructInfo) -> str:
    parts = []
    # In a signature, TVM cannot refer to another parameter.
    if sinfo.shape_var is not None and not (p.dialect.is_tvm and p.new_symbols is not None):
        parts.append(p.text(sinfo.shape_var))
    elif (dims := _known_dimensions(p, sinfo.dims)) is not None:
        parts.append(p.field(tuple_text(dims), sinfo, "ndim"))
    needs_rank = not parts and sinfo.ndim != -1
    if sinfo.dtype:
        parts.append(p.field(f'dtype="{sinfo.dtype}"', sinfo, "dtype"))
    if needs_rank:
        parts.append(p.field(f"ndim={sinfo.ndim}", sinfo, "ndim"))
    if sinfo.vdevice is not None:
        parts.append(f"vdevice={p.text(sinfo.vdevice)}")
    return call_text("R.Tensor", parts) if parts else "R.Tensor"


@spells(TupleStructInfo)
def _tuple(p: Printer, sinfo: TupleStructInfo) -> Spelling[str]:
    return call_text("R.Tuple", (yield from each(sinfo.fields))) if sinfo.fields else "R.Tuple"


@spells(FuncStructInfo)
def _callable(p: Printer, sinfo: FuncStructInfo) -> Spelling[str] | str:
    if sinfo.params is not None:
        return call("R.Callable", sinfo.params, sinfo.ret, sinfo.purity)
    named: dict[str, object] = {}
    if not isinstance(sinfo.ret, ObjectStructInfo):
        named["ret"] = sinfo.ret
    if sinfo.purity:
        named["purity"] = True
    # A lone annotation is read by people, and they know a packed function as a plain callable.
    if sinfo.derive_func is not None and (p.function or sinfo != PACKED_FUNC):
        named["derive_func"] = sinfo.derive_func.name
    return p.call("R.Callable", **named) if named else "R.Callable"
