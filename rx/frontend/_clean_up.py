"""The last step of an import."""

from __future__ import annotations

from rx.core import Function
from rx.ir import IRModule
from rx.rewrite import canonicalize, remove_all_unused
from rx.transform import regrouped


def clean_up(mod: IRModule) -> IRModule:
    """Drop dead bindings, and put the rest in dataflow blocks.

    An importer can thus emit into an ordinary block, which may hold branches too.
    """
    mod = mod.clone()
    for name, function in list(mod.by_name.items()):
        if isinstance(function, Function):
            function = regrouped(remove_all_unused(function), min_size=1)
            mod[name] = canonicalize(function, mod, inline_constants=False)  # Weights keep names.
    return mod
