"""Following dimensions through small integer tensors, which is how exporters compute shapes."""

from __future__ import annotations

from math import prod
from typing import TYPE_CHECKING, Any

from rx._lazy import np
from rx.arith._normal import normal_form
from rx.arith._poly import unknown_dim
from rx.core._expr import Call, Constant, Expr, Tuple, TupleGetItem, Var
from rx.core._struct_info import PrimStructInfo, ShapeStructInfo, TensorStructInfo
from rx.ir._op import Op
from rx.ir._walk import post_order

if TYPE_CHECKING:
    from rx.core._builder import BlockBuilder

_MOST_ELEMENTS = 64


def contents_of(expr: Expr, builder: BlockBuilder) -> Any:
    """An object array of `Dim`s, by each operator's `contents` function; None if not known."""
    known = builder._contents

    def sources(node: Expr) -> tuple[Expr, ...]:
        if id(node) in known or not _may_hold_dims(node):
            return ()
        if isinstance(node, Var):
            value = builder.lookup_binding(node)
            return () if value is None else (value,)
        if isinstance(node, Call):
            return node.args if type(node.op) is Op and node.op.has_attr("FContents") else ()
        if isinstance(node, TupleGetItem):
            return (node.tuple_value,)
        return node.fields if isinstance(node, Tuple) else ()

    for node in post_order(expr, sources):
        if id(node) not in known:
            known[id(node)] = _compute(node, [known[id(s)][0] for s in sources(node)]), node
    return known[id(expr)][0]


def _may_hold_dims(node: Expr) -> bool:
    sinfo = node.struct_info_
    if not isinstance(sinfo, TensorStructInfo):
        return not isinstance(sinfo, (ShapeStructInfo, PrimStructInfo))
    dims: Any = sinfo._normal_dims()
    is_static = dims is not None and all(type(dim) is int for dim in dims)
    is_wide = sinfo.dtype in ("int32", "int64")  # Arithmetic in other types may wrap around.
    return is_wide and is_static and prod(dims) <= _MOST_ELEMENTS


def _compute(node: Expr, sources: list[Any]) -> Any:
    sinfo = node.struct_info_
    if isinstance(sinfo, ShapeStructInfo):
        dims = sinfo._normal_dims()
        return dims and tuple(unknown_dim() if dim is None else dim for dim in dims)
    if isinstance(sinfo, PrimStructInfo):
        is_known = sinfo.value is not None and not sinfo.dtype.is_float
        return normal_form(sinfo.value) if is_known else None  # type: ignore[arg-type]
    if isinstance(node, Constant):
        return np.asarray(node.data).astype(object) if _may_hold_dims(node) else None
    if not sources or any(source is None for source in sources):
        return None
    if isinstance(node, Call):
        result = node.op.get_attr("FContents")(node, sources)
        is_tensor = result is not None and isinstance(sinfo, TensorStructInfo)
        return np.asarray(result, object) if is_tensor else result
    if isinstance(node, TupleGetItem):
        return sources[0][node.index]
    return tuple(sources) if isinstance(node, Tuple) else sources[0]
