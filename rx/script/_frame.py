"""Names and what they stand for."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Mapping
from enum import Enum
from itertools import count
from typing import Any

from rx.ir import ScriptError, UnknownNameError
from rx.script._source import Source

_births = count()


class Indirect:
    """What a name holds when reading it takes more than a look."""

    def read(self, name: str) -> Any:
        raise NotImplementedError


class Hidden(Indirect):
    """Stands for a name that may not be used, and says why."""

    def __init__(self, reason: str, remedy: str, fix: object = None) -> None:
        self.reason, self.remedy, self.fix = reason, remedy, fix

    def read(self, name: str) -> Any:
        raise UnknownNameError(f"`{name}` {self.reason}", self.remedy).with_fix(self.fix)


class Opaque:
    """A value whose attributes lead into the parser, so that text may read none."""


class FollowOnError(ScriptError):
    """Stops a statement that depends on a mistake. It is never reported."""


class NotExecutedError(ScriptError):
    """Text cannot do this, though the same definition could if Python ran its file."""


class _Failed(Indirect):
    def read(self, name: str) -> Any:
        raise FollowOnError(f"`{name}` has no value, because of an earlier error")


FAILED: Any = _Failed()  # What a statement with a mistake leaves in the names that it assigns.
UNDEFINED = Indirect()  # In a journal, what a name held before it had a value.


class Role(Enum):
    """What a frame's statements may do."""

    DEFINITION = "Bind what they assign, and go on after a mistake"
    MACRO = "Bind what they assign"
    HELPER = "Only compute"


class Frame:
    """The names of one run of a function, as in Python: a block has none of its own.

    outer: The names around the definition, which the script cannot change.
    supplied: For text, the ids of the values that the caller gave it. None for a user's own Python.
    """

    def __init__(
        self,
        source: Source,
        outer: Mapping[str, Any],
        supplied: set[int] | None,
        role: Role = Role.DEFINITION,
        parent: Frame | None = None,
        node: ast.AST | None = None,
    ) -> None:
        self.source, self.outer, self.supplied = source, outer, supplied
        self.role, self.parent, self.node = role, parent, node
        self.names: dict[str, Any] = {}
        self.birth = next(_births)
        # For each open arm, what the names that it has assigned held before, latest last.
        self.journals: list[dict[str, Any]] = []
        self.read_outside: set[str] = set()
        self.statement: ast.stmt | None = None  # The one that is running.

    def inner(self, role: Role, node: ast.AST | None = None) -> Frame:
        return Frame(self.source, self.outer, self.supplied, role, self, node)

    def chain(self) -> Iterator[Frame]:
        frame: Frame | None = self
        while frame is not None:
            yield frame
            frame = frame.parent

    def local(self, name: str) -> Any:
        """What a name holds here or in an enclosing function of the script, or None."""
        frame: Frame | None = self
        while frame is not None:
            if name in frame.names:
                return frame.names[name]
            frame = frame.parent
        return None

    def set(self, name: str, value: Any) -> None:
        if self.journals:
            journal = self.journals[-1]
            journal[name] = journal.pop(name, self.names.get(name, UNDEFINED))
        if value is UNDEFINED:
            self.names.pop(name, None)
        else:
            self.names[name] = value

    def undo(self) -> dict[str, Any]:
        """End the latest journal. Return what its names held, and give them their old values."""
        journal = self.journals.pop()
        assigned = {name: self.names.pop(name, UNDEFINED) for name in journal}
        self.names.update({name: old for name, old in journal.items() if old is not UNDEFINED})
        return assigned


def moment() -> int:
    """A number above the birth of every frame so far, and below that of every later one."""
    return next(_births)
