"""A hash that agrees with structural equality, and is the same in every process."""

from __future__ import annotations

from collections.abc import Mapping
from functools import lru_cache
from typing import Any
from zlib import crc32

from rx.ir._equal import comparable
from rx.ir._node import Node
from rx.ir._quick import PLAIN
from rx.ir._tensor import Tensor, canonical_bytes
from rx.ir._walk import Steps, trampoline

__all__ = ["structural_hash"]

_NAMES_AND_COUNTS = PLAIN - {float}  # A cache would take -0.0 for 0.0.


def structural_hash(node: Any, map_free_vars: bool = False) -> int:
    """A number that is equal for structurally equal nodes."""
    map_free_vars = map_free_vars or getattr(type(node), "_is_open", False)
    return trampoline(Hasher(map_free_vars).items([comparable(node)], defining=False))


class Hasher:
    """One hash, with the number of each variable in order of definition."""

    def __init__(self, map_free_vars: bool) -> None:
        self.map_free_vars = map_free_vars
        self._bound: dict[object, int] = {}
        self._free: dict[object, int] = {}
        self._implied: set[object] = set()  # Those that a dimension such as `n * 8` may define.
        # By `id`, the hashes that hold until a scope ends, and those that always do.
        self._known: dict[int, tuple[int, object]] = {}
        self._closed: dict[int, tuple[int, object]] = {}

    def number(self, variable: Node, defining: bool) -> int:
        """What stands for a variable. All that are yet to be defined look alike."""
        identity = variable._identity()
        if defining and identity not in self._bound:
            self._implied.add(identity)
        undefined = (
            0 if defining or self.map_free_vars or identity in self._implied else id(identity)
        )
        return self._bound.get(identity) or self._free.get(identity) or undefined

    def items(self, values: Any, defining: bool) -> Steps[int]:
        hashes = []
        for value in values:
            result = self._start(value, defining)
            hashes.append(result if isinstance(result, int) else (yield result))
        return hash(tuple(hashes))

    def _start(self, value: Any, defining: bool) -> int | Steps[int]:
        """A value's hash if that needs no look inside it, or else the steps that give it."""
        if type(value) in _NAMES_AND_COUNTS:
            return _cached_leaf(value)
        if isinstance(value, Node):
            if value._is_variable:
                return self._bound.get(value._key) or self._node(value, defining)
            known = (self._closed if value._is_closed else self._known).get(id(value))
            return known[0] if known else self._node(value, defining)
        if isinstance(value, (tuple, list)):
            return self.items(value, defining) if value else 0
        return self._entries(value, defining) if isinstance(value, Mapping) else _leaf(value)

    def _entries(self, mapping: Mapping[Any, Any], defining: bool) -> Steps[int]:
        keyed = []
        for key, value in mapping.items():
            keyed.append(((yield self.items([key], defining)), value))
        return (yield self.items(sorted(keyed, key=lambda entry: entry[0]), defining))  # type: ignore[no-any-return]

    def _node(self, node: Node, defining: bool) -> Steps[int]:
        if node._is_variable:
            identity = node._identity()
            is_new = identity not in self._bound and identity not in self._free
            if not is_new or not (defining or self.map_free_vars):
                return self.number(node, defining)
            if defining:
                self._bound[identity] = len(self._bound) + 1
            else:
                self._free[identity] = -len(self._free) - 2
        outer_count = len(self._bound)
        first_count = outer_count + len(self._free)
        hashes = [_cached_leaf(node._kind.__name__)]
        for name in node._fields:
            value, binds = getattr(node, name), defining or name in node._binders
            if name in node._dimensions and value is not None:
                hashes.append((yield self._dimensions(value, binds)))
            else:
                part = (self._dimension if name in node._lengths else self._start)(value, binds)
                hashes.append(part if isinstance(part, int) else (yield part))
        result = hash(tuple(hashes))
        if node._is_scope and len(self._bound) > outer_count:
            while len(self._bound) > outer_count:
                self._bound.popitem()
            self._known.clear()
        # A node that defined a variable hashes differently when it is met again.
        has_defined = len(self._bound) + len(self._free) != first_count
        if node._is_closed:
            self._closed[id(node)] = result, node
        elif not (has_defined or defining or node._is_variable):
            self._known[id(node)] = result, node
        return result

    def _dimensions(self, dims: Any, defining: bool) -> Steps[int]:
        hashes = []
        for dim in dims:
            part = self._dimension(dim, defining)
            hashes.append(part if isinstance(part, int) else (yield part))
        return hash(tuple(hashes))

    def _dimension(self, dim: Any, defining: bool) -> int | Steps[int]:
        plain = None if dim is None else dim._as_plain_dimension()
        if dim is None or plain is not None:
            return self._start(plain, defining)
        return dim._hash_dimension(lambda var: self.number(var, defining))  # type: ignore[no-any-return]


@lru_cache(maxsize=1024, typed=True)
def _cached_leaf(value: object) -> int:
    return _leaf(value)


def _text(text: str) -> int:
    return crc32(text.encode(errors="surrogatepass"))


def _leaf(value: object) -> int:
    if isinstance(value, str):
        return _text(str(value))
    if isinstance(value, int):
        return hash((2 * value, isinstance(value, bool)))  # Doubled, as hash(-1) is hash(-2).
    if hasattr(value, "__array_interface__"):
        value = Tensor(value)  # type: ignore[arg-type]
    if isinstance(value, Tensor):
        return hash((value.shape, _text(value.dtype), crc32(canonical_bytes(value))))
    return _text(repr(value)) if value is None or isinstance(value, float) else hash(value)
