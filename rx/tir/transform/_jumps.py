"""`break` and `continue` as flags, so that neither executor has to know them."""

from __future__ import annotations

from typing import Any

from rx.arith.builders import logical_and, logical_not
from rx.ir import UnsupportedError, rewrite
from rx.tir._buffer import Buffer, BufferLoad
from rx.tir._function import PrimFunc
from rx.tir._inspect import jump_of, jumps_in
from rx.tir._stmt import (
    AllocBuffer,
    Bind,
    BufferStore,
    For,
    IfThenElse,
    SeqStmt,
    Stmt,
    While,
    stmt_seq,
)
from rx.tir.threads import tag_of


def lower_jumps(func: PrimFunc) -> PrimFunc:
    """Replace `break` and `continue` by flags."""
    if not jumps_in(func.body):
        return func
    # Inner loops come first, so the jumps that are left in a loop are its own.
    return func.with_body(
        rewrite(func.body, lambda _, new: _loop(new) if isinstance(new, (For, While)) else new)
    )


def _loop(loop: For | While) -> Stmt:
    if not (jumps := jumps_in(loop.body)):
        return loop
    if "break" in jumps and tag_of(loop):
        raise UnsupportedError(
            f"a `break` cannot leave a loop over {tag_of(loop)}, whose steps all run at once",
            "to end one thread's step, use `continue`",
            loop.span,
        )
    skips, stops = (Buffer((), "bool", name) for name in ("skips", "stops"))

    def flagged(old: Any, new: Any) -> Any:
        if jump := jump_of(old):
            flags = (skips, stops) if jump == "break" else (skips,)
            return stmt_seq(*(BufferStore(flag, True, ()) for flag in flags))
        if isinstance(old, SeqStmt) and new is not old:
            rest: list[Stmt] = []
            for before, after in zip(old.seq[::-1], new.seq[::-1], strict=True):
                if rest and after is not before:
                    rest = [IfThenElse(logical_not(skips[()]), stmt_seq(*rest))]
                rest.insert(0, after)
            return stmt_seq(*rest)
        return new

    body = stmt_seq(*_starting(skips, False), rewrite(loop.body, flagged))
    if "break" not in jumps:
        return loop._replace(body=body)
    if isinstance(loop, While):
        condition = logical_and(logical_not(stops[()]), loop.condition)
        return stmt_seq(*_starting(stops, False), While(condition, body, loop.span))
    counter, end = (Buffer((), loop.loop_var.dtype, name) for name in ("counter", "end"))
    now: BufferLoad = counter[()]
    body = stmt_seq(Bind(loop.loop_var, now), BufferStore(counter, now + 1, ()), body)
    return stmt_seq(
        *_starting(counter, loop.min),
        *_starting(end, loop.min + loop.extent),
        *_starting(stops, False),
        While(logical_and(logical_not(stops[()]), now < end[()]), body, loop.span),
    )


def _starting(scalar: Buffer, value: Any) -> tuple[Stmt, Stmt]:
    return AllocBuffer(scalar), BufferStore(scalar, value, ())
