"""Random tensors: their distributions, their seeds, and that passes keep every draw."""

import numpy as np
import pytest

import rx
from rx.script import I, R


@I.ir_module
class Draws:
    @R.function(pure=False)
    def main(x: R.Tensor(("n",), "float32")):
        unused = R.random_normal((3,))
        a = R.random_uniform((2,))
        b = R.random_uniform((2,))
        return a - b, x + R.random_normal(R.shape_of(x))


def drawn(function, size, dtype):
    builder = rx.BlockBuilder()
    with builder.function("main", [], pure=False):
        builder.emit_func_output(builder.emit(function(size, dtype)))
    rx.seed(0)
    result = rx.run(builder.get())
    assert (result.dtype.name, result.shape) == (dtype, size)
    return result.astype("float64")


def after_seed(function, seed=1):
    rx.seed(seed)
    return np.concatenate([np.asarray(x) for x in function(np.zeros(3, "float32"))]).tolist()


@pytest.mark.parametrize("dtype", ["bfloat16", "float16", "float32", "float64"])
def test_distributions(dtype):
    uniform, normal = (drawn(f, (100_000,), dtype) for f in (R.random_uniform, R.random_normal))
    assert uniform.min() >= 0 and uniform.max() < 1
    np.testing.assert_allclose(np.histogram(uniform, 8, (0, 1))[0], 12_500, rtol=0.03)
    moments = [np.mean(normal**power) for power in (1, 2, 4)]
    np.testing.assert_allclose(moments, [0, 1, 3], rtol=0.02, atol=0.01)
    assert drawn(R.random_uniform, (), dtype) == uniform[0]


def test_a_seed_repeats_the_draws():
    first = after_seed(Draws["main"])
    assert first == after_seed(Draws["main"]) != after_seed(Draws["main"], 2)
    assert after_seed(Draws["main"], None) != after_seed(Draws["main"], None)
    assert all(first)


@pytest.mark.parametrize(
    "name", ["EliminateCommonSubexpr", "FoldConstant", "DeadCodeElimination", "ConvertToDataflow"]
)
def test_passes_keep_each_draw(name):
    after = getattr(rx.transform, name)()(Draws)
    assert after_seed(lambda x: rx.run(after, x)) == after_seed(Draws["main"])


def test_a_build_draws_the_same():
    pytest.importorskip("llvmlite")
    machine = rx.VirtualMachine(rx.build(Draws, "llvm"), rx.cpu())
    assert after_seed(machine["main"]) == after_seed(Draws["main"])


def test_the_verifier_gives_both_sides_the_same_draws_and_takes_none_from_its_caller():
    def verified_first(x):
        assert rx.prove(Draws, rx.transform.LegalizeOps()(Draws)).kind == "unknown"
        return Draws["main"](x)

    assert after_seed(verified_first) == after_seed(Draws["main"])


def test_bad_arguments():
    with pytest.raises(rx.ArgumentError, match="a seed must be"):
        rx.seed(1.5)
    with pytest.raises(rx.KindError, match="not int32"):
        drawn(R.random_uniform, (2,), "int32")
