"""Reporting everything that an importer cannot convert, at once."""

from __future__ import annotations

from rx.ir import UnsupportedError, count

_MOST_NODES_SHOWN = 3


class Unsupported:
    """The operators that have no conversion, each with the nodes that use it."""

    def __init__(self) -> None:
        self._nodes: dict[str, list[str]] = {}

    def add(self, operator: str, node: str) -> None:
        self._nodes.setdefault(operator, []).append(node)

    def raise_if_any(self, remedy: str) -> None:
        if self._nodes:
            lines = [f"the model uses {count(len(self._nodes), 'unsupported operator')}:"]
            lines += [f"  {name}, at {listed(nodes)}" for name, nodes in self._nodes.items()]
            raise UnsupportedError("\n".join(lines), remedy)


def listed(nodes: list[str]) -> str:
    shown = ", ".join(f"`{node}`" for node in nodes[:_MOST_NODES_SHOWN])
    rest = len(nodes) - _MOST_NODES_SHOWN
    return f"{shown} and {rest} more" if rest > 0 else shown
