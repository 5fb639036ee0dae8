"""A function's inputs, weights and results, and the names by which other formats know them."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from rx.analysis._variables import as_function
from rx.core import Function, StructInfo, TupleStructInfo, Var
from rx.ir import ArgumentError

__all__ = ["input_names", "output_names"]


def input_count(func: Function) -> int:
    """How many parameters are inputs, by the attribute "num_input". The others are weights."""
    count = as_function(func).attrs.get("num_input", len(func.params))
    if not (isinstance(count, int) and 0 <= count <= len(func.params)):
        raise ArgumentError(
            f'"num_input" is {count!r}, but the function has {len(func.params)} parameters'
        )
    return count


def inputs_and_weights(func: Function) -> tuple[tuple[Var, ...], tuple[Var, ...]]:
    count = input_count(func)
    return func.params[:count], func.params[count:]


def input_names(func: Function) -> list[str]:
    """Each parameter's name, or the one that the attribute "input_names" maps it to."""
    originals = as_function(func).attrs.get("input_names", {})
    if not (isinstance(originals, Mapping) and all(map(_is_name, originals.values()))):
        raise ArgumentError(f'"input_names" must map names to names, but is {originals!r}')
    return [originals.get(param.name_hint, param.name_hint) for param in func.params]


def output_names(func: Function) -> list[str] | None:
    """The attribute "output_names", if it is set: a name for each result, with tuples flattened."""
    names = as_function(func).attrs.get("output_names")
    if names is None:
        return None
    count = len(list(described_leaves(func.ret_struct_info)))
    is_list = isinstance(names, Sequence) and not isinstance(names, str)
    if not (is_list and len(names) == count and all(map(_is_name, names))):
        raise ArgumentError(
            f'"output_names" must be a list of a name for each of {count} results, '
            f"but is {names!r}",
            'correct it, or drop it with `without_attr("output_names")`',
        )
    distinct: list[str] = []
    for name in names:
        while name in distinct:  # A model may list one value twice.
            name += "_"
        distinct.append(name)
    return distinct


def described_leaves(sinfo: StructInfo) -> Iterator[StructInfo]:
    """What nested tuples hold, in order."""
    if isinstance(sinfo, TupleStructInfo):
        for field in sinfo.fields:
            yield from described_leaves(field)
    else:
        yield sinfo


def _is_name(value: object) -> bool:
    return isinstance(value, str) and bool(value)
