"""Dropping the statements that change nothing."""

from __future__ import annotations

from collections.abc import Callable

from rx.arith import builders, normal_form, variables_in
from rx.arith.nodes import IntImm, PrimExpr, Var
from rx.ir import rewrite, structural_equal
from rx.tir._buffer import BufferLoad
from rx.tir._function import PrimFunc
from rx.tir._inspect import has_effects, has_reduction, substatements
from rx.tir._stmt import (
    AllocBuffer,
    AssertStmt,
    AttrStmt,
    Bind,
    BufferStore,
    Evaluate,
    For,
    IfThenElse,
    SeqStmt,
    Stmt,
    stmt_list,
    stmt_seq,
)
from rx.tir.threads import called_by


def remove_no_op(func: PrimFunc) -> PrimFunc:
    """Drop empty loops and branches, and values, variables and temporaries that nothing uses."""
    return func.with_body(rewrite(func.body, lambda _, new: _reduced(new), substatements))


def skip_assert(func: PrimFunc) -> PrimFunc:
    """Drop every `assert`, and so trust that each holds."""
    return _without(func, lambda stmt: isinstance(stmt, AssertStmt))


def remove_assume(func: PrimFunc) -> PrimFunc:
    """Drop every `T.assume`."""
    return _without(func, lambda stmt: called_by(stmt) == "tirx.assume")


def _without(func: PrimFunc, is_dropped: Callable[[Stmt], bool]) -> PrimFunc:
    def change(old: Stmt, new: Stmt) -> Stmt:
        return stmt_seq() if is_dropped(new) else new

    return remove_no_op(func.with_body(rewrite(func.body, change, substatements)))


def _is_empty(stmt: Stmt | None) -> bool:
    return stmt is None or (isinstance(stmt, Evaluate) and isinstance(stmt.value, IntImm))


def _effects_of(*values: PrimExpr) -> Stmt:
    return stmt_seq(*(Evaluate(value) for value in values if has_effects(value)))


def _reduced(stmt: Stmt) -> Stmt:
    """A statement whose parts are reduced already."""
    if isinstance(stmt, Evaluate) and called_by(stmt) != "tirx.assume":
        return stmt if has_effects(stmt) else stmt_seq()
    if isinstance(stmt, SeqStmt):
        return _sequence(stmt_list(stmt))
    if isinstance(stmt, For):
        never_runs = isinstance(extent := normal_form(stmt.extent), int) and extent <= 0
        is_idle = _is_empty(stmt.body) or (never_runs and not has_reduction(stmt))
        return _effects_of(stmt.min, stmt.extent) if is_idle else stmt
    if isinstance(stmt, AttrStmt) and _is_empty(stmt.body):
        return _effects_of(stmt.value)
    if isinstance(stmt, IfThenElse):
        return _branches(stmt)
    return stmt_seq() if isinstance(stmt, BufferStore) and is_in_place(stmt) else stmt


def is_in_place(store: BufferStore) -> bool:
    """Whether it stores what the element holds already."""
    is_copy = isinstance(store.value, BufferLoad) and not has_effects(store)
    return is_copy and structural_equal(store.value, store.buffer[store.indices])


def _sequence(parts: list[Stmt]) -> Stmt:
    kept, used = list[Stmt](), set[Var]()
    for part in reversed(parts):
        if isinstance(part, Bind) and part.var not in used:
            part = _effects_of(part.value)
        if not (
            _is_empty(part) or (isinstance(part, AllocBuffer) and part.buffer.data not in used)
        ):
            kept.append(part)
            used.update(variables_in(part))
    return stmt_seq(*reversed(kept))


def _branches(stmt: IfThenElse) -> Stmt:
    test, then, otherwise = stmt.condition, stmt.then_case, stmt.else_case
    if isinstance(test, IntImm):
        return then if test.value else otherwise or stmt_seq()
    if otherwise is None or _is_empty(otherwise):
        return _effects_of(test) if _is_empty(then) else IfThenElse(test, then, None, stmt.span)
    if _is_empty(then):
        return IfThenElse(builders.logical_not(test), otherwise, None, stmt.span)
    return stmt
