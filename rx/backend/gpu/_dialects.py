"""The words of OpenCL C and CUDA C++: where the two differ, and which are not free as names."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import NamedTuple

from rx.ir import DataType, UnsupportedError


class Dialect(NamedTuple):
    name: str
    preamble: str
    types: Mapping[str, str]  # As memory holds them. A 16-bit float is its bits, a bool a byte.
    long_suffix: str  # Of a 64-bit literal.
    float_suffix: str  # Of a function of the C library, for float32.
    kernel: str
    fixed_block: str  # Tells the compiler the size of a block.
    any_block: str
    function: str
    global_space: str
    restrict: str
    shared: str
    shared_space: str  # Of a pointer.
    pool_parameter: str  # One of these two declares the shared memory that a launch sizes.
    pool_declaration: str
    barrier: str
    coordinates: Mapping[str, str]  # By a thread's tag, and "gridDim.x" and so on.
    builtins: Mapping[str, str]  # For `_helpers`.

    def memory_type(self, dtype: DataType) -> str:
        if dtype not in self.types:
            raise UnsupportedError(f"there is no {self.name} code for dtype {dtype or 'void'}")
        return self.types[dtype]

    def value_type(self, dtype: DataType) -> str:
        return "bool" if dtype == "bool" else self.memory_type(dtype)


def _types(signed: list[str], unsigned: list[str]) -> dict[str, str]:
    types = {"float32": "float", "float64": "double", "bool": unsigned[0]}
    for bits, with_sign, without in zip((8, 16, 32, 64), signed, unsigned, strict=True):
        types |= {f"int{bits}": with_sign, f"uint{bits}": without}
    return types | dict.fromkeys(("float16", "bfloat16"), unsigned[1])


_OPENCL_COORDINATES = {
    "blockIdx": "get_group_id",
    "threadIdx": "get_local_id",
    "gridDim": "get_num_groups",
    "blockDim": "get_local_size",
}

OPENCL = Dialect(
    name="OpenCL",
    preamble="#pragma OPENCL FP_CONTRACT OFF",
    types=_types(["char", "short", "int", "long"], ["uchar", "ushort", "uint", "ulong"]),
    long_suffix="L",
    float_suffix="",
    kernel="__kernel void",
    fixed_block="__attribute__((reqd_work_group_size({x}, {y}, {z})))",
    any_block="",
    function="static inline",
    global_space="__global ",
    restrict="restrict",
    # Otherwise PoCL keeps an element with a constant index in a register across a barrier.
    shared="volatile __local",
    shared_space="__local ",
    pool_parameter="__local ulong* rx_shared",
    pool_declaration="",
    barrier="barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);",
    coordinates={
        f"{name}.{axis}": f"{function}({number})"
        for name, function in _OPENCL_COORDINATES.items()
        for number, axis in enumerate("xyz")
    },
    builtins={
        "swap_if": "atomic_cmpxchg",
        "popcount": "popcount",
        "clz": "clz",
        "as_float": "as_float",
        "as_uint": "as_uint",
        "widen_half": "wide = vload_half(0, (const half*)&a)",
        "round_to_half": "vstore_half_rte(a, 0, (half*)&bits)",
    },
)

CUDA = Dialect(
    name="CUDA",
    preamble="""\
// Compile with --fmad=false.
#ifndef INFINITY
#define INFINITY __uint_as_float(0x7F800000)
#define NAN __uint_as_float(0x7FC00000)
#endif""",
    types=_types(
        ["signed char", "short", "int", "long long"],
        ["unsigned char", "unsigned short", "unsigned", "unsigned long long"],
    ),
    long_suffix="LL",
    float_suffix="f",
    kernel='extern "C" __global__ void',
    fixed_block="__launch_bounds__({threads})",
    any_block="__launch_bounds__(1024)",
    function="static __device__ inline",
    global_space="",
    restrict="__restrict__",
    shared="__shared__",
    shared_space="",
    pool_parameter="",
    pool_declaration="extern __shared__ unsigned long long rx_shared[];",
    barrier="__syncthreads();",
    coordinates={tag: tag for tag in OPENCL.coordinates},
    builtins={
        "swap_if": "atomicCAS",
        "popcount": "__popcll",
        "clz": "__clzll",
        "as_float": "__uint_as_float",
        "as_uint": "__float_as_uint",
        # NVRTC comes without the header that has these two.
        "widen_half": 'asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(a))',
        "round_to_half": 'asm("cvt.rn.f16.f$bits %0, %1;" : "=h"(bits) : "$register"(a))',
    },
)

DIALECTS = {"opencl": OPENCL, "cuda": CUDA}

_LONGEST_NAME = 64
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
        name = stem = "_".join(re.findall("[A-Za-z0-9]+", hint))[:_LONGEST_NAME].rstrip("_") or "v"
        if stem[0].isdigit() or f"{stem}_".startswith("rx_"):
            name = stem = f"v_{stem}"
        while name in self._taken:
            self._counts[stem] = self._counts.get(stem, 0) + 1
            name = f"{stem}_{self._counts[stem]}"
        self._taken.add(name)
        return f"{name}_" if _RESERVED.fullmatch(name) else name
