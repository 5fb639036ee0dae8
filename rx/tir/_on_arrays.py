"""What scalar expressions compute, on whole NumPy arrays."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

from rx._lazy import np
from rx.arith import nodes, scalar_operands
from rx.ir import post_order
from rx.tir.special import cast


def _divide(a: Any, b: Any) -> Any:
    return (a - np.fmod(a, b)) // b if a.dtype.kind in "iu" else a / b


BINARY: dict[type, Callable[[Any, Any], Any]] = {
    nodes.Add: operator.add,
    nodes.Sub: operator.sub,
    nodes.Mul: operator.mul,
    nodes.Div: _divide,
    nodes.Mod: lambda a, b: np.fmod(a, b),
    nodes.FloorDiv: operator.floordiv,
    nodes.FloorMod: operator.mod,
    nodes.Min: lambda a, b: np.minimum(a, b),
    nodes.Max: lambda a, b: np.maximum(a, b),
    nodes.EQ: operator.eq,
    nodes.NE: operator.ne,
    nodes.LT: operator.lt,
    nodes.LE: operator.le,
    nodes.GT: operator.gt,
    nodes.GE: operator.ge,
}
_OTHERS: dict[type, Callable[..., Any]] = {
    nodes.And: operator.and_,
    nodes.Or: operator.or_,
    nodes.Not: operator.invert,
    nodes.Select: lambda *operands: np.where(*operands),
}


def on_arrays(expr: nodes.PrimExpr, *variables: nodes.Var) -> Callable[..., Any]:
    """An expression as a function of some variables. It computes both sides of every choice."""

    parts, given = list(post_order(expr, scalar_operands)), set(map(id, variables))
    order = [*variables, *(node for node in parts if id(node) not in given)]
    is_varying = not given.isdisjoint(map(id, parts))
    places = {id(node): place for place, node in enumerate(order)}
    steps = [
        (_meaning(node), [places[id(x)] for x in scalar_operands(node)])
        for node in order[len(variables) :]
    ]

    def compute(*arrays: Any) -> Any:
        values = list(arrays)
        for meaning, sources in steps:
            values.append(meaning(*[values[source] for source in sources]))
        result = values[places[id(expr)]]
        return result if is_varying else np.full(np.broadcast(0, *arrays).shape, result)

    return compute


def _meaning(node: Any) -> Any:
    if isinstance(node, (nodes.IntImm, nodes.FloatImm)):
        constant = node.dtype.numpy.type(node.value)
        return lambda: constant
    if isinstance(node, nodes.Cast):
        return lambda value: cast(value, node.dtype)
    if isinstance(node, nodes.Call):
        return node.op.get_attr("FCompute")
    return BINARY.get(type(node)) or _OTHERS[type(node)]
