"""Whole models from PyTorch and ONNX have PyTorch's gradients, and train as they do there."""

import io
import warnings
from pathlib import Path
from runpy import run_path

import numpy as np
import pytest

import rx
from rx.training import SetupTrainer, Trainer, as_backbone, loss, optimizer

torch = pytest.importorskip("torch")
nn, F = torch.nn, torch.nn.functional


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def imported(model, *args, keep=True):
    program = torch.export.export(model, args)
    return rx.frontend.torch.from_exported_program(program, keep_params_as_input=keep)


def test_a_transformer_has_pytorchs_loss_curve(monkeypatch):
    monkeypatch.syspath_prepend(folder := Path(__file__).parents[2] / "benchmarks")
    bench = run_path(str(folder / "training.py"))
    model, data = bench["Transformer"](16, 6, 16, 2), list(bench["batches"](16, 6, 4))
    ours = bench["rx_step"](model, 1e-2, data[0][0], legalize=False)
    theirs = bench["pytorch_step"](model, 1e-2)
    data[7] = data[7][0][:3], data[7][1][:18]  # The batch's size is symbolic.
    curve, expected = ([step(*batch) for batch in data] for step in (ours, theirs))
    assert len(curve) == 50 and curve[-1] < curve[0] / 2
    np.testing.assert_allclose(curve, expected, atol=1e-3, rtol=0)


class Residual(nn.Module):
    def __init__(self, old, new):
        super().__init__()
        first = nn.Conv2d(old, new, 3, 2, 1, bias=False), nn.BatchNorm2d(new), nn.ReLU(True)
        self.long = nn.Sequential(*first, nn.Conv2d(new, new, 3, 1, 1), nn.BatchNorm2d(new))
        self.short = nn.Conv2d(old, new, 1, 2)

    def forward(self, x):
        return F.relu(self.long(x) + self.short(x))


def resnet():
    stem = nn.Conv2d(2, 3, 3, padding=1), nn.ReLU(), nn.MaxPool2d(3, 2, 1)
    head = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(4, 3)
    return nn.Sequential(*stem, Residual(3, 4), *head)


def trainer_of(mod, labels):
    """One step of it subtracts the gradient."""
    mod = as_backbone(mod)
    arguments = [rx.TensorStructInfo((len(labels), 3), "float32")]
    arguments.append(rx.TensorStructInfo((len(labels),), "int64"))
    mod = SetupTrainer(loss.CrossEntropyLoss(), optimizer.SGD(1), arguments, legalize=False)(mod)
    return Trainer(mod, rx.VirtualMachine(rx.build(mod, relax_pipeline=None), rx.cpu()), rx.cpu())


def assert_same_step(trainer, model, x, labels):
    value = F.cross_entropy(model(x), labels)
    value.backward()
    torch.optim.SGD(model.parameters(), 1).step()
    np.testing.assert_allclose(trainer.update(x, labels), value.item(), rtol=1e-5)
    ours = trainer.export_params() | trainer.export_states()
    theirs = {name.replace(".", "_"): x for name, x in model.state_dict().items()}
    assert len(trainer.export_params()) >= sum(x.requires_grad for x in model.parameters())
    for name, found in ours.items():
        np.testing.assert_allclose(found, theirs[name.lstrip("_")], atol=2e-5, err_msg=name)


@pytest.mark.parametrize("is_training", [True, False])
def test_a_resnet_takes_pytorchs_step(is_training):
    model = nn.Sequential()
    model.add_module("net", resnet().train(is_training))
    x, labels = torch.randn(4, 2, 12, 12), torch.tensor([0, 1, 2, 1])
    trainer = trainer_of(imported(model, x), labels)
    assert len(trainer.export_states()) == (6 if is_training else 0)
    assert_same_step(trainer, model, x, labels)


def test_a_frozen_parameter_stays_as_it_is():
    model = nn.Sequential()
    model.add_module("net", nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 3)))
    model.net[0].weight.requires_grad_(False)
    x, labels = torch.randn(4, 2), torch.tensor([0, 1, 2, 1])
    trainer = trainer_of(imported(model, x), labels)
    assert len(trainer.export_params()) == 3
    assert_same_step(trainer, model, x, labels)
    np.testing.assert_allclose(trainer.predict(x), model(x).detach(), atol=1e-5)


