"""Launches of threads as loops over them, so that no other step has to know both."""

from __future__ import annotations

from rx.ir import rewrite
from rx.tir._function import PrimFunc
from rx.tir._inspect import substatements
from rx.tir._stmt import Stmt, is_launch, loop_of_launch, statements_in


def with_launches_as_loops(func: PrimFunc) -> PrimFunc:
    """Replace each `T.launch_thread` by a `T.thread_binding`."""

    def change(old: Stmt, new: Stmt) -> Stmt:
        return loop_of_launch(new) if is_launch(new) else new

    has_launches = any(map(is_launch, statements_in(func.body)))
    return func.with_body(rewrite(func.body, change, substatements)) if has_launches else func
