"""A short cut for structural equality: a function for each class of node, written from its slots.

A True here is certain. A False only means that the general walk must decide, as it must for a free
variable, for dimensions that are spelled differently, and for what lies very deep.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from functools import cache
from itertools import islice, repeat
from types import CodeType
from typing import Any, NamedTuple

from rx.ir._dtype import DataType
from rx.ir._node import Node
from rx.ir._tensor import same_leaf

# The kinds of value that hold no variables, and so equal themselves. Classes join as they are met.
CLOSED: set[type] = {bool, int, float, str, type(None), DataType}
_PLAIN = frozenset(kind.__name__ for kind in CLOSED)
_DEEPEST = 60
# Writing the comparers takes some milliseconds, so a process leaves its first nodes to the walk.
_IS_TOO_EARLY = repeat(True, 200)


class Correspondence:
    """Which variables and nodes of a comparison's left side go with which of its right."""

    def __init__(self) -> None:
        # Both by `_identity()`: the right side's variable for each on the left, and the reverse.
        # They grow and shrink together, in the order of definition.
        self.to_right: dict[object, Any] = {}
        self.to_left: dict[object, Any] = {}
        # The partner of each left node, by `id`, that has compared equal. It keeps shared
        # subexpressions from costing exponential time.
        self.matched: dict[int, object] = {}
        # The nodes on the way to something that the short cut left open, which it tries only once.
        self._declined: set[int] = set()
        # Dimensions whose variables a later parameter may define. Their scope's end decides.
        self.pending: list[tuple[Any, Any]] = []

    def settles(self, lhs: Node, rhs: Node, defining: bool) -> bool:
        """Whether two nodes are surely equal. If so their variables are paired, and if not none."""
        if id(lhs) in self._declined or next(_IS_TOO_EARLY, False):
            return False
        sizes = len(self.to_right), len(self.matched)
        if _SAME[type(lhs)](lhs, rhs, self, self.matched, defining, _DEEPEST) and not self.pending:
            return True
        self.pending.clear()
        self.roll_back(*sizes)
        return False

    def decline(self, node: Node) -> bool:
        self._declined.add(id(node))
        return False

    def end_scope(self, variables: int, nodes: int) -> bool:
        """Forget what a scope defined. Say whether the dimensions that waited for it agree."""
        while self.pending:
            lhs, rhs = self.pending.pop()
            if not _SAME[type(lhs)](lhs, rhs, self, self.matched, False, _DEEPEST):
                return False
        self.roll_back(variables, nodes)
        return True

    def roll_back(self, variables: int, nodes: int) -> None:
        """Keep only the first pairs, in time proportional to those that go."""
        to_right, to_left, matched = self.to_right, self.to_left, self.matched
        if len(matched) > 4 * nodes + 64:
            _keep_first(to_right, variables)
            _keep_first(to_left, variables)
            _keep_first(matched, nodes)
        while len(to_right) > variables:
            to_right.popitem()
            to_left.popitem()
        while len(matched) > nodes:
            matched.popitem()


def _keep_first(table: dict[Any, Any], count: int) -> None:
    kept = list(islice(table.items(), count))
    table.clear()
    table.update(kept)


def _annotation(kind: type[Node], name: str) -> str:
    found = (vars(base).get("__annotations__", {}).get(name) for base in kind.__mro__)
    return str(next(filter(None, found), ""))


class _Place(NamedTuple):
    """Where generated lines compare two values."""

    level: int  # The values are in `a{level}` and `b{level}`.
    defining: str
    is_last: bool  # A scope ends just after them, so that one of their own need not.


_GIVE_UP = "return c.decline(a0)"


def _source(kind: type[Node], is_last: bool) -> Iterator[str]:
    """The lines of a class's comparer. `known` is `c.matched`, where `c` stands for no entry."""
    yield "def same(a0, b0, c, known, defining, depth):"
    yield "  if type(b0) is not kind and getattr(b0, '_kind', 0) is not kind._kind: return False"
    yield "  depth -= 1"
    yield "  if depth < 0: return False"
    yield from _indented(_node_lines(kind, _Place(0, "defining", is_last)))
    if not kind._is_variable:
        yield "  known[id(a0)] = b0"
    yield "  return True"


def _indented(lines: Iterator[str]) -> Iterator[str]:
    return (f"  {line}" for line in lines)


def _node_lines(kind: type[Node], at: _Place) -> Iterator[str]:
    a, b, ends_scope = f"a{at.level}", f"b{at.level}", kind._is_scope and not at.is_last
    if ends_scope:
        yield f"outer{at.level} = len(c.to_right), len(known)"
    fields = _fields_lines(kind, at)
    if kind._is_variable:
        yield f"left = {a}.{kind._identified_by}; right = {b}.{kind._identified_by}"
        yield "if left in c.to_right:"
        yield f"  if c.to_right[left]._identity() is not right: {_GIVE_UP}"
        if kind._has_views:
            yield f"  if c.to_right[left] is not {b} or c.to_left[right] is not {a}: {_GIVE_UP}"
        yield "else:"
        yield f"  if not {at.defining} or right in c.to_left: {_GIVE_UP}"
        yield f"  c.to_right[left] = {b}; c.to_left[right] = {a}"
    yield from _indented(fields) if kind._is_variable else fields
    if ends_scope:
        yield f"if not c.end_scope(*outer{at.level}): {_GIVE_UP}"
    if kind._is_variable:
        yield f"known[id({a})] = {b}"


def _fields_lines(kind: type[Node], at: _Place) -> Iterator[str]:
    for name in kind._order:
        ends_scope = kind._is_scope or (at.is_last and name in kind._usual)
        yield from _field_lines(kind, name, at, ends_scope and name == kind._order[-1])


