"""Default schedules and vector code against NumPy, and each step of lowering against `rx.run`."""

import os

import ml_dtypes
import numpy as np
import pytest
from support.kernels import kernel

import rx
from rx import te, topi
from rx.backend import _llvm, _lowering, _native
from rx.script import from_source
from rx.script import tir as T

pytest.importorskip("llvmlite")

ROUNDS = int(os.environ.get("RX_FUZZ", "1"))
SIZES = 1, 2, 3, 5, 8, 16, 17, 31, 48, 67, 130


@pytest.fixture(autouse=True)
def _schedule_all(monkeypatch):
    monkeypatch.setattr(_lowering, "_LEAST_WORK", 1)
    monkeypatch.setattr(rx.tir.rules.cpu, "_LEAST_SHARED", 64)


def on_processor(monkeypatch, random):
    """Code for another width of vector is still right on this processor."""
    width, registers = [(16, 32), (32, 16), (64, 32)][random.integers(3)]
    machine = _llvm.host()._replace(vector_bytes=width, registers=registers)
    monkeypatch.setattr(_lowering, "host", lambda: machine)
    monkeypatch.setattr(rx.tir.rules.Processor, "cache_bytes", int(random.choice([2048, 1 << 18])))
    monkeypatch.setenv("RX_NUM_THREADS", str(random.integers(1, 4)))
    monkeypatch.setenv("RX_CACHE_DIR", "")
    _native._loaded.clear()


def draw(random, shape, dtype):
    if "int" in dtype:
        info = np.iinfo(dtype)
        return random.integers(info.min, info.max, shape, dtype, endpoint=True)
    return random.integers(-4, 5, shape).astype(getattr(ml_dtypes, dtype, dtype))


def check(func, inputs, expected, every_step=False, **tolerance):
    lib, out = rx.build(func), np.full(expected.shape, 77, expected.dtype)
    lib(*inputs, out)
    compare = np.testing.assert_allclose if tolerance else np.testing.assert_array_equal
    compare(out.astype("float64"), expected.astype("float64"), **tolerance)
    assert "ran on NumPy" not in lib.stats()
    for name, step in lib.lowering_steps().items() if every_step else ():
        out = np.full(expected.shape, 77, expected.dtype)
        rx.run(from_source(step.script()), *inputs, out)
        compare(out.astype("float64"), expected.astype("float64"), err_msg=name, **tolerance)
    return lib.source("kernel")


def sizes_for(random, letters):
    sizes = {letter: int(random.choice(SIZES)) for letter in letters}
    while np.prod(list(sizes.values())) > 200_000:
        sizes[random.choice(list(letters))] = int(random.choice(SIZES[:5]))
    return sizes, {k: te.var(k) if random.random() < 0.3 else n for k, n in sizes.items()}


PRODUCTS = "ik,kj->ij ik,jk->ij ki,kj->ij ik,kj->ji bik,bkj->bij bik,jk->bij ikl,jkl->ij".split()
PRODUCTS += "k,kj->j k,jk->j ik,ik->i ikl,klj->ji k,k->".split()
DTYPES = [
    ("float32", "float32"),
    ("float16", "float32"),
    ("float64", "float64"),
    ("int8", "int32"),
    ("uint8", "int32"),
    ("uint8 int8", "int32"),
    ("int8 uint8", "int32"),
    ("float16", "float16"),
    ("bfloat16", "bfloat16"),
    ("int64", "int64"),
]


@pytest.mark.parametrize("seed", range(36 * ROUNDS))
@pytest.mark.one_in(3)
def test_products(seed, monkeypatch):
    random = np.random.default_rng(seed)
    on_processor(monkeypatch, random)
    formula, (given, wanted) = PRODUCTS[seed % len(PRODUCTS)], DTYPES[random.integers(len(DTYPES))]
    *operands, result = formula.replace("->", ",").split(",")
    sizes, declared = sizes_for(random, sorted(set("".join(operands))))
    typed = list(zip(operands, given.split() * 2, strict=False))
    tensors = [te.placeholder([declared[k] for k in x], dtype) for x, dtype in typed]
    axes = {k: te.reduce_axis((0, n), k) for k, n in declared.items() if k not in result}

    def element(*indices):
        at = axes | dict(zip(result, indices, strict=True))
        a, b = (t[tuple(at[k] for k in x)] for t, x in zip(tensors, operands, strict=True))
        return te.sum(a.astype(wanted) * b.astype(wanted), axis=list(axes.values()))

    func = te.create_prim_func([*tensors, te.compute([declared[k] for k in result], element)])
    inputs = [draw(random, [sizes[k] for k in x], dtype) for x, dtype in typed]
    exact = wanted if "int" in wanted else "float64"
    expected = np.einsum(formula, *(x.astype(exact) for x in inputs))
    check(func, inputs, np.asarray(expected).astype(rx.DataType(wanted).numpy), seed % 9 == 0)


