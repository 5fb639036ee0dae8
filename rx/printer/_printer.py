"""The state of one printing, and the loop that runs the spellers.

A speller gives the text of one kind of value. It returns the text, or is a generator that yields
each part and is sent that part's text, so that no depth of nesting overflows Python's stack.
Statements have no text: their spellers write lines.
"""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from types import GeneratorType
from typing import Any, TypeAlias, TypeVar

from rx.ir import DataType, GlobalVar, VDevice
from rx.printer._dialect import DIALECTS
from rx.printer._literal import call_text, dtype_text, float_text, list_text, quote, tuple_text
from rx.printer._names import Names
from rx.printer._options import Options

T = TypeVar("T")
Speller = TypeVar("Speller", bound=Callable[..., Any])
Spelling: TypeAlias = Generator[Any, Any, T]

# A marked piece of text is MARK_START, its number, MARK_TEXT, the piece, and MARK_END. `quote`
# escapes these characters, so they occur nowhere else.
MARK_START, MARK_TEXT, MARK_END = "\0", "\1", "\2"

_spellers: dict[type | str, Callable[[Printer, Any], Any]] = {}


def spells(*kinds: type | str) -> Callable[[Speller], Speller]:
    """Register the speller of some classes and of their subclasses.

    A class that is slow to import can be given by its name.
    """

    def register(speller: Speller) -> Speller:
        _spellers.update(dict.fromkeys(kinds, speller))
        return speller

    return register


@cache
def _speller_of(kind: type) -> Callable[[Printer, Any], Any]:
    keys = (key for base in kind.__mro__ for key in (base, base.__name__))
    return next(_spellers[key] for key in keys if key in _spellers)


class Suite:
    """An indented run of statements, at whose start variables can still be declared."""

    def __init__(self, line: int, indent: str) -> None:
        self.line = line
        self.indent = indent


