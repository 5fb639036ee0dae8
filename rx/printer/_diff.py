"""What two nodes differ in, said briefly."""

from __future__ import annotations

from typing import Any

from rx._lazy import np
from rx.arith.nodes import FloatImm, IntImm, PrimExpr
from rx.core import Binding, Call, DataflowVar, Function, If, SeqExpr, Var, bindings_of
from rx.ir import (
    AccessPath,
    Attrs,
    BaseFunc,
    GlobalVar,
    Key,
    Node,
    Op,
    Tensor,
    clip,
    count,
    structural_equal,
    underline,
)
from rx.printer._data import listed
from rx.printer._locate import locate
from rx.printer._options import FOR_PEOPLE, Options
from rx.printer._script import shown
from rx.tir import Buffer

_CONTEXT_LINES = 2
_LONGEST_QUOTE = 60
_ATOMS = (Op, GlobalVar, IntImm, FloatImm)
_SIDES = ("left", "right")
# What a field is called; for a field that holds many, what each of them is called.
_NOUNS = {
    "a": "left operand",
    "args": "argument",
    "attrs": "attribute",
    "b": "right operand",
    "buffer_map": "buffer of",
    "by_name": "function",
    "cond": "condition",
    "dims": "dimension",
    "entries": "attribute",
    "final_indices": "result",
    "indices": "index",
    "initial_indices": "index",
    "is_pure": "purity",
    "ndim": "rank",
    "op": "callee",
    "params": "parameter",
    "ret_struct_info": "result annotation",
    "seq": "statement",
    "shape": "dimension",
    "sinfo_args": "StructInfo argument",
    "struct_info": "annotation",
    "struct_info_": "annotation",
    "values": "dimension",
    "var": "variable",
}


def explain(lhs: Any, rhs: Any, path: AccessPath) -> str:
    """A sentence on the difference at `path`, the path, and the text around it on both sides."""
    sentence, paths = summarise(lhs, rhs, path)
    parts = [f"not structurally equal: {sentence}", f"at {max(paths, key=lambda p: len(p.steps))}"]
    for side, root, place in zip(_SIDES, (lhs, rhs), paths, strict=True):
        parts += [f"{side}:", *_excerpt(root, place)]
    return "\n".join(parts)


def summarise(lhs: Any, rhs: Any, path: AccessPath) -> tuple[str, list[AccessPath]]:
    """A sentence on the difference at `path`, and the place to point at on each side."""
    paths = [path, _on_the_right(lhs, rhs, path)]
    return _extra_bindings(lhs, rhs, path) or (_sentence(lhs, rhs, *paths), paths)


def _on_the_right(lhs: Any, rhs: Any, path: AccessPath) -> AccessPath:
    """The same path, but with the right side's own variable wherever one is the key of a dict."""
    steps = list(path.steps)
    for depth, step in enumerate(path.steps):
        if not (isinstance(step, Key) and _is_variable(step.key)):
            continue
        trails = path.follow(lhs), AccessPath(steps).follow(rhs)
        if steps[depth - 1] == "buffer_map":
            left, right = (trail[depth - 1].params for trail in trails)
        elif depth + 1 < len(steps) and step.key not in trails[1][depth]:
            left, right = (trail[depth] for trail in trails)
        else:
            continue
        steps[depth] = Key(dict(zip(left, right, strict=False)).get(step.key, step.key))
    return AccessPath(steps)


def _is_variable(value: object) -> bool:
    return isinstance(value, Node) and value._is_variable


def _excerpt(root: Any, path: AccessPath) -> list[str]:
    lines, (places,) = locate(root, Options(**FOR_PEOPLE), [path])
    row, start, stop = places[0] if places else (0, 0, len(lines[0]))
    rows = range(max(row - _CONTEXT_LINES, 0), min(row + _CONTEXT_LINES + 1, len(lines)))
    width = len(str(rows.stop)) + 2
    excerpt = []
    for number in rows:
        if number == row:
            line, caret = underline(lines[row], start, stop)
            excerpt += [f"{row + 1:>{width}} | {line}", f"{'':>{width}} | {caret}"]
        elif lines[number] and not lines[number].startswith("# from"):
            excerpt.append(f"{number + 1:>{width}} | {clip(lines[number])[0]}")
    return excerpt


