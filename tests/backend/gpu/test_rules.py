"""The default schedules, against NumPy: in `rx.run`, which finds races, and on devices."""

import random

import numpy as np
import pytest
from support.gpus import build, call
from support.sweep import SWEEP, in_sweep

import rx
from rx import te
from rx.script import R, T
from rx.tir.rules import gpu as rules

LENGTHS = [1, 3, 8, 17, 32, 45, 70]


def softmax(x, axis):
    powers = np.exp(x - x.max(axis, keepdims=True))
    return powers / powers.sum(axis, keepdims=True)


def convolution(x, w):
    padded = np.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (2, 3))
    return np.einsum("nchwij,ocij->nohw", windows[:, :, ::2, ::2], w)


def standardized(x):
    return (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5)


# The operands' axes, the graph, and NumPy's result. "b" is short, and a digit is itself.
CASES = {
    "product": ("mk kn", R.matmul, np.matmul),
    "batched": ("bmk bkn", R.matmul, np.matmul),
    "transposed": ("km nk", lambda a, b: R.matmul(*map(R.permute_dims, (a, b))), lambda a, b: a.T @ b.T),
    "layer": ("bmk kn n", lambda x, w, b: R.nn.relu(R.matmul(x, w) + b), lambda x, w, b: (x @ w + b).clip(0)),
    "convolution": ("b3m7 n333", lambda x, w: R.nn.conv2d(x, w, strides=2, padding=1), convolution),
    "matrix by vector": ("mk k", R.matmul, np.matmul),
    "vector by matrix": ("k kn", R.matmul, np.matmul),
    "sum": ("mk", R.sum, np.sum),
    "column maxima": ("bkn", lambda x: R.max(x, 1), lambda x: x.max(1)),
    "mean of two axes": ("mbk", lambda x: R.mean(x, [0, 2]), lambda x: x.mean((0, 2))),
    "argmax": ("mk", lambda x: R.argmax(x, 1), lambda x: x.argmax(1)),
    "softmax": ("bmk", R.nn.softmax, lambda x: softmax(x, -1)),
    "softmax of columns": ("km", lambda x: R.nn.softmax(x, 0), lambda x: softmax(x, 0)),
    "layer norm": ("bmk k k", lambda x, g, b: R.nn.layer_norm(x, g, b, axes=[-1]), lambda x, g, b: standardized(x) * g + b),
    "rms norm": ("k k", lambda x, g: R.nn.rms_norm(x, g, axes=[-1]), lambda x, g: x / np.sqrt((x * x).mean() + 1e-5) * g),
    "transpose": ("mbn", R.permute_dims, np.transpose),
    "heads": ("bmk8", lambda x: R.permute_dims(R.reshape(x, [0, 0, 2, -1]), [0, 2, 3, 1]), lambda x: x.reshape(*x.shape[:2], 2, -1).transpose(0, 2, 3, 1)),
    "sum with a transpose": ("mn nm", lambda a, b: R.permute_dims(a) + b, lambda a, b: a.T + b),
}  # fmt: skip


def kernel_of(name, sizes, symbolic="", dtype="float32"):
    """The one kernel that a case is fused into."""
    operands, graph, _ = CASES[name]
    dims = sizes | {axis: rx.tir.Var(axis, "int64") for axis in symbolic}
    shapes = [[dims[a] if a in dims else int(a) for a in axes] for axes in operands.split()]
    params = [rx.Var(f"x{n}", R.Tensor(shape, dtype)) for n, shape in enumerate(shapes)]
    builder = rx.BlockBuilder()
    with builder.function("main", params):
        with builder.dataflow():
            result = builder.emit_output(graph(*params))
        builder.emit_func_output(result)
    mod = rx.get_pipeline("default", target="cuda")(builder.get())
    (kernel,) = (f for f in mod.by_name.values() if isinstance(f, rx.tir.PrimFunc))
    return kernel.with_attr("global_symbol", "main")


