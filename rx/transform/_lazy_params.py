"""The passes that make a function fetch its weights and hand over its results one by one."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from rx import op
from rx.analysis import (
    FORCE_PURE,
    Aliases,
    input_count,
    mentioned_symbolic_vars,
    needs,
    shape_vars_in,
    uses,
)
from rx.arith import variables_in
from rx.arith.nodes import PrimExpr
from rx.arith.nodes import Var as ScalarVar
from rx.core import (
    OBJECT,
    VOID,
    Binding,
    BindingBlock,
    BlockBuilder,
    Call,
    DataflowBlock,
    DataflowVar,
    Expr,
    ExternFunc,
    FuncStructInfo,
    Function,
    MatchCast,
    PrimStructInfo,
    PrimValue,
    Rewriter,
    SeqExpr,
    StringImm,
    TensorStructInfo,
    Tuple,
    TupleGetItem,
    TupleStructInfo,
    Var,
    VarBinding,
    bindings_of,
    bounds_of,
    definable_variables,
    map_struct_info,
    replace_variables,
    with_bounds,
)
from rx.ir import ArgumentError, IRModule, UnsupportedError
from rx.ir.transform import Pass, PassContext, PassInfo, makes_pass
from rx.transform._dataflow import without_dataflow
from rx.transform._pass import StandardModulePass, graph_functions, require_no_callers


@makes_pass
def LazyGetInput() -> Pass:
    """Replace the weights of each public function by a callback `fget_param(index, name)`.

    The weights are the parameters after the first "num_input", or all without that attribute.
    """

    def run(mod: IRModule, context: PassContext) -> IRModule:
        public = _uncalled(mod, _is_public)
        mod.update({name: _with_lazy_inputs(func) for name, func in public})
        return mod

    return StandardModulePass(run, PassInfo(0, "LazyGetInput"))


def _is_public(name: str, func: Function) -> bool:
    return "global_symbol" in func.attrs


def _inputs_before_weights(func: Function) -> int:
    return input_count(func) if "num_input" in func.attrs else 0


def _with_lazy_inputs(func: Function) -> Function:
    count = _inputs_before_weights(func)
    getter = Var("fget_param", FuncStructInfo([PrimStructInfo("int64"), OBJECT], OBJECT))
    sources = {
        weight: Call(getter, [PrimValue(index), StringImm(weight.name_hint)])
        for index, weight in enumerate(func.params[count:])
    }
    return _fetching(func, [*func.params[:count], getter], sources).with_attr(
        "num_input", count + 1
    )


@makes_pass
def LazySetOutput() -> Pass:
    """Have each public function give its results to a callback `fset_output(index, value)`.

    The callback is a new parameter after the inputs. The index is 0 if there is no tuple.
    """

    def run(mod: IRModule, context: PassContext) -> IRModule:
        aliases = Aliases(mod.by_name)
        for name, func in _uncalled(mod, _is_public):
            mod[name] = _with_lazy_outputs(without_dataflow(func), aliases)
        return mod

    return StandardModulePass(run, PassInfo(0, "LazySetOutput"))


def _with_lazy_outputs(func: Function, aliases: Aliases) -> Function:
    setter = Var("fset_output", FuncStructInfo([PrimStructInfo("int64"), OBJECT], VOID, False))
    results, count = _Results.of(func, aliases), input_count(func)

    def handed(index: int, value: Expr) -> Binding:
        return VarBinding(Var("_", VOID), Call(setter, [PrimValue(index), value]))

    def handing(var: Var) -> list[Binding]:
        return [handed(index, var) for index in results.final.get(var, ())]

    bindings = [binding for param in func.params for binding in handing(param)]
    for binding in bindings_of(func.body):
        if binding is not results.packing:
            bindings += [binding, *handing(binding.var)]
    bindings += (handed(index, value) for index, value in results.others)
    lazy = _without_result(func, [*func.params[:count], setter, *func.params[count:]], bindings)
    return lazy.with_attr("num_input", count + 1) if "num_input" in func.attrs else lazy


@makes_pass
def LazyTransformParams(
    fget_item: str = "get_item",
    fset_item: str | None = "set_item",
    extra_get_item_params: Sequence[Var] | None = None,
    extra_set_item_params: Sequence[Var] | None = None,
) -> Pass:
    """Make each function whose name ends in "transform_params" hold few weights at a time.

    It loads a weight by `fget_item(*extra_get_item_params, index)`, and stores a result by
    `fset_item(*extra_set_item_params, index, value)`, or returns them all if that is None.
    The extra variables become parameters.
    """
    if fget_item is None or (fset_item is None and extra_set_item_params):
        missing = "fget_item" if fget_item is None else "fset_item"
        raise ArgumentError(f"`{missing}` is None", "give the name of a registered function")

    def run(mod: IRModule, context: PassContext) -> IRModule:
        aliases = Aliases(mod.by_name)
        for name, func in _uncalled(mod, lambda name, _: name.endswith("transform_params")):
            # Each function needs variables of its own.
            extras = (*(extra_get_item_params or ()), *(extra_set_item_params or ()))
            own = {var: Var(var.name_hint, var.struct_info_ or OBJECT) for var in extras}
            loader = [own[var] for var in extra_get_item_params or ()]
            storer = [own[var] for var in extra_set_item_params or ()]
            mod[name], items = _loading(without_dataflow(func), fget_item, loader)
            if fset_item is not None:
                mod[name] = _storing(mod[name], fset_item, storer, items, aliases)
        return mod

    return StandardModulePass(run, PassInfo(0, "LazyTransformParams"))


def _packed(name: str, *args: Expr) -> Call:
    return Call(ExternFunc(name), args, sinfo_args=[OBJECT])


def _loading(func: Function, getter: str, extras: list[Var]) -> tuple[Function, set[Var]]:
    """The function with calls of `getter`, and the variables that were items of its tuple."""
    count = _inputs_before_weights(func)
    inputs, weights, items = func.params[:count], func.params[count:], set()
    if len(weights) == 1 and isinstance(sinfo := weights[0].struct_info, TupleStructInfo):
        bundle, weights = weights[0], tuple(Var("param", field) for field in sinfo.fields)
        func = _Unbundler(bundle, weights).rewrite(func._replace(params=(*inputs, *weights)))
        fields = set(weights)
        items = {binding.var for binding in bindings_of(func.body) if binding.value in fields}
    # Shapes and scalars say which part of the weights to make, and are no data to load.
    sizes = [w for w in weights if not isinstance(w.struct_info, TensorStructInfo)]
    sizes = [weight for weight in sizes if definable_variables([weight.struct_info])]
    sources = {
        weight: _packed(getter, *extras, PrimValue(index))
        for index, weight in enumerate(weights)
        if weight not in set(sizes)
    }
    impure = func._replace(is_pure=False).without_attr(FORCE_PURE)
    return _fetching(impure, [*inputs, *extras, *sizes], sources), items


class _Unbundler(Rewriter):
    def __init__(self, bundle: Var, fields: Sequence[Var]) -> None:
        super().__init__()
        self._bundle, self._fields = bundle, fields
        self.replacements[bundle.vid] = Tuple(fields)

    def visit_tuple_getitem_(self, op: TupleGetItem) -> Any:
        is_field = op.tuple_value is self._bundle
        return self._fields[op.index] if is_field else super().visit_tuple_getitem_(op)


def _storing(
    func: Function, setter: str, extras: list[Var], items: set[Var], aliases: Aliases
) -> Function:
    """After its last use, each result is stored and each of the `items` is released."""
    results, old = _Results.of(func, aliases), bindings_of(func.body)
    waiting = {var for _, value in results.others for var in uses(value)}
    work = [binding for binding in old if binding is not results.packing]
    outer = {*func.params, *(binding.var for binding in work)}
    last_use = {var: b for b in work for var in (*needs(b), b.var) if var in outer}

    def stored(index: int, value: Expr) -> Binding:
        return VarBinding(Var("_", OBJECT), _packed(setter, *extras, PrimValue(index), value))

    def finishing(var: Var) -> list[Binding]:
        steps = [stored(index, var) for index in results.final.get(var, ())]
        if var in items and var not in waiting:
            steps.append(VarBinding(Var("_", VOID), op.vm.kill_object(var)))
        return steps

    bindings = [step for param in func.params if param not in last_use for step in finishing(param)]
    for binding in work:
        done = (
            v for v in dict.fromkeys((*needs(binding), binding.var)) if last_use.get(v) is binding
        )
        bindings += [binding, *(step for var in done for step in finishing(var))]
    if results.packing is not None:
        bindings.append(VarBinding(Var(results.packing.var.name_hint, VOID), Tuple([])))
    bindings += (stored(index, value) for index, value in results.others)
    return _without_result(func, [*dict.fromkeys((*func.params, *extras))], bindings)


def _uncalled(
    mod: IRModule, is_chosen: Callable[[str, Function], bool]
) -> list[tuple[str, Function]]:
    """The functions to make lazy. No caller could supply their callbacks."""
    chosen = [(name, func) for name, func in graph_functions(mod) if is_chosen(name, func)]
    for name, _ in chosen:
        require_no_callers(mod, name)
    return chosen


def _fetching(func: Function, params: Sequence[Var], sources: Mapping[Var, Expr]) -> Function:
    """A function of `params`, which computes each other variable from its source when needed."""
    sizes = set(definable_variables(param.struct_info for param in params))
    for param in params:
        if not sizes.issuperset(variables_in(param.struct_info)):
            raise UnsupportedError(f"the shape of `{param}` needs a size that only a weight gives")
    fetcher, blocks = _Fetcher(sources, sizes), []
    for block in func.body.blocks:
        bindings: list[Binding] = []
        local = DataflowVar if isinstance(block, DataflowBlock) else Var
        for binding in block.bindings:
            bindings += fetcher.fetch(needs(binding), mentioned_symbolic_vars(binding), local)
            bindings.append(binding)
        blocks.append(type(block)(bindings, block.span))
    result = func.body.body
    blocks.append(
        BindingBlock([*fetcher.fetch(uses(result), mentioned_symbolic_vars(result), Var)])
    )

    def if_defined(dim: PrimExpr) -> PrimExpr | None:
        return dim if sizes.issuperset(variables_in(dim)) else None

    declared = map_struct_info(func.ret_struct_info, if_defined, lambda _: None)
    lazy = Function(params, SeqExpr(blocks, result), declared, func.is_pure, func.attrs, func.span)
    lazy = replace_variables(BlockBuilder().normalize(lazy), _confined(sources, blocks, result))
    return with_bounds(lazy, [bound for bound in bounds_of(func) if bound.size in fetcher.defined])


def _confined(weights: Iterable[Var], blocks: Sequence[BindingBlock], result: Expr) -> Any:
    """A DataflowVar for each weight that only one dataflow block binds and reads."""
    readers: dict[Var, set[BindingBlock | None]] = {var: {None} for var in uses(result)}
    for block in blocks:
        for binding in block.bindings:
            is_captured = isinstance(binding.value, Function)
            for var in (*needs(binding), binding.var):  # One may be fetched early, for its size.
                readers.setdefault(var, set()).add(None if is_captured else block)
    confined = (w for w in weights if list(map(type, readers.get(w, ()))) == [DataflowBlock])
    return {w.vid: DataflowVar(w.vid, w.struct_info, w.span) for w in confined}


class _Fetcher:
    def __init__(self, sources: Mapping[Var, Expr], sizes: set[ScalarVar]) -> None:
        self.defined = set(sizes)
        self._pending = dict(sources)
        self._definer = {s: w for w in reversed([*sources]) for s in _sizes_of(w)}

    def fetch(
        self, variables: Iterable[Var], sizes: Iterable[ScalarVar], local: type[Var]
    ) -> Iterator[Binding]:
        """The bindings that are missing for these variables, and then for these sizes."""
        for weight in variables:
            if weight in self._pending:
                source, sinfo = self._pending.pop(weight), weight.struct_info
                others = [size for size in variables_in(sinfo) if size not in _sizes_of(weight)]
                yield from self.fetch(shape_vars_in(sinfo), others, local)
                self.defined.update(_sizes_of(weight))
                untyped = local(f"{weight.name_hint}_untyped", OBJECT)
                yield from (VarBinding(untyped, source), MatchCast(weight, untyped, sinfo))
        for size in sizes:
            if size in self._definer and size not in self.defined:
                yield from self.fetch([self._definer[size]], (), local)


def _sizes_of(var: Var) -> Sequence[ScalarVar]:
    return definable_variables([var.struct_info])


class _Results(NamedTuple):
    """What a function returns: each field of a tuple, or else the one value."""

    final: dict[Var, list[int]]  # The variables that nothing overwrites, with their positions.
    others: list[tuple[int, Expr]]  # What must wait for the end.
    packing: Binding | None  # The binding of their tuple, if only the `return` reads it.

    @staticmethod
    def of(func: Function, aliases: Aliases) -> _Results:
        result, packing = func.body.body, None
        bindings = bindings_of(func.body)
        for binding in bindings:
            if (
                binding.var is result
                and type(binding) is VarBinding
                and type(binding.value) is Tuple
            ):
                is_read = any(result in set(needs(other)) for other in bindings)
                result, packing = binding.value, None if is_read else binding
        values: Sequence[Expr] = [result]
        if isinstance(result, Tuple):
            values = result.fields
        elif isinstance(sinfo := result.struct_info, TupleStructInfo):
            values = [TupleGetItem(result, index) for index in range(len(sinfo.fields))]
        results = _Results({}, [], packing)
        for index, value in enumerate(values):
            if isinstance(value, Var) and not aliases.touched_by(value):
                results.final.setdefault(value, []).append(index)
            else:
                results.others.append((index, value))
        return results


def _without_result(func: Function, params: Sequence[Var], bindings: Sequence[Binding]) -> Function:
    """An impure function with these bindings and `func`'s attributes, which returns nothing."""
    body = SeqExpr([BindingBlock(bindings)], Tuple([]))
    lazy = Function(params, body, TupleStructInfo([]), False, func.attrs, func.span)
    return BlockBuilder().normalize(lazy.without_attr(FORCE_PURE))  # type: ignore[no-any-return]
