"""The passes that change what functions take and give, and their calls to match."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from math import nan
from typing import Any, NamedTuple, TypeAlias

from rx.analysis import (
    Aliases,
    bindings_in,
    described_leaves,
    detect_recursion,
    input_count,
    inputs_and_weights,
    mentioned_symbolic_vars,
    needs,
    only_called_directly,
    operand_checks,
    output_names,
    referenced_names,
    shape_vars_in,
    uses,
)
from rx.arith import variables_in
from rx.arith.nodes import PrimExpr
from rx.arith.nodes import Var as ScalarVar
from rx.core import (
    BindingBlock,
    BlockBuilder,
    Call,
    Expr,
    Function,
    MatchCast,
    PrimStructInfo,
    PrimValue,
    Rewriter,
    SeqExpr,
    StructInfo,
    Tuple,
    TupleGetItem,
    TupleStructInfo,
    Var,
    VarBinding,
    bounds_of,
    builder_over,
    convert_to_expr,
    definable_variables,
    sizes_given_by,
)
from rx.ir import ArgumentError, GlobalVar, IRModule
from rx.ir.transform import Pass, PassContext, PassInfo, makes_pass
from rx.rewrite import canonicalize, without_unused
from rx.transform._clean_up import eliminate_dead_code
from rx.transform._pass import StandardModulePass, graph_functions

Adapter: TypeAlias = Callable[[Sequence[Expr]], Sequence[Expr]]  # Old arguments to new ones.


def _update_callers(mod: IRModule, adapters: Mapping[str, Adapter]) -> list[str]:
    """Rewrite the calls of functions that `mod` has in their new form. Name the callers."""
    callers = [n for n, f in graph_functions(mod) if adapters.keys() & referenced_names(f)]
    mod.update({name: _CallUpdater(mod, adapters).rewrite(mod[name]) for name in callers})
    return callers


class _CallUpdater(Rewriter):
    def __init__(self, mod: IRModule, adapters: Mapping[str, Adapter]) -> None:
        super().__init__(mod)
        self._adapters = adapters

    def visit_call_(self, op: Call) -> Any:
        if not (isinstance(op.op, GlobalVar) and op.op.name_hint in self._adapters):
            return super().visit_call_(op)
        args = self._adapters[op.op.name_hint]([self.visit_expr(arg) for arg in op.args])
        callee = self.builder_.get().get_global_var(op.op.name_hint)
        return Call(callee, args, op.attrs, op.sinfo_args, op.span)

    def visit_global_var_(self, op: GlobalVar) -> GlobalVar:
        if op.name_hint in self._adapters:
            raise ArgumentError(
                f"cannot change the parameters of `{op.name_hint}`, which is used as a value",
                "call it directly, or pass a function that calls it",
            )
        return op


@makes_pass
def BundleModelParams(param_tuple_name: str | None = None) -> Pass:
    """In each function with "num_input", replace the parameters after the inputs by one tuple."""

    def bundle(mod: IRModule, context: PassContext) -> IRModule:
        models = {name: func for name, func in graph_functions(mod) if "num_input" in func.attrs}
        for name, func in models.items():
            mod[name] = bundle_params(func, param_tuple_name or "model_params")
        _update_callers(
            mod, {name: partial(_bundled, input_count(f)) for name, f in models.items()}
        )
        return mod

    return StandardModulePass(bundle, PassInfo(1, "BundleModelParams"))


def _bundled(count: int, args: Sequence[Expr]) -> list[Expr]:
    return [*args[:count], Tuple(args[count:])]


def bundle_params(func: Function, name: str) -> Function:
    inputs, weights = inputs_and_weights(func)
    bundle = Var(name, TupleStructInfo(weight.struct_info for weight in weights))
    return _Bundler(bundle, weights).rewrite(func._replace(params=(*inputs, bundle)))


class _Bundler(Rewriter):
    def __init__(self, bundle: Var, weights: tuple[Var, ...]) -> None:
        super().__init__()
        self._bundle = bundle
        self._positions = {weight.vid: index for index, weight in enumerate(weights)}

    def visit_var_(self, op: Var) -> Any:
        if op.vid not in self._positions:
            return super().visit_var_(op)
        return self.builder_.emit(TupleGetItem(self._bundle, self._positions[op.vid]), op.name_hint)


@makes_pass
def ExpandTupleArguments() -> Pass:
    """Replace each tuple parameter of a private function by its fields, and theirs in turn."""

    def expand(mod: IRModule, context: PassContext) -> IRModule:
        adapters = {}
        for name, calls in only_called_directly(mod).items():
            infos = [param.struct_info for param in mod[name].params]
            pairs = (pair for call in calls for pair in zip(call.args, infos, strict=True))
            has_tuple = any(isinstance(sinfo, TupleStructInfo) for sinfo in infos)
            if has_tuple and all(_has_fields(arg.struct_info, sinfo) for arg, sinfo in pairs):
                mod[name], adapters[name] = _expanded(mod[name]), partial(_leaves, infos)
        changed = {*adapters, *_update_callers(mod, adapters)}
        mod.update({name: canonicalize(mod[name]) for name in changed})
        aliases = Aliases(mod.by_name)
        mod.update({name: without_unused(mod[name], aliases) for name in changed})
        return mod

    return StandardModulePass(expand, PassInfo(0, "ExpandTupleArguments"))


def _has_fields(given: StructInfo, wanted: StructInfo) -> bool:
    """False for an `R.Object` that only the call shows to be a tuple."""
    if not isinstance(wanted, TupleStructInfo):
        return True
    return isinstance(given, TupleStructInfo) and all(map(_has_fields, given.fields, wanted.fields))


def _leaves(infos: Sequence[StructInfo], values: Sequence[Expr]) -> list[Expr]:
    leaves: list[Expr] = []
    for sinfo, value in zip(infos, values, strict=True):
        if isinstance(sinfo, TupleStructInfo):
            items = [TupleGetItem(value, index) for index in range(len(sinfo.fields))]
            leaves += _leaves(sinfo.fields, value.fields if isinstance(value, Tuple) else items)
        else:
            leaves.append(value)
    return leaves


def _expanded(func: Function) -> Function:
    def of_new_variables(name: str, sinfo: StructInfo) -> Expr:
        if not isinstance(sinfo, TupleStructInfo):
            return Var(name, sinfo)
        return Tuple([of_new_variables(f"{name}_{i}", f) for i, f in enumerate(sinfo.fields)])

    def params_for(old: Sequence[Var]) -> Iterator[Var]:
        for param in old:
            yield from _leaves([param.struct_info], [tuples.get(param, param)])  # type: ignore[misc]

    packed = (param for param in func.params if isinstance(param.struct_info, TupleStructInfo))
    tuples = {param: of_new_variables(param.name_hint, param.struct_info) for param in packed}
    packing = BindingBlock([VarBinding(param, value) for param, value in tuples.items()])
    body = SeqExpr([packing, *func.body.blocks], func.body.body)
    if "num_input" in func.attrs:
        func = func.with_attr("num_input", len([*params_for(func.params[: input_count(func)])]))
    func = func._replace(params=tuple(params_for(func.params)), body=body)
    return BlockBuilder().normalize(func)  # type: ignore[no-any-return]


class _Signature(NamedTuple):
    original: Function
    kept: list[int]  # The positions of the parameters that stay.
    sizes: list[ScalarVar]  # What only the others defined. Each becomes a parameter.

    def sizes_in(self, args: Sequence[Expr]) -> dict[ScalarVar, PrimExpr]:
        params = self.original.params
        return sizes_given_by([p.struct_info for p in params], args, [p.name_hint for p in params])

    def arguments(self, args: Sequence[Expr]) -> list[Expr]:
        values = self.sizes_in(args)
        return [*(args[index] for index in self.kept), *(PrimValue(values[s]) for s in self.sizes)]

    def function(self) -> Function:
        func = self.original
        kept = [func.params[index] for index in self.kept]
        sizes = [Var(f"param_{size.name}", PrimStructInfo(value=size)) for size in self.sizes]
        if "num_input" in func.attrs:
            func = func.with_attr("num_input", sum(at < input_count(func) for at in self.kept))
        return func._replace(params=(*kept, *sizes))


@makes_pass
def RemoveUnusedParameters() -> Pass:
    """Remove unused parameters of private functions, and the arguments for them.

    A symbolic variable that only such a parameter defined is passed as a scalar.
    """

    def remove(mod: IRModule, context: PassContext) -> IRModule:
        changed = {}
        for name, calls in only_called_directly(mod).items():
            signature = _reduced(mod[name])
            can_pass = all(signature.sizes_in(c.args).keys() >= set(signature.sizes) for c in calls)
            is_shorter = can_pass and len(signature.kept) < len(mod[name].params)
            if is_shorter and not any(operand_checks(call, mod.by_name) for call in calls):
                changed[name] = signature
        mod.update({name: signature.function() for name, signature in changed.items()})
        _update_callers(mod, {name: signature.arguments for name, signature in changed.items()})
        return mod

    return StandardModulePass(remove, PassInfo(0, "RemoveUnusedParameters"))


def _reduced(func: Function) -> _Signature:
    used = {var.vid for binding in bindings_in(func) for var in needs(binding)}
    used.update(var.vid for var in (*uses(func.body.body), *shape_vars_in(func.ret_struct_info)))
    used.update(v.vid for p in func.params if p.vid in used for v in shape_vars_in(p.struct_info))
    kept = [index for index, param in enumerate(func.params) if param.vid in used]
    params = tuple(func.params[index] for index in kept)
    lost = set(definable_variables(param.struct_info for param in func.params))
    lost -= set(definable_variables(param.struct_info for param in params))
    mentioned = [*mentioned_symbolic_vars(func._replace(params=params))]
    mentioned += (size for bound in bounds_of(func) for size in variables_in(bound.size))
    # The last to be mentioned comes first, as in TVM.
    return _Signature(
        func, kept, [size for size in reversed(dict.fromkeys(mentioned)) if size in lost]
    )


@makes_pass
def RemoveUnusedOutputs() -> Pass:
    """Make private functions return only the tuple fields that are used, and clean up."""

    def remove(mod: IRModule, context: PassContext) -> IRModule:
        used = _partly_used(mod)
        mod.update({name: _returning(mod, mod[name], fields) for name, fields in used.items()})
        for name, func in graph_functions(mod):
            mod[name] = canonicalize(_OutputUpdater(mod, used).rewrite(func), mod)
        return eliminate_dead_code(mod, [])

    return StandardModulePass(remove, PassInfo(0, "RemoveUnusedOutputs"))


def _partly_used(mod: IRModule) -> dict[str, list[int]]:
    """The fields that are read, for each function of whose result some are not."""
    recursive = {var.name_hint for group in detect_recursion(mod) for var in group}
    fields: dict[str, set[int]] = {
        name: _checked_fields(mod[name])
        for name, calls in only_called_directly(mod).items()
        if calls
        and name not in recursive
        and isinstance(mod[name].ret_struct_info, TupleStructInfo)
    }
    used_whole = set()
    for _, func in graph_functions(mod) if fields else ():
        callees = {}
        other_uses = Counter(var.vid for var in uses(func))
        for binding in bindings_in(func):
            value = binding.value
            if isinstance(value, Call) and isinstance(value.op, GlobalVar):
                callees[binding.var.vid] = value.op.name_hint
                other_uses[binding.var.vid] += isinstance(binding, MatchCast)
            elif isinstance(value, TupleGetItem) and isinstance(value.tuple_value, Var):
                other_uses[value.tuple_value.vid] -= 1
                fields.get(callees.get(value.tuple_value.vid, ""), set()).add(value.index)
        used_whole |= {name for vid, name in callees.items() if other_uses[vid]}
    return {
        name: sorted(read)
        for name, read in fields.items()
        if name not in used_whole and len(read) < len(mod[name].ret_struct_info.fields)
    }


def _checked_fields(func: Any) -> set[int]:
    """The results whose annotation says more than is proved, and so is a check."""
    proved = getattr(func.body.struct_info, "fields", None)
    declared = enumerate(func.ret_struct_info.fields)
    return {at for at, sinfo in declared if not (proved and sinfo.is_base_of(proved[at]))}


def _returning(mod: IRModule, func: Function, fields: list[int]) -> Function:
    whole = func.body.body
    items = [whole[i] if isinstance(whole, Tuple) else TupleGetItem(whole, i) for i in fields]
    infos = [func.ret_struct_info.fields[index] for index in fields]  # type: ignore[attr-defined]
    result, sinfo = (
        (items[0], infos[0]) if len(items) == 1 else (Tuple(items), TupleStructInfo(infos))
    )
    body = SeqExpr(func.body.blocks, result)
    reduced = Function(func.params, body, sinfo, func.is_pure, func.attrs, func.span)
    if names := output_names(func):
        every = enumerate(func.ret_struct_info.fields)  # type: ignore[attr-defined]
        owners = (index for index, field in every for _ in described_leaves(field))
        kept = [name for name, index in zip(names, owners, strict=True) if index in fields]
        reduced = reduced.with_attr("output_names", kept)
    return builder_over(mod).normalize(reduced)  # type: ignore[no-any-return]


class _OutputUpdater(_CallUpdater):
    def __init__(self, mod: IRModule, used: Mapping[str, list[int]]) -> None:
        super().__init__(mod, dict.fromkeys(used, list))
        self._used = used

    def visit_call_(self, op: Call) -> Any:
        call = super().visit_call_(op)
        if not (isinstance(op.op, GlobalVar) and op.op.name_hint in self._used):
            return call
        used, result = self._used[op.op.name_hint], self.builder_.emit(call)
        # The old tuple is put together again, with a filler that nothing reads for each gap.
        fields: list[Expr] = [convert_to_expr(nan)] * len(op.struct_info.fields)  # type: ignore[attr-defined]
        for position, index in enumerate(used):
            fields[index] = result if len(used) == 1 else TupleGetItem(result, position)
        return Tuple(fields)
