"""The last step of an import."""

from __future__ import annotations

from rx.analysis import contains_impure_call
from rx.core import Function
from rx.ir import IRModule
from rx.rewrite import canonicalize, remove_all_unused
from rx.transform import regrouped


def clean_up(mod: IRModule) -> IRModule:
    """Drop dead bindings, put the rest in dataflow blocks, and mark a function with effects.

    An importer can thus emit into an ordinary block, which may hold branches and draws too.
    """
    mod = mod.clone()
    for name, function in list(mod.by_name.items()):
        if isinstance(function, Function):
            if function.is_pure and contains_impure_call(function):
                function = Function(function.params, function.body, None, False, function.attrs)
            function = regrouped(remove_all_unused(function), min_size=1)
            mod[name] = canonicalize(function, mod, inline_constants=False)  # Weights keep names.
    return mod
