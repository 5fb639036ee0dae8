"""Kernels for GPUs and accelerators, as teaching material wrote them in 2023."""

import shutil

import numpy as np
import pytest

import rx

pytest.importorskip("llvmlite")
X, W = np.random.default_rng(0).random((2, 32, 32), "float32")


@pytest.fixture
def sch(tvm):
    from tvm.script import tir as T

    @tvm.script.ir_module
    class Dense:
        @T.prim_func
        def main(X: T.Buffer[(32, 32), "float32"], W: T.Buffer[(32, 32), "float32"], Y: T.Buffer[(32, 32), "float32"]) -> None:  # fmt: skip
            T.func_attr({"global_symbol": "main", "tir.noalias": True})
            for i, j, k in T.grid(32, 32, 32):
                with T.block("Y"):
                    vi, vj, vk = T.axis.remap("SSR", [i, j, k])
                    with T.init():
                        Y[vi, vj] = 0.0
                    Y[vi, vj] += X[vi, vk] * W[vj, vk]

    return tvm.tir.Schedule(Dense)


def check(tvm, built, device):
    arrays = [tvm.nd.array(array, device) for array in (X, W, np.ones_like(X))]
    assert built.time_evaluator("main", device, number=1)(*arrays).mean > 0
    np.testing.assert_allclose(arrays[-1].numpy(), X @ W.T, rtol=1e-5)


def test_a_product_fetches_its_tiles_together_in_vectors(tvm, sch):
    totals = sch.cache_write("Y", 0, "local")
    i, j, k = sch.get_loops(block="Y")
    (i0, i1, i2), (j0, j1, j2) = (sch.split(loop=x, factors=[None, 4, 4]) for x in (i, j))
    k0, k1 = sch.split(loop=k, factors=[None, 8])
    sch.reorder(i0, j0, i1, j1, k0, k1, i2, j2)
    sch.reverse_compute_at(totals, j1)
    sch.bind(i0, "blockIdx.y")
    sch.bind(j0, "blockIdx.x")
    sch.bind(sch.fuse(i1, j1), "threadIdx.x")
    for operand in (0, 1):
        tile = sch.cache_read(block="Y", read_buffer_index=operand, storage_scope="shared")
        sch.compute_at(block=tile, loop=k0)
        _, thread, lanes = sch.split(sch.fuse(*sch.get_loops(tile)[-2:]), [None, 16, 4])
        sch.vectorize(lanes)
        sch.bind(thread, "threadIdx.x")
    sch.decompose_reduction("Y", k0)
    built = tvm.build(sch.mod, target="cuda")
    assert "__shared__ float X_shared[128];" in built.imported_modules[0].get_source()
    with rx.emulate_gpu():
        check(tvm, built, tvm.cuda(0))
    with pytest.raises(rx.UnsupportedError, match="to run on metal"):
        tvm.build(sch.mod, target="metal")


def test_older_names_of_targets_and_devices(tvm, sch):
    built = tvm.build(sch.mod, tvm.target.cuda(arch="sm_80"), target_host="llvm")
    assert (built.target.arch, built.target.host.kind, tvm.cl(1)) == ("sm_80", "llvm", rx.opencl(1))


@pytest.mark.skipif(not shutil.which("clang"), reason="there is no clang")
def test_tiles_in_an_accelerators_scopes_go_to_a_c_function(tvm, sch):
    from tvm.contrib import clang
    from tvm.script import tir as T

    @T.prim_func
    def description(a: T.handle, b: T.handle, c: T.handle) -> None:
        A = T.match_buffer(a, (8, 8), "float32", offset_factor=8, scope="global.left")
        B = T.match_buffer(b, (8, 8), "float32", offset_factor=8, scope="global.right")
        C = T.match_buffer(c, (8, 8), "float32", offset_factor=8, scope="global.sums")
        with T.block("root"):
            for i, j, k in T.grid(8, 8, 8):
                with T.block(""):
                    vi, vj, vk = T.axis.remap("SSR", [i, j, k])
                    C[vi, vj] = C[vi, vj] + A[vi, vk] * B[vj, vk]

    @T.prim_func
    def by_c(a: T.handle, b: T.handle, c: T.handle) -> None:
        p, q, r = T.int32(), T.int32(), T.int32()
        A = T.match_buffer(a, (8, 8), offset_factor=8, strides=[p, 1], scope="global.left")
        B = T.match_buffer(b, (8, 8), offset_factor=8, strides=[q, 1], scope="global.right")
        C = T.match_buffer(c, (8, 8), offset_factor=8, strides=[r, 1], scope="global.sums")
        with T.block("root"):
            T.reads(C[0:8, 0:8], A[0:8, 0:8], B[0:8, 0:8])
            T.writes(C[0:8, 0:8])
            T.evaluate(T.call_extern("tile", A.access_ptr("r"), B.access_ptr("r"), C.access_ptr("rw"), p, q, r, dtype="int32"))  # fmt: skip

    code = """extern "C" int tile(float *a, float *b, float *c, int p, int q, int r) {
      for (int n = 0; n < 512; ++n)
        c[n / 64 * r + n / 8 % 8] += a[n / 64 * p + n % 8] * b[n / 8 % 8 * q + n % 8];
      return 0;
    }"""
    tvm.tir.TensorIntrin.register("tile_in_c", description, by_c, override=True)
    (i, i1), (j, j1), (k, k1) = (sch.split(loop, [None, 8]) for loop in sch.get_loops("Y"))
    sch.reorder(i, j, k, i1, j1, k1)
    tile = sch.blockize(i1)
    for operand, scope in enumerate(["global.left", "global.right"]):
        sch.compute_at(sch.cache_read(tile, operand, storage_scope=scope), k)
    sch.reverse_compute_at(sch.cache_write(tile, 0, storage_scope="global.sums"), j)
    sch.decompose_reduction(tile, k)
    sch.tensorize(tile, "tile_in_c")
    sch.annotate(i, "pragma_import_llvm", clang.create_llvm(code))
    check(tvm, tvm.build(sch.mod, target="llvm"), tvm.cpu())
