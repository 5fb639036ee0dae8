import random

import numpy as np
import pytest
from support import corpus
from support.programs import random_arguments, random_module
from support.scripts import assert_round_trips, bindings, parse

import rx
from rx import transform
from rx.script import from_source

PASSES = [
    transform.Normalize(),
    transform.CanonicalizeBindings(),
    transform.EliminateCommonSubexpr(),
    transform.DeadCodeElimination(),
    transform.FoldConstant(),
    transform.ConvertToDataflow(),
    transform.ToNonDataflow(),
    transform.RemovePurityChecking(),
    transform.LambdaLift(),
    transform.InlinePrivateFunctions(),
    transform.RemoveUnusedOutputs(),
    transform.RemoveUnusedParameters(),
    transform.DecomposeOpsForInference(),
    transform.TopologicalSort("depth-first", "from-inputs"),
    transform.TopologicalSort("depth-first", "from-outputs"),
    transform.TopologicalSort("breadth-first", "from-inputs"),
    transform.TopologicalSort("breadth-first", "from-outputs"),
]
X = np.arange(8, dtype="float32").reshape(2, 4)

# Each is a body and the value that it has for X.
AWKWARD = {
    "a dimension is the only link": (
        """
        k = T.int64()
        with R.dataflow():
            u = R.unique(R.minimum(x, R.const(2.0)))
            c = R.match_cast(u, R.Tensor((k,), "float32"))
            z = R.ones((k,), "float32")
            s = R.sum(z)
            R.output(s)
        return s
        """,
        3,
    ),
    "a run-time shape leaves the block": (
        """
        with R.dataflow():
            d = R.astype(R.strided_slice(R.flatten(x), [0], [4], [1], [-2]), "int64")
            e = R.match_cast(d, R.Tensor((2,), "int64"))
            s = R.tensor_to_shape(e)
            t = R.tensor_to_shape(e)
            y = R.reshape(x, t)
            R.output(t, y)
        return R.add(y, R.reshape(x, t))
        """,
        2 * X.reshape(4, 2),
    ),
    "a constant shape": (
        """
        with R.dataflow():
            d = R.add(R.const([3, 1], "int64"), R.const(1, "int64"))
            s = R.tensor_to_shape(d)
            y = R.reshape(x, s)
            R.output(s, y)
        return y
        """,
        X.reshape(4, 2),
    ),
    "nested selections": (
        """
        with R.dataflow():
            b = R.negative(x)
            y = (x, (b, x))[1][0]
            R.output(y)
        return y
        """,
        -X,
    ),
    "signed zeros differ": (
        """
        a = R.divide(R.const(1.0), R.const(0.0))
        b = R.divide(R.const(1.0), R.const(-0.0))
        return R.subtract(a, b)
        """,
        np.inf,
    ),
    "a branch that would fail is not taken": (
        """
        if R.const(False):
            with R.dataflow():
                i = R.add(R.const(2), R.const(3))
                t = R.take(R.const([7.0, 8.0]), i)
                R.output(t)
            r = t
        else:
            r = R.sum(x)
        return r
        """,
        28,
    ),
    "a closure over an output and a size": (
        """
        n = T.int64()
        with R.dataflow():
            a = R.sum(x)
            b = R.sum(x)
            @R.function
            def inner(y: R.Tensor((), "float32")) -> R.Tensor((), "float32"):
                return R.sum(R.ones((n,), "float32")) + y + b
            c = inner(a)
            R.output(b, c)
        return c
        """,
        58,
    ),
    "a closure as an argument": (
        """
        s = R.sum(x)
        @R.function
        def add(y: R.Tensor((), "float32")) -> R.Tensor((), "float32"):
            return y + s
        @R.function
        def twice(g: R.Callable((R.Tensor((), "float32"),), R.Tensor((), "float32"))):
            return g(g(s))
        return twice(add)
        """,
        84,
    ),
    "a recursive function inside a closure": (
        """
        s = R.sum(x)
        @R.function
        def down(i: R.Tensor((), "float32")) -> R.Tensor((), "float32"):
            @R.function
            def step() -> R.Tensor((), "float32"):
                return down(i - 1) + s
            if i > 0:
                r = step()
            else:
                r = i
            return r
        return down(R.const(3.0))
        """,
        84,
    ),
}


