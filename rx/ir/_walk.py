"""Traversals that never recurse, so that no depth of nesting overflows Python's stack."""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterator
from itertools import repeat
from operator import is_
from typing import Any, TypeAlias, TypeVar

from rx.ir._dtype import DataType
from rx.ir._node import Node

T = TypeVar("T")
_NEVER_NODES = frozenset((DataType, type(None), str, int))  # The commonest, to be quick.

# A recursive function written as a generator: `result = yield self.step(child)`.
Steps: TypeAlias = Generator["Steps[Any]", Any, T]


def trampoline(steps: Steps[T]) -> T:
    """Run a recursive generator on an explicit stack, as if each `yield` were a call."""
    stack: list[Steps[Any]] = [steps]
    result: Any = None
    try:
        while stack:
            try:
                stack.append(stack[-1].send(result))
                result = None
            except StopIteration as finished:
                stack.pop()
                result = finished.value
    finally:
        # After an error, let the callers run their `finally` and `with` exits, innermost first.
        while stack:
            stack.pop().close()
    return result  # type: ignore[no-any-return]


def nodes_in(value: object) -> Iterator[Node]:
    """The nodes that a field's value holds, looking through tuples and dicts."""
    if isinstance(value, Node):
        yield value
    elif isinstance(value, (tuple, list)):
        for item in value:
            yield from nodes_in(item)
    elif isinstance(value, dict):
        yield from nodes_in(tuple(value.items()))


def children(node: Node) -> list[Node]:
    found: list[Node] = []
    for name in node._fields:
        value = getattr(node, name)
        if type(value) in _NEVER_NODES:
            continue
        if isinstance(value, Node):
            found.append(value)
        elif type(value) is tuple:
            for item in value:
                if isinstance(item, Node):
                    found.append(item)
                else:
                    found += nodes_in(item)
        elif isinstance(value, (tuple, dict)) and value:
            found += nodes_in(value)
    return found


def post_order(root: Node, below: Callable[[Any], Any] = children) -> Iterator[Any]:
    """Each distinct node once, after the nodes that `below` gives for it."""
    seen = {id(root): root}
    stack = [(root, iter(below(root)))]
    while stack:
        for child in stack[-1][1]:
            if id(child) not in seen:
                seen[id(child)] = child
                if parts := below(child):
                    stack.append((child, iter(parts)))
                    break
                yield child
        else:
            yield stack.pop()[0]


def rewrite(
    root: Node, change: Callable[[Any, Any], Any], below: Callable[[Any], Any] = children
) -> Any:
    """Rebuild bottom-up, keeping shared nodes shared and unchanged nodes as they are.

    `change(original, rebuilt)` gets each node before and after its children were replaced, and
    returns the node to use. It sees only the children that `below` gives.
    """
    done: dict[int, Any] = {}  # For the nodes that changed.
    for node in post_order(root, below):
        changes = {}
        for name in node._fields if done else ():
            old = getattr(node, name)
            if id(old) in done:
                changes[name] = done[id(old)]
            elif isinstance(old, (tuple, dict)) and old and (new := _updated(old, done)) is not old:
                changes[name] = new
        if (result := change(node, node._replace(**changes) if changes else node)) is not node:
            done[id(node)] = result
    return done.get(id(root), root)


def _updated(value: Any, done: dict[int, Any]) -> Any:
    if isinstance(value, tuple):
        items = tuple(map(_updated, value, repeat(done)))
        return value if all(map(is_, items, value)) else items
    if isinstance(value, dict):
        before = tuple(value.items())
        after = _updated(before, done)
        return value if after is before else dict(after)
    return done.get(id(value), value)
