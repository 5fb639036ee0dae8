"""What `build` does for whole graphs: fused factors, repeated calls, and showing its code."""

import tracemalloc

import numpy as np
import pytest

import rx
from rx.script import ir as I
from rx.script import relax as R
from rx.script import tir as T

pytest.importorskip("llvmlite")


@I.ir_module
class Packed:
    @R.function
    def main(
        x: R.Tensor(("n", 1024), "float32"),
        packed: R.Tensor((512, 512), "uint8"),
        scale: R.Tensor((512, 1), "float32"),
    ):
        low = R.bitwise_and(packed, R.const(15, "uint8"))
        high = R.right_shift(packed, R.const(4, "uint8"))
        levels = R.astype(R.concat([low, high], axis=1), "float32")
        w = R.permute_dims((levels - R.const(8, "float32")) * scale)
        return R.matmul(x, w) + R.matmul(R.abs(x), w)


@pytest.mark.parametrize("rows", [1, 9])
def test_weights_that_two_products_unpack_never_exist_whole(rows):
    random = np.random.default_rng(rows)
    x = random.integers(-2, 3, (rows, 1024)).astype("float32")
    packed = random.integers(0, 256, (512, 512), "uint8")
    scale = random.choice(np.float32([0.5, 2]), (512, 1))
    w = (np.concatenate([packed & 15, packed >> 4], 1).astype("float32") - 8) * scale
    lib = rx.build(Packed)
    main = rx.VirtualMachine(lib, rx.cpu())["main"]
    np.testing.assert_array_equal(main(x, packed, scale).numpy(), (x + abs(x)) @ w.T)

    tracemalloc.start()
    main(x, packed, scale)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < packed.nbytes
    lowered = [lib.lowering_steps(name).popitem()[1] for name in lib._kernels]
    nodes = (node for kernel in lowered for node in rx.tir.walk(kernel.body))
    shapes = [node.buffer.shape for node in nodes if isinstance(node, rx.tir.AllocBuffer)]
    sizes = ([getattr(size, "value", rows) for size in shape] for shape in shapes)
    assert max(map(np.prod, sizes), default=0) <= w.size // 4


@I.ir_module
class Small:
    @R.function
    def main(x: R.Tensor(("n", "m"), "float32"), y: R.Tensor(("m",), "float32")):
        return R.reshape(x * y, (-1,)) + R.const(1, "float32")


def test_a_repeated_call_follows_new_values_shapes_and_layouts():
    main = rx.VirtualMachine(rx.build(Small), rx.cpu())["main"]
    random, results = np.random.default_rng(0), []
    for shape in [(2, 3), (2, 3), (3, 2), (2, 3), (0, 3), (1, 1), (2, 3), (2, 3)]:
        x, y = (random.integers(-9, 9, size).astype("float32") for size in (shape, shape[1]))
        for given in (x, np.asfortranarray(x), x[::-1]):
            results.append((main(given, y), (given * y).reshape(-1) + 1))
    for result, expected in results:  # No later call wrote into an earlier result.
        np.testing.assert_array_equal(result.numpy(), expected)
    with pytest.raises(rx.Error, match="float64"):
        main(x.astype("float64"), y)


def test_source_in_each_form():
    lib = rx.build(Small)
    assert "define" in lib.source() and lib.get_source("ll") == lib.inspect_source() == lib.source()
    assert "kernel:" in lib.source("assembly")
    assert len(rx.script.from_source(lib.source("kernel")).functions) == 2
    with pytest.raises(rx.Error, match="assembly"):
        lib.source("asembly")


@I.ir_module
class Found:
    @R.function
    def main(x: R.Tensor((6,), "int64"), table: R.Tensor((9,), "float32")):
        k = T.int64()
        distinct = R.match_cast(R.unique(x + x), R.Tensor((k,), "int64"))
        return R.reshape(R.take(table, distinct), (1, k)) * R.const(2, "float32")


def test_a_repeated_call_follows_sizes_that_data_decide_and_still_checks_indices():
    main, table = rx.VirtualMachine(rx.build(Found), rx.cpu())["main"], np.arange(9, dtype="f4")
    for x in np.random.default_rng(0).integers(0, 5, (20, 6)):
        np.testing.assert_array_equal(main(x, table).numpy(), [np.unique(x) * 4])
    with pytest.raises(rx.BoundsError, match=r"(?s)index 10 .*R\.take"):
        main(np.int64([0, 1, 2, 5, 5, 5]), table)


