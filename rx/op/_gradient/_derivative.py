"""The derivative of a scalar expression."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from rx.arith import builders, nodes, scalar_operands, substitute
from rx.arith.nodes import PrimExpr
from rx.ir import UnsupportedError, post_order, rewrite
from rx.tir import as_choice
from rx.tir import intrinsics as T

# For each argument, the slope, from the arguments and then the result. None is 0.
_SLOPES: dict[str, Callable[..., tuple[Any, ...]]] = {
    **dict.fromkeys("ceil floor nearbyint round trunc".split(), lambda x, y: (None,)),
    "likely": lambda x, y: (1,),
    "fabs": lambda x, y: (builders.if_then_else(x < 0, builders.cast(x.dtype, -1), 1),),
    "exp": lambda x, y: (y,),
    "exp2": lambda x, y: (y * math.log(2),),
    "exp10": lambda x, y: (y * math.log(10),),
    "log": lambda x, y: (1 / x,),
    "log2": lambda x, y: (1 / (x * math.log(2)),),
    "log10": lambda x, y: (1 / (x * math.log(10)),),
    "log1p": lambda x, y: (1 / (x + 1),),
    "sqrt": lambda x, y: (0.5 / y,),
    "rsqrt": lambda x, y: (-0.5 * y / x,),
    "sigmoid": lambda x, y: (y * (1 - y),),
    "erf": lambda x, y: (T.exp(-(x * x)) * (2 / math.sqrt(math.pi)),),
    "sin": lambda x, y: (T.cos(x),),
    "cos": lambda x, y: (-T.sin(x),),
    "tan": lambda x, y: (1 + y * y,),
    "asin": lambda x, y: (T.rsqrt((1 - x) * (1 + x)),),
    "acos": lambda x, y: (-T.rsqrt((1 - x) * (1 + x)),),
    "atan": lambda x, y: (1 / (1 + x * x),),
    "sinh": lambda x, y: (T.cosh(x),),
    "cosh": lambda x, y: (T.sinh(x),),
    "tanh": lambda x, y: (1 - y * y,),
    "asinh": lambda x, y: (T.rsqrt(x * x + 1),),
    "acosh": lambda x, y: (T.rsqrt((x - 1) * (x + 1)),),
    "atanh": lambda x, y: (1 / ((1 - x) * (1 + x)),),
    "atan2": lambda a, b, y: (b / (a * a + b * b), -a / (a * a + b * b)),
    "hypot": lambda a, b, y: (a / y, b / y),
    "pow": lambda a, b, y: (b * T.pow(a, b - 1), y * T.log(a)),
    "fmod": lambda a, b, y: (1, -T.trunc(a / b)),
    "fma": lambda a, b, c, y: (b, a, 1),
    "copysign": lambda a, b, y: ((y == a).astype(a.dtype) * 2 - 1, None),
}
_OF_NODES: dict[type, Callable[..., tuple[Any, ...]]] = {
    nodes.Add: lambda a, b, y: (1, 1),
    nodes.Sub: lambda a, b, y: (1, -1),
    nodes.Mul: lambda a, b, y: (b, a),
    nodes.Div: lambda a, b, y: (1 / b, -y / b),
    nodes.Mod: _SLOPES["fmod"],
    nodes.FloorDiv: lambda a, b, y: (None, None),
    nodes.FloorMod: lambda a, b, y: (1, -T.floor(a / b)),
    nodes.Cast: lambda x, y: (1,),
}


def without_lets(expr: PrimExpr) -> PrimExpr:
    def inlined(old: Any, new: Any) -> Any:
        return substitute(new.body, {new.var: new.value}) if isinstance(new, nodes.Let) else new

    return rewrite(expr, inlined)  # type: ignore[no-any-return]


def derivative(expr: PrimExpr, var: nodes.Var) -> PrimExpr | None:
    """None stands for 0. A choice stays one, so that an arm which is not taken may be NaN."""
    found: dict[int, Any] = {id(var): builders.cast(var.dtype, 1)}
    for node in post_order(expr, scalar_operands):
        parts = scalar_operands(node)
        if not node.dtype.is_float or not any(id(part) in found for part in parts):
            continue
        choice: Any = as_choice(node)
        if isinstance(node, (nodes.Max, nodes.Min)):
            choice = (node.a >= node.b if isinstance(node, nodes.Max) else node.a <= node.b), *parts
        if choice:
            arms = (found.get(id(arm), builders.cast(node.dtype, 0)) for arm in choice[1:])
            found[id(node)] = builders.if_then_else(choice[0], *arms)
            continue
        name = node.op.name.rpartition(".")[2] if isinstance(node, nodes.Call) else ""
        slopes = _SLOPES.get(name) or _OF_NODES.get(type(node))
        if slopes is None:
            raise UnsupportedError(f"`{name or type(node).__name__}` has no derivative")
        terms = [
            builders.cast(node.dtype, found[id(part)]) * slope
            for part, slope in zip(parts, slopes(*parts, node), strict=True)
            if id(part) in found and slope is not None
        ]
        if terms:
            found[id(node)] = sum(terms[1:], terms[0])
    return found.get(id(expr))
