"""Finding the syntax tree of a script, and the Python names around it."""

from __future__ import annotations

import ast
import builtins
import linecache
import re
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from functools import lru_cache
from types import CellType, CodeType, FrameType, FunctionType, ModuleType
from typing import Any

from rx.ir import ScriptError, SourceName, Span, syntax_tree
from rx.script._limits import LONGEST_SOURCE, MOST_LINES
from rx.script._pieces import parse_python, statements_in

Definition = ast.FunctionDef | ast.ClassDef
_FIRST_CODE_LINE = re.compile(r"^([ \t]*)[^\s#]", re.MULTILINE)
_LINE_NUMBER = re.compile(r"(?<= line )\d+")


class Source:
    """A text and its syntax tree. Unless that `is_whole`, it may hold `Repeated` annotations."""

    def __init__(self, text: str, filename: str, is_whole: bool = False) -> None:
        if len(text) > LONGEST_SOURCE:
            raise ScriptError(f"{filename} is longer than {LONGEST_SOURCE:,} characters")
        text = text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
        if text.count("\n") > MOST_LINES:
            raise ScriptError(f"{filename} has more than {MOST_LINES:,} lines")
        self.name = SourceName(filename, text.split("\n"))
        first = _FIRST_CODE_LINE.search(text)
        # Text that is indented as a whole is parsed as a block, which keeps its columns right.
        added_lines = int(bool(first and first[1]))
        parse = syntax_tree if is_whole else parse_python
        try:
            tree: Any = parse("if 1:\n" * added_lines + text, filename)
            if added_lines and tree.body[0].orelse:
                raise _stray_else(text, tree.body[0].body[-1].end_lineno)
        except SyntaxError as error:
            line, column = (error.lineno or 1) - added_lines, (error.offset or 1) - 1
            # Unlike a node's, these columns count characters.
            shown = "".join(self.name.lines[line - 1 : line]).ljust(column + 1)
            start, stop = (len(shown[:at].encode(errors="replace")) for at in (column, column + 1))
            span = Span(self.name, line, line, start, stop)
            message = _LINE_NUMBER.sub(lambda number: str(int(number[0]) - added_lines), error.msg)
            raise ScriptError(f"invalid Python: {message}", span=span) from None
        except (ValueError, RecursionError, MemoryError) as error:
            reason = error if isinstance(error, ValueError) else "it is nested too deeply"
            raise ScriptError(f"cannot read {filename} as Python: {reason}") from None
        self.statements: list[ast.stmt] = tree.body
        if added_lines:
            self.statements = ast.increment_lineno(tree, -1).body[0].body + tree.body[1:]
        self._definitions: dict[str, list[Definition]] | None = None

    def with_text(self, lines: list[str], statements: list[ast.stmt]) -> Source:
        """A later version, whose tree the caller has made."""
        source = Source("", self.name.name)
        source.name, source.statements = SourceName(self.name.name, lines), statements
        return source

    def span(self, node: Any) -> Span:
        return Span(self.name, node.lineno, node.end_lineno, node.col_offset, node.end_col_offset)

    def definition(self, name: str, line: int, kind: type) -> Any:
        """The last function or class of a name that starts at or before a line."""
        if self._definitions is None:
            self._definitions = {}
            for node in statements_in(ast.Module(self.statements, [])):
                if isinstance(node, (ast.FunctionDef, ast.ClassDef)):
                    self._definitions.setdefault(node.name, []).append(node)
        found = [d for d in self._definitions.get(name, ()) if isinstance(d, kind)]
        return max((d for d in found if first_line(d) <= line), key=first_line, default=None)

    def functions_at(self, line: int) -> list[Any]:
        """The functions and lambdas that start on a line."""
        around = [part for part in self.statements if first_line(part) <= line <= part.end_lineno]  # type: ignore[operator]
        inside = (node for statement in around for node in ast.walk(statement))
        functions = (node for node in inside if isinstance(node, (ast.FunctionDef, ast.Lambda)))
        return [node for node in functions if first_line(node) == line]


