"""What all the parsers of one text or decorated definition write to."""

from __future__ import annotations

from typing import Any

from rx.ir import Error, Span
from rx.script._frame import FollowOnError
from rx.script._limits import Budget, LimitError

MOST_ERRORS = 100


class Log:
    def __init__(self, values: list[tuple[Span, Any]] | None = None) -> None:
        self.budget = Budget()
        self.values = values  # None unless a tool wants them.
        self.errors: list[Error] = []
        self.failures = 0  # Also those that are not reported.

    def report(self, error: Error) -> None:
        """Note a mistake, so that reading can go on. An unrolled loop meets the same one often."""
        if isinstance(error, LimitError):
            raise error
        self.failures += 1
        is_known = any(_place(error) == _place(known) for known in self.errors)
        if not (is_known or isinstance(error, FollowOnError)):
            if len(self.errors) == MOST_ERRORS:
                raise LimitError(f"there are more than {MOST_ERRORS} errors", span=error.span)
            self.errors.append(error)

    def mark(self) -> tuple[int, int, int]:
        return len(self.errors), self.failures, len(self.values or ())

    def rewind(self, mark: tuple[int, int, int]) -> None:
        """Forget what was noted since a `mark`."""
        self.failures = mark[1]
        del self.errors[mark[0] :], (self.values or [])[mark[2] :]

    def in_order(self) -> list[Error]:
        return sorted(self.errors, key=lambda error: _place(error)[:2])


def _place(error: Error) -> tuple[int, int, str]:
    span = error.span
    return (span.line, span.column, span.source_name.name) if span else (0, 0, error.message)
