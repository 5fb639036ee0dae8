"""Substituting into scalar expressions, and computing their values."""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from rx._late import late
from rx.arith import builders
from rx.arith.nodes import (
    EQ,
    GE,
    GT,
    LE,
    LT,
    NE,
    Add,
    And,
    BinaryOpExpr,
    Call,
    Cast,
    Div,
    FloatImm,
    FloorDiv,
    FloorMod,
    IntImm,
    Max,
    Min,
    Mod,
    Mul,
    Not,
    Or,
    PrimExpr,
    Select,
    Sub,
    Var,
)
from rx.ir import Node, RunError, children, namesake, post_order, rewrite

__all__ = ["evaluate", "substitute", "variables_in"]

# For each binary node: the constructor that folds constants, and its meaning on Python numbers.
BINARY: dict[type, tuple[Callable[[Any, Any], PrimExpr], Callable[[Any, Any], Any]]] = {
    Add: (builders.add, operator.add),
    Sub: (builders.subtract, operator.sub),
    Mul: (builders.multiply, operator.mul),
    Div: (builders.div, builders.truncated_quotient),
    Mod: (builders.truncmod, builders.truncated_remainder),
    FloorDiv: (builders.floordiv, operator.floordiv),
    FloorMod: (builders.floormod, operator.mod),
    Min: (builders.minimum, min),
    Max: (builders.maximum, max),
    EQ: (builders.equal, operator.eq),
    NE: (builders.not_equal, operator.ne),
    LT: (builders.less, operator.lt),
    LE: (builders.less_equal, operator.le),
    GT: (builders.greater, operator.gt),
    GE: (builders.greater_equal, operator.ge),
    And: (builders.logical_and, operator.and_),
    Or: (builders.logical_or, operator.or_),
}


def variables_in(node: Node) -> list[Var]:
    """The scalar variables that a node mentions, in order of first appearance."""
    if isinstance(node, (Var, IntImm)):
        return [node] if isinstance(node, Var) else []
    return [part for part in post_order(node) if isinstance(part, Var)]


def substitute(node: Any, vmap: Mapping[Any, Any]) -> Any:
    """Replace variables (or buffers) in an expression or statement, folding constants."""

    def change(old: Any, new: Any) -> Any:
        if old._is_variable and old in vmap:
            return builders.cast(old.dtype, vmap[old]) if isinstance(old, Var) else vmap[old]
        return new if new is old else refolded(new)

    return rewrite(node, change) if vmap else node


def refolded(node: Any) -> Any:
    """A node with its constant operands folded."""
    if isinstance(node, BinaryOpExpr):
        return BINARY[type(node)][0](node.a, node.b)
    if isinstance(node, Cast):
        return builders.cast(node.dtype, node.value)
    if isinstance(node, Call) and node.op.name == "tirx.if_then_else":
        return builders.if_then_else(*node.args) if isinstance(node.args[0], IntImm) else node
    return builders.logical_not(node.a) if isinstance(node, Not) else node


def evaluate(expr: PrimExpr, values: Mapping[Var, Any]) -> Any:
    """The Python number that an expression has, given those of its variables."""
    if isinstance(expr, (IntImm, FloatImm)):
        return expr._literal()
    if isinstance(expr, Var) and expr in values:
        return values[expr]
    results: dict[int, Any] = {}
    for node in post_order(expr, _operands):
        if isinstance(node, Var):
            if node not in values:
                problem = f"`{node.name}` has no value{namesake(node.name, values)}"
                raise RunError(problem, "bind it in a parameter or match_cast")
            results[id(node)] = values[node]
        elif isinstance(node, PrimExpr):
            results[id(node)] = _apply(node, results)
    return _checked(results[id(expr)])


def scalar_operands(node: Node) -> list[PrimExpr]:
    """A node's children, without buffers, operators and statements."""
    return [part for part in children(node) if isinstance(part, PrimExpr)]


def _operands(node: Node) -> Sequence[Node]:
    """The same as `children`, but quick for what dimensions are made of."""
    if isinstance(node, BinaryOpExpr):
        return node.a, node.b
    return () if isinstance(node, (Var, IntImm)) else children(node)


def _checked(result: Any) -> Any:
    if isinstance(result, RunError):
        raise result
    return result


def _apply(node: PrimExpr, results: dict[int, Any]) -> Any:
    """The node's value, or the error that computing it gives: an arm not taken may hold one."""
    if isinstance(node, (IntImm, FloatImm)):
        return node._literal()

    def value(operand: PrimExpr) -> Any:
        return _checked(results[id(operand)])

    try:
        if isinstance(node, (And, Or)):
            return value(node.b) if value(node.a) == isinstance(node, And) else value(node.a)
        if isinstance(node, BinaryOpExpr):
            return BINARY[type(node)][1](value(node.a), value(node.b))
        if isinstance(node, Not):
            return not value(node.a)
        if isinstance(node, Cast):
            return builders.cast(node.dtype, value(node.value))._literal()  # type: ignore[attr-defined]
        if isinstance(node, Select):
            return value(node.true_value if value(node.condition) else node.false_value)
        if isinstance(node, Call) and node.op.name == "tirx.if_then_else":
            return value(node.args[1] if value(node.args[0]) else node.args[2])
        if isinstance(node, Call):
            late.intrinsics  # noqa: B018  (loading them registers what each computes)
            if (compute := node.op.get_attr("FCompute")) is not None:
                result = compute(*(_numpy_scalar(arg)(value(arg)) for arg in node.args))
                return _numpy_scalar(node)(result).item()
    except ZeroDivisionError:
        return RunError(f"`{node}` divides by zero")
    except RunError as error:
        return error
    return RunError(f"cannot compute `{node}` outside a kernel")


def _numpy_scalar(node: PrimExpr) -> Any:
    return node.dtype.numpy.type