def _kind_of(value: object) -> str:
    return value.dtype if isinstance(value, PrimExpr) else type(value).__name__


def _quoted(value: Any) -> str:
    if isinstance(value, Op):
        return value.name
    if isinstance(value, Buffer):
        return f"`{value.name}`"
    if isinstance(value, Binding):
        value = value.var
    bare = "int64" if _kind_of(value) == "int64" else "int32"
    text = shown(listed(value), int_dtype=bare)
    if "\n" in text or isinstance(value, (If, SeqExpr)):
        kind = type(value).__name__
        return f"{'an' if kind[0] in 'AEIO' else 'a'} {kind}"
    return f"`{text if len(text) <= _LONGEST_QUOTE else text[: _LONGEST_QUOTE - 3] + '...'}`"


def _sentence(lhs: Any, rhs: Any, path: AccessPath, right_path: AccessPath) -> str:
    steps, trails = path.steps, [path.follow(lhs), right_path.follow(rhs)]
    if any(len(trail) <= len(steps) for trail in trails):
        sizes = [len(trail[len(steps) - 1]) for trail in trails]
        return _one_has_more(path, sizes, on_left=len(trails[0]) > len(steps))
    if steps and isinstance(trails[0][-2], _ATOMS):  # The whole says more than its one field.
        steps, trails = steps[:-1], [trail[:-1] for trail in trails]
    left, right = (trail[-1] for trail in trails)
    if steps[-1:] == (Key("global_symbol"),):
        only = isinstance(lhs, BaseFunc) and structural_equal(
            lhs.without_attr("global_symbol"), rhs.without_attr("global_symbol")
        )
        what = "only the function's name" if only else "the function's name"
        return f"{what} (its `global_symbol`) differs: {left!r} on the left, {right!r} on the right"
    if isinstance(left, Tensor) and isinstance(right, Tensor):
        return _data_difference(left, right)
    subject, texts = _subject(list(steps), trails[0]), [_quoted(left), _quoted(right)]
    if steps[-2:-1] == ("dims",) and (left is None or right is None):
        texts[right is None] = "unknown"
    if {type(left), type(right)} == {Attrs, type(None)}:
        return f"only the call on the {_SIDES[left is None]} has attributes"
    if {type(left), type(right)} == {Var, DataflowVar}:
        side = _SIDES[isinstance(left, DataflowVar)]
        return f"{texts[0]} is visible outside its dataflow block only on the {side}"
    if texts[0] == texts[1]:
        if _is_variable(left) and _is_variable(right):
            return (
                f"{subject} is named {texts[0]} on both sides, but is not the same variable "
                "(if it is free, pass `map_free_vars=True`)"
            )
        texts = [f"{texts[0]} ({_kind_of(value)})" for value in (left, right)]
    return f"{subject} is {texts[0]} on the left, but {texts[1]} on the right"


def _subject(steps: list[Any], trail: list[Any]) -> str:
    """A name for the end of a path, such as "dimension 1 of `x`"."""
    index = ""
    while steps and not isinstance(steps[-1], str):
        step = steps.pop()
        index = f"`{step.key}`" if isinstance(step, Key) else str(step)
    if not steps:
        return f"item {index}" if index else "the value"
    field = str(steps[-1])
    noun = _noun(field)
    if field == "body" and isinstance(trail[len(steps) - 1], SeqExpr):
        noun = "result"
    owners = trail[: len(steps) - (field == "op")]
    return (f"{noun} {index}" if index else f"the {noun}") + _owner(owners)


def _noun(field: str) -> str:
    return _NOUNS.get(field) or field.replace("_", " ").removesuffix("s")