def _field_lines(kind: type[Node], name: str, outer: _Place, is_last: bool) -> Iterator[str]:
    """The lines for one field. Its annotation chooses which test to try first."""
    annotation, level = _annotation(kind, name), outer.level + 1
    mine, theirs = f"a{outer.level}.{name}", f"b{outer.level}.{name}"
    defining = "True" if name in kind._binders else outer.defining
    usual = kind._usual.get(name)
    if annotation in _PLAIN:
        yield f"if {mine} is not {theirs} and not same_leaf({mine}, {theirs}): {_GIVE_UP}"
    elif name in kind._dimensions:
        yield f"if not same_dimensions({mine}, {theirs}, c, known, {defining}, depth): {_GIVE_UP}"
    elif annotation.startswith("tuple[") and annotation.endswith("]"):
        yield f"if {mine} or {theirs}:"
        yield f"  items{level} = {theirs}; i{level} = 0"  # Several times cheaper than `zip`.
        yield f"  if len({mine}) != len(items{level}): {_GIVE_UP}"
        yield f"  for a{level} in {mine}:"
        yield f"    b{level} = items{level}[i{level}]; i{level} += 1"
        yield from _indented(_indented(_value_lines(usual, _Place(level, defining, False))))
    else:
        yield f"a{level} = {mine}; b{level} = {theirs}"
        lines = _value_lines(usual, _Place(level, defining, is_last))
        if annotation.startswith("dict["):
            yield f"if a{level} or b{level}:"
            lines = _indented(lines)
        yield from lines


def _value_lines(usual: type[Node] | None, at: _Place) -> Iterator[str]:
    """The lines for a value of any class. Those of the usual one are written out in place."""
    a, b = f"a{at.level}", f"b{at.level}"
    if usual is not None:
        _NAMES[alias := f"kind{id(usual)}"] = usual
        yield f"if type({a}) is {alias} is type({b}):"
        yield from _indented(_node_lines(usual, at))
    is_new = f"({a} is not {b} or type({a}) not in CLOSED) and known.get(id({a}), c) is not {b}"
    table = "LAST" if at.is_last else "SAME"
    is_same = f"{table}[type({a})]({a}, {b}, c, known, {at.defining}, depth)"
    yield f"{'if' if usual is None else 'elif'} {is_new} and not {is_same}: {_GIVE_UP}"


def _same_dimensions(
    lhs: Any, rhs: Any, c: Correspondence, known: dict[int, object], defining: bool, depth: int
) -> bool:
    """Dimensions that are spelled alike. Only one that is a lone variable may define it."""
    if lhs is None or rhs is None or len(lhs) != len(rhs):
        return lhs is rhs
    position = 0
    for a in lhs:
        b = rhs[position]
        position += 1
        if (a is b and type(a) in CLOSED) or known.get(id(a), c) is b:
            continue
        if defining and a is not None and not (a._is_variable or type(a) in CLOSED):
            c.pending.append((a, b))
        elif not _SAME[type(a)](a, b, c, known, defining, depth):
            return False
    return True


def _same_items(
    lhs: Any, rhs: Any, c: Correspondence, known: dict[int, object], defining: bool, depth: int
) -> bool:
    if type(rhs) is not tuple or len(lhs) != len(rhs) or depth <= 0:
        return False
    for a, b in zip(lhs, rhs, strict=True):
        if known.get(id(a), c) is not b and not _SAME[type(a)](a, b, c, known, defining, depth - 1):
            return False
    return True


def _same_entries(
    lhs: Any, rhs: Any, c: Correspondence, known: dict[int, object], defining: bool, depth: int
) -> bool:
    """Dicts whose keys are strings, or else correspond in order."""
    if type(rhs) is not dict or len(lhs) != len(rhs) or depth <= 0:
        return False
    for (key, a), (partner, b) in zip(lhs.items(), rhs.items(), strict=True):
        if type(key) is str:
            b = rhs.get(key, c)
        elif not (getattr(key, "_is_variable", False) and known.get(id(key), c) is partner):
            return False
        is_same = a is b and type(a) in CLOSED
        if b is c or not (is_same or _SAME[type(a)](a, b, c, known, defining, depth - 1)):
            return False
    return True


def _same_leaves(lhs: Any, rhs: Any, *_: Any) -> bool:
    return not isinstance(lhs, (tuple, list, Mapping)) and same_leaf(lhs, rhs)


@cache
def _compiled(source: str) -> CodeType:
    """Many classes have the same fields."""
    return compile(source, "<comparer>", "exec")


class _Comparers(dict[type, Callable[..., bool]]):
    def __init__(self, is_last: bool) -> None:
        super().__init__({tuple: _same_items, dict: _same_entries})
        self._is_last = is_last

    def __missing__(self, kind: type) -> Callable[..., bool]:
        if not issubclass(kind, Node):
            return self.setdefault(kind, _same_leaves)
        if not kind._is_variable and _PLAIN.issuperset(_annotation(kind, n) for n in kind._order):
            CLOSED.add(kind)
        code = _compiled("\n".join(_source(kind, self._is_last)))
        exec(code, names := {**_NAMES, "kind": kind})
        return self.setdefault(kind, names["same"])


_SAME = _Comparers(is_last=False)
_NAMES: dict[str, Any] = {
    "SAME": _SAME,
    "LAST": _Comparers(is_last=True),
    "CLOSED": CLOSED,
    "same_leaf": same_leaf,
    "same_dimensions": _same_dimensions,
}
