"""Which functions of a module refer to which."""

from __future__ import annotations

from collections.abc import Iterable

from rx.analysis._variables import bindings_in, walk
from rx.core import Call, Function, Var
from rx.ir import BaseFunc, GlobalVar, IRModule, KindError, Op, Steps, post_order, trampoline

__all__ = ["detect_recursion"]


def referenced_names(func: BaseFunc) -> list[str]:
    """The name of a module's function for each time that a function of either level names one."""
    if not isinstance(func, Function):
        return [node.name_hint for node in post_order(func) if isinstance(node, GlobalVar)]
    names: list[str] = []
    for root in (*(b.value for block in func.body.blocks for b in block.bindings), func.body.body):
        if type(root) is Call and type(root.op) is Op:
            for arg in root.args:
                if not isinstance(arg, Var):
                    break
            else:
                continue  # The usual case: an operator on variables.
        names += (node.name_hint for node in walk(root) if type(node) is GlobalVar)
    return names


def reachable(mod: IRModule, roots: Iterable[str]) -> set[str]:
    """The names of some functions, and of all that they refer to, however indirectly."""
    found = set(roots)
    pending = list(found)
    # Once every function is found, there is no need to look into the rest.
    while pending and len(found) < len(mod.by_name):
        new = (set(referenced_names(mod[pending.pop()])) & mod.by_name.keys()) - found
        found |= new
        pending += new
    return found


def only_called_directly(mod: IRModule) -> dict[str, list[Call]]:
    """The calls of each private graph-level function that nothing uses in any other way."""
    calls: dict[str, list[Call]] = {
        name: []
        for name, func in sorted(mod.by_name.items())
        if isinstance(func, Function) and "global_symbol" not in func.attrs
    }
    mentions = dict.fromkeys(calls, 0)
    for func in mod.by_name.values() if calls else ():
        for name in referenced_names(func):
            mentions[name] = mentions.get(name, 0) + 1
        for binding in bindings_in(func) if isinstance(func, Function) else ():
            if isinstance(call := binding.value, Call) and isinstance(call.op, GlobalVar):
                calls.get(call.op.name_hint, []).append(call)
    return {name: found for name, found in calls.items() if len(found) == mentions[name]}


def call_groups(mod: IRModule) -> list[list[str]]:
    """The strongly connected groups of graph-level functions, callees first (Tarjan)."""
    functions = {name: f for name, f in sorted(mod.by_name.items()) if isinstance(f, Function)}
    lowest: dict[str, int] = {}
    open_names: list[str] = []
    groups: list[list[str]] = []

    def visit(name: str) -> Steps[None]:
        position = lowest[name] = len(open_names)
        open_names.append(name)
        for callee in referenced_names(functions[name]):
            if callee in functions:
                if callee not in lowest:
                    yield visit(callee)
                lowest[name] = min(lowest[name], lowest[callee])
        if lowest[name] == position:
            groups.append(sorted(open_names[position:]))
            del open_names[position:]
            lowest.update(dict.fromkeys(groups[-1], len(functions)))

    for name in functions:
        if name not in lowest:
            trampoline(visit(name))
    return groups


def detect_recursion(mod: IRModule) -> list[list[GlobalVar]]:
    """The groups of graph-level functions that refer to one another, or alone to themselves."""
    if not isinstance(mod, IRModule):
        raise KindError(f"expected a module, got {type(mod).__name__}")
    return [
        [mod.get_global_var(name) for name in group]
        for group in call_groups(mod)
        if len(group) > 1 or group[0] in referenced_names(mod[group[0]])
    ]
