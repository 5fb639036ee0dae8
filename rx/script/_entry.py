"""The ways into the parser: the decorators, and `from_source`."""

from __future__ import annotations

import ast
import sys
from collections.abc import Callable, Mapping
from functools import partial, reduce
from types import FrameType, FunctionType, TracebackType
from typing import TYPE_CHECKING, Any, overload

from rx.ir import Error, IRModule, KindError, UnsupportedError, witnesses
from rx.script._calls import Routine
from rx.script._frame import Frame, Role
from rx.script._limits import LimitError
from rx.script._log import Log, Reading
from rx.script._module import parse_definition
from rx.script._source import defaults_of, find_definition, visible_names

if TYPE_CHECKING:
    from rx.core import Function
    from rx.dpl import PatternMatchingRewriter

_IS_FUNCTION_BODY = 1  # The flag CO_OPTIMIZED, which the code of a class body lacks.


def defines(kind: str) -> Callable[[Any], Any]:
    """Mark a decorator, so that the parser knows it where it meets one without running it."""

    def mark(decorator: Any) -> Any:
        decorator._defines = kind
        return decorator

    return mark


def decorate(decorator: Any, target: Any, **options: Any) -> Any:
    """Parse what a decorator was applied to, in the frame that called the decorator."""
    __tracebackhide__ = True
    if target is None:
        return partial(decorator, **options)
    kind, frame = decorator._defines, sys._getframe(2)
    try:
        if kind == "ir_module":
            return parse_class(target, frame, **options)
        function = getattr(target, "__func__", target)
        if not isinstance(function, FunctionType):
            raise KindError(f"`@{decorator.__name__}` decorates a function, not `{target!r}`")
        if _is_in_module_class(frame):
            return target
        code = function.__code__
        source, node = find_definition(
            code.co_name, code, code.co_firstlineno, ast.FunctionDef, function.__globals__
        )
        home = Frame(source, visible_names(frame, [function]), None)
        if kind == "macro":
            return Routine(home, node, defaults_of(function), Role.MACRO, **options)
        return _parsed(home, node, kind, options)
    except Error as error:
        raise _ending_at_its_line(error) from error.__cause__


def parse_class(cls: type, frame: FrameType, **options: Any) -> IRModule:
    if not isinstance(cls, type):
        raise KindError(f"`@ir_module` decorates a class, not `{cls!r}`")
    members = [getattr(member, "__func__", member) for member in vars(cls).values()]
    functions = [member for member in members if isinstance(member, FunctionType)]
    code, line = frame.f_code, frame.f_lineno
    if functions and functions[0].__qualname__.startswith(cls.__qualname__):
        code, line = functions[0].__code__, functions[0].__code__.co_firstlineno
    source, node = find_definition(cls.__name__, code, line, ast.ClassDef, frame.f_globals)
    home = Frame(source, visible_names(frame, functions), None)
    return _parsed(home, node, "ir_module", options)  # type: ignore[no-any-return]


def _parsed(home: Frame, node: Any, kind: str, options: dict[str, Any]) -> Any:
    log = Log()
    try:
        result = parse_definition(home, log, node, kind, options)
    except LimitError as error:
        log.errors.append(error)
    if errors := log.in_order():
        raise errors[0].with_others(errors[1:])
    for witness in witnesses:
        witness.defined(result, node, home.source, home.outer)
    return result


def _is_in_module_class(frame: FrameType) -> bool:
    """Whether a frame is the body of a class whose decorator will parse its functions."""
    code = frame.f_code
    if code.co_flags & _IS_FUNCTION_BODY or "__qualname__" not in frame.f_locals:
        return False
    _, node = find_definition(
        code.co_name, code, code.co_firstlineno, ast.ClassDef, frame.f_globals
    )
    names = visible_names(frame, ())
    for decorator in node.decorator_list:
        first, *rest = ast.unparse(getattr(decorator, "func", decorator)).split(".")
        found = reduce(lambda owner, name: getattr(owner, name, None), rest, names.get(first))
        if getattr(found, "_defines", None) == "ir_module" or [first, *rest][-1] == "rewriter":
            return True
    return False


