"""Pickling and deep-copying nodes of any depth.

Both recurse into a node's fields, unless they have met those already. So the outermost node hands
over all that is below it first, innermost first.
"""

from __future__ import annotations

import threading
import weakref
from typing import Any

from rx.ir._node import Node
from rx.ir._walk import nodes_in, post_order

_thread = threading.local()


class _Listed:
    """The nodes that were handed over. It lives as long as the pickler's memo, which holds it."""

    def __init__(self) -> None:
        self.ids: set[int] = set()

    def __reduce__(self) -> tuple[Any, ...]:
        return tuple, ()


def parts_first(root: Node) -> list[Any]:
    """What to pickle before the fields of a node."""
    listed = getattr(_thread, "listed", lambda: None)()
    if listed is None:
        listed = _Listed()
        _thread.listed = weakref.ref(listed)
    if id(root) in listed.ids:
        return []

    def unlisted(node: Node) -> list[Node]:
        parts = nodes_in([getattr(node, name) for name in node._state])
        return [part for part in parts if id(part) not in listed.ids]

    nodes = list(post_order(root, unlisted))
    listed.ids.update(map(id, nodes))
    return [listed, *nodes[:-1]]
