"""What kernels compute, on the reference executor and as native code, against NumPy."""

import math
import tracemalloc

import ml_dtypes
import numpy as np
import pytest
from support import corpus
from support.kernels import kernel, on_both, run_reference

import rx
from rx.script import from_source


def sample(*shape, dtype="float32", seed=0):
    random = np.random.default_rng([seed, *shape])
    if np.dtype(dtype).kind in "iub":
        return random.integers(-100, 100, shape).astype(dtype)
    return random.standard_normal(shape).astype(dtype)


def matmul(dtype="float32", order="i, j, k", extents="n, p, m"):
    return kernel(
        f"""
        for {order} in T.grid({extents}):
            with T.sblock("C"):
                vi, vj, vk = T.axis.remap("SSR", [i, j, k])
                with T.init():
                    C[vi, vj] = 0
                C[vi, vj] = C[vi, vj] + A[vi, vk] * B[vk, vj]
        """,
        A=f"{dtype}[n, m]",
        B=f"{dtype}[m, p]",
        C=f"{dtype}[n, p]",
    )


@on_both
@pytest.mark.parametrize("dtype", ["float32", "float64", "int32", "float16"])
def test_matrix_product_of_any_size(run, dtype):
    func = matmul(dtype)
    for n, m, p in [(1, 1, 1), (7, 5, 33), (13, 64, 16), (200, 130, 170), (3, 0, 2), (0, 4, 4)]:
        a, b, c = sample(n, m, dtype=dtype), sample(m, p, dtype=dtype), np.ones((n, p), dtype)
        run(func, a, b, c)
        tolerance = 2e-2 if dtype == "float16" else 1e-4
        np.testing.assert_allclose(c, a.astype(float) @ b, rtol=tolerance, atol=tolerance)


@on_both
def test_reduction_loop_may_be_outermost(run):
    a, b, c = sample(5, 6), sample(6, 7), np.ones((5, 7), "float32")
    run(matmul(order="k, i, j", extents="m, n, p"), a, b, c)
    np.testing.assert_allclose(c, a @ b, atol=1e-5)


@on_both
def test_strided_convolution_with_padding(run):
    func = kernel(
        """
        P = T.alloc_buffer((n, 3, m + 2))
        for b, c, x in T.grid(n, 3, m + 2):
            P[b, c, x] = T.if_then_else(1 <= x and x < m + 1, X[b, c, x - 1], T.float32(0))
        for b, f, x in T.grid(n, 10, p):
            Y[b, f, x] = 0
            for c, r in T.grid(3, 3):
                Y[b, f, x] += P[b, c, 2 * x + r] * W[f, c, r]
        """,
        X="float32[n, 3, m]",
        W="float32[10, 3, 3]",
        Y="float32[n, 10, p]",
    )
    x, w, y = sample(2, 3, 21), sample(10, 3, 3), np.ones((2, 10, 11), "float32")
    run(func, x, w, y)
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(x, [(0, 0), (0, 0), (1, 1)]), 3, 2)
    np.testing.assert_allclose(y, np.einsum("bcxr,fcr->bfx", windows[:, :, ::2], w), atol=1e-5)


def in_python(body, **arrays):
    scope = {name: array.copy() for name, array in arrays.items()}
    exec(body, scope)
    return scope


ORDER_MATTERS = [
    "for i in range(1, 8):\n  A[i, 0] = A[i - 1, 0] + A[i, 0]",
    "for i in range(7):\n  for j in range(7):\n    A[i + 1, j] = A[i, j + 1] + 1",
    "for i in range(8):\n  for j in range(8):\n    A[i, j] = A[j, i] + 1",
    "for i in range(8):\n  for j in range(i):\n    A[i, 0] += A[i, j] * B[j]",
    "for i in range(8):\n  A[B[i] % 3, 1] += B[i]",
    "for i in range(4):\n  for j in range(4):\n    B[i + j] = A[i, j]",
    "for i in range(8):\n  B[0] = A[i, i]",
    "for i in range(8):\n  B[0] = B[0] + B[i]",
    "for i in range(8):\n  t = B[i]\n  B[i] = A[i, 0]\n  A[i, 0] = t",
    "for i in range(8):\n  while B[i] > 3:\n    B[i] = B[i] // 2\n    A[i, 2] += 1",
    "for i in range(8):\n  if B[i] > 0:\n    B[i] = -1\n  else:\n    A[i, i] = 5",
    "for i in range(8):\n  for j in range(8):\n    if A[i, j] > 0:\n      B[i] += A[i, j]",
    "for i in range(3):\n  for j in range(3):\n    if i * 3 + j < 8:\n      B[i * 3 + j] += j",
    "for f in range(64):\n  A[f // 8, f % 8] = A[f // 8, f % 8] * B[f % 8]",
    "for i in range(B[0] % 4, 8):\n  B[0] += i",
    "for i in range(8):\n  for j in range(B[i] % 8):\n    A[i, j] = i - j",
    "for i in range(8):\n  B[7 - i] = A[i, 7 - i]",
]


