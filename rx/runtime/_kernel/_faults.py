"""What can go wrong while a kernel runs, in the same words for both executors."""

from __future__ import annotations

from rx.ir import BoundsError, Error, FailedAssertionError, Node, RunError
from rx.tir import AssertStmt, LoadOrStore


def out_of_range(access: LoadOrStore, axis: int, index: int, extent: int) -> Error:
    verb = "reads" if hasattr(access, "dtype") else "writes"
    return BoundsError(
        f"index {index} is out of range: the kernel {verb} `{access.buffer.name}`, "
        f"whose axis {axis} has size {extent}",
        span=access.span,
    )


def division_by_zero(division: Node) -> Error:
    return RunError("integer division by zero in a kernel", span=division.span)


def failed_assertion(stmt: AssertStmt) -> Error:
    return FailedAssertionError(stmt.message or "an assertion failed in a kernel", span=stmt.span)
