"""Moving the work on a model's weights into a function that runs once."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence

from rx.analysis import (
    Aliases,
    KnownEarly,
    free_symbolic_vars,
    free_vars,
    input_count,
    inputs_and_weights,
    needs,
    shape_vars_in,
)
from rx.core import (
    OBJECT,
    VOID,
    Binding,
    BindingBlock,
    BlockBuilder,
    Bound,
    DataflowBlock,
    Expr,
    FuncStructInfo,
    Function,
    Id,
    MatchCast,
    Rewriter,
    SeqExpr,
    ShapeExpr,
    ShapeStructInfo,
    Tuple,
    TupleGetItem,
    Var,
    VarBinding,
    bounds_of,
    copy_with_new_vars,
    definable_variables,
    erase_to_well_defined,
    operator_name,
    with_bounds,
)
from rx.ir import ArgumentError, GlobalVar, IRModule, KindError
from rx.ir.transform import Pass, PassContext, PassInfo, makes_pass
from rx.op import call_pure_packed
from rx.rewrite import ValueKeys, canonicalize, map_blocks, remove_all_unused, with_bindings
from rx.transform._dataflow import without_dataflow_vars
from rx.transform._inline_functions import inline_functions
from rx.transform._pass import (
    StandardModulePass,
    find_function,
    graph_functions,
    require_no_callers,
)
from rx.transform._signatures import bundle_params

_SUFFIX = "transform_params"
_CONSUME_PARAMS = "relax.lift_transform_params.consume_params"


@makes_pass
def LiftTransformParams(shared_transform: bool | Sequence[str] = False) -> Pass:
    """Split each function that has "num_input" into `NAME_transform_params` and the rest.

    The first takes the tuple of weights and returns the second's new weights. With
    `shared_transform`, True or a list of names, one `transform_params` does what they share.
    """

    if isinstance(shared_transform, str):
        shared_transform = [shared_transform]
    if not isinstance(shared_transform, (bool, list, tuple)):
        raise KindError(
            f"`shared_transform` is a bool or a list of names, not {shared_transform!r}"
        )

    def lift(mod: IRModule, context: PassContext) -> IRModule:
        if isinstance(shared_transform, (list, tuple)) and shared_transform:
            names = sorted(find_function(mod, name)[0] for name in shared_transform)
        else:
            marked = (name for name, func in graph_functions(mod) if "num_input" in func.attrs)
            names = [name for name in marked if not name.endswith(_SUFFIX)]
        if shared_transform is False:
            groups = {f"{name}_{_SUFFIX}": [name] for name in names}
        else:
            groups = {_SUFFIX: names} if names else {}
        for symbol, group in groups.items():
            for name in group:
                require_no_callers(mod, name)
            transform, functions = _split(_unified({name: mod[name] for name in group}, mod), mod)
            mod.update(dict(zip(group, functions, strict=True)))
            if symbol in mod:
                transform = _composed(mod[symbol], transform)
            if context.config.get(_CONSUME_PARAMS):
                transform = _consuming(transform)
            mod[symbol] = transform.with_attr("global_symbol", symbol)
        return mod

    return StandardModulePass(lift, PassInfo(0, "LiftTransformParams"))


def _weights(func: Function) -> tuple[Var, ...]:
    return inputs_and_weights(func)[1]


def _is_stop(value: Expr) -> bool:
    return operator_name(value) == "relax.builtin.stop_lift_params"


def _liftable(func: Function, mod: IRModule) -> dict[Id, Binding]:
    known, found = KnownEarly(func), {}
    aliases = Aliases({**mod.by_name, "": func})
    for block in func.body.blocks:
        for binding in block.bindings:
            changes = aliases.touched_by(binding.var) or aliases.touched_by(binding.value)
            if changes or _is_stop(binding.value) or not isinstance(block, DataflowBlock):
                known.refuse(binding)
            elif known.admit(binding):
                found[binding.var.vid] = binding
    return found


def _unified(functions: dict[str, Function], mod: IRModule) -> list[Function]:
    """The functions, with the very same variables for their weights and for equal work on them."""
    (first_name, first), *others = functions.items()
    if not others:
        return [without_dataflow_vars(first)]
    expected = [weight.struct_info for weight in _weights(first)]
    shared: dict[Hashable, Var] = {}
    unified = []
    for name, func in functions.items():
        given = [weight.struct_info for weight in _weights(func)]
        if "num_input" not in func.attrs:
            raise ArgumentError(f'`{name}` has no attribute "num_input" to tell its weights by')
        if FuncStructInfo(given, OBJECT) != FuncStructInfo(expected, OBJECT):
            raise ArgumentError(
                f"`{first_name}` and `{name}` cannot share a transform: "
                f"their weights are {expected} and {given}"
            )
        unifier = _Unifier(shared, set(_liftable(func, mod)))
        sizes = zip(definable_variables(given), definable_variables(expected), strict=True)
        unifier.sizes.update({own: common for own, common in sizes if own is not common})
        for own, common in zip(_weights(func), _weights(first), strict=True):
            unifier.set_var_remap(own.vid, common)
        unified.append(unifier.rewrite(without_dataflow_vars(func)))
    return unified


class _Unifier(Rewriter):
    def __init__(self, shared: dict[Hashable, Var], liftable: set[Id]) -> None:
        super().__init__()
        self._shared, self._liftable = shared, liftable
        self._keys = ValueKeys()
        self._emitted: set[Hashable] = set()

    def visit_binding(self, binding: Binding) -> None:
        if binding.var.vid not in self._liftable or isinstance(binding, MatchCast):
            super().visit_binding(binding)
            return
        value = self.new_value(binding)
        key = self._keys.of(value)
        if key in self._shared:
            self.set_var_remap(binding.var.vid, self._shared[key])
        if key not in self._emitted:
            self._emitted.add(key)
            self._shared.setdefault(key, self.emit(binding, value))


def _split(functions: list[Function], mod: IRModule) -> tuple[Function, list[Function]]:
    weights, (lifted, *others) = _weights(functions[0]), [_liftable(f, mod) for f in functions]
    lifted = {vid: b for vid, b in lifted.items() if all(vid in other for other in others)}
    # What needs no weight, such as `zeros`, is cheaper to make again than to store.
    moved = {weight.vid: weight for weight in weights}
    for vid, binding in lifted.items():
        if any(var.vid in moved for var in needs(binding)):
            moved[vid] = binding.var

    bodies = [_without(func, moved) for func in functions]
    needed = {var.vid for func in bodies for var in free_vars(func.body)}
    needed |= {
        shape.vid for v in needed & moved.keys() for shape in shape_vars_in(moved[v].struct_info)
    }
    outputs = [var for vid, var in moved.items() if vid in needed]
    bodies = [f._replace(params=(*f.params[: input_count(f)], *outputs)) for f in bodies]
    params = _on_their_own(weights)
    results: list[Expr] = [params.get(var.vid, var) for var in outputs]
    if sizes := list(dict.fromkeys(size for func in bodies for size in free_symbolic_vars(func))):
        results.insert(0, ShapeExpr(sizes))
        outputs.insert(0, Var("sizes", ShapeStructInfo(sizes)))
        bodies = [f._replace(params=(*f.params[: input_count(f)], *outputs)) for f in bodies]

    transform = _transform(list(params.values()), list(lifted.values()), Tuple(results))
    bounds = [bounds_of(func) for func in functions]
    transform = _bounded(transform, [bound for each in bounds for bound in each])
    return remove_all_unused(_finished(transform)), [
        _finished(_bounded(body, each)) for body, each in zip(bodies, bounds, strict=True)
    ]


def _bounded(func: Function, bounds: list[Bound]) -> Function:
    """The function with those bounds whose sizes its signature has."""
    sizes = set(definable_variables(param.struct_info for param in func.params))
    return with_bounds(func, [bound for bound in bounds if bound.size in sizes]) if bounds else func


def _transform(weights: Sequence[Var], bindings: list[Binding], results: Tuple) -> Function:
    output = Var("output_tuple", results.struct_info)
    block = DataflowBlock([*bindings, VarBinding(output, results)])
    body = SeqExpr([block], output if results.fields else results)
    func = BlockBuilder().normalize(Function(weights, body, OBJECT, attrs={"num_input": 0}))
    return bundle_params(func, "model_params")


def _on_their_own(weights: Sequence[Var]) -> dict[Id, Var]:
    """The weights, without the dimensions that use a size which only an input defines."""
    known = {size: size for size in definable_variables(w.struct_info for w in weights)}
    erased = ((w, erase_to_well_defined(w.struct_info, known)) for w in weights)
    return {w.vid: w if sinfo == w.struct_info else Var(w.vid, sinfo) for w, sinfo in erased}


def _without(func: Function, moved: dict[Id, Var]) -> Function:
    def remaining(binding: Binding) -> Binding:
        value = binding.value
        return binding._replace(value=value.args[0]) if _is_stop(value) else binding  # type: ignore[attr-defined]

    def remove(blocks: Sequence[BindingBlock]) -> Iterator[BindingBlock]:
        for block in blocks:
            yield with_bindings(
                block, [remaining(b) for b in block.bindings if b.var.vid not in moved]
            )

    return map_blocks(func, remove)


def _finished(func: Function) -> Function:
    return canonicalize(copy_with_new_vars(func))


def _composed(first: Function, second: Function) -> Function:
    """`second(first(weights))`, for a module whose weights are transformed already."""
    inner, outer = GlobalVar("first", first.struct_info), GlobalVar("second", second.struct_info)
    result = Var("output_tuple")
    body = SeqExpr([DataflowBlock([VarBinding(result, outer(inner(*first.params)))])], result)
    both = BlockBuilder().normalize(Function(first.params, body, OBJECT, attrs=second.attrs))
    return inline_functions(both, {inner: first, outer: second})


def _consuming(transform: Function) -> Function:
    """Take each weight out of the tuple when it is first read, so that it can be freed."""
    return _Consumer(transform.params[0]).rewrite(transform)


class _Consumer(Rewriter):
    def __init__(self, bundle: Var) -> None:
        super().__init__()
        self._bundle = bundle
        self._taken: dict[int, Var] = {}

    def visit_binding(self, binding: Binding) -> None:
        value = binding.value
        if not (isinstance(value, TupleGetItem) and value.tuple_value is self._bundle):
            super().visit_binding(binding)
        elif value.index in self._taken:
            self.set_var_remap(binding.var.vid, self._taken[value.index])
        else:
            self._taken[value.index] = self.emit(binding, value)
            reset = "vm.builtin.tuple_reset_item"
            self.builder_.emit(call_pure_packed(reset, self._bundle, value.index, sinfo_args=VOID))
