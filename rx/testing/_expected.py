"""The part of `pytest --rx-update` that rewrites `Expected` in a test's own source."""

from __future__ import annotations

import ast
import re
from collections import defaultdict
from collections.abc import Callable, Generator, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from io import BytesIO
from pathlib import Path
from tokenize import detect_encoding
from typing import Any, NamedTuple

import pytest

import rx
from rx import script
from rx.ir import Error, IRModule, MismatchError, structural_equal
from rx.script import Source, from_source
from rx.storage import replacing

_NAMESPACES = {"ir_prefix": "I", "relax_prefix": "R", "tir_prefix": "T"}


class _Definition(NamedTuple):
    """A decorated class or function, or a function in such a class."""

    name: str  # Of the outermost.
    syntax: ast.ClassDef | ast.FunctionDef
    source: Source
    prefixes: dict[str, str]  # How it can spell `I`, `R` and `T`.

    @property
    def path(self) -> Path:
        return Path(self.source.name.name).resolve()

    @property
    def place(self) -> tuple[Path, int]:
        return self.path, self.syntax.lineno

    @property
    def rows(self) -> range:
        """The lines to replace, from 0. They include a function's decorator, for its options."""
        is_class = isinstance(self.syntax, ast.ClassDef)
        first = self.syntax if is_class else self.syntax.decorator_list[-1]
        return range(first.lineno - 1, self.syntax.end_lineno or 0)

    def lines_for(self, program: Any) -> list[str]:
        """The text that makes it define a program, laid out as it is now."""
        start = "(?m)^(?=class )" if isinstance(program, IRModule) else "(?m)^(?=@)"
        text = re.split(start, program.script(name=self.syntax.name, **self.prefixes), maxsplit=1)[
            1
        ]
        for option, letter in _NAMESPACES.items():
            if option not in self.prefixes and re.search(rf"(?<![\w.]){letter}\.", text):
                raise Error(f"the new text needs `{letter}`", f"import {letter} from `rx.script`")
        if not _reads_back(program, self.syntax.name):
            raise Error("the new text would not stand alone", "compare the whole modules")
        first, *rest = text.rstrip("\n").split("\n")
        old = self.source.name.lines
        margin, inner = (_margin(old[n.lineno - 1]) for n in (self.syntax, self.syntax.body[0]))
        step = inner.removeprefix(margin) or "    "
        lines = [re.sub("^( {4})*", lambda m: step * (len(m[0]) // 4), line) for line in rest]
        lines = [line and margin + line for line in (first, *lines)]
        lines[-1] += old[self.rows[-1]].encode()[self.syntax.end_col_offset :].decode()
        return lines


def _margin(line: str) -> str:
    return line[: len(line) - len(line.lstrip())]


def _reads_back(program: Any, name: str) -> bool:
    try:
        return structural_equal(from_source(program.script(name=name)), program)
    except Error:
        return False


def _prefixes_in(names: Mapping[str, Any], syntax: ast.AST) -> dict[str, str]:
    """For each namespace of the language, a name that reaches it from a definition."""
    written = sorted({node.id for node in ast.walk(syntax) if isinstance(node, ast.Name)})
    prefixes = {}
    for option, letter in _NAMESPACES.items():
        namespace = getattr(script, letter)
        found = [name for name in (letter, *written) if names.get(name) is namespace]
        found += [f"rx.script.{letter}"] if names.get("rx") is rx else []
        if found:
            prefixes[option] = found[0]
    return prefixes


def _replace_definitions(path: Path, changes: list[tuple[_Definition, list[str]]]) -> None:
    """Put new lines in place of some definitions of one file. Its other bytes stay."""
    data = path.read_bytes()
    lines = data.splitlines(keepends=True)
    encoding = detect_encoding(BytesIO(data).readline)[0]
    current = re.split("\r\n|\r|\n", data.decode(encoding, "replace"))
    for definition, new in sorted(changes, key=lambda change: -change[0].rows.start):
        if "\n".join(current).rstrip() != "\n".join(definition.source.name.lines).rstrip():
            raise Error("the file has changed since it was read", "run the tests again")
        rows = definition.rows
        first, last = (
            line[len(line.rstrip(b"\r\n")) :] for line in (lines[rows[0]], lines[rows[-1]])
        )
        try:
            encoded = [line.encode(encoding.removesuffix("-sig")) for line in new]
        except UnicodeError:
            raise Error(f"the new text cannot be written in {encoding}", "use UTF-8") from None
        lines[rows.start : rows.stop] = [(first or b"\n").join(encoded) + last]
    with replacing(path) as draft:
        draft.write_bytes(b"".join(lines))


@dataclass
class _Demands:
    """What the tests want one definition to be."""

    definition: _Definition
    programs: list[Any] = field(default_factory=list)  # No two are equal.
    failed: set[str] = field(default_factory=set)  # The tests that want it changed.

    def has(self, program: Any) -> bool:
        return any(structural_equal(program, other) for other in self.programs)

    def add(self, program: Any) -> None:
        if not self.has(program):
            self.programs.append(program.clone() if isinstance(program, IRModule) else program)


class Updater:
    """A pytest plugin, and a witness of definitions and comparisons. It writes when all has run."""

    def __init__(self) -> None:
        # By `id`: a program, a copy from before anything could change it, and its definition.
        self._programs: dict[int, tuple[Any, Any, _Definition]] = {}
        self._demands: dict[tuple[Path, int], _Demands] = {}
        self._tests: list[pytest.Function] = []
        self._running = ""
        self._outcomes: list[str] = []

    def defined(self, program: Any, syntax: Any, source: Source, names: Mapping[str, Any]) -> None:
        if "expected" not in syntax.name.lower():
            return
        whole = _Definition(syntax.name, syntax, source, _prefixes_in(names, syntax))
        is_module = isinstance(program, IRModule)
        self._programs[id(program)] = program, program.clone() if is_module else program, whole
        for part in syntax.body if is_module else ():
            if isinstance(part, ast.FunctionDef) and part.decorator_list and part.name in program:
                function = program[part.name]
                self._programs[id(function)] = function, function, whole._replace(syntax=part)

    def excuses(self, lhs: Any, rhs: Any, are_equal: bool) -> bool:
        demands, actual = self._demands_of(lhs, rhs)
        if demands and are_equal:
            demands.add(actual)
        return bool(demands and self._running in demands.failed and demands.has(actual))

    def _demands_of(self, lhs: Any, rhs: Any) -> tuple[_Demands | None, Any]:
        """Those on the side that is an expected definition as written, and the other side."""
        for expected, actual in ((rhs, lhs), (lhs, rhs)):
            if id(expected) in self._programs and id(actual) not in self._programs:
                _, original, definition = self._programs[id(expected)]
                if type(actual) is type(expected) and structural_equal(original, expected):
                    return self._demands.setdefault(definition.place, _Demands(definition)), actual
        return None, None

    @pytest.hookimpl(hookwrapper=True)
    def pytest_make_collect_report(self) -> Generator[None, Any, None]:
        """Learn of every test, also those that the command line leaves out."""
        collected = (yield).get_result().result
        self._tests += (node for node in collected if isinstance(node, pytest.Function))

    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        if not item.get_closest_marker("xfail"):
            item.runtest = partial(self._run, item, item.runtest)  # type: ignore[method-assign]

    def _run(self, item: pytest.Item, test: Callable[[], None]) -> None:
        """Only a comparison that ends a test counts. The test then runs again, to get past it."""
        __tracebackhide__ = True
        self._running = item.nodeid
        while True:
            try:
                return test()
            except MismatchError as error:
                demands, actual = self._demands_of(error.lhs, error.rhs)
                if not demands or demands.definition.path != item.path.resolve():
                    raise
                is_repeated = item.nodeid in demands.failed
                demands.failed.add(item.nodeid)
                demands.add(actual)
                if is_repeated or demands.programs[1:]:
                    raise

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        changes = defaultdict(list)
        for demands in (each for each in self._demands.values() if each.failed):
            definition = demands.definition
            try:
                self._check_agreement(demands)
                changes[definition.path].append(
                    (definition, definition.lines_for(*demands.programs))
                )
            except Error as error:
                self._tell(session, definition, error)
        for path, of_file in changes.items():
            refusal = None
            try:
                _replace_definitions(path, of_file)
            except (Error, OSError) as error:
                refusal = error
            for definition, _ in of_file:
                self._tell(session, definition, refusal)

    def _check_agreement(self, demands: _Demands) -> None:
        definition, remedy = demands.definition, "give each case a definition of its own"
        if demands.programs[1:]:
            raise Error(f"it would need {len(demands.programs)} different texts", remedy)
        for other in (each.definition for each in self._demands.values() if each is not demands):
            if other.path == definition.path and set(other.rows) & set(definition.rows):
                raise Error("it is compared both whole and in part", remedy)
        readers = set(_readers(definition))
        for test in self._tests:
            is_reader = test.path.resolve() == definition.path and test.originalname in readers
            if is_reader and test.nodeid not in demands.failed:
                raise Error(f"{test.name} uses it too, and did not ask for the change", remedy)

    def _tell(self, session: pytest.Session, definition: _Definition, refusal: Any) -> None:
        subject = f"`{definition.name}` at {definition.path.name}:{definition.syntax.lineno}"
        self._outcomes.append(f"left {subject}: {refusal}" if refusal else f"rewrote {subject}")
        if refusal:
            session.exitstatus = session.exitstatus or pytest.ExitCode.TESTS_FAILED

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        if self._outcomes:
            terminalreporter.section("rx-update")
            terminalreporter.line("\n".join(self._outcomes))


def _readers(definition: _Definition) -> Iterator[str]:
    """The names of a file's functions that hold a definition, or reach it through other names."""
    functions = [f for top in definition.source.statements for f in _outer_functions(top)]
    line = definition.syntax.lineno
    holders = [f.name for f in functions if f.lineno < line <= (f.end_lineno or 0)]
    pending = holders or [definition.name]
    for name in pending:
        yield name
        pending += (f.name for f in functions if f.name not in pending and _reads(f, name))


def _outer_functions(node: ast.AST) -> Iterator[ast.FunctionDef]:
    if isinstance(node, ast.FunctionDef):
        yield node
    elif isinstance(node, ast.stmt):
        for child in ast.iter_child_nodes(node):
            yield from _outer_functions(child)


def _reads(function: ast.FunctionDef, name: str) -> bool:
    """Whether it names something from outside: as a global, an attribute or a fixture."""
    nodes = list(ast.walk(function))
    if any(isinstance(n, (ast.ClassDef, ast.FunctionDef)) and n.name == name for n in nodes):
        return False
    return any(getattr(n, key, "") == name for n in nodes for key in ("id", "attr", "arg"))
