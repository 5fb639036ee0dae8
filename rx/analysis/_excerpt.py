"""A part of a large function, or the whole with its layers folded, for a person to read."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from rx.analysis._call_graph import reachable
from rx.analysis._effects import contains_impure_call, input_count
from rx.analysis._layers import Fold, Layer, Layers
from rx.analysis._symbolic import free_symbolic_vars
from rx.analysis._variables import bindings_in, free_vars, named_functions, needs, uses
from rx.core import (
    OBJECT,
    Binding,
    BindingBlock,
    BlockBuilder,
    Call,
    Constant,
    Expr,
    Function,
    Id,
    If,
    SeqExpr,
    ShapeStructInfo,
    Tuple,
    TupleGetItem,
    TupleStructInfo,
    Var,
    VarBinding,
    bindings_of,
    replace_variables,
)
from rx.ir import GlobalVar, IRModule, KindError, UnknownNameError, as_attrs

__all__ = ["extract_layer"]


def extract_layer(func: Function, layer: str) -> Function:
    """A function from what a layer reads to those of its values that the rest reads.

    The layer's weights that were parameters come last, after "num_input" others.
    """
    if not isinstance(func, Function):
        remedy = 'choose a function of a module with `mod["main"]`'
        raise KindError(f"expected a graph-level function, got {type(func).__name__}", remedy)
    inside = Layers(func).within(layer)
    bindings = list(_outermost(b for b in bindings_in(func) if b.var.vid in inside))
    if not bindings:
        raise UnknownNameError(f"`{layer}` is a parameter, and no layer")
    read, results = _read_by(bindings), Readers(func).leaving(bindings)
    # A constant that an earlier layer reads too is none of this one's inputs.
    shared = [b for b in bindings_in(func) if type(b.value) is Constant and b.var.vid in read]
    for binding in shared:
        del read[binding.var.vid]
    weights = [weight for weight in func.params[input_count(func) :] if read.pop(weight.vid, None)]
    result = results[0] if len(results) == 1 else Tuple(results)
    body = SeqExpr([BindingBlock([*shared, *bindings])], result)
    inputs = list(read.values())
    if sizes := free_symbolic_vars(Function([*inputs, *weights], body, OBJECT)):
        inputs.append(Var("sizes", ShapeStructInfo(sizes)))
    attrs: dict[str, Any] = {"num_input": len(inputs)} if weights else {}
    part = Function([*inputs, *weights], body, OBJECT, not contains_impure_call(body), attrs)
    defined = (*part.params, *(binding.var for binding in bindings))
    plain = {var.vid: Var(var.vid, var.struct_info, var.span) for var in defined}
    normal: Function = BlockBuilder().normalize(replace_variables(part, plain))
    return normal.with_attr("global_symbol", func.attrs.get("global_symbol", "main"))


def _outermost(bindings: Iterable[Binding]) -> Iterator[Binding]:
    nested: set[Id] = set()
    for binding in bindings:
        if binding.var.vid not in nested:
            yield binding
            if isinstance(binding.value, (If, Function)):
                nested.update(inner.var.vid for inner in bindings_in(binding.value))


def _read_by(bindings: Sequence[Binding]) -> dict[Id, Var]:
    """What some bindings read of others."""
    own = {binding.var.vid for binding in bindings}
    read = (
        var
        for b in bindings
        for var in (free_vars(b.value) if isinstance(b.value, (If, Function)) else needs(b))
    )
    return {var.vid: var for var in read if var.vid not in own}


class Readers:
    """How often a function reads each of its variables."""

    def __init__(self, func: Function) -> None:
        self._counts = Counter(var.vid for var in uses(func))

    def leaving(self, bindings: Sequence[Binding]) -> list[Var]:
        """The values of some bindings that the rest of the function reads."""
        inside = Counter(var.vid for binding in bindings for var in uses(binding.value))
        computed = (binding.var for binding in bindings if type(binding.value) is not Constant)
        return [var for var in computed if self._counts[var.vid] > inside[var.vid]]


class Folding:
    """A function that calls each folded layer, without its weights. It is for showing only.

    layers: What each such call stands for, by the call's `id`.
    """

    def __init__(self, func: Function, fold: Fold) -> None:
        self.layers: dict[int, Layer] = {}
        self._fold, self._layers, self._readers = fold, Layers(func), Readers(func)
        inputs, weights = func.params[: input_count(func)], func.params[input_count(func) :]
        self._constants = {b.var.vid: b for b in bindings_in(func) if type(b.value) is Constant}
        self._weights = {weight.vid for weight in weights}.union(self._constants)
        body = self._sequence(func.body)
        shown = {var.vid for var in uses(body)}
        params = (*inputs, *(weight for weight in weights if weight.vid in shown))
        attrs = as_attrs({key: value for key, value in func.attrs.items() if key != "params"})
        self.function = (
            func._replace(params=params, body=body, attrs=attrs) if self.layers else func
        )

    def _sequence(self, seq: SeqExpr) -> SeqExpr:
        bindings: list[Binding] = []
        for item in self._layers.outline(bindings_of(seq), self._fold):
            if item.name:
                bindings += self._call(item)
                bindings += (b for b in item.bindings if b.var.vid in self._constants)
            else:
                bindings += map(self._with_folded_parts, item.bindings)
        shown = {v.vid for expr in (seq.body, *(b.value for b in bindings)) for v in uses(expr)}
        kept = (b for b in bindings if b.var.vid in shown or b.var.vid not in self._constants)
        return SeqExpr([BindingBlock(kept)], seq.body)

    def _with_folded_parts(self, binding: Binding) -> Binding:
        value = binding.value
        if isinstance(value, If):
            then, otherwise = map(self._sequence, (value.true_branch, value.false_branch))
            return binding._replace(value=If(value.cond, then, otherwise))
        if isinstance(value, Function):
            return binding._replace(value=value._replace(body=self._sequence(value.body)))
        return binding

    def _call(self, layer: Layer) -> list[Binding]:
        read = _read_by(layer.bindings)
        args: list[Expr] = [var for vid, var in read.items() if vid not in self._weights]
        call, results = Call(GlobalVar(layer.name), args), self._readers.leaving(layer.bindings)
        self.layers[id(call)] = layer
        if len(results) == 1:
            return [VarBinding(results[0], call)]
        whole = Var("results", TupleStructInfo(var.struct_info for var in results))
        fields = (VarBinding(var, TupleGetItem(whole, i)) for i, var in enumerate(results))
        return [VarBinding(whole, call), *fields]


def excerpt(node: Any, layer: str | None, fold: Fold) -> Any:
    """A function or module with only one layer, and with some folded, as the printer shows it."""
    if isinstance(node, Function):
        return Folding(node if layer is None else extract_layer(node, layer), fold).function
    if not isinstance(node, IRModule):
        raise KindError(f"only functions and modules have layers, not a {type(node).__name__}")
    shown, failure = node.clone(), UnknownNameError("the module has no graph-level function")
    roots = []
    for name, func in named_functions(node):
        try:
            shown[name] = excerpt(func, layer, fold)
            roots.append(name)
        except UnknownNameError as error:  # The layer may be in another function.
            failure = error if name == "main" or "main" not in node else failure
    if not roots:
        raise failure
    public = [name for name in roots if "global_symbol" in shown[name].attrs]
    for name in shown.by_name.keys() - reachable(shown, public or roots):
        del shown[name]
    return shown