def _here() -> FrameType:
    return sys._getframe()


def _ending_at_its_line(error: Error) -> Error:
    """Replace the parser's frames in the traceback by one at the line of the script."""
    span = error.span
    if span is None:
        return error.with_traceback(None)
    code = _here.__code__.replace(
        co_filename=span.source_name.name, co_firstlineno=span.line, co_name="<script>"
    )
    frame = FunctionType(code, {"sys": sys})()
    return error.with_traceback(TracebackType(None, frame, -1, span.line))


@overload
def function(f: Callable[..., Any], /) -> Function: ...
@overload
def function(
    *, pure: bool = ..., private: bool = ..., check_well_formed: bool = ..., name: str | None = ...
) -> Callable[[Callable[..., Any]], Function]: ...
def function(
    f: Any = None,
    pure: bool = True,
    private: bool = False,
    check_well_formed: bool = True,
    *,
    name: str | None = None,
) -> Any:
    """Parse a graph-level function.

    pure: Whether it is free of effects.
    private: Whether it is left without a "global_symbol", and so is only for its module's use.
    name: Its name, if that cannot be the name of a Python function.
    """
    __tracebackhide__ = True
    return decorate(
        function, f, pure=pure, private=private, check_well_formed=check_well_formed, name=name
    )


defines("function")(function)


@defines("prim_func")
def prim_func(
    func: Any = None,
    private: bool = False,
    check_well_formed: bool = True,
    s_tir: bool = False,
    persistent: bool = False,
    *,
    name: str | None = None,
) -> Any:
    """Parse a kernel. It may always contain blocks, whatever `s_tir` says."""
    __tracebackhide__ = True
    if persistent:
        raise UnsupportedError("rx has no persistent kernels", "leave out `persistent`")
    return decorate(
        prim_func,
        func,
        private=private,
        check_well_formed=check_well_formed,
        name=name,
        s_tir=s_tir,
    )


@defines("macro")
def macro(func: Any = None, *, hygienic: bool = True) -> Any:
    """Define statements that are expanded where they are called.

    A hygienic macro sees the names around its definition; another sees those around its call.
    """
    return decorate(macro, func, hygienic=hygienic)


@defines("ir_module")
def ir_module(mod: Any = None, check_well_formed: bool = True, s_tir: bool = False) -> Any:
    """Parse a class of functions and kernels into an `IRModule`, whatever `s_tir` says."""
    __tracebackhide__ = True
    return decorate(ir_module, mod, check_well_formed=check_well_formed)


def rewriter(rewriter_mod: IRModule | type) -> PatternMatchingRewriter:
    """Make a rewrite rule from a class or module with the functions `pattern` and `replacement`.

    Any other function must be private, and is added to the modules in which the rule uses it.
    """
    from rx.dpl import PatternMatchingRewriter

    if not isinstance(rewriter_mod, IRModule):
        rewriter_mod = parse_class(rewriter_mod, sys._getframe(1))
    return PatternMatchingRewriter.from_module(rewriter_mod)


def read_source(
    text: str,
    extra_vars: Mapping[str, Any] | None = None,
    check_well_formed: bool = True,
    *,
    filename: str = "<script>",
) -> Reading:
    """Read a text for a tool: a mistake in it is not raised, but listed with all the others."""
    from rx.script._file import read_text  # The decorators start sooner without it.

    return read_text(text, filename, extra_vars or {}, check_well_formed, values=[])


def from_source(
    program: str,
    extra_vars: Mapping[str, Any] | None = None,
    check_well_formed: bool = True,
    s_tir: bool = False,
    *,
    filename: str = "<script>",
    name: str | None = None,
) -> Any:
    """Parse a script's text, without executing it. It sees `R`, `T`, `I` and `extra_vars`.

    The result is its one function, kernel or module, and several functions make a module. Where
    it has more than that, `name` picks one. Kernels may contain blocks, whatever `s_tir` says.
    """
    from rx.script._file import read_text

    __tracebackhide__ = True
    try:
        return read_text(program, filename, extra_vars or {}, check_well_formed).program(name)
    except Error as error:
        raise _ending_at_its_line(error) from error.__cause__
