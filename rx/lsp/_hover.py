"""What hovering shows: a value's StructInfo, a size's origin, checks, and documentation."""

from __future__ import annotations

import ast
import inspect
import re
from collections.abc import Iterator
from typing import Any

from rx.arith import variables_in
from rx.arith.nodes import PrimExpr
from rx.arith.nodes import Var as ScalarVar
from rx.core import Expr, Requirement, StructInfo, Var, align, known_struct_info
from rx.ir import Error, GlobalVar, Node
from rx.lsp._file import Definition
from rx.lsp._lines import Lines
from rx.lsp._results import Hover, Position, Range
from rx.script import FAILED

_MOST_SHOWN = 8  # values of one expression, or checks
_LONGEST_VALUE = 200  # characters


def hover(definition: Definition, lines: Lines, place: Position) -> Hover | None:
    return _Hovering(definition, lines).at(place)


class _Hovering:
    def __init__(self, definition: Definition, lines: Lines) -> None:
        self._definition, self._lines, self._found = definition, lines, definition.details

    def at(self, place: Position) -> Hover | None:
        lines = self._lines
        around = [
            (part, value)
            for span, value in self._found.values
            if span.line <= place.line + 1 <= span.end_line
            and (part := lines.range(span)).start <= place < part.end
        ]
        word = Range(lines.last_word(place).start, lines.word(place).end)
        name = lines.part(word)
        if function := self._function_named_at(place):
            return self._shown(word, self._checks(self._within(lines.range(function))), name)
        if not around:
            return None
        part = max((part for part, _ in around), key=lambda p: (p.start, _negated(p.end)))
        values = [value for where, value in around if where == part]
        text = lines.part(part)
        if re.match(r"\w*['\"]|\(|\[", text) or word.start > part.start:
            sizes = self._sizes_named(name, place) if _is_quoted(lines, word) else []
            if sizes:
                part, text, values = word, name, sizes
        if word.start == part.start and text[len(name) :].lstrip().startswith(":"):
            part, text = word, name  # A parameter's place includes its annotation.
        # The reading stopped at a name that is unknown, and so did not note it.
        elif name and part.start <= word.start and part.end != word.end and text[0] not in "\"'":
            return None
        sections = dict.fromkeys(s for v in values[:100] for s in self._sections(text, v, part))
        return self._shown(part, list(sections)[:_MOST_SHOWN])

    @staticmethod
    def _shown(part: Range, sections: Any, title: str = "") -> Hover | None:
        text = "\n\n".join(sections)
        return Hover(part, f"`{title}`\n\n{text}" if title else text) if text else None

    def _function_named_at(self, place: Position) -> ast.FunctionDef | None:
        node = self._definition.node
        functions = (n for n in (node, *node.body) if isinstance(n, ast.FunctionDef))
        return next((n for n in functions if self._lines.name_of(n).holds(place)), None)

    def _sections(self, text: str, value: Any, part: Range) -> Iterator[str]:
        label = f"{text}: " if text.isidentifier() else ""
        if isinstance(value, ScalarVar):
            yield _code(f"{label or value.name + ': '}T.{value.dtype}")
            yield from self._origin(value)
            yield from self._checks([r for r in self._found.requirements if _mentions(r, value)])
        elif isinstance(value, Expr) and (sinfo := _struct_info(value)) is not None:
            yield _code(f"{text + ': ' if isinstance(value, GlobalVar) else label}{sinfo}")
            for size in variables_in(sinfo):
                yield from self._origin(size)
            yield from self._checks(self._within(self._statement_of(value, part)))
        elif hasattr(type(value), "elem_offset"):
            shape = ", ".join(map(str, value.shape)) + "," * (len(value.shape) == 1)
            yield _code(f'{label}T.Buffer(({shape}), "{value.dtype}")')
        elif isinstance(value, PrimExpr):
            yield _code(f"{label}T.{value.dtype} = {value}")
        elif isinstance(value, StructInfo):
            yield _code(str(value))
        elif callable(value) and not isinstance(value, Node):
            yield from _documentation(text, value)
        elif label and isinstance(value, (int, float, str, tuple, list)):
            yield _code(f"{text} = {str([value])[1:-1][:_LONGEST_VALUE]}")

    def _statement_of(self, value: Any, part: Range) -> Range:
        """The statement that binds a variable; or for another value, its own place."""
        if not isinstance(value, Var) or value.span is None:
            return part
        line = value.span.line
        nodes = (n for n in ast.walk(self._definition.node) if getattr(n, "lineno", 0) == line)
        statement = next((n for n in nodes if isinstance(n, (ast.Assign, ast.AnnAssign))), None)
        return self._lines.range(statement) if statement else part

    def _within(self, part: Range) -> list[Requirement]:
        placed = ((r, self._lines.range(r.span).start) for r in self._found.requirements if r.span)
        return [requirement for requirement, start in placed if part.holds(start)]

    @staticmethod
    def _checks(requirements: list[Requirement]) -> Iterator[str]:
        rows = dict.fromkeys(
            f"- `{r.condition}`" + (f" (line {r.span.line})" if r.span else "")
            for r in requirements
        )
        if rows:
            more = [f"- and {len(rows) - _MOST_SHOWN} more"] * (len(rows) > _MOST_SHOWN)
            yield "\n".join(["Checked at run time:", *list(rows)[:_MOST_SHOWN], *more])

    def _variables(self) -> Iterator[tuple[int, Var]]:
        return ((s.line, value) for s, value in self._found.values if isinstance(value, Var))

    def _origin(self, size: ScalarVar) -> Iterator[str]:
        for line, var in self._variables():
            for pair in align(var.struct_info, var.struct_info, f"`{var.name_hint}`"):
                if pair.expected is size:
                    yield f"`{size.name}` is bound by {pair.place}, on line {line}."
                    return

    def _sizes_named(self, name: str, place: Position) -> list[ScalarVar]:
        """The sizes of a name in the annotation, shape or buffer that is nearest to a place."""
        for span, value in self._found.values:  # Inner expressions come first.
            if span.line <= place.line + 1 <= span.end_line and isinstance(value, Node):
                sizes = [size for size in variables_in(value) if size.name == name]
                if sizes and self._lines.range(span).holds(place):
                    return sizes[:1]
        return []


def _negated(position: Position) -> tuple[int, int]:
    return -position.line, -position.column


def _is_quoted(lines: Lines, word: Range) -> bool:
    before = lines[word.start.line][: word.start.column]
    return bool(before.count('"') % 2 or before.count("'") % 2)


def _struct_info(value: Expr) -> StructInfo | None:
    try:
        return known_struct_info(value)
    except Error:  # That mistake is reported already.
        return None


def _mentions(requirement: Requirement, size: ScalarVar) -> bool:
    from rx.arith import to_expr

    atoms = requirement.condition.atoms
    return any(var is size for atom in atoms for var in variables_in(to_expr(atom.poly)))


def _code(text: str) -> str:
    fence = "`" * max(3, *(len(run) + 1 for run in re.findall("`*", text)))
    return f"{fence}python\n{text}\n{fence}"


def _documentation(text: str, function: Any) -> Iterator[str]:
    if function is FAILED or not str(getattr(function, "__module__", "")).startswith("rx."):
        return
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return
    plain = [parameter.replace(annotation=parameter.empty) for parameter in parameters]
    yield _code(f"{text}{inspect.Signature(plain)}")
    if not hasattr(function, "home") and (documentation := inspect.getdoc(function)):
        yield documentation
