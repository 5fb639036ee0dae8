"""What a window that `T.match_buffer` opens takes from its region: sizes, strides and offset."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from rx.arith import Dim, normal_form, substitute, to_expr, variables_in
from rx.arith.builders import equal
from rx.arith.nodes import IntImm, Mul, PrimExpr, Var
from rx.ir import ShapeError, nodes_in, rewrite
from rx.tir._buffer import Buffer, BufferLoad
from rx.tir._function import PrimFunc
from rx.tir._inspect import is_stable, mentions, strides_of, substatements
from rx.tir._stmt import (
    AssertStmt,
    Bind,
    Evaluate,
    MatchBufferRegion,
    SBlock,
    Stmt,
    guarded,
    stmt_seq,
)
from rx.tir.analysis._memory import windows_in

Windows = Mapping[Var, MatchBufferRegion]


def start_of(buffer: Buffer) -> Dim:
    return 0 if buffer.elem_offset is None else normal_form(buffer.elem_offset)


def window_of(buffer: Buffer, windows: Windows) -> MatchBufferRegion | None:
    """The window that a buffer is. Another view of the window's `data` is none."""
    window = windows.get(buffer.data)
    is_it = window and window.buffer.dtype == buffer.dtype and is_laid_out_as(window.buffer, buffer)
    return window if is_it else None


def is_laid_out_as(a: Buffer, b: Buffer) -> bool:
    def layout(buffer: Buffer) -> object:
        return list(map(normal_form, buffer.shape)), strides_of(buffer), start_of(buffer)

    return a is b or layout(a) == layout(b)


def real_strides(buffer: Buffer, windows: Windows) -> list[Dim]:
    """A window's elements are as far apart as those that it shows."""
    rank = len(buffer.shape)
    while window := window_of(buffer, windows):
        buffer = window.source.buffer
    return strides_of(buffer)[len(buffer.shape) - rank :]


def real_offset(window: MatchBufferRegion, windows: Windows) -> Dim:
    """How many elements after the `data` of its source a window starts."""
    source = window.source
    pairs = zip(source.region, real_strides(source.buffer, windows), strict=True)
    return start_of(source.buffer) + sum(normal_form(span.min) * step for span, step in pairs)


def with_windows_measured(func: PrimFunc, nodes: Sequence[Any]) -> Stmt:
    """The body, with values in place of the variables that its windows define."""
    windows = windows_in(nodes)
    defined = {
        var for part in (*func.params, *func.buffer_map.values()) for var in variables_in(part)
    }
    for node in nodes:
        binders = nodes_in([getattr(node, name) for name in node._binders])
        defined.update(var for var in binders if isinstance(var, Var))

    def change(_: Stmt, block: Any) -> Any:
        values: dict[Var, PrimExpr] = {}
        bindings: dict[Var, Stmt] = {}
        for window in block.match_buffers if isinstance(block, SBlock) else ():
            for declared, actual in _measures(window, windows):
                if isinstance(declared, Mul) and isinstance(declared.b, IntImm):
                    actual, declared = actual // declared.b, declared.a  # As lanes scale them.
                if not isinstance(declared, Var) or declared in defined or declared in values:
                    continue
                if not is_stable(actual := substitute(actual, values)):
                    bindings.setdefault(declared, Bind(declared, actual))
                elif not mentions(declared, actual):
                    values[declared] = actual
        if bindings:
            block = block._replace(body=stmt_seq(*bindings.values(), block.body))
        return substitute(block, values)

    return rewrite(func.body, change, substatements) if windows else func.body


def _measures(window: MatchBufferRegion, windows: Windows) -> Iterator[tuple[PrimExpr, PrimExpr]]:
    buffer, source = window.buffer, window.source
    extents = (span.extent for span in source.region[::-1])
    yield from zip(buffer.shape[::-1], extents, strict=False)
    strides = map(to_expr, real_strides(source.buffer, windows)[::-1])
    yield from zip(buffer.strides[::-1], strides, strict=False)
    if buffer.elem_offset is not None:
        yield buffer.elem_offset, to_expr(real_offset(window, windows))


def corners_of(window: MatchBufferRegion) -> Stmt:
    """Reads of a window's first and last element, which are checked as no pointer is."""
    source, span = window.source, window.buffer.span
    ends = [part.min for part in source.region], [p.min + (p.extent - 1) for p in source.region]
    reads = (Evaluate(BufferLoad(source.buffer, end, span=span), span) for end in ends)
    return guarded((part.extent > 0 for part in source.region), stmt_seq(*reads))


def promises_of(window: MatchBufferRegion, windows: Windows) -> Iterator[Stmt]:
    """Checks of the strides and `offset_factor`, on which the user of a pointer relies."""
    buffer = window.buffer
    steps = zip(buffer.strides, real_strides(buffer, windows), buffer.shape, strict=False)
    gaps = {
        f"stride {axis} of `{buffer.name}` is {to_expr(real, said.dtype)}, and not {said}": (
            normal_form(said) - real
        )
        for axis, (said, real, extent) in enumerate(steps)
        if normal_form(extent) != 1
    }
    if buffer.offset_factor > 1:
        problem = f"the offset of `{buffer.name}` is no multiple of {buffer.offset_factor}"
        gaps[problem] = real_offset(window, windows) % buffer.offset_factor
    for problem, gap in gaps.items():
        if not isinstance(gap, int):
            yield AssertStmt(equal(to_expr(gap), 0), problem, buffer.span)
        elif gap:
            raise ShapeError(problem, "copy the region into a buffer of its own", buffer.span)