@pytest.mark.parametrize("shape", [(3,), (64, 67)])
def test_calls_that_differ_only_in_a_number_share_their_kernel(shape):
    builder, x = rx.BlockBuilder(), rx.Var("x", R.Tensor(shape, "float32"))
    expected = given = np.random.default_rng(0).standard_normal(shape).astype("float32")
    with builder.function("main", [x]):
        for n in range(40):
            x = builder.emit(R.flip(R.sum(R.stack([R.tanh(x * R.const(1 + n / 64))] * 2), 0), 0))
            expected = np.tanh(expected * np.float32(1 + n / 64))[::-1] * 2
        builder.emit_func_output(x)
    lib = rx.build(builder.get())
    result = rx.VirtualMachine(lib, rx.cpu())["main"](given)
    np.testing.assert_allclose(result.numpy(), expected, rtol=1e-4)
    assert len(lib.ir_module.functions) < 8


@pytest.mark.parametrize("shape", [(3,), (64, 67)])
def test_a_kernel_with_many_long_functions_calls_one_copy(shape):
    builder, x = rx.BlockBuilder(), rx.Var("x", R.Tensor(shape, "float32"))
    expected = given = np.random.default_rng(0).standard_normal(shape).astype("float32")
    with builder.function("main", [x]):
        for _ in range(30):
            x, expected = builder.emit(R.tanh(R.exp(x)) - x), np.tanh(np.exp(expected)) - expected
        builder.emit_func_output(x)
    lib = rx.build(builder.get())
    result = rx.VirtualMachine(lib, rx.cpu())["main"](given)
    np.testing.assert_allclose(result.numpy(), expected, atol=1e-4)
    assert "@tanh." in lib.source("llvm")


def test_what_two_products_share_is_quantised_once():
    @R.function
    def main(x: R.Tensor((64, 64), "float32"), w: R.Tensor((64, 64), "int32")):
        levels = R.astype(R.astype(x / R.max(x) * R.const(99.0), "int8"), "int32")
        return R.matmul(levels, w), R.matmul(w, levels)

    assert rx.build(main).ir_module["main"].script().count("divide") == 1


def test_repeated_views_follow_their_operand_and_their_sizes():
    @R.function
    def main(x: R.Tensor(("n", 6), "float32"), end: R.Shape(["m"])):
        m = T.int64()
        return R.permute_dims(R.flip(R.strided_slice(x, [1], [0], [m]), 0))

    vm = rx.VirtualMachine(rx.build(main), rx.cpu())["main"]
    for n, (rows, end) in enumerate([(3, 2), (3, 2), (3, 5), (4, 5), (3, 2), (3, 5)]):
        x = np.random.default_rng(n).standard_normal((rows, 6)).astype("float32", order="CF"[n % 2])
        np.testing.assert_array_equal(vm(x, rx.runtime.ShapeTuple([end])).numpy(), x[::-1, :end].T)


def test_a_scalar_result_is_as_true_as_its_value():
    @R.function
    def main(x: R.Tensor((2,), "float32")):
        return R.sum(x) > 0.0

    vm = rx.VirtualMachine(rx.build(main), rx.cpu())["main"]
    assert vm(np.float32([1, 2])) and not vm(np.float32([-1, -2]))


def test_a_size_that_makes_an_unreached_divisor_zero():
    @I.ir_module
    class Guarded:
        @T.prim_func(private=True)
        def share(a: T.handle, b: T.handle):
            n = T.int64()
            A, B = T.match_buffer(a, (n,), "int64"), T.match_buffer(b, (n,), "int64")
            for i in range(n):
                with T.sblock("B"):
                    v = T.axis.spatial(n, i)
                    B[v] = T.if_then_else(n > 1, A[v] // (n - 1), A[v])

        @R.function
        def main(x: R.Tensor((1,), "int64")):
            return R.call_tir(Guarded.share, (x + x,), R.Tensor((1,), "int64"))

    assert rx.VirtualMachine(rx.build(Guarded), rx.cpu())["main"](np.int64([3])).numpy() == [6]


def test_sizes_that_break_a_requirement_may_make_an_output_negative():
    @R.function
    def main(x: R.Tensor(("k", "n", 6), "float32")):
        n, k = T.int64(), T.int64()
        rows = R.strided_slice(x, [1], [k], [n], [2])
        return R.matmul(rows, R.permute_dims(rows))

    with pytest.raises(rx.Error, match="R.matmul|R.strided_slice"):
        rx.VirtualMachine(rx.build(main), rx.cpu())["main"](np.ones((3, 1, 6), "float32"))
