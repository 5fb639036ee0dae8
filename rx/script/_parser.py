"""The statements that both levels share, which all run at compile time."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from rx.arith._expr import Var as ScalarVar
from rx.ir._errors import KindError, ScriptError
from rx.ir._module import IRModule
from rx.ir._node import set_field
from rx.ir._span import Span
from rx.script._evaluator import Evaluator, is_dynamic
from rx.script._source import Names, Source

if TYPE_CHECKING:
    from inspect import Signature

P = TypeVar("P", bound="Parser")
_current: ContextVar[Parser | None] = ContextVar("parser", default=None)


def current_parser() -> Parser | None:
    return _current.get()


def active(kind: type[P], construct: str) -> P:
    """The parser that a statement such as `R.output(...)` speaks to."""
    parser = _current.get()
    if not isinstance(parser, kind):
        raise ScriptError(f"`{construct}` belongs inside {kind.place}")
    return parser


class Jump(NamedTuple):
    """How a block was left early: by "return" with a value, "break" or "continue"."""

    kind: str
    value: Any = None
    span: Span | None = None


class Parser(Evaluator):
    """Runs plain Python statements. A subclass adds those that leave something in the IR."""

    place = "a script"

    def __init__(
        self,
        source: Source,
        outer: Mapping[str, Any],
        supplied: set[int] | None = None,
        module: IRModule | None = None,
    ) -> None:
        super().__init__(source, outer, supplied)
        self.module = module
        if (caller := _current.get()) is not None:
            self.budget = caller.budget
        # The statements that come after the current one, innermost block last. None marks a
        # block, such as a loop's body, after which that is not simply a list of statements.
        self._following: list[tuple[Sequence[ast.stmt], int] | None] = []

    @contextmanager
    def activated(self) -> Iterator[None]:
        token = _current.set(self)
        try:
            yield
        finally:
            _current.reset(token)

    def run(self, statements: Sequence[ast.stmt]) -> Jump | None:
        self._following.append(None)
        try:
            for position, statement in enumerate(statements, 1):
                self._following[-1] = statements, position
                if jump := self.visit(statement):
                    if isinstance(statement, ast.Return) and statements[position:]:
                        span = self.source.span(statements[position])
                        raise ScriptError("this comes after `return`, and never runs", span=span)
                    return jump  # type: ignore[no-any-return]
            return None
        finally:
            self._following.pop()

    def run_enclosed(self, statements: Sequence[ast.stmt]) -> Jump | None:
        self._following.append(None)
        try:
            return self.run(statements)
        finally:
            self._following.pop()

    def run_body(self, statements: Sequence[ast.stmt]) -> Jump | None:
        """Run statements that nothing follows, as those of a function."""
        following, self._following = self._following, []
        try:
            return self.run(statements)
        finally:
            self._following = following

    def remaining_statements(self) -> list[ast.stmt] | None:
        """What is left of the function after the current statement, if that is a plain list."""
        if None in self._following:
            return None
        rest: list[ast.stmt] = []
        for block, position in reversed(self._following):  # type: ignore[misc]
            if not (rest and isinstance(rest[-1], ast.Return)):
                rest += block[position:]
        return rest

    def assign_name(self, target: ast.Name, value: Any) -> None:
        if isinstance(value, ScalarVar) and not value.name:
            value = self._declare(target.id, value)
        self.set_name(target, value)

    def _declare(self, name: str, var: ScalarVar) -> ScalarVar:
        """`n = T.int64()` names the signature's "n" if there is one, and otherwise a new size."""
        known = self.local(f"'{name}")
        if known is not None and known.dtype == var.dtype:
            return known  # type: ignore[no-any-return]
        if known is not None:
            raise KindError(f"`{name}` is {known.dtype} already, so it cannot be {var.dtype}")
        set_field(var, "name", name)
        self.scopes[-1][f"'{name}"] = var
        return var

    def visit_Assign(self, node: ast.Assign) -> None:
        value = self.visit(node.value)
        for target in node.targets:
            self.unpack(target, value, self.assign_name)
            if isinstance(target, ast.Name):
                value = self.scopes[-1][target.id]

    def visit_AnnAssign(self, node: ast.AnnAssign) -> None:
        if node.value is not None:
            self.unpack(node.target, self.visit(node.value), self.assign_name)

    def visit_AugAssign(self, node: ast.AugAssign) -> None:
        value = self.binary(node.op, self.visit(node.target), self.visit(node.value))
        self.unpack(node.target, value, self.assign_name)

    def visit_Expr(self, node: ast.Expr) -> None:
        self.visit(node.value)

    def visit_Pass(self, node: ast.Pass) -> None:
        pass

    def visit_Return(self, node: ast.Return) -> Jump | None:
        return Jump("return", node.value and self.visit(node.value), self.source.span(node))

    def visit_Break(self, node: ast.Break) -> Jump:
        return Jump("break")

    def visit_Continue(self, node: ast.Continue) -> Jump:
        return Jump("continue")

    def visit_Assert(self, node: ast.Assert) -> None:
        test, message = self.visit(node.test), node.msg and self.visit(node.msg)
        if is_dynamic(test):
            self.run_time_assert(node, test, str(message or ""))
        elif not test:
            raise ScriptError(f"the assertion failed{f': {message}' if message else ''}")

    def run_time_assert(self, node: ast.Assert, test: Any, message: str) -> None:
        raise ScriptError("this `assert` depends on a run-time value", "use `R.assert_op`")

    def visit_If(self, node: ast.If) -> Jump | None:
        test = self.visit(node.test)
        if is_dynamic(test):
            return self.run_time_if(node, test)
        return self.run(node.body if test else node.orelse)

    def run_time_if(self, node: ast.If, test: Any) -> Jump | None:
        raise ScriptError(
            "a plain Python function cannot branch on a run-time value", "make it an `@R.macro`"
        )

    def visit_For(self, node: ast.For) -> Jump | None:
        return self.unroll(node, self.visit(node.iter))

    def unroll(self, node: ast.For, iterable: Any) -> Jump | None:
        for item in self.budget.unrolled(self.unpackable(iterable)):
            self.unpack(node.target, item, self.set_name)
            jump = self.run_enclosed(node.body)
            if jump and jump.kind != "continue":
                return jump if jump.kind == "return" else None
        return self.run(node.orelse)

    def visit_Lambda(self, node: ast.Lambda) -> Routine:
        return Routine(self, node)

    def visit_FunctionDef(self, node: ast.FunctionDef) -> None:
        kind, options = self.decorator_of(node)
        self.scopes[-1][node.name] = self.define(node, kind, options)

    def define(self, node: ast.FunctionDef, kind: str, options: dict[str, Any]) -> Any:
        if kind not in ("", "macro"):
            raise ScriptError(f"`{node.name}` cannot be defined inside {self.place}")
        return Routine(self, node, is_macro=bool(kind), **options)

    def decorator_of(self, node: ast.FunctionDef | ast.ClassDef) -> tuple[str, dict[str, Any]]:
        """Which of the language's decorators a definition has ("" for none), and its options."""
        for decorator in reversed(node.decorator_list):
            call = decorator if isinstance(decorator, ast.Call) else None
            function = self.visit(call.func if call else decorator)
            if function is staticmethod:
                continue
            kind = getattr(function, "_defines", None)
            if kind is None:
                message = f"`@{ast.unparse(decorator)}` is no decorator of the language"
                raise ScriptError(message, span=self.source.span(decorator))
            # Given only its options, a decorator checks them and returns itself with them bound.
            return kind, self.visit(call).keywords if call else {}
        return "", {}


