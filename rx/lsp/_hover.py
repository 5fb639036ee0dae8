"""What hovering shows: a value's StructInfo, a size's origin, checks, and documentation."""

from __future__ import annotations

import ast
import inspect
import re
from collections.abc import Iterator
from functools import cached_property
from itertools import chain, islice
from typing import Any

from rx.arith import to_expr, variables_in
from rx.arith.nodes import PrimExpr
from rx.arith.nodes import Var as ScalarVar
from rx.core import Expr, Function, Requirement, StructInfo, Var, align, known_struct_info
from rx.ir import Error, Node
from rx.lsp._file import Definition
from rx.lsp._lines import Lines
from rx.lsp._results import Hover, Position, Range
from rx.lsp._scopes import callee_name
from rx.script import Routine, is_buffer

_ANNOTATED = re.compile(r"\w+\s*:")
_STRING = re.compile(r"""(['"])(?:\\.|(?!\1)[^\\])*\1""")
_MOST_SHOWN = 8  # values of one expression, or checks
_LONGEST_VALUE = 200  # characters


def hover(definition: Definition, lines: Lines, place: Position) -> Hover | None:
    return _Hovering(definition, lines).at(place)


class _Hovering:
    def __init__(self, definition: Definition, lines: Lines) -> None:
        self._definition, self._lines, self._found = definition, lines, definition.details

    def at(self, place: Position) -> Hover | None:
        lines = self._lines
        if not 0 <= place.column < len(lines[place.line]):
            return None
        word = Range(lines.last_word(place).start, lines.word(place).end)
        if word.end == place:  # The character is no part of a word.
            found = self._innermost(place)
            return found and self._shown(*found)
        if function := self._function_named_at(place):
            return self._of_function(function, word)
        if _is_quoted(lines, word):
            return self._shown(word, self._sizes_named(lines.part(word), place))
        part, values = self._innermost(place) or (None, [])
        if part and part.end == word.end:
            return self._shown(part, values)
        if part and part.start == word.start and _ANNOTATED.match(lines.part(part)):
            return self._shown(word, values)  # A parameter's place includes its annotation.
        return self._of_unread(word)

    def _innermost(self, place: Position) -> tuple[Range, list[Any]] | None:
        """The smallest piece of text around a place that was read, and its values."""
        around = [
            (part, value)
            for span, value in self._found.values
            if span.line <= place.line + 1 <= span.end_line
            and (part := self._lines.range(span)).start <= place < part.end
        ]
        if not around:
            return None
        start = max(part.start for part, _ in around)
        smallest = min(part for part, _ in around if part.start == start)
        return smallest, [value for part, value in around if part == smallest]

    def _shown(self, part: Range, values: list[Any]) -> Hover | None:
        text, distinct = self._lines.part(part), {id(value): value for value in values}.values()
        each = (self._sections(text, value, part) for value in islice(distinct, _MOST_SHOWN))
        markdown = "\n\n".join(dict.fromkeys(chain.from_iterable(each)))
        return Hover(part, markdown) if markdown else None

    def _of_unread(self, word: Range) -> Hover | None:
        """The documentation of an operator that a mistake or an unknown name kept unread."""
        for node in ast.walk(self._definition.node):
            if (
                isinstance(node, ast.Attribute)
                and (part := self._lines.range(node)).end == word.end
            ):
                value = self._definition.value(node)
                return self._shown(part, [value] * callable(value))
        return None

    def _function_named_at(self, place: Position) -> ast.FunctionDef | None:
        node = self._definition.node
        functions = (n for n in (node, *node.body) if isinstance(n, ast.FunctionDef))
        return next((n for n in functions if self._lines.name_of(n).holds(place)), None)

    def _of_function(self, node: ast.FunctionDef, name: Range) -> Hover | None:
        sections = list(self._checks(self._within(self._lines.range(node))))
        if isinstance(function := self._definition.program_of(node), Function):
            params = ", ".join(
                f"{param.name_hint}: {param.struct_info}" for param in function.params
            )
            sections.insert(0, _code(f"def {node.name}({params}) -> {function.ret_struct_info}"))
        return Hover(name, "\n\n".join(sections)) if sections else None

    def _sections(self, text: str, value: Any, part: Range) -> Iterator[str]:
        label = f"{text}: " if re.fullmatch(r"[\w.]+", text) else ""
        if isinstance(value, ScalarVar):
            yield _code(f"{label or value.name + ': '}T.{value.dtype}")
            yield from self._origin(value)
            yield from self._checks([r for r in self._found.requirements if _mentions(r, value)])
        elif isinstance(value, Expr) and (sinfo := _struct_info(value)) is not None:
            yield _code(f"{label}{sinfo}")
            for size in variables_in(sinfo):
                yield from self._origin(size)
            yield from self._checks(self._within(self._statement_of(value, part)))
        elif is_buffer(value):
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
        nodes, start = ast.walk(self._definition.node), self._lines.range(value.span).start
        places = (self._lines.range(n) for n in nodes if isinstance(n, (ast.Assign, ast.AnnAssign)))
        return next((place for place in places if place.holds(start)), part)

    def _within(self, part: Range) -> list[Requirement]:
        placed = ((r, self._lines.range(r.span).start) for r in self._found.requirements if r.span)
        return [requirement for requirement, start in placed if part.holds(start)]

    def _checks(self, requirements: list[Requirement]) -> Iterator[str]:
        rows = dict.fromkeys(
            f"- `{r.condition}`" + (f" ({self._lines.label(r.span.line)})" if r.span else "")
            for r in requirements
        )
        if rows:
            more = [f"- and {len(rows) - _MOST_SHOWN} more"] * (len(rows) > _MOST_SHOWN)
            yield "\n".join(["Checked at run time:", *list(rows)[:_MOST_SHOWN], *more])

    def _binders(self) -> Iterator[tuple[int, StructInfo, str]]:
        """What may bind a size, in order: each variable, and each cast that is given no name."""
        for span, value in self._found.values:
            if isinstance(value, Var):
                yield span.line, value.struct_info, f"`{value.name_hint}`"
            elif isinstance(value, StructInfo) and self._lines.range(span) in self._unnamed_casts:
                yield span.line, value, "the `match_cast`"

    @cached_property
    def _unnamed_casts(self) -> set[Range]:
        nodes: list[Any] = list(ast.walk(self._definition.node))
        named = {node.value for node in nodes if isinstance(node, (ast.Assign, ast.AnnAssign))}
        calls = (n for n in nodes if isinstance(n, ast.Call) and n not in named)
        casts = (call for call in calls if callee_name(call) == "match_cast")
        given = (part for cast in casts for part in [*cast.args, *(k.value for k in cast.keywords)])
        return set(map(self._lines.range, given))

    def _origin(self, size: ScalarVar) -> Iterator[str]:
        for line, sinfo, binder in self._binders():
            for pair in align(sinfo, sinfo, binder):
                if pair.expected is size:
                    yield f"`{size.name}` is bound by {pair.place}, on {self._lines.label(line)}."
                    return

    def _sizes_named(self, name: str, place: Position) -> list[ScalarVar]:
        """The sizes of a name in the annotation, shape or buffer that is nearest to a place."""
        for span, value in self._found.values:  # Inner expressions come first.
            if span.line <= place.line + 1 <= span.end_line and isinstance(value, Node):
                sizes = [size for size in variables_in(value) if size.name == name]
                if sizes and self._lines.range(span).holds(place):
                    return sizes[:1]
        return []


def _is_quoted(lines: Lines, word: Range) -> bool:
    before = _STRING.sub("", lines[word.start.line][: word.start.column])
    return '"' in before or "'" in before


def _struct_info(value: Expr) -> StructInfo | None:
    try:
        return known_struct_info(value)
    except Error:  # That mistake is reported already.
        return None


def _mentions(requirement: Requirement, size: ScalarVar) -> bool:
    atoms = requirement.condition.atoms
    return any(var is size for atom in atoms for var in variables_in(to_expr(atom.poly)))


def _code(text: str) -> str:
    fence = "`" * max(3, *(len(run) + 1 for run in re.findall("`*", text)))
    return f"{fence}python\n{text}\n{fence}"


def _documentation(text: str, function: Any) -> Iterator[str]:
    if not str(getattr(function, "__module__", "")).startswith("rx."):
        return
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return
    plain = [parameter.replace(annotation=parameter.empty) for parameter in parameters]
    yield _code(f"{text}{inspect.Signature(plain)}")
    if not isinstance(function, Routine) and (documentation := inspect.getdoc(function)):
        yield documentation
