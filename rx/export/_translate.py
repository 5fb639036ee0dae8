"""The walk over a function that builds its graph. Calls of other functions are inlined."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from rx import core as nodes
from rx.arith.nodes import IntImm
from rx.arith.nodes import Var as ScalarVar
from rx.core import (
    BlockBuilder,
    PrimStructInfo,
    ShapeStructInfo,
    StructInfo,
    TensorStructInfo,
    TupleStructInfo,
)
from rx.export import _creation, _indexing, _layers, _manipulation, _reduction, _shapes, _windows
from rx.export._converter import convert, leaves
from rx.export._graph import Graph, Value
from rx.export._recursion import TailRecursion, tail_recursion
from rx.export._scalars import applied, scalar
from rx.ir import INT64, GlobalVar, IRModule, Op, Steps, UnsupportedError
from rx.op import definition_of, display_name, is_of_kind
from rx.printer import Obstacles

_FAMILIES = _creation, _indexing, _layers, _manipulation, _reduction, _shapes, _windows

# The value of each symbolic variable, and of each variable by its `Id`.
Scope: TypeAlias = ChainMap[Any, Any]


@dataclass
class Closure:
    function: Any
    scope: Scope

    def entered(self, arguments: Sequence[Any]) -> Scope:
        scope = self.scope.new_child()
        for param, argument in zip(self.function.params, arguments, strict=True):
            scope[param.vid] = _matched(argument, param.struct_info, scope)
        return scope


class Translator:
    def __init__(self, mod: IRModule) -> None:
        self.mod = mod
        self.graph = Graph()
        self.obstacles = Obstacles()
        self._running: set[int] = set()

    def call(self, callee: Closure, arguments: Sequence[Any]) -> Steps[Any]:
        function = callee.function
        self._running.add(id(function))
        try:
            if loop := tail_recursion(function, partial(self._refers_to, callee)):
                return (yield from self._loop(callee, loop, arguments))
            return (yield self._sequence(function.body, callee.entered(arguments)))
        finally:
            self._running.remove(id(function))

    def _refers_to(self, callee: Closure, expr: nodes.Expr) -> bool:
        if isinstance(expr, GlobalVar):
            return self.mod[expr.name_hint] is callee.function
        return isinstance(expr, nodes.Var) and callee.scope.get(expr.vid) is callee

    def _loop(self, callee: Closure, loop: TailRecursion, arguments: Sequence[Any]) -> Steps[Any]:
        g, hint = self.graph, self.graph.hint
        signature = TupleStructInfo([param.struct_info for param in callee.function.params])

        def up_to_branch(state: Sequence[Value]) -> Steps[tuple[Scope, Value]]:
            scope = callee.entered(_nested(iter(state), signature))
            yield from self._bindings(loop.before, scope)
            condition = self._operand(loop.condition, scope).cast("bool").reshape([])
            return scope, condition if loop.repeats_if else ~condition

        first = tensors_in(tuple(arguments))
        dtypes = [value.dtype for value in first]
        _, starts = yield from up_to_branch(first)
        with g.branch() as body:
            body.inputs = [replace(g.new_value(dtype), dims=()) for dtype in ("int64", "bool")]
            body.inputs += map(g.new_value, dtypes)
            scope, _ = yield from up_to_branch(body.inputs[2:])
            yield from self._bindings(loop.step, scope)
            following = tensors_in(tuple(self._operand(x, scope) for x in loop.arguments))
            _, goes_on = yield from up_to_branch(following)
            g.finish([goes_on, *following], [g.fresh_name(hint) for _ in body.inputs[1:]])
        g.hint = hint
        scope, _ = yield from up_to_branch(
            g.node("Loop", [None, starts, *first], dtypes, body=body)
        )
        return (yield self._sequence(loop.otherwise, scope))

    def placeholder(self, sinfo: StructInfo) -> Any:
        """New values that no node computes."""
        if isinstance(sinfo, TupleStructInfo):
            return tuple(map(self.placeholder, sinfo.fields))
        return self.graph.new_value(getattr(sinfo, "dtype", INT64))

    def _sequence(self, seq: nodes.SeqExpr, scope: Scope) -> Steps[Any]:
        yield from self._bindings(nodes.bindings_of(seq), scope)
        return (yield from self._attempt(seq.body, seq.body, scope))

    def _bindings(self, bindings: Iterable[nodes.Binding], scope: Scope) -> Steps[None]:
        for binding in bindings:
            var = binding.var
            value = yield from self._attempt(binding.value, var, scope)
            if isinstance(binding, nodes.MatchCast):
                value = _matched(value, binding.struct_info, scope)
            scope[var.vid] = _matched(value, var.struct_info, scope)

    def _attempt(self, expr: nodes.Expr, place: nodes.Expr, scope: Scope) -> Steps[Any]:
        """The value of an expression, or a stand-in so that later obstacles are found too."""
        self.graph.hint = getattr(place, "name_hint", "result")
        try:
            if isinstance(expr, nodes.If):
                return (yield from self._branches(expr, scope))
            if not isinstance(expr, nodes.Call):
                return self._operand(expr, scope)
            operands = [self._operand(argument, scope) for argument in expr.args]
            if isinstance(expr.op, Op):
                return (yield from self._operator(expr, operands, scope))
            return (yield self.call(self._callee(expr.op, scope), operands))
        except UnsupportedError as error:
            self.obstacles.add(f"{_subject(expr)}{error.message}", place, expr, error.remedy)
            return self.placeholder(place.struct_info)

    def _operator(self, call: nodes.Call, operands: list[Any], scope: Scope) -> Steps[Any]:
        """An operator as ONNX has it, or else by its definition."""
        definition, found = definition_of(call.op), convert(self.graph, call, operands)
        if found is not None:
            return found
        if definition and definition.scalar:
            if not is_of_kind(operands[0], definition.dtypes):
                raise UnsupportedError(f"it is not defined for {operands[0].dtype}")
            return applied(self.graph, partial(definition.element, call), operands)
        if definition and definition.decompose:
            parts = BlockBuilder().normalize(nodes.SeqExpr((), definition.decomposed(call)))
            return (yield self._sequence(parts, scope.new_child()))
        is_kernel = call.op.name.startswith("relax.call_tir")
        remedy = "export the module before `LegalizeOps` turns operators into kernels"
        raise UnsupportedError("ONNX has no such operator", remedy if is_kernel else "")

    def _callee(self, expr: nodes.Expr, scope: Scope) -> Closure:
        callee = self._operand(expr, scope)
        if not isinstance(callee, Closure) or not isinstance(callee.function, nodes.Function):
            raise UnsupportedError("only a known graph-level function can be called")
        if id(callee.function) in self._running:
            raise UnsupportedError("ONNX has no recursion, but for a last call in a last branch")
        return callee

    def _branches(self, expr: nodes.If, scope: Scope) -> Steps[Any]:
        g, hint, arms = self.graph, self.graph.hint, {}
        condition = self._operand(expr.cond, scope).cast("bool")
        for name, arm in ("then_branch", expr.true_branch), ("else_branch", expr.false_branch):
            with g.branch() as arms[name]:
                results = tensors_in((yield self._sequence(arm, scope.new_child())))
                g.finish(results, [g.fresh_name(hint) for _ in results])
        dtypes, others = ([value.dtype for value in arm.outputs] for arm in arms.values())
        if dtypes != others or len(dtypes) != len(list(described_leaves(expr.struct_info))):
            raise UnsupportedError("the arms of a branch give different kinds or dtypes")
        g.hint = hint
        return _nested(iter(g.node("If", [condition], dtypes, **arms)), expr.struct_info)

    def _operand(self, expr: nodes.Expr, scope: Scope) -> Any:
        g = self.graph
        match expr:
            case nodes.Var():
                return scope[expr.vid]
            case nodes.Constant():
                return g.constant(np.asarray(expr.data))
            case nodes.Tuple():
                return tuple(self._operand(field, scope) for field in expr.fields)
            case nodes.TupleGetItem():
                fields = self._operand(expr.tuple_value, scope)
                if not isinstance(fields, tuple):
                    raise UnsupportedError("the fields of a tuple are unknown")
                return fields[expr.index]
            case nodes.ShapeExpr():
                shape = g.vector([scalar(g, extent, scope) for extent in expr.values])
                return replace(shape, dims=(len(expr),))
            case nodes.PrimValue():
                return replace(scalar(g, expr.value, scope), dims=())
            case nodes.Function():
                return Closure(expr, scope)
            case GlobalVar():
                return Closure(self.mod[expr.name_hint], ChainMap())
        return expr


def _subject(expr: nodes.Expr) -> str:
    if not isinstance(expr, nodes.Call):
        return ""
    if isinstance(expr.op, Op):
        return f"{display_name(expr.op)}: "
    return f"{getattr(expr.op, 'name_hint', None) or expr.op.global_symbol}: "


def tensors_in(result: Any) -> list[Value]:
    values = list(leaves(result))
    if not all(isinstance(value, Value) for value in values):
        raise UnsupportedError("a result in ONNX can hold only tensors, shapes and scalars")
    return values


def described_leaves(sinfo: StructInfo) -> Iterator[StructInfo]:
    if isinstance(sinfo, TupleStructInfo):
        for field in sinfo.fields:
            yield from described_leaves(field)
    else:
        yield sinfo


def _nested(values: Iterator[Value], sinfo: StructInfo) -> Any:
    if isinstance(sinfo, TupleStructInfo):
        return tuple(_nested(values, field) for field in sinfo.fields)
    return next(values)


def _matched(value: Any, sinfo: StructInfo, scope: Scope) -> Any:
    """The value with what a StructInfo says of it. New symbolic variables are bound in `scope`."""
    if isinstance(sinfo, TupleStructInfo) and type(value) is tuple:
        return tuple(_matched(*pair, scope) for pair in zip(value, sinfo.fields, strict=True))
    if not isinstance(value, Value):
        return value
    if isinstance(sinfo, PrimStructInfo):
        if isinstance(sinfo.value, ScalarVar):
            scope.setdefault(sinfo.value, value)
        return replace(value, dims=())
    if not isinstance(sinfo, (TensorStructInfo, ShapeStructInfo)) or sinfo.dims is None:
        return value
    is_shape = isinstance(sinfo, ShapeStructInfo)
    for axis, dim in enumerate(sinfo.dims):
        if isinstance(dim, ScalarVar) and dim not in scope:
            scope[dim] = value.at(axis) if is_shape else value.size(axis)
    sizes = tuple(dim.value if isinstance(dim, IntImm) else None for dim in sinfo.dims)
    return replace(value, dims=(sinfo.ndim,) if is_shape else sizes)
