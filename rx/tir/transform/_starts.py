"""A reduction's `init` runs even where its first step does not."""

from __future__ import annotations

from typing import Any

from rx.arith import builders, normal_form, substitute
from rx.ir import rewrite
from rx.tir._buffer import IterVar
from rx.tir._inspect import conjuncts, is_stable, mentions, substatements
from rx.tir._stmt import For, SBlockRealize, SeqStmt, Stmt, in_loops, stmt_seq
from rx.tir.analysis._paths import Path, paths_from
from rx.tir.analysis._variables import undefined_vars
from rx.tir.intrinsics import all as all_of


def with_missed_starts(body: Stmt) -> Stmt:
    """Run an `init` ahead of its reduction's loops if they are empty, or if `T.where` skips it.

    This is for loops that hold more than the block. The copies share their variables with the
    originals, so the result is only for lowering.
    """
    starts: dict[int, list[Stmt]] = {}
    for path in paths_from((body,)):
        has_init = isinstance(path[-1], SBlockRealize) and path[-1].block.init is not None
        if has_init and (found := missed_start(path)):
            starts.setdefault(id(found[0]), []).append(found[1])

    def change(old: Stmt, new: Stmt) -> Stmt:
        return SeqStmt([*starts[id(old)], new]) if id(old) in starts else new

    return rewrite(body, change, substatements) if starts else body


def missed_start(path: Path) -> tuple[For, Stmt] | None:
    """The outermost loop of a block's reduction, and what goes before it."""
    realize, block = path[-1], path[-1].block
    pairs = list(zip(block.iter_vars, realize.iter_values, strict=True))
    progress = [x - axis.dom.min for axis, x in pairs if axis.iter_type == IterVar.CommReduce]
    reducing = [s for s in path if isinstance(s, For) and mentions(s.loop_var, *progress)]
    between = path[path.index(reducing[0]) : -1] if reducing else ()
    is_one_nest = all(isinstance(s, For) and not s.thread_binding for s in between)
    if not reducing or (is_one_nest and not block.alloc_buffers):
        return None
    first: dict[Any, Any] = {loop.loop_var: loop.min for loop in reducing}
    tests = conjuncts(realize.predicate)
    needed = [test for test in tests if any(mentions(var, test) for var in first)]
    runs = substitute(all_of(*(loop.extent > 0 for loop in reducing), *needed), first)
    spatial = [x for axis, x in pairs if axis.iter_type != IterVar.CommReduce]
    if (
        normal_form(runs) == 1
        or not is_stable(runs)
        or not all(map(_only_groups, between))
        or any(mentions(var, *spatial) for var in first)
        or any(normal_form(substitute(step, first)) != 0 for step in progress)
    ):
        return None
    others = [test for test in tests if not any(test is other for other in needed)]
    bare = block._replace(init=None, body=stmt_seq(block.init), reads=(), writes=())
    start = SBlockRealize(realize.iter_values, all_of(*others, builders.logical_not(runs)), bare)
    loops = [s for s in between if isinstance(s, For) and s not in reducing]
    nest = substitute(in_loops(loops, start), first)
    is_closed = set(undefined_vars(nest)) <= set(undefined_vars(reducing[0]))
    return (reducing[0], nest) if is_closed else None


def _only_groups(stmt: Stmt) -> bool:
    if isinstance(stmt, SBlockRealize):
        return not stmt.block.iter_vars and normal_form(stmt.predicate) == 1
    return isinstance(stmt, (For, SeqStmt))
