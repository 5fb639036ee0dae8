"""Writing LLVM text. Values are numbered, so no name from a program reaches it,
but for those of native functions.

An operation is given the type of one element. While `lanes` is more than 1 it works on vectors.
"""

from __future__ import annotations

import struct
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from itertools import count

_SUFFIXES = {"half": "f16", "float": "f32", "double": "f64", "ptr": "p0"}
_MOST_COPIES = 12


def float_literal(value: float, kind: str = "float") -> str:
    """LLVM spells a `float` as the bits of the `double` that equals it."""
    if kind == "float":
        (value,) = struct.unpack("f", struct.pack("f", value))
    return "0x" + struct.pack(">d", value).hex()


def vector_literal(kind: str, values: Iterable[object]) -> str:
    return f"<{', '.join(f'{kind} {value}' for value in values)}>"


class Writer:
    """A module under construction."""

    def __init__(self) -> None:
        self._serials = count()
        self._functions: list[str] = []
        self._declarations: dict[str, None] = {}
        self._uses: Counter[str] = Counter()
        self._slots: list[str] = []
        self._lines: list[str] = []
        self.block = ""  # The label of the block being written.
        self.lanes = 1

    def text(self) -> str:
        return "\n".join([*self._functions, *self._declarations, ""])

    @contextmanager
    def function(self, header: str) -> Iterator[None]:
        """The body of a function, which may be written in the middle of another."""
        outer = self._slots, self._lines, self.block
        self._slots, self._lines = [], []
        self.begin(first := self.label())
        yield
        body = [*self._slots, f"  br label %{first}", *self._lines]
        self._functions.append("\n".join([f"define {header} {{", *body, "}"]))
        self._slots, self._lines, self.block = outer

    @contextmanager
    def across(self, lanes: int) -> Iterator[None]:
        outer, self.lanes = self.lanes, lanes
        yield
        self.lanes = outer

    # Values

    def do(self, instruction: str) -> None:
        self._lines.append(f"  {instruction}")

    def value(self, instruction: str) -> str:
        name = f"%v{next(self._serials)}"
        self._lines.append(f"  {name} = {instruction}")
        return name

    def type(self, kind: str) -> str:
        return kind if self.lanes == 1 else f"<{self.lanes} x {kind}>"

    def operand(self, kind: str, value: object) -> str:
        """A value, or a number for every lane."""
        text = str(value)
        return text if self.lanes == 1 or text[0] in "%<sz" else f"splat ({kind} {text})"

    def typed(self, kind: str, value: object) -> str:
        return f"{self.type(kind)} {self.operand(kind, value)}"

    def op(self, instruction: str, kind: str, a: object, b: object) -> str:
        return self.value(f"{instruction} {self.typed(kind, a)}, {self.operand(kind, b)}")

    def convert(self, instruction: str, old: str, value: str, new: str) -> str:
        return self.value(f"{instruction} {self.typed(old, value)} to {self.type(new)}")

    def select(self, condition: str, kind: str, then: object, otherwise: object) -> str:
        arms = ", ".join(self.typed(kind, arm) for arm in (then, otherwise))
        return self.value(f"select {self.typed('i1', condition)}, {arms}")

    def call(self, result: str, name: str, *args: tuple[str, str], traits: str = "") -> str:
        """Call a function by its whole name, with arguments of whole types."""
        types = ", ".join(kind for kind, _ in args)
        self.declare(f"declare {result} @{name}({types}) {traits}")
        call = f"call {result} @{name}({', '.join(map(' '.join, args))})"
        return self.value(call) if result != "void" else self.do(call) or ""  # type: ignore[func-returns-value]

    def subroutine(self, name: str, kind: str, write: Callable[[str], str], value: str) -> str:
        """A long function of a value: in place at first, and then a call, which compiles faster."""
        symbol, whole = f"@{name}.{self.suffix(kind)}", self.type(kind)
        self._uses[symbol] += 1
        if self._uses[symbol] < _MOST_COPIES:
            return write(value)
        if self._uses[symbol] == _MOST_COPIES:
            with self.function(f"internal {whole} {symbol}({whole} %x) noinline"):
                self.do(f"ret {whole} {write('%x')}")
        return self.value(f"call {whole} {symbol}({self.typed(kind, value)})")

    def declare(self, line: str) -> None:
        self._declarations[line] = None

    def string(self, text: str) -> str:
        """A pointer to text, which ends as C's does."""
        name, data = f"@text{next(self._serials)}", text.encode() + b"\0"
        escaped = "".join(f"\\{byte:02x}" for byte in data)
        self.declare(f'{name} = private constant [{len(data)} x i8] c"{escaped}"')
        return self.element("i8", name, 0)

    def suffix(self, kind: str) -> str:
        return f"{f'v{self.lanes}' if self.lanes > 1 else ''}{_SUFFIXES.get(kind, kind)}"

    def builtin(self, name: str, kind: str, *args: object, flags: Sequence[str] = ()) -> str:
        """An intrinsic of LLVM's, whose operands and result are of one type."""
        operands = [(self.type(kind), self.operand(kind, arg)) for arg in args]
        operands += (("i1", flag) for flag in flags)
        return self.call(self.type(kind), f"llvm.{name}.{self.suffix(kind)}", *operands)

    def from_library(self, name: str, kind: str, *args: str) -> str:
        """A function of C's that has no effects, for each lane in turn."""

        def one(lane: int) -> str:
            operands = [(kind, self.lane(kind, arg, lane)) for arg in args]
            return self.call(kind, name, *operands, traits="nounwind memory(none)")

        return self.by_lane(kind, one)

    # Lanes

    def lane(self, kind: str, vector: str, position: object) -> str:
        if self.lanes == 1:
            return vector
        return self.value(f"extractelement {self.typed(kind, vector)}, i64 {position}")

    def with_lane(self, kind: str, vector: str, position: int, value: str) -> str:
        whole = self.typed(kind, vector)
        return self.value(f"insertelement {whole}, {kind} {value}, i64 {position}")

    def by_lane(self, kind: str, value_at: Callable[[int], str]) -> str:
        if self.lanes == 1:
            return value_at(0)
        vector = "zeroinitializer"
        for position in range(self.lanes):
            vector = self.with_lane(kind, vector, position, value_at(position))
        return vector

    def shuffle(self, kind: str, picks: Sequence[int], a: str, b: str = "zeroinitializer") -> str:
        """A vector of some lanes of two others."""
        whole, order = f"<{self.lanes} x {kind}>", vector_literal("i32", picks)
        a, b = (self.operand(kind, vector) for vector in (a, b))
        return self.value(f"shufflevector {whole} {a}, {whole} {b}, <{len(picks)} x i32> {order}")

    def splat(self, kind: str, scalar: str) -> str:
        if self.lanes == 1 or scalar[0] != "%":
            return self.operand(kind, scalar)
        first = self.with_lane(kind, "zeroinitializer", 0, scalar)
        return self.shuffle(kind, [0] * self.lanes, first)

    def any(self, condition: str) -> str:
        if self.lanes == 1:
            return condition
        operand = self.type("i1"), self.operand("i1", condition)
        return self.call("i1", f"llvm.vector.reduce.or.{self.suffix('i1')}", operand)

    # Memory

    def element(self, kind: str, pointer: str, index: object) -> str:
        return self.value(f"getelementptr {kind}, ptr {pointer}, i64 {index}")

    def load_word(self, kind: str, pointer: str, position: object = 0) -> str:
        """From an array of words of 8 bytes, such as a frame of arguments."""
        return self.value(f"load {kind}, ptr {self.element('i64', pointer, position)}, align 1")

    def store_word(self, kind: str, value: object, pointer: str, position: object = 0) -> None:
        self.do(f"store {kind} {value}, ptr {self.element('i64', pointer, position)}, align 8")

    def slot(self, size: int, is_zeroed: bool = False) -> str:
        """So many bytes on the stack, which LLVM turns into registers where it can."""
        name, kind = f"%v{next(self._serials)}", f"[{size} x i8]"
        self._slots.append(f"  {name} = alloca {kind}, align 64")
        self._slots += [f"  store i{size * 8} 0, ptr {name}"] * is_zeroed
        return name

    # Control, whose conditions are never vectors

    def label(self) -> str:
        return f"b{next(self._serials)}"

    def begin(self, label: str) -> None:
        self._lines.append(f"{label}:")
        self.block = label

    def jump(self, label: str) -> None:
        """Go elsewhere. What is written next is never reached."""
        self.do(f"br label %{label}")
        self.begin(self.label())

    def enter(self, label: str) -> str:
        """Go on in a new block, which others may jump to."""
        self.do(f"br label %{label}")
        self.begin(label)
        return label

    @contextmanager
    def when(self, condition: str) -> Iterator[None]:
        then, after = self.label(), self.label()
        self.do(f"br i1 {condition}, label %{then}, label %{after}")
        self.begin(then)
        yield
        self.enter(after)

    def unless(self, condition: str) -> AbstractContextManager[None]:
        return self.when(self.value(f"xor i1 {condition}, true"))

    @contextmanager
    def loop(self, start: object, stop: object, *hints: str) -> Iterator[str]:
        """A counted loop, with hints such as "unroll.disable" and "vectorize.width=1"."""
        before, head, body, latch, after = self.block, *(self.label() for _ in range(4))
        self.enter(head)
        counter = self.value(f"phi i64 [{start}, %{before}], [%{latch}.next, %{latch}]")
        going = self.value(f"icmp slt i64 {counter}, {stop}")
        self.do(f"br i1 {going}, label %{body}, label %{after}")
        self.begin(body)
        yield counter
        self.enter(latch)
        self.do(f"%{latch}.next = add nsw i64 {counter}, 1")
        self.do(f"br label %{head}{self._loop_metadata(hints)}")
        self.begin(after)

    def _loop_metadata(self, hints: Sequence[str]) -> str:
        parts = [name := f"!{next(self._serials)}"]
        for key, _, value in (hint.partition("=") for hint in hints):
            parts.append(f'!{{!"llvm.loop.{key}"{value and f", i32 {value}"}}}')
        self.declare(f"{name} = distinct !{{{', '.join(parts)}}}")
        return f", !llvm.loop {name}"
