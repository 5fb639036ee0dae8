"""Losses, optimizers and the trainer: TVM's structure, PyTorch's numbers, and what is refused."""

from pathlib import Path
from runpy import run_path

import numpy as np
import pytest
from support.scripts import assert_round_trips, parse

import rx
from rx.script import R, from_source
from rx.training import AppendLoss, SetupTrainer, Trainer, loss, optimizer

RECORD = run_path(str(Path(__file__).with_name("record.py")))
RECORDED = [case.split("\n", 1) for case in RECORD["RECORDED"].read_text().split("=== ")[1:]]
MATRIX = rx.TensorStructInfo((3, 5), "float32")


def info(array):
    return rx.TensorStructInfo(array.shape, str(array.dtype))


@pytest.mark.parametrize(("case", "expected"), RECORDED, ids=[case[:40] for case, _ in RECORDED])
def test_the_structure_is_tvms(case, expected):
    rx.assert_structural_equal(RECORD["evaluate"](case, rx, from_source), from_source(expected))


@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
@pytest.mark.parametrize("shape", [(4, 3), (2, 3, 5)])
def test_losses_agree_with_pytorch(reduction, shape):
    torch = pytest.importorskip("torch")
    random = np.random.default_rng(0)
    x, y, weights = random.normal(size=shape), random.normal(size=shape), random.uniform(size=3)
    labels = random.integers(3, size=(shape[0], *shape[2:]))
    weighted = torch.nn.CrossEntropyLoss(torch.tensor(weights), reduction=reduction, ignore_index=1)
    cases = [
        (loss.L1Loss(reduction), torch.nn.L1Loss(reduction=reduction), [x, y]),
        (loss.MSELoss(reduction), torch.nn.MSELoss(reduction=reduction), [x, y]),
        (loss.CrossEntropyLoss(reduction, 1), weighted, [x, labels, weights]),
    ]
    for ours, theirs, args in cases:
        expected = theirs(*map(torch.tensor, args[:2]))
        np.testing.assert_allclose(ours(*map(info, args))(*args), expected, rtol=1e-12)


def test_the_categorical_loss_agrees_with_pytorch():
    torch = pytest.importorskip("torch")
    x, weights = np.random.default_rng(0).normal(size=(4, 3)), np.array([0.5, 1, 2])
    labels, cross_entropy = np.array([0, 1, 2, 1]), torch.nn.functional.cross_entropy
    args = x, np.eye(3)[labels], weights
    for ignored in (-100, 1):
        given = map(torch.tensor, (x, labels, weights))
        expected = cross_entropy(*given, ignore_index=ignored, reduction="sum")
        function = loss.CategoricalCrossEntropyLoss("sum", ignored)(*map(info, args))
        np.testing.assert_allclose(function(*args), expected, rtol=1e-12)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("SGD", {"weight_decay": 0.1}),
        ("MomentumSGD", {"momentum": 0.9}),
        ("MomentumSGD", {"momentum": 0.9, "dampening": 0.3}),
        ("MomentumSGD", {"momentum": 0.8, "nesterov": True, "weight_decay": 0.1}),
        ("Adam", {}),
        ("Adam", {"betas": (0.7, 0.8), "eps": 0.01, "weight_decay": 0.1}),
    ],
)
def test_optimizers_agree_with_pytorch(name, options):
    torch = pytest.importorskip("torch")
    random = np.random.default_rng(0)
    values = random.normal(size=(2, 3)), random.normal(size=())
    tensors = list(map(torch.tensor, values))
    theirs = getattr(torch.optim, name.removeprefix("Momentum"))(tensors, lr=0.1, **options)
    if "dampening" in options:  # PyTorch's first step would not be damped.
        theirs.state.update({x: {"momentum_buffer": torch.zeros_like(x)} for x in tensors})
    ours = getattr(optimizer, name)(0.1, **options).init([rx.Var("p", info(x)) for x in values])
    step = ours.get_function()
    for _ in range(5):
        gradients = tuple(random.normal(size=x.shape) for x in values)
        for x, gradient in zip(tensors, gradients, strict=True):
            x.grad = torch.tensor(gradient)
        theirs.step()
        values, ours.state = step(values, gradients, ours.state)
    for value, expected in zip(values, tensors, strict=True):
        np.testing.assert_allclose(value, expected, rtol=1e-10)
    assert ours.state[0] == 5


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_adam_moves_narrow_parameters(dtype):
    x = np.ones(2, rx.DataType(dtype).numpy)
    adam = optimizer.Adam(0.25).init(rx.Var("x", info(x)))
    (new,), _ = adam.get_function()((x,), (np.array([1e-4, 0], x.dtype),), adam.state)
    assert new.dtype == x.dtype and new.tolist() == [0.75, 1]


