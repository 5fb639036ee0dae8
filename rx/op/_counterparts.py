"""Which operator does to tensors what a node of a scalar expression does to numbers."""

from __future__ import annotations

from rx.arith import nodes

_OF_NODES = {
    nodes.Add: "add",
    nodes.Sub: "subtract",
    nodes.Mul: "multiply",
    nodes.Div: "divide",
    nodes.Mod: "mod",
    nodes.FloorDiv: "floor_divide",
    nodes.FloorMod: "floor_mod",
    nodes.Min: "minimum",
    nodes.Max: "maximum",
    nodes.EQ: "equal",
    nodes.NE: "not_equal",
    nodes.LT: "less",
    nodes.LE: "less_equal",
    nodes.GT: "greater",
    nodes.GE: "greater_equal",
    nodes.And: "logical_and",
    nodes.Or: "logical_or",
    nodes.Not: "logical_not",
    nodes.Cast: "astype",
    nodes.Select: "where",
}
_OF_INTRINSICS = {
    "fabs": "abs",
    "fmod": "mod",
    "if_then_else": "where",
    "nearbyint": "round",
    "pow": "power",
    "shift_left": "left_shift",
    "shift_right": "right_shift",
}


def operator_for(node: nodes.PrimExpr) -> str:
    """Its name under `R`, or "". Other intrinsics keep their names, which `R` may lack."""
    if not isinstance(node, nodes.Call):
        return _OF_NODES.get(type(node), "")
    name = node.op.name.removeprefix("tirx.")
    return _OF_INTRINSICS.get(name, name)
