"""Replacing the values of bindings, round after round, until nothing changes."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from heapq import heappop, heappush
from typing import TypeAlias

from rx.analysis import Aliases, bindings_in, has_effect, prerequisites
from rx.core import (
    Binding,
    BindingBlock,
    BlockBuilder,
    Expr,
    Function,
    Id,
    If,
    Rewriter,
    Tuple,
    Var,
    VarBinding,
    bindings_of,
)
from rx.ir import Error, IRModule, WellFormedError, structural_equal
from rx.rewrite import (
    canonicalize,
    eliminate_common_subexpr,
    map_blocks,
    with_bindings,
    with_blocks,
    with_parts,
    without_unused,
)

# Given pure bindings in order, the new value of each that should change. It may be a nest of
# calls, and may use variables that are bound later.
Proposal: TypeAlias = Callable[[Sequence[Binding]], dict[Id, Expr]]

# Beyond one round for each binding, and this growth, the rules are taken to feed themselves.
_SPARE_ROUNDS = 100
_LARGEST_GROWTH = 100


def rewrite_until_settled(func: Function, propose: Proposal, mod: IRModule | None) -> Function:
    """Apply proposals, cleaning up after each round so that one rewrite can expose the next."""
    body = func.body
    if not isinstance(body.body, Tuple):
        return _settled(func, propose, mod)
    # A returned tuple has a variable meanwhile, so that it is treated like any other.
    result = Var("result", body.body.struct_info)
    body = with_blocks(body, [*body.blocks, BindingBlock([VarBinding(result, body.body)])])
    before = with_parts(func, body=with_parts(body, body=result))
    after = _settled(before, propose, mod)
    if after is before:
        return func
    last = bindings_of(after.body)[-1:]
    if last and last[0].var.vid is result.vid and isinstance(last[0].value, Tuple):
        after = with_parts(after, body=with_parts(after.body, body=last[0].value))
        after = without_unused(after, _aliases(after, mod))
    return after


def _settled(func: Function, propose: Proposal, mod: IRModule | None) -> Function:
    size = _size(func)
    for _ in range(size + _SPARE_ROUNDS):
        rewritten = _one_round(func, propose, mod)
        if rewritten is func or structural_equal(rewritten, func):
            return func
        rewritten = _cleaned(rewritten, mod)
        if structural_equal(rewritten, func):
            return func
        func = rewritten
        if _size(func) > _LARGEST_GROWTH * (size + 10):
            break
    raise Error(
        "the rewrite never settles: its results keep matching again",
        "narrow the pattern, or return the expression unchanged once it has the form you want",
    )


def _size(func: Function) -> int:
    return sum(1 for _ in bindings_in(func))


def _aliases(func: Function, mod: IRModule | None) -> Aliases:
    return Aliases({**(mod.by_name if mod else {}), "": func})


def _cleaned(func: Function, mod: IRModule | None) -> Function:
    while True:
        aliases = _aliases(func, mod)
        cleaned = without_unused(eliminate_common_subexpr(canonicalize(func), aliases), aliases)
        if cleaned is func or structural_equal(cleaned, func):
            return cleaned
        func = cleaned


def _one_round(func: Function, propose: Proposal, mod: IRModule | None) -> Function:
    originals: dict[Id, Binding] = {}
    aliases = _aliases(func, mod)

    def changed_run(run: list[Binding]) -> list[Binding]:
        values = propose(run)
        for var in (binding.var for binding in run if isinstance(values.get(binding.var.vid), Var)):
            # Under one name, a write to either would show in the other.
            if aliases.touched_by(var) or aliases.touched_by(values[var.vid]):
                del values[var.vid]
        originals.update({b.var.vid: b for b in run if b.var.vid in values})
        updated = [b._replace(value=values[b.var.vid]) if b.var.vid in values else b for b in run]
        return _in_runnable_order(updated, aliases) if values else run

    def changed_block(block: BindingBlock) -> BindingBlock:
        runs = (changed_run(run) if is_pure else run for run, is_pure in _runs(block, aliases))
        return with_bindings(block, [binding for run in runs for binding in run])

    rewritten = map_blocks(func, lambda blocks: [changed_block(block) for block in blocks])
    if not originals:
        return func
    return _FollowNewValues(originals, mod).rewrite(BlockBuilder(mod).normalize(rewritten))


def _runs(block: BindingBlock, aliases: Aliases) -> Iterator[tuple[list[Binding], bool]]:
    """The stretches of pure bindings, within which order is free, and what separates them."""
    run: list[Binding] = []
    for binding in block.bindings:
        if isinstance(binding.value, If) or has_effect(binding.value):
            yield run, True
            yield [binding], False
            run = []
            continue
        run.append(binding)
        if aliases.written_by(binding.value):
            yield run, True
            run = []
    yield run, True


def _in_runnable_order(bindings: list[Binding], aliases: Aliases) -> list[Binding]:
    """The same order, except that a binding waits until what it needs is there."""
    waiting = [set(earlier) for earlier in prerequisites(bindings, aliases)]
    dependants: list[list[int]] = [[] for _ in bindings]
    for position, earlier in enumerate(waiting):
        for other in earlier:
            dependants[other].append(position)
    ready = [position for position, earlier in enumerate(waiting) if not earlier]
    ordered = []
    while ready:
        position = heappop(ready)
        ordered.append(bindings[position])
        for dependant in dependants[position]:
            waiting[dependant].remove(position)
            if not waiting[dependant]:
                heappush(ready, dependant)
    if len(ordered) < len(bindings):
        stuck = next(b.var for b, earlier in zip(bindings, waiting, strict=True) if earlier)
        raise WellFormedError(
            f"after the rewrite, `{stuck}` would need its own value",
            "leave alone a match whose inputs are computed from its outputs",
        )
    return ordered


class _FollowNewValues(Rewriter):
    """Gives each rewritten variable the StructInfo of its new value, and its users theirs."""

    def __init__(self, originals: dict[Id, Binding], mod: IRModule | None) -> None:
        super().__init__(mod)
        self._originals = originals

    def visit_binding(self, binding: Binding) -> None:
        original = self._originals.get(binding.var.vid)
        if isinstance(original, VarBinding):
            self.rebind(original, self.new_value(binding))
        else:
            super().visit_binding(binding)
