"""Replacing parts of a model before it is traced."""

from __future__ import annotations

from typing import Any

from rx.frontend.nn._containers import ModuleDict, ModuleList, ParameterDict, ParameterList
from rx.frontend.nn._module import Effect, Module
from rx.frontend.nn._tensor import Parameter
from rx.ir import KindError

__all__ = ["Mutator"]

_VISITS = {
    ModuleDict: "visit_moduledict",
    ModuleList: "visit_modulelist",
    ParameterDict: "visit_parameterdict",
    ParameterList: "visit_parameterlist",
    Module: "visit_module",
    Effect: "visit_effect",
    Parameter: "visit_param",
}


class Mutator:
    """Each `visit_*` gets a part with its dotted name, and returns what takes its place."""

    def visit(self, name: str, node: Any) -> Any:
        """Visit what a node holds, and replace it in place."""
        for key, member in list(node._members()) if isinstance(node, Module) else ():
            if kind := next((kind for kind in _VISITS if isinstance(member, kind)), None):
                path = f"{name}.{key}" if name else str(key)
                if (new := getattr(self, _VISITS[kind])(path, member)) is None:
                    remedy = "return the node to keep it"
                    raise KindError(f"`{_VISITS[kind]}` returned None for `{path}`", remedy)
                node._replace_member(key, new)
        return node

    def visit_module(self, name: str, node: Any) -> Any:
        return self.visit(name, node)

    visit_moduledict = visit_modulelist = visit_parameterdict = visit_parameterlist = visit_module
    visit_effect = visit_param = visit_module