def test_a_loss_takes_the_backbones_sizes_through_branches_and_effects(capsys):
    body = "R.print(format='ran')\nif x[0] > 0.0:\n    r = x * x\nelse:\n    r = x\nreturn R.concat([r, r])"
    backbone = parse(body, 'x: R.Tensor(("n",), "float32")', decorator="@R.function(pure=False)")
    sinfo = R.Tensor((rx.tir.Var("m", "int64"),), "float32")
    mod = AppendLoss("f", loss.L1Loss("sum")(sinfo, sinfo))(rx.IRModule({"f": backbone}))
    rx.analysis.well_formed(mod)
    assert_round_trips(mod)
    assert "match_cast" not in mod.script()
    assert rx.run(mod, np.float32([2]), np.float32([1, 0]), entry="f_loss") == 7
    assert capsys.readouterr().out == "ran\n"


def backbone():
    return from_source(RECORD["BACKBONE"])


def trainer(zeros=True, **options):
    mod = SetupTrainer(loss.MSELoss("sum"), optimizer.SGD(0.25), [MATRIX] * 2, **options)(
        backbone()
    )
    return Trainer(mod, rx.VirtualMachine(rx.build(mod), rx.cpu()), rx.cpu(), zeros)


ONES = np.ones((3, 5), "float32")


@pytest.mark.parametrize("legalize", [True, False])
def test_a_trainer_keeps_parameters_and_states(legalize):
    first, second = trainer(legalize=legalize), trainer(False)
    assert [first.update(ONES, [ONES]).numpy() for _ in range(2)] == [15, 3.75]
    second.load_params(first.export_params())
    second.load_states([first.export_states()["s"]])
    np.testing.assert_array_equal(second.predict(2 * ONES), 1.5 * ONES)
    np.testing.assert_array_equal(second.export_states()["s"], 2 * ONES)


def test_a_module_for_training_is_saved_whole(tmp_path):
    mod = trainer(legalize=False).mod
    rx.save(mod, tmp_path / "train.rx")
    rx.assert_structural_equal(rx.load(tmp_path / "train.rx"), mod)


def test_xaviers_values_fill_their_range():
    made = trainer()
    np.random.seed(0)
    made.xaiver_uniform_init_params()
    assert 0.8 < np.abs(made.export_params()["w"].numpy()).max() / np.sqrt(6 / 8) <= 1


def var(dtype="float32", shape=(3,)):
    return rx.Var("x", rx.TensorStructInfo(shape, dtype))


def appended(reduction="sum", sinfo=MATRIX, outputs=1):
    return AppendLoss("backbone", loss.L1Loss(reduction)(sinfo, sinfo), outputs)(backbone())


def set_up(**attrs):
    return SetupTrainer(loss.L1Loss(), optimizer.SGD(1), [MATRIX] * 2)(backbone().with_attrs(attrs))


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: loss.L1Loss("average"), "unknown reduction"),
        (lambda: loss.MSELoss()(var(shape=(3, 1)), var()), "same rank"),
        (lambda: optimizer.SGD(-1), "`lr` must be at least 0"),
        (lambda: optimizer.Adam(1, (0.9, 1)), "below 1"),
        (lambda: optimizer.SGD(1).get_function(), "`init`"),
        (lambda: optimizer.SGD(1).init([var()] * 2), "twice"),
        (lambda: optimizer.SGD(1).init([var(), var("float64")]), "one dtype"),
        (lambda: optimizer.SGD(1).init(var("int64")), "variable of floats"),
        (lambda: optimizer.Adam(1).init(var(shape=None)), "fixed shape"),
        (lambda: appended("none"), "rank 0"),
        (lambda: appended(sinfo=var().struct_info), r"\(3,\)"),
        (lambda: appended(outputs=3), "2 results"),
        (lambda: set_up(state_num=0), "needs 1 for the loss and 0"),
        (lambda: set_up(param_num=3), "takes 3 values"),
        (lambda: rx.training.as_backbone(backbone(), "backbone"), "keep_params_as_input"),
        (lambda: trainer(False).predict(ONES), "`w` has no value"),
        (lambda: trainer().update([ONES, ONES], ONES), "takes 1 input"),
        (lambda: trainer().load_params({"v": ONES}), "`v`"),
        (lambda: trainer().load_params([ONES.T]), "is given float32 of shape"),
        (lambda: trainer().load_params([ONES.astype("float64")]), "is given float64"),
    ],
)
def test_mistakes(mistake, message):
    with pytest.raises(rx.Error, match=message):
        mistake()


def test_layers_that_would_stay_at_the_default_zeros_are_refused():
    square = 'R.Tensor((2, 2), "float32")'
    layers = parse("return R.tanh(x @ a) @ b", f"x: {square}, a: {square}, b: {square}")
    mod = rx.IRModule({"backbone": layers.with_attr("global_symbol", "backbone")})
    set_up = SetupTrainer(loss.MSELoss(), optimizer.SGD(1), [layers.ret_struct_info] * 2, False)
    mod = set_up(mod.with_attrs({"param_num": 2, "state_num": 0}))
    made = Trainer(mod, rx.VirtualMachine(rx.build(mod, relax_pipeline=None), rx.cpu()), rx.cpu())
    with pytest.raises(rx.Error, match="`a` has no gradient"):
        made.update(ONES[:2, :2], ONES[:2, :2])
    made.zero_init_params()
    assert float(made.update(ONES[:2, :2], ONES[:2, :2])) == 1