def arrays_of(name, sizes, dtype="float32"):
    """The operands, and the right result."""
    operands, _, reference = CASES[name]
    shapes = [[sizes[a] if a in sizes else int(a) for a in axes] for axes in operands.split()]
    rng = np.random.default_rng(0)
    inputs = [(rng.standard_normal(shape) * 2).astype(dtype) for shape in shapes]
    expected = np.asarray(reference(*inputs))
    return inputs, expected if name == "argmax" else expected.astype(dtype)


def scheduled(kernel, target="cuda"):
    steps = rx.build(kernel, target).lowering_steps("main")
    return dict(steps)["with_default_schedule"]


def check(run, inputs, expected):
    run(*inputs, result := np.full_like(expected, 77))
    np.testing.assert_allclose(result, expected, rtol=1e-4, atol=1e-4)


def generated(name, seed):
    rng = random.Random(f"{name} {seed}")
    sizes = {"b": rng.choice([1, 2, 3]), **{axis: rng.choice(LENGTHS) for axis in "mnk"}}
    symbolic = "".join(axis for axis in sizes if rng.random() < 0.3)
    if name == "heads":  # With a size that no dimension equals, its two kernels stay apart.
        symbolic = symbolic.replace("k", "")
    return kernel_of(name, sizes, symbolic), *arrays_of(name, sizes)


@pytest.mark.parametrize("seed", range(3 if SWEEP else 1))
@pytest.mark.parametrize("name", CASES)
@pytest.mark.one_in(3)
def test_generated_shapes_have_no_race(name, seed):
    kernel, inputs, expected = generated(name, seed)
    threads = scheduled(kernel, ["cuda", "opencl", "opencl -max_num_threads=48"][seed % 3])
    check(lambda *args: rx.run(threads, *args), inputs, expected)


@in_sweep
@pytest.mark.parametrize("name", ["layer", "vector by matrix", "sum", "layer norm", "transpose"])
def test_generated_shapes_on_devices(name, gpu):
    kernel, inputs, expected = generated(name, "device")
    check(lambda *args: call(build(kernel, gpu), gpu, *args), inputs, expected)


@pytest.mark.parametrize(
    "name",
    ["layer", "transposed", "matrix by vector", "vector by matrix", "softmax", "layer norm", "transpose"],
)  # fmt: skip
def test_one_launch_moves_hardly_a_needless_byte_and_meets_in_no_bank(name):
    cost = rx.gpu_cost(scheduled(kernel_of(name, {"b": 1, "m": 32, "n": 64, "k": 64})))
    assert (cost.launches, cost.bank_conflicts) == (1, 0)
    assert cost.coalescing > 0.7 and cost.shared_bytes > 0


def test_a_tile_reads_each_element_once_and_writes_only_the_result():
    cost = rx.gpu_cost(scheduled(kernel_of("product", {"m": 64, "n": 64, "k": 32})))
    assert (cost.global_bytes_read, cost.global_bytes_written) == (2 * 64 * 32 * 4, 64 * 64 * 4)
    assert cost.coalescing == 1


def test_a_transpose_after_a_reshape_needs_just_one_tile():
    sizes = {"b": 2, "m": 20, "k": 96}
    threads, (inputs, expected) = (
        scheduled(kernel_of("heads", sizes, "bm")),
        arrays_of("heads", sizes),
    )
    check(lambda *args: rx.run(threads, *args), inputs, expected)
    assert rx.gpu_cost(threads, *inputs, expected).shared_bytes == 32 * 33 * 4


def test_an_operand_that_is_read_on_a_condition_is_not_copied():
    x = te.placeholder((8,), name="x")
    y = te.compute((9,), lambda i: te.if_then_else(i < 8, x[i], 0.0), name="y")
    sch = rx.tir.Schedule(te.create_prim_func([x, y]))
    with pytest.raises(rx.tir.ScheduleError, match="does not always read"):
        sch.cache_operand("y", sch.split(*sch.get_loops("y"), [3, 3])[0], "x")


def test_a_very_long_sum_takes_two_rounds():
    sizes = {"m": 400, "k": 350}
    threads = scheduled(kernel_of("sum", sizes, dtype="int32"))
    check(lambda *args: rx.run(threads, *args), *arrays_of("sum", sizes, "int32"))
    cost = rx.gpu_cost(threads)
    assert cost.launches == 2 and cost.blocks > 32