def test_a_model_from_onnx_takes_pytorchs_step():
    onnx = pytest.importorskip("onnx")
    layers = nn.Conv2d(2, 4, 3, groups=2), nn.GELU(), nn.AvgPool2d(2), nn.Flatten()
    model, file = nn.Sequential(), io.BytesIO()
    model.add_module("net", nn.Sequential(*layers, nn.LayerNorm(16), nn.Linear(16, 3)))
    nn.init.normal_(model.net[4].bias)
    x, labels = torch.randn(4, 2, 6, 6), torch.tensor([0, 1, 2, 1])
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # The older exporter needs no other package.
        torch.onnx.export(model, (x,), file, dynamo=False, do_constant_folding=False)
    mod = rx.frontend.onnx.from_onnx(
        onnx.load_from_string(file.getvalue()), keep_params_in_input=True
    )
    assert_same_step(trainer_of(mod, labels), model, x, labels)


class Applies(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function, self.w = function, nn.Parameter(torch.randn(6))
        self.register_buffer("seen", torch.ones(6))

    def forward(self, x):
        return (self.function(self, x) * torch.arange(1, 7)).sum()


def regions(model, x):
    y = x * 5
    y.detach_()
    with torch.no_grad():
        a = x * model.w
        with torch.enable_grad():
            b = a * x.sin()
        c = b * 2
    return a * x + b * c + y * x * model.w.detach() + model.w


def regions_with_writes(model, x):
    """A write makes PyTorch trace the program again, which forgets its regions."""
    with torch.no_grad():
        d = x * 3
        d += 1
        model.seen.add_(1)
    return regions(model, x) + d * x


def padded(model, x):
    return F.embedding(torch.tensor([0, 2, 1, 2, 4, 5]), model.w[:, None], padding_idx=2)[:, 0] * x


def by_frequency(model, x):
    tokens, table = torch.tensor([[0, 2, 1], [2, 4, 1], [1, 1, 2]]), model.w[:, None]
    rows = F.embedding(tokens, table, padding_idx=2, scale_grad_by_freq=True)
    # Where all counts are equal, PyTorch's bags cannot take the wrong one.
    bags = F.embedding_bag(torch.tensor([[3, 5], [5, 3]]), table, scale_grad_by_freq=True)
    return (rows.flatten()[:6] + bags.sum()) * x


def smooth(model, x):
    """Each is smooth at 0 and far out, where its formula has a kink or an arm that overflows."""
    far = x * 1e9
    logits = F.binary_cross_entropy_with_logits(x, model.w.sigmoid(), reduction="none")
    near = F.logsigmoid(x) + logits + torch.xlogy(x, model.w.exp()) + torch.logaddexp(x, 2 * x)
    return near + F.elu(far + 1) / 1e9 + torch.log1p(far * far)


@pytest.mark.parametrize("function", [regions, regions_with_writes, padded, by_frequency, smooth])
def test_gradients_pass_where_they_do_in_pytorch(function):
    model, x = Applies(function), torch.tensor([0, 1, -2, 0.5, 3, -1])
    mod = imported(model, x)
    args = x.numpy(), *rx.frontend.initial_state(mod), model.w.detach().numpy()
    mod = rx.transform.Gradient("main", ["x", "w"])(mod)
    _, gradients = rx.run(mod, *args, entry="main_adjoint")
    expected = torch.autograd.grad(model(x.requires_grad_()), [x, model.w])
    np.testing.assert_allclose(gradients, expected, rtol=1e-4)


def test_only_what_a_gradient_could_reach_is_marked():
    def function(model, x):
        with torch.no_grad():
            angles = model.seen.cos() * x.argmax()
        return x * angles * torch.tensor([2.0]) * model.w.detach()

    assert imported(Applies(function), torch.ones(6), keep=False).script().count("no_grad") == 1
