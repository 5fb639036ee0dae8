"""Removing what no entry point needs."""

from __future__ import annotations

from collections.abc import Iterable

from rx.analysis import Aliases, reachable
from rx.core import ExternFunc
from rx.ir import IRModule
from rx.ir.transform import Pass, PassInfo
from rx.rewrite import without_unused
from rx.transform._pass import StandardModulePass, graph_functions


def DeadCodeElimination(entry_functions: Iterable[str] | None = None) -> Pass:
    """Remove unused pure bindings, and the functions that no public or entry function reaches."""
    entries = [entry_functions] if isinstance(entry_functions, str) else list(entry_functions or ())
    return StandardModulePass(
        lambda mod, _: eliminate_dead_code(mod, entries), PassInfo(1, "DeadCodeElimination")
    )


def eliminate_dead_code(mod: IRModule, entries: Iterable[str]) -> IRModule:
    roots = [mod.get_global_var(name).name_hint for name in entries]
    roots += (
        name
        for name, func in mod.by_name.items()
        if "global_symbol" in func.attrs or isinstance(func, ExternFunc)
    )
    aliases = Aliases(mod.by_name)
    for name, func in graph_functions(mod):
        mod[name] = without_unused(func, aliases)
    for name in mod.by_name.keys() - reachable(mod, roots):
        del mod[name]
    return mod
