"""Bounds on what a script may ask the parser to compute, set well above what models need."""

from __future__ import annotations

import ast
from collections.abc import Generator, Iterable, Iterator, Sequence, Sized
from itertools import count, islice
from operator import length_hint
from typing import Any
from weakref import WeakValueDictionary

from rx.arith.nodes import PrimExpr, Var
from rx.core import Expr, FuncStructInfo, StructInfo, TupleStructInfo
from rx.ir import ScriptError, children, post_order

LONGEST_SOURCE = 256 * 2**20  # characters
MOST_LINES = 2_000_000
MOST_ITERATIONS = 200_000  # of unrolled loops, multiplied over a nest
MOST_CALLS = 5_000  # that one call of a macro or helper leads to, outside loops
MOST_STEPS = 1_000_000  # iterations and calls, in all
MOST_ITEMS = 1_000_000  # in one value, counting what is shared each time that it appears
MOST_ITEMS_IN_ALL = 20_000_000
MOST_OPERATIONS = 100_000  # in one scalar expression, likewise
DEEPEST_VALUE = 100
WIDEST_INTEGER = 1024  # bits

_SEQUENCES = (str, bytes, list, tuple)
_BULKY = frozenset((*_SEQUENCES, dict, range))
_FEW_ITEMS = 1_000  # Converting these costs no more than a few statements, which steps count.
_CONVERTED_ON_TRUST = 1_000_000  # A loop may convert in only a few of its iterations.
_BYTES_IN_AN_ITEM = 100  # Text and arrays are copied in bulk.
_UNROLL_LESS = "write a recursive function or a kernel"


class LimitError(ScriptError):
    """A script asks for too much. Nothing after that is read."""


