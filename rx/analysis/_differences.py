"""Every difference between two programs, where a comparison stops at the first."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from itertools import pairwise, zip_longest
from typing import Any

from rx._lazy import np
from rx.analysis._effects import has_effect
from rx.analysis._layers import operator_name
from rx.analysis._variables import uses, walk
from rx.arith.nodes import Var as ScalarVar
from rx.core import (
    Binding,
    Constant,
    DataflowBlock,
    Function,
    Id,
    If,
    MatchCast,
    SeqExpr,
    StructInfo,
    TupleGetItem,
    Var,
    bindings_of,
    definable_variables,
    has_open_annotation,
)
from rx.ir import (
    BaseFunc,
    IRModule,
    KindError,
    MismatchError,
    count,
    get_first_structural_mismatch,
    post_order,
    rewrite,
    structural_equal,
)
from rx.printer import aligned, summarise, unified

__all__ = ["differences"]

_SAMPLED_ELEMENTS = 8  # Of a constant, which is enough to tell weights apart.

Pairs = dict[int, int]


def differences(left: IRModule | BaseFunc, right: IRModule | BaseFunc) -> list[str]:
    """A text for each difference. There is none just if the two are structurally equal."""
    for side in (left, right):
        if not isinstance(side, (IRModule, BaseFunc)):
            raise KindError(f"expected a module or a function, not a {type(side).__name__}")
    if structural_equal(left, right):
        return []
    found: list[str] = []
    if isinstance(left, IRModule) and isinstance(right, IRModule):
        found += _modules(left, right)
    elif isinstance(left, Function) and isinstance(right, Function):
        found += _Comparison().functions(left, right)
    return found or [_in_lines(left, right)]


def _modules(left: IRModule, right: IRModule) -> Iterator[str]:
    yield from _entries("the module's attribute", left.attrs, right.attrs)
    yield from _entries("the module's global info", left.global_infos, right.global_infos)
    for name in {**left.by_name, **right.by_name}:
        if name in left.by_name and name in right.by_name:
            yield from (f"in `{name}`: {text}" for text in differences(left[name], right[name]))
        else:
            yield f"the function `{name}` is only on the {'left' if name in left else 'right'}"


def _in_lines(left: Any, right: Any) -> str:
    """The first difference, with all the lines around it that differ."""
    error = MismatchError("")
    paths = get_first_structural_mismatch(left, right)
    assert paths is not None
    error.lhs, error.rhs, error.path = left, right, paths[0]
    return f"{_sentence(left, right)}\n{unified(aligned(error))}"


def _sentence(left: Any, right: Any) -> str:
    """What the first difference is, or "" if there is none."""
    paths = get_first_structural_mismatch(left, right)
    return summarise(left, right, paths[0])[0] if paths else ""


def _entries(noun: str, left: Any, right: Any) -> Iterator[str]:
    for key in {**left, **right}:
        if key not in left or key not in right:
            yield f"{noun} `{key}` is only on the {'left' if key in left else 'right'}"
            continue
        a, b = left[key], right[key]
        is_list = isinstance(a, tuple) and isinstance(b, tuple) and len(a) == len(b)
        for index, pair in enumerate(zip(a, b, strict=True) if is_list else [(a, b)]):
            if sentence := _sentence(*pair):
                yield f"{f'item {index} of ' * is_list}{noun} `{key}`: {sentence}"


class _Comparison:
    """It writes the right side with the left's variables, so that their parts compare alone."""

    def __init__(self) -> None:
        self._variables: dict[Id, Var] = {}
        self._sizes: dict[ScalarVar, ScalarVar] = {}

    def _as_left(self, node: Any) -> Any:
        def renamed(old: Any, new: Any) -> Any:
            if isinstance(old, Var):
                return self._variables.get(old.vid, old)
            return self._sizes.get(old, old) if isinstance(old, ScalarVar) else new

        return rewrite(node, renamed)

    def _differ(self, left: Any, right: Any) -> str:
        return _sentence(left, self._as_left(right))

    def _pair_sizes(self, left: Sequence[StructInfo], right: Sequence[StructInfo]) -> None:
        """Pair the sizes that two lists of patterns are the first to name."""
        for a, b in zip(left, right, strict=True):
            mine = [
                size for size in definable_variables([a]) if size not in {*self._sizes.values()}
            ]
            theirs = [size for size in definable_variables([b]) if size not in self._sizes]
            self._sizes.update(zip(theirs, mine, strict=False))

    def _same_info(self, left: StructInfo, right: StructInfo) -> bool:
        return structural_equal((left,), (self._as_left(right),))

    def functions(self, left: Function, right: Function) -> Iterator[str]:
        pairs = _paired_params(left.params, right.params)
        both = [(a, b) for a, b in pairs if a is not None and b is not None]
        self._variables.update((b.vid, a) for a, b in both)
        self._pair_sizes([a.struct_info for a, _ in both], [b.struct_info for _, b in both])
        for a, b in pairs:
            if a is None or b is None:
                side, param = ("right", b) if a is None else ("left", a)
                yield f"the parameter `{param.name_hint}` is only on the {side}"
            elif not self._same_info(a.struct_info, b.struct_info):
                lines = (f"{param.name_hint}: {param.struct_info}" for param in (a, b))
                yield _changed(f"the parameter `{a.name_hint}` differs", *lines)
        if left.is_pure != right.is_pure:
            yield f"the function is pure only on the {'left' if left.is_pure else 'right'}"
        yield from _entries("the attribute", left.attrs, right.attrs)
        yield from self._sequences(left.body, right.body)
        if not self._same_info(left.ret_struct_info, right.ret_struct_info):
            infos = str(left.ret_struct_info), str(right.ret_struct_info)
            yield _changed("the result's annotation differs", *infos)

    def _sequences(self, left: SeqExpr, right: SeqExpr) -> Iterator[str]:
        pairs = _pair_bindings(left, right, {vid: v.vid for vid, v in self._variables.items()})
        self._variables.update((b.var.vid, a.var) for a, b in pairs)
        partners = {a.var.vid: b for a, b in pairs}
        # What only the right has is listed after the binding that it follows there.
        run: list[Binding] = []
        following: dict[Id | None, list[Binding]] = {None: run}
        for binding in bindings_of(right):
            if mine := self._variables.get(binding.var.vid):
                following[mine.vid] = run = []
            else:
                run.append(binding)
        yield from (_only("right", binding) for binding in following[None])
        for binding in bindings_of(left):
            if (partner := partners.get(binding.var.vid)) is None:
                yield _only("left", binding)
            else:
                yield from self._bindings(binding, partner)
                yield from (_only("right", extra) for extra in following[binding.var.vid])
        if self._differ(left.body, right.body):
            yield _changed("the result differs", _line(left.body), _line(right.body))
        yield from _arrangement(left, right, partners)

    def _bindings(self, left: Binding, right: Binding) -> Iterator[str]:
        a, b, name = left.value, right.value, f"`{left.var.name_hint}`"
        if isinstance(a, Function) and isinstance(b, Function):
            yield from (f"in {name}: {text}" for text in self.functions(a, b))
        elif isinstance(a, If) and isinstance(b, If):
            if self._differ(a.cond, b.cond):
                yield _changed(f"the condition of {name} differs", _line(a.cond), _line(b.cond))
            arms = (
                ("first", a.true_branch, b.true_branch),
                ("second", a.false_branch, b.false_branch),
            )
            for arm, *sides in arms:
                yield from (f"in the {arm} arm of {name}: {t}" for t in self._sequences(*sides))
        else:
            infos = left.var.struct_info, right.var.struct_info
            if isinstance(left, MatchCast) and isinstance(right, MatchCast):
                self._pair_sizes([left.struct_info], [right.struct_info])
            # An inferred annotation follows from differences that are listed already.
            is_stated = any(type(x) is MatchCast or has_open_annotation(x) for x in (left, right))
            if sentence := self._differ(a, b):
                yield _changed(f"{name}: {sentence}", _line(left), _line(right))
            elif type(left) is not type(right) or (is_stated and not self._same_info(*infos)):
                yield _changed(f"{name}: the annotation differs", _line(left), _line(right))


