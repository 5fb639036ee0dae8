"""Assertions for tests of schedules."""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import Any

from rx.ir import ArgumentError, IRModule, assert_structural_equal
from rx.tir._function import PrimFunc
from rx.tir.schedule._schedule import Schedule
from rx.tir.schedule._trace import Trace

__all__ = ["assert_structural_equal_ignore_global_symbol", "verify_trace_roundtrip"]

_ROUND_TRIPS = {
    "python": lambda trace: Trace.from_python(str(trace)),
    "json": lambda trace: Trace.from_json(json.dumps(trace.as_json())),
}


def assert_structural_equal_ignore_global_symbol(
    func1: PrimFunc, func2: PrimFunc, *args: Any, **kwargs: Any
) -> None:
    """Compare two kernels, whatever they are called."""
    first, second = (func.with_attr("global_symbol", "") for func in (func1, func2))
    assert_structural_equal(first, second, *args, **kwargs)


def verify_trace_roundtrip(
    sch: Schedule,
    mod: PrimFunc | IRModule,
    *,
    debug_mask: str | int = "all",
    text_format: str | Sequence[str] = ("python", "json"),
) -> Schedule:
    """Write a schedule's trace down, read it, and assert that it makes the same of `mod`.

    The result is the new schedule.
    """
    formats = [text_format] if isinstance(text_format, str) else text_format
    if not formats or not set(formats) <= set(_ROUND_TRIPS):
        raise ArgumentError(f'`text_format` must be "python" or "json", not {text_format!r}')
    for name in formats:
        again = Schedule(mod, debug_mask=debug_mask)
        _ROUND_TRIPS[name](sch.trace).apply_to_schedule(again)
        assert_structural_equal(again.mod, sch.mod)
        if again.trace.as_python() != sch.trace.as_python():
            raise AssertionError(f"by way of {name}, the trace became\n{again.trace}")
    return again
