"""What the interpreter works out about a function once, before its first run."""

from __future__ import annotations

from collections import Counter
from typing import Any, NamedTuple

from rx.core import (
    Binding,
    BlockBuilder,
    Call,
    Expr,
    ExternFunc,
    Function,
    Id,
    If,
    MatchCast,
    SeqExpr,
    StructInfo,
    Var,
    bindings_of,
    post_order_visit,
    shapes_in,
)
from rx.ir import BaseFunc, IRModule, Op, set_field
from rx.runtime._apply import OperatorCall


class Step(NamedTuple):
    binding: Binding
    operator: OperatorCall | None
    arms: tuple[Plan, Plan] | None
    claim: StructInfo | None  # What the program says about the value, and inference could not.
    last_uses: list[Id]  # Values to free after the step.


class Plan(NamedTuple):
    steps: list[Step]
    sequence: SeqExpr
    operators: dict[int, OperatorCall]  # By the call's `id`.


def plan_sequence(seq: SeqExpr) -> Plan:
    steps = list(map(_step, bindings_of(seq)))
    last_step = {step.binding.var.vid: step for step in steps}
    reads: Counter[Id] = Counter()  # Other than as a condition, which a branch checks itself.
    for step in steps:
        reads.update(used := _used(value := step.binding.value, step.claim))
        if isinstance(value, If) and isinstance(value.cond, Var):
            reads[value.cond.vid] -= 1
        for vid in used:
            if vid in last_step:
                last_step[vid] = step
    kept = set(_used(seq.body, None))
    for vid, step in last_step.items():
        if vid not in kept:
            step.last_uses.append(vid)
    # TVM never checks what a packed function returns, and programs annotate it loosely.
    reads.update(kept)
    steps = [
        step._replace(claim=None)
        if _is_packed_call(step.binding) and not reads[step.binding.var.vid]
        else step
        for step in steps
    ]
    return Plan(steps, seq, {id(s.operator.call): s.operator for s in steps if s.operator})


def _is_packed_call(binding: Binding) -> bool:
    value = binding.value
    is_packed = isinstance(value, Call) and isinstance(value.op, ExternFunc)
    return is_packed and not isinstance(binding, MatchCast)


def _step(binding: Binding) -> Step:
    value = binding.value
    is_operator = isinstance(value, Call) and type(value.op) is Op
    arms = None
    if isinstance(value, If):
        arms = plan_sequence(value.true_branch), plan_sequence(value.false_branch)
    claim: Any = binding.struct_info if isinstance(binding, MatchCast) else binding.var.struct_info_
    is_foreign = isinstance(value, Call) and not is_operator and value.sinfo_args
    is_inferred = claim and value.struct_info_ and claim.is_base_of(value.struct_info_)
    if is_inferred and not is_foreign and not isinstance(binding, MatchCast):
        claim = None
    return Step(binding, OperatorCall(value) if is_operator else None, arms, claim, [])  # type: ignore[arg-type]


def _used(expr: Expr, claim: StructInfo | None) -> list[Id]:
    used: list[Id] = []

    def note(node: Expr) -> None:
        if isinstance(node, Var):
            used.append(node.vid)

    for root in (expr, *(shapes_in(claim) if claim else ())):
        post_order_visit(root, note)
    return used


def _is_normal(function: Function) -> bool:
    return bool(function.body.blocks and function.body.struct_info_)


def plan_function(function: Function, module: IRModule) -> Plan:
    if function._plan is None:
        normal = function if _is_normal(function) else BlockBuilder(module).normalize(function)
        set_field(function, "_plan", plan_sequence(normal.body))
    return function._plan  # type: ignore[no-any-return]


def normal_form(function: BaseFunc, module: IRModule) -> BaseFunc:
    """A function with the very variables that it runs with."""
    if not isinstance(function, Function) or _is_normal(function):
        return function
    return function._replace(body=plan_function(function, module).sequence)
