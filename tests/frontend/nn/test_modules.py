"""Holding, loading, tracing and running the parts of a model."""

import copy
import json
import pickle
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from safetensors.numpy import save_file

import rx
from rx import nn
from rx.script import T

ROWS = nn.spec.Tensor(["n", 4], "float32")
X = np.arange(8, dtype="float32").reshape(2, 4)


class Block(nn.Module):
    def __init__(self, size=4):
        self.up, self.down = nn.Linear(4, 3), nn.Linear(size, 4, bias=False)

    def forward(self, x):
        return self.down(nn.relu(self.up(x)))


class Model(nn.Module):
    def __init__(self, size=3):
        self.layers = nn.ModuleList([Block(3), Block(size)])

    def forward(self, x):
        return self.layers(x)


def weights_of(model):
    random = np.random.default_rng(0)
    return {
        name: random.normal(size=p.shape).astype(p.dtype) for name, p in model.named_parameters()
    }


def loaded(model):
    model.load_state_dict(weights_of(model))
    return model


def by_numpy(weights, x):
    for layer in ("layers.0", "layers.1"):
        x = np.maximum(x @ weights[f"{layer}.up.weight"].T + weights[f"{layer}.up.bias"], 0)
        x = x @ weights[f"{layer}.down.weight"].T
    return x


def module_of(forward, **attributes):
    return type("Case", (nn.Module,), {"forward": forward, **attributes})()


def test_the_short_name_is_the_same_package():
    from rx.nn.spec import Tensor

    assert rx.nn is rx.frontend.nn and Tensor is nn.spec.Tensor


def test_calling_exporting_and_building_agree():
    model = loaded(Model())
    mod, params = model.export_tvm({"forward": {"x": ROWS}})
    packed = {"forward": {"x": ROWS, "$": {"param_mode": "packed"}}}
    for result in (
        model(X),
        rx.run(mod, X, *(p.data for _, p in params), entry="forward"),
        model.jit(packed, out_format="numpy")["forward"](x=X),
    ):
        np.testing.assert_allclose(result, by_numpy(weights_of(model), X), rtol=1e-5)


def test_jit_takes_and_gives_torch_tensors_and_nests():
    torch = pytest.importorskip("torch")
    half = nn.spec.Tensor([2], "bfloat16")
    model = module_of(lambda self, pair, n: [pair[0] + pair[1], nn.ones([n])])
    x = torch.tensor([1, 2], dtype=torch.bfloat16)
    total, ones = model.jit({"forward": {"pair": (half, half), "n": int}})["forward"]((x, x), 3)
    assert torch.equal(total, x * 2) and torch.equal(ones, torch.ones(3))


def test_a_shape_error_names_the_layer_and_the_line():
    with pytest.raises(rx.ShapeError) as caught:
        Model(size=5).export_tvm({"forward": {"x": ROWS}})
    assert "in `layers.1.down`, a Linear" in str(caught.value)
    assert "return self.down(nn.relu(self.up(x)))" in str(caught.value)


def test_an_error_at_run_time_has_the_line():
    model = module_of(lambda self, x, y: x @ y)
    mod, _ = model.export_tvm({"forward": {"x": ROWS, "y": nn.spec.Tensor(["k", 2], "float32")}})
    with pytest.raises(rx.Error, match="lambda self, x, y: x @ y"):
        rx.run(mod, X, np.ones((3, 2), "float32"), entry="forward")


def test_values_are_named_after_their_layers():
    text = Model().export_tvm({"forward": {"x": ROWS}})[0].script()
    assert "layers_1_up_matmul" in text and "layers_0_relu" in text


def test_a_model_exports_again_after_a_failure_and_methods_share_no_size():
    model = nn.Linear(4, "m")
    with pytest.raises(rx.ShapeError):
        model.export_tvm({"forward": {"x": nn.spec.Tensor([5], "float32")}})
    model.other = model.forward
    rx.analysis.well_formed(model.export_tvm({"forward": {"x": ROWS}, "other": {"x": ROWS}})[0])


