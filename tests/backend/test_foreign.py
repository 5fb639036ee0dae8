"""Kernels that call C functions and LLVM's intrinsics."""

import shutil

import numpy as np
import pytest
from support.executors import assert_survives
from support.kernels import kernel

import rx
from rx.compat._clang import create_llvm
from rx.ir import (
    ArgumentError,
    BoundsError,
    KindError,
    RunError,
    UnknownNameError,
    UnsupportedError,
)
from rx.script import ir as I
from rx.script import relax as R
from rx.script import tir as T

pytest.importorskip("llvmlite")
needs_clang = pytest.mark.skipif(not shutil.which("clang"), reason="needs clang")

# Its name is also that of the function which the emitter writes.
ADD = "define i32 @kernel(i32 %a, i32 %b) {\n  %c = add i32 %a, %b\n  ret i32 %c\n}"


def built(body, array, code=None):
    pragma = f"T.attr(0, 'pragma_import_llvm', {code!r})\n" if code else ""
    func = kernel(pragma + body, A=f"{array.dtype}[{', '.join(map(str, array.shape))}]")
    assert_survives(func)
    rx.build(func)(array)
    return array.tolist()


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("A[0] = T.call_pure_extern('float32', 'cbrtf', T.float32(A[3] * 2))", [2, 2, 3, 4]),
        ("A[0] = T.call_extern('int64', 'strlen', 'a \"\\\\ é')", [7, 2, 3, 4]),
        ("T.call_extern('handle', 'memcpy', A.data, A.ptr_to([2]), T.int64(8))", [3, 4, 3, 4]),
        (
            "end = T.call_extern('handle', 'memchr', A.data, 3, T.int64(16))\n"
            "if not T.isnullptr(end):\n"
            "    T.call_extern('', 'memset', end, 0, T.int64(4))",
            [1, 2, 0, 4],
        ),
        (
            "old = T.call_pure_extern('int64', 'strlen', A.data)\nA[0] = 0\nA[1] = old",
            [0, 1, 3, 4],
        ),
        (
            "C = T.alloc_buffer((2, 2), 'int32', strides=[3, 1])\n"
            "for i, j in T.grid(2, 2):\n"
            "    C[i, j] = A[2 * i + j]\n"
            "T.call_extern('', 'memcpy', A.data, C.data, T.int64(16))",
            [1, 2, 0, 3],
        ),
    ],
)
def test_functions_of_the_process(body, expected):
    assert built(body, np.int32([1, 2, 3, 4])) == expected


def test_no_step_moves_an_access_past_a_pointer():
    body = """
with T.sblock("root"):
    C = T.alloc_buffer((64, 64), "int32")
    D = T.alloc_buffer((64, 64), "int32")
    for i, j in T.grid(64, 64):
        C[i, j] = A[i, j] + 1
    T.call_extern("", "memset", T.address_of(C[1, 0]), 0, T.int64(256))
    for i in range(64):
        for j in range(64):
            D[i, j] = C[i, j]
        T.call_extern("", "memcpy", A.ptr_to([i, 0]), D.ptr_to([i, 0]), T.int64(256))
    for i, k in T.grid(64, 64):
        A[i, 0] += T.Cast("int32", T.call_pure_extern("int64", "strlen", A.ptr_to([i, 0])))
"""
    expected = np.ones((64, 64), "int32")
    expected[:, 0], expected[1] = 65, 0
    assert built(body, np.zeros((64, 64), "int32")) == expected.tolist()


def test_intrinsics():
    body = """
A[0] = T.call_llvm_pure_intrin("int32", "llvm.ctlz", A[0], False)
A[1] = T.call_llvm_pure_intrin(T.llvm_lookup_intrinsic_id("llvm.ctpop.i32"), T.uint32(1), A[1], dtype="int32")
A[4:8] = T.call_llvm_pure_intrin("int32x4", "llvm.smax", A[3:7], T.int32x4(5)) + 1
A[2] = T.call_llvm_intrin("int32", "llvm.vector.reduce.add", A[4:8])
T.call_llvm_intrin("", "llvm.prefetch", A.data, 0, 3, 1)
"""
    assert built(body, np.int32([1, 7, 0, 4, 5, 6, 7, 8])) == [31, 3, 27, 4, 6, 6, 7, 8]


def test_a_file_is_read_anew_for_each_build(tmp_path):
    body, path = "A[0] = T.call_extern('int32', 'kernel', A[0], A[1])", tmp_path / "code.ll"
    for text, expected in ((ADD, 8), (ADD.replace("add", "mul"), 15)):
        path.write_text(text)
        assert built(body, np.int32([3, 5]), str(path))[0] == expected


