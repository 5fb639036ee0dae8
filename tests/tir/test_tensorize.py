from random import Random

import numpy as np
import pytest
from support.kernels import kernel, run_native, run_reference
from support.schedules import arguments, matmul

import rx
from rx import te
from rx.script import from_source
from rx.tir import Schedule, ScheduleError, TensorIntrin
from rx.tir.schedule.analysis import (
    get_auto_tensorize_mapping_info,
    get_tensorize_loop_mapping,
    has_block,
    is_output_block,
)
from rx.tir.schedule.testing import verify_trace_roundtrip
from rx.tir.schedule.transform import tile_with_tensor_intrin

TILE = """
for i, j, k in T.grid(2, 4, 3):
    with T.sblock("tile"):
        vi, vj, vk = T.axis.remap("SSR", [i, j, k])
        C[vi, vj] = C[vi, vj] + A[vi, vk] * B[vk, vj]
"""
BY_ROWS = """
for k, i in T.grid(3, 2):
    C[i, 0:4] = C[i, 0:4] + T.Broadcast(A[i, k], 4) * B[k, 0:4]
"""
BUFFERS = {"A": "int32[2, 3]", "B": "int32[3, 4]", "C": "int32[2, 4]"}
TensorIntrin.register("tile", kernel(TILE, **BUFFERS), kernel(BY_ROWS, **BUFFERS))


def assert_multiplies(sch, func, seed=0):
    verify_trace_roundtrip(sch, func)
    after = sch.mod["main"]
    rx.assert_structural_equal(from_source(after.script()), after)
    for run in (run_reference, run_native):
        a, b, c = arguments(func, seed)
        run(after, a, b, c)
        np.testing.assert_equal(c, a @ b, after.script())


def tiled(func, *sizes):
    sch = Schedule(func)
    pairs = [sch.split(loop, [None, n]) for loop, n in zip(sch.get_loops("Y"), sizes, strict=True)]
    outer, inner = zip(*pairs, strict=True)
    sch.reorder(*outer, *inner)
    return sch, outer, inner


@pytest.mark.parametrize("seed", range(6))
def test_an_intrinsic_of_any_size_takes_the_place_of_a_random_tile(seed):
    random, func = Random(seed), matmul()
    sizes = [random.choice(divisors) for divisors in ([2, 4, 8], [2, 3, 4, 12], [2, 3, 6])]
    sch, outer, inner = tiled(func, *sizes)
    if seed % 2:
        sch.decompose_reduction("Y", outer[2])
    sch.tensorize(inner[0], "product")
    assert "T.match_buffer(Y[" in sch.mod.script()
    assert_multiplies(sch, func)


@pytest.mark.parametrize("seed", range(3))
def test_symbolic_sizes_are_padded_to_the_tiles_of_an_intrinsic(seed):
    sch = Schedule(func := matmul(te.var("n"), 6, te.var("m")))
    assert tile_with_tensor_intrin(sch, "Y", "tile") is None
    assert not sch.trace.insts
    sch.tensorize(tile_with_tensor_intrin(sch, "Y", "tile", allow_padding=True), "tile")
    assert "T.Broadcast" in sch.mod.script()
    assert_multiplies(sch, func, seed)


@pytest.mark.parametrize("seed", range(3))
def test_a_tile_at_the_edge_keeps_its_predicate(seed):
    sch, _, inner = tiled(func := matmul(te.var("n"), 6, te.var("m")), 2, 4, 3)
    block = sch.blockize(inner[0])
    assert "T.where(v_i_o * 2 + i_1 < n" in sch.mod.script()
    assert_multiplies(sch, func, seed)
    with pytest.raises(ScheduleError, match=r"block `Y_o` is not 'tile': it has `if"):
        sch.tensorize(block, "tile")


def test_a_predicate_that_leaves_one_step_still_guards_it():
    sch = Schedule(func := matmul(depth=1))
    sch.blockize(sch.split(sch.get_loops("Y")[2], [2, 3])[0])
    assert_multiplies(sch, func)


def test_handles_outlive_the_axes_of_their_blocks():
    sch, _, inner = tiled(matmul(), 2, 4, 3)
    block = sch.get_block("Y")
    outer = sch.blockize(inner[1])
    sch.blockize(inner[2])
    assert [axis.var.name for axis in sch.get(block).iter_vars] == ["v_k_i_i"]
    assert sch.get(outer).name_hint == "Y_o"


@pytest.mark.parametrize(
    ("old", "new", "reason"),
    [
        ("(2, 4, 3)", "(2, 4, 2)", "loop `k` has 2 steps, but the description's has 3"),
        ("] + A", "] - A", r"it has `C\[i, j\] - .* where the description has `C\[i, j\] \+"),
        ("B[vk, vj]", "B[vj, vk]", r"it has `B\[j, k\]` where the description has `B\[k, j\]`"),
        ("= C[vi, vj]", "= C[vi + 1, vj]", r"it has `C\[i \+ 1, j\]`"),
        ("A[vi, vk]", "A[vi + A[0, 0], vk]", "where the description has `A"),
        ("B[vk, vj]", "C[vk, vj]", "`C` would be both an output of the intrinsic and another"),
    ],
)
def test_only_the_very_computation_is_replaced(old, new, reason):
    sch = Schedule(func := kernel(TILE.replace(old, new), **dict.fromkeys("ABC", "int32[4, 4]")))
    with pytest.raises(ScheduleError, match=reason):
        sch.tensorize(sch.get_loops("tile")[0], "tile")
    assert sch.mod["main"] is func


