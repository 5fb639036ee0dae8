"""The walk over a function that builds its graph. Calls of other functions are inlined."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from rx import core as nodes
from rx.analysis import described_leaves
from rx.core import (
    Binding,
    BlockBuilder,
    Call,
    Expr,
    Function,
    If,
    SeqExpr,
    StructInfo,
    TupleStructInfo,
    Var,
    bindings_of,
    bounds_of,
    has_open_annotation,
    map_struct_info,
)
from rx.export import (  # noqa: F401  (they fill the table of converters)
    _images,
    _layers,
    _movement,
    _reduction,
)
from rx.export._checks import Matcher, Scope, check_operands, described, spelled
from rx.export._converter import applied, convert, leaves, scalar
from rx.export._graph import Graph, Value
from rx.ir import INT64, GlobalVar, IRModule, Op, Steps, UnsupportedError
from rx.op import definition_of, display_name, is_of_kind
from rx.printer import Obstacles


@dataclass
class Closure:
    function: Any
    scope: Scope

    def entered(self, g: Graph, arguments: Arguments) -> Scope:
        scope = self.scope.new_child()
        matcher = Matcher(g, scope, arguments.scope)
        for param, value, known in zip(self.function.params, *arguments[:2], strict=True):
            scope[param.vid] = matcher.accept(value, param.struct_info, known, f"`{param}`")
        if not arguments.were_checked:
            matcher.finish()
            for bound in bounds_of(self.function):
                condition = bound.condition
                g.require(scalar(g, condition, scope), f"the function needs {spelled(condition)}")
        return scope


class Arguments(NamedTuple):
    values: Sequence[Any]
    known: Sequence[StructInfo]
    scope: Scope  # Of the variables in `known`.
    were_checked: bool = False

    @classmethod
    def for_signature(cls, values: Sequence[Any], function: nodes.Function) -> Arguments:
        """Values that are known to have the parameters' ranks and constant sizes."""
        infos = [param.struct_info for param in function.params]
        known = [map_struct_info(sinfo, lambda _: None, lambda _: None) for sinfo in infos]
        return cls(list(map(described, values, infos)), known, ChainMap())


