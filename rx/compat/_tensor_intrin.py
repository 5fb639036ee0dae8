"""Some of TVM's tensor intrinsics, under its names.

Each describes what one processor's instruction computes, and is implemented by plain loops that
run on any.
"""

from __future__ import annotations

from rx.script import from_source
from rx.tir import PrimFunc, TensorIntrin

_KERNEL = """
@T.prim_func
def f(a: T.handle, b: T.handle, c: T.handle):
    A = T.match_buffer(a, {shapes[0]}, "{dtypes[0]}", scope="{scopes[0]}", offset_factor=1)
    B = T.match_buffer(b, {shapes[1]}, "{dtypes[1]}", scope="{scopes[1]}", offset_factor=1)
    C = T.match_buffer(c, {shapes[2]}, "{dtypes[2]}", scope="{scopes[2]}", offset_factor=1)
    with T.sblock("root"):
        for {loops} in T.grid(*{extents}):
            with T.sblock("update"):
                {axes} = T.axis.remap("{kinds}", [{loops}])
                {c} = {c} + T.Cast("{dtypes[2]}", {a}) * T.Cast("{dtypes[2]}", {b})
"""
_GLOBAL = "global global global"


def _register(name: str, dtypes: str, scopes: str, formula: str, **extents: int) -> str:
    """`formula` has the axes of the three buffers, of which `k` is summed."""
    indices = formula.split()
    elements = (
        f"{n}[{', '.join(f'v{i}' for i in axes).replace('v0', '0')}]"
        for n, axes in zip("ABC", indices, strict=True)
    )
    kernel: PrimFunc = from_source(
        _KERNEL.format(
            shapes=[[extents.get(i, 1) for i in axes] for axes in indices],
            dtypes=dtypes.split(),
            scopes=scopes.split(),
            loops=", ".join(extents),
            extents=list(extents.values()),
            axes=", ".join(f"v{i}" for i in extents),
            kinds="".join("R" if i == "k" else "S" for i in extents),
            **dict(zip("abc", elements, strict=True)),
        )
    )
    TensorIntrin.register(name, kernel, kernel)
    return name


def _dots(name: str, dtypes: str, lanes: int, depth: int = 4) -> str:
    return _register(name, dtypes, _GLOBAL, "k ik i", i=lanes, k=depth)


def _dot(name: str, dtypes: str) -> str:
    return _register(name, dtypes, "shared shared local", "k k 0", k=4)


VNNI_DOT_16x4_INTRIN = _dots("dot_16x4_vnni", "uint8 int8 int32", 16)
AVX512_DOT_16x4_INTRIN = _dots("dot_16x4_avx512", "uint8 int8 int32", 16)
ARM_DOT_4x4_i8_NEON_INTRIN = _dots("dot_4x4_i8i8s32_neon", "int8 int8 int32", 4)
ARM_DOT_4x4_i8_SDOT_INTRIN = _dots("dot_4x4_i8i8s32_sdot", "int8 int8 int32", 4)
ARM_DOT_4x4_u8_UDOT_INTRIN = _dots("dot_4x4_u8u8u32_udot", "uint8 uint8 uint32", 4)
ARM_DOT_4x4_u8_HDOT_INTRIN = _dots("dot_4x4_u8u8i32_hdot", "uint8 uint8 int32", 4)
VRMPY_u8u8i32_INTRIN = _dots("dot_32x4_u8u8i32_vrmpy", "uint8 uint8 int32", 32)
VRMPY_u8i8i32_INTRIN = _dots("dot_32x4_u8i8i32_vrmpy", "uint8 int8 int32", 32)
VDMPY_i16i16i32_INTRIN = _dots("dot_product_32x2_i16i16i32_vdmpy", "int16 int16 int32", 32, 2)
DP4A_S8S8S32_INTRIN = _dot("dp4a_s8s8s32", "int8 int8 int32")
DP4A_S8U8S32_INTRIN = _dot("dp4a_s8u8s32", "int8 uint8 int32")
DP4A_U8S8S32_INTRIN = _dot("dp4a_u8s8s32", "uint8 int8 int32")
DP4A_U8U8U32_INTRIN = _dot("dp4a_u8u8u32", "uint8 uint8 uint32")
AMDGPU_SDOT4_INTRIN = _dot("sdot4", "int8 int8 int32")
WMMA_SYNC_16x16x16_f16f16f32_INTRIN, WMMA_SYNC_16x16x16_f16f16f16_INTRIN = (
    _register(
        f"wmma_sync_16x16x16_f16f16f{bits}",
        f"float16 float16 float{bits}",
        "wmma.matrix_a wmma.matrix_b wmma.accumulator",
        "ik kj ij",
        **dict.fromkeys("ijk", 16),
    )
    for bits in (32, 16)
)
dot_product_16x4_u8i8i32_desc = TensorIntrin.get(VNNI_DOT_16x4_INTRIN).desc
