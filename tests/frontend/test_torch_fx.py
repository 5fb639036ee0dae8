"""`from_fx`, and the importer under TVM's names."""

import subprocess
import sys

import numpy as np
import pytest
from support.pytorch import assert_matches, rand, run, torch

import rx
from rx.frontend.torch import from_fx

nn = torch.nn


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.conv, self.head = nn.Conv1d(2, 3, 3), nn.Linear(3, 2)

    def forward(self, x, shift):
        return torch.sigmoid(self.head(self.conv(x).relu_().mean(-1))) + shift


INPUTS = [((4, 2, 5), "float32"), ((2,), torch.int64)]
traced = torch.fx.symbolic_trace


def test_a_lone_result_is_no_tuple():
    assert_matches(from_fx(traced(Net()), INPUTS), Net(), rand(4, 2, 5), torch.arange(2))
    mod = from_fx(traced(lambda x: (x + 1,)), [((2,), "float32")])
    assert [result.tolist() for result in run(mod, torch.ones(2))] == [[2, 2]]


def test_symbolic_sizes_and_kept_parameters():
    batch = rx.tir.Var("batch", "int64")
    inputs = [((batch, 2, "length"), "float32"), ((batch, 2), "float32")]
    mod = from_fx(traced(Net()), inputs, keep_params_as_input=True)
    mod, params = rx.frontend.detach_params(mod)
    assert str(mod["main"].params[0].struct_info) == 'R.Tensor((batch, 2, length), dtype="float32")'
    x, shift = rand(3, 2, 9), rand(3, 2)
    np.testing.assert_allclose(run(mod, x, shift, *params["main"]), Net()(x, shift).detach(), 1e-5)


def test_converters_for_layers_and_functions():
    def without_bias(node, importer):
        weight = importer.params[importer.named_modules[node.target].weight]
        return rx.op.linear(importer.env[node.args[0]], weight)

    def tanh(node, importer):
        return importer.block_builder.emit(rx.op.tanh(*importer.retrieve_args(node)))

    net, converters = Net(), {nn.Linear: without_bias, "sigmoid": tanh}
    mod = from_fx(traced(net), INPUTS, custom_convert_map=converters)

    def expected(x, shift):
        return (net.conv(x).relu().mean(-1) @ net.head.weight.T).tanh() + shift

    assert_matches(mod, expected, rand(4, 2, 5), torch.arange(2))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model": Net()}, "symbolic_trace"),
        ({"input_info": INPUTS[:1]}, "input_info"),
        ({"input_info": [((4, 2, 1.5), "float32")]}, "a size must be"),
        ({"default_image_layout": "NHWC"}, "ConvertLayout"),
        ({"custom_convert_map": {"sigmod": print}}, "did you mean `sigmoid`"),
        ({"custom_convert_map": {"relu_": print}}, "writes in place"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(rx.Error, match=message):
        from_fx(**{"model": traced(Net()), "input_info": INPUTS} | options)


def test_the_names_in_tvm():
    code = """
import rx.compat; rx.compat.install()
from tvm.relax.frontend.torch import from_exported_program, from_fx
from tvm.relax.frontend.torch.exported_program_translator import ExportedProgramImporter
from tvm.relax.frontend.torch.fx_translator import TorchFXImporter
assert from_fx is rx.frontend.torch.from_fx
assert ExportedProgramImporter is TorchFXImporter is rx.frontend.torch.Importer
"""
    subprocess.run([sys.executable, "-c", code], check=True)
