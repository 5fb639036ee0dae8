"""Kernels that call kernels."""

import numpy as np
import pytest
from support.executors import results

import rx
from rx.ir import (
    ArgumentError,
    FailedAssertionError,
    KindError,
    ShapeError,
    UnknownNameError,
    UnsupportedError,
)
from rx.script import from_source

CALLEES = """
    @T.prim_func(private=True)
    def double(x: T.handle):
        n = T.int64()
        X = T.match_buffer(x, (n,), "int32")
        for i in range(n):
            X[i] *= 2

    @T.prim_func(private=True)
    def fill(p: T.handle("int32"), n: T.int32, value: T.int32):
        P = T.decl_buffer((n,), "int32", data=p)
        for i in range(n):
            P[i] = value

    @T.prim_func(private=True)
    def take(X: T.Buffer((2,), "int32")) -> T.int32:
        X[0] += 1
        return X[0]

    @T.prim_func(private=True)
    def find(X: T.Buffer((2, 4), "int32"), value: T.int32) -> T.int32:
        for i, j in T.grid(2, 4):
            if X[i, j] == value:
                return 4 * i + j
        if value > 0:
            return -1

    @T.prim_func(private=True)
    def twice(X: T.Buffer((4,), "int32")):
        Module.double(X)
        Module.double(X.data)
"""
GRID = np.arange(8, dtype="int32").reshape(2, 4)


def module(*lines, more=""):
    body = "".join(f"        {line}\n" for line in lines)
    head = "@T.prim_func\n    def main(A: T.Buffer((2, 4), 'int32'), B: T.Buffer((2,), 'int32')):"
    return from_source(f"@I.ir_module\nclass Module:\n    {head}\n{body}{CALLEES}{more}")


@pytest.mark.parametrize(
    ("lines", "a", "b"),
    [
        (["Module.double(B)"], None, [2, 4]),
        (["Module.double(A[1, 1:3])"], [0, 1, 2, 3, 4, 10, 12, 7], None),
        (["for i in range(2):", "    Module.twice(A[i, :])"], [*range(0, 32, 4)], None),
        (["Module.fill(T.address_of(A[0, 3]), 2, A[0, 3] + 6)"], [0, 1, 2, 9, 9, 5, 6, 7], None),
        (["Module.fill(B.data, B[1], 5)"], None, [5, 5]),
        (["B[1] = B[0] * 100 + Module.take(B) * 10 + B[0]"], None, [2, 122]),
        (["B[1] = Module.take(B) if B[0] > 5 else 0"], None, [1, 0]),
        (["B[Module.take(B) - 3] = Module.take(B)"], None, [2, 2]),
        (["while Module.take(B) < 5:", "    B[1] += 1"], None, [5, 5]),
        (["B[0] = Module.find(A, 6)", "B[1] = Module.find(A.data, 9)"], None, [6, -1]),
        (["B[1] = Module.take(T.address_of(A[1, 2]))"], [0, 1, 2, 3, 4, 5, 7, 7], [1, 7]),
    ],
)
def test_calls(lines, a, b):
    got = results(module(*lines), GRID, np.int32([1, 2]))
    assert [array.ravel().tolist() for array in got] == [a or list(range(8)), b or [1, 2]]


@pytest.mark.parametrize(
    ("line", "error", "words"),
    [
        ("Module.double(B, B)", ArgumentError, "takes 1 argument, but got 2"),
        ("Module.double(1)", KindError, "is an array"),
        ("Module.double(A)", ShapeError, "has 1 dimension"),
        ("Module.double(T.address_of(B[0]))", ShapeError, "do not tell `n`"),
        ("Module.twice(B)", ShapeError, "needs a size of 4, but is given 2"),
        ("Module.twice(A[0, 0 : B[1]])", FailedAssertionError, "needs a size of 4"),
        ("Module.fill(B, 1.5, 0)", KindError, "is int32, unlike"),
        ("B[0] = Module.double(B)", KindError, "gives no value"),
        ("B[0] = Module.find(A, -1)", FailedAssertionError, "ends without a value"),
        ("Module.main(A, B)", UnsupportedError, "calls itself"),
    ],
)
def test_mistakes(line, error, words):
    with pytest.raises(error, match=words):
        rx.run(module(line), GRID.copy(), np.int32([1, 2]))


def test_a_kernel_needs_its_module_and_follows_changes_to_it():
    first, out = module("Module.twice(A[0, :])"), GRID.copy()
    with pytest.raises(UnknownNameError, match="run the kernel as part of its module"):
        rx.run(first["main"], out, np.int32([1, 2]))
    rx.run(first, out, np.int32([1, 2]))
    first["double"] = from_source(first["double"].script().replace("* 2", "* 3"))
    rx.run(first, out, np.int32([1, 2]))
    assert out[0].tolist() == [0, 36, 72, 108]


def test_source_shows_callees_inside_their_caller():
    pytest.importorskip("llvmlite")
    mod = rx.transform.DeadCodeElimination()(module("Module.fill(B.data, 2, 77)"))
    assert "= 77" in rx.build(mod).source("kernel")


GRAPH = """
    @R.function
    def graph(x: R.Tensor((2, 4), "int32")):
        with R.dataflow():
            y = R.call_tir(Module.main, (x + x,), R.Tensor((2,), "int32"))
            z = y * y
            R.output(z)
        return z
"""


def test_under_call_tir_and_through_passes():
    mod = module("Module.fill(B.data, 2, Module.find(A, 6))", "Module.double(B)", more=GRAPH)
    steps = "LegalizeOps AnnotateTIROpPattern FoldConstant FuseOps FuseTIR DeadCodeElimination"
    for step in steps.split():
        mod = getattr(rx.transform, step)()(mod)
        assert rx.run(mod, GRID, entry="graph").tolist() == [36, 36]
    assert "double" in mod and "twice" not in mod
    assert rx.VirtualMachine(rx.build(mod), rx.cpu())["graph"](GRID).numpy().tolist() == [36, 36]
    inlined = rx.tir.transform.InlineKernelCalls()(mod)
    assert "double" not in rx.transform.DeadCodeElimination()(inlined)
