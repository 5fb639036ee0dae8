"""The passes that tidy a module: normal form, and no aliases, repeats or dead code."""

from __future__ import annotations

from collections.abc import Iterable

from rx.analysis import Aliases, reachable
from rx.core import ExternFunc, Function, builder_over
from rx.ir import IRModule
from rx.ir.transform import Pass, PassInfo, makes_pass
from rx.rewrite import canonicalize, eliminate_common_subexpr, without_unused
from rx.transform._pass import StandardFunctionPass, StandardModulePass, as_names, graph_functions


@makes_pass
def Normalize() -> Pass:
    """Bind nested calls to variables, join neighbouring blocks, and infer missing StructInfo."""
    return StandardFunctionPass(
        lambda func, mod, _: builder_over(mod).normalize(func), PassInfo(1, "Normalize")
    )


@makes_pass
def CanonicalizeBindings() -> Pass:
    """Remove aliases and needless casts, see through tuples, and inline constants.

    Afterwards a dataflow block outputs exactly the variables that are used outside it.
    """
    return StandardFunctionPass(
        lambda func, mod, _: canonicalize(func, mod), PassInfo(0, "CanonicalizeBindings")
    )


@makes_pass
def EliminateCommonSubexpr(call_only: bool = False) -> Pass:
    """Bind a repeated pure value to the variable that has it already, and use that one.

    With `call_only`, only calls count. `CanonicalizeBindings` removes the aliases that are left.
    """

    def eliminate(func: Function, mod: IRModule, aliases: Aliases) -> Function:
        return eliminate_common_subexpr(func, aliases, mod, call_only)

    return StandardFunctionPass(eliminate, PassInfo(1, "EliminateCommonSubexpr"))


@makes_pass
def DeadCodeElimination(entry_functions: Iterable[str] | None = None) -> Pass:
    """Remove unused pure bindings, and the functions that no public or entry function reaches."""
    entries = as_names(entry_functions)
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
