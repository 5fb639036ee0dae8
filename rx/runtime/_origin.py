"""Which operator, on which line, a kernel's error belongs to.

Equal operators share a kernel, so that is noted on each call of it. A fused call has an origin for
each kernel that went in, and the nodes of the fused kernel say which of those they come from.
"""

from __future__ import annotations

from collections.abc import Sequence

from rx.ir import Error, SequentialSpan, SourceName, Span


class Origin(Span):
    """The span of what an operator was lowered to. IR that was built by hand has no `place`."""

    __slots__ = ("operator", "place", "position")

    def __init__(self, operator: str, place: Span | None, position: int = 0) -> None:
        self.operator, self.place, self.position = operator, place, position
        at = place or Span(SourceName(operator), 0, 0, 0, 0)
        super().__init__(at.source_name, at.line, at.end_line, at.column, at.end_column)

    def __repr__(self) -> str:
        return repr(self.place) if self.place else f"what {self.operator} was lowered to"


def origins_of(span: Span | None) -> Sequence[Origin]:
    """One for each kernel that went into the call that has this span."""
    parts = span.spans if isinstance(span, SequentialSpan) and span.spans else [span]
    return [part if isinstance(part, Origin) else Origin("", part) for part in parts]


def blamed(error: Error, call: Span | None) -> Error:
    """An error from inside a call, with the name and the place of the operator that failed."""
    origins = origins_of(call)
    origin = origins[0] if len(origins) == 1 else Origin("", origins[0].place)
    if isinstance(part := error.span, Origin):
        is_listed = isinstance(call, SequentialSpan) and part.position < len(origins)
        origin, error.span = origins[part.position] if is_listed else part, None
    if not error.message.startswith(origin.operator):
        error.message = f"{origin.operator}: {error.message}"
    return error.at(origin.place)
