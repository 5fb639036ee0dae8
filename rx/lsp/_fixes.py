"""The edits that carry out an error's remedy."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator
from typing import Any

from rx.arith import variables_in
from rx.core import StructInfo
from rx.lsp._file import Definition
from rx.lsp._lines import Lines, indentation
from rx.lsp._results import Action, Edit, Position, Range
from rx.lsp._scopes import callee_name
from rx.lsp._spelling import annotation
from rx.script import Output, Reannotation, Respelling, assigned_by

_NAMED = re.compile(r"""(?:[\w.]*\.|\w+\[['"])?(\w+)(?:['"]\])?""")
_CLOSING = re.compile(r"(?:(?:\s|#.*\n)*\))+")


def fixes(fix: object, place: Range, definition: Definition, lines: Lines) -> tuple[Action, ...]:
    """The ways to apply the fix of an error at a place."""
    fixer = _Fixer(place, definition, lines)
    if isinstance(fix, Respelling):
        return tuple(fixer.respell(fix.text))
    if isinstance(fix, Output):
        return tuple(fixer.output(fix.name))
    return tuple(fixer.reannotate(fix.inferred)) if isinstance(fix, Reannotation) else ()


def _action(title: str, start: Position, end: Position, text: str) -> Action:
    return Action(title, (Edit(Range(start, end), text),))


class _Fixer:
    def __init__(self, place: Range, definition: Definition, lines: Lines) -> None:
        self._place, self._lines = place, lines
        self._dialect = definition.dialect(place.start.line)
        self._functions = definition.functions_around(place.start.line)

    def _earlier(self, kind: Any) -> Iterator[Any]:
        """The statements of the functions around that start at or before the error, last first."""
        nodes = (site.node for scope in self._functions[::-1] for site in scope.sites[::-1])
        return (
            n for n in nodes if type(n) is kind and self._lines.range(n).start <= self._place.start
        )

    def respell(self, text: str) -> Iterator[Action]:
        start, end = self._place.start, self._place.end
        if named := _NAMED.fullmatch(self._lines.part(self._place)):
            if "." not in text:  # Of `cls.name` or `cls["name"]`, only the name.
                start, end = (Position(start.line, start.column + at) for at in named.span(1))
            elif text.startswith("R."):
                text = self._dialect + text[1:]
            yield _action(f"Change to `{text}`", start, end, text)

    def output(self, name: str) -> Iterator[Action]:
        lines, line = self._lines, self._place.start.line
        blocks = (block for block in self._earlier(ast.With) if block.end_lineno <= line)
        block = next((block for block in blocks if name in assigned_by(block)), None)
        if block is None:
            return
        title, last = f"Pass `{name}` to `{self._dialect}.output`", block.body[-1]
        calls: Iterator[Any] = (node.value for node in block.body if isinstance(node, ast.Expr))
        if call := next((call for call in calls if callee_name(call) == "output"), None):
            close = Position((end := lines.range(call).end).line, end.column - 1)
            end = lines.range(call.args[-1]).end if call.args else close
            if parentheses := _CLOSING.match(lines.part(Range(end, close))):
                end = end.after(parentheses[0])
            yield _action(title, end, end, f", {name}" if call.args else name)
        elif block.body[0].lineno > block.lineno:
            end = Position(last.end_lineno - 1, len(lines[last.end_lineno - 1]))
            indent = indentation(lines[block.body[0].lineno - 1])
            yield _action(title, end, end, f"{lines.newline}{indent}{self._dialect}.output({name})")

    def reannotate(self, inferred: StructInfo) -> Iterator[Action]:
        lines, start = self._lines, self._place.start
        text, name = annotation(inferred, self._dialect), lines.part(lines.word(start))
        if name == "return" and self._functions and self._functions[-1].node.returns:
            function = self._functions[-1].node
            wrong = lines.range(function.returns)
            header = lines.part(Range(lines.range(function).start, wrong.start))
            # A size that the body defines means nothing in the signature.
            if not {size.name for size in variables_in(inferred)} <= {*re.findall(r"\w+", header)}:
                text = None
            mark, has_value = re.search(r" *-> *\Z", header), True
        else:
            named = (n for n in self._earlier(ast.AnnAssign) if getattr(n.target, "id", "") == name)
            if (statement := next(named, None)) is None:
                return
            wrong, has_value = lines.range(statement.annotation), statement.value is not None
            mark = re.search(r" *: *\Z", lines[wrong.start.line][: wrong.start.column])
        if text:
            yield _action(f"Change the annotation to `{text}`", wrong.start, wrong.end, text)
        if mark and has_value:
            before = Position(wrong.start.line, wrong.start.column - len(mark[0]))
            yield _action("Remove the annotation", before, wrong.end, "")
