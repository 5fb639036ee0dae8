"""Removing the bindings that nothing needs."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable
from typing import TypeVar

from rx.analysis import Aliases, checks_of, has_effect, needs, shape_vars_in, uses
from rx.core import (
    Binding,
    Function,
    Id,
    If,
    MatchCast,
    SeqExpr,
    Var,
    bindings_of,
    has_open_annotation,
)
from rx.ir import KindError, Steps, trampoline
from rx.rewrite._structure import with_bindings, with_blocks, with_parts, with_sequences

Body = TypeVar("Body", Function, SeqExpr)


def remove_all_unused(func: Body) -> Body:
    """Drop each binding whose variable is unused, unless it has an effect, writes or checks."""
    if not isinstance(func, (Function, SeqExpr)):
        raise KindError(f"expected a graph-level function, got {type(func).__name__}")
    return without_unused(func, Aliases({"": func} if isinstance(func, Function) else {}))


def without_unused(func: Body, aliases: Aliases) -> Body:
    """The same, knowing what the functions that it calls do."""
    if isinstance(func, SeqExpr):
        return trampoline(_Liveness(aliases).prune(func))
    return with_parts(func, body=without_unused(func.body, aliases))  # type: ignore[no-any-return]


def mere_checks(func: Function, aliases: Aliases) -> set[Id]:
    """The unused bindings that stay for a condition on sizes which no other checks."""
    liveness = _Liveness(aliases)
    trampoline(liveness.prune(func.body))
    return liveness.mere_checks


class _Liveness:
    def __init__(self, aliases: Aliases) -> None:
        self.mere_checks: set[Id] = set()
        self._aliases = aliases
        self._live: set[Id] = set()
        self._checkers: dict[int, Counter[Hashable]] = {}  # For a sequence, by condition.

    def _must_run(self, binding: Binding, seq: SeqExpr) -> bool:
        value, functions = binding.value, self._aliases.functions
        # A cast checks its value, and may define variables that later dimensions use.
        if type(binding) is MatchCast or has_open_annotation(binding):
            return True
        if has_effect(value) or self._aliases.written_by(value):
            return True
        if not (conditions := checks_of(value, functions)):
            return False
        if id(seq) not in self._checkers:
            everyone = (c for b in bindings_of(seq) for c in checks_of(b.value, functions))
            self._checkers[id(seq)] = Counter(everyone)
        checkers = self._checkers[id(seq)]
        if all(checkers[condition] > 1 for condition in conditions):
            checkers.subtract(conditions)
            return False
        self.mere_checks.add(binding.var.vid)
        return True

    def prune(self, seq: SeqExpr) -> Steps[SeqExpr]:
        live, blocks = self._live, []
        live.update(var.vid for var in uses(seq.body))
        for block in reversed(seq.blocks):
            kept = []
            for binding in reversed(block.bindings):
                value = binding.value
                if binding.var.vid in live or self._must_run(binding, seq):
                    if isinstance(value, (If, Function)):
                        binding = yield with_sequences(binding, self.prune)
                        needed = _needed_by_header(value) + shape_vars_in(binding.var.struct_info_)
                    else:
                        needed = needs(binding)
                    for var in needed:
                        live.add(var.vid)
                    kept.append(binding)
            blocks.append(with_bindings(block, kept[::-1]))
        return with_blocks(seq, reversed(blocks))


def _needed_by_header(value: If | Function) -> list[Var]:
    if isinstance(value, If):
        return uses(value.cond)
    return [var for param in value.params for var in shape_vars_in(param.struct_info)]
