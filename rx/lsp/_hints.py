"""The shape and dtype of each binding: as a hint after its name, and in the outline."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from difflib import SequenceMatcher
from typing import Any

from rx.core import StructInfo
from rx.lsp._file import Definition
from rx.lsp._lines import Lines, common_ends
from rx.lsp._memory import Summary
from rx.lsp._results import Hint, Position, Range, Symbol
from rx.lsp._scopes import SCOPES, own_parts
from rx.lsp._spelling import brief

_MOST_SHOWN = 3  # of the shapes that an unrolled loop or a macro gives one binding
_LONGEST_COMPARED = 200  # lines between the first change and the last

Bound = dict[Position, list[StructInfo]]
_KINDS: dict[str, Any] = {"ir_module": "module", "prim_func": "kernel", "macro": "macro"}


def bindings(summaries: list[Summary], lines: Lines) -> Bound:
    """What each name that is assigned or is a parameter holds, by the place where it starts."""
    found: Bound = {}
    for summary in summaries:
        for number, offset, sinfo in summary.bindings:
            found.setdefault(lines.position(number, offset), []).append(sinfo)
    return found


def _described(infos: list[StructInfo], known: dict[int, str]) -> str:
    """`known` holds the text so far by identity, since a model's bindings share few StructInfos."""
    for sinfo in infos:
        if id(sinfo) not in known:
            known[id(sinfo)] = brief(sinfo)
    texts = list(dict.fromkeys(known[id(sinfo)] for sinfo in infos))
    return " | ".join(texts[:_MOST_SHOWN] + ["..."] * (len(texts) > _MOST_SHOWN))


def hints(bound: Bound, lines: Lines) -> Iterator[Hint]:
    known: dict[int, str] = {}
    for start, infos in bound.items():
        end = lines.word(start).end
        line = lines[end.line]
        is_annotated = line[end.column :].lstrip().startswith(":")
        if not (is_annotated or line.startswith("def ", start.column)):
            yield Hint(end, f": {_described(infos, known)}")


def carried_over(old_hints: list[Hint], old: Lines, new: Lines) -> Iterator[Hint]:
    """The hints whose lines are still there, and unchanged up to the hint."""
    moved = _moved_lines(old, new)
    for hint in old_hints:
        before, column = hint.position.line, hint.position.column
        line = moved.get(before)
        if line is not None and new[line][: column + 1] == old[before][: column + 1]:
            yield hint if line == before else Hint(Position(line, column), hint.label)


def _moved_lines(old: list[str], new: list[str]) -> dict[int, int]:
    head, tail = common_ends(old, new)
    moved = {n: n for n in range(head)} | {len(old) + ~n: len(new) + ~n for n in range(tail)}
    before, after = old[head : len(old) - tail], new[head : len(new) - tail]
    if len(before) == len(after):
        return moved | {n: n for n in range(head, head + len(before))}
    if max(len(before), len(after)) <= _LONGEST_COMPARED:
        for a, b, size in SequenceMatcher(None, before, after).get_matching_blocks():
            moved |= {head + a + n: head + b + n for n in range(size)}
    return moved


def outline(definition: Definition, bound: Bound, lines: Lines) -> Symbol:
    known: dict[int, str] = {}

    def variables(statement: Any, parts: list[Any]) -> Iterator[Symbol]:
        for part in parts:
            if isinstance(part, (ast.Tuple, ast.List)):
                yield from variables(statement, part.elts)
            elif isinstance(part, ast.Name):
                name = lines.range(part)
                if infos := bound.get(name.start):
                    detail = _described(infos, known)
                    yield Symbol(part.id, "variable", detail, lines.range(statement), name)

    def symbol(node: Any) -> Symbol:
        children: list[Symbol] = []
        for site in definition.scopes[node].sites:
            if isinstance(site.node, SCOPES):
                children.append(symbol(site.node))
            elif isinstance(site.node, (ast.Assign, ast.AnnAssign)):
                children += variables(site.node, own_parts(site.node))
        whole, params = lines.range(node), getattr(getattr(node, "args", None), "args", None)
        start = lines.range(node.decorator_list[0]).start if node.decorator_list else whole.start
        return Symbol(
            node.name,
            _KINDS.get(definition.kind_of(node), "function"),
            "" if params is None else f"({', '.join(param.arg for param in params)})",
            Range(start, whole.end),
            lines.name_of(node),
            tuple(children),
        )

    return symbol(definition.node)
