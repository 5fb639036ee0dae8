"""The layers of a model, by its values' and weights' names: finding, extracting and folding them.

A name is a path of words: `h_0_mlp_up` and `h.0.mlp.up` are the same. A layer is the start of one.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from itertools import groupby, takewhile
from typing import Any, NamedTuple, TypeAlias

from rx.analysis._call_graph import reachable
from rx.analysis._effects import calls_operator_with, contains_impure_call
from rx.analysis._interface import inputs_and_weights
from rx.analysis._symbolic import free_symbolic_vars
from rx.analysis._variables import as_function, bindings_in, free_vars, named_functions, needs, uses
from rx.core import (
    OBJECT,
    Binding,
    BindingBlock,
    BlockBuilder,
    Call,
    Constant,
    Expr,
    ExternFunc,
    Function,
    Id,
    If,
    MatchCast,
    SeqExpr,
    ShapeStructInfo,
    Tuple,
    TupleGetItem,
    TupleStructInfo,
    Var,
    VarBinding,
    bindings_of,
    is_void,
    replace_variables,
)
from rx.ir import (
    ArgumentError,
    GlobalVar,
    IRModule,
    KindError,
    Op,
    Trait,
    UnknownNameError,
    as_attrs,
    suggest,
)

__all__ = ["extract_layer"]

Path: TypeAlias = tuple[str, ...]
Fold: TypeAlias = bool | int | str | Sequence[str]

MOST_UNFOLDED = 60  # Lines or nodes that a reader takes in.
_MOST_SIBLINGS = 48
_LEAST_SHARE = 5
_MOST_SUGGESTED = 8


def path_of(name: str) -> Path:
    # ONNX calls a layer's second addition `Add_1`, which is no part of a layer `Add`.
    name = re.sub(r"((?:^|[\W_])[A-Z][^\W_]*)_(\d+)$", r"\1\2", name)
    name = re.sub(r"^v(?=\d+(?![^\W_]))", "", name)  # The identifier for `0.bias` is `v0_bias`.
    return tuple(re.findall(r"[^\W_]+|\*", name))


def is_within(path: Path, layer: Path) -> bool:
    """Whether a path starts with a layer, in which `*` stands for any word."""
    pairs = zip(path, layer, strict=False)
    return len(path) >= len(layer) and all(wanted in (word, "*") for word, wanted in pairs)


@cache
def _generic_names() -> frozenset[str]:
    return frozenset({"lv", "gv", *(n.rpartition(".")[2] for n in Op.list_op_names())})


def _is_generic(var: Var) -> bool:
    """Whether a name is one that a builder makes up, such as `lv3`, `matmul1` or `conv2d_4`."""
    stems = var.name_hint, re.sub(r"_?\d+$", "", var.name_hint)
    return is_void(var.struct_info_) or not _generic_names().isdisjoint(stems)


def operator_name(binding: Binding) -> str:
    """What a binding does. `call_tir` and its kin go by what they call."""
    value = binding.value
    if type(binding) is MatchCast:
        return "match_cast"
    if type(value) is not Call:
        return {Constant: "const", If: "if", Function: "function"}.get(type(value), "")
    callee: Any = value.args[0] if calls_operator_with(Trait.CALLS, value) else value.op
    if isinstance(callee, (GlobalVar, Var)):
        return callee.name_hint
    if isinstance(callee, ExternFunc):
        return callee.global_symbol
    return str(getattr(value.op, "name", "function")).removeprefix("relax.")


class Layer(NamedTuple):
    """Bindings that follow each other. One that stands for itself has no name."""

    name: str
    bindings: Sequence[Binding]
    depth: int  # How many words of their paths the bindings share.

    @property
    def size(self) -> int:
        """How many of the bindings do something."""
        return sum(operator_name(binding) not in ("", "const") for binding in self.bindings)


class Layers:
    """Where each variable of a function belongs.

    A value with a name of its own belongs where that says. Any other goes with a weight that it
    reads, or else, as a constant does, with the first value that reads it.
    """

    def __init__(self, func: Function) -> None:
        self.paths: dict[Id, Path] = {param.vid: path_of(param.name_hint) for param in func.params}
        bindings = list(bindings_in(func))
        constants = [binding.var for binding in bindings if type(binding.value) is Constant]
        weights = {
            var.vid: path_of(var.name_hint)[:-1]
            for var in (*inputs_and_weights(func)[1], *constants)
            if not _is_generic(var)
        }
        of_reader: dict[Id, Path] = {}
        for binding in reversed(bindings):
            var, read = binding.var, [var.vid for var in uses(binding.value)]
            if type(binding.value) is Constant or _is_generic(var):
                path = next(filter(None, map(weights.get, read)), of_reader.get(var.vid, ()))
            else:
                path = path_of(var.name_hint)
            self.paths[var.vid] = path
            of_reader.update(dict.fromkeys(read, path))

    def within(self, layer: str) -> set[Id]:
        """The variables of a layer such as "encoder.layer.0" or "encoder.layer.*.attention"."""
        if not isinstance(layer, str):
            raise KindError(f"a layer is given by its name, not by {layer!r}")
        wanted = path_of(layer)
        if wanted and (found := {v for v, path in self.paths.items() if is_within(path, wanted)}):
            return found
        known = {path[:end] for path in self.paths.values() for end in range(1, len(path) + 1)}
        alike = [".".join(path) for path in sorted(known) if path[-len(wanted) :] == wanted]
        same_depth = [".".join(path) for path in sorted(known) if len(path) == len(wanted)]
        remedy = (
            f"did you mean {' or '.join(alike[:_MOST_SUGGESTED])}?"
            if alike
            else suggest(".".join(wanted), same_depth) or "`rx.summary` lists the layers"
        )
        raise UnknownNameError(f"no layer is named {layer!r}", remedy)

    def outline(
        self, bindings: Sequence[Binding], fold: Fold, room: int = MOST_UNFOLDED
    ) -> list[Layer]:
        """The bindings in order, with some layers folded.

        fold: True for as many as it takes to fit in `room`, a number for those at that depth, or
            their names.
        """
        whole = self._layer(bindings)
        if fold is False or not bindings:
            return list(_singly(bindings))
        if fold is True:
            return self._fitted(whole, room)
        if isinstance(fold, int):
            if fold < 1:
                raise ArgumentError(f"the depth to fold at must be 1 or more, not {fold}")
            items = [whole]
            for _ in range(min(fold, max(len(self.paths[b.var.vid]) for b in bindings) + 1)):
                items = [part for item in items for part in self._parts(item)]
            return items
        names = [fold] if isinstance(fold, str) else fold
        if not isinstance(names, (list, tuple)):
            raise KindError(f"`fold` is True, False, a depth or names of layers, not {fold!r}")
        for name in names:
            self.within(name)  # It must be one.
        return list(self._named(bindings, names))

    def _layer(self, bindings: Sequence[Binding]) -> Layer:
        paths = [self.paths[binding.var.vid] for binding in bindings]
        columns = takewhile(lambda words: len(set(words)) == 1, zip(*paths, strict=False))
        shared = [words[0] for words in columns]
        return Layer("_".join(shared), bindings, len(shared))

    def _parts(self, layer: Layer) -> Iterator[Layer]:
        """The layers directly inside one, and the bindings that are in none of them."""
        end = layer.depth + 1
        for word, run in groupby(layer.bindings, lambda b: self.paths[b.var.vid][end - 1 : end]):
            bindings = list(run)
            is_layer = word and bindings[1:] and (part := self._layer(bindings)).size > 1
            yield from [part] if is_layer else _singly(bindings)

    def _named(self, bindings: Sequence[Binding], names: Sequence[str]) -> Iterator[Layer]:
        wanted = sorted(map(path_of, names), key=len)

        def layer_of(binding: Binding) -> Path:
            path = self.paths[binding.var.vid]
            return next((path[: len(each)] for each in wanted if is_within(path, each)), ())

        for path, run in groupby(bindings, layer_of):
            own = list(run)
            yield from [Layer("_".join(path), own, len(path))] if path else _singly(own)

    def _fitted(self, whole: Layer, room: int) -> list[Layer]:
        """Open the largest layers first, and all that differ only in a number at once."""
        if (total := whole.size) <= room:
            return list(_singly(whole.bindings))
        items, closed = self._in_batches(whole), set()
        while sizes := {_kind(i): i.size for i in items if i.name and _kind(i) not in closed}:
            kind = max(sizes, key=sizes.__getitem__)
            parts = (self._in_batches(i) if _kind(i) == kind else [i] for i in items)
            opened = [part for each in parts for part in each]
            fits = sum(item.size > 0 for item in opened) <= room
            # One box for most of a model shows nothing, and the inside of a small one distracts.
            if sizes[kind] > total // 2 or (fits and sizes[kind] > total // _LEAST_SHARE):
                items = opened
            else:
                closed.add(kind)
        return items

    def _in_batches(self, layer: Layer) -> list[Layer]:
        """The parts of a layer, in runs if there are too many, as when values have no names."""
        parts = list(self._parts(layer))
        step = -(-sum(part.size > 0 for part in parts) // _MOST_SIBLINGS)
        if step <= 1:
            return parts
        step = max(step, len(parts) // (_MOST_SIBLINGS // 3))
        batches = []
        for run in (parts[start : start + step] for start in range(0, len(parts), step)):
            first, last = (p.name or p.bindings[0].var.name_hint for p in (run[0], run[-1]))
            bindings = [binding for part in run for binding in part.bindings]
            batches += [Layer(f"{first}_to_{last}", bindings, layer.depth)] if run[1:] else run
        return batches


def _singly(bindings: Sequence[Binding]) -> Iterator[Layer]:
    return (Layer("", [binding], 0) for binding in bindings)


def _kind(layer: Layer) -> str:
    return re.sub(r"\d+", "*", layer.name)


def extract_layer(func: Function, layer: str) -> Function:
    """A function from what a layer reads to those of its values that the rest reads.

    The layer's weights that were parameters come last, after "num_input" others.
    """
    inside = Layers(as_function(func)).within(layer)
    bindings = list(_outermost(b for b in bindings_in(func) if b.var.vid in inside))
    if not bindings:
        raise UnknownNameError(f"`{layer}` is a parameter, and no layer")
    read, results = _read_by(bindings), Readers(func).leaving(bindings)
    # A constant that an earlier layer reads too is none of this one's inputs.
    shared = [b for b in bindings_in(func) if type(b.value) is Constant and b.var.vid in read]
    for binding in shared:
        del read[binding.var.vid]
    weights = [weight for weight in inputs_and_weights(func)[1] if read.pop(weight.vid, None)]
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
        inputs, weights = inputs_and_weights(func)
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
