"""How `pytest --rx-update` learns which definition a compared program came from."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Protocol


class Witness(Protocol):
    def defined(self, program: Any, syntax: Any, source: Any, names: Mapping[str, Any]) -> None:
        """A decorator made a program from a definition, which sees some names."""

    def excuses(self, lhs: Any, rhs: Any, are_equal: bool) -> bool:
        """Whether an assertion that two nodes are equal is to pass, even if they are not."""


witnesses: list[Witness] = []
