"""Where a trace is: in which builder, in which layer, and at which of the user's lines."""

from __future__ import annotations

import linecache
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cache
from itertools import islice
from types import CodeType, FrameType, TracebackType
from typing import Any

from rx.core import BlockBuilder, Call, Expr, Var
from rx.frontend._names import readable_name
from rx.ir import Error, SourceName, Span, is_internal, set_field


@dataclass
class Trace:
    paths: Mapping[int, str]  # By the `id` of each layer: its place in the model.
    io: Any = None  # The effect that debugging calls are ordered by.
    externs: list[Any] = field(default_factory=list)
    layer: str = ""


current: ContextVar[Trace | None] = ContextVar("trace", default=None)
_is_own = cache(is_internal)


def builder() -> BlockBuilder:
    if (found := BlockBuilder.current()) is None:
        remedy = "do this in a Module's `forward`, and call the module on arrays or export it"
        raise Error("no function is being built", remedy)
    return found


def emit(value: Expr, name: str) -> Var:
    """Bind a value, with the name of its layer and the user's line."""
    if isinstance(value, Call) and value.span is None:
        set_field(value, "span", _calling_line(sys._getframe()))
    trace = current.get()
    return builder().emit(value, readable_name(f"{trace.layer if trace else ''}.{name}"))


@contextmanager
def inside(layer: object) -> Iterator[None]:
    """Trace a layer's code. An error gets the innermost layer's name and the innermost line."""
    trace = current.get() or Trace({})
    outer, trace.layer = trace.layer, trace.paths.get(id(layer), trace.layer)
    try:
        yield
    except Error as error:
        if not hasattr(error, "layer"):
            vars(error)["layer"], kind = trace.layer, type(layer).__name__
            is_named = trace.layer and id(layer) in trace.paths
            error.message += f"\nin `{trace.layer}`, a {kind}" if is_named else f"\nin {kind}"
        error.at(_failing_line(error.__traceback__))
        raise
    finally:
        trace.layer = outer


def _calling_line(frame: FrameType | None) -> Span | None:
    while frame and _is_own(frame.f_code.co_filename):
        frame = frame.f_back
    return frame and _span(frame.f_code, frame.f_lineno, frame.f_lasti)


def _failing_line(step: TracebackType | None) -> Span | None:
    found = None
    while step:
        if not _is_own((code := step.tb_frame.f_code).co_filename):
            found = _span(code, step.tb_lineno, step.tb_lasti)
        step = step.tb_next
    return found


def _span(code: CodeType, line: int, offset: int) -> Span:
    lines = linecache.getlines(code.co_filename)
    text = linecache.getline(code.co_filename, line)
    place: tuple[Any, ...] = line, line, len(text) - len(text.lstrip()), len(text.rstrip().encode())
    if sys.version_info >= (3, 11):
        exact = next(islice(code.co_positions(), offset // 2, None))
        place = place if None in exact else exact
    return Span(SourceName(code.co_filename, lines), *place)
