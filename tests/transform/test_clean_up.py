import numpy as np
import pytest
from support.scripts import bindings, parse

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


def as_module(function):
    return rx.IRModule({"main": function.with_attr("global_symbol", "main")})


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
            pair = (parts[0] + parts[1],)
            y = R.concat(pair)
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
