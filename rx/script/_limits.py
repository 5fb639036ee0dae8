"""Bounds on what a script may ask the parser to compute, set well above what models need."""

from __future__ import annotations

import ast
from typing import Any

from rx.ir._errors import ScriptError

LONGEST_SOURCE = 256 * 2**20  # characters
MOST_ITERATIONS = 200_000  # of unrolled loops, multiplied over a nest
MOST_STEPS = 1_000_000  # iterations and calls of macros, in one function
LONGEST_SEQUENCE = 1_000_000
WIDEST_INTEGER = 1024  # bits

_SEQUENCES = (str, bytes, list, tuple)


def check_arithmetic(op: ast.operator, a: Any, b: Any) -> None:
    """Refuse an operation on Python values whose result would be huge, before computing it."""
    if isinstance(a, int) and isinstance(b, int):
        bits = a.bit_length()
        if isinstance(op, ast.Pow):
            bits = (bits - 1) * b if abs(a) > 1 else 0
        elif isinstance(op, (ast.LShift, ast.Mult)):
            bits += b if isinstance(op, ast.LShift) else b.bit_length()
        if bits > WIDEST_INTEGER:
            raise ScriptError(f"this number would have more than {WIDEST_INTEGER} bits")
    elif isinstance(a, _SEQUENCES) or isinstance(b, _SEQUENCES):
        sequence, other = (a, b) if isinstance(a, _SEQUENCES) else (b, a)
        if isinstance(op, ast.Mult) and hasattr(type(other), "__index__"):
            check_length(_weight(sequence) * int(other))
        elif isinstance(op, ast.Add) and isinstance(other, _SEQUENCES):
            check_length(len(sequence) + len(other))


def _weight(value: Any) -> int:
    """The number of items in nested sequences, going by the first item at each level."""
    weight = 1
    while isinstance(value, (list, tuple)) and value:
        weight, value = weight * len(value), value[0]
    return weight * max(len(value), 1) if isinstance(value, _SEQUENCES) else weight


def check_length(length: int) -> None:
    if length > LONGEST_SEQUENCE:
        raise ScriptError(f"this sequence would have more than {LONGEST_SEQUENCE:,} items")


def range_length(numbers: range) -> int:
    return (numbers[-1] - numbers[0]) // numbers.step + 1 if numbers else 0  # `len` overflows.
