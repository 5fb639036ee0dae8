"""Scalar operations as C text, with the results that NumPy gives.

Where the engine for bounds rules out an overflow or a negative operand, the text is C's own
operator, and an int64 that fits is an `int`, which a GPU computes several times as fast.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from rx.arith import nodes
from rx.backend.gpu._dialects import LIBRARY_FUNCTIONS, Dialect
from rx.backend.gpu._helpers import Helpers
from rx.ir import BOOL, FLOAT32, INT32, INT64, DataType, UnsupportedError
from rx.tir.analysis import Ends, ends_of, fits, whole_range
from rx.tir.special import FARTHEST_EXPONENT, truncating_dtype

# How loosely an expression binds. Operands of the bitwise operators always get parentheses.
PRIMARY, UNARY, PRODUCT, SUM, RELATION, BITWISE, AND, OR, CHOICE = range(9)
_LEVELS = dict.fromkeys("*/%", PRODUCT) | dict.fromkeys("+-", SUM) | {"&&": AND, "||": OR}
_RELATIONS = {
    nodes.EQ: "==",
    nodes.NE: "!=",
    nodes.LT: "<",
    nodes.LE: "<=",
    nodes.GT: ">",
    nodes.GE: ">=",
}
_LEVELS |= dict.fromkeys(_RELATIONS.values(), RELATION)
_RING: dict[type, str] = {nodes.Add: "+", nodes.Sub: "-", nodes.Mul: "*"}
_ON_BOOLS = {nodes.Add: "|", nodes.Max: "|", nodes.Mul: "&", nodes.Min: "&", nodes.Sub: "^"}
_BITWISE = {"bitwise_and": "&", "bitwise_or": "|", "bitwise_xor": "^"}
_RENAMED = {"round": "rint", "nearbyint": "rint"}


class Value(NamedTuple):
    """A C expression without effects."""

    text: str
    dtype: DataType  # Of the text, so int32 for an int64 that fits.
    level: int = PRIMARY
    interval: Ends | None = None  # Of an integer, if it is less than its dtype's.
    as_float: str = ""  # A 16-bit float's text gives its bits. For a literal, this is the number.
    guard: str = ""  # Of an index whose failed check does not end the thread.

    @property
    def ends(self) -> Ends:
        return self.interval or whole_range(self.dtype)

    def within(self, level: int) -> str:
        return self.text if self.level <= level else f"({self.text})"


def holder_of(dtype: DataType, interval: Ends) -> DataType:
    """The dtype in which C holds a value."""
    return INT32 if dtype == INT64 and fits(interval, INT32) else dtype


def infix(symbol: str, a: Value, b: Value, dtype: DataType, ends: Ends | None = None) -> Value:
    level = _LEVELS.get(symbol, BITWISE)
    most = {BITWISE: UNARY, RELATION: SUM, OR: RELATION}.get(level)
    left, right = (level, level - 1) if most is None else (most, most)
    return Value(f"{a.within(left)} {symbol} {b.within(right)}", dtype, level, ends)


def negation(value: Value) -> Value:
    return Value(f"!{value.within(UNARY)}", BOOL, UNARY)


def choice(condition: Value, a: Value, b: Value) -> Value:
    return Value(f"{condition.within(OR)} ? {a.within(OR)} : {b.text}", wider(a, b), CHOICE)


def wider(a: Value, b: Value) -> DataType:
    return a.dtype if a.dtype.bits >= b.dtype.bits else b.dtype


def called(function: str, dtype: DataType, *args: Value) -> Value:
    return Value(f"{function}({', '.join(arg.text for arg in args)})", dtype)


class Arithmetic:
    """Writes operations on values of any dtype."""

    def __init__(self, dialect: Dialect, helpers: Helpers) -> None:
        self.dialect, self.helpers = dialect, helpers

    def literal(self, dtype: DataType, number: float) -> Value:
        self.dialect.memory_type(dtype)
        if dtype.is_bool:
            return Value("true" if number else "false", BOOL)
        if dtype.is_int:
            return self._integer(holder_of(dtype, (int(number), int(number))), int(number))
        with np.errstate(over="ignore"):
            held = dtype.numpy.type(number)
        if dtype.is_narrow_float:
            wide = self.literal(FLOAT32, float(held)).text
            return Value(f"0x{int(np.array(held).view('uint16')):04X}", dtype, as_float=wide)
        if math.isfinite(held):
            return Value(str(held) + "f" * (dtype == FLOAT32), dtype, UNARY)
        name = "NAN" if math.isnan(held) else "INFINITY" if held > 0 else "-INFINITY"
        return self._as(dtype, Value(name, FLOAT32, UNARY))

    def _integer(self, dtype: DataType, number: int) -> Value:
        suffix = "U" * (dtype.is_unsigned and dtype.bits >= 32)
        suffix += self.dialect.long_suffix * (dtype.bits == 64)
        is_least = dtype.bits >= 32 and number < 0 and number == whole_range(dtype)[0]
        text = f"({number + 1}{suffix} - 1)" if is_least else f"{number}{suffix}"
        return Value(text, dtype, UNARY, (number, number))

    def _as(self, dtype: DataType, value: Value) -> Value:
        """C's own conversion, which wraps an integer around."""
        if value.dtype == dtype:
            return value
        return Value(f"({self.dialect.value_type(dtype)}){value.within(UNARY)}", dtype, UNARY)

    def helper(self, name: str, dtype: DataType, *args: Value) -> Value:
        return called(self.helpers.named(name, dtype), dtype, *args)

    def _widened(self, value: Value) -> Value:
        if not value.dtype.is_narrow_float:
            return value
        if value.as_float:
            return Value(value.as_float, FLOAT32, UNARY)
        return self.helper("float32_from", value.dtype, value)._replace(dtype=FLOAT32)

    def cast(self, dtype: DataType, value: Value) -> Value:
        self.dialect.memory_type(dtype)
        if value.dtype == dtype:
            return value
        value = self._widened(value)
        if dtype.is_bool:
            return infix("!=", value, Value("0", INT32), BOOL)
        if dtype.is_narrow_float:
            if (dtype, value.dtype) != ("float16", "float64"):  # That one rounds just once.
                value = self._as(FLOAT32, value)
            return self.helper(f"{dtype}_from", value.dtype, value)._replace(dtype=dtype)
        if dtype.is_int and value.dtype.is_float:
            whole = dtype if dtype == "uint64" else truncating_dtype(dtype)
            value = self.helper(f"{whole}_from", value.dtype, value)._replace(dtype=whole)
        return self._as(holder_of(dtype, value.ends) if dtype.is_int else dtype, value)

    def binary(self, node: type, dtype: DataType, a: Value, b: Value) -> Value:
        """Of two operands of `dtype`. An integer divisor must not be 0."""
        a, b = self._widened(a), self._widened(b)
        name = node.__name__.lower()
        if node in _RELATIONS:
            return infix(_RELATIONS[node], a, b, BOOL)
        if dtype.is_bool:
            if node not in _ON_BOOLS:
                raise UnsupportedError("bools cannot be divided", "cast them to integers")
            return infix(_ON_BOOLS[node], a, b, BOOL)
        if dtype.is_int:
            return self._on_integers(node, name, dtype, a, b)
        if node in _RING or node is nodes.Div:
            result = infix(_RING.get(node, "/"), a, b, a.dtype)
        elif node is nodes.Mod:
            result = self.library("fmod", a, b)
        else:
            result = self.helper(name, a.dtype, a, b)
        return self.cast(dtype, result)

    def exact(self, node: type, a: Value, b: Value) -> Value:
        """A sum or product on the way to an offset, which cannot overflow since memory ends."""
        low, high = ends_of(node, a.ends, b.ends)
        return self._unwrapped(node, INT64, a, b, (max(low, 0), min(high, whole_range(INT64)[1])))

    def _unwrapped(self, node: type, dtype: DataType, a: Value, b: Value, ends: Ends) -> Value:
        if b.dtype.bits > a.dtype.bits:
            return infix(_RING[node], a, b, b.dtype, ends)
        a = a if fits(ends, a.dtype) else self._as(dtype, a)
        return infix(_RING[node], a, b, a.dtype, ends)

    def _on_integers(self, node: type, name: str, dtype: DataType, a: Value, b: Value) -> Value:
        if node in _RING:
            ends = ends_of(node, a.ends, b.ends)
            if fits(ends, dtype):
                return self._unwrapped(node, dtype, a, b, ends)
            if dtype.is_unsigned and dtype.bits >= 32:
                return infix(_RING[node], a, b, dtype)
            return self.helper(name, dtype, a, b)
        if node in (nodes.Min, nodes.Max):
            return self.helper(name, wider(a, b), a, b)
        if b.ends[0] < 0:
            return self.helper(name, dtype, a, b)
        if a.ends[0] < 0 and node in (nodes.FloorDiv, nodes.FloorMod):
            return self.helper(name, wider(a, b), a, b)
        return infix("/" if node in (nodes.Div, nodes.FloorDiv) else "%", a, b, wider(a, b))

    def library(self, name: str, *args: Value) -> Value:
        dtype = args[0].dtype
        return called(name + self.dialect.float_suffix * (dtype == FLOAT32), dtype, *args)

    def intrinsic(self, call: nodes.Call, args: Sequence[Value]) -> Value:
        name = call.op.name.removeprefix("tirx.")
        dtype = call.args[0].dtype if args else call.dtype
        result = None
        if not args or any(arg.dtype != dtype for arg in call.args):
            pass
        elif name == "reinterpret":
            bits = DataType("uint8") if call.dtype.is_bool else call.dtype
            result = called(self.helpers.reinterpret(dtype, call.dtype), bits, *args)
        elif name == "fma":  # With both roundings, as on the CPU.
            product = self.binary(nodes.Mul, dtype, *args[:2])
            result = self.binary(nodes.Add, dtype, product, args[2])
        elif dtype.is_float:
            result = self._on_floats(name, dtype, args)
        else:
            result = self._on_bits(name, dtype, args)
        if result is None:
            problem = f"there is no {self.dialect.name} code for `{call.op.name}`"
            raise UnsupportedError(problem + f" on {dtype}" * bool(dtype), span=call.span)
        return self.cast(call.dtype, result)

    def _on_floats(self, name: str, dtype: DataType, args: Sequence[Value]) -> Value | None:
        if name == "nextafter" and dtype.is_narrow_float:
            return self.helper(name, dtype, *args)
        name, args = _RENAMED.get(name, name), list(map(self._widened, args))
        if name == "isnan":
            return called(name, BOOL, *args)
        if name in ("rsqrt", "sigmoid"):
            return self.helper(name, dtype.working, *args)
        if name == "ldexp":
            low, high = (self.literal(args[1].dtype, n * FARTHEST_EXPONENT) for n in (-1, 1))
            args[1] = self.cast(
                INT32, self.library("fmin", self.library("fmax", args[1], low), high)
            )
        return self.library(name, *args) if name in LIBRARY_FUNCTIONS else None

    def _on_bits(self, name: str, dtype: DataType, args: Sequence[Value]) -> Value | None:
        a, b = args[0], args[-1]
        if name in ("likely", "assume"):
            return a
        if name in _BITWISE:
            return infix(_BITWISE[name], a, b, wider(a, b))
        if dtype.is_bool:
            return negation(a) if name == "bitwise_not" else None
        if name == "bitwise_not":
            promoted = a.dtype if a.dtype.bits >= 32 else INT32
            return self._as(a.dtype, Value(f"~{a.within(UNARY)}", promoted, UNARY))
        if name == "shift_right" and b.ends[0] >= 0 and b.ends[1] < a.dtype.bits:
            return infix(">>", a, b, a.dtype)
        is_known = name in ("shift_left", "shift_right", "popcount", "clz", "pow")
        return self.helper(name, dtype, *args) if is_known else None
