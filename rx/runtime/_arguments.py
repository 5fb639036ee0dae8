"""From a user's call, with arguments by position and by name, to a function and its arguments."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from rx.analysis import input_names
from rx.core import Function
from rx.ir import ArgumentError, BaseFunc, IRModule, KindError, suggest
from rx.tir import PrimFunc

_MOST_LISTED = 8


def invocation(
    target: object, args: Sequence[Any], entry: Any, named: Mapping[str, Any]
) -> tuple[IRModule, Any, Sequence[Any]]:
    """The module to run in, the function to start from, and its arguments in order.

    With a module, a string for `entry` names the function. Anything else is an argument, for a
    parameter that has that name.
    """
    if isinstance(target, IRModule):
        is_name = isinstance(entry, str)
        module, function = target, target[entry if is_name and entry else "main"]
        entry = None if is_name else entry
    elif isinstance(target, BaseFunc):
        module, function = IRModule({target.attrs.get("global_symbol", "main"): target}), target
    else:
        raise KindError(f"only a function or a module can be run, not a {type(target).__name__}")
    if entry is not None:
        if "entry" not in parameter_names(function):
            raise KindError(
                "`entry` takes the name of a function in a module, and no parameter has that name"
            )
        named = {**named, "entry": entry}
    return module, function, in_order(function, args, named)


def parameter_names(function: BaseFunc) -> list[str]:
    """A kernel's parameter goes by the name of its buffer."""
    if isinstance(function, PrimFunc):
        return [function.buffer_map.get(param, param).name for param in function.params]
    return [param.name_hint for param in getattr(function, "params", ())]


def in_order(function: BaseFunc, args: Sequence[Any], named: Mapping[str, Any]) -> Sequence[Any]:
    """The arguments by position, as Python binds them. An imported input has its old name too."""
    if not named:
        return args
    names, given = parameter_names(function), dict(enumerate(args))
    originals = input_names(function) if isinstance(function, Function) else names
    subject = f"`{function.attrs.get('global_symbol', 'the function')}`"
    for key, value in named.items():
        places = [i for i, name in enumerate(names if key in names else originals) if name == key]
        if not places:
            remedy = suggest(key, names) or f"it takes {_listed(names) or 'none'}"
            raise ArgumentError(f"{subject} has no parameter `{key}`", remedy)
        if len(places) > 1:
            raise ArgumentError(
                f"{subject} has several parameters named `{key}`", "pass them by position"
            )
        if places[0] in given:
            raise ArgumentError(f"{subject} is given `{key}` twice")
        given[places[0]] = value
    if missing := [name for place, name in enumerate(names) if place not in given]:
        raise ArgumentError(f"{subject} is given no argument for {_listed(missing)}")
    return [given[place] for place in range(len(names))]


def _listed(names: Sequence[str]) -> str:
    shown = ", ".join(f"`{name}`" for name in names[:_MOST_LISTED])
    return shown + (f" and {len(names) - _MOST_LISTED} more" if names[_MOST_LISTED:] else "")
