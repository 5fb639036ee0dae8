"""Reading again only the functions that an edit could have changed.

What was found in a function stays true while its text is the same, the names that it read from
outside have the same values, and no function of its module that it mentions has changed.
"""

from __future__ import annotations

import ast
import re
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterable, Mapping
from copy import copy
from typing import Any, NamedTuple
from unicodedata import normalize

from rx.core import StructInfo, Var
from rx.ir import Error, IRModule
from rx.lsp._file import Definition, File
from rx.script import Findings, first_line, is_same

Binding = tuple[int, int, StructInfo]  # With its line and column, as `ast` counts them.
_WORD = re.compile(r"[\w\x80-\U0010ffff]+")  # A name may hold marks, which are not `\w`.


class Summary(NamedTuple):
    errors: list[Error]
    bindings: list[Binding]


class _Part(NamedTuple):
    """A function that had no mistake. The lines of its bindings count from its own first."""

    text: str
    words: frozenset[str]
    function: Any
    bindings: list[Binding]


class _Kept(NamedTuple):
    """frame: The text of a module without its functions."""

    frame: str
    names: dict[str, Any]
    parts: dict[str, _Part]


class Memory:
    """The summary of each definition in a file, and what the file's next version may use."""

    def __init__(self, file: File, earlier: Mapping[Any, _Kept]) -> None:
        self._file, self._earlier = file, earlier
        self.kept: dict[Any, _Kept] = {}
        self.summaries: list[Summary] = []
        seen: Counter[Any] = Counter()
        for definition in file.definitions:
            path = definition.node.name, getattr(definition.site.scope.node, "name", "")
            seen[path] += 1
            self.summaries.append(self._summary((path, seen[path]), definition))

    def _text(self, first: int, last: Any) -> str:
        return "\n".join(self._file.source.name.lines[first - 1 : last])

    def _summary(self, key: Any, definition: Definition) -> Summary:
        node, is_module = definition.node, definition.kind == "ir_module"
        functions = [f for f in node.body if type(f) is ast.FunctionDef] if is_module else [node]
        members = {function.name: function for function in functions}
        others = [s for s in node.body if type(s) is not ast.FunctionDef] if is_module else []
        texts = {name: self._text(first_line(f), f.end_lineno) for name, f in members.items()}
        if is_module and not (len(members) == len(functions) and _is_plain(node, others, texts)):
            return Summary(definition.findings.errors, _bindings(definition.findings))

        outline = [definition.decorator, *others] if is_module else []
        frame = definition.kind + "".join(map(ast.dump, outline))
        kept = self._earlier.get(key)
        if not (kept and kept.frame == frame and _are_as_before(definition, kept.names)):
            kept = _Kept(frame, {}, {})
        parts = _unchanged(kept.parts, texts)
        bindings = [
            (line + first_line(members[name]), column, sinfo)
            for name, part in parts.items()
            for line, column, sinfo in part.bindings
        ]
        errors: list[Error] = []
        if changed := {name: members[name] for name in members if name not in parts}:
            words = {
                name: frozenset(_WORD.findall(normalize("NFKC", texts[name]))) for name in changed
            }
            findings = self._read(definition, parts, frozenset().union(*words.values()))
            errors, found = findings.errors, _bindings(findings)
            bindings += found
            made = findings.value.by_name if isinstance(findings.value, IRModule) else {}
            # A module may also hold kernels that `R.emit_te` made, or lack those that are macros.
            is_whole = changed.keys() <= made.keys() <= members.keys()
            if not errors and (is_whole or not is_module):
                for name, own in _by_function(found, changed).items():
                    parts[name] = _Part(texts[name], words[name], made.get(name), own)
        self.kept[key] = _Kept(frame, definition.names.asked.copy(), parts)
        return Summary(errors, bindings)

    def _read(self, definition: Definition, parts: dict[str, _Part], words: Any) -> Findings:
        """Read a module without its unchanged functions, but with those that others may call."""
        if not parts:
            return definition.findings
        needed = _reached(words, parts)
        node = copy(definition.node)
        node.body = [
            _given(statement, parts[name].function) if name in parts else statement
            for statement in node.body
            if (name := getattr(statement, "name", "")) not in parts or name in needed
        ]
        return definition.read(node, self._file.inspector)


def _is_plain(module: ast.ClassDef, others: list[ast.stmt], texts: dict[str, str]) -> bool:
    """Whether the functions of a module can reach each other only by spelling their names."""
    if not all(isinstance(statement, (ast.Expr, ast.Pass)) for statement in others):
        return False
    text = "\n".join(texts.values()).replace(f"cls = {module.name}\n", "")
    uses = text.count("cls") + text.count(module.name)
    return uses == text.count("cls.") + text.count(f"{module.name}.") or not re.search(
        rf"\b(cls|{module.name})\b(?!\.)", text
    )


def _are_as_before(definition: Definition, names: dict[str, Any]) -> bool:
    return all(_is_same(value, definition.names.value(name)) for name, value in names.items())


def _is_same(a: Any, b: Any) -> bool:
    if type(a) is type(b) and type(a) in (tuple, list) and len(a) == len(b):
        return all(map(_is_same, a, b))
    return is_same(a, b)


def _unchanged(parts: dict[str, _Part], texts: dict[str, str]) -> dict[str, _Part]:
    same = {name: part for name, part in parts.items() if texts.get(name) == part.text}
    changed = (parts.keys() | texts.keys()) - same.keys()
    while changed:
        changed = {name for name, part in same.items() if not changed.isdisjoint(part.words)}
        for name in changed:
            del same[name]
    return same


def _reached(words: Iterable[str], parts: dict[str, _Part]) -> set[str]:
    found, pending = set(), list(words)
    for word in pending:
        if word in parts and word not in found:
            found.add(word)
            pending += parts[word].words
    return found


def _given(node: ast.FunctionDef, function: Any) -> ast.stmt:
    """`name = function`, in the place of its definition."""
    name, value = ast.Name(node.name, ast.Store()), ast.Constant(function)
    target = ast.copy_location(name, node)
    return ast.copy_location(ast.Assign([target], ast.copy_location(value, node)), node)


def _bindings(findings: Findings) -> list[Binding]:
    return [(s.line, s.column, v.struct_info) for s, v in findings.values if isinstance(v, Var)]


def _by_function(bindings: list[Binding], functions: dict[str, Any]) -> dict[str, list[Binding]]:
    starts, names = list(map(first_line, functions.values())), list(functions)
    found: dict[str, list[Binding]] = {name: [] for name in names}
    for line, column, sinfo in bindings:
        index = bisect_right(starts, line) - 1
        found[names[index]].append((line - starts[index], column, sinfo))
    return found
