"""Built code fails as `rx.run` does, and reads no memory that it has not written."""

from functools import partial

import numpy as np
import pytest

import rx
from rx.script import from_source

FAILING = """
@R.function
def main(x: R.Tensor(("n",), "int32"), i: R.Tensor((2,), "int32"), y: R.Tensor(("m",), "int32")):
    with R.dataflow():
        a = R.take(x, i) + 1
        b = R.take(a, i + 1) * 2
        c = b // (i + 2)
        d = x + y
        e = R.take(x, i - 3) + 1
        R.output(c, d, e)
    return c, d, e
"""


def built(module, pipeline="default"):
    return rx.VirtualMachine(rx.build(module, relax_pipeline=pipeline), rx.cpu())["main"]


@pytest.mark.parametrize("pipelines", ["default", "zero", "default_build", "zero default"])
@pytest.mark.parametrize(
    ("i", "m", "operator", "line"),
    [
        ([0, 9], 4, "R.take", 5),
        ([0, 1], 4, "R.take", 6),
        ([0, -2], 4, "R.floor_divide", 7),
        ([0, 0], 3, "R.add", 8),
        ([0, -3], 4, "R.take", 9),
    ],
)
@pytest.mark.one_in(2)
def test_an_error_names_the_operator_and_its_line(pipelines, i, m, operator, line):
    module = rx.IRModule({"main": from_source(FAILING)})
    pipeline = rx.transform.Sequential(list(map(rx.get_pipeline, pipelines.split())))
    for run in (partial(rx.run, module), built(module, pipeline)):
        with pytest.raises(rx.Error) as caught:
            run(np.int32([1, 2, 3, 4]), np.int32(i), np.ones(m, "int32"))
        assert caught.value.message.startswith(operator)
        assert caught.value.span.line == line


CHAIN = """
@I.ir_module
class M:
    @T.prim_func(private=True)
    def k(A: T.Buffer((4,), "float32"), B: T.Buffer((4,), "float32")):
        for i in range(4):
            with T.sblock("k"):
                {}

    @R.function
    def main(x: R.Tensor((4,), "float32")):
        with R.dataflow():
            y = R.exp(R.exp(R.exp(x)))
            for _ in range(3):
                y = R.call_tir(M.k, (y * 0 + 1,), R.Tensor((4,), "float32"))
            z = y + 0
            R.output(z)
        return z
"""


@pytest.mark.parametrize("pipeline", [None, "default", "zero", "default_build"])
@pytest.mark.parametrize(
    "statement", ["B[i] += A[i]", "B[i] = B[3 - i]; B[0] = 1", "if i > 0: B[i] = T.max(B[i], A[i])"]
)
def test_a_kernel_that_reads_its_output_first_is_refused(pipeline, statement):
    module, x = from_source(CHAIN.format(statement)), np.zeros(4, "float32")
    for run in (partial(rx.run, module), built(module, pipeline)):
        with pytest.raises(rx.Error, match="`k` reads its output `B` before it writes it"):
            run(x)


@pytest.mark.parametrize("pipeline", [None, "default", "zero", "default_build"])
@pytest.mark.parametrize(
    ("statement", "expected"),
    [
        ("B[i // 2] = A[i]", [1, 1, 0, 0]),
        ("if i > 1: B[i] = A[i]", [0, 0, 1, 1]),
        ("B[i] = A[i] + T.if_then_else(i < 3, B[i + 1], 0)", [1, 1, 1, 1]),
        ("B[i] = A[i] + T.if_then_else(i > 0, B[i - 1], 0)", [1, 2, 3, 4]),
    ],
)
def test_what_a_kernel_has_not_written_is_zero(pipeline, statement, expected):
    module, x = from_source(CHAIN.format(statement)), np.zeros(4, "float32")
    assert rx.run(module, x).tolist() == built(module, pipeline)(x).numpy().tolist() == expected


PARTIAL = """
@I.ir_module
class M:
    @T.prim_func(private=True)
    def k(A: T.Buffer((4,), "float32"), B: T.Buffer((4,), "float32")):
        {}

    @R.function
    def main(x: R.Tensor((4,), "float32")):
        with R.dataflow():
            y = R.minimum(R.cumsum(R.cumsum(R.cumsum(x, 0), 0), 0), x)
            z = R.call_tir(M.k, (y,), R.Tensor((4,), "float32")) + 0
            R.output(z)
        return z
"""


@pytest.mark.parametrize("pipeline", ["default", "default_build"])
@pytest.mark.parametrize(
    ("nest", "expected"),
    [
        ("for i in range(2): B[i] = A[i]", [1, 2, 0, 0]),
        ("for i in range(1, 4): B[i] = A[i]", [0, 2, 3, 4]),
        ("for i, j in T.grid(4, 0): B[i] = A[i]", [0, 0, 0, 0]),
        ("for i in range(4): B[i // 2] = A[i // 2]", [1, 2, 0, 0]),
        ("for i in range(4):|for j in range(i): B[j] = A[j]", [1, 2, 3, 0]),
        ("for i in range(4):|with T.sblock():|T.where(i < 2); B[i] = A[i]", [1, 2, 0, 0]),
        (
            "for i in range(2):|with T.sblock():|v = T.axis.spatial(4, i); B[v] = A[v]",
            [1, 2, 0, 0],
        ),
        ("for i in range(4):|B[i] = A[i]; return 0", [1, 0, 0, 0]),
    ],
)
def test_a_partial_copy_stays_partial(pipeline, nest, expected):
    lines = ("    " * depth + line for depth, line in enumerate(nest.split("|")))
    module = from_source(PARTIAL.format("\n        ".join(lines)))
    assert built(module, pipeline)(np.float32([1, 2, 3, 4])).numpy().tolist() == expected
