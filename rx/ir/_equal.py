"""Structural equality: the same program, up to the names of bound variables."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from itertools import zip_longest
from operator import is_
from typing import Any, Protocol

from rx._late import late
from rx.ir._errors import MismatchError
from rx.ir._node import Node, Pair
from rx.ir._path import AccessPath, Key, Step
from rx.ir._quick import PLAIN, Correspondence
from rx.ir._tensor import same_leaf

__all__ = ["assert_structural_equal", "get_first_structural_mismatch", "structural_equal"]


_DEEPEST_RETRY = 60  # Each level on the way to a difference tries the short cut again.


class _Missing:
    def __repr__(self) -> str:
        return "nothing"


MISSING = _Missing()  # What the shorter of two tuples or dicts has where the other has more.


class _Frame:
    __slots__ = ("lhs", "pairs", "rhs", "scope_start", "step")

    def __init__(self, step: Step, lhs: Any, rhs: Any, pairs: Iterator[Pair], scope_start: int):
        self.step, self.lhs, self.rhs, self.pairs = step, lhs, rhs, pairs
        self.scope_start = scope_start  # How many variables were paired on entry; -1 if no scope.


class Comparer(Correspondence):
    """One comparison, with the correspondence between the two sides' variables."""

    def __init__(self, map_free_vars: bool = False) -> None:
        super().__init__()
        self.map_free_vars = map_free_vars
        self._free: set[object] = set()  # The keys of `to_right` that no scope ends.
        self._stack: list[_Frame] = []
        self._postponed: list[tuple[AccessPath, Any, Any]] = []

    def first_mismatch(self, lhs: object, rhs: object) -> AccessPath | None:
        stack = self._stack
        stack.append(_Frame("", None, None, iter([("", lhs, rhs, False)]), 0))
        while stack:
            depth = len(stack)
            frame = stack[-1]
            for step, left, right, defining in frame.pairs:
                if left is right and type(left) in PLAIN:
                    continue
                if not self._enter(step, left, right, defining):
                    return self._path_to(step)
                if len(stack) > depth:
                    break
            else:
                if frame.scope_start >= 0 and (mismatch := self._leave_scope(frame.scope_start)):
                    return mismatch
                self.matched[id(frame.lhs)] = frame.rhs
                stack.pop()
        return None

    def pair_up(self, lhs: Any, rhs: Any, defining: bool = True) -> None:
        """Record that two variables correspond: to the end of the scope, or for good if free."""
        super().pair_up(lhs, rhs)
        if not defining:
            self._free.add(lhs._identity())

    def _path_to(self, step: Step) -> AccessPath:
        # The first two steps lead to the root.
        return AccessPath([*(frame.step for frame in self._stack), step][2:])

    def _enter(self, step: Step, lhs: Any, rhs: Any, defining: bool) -> bool:
        """Compare two values as far as possible without their parts, and queue the parts."""
        scope_start = -1
        if isinstance(lhs, Node):
            if not isinstance(rhs, Node) or lhs._kind is not rhs._kind:
                return False
            if (lhs is rhs and lhs._is_closed) or self.matched.get(id(lhs)) is rhs:
                return True
            if len(self._stack) < _DEEPEST_RETRY and self.settles(lhs, rhs, defining):
                return True
            if lhs._is_variable:
                verdict = self._meet_variables(lhs, rhs, defining)
                if verdict is not None:
                    return verdict
            pairs = lhs._pairs(rhs, defining)
            if lhs._lengths:
                pairs = self._without_equal_lengths(pairs, lhs._lengths)
            if lhs._is_scope:
                scope_start = len(self.to_right)
        elif isinstance(lhs, (tuple, list)):
            if not isinstance(rhs, (tuple, list)):
                return False
            owner = self._stack[-1].lhs
            if isinstance(owner, Node) and step in owner._dimensions and len(lhs) == len(rhs):
                pairs = self._dimension_pairs(lhs, rhs, defining)
            else:
                pairs = _item_pairs(lhs, rhs, defining)
        elif isinstance(lhs, Mapping):
            if not isinstance(rhs, Mapping):
                return False
            pairs = self._entry_pairs(lhs, rhs, defining)
        else:
            return same_leaf(lhs, rhs)
        self._stack.append(_Frame(step, lhs, rhs, pairs, scope_start))
        return True

    def _meet_variables(self, lhs: Node, rhs: Node, defining: bool) -> bool | None:
        """Whether two variables correspond; None if they do provided that their fields do."""
        left, right = lhs._identity(), rhs._identity()
        if left in self.to_right:
            if self.to_right[left]._identity() is not right:
                return False
            is_other_view = self.to_right[left] is not rhs or self.to_left[right] is not lhs
            return None if lhs._has_views and is_other_view else True
        if right in self.to_left:
            return False
        if defining or self.map_free_vars:
            self.pair_up(lhs, rhs, defining)
            return None
        if left is not right and self._postponed:  # One of those may be all that defines it.
            for _, mine, theirs in self._postponed:
                mine._same_dimension(theirs, self, pair_new=True)
            return left in self.to_right and self.to_right[left]._identity() is right
        return None if left is right and lhs._has_views and lhs is not rhs else left is right

    def _entry_pairs(
        self, lhs: Mapping[Any, Any], rhs: Mapping[Any, Any], defining: bool
    ) -> Iterator[Pair]:
        unvisited = dict(rhs)
        for key, value in lhs.items():
            is_variable = isinstance(key, Node) and key._is_variable
            partner = self.to_right.get(key._identity(), key) if is_variable else key
            yield Key(key), value, unvisited.pop(partner, MISSING), defining
        for key, value in unvisited.items():
            yield Key(key), MISSING, value, defining

    def _without_equal_lengths(self, pairs: Iterator[Pair], names: Any) -> Iterator[Pair]:
        for pair in pairs:
            name, left, right, _ = pair
            if name not in names or not left._same_dimension(right, self, pair_new=False):
                yield pair

    def _dimension_pairs(self, lhs: Any, rhs: Any, defining: bool) -> Iterator[Pair]:
        for index, (left, right) in enumerate(zip(lhs, rhs, strict=True)):
            if left is None or right is None:
                yield index, left, right, defining
                continue
            plain_left, plain_right = left._as_plain_dimension(), right._as_plain_dimension()
            if plain_left is not None and plain_right is not None:
                yield index, plain_left, plain_right, defining
            elif plain_left is not None or plain_right is not None:
                yield index, left, MISSING, defining
            elif not left._same_dimension(right, self, pair_new=False):
                if defining or self.map_free_vars:
                    # A later parameter may define the variables of this dimension.
                    self._postponed.append((self._path_to(index), left, right))
                else:
                    yield index, left, MISSING, defining

    def _leave_scope(self, start: int) -> AccessPath | None:
        here = tuple(frame.step for frame in self._stack[2:]) if self._postponed else ()
        while self._postponed and self._postponed[-1][0].steps[: len(here)] == here:
            path, lhs, rhs = self._postponed.pop()
            if not lhs._same_dimension(rhs, self, pair_new=True):
                return path
        if len(self.to_right) > start:
            self._forget_after(start)
        return None

    def _forget_after(self, count: int) -> None:
        """End all but the first pairs of variables, in time proportional to those that end."""
        if not self._free:
            self.end_scope((count, 0, 0))
            return
        self.matched.clear()
        ending = len(self.to_right) - count
        ended = [(self.to_left.popitem()[1], self.to_right.popitem()[1]) for _ in range(ending)]
        for lhs, rhs in ended:
            if lhs._identity() in self._free:
                self.pair_up(lhs, rhs, defining=False)


