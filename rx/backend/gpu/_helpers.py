"""The C functions for what C leaves undefined, or defines otherwise than NumPy.

`$T` is the type of the dtype that a helper is made for, and `$U` an unsigned type that is at
least as wide and that C does not promote.
"""

from __future__ import annotations

import textwrap
from string import Template

from rx.backend.gpu._dialects import Dialect
from rx.ir import DataType

_UNARY, _BINARY = "$T $name($T a)", "$T $name($T a, $T b)"

_INTEGERS = {
    "add": (_BINARY, "return ($T)(($U)a + ($U)b);"),
    "sub": (_BINARY, "return ($T)(($U)a - ($U)b);"),
    "mul": (_BINARY, "return ($T)(($U)a * ($U)b);"),
    "min": (_BINARY, "return a < b ? a : b;"),
    "max": (_BINARY, "return a > b ? a : b;"),
    # The least integer over -1 would overflow.
    "div": (_BINARY, "return b == -1 ? ($T)(0 - ($U)a) : a / b;"),
    "mod": (_BINARY, "return b == -1 ? 0 : a % b;"),
    "floordiv": (
        _BINARY,
        "return b == -1 ? ($T)(0 - ($U)a) : a / b - (a % b != 0 && (a < 0) != (b < 0));",
    ),
    "floormod": (
        _BINARY,
        """
        $T rest = b == -1 ? 0 : a % b;
        return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
        """,
    ),
    "shift_left": (_BINARY, "return ($U)b < $bits ? ($T)(($U)a << b) : 0;"),
    "shift_right": (_BINARY, "return ($U)b < $bits ? a >> b : a >> ($bits - 1) >> 1;"),
    "popcount": (_UNARY, "return $popcount(($uint64)($unsigned)a);"),
    "clz": (_UNARY, "return $clz(($uint64)($unsigned)a) - (64 - $bits);"),
    "pow": (
        _BINARY,
        """
        if (b < 0 && a != 1 && a != ($T)-1) return 0;
        $U power = 1, square = a;
        for ($U left = b < 0 ? b & 1 : b; left != 0; left >>= 1, square *= square)
          if (left & 1) power *= square;
        return ($T)power;
        """,
    ),
}

_FLOATS = {
    "min": (_BINARY, "return a < b || a != a ? a : b;"),
    "max": (_BINARY, "return a > b || a != a ? a : b;"),
    "floordiv": (
        _BINARY,
        """
        if (b == 0) return a / b;
        $T rest = fmod$f(a, b);  // It is exact, while a / b may round up to a whole number.
        $T nearly = (a - rest) / b - (rest != 0 && (rest < 0) != (b < 0));
        $T below = floor$f(nearly);
        return nearly == 0 ? copysign$f(($T)0, a / b) : below + (nearly - below > 0.5f);
        """,
    ),
    "floormod": (
        _BINARY,
        """
        $T rest = fmod$f(a, b);
        return rest == 0 ? copysign$f(($T)0, b) : (rest < 0) != (b < 0) ? rest + b : rest;
        """,
    ),
    "rsqrt": (_UNARY, "return 1 / sqrt$f(a);"),
    "sigmoid": (
        _UNARY,
        """
        $T decay = exp$f(-fabs$f(a));
        return (a >= 0 ? 1 : decay) / (1 + decay);
        """,
    ),
    "int32_from": ("int $name($T a)", "return fabs$f(a) < 0x1p31f ? (int)a : -2147483647 - 1;"),
    "int64_from": (
        "$int64 $name($T a)",
        "return fabs$f(a) < 0x1p63f ? ($int64)a : -9223372036854775807 - 1;",
    ),
    "uint64_from": (
        "$uint64 $name($T a)",
        """
        if (a >= 0 && a < 0x1p64f) return ($uint64)a;
        return fabs$f(a) < 0x1p63f ? ($uint64)($int64)a : ($uint64)1 << 63;
        """,
    ),
    "float16_from": ("$uint16 $name($T a)", "$uint16 bits;\n$round_to_half;\nreturn bits;"),
    "bfloat16_from": (
        "$uint16 $name(float a)",
        """
        $uint32 bits = $as_uint(a);
        return a != a ? 0x7FC0 : (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
        """,
    ),
}

# Of the bits of a 16-bit float, which are in the order of the magnitudes.
_NEXT_AFTER = """
    int from = a & 0x7FFF, to = b & 0x7FFF;
    if (from > {infinity} || to > {infinity}) return 0x7FFF;
    if (a == b || (from | to) == 0) return {tie};
    if (from == 0) return (b & 0x8000) | 1;
    return from > to || ((a ^ b) & 0x8000) ? a - 1 : a + 1;
"""

_OTHERS = {
    "float32_from_float16": ("float $name($T a)", "float wide;\n$widen_half;\nreturn wide;"),
    "float32_from_bfloat16": ("float $name($T a)", "return $as_float(($uint32)a << 16);"),
    "nextafter_float16": (_BINARY, _NEXT_AFTER.format(infinity="0x7C00", tie="a")),
    "nextafter_bfloat16": (_BINARY, _NEXT_AFTER.format(infinity="0x7F80", tie="b")),
    "outside": ("bool $name($int64 index, $int64 extent)", "return index < 0 || index >= extent;"),
    "report": (
        "bool $name(${global}$int64* fault, int site, $int64 index, $int64 extent)",
        """
        if ($swap_if((${global}int*)fault, 0, site) == 0) fault[1] = index, fault[2] = extent;
        return false;
        """,
    ),
}
_REINTERPRET = "union { $T from; $R to; } bits;\nbits.from = a;\nreturn bits.to;"


class Helpers:
    """Those that a text uses. Each method gives the name to call one by."""

    def __init__(self, dialect: Dialect) -> None:
        self._dialect = dialect
        self.definitions: dict[str, str] = {}

    def named(self, operation: str, dtype: DataType | None = None) -> str:
        name = f"{operation}_{dtype}" if dtype else operation
        head, body = (
            _OTHERS.get(name) or (_FLOATS if dtype and dtype.is_float else _INTEGERS)[operation]
        )
        return self._define(name, head, body, dtype)

    def reinterpret(self, source: DataType, target: DataType) -> str:
        head, result = "$R $name($T a)", self._dialect.memory_type(target)
        return self._define(f"{source}_as_{target}", head, _REINTERPRET, source, R=result)

    def _define(self, name: str, head: str, body: str, dtype: DataType | None, **more: str) -> str:
        name, dialect = f"rx_{name}", self._dialect
        if name not in self.definitions:
            words = {**dialect.types, "name": name, "global": dialect.global_space, **more}
            if dtype:
                words |= {
                    "T": dialect.memory_type(dtype),
                    "U": dialect.types[f"uint{max(dtype.bits, 32)}"],
                    "unsigned": dialect.types[f"uint{dtype.bits}"],
                    "bits": str(dtype.bits),
                    "f": dialect.float_suffix if dtype.bits == 32 else "",
                    "register": "f" if dtype.bits == 32 else "d",
                }
            lines = textwrap.indent(textwrap.dedent(body).strip(), "  ")
            text = Template(f"{dialect.function} {head} {{\n{lines}\n}}").safe_substitute(
                dialect.builtins
            )
            self.definitions[name] = Template(text).substitute(words)
        return name
