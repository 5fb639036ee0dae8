"""Writing LLVM text. Values are numbered, so no name from a program reaches it."""

from __future__ import annotations

import struct
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from itertools import count


def float_literal(value: float, kind: str = "float") -> str:
    """LLVM spells a `float` as the bits of the `double` that equals it."""
    if kind == "float":
        (value,) = struct.unpack("f", struct.pack("f", value))
    return "0x" + struct.pack(">d", value).hex()


class Writer:
    """A module under construction, one function at a time."""

    def __init__(self) -> None:
        self._serials = count()
        self._functions: list[str] = []
        self._declarations: dict[str, None] = {}
        self._slots: list[str] = []
        self._lines: list[str] = []
        self.block = ""  # The label of the block being written.

    def text(self) -> str:
        return "\n".join([*self._functions, *self._declarations, ""])

    @contextmanager
    def function(self, header: str) -> Iterator[None]:
        """The body of a function that returns 0 if it gets to its end."""
        self._slots, self._lines = [], []
        first = self.label()
        self.begin(first)
        yield
        body = [*self._slots, f"  br label %{first}", *self._lines, "  ret i64 0"]
        self._functions.append("\n".join([f"define {header} {{", *body, "}"]))

    def do(self, instruction: str) -> None:
        self._lines.append(f"  {instruction}")

    def value(self, instruction: str) -> str:
        name = f"%v{next(self._serials)}"
        self._lines.append(f"  {name} = {instruction}")
        return name

    def call(self, result: str, name: str, *args: str, flags: str = "") -> str:
        """Call a function without effects. Each argument starts with its type."""
        types = ", ".join(arg.rpartition(" ")[0] for arg in args)
        self._declarations[f"declare {result} @{name}({types}) nounwind memory(none)"] = None
        return self.value(f"call {flags} {result} @{name}({', '.join(args)})")

    def select(self, condition: str, kind: str, then: str, otherwise: str) -> str:
        return self.value(f"select i1 {condition}, {kind} {then}, {kind} {otherwise}")

    def element(self, kind: str, pointer: str, index: object) -> str:
        return self.value(f"getelementptr {kind}, ptr {pointer}, i64 {index}")

    def load(self, kind: str, pointer: str, index: object) -> str:
        return self.value(f"load {kind}, ptr {self.element(kind, pointer, index)}")

    def unpack_frame(self, kinds: Sequence[str]) -> list[str]:
        """The arguments of a routine, which lie 8 bytes apart."""
        return [
            self.value(f"load {kind}, ptr {self.element('i64', '%frame', position)}, align 1")
            for position, kind in enumerate(kinds)
        ]

    def slot(self, kind: str) -> str:
        """Zeroed room on the stack, which LLVM turns into registers where it can."""
        name = f"%v{next(self._serials)}"
        self._slots += [f"  {name} = alloca {kind}", f"  store {kind} zeroinitializer, ptr {name}"]
        return name

    def array_slot(self, size: int) -> str:
        """So many bytes on the stack. LLVM would take seconds over a large `slot`."""
        name = f"%v{next(self._serials)}"
        self._slots.append(f"  {name} = alloca [{size} x i8], align 64")
        return name

    def clear(self, pointer: str, size: str) -> None:
        memset = "void @llvm.memset.p0.i64"
        self._declarations[f"declare {memset}(ptr, i8, i64, i1)"] = None
        self.do(f"call {memset}(ptr {pointer}, i8 0, i64 {size}, i1 false)")

    def label(self) -> str:
        return f"b{next(self._serials)}"

    def begin(self, label: str) -> None:
        self._lines.append(f"{label}:")
        self.block = label

    def leave(self, status: int) -> None:
        self.do(f"ret i64 {status}")
        self.begin(self.label())

    @contextmanager
    def when(self, condition: str) -> Iterator[None]:
        then, after = self.label(), self.label()
        self.do(f"br i1 {condition}, label %{then}, label %{after}")
        self.begin(then)
        yield
        self.do(f"br label %{after}")
        self.begin(after)

    def unless(self, condition: str) -> AbstractContextManager[None]:
        return self.when(self.value(f"xor i1 {condition}, true"))

    @contextmanager
    def loop(self, start: object, stop: object, step: int = 1, hint: str = "") -> Iterator[str]:
        """A counted loop, with hints such as "unroll.disable interleave.count=2"."""
        before, head, body, latch, after = self.block, *(self.label() for _ in range(4))
        self.do(f"br label %{head}")
        self.begin(head)
        counter = self.value(f"phi i64 [{start}, %{before}], [%{latch}.next, %{latch}]")
        going = self.value(f"icmp slt i64 {counter}, {stop}")
        self.do(f"br i1 {going}, label %{body}, label %{after}")
        self.begin(body)
        yield counter
        self.do(f"br label %{latch}")
        self.begin(latch)
        self.do(f"%{latch}.next = add nsw i64 {counter}, {step}")
        self.do(f"br label %{head}{self._loop_metadata(hint)}")
        self.begin(after)

    def _loop_metadata(self, hint: str) -> str:
        if not hint:
            return ""
        name = f"!{next(self._serials)}"
        parts = [name]
        for key, _, value in (entry.partition("=") for entry in hint.split()):
            parts.append(f'!{{!"llvm.loop.{key}"{value and f", i32 {value}"}}}')
        self._declarations[f"{name} = distinct !{{{', '.join(parts)}}}"] = None
        return f", !llvm.loop {name}"
