"""The part of `pytest --rx-update` that rewrites `Expected` in a test's own source."""

from __future__ import annotations

import ast
from collections import defaultdict
from collections.abc import Callable, Generator, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import pytest

from rx.ir import Error, IRModule, MismatchError, structural_equal
from rx.script import Source
from rx.testing._definitions import Definition, prefixes_in, replace_definitions


@dataclass
class _Demands:
    """What the tests want one definition to be."""

    definition: Definition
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
        self._programs: dict[int, tuple[Any, Any, Definition]] = {}
        self._demands: dict[tuple[Path, int], _Demands] = {}
        self._tests: list[pytest.Function] = []
        self._running = ""
        self._outcomes: list[str] = []

    def defined(self, program: Any, syntax: Any, source: Source, names: Mapping[str, Any]) -> None:
        if "expected" not in syntax.name.lower():
            return
        whole = Definition(syntax.name, syntax, source, prefixes_in(names, syntax))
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
                replace_definitions(path, of_file)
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

    def _tell(self, session: pytest.Session, definition: Definition, refusal: Any) -> None:
        subject = f"`{definition.name}` at {definition.path.name}:{definition.syntax.lineno}"
        self._outcomes.append(f"left {subject}: {refusal}" if refusal else f"rewrote {subject}")
        if refusal:
            session.exitstatus = session.exitstatus or pytest.ExitCode.TESTS_FAILED

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        if self._outcomes:
            terminalreporter.section("rx-update")
            terminalreporter.line("\n".join(self._outcomes))


def _readers(definition: Definition) -> Iterator[str]:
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
