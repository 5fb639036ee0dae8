"""The conditions on sizes that running a call checks. Later shapes may have relied on them."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from contextlib import suppress

from rx.analysis._aliases import callee_and_arguments
from rx.analysis._effects import calls_operator_with
from rx.analysis._variables import bindings_in
from rx.arith import variables_in
from rx.arith.nodes import IntImm
from rx.core import (
    OBJECT,
    BlockBuilder,
    Call,
    Expr,
    Function,
    If,
    MatchCast,
    ShapeExpr,
    Var,
    bounds_of,
    has_open_annotation,
    infer_call,
)
from rx.ir import BaseFunc, Error, Trait
from rx.tir import AssertStmt, PrimFunc, walk


def checks_of(value: Expr, functions: Mapping[str, BaseFunc]) -> set[Hashable]:
    """What a call checks of its operands, and one more if a callee or an arm may check."""
    if type(value) is If:
        return {id(value)} if _may_check(value, functions) else set()
    callee, args = callee_and_arguments(value, functions)
    is_checking = isinstance(callee, Function) and _may_check(callee, functions)
    is_checking |= isinstance(callee, Var) and bool(_symbolic([callee, *args]))  # A local function.
    return operand_checks(value, functions) | ({id(value)} if is_checking else set())


def _checks_signature(func: Function) -> bool:
    is_narrowed = not func.ret_struct_info.is_base_of(func.body.struct_info_ or OBJECT)
    return is_narrowed or bool(bounds_of(func))


def _may_check(root: Function | If, functions: Mapping[str, BaseFunc]) -> bool:
    reached = [root]
    for caller in reached:
        if isinstance(caller, Function) and _checks_signature(caller):
            return True
        for binding in bindings_in(caller):
            value = binding.value
            if type(binding) is MatchCast or has_open_annotation(binding):
                return True
            callee, args = callee_and_arguments(value, functions)
            # A kernel's indices check the inequalities that its operator required.
            if operand_checks(value, functions) or (type(callee) is PrimFunc and _symbolic(args)):
                return True
            if isinstance(callee, Function) and not any(map(callee.same_as, reached)):
                reached.append(callee)
    return False


def _symbolic(values: Sequence[Expr]) -> list[Expr]:
    return [value for value in values if value.struct_info_ and variables_in(value.struct_info_)]


def operand_checks(value: Expr, functions: Mapping[str, BaseFunc]) -> set[Hashable]:
    """What the call's rule cannot prove from its operands alone, and what its kernel asserts."""
    if type(value) is Call and calls_operator_with(Trait.CHECKS, value):
        stated = getattr(value.args[1].struct_info_, "value", None)
        return set() if isinstance(stated, IntImm) and stated.value else {id(value)}
    if type(value) is not Call or not (operands := _symbolic(value.args)):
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