@on_both
@pytest.mark.parametrize("body", ORDER_MATTERS)
def test_loops_give_what_python_gives(run, body):
    a, b = sample(8, 8, dtype="int32"), sample(8, dtype="int32")
    expected = in_python(body, A=a, B=b)
    run(kernel(body, A="int32[8, 8]", B="int32[8]"), a, b)
    np.testing.assert_array_equal(a, expected["A"])
    np.testing.assert_array_equal(b, expected["B"])


@on_both
def test_overlapping_arguments_keep_the_order_of_the_loop(run):
    data = np.zeros(101, "int32")
    func = kernel("for i in range(n):\n  B[i] = A[i] + 1", A="int32[n]", B="int32[n]")
    run(func, data[:-1], data[1:])
    np.testing.assert_array_equal(data, np.arange(101))


def elementwise(run, expression, result, *arrays):
    params = {name: f"{array.dtype}[n]" for name, array in zip("AB", arrays, strict=False)}
    out = np.empty(len(arrays[0]), result)
    body = f"for i in range(n):\n  C[i] = {expression.replace('$', '[i]')}"
    run(kernel(body, **params, C=f"{out.dtype}[n]"), *arrays, out)
    return out


@on_both
@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16", "uint32", "int64", "uint64"])
def test_integer_arithmetic(run, dtype):
    info = np.iinfo(dtype)
    a = np.append(sample(40, dtype=dtype), np.array([info.min, info.max], dtype))
    b = np.append(sample(40, dtype=dtype, seed=1) | 1, np.array([-1, -1]).astype(dtype))
    with np.errstate(all="ignore"):
        expected = (a // b) ^ (a % b * np.maximum(a, b)) ^ np.fmod(a, b) ^ (a >> b) ^ (a << b)
    expression = (
        "(A$ // B$) ^ (A$ % B$ * T.max(A$, B$)) ^ T.truncmod(A$, B$) ^ (A$ >> B$) ^ (A$ << B$)"
    )
    np.testing.assert_array_equal(elementwise(run, expression, dtype, a, b), expected)


@on_both
@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.float32, np.float64])
def test_floats_round_after_each_operation(run, dtype):
    a, b = sample(99).astype(dtype), sample(99, seed=1).astype(dtype)
    actual = elementwise(run, "(A$ * B$ + A$) / B$ + A$ % B$", dtype, a, b)
    np.testing.assert_array_equal(actual, (a * b + a) / b + a % b)


@on_both
def test_bools_and_casts(run):
    a, b = np.array([0.0, -0.0, np.nan, 2.7, -2.7], "float32"), np.array([1, 0, 1, 0, 1], bool)
    actual = elementwise(run, 'T.Cast("bool", A$) and not B$ or A$ < -1', bool, a, b)
    np.testing.assert_array_equal(actual, a.astype(bool) & ~b | (a < -1))
    assert elementwise(run, 'T.Cast("int8", A$)', "int8", a[3:]).tolist() == [2, -2]


@on_both
def test_minimum_and_maximum_keep_nan(run):
    a, b = np.array([np.nan, 1, 2], "float32"), np.array([0, np.nan, 3], "float32")
    actual = elementwise(run, "T.max(A$, B$) + T.min(A$, B$)", "float32", a, b)
    np.testing.assert_array_equal(actual, [np.nan, np.nan, 5])
    rows, largest = sample(3, 70), np.full(3, -np.inf, "float32")
    rows[1, 20] = np.nan
    body = "for i, j in T.grid(n, m):\n  B[i] = T.max(B[i], A[i, j])"
    run(kernel(body, A="float32[n, m]", B="float32[n]"), rows, largest)
    np.testing.assert_array_equal(largest, rows.max(axis=1))


FUNCTIONS = {
    "exp": np.exp,
    "tanh": np.tanh,
    "erf": np.vectorize(math.erf),
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "log": np.log,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "atan": np.arctan,
    "round": np.rint,
}


