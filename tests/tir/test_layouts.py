from random import Random

import numpy as np
import pytest
from support.kernels import kernel, run_native, run_reference
from support.schedules import KERNELS, arguments, blur, matmul

import rx
from rx import te, tir
from rx.tir import IndexMap, Schedule, ScheduleError
from rx.tir.schedule.analysis import suggest_index_map
from rx.tir.schedule.testing import verify_trace_roundtrip


def block(store, extents="6", kinds="S", init="", **params):
    """A kernel of one block "b", whose axes are `i` and `k`."""
    axes = ", ".join("ik"[: len(kinds)])
    loops = axes.replace("i", "x").replace("k", "y")
    lines = [
        f"for {loops} in T.grid({extents}):",
        '    with T.sblock("b"):',
        f'        {axes} = T.axis.remap("{kinds}", [{loops}])',
        *([f"        with T.init(): {init}"] if init else []),
        f"        {store}",
    ]
    return kernel("\n".join(lines), **{"A": "int32[6]", "B": "int32[6]"} | params)


def assert_keeps_results(sch, func, seed=0):
    verify_trace_roundtrip(sch, func)
    run_reference(func, *(expected := arguments(func, seed)))
    for run in (run_reference, run_native):
        run(sch.mod["main"], *(actual := arguments(func, seed)))
        np.testing.assert_equal(actual, expected, sch.mod.script())


