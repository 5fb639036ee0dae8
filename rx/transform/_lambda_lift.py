"""Moving local functions out to the module."""

from __future__ import annotations

from collections import Counter
from itertools import count
from typing import Any

from rx.analysis import bindings_in, call_groups, free_vars, mentioned_symbolic_vars, shape_vars_in
from rx.core import (
    Binding,
    Call,
    Expr,
    FuncStructInfo,
    Function,
    Id,
    ObjectStructInfo,
    Rewriter,
    ShapeExpr,
    Tuple,
    Var,
    copy_with_new_vars,
    definable_variables,
    is_impure_call,
    keep_if_same,
)
from rx.ir import ArgumentError, GlobalVar, IRModule, Op
from rx.ir.transform import Pass, PassContext, PassInfo, makes_pass
from rx.op import invoke_closure, invoke_pure_closure, make_closure
from rx.transform._pass import StandardModulePass, graph_functions


@makes_pass
def LambdaLift() -> Pass:
    """Make each local function a private one of the module, and a closure if it captures."""

    def lift(mod: IRModule, context: PassContext) -> IRModule:
        names = _lifted_names(mod)
        if not names:
            return mod
        # Callees come first, as one that now returns a closure changes what its callers see.
        for name in [name for group in call_groups(mod) for name in group]:
            func = _Lifter(mod, names.get(name, {})).rewrite(mod[name])
            if func is not mod[name]:
                mod[name] = func
        return mod

    return StandardModulePass(lift, PassInfo(1, "LambdaLift"))


def _lifted_names(mod: IRModule) -> dict[str, dict[Id, str]]:
    """For each function, the name that each of its local functions gets: `outer_inner` if free."""
    local = [
        (outer, binding.var, binding.value.attrs.get("global_symbol"))
        for outer, func in graph_functions(mod)
        for binding in bindings_in(func)
        if isinstance(binding.value, Function)
    ]
    wanted = Counter(symbol or f"{outer}_{var.name_hint}" for outer, var, symbol in local)
    taken = set(mod.by_name)
    names: dict[str, dict[Id, str]] = {}
    for outer, var, symbol in local:
        name = symbol or f"{outer}_{var.name_hint}"
        if name in taken or wanted[name] > 1:
            if symbol:
                raise ArgumentError(f"two functions have the name {symbol!r}", "make one private")
            numbered = (f"{name}_{number}" for number in count())
            name = next(n for n in numbered if n not in taken and n not in wanted)
        taken.add(name)
        names.setdefault(outer, {})[var.vid] = name
    return names


class _Lifter(Rewriter):
    def __init__(self, mod: IRModule, names: dict[Id, str]) -> None:
        super().__init__(mod)
        self._names = names
        # Inside a local function, its own variable stands for the lifted one and its captures.
        self._lifting: dict[Id, tuple[GlobalVar, list[Expr]]] = {}

    def visit_global_var_(self, op: GlobalVar) -> GlobalVar:
        module = self.builder_.get()
        is_stale = op in module and module[op].struct_info != op.struct_info_
        return module.get_global_var(op.name_hint) if is_stale else op

    def visit_binding(self, binding: Binding) -> None:
        if not isinstance(binding.value, Function):
            super().visit_binding(binding)
            return
        value = self._lift(binding.var, binding.value)
        if isinstance(value, GlobalVar):
            self.set_var_remap(binding.var.vid, value)
        else:
            self.emit(binding, value)

    def visit_function_(self, op: Function) -> Any:
        func = super().visit_function_(op)
        if _is_weaker(func.body, op.body):
            return func._replace(ret_struct_info=func.body.struct_info)
        return func

    def emit(self, binding: Binding, value: Expr) -> Var:
        # A function that became a closure is an object, whatever its variable was annotated.
        if _is_weaker(value, binding.value):
            self.set_var_remap(
                binding.var.vid, self.with_struct_info(binding.var, value.struct_info)
            )
        return super().emit(binding, value)

    def _lift(self, var: Var, func: Function) -> Expr:
        captured = self._captures(var, func)
        name = self._names[var.vid]
        infos = [param.struct_info for param in (*func.params, *captured)]
        signature = FuncStructInfo(infos, func.ret_struct_info, func.is_pure)
        self._lifting[var.vid] = GlobalVar(name, signature), captured
        func = self.rewrite(func)
        del self._lifting[var.vid]

        extra = [c if isinstance(c, Var) else Var("sizes", c.struct_info) for c in captured]
        lifted = copy_with_new_vars(func._replace(params=(*func.params, *extra)))
        self.builder_.update_func(GlobalVar(name), lifted)
        callee = self.builder_.get().get_global_var(name)
        return self.builder_.normalize(make_closure(callee, captured) if captured else callee)  # type: ignore[no-any-return]

    def _captures(self, var: Var, func: Function) -> list[Expr]:
        """What a function needs from outside: variables, and a shape for the symbolic ones."""
        found: dict[object, Var] = {}
        for free in free_vars(func):
            enclosing = self._lifting.get(free.vid)
            for needed in enclosing[1] if enclosing else [self.replacements.get(free.vid, free)]:
                if isinstance(needed, Var) and needed.vid is not var.vid:
                    shapes = shape_vars_in(needed.struct_info)
                    found.update({v.vid: v for v in (*shapes, needed)})
        captured: list[Expr] = list(found.values())
        params = (*func.params, *found.values())
        defined = definable_variables(param.struct_info for param in params)
        is_outer = self.builder_.scope.is_defined
        mentioned = mentioned_symbolic_vars(func._replace(params=params))
        sizes = [size for size in mentioned if is_outer(size) and size not in defined]
        return [*captured, ShapeExpr(sizes)] if sizes else captured

    def visit_var_(self, op: Var) -> Any:
        if op.vid not in self._lifting:
            return super().visit_var_(op)
        callee, captured = self._lifting[op.vid]
        return make_closure(callee, captured) if captured else callee

    def visit_call_(self, op: Call) -> Any:
        if isinstance(op.op, Op):
            return super().visit_call_(op)
        args = [self._argument(arg) for arg in op.args]
        if isinstance(op.op, Var) and op.op.vid in self._lifting:
            lifted, captured = self._lifting[op.op.vid]
            return Call(lifted, [*args, *captured], op.attrs, op.sinfo_args, op.span)
        callee = self.visit_expr(op.op)
        if isinstance(callee.struct_info, ObjectStructInfo):
            invoke = invoke_closure if is_impure_call(op) else invoke_pure_closure
            return invoke(callee, Tuple(args), self.visit_struct_info(op.struct_info))
        if callee is op.op and keep_if_same(op.args, args) is op.args:
            return op
        return Call(callee, args, op.attrs, op.sinfo_args, op.span)

    def _argument(self, arg: Expr) -> Any:
        """A callee still declares a function, so a closure is cast back to one."""
        new = self.visit_expr(arg)
        return self.builder_.match_cast(new, arg.struct_info) if _is_weaker(new, arg) else new


def _is_weaker(new: Expr, old: Expr) -> bool:
    return new is not old and not old.struct_info.is_base_of(new.struct_info)