@pytest.mark.parametrize(
    ("call", "code", "error", "words"),
    [
        ("extern('int32', 'no_such_function')", None, UnknownNameError, "`no_such_function`"),
        ("extern('int32', 'kernal', 1, 2)", ADD, UnknownNameError, "did you mean `kernel`"),
        (
            "extern('int32', 'kernel', 1, 2)",
            f"{ADD}\n@x = external global i8\n@y = global ptr @x",
            UnknownNameError,
            "`x`",
        ),
        ("extern('int32', 'kernel', 1.0, 2)", ADD, KindError, r"takes \(i32, i32\)"),
        ("extern('int64', 'kernel', 1, 2)", ADD, KindError, "gives i32"),
        ("extern('int32', 'f\"()')", None, ArgumentError, "not the name"),
        ("extern('int32', 'f')", "int f();", ArgumentError, "cannot be used"),
        ("extern('int32', 'f')", 'target triple = "nvptx64-nvidia-cuda"', ArgumentError, "nvptx64"),
        ("extern('int32', 'f')", "missing.ll", ArgumentError, "no file"),
        ("llvm_intrin('int32', 'llvm.nothing', A[0])", None, KindError, "no `llvm.nothing`"),
        ("llvm_intrin('int32', 'llvm.ctpop', 1.0)", None, KindError, r"takes \(float\)"),
        ("llvm_intrin('int32', 'llvm.amdgcn.workitem.id.x')", None, RunError, "this processor"),
    ],
)
def test_mistakes(call, code, error, words):
    with pytest.raises(error, match=words):
        built(f"A[0] = T.call_{call}", np.int32([1]), code)


def test_a_window_for_a_function_lies_in_its_buffer():
    body = """
for i in range(3):
    with T.sblock("b"):
        W = T.match_buffer(A[2 * i : 2 * i + 2], (2,), offset_factor=1)
        T.call_extern("", "memset", W.access_ptr("w"), 0, T.int64(8))
"""
    with pytest.raises(BoundsError, match="index 5 is out of range"):
        built(body, np.ones(5, "int32"))


def test_only_a_built_kernel_reaches_native_code():
    @I.ir_module
    class Copies:
        @T.prim_func
        def copy(A: T.Buffer((2,), "int32"), B: T.Buffer((2,), "int32")):
            T.call_extern("handle", "memcpy", B.data, A.data, T.int64(8))

        @R.function
        def main():
            with R.dataflow():
                y = R.call_tir(Copies.copy, (R.const([1, 2], "int32"),), R.Tensor((2,), "int32"))
                R.output(y)
            return y

    with pytest.raises(UnsupportedError, match="`memcpy`, which is native code"):
        rx.run(Copies)
    rx.assert_structural_equal(rx.transform.FoldConstant()(Copies), Copies)
    assert rx.VirtualMachine(rx.build(Copies), rx.cpu())["main"]().numpy().tolist() == [1, 2]


TILE = """
extern "C" int tmm(float *c, float *a, float *b, int sa, int sb, int sc) {
  for (int i = 0; i < 16; ++i)
    for (int j = 0; j < 16; ++j)
      for (int k = 0; k < 16; ++k) c[i * sc + j] += a[i * sa + k] * b[j * sb + k];
  return 0;
}
"""


@needs_clang
def test_tensorize_onto_a_function_in_c(tmp_path):
    def product(m, n, depth, **layout):
        @T.prim_func
        def main(a: T.handle, b: T.handle, c: T.handle):
            A = T.match_buffer(a, (m, depth), **layout)
            B = T.match_buffer(b, (n, depth), **layout)
            C = T.match_buffer(c, (m, n), **layout)
            with T.sblock("root"):
                for i, j, k in T.grid(m, n, depth):
                    with T.sblock("update"):
                        vi, vj, vk = T.axis.remap("SSR", [i, j, k])
                        C[vi, vj] = C[vi, vj] + A[vi, vk] * B[vj, vk]

        return main

    @T.prim_func
    def in_c(a: T.handle, b: T.handle, c: T.handle):
        sa, sb, sc = T.int32(), T.int32(), T.int32()
        A = T.match_buffer(a, (16, 16), offset_factor=16, strides=[sa, 1])
        B = T.match_buffer(b, (16, 16), offset_factor=16, strides=[sb, 1])
        C = T.match_buffer(c, (16, 16), offset_factor=16, strides=[sc, 1])
        with T.sblock("root"):
            T.reads(C[0:16, 0:16], A[0:16, 0:16], B[0:16, 0:16])
            T.writes(C[0:16, 0:16])
            pointers = C.access_ptr("w"), A.access_ptr("r"), B.access_ptr("r")
            T.evaluate(T.call_extern("tmm", *pointers, sa, sb, sc, dtype="int32"))

    rx.tir.TensorIntrin.register("test.tmm", product(16, 16, 16), in_c, override=True)
    sch = rx.tir.Schedule(product(32, 48, 64))
    (i, ii), (j, ji), (k, ki) = (sch.split(x, [None, 16]) for x in sch.get_loops("update"))
    sch.reorder(i, j, k, ii, ji, ki)
    sch.tensorize(ii, "test.tmm")
    sch.annotate(i, "pragma_import_llvm", create_llvm(TILE, output=tmp_path / "tile.ll"))
    assert_survives(sch.mod)
    a, b = (np.random.default_rng(n).random((n, 64), "float32") for n in (32, 48))
    c, lib = np.zeros((32, 48), "float32"), rx.build(sch.mod)
    lib(a, b, c)
    np.testing.assert_allclose(c, a @ b.T, rtol=1e-5)
    assert "tmm" in (tmp_path / "tile.ll").read_text()


@needs_clang
def test_clang_says_what_is_wrong():
    with pytest.raises(ArgumentError, match="undeclared identifier 'y'"):
        create_llvm(["int f();", "int g() { return f() + y; }"])
