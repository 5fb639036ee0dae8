"""The parser for an editor, which finds the definitions and the names around them by itself.

Such a name may hold `FAILED`, for a value that only running the file could give. What depends on
it is then passed over in silence, as what depends on a mistake is.
"""

from __future__ import annotations

import ast
from collections.abc import Callable, Mapping
from contextlib import suppress
from contextvars import Context
from typing import Any, NamedTuple

from rx.core import Requirement
from rx.ir import Error, Span
from rx.script._frame import FAILED, FollowOnError, Frame, NotExecutedError, Role
from rx.script._limits import Budget, LimitError
from rx.script._log import Log
from rx.script._module import parse_definition
from rx.script._parser import Parser
from rx.script._source import Source
from rx.script._text import Namespace, default_names

Names = Mapping[str, Any]


class Findings(NamedTuple):
    """What reading one definition gives.

    value: The function, kernel or module; or `FAILED`, if a part is wrong or unknown.
    values: What each name was given, and if the reading is detailed, each expression's value.
    """

    value: Any
    errors: list[Error]
    values: list[tuple[Span, Any]]
    requirements: list[Requirement]


class _Package(Namespace):
    """A package of which text sees a part. The rest is unknown, not missing."""

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(name) if name.startswith("_") else FollowOnError(name)


def importable_names() -> dict[str, Any]:
    """What text sees without an import, but only as far as a real import gives the same."""

    def opened(value: Any) -> Any:
        if not isinstance(value, Namespace):
            return value
        return _Package(**{name: opened(part) for name, part in vars(value).items()})

    names = {name: opened(value) for name, value in default_names().items()}
    del names["rx"].relax, names["tvm"].relax  # In text it is `R`, and in Python all of `rx`.
    return names


class Inspector:
    """Reads parts of one text, which together may unroll to `most_steps`."""

    def __init__(self, source: Source, most_steps: int) -> None:
        self._source, self._budget = source, Budget(most_steps)

    def _log(self, *options: Any) -> Log:
        log = Log(*options)
        log.budget = self._budget
        return log

    def _attempt(self, names: Names, step: Callable[[Parser], Any]) -> Any:
        """What a step gives, apart from the definition that asks for it; or `FAILED`."""

        def run() -> Any:
            parser = Parser(Frame(self._source, names, set(), Role.MACRO), self._log())
            with suppress(Error), parser.activated():
                return step(parser)
            return FAILED

        return Context().run(run)

    def value(self, node: ast.expr, names: Names) -> Any:
        return self._attempt(names, lambda parser: parser.visit(node))

    def assigned(self, name: str, node: ast.Assign | ast.AnnAssign, names: Names) -> Any:
        """What an assignment gives one of its names."""

        def assign(parser: Parser) -> Any:
            targets = node.targets if isinstance(node, ast.Assign) else [node.target]
            value, found = parser.assigned_value(targets[0], node.value), {}  # type: ignore[arg-type]
            for target in targets:
                parser.unpack(target, value, lambda part, item: found.update({part.id: item}))
            parser.budget.keep(value)
            return found.get(name, FAILED)

        return self._attempt(names, assign)

    def routine(self, node: ast.FunctionDef, names: Names) -> Any:
        """A macro, or a helper that Python need not run."""
        from rx.script._helpers import is_readable

        if not (node.decorator_list or is_readable(node)):
            return FAILED
        return self._attempt(names, lambda parser: parser.define(node, *parser.decorator_of(node)))

    def read(
        self, node: Any, decorator: ast.expr, kind: str, names: Names, is_detailed: bool
    ) -> Findings:
        """Parse a function, kernel or module, which `decorator` makes one of a `kind`."""
        log, value = self._log([], is_detailed), FAILED
        options = getattr(self.value(decorator, names), "keywords", None)
        is_known = options is not None or not isinstance(decorator, ast.Call)
        options = (options or {}) if is_known else {"check_well_formed": False}
        home = Frame(self._source, names, set())
        try:
            value = Context().run(parse_definition, home, log, node, kind, options)
        except LimitError as error:
            log.errors.append(error.at(self._source.span(node)))
        return Findings(
            value if is_known else FAILED,
            [error for error in log.in_order() if not isinstance(error, NotExecutedError)],
            log.values or [],
            [requirement for scope in log.scopes for requirement in scope.requirements],
        )