@pytest.mark.parametrize("shape", [(16, 384, 96), (13, 67, 50), (5, 9, 130)])
@pytest.mark.parametrize("dtypes", [("uint8", "int8"), ("int8", "uint8")])
@pytest.mark.one_in(2)
def test_products_of_unsigned_and_signed_bytes(shape, dtypes):
    (rows, depth, columns), random = shape, np.random.default_rng(0)
    a, b = draw(random, (rows, depth), dtypes[0]), draw(random, (depth, columns), dtypes[1])
    A, B, k = *(te.placeholder(x.shape, str(x.dtype)) for x in (a, b)), te.reduce_axis((0, depth))
    C = te.compute(
        (rows, columns), lambda i, j: te.sum(A[i, k].astype("int32") * B[k, j].astype("int32"), k)
    )
    func = te.create_prim_func([A, B, C])
    check(func, [a, b], a.astype("int32") @ b.astype("int32"))
    assert ("vpdpbusd" in rx.build(func).source("assembly")) == _llvm.host().adds_bytes


def test_loops_that_unroll_around_each_other_stay_short():
    @T.prim_func
    def nested(A: T.Buffer((40, 40, 40), "int32")):
        for i in T.unroll(40):
            for j in T.unroll(40):
                for k in T.unroll(40):
                    A[i, j, k] = i * j + k

    (lib := rx.build(nested))(out := np.zeros((40, 40, 40), "int32"))
    i, j, k = np.indices(out.shape)
    np.testing.assert_array_equal(out, i * j + k)
    assert lib.source("assembly").count("\n") < 2000


FORMULAS = {
    "transpose": (lambda x: topi.transpose(x, (2, 0, 1)), lambda x: x.transpose(2, 0, 1)),
    "scaled": (lambda x: x * 2 + x * x, lambda x: x * 2 + x * x),
    "flip": (lambda x: topi.flip(x, 2) + x, lambda x: x[..., ::-1] + x),
    "pad": (lambda x: topi.nn.pad(x, (0, 1, 2), (1, 0, 3)), lambda x: np.pad(x, ((0, 1), (1, 0), (2, 3)))),
    "join": (lambda x: topi.concatenate([x + 1, x * 3], 2), lambda x: np.concatenate([x + 1, x * 3], 2)),
    "stack": (lambda x: topi.stack([x, x + 1], 3), lambda x: np.stack([x, x + 1], 3)),
    "repeat": (lambda x: topi.repeat(x, 3, 2), lambda x: x.repeat(3, 2)),
    "reshape": (
        lambda x: topi.reshape(topi.transpose(x + 1), x.shape),
        lambda x: (x + 1).T.reshape(x.shape),
    ),
    "row sums": (lambda x: topi.sum(x, 2), lambda x: x.sum(2, x.dtype)),
    "column sums": (lambda x: topi.sum(x, 0), lambda x: x.sum(0, x.dtype)),
    "total": (lambda x: topi.sum(x * x), lambda x: (x * x).sum(dtype=x.dtype)),
    "greatest": (lambda x: x - topi.max(x, 2, True), lambda x: x - x.max(2, keepdims=True)),
    "least": (lambda x: topi.min(x, (0, 1)), lambda x: x.min((0, 1))),
    "argmax": (lambda x: topi.argmax(x, 1).astype(x.dtype), lambda x: x.argmax(1).astype(x.dtype)),
}  # fmt: skip


