"""The edits that an editor offers: those of an error's remedy, and inferred annotations."""

from __future__ import annotations

import ast
import re
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from rx.arith import variables_in
from rx.core import OBJECT, Function, StructInfo, TupleStructInfo
from rx.lsp._file import Definition, File
from rx.lsp._hints import Bound
from rx.lsp._lines import Lines, indentation
from rx.lsp._meaning import keeps_meaning
from rx.lsp._results import Action, Edit, Position, Range
from rx.lsp._scopes import Scope, Site, callee_name
from rx.lsp._spelling import annotation
from rx.script import FAILED, Output, Reannotation, Respelling, assigned_by

_NAMED = re.compile(r"""(?:[\w.]*\.|\w+\[['"])?(\w+)(?:['"]\])?""")
_CLOSING = re.compile(r"(?:(?:\s|#.*\n)*\))+")
Spell = Callable[[StructInfo], "str | None"]
_END_OF_PARAMETERS = re.compile(r"(?:#.*\n|[^#:])*\)(?=\s*:)")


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


# Writing the inferred annotations


def functions_at(file: File, line: int | None) -> list[tuple[Definition, Scope]]:
    """The function around a line with those inside it; or else all of the module, or the file."""
    found = []
    for definition in file.definitions:
        if line is None or definition.holds(line):
            around = [] if line is None else definition.functions_around(line)[:1]
            found += [
                (definition, scope)
                for node, scope in definition.scopes.items()
                if (not around or around[0] in scope.chain())
                and definition.kind_of(node) == "function"
            ]
    return found


def unannotated(scope: Scope, bound: Bound, lines: Lines) -> Iterator[tuple[Site, StructInfo]]:
    """The assignments to one name, which is the same kind of value each time that they are read."""
    for site in scope.sites:
        if type(site.node) is ast.Assign and [*map(type, site.node.targets)] == [ast.Name]:
            first, *others = bound.get(lines.range(site.node.targets[0]).start, [OBJECT])
            if first is not OBJECT and all(other == first for other in others):
                yield site, first


def annotations_at(file: File, bound: Bound, lines: Lines, line: int | None) -> list[Edit]:
    edits: list[Edit] = []
    functions = functions_at(file, line)
    everything = [edit for found in functions for edit in next(_attempts(*found, bound, lines))]
    if keeps_meaning(file, lines, everything):
        return everything
    for found in functions:
        attempts = _attempts(*found, bound, lines)
        edits += next((some for some in attempts if keeps_meaning(file, lines, edits + some)), [])
    return edits


def _attempts(
    definition: Definition, scope: Scope, bound: Bound, lines: Lines
) -> Iterator[list[Edit]]:
    """The edits to a function, best first.

    Sizes that were made outside it cannot be named in quotes, and in an arm of `if` an annotation
    asks for a binding that the arm might not have.
    """
    dialect = definition.dialect(scope.node.lineno - 1)
    spellings: list[Spell] = [partial(annotation, dialect=dialect)]
    spellings += [str] if dialect == "R" else []
    found = list(unannotated(scope, bound, lines))
    if definition.findings.value is FAILED:
        # An annotation makes one run-time value of a Python tuple, and no check would see the harm.
        found = [(site, sinfo) for site, sinfo in found if type(sinfo) is not TupleStructInfo]
    for chosen in (found, [(site, sinfo) for site, sinfo in found if not site.branches]):
        for spell in spellings:
            edits = [
                _inserted(lines.range(site.node.targets[0]).end, f": {text}")
                for site, sinfo in chosen
                if (text := spell(sinfo))
            ]
            if result := _result(definition, scope.node, spellings[0], lines):
                yield [result, *edits]
            yield edits


def _inserted(place: Position, text: str) -> Edit:
    return Edit(Range(place, place), text)


def _result(definition: Definition, node: Any, spell: Spell, lines: Lines) -> Edit | None:
    program = definition.program_of(node)
    if node.returns or not isinstance(program, Function) or program.ret_struct_info is OBJECT:
        return None
    last = [*node.args.posonlyargs, *node.args.args][-1:]
    start = lines.range(last[0]).end if last else lines.name_of(node).end
    closing = _END_OF_PARAMETERS.match(lines.part(Range(start, lines.range(node.body[0]).start)))
    if closing is None or not (text := spell(program.ret_struct_info)):
        return None
    return _inserted(start.after(closing[0]), f" -> {text}")
