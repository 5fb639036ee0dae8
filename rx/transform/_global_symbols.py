"""The passes that make functions' names and their global symbols agree."""

from __future__ import annotations

from rx.core import ExternFunc, Function, with_public_names
from rx.ir import IRModule
from rx.ir.transform import ModulePass, Pass, PassContext, PassInfo, makes_pass
from rx.transform._pass import StandardModulePass


@makes_pass
def AttachGlobalSymbol() -> Pass:
    """Give each function its name as "global_symbol", and kernels the "system_lib_prefix" too."""

    def attach(mod: IRModule, context: PassContext) -> IRModule:
        prefix = mod.attrs.get("system_lib_prefix", "")
        for name, func in list(mod.by_name.items()):
            if not isinstance(func, ExternFunc):
                symbol = name if isinstance(func, Function) else prefix + name
                mod[name] = func.with_attr("global_symbol", symbol)
        return with_public_names(mod)

    return StandardModulePass(attach, PassInfo(0, "AttachGlobalSymbol"))


@makes_pass
def NormalizeGlobalVar() -> Pass:
    """Name each public function after its "global_symbol", renaming private ones in the way."""
    return ModulePass(lambda mod, _: with_public_names(mod), PassInfo(0, "NormalizeGlobalVar"))
