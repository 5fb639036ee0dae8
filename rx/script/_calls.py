"""Calls in a script: of the language, of Python's built-ins, and of helpers and macros."""

from __future__ import annotations

import ast
import re
from functools import cache, cached_property, partial, reduce
from itertools import accumulate, islice, starmap
from types import BuiltinFunctionType, FunctionType, GeneratorType, MethodType
from typing import TYPE_CHECKING, Any

from rx.arith.nodes import ExprOp
from rx.core import Expr, Function
from rx.ir import GlobalVar, KindError, Node, ScriptError, Span, for_script, reader
from rx.script._advice import list_parameters, parameters_of
from rx.script._builtins import call_builtin
from rx.script._frame import Frame, Opaque, Role
from rx.script._source import Names
from rx.script._values import is_buffer, is_dynamic
from rx.script._watch import held_by, is_from_library

if TYPE_CHECKING:
    from inspect import Signature

    from rx.script._parser import Parser

_MOST_SEARCHED = 10_000  # objects around a helper's arguments, for one that is known at run time


def call(parser: Parser, node: ast.Call, awaiting: list[str] | None) -> Any:
    """Evaluate a call. `awaiting` has the names that its value is about to be assigned to."""
    callee: Any = parser.visit(node.func)
    args = parser.items(node.args)
    keywords: dict[str, Any] = {}
    for keyword in node.keywords:
        if keyword.arg is None:
            keywords = dict(**keywords, **parser.visit(keyword.value))
        elif keyword.arg in keywords:
            raise KindError(f"the argument `{keyword.arg}` is given twice", "leave one out")
        elif type(keyword.value) is ast.Dict and _is_own(callee):  # As `T.Let` takes variables.
            keywords[keyword.arg] = dict(parser.entries(keyword.value))
        else:
            keywords[keyword.arg] = parser.visit(keyword.value)
    callee, args, keywords = _unwrapped(callee, args, keywords)
    try:
        if not _is_own(callee):
            return _call_foreign(parser, callee, args, keywords)
        if type(callee) is not Routine:
            parser.budget.convert([*args, *keywords.values()])
        if type(callee) is FunctionType:
            _check_flags(callee, args, keywords)
        elif type(callee) is Function:
            callee = _as_local_function(callee)
        elif type(callee) is GlobalVar:
            callee = parser.as_callee(callee)
        elif isinstance(callee, type):
            return _without_stray_argument(callee(*args, **keywords))
        parser.awaiting = [] if awaiting is None or type(callee) is Routine else awaiting[:]
        return callee(*args, **keywords)
    except TypeError as error:
        list_parameters(callee, keywords, error)
        raise
    finally:
        parser.awaiting = []


def _unwrapped(callee: Any, args: Any, keywords: dict[str, Any]) -> tuple[Any, Any, Any]:
    while isinstance(callee, partial):
        args, keywords = [*callee.args, *args], callee.keywords | keywords
        callee = callee.func
    return callee, args, keywords


def _is_own(callee: Any) -> bool:
    return str(getattr(callee, "__module__", "")).startswith("rx.")


def _call_foreign(parser: Parser, callee: Any, args: list[Any], keywords: dict[str, Any]) -> Any:
    if _passes_values_on(callee):
        args = [_through(parser, arg) if callable(arg) else arg for arg in args]
    if type(callee) is BuiltinFunctionType or (type(callee) is type and is_from_library(callee)):
        return call_builtin(parser, callee, args, keywords)
    if isinstance(getattr(type(callee), "__call__", None), FunctionType):  # noqa: B004
        callee = callee if isinstance(callee, type) else callee.__call__
    function, bound = (
        (callee.__func__, [callee.__self__]) if type(callee) is MethodType else (callee, [])
    )
    is_class = isinstance(callee, type)
    function = callee.__init__ if is_class else function
    if type(function) is FunctionType and not is_from_library(function):
        held = islice(held_by([*args, *keywords.values(), *bound, function]), _MOST_SEARCHED)
        if given := list(filter(_is_unknown, held)):
            from rx.script._helpers import as_routine, check_unread

            if not is_class and (routine := as_routine(function)):
                return routine(*bound, *args, **keywords)
            check_unread(function, given)
    parser.refusal = None
    value = for_script(callee, *args, **keywords)
    if parser.refusal is not None:
        raise parser.refusal
    return value


def _passes_values_on(callee: Any) -> bool:
    return any(callee is known for known in (map, filter, reduce, accumulate, starmap))


def _through(parser: Parser, function: Any) -> Any:
    """A function that one of Python's own will call, as the script itself would call it."""
    if isinstance(function, Node) or _is_own(_unwrapped(function, (), {})[0]):
        return function
    return lambda *args: _call_foreign(parser, *_unwrapped(function, list(args), {}))


def _is_unknown(value: Any) -> bool:
    """Whether a value is known only at run time, or may give some that are."""
    return is_dynamic(value) or isinstance(value, GeneratorType) or is_buffer(value)


@cache
def _flags(function: FunctionType) -> list[tuple[int, str]]:
    """The parameters that a function takes the truth of, with their positions."""
    return [
        (position if position < function.__code__.co_argcount else -1, name)
        for position, name in enumerate(parameters_of(function))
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
    from rx.core import copy_with_new_vars

    return copy_with_new_vars(function.without_attr("global_symbol"))


def _without_stray_argument(value: Any) -> Any:
    """The last parameter of a node's class is its span, where one argument too many would land."""
    if isinstance(value, Node) and value.span is not None and type(value.span) is not Span:
        raise KindError(f"`{type(value).__name__}` is given too many arguments")
    return value


class Routine(Opaque):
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

    def captured(self) -> list[dict[str, Any]]:
        """The names that it keeps between calls: its defaults, and those of functions around it."""
        return [self.defaults, *(frame.names for frame in self.home.chain())]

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

    def __get__(self, owner: object, cls: type | None = None) -> Any:
        """A macro in a class is a method, as a function would be."""
        return self if owner is None else partial(self, owner)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        parser = reader.get()
        if parser is None:
            if self._role is Role.MACRO or self._definer is None:
                raise ScriptError(f"`{self.__name__}` belongs inside a script")
            # It has outlived its script, as an index map does.
            with self._definer.plain().activated():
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
