"""Substituting into scalar expressions, and computing their values."""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from rx._late import late
from rx.arith import _build
from rx.arith._expr import (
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
from rx.ir._errors import RunError, namesake
from rx.ir._node import Node
from rx.ir._walk import children, post_order, rewrite

__all__ = ["evaluate", "substitute", "variables_in"]

# For each binary node: the constructor that folds constants, and its meaning on Python numbers.
BINARY: dict[type, tuple[Callable[[Any, Any], PrimExpr], Callable[[Any, Any], Any]]] = {
    Add: (_build.add, operator.add),
    Sub: (_build.subtract, operator.sub),
    Mul: (_build.multiply, operator.mul),
    Div: (_build.div, _build.truncated_quotient),
    Mod: (_build.truncmod, _build.truncated_remainder),
    FloorDiv: (_build.floordiv, operator.floordiv),
    FloorMod: (_build.floormod, operator.mod),
    Min: (_build.minimum, min),
    Max: (_build.maximum, max),
    EQ: (_build.equal, operator.eq),
    NE: (_build.not_equal, operator.ne),
    LT: (_build.less, operator.lt),
    LE: (_build.less_equal, operator.le),
    GT: (_build.greater, operator.gt),
    GE: (_build.greater_equal, operator.ge),
    And: (_build.logical_and, operator.and_),
    Or: (_build.logical_or, operator.or_),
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
            return _build.cast(old.dtype, vmap[old]) if isinstance(old, Var) else vmap[old]
        return new if new is old else _refolded(new)

    return rewrite(node, change) if vmap else node


def _refolded(node: Any) -> Any:
    if isinstance(node, BinaryOpExpr):
        return BINARY[type(node)][0](node.a, node.b)
    if isinstance(node, Cast):
        return _build.cast(node.dtype, node.value)
    return _build.logical_not(node.a) if isinstance(node, Not) else node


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
            return _build.cast(node.dtype, value(node.value))._literal()  # type: ignore[attr-defined]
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
