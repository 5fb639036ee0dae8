"""Loops as copies of their bodies."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from rx.arith import normal_form, substitute
from rx.arith.nodes import Var
from rx.ir import ArgumentError, UnknownNameError, suggest
from rx.ir.transform import PassContext
from rx.tir._function import PrimFunc
from rx.tir._inspect import has_reduction, is_stable
from rx.tir._stmt import (
    AttrStmt,
    Bind,
    BufferStore,
    Evaluate,
    For,
    ForKind,
    Stmt,
    statements_in,
    stmt_seq,
)
from rx.tir.analysis._paths import inside
from rx.tir.stmt_functor import StmtMutator, renew_defs
from rx.tir.transform._blocks import lower_blocks
from rx.tir.transform._jumps import lower_jumps

_MOST_STATEMENTS = 1 << 16
_DEFAULTS = {"auto_max_step": 0, "auto_max_depth": 8, "auto_max_extent": 0, "explicit_unroll": True}
_PRAGMAS = {
    "pragma_auto_unroll_max_step": "auto_max_step",
    "pragma_unroll_explicit": "explicit_unroll",
}


def unroll_loop(func: PrimFunc, /, **settings: int) -> PrimFunc:
    """Replace each `T.unroll` loop by copies of its body, and so also short innermost loops.

    A serial loop is short if it has at most `auto_max_extent` iterations, or runs at most
    `auto_max_step` statements, and holds at most `auto_max_depth` levels of unrolled loops. Without
    `explicit_unroll`, a longer one than `auto_max_extent` is only marked. These come from the
    arguments, or else from "tirx.UnrollLoop" in the `config` of the `PassContext`.
    """
    config = PassContext.current().config
    settings = {**config.get("tir.UnrollLoop", {}), **config.get("tirx.UnrollLoop", {}), **settings}
    for name in settings.keys() - _DEFAULTS.keys():
        raise UnknownNameError(f"UnrollLoop has no setting {name!r}", suggest(name, _DEFAULTS))
    func = lower_jumps(func)
    func = lower_blocks(func) if has_reduction(func.body) else func
    return func.with_body(_Unroller(_DEFAULTS | settings).visit_stmt(func.body))


class _Unroller(StmtMutator):
    def __init__(self, settings: Mapping[str, int]) -> None:
        self._settings = settings
        self._depth = 0  # Of the unrolled loops in the body so far.

    def visit_attr_stmt_(self, op: AttrStmt) -> Any:
        if op.attr_key not in _PRAGMAS:
            return self.visit_stmt_default_(op)
        outer = self._settings
        self._settings = {**outer, _PRAGMAS[op.attr_key]: int(op.value)}  # type: ignore[call-overload]
        body, self._settings = self.visit_stmt(op.body), outer
        return body

    def visit_for_(self, op: For) -> Stmt:
        beside, self._depth = self._depth, 0
        loop: For = self.visit_stmt_default_(op)
        extent, inner = normal_form(loop.extent), self._depth
        is_chosen = loop.kind == ForKind.UNROLLED or self._is_short(loop, inner)
        self._depth = max(beside, inner + is_chosen)
        if not is_chosen:
            return loop
        if not isinstance(extent, int):
            message = f"a loop of `{loop.extent}` steps cannot be unrolled"
            raise ArgumentError(message, "split off a constant number first", loop.span)
        if not self._settings["explicit_unroll"] and extent > self._settings["auto_max_extent"]:
            return loop._replace(kind=int(ForKind.UNROLLED))
        if extent * len(list(statements_in(loop.body))) > _MOST_STATEMENTS:
            message = f"unrolling this loop would give more than {_MOST_STATEMENTS} statements"
            raise ArgumentError(message, "unroll only its inner part", loop.span)
        start = loop.min if is_stable(loop.min) else Var("start", loop.min.dtype)
        copies = (substitute(loop.body, {loop.loop_var: start + n}) for n in range(extent))
        first = [] if start is loop.min else [Bind(start, loop.min)]  # type: ignore[arg-type]
        return stmt_seq(*first, *map(renew_defs, copies))

    def _is_short(self, loop: For, depth: int) -> bool:
        extent, steps, limits = normal_form(loop.extent), _steps_in(loop), self._settings
        return (
            loop.kind == ForKind.SERIAL
            and not loop.annotations.get("disable_unroll")
            and isinstance(extent, int)
            and steps is not None
            and depth <= limits["auto_max_depth"]
            and (0 < steps <= limits["auto_max_step"] or extent <= limits["auto_max_extent"])
        )


def _steps_in(loop: For) -> int | None:
    """How many stores and calls a loop runs, if all the loops inside it are to be unrolled."""
    count, pending = 0, list[tuple[Stmt, int]]([(loop, 1)])
    while pending:
        stmt, times = pending.pop()
        if isinstance(stmt, For):
            extent = normal_form(stmt.extent)
            if not isinstance(extent, int) or (stmt is not loop and stmt.kind != ForKind.UNROLLED):
                return None
            times *= extent
        count += times * isinstance(stmt, (BufferStore, Evaluate))
        pending += ((part, times) for part in inside(stmt))
    return count
