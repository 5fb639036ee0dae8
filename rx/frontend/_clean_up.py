"""The last step of an import."""

from __future__ import annotations

from rx.analysis._unused import remove_all_unused
from rx.core._expr import Function
from rx.ir._module import IRModule
from rx.transform._to_dataflow import ConvertToDataflow


def clean_up(mod: IRModule) -> IRModule:
    """Drop dead bindings, and put the rest in dataflow blocks.

    An importer can thus emit into an ordinary block, which may hold branches too.
    """
    mod = mod.clone()
    for name, function in list(mod.by_name.items()):
        if isinstance(function, Function):
            mod[name] = remove_all_unused(function)
    return ConvertToDataflow(min_size=1)(mod)
