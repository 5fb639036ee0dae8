"""Selecting and folding layers, in scripts, graphs and traces."""

import re

import numpy as np
import pytest
from support.layered import X, stack

import rx
from rx.analysis import bindings_in, extract_layer
from rx.script import R, T, from_source

DEEP = stack(20)


def bound(func):
    return [binding.var.name_hint for binding in bindings_in(func)]


def called(text):
    return re.findall(r" = (?!R\.)(\w+)\(", text)


@pytest.mark.parametrize("name", ["model.layers.1", "model_layers_1", "/model/layers.1/"])
def test_a_layer_is_a_function_that_computes_its_part(name):
    part, values = extract_layer(DEEP["main"], name), rx.trace(DEEP, X)
    assert len(bound(part)) == 7 and all(n.startswith("model_layers_1_") for n in bound(part))
    assert rx.analysis.well_formed(part)
    np.testing.assert_array_equal(part(values["model_layers_0_add"]), values["model_layers_1_add"])
    rx.assert_structural_equal(from_source(DEEP.script(layer=name))["main"], part)


def test_a_star_stands_for_a_word():
    part = extract_layer(stack(3)["main"], "model.layers.*.norm")
    assert bound(part)[:3] == [f"model_layers_{i}_norm" for i in range(3)]
    assert len(part.params) == len(part.ret_struct_info.fields) == 3


def test_values_without_names_go_with_their_weights():
    part = extract_layer(stack(3, "weights")["main"], "model.layers.1.mlp.down")
    assert [b.value.op.name for b in bindings_in(part)] == ["relax.nn.relu", "relax.matmul"]
    assert part.params[1].name_hint == "model.layers.1.mlp.down.weight"
    assert part.attrs["num_input"] == 1


def test_a_layer_gets_the_sizes_and_constants_that_it_shares():
    @R.function
    def main(x: R.Tensor(("n", 2), "float32"), c: R.Prim("bool")):
        n = T.int64()
        tied = R.const([1.0])
        flat = R.reshape(x + tied, (-1,))
        if c:
            head_sum = flat + tied
            y = R.reshape(head_sum, (n, 2))
        else:
            y = x
        return y

    part = extract_layer(main, "head")
    assert part(np.zeros(4, "float32"), (2,)).tolist() == [1] * 4


def test_a_wrong_name_says_what_was_meant():
    with pytest.raises(rx.UnknownNameError, match="did you mean model.layers.3"):
        DEEP.script(layer="layers.3")
    for use in (DEEP.script, lambda **options: rx.viz.graph(DEEP, **options)):
        with pytest.raises(rx.UnknownNameError, match="no layer is named 'model.layers.20'"):
            use(fold="model.layers.20")


def test_a_repeated_name_stays_in_its_layer():
    builder = rx.BlockBuilder()
    names = [builder.get_unique_name(name) for name in ("net_1", "net_1", "lv", "lv")]
    assert names == ["net_1", "net_1_1", "lv", "lv1"]


@pytest.mark.parametrize(
    "fold, expected",
    [
        (1, ["model"]),
        (2, ["model_layers"]),
        (3, ["model_layers_0", "model_layers_1"]),
        ("model.layers.*.mlp", ["model_layers_0_mlp", "model_layers_1_mlp"]),
        (["model.layers.1", "model.layers.*.mlp"], ["model_layers_0_mlp", "model_layers_1"]),
        (True, []),
        (10**9, []),
    ],
)
def test_folding_a_script(fold, expected):
    assert called(stack(2).script(fold=fold)) == expected


def test_a_folded_script_shows_no_weights_and_does_not_pass_for_a_program():
    for mod in DEEP, stack(20, "weights"):
        text = mod.script(fold=True)
        layers = [name.removesuffix("_mlp") for name in called(text)[:20]]
        assert layers == [f"model_layers_{i}" for i in range(20)] and "weight" not in text
        with pytest.raises(rx.Error, match="model_layers_0"):
            from_source(text)


@pytest.mark.parametrize("names", ["values", "weights", "none"])
def test_a_large_graph_folds_by_itself_and_loses_no_operator(names):
    source = rx.viz.graph(stack(400, names)).source
    folded = sum(map(int, re.findall(r"(\d+) operators?:", source)))
    assert folded + source.count('fillcolor="#e3edfb"') == 2002
    assert 10 < source.count("fillcolor") < 64


def test_a_value_that_every_layer_reads_is_a_note_in_the_far_ones():
    masks = []

    def change(name, value):
        masks.extend(value.args if name == "model.embed" else ())
        return value * masks[0] if name.endswith("norm") else value

    source = rx.viz.graph(stack(20, change=change)).source
    assert source.count("n0 -> ") + source.count("from x<") == 21 and source.count("n0 -> ") < 8


def test_a_graph_of_one_layer_or_of_all():
    assert rx.viz.graph(DEEP, layer="model.layers.3").source.count("fillcolor") == 5 + 2
    assert rx.viz.graph(DEEP, fold=False).source.count("fillcolor") == 102 + 2


def test_a_trace_selects_folds_and_totals():
    values = rx.trace(DEEP, X)
    assert list(values.layer("model.layers.2.mlp.up")) == [
        "model_layers_2_mlp_up_weight",
        "model_layers_2_mlp_up",
    ]
    folded = values.fold()
    assert list(folded) == [
        "x",
        "model_embed",
        *(f"model_layers_{i}_add" for i in range(20)),
        "logits",
    ]
    assert sum(folded.seconds.values()) == pytest.approx(sum(values.seconds.values()))
    totals = values.by_operator()
    assert {name: total.calls for name, total in totals.items()} == rx.summary(DEEP).operators
    products = (t for name, t in values.seconds.items() if name.endswith(("up", "down")))
    assert totals["matmul"].seconds == pytest.approx(sum(products))
    assert re.search(r"matmul +40 ", repr(totals)) and "<table>" in totals._repr_html_()


def test_folding_a_trace_hides_no_nan():
    def change(name, value):
        return rx.op.log(value - 9.0) if name == "model.layers.1.mlp.up" else value

    folded = rx.trace(stack(3, change=change), X).fold(3)
    assert folded.first_non_finite == "model_layers_1_mlp_up"


def test_the_values_of_a_callee_are_in_the_layer_that_calls_it():
    passes = [
        rx.transform.LegalizeOps(),
        rx.transform.AnnotateTIROpPattern(),
        rx.transform.FuseOps(),
    ]
    values = rx.trace(rx.ir.transform.Sequential(passes)(stack(2)), X)
    assert any(name.startswith("fused_") for name in values.layer("model.layers.1"))
    assert values.by_operator()["matmul"].calls == 4
