"""Functions that are handed to another compiler, and the "Composite" ones that they hold."""

from __future__ import annotations

from collections.abc import Mapping

from rx.core import Function
from rx.ir import IRModule
from rx.rewrite import Redirector
from rx.transform._pass import graph_functions


def codegen_of(func: object) -> str | None:
    """The compiler of a composite function: "dnnl" for the pattern "dnnl.conv2d"."""
    name = func.attrs.get("Composite") if isinstance(func, Function) else None
    return None if name is None else str(name).partition(".")[0]


def publish(mod: IRModule, replacements: Mapping[str, Function]) -> IRModule:
    """Replace functions by public ones, each with its "Codegen" at the end of its name."""
    variables = {}
    for name, func in replacements.items():
        symbol = f"{name}_{func.attrs['Codegen']}"
        while symbol in mod:
            symbol += "_"
        del mod[name]
        mod[symbol] = func.with_attr("global_symbol", symbol)
        variables[name] = mod.get_global_var(symbol)
    for name, func in graph_functions(mod) if variables else ():
        if "Codegen" not in func.attrs:
            mod[name] = Redirector(variables).rewrite(func)
    return mod
