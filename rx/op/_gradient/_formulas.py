"""Differentiating formulas: scalar and tensor expressions become calls on all elements at once."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from functools import reduce
from typing import Any

from rx import te
from rx.arith import builders, nodes, scalar_operands, substitute
from rx.arith.nodes import PrimExpr
from rx.core import Expr, const
from rx.ir import UnsupportedError, post_order, rewrite
from rx.op._definition import call_op
from rx.op._gradient._rules import dims, same
from rx.op._numbers import operator_for
from rx.tir import BufferLoad, IterVar, Reduce, as_choice
from rx.tir import intrinsics as T
from rx.topi import Algebra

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


_R = Algebra()
_SPELLED: dict[str, Callable[..., Any]] = {
    "likely": lambda x: x,
    "exp2": lambda x: _R.exp(x * math.log(2)),
    "exp10": lambda x: _R.exp(x * math.log(10)),
    "log2": lambda x: _R.log(x) / math.log(2),
    "log10": lambda x: _R.log(x) / math.log(10),
    "log1p": lambda x: _R.log(x + 1),
    "hypot": lambda a, b: _R.sqrt(a * a + b * b),
    "fma": lambda a, b, c: a * b + c,
    "copysign": lambda a, b: _R.where(_R.less(b, 0), -_R.abs(a), _R.abs(a)),
}


def as_tensor(
    expr: PrimExpr, values: Mapping[int, Expr], load: Callable[..., Expr] | None = None
) -> Expr:
    """values: By the `id` of a variable, the tensor of what it stands for. Others are sizes."""
    found: dict[int, Any] = dict(values)
    root = without_lets(expr)
    for node in post_order(root, scalar_operands):
        if id(node) not in found:
            found[id(node)] = _translated(node, [found[id(x)] for x in scalar_operands(node)], load)
    return found[id(root)]  # type: ignore[no-any-return]


def _translated(node: Any, parts: list[Any], load: Any) -> Any:
    if isinstance(node, (nodes.IntImm, nodes.FloatImm)):
        return const(node.dtype.numpy.type(node.value))
    if isinstance(node, nodes.Var):
        return _R.full((), node, node.dtype)
    if isinstance(node, nodes.Cast):
        return _R.astype(parts[0], node.dtype)
    if isinstance(node, BufferLoad):
        return load(node, parts)
    name = operator_for(node)
    if name in _SPELLED:
        return _SPELLED[name](*parts)
    return call_op(f"relax.{name}", *parts)


class Stages:
    """Gives each tensor of a tensor expression as a nest of calls on its placeholders' values."""

    def __init__(self) -> None:
        self._found: dict[int, Expr] = {}

    def __call__(self, tensor: te.Tensor) -> Expr:
        op = tensor.op
        if isinstance(op, te.PlaceholderOp):
            return op.value  # type: ignore[no-any-return]
        if not isinstance(op, te.ComputeOp):
            raise UnsupportedError("it is defined by explicit loops")
        if id(tensor) not in self._found:
            self._found[id(tensor)] = self._stage(op.axis, op.body[tensor.value_index])
        return self._found[id(tensor)]

    def _stage(self, spatial: Sequence[IterVar], body: PrimExpr) -> Expr:
        axes = [*spatial, *(body.axis if isinstance(body, Reduce) else ())]
        shape = [axis.dom.extent for axis in axes]
        indices = {
            id(axis.var): _along(_R.arange(*_ends(axis), dtype=axis.var.dtype), [at], len(axes))
            for at, axis in enumerate(axes)
        }

        def whole(expr: PrimExpr) -> Expr:
            return as_tensor(expr, indices, lambda node, at: self._load(node, at, axes))

        if not isinstance(body, Reduce):
            return _R.broadcast_to(whole(body), shape)  # type: ignore[no-any-return]
        kind = type(body.combiner.result[0])
        is_plain = {*map(id, scalar_operands(body.combiner.result[0]))} == {
            *map(id, (*body.combiner.lhs, *body.combiner.rhs))
        }
        if kind not in (nodes.Add, nodes.Mul, nodes.Max, nodes.Min) or not is_plain or body.init:
            raise UnsupportedError("only sums, products, maxima and minima have gradients")
        (neutral,) = body.combiner.identity_element
        terms = whole(body.source[0])
        if getattr(body.condition, "value", None) != 1:
            terms = _R.where(whole(body.condition), terms, whole(neutral))
        count = math.prod(shape[len(spatial) :])
        rows = _R.reshape(_R.broadcast_to(terms, shape), [*shape[: len(spatial)], count])
        return _reduced(rows, kind)  # type: ignore[no-any-return]

    def _load(self, node: BufferLoad, indices: list[Any], axes: Sequence[IterVar]) -> Any:
        source = self(node.buffer)  # type: ignore[arg-type]
        shape, places = dims(source), {id(axis.var): at for at, axis in enumerate(axes)}
        order = [places.get(id(index), -1) for index in node.indices]
        is_aligned = min(order, default=0) >= 0 and len(set(order)) == len(order)
        if is_aligned and all(_spans(axes[at], n) for at, n in zip(order, shape, strict=True)):
            ranks = sorted(range(len(order)), key=order.__getitem__)
            return _along(_R.permute_dims(source, ranks), sorted(order), len(axes))
        wide = (_R.astype(index, "int64") for index in indices)
        flat = reduce(
            lambda total, pair: total * _R.full((), pair[1], "int64") + pair[0],
            zip(wide, shape, strict=True),
            const(0, "int64"),
        )
        # A load that its condition rules out may be anywhere, and reads a spare element.
        end = _R.full((), math.prod(shape), "int64")
        flat = _R.where(_R.less(flat, 0), end, _R.minimum(flat, end))
        return _R.take(getattr(_R, "nn.pad")(_R.flatten(source), [0, 1]), flat, 0)


def _ends(axis: IterVar) -> tuple[Any, Any]:
    return axis.dom.min, axis.dom.min + axis.dom.extent


def _spans(axis: IterVar, size: Any) -> bool:
    return same(axis.dom.min, 0) and same(axis.dom.extent, size)


def _along(x: Expr, places: Sequence[int], rank: int) -> Expr:
    """A tensor with its axes at some places among `rank`, and axes of size 1 between them."""
    new = [at for at in range(min(places, default=rank), rank) if at not in places]
    return _R.expand_dims(x, [at - rank for at in new]) if new else x


def _reduced(rows: Any, kind: type) -> Any:
    if kind in (nodes.Add, nodes.Mul):
        return (_R.sum if kind is nodes.Add else _R.prod)(rows, -1)
    # Of those that tie, the first is the one, as in PyTorch's pooling.
    best = (_R.argmax if kind is nodes.Max else _R.argmin)(rows, -1, True)
    is_best = _R.equal(_R.arange(0, dims(rows)[-1], dtype="int64"), best)
    return _R.sum(_R.where(is_best, rows, 0), -1)
