"""What no step may do to loops over threads."""

from __future__ import annotations

from rx.tir._inspect import mentions
from rx.tir._stmt import (
    For,
    Stmt,
)
from rx.tir.analysis._paths import paths_from


def confused_threads(body: Stmt) -> list[tuple[For, For]]:
    """Loops of one tag, one inside the other, whose variables must differ but on a GPU cannot."""
    return [
        (outer, path[-1])
        for path in paths_from((body,))
        if (tag := getattr(path[-1], "thread_binding", None))
        for outer in path[:-1]
        if getattr(outer, "thread_binding", None) == tag and mentions(outer.loop_var, path[-1])
    ]
