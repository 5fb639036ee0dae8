"""The pass that adds a function's gradient to its module, and the short way to it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from itertools import count
from typing import Any

from rx.analysis import Aliases, bindings_in, function_in, reachable
from rx.core import (
    BlockBuilder,
    DataflowBlock,
    Expr,
    Function,
    StructInfo,
    TensorStructInfo,
    Tuple,
    TupleStructInfo,
    Var,
    bindings_of,
    builder_over,
    copy_with_new_vars,
    with_public_names,
)
from rx.ir import (
    ArgumentError,
    GlobalVar,
    IRModule,
    KindError,
    UnknownNameError,
    UnsupportedError,
    suggest,
)
from rx.ir.transform import Pass, PassContext, PassInfo, makes_pass
from rx.op import fields, may_be_float, ones, with_field, zeros_of
from rx.rewrite import canonicalize, without_unused
from rx.transform._dataflow import regrouped
from rx.transform._gradient._sweep import Sweep, WithoutTeGradients
from rx.transform._lambda_lift import LambdaLift
from rx.transform._pass import StandardModulePass, find_function
from rx.transform._transposes import WithoutTransposes, with_merged_batches

Wanted = Var | str | int
# From the value and the gradients, what the function returns.
Arrange = Callable[[Expr, list[Var]], Expr]


@makes_pass
def Gradient(
    func_name: str, require_grads: Wanted | Sequence[Wanted] | None = None, target_index: int = 0
) -> Pass:
    """Add `{func_name}_adjoint`, which returns the function's value and a tuple of gradients.

    require_grads: Parameters, or variables outside any branch: as themselves, by name or by a
        parameter's position. All parameters by default.
    target_index: Which result is differentiated, if there is a tuple. It must be one float.
    """

    def add(mod: IRModule, context: PassContext) -> IRModule:
        name, _ = find_function(mod, func_name)
        builder = _Adjoints(mod)
        mod[f"{func_name}_adjoint"] = builder.of(
            name, require_grads, target_index, lambda value, grads: Tuple([value, Tuple(grads)])
        ).with_attr("global_symbol", f"{func_name}_adjoint")
        return builder.with_helpers(mod, f"{func_name}_adjoint")

    return StandardModulePass(add, PassInfo(0, "Gradient"))


def grad(
    function: Function | IRModule | type,
    wrt: Wanted | Sequence[Wanted] = 0,
    *,
    entry: str | None = None,
    with_value: bool = False,
) -> Any:
    """A function with the same parameters, which gives the gradient of the result.

    wrt: A parameter, as itself, by name or by position. A list of them gives a tuple of gradients.
    with_value: Returns `(value, gradient)`.

    For a module, or a function that needs others, the result is a module with that function.
    """
    mod, func = function_in(function, entry)
    name = next((name for name, f in mod.by_name.items() if f is func), None)
    mod, symbol = mod.clone(), func.attrs.get("global_symbol", name or "main")
    mod[name or symbol] = func.without_attr("global_symbol")

    def arrange(value: Expr, grads: list[Var]) -> Expr:
        found = Tuple(grads) if isinstance(wrt, (list, tuple)) else grads[0]
        return Tuple([value, found]) if with_value else found

    builder = _Adjoints(mod)
    found = with_merged_batches(builder.of(name or symbol, wrt, None, arrange), mod)
    own = builder.free_name(f"{symbol}_gradient")
    mod[own] = found.with_attr("global_symbol", symbol if name else "main")
    mod = builder.with_helpers(mod, own)
    used = reachable(mod, [n for n, f in mod.by_name.items() if "global_symbol" in f.attrs])
    if len(used) == 1 and not name:
        return found.with_attr("global_symbol", symbol)
    kept = {n: f for n, f in mod.by_name.items() if n in used}
    return with_public_names(IRModule(kept, mod.attrs, mod.global_infos))


class _Adjoints:
    """Builds gradients in a copy of the module in which no function is local."""

    def __init__(self, mod: IRModule) -> None:
        self._module = LambdaLift()(mod)
        self._backwards: dict[tuple[str, tuple[int, ...]], tuple[GlobalVar, set[int]]] = {}

    def free_name(self, name: str) -> str:
        return next(n for n in (f"{name}{i or ''}" for i in count()) if n not in self._module)

    def with_helpers(self, mod: IRModule, name: str) -> IRModule:
        """The module with the functions that a new one of its own has come to need."""
        self._module[name] = mod[name]
        for needed in reachable(self._module, [name]):
            if needed not in mod:
                mod[needed] = self._module[needed]
        return mod

    def of(self, name: str, wanted: Any, target_index: int | None, arrange: Arrange) -> Function:
        self._require_no_writes(name)
        func = self._module[name]
        variables = wanted_variables(func, wanted)
        blocks = [block for block in func.body.blocks if block.bindings]
        is_dataflow = len(blocks) == 1 and isinstance(blocks[0], DataflowBlock)

        def body(bb: BlockBuilder, sweep: Sweep) -> Expr:
            with bb.dataflow() if is_dataflow else nullcontext():
                value = sweep.forward(func.body, is_repeat=False, wanted=variables)
                target, copies = _target(value, target_index), list(map(sweep.copy_of, variables))
                sweep.reverse(target, ones((), target.struct_info.dtype), copies)  # type: ignore[attr-defined]
                emit = bb.emit_output if is_dataflow else bb.emit
                grads = [emit(sweep.adjoint_of(v), f"{v.name_hint}_adjoint_out") for v in copies]
            return arrange(value, grads)

        attrs = {k: v for k, v in func.attrs.items() if k not in ("global_symbol", "output_names")}
        return self._built(func.params, attrs, func.is_pure, body, is_dataflow)

    def _backward(self, callee: GlobalVar, unread: tuple[int, ...]) -> tuple[GlobalVar, set[int]]:
        """A function that runs `callee` again, and takes its result's gradient to its arguments."""
        name = callee.name_hint
        if (name, unread) not in self._backwards:
            func = self._module[name]
            seed = Var("result_adjoint", _adjoint_info(func.ret_struct_info))
            result = TupleStructInfo([_adjoint_info(param.struct_info) for param in func.params])
            params, own = [*func.params, seed], self.free_name(f"{name}_backward")
            # It may call itself, so it is declared first.
            self._module[own] = Function(params, Tuple([]), result, func.is_pure)
            idle: set[int] = set()
            self._backwards[name, unread] = self._module.get_global_var(own), idle

            def body(bb: BlockBuilder, sweep: Sweep) -> Expr:
                g: Expr = seed
                for at in unread:
                    g = with_field(seed, at, zeros_of, g)
                sweep.reverse(sweep.forward(func.body, is_repeat=True), g, func.params)
                idle.update(at for at, x in enumerate(func.params) if not sweep.reaches(x))
                return bb.match_cast(Tuple(list(map(sweep.adjoint_of, func.params))), result)

            self._module[own] = self._built(params, {}, func.is_pure, body, False)
        return self._backwards[name, unread]

    def _built(
        self,
        params: Sequence[Var],
        attrs: dict[str, Any],
        is_pure: bool,
        body: Callable[[BlockBuilder, Sweep], Expr],
        is_dataflow: bool,
    ) -> Function:
        bb, scratch = builder_over(self._module), self.free_name("unfinished")
        with bb.function(scratch, params, {**attrs, "global_symbol": scratch}, is_pure):
            gvar = bb.emit_func_output(body(bb, Sweep(bb, self._backward, {})))
        func = self._module[gvar].without_attr("global_symbol")
        del self._module[gvar]
        func = WithoutTeGradients(self._module).rewrite(func)
        if not is_dataflow:
            func = with_merged_batches(func, self._module)
            func = canonicalize(regrouped(func, 2), self._module, inline_constants=False)
        func = WithoutTransposes(self._module).rewrite(func)
        return copy_with_new_vars(without_unused(func, Aliases({**self._module.by_name, "": func})))

    def _require_no_writes(self, name: str) -> None:
        aliases = Aliases(self._module.by_name)
        functions = (self._module[each] for each in reachable(self._module, [name]))
        for func in (f for f in functions if isinstance(f, Function) and aliases.overwritten):
            for binding in bindings_in(func):
                if aliases.written_by(binding.value):
                    raise UnsupportedError(
                        f"cannot differentiate `{binding.var}`: its call may write in place",
                        "make the call pure, with a result of its own",
                        binding.value.span or binding.span,
                    )


