"""What all the parsers of one text or decorated definition write to."""

from __future__ import annotations

from typing import Any

from rx.core import Scope
from rx.ir import Error, Span
from rx.script._frame import FollowOnError
from rx.script._limits import Budget, LimitError

MOST_ERRORS = 100


class Log:
    """values: For a tool, a list for what each name is given.
    is_detailed: Whether that list also gets the value of every expression.
    """

    def __init__(
        self, values: list[tuple[Span, Any]] | None = None, is_detailed: bool = True
    ) -> None:
        self.budget = Budget()
        self.values, self.is_detailed = values, is_detailed and values is not None
        self.scopes: list[Scope] = []  # For a tool, each function's, with what it requires.
        self.errors: list[Error] = []
        self.failures = 0  # Also those that are not reported.
        # The calls that failed as statements, such as "func_attr". What they would say is unknown.
        self.unsaid: set[str] = set()

    def report(self, error: Error) -> None:
        """Note a mistake, so that reading can go on. An unrolled loop meets the same one often."""
        if isinstance(error, LimitError):
            raise error
        self.failures += 1
        if not (isinstance(error, FollowOnError) or _place(error) in map(_place, self.errors)):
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
