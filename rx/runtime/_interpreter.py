"""Running graph-level functions on NumPy."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from rx.analysis import Aliases, bindings_in
from rx.arith import evaluate
from rx.core import (
    Binding,
    Call,
    Constant,
    DataTypeImm,
    Expr,
    ExternFunc,
    Function,
    Id,
    MatchCast,
    PrimValue,
    ShapeExpr,
    StringImm,
    Tuple,
    TupleGetItem,
    Var,
    bounds_of,
    is_void,
)
from rx.ir import (
    ArgumentError,
    BaseFunc,
    Error,
    GlobalVar,
    IRModule,
    RunError,
    Steps,
    Trait,
    WellFormedError,
    count,
    get_global_func,
    namesake,
    trampoline,
)
from rx.runtime._apply import OperatorCall
from rx.runtime._arguments import in_order, invocation
from rx.runtime._check import Checker, checked, is_exactly, violation
from rx.runtime._origin import blamed
from rx.runtime._plan import Plan, Step, normal_form, plan_function
from rx.runtime._values import (
    Builtin,
    ShapeTuple,
    call_registered,
    from_host,
    map_arrays,
    read_only,
)
from rx.tir import PrimFunc

__all__ = ["Interpreter", "run"]

_DEEPEST_CALL = 100_000
Scope = dict[Any, Any]  # The value for each variable's `Id` and each symbolic variable.


# To mypy, a class under `@I.ir_module` is still a class.
def run(
    function_or_module: BaseFunc | IRModule | type, /, *args: Any, entry: Any = None, **named: Any
) -> Any:
    """Run a function, or a module's `main` or `entry`, on NumPy arrays by position or by name.

    Tensors come back as arrays, tuples as tuples, and shapes as tuples of ints.
    """
    __tracebackhide__ = True
    module, function, arguments = invocation(function_or_module, args, entry, named)
    return Interpreter(module).call(function, arguments)


class Closure:
    """A graph-level function as a value, with the variables that it can see."""

    def __init__(self, interpreter: Interpreter, function: Function, scope: Scope) -> None:
        self.interpreter, self.function, self.scope = interpreter, function, scope

    def __call__(self, /, *args: Any, **named: Any) -> Any:
        arguments = from_host(tuple(in_order(self.function, args, named)))
        return trampoline(self.interpreter._invoke(self, arguments, 0))


class Interpreter:
    """Runs the functions of one module. A subclass changes or watches a step by overriding it."""

    def __init__(self, module: IRModule) -> None:
        self.module = module
        self._operators: dict[int, OperatorCall] = {}  # By the call's `id`.
        self._plans: dict[int, Plan] = {}  # Those that have run.
        functions = {name: normal_form(func, module) for name, func in module.by_name.items()}
        aliases = Aliases(functions)
        graphs = (f for f in functions.values() if isinstance(f, Function) and aliases.overwritten)
        self._overwritten: set[Id] = {
            b.var.vid for func in graphs for b in bindings_in(func) if aliases.touched_by(b.var)
        }

    def run(self, /, *args: Any, entry: Any = None, **named: Any) -> Any:
        """Run a function of the module, as `rx.run` does."""
        _, function, arguments = invocation(self.module, args, entry, named)
        return self.call(function, arguments)

    def call_operator(self, call: Call, operands: list[Any], scope: Scope) -> Any:
        """The result of an operator. `scope` has each size, and by `vid` each live variable."""
        if call.op.has_trait(Trait.PASSES_OUTPUTS):
            self._refuse_unwritten_reads(call.args[0], len(operands[1]))
        return (self._operators.get(id(call)) or OperatorCall(call))(operands, scope)

    def call_kernel(self, kernel: PrimFunc, args: Sequence[Any]) -> Any:
        """Run a kernel, which writes its outputs among `args`."""
        from rx.runtime._kernel._plan import run_kernel

        return run_kernel(kernel, args)

    def call_packed(self, name: str, args: Sequence[Any]) -> Any:
        """The result of a registered function."""
        return call_registered(name, args)

    def function_of(self, builtin: Builtin) -> Callable[..., Any]:
        """What to call for a registered function that comes with rx."""
        return builtin.function

    def bind(self, binding: Binding, value: Any) -> Any:
        """What the variable of `binding` is to hold, once its value is computed and checked."""
        return value

    def call(self, function: BaseFunc, args: Sequence[Any]) -> Any:
        """Run a function on the user's values, and return values that the user may keep."""
        with np.errstate(all="ignore"):
            result = self._function_value(function, {})(*from_host(tuple(args)))
        # Constants and broadcast views are read-only.
        return map_arrays(result, lambda array: array if array.flags.writeable else array.copy())

    def _refuse_unwritten_reads(self, callee: Expr, inputs: int) -> None:
        from rx.runtime._kernel._plan import outputs_read_first

        kernel = self.module[callee] if isinstance(callee, GlobalVar) else None
        if isinstance(kernel, PrimFunc) and (
            names := outputs_read_first(self._linked(kernel), inputs)
        ):
            raise WellFormedError(
                f"the kernel `{callee}` reads its output `{names[0]}` before it writes it",
                "give the output a first value, as in `T.init()`, or use `R.call_tir_inplace`",
            )

    def _linked(self, kernel: Any) -> PrimFunc:
        from rx.tir.transform import linked

        return linked(kernel, self.module.by_name)

    def _function_value(self, function: BaseFunc, scope: Scope) -> Callable[..., Any]:
        if isinstance(function, Function):
            return Closure(self, function, scope)
        if not isinstance(function, ExternFunc):
            return lambda *args: self.call_kernel(self._linked(function), args)
        name = function.global_symbol
        in_module = self.module.by_name.get(name)
        if in_module is not None and not isinstance(in_module, ExternFunc):
            return self._function_value(in_module, {})
        if isinstance(registered := get_global_func(name, allow_missing=True), Builtin):
            return self.function_of(registered)
        return lambda *args: self.call_packed(name, args)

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
                sinfo = param.struct_info_
                if not is_exactly(sinfo, arg):
                    arg = checker.accept(param.struct_info, arg, f"`{param.name_hint}`")
                scope[param.vid] = arg
        except Error as error:
            raise error.at(param.span or function.span) from error.__cause__
        try:
            checker.finish()
            for bound in bounds_of(function):
                if not evaluate(bound.condition, scope):
                    raise RunError(violation(bound.condition, scope))
            result = yield self._sequence(plan_function(function, self.module), scope, depth)
            if function.ret_struct_info is function.body.struct_info_:
                return result
            return checked(function.ret_struct_info, result, "the returned value", scope)
        except Error as error:
            raise error.at(function.span) from error.__cause__

    def _sequence(self, plan: Plan, scope: Scope, depth: int) -> Steps[Any]:
        if id(plan) not in self._plans:
            self._plans[id(plan)] = plan
            self._operators.update(plan.operators)
        for step in self._steps(plan, scope):
            var, expr = step.binding.var, step.binding.value
            try:
                if step.operator is not None:
                    operands = step.operator.operands(self._value, scope)
                    value = self.call_operator(step.operator.call, operands, scope)
                    value = step.operator.own(value, operands, var.vid in self._overwritten)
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
                raise self._at_step(error, step) from error.__cause__
            scope[var.vid] = self.bind(step.binding, value)
            for vid in step.last_uses:
                scope.pop(vid, None)
        return self._value(plan.sequence.body, scope)

    def _steps(self, plan: Plan, scope: Scope) -> Iterable[Step]:
        """The steps to take. A subclass may take some itself, and leave them out."""
        return plan.steps

    @staticmethod
    def _at_step(error: Error, step: Step) -> Error:
        expr = step.binding.value
        return blamed(error, expr.span if isinstance(expr, Call) else None).at(step.binding.span)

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
                note = namesake(expr.name_hint, scope)
                raise RunError(f"`{expr.name_hint}` is used before it is defined{note}")
            return scope[expr.vid]
        if isinstance(expr, ShapeExpr):
            return ShapeTuple([evaluate(value, scope) for value in expr.values])
        if isinstance(expr, Constant):
            return read_only(np.asarray(expr.data))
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
