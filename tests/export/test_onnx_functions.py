"""Whole functions and modules as ONNX models."""

import numpy as np
import pytest
from support import corpus
from support.onnx_runtime import run_exported, run_model

import rx
from rx.script import I, R, T

X = np.linspace(-2, 3, 12, dtype="float32").reshape(3, 4)


def dims(value):
    return [dim.dim_param or dim.dim_value for dim in value.type.tensor_type.shape.dim]


def test_symbolic_sizes_stay_symbolic_there_and_back():
    @R.function
    def main(x: R.Tensor(("n", 4), "float32")):
        n = T.int64()
        return R.reshape(x, (n * 2, 2)), R.arange(n // 2 + 1)

    model = rx.export.to_onnx(main)
    assert [(value.name, dims(value)) for value in model.graph.input] == [("x", ["n", 4])]
    assert dims(model.graph.output[0]) == ["n * 2", 2]
    again = rx.frontend.onnx.from_onnx(model)
    for x in (X, X[:1], X[:0]):
        for halves, counts in (run_model(model, x), rx.run(again, x)):
            np.testing.assert_array_equal(halves, x.reshape(-1, 2))
            np.testing.assert_array_equal(counts, np.arange(len(x) // 2 + 1))


@I.ir_module
class Branching:
    @R.function
    def doubled(x: R.Tensor(("m", 4), "float32")):
        return x + x

    @R.function
    def main(pair: R.Tuple(R.Tensor(("n", 4), "float32"), R.Tensor((), "bool"))):
        x = pair[0]
        if pair[1]:
            y = Branching.doubled(x)
        else:
            grown = R.exp(x)
            y = R.abs(grown)
        return y, x


@pytest.mark.parametrize("flag", [False, True])
def test_calls_branches_and_tuples(flag):
    y, x = run_exported(Branching, (X, flag))
    np.testing.assert_allclose(y, 2 * X if flag else np.exp(X), rtol=1e-6)
    np.testing.assert_array_equal(x, X)


def test_another_entry():
    np.testing.assert_array_equal(run_model(rx.export.to_onnx(Branching, "doubled"), X)[0], 2 * X)
    with pytest.raises(rx.Error, match="absent"):
        rx.export.to_onnx(Branching, "absent")


def test_a_weight_is_written_once_and_dead_code_not_at_all():
    weight = rx.const(np.ones((30, 4), "float32"))

    @R.function
    def main(x: R.Tensor((30, 4), "float32")):
        unused = R.exp(x)
        return x * weight + weight

    graph = rx.export.to_onnx(main).graph
    assert len(graph.initializer) == 1
    assert "Exp" not in [node.op_type for node in graph.node]


def test_all_that_cannot_be_exported_is_named_with_its_line():
    function = rx.script.from_source(
        """@R.function(pure=False)
def main(x: R.Tensor((4,), "float32")):
    shown = R.print(x)
    y = R.call_packed("mine", x, sinfo_args=R.Tensor((4,), "float32"))
    return R.exp(y)
"""
    )
    with pytest.raises(
        rx.UnsupportedError, match=r"R.print: .*\(line 3\)\n  mine: .*`y` \(line 4\)"
    ):
        rx.export.to_onnx(function)


def test_kernels_are_refused_with_a_remedy():
    with pytest.raises(rx.UnsupportedError, match="before `LegalizeOps`"):
        rx.export.to_onnx(rx.transform.LegalizeOps()(Branching))


@pytest.mark.parametrize("name", ["encoder", "gpt2", "resnet"])
def test_corpus(name):
    mod = rx.script.from_source(corpus.source(name))
    corpus.assert_reference_outputs(name, run_exported(mod, *corpus.arguments(name)))


@I.ir_module
class Recursive:
    @R.function
    def main(n: R.Tensor((), "int64"), total: R.Tensor((), "int64")) -> R.Tensor((), "int64"):
        if n <= 0:
            result = R.negative(total)
        else:
            fewer = n - 1
            result = Recursive.main(fewer, total * n)
        return result

    @R.function
    def factorial(n: R.Tensor((), "int64")) -> R.Tensor((), "int64"):
        if n <= 0:
            result = R.const(1, "int64")
        else:
            rest = Recursive.factorial(n - 1)
            result = rest * n
        return result


def test_tail_recursion_is_a_loop_and_other_recursion_is_refused():
    assert [run_exported(Recursive, n, 1)[0] for n in (0, 1, 5)] == [-1, -1, -120]
    with pytest.raises(rx.UnsupportedError, match="factorial: ONNX has no recursion.* `rest`"):
        rx.export.to_onnx(Recursive, "factorial")