@pytest.mark.parametrize("name", ["product", "vector by matrix", "sum"])
def test_an_empty_sum_is_zero(name):
    sizes = {"m": 9, "n": 9, "k": 0}
    threads = scheduled(kernel_of(name, sizes, "k"))
    check(lambda *args: rx.run(threads, *args), *arrays_of(name, sizes))


@pytest.mark.parametrize("name", ["product", "transpose", "layer norm"])
def test_tiles_keep_to_a_small_target(name):
    sizes = {"b": 1, "m": 64, "n": 64, "k": 8 if name == "product" else 64}
    target = "opencl -max_num_threads=64 -max_shared_memory_per_block=2048"
    threads = scheduled(kernel_of(name, sizes, dtype="float64"), target)
    check(lambda *args: rx.run(threads, *args), *arrays_of(name, sizes, "float64"))


def test_the_stages_of_a_long_kernel_keep_their_own_temporaries():
    x = te.placeholder((32, 32), name="x")
    outputs = [
        te.compute((32, 32), lambda i, j, *, n=n: x[j, i] + n, name=f"y{n}") for n in range(13)
    ]
    threads = rules.with_default_schedule(te.create_prim_func([x, *outputs]), rx.Target("cuda"))
    arrays = np.random.default_rng(0).random((14, 32, 32), "float32")
    rx.run(threads, *map(np.asarray, arrays))
    assert all((y == arrays[0].T + n).all() for n, y in enumerate(arrays[1:]))


def test_a_product_that_is_read_twice_stays_in_global_memory():
    @T.prim_func
    def kernel(A: T.Buffer((8, 8)), B: T.Buffer((8, 8)), corner: T.Buffer((1,))):
        square = T.alloc_buffer((8, 8))
        for i, j in T.grid(8, 8):
            square[i, j] = 0
            for k in range(8):
                square[i, j] += A[i, k] * A[k, j]
        for i, j in T.grid(8, 8):
            B[i, j] = square[i, j] + 1
        corner[0] = square[7, 7]

    threads = scheduled(kernel.with_attr("global_symbol", "main"))
    rx.run(
        threads, np.ones((8, 8), "float32"), b := np.zeros((8, 8), "float32"), c := np.float32([0])
    )
    assert (b == 9).all() and c == 8 and "square_local" in threads.script()


@pytest.mark.parametrize(
    ("rows", "loop", "reason"),
    [(4, 2, "outside"), (rx.tir.Var("n", "int32"), 0, "no fixed size")],
)
def test_totals_must_be_whole_and_few(rows, loop, reason):
    x, k = te.placeholder((rows, 8), name="x"), te.reduce_axis((0, 8), "k")
    y = te.compute((rows,), lambda i: te.sum(x[i, k], axis=k), name="y")
    sch = rx.tir.Schedule(te.create_prim_func([x, y]))
    sch.split(sch.get_loops("y")[1], [2, 4])
    with pytest.raises(rx.tir.ScheduleError, match=reason):
        sch.cache_totals("y", sch.get_loops("y")[loop])


def test_a_single_total_is_a_scalar():
    x, k = te.placeholder((4, 8), name="x"), te.reduce_axis((0, 8), "k")
    y = te.compute((4,), lambda i: te.max(x[i, k], axis=k), name="y")
    sch = rx.tir.Schedule(te.create_prim_func([x, y]))
    rows, terms = sch.get_loops("y")
    sch.bind(rows, "threadIdx.x")
    sch.cache_totals("y", terms)
    values = np.random.default_rng(0).random((4, 8), "float32")
    check(lambda *args: rx.run(sch.mod, *args), [values], values.max(1))


@pytest.mark.parametrize("name", ["matrix by vector", "vector by matrix"])
def test_a_product_needs_rows_and_columns_however_short(name, monkeypatch):
    monkeypatch.setattr(rules, "_SHORT", 1)
    sizes = {"m": 3, "n": 3, "k": 3}
    threads = scheduled(kernel_of(name, sizes))
    check(lambda *args: rx.run(threads, *args), *arrays_of(name, sizes))
