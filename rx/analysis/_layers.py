"""The layers of a model, by the names that its values and weights carry.

A name is a path of words: `h_0_mlp_up` and `h.0.mlp.up` are the same. A layer is the start of one.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import groupby, takewhile
from typing import Any, NamedTuple, TypeAlias

from rx.analysis._effects import calls_operator_with, input_count
from rx.analysis._variables import bindings_in, uses
from rx.core import Binding, Call, Constant, ExternFunc, Function, Id, If, MatchCast, Var, is_void
from rx.ir import ArgumentError, GlobalVar, KindError, Op, Trait, UnknownNameError, suggest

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
            for var in (*func.params[input_count(func) :], *constants)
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
