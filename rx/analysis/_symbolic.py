"""Which symbolic variables a StructInfo or an expression defines and uses."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

from rx.analysis._variables import walk
from rx.arith import Dim, normal_form, variables_in
from rx.arith.nodes import IntImm, PrimExpr
from rx.arith.nodes import Var as ScalarVar
from rx.core import (
    Binding,
    Call,
    Expr,
    FuncStructInfo,
    Function,
    MatchCast,
    PrimStructInfo,
    PrimValue,
    ShapeExpr,
    StructInfo,
    TensorStructInfo,
    TupleStructInfo,
    as_struct_info,
    definable_variables,
    scalars_in,
)

__all__ = [
    "collect_non_negative_expressions",
    "definable_tir_vars_in_struct_info",
    "defined_symbolic_vars",
    "free_symbolic_vars",
    "tir_vars_in_struct_info",
]


def _variables(scalars: Iterable[PrimExpr]) -> list[ScalarVar]:
    return list(dict.fromkeys(var for scalar in scalars for var in variables_in(scalar)))


def tir_vars_in_struct_info(sinfo: StructInfo) -> list[ScalarVar]:
    """The symbolic variables that a StructInfo mentions, in order."""
    return _variables(scalars_in(as_struct_info(sinfo)))


def definable_tir_vars_in_struct_info(sinfo: StructInfo) -> list[ScalarVar]:
    """The symbolic variables that stand alone in a StructInfo, so that a value can bind them."""
    return definable_variables([as_struct_info(sinfo)])


def collect_non_negative_expressions(sinfo: StructInfo) -> list[PrimExpr]:
    """The distinct symbolic dimensions in a StructInfo, in order."""
    sizes = {}
    pending = [as_struct_info(sinfo)]
    while pending:
        part = pending.pop()
        if isinstance(part, TupleStructInfo):
            pending += reversed(part.fields)
        elif not isinstance(part, (PrimStructInfo, FuncStructInfo)):
            sizes.update({normal_form(s): s for s in scalars_in(part) if type(s) is not IntImm})
    return list(sizes.values())


def _patterns(node: Any) -> list[StructInfo]:
    if isinstance(node, Function):
        return [param.struct_info for param in node.params]
    return [node.struct_info] if isinstance(node, MatchCast) else []


def _scalars(node: Any) -> Iterator[PrimExpr]:
    infos = _patterns(node)
    if isinstance(node, ShapeExpr):
        yield from node.values
    elif isinstance(node, PrimValue):
        yield node.value
    elif isinstance(node, Call):
        infos += node.sinfo_args
    elif isinstance(node, Function):
        infos.append(node.ret_struct_info)
    elif isinstance(node, Binding) and node.var.struct_info_ is not None:
        infos.append(node.var.struct_info_)
    for sinfo in infos:
        yield from scalars_in(sinfo, into_functions=False)


def mentioned_symbolic_vars(root: Expr | Binding) -> list[ScalarVar]:
    """The symbolic variables in the values and annotations under a node, in order."""
    return _variables(scalar for node in walk(root) for scalar in _scalars(node))


def defined_symbolic_vars(func: Expr | Binding) -> list[ScalarVar]:
    """The symbolic variables that parameters and `match_cast`s define, in order."""
    return definable_variables(sinfo for node in walk(func) for sinfo in _patterns(node))


def free_symbolic_vars(func: Expr) -> list[ScalarVar]:
    """The symbolic variables that a function uses but does not define, in order."""
    defined = set(defined_symbolic_vars(func))
    return [var for var in mentioned_symbolic_vars(func) if var not in defined]


def known_dims(sinfo: StructInfo) -> tuple[Dim, ...] | None:
    """A tensor's dimensions, if there is an expression for each."""
    dims = sinfo._normal_dims() if isinstance(sinfo, TensorStructInfo) else None
    return None if dims is None or None in dims else dims  # type: ignore[return-value]
