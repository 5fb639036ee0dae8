"""A short cut for structural equality: plain recursion, which keeps no path to a difference.

A True here is certain. A False only means that the general walk must decide, as it must for a free
variable, for dimensions that are spelled differently, and for what lies very deep.

Any node is compared by what its class declares. The classes that most of a program is made of
spell the same out in `_matches` and `_defines`, which is several times faster.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import repeat
from typing import Any, TypeAlias

from rx.ir._dtype import DataType
from rx.ir._node import Node
from rx.ir._tensor import same_leaf

PLAIN = frozenset((bool, int, float, str, DataType, type(None)))

Mark: TypeAlias = tuple[int, int, int]


class Correspondence:
    """Which variables and nodes of a comparison's left side go with which of its right."""

    def __init__(self) -> None:
        # Both by identity: the right side's variable for each on the left, and the reverse.
        # They grow and shrink together, in the order of definition.
        self.to_right: dict[object, Any] = {}
        self.to_left: dict[object, Any] = {}
        # The partner of left nodes, by `id`, that have compared equal. It keeps shared
        # subexpressions from costing exponential time.
        self.matched: dict[int, object] = {}
        # Dimensions whose variables a later parameter may define. Their scope's end decides.
        self._pending: list[tuple[Any, Any]] = []

    def settles(self, lhs: Node, rhs: Node, defining: bool) -> bool:
        """Whether two nodes are surely equal. If so their variables are paired, and if not none."""
        mark = self.mark()
        try:
            if self.same(lhs, rhs, defining) and not self._pending:
                return True
        except (KeyError, RecursionError):  # A variable has no partner, or lies too deep.
            pass
        self._pending.clear()
        self.end_scope(mark)
        return False

    def pair_up(self, lhs: Node, rhs: Node) -> None:
        self.to_right[lhs._key] = rhs
        self.to_left[rhs._key] = lhs

    def mark(self) -> Mark:
        return len(self.to_right), len(self.matched), len(self._pending)

    def settle_dimensions(self, mark: Mark) -> bool:
        """Whether the dimensions that have waited since a mark agree by now."""
        while len(self._pending) > mark[2]:
            if not self.same(*self._pending.pop()):
                return False
        return True

    def end_scope(self, mark: Mark) -> bool:
        """Forget what was paired since a mark, if its dimensions agree. Say whether they do."""
        if self._pending and not self.settle_dimensions(mark):
            return False
        variables, nodes, _ = mark
        to_right, to_left, matched = self.to_right, self.to_left, self.matched
        if not variables:
            to_right.clear()
            to_left.clear()
        if not nodes:
            matched.clear()
        for _ in range(len(to_right) - variables):
            to_right.popitem()
            to_left.popitem()
        while len(matched) > nodes:
            matched.popitem()
        return True

    def remember(self, lhs: Node, rhs: Node, defining: bool = False) -> bool:
        """Note that two nodes are equal. A node with several parts that may be shared must."""
        if not (defining and self._pending):  # Then they may yet turn out to differ.
            self.matched[id(lhs)] = rhs
        return True

    # Sequences of nodes. Counting by hand takes a third of the time that `zip` does.

    def each_matches(self, lefts: Sequence[Node], rights: Sequence[Node]) -> bool:
        if len(lefts) != len(rights):
            return False
        position = 0
        for lhs in lefts:
            if not lhs._matches(rights[position], self):
                return False
            position += 1
        return True

    def each_defines(self, lefts: Sequence[Node], rights: Sequence[Node]) -> bool:
        if len(lefts) != len(rights):
            return False
        position = 0
        for lhs in lefts:
            if not lhs._defines(rights[position], self):
                return False
            position += 1
        return True

    def same_dimensions(self, lefts: Any, rights: Any, defining: bool) -> bool:
        """Dimensions that are spelled alike. Only one that is a lone variable may define it."""
        if lefts is None or rights is None or len(lefts) != len(rights):
            return lefts is rights
        position = 0
        for lhs in lefts:
            rhs = rights[position]
            position += 1
            if lhs is None:
                if rhs is not None:
                    return False
            elif not ((lhs is rhs and lhs._is_closed) or lhs._matches(rhs, self)):
                if not defining or rhs is None:
                    return False
                if not lhs._is_variable:
                    self._pending.append((lhs, rhs))
                elif not lhs._defines(rhs, self):
                    return False
        return True

    # Any values

    def same(self, lhs: Any, rhs: Any, defining: bool = False) -> bool:
        if isinstance(lhs, Node):
            return lhs._defines(rhs, self) if defining else lhs._matches(rhs, self)
        if type(lhs) in PLAIN:
            return same_leaf(lhs, rhs)
        if type(lhs) is tuple:
            is_alike = type(rhs) is tuple and len(lhs) == len(rhs)
            return is_alike and all(map(self.same, lhs, rhs, repeat(defining)))
        if type(lhs) is dict:
            return type(rhs) is dict and self._same_entries(lhs, rhs, defining)
        return not isinstance(lhs, (tuple, list, Mapping)) and same_leaf(lhs, rhs)

    def same_fields(self, lhs: Node, rhs: Any, defining: bool = False) -> bool:
        """Compare two nodes by what their class declares."""
        if self.matched.get(id(lhs), self) is rhs:
            return True
        if getattr(rhs, "_kind", None) is not lhs._kind:
            return False
        if lhs._is_variable:
            partner = self.to_right.get(lhs._key)
            if partner is None:
                if not defining or rhs._key in self.to_left:
                    return False
                self.pair_up(lhs, rhs)
            elif partner._key is not rhs._key or not lhs._has_views:
                return partner._key is rhs._key
        scope = lhs._is_scope and self.mark()
        for name, left, right, binds in lhs._pairs(rhs, defining):
            if left is not right or type(left) not in PLAIN:
                same = self.same_dimensions if name in lhs._dimensions else self.same
                if not same(left, right, binds):
                    return False
        return (not scope or self.end_scope(scope)) and self.remember(lhs, rhs, defining)

    def _same_entries(self, lefts: dict[Any, Any], rights: dict[Any, Any], defining: bool) -> bool:
        """Dicts whose keys are strings."""
        if len(lefts) != len(rights):
            return False
        for key, lhs in lefts.items():
            if not (type(key) is str and key in rights and self.same(lhs, rights[key], defining)):
                return False
        return True
