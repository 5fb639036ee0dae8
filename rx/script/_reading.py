"""What reading a text gives: its definitions, its mistakes, and the value of each piece."""

from __future__ import annotations

from typing import Any, NamedTuple

from rx.ir import Error, IRModule, ScriptError, Span, UnknownNameError, suggest

__all__ = ["Reading"]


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
