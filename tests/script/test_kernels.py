import numpy as np
import pytest
from support.lowering import floats

import rx
from rx.script import from_source
from rx.script import tir as T


def run(kernel, *args):
    """Call a kernel whose last parameter is its output, after checking that it round-trips."""
    rx.assert_structural_equal(from_source(kernel.script()), kernel)
    x = [rx.Var("x", sinfo) for sinfo in kernel.struct_info.params[:-1]]
    builder = rx.BlockBuilder()
    with builder.function("main", x):
        callee = builder.add_func(kernel, kernel.attrs["global_symbol"])
        builder.emit_func_output(rx.call_tir(callee, x, kernel.struct_info.params[-1]))
    return rx.run(builder.get(), *args)


def test_every_kind_of_loop():
    @T.prim_func
    def kernel(out: T.Buffer((12,), "int32")):
        for i in T.parallel(1, 3):
            for j in T.unroll(2):
                out[i * 2 + j] = i
        for i in T.vectorized(2):
            out[i] = 7
        for i in T.thread_binding(6, 8, thread="threadIdx.x"):
            out[i] = 8
        for i in range(11, 8, -2):
            out[i] = i
        for i, j in T.grid((4, 2), 1):
            for k in T.serial(1, annotations={"hint": 1}):
                out[i * 2 + j + k] = -1

    assert run(kernel).tolist() == [7, 7, 1, 1, 2, 2, 8, 8, -1, 9, -1, 11]


def test_scalars_that_change():
    @T.prim_func
    def fibonacci(limits: T.Buffer((3,), "int32"), out: T.Buffer((3,), "int32")):
        for i in range(3):
            a = 0
            b: T.int32 = 1
            limit: T.let[T.int32] = limits[i]
            while b < limit:
                a, b = b, a + b
            out[i] = a

    assert run(fibonacci, np.int32([1, 10, 100])).tolist() == [0, 8, 89]


def test_a_scalar_declared_without_a_value():
    @T.prim_func
    def kernel(x: T.Buffer((4,)), out: T.Buffer((2,))):
        total = T.local_scalar("float32")
        largest: T.float32
        total = 0
        largest = x[0]
        for i in range(4):
            total += x[i]
            if x[i] > largest:
                largest = x[i]
        out[0], out[1] = total, largest

    assert run(kernel, np.float32([1, 5, 2, 3])).tolist() == [11, 5]


def test_blocks_with_predicates_and_views():
    @T.prim_func
    def kernel(x: T.Buffer((2, 6)), out: T.Buffer((2,))):
        for i in range(2):
            with T.sblock("row"):
                vi = T.axis.spatial(2, i)
                row = T.match_buffer(x[vi, 1:6], (5,), offset_factor=1)
                for outer, inner in T.grid(2, 4):
                    with T.sblock("sum"):
                        vk = T.axis.reduce(5, outer * 4 + inner)
                        T.where(outer * 4 + inner < 5)
                        T.sblock_attr({"note": "ragged"})
                        with T.init():
                            out[vi] = 0.0
                        out[vi] += row[vk]

    np.testing.assert_allclose(run(kernel, floats(2, 6)), floats(2, 6)[:, 1:].sum(1), rtol=1e-5)


def test_macros():
    @T.macro
    def store(buffer, index, value):
        doubled = value * 2
        buffer[index] = doubled

    @T.prim_func
    def kernel(x: T.Buffer((2,)), out: T.Buffer((2,))):
        @T.inline
        def both(shift):
            store(out, 0, x[1] + shift)
            store(out, 1, x[0] + shift)

        both(1)

    assert run(kernel, np.float32([1, 2])).tolist() == [6, 4]


def test_assertions():
    @T.prim_func
    def kernel(x: T.Buffer((1,), "int32"), out: T.Buffer((1,), "int32")):
        assert x[0] > 0, "must be positive"
        out[0] = x[0]

    assert run(kernel, np.int32([2])).tolist() == [2]
    with pytest.raises(AssertionError, match="must be positive"):
        run(kernel, np.int32([0]))


def test_the_dialects_agree():
    old = """
@T.prim_func
def f(a: T.handle, B: T.Buffer[(4,), "float32"]) -> None:
    T.func_attr({"tir.noalias": True})
    n = T.var("int32")
    A = T.match_buffer(a, [n], dtype="float32")
    with T.block("root"):
        C = T.alloc_buffer([4], dtype="float32")
        for i in T.serial(0, 4):
            with T.block("b"):
                vi = T.axis.S(4, i)
                T.block_attr({"k": 1})
                x: T.float32 = T.exp(A[vi], dtype="float32")
                C[vi] = T.if_then_else(vi < n, x, T.cast(n, "float32"), dtype="float32")
                T.evaluate(T.call_extern("g", C.data, dtype="int32"))
"""
    new = """
@T.prim_func(s_tir=True)
def f(a: T.handle, B: T.Buffer((4,), "float32")):
    T.func_attr({"tirx.noalias": True})
    n = T.int32()
    A = T.match_buffer(a, (n,))
    C = T.sblock_alloc_buffer((4,))
    for i in range(4):
        with T.sblock("b"):
            vi = T.axis.remap("S", [i])
            T.sblock_attr({"k": 1})
            x: T.let[T.float32] = T.exp(A[vi])
            C[vi] = x if vi < n else T.Cast("float32", n)
            T.call_extern("int32", "g", C.data)
"""
    rx.assert_structural_equal(from_source(old), from_source(new))


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        ("A[0, 0] = 1.0", "is indexed with 2"),
        ("A[0.5] = 1.0", "no integer"),
        ("T.where(n > 0)", "belongs inside `with T.sblock"),
        ("x: 3 = A[0]", "scalar type"),
        ("B = T.match_buffer(h)", "needs a shape"),
        ('B = T.match_buffer(A[0:2], (2,), "int8")', "cannot be viewed"),
        ('v = T.axis.remap("S", [A[0]])', "not the variable of a loop"),
    ],
)
def test_mistakes(statement, message):
    signature = "def f(A: T.Buffer((4,)), h: T.handle, n: T.int32)"
    with pytest.raises(rx.Error, match=message):
        from_source(f"@T.prim_func\n{signature}:\n    {statement}\n")


def test_a_kernels_own_sizes_say_nothing_about_its_callers():
    module = rx.script.from_source("""
@I.ir_module
class Module:
    @T.prim_func
    def fill(out: T.handle, k: T.int64):
        B = T.match_buffer(out, (k * 2,), "float32")
        for i in range(k * 2):
            B[i] = 1.0

    @R.function
    def main():
        a = R.call_tir(Module.fill, (), R.Tensor((4,), "float32"), tir_vars=[2])
        b = R.call_tir(Module.fill, (), R.Tensor((6,), "float32"), tir_vars=[3])
        return R.concat((a, b))
""")
    assert rx.run(module).tolist() == [1.0] * 10


def test_an_attribute_covers_the_statements_that_follow():
    @T.prim_func(private=True)
    def short(A: T.Buffer((3,), "int32")):
        for _ in range(2):
            A[0] = 1
            T.attr({"first": 1, "second": "text"})
            A[1] = 2
        A[2] = 3

    @T.prim_func(private=True)
    def long(A: T.Buffer((3,), "int32")):
        for _ in range(2):
            A[0] = 1
            with T.attr(0, "first", 1):  # noqa: SIM117
                with T.attr(0, "second", "text"):
                    A[1] = 2
        A[2] = 3

    rx.assert_structural_equal(short, long)
    rx.assert_structural_equal(from_source(short.script()), long)