class Printer:
    def __init__(self, options: Options, marks: Mapping[object, int]) -> None:
        self.options = options
        self.dialect = DIALECTS[options.dialect]
        # The number of each mark, by the `id` of a node, or by that and the name of a field.
        self.marks = marks
        prefixes = options.ir_prefix, options.tir_prefix, options.relax_prefix
        self.reserved = (*prefixes, options.module_alias, *["tvm"] * self.dialect.is_tvm)
        self.names = Names(*self.reserved)
        self.lines = [""]  # Each ends in a newline. A suite's first holds its declarations.
        self.indent = ""
        self.suite = self.top = Suite(0, "")
        self.function: Suite | None = None  # The body of the outermost graph-level function.
        self.has_module_alias = False
        self.at_graph_level = False
        self.new_symbols: set[object] | None = None  # In a signature, those that it defines.
        self.symbols: set[object] = set()  # Declared atop the function, so outliving scopes.
        self.function_names: dict[str, str] = {}  # What follows `cls` to reach each function.
        self.outside: dict[GlobalVar, None] = {}  # The functions used that no module here holds.
        self.vdevices: dict[VDevice, str] = {}
        self.loops: dict[object, Any] = {}  # The enclosing loops, by their variables.
        self.unnamed: dict[object, tuple[int, str]] = {}  # The line and indent of bare calls.
        self.nested: dict[int, str] = {}  # By `id`, the texts of the parts of a large nest.
        self.call_frames: dict[object, tuple[tuple[str, str] | None, object]] = {}
        # Texts by `id`, valid until a name goes out of scope. Holding the node keeps its id.
        self.memo: dict[int, tuple[str, object]] = {}

    def text(self, value: Any) -> str:
        """Spell a value, or run a spelling to its end."""
        stack: list[Spelling[Any]] = []
        marks = self.marks
        while True:
            kind: Any = type(value)
            result = value if kind is GeneratorType else _speller_of(kind)(self, value)
            if type(result) is GeneratorType:
                stack.append(self._marking(result, value) if marks else result)
                result = None
            elif marks:
                result = self.marked(result, id(value))
            while stack:
                try:
                    value = stack[-1].send(result)
                    break
                except StopIteration as finished:
                    stack.pop()
                    result = finished.value
            else:
                return result or ""

    def inline(self, value: Any) -> Spelling[Any]:
        """What `yield value` does, for use with `yield from`, which is faster.

        It nests Python's frames, so it is only for a generator speller that a `yield` leads to.
        """
        spelling: Spelling[Any] = _speller_of(value.__class__)(self, value)
        return self._marking(spelling, value) if self.marks else spelling

    def marked(self, text: str, key: object) -> str:
        """The text, with a mark around it if one is wanted for the key."""
        if key not in self.marks:
            return text
        return f"{MARK_START}{self.marks[key]}{MARK_TEXT}{text}{MARK_END}"

    def field(self, text: str, node: object, name: str) -> str:
        """The text of a field that holds no node, marked if that is wanted."""
        return self.marked(text, (id(node), name)) if self.marks else text

    def _marking(self, spelling: Spelling[Any], value: object) -> Spelling[Any]:
        start = len(self.lines)
        text = yield from spelling
        if text is not None:
            return self.marked(text, id(value))
        self.mark_lines(start, value)
        return None

    def mark_lines(self, start: int, node: object) -> None:
        """Mark what was written from a line on, if a mark is wanted for the node."""
        if id(node) in self.marks:
            written = [i for i in range(start, len(self.lines)) if self.lines[i].strip()]
            if written:
                opening = self.marked("", id(node))[:-1]
                self.lines[written[0]] = opening + self.lines[written[0]]
                self.lines[written[-1]] = f"{self.lines[written[-1]][:-1]}{MARK_END}\n"

    def write(self, line: str) -> None:
        self.lines.append(f"{self.indent}{line}\n")

    def declare(self, suite: Suite, line: str) -> None:
        self.lines[suite.line] += f"{suite.indent}{line}\n"

    def define(self, variable: Any, hint: str) -> str:
        """Bring a variable into scope, and give its text."""
        if self.options.show_object_address:
            hint = f"{hint}_{id(variable._identity()):#x}"
        name = self.names.define(variable._identity(), hint)
        return self.marked(name, id(variable)) if self.marks else name

    @contextmanager
    def scope(self, keep_names: bool = False) -> Iterator[None]:
        """The variables defined inside end with it. With `keep_names`, their names stay taken."""
        count = len(self.names.of)
        yield
        self.names.forget_after(count, keep_names, self.symbols)
        self.memo.clear()

    @contextmanager
    def indented(self) -> Iterator[Suite]:
        outer = self.suite, self.indent
        self.indent += " " * self.options.indent_spaces
        self.suite = Suite(len(self.lines), self.indent)
        self.lines.append("")
        yield self.suite
        self.suite, self.indent = outer


def each(values: Iterable[Any]) -> Spelling[list[str]]:
    texts = []
    for value in values:
        texts.append((yield value))
    return texts


def keywords(entries: Mapping[str, Any]) -> Spelling[list[str]]:
    texts = yield from each(entries.values())
    return [f"{key}={text}" for key, text in zip(entries, texts, strict=True)]


def call(callee: str, *arguments: Any, **named: Any) -> Spelling[str]:
    return call_text(callee, (yield from each(arguments)) + (yield from keywords(named)))


@spells(object)
def _plain(p: Printer, value: object) -> str:
    return repr(value)


@spells(str)
def _string(p: Printer, value: str) -> str:
    return quote(value) if type(value) is not DataType else dtype_text(value)


@spells(float)
def _float(p: Printer, value: float) -> str:
    return float_text(value, p.options.concise)


@spells(list)
def _list(p: Printer, values: list[Any]) -> Spelling[str]:
    return list_text((yield from each(values)))


@spells(tuple)
def _tuple(p: Printer, values: tuple[Any, ...]) -> Spelling[str]:
    return tuple_text((yield from each(values)))
