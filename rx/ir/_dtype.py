"""Element types."""

from __future__ import annotations

import re
from functools import cached_property
from typing import TYPE_CHECKING, Any

from rx._lazy import np
from rx.ir._errors import ArgumentError, KindError, UnsupportedError, import_compiled, suggest

if TYPE_CHECKING:
    from numpy import dtype as NumpyDType

__all__ = ["DataType"]

NARROW_FLOATS = (
    "float8_e3m4",
    "float8_e4m3",
    "float8_e4m3b11fnuz",
    "float8_e4m3fn",
    "float8_e4m3fnuz",
    "float8_e5m2",
    "float8_e5m2fnuz",
    "float8_e8m0fnu",
    "float6_e2m3fn",
    "float6_e3m2fn",
    "float4_e2m1fn",
)
SCALAR_DTYPES = (
    "bool",
    *(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)),
    "bfloat16",
    "float16",
    "float32",
    "float64",
    *NARROW_FLOATS,
)
NAMED_LANES = (2, 4, 8, 16, 32, 64)  # Of the vectors that scripts have a name for: `T.int8x4`.
MOST_LANES = 9999
# DLPack's codes.
_TYPE_CODES = {"int": 0, "uint": 1, "float": 2, "handle": 3, "": 3, "bfloat": 4, "bool": 6}
_TYPE_CODES |= {name: 7 + index for index, name in enumerate(NARROW_FLOATS)}
_ALIASES = {"void": "", "int": "int32", "uint": "uint32", "float": "float32"}
_SPELLING = re.compile(
    r"(?P<scalar>(?P<kind>[a-wyz]*)(?P<bits>\d*)\w*?)(?:x(?P<lanes>[1-9]\d{0,3}))?"
)
_ONLY_NAMED = "u?int[1-7]|float8"  # Types may have these, though no array does.
_interned: dict[object, DataType] = {}


class DataType(str):
    """The name of an element type, such as "float32". The empty name means unknown."""

    bits: int
    lanes: int
    type_code: int
    is_bool: bool
    is_float: bool
    is_int: bool  # signed or unsigned, but not bool
    is_unsigned: bool

    def __new__(cls, dtype: Any) -> DataType:
        """Accept a name, None for unknown, a NumPy dtype, or `T.int64` and its kin."""
        try:
            return _interned[dtype]
        except (KeyError, TypeError):
            name = _name_of(dtype)
        name = _ALIASES.get(name, name)
        known = _interned.get(name)
        if known is None:
            known = _interned.setdefault(name, cls._parse(name))
        if dtype is None or isinstance(dtype, str):
            _interned[dtype] = known
        return known

    @classmethod
    def _parse(cls, name: str) -> DataType:
        match = _SPELLING.fullmatch(name)
        scalar = match["scalar"] if match else ""
        if not match or not (
            scalar in (*SCALAR_DTYPES, "handle") or not name or re.fullmatch(_ONLY_NAMED, scalar)
        ):
            remedy = suggest(name, SCALAR_DTYPES) or 'write a name such as "float32" or "int64"'
            raise ArgumentError(f"unknown dtype {name!r}", remedy)
        kind = match["kind"]
        self = str.__new__(cls, name)
        self.bits = int(match["bits"] or {"bool": 8, "handle": 64, "": 0}[kind])
        self.lanes = int(match["lanes"] or 1)
        self.type_code = _TYPE_CODES.get(match["scalar"], _TYPE_CODES[kind])
        self.is_bool = kind == "bool"
        self.is_float = kind in ("float", "bfloat")
        self.is_int = kind in ("int", "uint")
        self.is_unsigned = kind == "uint"
        return self

    __hash__ = str.__hash__

    def __eq__(self, other: object) -> bool:
        """Like a dtype of NumPy's, it also equals the type of its elements, such as `np.int8`."""
        if isinstance(other, type):
            return self in SCALAR_DTYPES and bool(self.numpy == other)
        return str.__eq__(self, other)

    def __ne__(self, other: object) -> bool:
        return not self == other if isinstance(other, type) else str.__ne__(self, other)

    def __reduce__(self) -> tuple[Any, ...]:
        return DataType, (str(self),)

    @property
    def itemsize(self) -> int:
        """Bytes per element."""
        return (self.bits * self.lanes + 7) // 8

    @property
    def is_narrow_float(self) -> bool:
        return self.is_float and self.bits < 32

    @cached_property
    def working(self) -> DataType:
        """The dtype that values of this one are computed in: narrow floats in float32."""
        return FLOAT32 if self.is_narrow_float else self

    def with_lanes(self, lanes: int) -> DataType:
        """The vector type with this element type."""
        if not 1 <= lanes <= MOST_LANES:
            raise ArgumentError(f"a vector has at most {MOST_LANES} lanes, and not {lanes}")
        return self.element if lanes == 1 else DataType(f"{self.element}x{lanes}")

    @cached_property
    def element(self) -> DataType:
        """The dtype of one lane."""
        return DataType(self.removesuffix(f"x{self.lanes}"))

    @cached_property
    def mask(self) -> DataType:
        """The dtype of a comparison: a bool for each lane."""
        return BOOL.with_lanes(self.lanes)

    @cached_property
    def numpy(self) -> NumpyDType[Any]:
        """The NumPy dtype of the same name."""
        if self.lanes > 1 or self in ("", "handle"):
            raise UnsupportedError(f"NumPy has no dtype {str(self) or 'void'!r}")
        if self.is_bool or hasattr(np, self):  # NumPy 1 warns if it is asked for `bool`.
            return np.dtype(str(self))
        ml_dtypes = import_compiled("ml_dtypes", f"an array of {self}")
        if not hasattr(ml_dtypes, self):
            raise UnsupportedError(f"NumPy has no dtype {str(self)!r}")
        return np.dtype(getattr(ml_dtypes, self))  # type: ignore[no-any-return]

    @cached_property
    def finfo(self) -> Any:
        """The limits of a float dtype, as `np.finfo` gives them for NumPy's own."""
        if self.numpy.isbuiltin == 1:
            return np.finfo(self.numpy)
        return import_compiled("ml_dtypes", self).finfo(self.numpy)

    @cached_property
    def _integer_range(self) -> range:
        if self.lanes > 1:
            return range(0)  # No one number is a vector.
        if self.is_bool:
            return range(2)
        if self.is_unsigned:
            return range(2**self.bits)
        return range(-(2 ** (self.bits - 1)), 2 ** (self.bits - 1))


def _name_of(dtype: Any) -> str:
    if dtype is None or isinstance(dtype, str):
        return str(dtype or "")
    if isinstance(dtype, (type, np.dtype)):
        return np.dtype(dtype).name
    if isinstance(getattr(dtype, "dtype", None), str) and not hasattr(dtype, "struct_info_"):
        return str(dtype.dtype)
    raise KindError(f"expected a dtype, got {dtype!r}", 'write a name such as "float32"')


VOID = DataType("")
BOOL = DataType("bool")
INT32 = DataType("int32")
INT64 = DataType("int64")
FLOAT32 = DataType("float32")
HANDLE = DataType("handle")