@pytest.mark.parametrize(
    ("forward", "message"),
    [
        (lambda self, x: x if nn.sum(x) > 0 else -x, "no value while it is traced"),
        (lambda self, x: x if nn.sum(x) else -x, "no value while it is traced"),
        (lambda self, x: x if x[0, :1] else -x, "no value while it is traced"),
        (lambda self, x: x if x.shape[0] == 2 else -x, "no truth value"),
        (lambda self, x: x if x.shape != [2, 4] else -x, "no truth value"),
        (lambda self, x: nn.Tensor.placeholder("batch", "int8"), "a list of sizes"),
        (lambda self, x: [row for row in x], "cannot be unpacked"),  # noqa: C416
        (lambda self, x: {"y": x}, "returned a value of type dict"),
        (lambda self, x: [nn.Linear(4, 4)][0](x), "no part of its model"),
        (lambda self, x: x.astype("int32") * 0.5, "0.5"),
        (lambda self, x: nn.print_(x), "debug=True"),
        (lambda self, x: nn.gelu(x, "fast"), "approximate"),
        (lambda self, x: nn.interpolate(x.reshape(1, 1, -1, 4), scale_factor=1.5), "whole size"),
        (lambda self, x: nn.interpolate(x.reshape(1, 1, -1, 4), scale_factor=[2] * 3), "or two"),
    ],
)
def test_mistakes_in_forward(forward, message):
    with pytest.raises(rx.Error, match=message):
        module_of(forward).export_tvm({"forward": {"x": ROWS}})


def test_a_spec_may_skip_an_optional_argument_but_not_misspell_one():
    model = module_of(lambda self, x, scale=2, mask=None: x * scale if mask is None else mask)
    mod, _ = model.export_tvm({"forward": {"mask": ROWS, "x": ROWS}})
    np.testing.assert_array_equal(rx.run(mod, X, -X, entry="forward"), -X)
    with pytest.raises(rx.UnknownNameError, match="did you mean `mask`"):
        model.export_tvm({"forward": {"x": ROWS, "masks": ROWS}})


def test_one_error_lists_all_that_does_not_fit_and_nothing_is_loaded():
    model, weights = Model(), weights_of(Model())
    weights["layers.0.up.weights"] = weights.pop("layers.0.up.weight")
    weights["layers.1.up.bias"] = np.ones(7, "float32")
    with pytest.raises(KeyError) as caught:
        model.load_state_dict(weights)
    assert str(caught.value).splitlines()[1:] == [
        "Missing keys:",
        "  layers.0.up.weight",
        "Unexpected keys:",
        "  layers.0.up.weights",
        "Unfit keys:",
        "  layers.1.up.bias: the shape must be (3,), but is (7,)",
    ]
    with pytest.raises(rx.ArgumentError, match="no values for 6 parameters"):
        model(X)
    del weights["layers.1.up.bias"]
    missing, extra = model.load_state_dict(weights, strict=False)
    assert (missing, extra) == (["layers.0.up.weight", "layers.1.up.bias"], ["layers.0.up.weights"])


def test_weights_are_copied_and_keep_their_range():
    layer, weight = nn.Linear(1, 1, bias=False, dtype="float16"), np.float32([[1.5]])
    layer.load_state_dict({"weight": weight})
    weight[:] = 1e6
    with pytest.raises(KeyError, match="too large for float16"):
        layer.load_state_dict({"weight": weight})
    assert layer(np.float16([2])) == 3


def test_shards_of_bfloat16_load_and_a_tied_weight_needs_one_name(tmp_path):
    model, bfloat16 = nn.ModuleList([nn.Linear(2, 2), nn.Linear(2, 2, False)]), "bfloat16"
    model[1].weight = model[0].weight
    save_file({"0.weight": np.eye(2).astype(bfloat16) * 2}, tmp_path / "a.safetensors")
    save_file({"0.bias": np.ones(2).astype(bfloat16)}, tmp_path / "b.safetensors")
    model.load_state_dict(tmp_path)
    assert model(np.float32([1, 2])).tolist() == [6, 10]
    with pytest.raises(KeyError, match="tied to 0.weight"):
        model.load_state_dict({"0.weight": np.eye(2), "1.weight": -np.eye(2)}, strict=False)
    (tmp_path / "b.safetensors").write_bytes(b"PK\3\4")
    with pytest.raises(rx.ArgumentError, match="b.safetensors is no safetensors file"):
        model.load_state_dict(tmp_path)