def _adjoint_info(sinfo: StructInfo) -> StructInfo:
    if isinstance(sinfo, TupleStructInfo):
        return TupleStructInfo(list(map(_adjoint_info, sinfo.fields)))
    return sinfo if isinstance(sinfo, TensorStructInfo) else TupleStructInfo([])


def wanted_variables(func: Function, wanted: Any) -> list[Var]:
    if wanted is None:
        for param in func.params:
            if not _is_made_of_tensors(param.struct_info):
                remedy = "name the parameters that you want in `require_grads`"
                raise KindError(f"`{param}` is {param.struct_info}, and has no gradient", remedy)
        return list(func.params)
    known = [*func.params, *(binding.var for binding in bindings_of(func.body))]
    found: dict[Any, Var] = {}
    for key in wanted if isinstance(wanted, (list, tuple)) else [wanted]:
        var = _variable(func, known, key)
        if var.vid in found:
            raise ArgumentError(f"the gradient of `{var}` is asked for twice")
        if not may_be_float(_adjoint_info(var.struct_info)):
            raise KindError(f"`{var}` is {var.struct_info}, and has no gradient")
        found[var.vid] = var
    return list(found.values())


def _variable(func: Function, known: list[Var], key: Wanted) -> Var:
    if isinstance(key, int):
        matches = [
            param for at, param in enumerate(func.params) if key in (at, at - len(func.params))
        ]
    elif isinstance(key, str):
        matches = [v for v in func.params if v.name_hint == key]
        matches = matches or [var for var in known if var.name_hint == key]
    else:
        matches = [var for var in known if var.vid is getattr(key, "vid", None)]
    if len(matches) != 1:
        names = [var.name_hint for var in known]
        problem = f"has {len(matches) or 'no'} variable{'s' * bool(matches)} `{key}`"
        is_stranger = isinstance(key, Var) and key.name_hint in names
        remedy = "that one is another function's; give its name" if is_stranger else ""
        raise UnknownNameError(f"the function {problem}", remedy or suggest(str(key), names))
    return matches[0]


def _is_made_of_tensors(sinfo: StructInfo) -> bool:
    if isinstance(sinfo, TupleStructInfo):
        return all(map(_is_made_of_tensors, sinfo.fields))
    return isinstance(sinfo, TensorStructInfo)


def _target(value: Expr, index: int | None) -> Expr:
    """`index` is None where the result must be alone, though it may be in a tuple of one."""
    is_tuple = isinstance(value.struct_info, TupleStructInfo)
    results = fields(value) if is_tuple else [value]
    if not (len(results) == 1 if index is None else 0 <= index < len(results)):
        asked = "which is meant is unclear" if index is None else f"{index} is none of them"
        remedy = "give `rx.transform.Gradient` the right `target_index`"
        raise ArgumentError(f"the function has {len(results)} results, and {asked}", remedy)
    sinfo: Any = results[index or 0].struct_info
    if not (isinstance(sinfo, TensorStructInfo) and sinfo.ndim == 0 and sinfo.dtype.is_float):
        remedy = "reduce it to one number, as `R.sum` does"
        raise KindError(f"what is differentiated must be a float of rank 0, not {sinfo}", remedy)
    return results[index or 0]
