"""Sizes, weights, options, names and errors of `from_exported_program`."""

from collections import namedtuple

import numpy as np
import pytest
from support.pytorch import assert_matches, export, imported, rand, torch

import rx
from rx.frontend import detach_params
from rx.frontend.torch import from_exported_program

nn, Dim = torch.nn, torch.export.Dim


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.layers = nn.Sequential(nn.Linear(4, 6), nn.ReLU(), nn.Linear(6, 2))
        self.register_buffer("offset", torch.randn(2))

    def forward(self, features):
        return self.layers(features.view(features.shape[0] * features.shape[1], 4)) + self.offset


def test_names_come_from_the_model_and_sizes_leave_no_code():
    mod = imported(Net(), rand(2, 3, 4), dims=({0: Dim("batch"), 1: Dim("seq")},))
    main = mod["main"]
    batch, seq, _ = main.params[0].struct_info.shape
    assert (batch.name, seq.name) == ("batch", "seq")
    assert main.ret_struct_info == rx.TensorStructInfo([batch * seq, 2], "float32")
    (block,) = main.body.blocks
    names = {var.name_hint for var in rx.analysis.used_vars(main.body)}
    assert {"layers_0_weight", "layers_0", "layers_1", "layers_2_bias", "offset"} <= names
    operators = {b.value.op.name for b in block.bindings if isinstance(b.value, rx.Call)}
    assert operators == {f"relax.{n}" for n in "reshape permute_dims matmul add nn.relu".split()}
    assert_matches(mod, Net(), rand(5, 1, 4))


def test_related_sizes_keep_their_relation():
    def function(x, y, z):
        return torch.cat([x + y[1:] + z[::2], y])

    n = Dim("n", max=99)
    mod = imported(function, rand(3), rand(4), rand(6), dims=({0: n}, {0: n + 1}, {0: 2 * n}))
    size, *related = (param.struct_info.shape[0] for param in mod["main"].params)
    rx.assert_structural_equal(related, [size + 1, size * 2])
    assert_matches(mod, function, rand(5), rand(6), rand(10))
    with pytest.raises(rx.Error, match="`y`"):
        rx.run(mod, *(rand(size).numpy() for size in (5, 7, 10)))


def test_a_size_that_appears_only_in_a_formula():
    def function(x):
        return x[1:].view(-1, 3).sum(1)

    mod = imported(function, rand(13), dims=({0: 3 * Dim("n", min=2, max=99) + 1},))
    assert_matches(mod, function, rand(22))
    with pytest.raises(rx.Error):
        rx.run(mod, rand(21).numpy())


