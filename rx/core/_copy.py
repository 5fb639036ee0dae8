"""Copies of functions that share no variable with the original."""

from __future__ import annotations

from typing import Any

from rx.arith.nodes import Var as ScalarVar
from rx.core._expr import Function, Id, MatchCast, Var
from rx.core._lattice import definable_variables
from rx.core._struct_info import StructInfo
from rx.ir import GlobalVar, Node, RelaxExpr, post_order, rewrite, set_field

__all__ = ["copy_with_new_vars"]


def copy_with_new_vars(func: Function) -> Function:
    """An equal function in which every variable that it defines, symbolic ones too, is new."""
    defined: list[Var] = []
    patterns: list[StructInfo] = []
    for node in post_order(func):
        if isinstance(node, Function):
            defined += node.params
            patterns += (param.struct_info for param in node.params)
        elif hasattr(node, "var") and isinstance(node.var, Var):
            defined.append(node.var)
            patterns += [node.struct_info] if isinstance(node, MatchCast) else []
    ids = {var.vid: Id(var.name_hint) for var in defined}
    sizes: dict[Node, Node] = {var: var._replace() for var in definable_variables(patterns)}

    def renamed(old: Any, new: Any) -> Any:
        if isinstance(old, ScalarVar):
            return sizes.get(old, old)
        if isinstance(old, Var):
            return new._replace(vid=ids[old.vid]) if old.vid in ids else old
        is_inferred = isinstance(old, RelaxExpr) and not isinstance(old, GlobalVar)
        if is_inferred and old.struct_info_ is not None:
            sinfo = rewrite(old.struct_info_, renamed)
            if new.struct_info_ is None or (new is old and sinfo is not old.struct_info_):
                new = old._replace() if new is old else new
                set_field(new, "struct_info_", sinfo)
        return new

    return rewrite(func, renamed)  # type: ignore[no-any-return]
