"""Calls in a script: of the language, of Python's built-ins, and of helpers and macros."""

from __future__ import annotations

import ast
import re
from functools import cache, cached_property, partial
from types import BuiltinFunctionType, FunctionType, MethodType
from typing import TYPE_CHECKING, Any

from rx.arith._expr import ExprOp
from rx.core._expr import Expr, Function
from rx.ir._errors import KindError, ScriptError
from rx.ir._guard import for_script, reader
from rx.ir._node import Node
from rx.ir._span import Span
from rx.script._advice import list_parameters
from rx.script._builtins import call_builtin
from rx.script._frame import Frame, Role
from rx.script._source import Names
from rx.script._values import holds_dynamic, is_dynamic

if TYPE_CHECKING:
    from inspect import Signature

    from rx.script._parser import Parser


def call(parser: Parser, node: ast.Call, awaiting: list[str] | None) -> Any:
    """Evaluate a call. `awaiting` has the names that its value is about to be assigned to."""
    callee: Any = parser.visit(node.func)
    args = parser.items(node.args)
    keywords: dict[str, Any] = {}
    for keyword in node.keywords:
        if keyword.arg is None:
            keywords = dict(**keywords, **parser.visit(keyword.value))
        elif type(keyword.value) is ast.Dict and _is_own(callee):  # As `T.Let` takes variables.
            keywords[keyword.arg] = dict(parser.entries(keyword.value))
        else:
            keywords[keyword.arg] = parser.visit(keyword.value)
    while isinstance(callee, partial):
        args, keywords = [*callee.args, *args], callee.keywords | keywords
        callee = callee.func
    try:
        if not _is_own(callee):
            return _call_foreign(parser, callee, args, keywords)
        if type(callee) is FunctionType:
            _check_flags(callee, args, keywords)
        elif type(callee) is Function:
            callee = _as_local_function(callee)
        elif isinstance(callee, type):
            return _without_stray_argument(callee(*args, **keywords))
        parser.awaiting = [] if awaiting is None or type(callee) is Routine else awaiting[:]
        return callee(*args, **keywords)
    except TypeError as error:
        list_parameters(callee, error)
        raise
    finally:
        parser.awaiting = []


def _is_own(callee: Any) -> bool:
    return str(getattr(callee, "__module__", "")).startswith("rx.")


def _call_foreign(parser: Parser, callee: Any, args: list[Any], keywords: dict[str, Any]) -> Any:
    if type(callee) is BuiltinFunctionType or type(callee) is type:
        return call_builtin(parser, callee, args, keywords)
    if isinstance(getattr(type(callee), "__call__", None), FunctionType):  # noqa: B004
        callee = callee.__call__
    function, bound = (
        (callee.__func__, [callee.__self__]) if type(callee) is MethodType else (callee, [])
    )
    if type(function) is FunctionType and holds_dynamic([bound, args, keywords]):
        from rx.script._helpers import as_routine

        if routine := as_routine(function):
            return routine(*bound, *args, **keywords)
    return for_script(callee, *args, **keywords)


@cache
def _flags(function: FunctionType) -> list[tuple[int, str]]:
    """The parameters that a function takes the truth of, with their positions."""
    code = function.__code__
    names = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    return [
        (position if position < code.co_argcount else -1, name)
        for position, name in enumerate(names)
        if re.fullmatch(r"(builtins\.)?bool( \| None)?", str(function.__annotations__.get(name)))
    ]


def _check_flags(function: FunctionType, args: list[Any], keywords: dict[str, Any]) -> None:
    for position, name in _flags(function):
        value = args[position] if 0 <= position < len(args) else keywords.get(name)
        if isinstance(value, (Expr, ExprOp)) and is_dynamic(value):
            raise KindError(
                f"`{name}` must be known at compile time, but is `{value}`",
                "write the call in both arms of an `if`",
            )


def _as_local_function(function: Function) -> Function:
    """A function from outside the script, to be bound inside it."""
    from rx.core._copy import copy_with_new_vars

    return copy_with_new_vars(function.without_attr("global_symbol"))


def _without_stray_argument(value: Any) -> Any:
    """The last parameter of a node's class is its span, where one argument too many would land."""
    if isinstance(value, Node) and value.span is not None and type(value.span) is not Span:
        raise KindError(f"`{type(value).__name__}` is given too many arguments")
    return value


class Routine:
    """A helper, lambda or macro, whose statements the parser at work runs.

    home: The frame that it was defined in.
    defaults: The value of each default argument, by name, as it was at the definition.
    """

    def __init__(
        self,
        home: Frame,
        node: ast.FunctionDef | ast.Lambda,
        defaults: dict[str, Any],
        role: Role = Role.HELPER,
        hygienic: bool = True,
    ) -> None:
        self.__name__ = getattr(node, "name", "<lambda>")
        self.home, self.node, self.defaults = home, node, defaults
        self._role, self._is_hygienic = role, hygienic
        self._definer: Parser | None = reader.get()

    @staticmethod
    def defined_in(
        parser: Parser, node: ast.FunctionDef | ast.Lambda, role: Role = Role.HELPER, **options: Any
    ) -> Routine:
        args = node.args
        positional = [*args.posonlyargs, *args.args]
        pairs = [
            *zip(positional[len(positional) - len(args.defaults) :], args.defaults, strict=True),
            *zip(args.kwonlyargs, args.kw_defaults, strict=True),
        ]
        defaults = {arg.arg: parser.visit(value) for arg, value in pairs if value is not None}
        return Routine(parser.frame, node, defaults, role, **options)

    @cached_property
    def __signature__(self) -> Signature:
        from inspect import Parameter, Signature

        args = self.node.args
        groups: Any = [
            (Parameter.POSITIONAL_ONLY, args.posonlyargs),
            (Parameter.POSITIONAL_OR_KEYWORD, args.args),
            (Parameter.VAR_POSITIONAL, [args.vararg]),
            (Parameter.KEYWORD_ONLY, args.kwonlyargs),
            (Parameter.VAR_KEYWORD, [args.kwarg]),
        ]
        return Signature(
            [
                Parameter(arg.arg, kind, default=self.defaults.get(arg.arg, Parameter.empty))
                for kind, group in groups
                for arg in filter(None, group)
            ]
        )

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        parser = reader.get()
        if parser is None:
            if self._role is Role.MACRO or self._definer is None:
                raise ScriptError(f"`{self.__name__}` belongs inside a script")
            with (
                self._definer.plain().activated()
            ):  # It has outlived its script, as an index map does.
                return self(*args, **kwargs)
        bound = self.__signature__.bind(*args, **kwargs)
        bound.apply_defaults()
        frame = self.home.inner(self._role, self.node)
        if not self._is_hygienic:
            frame.parent, frame.outer = parser.frame, Names(parser.frame.outer, frame.outer)
        if frame.supplied is not None or self._role is Role.MACRO:
            for value in (*args, *kwargs.values()):
                parser.budget.keep(value)
        frame.names.update(bound.arguments)
        return parser.run_routine(frame, self.node.body)
