"""TVM's own steps over kernels, and its spellings of `build`."""

import subprocess
import sys

import numpy as np
import pytest

import rx
from rx import te, tir


def row_sums(length):
    x, k = te.placeholder((3, length)), te.reduce_axis((0, length))
    return te.create_prim_func([x, te.compute((3,), lambda i: te.sum(x[i, k], axis=k), "sums")])


def assert_sums(call):
    call(x := np.arange(15, dtype="float32").reshape(3, 5), result := np.ones(3, "float32"))
    assert result.tolist() == x.sum(1).tolist()


def test_blocks_lose_their_init_and_then_their_axes(tvm):
    steps, sch = tvm.s_tir.transform, tir.Schedule(row_sums(5))
    sch.split(sch.get_loops(sch.get_sblock("sums"))[1], [None, 2])
    with pytest.raises(rx.Error, match="LowerInitBlock"):
        steps.ConvertBlocksToOpaque()(sch.mod)
    func = steps.ConvertBlocksToOpaque()(steps.LowerInitBlock()(sch.mod))["main"]
    assert "T.init" not in func.script() and "T.axis" not in func.script()
    assert_sums(lambda *arrays: rx.run(func, *arrays))


@pytest.mark.parametrize("length", [0, te.var("n")], ids=["empty", "symbolic"])
def test_an_init_stays_out_of_a_reduction_that_may_be_empty(tvm, length):
    with pytest.raises(rx.Error, match="may skip its first step"):
        tvm.s_tir.transform.LowerInitBlock()(rx.IRModule({"main": row_sums(length)}))


def test_each_definition_gets_its_own_variable(tvm):
    i, x, out = tir.Var("i", "int32"), tir.Var("x", "int32"), tir.Buffer((4,), "int32")
    loop = tir.For(i, 0, 4, 0, tir.BufferStore(out, out[i] + x * i, [i]))
    func = tir.PrimFunc([out], tir.stmt_seq(tir.Bind(x, 1), loop, tir.Bind(x, x + 9), loop))
    func = tvm.tirx.transform.ConvertSSA()(rx.IRModule({"main": func}))["main"]
    assert tir.analysis.verify_well_formed(func)
    rx.run(func, result := np.zeros(4, "int32"))
    assert result.tolist() == [0, 11, 22, 33]


def test_counting_operations(tvm):
    count = tvm.s_tir.analysis.estimate_tir_flops
    assert count(row_sums(5).body) == count(rx.IRModule({"main": row_sums(5)})) == 15
    with pytest.raises(rx.Error, match="depends on sizes"):
        count(row_sums(te.var("n")).body)


def test_lower_and_build_take_a_name(tvm):
    lowered = tvm.lower(row_sums(5), name="sums", simple_mode=True)
    assert "T.sblock" not in lowered["sums"].script()
    assert_sums(lambda *arrays: rx.run(lowered["sums"], *arrays))
    pytest.importorskip("llvmlite")
    assert_sums(tvm.build(row_sums(5), target="llvm", name="sums", pipeline="default")["sums"])


def test_importing_a_module_registers_what_it_does_in_tvm():
    code = """
import rx; rx.compat.install()
import tvm.relax.testing.vm, tvm.s_tir.tensor_intrin.x86
tvm.get_global_func("test.vm.add"), rx.tir.TensorIntrin.get("dot_16x4_vnni")
"""
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_builder_takes_a_finished_statement(tvm):
    from tvm.script.ir_builder import IRBuilder
    from tvm.script.ir_builder import tirx as T

    with IRBuilder() as builder, T.serial(2):
        T.add_to_parent(stmt := tir.Evaluate(3))
    assert builder.get().body is stmt
