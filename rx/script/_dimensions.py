"""Dimensions that are written as strings, such as "n * 2"."""

from __future__ import annotations

import ast
from functools import lru_cache
from typing import Any

from rx._late import late
from rx.ir import Error, ScriptError
from rx.script._frame import FollowOnError, Frame
from rx.script._log import Log
from rx.script._parser import Parser, current_parser
from rx.script._source import Source


def size_reader() -> Parser:
    """The parser that knows the named sizes; outside a script, a new one."""
    return current_parser() or Parser(Frame(_source("0"), {}, set()), Log())


def dimension(parser: Parser, text: str) -> Any:
    """The value of a string in which every name is one of a parser's symbolic variables."""
    if text.isidentifier():
        return parser.symbol(text)
    source = _source(text)
    calls = (node for node in ast.walk(source.statements[0]) if isinstance(node, ast.Call))
    called = {getattr(call.func, "id", "") for call in calls}  # Otherwise they name sizes.
    names = _Symbols(
        parser,
        {"T": late.language.tir} | {f.__name__: f for f in (min, max) if f.__name__ in called},
    )
    try:
        return Parser(Frame(source, names, set()), Log()).visit(source.statements[0].value)  # type: ignore[attr-defined]
    except FollowOnError:
        raise
    except Error as error:
        raise ScriptError(f"in the dimension {text!r}: {error.message}", error.remedy) from None


class _Symbols(dict[str, Any]):
    def __init__(self, owner: Parser, names: dict[str, Any]) -> None:
        super().__init__(names)
        self._owner = owner

    def __missing__(self, name: str) -> Any:
        return self._owner.symbol(name)


@lru_cache(maxsize=256)
def _source(text: str) -> Source:
    try:
        source = Source(text.strip(), "<dimension>")
        if [type(statement) for statement in source.statements] == [ast.Expr]:
            return source
    except ScriptError:
        pass
    raise ScriptError(f"the dimension {text!r} is no expression", 'write one such as "n * 2 + 1"')