def _item_pairs(lhs: Any, rhs: Any, defining: bool) -> Iterator[Pair]:
    for index, (left, right) in enumerate(zip_longest(lhs, rhs, fillvalue=MISSING)):
        yield index, left, right, defining


def comparable(value: Any) -> Any:
    """The node that a value such as the bare annotation `R.Object` stands for."""
    return value.asobject() if hasattr(type(value), "asobject") else value


def _first_mismatch(lhs: Any, rhs: Any, map_free_vars: bool) -> AccessPath | None:
    map_free_vars = map_free_vars or getattr(type(lhs), "_is_open", False)
    return Comparer(map_free_vars).first_mismatch(comparable(lhs), comparable(rhs))


def structural_equal(lhs: Any, rhs: Any, map_free_vars: bool = False) -> bool:
    """Whether two nodes are the same up to the names of the variables that they bind.

    With `map_free_vars`, variables that neither defines may also correspond one to one.
    """
    return _first_mismatch(lhs, rhs, map_free_vars) is None


def get_first_structural_mismatch(
    lhs: Any, rhs: Any, map_free_vars: bool = False
) -> tuple[AccessPath, AccessPath] | None:
    """The path in each node to their first difference, or None if they are equal."""
    mismatch = _first_mismatch(lhs, rhs, map_free_vars)
    return None if mismatch is None else (mismatch.seen_in(lhs), mismatch.seen_in(rhs))


class Witness(Protocol):
    """How `pytest --rx-update` learns which definition a compared program came from."""

    def defined(self, program: Any, syntax: Any, source: Any, names: Mapping[str, Any]) -> None:
        """A decorator made a program from a definition, which sees some names."""

    def excuses(self, lhs: Any, rhs: Any, are_equal: bool) -> bool:
        """Whether an assertion that two nodes are equal is to pass, even if they are not."""


witnesses: list[Witness] = []


def assert_structural_equal(lhs: Any, rhs: Any, map_free_vars: bool = False) -> None:
    """Raise a `MismatchError` that shows the first difference, if there is one."""
    __tracebackhide__ = True
    mismatch = _first_mismatch(lhs, rhs, map_free_vars)
    is_excused = any(witness.excuses(lhs, rhs, mismatch is None) for witness in witnesses)
    if mismatch is not None and not is_excused:
        error = MismatchError(late.explain_mismatch(comparable(lhs), comparable(rhs), mismatch))
        error.lhs, error.rhs, error.path = comparable(lhs), comparable(rhs), mismatch
        raise error


class ValueNode(Node):
    """A node whose `==` is structural."""

    __slots__ = ()

    def __eq__(self, other: object) -> bool:
        return self is other or self._has_parts_of(other) or structural_equal(self, other)

    def _has_parts_of(self, other: object) -> bool:
        """Whether both are made of the very same objects, as most that are equal are."""
        if type(other) is not type(self):
            return False
        for name in self._fields:
            mine, theirs = getattr(self, name), getattr(other, name)
            are_tuples = type(mine) is tuple is type(theirs) and len(mine) == len(theirs)
            if mine is not theirs and not (are_tuples and all(map(is_, mine, theirs))):
                return False
        return True

    def __hash__(self) -> int:
        from rx.ir._hash import structural_hash

        return structural_hash(self, map_free_vars=True)