class Routine:
    """A macro, or a lambda or plain function that is part of a script.

    A macro's statements become part of the function that calls it. The others only compute.
    """

    def __init__(
        self,
        definer: Parser,
        node: ast.FunctionDef | ast.Lambda,
        is_macro: bool = False,
        hygienic: bool = True,
    ) -> None:
        self.__name__ = getattr(node, "name", "<lambda>")
        self._definer, self._node = definer, node
        self._scopes = list(definer.scopes)
        self._is_macro, self._is_hygienic = is_macro, hygienic

    @cached_property
    def __signature__(self) -> Signature:
        from inspect import Parameter, Signature

        args, evaluate = self._node.args, self._definer.visit
        positional = [*args.posonlyargs, *args.args]
        defaults = [None] * (len(positional) - len(args.defaults)) + list(args.defaults)
        groups: Any = [
            (Parameter.POSITIONAL_OR_KEYWORD, positional, defaults),
            (Parameter.VAR_POSITIONAL, [args.vararg], [None]),
            (Parameter.KEYWORD_ONLY, args.kwonlyargs, args.kw_defaults),
            (Parameter.VAR_KEYWORD, [args.kwarg], [None]),
        ]
        return Signature(
            [
                Parameter(arg.arg, kind, default=evaluate(default) if default else Parameter.empty)
                for kind, group, group_defaults in groups
                for arg, default in zip(group, group_defaults, strict=True)
                if arg is not None
            ]
        )

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        bound = self.__signature__.bind(*args, **kwargs)
        bound.apply_defaults()
        definer = self._definer
        if self._is_macro:
            parser = active(Parser, self.__name__)
        else:
            parser = Parser(definer.source, definer.outer, definer.supplied, definer.module)
        for value in (*args, *kwargs.values()):
            parser.budget.keep(value)
        saved = parser.source, parser.outer, parser.supplied, parser.scopes
        if self._is_hygienic:
            parser.outer, parser.scopes = definer.outer, self._scopes
        else:
            parser.outer = Names(parser.outer, definer.outer)
        parser.source, parser.supplied = definer.source, definer.supplied
        parser.scopes = [*parser.scopes, dict(bound.arguments)]
        try:
            with parser.budget:
                if isinstance(self._node, ast.Lambda):
                    return parser.visit(self._node.body)
                jump = parser.run_body(self._node.body)
            return jump and jump.value
        finally:
            parser.source, parser.outer, parser.supplied, parser.scopes = saved
