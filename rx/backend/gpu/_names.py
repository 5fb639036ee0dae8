"""Identifiers for a program's names, which may be any text."""

from __future__ import annotations

import re

_LONGEST = 64
_KEYWORDS = """
    alignas alignof and and_eq asm auto bitand bitor bool break case catch class compl concept const
    const_cast constant consteval constexpr constinit continue co_await co_return co_yield decltype
    default delete do dynamic_cast else enum explicit export extern false for friend generic global
    goto if inline kernel local mutable namespace new noexcept not not_eq nullptr operator or or_eq
    pipe private protected public read_only read_write register reinterpret_cast requires restrict
    return signed sizeof static static_assert static_cast struct switch template this thread_local
    throw true try typedef typeid typename typeof union unsigned using vec_step virtual void
    volatile while write_only xor xor_eq
"""
# What a compiler defines, and what the emitter calls.
_PREDEFINED = """
    assert barrier blockDim blockIdx enqueue_kernel errno gridDim i386 linux main printf threadIdx
    unix warpSize
"""
LIBRARY_FUNCTIONS = """
    acos acosh asin asinh atan atan2 atanh ceil copysign cos cosh erf exp exp10 exp2 fabs floor fma
    fmod hypot isnan ldexp log log10 log1p log2 nextafter pow rint sin sinh sqrt tan tanh trunc
""".split()
_RESERVED = re.compile(
    rf"""{"|".join([*_KEYWORDS.split(), *_PREDEFINED.split()])}
    | ({"|".join(LIBRARY_FUNCTIONS)})f?
    | (u?(char|short|int|long)|half|float|double|bool)\d* | \w+_t    # Types.
    | [A-Z][A-Z\d_]*[A-Z][A-Z\d_]*[A-Z\d] | M_\w+                    # Macros.
    | (cl|cles|CL|CLK|get)_\w+ | cuda[A-Z]\w*""",
    re.VERBOSE,
)


class Names:
    """Gives out identifiers that are distinct, and that mean nothing to either compiler."""

    def __init__(self) -> None:
        self._taken: set[str] = set()
        self._counts: dict[str, int] = {}

    def fresh(self, hint: str) -> str:
        name = stem = "_".join(re.findall("[A-Za-z0-9]+", hint))[:_LONGEST].rstrip("_") or "v"
        if stem[0].isdigit() or f"{stem}_".startswith("rx_"):
            name = stem = f"v_{stem}"
        while name in self._taken:
            self._counts[stem] = self._counts.get(stem, 0) + 1
            name = f"{stem}_{self._counts[stem]}"
        self._taken.add(name)
        return f"{name}_" if _RESERVED.fullmatch(name) else name