@pytest.mark.parametrize("seed", range(2 * len(FORMULAS) * ROUNDS))
@pytest.mark.one_in(3)
def test_other_formulas(seed, monkeypatch):
    random = np.random.default_rng(seed)
    on_processor(monkeypatch, random)
    ours, numpys = list(FORMULAS.values())[seed % len(FORMULAS)]
    dtype = str(random.choice(["float32", "float64", "int32", "int64", "int16"]))
    sizes, declared = sizes_for(random, "abc")
    x, array = (
        te.placeholder(list(declared.values()), dtype),
        draw(random, [*sizes.values()], dtype),
    )
    check(te.create_prim_func([x, ours(x)]), [array], np.asarray(numpys(array)), seed % 5 == 0)


@pytest.mark.parametrize("seed", range(6 * ROUNDS))
@pytest.mark.one_in(2)
def test_convolutions(seed, monkeypatch):
    random = np.random.default_rng(seed)
    on_processor(monkeypatch, random)
    batch, inner, outer, side = (
        int(random.choice(n)) for n in ([1, 2], [1, 3, 20], [4, 33], [5, 14])
    )
    window, stride, padding = (int(random.choice(n)) for n in ([1, 3], [1, 2], [0, 1]))
    x, w = (
        draw(random, s, "float32")
        for s in ((batch, inner, side, side), (outer, inner, window, window))
    )
    padded = np.pad(x, [(0, 0)] * 2 + [(padding, padding)] * 2)
    windows = np.lib.stride_tricks.sliding_window_view(padded, (window, window), (2, 3))
    expected = np.einsum("nchwyx,ocyx->nohw", windows[:, :, ::stride, ::stride], w)
    tensors = [te.placeholder(array.shape) for array in (x, w)]
    result = topi.nn.conv2d(*tensors, stride, padding, 1)
    check(te.create_prim_func([*tensors, result]), [x, w], expected, seed == 0)


