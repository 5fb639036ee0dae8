"""Inferring a finished function again, to check its annotations and learn what it requires."""

from __future__ import annotations

from rx import arith
from rx.analysis._variables import named_functions
from rx.arith import Condition
from rx.core import (
    BaseCheckResult,
    Binding,
    BlockBuilder,
    Call,
    Function,
    If,
    MatchCast,
    Requirement,
    SeqExpr,
    StructInfo,
    base_check,
    bindings_of,
    bounds_of,
    infer_call,
)
from rx.ir import Error, IRModule, Op, Steps, WellFormedError, trampoline

__all__ = ["requirements"]


class Reinference:
    """One walk over functions, which changes nothing in them."""

    def __init__(self, module: IRModule | None) -> None:
        self.builder = BlockBuilder(module)
        self._scope = self.builder.scope
        self._conflicts: list[tuple[Binding, Error]] = []

    def conflicts(self, func: Function) -> list[tuple[Binding, Error]]:
        """The bindings that cannot be inferred, or whose annotation can never hold."""
        self._conflicts = []
        with self.builder.activated():
            self.builder.begin_block()
            trampoline(self._function(func))
        return self._conflicts

    def _function(self, func: Function) -> Steps[None]:
        self._scope.enter(func.params)
        # Listed, but not assumed: no shape may rest on what `without_attr` can take away.
        for claim in (arith.as_claim(bound.condition) for bound in bounds_of(func)):
            if isinstance(claim, Condition) and not self._scope.facts.proves(claim):
                self._scope.requirements.append(Requirement(claim, func.span))
        yield self._sequence(func.body)
        self._scope.leave()

    def _sequence(self, seq: SeqExpr) -> Steps[None]:
        self._scope.enter()
        for binding in bindings_of(seq):
            value = binding.value
            if isinstance(value, Function):
                yield self._function(value)
            elif isinstance(value, If):
                yield self._sequence(value.true_branch)
                yield self._sequence(value.false_branch)
            self._scope.span = value.span or binding.span
            try:
                self._binding(binding)
            except Error as error:
                self._conflicts.append((binding, error))
        self._scope.leave()

    def _binding(self, binding: Binding) -> None:
        value, inferred = binding.value, binding.value.struct_info_
        if inferred is None:
            return
        if isinstance(value, Call):
            parts = value.args if type(value.op) is Op else (value.op, *value.args)
            if all(part.struct_info_ for part in parts):
                inferred = infer_call(value, self.builder)
                self._compare(binding, value.struct_info, inferred)
        self.builder.append(binding)
        if isinstance(binding, MatchCast):
            inferred = binding.struct_info
        if binding.var.struct_info_ is not None:
            self._compare(binding, binding.var.struct_info_, inferred)

    def _compare(self, binding: Binding, annotated: StructInfo, inferred: StructInfo) -> None:
        # Either side may know more than the other. Only a contradiction is a fault.
        if annotated is inferred:
            return
        if base_check(annotated, inferred, self._scope.facts) is BaseCheckResult.FAIL_L0:
            raise WellFormedError(
                f"`{binding.var.name_hint}` is annotated {annotated}, but its value is {inferred}",
                "correct the annotation, or leave it out",
            )


def requirements(obj: IRModule | Function) -> list[Requirement]:
    """The conditions on sizes that are left for run time to check, each with its place."""
    reinference = Reinference(obj if isinstance(obj, IRModule) else None)
    for _, func in named_functions(obj):
        for binding, error in reinference.conflicts(func):
            raise error.at(binding.span)
    return reinference.builder.scope.requirements