def test_the_scopes_and_dtypes_must_be_the_intrinsics():
    sch, _, inner = tiled(matmul(), 2, 4, 3)
    sch.cache_read("Y", 0, "local")
    with pytest.raises(ScheduleError, match="`A_local` is int32 in the scope 'local', but"):
        sch.tensorize(inner[0], "tile")


def test_registering_checks_the_signatures_and_the_name():
    desc = TensorIntrin.get("tile").desc
    with pytest.raises(ValueError, match=r"implementation takes int32\[3, 2\]"):
        TensorIntrin(desc, kernel(BY_ROWS, **BUFFERS | {"A": "int32[3, 2]"}))
    with pytest.raises(ValueError, match="registered already"):
        TensorIntrin.register("tile", desc, desc, override=False)
    with pytest.raises(rx.Error, match=r"(?s)no tensor intrinsic is registered as 'tiel'.*tile"):
        TensorIntrin.get("tiel")
    assert TensorIntrin.get("tiel", allow_missing=True) is None


def test_a_convolution_is_fused_into_a_product():
    x, w = te.placeholder((2, 5, 3), "int32", "X"), te.placeholder((2, 3, 8), "int32", "W")
    r, c = te.reduce_axis((0, 2), "r"), te.reduce_axis((0, 3), "c")
    y = te.compute((2, 4, 8), lambda n, h, o: te.sum(x[n, h + r, c] * w[r, c, o], [r, c]), name="Y")
    sch, desc = Schedule(func := te.create_prim_func([x, w, y])), TensorIntrin.get("tile").desc
    (fusion,) = get_auto_tensorize_mapping_info(sch, "Y", desc).mappings
    assert fusion.is_equivalent_to(
        rx.tir.IndexMap.from_func(lambda n, h, o, r, c: (n * 4 + h, o, r * 3 + c))
    )
    for which, layout in (
        (("read", 0), lambda n, h, r, c: (n * 4 + h, r * 3 + c)),
        (("read", 1), lambda o, r, c: (r * 3 + c, o)),
        (("write", 0), lambda n, h, o: (n * 4 + h, o)),
    ):
        sch.reindex("Y", which)
        sch.transform_layout("Y", which, layout)
    sch.transform_block_layout("Y", fusion)
    paired = get_tensorize_loop_mapping(sch, "Y", desc).loop_map.items()
    assert {a.stmt.loop_var.name: b.loop_var.name for a, b in paired} == {
        "ax0": "i",
        "ax1": "j",
        "ax2": "k",
    }
    sch.tensorize(tile_with_tensor_intrin(sch, "Y", "tile"), "tile")
    verify_trace_roundtrip(sch, func)
    a, b, result = arguments(func, 0)
    run_native(sch.mod["main"], a, b, result)
    np.testing.assert_equal(result, a[:, :-1] @ b[0] + a[:, 1:] @ b[1])
    assert (has_block(sch, "Y_o"), has_block(sch, "Y")) == (True, False)
    assert (is_output_block(sch, "Y_reindex"), is_output_block(sch, "Y_o")) == (True, False)


def test_tvms_intrinsics_compute_what_they_describe():
    from rx.compat._tensor_intrin import VNNI_DOT_16x4_INTRIN

    x, w = te.placeholder((3, 8), "uint8", "X"), te.placeholder((32, 8), "int8", "W")
    k = te.reduce_axis((0, 8), "k")

    def element(i, j):
        return te.sum(x[i, k].astype("int32") * w[j, k].astype("int32"), axis=k)

    sch = Schedule(te.create_prim_func([x, w, te.compute((3, 32), element, name="Y")]))
    sch.tensorize(tile_with_tensor_intrin(sch, "Y", VNNI_DOT_16x4_INTRIN), VNNI_DOT_16x4_INTRIN)
    random, result = np.random.default_rng(0), np.empty((3, 32), "int32")
    a, b = random.integers(0, 256, (3, 8), "uint8"), random.integers(-128, 128, (32, 8), "int8")
    run_native(sch.mod["main"], a, b, result)
    np.testing.assert_equal(result, a.astype("int32") @ b.T.astype("int32"))


def test_tvms_workloads_agree_with_numpy():
    from rx.compat import _workloads

    def result(tensors):
        *given, out = (np.random.default_rng(0).random(tuple(map(int, t.shape))) for t in tensors)
        run_reference(te.create_prim_func(tensors), *given, out)
        return *given, out

    dtypes = {"in_dtype": "float64", "out_dtype": "float64"}
    a, b, out = result(_workloads.matmul_relu(2, 3, 4, **dtypes))
    np.testing.assert_allclose(out, a @ b)
    a, b, out = result(_workloads.batch_matmul_nkkm(2, 3, 4, 5, **dtypes))
    np.testing.assert_allclose(out, a @ b)
    x, w, out = result(_workloads.conv2d_nhwc(1, 5, 5, 4, 6, 2, 2, 1, 2, 2, **dtypes))
    padded = np.pad(x, [(0, 0), (1, 1), (1, 1), (0, 0)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (1, 2))
    windows = windows[:, ::2, ::2, :, ::2, ::2].reshape(1, 3, 3, 2, 2, 2, 2)
    expected = np.einsum("nhwgcrs,rscgo->nhwgo", windows, w.reshape(2, 2, 2, 2, 3))
    np.testing.assert_allclose(out, expected.reshape(out.shape))


def test_an_intrinsic_takes_its_tile_from_a_packed_buffer():
    sch, _, inner = tiled(func := matmul(), 2, 4, 3)
    sch.cache_read("Y", 1, "global")
    sch.transform_layout("Y", ("read", 1), lambda k, j: (j // 4, k // 3, k % 3, j % 4))
    sch.tensorize(inner[0], "tile")
    assert "_o, 0:3, 0:4]" in sch.mod.script()
    assert_multiplies(sch, func)
