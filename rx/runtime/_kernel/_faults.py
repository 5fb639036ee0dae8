"""What can go wrong while a kernel runs, in the same words for both executors."""

from __future__ import annotations

from typing import Any

from rx.arith.nodes import Call, StringImm
from rx.ir import (
    BoundsError,
    Error,
    FailedAssertionError,
    KindError,
    Node,
    RunError,
    UnsupportedError,
)
from rx.tir import AssertStmt, LoadOrStore, action_of, walk

_NAMED_ERRORS = {"ValueError": RunError, "TypeError": KindError, "IndexError": BoundsError}


def out_of_range(access: LoadOrStore, axis: int, index: int, extent: int) -> Error:
    return _bad_index(action_of(access), axis, index, extent).at(access.span)


def failed_check(check: Any, index: int, extent: int) -> Error:
    """For a call of `T.checked_index`."""
    return _bad_index(check.args[2].value, check.args[3].value, index, extent).at(check.span)


def _bad_index(action: str, axis: int, index: int, extent: int) -> Error:
    return BoundsError(
        f"index {index} is out of range: the kernel {action}, whose axis {axis} has size {extent}"
    )


def division_by_zero(division: Node) -> Error:
    return RunError("integer division by zero in a kernel", span=division.span)


def failed_assertion(stmt: AssertStmt) -> Error:
    kind = _NAMED_ERRORS.get(stmt.kind.value, FailedAssertionError)
    return kind(stmt.message or "an assertion failed in a kernel", span=stmt.span)


def reported_at(site: Node, index: int, extent: int) -> Error:
    """For compiled code that failed at a check, an assertion or a division, and gave two words."""
    if isinstance(site, Call):
        return failed_check(site, index % 2**64 if site.dtype.is_unsigned else index, extent)
    return failed_assertion(site) if isinstance(site, AssertStmt) else division_by_zero(site)


def native_only(call: Call) -> Error:
    name = next((node.value for node in walk(call) if isinstance(node, StringImm)), call.op.name)
    return UnsupportedError(
        f"the kernel calls `{name}`, which is native code, and that never runs on NumPy",
        "install llvmlite and use `rx.build`, if you trust the program",
        call.span,
    )
