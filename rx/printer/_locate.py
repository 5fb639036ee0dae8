"""The map from the parts of a node to ranges of its text."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

from rx.ir import AccessPath, Attrs, GlobalVar, Key, Node, Op, Step, set_field
from rx.printer._options import Options
from rx.printer._printer import MARK_END, MARK_START, MARK_TEXT
from rx.printer._script import render

_MARK = re.compile(f"{MARK_START}(\\d+){MARK_TEXT}|{MARK_END}")


class Place(NamedTuple):
    """Some columns of a line. Both count from 0."""

    line: int
    start: int
    stop: int


class Located(NamedTuple):
    lines: list[str]
    # For each path and then each node that was asked for, its text on each line that it covers.
    places: list[list[Place]]


def locate(
    root: Any, options: Options, paths: Sequence[AccessPath], nodes: Sequence[Node] = ()
) -> Located:
    """Print `root`, and find the end of each path and every occurrence of each node.

    A part that has no text of its own is represented by the nearest whole that has.
    """
    unique: dict[int, Any] = {}
    candidates: list[list[object]] = []
    routes = [_slots_along(root, path) for path in paths]
    for route in routes:
        root = _unshare(root, route, unique)
    candidates += (_keys_along(root, route) for route in routes)
    candidates += ([id(node)] for node in nodes)
    marks = {key: n for n, key in enumerate({key for keys in candidates for key in keys})}
    lines, found = _extract(render(root, options, marks))
    deepest = ([found[marks[k]] for k in keys if marks[k] in found] for keys in candidates)
    return Located(lines, [printed[-1] if printed else [] for printed in deepest])


def _slots_along(root: Any, path: AccessPath) -> list[Step]:
    """The steps of a path as far as it exists, with the slots that a user does not name."""
    steps: list[Step] = []
    value = root
    for step in path.steps:
        if isinstance(value, Node) and step not in value._state:
            if step == "struct_info":
                step = "struct_info_"
            elif table := next((s for s in ("by_name", "entries") if s in value._state), None):
                steps.append(table)
                value = getattr(value, table)
                key = step.key if isinstance(step, Key) else step
                step = Key(key.name_hint if isinstance(key, GlobalVar) else key)
            else:
                break
        steps.append(step)
        reached = AccessPath([step]).follow(value)
        if len(reached) == 1:
            break
        value = reached[1]
    return steps


def _unshare(root: Any, steps: list[Step], unique: dict[int, Any]) -> Any:
    """An equal root in which the nodes along the path occur nowhere else.

    `unique` holds the copies made so far, which are changed in place.
    """
    values = AccessPath(steps).follow(root)
    part = _own_copy(values[-1], unique)
    for whole, step in reversed(list(zip(values[:-1], steps, strict=False))):
        if isinstance(step, str):
            whole = _own_copy(whole, unique)
            set_field(whole, step, part)
        elif isinstance(step, Key):
            whole = {**whole, step.key: part}
        else:
            whole = (*whole[:step], part, *whole[step + 1 :])
        part = whole
    return part


def _own_copy(value: Any, unique: dict[int, Any]) -> Any:
    if not isinstance(value, Node) or isinstance(value, Op) or id(value) in unique:
        return value
    copy = object.__new__(type(value))
    for name in value._state + value._caches:  # With its caches, a variable keeps its identity.
        set_field(copy, name, getattr(value, name, None))
    unique[id(copy)] = copy
    return copy


def _keys_along(root: Any, steps: list[Step]) -> list[object]:
    """The keys under which the printer marks what lies along a path, outermost first."""
    values = AccessPath(steps).follow(root)
    keys: list[object] = []
    for (owner, value), step in zip(pairwise([None, *values]), [*steps, None], strict=False):
        if isinstance(value, Node) and not isinstance(value, Op):
            keys.append(id(value))
            if isinstance(step, str):
                keys.append((id(value), step))
        elif isinstance(owner, Attrs) and isinstance(step, Key):
            keys.append((id(owner), step.key))
    return keys


def _extract(text: str) -> tuple[list[str], dict[int, list[Place]]]:
    """The lines without their marks, and the places of each mark."""
    lines: list[str] = []
    found: dict[int, list[Place]] = {}
    opened: list[tuple[int, int]] = []  # The number of each open mark, and its column.
    for row, marked in enumerate(text.split("\n")):
        line, removed = _MARK.sub("", marked), 0
        indent = len(line) - len(line.lstrip())
        ended = []
        for mark in _MARK.finditer(marked):
            column = mark.start() - removed
            removed += len(mark[0])
            if mark[1]:
                opened.append((int(mark[1]), column))
            else:
                ended.append((*opened.pop(), column))
        for number, start, stop in ended + [(n, start, len(line)) for n, start in opened]:
            if line:
                found.setdefault(number, []).append(Place(row, max(start, indent), stop))
        opened = [(number, 0) for number, _ in opened]
        lines.append(line)
    return lines, found


def decorated(root: Any, options: Options) -> str:
    """The script with the underlines, comments and line numbers that the options ask for."""
    path_notes: Mapping[Any, str] = options.path_to_annotate or {}
    node_notes: Mapping[Any, str] = options.obj_to_annotate or {}
    paths, nodes = list(options.path_to_underline or ()), list(options.obj_to_underline or ())
    lines, places = locate(root, options, [*paths, *path_notes], [*nodes, *node_notes])
    notes = [None] * len(paths) + [*path_notes.values()] + [None] * len(nodes)
    carets: dict[int, set[int]] = {}
    for found, note in zip(places, [*notes, *node_notes.values()], strict=True):
        if note is None:
            for row, start, stop in found:
                carets.setdefault(row, set()).update(range(start, stop))
        elif found:
            lines[found[0].line] += f"  # {note}"

    context, width = options.num_context_lines, len(str(len(lines)))
    shown: list[str] = []
    skipped = 0
    for row, line in enumerate(lines):
        if carets and context >= 0 and all(abs(row - other) > context for other in carets):
            skipped += 1
            continue
        shown += _skipped(skipped)
        skipped = 0
        margin = f"{row + 1:>{width}} " if options.print_line_numbers else ""
        shown.append(margin + line)
        if row in carets:
            columns = range(max(carets[row], default=0) + 1)
            shown.append(" " * len(margin) + "".join(" ^"[c in carets[row]] for c in columns))
    return "\n".join(shown + _skipped(skipped))


def _skipped(lines: int) -> list[str]:
    return [f"(... {lines} lines skipped ...)"] if lines else []
