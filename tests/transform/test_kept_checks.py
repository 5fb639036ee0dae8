"""No pass drops a check that a later shape may rely on."""

import numpy as np
import pytest
from support.passes import CLEAN_UP, LOWERING, PASSES
from support.scripts import bindings

import rx
from rx import transform
from rx.script import from_source

MODULE = """
@I.ir_module
class M:
    @R.function(private=True)
    def first(a: R.Tensor(("k",), "float32"), b: R.Tensor(("k",), "float32")):
        return a

    @R.function(private=True)
    def cast(a: R.Tensor(("k",), "float32")):
        b = R.match_cast(a, R.Tensor((6,), "float32"))
        return b

    @R.function(private=True)
    def fifth(a: R.Tensor(("k",), "float32")):
        return a[5]

    @R.function(private=True)
    def pair(a: R.Tensor(("k",), "float32"), b: R.Tensor(("j",), "float32")):
        return b, R.matmul(a, b)

    @R.function(private=True)
    def declared(a: R.Tensor(("k",), "float32")) -> R.Tuple(R.Tensor, R.Tensor((6,), "float32")):
        return a, a

    @R.function(private=True)
    def outer(a: R.Tensor(("k",), "float32")):
        return M.cast(a)

    @R.function
    def main(x: R.Tensor(("n",), "float32"), six: R.Tensor((6,), "float32")):
        with R.dataflow():
            {}
            o = R.full((x[:4].shape[0],), 1.0)
            R.output(o)
        return o
"""
SIX = 'R.Tensor((6,), "float32")'
CHECKS = [
    f"u: {SIX} = x",
    f"u: {SIX} = x * 2",
    f"u: {SIX} = x * 2; v = R.exp(u)",
    f"u: {SIX} = R.flip(x, 0)",
    "u = R.reshape(x, (2, 3))",
    "u = R.exp(R.reshape(-x, (2, 3)))",
    "u = R.matmul(x, six)",
    "u = R.stack([x, six])",
    "u = x[5]",
    "u = R.zeros((x.shape[0] - 5,), 'float32')",
    "u = M.first(six, x)",
    "u = M.cast(x)",
    "u = M.fifth(x)",
    "u = M.pair(x, six)[0]",
    "u = M.outer(x)",
    "u = M.declared(x)[0]",
]


@pytest.mark.parametrize("check", CHECKS)
def test_a_check_outlives_its_unused_value(check):
    module, six = from_source(MODULE.format(check)), np.ones(6, "float32")
    sequences = [transform.Sequential(CLEAN_UP + LOWERING), transform.Sequential(LOWERING)]
    pipelines = map(rx.get_pipeline, ["zero", "default", "default_build"])
    for step in [*PASSES, *sequences, *pipelines]:
        after = step(module)
        assert rx.run(after, six, six).tolist() == [1] * 4
        with pytest.raises(rx.Error):
            rx.run(after, six[:2], six)
            pytest.fail(f"{step} dropped the check")


def test_of_equal_checks_one_stays():
    module = from_source(MODULE.format("u = x + six; v = x * six; w = -x"))
    kept = bindings(transform.DeadCodeElimination()(module)["main"])
    assert [binding.var.name_hint for binding in kept] == ["u", "o"]


def over_rows(body):
    text = f'@R.function\ndef main(x: R.Tensor((1, 1, "n"), "float32")):\n return {body}'
    return rx.IRModule({"main": from_source(text)})


@pytest.mark.parametrize("body", ["R.argmin(x, 2)", "R.argmax(R.exp(x)) + 1"])
def test_a_lowered_search_refuses_an_empty_axis(body):
    with pytest.raises(rx.Error, match="requires n >= 1"):
        rx.run(transform.LegalizeOps()(over_rows(body)), np.ones((1, 1, 0), "float32"))


@pytest.mark.parametrize("target", ["llvm", "cuda"])
@pytest.mark.parametrize(
    "body",
    [
        'R.nn.conv1d(x, R.ones((1, 1, 3), "float32"))',
        "R.nn.max_pool1d(R.exp(x), 3)",
        "R.nn.pad(x, [0, 0, 0, 0, -3, 1])",
        "R.nn.avg_pool1d(R.reshape(x[x > 0], (1, 1, -1)), 3)",
    ],
)
def test_the_default_pipeline_keeps_the_check_of_a_least_size(body, target):
    module = over_rows(f"R.sum({body})")
    lowered, x = rx.get_default_pipeline(target)(module), np.ones((1, 1, 3), "float32")
    assert rx.run(lowered, x) == rx.run(module, x)
    with pytest.raises(rx.Error, match=r"requires .* >= 3"):
        rx.run(lowered, x[..., :2])


def test_a_fused_temporary_of_negative_size_is_an_error_once_built():
    vm = rx.VirtualMachine(rx.build(over_rows('R.sum(R.zeros((n - 3, 4), "float32"))')), rx.cpu())
    with pytest.raises(rx.Error, match=r"requires n >= 3|\(-1, 4\)"):
        vm["main"](np.ones((1, 1, 2), "float32"))
