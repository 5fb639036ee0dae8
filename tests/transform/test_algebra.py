"""The algebraic passes: their rules are proved, and they leave what the rules do not cover."""

import numpy as np
import pytest
from support.rules import ALGEBRA, folded_norm, program
from support.scripts import bindings

import rx
from rx import transform
from rx.script import from_source
from rx.testing import assert_same_results

CASES = [
    pytest.param(name, module, id=f"{name}-{index}")
    for name, modules in ALGEBRA.items()
    for index, module in enumerate(modules)
]


def operators(module):
    calls = (b.value for b in bindings(module["main"]) if isinstance(b.value, rx.Call))
    return [call.op.name.rpartition(".")[2] for call in calls]


@pytest.mark.parametrize(("name", "module"), CASES)
@pytest.mark.one_in(3)
def test_a_rule_is_proved(name, module):
    pytest.importorskip("z3")
    after = getattr(transform, name)()(module)
    assert not rx.structural_equal(after, module)
    if name == "FuseTransposeMatmul":  # The prover does not read kernels.
        assert_same_results(module, after, trials=8)
    else:
        verdict = rx.prove(module, after)
        assert verdict.kind == "proved", verdict.explanation


@pytest.mark.parametrize(
    ("name", "params", "lines"),
    [
        ("AdjustMatmulOrder", "x[4, 1], a[1, n], b[n]", ["(x @ a) @ b"]),
        (
            "AdjustMatmulOrder",
            "b[n]",
            ["v = R.ones((8 // n,), 'int8')", "(R.outer(v, v) @ R.outer(v, v)) @ v"],
        ),
        ("AdjustMatmulOrder", "x[8, 8], v[8], w[8, 1]", ["(x @ v) @ w"]),
        ("AdjustMatmulOrder", "v[1], a[4, 1, 4], b[4, 4, 1]", ["(v @ a) @ b"]),
        ("AdjustMatmulOrder", "x[4]float16, a[4, 1]float16, b[1, 4]float16", ["x @ (a @ b)"]),
        (
            "AdjustMatmulOrder",
            "x[4]int32, a[4, 1]int8, b[1, 4]int8",
            ["x @ R.matmul(a, b, 'int32')"],
        ),
        ("AdjustMatmulOrder", "x[4], a[4, 4, 1], b[4, 1, 4]", ["x @ R.permute_dims(a @ b)"]),
        ("ExpandMatmulOfSum", "x[2, 3], a[3, 4], b[4]", ["x @ (a + b)"]),
        ("ExpandMatmulOfSum", "x[2]int8, a[2]int8", ["R.matmul(x, a + a, 'int32')"]),
        ("CombineParallelMatmul", "x[2, 2], a[2, 2]", ["x @ (x @ a)"]),
        ("CombineParallelMatmul", "x[2, 2], a[2], b[2]", ["(x @ a, x @ b)"]),
        ("CombineParallelMatmul", "x[2, 2], a[2, 2]", ["(x @ a, R.matmul(x, a, 'float64'))"]),
        ("FuseTransposeMatmul", "x[2, 2], w[2, 2, 2]", ["x @ R.permute_dims(w)"]),
        ("FuseTransposeMatmul", "x[2, n], w[2, m]", ["x @ R.permute_dims(w)"]),
        ("ReorderTakeAfterMatmul", "x[2, 2], w[3, 2], i[2]int64", ["x @ R.take(w, i, axis=0)"]),
        ("ReorderTakeAfterMatmul", "x[1, 2, 2], w[3, 2, 2], i[4]int64", ["x @ R.take(w, i, 0)"]),
        (
            "ReorderPermuteDimsAfterConcat",
            "a[2, 2]",
            ["R.concat([R.permute_dims(a), R.permute_dims(a, [0, 1])])"],
        ),
    ],
)
def test_what_only_looks_like_a_rule_is_left(name, params, lines):
    module = program(params, *lines)
    rx.assert_structural_equal(getattr(transform, name)()(module), module)


def test_a_norm_by_the_statistics_of_its_batch_is_not_folded():
    module = folded_norm(options="training=True")
    rx.assert_structural_equal(transform.FoldBatchnormToConv2D()(module), module)


def test_a_folded_norm_becomes_constants():
    steps = transform.Sequential([transform.FoldBatchnormToConv2D(), transform.FoldConstant()])
    assert operators(steps(folded_norm())) == ["conv2d", "add"]


def test_a_bias_is_not_combined_if_the_bare_product_is_needed():
    module = program("x[2, 2], a[2, 2], b[2, 2], p[2]", "y = x @ a", "(y, y + p, x @ b + p)")
    after = transform.CombineParallelMatmul()(module)
    assert operators(after) == ["concat", "matmul", "split", "add", "add"]
    assert_same_results(module, after, trials=4)


def test_a_fused_product_of_narrow_floats_adds_in_float32():
    module = program("x[1, 4096]float16, w[1, 4096]float16", "x @ R.permute_dims(w)")
    ones = np.ones((1, 4096), "float16")
    assert rx.run(transform.FuseTransposeMatmul()(module), ones, ones) == 4096


def test_a_rewrite_keeps_the_call_of_a_function_that_writes():
    module = from_source("""
@I.ir_module
class Module:
    @R.function(private=True)
    def clear(x: R.Tensor((2,), "float32")):
        return R.call_inplace_packed("algebra.clear", x, inplace_indices=0, sinfo_args=x.struct_info)

    @R.function
    def main(x: R.Tensor((2,), "float32")):
        unused = Module.clear(x)
        return R.exp(R.reshape(R.negative(x), (2,))), R.exp(x)
""")
    rx.register_func("algebra.clear", lambda x: x.fill(0) or x)
    after = transform.RemoveRedundantReshape()(module)
    assert "reshape" not in after.script()
    assert np.asarray(rx.run(after, np.ones(2, "float32"))).tolist() == [[1, 1], [1, 1]]


def test_a_transpose_stays_if_its_operand_ended_with_an_earlier_block():
    main = rx.script.from_source("""
@R.function(pure=False)
def main(x: R.Tensor((2, 3), "float32"), w: R.Tensor((3, 3), "float32")):
    with R.dataflow():
        local = R.exp(w)
        turned = R.permute_dims(local)
        R.output(turned)
    R.print(format="between")
    with R.dataflow():
        y = R.matmul(x, turned)
        R.output(y)
    return y
""")
    rx.testing.assert_transforms(rx.transform.FuseTransposeMatmul(), main, main)
