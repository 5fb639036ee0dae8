"""Training a model that is defined with `rx.nn`."""

import numpy as np
import pytest

import rx
from rx import nn
from rx.script import R
from rx.training import SetupTrainer, Trainer, as_backbone, loss, optimizer

SPEC = {"forward": {"x": nn.spec.Tensor(["n", 2], "float32")}}
X, WEIGHT = np.float32([[1, 2], [3, -1]]), np.float32([[0.5, 1], [-1, 0.25]])


class Twice(nn.Module):
    """One weight under two names."""

    def __init__(self, weight=WEIGHT):
        layer = nn.Linear(2, 2, bias=False)
        layer.weight.data = weight
        self.layers = nn.Sequential(layer, layer)

    def forward(self, x):
        return self.layers(x).T.T


def trainer_of(exported):
    loss_args = [R.Tensor((2, 2), "float32")] * 2
    set_up = SetupTrainer(loss.MSELoss("sum"), optimizer.SGD(0.01), loss_args, legalize=False)
    mod = set_up(as_backbone(exported))
    return Trainer(mod, rx.VirtualMachine(rx.build(mod, relax_pipeline=None), rx.cpu()), rx.cpu())


def test_a_step_starts_from_the_models_weights_and_loads_back():
    model, hidden = Twice(), X @ WEIGHT.T
    out = hidden @ WEIGHT.T
    trainer = trainer_of(model.export_tvm(SPEC))
    np.testing.assert_allclose(trainer.update(X, 0 * X).numpy(), (out**2).sum())
    model.load_state_dict(trainer.export_params())
    gradient = 2 * (out.T @ hidden + (out @ WEIGHT).T @ X)
    np.testing.assert_allclose(model.layers[0].weight.data, WEIGHT - 0.01 * gradient, rtol=1e-6)


@pytest.mark.parametrize(
    "exported", [lambda: Twice().export_tvm(SPEC)[0], lambda: Twice(None).export_tvm(SPEC)]
)
def test_weights_that_did_not_come_along_are_not_taken_for_zeros(exported):
    trainer = trainer_of(exported())
    with pytest.raises(rx.Error, match="has no value"):
        trainer.update(X, X)
    trainer.xaiver_uniform_init_params()
    assert trainer.update(X, X).numpy() > 0


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: as_backbone(Twice()), "export_tvm"),
        (lambda: as_backbone((Twice().export_tvm(SPEC)[0], [])), "not the function's parameters"),
        (lambda: nn.Sequential([nn.ReLU()]), "a layer, not a list"),
    ],
)
def test_mistakes(mistake, message):
    with pytest.raises(rx.Error, match=message):
        mistake()


def linear_trainer(optimizer, loss_args):
    model = nn.Linear(4, 2)
    model.load_state_dict({"weight": np.zeros((2, 4)), "bias": np.zeros(2)})
    exported = model.export_tvm({"forward": {"x": nn.spec.Tensor(["n", 4], "float32")}})
    infos = [rx.script.R.Tensor(shape, "float32") for shape in loss_args]
    set_up = rx.training.SetupTrainer(rx.training.loss.MSELoss(), optimizer, infos)
    mod = set_up(rx.training.as_backbone(exported))
    return rx.training.Trainer(mod, rx.VirtualMachine(rx.build(mod), rx.cpu()), rx.cpu())


def test_targets_do_not_broadcast_against_predictions():
    trainer = linear_trainer(rx.training.optimizer.SGD(0.1), [("n", 2), ("n", 2)])
    with pytest.raises(rx.Error, match="must be n = 4"):
        trainer.update(np.eye(4, dtype="float32"), np.ones((1, 2), "float32"))
    with pytest.raises(rx.Error, match="same rank and shape"):
        linear_trainer(rx.training.optimizer.SGD(0.1), [("n", 2), ("n", 1)])


def test_training_resumes_with_the_optimizers_state():
    first, second = (linear_trainer(rx.training.optimizer.Adam(0.1), [("n", 2)] * 2) for _ in "ab")
    batch = np.eye(4, dtype="float32"), np.ones((4, 2), "float32")
    loss = first.update(*batch)
    assert loss == 1 and float(loss) == 1 and f"{loss:.2f}" == "1.00"
    second.load_params(first.export_params())
    second.load_optimizer_state(first.export_optimizer_state())
    for _ in range(3):
        assert float(first.update(*batch)) == float(second.update(*batch))
    with pytest.raises(rx.Error, match="is given 1"):
        second.load_optimizer_state([np.zeros(3)])
