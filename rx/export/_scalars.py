"""Scalar expressions, such as symbolic dimensions, as nodes."""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping
from typing import Any

from rx.arith import _expr as nodes
from rx.export._converter import elementwise
from rx.export._elementwise import truncated_remainder
from rx.export._graph import Graph, Value
from rx.ir._errors import UnsupportedError
from rx.ir._walk import children, post_order

_OPERATIONS: dict[type, Callable[..., Value]] = {
    nodes.Add: operator.add,
    nodes.Sub: operator.sub,
    nodes.Mul: operator.mul,
    nodes.Div: operator.truediv,
    nodes.Mod: truncated_remainder,
    nodes.FloorDiv: operator.floordiv,
    nodes.FloorMod: operator.mod,
    nodes.Min: lambda a, b: a.graph.op("Min", a, b),
    nodes.Max: lambda a, b: a.graph.op("Max", a, b),
    nodes.EQ: Value.equals,
    nodes.NE: lambda a, b: ~a.equals(b),
    nodes.LT: operator.lt,
    nodes.LE: operator.le,
    nodes.GT: operator.gt,
    nodes.GE: operator.ge,
    nodes.And: operator.and_,
    nodes.Or: operator.or_,
    nodes.Not: operator.invert,
    nodes.Cast: lambda value: value,
    nodes.Select: lambda *operands: operands[0].graph.op("Where", *operands),
}
_DIVISIONS = nodes.Div, nodes.Mod, nodes.FloorDiv, nodes.FloorMod
_OPERATOR_OF = {"fabs": "abs", "if_then_else": "where", "nearbyint": "round", "pow": "power"}


def scalar(g: Graph, expr: nodes.PrimExpr, scope: Mapping[Any, Any]) -> Value:
    """The value of an expression, given those of its variables."""
    values: dict[int, Value] = {}
    for node in post_order(expr, _operands):
        if isinstance(node, (nodes.IntImm, nodes.FloatImm)):
            value = g.constant(node.value, node.dtype)
        elif isinstance(node, nodes.Var) and node in scope:
            value = scope[node]
        elif type(node) in _OPERATIONS:
            value = _OPERATIONS[type(node)](*(values[id(x)] for x in _operands(node)))
        elif isinstance(node, nodes.Call) and (found := _intrinsic(g, node, values)) is not None:
            value = found
        else:
            raise UnsupportedError(f"ONNX cannot compute the scalar `{node}`")
        values[id(node)] = value.cast(node.dtype)
    return values[id(expr)]


def _intrinsic(g: Graph, call: nodes.Call, values: dict[int, Value]) -> Value | None:
    name = call.op.name.removeprefix("tirx.")
    is_lazy = name == "if_then_else"  # `Where` computes both sides, so neither may fail.
    if is_lazy and any(type(x) in _DIVISIONS and not x.dtype.is_float for x in post_order(call)):
        return None
    return elementwise(g, _OPERATOR_OF.get(name, name), [values[id(x)] for x in call.args])


def _operands(node: nodes.PrimExpr) -> list[Any]:
    if isinstance(node, nodes.Call):
        return list(node.args)
    return children(node) if type(node) in _OPERATIONS else []