@on_both
@pytest.mark.parametrize("name", FUNCTIONS)
def test_functions_are_accurate(run, name):
    special = [0, 1e-30, -1e-5, 0.5, 88.7, 88.8, -103, 1e30, np.inf, -np.inf, np.nan]
    x = np.concatenate([np.linspace(-5, 5, 4001), np.linspace(-110, 95, 999), special], dtype="f4")
    with np.errstate(all="ignore"):
        expected = FUNCTIONS[name](x.astype(float)).astype("float32")
    actual = elementwise(run, f"T.{name}(A$)", "float32", x)
    np.testing.assert_allclose(actual, expected, rtol=5e-7, atol=1e-38)


@on_both
@pytest.mark.parametrize("exponent", [3.0, 2.5])
def test_power(run, exponent):
    x = abs(sample(50))
    actual = elementwise(run, f"T.pow(A$, {exponent})", "float32", x)
    np.testing.assert_allclose(actual, x.astype(float) ** exponent, rtol=5e-7)


@on_both
def test_reshape_and_transpose(run):
    func = kernel(
        """
        for f, k in T.grid(n * m, p):
            B[f, k] = A[(k // p + f) // m % n, (k // p + f) % m, k % p]
        for k, f in T.grid(p, n * m):
            C[k, f] = B[f, k]
        """,
        A="float32[n, m, p]",
        B="float32[n * m, p]",
        C="float32[p, n * m]",
    )
    for n, m, p in [(3, 7, 37), (1, 1, 1), (2, 0, 3), (30, 21, 500)]:
        a, b, c = sample(n, m, p), np.ones((n * m, p), "f4"), np.ones((p, n * m), "f4")
        run(func, a, b, c)
        np.testing.assert_array_equal(c, a.reshape(n * m, p).T)


@on_both
@pytest.mark.parametrize("between", ["B[0, 0] = 0", "A[0, 0] = 50", "t[0, 0] = 50"])
def test_chain_of_temporaries(run, between):
    body = f"""
for i in range(4):
  for j in range(5):
    t[j, i] = A[i, j] * 2 + i
{between}
for i in range(4):
  for j in range(5):
    u[i, j] = t[j, i] - j
for i in range(4):
  for j in range(5):
    B[i, j] = u[i, j] * A[i, j]"""
    a, b = sample(4, 5, dtype="int32"), np.zeros((4, 5), "int32")
    expected = in_python(body, A=a, B=b, t=b.T, u=b)["B"]
    head = 't = T.alloc_buffer((5, 4), "int32")\nu = T.alloc_buffer((4, 5), "int32")'
    run(kernel(head + body, A="int32[4, 5]", B="int32[4, 5]"), a, b)
    np.testing.assert_array_equal(b, expected)


@on_both
def test_scheduled_kernel_with_a_private_buffer(run):
    func = kernel(
        """
        for outer in T.parallel((n + 7) // 8):
            with T.sblock("tile"):
                local = T.sblock_alloc_buffer((8,))
                for inner in T.unroll(8):
                    with T.sblock("load"):
                        T.where(outer * 8 + inner < n)
                        local[inner] = A[outer * 8 + inner] * scale
                for inner in T.vectorized(8):
                    if outer * 8 + inner < n:
                        B[outer * 8 + inner] = local[inner] + 1
        """,
        A="float32[n]",
        B="float32[n]",
        scale="float32",
    )
    size = 45 if run is run_reference else 45_003
    a, b = sample(size), np.zeros(size, "float32")
    run(func, a, b, 0.5)
    np.testing.assert_array_equal(b, a * np.float32(0.5) + 1)


@on_both
def test_extent_from_a_float_argument(run):
    func = kernel('for i in range(T.Cast("int32", x)):\n  A[i] += 1', A="int32[4]", x="float32")
    a = np.zeros(4, "int32")
    run(func, a, 1.5)
    run(func, a, 3.0)
    assert a.tolist() == [2, 1, 1, 0]


@on_both
def test_matched_region_is_a_view(run):
    body = """
    for i in range(2):
        with T.sblock("rows"):
            vi = T.axis.spatial(2, i)
            row = T.match_buffer(A[vi * 2, 1:3], (2,), "int32")
            for j in range(2):
                row[j] = vi + j + 1
    """
    a = np.zeros((3, 3), "int32")
    run(kernel(body, A="int32[3, 3]"), a)
    assert a.tolist() == [[0, 1, 2], [0, 0, 0], [0, 2, 3]]