def _stray_else(text: str, body_end: int) -> SyntaxError:
    """For an `else` or `elif` that Python took for part of the added `if`. Lines count that."""
    lines = text.split("\n")
    line = next(n for n in range(body_end - 1, len(lines)) if lines[n].lstrip().startswith("el"))
    return SyntaxError("this is indented less than the lines before it", ("", line + 2, 1, ""))


def first_line(node: Any) -> int:
    return int((getattr(node, "decorator_list", None) or [node])[0].lineno)


@lru_cache(maxsize=4)
def _parsed_file(text: str, filename: str) -> Source:
    return Source(text, filename)


def source_of(code: CodeType, module_globals: dict[str, Any] | None = None) -> Source:
    """The text that holds some live code. It is empty if Python has not kept it."""
    filename = code.co_filename
    linecache.checkcache(filename)
    lines = linecache.getlines(filename, module_globals)
    if not lines:  # `inspect` also knows the prompt, but takes longer to import than a parse does.
        from inspect import findsource

        cells = tuple(CellType() for _ in code.co_freevars)
        with suppress(OSError):  # It looks there only for a function of a module.
            lines = findsource(FunctionType(code, {"__name__": "__main__"}, closure=cells))[0]
    return _parsed_file("".join(lines), filename)


def find_definition(
    name: str, code: CodeType, line: int, kind: type, module_globals: dict[str, Any]
) -> tuple[Source, Any]:
    """The text of a live function or class, which lies in the same file as `code`."""
    source, filename = source_of(code, module_globals), code.co_filename
    node = source.definition(name, line, kind)
    if node is None:
        raise ScriptError(
            f"cannot read the source of `{name}` from {filename}",
            "put it in a file or a notebook cell, or give its text to `rx.script.from_source`",
        )
    return source, node


def cells_of(function: FunctionType) -> dict[str, CellType]:
    return dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))


def defaults_of(function: FunctionType) -> dict[str, Any]:
    names = function.__code__.co_varnames[: function.__code__.co_argcount]
    positional = zip(reversed(names), reversed(function.__defaults__ or ()), strict=False)
    return dict(positional) | (function.__kwdefaults__ or {})


class Lookup(dict[str, Any]):
    """Names whose values are found as they are read, by a function that may raise `KeyError`."""

    def __init__(self, find: Callable[[str], Any]) -> None:
        self._find = find

    def __missing__(self, name: str) -> Any:
        return self._find(name)

    def get(self, name: str, default: Any = None) -> Any:
        try:
            return self[name]
        except KeyError:
            return default


class Names(Lookup):
    """Scopes, innermost first. Modules such as `R` are read for every call, so they are kept."""

    def __init__(self, *scopes: Mapping[str, Any]) -> None:
        self._scopes = scopes

    def __missing__(self, name: str) -> Any:
        for scope in self._scopes:
            try:
                value = scope[name]
            except KeyError:
                continue
            if isinstance(value, ModuleType):
                self[name] = value
            return value
        raise KeyError(name)


def visible_names(frame: FrameType, functions: Iterable[FunctionType]) -> Mapping[str, Any]:
    """What some functions can see, and what the code that defines them in `frame` can.

    Python leaves a name out of a closure if only an annotation uses it, hence the frames.
    """
    cells: dict[str, Any] = {}
    module_globals = frame.f_globals
    for function in functions:
        module_globals = function.__globals__
        for name, cell in cells_of(function).items():
            with suppress(ValueError):  # The cell of the name that is being defined is empty.
                cells[name] = cell.cell_contents
    enclosing = [dict(frame.f_locals)] if frame.f_locals is not frame.f_globals else []
    code, caller = frame.f_code, frame.f_back
    while caller is not None:
        if caller.f_code.co_filename == code.co_filename and any(
            constant is code for constant in caller.f_code.co_consts
        ):
            code = caller.f_code
            if caller.f_locals is not caller.f_globals:
                enclosing.append(dict(caller.f_locals))
        caller = caller.f_back
    return Names(cells, *enclosing, module_globals, vars(builtins))
