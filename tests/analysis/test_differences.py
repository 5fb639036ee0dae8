"""Listing every difference between two programs."""

import random

import pytest
from support.layered import stack

import rx
from rx import op
from rx.analysis import differences
from rx.script import from_source


def function(body, params="x: X, y: X", decorator="@R.function"):
    lines = "".join(f"    {line}\n" for line in body.split(";"))
    text = f"{decorator}\ndef main({params}):\n{lines}"
    return from_source(text.replace("X", 'R.Tensor(("n", 4), "float32")'))


def headings(left, right):
    return [text.partition("\n")[0] for text in differences(left, right)]


@pytest.mark.parametrize("names", ["values", "weights", "none"])
def test_each_of_many_changes_is_listed_once(names):
    rng = random.Random(0)
    replaced, extended = (
        {f"model.layers.{i}.{part}" for i in rng.sample(range(30), 4)}
        for part in ("mlp.act", "add")
    )

    def change(name, value):
        return (
            op.sin(*value.args)
            if name in replaced
            else op.abs(value)
            if name in extended
            else value
        )

    found = headings(stack(30, names), stack(30, names, change))
    assert sum("relax.nn.relu on the left, but relax.sin" in line for line in found) == 4
    assert sum("is only on the right" in line for line in found) == 4
    # A sum has two readers, and the last has one.
    assert len(found) == 4 + 4 + 2 * 4 - ("model.layers.29.add" in extended)


def test_each_weight_that_differs_is_listed():
    def change(name, value):
        return rx.const(value.data.numpy() * 2) if name.endswith("up.weight") else value

    found = headings(stack(3), stack(3, change=change))
    assert len(found) == 3 and all("constants differ in 64 of 64" in line for line in found)


def test_reordered_bindings_are_aligned():
    left = function("a = R.exp(x);b = R.exp(y);c = R.sin(a);d = R.cos(b);return c - d")
    order = "the bindings are in another order: only on the left, `a` comes before `b`"
    right = "p = R.exp(y);q = R.cos(p);r = R.exp(x);s = R.sin(r);return s - q"
    assert differences(left, function(right)) == [order]
    assert differences(left, function(right.replace("cos", "tan"))) == [
        "`d`: the callee is relax.cos on the left, but relax.tan on the right\n"
        "- d = R.cos(b)\n+ q = R.tan(p)",
        order,
    ]
    (swap, _) = differences(left, function(right.replace("s - q", "q - s")))
    assert swap.endswith("- gv = R.subtract(c, d)\n+ gv = R.subtract(q, s)")


def test_the_order_of_effects_is_told_apart():
    left, right = (
        function(f"R.print({a});R.print({b});return x", decorator="@R.function(pure=False)")
        for a, b in ("xy", "yx")
    )
    assert headings(left, right)[0].startswith("the effects are in another order")


def test_signatures_and_attributes():
    left = function('R.func_attr({"a": 1, "b": [1, 2]});return R.exp(x)')
    right = function('R.func_attr({"b": [1, 3]});return R.exp(x)', "x: X, z: X, y: R.Tensor((2,))")
    assert [line.partition(":")[0] for line in headings(left, right)] == [
        "the parameter `z` is only on the right",
        "the parameter `y` differs",
        "the attribute `a` is only on the left",
        "item 1 of the attribute `b`",
    ]


def test_inside_branches_and_casts():
    body = (
        "m = T.int64();u = R.match_cast(R.unique(x), R.Tensor((m,), 'float32'));"
        "if m > 1:;  z = R.exp(u);else:;  z = R.ones((m,), 'float32') + u;return z"
    )
    changed = body.replace("exp", "log").replace("ones", "zeros")
    found = headings(function(body), function(changed))
    assert [line.partition(":")[0] for line in found] == [
        "in the first arm of `z`",
        "in the second arm of `z`",
    ]


def test_functions_and_kernels_of_modules():
    left, right = (
        rx.transform.LegalizeOps()(rx.IRModule({"main": function(f"return {value}")}))
        for value in ("x * 2.0", "R.exp(x * 3.0)")
    )
    found = "\n".join(differences(left, right))
    assert "the function `tir_exp` is only on the right" in found
    assert "in `multiply`: " in found and "T.float32(3.0)" in found


def test_blocks():
    plain = function("a = R.exp(x);return a")
    flow = function("with R.dataflow():;  a = R.exp(x);  R.output(a);return a")
    assert headings(plain, flow) == [
        "the dataflow blocks or their outputs differ at 1 binding, from `a` on"
    ]
    assert differences(flow, flow) == []