def test_to_reaches_every_part_but_a_bias_with_its_own_dtype():
    model = nn.ModuleDict({"a": nn.Linear(1, 1, out_dtype="float32"), "cache": nn.KVCache(1, [1])})
    model["more"] = nn.ParameterDict({"p": nn.Parameter([1])})
    model.to("float16")
    assert {name: p.dtype for name, p in model.state_dict().items()} == {
        "a.weight": "float16",
        "a.bias": "float32",
        "more.p": "float16",
    }
    assert model["cache"].dtype == "float16"


def test_a_mutator_replaces_parts_by_their_names():
    class Drop(nn.Mutator):
        def visit_module(self, name, node):
            return nn.Identity() if name == "m.layers.0" else self.visit(name, node)

    assert [name[:8] for name in Drop().visit("m", Model()).state_dict()] == ["layers.1"] * 3


class Total(nn.Module):
    def __init__(self):
        self.cache = nn.KVCache(1, [4])

    def forward(self, x, total):
        self.cache.append(x)
        return nn.sum(self.cache.view(total))


def test_a_cache_lasts_from_call_to_call_and_through_a_failure():
    built = Total().jit({"forward": {"x": ROWS, "total": int}}, out_format="numpy")["forward"]
    for call in (Total(), built):
        assert [call(X, 2), call(X[:1], 3)] == [28, 34]
        with pytest.raises(rx.ShapeError):
            call(-X[:1], 9)
        assert call(X, 5) == 62