def _paired_params(left: Sequence[Var], right: Sequence[Var]) -> list[tuple[Any, Any]]:
    """By position, or if one side has more and the names allow it, by name."""
    by_name = [{param.name_hint: param for param in side} for side in (left, right)]
    fewer, more = sorted(by_name, key=len)
    are_distinct = [*map(len, by_name)] == [len(left), len(right)]
    if len(left) != len(right) and are_distinct and [n for n in more if n in fewer] == [*fewer]:
        return [(by_name[0].get(name), by_name[1].get(name)) for name in more]
    return list(zip_longest(left, right))


def _arrangement(left: SeqExpr, right: SeqExpr, partners: Mapping[Id, Binding]) -> Iterator[str]:
    """How the bindings that both sides have differ in their order and their blocks."""
    places = {binding.var.vid: place for place, binding in enumerate(bindings_of(right))}
    shared = [(b, partners[b.var.vid]) for b in bindings_of(left) if b.var.vid in partners]
    with_effects = [pair for pair in shared if has_effect(pair[0].value)]
    for pairs, subject in ((with_effects, "effects"), (shared, "bindings")):
        for (a, first), (b, second) in pairwise(pairs):
            if places[first.var.vid] > places[second.var.vid]:
                names = f"`{a.var.name_hint}` comes before `{b.var.name_hint}`"
                yield f"the {subject} are in another order: only on the left, {names}"
                break
    in_dataflow = {
        id(binding)
        for seq in (left, right)
        for block in seq.blocks
        if isinstance(block, DataflowBlock)
        for binding in block.bindings
    }
    moved = [
        a.var.name_hint
        for a, b in shared
        if type(a.var) is not type(b.var) or (id(a) in in_dataflow) != (id(b) in in_dataflow)
    ]
    if moved:
        where = f"{count(len(moved), 'binding')}, from `{moved[0]}` on"
        yield f"the dataflow blocks or their outputs differ at {where}"


def _line(node: Any) -> str:
    """The last line of a node's text is itself, and those before declare what it uses."""
    if isinstance(node, Binding) and isinstance(node.value, (If, Function)):
        return f"{node.var.name_hint} = {'if ...' if isinstance(node.value, If) else 'def ...'}"
    text: str = node.script(abbreviate=True, show_all_struct_info=False)
    return text.rpartition("\n")[2]


def _only(side: str, binding: Binding) -> str:
    sign = "-" if side == "left" else "+"
    return f"`{binding.var.name_hint}` is only on the {side}\n{sign} {_line(binding)}"


def _changed(sentence: str, left: str, right: str) -> str:
    return f"{sentence}\n- {left}\n+ {right}"


def _pair_bindings(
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
