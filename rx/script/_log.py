"""What the parsers of one text or decorated definition note, and what a tool gets of that."""

from __future__ import annotations

from typing import Any, NamedTuple

from rx.core import Scope
from rx.ir import Error, IRModule, ScriptError, Span, UnknownNameError, suggest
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


class Reading(NamedTuple):
    """The result of `read_source`.

    definitions: Each function, kernel or module at the top level that has no error, by name.
    errors: Every independent mistake, in order of position.
    values: What each name and expression stood for; once for each time that it was read.
    """

    filename: str
    definitions: dict[str, Any]
    errors: list[Error]
    values: list[tuple[Span, Any]]
    symbols: dict[str, str]  # The name in a module of each definition that stands alone.
    used: set[str]  # The definitions that others were made from.

    def program(self, name: str | None = None) -> Any:
        """The definition of a name, or else the text's one program.

        That is its one definition, or a module of its functions, or the module that uses them.
        """
        if self.errors:
            raise self.errors[0].with_others(self.errors[1:])
        found, listed = self.definitions, ", ".join(f"`{key}`" for key in self.definitions)
        if not found:
            remedy = "decorate one with `@R.function`, `@T.prim_func` or `@I.ir_module`"
            raise ScriptError(f"{self.filename} defines no function or module", remedy)
        if name is not None:
            if name not in found:
                remedy = suggest(name, found) or f"it defines {listed}"
                raise UnknownNameError(f"{self.filename} does not define `{name}`", remedy)
            return found[name]
        modules = [key for key, value in found.items() if isinstance(value, IRModule)]
        if not modules and len(found) > 1:
            return IRModule({self.symbols[key]: function for key, function in found.items()})
        unused = [key for key in found if key in modules or key not in self.used]
        if len(unused) > 1:
            raise ScriptError(f"{self.filename} defines {listed}", "pick one by its name")
        return found[unused[0] if unused else next(iter(found))]

    def values_at(self, line: int, column: int) -> list[Any]:
        """The values of the smallest piece of text around a place, counted as in a `Span`."""

        def extent(span: Span) -> tuple[int, int]:
            return span.end_line - span.line, span.end_column - span.column

        around = [
            (extent(span), value)
            for span, value in self.values
            if (span.line, span.column) <= (line, column) < (span.end_line, span.end_column)
        ]
        smallest = min((size for size, _ in around), default=None)
        return [value for size, value in around if size == smallest]