@pytest.mark.parametrize("copied", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_of_a_model_has_a_copy_of_its_cache(copied):
    model = Total()
    model(X, 2)
    assert [copied(model)(X, 4), model(X[:1], 3)] == [56, 34]


def test_debugging_calls_run_in_order(capsys):
    seen = []
    rx.register_func("tests.nn.seen", lambda *args: seen.append(args), override=True)

    def forward(self, x):
        nn.debug_func("tests.nn.seen", x + 1, 2, "three")
        nn.print_(x)
        return x

    module_of(forward).jit({"forward": {"x": ROWS}}, out_format="numpy", debug=True)["forward"](X)
    ((place, tensor, *others),) = seen
    assert "test_modules.py:" in place and others == [2, "three"]
    np.testing.assert_array_equal(tensor.numpy(), X + 1)
    assert "[4. 5. 6. 7.]" in capsys.readouterr().out


def test_a_subroutine_takes_nests_and_sizes_and_refuses_what_is_not_its_own():
    inner = module_of(lambda self, xs, n: (xs[0] + xs[1], nn.ones([n])), define_subroutine=True)
    outer = module_of(lambda self, x, n: inner([x, x], n + 1))
    mod, _ = outer.export_tvm({"forward": {"x": ROWS, "n": int}})
    rx.analysis.well_formed(mod)
    total, ones = rx.run(mod, X, (2,), entry="forward")
    assert total.tolist() == (2 * X).tolist() and ones.tolist() == [1, 1, 1]
    closing = module_of(lambda _, x: module_of(lambda _: x + 1, define_subroutine=True)())
    with pytest.raises(rx.UnsupportedError, match="not its own"):
        closing(X)


def test_kernels_and_registered_functions():
    @T.prim_func(private=True)
    def plus(a: T.Buffer((2, 4), "float32"), b: T.Buffer((2, 4), "float32"), n: T.int64):
        for i, j in T.grid(2, 4):
            b[i, j] = a[i, j] + T.Cast("float32", n)

    rx.register_func("tests.nn.twice", lambda x, out: out.copyfrom(x * 2), override=True)
    library = nn.ExternModule({"tests.nn.twice": lambda x: nn.Tensor.placeholder(x.shape, x.dtype)})

    def forward(self, x):
        y = nn.tensor_ir_op(plus, "plus", [x, 1], x)
        return library["tests.nn.twice"](nn.tensor_ir_inplace_op(plus, "plus", [y, -x, 2], 1, x))

    np.testing.assert_array_equal(module_of(forward)(X), (X + 3) * 2)
    specs = {"forward": {"x": nn.spec.Tensor([2, 4], "float32")}}
    assert module_of(forward).export_tvm(specs, allow_extern=True)[2] == [library]
    with pytest.raises(ValueError, match="allow_extern"):
        module_of(forward).export_tvm(specs)


def test_collectives_infer_shapes_for_many_workers_and_run_on_one():
    model = module_of(lambda self, x: nn.ccl_allgather(x, 4))
    mod, _ = model.export_tvm({"forward": {"x": ROWS}})
    assert str(mod["forward"].ret_struct_info) == 'R.Tensor((n * 4, 4), dtype="float32")'
    with pytest.raises(rx.UnsupportedError, match="one worker"):
        model(X)


def test_threads_share_a_model():
    def forward(self, x):
        time.sleep(0.01)  # Another thread starts to trace.
        return self.inner(x)

    model = module_of(forward)
    model.inner = loaded(Model())
    with ThreadPoolExecutor(3) as pool:
        for result in pool.map(model, [X] * 3):
            np.testing.assert_allclose(result, by_numpy(weights_of(Model()), X), rtol=1e-5)


@pytest.mark.parametrize(
    "formula",
    [
        lambda x: 7 // (x + 1) + 7 % (x + 1),
        lambda x: abs(x - 3),
        lambda x: (x > 1) ^ (True & (x > 4)),
        lambda x: x == x.shape[0],
        lambda x: x if x.shape == x.shape and x.shape[1] == 4 else -x,
    ],
)
def test_operators_with_numbers_and_sizes(formula):
    mod, _ = module_of(lambda self, x: formula(x)).export_tvm({"forward": {"x": ROWS}})
    np.testing.assert_array_equal(rx.run(mod, X, entry="forward"), formula(X))


def test_a_constant_has_32_bits_unless_asked():
    assert nn.Tensor.from_const(np.ones(2)).dtype == "float32"
    assert nn.Tensor.from_const(np.ones(2, "int64")).dtype == "int32"
    assert nn.Tensor.from_const(np.ones(2), "float64").dtype == "float64"
    with pytest.raises(rx.ArgumentError, match="does not fit"):
        nn.Tensor.from_const(np.int64([2**40]))


def test_extern_passes_a_float_as_float64():
    out = nn.Tensor.placeholder([1], "float32")
    mod, _ = module_of(lambda self: nn.extern("fill", [0.1], out)).export_tvm({"forward": {}})
    (number,) = mod["forward"].body.blocks[0].bindings[0].value.args[1].fields
    assert number.value.dtype == "float64"


def test_forward_cannot_overwrite_a_weight():
    def forward(self, x):
        self.total += x

    model = module_of(forward)
    model.total = weight = nn.Parameter([4])
    with pytest.raises(rx.KindError, match="`total` is a weight"):
        model.export_tvm({"forward": {"x": ROWS}})
    assert model.total is weight


def test_arguments_of_every_kind():
    for forward in (lambda self, x, *, y: x - y, lambda self, **k: k["x"] - k["y"]):
        mod, _ = module_of(forward).export_tvm({"forward": {"x": ROWS, "y": ROWS}})
        np.testing.assert_array_equal(rx.run(mod, X, -X, entry="forward"), 2 * X)
    model = module_of(lambda self, tensors: tensors[0] - tensors[1]["y"])
    np.testing.assert_array_equal(model([X, {"y": -X}]), 2 * X)
    with pytest.raises(rx.KindError, match="take one tuple"):
        module_of(lambda self, *xs: xs[0]).export_tvm({"forward": {"xs": (ROWS,)}})


def test_a_subroutine_sees_and_gives_the_nests_that_an_inlined_layer_would():
    def forward(self, rows, pair, **more):
        assert type(rows[0]) is list and pair[1] is None
        return [rows[0][0] + pair[0], (more["z"] * more["k"],)]

    inner = module_of(forward, define_subroutine=True)
    outer = module_of(lambda self, x: inner([[x]], (x + 1, None), z=-x, k=3) + [x])  # noqa: RUF005
    total, (product,), _ = outer(X)
    np.testing.assert_array_equal([total, product], [2 * X + 1, -3 * X])


def test_a_subroutine_takes_a_paged_cache():
    inner = module_of(lambda _, cache: cache.get_query_positions(2), define_subroutine=True)
    cache = nn.llm.PagedCache(1, 1, 2, 16)
    cache.add_sequence(0)
    with cache.forward({0: 2}):
        assert inner(cache).tolist() == [0, 1]


def test_to_leaves_integers_and_after_an_error_everything():
    model = nn.ModuleList([nn.ParameterList([nn.Parameter([1], "uint32")]), nn.Linear(1, 1)])
    assert [p.dtype for p in model.to("float16").parameters()] == ["uint32", "float16", "float16"]
    model.append(loaded(nn.Linear(1, 1)))
    with pytest.raises(rx.ArgumentError, match="before you load"):
        model.to("float64")
    assert model[1].weight.dtype == "float16"


def test_parts_that_cannot_be():
    class Forgetful(nn.Mutator):
        def visit_param(self, name, node):
            return node if name == "weight" else None

    layer, weight = nn.Linear(1, 1), nn.Parameter([1], "float8")
    with pytest.raises(rx.KindError, match="returned None for `bias`"):
        Forgetful().visit("", layer)
    layer.inner = nn.ModuleList([layer])
    with pytest.raises(rx.ArgumentError, match="`inner.0` is a layer that holds it"):
        layer.state_dict()
    for mistake in (
        lambda: nn.ParameterList([X]),
        lambda: nn.ParameterList([weight]).append(layer),
        lambda: nn.ParameterDict({"a": X}),
        lambda: nn.ParameterDict({1: weight}),
    ):
        with pytest.raises(TypeError, match="must be"):
            mistake()


def test_a_folder_may_hold_other_files(tmp_path):
    layer, index = nn.Linear(1, 1, bias=False), tmp_path / "model.safetensors.index.json"
    save_file({"weight": np.float32([[2]])}, tmp_path / "model-1.safetensors")
    (tmp_path / "._model-1.safetensors").write_bytes(b"\0\5")
    layer.load_state_dict(tmp_path)
    save_file({"weight": np.float32([[3]])}, tmp_path / "consolidated.safetensors")
    index.write_text(json.dumps({"weight_map": {"weight": "model-1.safetensors"}}))
    layer.load_state_dict(tmp_path)
    assert layer(np.float32([1])) == 2
    index.write_text("[]")
    with pytest.raises(rx.ArgumentError, match="is no index"):
        layer.load_state_dict(tmp_path)


def test_weights_without_values_erase_none():
    layer = loaded(nn.Linear(1, 1))
    with pytest.raises(KeyError, match="weight: it has no values"):
        layer.load_state_dict(nn.Linear(1, 1).state_dict())
    torch = pytest.importorskip("torch")
    with pytest.raises(KeyError, match="bias: NumPy cannot read this Tensor"):
        layer.load_state_dict(torch.nn.Linear(1, 1, device="meta").state_dict())
    assert layer.weight.data is not None


def test_numpy_saves_a_state_dict(tmp_path):
    first, second = nn.Linear(2, 3), nn.Linear(2, 3)
    with pytest.raises(rx.Error, match="no values"):
        np.savez(tmp_path / "none.npz", **first.state_dict())
    first.load_state_dict({"weight": np.arange(6.0).reshape(3, 2), "bias": np.ones(3)})
    np.savez(tmp_path / "weights.npz", **first.state_dict())
    second.load_state_dict(np.load(tmp_path / "weights.npz"))
    np.testing.assert_array_equal(second(np.ones((1, 2), "float32")), [[2, 6, 10]])
