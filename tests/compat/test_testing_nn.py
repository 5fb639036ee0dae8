from contextlib import nullcontext

import numpy as np
import pytest

import rx


def test_layers(tvm):
    from tvm.relax.testing import nn

    bb = rx.BlockBuilder()
    with bb.function("main"):
        layers = nn.Linear(4, 3), nn.ReLU(), nn.Linear(3, 2, bias=False), nn.LogSoftmax()
        model, data = nn.Sequential(*layers), nn.Placeholder((rx.tir.Var("n", "int64"), 4))
        bb.emit_func_output(model(data), [data, *model.parameters()])
    module, random = bb.get(), np.random.default_rng(0)
    rx.assert_structural_equal(rx.script.from_source(module.script()), module)
    assert model.parameters()[-1].name_hint == "linear_weight1"
    x = random.random((5, 4), "float32")
    w0, b, w1 = (random.standard_normal(p.shape, "float32") for p in nn.init_params(module))
    scores = np.maximum(x @ w0 + b, 0) @ w1
    result = rx.VirtualMachine(rx.build(module), rx.cpu())["main"](x, w0, b, w1)
    expected = scores - np.log(np.exp(scores).sum(1, keepdims=True))
    np.testing.assert_allclose(result, expected, atol=1e-5)


@pytest.mark.parametrize("in_dataflow", [False, True])
def test_subroutines(tvm, in_dataflow):
    from tvm.relax.testing import nn

    class ScaleBy(nn.Module):
        define_subroutine = True

        def __init__(self):
            self.weights = {"all": [nn.Parameter((2,), name="w")]}

        def forward(self, state):
            return state * self.weights["all"][0]

    bb, model = rx.BlockBuilder(), ScaleBy()
    x = nn.Placeholder((rx.tir.Var("n", "int64"), 2), name="x")
    with bb.function("main", [x, *model.parameters()]):
        with bb.dataflow() if in_dataflow else nullcontext():
            result = (bb.emit_output if in_dataflow else bb.emit)(model(model(x)))
        bb.emit_func_output(result)
    rx.analysis.well_formed(module := bb.get())
    assert set(module.by_name) == {"main", "scale_by"}
    assert rx.run(module, [[1, 1]], [2, 3]).tolist() == [[4, 9]]
    with pytest.raises(TypeError, match="`x` is no tensor of a fixed shape"):
        nn.init_params(module)
