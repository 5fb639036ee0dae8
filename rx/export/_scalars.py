"""Scalar expressions, such as symbolic dimensions, as nodes."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from rx.arith import nodes, variables_in
from rx.export._converter import elementwise
from rx.export._graph import Graph, Value
from rx.ir import UnsupportedError, children, post_order
from rx.op import operator_for
from rx.tir import BufferLoad

_DIVISIONS = nodes.Div, nodes.Mod, nodes.FloorDiv, nodes.FloorMod


def scalar(
    g: Graph,
    expr: nodes.PrimExpr,
    scope: Mapping[Any, Any],
    load: Callable[[BufferLoad], Value] | None = None,
) -> Value:
    """The value of an expression, given those of its variables and of what it loads."""
    values: dict[int, Value] = {}
    for node in post_order(expr, _operands):
        if isinstance(node, (nodes.IntImm, nodes.FloatImm)):
            value = g.constant(node.value, node.dtype)
        elif isinstance(node, nodes.Var) and node in scope:
            value = scope[node]
        elif isinstance(node, BufferLoad) and load:
            value = load(node)
        elif found := elementwise(g, _operator(node), [values[id(x)] for x in _operands(node)]):
            value = found
        else:
            raise UnsupportedError(f"ONNX cannot compute the scalar `{node}`")
        values[id(node)] = value.cast(node.dtype)
    return values[id(expr)]


def applied(g: Graph, formula: Callable[..., Any], operands: Sequence[Value]) -> Value:
    """A scalar formula's value for each element of the operands."""
    elements = {nodes.Var("x", operand.dtype): operand for operand in operands}
    expr = formula(*elements)
    value, read = scalar(g, expr, elements), set(variables_in(expr))
    for operand in (x for var, x in elements.items() if var not in read):
        value = value.expand(operand.shape)
    return value


def _operator(node: nodes.PrimExpr) -> str:
    """The name under `R` of what computes a node, or ""."""
    # `Where` computes both sides of an `if_then_else`, so neither may fail.
    name = operator_for(node)
    parts = post_order(node) if name == "where" and isinstance(node, nodes.Call) else ()
    return "" if any(type(x) in _DIVISIONS and not x.dtype.is_float for x in parts) else name


def _operands(node: nodes.PrimExpr) -> list[Any]:
    if isinstance(node, nodes.Call):
        return list(node.args)
    return children(node) if operator_for(node) else []
