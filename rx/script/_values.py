"""The two kinds of value in a script: those known while parsing, and those known at run time."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from rx import core as graph
from rx.arith.nodes import Call, Div, ExprOp, FloatImm, FloorDiv, FloorMod, IntImm, Mod, PrimExpr
from rx.core import (
    ExprWithOp,
    PrimStructInfo,
    Property,
    ShapeStructInfo,
    StructInfo,
    TensorStructInfo,
    TupleStructInfo,
    known_struct_info,
)
from rx.ir import KindError, Node, children, post_order

RUN_TIME = (ExprWithOp, ExprOp, Property)
CONTAINERS = (tuple, list, dict, set, frozenset)
_NEVER_FAILING = frozenset(
    f"relax.{name}"
    for name in """add subtract multiply equal not_equal less less_equal greater greater_equal
    logical_and logical_or logical_not maximum minimum full""".split()
)


def is_dynamic(value: Any) -> bool:
    """Whether a value is known only when the program runs."""
    return isinstance(value, RUN_TIME) and not isinstance(value, (IntImm, FloatImm))


def leaves(value: Any) -> Iterator[Any]:
    """What nested tuples, lists and dicts hold; or else the value itself."""
    if not isinstance(value, CONTAINERS):
        yield value
        return
    seen, pending = {id(value)}, [value]
    while pending:
        container = pending.pop()
        for item in container.values() if isinstance(container, dict) else container:
            if not isinstance(item, CONTAINERS):
                yield item
            elif id(item) not in seen:
                seen.add(id(item))
                pending.append(item)


def holds_dynamic(value: Any) -> bool:
    return any(map(is_dynamic, leaves(value)))


def is_number(value: Any) -> bool:
    """Whether a value is a number of Python's or a scalar of NumPy's."""
    is_numpy = (
        type(value).__module__ == "numpy" and value.shape == () and value.dtype.kind in "biuf"
    )
    return isinstance(value, (int, float)) or is_numpy


def is_array(value: Any) -> bool:
    return hasattr(type(value), "__array_interface__")


def is_buffer(value: Any) -> bool:
    return isinstance(value, Node) and hasattr(type(value), "elem_offset")


def struct_info_of(value: Any) -> StructInfo | None:
    return known_struct_info(value) if isinstance(value, graph.Expr) else None


def inferred(value: Any) -> Any:
    """The value, after inferring it, so that an operator sees whether it is a scalar."""
    struct_info_of(value)
    return value


def rank_of(value: Any) -> int:
    """The rank of a tensor or the length of a shape, -1 if that is unknown, and otherwise 0."""
    return getattr(struct_info_of(value), "ndim", 0)


def is_scalar(value: Any) -> bool:
    """Whether a value is one number, whenever it is known."""
    is_graph_scalar = isinstance(struct_info_of(value), PrimStructInfo)
    return isinstance(value, PrimExpr) or is_graph_scalar or is_number(value)


def are_scalar_operands(a: Any, b: Any) -> bool:
    """Whether one value is a scalar expression, and the other one too or a number."""
    if isinstance(a, PrimExpr):
        return isinstance(b, PrimExpr) or is_number(b)
    return isinstance(b, PrimExpr) and is_number(a)


def is_tensor(value: Any) -> bool:
    return isinstance(struct_info_of(value), TensorStructInfo)


def dtype_of(value: Any) -> Any:
    """The dtype of a run-time scalar or tensor, or None."""
    holder = value if isinstance(value, PrimExpr) else struct_info_of(value)
    return getattr(holder, "dtype", None)


def as_sequence(value: Any) -> Any:
    """A run-time tuple or shape as a tuple of its parts. Any other value stays as it is."""
    sinfo = struct_info_of(value)
    if isinstance(sinfo, ShapeStructInfo) and sinfo.ndim < 0:
        raise KindError(f"the length of `{value}` is unknown", "give it one with `R.match_cast`")
    is_sizes = isinstance(value, Property) and hasattr(value, "__len__")
    is_sequence = is_sizes or isinstance(sinfo, (TupleStructInfo, ShapeStructInfo))
    return tuple(iter(value)) if is_sequence else value


def is_same(a: Any, b: Any) -> bool:
    """Whether no program can tell two values apart. 1 is not 1.0, and 0.0 is not -0.0."""
    if a is b:
        return True
    is_plain = is_number(a) or isinstance(a, (str, bytes, range, StructInfo))
    return is_plain and type(a) is type(b) and repr(a) == repr(b) and bool(a == b)


def cannot_fail(value: Any) -> bool:
    """Whether it is harmless to compute a scalar that Python would have passed over."""

    def parts(node: Any) -> list[Any]:
        return [] if isinstance(node, (graph.Var, graph.Constant)) else children(node)

    def is_harmless(node: Any) -> bool:
        if isinstance(node, (Div, Mod, FloorDiv, FloorMod)):
            return isinstance(node.b, (IntImm, FloatImm)) and bool(node.b.value)
        if isinstance(node, graph.Call):
            is_small = all(getattr(arg.struct_info_, "ndim", 0) == 0 for arg in node.args)
            return graph.operator_name(node) in _NEVER_FAILING and is_small
        if isinstance(node, Call):
            return bool(node.op.name == "tirx.if_then_else")
        return not (isinstance(node, graph.If) or hasattr(type(node), "buffer"))

    is_node = isinstance(value, (PrimExpr, graph.Expr))
    return not is_node or all(map(is_harmless, post_order(value, parts)))
