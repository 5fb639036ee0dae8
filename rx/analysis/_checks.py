"""The conditions on sizes that running a call checks. Later shapes may have relied on them."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from contextlib import suppress

from rx.analysis._aliases import callee_and_arguments
from rx.arith import variables_in
from rx.core import BlockBuilder, Call, Expr, ShapeExpr, Var, infer_call
from rx.ir import BaseFunc, Error
from rx.tir import AssertStmt, PrimFunc, walk


def checks_of(value: Expr, functions: Mapping[str, BaseFunc]) -> set[Hashable]:
    """What the call's rule cannot prove from its operands alone, and what its kernel asserts."""
    if type(value) is not Call:
        return set()
    operands = [arg for arg in value.args if arg.struct_info_ and variables_in(arg.struct_info_)]
    if not operands:
        return set()
    alone = BlockBuilder()
    # That the dimensions in a literal shape are not negative is the call's to check.
    alone.begin_scope([Var("x", x.struct_info) for x in operands if type(x) is not ShapeExpr])
    with suppress(Error):
        infer_call(value, alone)
    found: set[Hashable] = {condition for condition, _ in alone.scope.requirements}
    callee, _ = callee_and_arguments(value, functions)
    if isinstance(callee, PrimFunc) and any(isinstance(n, AssertStmt) for n in walk(callee.body)):
        found.add(id(value))
    return found
