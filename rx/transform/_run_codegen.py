"""Handing the functions that are marked for another compiler to that compiler."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from hashlib import sha256
from typing import Any

from rx import op
from rx.analysis import reachable, referenced_names, walk
from rx.core import Call, Constant, ExternFunc, Function, Rewriter, Tuple, TupleStructInfo
from rx.ir import GlobalVar, IRModule, KindError, UnknownNameError, get_global_func, register_func
from rx.ir.transform import Pass, PassContext, PassInfo
from rx.transform._pass import StandardModulePass, find_function, graph_functions


def RunCodegen(
    target_options: Mapping[str, Mapping[str, Any]] | None = None,
    entry_functions: Sequence[str] | None = None,
) -> Pass:
    """Compile the "Codegen" functions that the entry functions, by default all, call.

    The compiler NAME is the registered function "relax.ext.NAME". It is called with a list of
    functions, `target_options[NAME]` and a name for each constant. It returns a Python function
    for each, which gets the arguments and then the outputs to fill, as from `call_dps_packed`.
    """

    def run(mod: IRModule, context: PassContext) -> IRModule:
        functions = dict(graph_functions(mod))
        external = {name for name, func in functions.items() if "Codegen" in func.attrs}
        entries = [find_function(mod, name)[0] for name in entry_functions or ()] or functions
        callers = sorted(reachable(mod, entries) & functions.keys() - external)
        called = {name for caller in callers for name in referenced_names(mod[caller])} & external
        by_compiler: dict[str, dict[str, Function]] = {}
        for name in sorted(called):
            by_compiler.setdefault(str(mod[name].attrs["Codegen"]), {})[name] = mod[name]
        symbols: dict[str, str] = {}
        for compiler, group in by_compiler.items():
            symbols |= _compiled(compiler, group, dict((target_options or {}).get(compiler, {})))
        mod.update({name: _CallReplacer(mod, symbols).rewrite(mod[name]) for name in callers})
        for name in called - reachable(mod, mod.by_name.keys() - called):
            del mod[name]
        return mod

    return StandardModulePass(run, PassInfo(0, "RunCodegen"))


def _compiled(compiler: str, group: dict[str, Function], options: dict[str, Any]) -> dict[str, str]:
    """Compile some functions, and give the name under which each one's code is registered."""
    if (generate := get_global_func(f"relax.ext.{compiler}", allow_missing=True)) is None:
        remedy = f'register one with `@rx.register_func("relax.ext.{compiler}")`'
        raise UnknownNameError(f"there is no code generator for {compiler!r}", remedy)
    constants = {
        node: f"{name}_const_{index}"
        for name, func in group.items()
        for index, node in enumerate(node for node in walk(func) if isinstance(node, Constant))
    }
    code = generate(list(group.values()), options, constants)
    if not (isinstance(code, Sequence) and len(code) == len(group) and all(map(callable, code))):
        wanted = f"a list with a Python function for each of the {len(group)} that it gets"
        raise KindError(f"`relax.ext.{compiler}` must return {wanted}, not {code!r}")
    symbols = {}
    for (name, func), compiled in zip(group.items(), code, strict=True):
        # All modules share the registry, and may use one name for different functions.
        digest = sha256(f"{func.script()}{options}".encode()).hexdigest()
        symbols[name] = f"{name}_{digest[:16]}"
        register_func(symbols[name], compiled)
    return symbols


class _CallReplacer(Rewriter):
    def __init__(self, mod: IRModule, symbols: Mapping[str, str]) -> None:
        super().__init__(mod)
        self._symbols = symbols

    def visit_call_(self, call: Call) -> Any:
        result, call = call.struct_info, super().visit_call_(call)
        if not (isinstance(call.op, GlobalVar) and call.op.name_hint in self._symbols):
            return call
        outputs = list(result.fields) if isinstance(result, TupleStructInfo) else [result]
        filled = op.call_dps_packed(
            ExternFunc(self._symbols[call.op.name_hint]), call.args, outputs
        )
        # A lone output comes back bare.
        return (
            Tuple([filled]) if isinstance(result, TupleStructInfo) and not outputs[1:] else filled
        )