class Budget:
    """What one text or decorated definition has used so far."""

    def __init__(self, most_steps: int = MOST_STEPS) -> None:
        self._most_steps = most_steps
        self._iterations = 1  # Of the enclosing loops.
        self._depth = self._calls = self._steps = self._items = self._converted = 0
        self._arrays: WeakValueDictionary[int, Any] = WeakValueDictionary()  # Those converted.
        self._operations: dict[int, tuple[int, PrimExpr]] = {}  # Holding a node keeps its id.

    def step(self) -> None:
        self._steps += 1
        if self._steps > self._most_steps:
            raise LimitError(f"this unrolls to more than {self._most_steps:,} steps", _UNROLL_LESS)

    def unrolled(self, iterable: Any) -> Generator[Any, None, None]:
        """The items of a loop. One that is too long is refused before its first, if possible."""
        outer, calls = self._iterations, self._calls
        length = _least_length(iterable)
        try:
            for position, item in enumerate(iterable, 1):
                self._iterations, self._calls = outer * max(length, position), calls
                if self._iterations > MOST_ITERATIONS:
                    message = f"this would unroll to more than {MOST_ITERATIONS:,} iterations"
                    raise LimitError(message, _UNROLL_LESS)
                self.step()
                yield item
        finally:
            self._iterations = outer

    def lazily(self, items: Iterator[Any]) -> Iterator[Any]:
        """The items of a generator, whose loops do not enclose the code that takes them."""
        for _ in count():
            outer = self._iterations
            taken = list(islice(items, 1))
            self._iterations = outer
            if not taken:
                return
            yield taken[0]

    def __enter__(self) -> None:
        """Begin a call, or anything else that may read the same statements again."""
        self.step()
        self._calls = self._calls + 1 if self._depth else 0
        if self._calls > MOST_CALLS:
            raise LimitError(f"this unrolls to more than {MOST_CALLS:,} calls", _UNROLL_LESS)
        self._depth += 1

    def __exit__(self, *exception: object) -> None:
        self._depth -= 1

    def spend(self, items: int) -> None:
        """Account for making or reading a value of some size."""
        _check_items(items)
        self._items += items
        if self._items > MOST_ITEMS_IN_ALL:
            raise LimitError(f"this handles more than {MOST_ITEMS_IN_ALL:,} items in all")

    def convert(self, values: Iterable[Any]) -> None:
        """Account for giving Python's values to the language, which reads the whole of each.

        Converting is slow, so a loop that is on course for the limit is refused early.
        """
        size = self._bulk(values)
        if size > _FEW_ITEMS:
            rest_of_loop = size * self._iterations if self._converted > _CONVERTED_ON_TRUST else 0
            self._converted += size
            if max(self._converted, rest_of_loop) > MOST_ITEMS_IN_ALL:
                raise LimitError(
                    f"this would convert more than {MOST_ITEMS_IN_ALL:,} items in all",
                    "make the constant once, before the loop, and from an array if it is large",
                )

    def _bulk(self, values: Iterable[Any]) -> int:
        size = 0
        for value in values:
            kind = type(value)
            if kind is list or kind is tuple:
                size += len(value) + self._bulk(value)
            elif kind in _BULKY:
                inner = self._bulk(value.values()) if kind is dict else 0
                size += inner + _length(value) // (_BYTES_IN_AN_ITEM if kind in _SEQUENCES else 1)
            elif kind.__name__ == "ndarray":  # A model's weights are free the first time.
                size += value.nbytes // _BYTES_IN_AN_ITEM if id(value) in self._arrays else 0
                self._arrays[id(value)] = value
        return size

    def keep(self, value: Any) -> None:
        """Check a value that gets a name or a place, from which it can be used many times."""
        if isinstance(value, Expr):
            value = value.struct_info_
        if isinstance(value, (list, tuple, dict, TupleStructInfo, FuncStructInfo)):
            self.spend(self._size(value))
        elif isinstance(value, PrimExpr) and not isinstance(value, Var):
            self._scalar_size(value)
        elif type(value) is int:
            _check_bits(value.bit_length())

    def arithmetic(self, op: ast.operator, a: Any, b: Any) -> None:
        """Refuse an operation whose result would be huge, before computing it."""
        if isinstance(a, int) and isinstance(b, int):
            bits = a.bit_length()
            if isinstance(op, ast.Pow):
                bits = (bits - 1) * b if abs(a) > 1 else 0
            elif isinstance(op, (ast.LShift, ast.Mult)):
                bits += b if isinstance(op, ast.LShift) else b.bit_length()
            _check_bits(bits)
        elif isinstance(a, _SEQUENCES) or isinstance(b, _SEQUENCES):
            sequence, other = (a, b) if isinstance(a, _SEQUENCES) else (b, a)
            if isinstance(op, ast.Mult) and hasattr(type(other), "__index__"):
                self.spend(self._size(sequence) * max(int(other), 1))
            elif isinstance(op, ast.Add) and isinstance(other, _SEQUENCES):
                self.spend(len(sequence) + len(other))
        elif isinstance(op, ast.Pow):
            self.keep(a)

    def builtin_call(self, builtin: Any, args: Sequence[Any], keywords: dict[str, Any]) -> None:
        """Refuse a call of one of Python's own functions that would take long."""
        values = [*args, *keywords.values()]
        if builtin is range:
            if _length(range(*args)) > MOST_ITEMS:
                message = f"cannot unroll a range of more than {MOST_ITEMS:,} items"
                raise LimitError(message, _UNROLL_LESS)
        elif builtin is round:
            for digits in values[1:] if args else values:
                self.arithmetic(ast.Pow(), 10, -digits if isinstance(digits, int) else 0)
        elif builtin is not len:
            self.keep(values)
            if builtin is sum and len(values) > 1 and isinstance(values[1], _SEQUENCES):
                # Each addition copies all that came before. An iterator may be of any length.
                count = _length(values[0]) if isinstance(values[0], Sized) else MOST_ITEMS
                self.spend(count * self._size(values) // 100)

    def _size(self, root: Any) -> int:
        """The items in nested values. What is shared is counted often, but visited only once."""
        size, level = 0, {id(root): (root, 1)}
        for _ in range(DEEPEST_VALUE + 1):
            below: dict[int, tuple[Any, int]] = {}
            for value, times in level.values():
                if isinstance(value, (str, bytes, range)):
                    size += times * _length(value)
                elif isinstance(value, PrimExpr):
                    size += times * self._scalar_size(value)
                else:
                    parts = _parts(value)
                    size += times * len(parts)
                    if not {int, float, bool}.issuperset(map(type, parts)):
                        for part in parts:
                            known = below.get(id(part))
                            below[id(part)] = part, times + known[1] if known else times
            _check_items(size)
            if not below:
                return size
            level = below
        raise LimitError(f"this value is nested too deeply: more than {DEEPEST_VALUE} levels")

    def _scalar_size(self, expr: PrimExpr) -> int:
        known = self._operations

        def operands(node: PrimExpr) -> list[PrimExpr]:
            return [child for child in children(node) if isinstance(child, PrimExpr)]

        for node in post_order(expr, lambda node: () if id(node) in known else operands(node)):
            if id(node) not in known:
                sizes = [known[id(operand)][0] for operand in operands(node)]
                known[id(node)] = sum(sizes) + bool(sizes), node
        if known[id(expr)][0] > MOST_OPERATIONS:
            raise LimitError(f"written out, this has more than {MOST_OPERATIONS:,} operations")
        return known[id(expr)][0]


def _parts(value: Any) -> Sequence[Any]:
    if isinstance(value, (list, tuple)):
        return value
    if isinstance(value, dict):
        return [*value, *value.values()]
    if isinstance(value, Expr):
        value = value.struct_info_
    is_compound = isinstance(value, (TupleStructInfo, FuncStructInfo))
    return [part for part in children(value) if isinstance(part, StructInfo)] if is_compound else ()


def _least_length(iterable: Any) -> int:
    """How long a loop is, if that can be told without starting it."""
    if isinstance(iterable, (range, dict, *_SEQUENCES)):
        return _length(iterable)
    if isinstance(iterable, (enumerate, zip)):  # Pickling shows the iterators inside.
        inner = [part for part in iterable.__reduce__()[1] if isinstance(part, Iterator)]
        return min(map(_least_length, inner), default=0)
    return length_hint(iterable) if isinstance(iterable, Iterator) else 1


def _length(value: Sized) -> int:
    if isinstance(value, range) and value:
        return (value[-1] - value[0]) // value.step + 1  # `len` overflows.
    return len(value)


def _check_items(count: int) -> None:
    if count > MOST_ITEMS:
        raise LimitError(f"this value would have more than {MOST_ITEMS:,} items")


def _check_bits(count: int) -> None:
    if count > WIDEST_INTEGER:
        raise LimitError(f"this number would have more than {WIDEST_INTEGER} bits")