def as_module(function):
    return rx.IRModule({"main": function.with_attr("global_symbol", "main")})


@pytest.mark.parametrize("seed", range(30))
def test_random_passes_keep_random_programs_right(seed):
    module = original = random_module(seed)
    for step in random.Random(seed).choices(PASSES, k=6):
        module = step(module)
        rx.analysis.well_formed(module)
    rx.assert_structural_equal(original, random_module(seed))
    assert_round_trips(module)
    for n in (0, 3):
        args = random_arguments(seed + n, n)
        np.testing.assert_allclose(rx.run(module, *args), rx.run(original, *args), rtol=1e-5)


@pytest.mark.parametrize("name", AWKWARD)
def test_every_pass_keeps_an_awkward_program_right(name):
    body, expected = AWKWARD[name]
    original = combined = as_module(parse(body))
    for step in PASSES:
        combined = step(combined)
        for module in (step(original), combined):
            rx.analysis.well_formed(module)
            assert_round_trips(module)
            np.testing.assert_array_equal(rx.run(module, X), expected)


def test_a_cast_that_checks_a_known_size_stays():
    params = 'x: R.Tensor(("n",), "float32"), y: R.Tensor(("m",), "float32")'
    body = 'n = T.int64()\nz = R.match_cast(y, R.Tensor((n,), "float32"))\nreturn x'
    module = transform.Sequential(PASSES)(as_module(parse(body, params)))
    with pytest.raises(rx.Error):
        rx.run(module, X[0], X[:, 0])


def test_a_tensor_that_is_overwritten_is_not_shared_or_folded():
    @rx.register_func("tests.increment", override=True)
    def increment(array):
        array += 1
        return array

    body = """
        with R.dataflow():
            a = R.zeros((2,), "float32")
            b = R.zeros((2,), "float32")
            before = R.sum(a)
            c = R.call_inplace_packed("tests.increment", a, inplace_indices=0, sinfo_args=V)
            d = R.add(c, b) + before
            R.output(d)
        return d
    """
    module = as_module(parse(body, V=rx.TensorStructInfo([2], "float32")))
    for step in PASSES:
        np.testing.assert_array_equal(rx.run(step(module), X), [1, 1])


def test_kernels_and_tuples_are_folded():
    module = from_source("""
@I.ir_module
class M:
    @T.prim_func(private=True)
    def double(a: T.Buffer((4,), "float32"), b: T.Buffer((4,), "float32")):
        for i in range(4):
            b[i] = a[i] * T.float32(2)

    @R.function
    def main():
        d = R.call_tir(M.double, (R.const([1.0, 2, 3, 4]),), R.Tensor((4,), "float32"))
        with R.dataflow():
            parts = R.split(d, 2)
            y = R.add(parts[0], parts[1])
            R.output(y)
        return y
""")
    main = transform.FoldConstant()(module)["main"]
    assert not bindings(main)
    np.testing.assert_array_equal(main.body.body.data.numpy(), [8, 12])


def test_long_functions_need_no_recursion():
    builder, x = rx.BlockBuilder(), rx.Var("x", rx.TensorStructInfo([2], "float32"))
    with builder.function("main", [x]):
        with builder.dataflow():
            value = x
            for _ in range(1500):
                value = builder.emit(builder.emit(rx.op.negative(value)))
            output = builder.emit_output(value)
        builder.emit_func_output(output)
    module = transform.Sequential(PASSES)(builder.get())
    assert len(bindings(module["main"])) == 1500


@pytest.mark.parametrize("name", ["resnet18", "encoder"])
def test_real_models_keep_their_outputs(name):
    module = transform.Sequential(PASSES)(from_source(corpus.source(name)))
    rx.analysis.well_formed(module)
    corpus.assert_reference_outputs(name, rx.run(module, *corpus.arguments(name)))
