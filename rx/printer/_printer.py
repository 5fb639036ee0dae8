"""The state of one printing, and the loop that runs the spellers.

A speller gives the text of one kind of value. A statement has no text: its speller writes lines.
The speller of what may nest without limit is a generator, which yields each such part and is sent
its text, so that Python's stack never overflows. Scalar expressions are too many for that. They
are spelled by recursion, and from the leaves up only if that turns out to go too deep.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Generator, Iterable, Mapping
from types import GeneratorType
from typing import Any, TypeAlias, TypeVar

from rx.arith import scalar_operands
from rx.arith.nodes import PrimExpr
from rx.ir import DataType, GlobalVar, VDevice, post_order
from rx.printer._literal import call_text, dtype_text, float_text, list_text, quote, tuple_text
from rx.printer._names import Names
from rx.printer._options import DIALECTS, Options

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


class _ByClass(dict[type, Callable[["Printer", Any], Any]]):
    def __missing__(self, kind: type) -> Callable[[Printer, Any], Any]:
        keys = (key for base in kind.__mro__ for key in (base, base.__name__))
        return self.setdefault(kind, next(_spellers[key] for key in keys if key in _spellers))


_SPELLER_OF = _ByClass()


class Suite:
    """An indented run of statements, at whose start variables can still be declared."""

    def __init__(self, p: Printer, indent: str) -> None:
        self._p, self.line, self.indent = p, len(p.lines), indent
        p.lines.append("")

    def __enter__(self) -> Suite:
        p = self._p
        self._outer, p.suite, p.indent = (p.suite, p.indent), self, self.indent
        return self

    def __exit__(self, *exception: object) -> None:
        self._p.suite, self._p.indent = self._outer


class Scope:
    """The variables defined inside end with it. With `keep_names`, their names stay taken."""

    def __init__(self, p: Printer, keep_names: bool = False) -> None:
        self._p, self._keep_names = p, keep_names

    def __enter__(self) -> None:
        self._count = len(self._p.names.of)

    def __exit__(self, *exception: object) -> None:
        self._p.names.forget_after(self._count, self._keep_names, self._p.symbols)
        self._p.memo.clear()


class Printer:
    def __init__(self, options: Options, marks: Mapping[object, int], is_deep: bool) -> None:
        self.options = options
        self.dialect = DIALECTS[options.dialect]
        # The number of each mark, by the `id` of a node, or by that and the name of a field.
        self.marks = marks
        prefixes = options.ir_prefix, options.tir_prefix, options.relax_prefix
        self.reserved = (*prefixes, options.module_alias, *["tvm"] * self.dialect.is_tvm)
        self.names = Names(*self.reserved)
        # The names that are a use's whole text. A use that may have a mark takes the long way.
        self.bare_names: Mapping[object, str] = {} if marks else self.names.of
        self.lines: list[str] = []  # Each ends in a newline. A suite's first holds declarations.
        self.indent = ""
        self.suite = self.top = Suite(self, "")
        self.function: Suite | None = None  # The body of the outermost graph-level function.
        self.has_module_alias = False
        self.at_graph_level = False
        self.is_fragment = False  # Whether a statement is printed without its kernel.
        self.bare_integers = DataType(options.int_dtype)  # Those that kernels write as numbers.
        self.new_symbols: set[object] | None = None  # In a signature, those that it defines.
        self.symbols: set[object] = set()  # Declared atop the function, so outliving scopes.
        self.function_names: dict[str, str] = {}  # What follows `cls` to reach each function.
        self.outside: dict[GlobalVar, None] = {}  # The functions used that no module here holds.
        # By identity, the handles that a signature leaves unnamed, and whether each was used.
        self.handles: dict[object, bool] = {}
        self.vdevices: dict[VDevice, str] = {}
        self.loops: dict[object, Any] = {}  # The enclosing loops, by their variables.
        self.unnamed: dict[object, tuple[int, str]] = {}  # The line and indent of bare calls.
        self.nested: dict[int, str] = {}  # By `id`, the texts of the parts of a large nest.
        self.call_frames: dict[object, tuple[tuple[str, str] | None, object]] = {}
        # Texts by `id`, valid until a name goes out of scope. Holding the node keeps its id.
        self.memo: dict[int, tuple[str, object]] = {}
        self.shared_texts: dict[int, tuple[str, object]] = {}  # The same, for good.
        # In a deep expression, the texts of the parts that wait for their whole, by `id`.
        self._operands: dict[int, str] | None = {} if is_deep else None
        self._speller_of: Mapping[type, Callable[[Printer, Any], Any]]
        self._speller_of = defaultdict(lambda: Printer._spell) if marks or is_deep else _SPELLER_OF

    def text(self, value: Any) -> str:
        """Spell a value, or run a spelling to its end."""
        result = self._speller_of[type(value)](self, value)
        return self._run(result) if type(result) is GeneratorType else result

    def call(self, callee: str, *arguments: Any, **named: Any) -> str:
        keywords = (f"{key}={self.text(value)}" for key, value in named.items())
        return call_text(callee, [*map(self.text, arguments), *keywords])

    def _run(self, spelling: Spelling[Any]) -> str:
        stack, result = [spelling], None
        while stack:
            try:
                part = stack[-1].send(result)
            except StopIteration as finished:
                stack.pop()
                result = finished.value
                continue
            result = self._speller_of[type(part)](self, part)
            if type(result) is GeneratorType:
                stack.append(result)
                result = None
        return result or ""

    def _spell(self, value: Any) -> Any:
        """What a value's speller does, with a mark if one is wanted and at any depth."""
        waiting = self._operands
        if waiting is None or not isinstance(value, PrimExpr):
            return self._spell_marked(value)
        if id(value) in waiting:
            return waiting.pop(id(value))
        texts = self._operands = {}
        for part in post_order(value, scalar_operands):
            texts[id(part)] = self._spell_marked(part)
        self._operands = waiting
        return texts[id(value)]

    def _spell_marked(self, value: Any) -> Any:
        start = len(self.lines)
        result = _SPELLER_OF[type(value)](self, value)
        if type(result) is GeneratorType:
            return self._marking(result, value)
        return self.mark_lines(start, value) if result is None else self.marked(result, id(value))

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
        return self.mark_lines(start, value) if text is None else self.marked(text, id(value))

    def mark_lines(self, start: int, node: object) -> Any:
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
            hint = f"{hint}_{id(variable._key):#x}"
        name = self.names.define(variable._key, hint)
        return self.marked(name, id(variable)) if self.marks else name

    def indented(self) -> Suite:
        return Suite(self, self.indent + " " * self.options.indent_spaces)


def each(values: Iterable[Any]) -> Spelling[list[str]]:
    texts = []
    for value in values:
        texts.append((yield value))
    return texts


def call(callee: str, *arguments: Any) -> Spelling[str]:
    """`Printer.call`, for a place where nothing is to be spelled yet, or for deep arguments."""
    return call_text(callee, (yield from each(arguments)))


@spells(GeneratorType)
def _spelling(p: Printer, spelling: Spelling[T]) -> Spelling[T]:
    return spelling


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
