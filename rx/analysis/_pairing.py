"""Which bindings of two sequences stand for each other, in whatever order they are written."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from itertools import pairwise
from typing import Any

from rx._lazy import np
from rx.analysis._layers import operator_name
from rx.analysis._variables import uses, walk
from rx.core import Binding, Constant, Id, SeqExpr, TupleGetItem, bindings_of
from rx.ir import post_order

_SAMPLED_ELEMENTS = 8  # Of a constant, which is enough to tell weights apart.

Pairs = dict[int, int]


def pair_bindings(
    left: SeqExpr, right: SeqExpr, outside: Mapping[Id, Id]
) -> list[tuple[Binding, Binding]]:
    """The pairs. `outside` has the left's variable for each that the right reads from outside."""
    lefts, rights = _in_order_of_need(left), _in_order_of_need(right)
    as_left = dict(outside)
    known = {vid: vid for vid in outside.values()}
    looks = [_look(b, known) for b in lefts], [_look(b, outside) for b in rights]
    likely = _aligned([looks, tuple([*map(operator_name, side)] for side in (lefts, rights))])

    # What does the same to the same values is a match, wherever it stands.
    readers: dict[Hashable, list[int]] = defaultdict(list)
    for index, binding in enumerate(rights):
        readers[looks[1][index], tuple(var.vid for var in uses(binding.value))].append(index)
    as_right = {theirs: mine for mine, theirs in as_left.items()}
    pairs: Pairs = {}
    taken: set[int] = set()
    for index, binding in enumerate(lefts):
        operands = tuple(as_right.get(var.vid) for var in uses(binding.value))
        same = [each for each in readers[looks[0][index], operands] if each not in taken]
        guess = likely.get(index)
        choice = same[0] if same and guess not in same else guess
        if choice is not None and choice not in taken:
            pairs[index], as_right[binding.var.vid] = choice, rights[choice].var.vid
            taken.add(choice)
    return [(lefts[a], rights[b]) for a, b in pairs.items()]


def _in_order_of_need(seq: SeqExpr) -> list[Binding]:
    """Each binding just before the first that needs it, which no reordering changes."""
    bindings = {binding.var.vid: binding for binding in bindings_of(seq)}
    read = {var.vid for var in uses(seq)}

    def needed(node: Any) -> list[Binding]:
        own = uses(seq.body if node is seq else node.value)
        unread = (
            [binding for vid, binding in bindings.items() if vid not in read] if node is seq else []
        )
        return [*(bindings[var.vid] for var in own if var.vid in bindings), *unread]

    return list(post_order(seq, needed))[:-1]


def _look(binding: Binding, outside: Mapping[Id, Id]) -> Hashable:
    """What a binding does, with its constants and the values that it reads from outside."""
    value = binding.value
    samples = (
        (part.data.shape, np.asarray(part.data).flat[:_SAMPLED_ELEMENTS].tobytes())
        for part in walk(value)
        if type(part) is Constant
    )
    return (
        operator_name(binding),
        value.index if isinstance(value, TupleGetItem) else getattr(value, "attrs", None),
        *samples,
        *(outside.get(var.vid) for var in uses(value)),
    )


def _aligned(keys: Sequence[Any]) -> Pairs:
    """Align two lists by their first keys, the gaps by the next, and gaps of equal length whole."""

    def within(level: int, left: range, right: range) -> Iterator[tuple[int, int]]:
        if level == len(keys):
            yield from zip(left, right, strict=True) if len(left) == len(right) else ()
        elif left and right:
            a, b = keys[level]
            found = _common_subsequence(a[left.start : left.stop], b[right.start : right.stop])
            found = [(left[i], right[j]) for i, j in found]
            yield from found
            ends = [(left.start - 1, right.start - 1), *found, (left.stop, right.stop)]
            for (i, j), (k, m) in pairwise(ends):
                yield from within(level + 1, range(i + 1, k), range(j + 1, m))

    return dict(within(0, *(range(len(side)) for side in keys[0])))


def _common_subsequence(a: Sequence[Hashable], b: Sequence[Hashable]) -> list[tuple[int, int]]:
    """A longest one. `difflib` takes the longest block first, and so slips by a repeated layer.

    A row of the usual table is an int, with a 0 at each column where the length grows.
    """
    columns: dict[Hashable, int] = defaultdict(int)
    for j, key in enumerate(b):
        columns[key] |= 1 << j
    full = (1 << len(b)) - 1
    rows = [full]
    for key in a:
        hits = rows[-1] & columns[key]
        rows.append(((rows[-1] + hits) | (rows[-1] - hits)) & full)
    pairs, i, j = [], len(a), len(b)
    while i and j:
        if a[i - 1] == b[j - 1]:
            i, j = i - 1, j - 1
            pairs.append((i, j))
        elif rows[i] >> (j - 1) & 1:
            j -= 1
        else:
            i -= 1
    return pairs[::-1]