@pytest.mark.parametrize("length", [2, 7, 16, 24, 100, 300, "n"])
def test_a_vector_stays_inside_its_array_and_names_the_first_bad_index(length):
    body = f"for i in T.vectorized({length}):\n  if i % 5 != 1:\n    out[i] = 60 // table[ids[i]]"
    lib = rx.build(kernel(body, table="int32[4]", ids=f"int64[{length}]", out=f"int32[{length}]"))
    count = 37 if length == "n" else length
    table, ids, memory = (
        np.int32([1, -7, 4, 0]),
        np.arange(count) % 3,
        np.full(count + 70, 9, "int32"),
    )
    ids[1::5] = 99
    lib(table, ids, memory[:count])
    expected = [9 if i % 5 == 1 or i >= count else 60 // table[i % 3] for i in range(len(memory))]
    assert memory.tolist() == expected
    ids[0] = 3
    with pytest.raises(rx.Error, match="division by zero"):
        lib(table, ids, memory[:count])
    ids[0], ids[-1 - (count % 5 == 2)] = -2, -2 if count == 2 else 8
    with pytest.raises(rx.BoundsError, match="index -2 is out of range: the kernel reads `table`"):
        lib(table, ids, memory[:count])


@pytest.mark.parametrize("index", ["i * 65536 * 65536 + i", "i * 1103515245 % 7", "i * 4 // 4"])
def test_narrow_integers_wrap_around_as_in_numpy(index):
    body = f"for i in T.vectorized(T.int32(8)):\n  B[i] = A[{index}] + ({index})"
    a, b, i = np.arange(8, dtype="int32") * 10, np.zeros(8, "int32"), np.arange(8, dtype="int32")
    rx.build(kernel(body, A="int32[8]", B="int32[8]"))(a, b)
    assert b.tolist() == (a[eval(index)] + eval(index)).tolist()


def test_a_band_of_a_product_has_only_its_own_terms():
    body = """
    for k in range(9):
        for j in T.vectorized(16):
            if j + k < 12:
                C[j] += A[k] * B[k, j]
    """
    random, c = np.random.default_rng(0), np.zeros(16, "float32")
    a, b = draw(random, 9, "float32"), draw(random, (9, 16), "float32")
    rx.build(kernel(body, A="float32[9]", B="float32[9, 16]", C="float32[16]"))(a, b, c)
    assert c.tolist() == (a @ (b * (np.add.outer(range(9), range(16)) < 12))).tolist()


def test_totals_of_a_tile_may_belong_to_one_element():
    body = """
    for k in range(5):
        for row in T.unroll(4):
            for lane in T.vectorized(8):
                C[row + lane] += A[k, row] * B[k, lane]
    """
    random, c = np.random.default_rng(0), np.zeros(11, "float32")
    a, b = draw(random, (5, 4), "float32"), draw(random, (5, 8), "float32")
    rx.build(kernel(body, A="float32[5, 4]", B="float32[5, 8]", C="float32[11]"))(a, b, c)
    assert c.tolist() == sum(map(np.convolve, a, b)).tolist()


@pytest.mark.parametrize("dtype", ["int32", "int64"])
@pytest.mark.parametrize("loop", ["T.unroll(T.int32(300))", "T.vectorized(300)"])
def test_a_limit_may_be_any_value_of_its_dtype(loop, dtype):
    body = f"for i in {loop}:\n  if i * 2 + 4 < limit:\n    out[i] = 1"
    lib, ends = rx.build(kernel(body, out="int32[300]", limit=dtype)), np.iinfo(dtype)
    for limit in (9, ends.max, ends.min, ends.min // 2 + 9):
        lib(out := np.zeros(300, "int32"), limit)
        assert out.tolist() == [i * 2 + 4 < limit for i in range(300)]


@pytest.mark.parametrize("strides", [(4, 0), (4, 4), (-4, 8)])
def test_a_written_array_may_overlap_itself(strides):
    func = from_source("""
@T.prim_func
def count(a: T.handle):
    A = T.match_buffer(a, (20, 20), "int32", strides=(T.int64(), T.int64()))
    for i, j in T.grid(20, 20):
        A[i, j] = A[i, j] + 1
""")
    places = np.add.outer(*(np.arange(20) * stride // 4 for stride in strides)) + 20
    for run in (rx.build(func), lambda array: rx.run(func, array)):
        memory = np.zeros(60, "int32")
        run(np.lib.stride_tricks.as_strided(memory[20:], (20, 20), strides))
        assert memory.tolist() == np.bincount(places.ravel(), minlength=60).tolist()


def test_the_lanes_of_a_loop_that_never_runs_may_share_an_address():
    body = "for i in T.vectorized(4):\n  for j in range(n):\n    B[i, j] = A[i]\nA[0] = 7"
    a, b = np.zeros(4, "float32"), np.zeros((4, 0), "float32")
    rx.build(kernel(body, A="float32[4]", B="float32[4, 0]", C="float32[n]"))(a, b, b[0])
    assert a.tolist() == [7, 0, 0, 0]


@pytest.mark.parametrize("value", ["i * 40000 % 7", "i * 40000 < 5"])
def test_narrow_integers_wrap_around_in_the_last_vector_too(value):
    body = f"for i in T.vectorized(T.int32(70000)):\n  B[i] = T.Cast('int32', {value})"
    b, i = np.zeros(70000, "int32"), np.arange(70000, dtype="int32")
    rx.build(kernel(body, B="int32[70000]"))(b)
    np.testing.assert_array_equal(b, eval(value, {"i": i}))


def test_a_condition_wraps_around_late_in_a_long_loop():
    body = "for i in T.vectorized(T.int32(2200000)):\n  if i * 1000 < 5:\n    B[i] = 1"
    b = np.zeros(2200000, "int8")
    rx.build(kernel(body, B="int8[2200000]"))(b)
    np.testing.assert_array_equal(b, np.arange(2200000, dtype="int32") * 1000 < 5)


@pytest.mark.parametrize("loop", ["range", "T.vectorized"])
@pytest.mark.parametrize("test", ["i * 1000 < 5", "n * 1000 > i"])
def test_a_condition_wraps_around_for_large_sizes(loop, test):
    lib = rx.build(from_source(f"""
@T.prim_func
def f(b: T.handle):
    n = T.int32()
    B = T.match_buffer(b, (n,), "int8")
    for i in {loop}(n):
        B[i] = T.if_then_else({test}, 1, 0)
"""))  # fmt: skip
    for n in (50, 2_200_000, 60):
        lib(b := np.zeros(n, "int8"))
        expected = eval(test, {"i": np.arange(n, dtype="int32"), "n": np.int32([n])})
        np.testing.assert_array_equal(b, expected)


EXTREMES = {
    dtype: [
        0,
        21,
        5,
        (end := int(np.iinfo(dtype).max)),
        end // 3,
        end - 5,
        int(np.iinfo(dtype).min),
    ]
    for dtype in ("int32", "int64", "uint64")
}


@pytest.mark.parametrize("source", ["s", "S[0]"])
@pytest.mark.parametrize(
    ("dtype", "extent", "index"),
    [
        ("int32", "x % 16", "i"),
        ("int32", "x * 31 % 37", "i"),
        ("int64", "min(x, 2) % 37", "i"),
        ("int64", "37", "(x * 40 + i) % 37"),
        ("int64", "37", "max(min(x, 9), 0)"),
        ("int64", "37", "(x // 9223372036854775806 + 3) % 24"),
        ("uint64", "37", "x % 37"),
    ],
)
def test_a_scalar_in_a_bound_or_an_index_may_be_as_large_as_its_dtype(dtype, extent, index, source):
    body = f"x = {source}\nfor i in range({extent}):\n  B[i] = A[{index}]"
    lib = rx.build(kernel(body, A="int32[37]", B="int32[37]", S=f"{dtype}[1]", s=dtype))
    for value in EXTREMES[dtype]:
        a, b, x = np.arange(1, 38, dtype="int32"), np.zeros(37, "int32"), np.array([value], dtype)
        lib(a, b, x, value)
        names = {"x": x, "min": np.minimum, "max": np.maximum}
        steps = np.arange(np.ravel(eval(extent, names))[0])
        expected = np.zeros(37, "int32")
        expected[steps] = a[eval(index, names | {"i": steps})]
        np.testing.assert_array_equal(b, expected, f"at {value}")


def test_loops_are_not_fused_into_more_steps_than_int32_counts():
    a = te.placeholder((te.var("rows", "int32"), te.var("columns", "int32")))
    func = te.create_prim_func([a, te.compute(a.shape, lambda i, j: a[i, j] + 1)])
    rows, columns = func.buffer_map[func.params[0]].shape
    lowering = _lowering.Lowering(func, [rows, columns], checked=True, overlapping=False)
    for size, is_fused in ((30_000, True), (50_000, False)):
        steps = dict(lowering.steps(lowering.variant({rows: size, columns: size}, threads=2)))
        assert ("fused" in steps.popitem()[1].script()) == is_fused
    (sch := rx.tir.Schedule(func)).fuse(*sch.get_loops("compute"))
    lowering = _lowering.Lowering(sch.mod["main"], [rows, columns], checked=True, overlapping=False)
    with pytest.raises(rx.Error, match="counts to `rows . columns`, too far for int32"):
        lowering.variant({rows: 50_000, columns: 50_000}, threads=2)


@pytest.mark.parametrize(
    "body",
    [
        "for i in T.vectorized(9):\n  B[i - i] += i",
        "for i in range(9):\n  if T.uint8(1) > T.uint8(1) and i > 2:\n    B[i] = 1",
        "for i in range(9):\n  B[i] = B[i * 1103515245 % 7] + B[i * 2013265921 // 3 % 9] + i",
    ],
)
def test_odd_indices_and_empty_loops(body):
    func, b, expected = kernel(body, B="int32[9]"), np.ones(9, "int32"), np.ones(9, "int32")
    rx.build(func)(b)
    rx.run(func, expected)
    np.testing.assert_array_equal(b, expected)


@pytest.mark.parametrize("order", [(0, 1), (1, 0)])
def test_loops_of_mixed_dtypes_stay_parallel_when_they_are_fused(order):
    @T.prim_func
    def fill(a: T.handle, b: T.handle):
        n = T.int64()
        A, B = T.match_buffer(a, (3, n), "int32"), T.match_buffer(b, (3, n), "int32")
        for i, j in T.grid(3, n):
            with T.sblock("B"):
                x, y = T.axis.remap("SS", [i, j])
                B[x, y] = A[2 - x, y] + x * 2_000_000_000 // 7

    sch = rx.tir.Schedule(fill)
    sch.reorder(*(loops := [sch.get_loops("B")[n] for n in order]))
    sch.parallel(sch.fuse(*loops))
    a, rows = np.arange(15, dtype="int32").reshape(3, 5), np.int32([[0], [1], [2]])
    expected = a[::-1] + rows * np.int32(2_000_000_000) // 7
    assert "T.parallel" in check(sch.mod["main"], [a], expected, every_step=True)
