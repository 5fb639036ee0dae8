"""Scalar and tensor expressions as calls of graph-level operators, for all elements at once."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from functools import reduce
from typing import Any

from rx import te
from rx.arith import nodes, scalar_operands
from rx.arith.nodes import PrimExpr
from rx.core import Expr, const
from rx.ir import UnsupportedError, post_order
from rx.op._counterparts import operator_for
from rx.op._definition import call_op
from rx.op._gradient._derivative import without_lets
from rx.op._gradient._rules import dims, same
from rx.tir import BufferLoad, IterVar, Reduce
from rx.topi import Algebra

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
