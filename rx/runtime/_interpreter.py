"""Running graph-level functions on NumPy."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from rx.arith._evaluate import evaluate
from rx.core._expr import (
    Binding,
    Call,
    Constant,
    DataTypeImm,
    Expr,
    ExternFunc,
    Function,
    MatchCast,
    PrimValue,
    ShapeExpr,
    StringImm,
    Tuple,
    TupleGetItem,
    Var,
)
from rx.core._struct_info import is_void
from rx.ir._errors import ArgumentError, Error, KindError, RunError, count
from rx.ir._expr import BaseFunc, GlobalVar
from rx.ir._module import IRModule
from rx.ir._registry import get_global_func
from rx.ir._tensor import Array
from rx.ir._walk import Steps, trampoline
from rx.runtime._builtins import BUILTINS
from rx.runtime._check import Checker, checked
from rx.runtime._plan import Plan, Step, plan_function
from rx.runtime._values import CallbackArray, ShapeTuple, from_host, map_arrays

__all__ = ["run"]

_DEEPEST_CALL = 100_000
Scope = dict[Any, Any]  # The value for each variable's `Id` and each symbolic variable.


# To mypy, a class under `@I.ir_module` is still a class.
def run(
    function_or_module: BaseFunc | IRModule | type, *args: Any, entry: str | None = None
) -> Any:
    """Run a function, or a module's `main` or `entry`, on NumPy arrays.

    Tensors come back as arrays, tuples as tuples, and shapes as tuples of ints.
    """
    __tracebackhide__ = True
    module, function = entry_point(function_or_module, entry)
    return Interpreter(module).call(function, args)


def entry_point(function_or_module: object, entry: str | None) -> tuple[IRModule, Any]:
    """The module to run in, and the function to start from."""
    if isinstance(function_or_module, IRModule):
        module, function = function_or_module, function_or_module[entry or "main"]
    elif isinstance(function_or_module, BaseFunc) and entry is None:
        function = function_or_module
        module = IRModule({function.attrs.get("global_symbol", "main"): function})
    else:
        kind = type(function_or_module).__name__
        raise KindError(f"`run` takes a function, or a module and an `entry`, not a {kind}")
    return module, function


def _reference_executor(kernel: Any, args: Sequence[Any]) -> Any:
    from rx.runtime._kernel import run_kernel

    return run_kernel(kernel, args)


class Closure:
    """A graph-level function as a value, with the variables that it can see."""

    def __init__(self, interpreter: Interpreter, function: Function, scope: Scope) -> None:
        self.interpreter, self.function, self.scope = interpreter, function, scope

    def __call__(self, *args: Any) -> Any:
        return trampoline(self.interpreter._invoke(self, from_host(args), 0))


class Interpreter:
    """Runs the functions of one module.

    run_kernel: Runs a `PrimFunc` on a list of arguments.
    wrap_array: Gives the form in which a registered function receives an array.
    observe: Is told each binding and its value.
    """

    def __init__(
        self,
        module: IRModule,
        run_kernel: Callable[[Any, Sequence[Any]], Any] = _reference_executor,
        wrap_array: Callable[[Array], Any] = lambda array: array.view(CallbackArray),
        observe: Callable[[Binding, Any], None] | None = None,
    ) -> None:
        self.module = module
        self.run_kernel = run_kernel
        self.wrap_array = wrap_array
        self.observe = observe

    def call(self, function: BaseFunc, args: Sequence[Any]) -> Any:
        """Run a function on the user's values, and return values that the user may keep."""
        with np.errstate(all="ignore"):
            result = self._function_value(function, {})(*from_host(tuple(args)))
        # Constants and broadcast views are read-only.
        return map_arrays(result, lambda array: array if array.flags.writeable else array.copy())

    def _function_value(self, function: BaseFunc, scope: Scope) -> Callable[..., Any]:
        if isinstance(function, Function):
            return Closure(self, function, scope)
        if not isinstance(function, ExternFunc):
            return lambda *args: self.run_kernel(function, args)
        name = function.global_symbol
        in_module = self.module.by_name.get(name)
        if in_module is not None and not isinstance(in_module, ExternFunc):
            return self._function_value(in_module, {})
        if name in BUILTINS and get_global_func(name, allow_missing=True) is None:
            return BUILTINS[name]
        return partial(self._call_registered, name)

    def _call_registered(self, name: str, *args: Any) -> Any:
        return from_host(get_global_func(name)(*map_arrays(args, self.wrap_array)))

    def _invoke(self, closure: Closure, args: Sequence[Any], depth: int) -> Steps[Any]:
        function, scope = closure.function, dict(closure.scope)
        name = function.attrs.get("global_symbol", "the function")
        if len(args) != len(function.params):
            names = ", ".join(param.name_hint for param in function.params[:8])
            raise ArgumentError(
                f"`{name}` takes {count(len(function.params), 'argument')} ({names}), "
                f"but is given {len(args)}"
            )
        if depth > _DEEPEST_CALL:
            raise RunError(f"calls of `{name}` are nested more than {_DEEPEST_CALL} deep")
        checker = Checker(scope)
        try:
            for param, arg in zip(function.params, args, strict=True):
                scope[param.vid] = checker.accept(param.struct_info, arg, f"`{param.name_hint}`")
        except Error as error:
            raise error.at(param.span or function.span) from error.__cause__
        try:
            checker.finish()
            result = yield self._sequence(plan_function(function, self.module), scope, depth)
            if function.ret_struct_info is function.body.struct_info_:
                return result
            return checked(function.ret_struct_info, result, "the returned value", scope)
        except Error as error:
            raise error.at(function.span) from error.__cause__

    def _sequence(self, plan: Plan, scope: Scope, depth: int) -> Steps[Any]:
        for step in plan.steps:
            var, expr = step.binding.var, step.binding.value
            try:
                if step.operator is not None:
                    value = step.operator(self._value, scope)
                elif isinstance(expr, Function):
                    value = Closure(self, expr, dict(scope))
                    value.scope[var.vid] = value  # It may call itself.
                elif step.arms is None and not isinstance(expr, Call):
                    value = self._value(expr, scope)
                else:
                    value = yield from self._transfer(step, scope, depth)
                if step.claim is not None:
                    cast = " in match_cast" if isinstance(step.binding, MatchCast) else ""
                    value = checked(step.claim, value, f"`{var.name_hint}`{cast}", scope)
            except Error as error:
                span = expr.span if isinstance(expr, Call) else None
                raise error.at(span or step.binding.span) from error.__cause__
            scope[var.vid] = value
            if self.observe is not None:
                self.observe(step.binding, value)
            for vid in step.last_uses:
                scope.pop(vid, None)
        return self._value(plan.result, scope)

    def _transfer(self, step: Step, scope: Scope, depth: int) -> Steps[Any]:
        """Run a branch or a call."""
        expr: Any = step.binding.value
        if step.arms is not None:
            condition = np.asarray(self._value(expr.cond, scope))
            if condition.size != 1:
                raise RunError(f"a condition must be one boolean, not of shape {condition.shape}")
            count_before = len(scope)
            value = yield self._sequence(step.arms[not condition.item()], scope, depth)
            while len(scope) > count_before:  # What the arm defined ends with it.
                scope.popitem()
            return value
        callee, args = self._value(expr.op, scope), [self._value(a, scope) for a in expr.args]
        if isinstance(callee, Closure):
            return (yield self._invoke(callee, args, depth + 1))
        result = callee(*args)
        return () if result is None and is_void(expr.struct_info_) else result

    def _value(self, expr: Expr, scope: Scope) -> Any:
        if isinstance(expr, Var):
            if expr.vid not in scope:
                raise RunError(f"`{expr.name_hint}` is used before it is defined")
            return scope[expr.vid]
        if isinstance(expr, ShapeExpr):
            return ShapeTuple([evaluate(value, scope) for value in expr.values])
        if isinstance(expr, Constant):
            view = np.asarray(expr.data).view()
            view.flags.writeable = False
            return view
        if isinstance(expr, Tuple):
            return tuple([self._value(field, scope) for field in expr.fields])
        if isinstance(expr, TupleGetItem):
            return self._value(expr.tuple_value, scope)[expr.index]
        if isinstance(expr, PrimValue):
            return evaluate(expr.value, scope)
        if isinstance(expr, (StringImm, DataTypeImm)):
            return expr.value
        if isinstance(expr, GlobalVar):
            return self._function_value(self.module[expr], {})
        if isinstance(expr, BaseFunc):
            return self._function_value(expr, dict(scope))
        raise RunError("the function is not in normal form", "apply `rx.transform.Normalize`")
