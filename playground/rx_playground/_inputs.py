"""The arguments of a run, from text such as `n=3, x=[1, 2]`. The rest are random."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from contextlib import suppress
from itertools import count
from typing import Any

import numpy as np

import rx
from rx.arith import variables_in
from rx.ir import suggest, syntax_tree
from rx.runtime import ANY_RANK, ANY_SIZE, random_value

_HOW = "give sizes and values by name, each once, as in n=3, x=[[1, 2], [3, inf]]"


class _Specials(ast.NodeTransformer):
    def visit_Name(self, node: ast.Name) -> ast.AST:
        return ast.Constant(float(node.id)) if node.id in ("inf", "nan") else node


def _literals(text: str) -> dict[str, Any]:
    with suppress(SyntaxError, ValueError, TypeError, RecursionError):
        match syntax_tree(f"given({text}\n)", mode="eval").body:
            case ast.Call(ast.Name(), [], keywords):
                given = {
                    k.arg: ast.literal_eval(_Specials().visit(k.value)) for k in keywords if k.arg
                }
                if len(given) == len(keywords):
                    return given
    raise rx.ArgumentError("cannot read the inputs", _HOW)


def _sizes_in(sinfo: rx.StructInfo, value: Any) -> Iterator[tuple[Any, Any]]:
    """Dimensions with the sizes that a value gives them. The run reports a value that is unfit."""
    with suppress(ValueError, TypeError):
        if isinstance(sinfo, rx.TensorStructInfo):
            yield from zip(sinfo.dims or (), np.shape(value), strict=False)
        elif isinstance(sinfo, rx.ShapeStructInfo):
            yield from zip(sinfo.dims or (), value, strict=False)
        elif isinstance(sinfo, rx.PrimStructInfo):
            yield sinfo.value, value


def arguments_for(function: rx.Function, text: str, seed: int) -> tuple[list[Any], str]:
    """The arguments, and a sentence on those that were made up."""
    infos = {param.name_hint: param.struct_info for param in function.params}
    names = dict.fromkeys(var.name for sinfo in infos.values() for var in variables_in(sinfo))
    given = _literals(text)
    sizes: dict[Any, int] = {}
    for name, value in given.items():
        if name in infos:
            pairs = [(getattr(d, "name", None), n) for d, n in _sizes_in(infos[name], value)]
        elif name in names:
            pairs = [(name, value)]
        else:
            known = [*infos, *names]
            remedy = suggest(name, known) or f"the function has {', '.join(known) or 'none'}"
            raise rx.UnknownNameError(f"no parameter or size is named `{name}`", remedy)
        for dim, size in (pair for pair in pairs if pair[0] in names):
            if type(size) is not int or (size < 0 and name not in infos):
                raise rx.ArgumentError(f"the size `{dim}` must be a whole number, not {size!r}")
            if sizes.setdefault(dim, size) != size:
                raise rx.ShapeError(f"the inputs make `{dim}` both {sizes[dim]} and {size}")
    # Unequal sizes show which axis went where.
    sizes = {name: sizes.get(name, usual) for name, usual in zip(names, count(3))}
    random, any_sizes = np.random.default_rng(seed), sizes | {ANY_SIZE: 2, ANY_RANK: 2}
    made_up = {n: random_value(n, s, any_sizes, random) for n, s in infos.items() if n not in given}
    chosen = ", ".join(f"{name}={size}" for name, size in sizes.items())
    note = f"Random values for {', '.join(made_up)}{chosen and ', with '}{chosen}."
    return [(given | made_up)[name] for name in infos], note if made_up else ""
