"""Scalar operations as LLVM text, with the results that NumPy gives.

A bool is `i1` in a register. A 16-bit float is a `float` there, rounded after each operation.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from rx.arith import nodes
from rx.backend._llvm import host
from rx.backend._math import Math
from rx.backend._writer import Writer, float_literal
from rx.ir import BOOL, FLOAT32, DataType, UnsupportedError
from rx.tir.special import truncating_dtype

_FLOATS = {"float64": "double", "float32": "float", "float16": "half", "bfloat16": "i16"}
# The instruction for floats, for integers and for bools.
_INSTRUCTIONS: dict[type, tuple[str, str, str]] = {
    nodes.Add: ("fadd", "add", "or"),
    nodes.Sub: ("fsub", "sub", "xor"),
    nodes.Mul: ("fmul", "mul", "and"),
    nodes.And: ("", "and", "and"),
    nodes.Or: ("", "or", "or"),
}
_DROPPED = (1 << 29) - 1  # The bits that a `double` has, and a `float` lacks.
_ORDERINGS: dict[type, str] = {nodes.LT: "lt", nodes.LE: "le", nodes.GT: "gt", nodes.GE: "ge"}


def memory_type(dtype: DataType) -> str:
    if dtype in _FLOATS and (dtype != "float16" or host().has_float16):
        return _FLOATS[dtype]
    if (dtype.is_int or dtype.is_bool) and dtype.bits >= 8 and dtype.lanes == 1:
        return f"i{dtype.bits}"
    raise UnsupportedError(f"there is no native code for dtype {dtype or 'void'}")


def register_type(dtype: DataType) -> str:
    stored = "ptr" if dtype == "handle" else memory_type(dtype)
    return "i1" if dtype.is_bool else "float" if dtype.is_narrow_float else stored


def literal(dtype: DataType, value: float) -> str:
    if dtype.is_float:
        with np.errstate(over="ignore"):
            return float_literal(float(dtype.numpy.type(value)), register_type(dtype))
    return str(int(value))


def _is_signed(dtype: DataType) -> bool:
    return dtype.is_int and not dtype.is_unsigned


class Arithmetic(Writer):
    """Writes operations on values of any dtype."""

    def from_memory(self, dtype: DataType, value: str) -> str:
        if dtype.is_bool:
            return self.op("icmp ne", "i8", value, 0)
        if dtype == "bfloat16":
            bits = self.op("shl", "i32", self.convert("zext", "i16", value, "i32"), 16)
            return self.convert("bitcast", "i32", bits, "float")
        return self.convert("fpext", "half", value, "float") if dtype == "float16" else value

    def to_memory(self, dtype: DataType, value: str) -> str:
        if dtype.is_bool:
            return self.convert("zext", "i1", value, "i8")
        if dtype == "bfloat16":  # To the nearest, and ties to even.
            bits = self.convert("bitcast", "float", value, "i32")
            odd = self.op("and", "i32", self.op("lshr", "i32", bits, 16), 1)
            bits = self.op("add", "i32", self.op("add", "i32", bits, odd), 0x7FFF)
            upper = self.convert("trunc", "i32", self.op("lshr", "i32", bits, 16), "i16")
            return self.select(self._is_nan("float", value), "i16", 0x7FC0, upper)
        return self.convert("fptrunc", "float", value, "half") if dtype == "float16" else value

    def rounded(self, dtype: DataType, value: str) -> str:
        if dtype.is_narrow_float:
            return self.from_memory(dtype, self.to_memory(dtype, value))
        return value

    def _truncated(self, old: str, target: DataType, value: str) -> str:
        """As `special.cast`. LLVM leaves a value that does not fit undefined."""
        whole = truncating_dtype(target)
        new, end = f"i{whole.bits}", 2 ** (whole.bits - 1)

        def compared(relation: str, bound: int) -> str:
            return self.op(f"fcmp {relation}", old, value, float_literal(bound, old))

        if target == "uint64":
            wrapped = self.op("fsub", old, value, float_literal(2 * end, old))
            is_high = self.op("and", "i1", compared("oge", end), compared("olt", 2 * end))
            value = self.select(is_high, old, wrapped, value)
        fits = self.op("and", "i1", compared("olt", end), compared("ogt", -end))
        value = self.select(fits, new, self.convert("fptosi", old, value, new), -end)
        return self.cast(whole, target, value)

    def cast(self, source: DataType, target: DataType, value: str) -> str:
        old, new = register_type(source), register_type(target)
        if target.is_bool:
            return self.binary(nodes.NE, source, value, literal(source, 0))
        if source.is_float and not target.is_float:
            return self._truncated(old, target, value)
        if source == "float64" and target == "float16":
            # By way of a float it would round twice, so the bits that go only leave a mark.
            bits = self.convert("bitcast", old, value, "i64")
            marked = self.op("add", "i64", self.op("and", "i64", bits, _DROPPED), _DROPPED)
            kept = self.op("and", "i64", self.op("or", "i64", bits, marked), ~_DROPPED)
            value = self.convert("bitcast", "i64", kept, old)
        if source.is_float:
            convert = "fpext" if new == "double" else "fptrunc"
        elif target.is_float:
            convert = "sitofp" if _is_signed(source) else "uitofp"
        elif source.bits > target.bits:
            convert = "trunc"
        else:
            convert = "sext" if _is_signed(source) else "zext"
        value = value if old == new else self.convert(convert, old, value, new)
        return self.rounded(target, value)

    def binary(self, node: type, dtype: DataType, a: str, b: str, flags: str = "") -> str:
        """`a` and `b` combined. An integer divisor must not be 0."""
        kind = register_type(dtype)
        if node in (nodes.EQ, nodes.NE):
            tests = ("fcmp oeq", "fcmp une") if dtype.is_float else ("icmp eq", "icmp ne")
            return self.op(tests[node is nodes.NE], kind, a, b)
        if node in _ORDERINGS:
            test = "fcmp o" if dtype.is_float else "icmp s" if _is_signed(dtype) else "icmp u"
            return self.op(test + _ORDERINGS[node], kind, a, b)
        if node in (nodes.Min, nodes.Max):
            name = node.__name__.lower()
            sign = "s" if _is_signed(dtype) else "u"
            # Those for floats keep a NaN.
            return self.builtin(f"{name}imum" if dtype.is_float else sign + name, kind, a, b)
        if node in _INSTRUCTIONS:
            instruction = _INSTRUCTIONS[node][0 if dtype.is_float else 1 + dtype.is_bool]
            return self.rounded(dtype, self.op(f"{instruction} {flags}", kind, a, b))
        if node is nodes.Div and dtype.is_float:
            return self.rounded(dtype, self.op("fdiv", kind, a, b))
        if node is nodes.Mod and dtype.is_float:
            return self.op("frem", kind, a, b)
        if dtype.is_float:
            quotient, remainder = self._floor_floats(FLOAT32 if kind == "float" else dtype, a, b)
        elif node in (nodes.FloorDiv, nodes.FloorMod) and b.isdecimal() and int(b).bit_count() == 1:
            shift = "ashr" if _is_signed(dtype) else "lshr"
            quotient = self.op(shift, kind, a, int(b).bit_length() - 1)
            remainder = self.op("and", kind, a, int(b) - 1)
        else:
            quotient, remainder = self._divide_integers(dtype, a, b)
            if node in (nodes.FloorDiv, nodes.FloorMod):
                quotient, remainder = self._toward_floor(dtype, quotient, remainder, b)
        return self.rounded(dtype, quotient if node in (nodes.Div, nodes.FloorDiv) else remainder)

    def _divide_integers(self, dtype: DataType, a: str, b: str) -> tuple[str, str]:
        kind = register_type(dtype)
        if not _is_signed(dtype):
            return self.op("udiv", kind, a, b), self.op("urem", kind, a, b)
        negates = self.op("icmp eq", kind, b, -1)  # The least integer over -1 would trap.
        a = self.select(negates, kind, self.op("sub", kind, 0, a), a)
        b = self.select(negates, kind, "1", b)
        return self.op("sdiv", kind, a, b), self.op("srem", kind, a, b)

    def _floor_floats(self, dtype: DataType, a: str, b: str) -> tuple[str, str]:
        """From the exact remainder, since `a / b` may round up to a whole number."""
        kind, binary = register_type(dtype), self.binary

        def call(name: str, *args: str) -> str:
            return self.builtin(name, kind, *args)

        def signed(value: str, like: str) -> str:
            is_zero = binary(nodes.EQ, dtype, value, "0.0")
            return self.select(is_zero, kind, call("copysign", "0.0", like), value)

        ratio, remainder = binary(nodes.Div, dtype, a, b), binary(nodes.Mod, dtype, a, b)
        nearly = binary(nodes.Div, dtype, binary(nodes.Sub, dtype, a, remainder), b)
        nearly, remainder = self._toward_floor(dtype, nearly, remainder, b)
        below = call("floor", nearly)
        is_above = binary(nodes.GT, dtype, binary(nodes.Sub, dtype, nearly, below), "0.5")
        whole = self.select(is_above, kind, binary(nodes.Add, dtype, below, "1.0"), below)
        by_zero = binary(nodes.EQ, dtype, b, "0.0")
        return self.select(by_zero, kind, ratio, signed(whole, ratio)), signed(remainder, b)

    def _toward_floor(
        self, dtype: DataType, quotient: str, remainder: str, divisor: str
    ) -> tuple[str, str]:
        kind, zero = register_type(dtype), literal(dtype, 0)
        below, above = (self.binary(t, dtype, remainder, zero) for t in (nodes.LT, nodes.GT))
        is_off = self.select(self.binary(nodes.LT, dtype, divisor, zero), "i1", above, below)
        lower = self.binary(nodes.Sub, dtype, quotient, literal(dtype, 1))
        wrapped = self.binary(nodes.Add, dtype, remainder, divisor)
        return (
            self.select(is_off, kind, lower, quotient),
            self.select(is_off, kind, wrapped, remainder),
        )

    def intrinsic(self, call: nodes.Call, args: Sequence[str]) -> str:
        name = call.op.name.removeprefix("tirx.")
        dtype = call.args[0].dtype if args else call.dtype
        kind, result = register_type(dtype), None
        if any(arg.dtype != dtype for arg in call.args):
            pass
        elif name == "reinterpret":
            stored = self.to_memory(dtype, args[0])
            bits = self.convert("bitcast", memory_type(dtype), stored, memory_type(call.dtype))
            return self.from_memory(call.dtype, bits)
        elif name == "isnan" and dtype.is_float:
            result, dtype = self._is_nan(kind, args[0]), BOOL
        elif not dtype.is_float:
            result = self._integer_intrinsic(name, dtype, args)
        elif name != "nextafter" or not dtype.is_narrow_float:
            exponent = call.args[1] if name == "pow" else None
            if isinstance(exponent, nodes.FloatImm) and exponent.value in (2, 3, 4):
                result = Math(self, kind).power(args[0], int(exponent.value))
            else:
                result = Math(self, kind).apply(name, *args)
            dtype = dtype.working
        if result is None:
            raise UnsupportedError(f"there is no native code for `{call.op.name}` on {dtype}")
        return self.cast(dtype, call.dtype, result)

    def _integer_intrinsic(self, name: str, dtype: DataType, args: Sequence[str]) -> str | None:
        kind = register_type(dtype)
        if name in ("likely", "assume"):
            return args[0]
        if name == "bitwise_not":
            return self.op("xor", kind, args[0], -1)
        if name in ("bitwise_and", "bitwise_or", "bitwise_xor"):
            return self.op(name.removeprefix("bitwise_"), kind, *args)
        if name == "popcount":
            return self.builtin("ctpop", kind, *args)
        if name == "clz":
            return self.builtin("ctlz", kind, *args, flags=["false"])
        if name in ("shift_left", "shift_right") and dtype.is_int:
            a, b = args
            shift = "shl" if name == "shift_left" else "ashr" if _is_signed(dtype) else "lshr"
            # A shift by the width or more is undefined in LLVM, and shifts all out in NumPy.
            emptied = self.op("ashr", kind, a, dtype.bits - 1) if shift == "ashr" else "0"
            fits = self.op("icmp ult", kind, b, dtype.bits)
            return self.select(fits, kind, self.op(shift, kind, a, b), emptied)
        return None

    def _is_nan(self, kind: str, value: str) -> str:
        return self.op("fcmp uno", kind, value, value)