@on_both
def test_return_and_assert(run):
    body = """
    assert key > 0, "the key must be positive"
    for i in range(n):
        if A[i] == key:
            T.ret(i)
    T.ret(T.int64(-1))
    """
    func, a = kernel(body, A="int32[n]", key="int32"), np.array([4, 5, 5], "int32")
    assert (run(func, a, 5), run(func, a, 4), run(func, a, 6)) == (1, 0, -1)
    with pytest.raises(AssertionError, match="the key must be positive"):
        run(func, a, 0)


@on_both
@pytest.mark.parametrize("index", [-1, 4, 2**40])
def test_index_from_data_is_checked(run, index):
    func = kernel(
        "for i in range(n):\n  out[i] = table[ids[i]]",
        table="float32[4]",
        ids="int64[n]",
        out="float32[n]",
    )
    with pytest.raises(rx.BoundsError, match=rf"(?s)index {index} .*`table`.*out\[i\] = table"):
        run(func, sample(4), np.array([0, index, 3]), sample(3))


@on_both
def test_index_is_checked_only_where_it_runs(run):
    body = "for i in range(n):\n  if i % 2 == shift:\n    B[i] = A[i + 1]"
    func = kernel(body, A="float32[n]", B="float32[n]", shift="int64")
    a, b = sample(6), np.zeros(6, "float32")
    run(func, a, b, 0)
    np.testing.assert_array_equal(b[::2], a[1::2])
    with pytest.raises(IndexError, match="index 6 .* reads `A`, whose axis 0 has size 6"):
        run(func, a, b, 1)


@on_both
def test_integer_division_by_zero(run):
    a, b = np.array([6, 6], "int32"), np.array([3, 0], "int32")
    with pytest.raises(rx.RunError, match="division by zero"):
        elementwise(run, "A$ // B$", "int32", a, b)
    guarded = elementwise(run, "T.if_then_else(B$ != 0, A$ // B$, -1)", "int32", a, b)
    assert guarded.tolist() == [2, -1]


@on_both
def test_wrong_arguments(run):
    func, a, b, c = matmul(), sample(2, 3), sample(3, 4), sample(2, 4)
    frozen = np.broadcast_to(c, c.shape)
    for args, error, message in [
        ((a, b), rx.ArgumentError, r"takes 3 arguments \(A, B, C\), but got 2"),
        ((a, a, c), rx.ShapeError, "dimension 0 of `B`.* must be m = 3, but it is 2"),
        ((a, b[0], c), rx.ShapeError, "`B`.* must have 2 dimensions"),
        ((a, b.astype(float), c), rx.KindError, "must have dtype float32, but it has float64"),
        ((a, "b", c), rx.KindError, "must be a tensor, but got str"),
        ((a, b, frozen), rx.ArgumentError, "`C`.* read-only"),
    ]:
        with pytest.raises(error, match=message):
            run(func, *args)


@on_both
def test_size_is_found_from_a_compound_dimension(run):
    func, a = kernel("A[0] = n", A="int64[2 * n + 1]"), np.zeros(7, "int64")
    run(func, a)
    assert a[0] == 3
    with pytest.raises(rx.ShapeError, match="but it is 6"):
        run(func, a[:6])


def test_reference_executor_bounds_its_memory():
    body = "for i, j in T.grid(n, n):\n  B[i] += T.abs(A[i] - A[j])"
    func, a, b = kernel(body, A="float32[n]", B="float32[n]"), sample(5000), np.zeros(5000, "f4")
    tracemalloc.start()
    run_reference(func, a, b)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 5000 * 5000 * 4 / 2
    np.testing.assert_allclose(b[:9], abs(a[:9, None] - a).sum(axis=1), rtol=1e-4)


@on_both
def test_deep_expression(run):
    a, b = rx.tir.decl_buffer((4,), "int32", "A"), rx.tir.decl_buffer((4,), "int32", "B")
    i = rx.tir.Var("i", "int32")
    value = a[i]
    for _ in range(1500):
        value = value + a[i]
    func = rx.tir.PrimFunc([a, b], rx.tir.For(i, 0, 4, 0, rx.tir.BufferStore(b, value, [i])))
    out = np.zeros(4, "int32")
    run(func, np.arange(4, dtype="int32"), out)
    assert out.tolist() == [0, 1501, 3002, 4503]


@pytest.mark.parametrize("name", ["mlp_planned", "resnet_legalized", "encoder_fused"])
def test_lowered_models_on_numpy(name):
    result = rx.run(from_source(corpus.source(name)), *corpus.arguments(name))
    corpus.assert_reference_outputs(name, result)
