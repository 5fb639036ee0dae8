"""Finding the first layer at which a module differs from its source."""

import copy

import pytest

import rx

torch = pytest.importorskip("torch")
nn = torch.nn


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.left, self.right = nn.LayerNorm(6), nn.Linear(6, 6), nn.Linear(6, 6)
        self.act = nn.ReLU(inplace=True)

    def forward(self, x):
        y = self.norm(x)
        return x + self.act(self.left(y)) * self.act(self.right(y))


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.blocks = nn.Sequential(*(Block() for _ in range(12)))

    def forward(self, x, *, scale):
        return {"y": self.blocks(x) * scale}


torch.manual_seed(0)
MODEL, X, SCALE = Model().eval(), torch.randn(3, 6), torch.tensor(2.0)


def exported(model):
    return torch.export.export(model, (X,), {"scale": SCALE})


@pytest.fixture(scope="module")
def program():
    return exported(MODEL)


@pytest.fixture(scope="module")
def mod(program):
    return rx.frontend.torch.from_exported_program(program)


def changed(name):
    model = copy.deepcopy(MODEL)
    with torch.no_grad():
        model.get_parameter(name).add_(0.5)
    return model


def test_a_faithful_import_agrees_in_every_layer(mod, program):
    for source in MODEL, program:
        found = rx.compare(mod, source, X.numpy(), scale=SCALE)
        assert found and found.first_difference is None
        assert len(found.layers) == 12 * 6 + 1 and all(row.agrees for row in found.layers)
    assert not any(module._forward_hooks for module in MODEL.modules())


@pytest.mark.parametrize("layer", ["blocks.1.left", "blocks.11.right", "blocks.4.norm"])
def test_the_first_layer_that_differs_is_named(mod, layer):
    found = rx.compare(mod, changed(f"{layer}.bias"), X, scale=SCALE)
    assert not found and found.first_difference == layer
    assert f"the first to differ is `{layer}`" in repr(found) and layer in found._repr_html_()


def test_against_an_exported_program_and_after_fusion(mod):
    source = exported(changed("blocks.7.norm.weight"))
    assert rx.compare(mod, source, X, scale=SCALE).first_difference == "blocks.7.norm"
    fused = rx.get_pipeline("zero")(mod)
    assert rx.compare(fused, MODEL, X, scale=SCALE)
    assert rx.compare(fused, source, X, scale=SCALE).first_difference == "blocks.7.norm"


def test_a_difference_outside_all_layers_shows_in_the_result(mod):
    class Negated(Model):
        def forward(self, x, *, scale):
            return super().forward(x, scale=-scale)

    other = Negated().eval()
    other.load_state_dict(MODEL.state_dict())
    assert rx.compare(mod, other, X, scale=SCALE).first_difference == "result 0"


def test_a_difference_that_is_made_good_is_not_blamed():
    model = nn.Sequential(nn.Linear(6, 6, bias=False), nn.Linear(6, 6), nn.Linear(6, 2)).eval()
    mod = rx.frontend.torch.from_exported_program(torch.export.export(copy.deepcopy(model), (X,)))
    with torch.no_grad():
        model[0].weight *= 2
        model[1].weight /= 2
        found = rx.compare(mod, model, X)
        assert found and [row.agrees for row in found.layers] == [False, True, True]
        assert "the first is `0`" in repr(found)
        model[2].bias[0] = torch.nan
    assert rx.compare(mod, model, X).first_difference == "2"


def test_a_large_result_does_not_hide_a_difference():
    model = nn.Sequential(nn.Linear(6, 6), nn.Linear(6, 6)).eval()
    nn.init.constant_(model[1].bias, 100)
    nn.init.eye_(model[1].weight)
    mod = rx.frontend.torch.from_exported_program(torch.export.export(model, (X,)))
    with torch.no_grad():
        model[0].bias += 0.1
    found = rx.compare(mod, model, X)
    assert found.results[0].agrees and found.first_difference == "0"


def test_weights_that_are_parameters_come_from_the_module_or_else_the_model(program):
    mod = rx.frontend.torch.from_exported_program(program, keep_params_as_input=True)
    other = changed("blocks.2.left.bias")
    assert rx.compare(mod, other, X, scale=SCALE).first_difference == "blocks.2.left"
    assert rx.compare(rx.frontend.detach_params(mod)[0], other, X, scale=SCALE)


def test_the_model_is_left_as_it_was():
    model = nn.Sequential(nn.BatchNorm1d(6)).eval()
    mod = rx.frontend.torch.from_exported_program(torch.export.export(model, (X,)))
    assert rx.compare(mod, model.train(), X).first_difference == "0"
    assert not model[0].running_mean.any()


def test_what_is_no_model_is_refused(mod):
    for source in X, {}:
        with pytest.raises(rx.KindError, match="expected a PyTorch"):
            rx.compare(mod, source, X)


def test_state_starts_from_the_models():
    class Counter(nn.Module):
        def __init__(self):
            super().__init__()
            self.layer = nn.Linear(6, 6)
            self.register_buffer("total", torch.ones(3, 6))

        def forward(self, x):
            return self.layer(self.total.add_(x))

    model = Counter()
    program = torch.export.export(model, (X,))
    mod = rx.frontend.torch.from_exported_program(program)
    for source in model, program, model:
        assert rx.compare(mod, source, X)
    assert (model.total == 1).all()
