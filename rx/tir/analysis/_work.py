"""About how long a statement takes, for choosing what is worth a schedule or a thread."""

from __future__ import annotations

from collections.abc import Collection

from rx.arith import OPAQUE, VARIABLE, Dim, atoms, normal_form
from rx.arith.nodes import Var
from rx.tir._inspect import substatements, walk
from rx.tir._stmt import For, ForKind, IfThenElse, Stmt, While
from rx.tir.analysis._limits import may_fail

_UNKNOWN_STEPS = 64
_LANES = 8


def work_of(stmt: Stmt, known: Collection[Var]) -> Dim:
    """How many nodes it computes, in terms of some variables."""
    parts = substatements(stmt)
    if not parts:
        return len(walk(stmt))
    inner: Dim = 0
    for part in parts[:1] if isinstance(stmt, IfThenElse) else parts:
        inner += work_of(part, known)
    if not isinstance(stmt, For):
        return inner * _UNKNOWN_STEPS if isinstance(stmt, While) else inner
    steps = normal_form(stmt.extent)
    if may_fail(steps) or any(
        atom.kind == OPAQUE or (atom.kind == VARIABLE and atom.source not in known)
        for atom in atoms(steps)
    ):
        steps = _UNKNOWN_STEPS
    return inner * (-(-steps // _LANES) if stmt.kind == ForKind.VECTORIZED else steps)
