"""A kernel's scalars that change, and the reads that must happen before a write.

A kernel is read again until it needs nothing new. The first reading takes every name for a
constant and reads memory where the value is used. When that turns out to be wrong, the `Plan`
learns which name needs a cell, or which value must be held, for the next reading.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

from rx.arith.nodes import PrimExpr
from rx.ir import BOOL, FLOAT32, INT32, INT64, DataType, UnknownNameError
from rx.script._frame import Indirect
from rx.script._values import is_number
from rx.tir import Buffer

FLOAT64 = DataType("float64")


class Kind(NamedTuple):
    """A scalar's dtype, and whether it is a Python number that takes the dtype beside it."""

    dtype: DataType
    is_plain: bool

    @staticmethod
    def of_number(number: Any) -> Kind:
        if type(number) not in (bool, int, float):
            return Kind(DataType(number.dtype), is_plain=False)
        if type(number) is int:  # Every float holds a small one.
            return Kind(INT32 if abs(number) < 2**31 else INT64, is_plain=abs(number) <= 256)
        return Kind(BOOL if type(number) is bool else FLOAT64, is_plain=True)

    def holding(self, other: Kind) -> Kind:
        """The kind that loses nothing of either."""
        a, b = sorted((self, other), key=lambda kind: (kind.dtype.is_float, kind.dtype.is_int))
        if a.dtype == b.dtype:
            return Kind(a.dtype, a.is_plain and b.is_plain)
        if a.dtype.is_bool:
            return b
        if not b.dtype.is_float:
            bits = max(dtype.bits + dtype.is_unsigned for dtype in (a.dtype, b.dtype))
            is_unsigned = any(dtype == "uint64" for dtype in (a.dtype, b.dtype))
            return Kind(
                DataType("uint64") if is_unsigned else INT32 if bits <= 32 else INT64, False
            )
        if a.is_plain or (b.is_plain and a.dtype.is_float):
            return b if a.is_plain else a
        is_narrow = a.dtype.is_float and max(a.dtype.bits, b.dtype.bits) <= 32
        return Kind(FLOAT32 if is_narrow else FLOAT64, b.is_plain)


def python_integer(dtype: DataType) -> DataType:
    """The dtype of what `int` makes of a scalar."""
    if dtype.is_float or dtype == "uint32":
        return INT64
    return dtype if dtype.bits >= 32 else INT32


def merged(a: Any, b: Any) -> Any:
    """The kinds that hold both of two scalars or tuples of them, or None if there are none."""
    if isinstance(a, Kind) and isinstance(b, Kind):
        return a.holding(b)
    if isinstance(a, list) and isinstance(b, list) and len(a) == len(b):
        fields = list(map(merged, a, b))
        return None if None in fields else fields
    return None


def kinds_of(value: Any, is_plain: Callable[[PrimExpr], bool]) -> Any:
    """A `Kind` for a scalar, a list of them for a tuple, and None for anything else."""
    if type(value) is tuple:
        fields = [kinds_of(field, is_plain) for field in value]
        return None if None in fields else fields
    if isinstance(value, PrimExpr):
        return None if value.dtype == "handle" else Kind(value.dtype, is_plain(value))
    return Kind.of_number(value) if is_number(value) else None


class Cell(NamedTuple):
    """Where a name keeps its scalar, or its tuple of them: buffers of rank 0."""

    buffers: Any  # Nested as `kinds` are.
    kinds: Any
    key: Hashable  # In the plan. None if the script declared the dtype.


class InCell(Indirect):
    """What a name holds while it lives in a cell. The kernel's parser reads it."""

    def __init__(self, cell: Cell, is_set: bool) -> None:
        self.cell, self.is_set = cell, is_set

    def read(self, name: str) -> Any:
        raise UnknownNameError(f"`{name}` may have no value here", "assign it before")


class Unmerged(Indirect):
    """A name that a block has assigned and that has no cell, since nothing has read it so far."""

    def __init__(self, key: Hashable, kinds: Any) -> None:
        self.key, self.kinds = key, kinds


class Plan:
    """What the readings so far have learnt. A place is a node, and which time it is met."""

    def __init__(self) -> None:
        self.cells: dict[Hashable, dict[str, Any]] = {}  # The kinds of each, by place and name.
        self.unsettled: dict[Hashable, set[str]] = {}  # What a loop changes but no cell can hold.
        self.held: set[Hashable] = set()
        self.has_grown = False

    def need_cell(self, key: Any, kinds: Any) -> None:
        place, name = key
        known = self.cells.setdefault(place, {})
        wider = merged(known[name], kinds) if name in known else kinds
        if wider is not None and known.get(name) != wider:
            known[name], self.has_grown = wider, True

    def unsettle(self, place: Hashable, name: str) -> None:
        if name not in self.unsettled.setdefault(place, set()):
            self.unsettled[place].add(name)
            self.has_grown = True

    def hold(self, place: Hashable) -> None:
        self.has_grown |= place not in self.held
        self.held.add(place)


def buffers_for(kinds: Any, make: Callable[[DataType], Buffer]) -> Any:
    return make(kinds.dtype) if isinstance(kinds, Kind) else [buffers_for(k, make) for k in kinds]
