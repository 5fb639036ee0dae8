"""Following dimensions through small integer tensors, which is how exporters compute shapes."""

from __future__ import annotations

from math import prod
from typing import Any

from rx._lazy import np
from rx.arith import Dim, Facts, dims_equal, negate, normal_form, unknown_dim
from rx.core import (
    BlockBuilder,
    Call,
    Constant,
    Expr,
    PrimStructInfo,
    ShapeStructInfo,
    TensorStructInfo,
    Tuple,
    TupleGetItem,
    Var,
)
from rx.ir import Op, post_order

_MOST_ELEMENTS = 64


def contents_of(expr: Expr, builder: BlockBuilder) -> Any:
    """An object array of `Dim`s, by each operator's `contents` function; None if not known."""
    known = builder.contents

    def sources(node: Expr) -> tuple[Expr, ...]:
        if id(node) in known or not _may_hold_dims(node):
            return ()
        if isinstance(node, Var):
            value = builder.lookup_binding(node)
            return () if value is None else (value,)
        if isinstance(node, Call):
            return node.args if _is_followed(node) else ()
        if isinstance(node, TupleGetItem):
            return (node.tuple_value,)
        return node.fields if isinstance(node, Tuple) else ()

    for node in post_order(expr, sources):
        if id(node) not in known:
            operands = [known[id(source)][0] for source in sources(node)]
            known[id(node)] = _compute(node, operands, builder), node
    return known[id(expr)][0]


def _is_mask(node: Expr) -> bool:
    return getattr(node.struct_info_, "dtype", "") == "bool"


def _is_followed(call: Call) -> bool:
    if type(call.op) is not Op:
        return False
    # Exporters write `where(shape == -1, 1, shape)`. Arithmetic on booleans is not that of sizes.
    return call.op.name == "relax.equal" if _is_mask(call) else call.op.has_attr("FContents")


def _equality(a: Any, b: Any, builder: BlockBuilder) -> Any:
    """1 where two arrays are surely equal and 0 where surely not, unless one pair may be either."""
    # The answer is kept, so it must not rest on what holds only in the current branch.
    facts = Facts(builder.scope.facts._is_size)

    def decide(x: Dim, y: Dim) -> int | None:
        claim = dims_equal(x, y)
        return 1 if facts.proves(claim) else 0 if facts.proves(negate(claim)) else None

    decided = np.asarray(np.frompyfunc(decide, 2, 1)(a, b), object)
    return None if None in decided.flat else decided


def _may_hold_dims(node: Expr) -> bool:
    sinfo = node.struct_info_
    if not isinstance(sinfo, TensorStructInfo):
        return not isinstance(sinfo, (ShapeStructInfo, PrimStructInfo))
    dims: Any = sinfo._normal_dims()
    is_static = dims is not None and all(type(dim) is int for dim in dims)
    is_wide = sinfo.dtype in ("bool", "int32", "int64")  # Narrower integers may wrap around.
    return is_wide and is_static and prod(dims) <= _MOST_ELEMENTS


def _compute(node: Expr, sources: list[Any], builder: BlockBuilder) -> Any:
    sinfo = node.struct_info_
    if isinstance(sinfo, ShapeStructInfo):
        dims = sinfo._normal_dims()
        return dims and tuple(unknown_dim() if dim is None else dim for dim in dims)
    if isinstance(sinfo, PrimStructInfo):
        is_known = sinfo.value is not None and not sinfo.dtype.is_float
        return normal_form(sinfo.value) if is_known else None  # type: ignore[arg-type]
    if isinstance(node, Constant):
        return (
            np.asarray(node.data).astype(object)
            if _may_hold_dims(node) and not _is_mask(node)
            else None
        )
    if not sources or any(source is None for source in sources):
        return None
    if isinstance(node, Call) and _is_mask(node):
        return _equality(sources[0], sources[1], builder)
    if isinstance(node, Call):
        result = node.op.get_attr("FContents")(node, sources)
        is_tensor = result is not None and isinstance(sinfo, TensorStructInfo)
        return np.asarray(result, object) if is_tensor else result
    if isinstance(node, TupleGetItem):
        return sources[0][node.index]
    return tuple(sources) if isinstance(node, Tuple) else sources[0]
