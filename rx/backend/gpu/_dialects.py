"""Where OpenCL C and CUDA C++ differ."""

from __future__ import annotations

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
    shared="__local",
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
