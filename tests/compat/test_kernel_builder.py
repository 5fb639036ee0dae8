"""Kernels through `tvm.script.ir_builder`."""

import numpy as np

import rx
from rx.ir import assert_structural_equal
from rx.script import tir as S


def test_the_builder_makes_what_a_script_does(tvm):
    from tvm.script.ir_builder import IRBuilder
    from tvm.script.ir_builder import ir as I
    from tvm.script.ir_builder import tirx as T

    @S.prim_func
    def sums(A: S.Buffer((2, 3), "int32"), B: S.Buffer((2,), "int32")):
        for i, k in S.grid(2, 3):
            with S.sblock("sum"):
                vi, vk = S.axis.remap("SR", [i, k])
                with S.init():
                    B[vi] = 0
                B[vi] = B[vi] + A[vi, vk]

    with IRBuilder() as builder, I.ir_module(), T.prim_func():
        T.func_name("sums")
        A = T.arg("A", T.Buffer((2, 3), "int32"))
        B = T.match_buffer(T.arg("b", T.handle()), (2,), "int32")
        with T.grid(2, 3) as loops, T.sblock("sum"):
            vi, vk = T.axis.remap("SR", loops)
            assert {vi: 1}[vi]  # Unlike in a script, a variable is a key like any other.
            with T.init():
                T.buffer_store(B, 0, [vi])
            T.buffer_store(B, B[vi] + A[vi, vk], [vi])
    built = builder.get()["sums"]
    assert_structural_equal(built, sums)
    assert_structural_equal(rx.script.from_source(built.script()), sums)
    rx.run(built, np.ones((2, 3), "int32"), result := np.zeros(2, "int32"))
    assert result.tolist() == [3, 3]


def test_statements_outside_a_kernel(tvm):
    from tvm.script.ir_builder import IRBuilder
    from tvm.script.ir_builder import tirx as T

    with IRBuilder() as builder, T.parallel(8) as i:
        T.evaluate(i)
    assert_structural_equal(builder.get(), tvm.tirx.For(i, 0, 8, 1, tvm.tirx.Evaluate(i)))