@pytest.mark.parametrize("run", [run_reference, run_native])
def test_parameters_take_the_new_layout_with_its_padding(run):
    sch = Schedule(func := matmul(5, 7, 3))
    sch.transform_layout("Y", "A", lambda i, k: (i // 2, k, i % 2), pad_value=0)
    sch.transform_layout("Y", "B", IndexMap.from_func(lambda k, j: (j, k)))
    sch.transform_layout("Y", ("write", 0), lambda i, j: (j // 4, i, j % 4), lambda a, i, b: -i)
    verify_trace_roundtrip(sch, func)
    a, b, _ = arguments(func, 0)
    packed = np.pad(a, [(0, 1), (0, 0)]).reshape(3, 2, 3).transpose(0, 2, 1).copy()
    run(sch.mod["main"], packed, b.T.copy(), result := np.full((2, 5, 4), 99, "int32"))
    expected = np.column_stack([a @ b, -np.arange(5)])
    np.testing.assert_equal(result.transpose(1, 0, 2).reshape(5, 8), expected)


@pytest.mark.parametrize("seed", range(3))
def test_a_map_may_use_sizes_and_samples(seed):
    n, m = te.var("n", "int64"), te.var("m", "int64")
    sch = Schedule(func := matmul(n, m, 4, relu=True), seed=seed)
    lanes = sch.sample_categorical([2, 3, 5], [0.3, 0.3, 0.4])
    sch.transform_layout("Y", "Y", lambda i, j: i * m + j)
    sch.transform_layout("Y", "Y", lambda i: (i // lanes, "axis_separator", i % lanes), 1)
    sch.transform_block_layout("C", lambda i, j: j * n + i)
    assert sch.get(sch.get_block("Y")).writes[0].buffer.axis_separators == (1,)
    assert_keeps_results(sch, func, seed)


def test_a_promise_of_injectivity_is_tried_where_that_is_cheap():
    sch = Schedule(func := matmul(7, 2, 2, relu=True))
    with pytest.raises(ScheduleError, match="assume_injective_transform=True"):
        sch.transform_layout("Y", "Y", lambda i, j: (i * 3 % 7, j))
    with pytest.raises(ScheduleError, match="moves two elements"):
        sch.transform_layout("Y", "Y", lambda i, j: (i % 6, j), assume_injective_transform=True)
    sch.transform_layout("Y", "Y", lambda i, j: (i * 3 % 7, j), assume_injective_transform=True)
    assert_keeps_results(sch, func)


def test_a_kernel_with_callers_keeps_its_parameters():
    builder, x = rx.BlockBuilder(), rx.Var("x", rx.TensorStructInfo((4, 4), "float32"))
    with builder.function("f", [x]):
        double = builder.emit_te(
            lambda a: te.compute(a.shape, lambda i, j: a[i, j] * 2, name="b"), x
        )
        builder.emit_func_output(double)
    with pytest.raises(ScheduleError, match=r"`f` calls .* in its old layout"):
        Schedule(builder.get()).transform_layout("b", ("read", 0), lambda i, j: (j, i))


SUM = {"extents": "6, 6", "kinds": "SR", "init": "B[i] = 0"}
FLOATS = {"A": "float32[6]", "B": "float32[6]"}
PADS = "B[i] = T.if_then_else({}, A[i - 1], 0)"


@pytest.mark.parametrize(
    ("func", "step", "reason"),
    [
        (block("B[i] = A[i]"), "transform_layout('b', 'B', lambda i: i // 2)", "no inverse"),
        (block("B[i] = A[i]"), "transform_layout('b', 'B', lambda i: i - 1)", "down to -1"),
        (block("B[i] = A[i]"), "transform_layout('b', 'B', lambda i: i + 1)", "with gaps"),
        (block("B[i] = A[i]"), "transform_layout('b', 'B', lambda i: i + 1, 0.5)", "holds int32"),
        (block("B[i] = A[i]"), "transform_layout('b', 'B', lambda i, j: i)", "takes 2 dim"),
        (block("B[i] = A[i]"), "transform_layout('b', 'Z', lambda i: i)", "0 buffers known as"),
        (block("B[i] = A[i]"), "set_axis_separator('b', 'B', [2])", "at most 1"),
        (
            block("B[i] = A[i]", A="int32[n]"),
            "transform_layout('b', 'A', lambda i: (i // 2, i % 2), 0)",
            "would tell the size `n`",
        ),
        (block("B[i] = B[5 - i]"), "transform_block_layout('b', lambda i: 5 - i)", "another order"),
        (block("B[i] = A[i]"), "transform_block_layout('b', lambda i: i + 1)", "add steps"),
        (
            block("B[i] = B[i] * 2 + A[k]", **SUM),
            "transform_block_layout('b', lambda i, k: (i, 5 - k))",
            "another order",
        ),
        (
            block("B[i] += A[k]", **SUM),
            "transform_block_layout('b', lambda i, k: i * 6 + k)",
            "different kinds",
        ),
        (block(PADS.format("i > 0")), "reindex('b', 'A')", "may read outside `A`"),
        (block("B[i] = A[i] + A[0]"), "reindex('b', 'A')", "at one index"),
        (block("B[i] += A[i]"), "reindex('b', 'B')", "both reads and writes"),
        (block("B[i // 2] = A[i]"), "reindex('b', 'B')", "twice"),
        (block("if A[i] > 0: B[i] = 1"), "reindex('b', 'B')", "may not have finished"),
        (
            block("B[i] = A[i]"),
            "reindex_cache_read('b', 0, 'local', lambda i: i % 2)",
            "no inverse",
        ),
        (block("B[i] += A[k] + 1", **SUM), "pad_einsum('b', [1, 4])", "zeros along `k`"),
        (block("B[i] = T.max(B[i], A[k])", **SUM), "pad_einsum('b', [1, 4])", "zeros along"),
        # 0 * inf is NaN.
        (block("B[i] += A[k] * A[i]", **SUM, **FLOATS), "pad_einsum('b', [1, 4])", "zeros along"),
        (block("B[0] = A[i]", extents="1"), "pad_einsum('b', [4])", "zeros along `i`"),
        (block("B[0:2] = A[i : i + 2]"), "transform_layout('b', 'A', lambda i: 5 - i)", "vectors"),
        (block("B[i] = A[i]; T.ret(0)"), "reindex('b', 'B')", "may return before"),
        (block("B[i] = 7 // A[i]"), "pad_einsum('b', [4])", "may be 0"),
        (block("B[i] = A[5 - i]"), "pad_einsum('b', [4])", "no axis"),
        (block("B[i] = A[i]"), "pad_einsum('b', [4, 4])", "1 positive factor"),
        (block(PADS.format("i % 2 > 0")), "decompose_padding('b', loop)", "no bound on one axis"),
        (block(PADS.format("i >= 0")), "decompose_padding('b', loop)", "adds no padding"),
        (
            block("B[i] = T.if_then_else(i > 0, B[i] + 1, 0)"),
            "decompose_padding('b', loop)",
            "also writes",
        ),
        (block("B[i] = A[i]"), "unsafe_set_dtype('b', 0, 'int8')", "no temporary"),
        (block("B[i] = A[i]"), "cache_inplace('b', 0, 'local')", "does not update"),
        (block("if A[i] > 0: B[i] = 1"), "write_at(loop, 'b', 0, 'local')", "whole tile"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_step_that_could_change_the_result_is_refused(func, step, reason):
    sch = Schedule(func)
    with pytest.raises(ScheduleError, match=reason):
        eval(f"sch.{step}", {"sch": sch, "loop": sch.get_loops("b")[0]})
    assert sch.mod["main"] is func


def test_each_way_of_indexing_a_buffer_gets_its_own_padding():
    sch = Schedule(func := block("B[i] += A[k] * A[i]", **SUM))
    sch.pad_einsum("b", [4, 5])
    assert [sch.get(loop).extent.value for loop in sch.get_loops("b")] == [8, 10]
    assert_keeps_results(sch, func)


@pytest.mark.parametrize("seed", range(6))
def test_padding_is_decomposed_at_any_loop(seed):
    random, sch = Random(seed), Schedule(func := KERNELS["convolution"]())
    padded = sch.get_child_blocks(sch.get_block("root"))[0]
    (consumer,) = sch.get_consumers(padded)
    if seed:
        sch.compute_at(padded, sch.split(sch.get_loops(consumer)[2], [None, seed])[0])
    assert not sch.can_decompose_padding(consumer, sch.get_loops(consumer)[0])
    loop = random.choice(sch.get_loops(padded))
    assert sch.can_decompose_padding(padded, loop)
    sch.decompose_padding(padded, loop)
    assert "if_then_else" not in sch.mod.script()
    assert_keeps_results(sch, func)


@pytest.mark.parametrize(("rows", "columns"), [(1, 8), (2, 3), (4, 4), (6, 5)])
@pytest.mark.parametrize("by_columns", [False, True])
def test_a_ring_holds_the_overlap_of_tiles(rows, columns, by_columns):
    a, (r, c) = te.placeholder((8, 10), "int32", "A"), (te.reduce_axis((0, 3), n) for n in "rc")
    twice = te.compute(a.shape, lambda i, j: a[i, j] * 2, name="twice")
    box = te.compute((6, 8), lambda i, j: te.sum(twice[i + r, j + c], [r, c]), name="box")
    sch = Schedule(func := te.create_prim_func([a, box]))
    i, j, _, _ = sch.get_loops("box")
    (i0, i1), (j0, j1) = sch.split(i, [None, rows]), sch.split(j, [None, columns])
    outer = (j0, i0) if by_columns else (i0, j0)
    sch.reorder(*outer, i1, j1)
    sch.compute_at("twice", outer[1])
    sch.rolling_buffer("twice", 0)
    along_rows = columns == 8 if by_columns else rows < 6
    shape = [n.value for n in sch.get(sch.get_block("twice")).writes[0].buffer.shape]
    assert shape == ([rows + 2, 10] if along_rows else [8, columns + 2])
    assert_keeps_results(sch, func)


def test_tiles_that_run_at_once_cannot_share_a_ring():
    sch = Schedule(blur())
    outer, _ = sch.split(sch.get_loops("down")[0], [None, 2])
    sch.compute_at("across", outer)
    sch.parallel(outer)
    with pytest.raises(ScheduleError, match="one after another"):
        sch.rolling_buffer("across", 0)


def test_an_update_in_place_and_a_table_of_indices():
    sch = Schedule(func := block("B[i] += A[i // 2] + A[i % 4] * B[i // 2]"))
    (filler,) = sch.cache_index("b", "local", cse_thresh=2)
    assert str(sch.get(filler).body).endswith("index_var_0[v0] = v0 // 2")
    assert len(sch.cache_inplace("b", "B", "local")) == 2
    assert_keeps_results(sch, func)


def test_a_narrower_temporary_wraps_its_values():
    sch = Schedule(func := matmul(relu=True))
    sch.unsafe_set_dtype("Y", 0, "int8")
    verify_trace_roundtrip(sch, func)
    a, b, result = arguments(func, 0)
    run_native(sch.mod["main"], a * 9, b, result)
    np.testing.assert_equal(result, np.maximum((a * 9 @ b).astype("int8"), 0))


def test_regions_are_declared_anew_and_change_no_result():
    sch = Schedule(func := matmul(relu=True))
    sch.annotate_buffer_access("C", 0, "read", lambda i, j: ((i, i + 2), 0))
    sch.unsafe_hide_buffer_access("Y", "read", [0])
    text = sch.mod.script()
    assert "T.reads(Y[v_i:v_i + 2, 0])" in text
    assert '"explicit_read_region": [0]' in text
    assert "T.reads(B[v_k, v_j])" in text
    sch.compute_at("Y", sch.get_loops("C")[1])
    assert_keeps_results(sch, func)


def test_the_suggested_layout_is_visited_in_order():
    i, j, k = (tir.Var(name, "int32") for name in "ijk")
    extents = {i: 8, j: 3, k: 6}
    loops = [tir.For(var, 0, n, tir.ForKind.SERIAL, tir.Evaluate(0)) for var, n in extents.items()]
    buffer = tir.decl_buffer((12, 12))
    index_map = suggest_index_map(buffer, [k * 2 + i // 4, j * 4 + i % 4], loops, True)
    times = np.empty((12, 12), "int64")
    for time, (x, y, z) in enumerate(np.ndindex(8, 3, 6)):
        times[z * 2 + x // 4, y * 4 + x % 4] = time
    np.testing.assert_equal(index_map.map_tensor(times).ravel(), np.arange(144))
    assert suggest_index_map(buffer, [k + i, j], loops, True) is None


def test_a_suggested_layout_has_plain_indices_and_an_inverse():
    i, j = tir.Var("i", "int32"), tir.Var("j", "int32")
    loops = [tir.For(v, 0, n, tir.ForKind.SERIAL, tir.Evaluate(0)) for v, n in ((i, 6), (j, 8))]
    indices = [i // 2 * 2 + j // 4, i % 2 * 4 + j % 4]
    index_map = suggest_index_map(tir.decl_buffer((6, 8)), indices, loops, True)
    assert index_map.is_equivalent_to(
        IndexMap.from_func(lambda x, y: (x // 2, y // 4, x % 2, y % 4))
    )
    data = np.arange(48).reshape(6, 8)
    np.testing.assert_equal(
        index_map.inverse_index_map.map_tensor(index_map.map_tensor(data)), data
    )


@pytest.mark.parametrize("run", [run_reference, run_native])
def test_a_scalar_parameter_may_give_the_tiles_of_another(run):
    sch = Schedule(func := block("B[i] = A[i] + 1", tile="int32"))
    tile = func.params[-1]
    sch.transform_layout("b", "B", lambda i: (i // tile, i % tile), pad_value=-1)
    verify_trace_roundtrip(sch, func)
    a = np.arange(6, dtype="int32")
    for size, rows in ((1, 6), (3, 2), (4, 2), (9, 1)):
        run(sch.mod["main"], a, b := np.zeros((rows, size), "int32"), size)
        np.testing.assert_equal(b.ravel(), [*(a + 1), *[-1] * (b.size - 6)])
    with pytest.raises(rx.Error, match="divides by zero"):
        run(sch.mod["main"], a, np.zeros((1, 0), "int32"), 0)


def test_nothing_says_that_the_tiles_of_a_temporary_are_positive():
    sch = Schedule(func := block("B[i] = A[i] + 1", tile="int32"))
    sch.cache_write("b", 0, "global")
    tile = func.params[-1]
    with pytest.raises(ScheduleError, match="may not stay|how far"):
        sch.transform_layout("b", ("write", 0), lambda i: (i // tile, i % tile), pad_value=0)


def test_a_map_that_only_separates_axes_allows_views():
    body = """
    for x in range(2):
        with T.sblock("b"):
            i = T.axis.spatial(2, x)
            row = T.match_buffer(A[i, 0:3], (3,), "int32", offset_factor=1)
            row[1] = i
    """
    sch = Schedule(func := kernel(body, A="int32[2, 3]"))
    with pytest.raises(ScheduleError, match="through `match_buffer`"):
        sch.transform_layout("b", "A", lambda i, j: (j, i))
    sch.transform_layout("b", "A", lambda i, j: (i, IndexMap.AXIS_SEPARATOR, j))
    assert sch.get(sch.get_block("b")).writes[0].buffer.axis_separators == (1,)
    assert_keeps_results(sch, func)