def test_sizes_as_numbers():
    def function(x, count):
        scale = x.numel() ** 0.5 / x.stride(0) + x.storage_offset()
        return x.repeat(count, 1)[:, : x.shape[1] // 2] * scale + torch.arange(x.shape[1] // 2)

    dims = ({0: Dim.DYNAMIC, 1: Dim.DYNAMIC}, Dim.DYNAMIC)
    assert_matches(imported(function, rand(3, 8), 4, dims=dims), function, rand(5, 11), 2)


def test_sizes_that_depend_on_data():
    def function(x):
        kept = x[x > 0]
        return torch.cat([kept, torch.ones((x < 0).sum().item())]) * kept.shape[0] + x.any().item()

    mod = imported(function, rand(6))
    for x in (rand(6), -rand(6), torch.zeros(6)):
        assert_matches(mod, function, x)


def test_a_mixture_of_experts():
    def function(x, weights, counts):
        return torch._grouped_mm(x.bfloat16(), weights.bfloat16(), counts.cumsum(0).int()).float()

    x, weights = rand(9, 8).round(), rand(3, 8, 8).round()
    mod = imported(function, x, weights, torch.tensor([3, 3, 3]))
    assert_matches(mod, function, x, weights, torch.tensor([4, 0, 5]))


def test_branches():
    def function(x):
        return torch.cond(x.sum() > 0, lambda v: v.sin(), lambda v: v * 2, (x,))

    mod = imported(function, rand(3))
    for x in (rand(3), -rand(3)):
        assert_matches(mod, lambda v: v.sin() if v.sum() > 0 else v * 2, x)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_weights_share_memory_on_request(dtype):
    net = Net().to(dtype)
    (block,) = imported(net, rand(2, 3, 4).to(dtype), share_weights=True)["main"].body.blocks
    addresses = {
        binding.var.name_hint: np.asarray(binding.value.data).ctypes.data
        for binding in block.bindings
        if isinstance(binding.value, rx.Constant)
    }
    assert addresses == {k.replace(".", "_"): v.data_ptr() for k, v in net.state_dict().items()}


@pytest.mark.parametrize("keep", [False, True])
def test_training_the_model_leaves_the_module_as_it_was(keep):
    net, x = Net(), rand(2, 3, 4)
    mod, params = detach_params(imported(net, x, keep_params_as_input=keep))
    for tensor in net.state_dict().values():
        tensor += 1
    result = rx.run(mod, x.numpy(), *params.get("main", ()))
    np.testing.assert_allclose(result, Net()(x).detach(), atol=1e-6)


def test_every_kept_parameter_is_read():
    class Tied(nn.Module):
        def __init__(self):
            super().__init__()
            self.first, self.second = nn.Linear(3, 3, bias=False), nn.Linear(3, 3, bias=False)
            self.second.weight = self.first.weight
            self.turn = nn.Parameter(torch.complex(rand(3), rand(1)))

        def forward(self, x):
            return (self.second(self.first(x)) * self.turn).imag

    model, x = Tied(), rand(2, 3)
    mod, params = detach_params(imported(model, x, keep_params_as_input=True))
    assert [param.name_hint for param in mod["main"].params] == ["x", "turn", "first_weight"]
    doubled = [2 * np.asarray(tensor) for tensor in params["main"]]
    np.testing.assert_allclose(rx.run(mod, x.numpy(), *doubled), 8 * model(x).detach(), rtol=1e-5)


def test_building_does_not_copy_transposed_weights():
    net, x = Net(), rand(2, 3, 4)
    executable = rx.build(imported(net, x, share_weights=True))
    parts = []
    rx.analysis.post_order_visit(executable.ir_module["main"], parts.append)
    addresses = {np.asarray(c.data).ctypes.data for c in parts if isinstance(c, rx.Constant)}
    assert {parameter.data_ptr() for parameter in net.parameters()} <= addresses
    result = rx.VirtualMachine(executable, rx.runtime.cpu())["main"](x.numpy())
    np.testing.assert_allclose(result.numpy(), net(x).detach(), atol=1e-6)


def test_complex_buffers():
    class Rotary(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("turns", torch.polar(torch.ones(9, 2), rand(9, 2)))

        def forward(self, x):
            return torch.view_as_real(torch.view_as_complex(x) * self.turns[: x.shape[0]])

    mod = imported(Rotary(), rand(3, 2, 2), dims=({0: Dim("seq", max=8)},))
    assert_matches(mod, Rotary(), rand(5, 2, 2))


def test_parameters_as_inputs():
    net, x = Net(), rand(2, 3, 4)
    mod, params = detach_params(imported(net, x, keep_params_as_input=True, share_weights=True))
    names = [name.replace(".", "_") for name, _ in net.named_parameters()]
    assert [param.name_hint for param in mod["main"].params] == ["features", *names]
    assert mod["main"].attrs["num_input"] == 1
    assert "params" not in mod["main"].attrs
    addresses = [np.asarray(tensor).ctypes.data for tensor in params["main"]]
    assert addresses == [parameter.data_ptr() for parameter in net.parameters()]
    result = rx.run(mod, x.numpy(), *params["main"])
    np.testing.assert_allclose(result, net(x).detach(), atol=1e-6)


def test_nested_arguments_and_results_are_flattened():
    def function(pair, flag):
        return {"sum": pair[0] + pair[1], "rest": [pair[0] * flag]}

    a, b = rand(2, 3), rand(3)
    results = rx.run(from_exported_program(export(function, (a, b), 3)), a.numpy(), b.numpy())
    np.testing.assert_allclose(results, [a + b, a * 3])


Pair = namedtuple("Pair", "low high")


@pytest.mark.parametrize(
    ("function", "names"),
    [
        (lambda x: {"sum": x + 1, "rest": [x, {"a b": -x}]}, ["sum", "rest.0", "rest.1.a b"]),
        (lambda x: Pair(x - 1, x + 1), ["low", "high"]),
        (lambda x: (x + 1, x.max(0)), ["output_0", "output_1.values", "output_1.indices"]),
        (lambda x: {"a.b": x + 1, "a": {"b": -x}}, ["a.b", "a.b_"]),
        (lambda x: (x + 1, [-x]), []),
    ],
)
def test_outputs_keep_their_names(function, names):
    assert list(imported(function, rand(3))["main"].attrs.get("output_names", ())) == names


def test_common_operators_need_no_decomposition():
    def function(x):
        with torch.no_grad():
            mask = (x > 0) & (x < 1) | x.new_zeros(4).bool()
        a, b = (x * mask.type_as(x)).transpose(0, -1).contiguous().chunk(2)
        c, _ = nn.functional.dropout(a + b, training=False).flatten(1).split([1, 1])
        return c.reshape(-1, 3).double() + torch.ones_like(x[0].split(3, 1)[1]).flatten()

    mod = imported(function, rand(2, 3, 4), dims=({0: Dim("n")},), run_ep_decomposition=False)
    assert_matches(mod, function, rand(5, 3, 4))


def test_a_saved_program(tmp_path):
    torch.export.save(export(Net(), rand(2, 3, 4), dims=({0: Dim("n")},)), tmp_path / "net.pt2")
    program = torch.export.load(tmp_path / "net.pt2")
    mod = from_exported_program(program, unwrap_unit_return_tuple=True)
    assert_matches(mod, Net(), rand(5, 3, 4))


def special(x):
    return x.lgamma().digamma() + (x * 2).lgamma()


def test_unsupported_operators_are_reported_together():
    with pytest.raises(rx.Error, match="2 unsupported operators") as caught:
        imported(special, rand(3))
    assert "aten.lgamma.default, at `lgamma`, `lgamma_1`" in str(caught.value)
    assert "aten.digamma.default, at `digamma`" in str(caught.value)
    assert "custom_convert_map" in str(caught.value)


def test_user_converters():
    def through(function):
        return lambda node, importer: importer.block_builder.emit(
            function(*importer.retrieve_args(node))
        )

    converters = {
        "lgamma.default": through(rx.op.sin),
        torch.ops.aten.digamma.default: through(rx.op.exp),
        "aten.add.Tensor": through(rx.op.subtract),  # It replaces a built-in one.
    }
    mod = imported(special, rand(3), custom_convert_map=converters)
    assert_matches(mod, lambda x: x.sin().exp() - (x * 2).sin(), rand(3))


def test_a_complex_result_is_refused():
    with pytest.raises(rx.Error, match="view_as_real"):
        imported(lambda x: torch.fft.fft(x), rand(3))


def test_a_module_must_be_exported_first():
    with pytest.raises(rx.Error, match="torch.export.export"):
        from_exported_program(Net())
