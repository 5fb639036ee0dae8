"""Finding the passes that a command line names."""

from __future__ import annotations

import sys
from functools import reduce
from pathlib import Path
from pkgutil import resolve_name
from runpy import run_path
from typing import Any

import rx
from rx.cli._files import UsageError, read_bytes
from rx.ir import suggest

PASSES_HELP = "built-in passes, or your own as FILE.py:NAME or MODULE:NAME, which runs that code"


def built_in_pass(name: str) -> Any:
    if maker := rx.transform.pass_maker(name):
        return maker()
    if name[:1].isupper() and name in dir(rx.transform):
        raise UsageError(f"{name} needs arguments", "run it from Python")
    remedy = suggest(name, rx.transform.pass_summaries()) or "`rx opt --list` shows the passes"
    raise UsageError(f"no pass is named {name!r}", remedy)


def named_passes(names: str) -> tuple[Any, str]:
    """One pass that runs those of a list, and a Python expression for it."""
    passes, spellings = zip(*(_named_pass(name.strip()) for name in names.split(",")), strict=True)
    if len(passes) == 1:
        return passes[0], spellings[0]

    def in_turn(module: rx.IRModule) -> rx.IRModule:  # A `Sequential` would skip some by level.
        return reduce(lambda result, step: step(result), passes, module)

    in_turn.__name__ = names
    return in_turn, "lambda mod: " + reduce(lambda inner, p: f"{p}({inner})", spellings, "mod")


def _named_pass(text: str) -> tuple[Any, str]:
    place, _, name = text.rpartition(":")
    if not place:
        return built_in_pass(name), f"rx.transform.{name}()"
    is_file = place.endswith(".py")
    if is_file:
        read_bytes(place, 0)
    sys.path.insert(0, str(Path(place).parent) if is_file else "")  # As `python` itself does.
    try:
        defined = run_path(place) if is_file else vars(resolve_name(place))
    except Exception as error:  # The user's code may fail in any way.
        raise UsageError(f"cannot load {place}: {type(error).__name__}: {error}") from None
    if name not in defined or not name.isidentifier():
        raise UsageError(f"{place} defines nothing named {name!r}", suggest(name, defined))
    loader = f"runpy.run_path({place!r})[{name!r}]"
    spelling = loader if is_file else f"importlib.import_module({place!r}).{name}"
    if not isinstance(found := defined[name], type):
        return found, spelling
    try:
        return found(), f"{spelling}()"
    except TypeError as error:
        raise UsageError(f"cannot make {name}: {error}", "name an instance of it") from None