def _owner(trail: list[Any]) -> str:
    for node in reversed(trail):
        is_operator = isinstance(node, Call) and type(node.op) is Op
        if is_operator or isinstance(node, (Var, Binding, Buffer)):
            return f" of {_quoted(node.op if isinstance(node, Call) else node)}"
        if isinstance(node, Function):
            break
    return ""


def _one_has_more(path: AccessPath, sizes: list[int], on_left: bool) -> str:
    step = path.steps[-1]
    field = next((s for s in reversed(path.steps) if isinstance(s, str)), "item")
    noun = _noun(field)
    if not isinstance(step, Key):
        return f"the left has {count(sizes[0], noun)}, but the right has {sizes[1]}"
    has, lacks = _SIDES if on_left else _SIDES[::-1]
    if step.key == "global_symbol":
        return f"the function is private on the {lacks}, but has a `global_symbol` on the {has}"
    return f"the {has} has the {noun} `{step.key}`, but the {lacks} does not"


def _data_difference(left: Tensor, right: Tensor) -> str:
    if (left.shape, left.dtype) != (right.shape, right.dtype):
        return (
            f"the constant is {left.dtype} of shape {left.shape} on the left, "
            f"but {right.dtype} of shape {right.shape} on the right"
        )
    a, b = np.asarray(left), np.asarray(right)
    differs = (a != b) & ((a == a) | (b == b))
    if left.dtype.is_float:
        differs |= (a == 0) & (np.signbit(a) != np.signbit(b))
    index = tuple(map(int, np.unravel_index(np.argmax(differs), a.shape)))
    values = f"{a[index]!s} on the left, but {b[index]!s} on the right"
    if not index:
        return f"the constant is {values}"
    where = f"{np.count_nonzero(differs)} of {count(a.size, 'element')}"
    return f"the constants differ in {where}: at {list(index)} it is {values}"


def _extra_bindings(lhs: Any, rhs: Any, path: AccessPath) -> tuple[str, list[AccessPath]] | None:
    """If the difference is that one side has a run of bindings more, say so and find it."""
    trails = path.follow(lhs), path.follow(rhs)
    depths = [i for i, step in enumerate(path.steps) if step == "blocks"]
    if not depths:
        return None
    depth = depths[-1]
    seqs: list[SeqExpr] = [trail[depth] for trail in trails]
    bindings = [bindings_of(seq) for seq in seqs]
    longer = int(len(bindings[1]) > len(bindings[0]))
    many, few = bindings[longer], bindings[1 - longer]
    extra = len(many) - len(few)
    if not extra:
        return None
    # The first difference can lie after the extra bindings only if they look like their
    # neighbours, and it can lie before them for another reason; then it is reported by itself.
    first = _position(seqs[longer], path.steps[depth:])
    if first > len(few) or not all(map(_alike, many[first + extra :], few[first:])):
        return None
    names = ", ".join(_quoted(binding) for binding in many[first : first + min(extra, 3)])
    sentence = (
        f"the {_SIDES[longer]} has {count(extra, 'extra binding')}, "
        f"{names}{', ...' if extra > 3 else ''} ({len(many)} against {len(few)})"
    )
    return sentence, [AccessPath((*path.steps[:depth], *_steps_to(seq, first))) for seq in seqs]


def _alike(left: Binding, right: Binding) -> bool:
    """Whether two bindings do the same thing, whatever they do it to."""
    a, b = left.value, right.value
    if isinstance(a, Call) and isinstance(b, Call):
        return a.op is b.op or not isinstance(a.op, Op)
    return type(a) is type(b)


def _position(seq: SeqExpr, steps: tuple[Any, ...]) -> int:
    """How many bindings come before the end of a path that starts with "blocks"."""
    before = sum(len(block.bindings) for block in seq.blocks[: steps[1]])
    return before + (steps[3] if len(steps) > 3 else 0)


def _steps_to(seq: SeqExpr, position: int) -> tuple[str | int, ...]:
    for index, block in enumerate(seq.blocks):
        if position < len(block.bindings):
            return "blocks", index, "bindings", position
        position -= len(block.bindings)
    return ("body",)
