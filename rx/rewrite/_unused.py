"""Removing the bindings that nothing needs."""

from __future__ import annotations

from typing import TypeVar

from rx.analysis._effects import has_effect
from rx.analysis._variables import needs, shape_vars_in, uses
from rx.core._expr import Function, Id, If, MatchCast, SeqExpr, Var
from rx.ir._errors import KindError
from rx.ir._walk import Steps, trampoline
from rx.rewrite._structure import with_bindings, with_blocks, with_parts, with_sequences

__all__ = ["remove_all_unused"]

Body = TypeVar("Body", Function, SeqExpr)


def remove_all_unused(func: Body) -> Body:
    """Drop each binding whose variable is unused. Impure calls and `match_cast`s stay."""
    if isinstance(func, SeqExpr):
        return trampoline(_Liveness().prune(func))
    if not isinstance(func, Function):
        raise KindError(f"expected a graph-level function, got {type(func).__name__}")
    return with_parts(func, body=remove_all_unused(func.body))  # type: ignore[no-any-return]


class _Liveness:
    def __init__(self) -> None:
        self._live: set[Id] = set()

    def prune(self, seq: SeqExpr) -> Steps[SeqExpr]:
        live, blocks = self._live, []
        live.update(var.vid for var in uses(seq.body))
        for block in reversed(seq.blocks):
            kept = []
            for binding in reversed(block.bindings):
                value = binding.value
                # A cast checks its value, and may define variables that later dimensions use.
                if binding.var.vid in live or type(binding) is MatchCast or has_effect(value):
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