class Translator:
    def __init__(self, mod: IRModule) -> None:
        self.mod = mod
        self.graph = Graph()
        self.obstacles = Obstacles()
        self._running: set[int] = set()

    def call(self, callee: Closure, arguments: Arguments) -> Steps[Any]:
        function = callee.function
        self._running.add(id(function))
        try:
            if loop := tail_recursion(function, partial(self._refers_to, callee)):
                last, scope = loop.otherwise, (yield from self._loop(callee, loop, arguments))
            else:
                last, scope = function.body, callee.entered(self.graph, arguments)
            result = yield self._sequence(last, scope)
        finally:
            self._running.remove(id(function))
        expected, known = function.ret_struct_info, last.struct_info
        return self._checked(result, expected, known, "the returned value", scope)

    def _checked(
        self, value: Any, expected: StructInfo, known: StructInfo, subject: str, scope: Scope
    ) -> Any:
        if expected is known:
            return described(value, expected)
        matcher = Matcher(self.graph, scope, scope)
        value = matcher.accept(value, expected, known, subject)
        matcher.finish()
        return value

    def _arguments(self, exprs: Sequence[nodes.Expr], scope: Scope) -> Arguments:
        values = [self._operand(expr, scope) for expr in exprs]
        return Arguments(values, [expr.struct_info for expr in exprs], scope)

    def _refers_to(self, callee: Closure, expr: nodes.Expr) -> bool:
        if isinstance(expr, GlobalVar):
            return self.mod[expr.name_hint] is callee.function
        return isinstance(expr, nodes.Var) and callee.scope.get(expr.vid) is callee

    def _loop(self, callee: Closure, loop: TailRecursion, arguments: Arguments) -> Steps[Scope]:
        """The function's scope at its branch, once that no longer repeats."""
        g, hint = self.graph, self.graph.hint
        signature = TupleStructInfo([param.struct_info for param in callee.function.params])

        def carried(state: Sequence[Value]) -> Arguments:
            values = _nested(iter(state), signature)
            return Arguments.for_signature(values, callee.function)._replace(were_checked=True)

        def up_to_branch(state: Arguments) -> Steps[tuple[Scope, Value]]:
            scope = callee.entered(g, state)
            yield from self._bindings(loop.before, scope)
            condition = self._operand(loop.condition, scope).cast("bool").reshape([])
            return scope, condition if loop.repeats_if else ~condition

        first = tensors_in(tuple(arguments.values))
        dtypes = [value.dtype for value in first]
        _, starts = yield from up_to_branch(arguments)
        with g.branch() as body:
            body.inputs = [replace(g.new_value(dtype), dims=()) for dtype in ("int64", "bool")]
            body.inputs += map(g.new_value, dtypes)
            scope, _ = yield from up_to_branch(carried(body.inputs[2:]))
            yield from self._bindings(loop.step, scope)
            following = self._arguments(loop.arguments, scope)
            _, goes_on = yield from up_to_branch(following)
            results = [goes_on, *tensors_in(tuple(following.values))]
            g.finish(results, [g.fresh_name(hint) for _ in results])
        g.hint = hint
        last = g.node("Loop", [None, starts, *first], dtypes, body=body)
        g.keep_checks_of([body], last)
        scope, _ = yield from up_to_branch(carried(last))
        return scope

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
            is_cast, known = isinstance(binding, nodes.MatchCast), binding.value.struct_info
            if is_cast or has_open_annotation(binding):
                claim = (
                    binding.struct_info if isinstance(binding, nodes.MatchCast) else var.struct_info
                )
                value = self._checked(value, claim, known, f"`{var}`", scope)
            scope[var.vid] = described(value, var.struct_info)

    def _attempt(self, expr: nodes.Expr, place: nodes.Expr, scope: Scope) -> Steps[Any]:
        """The value of an expression, or a stand-in so that later obstacles are found too."""
        self.graph.hint = getattr(place, "name_hint", "result")
        try:
            if isinstance(expr, nodes.If):
                return (yield from self._branches(expr, scope))
            if not isinstance(expr, nodes.Call):
                return self._operand(expr, scope)
            arguments = self._arguments(expr.args, scope)
            if not isinstance(expr.op, Op):
                return (yield self.call(self._callee(expr.op, scope), arguments))
            check_operands(self.graph, expr, arguments.values, scope)
            return _rounded((yield from self._operator(expr, arguments.values, scope)))
        except UnsupportedError as error:
            self.obstacles.add(f"{_subject(expr)}{error.message}", place, expr, error.remedy)
            return self.placeholder(place.struct_info)

    def _operator(self, call: nodes.Call, operands: Sequence[Any], scope: Scope) -> Steps[Any]:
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
                results = results or [g.passed()]  # An arm needs a result, if only to check.
                g.finish(results, [g.fresh_name(hint) for _ in results])
        dtypes, others = ([value.dtype for value in arm.outputs] for arm in arms.values())
        if dtypes != others or len(dtypes) != (len(list(described_leaves(expr.struct_info))) or 1):
            raise UnsupportedError("the arms of a branch give different kinds or dtypes")
        g.hint = hint
        results = g.node("If", [condition], dtypes, **arms)
        g.keep_checks_of(arms.values(), results)
        return _nested(iter(results), expr.struct_info)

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


def _rounded(result: Any) -> Any:
    if type(result) is tuple:
        return tuple(map(_rounded, result))
    return result.graph.rounded(result) if isinstance(result, Value) else result


def _nested(values: Iterator[Value], sinfo: StructInfo) -> Any:
    if isinstance(sinfo, TupleStructInfo):
        return tuple(_nested(values, field) for field in sinfo.fields)
    return next(values)


class TailRecursion(NamedTuple):
    """A function that ends in a branch, one arm of which ends by calling the function again."""

    before: Sequence[Binding]
    condition: Expr
    repeats_if: bool
    step: Sequence[Binding]
    arguments: Sequence[Expr]
    otherwise: SeqExpr


def tail_recursion(function: Function, is_itself: Callable[[Expr], bool]) -> TailRecursion | None:
    before, branch = _split_at_result(function.body)
    if not isinstance(branch, If):
        return None
    arms = {True: branch.true_branch, False: branch.false_branch}
    for taken, arm in arms.items():
        step, call = _split_at_result(arm)
        if isinstance(call, Call) and is_itself(call.op):
            return TailRecursion(before, branch.cond, taken, step, call.args, arms[not taken])
    return None


def _split_at_result(seq: SeqExpr) -> tuple[Sequence[Binding], Any]:
    """The value that a sequence ends with, under whatever names, and the bindings before it."""
    bindings, result = list(bindings_of(seq)), seq.body
    while bindings and isinstance(result, Var) and bindings[-1].var.vid is result.vid:
        result = bindings.pop().value
    return bindings, result
