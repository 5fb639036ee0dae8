import threading

import pytest

import rx
from rx import dpl
from rx.dpl import PatternContext, is_call_dps_packed, is_const, is_op, is_var, wildcard
from rx.script import R, T


@R.function
def layer(x: R.Tensor(("n", 8), "float32"), w: R.Tensor((8, 4), "float32")):
    with R.dataflow():
        product = R.matmul(x, w)
        biased = R.add(R.const(1.0, "float32"), product)
        pieces = R.split(biased, 2, axis=1)
        left = pieces[0]
        out = R.nn.softmax(left, axis=1)
        R.output(out)
    return out


VALUES = rx.analysis.get_var2val(layer)
NAMED = {var.name_hint: var for var in VALUES}


def matmul():
    return is_op("relax.matmul")(wildcard(), wildcard())


def twice(name):
    operand = wildcard()
    return is_op(name)(operand, operand)


@pytest.mark.parametrize(
    ("pattern", "name", "expected"),
    [
        (matmul(), "product", True),
        (matmul(), "biased", False),
        (twice("relax.matmul"), "product", False),
        (is_op("relax.matmul")(is_var("x"), is_var("w")), "product", True),
        (is_op("relax.matmul")(is_var("w"), is_var("x")), "product", False),
        (is_op("relax.matmul")(wildcard()), "product", False),
        (is_op("relax.matmul")(varg_default_wildcard=True), "product", True),
        (is_op("relax.add")(matmul(), is_const()), "biased", True),
        (is_op("relax.add")(is_var(), is_const()), "biased", False),
        (dpl.is_tuple_get_item(is_op("relax.split")(wildcard())), "left", True),
        (dpl.is_tuple_get_item(wildcard(), 1), "left", False),
        (dpl.has_attr({"axis": 1}), "out", True),
        (dpl.has_attr({"axis": 0}), "out", False),
        (dpl.has_attr({"indices_or_sections": T.int64(2)}), "pieces", True),
        (dpl.has_dtype("float32") & ~matmul(), "biased", True),
        (dpl.has_dtype("int32") | is_const(), "biased", False),
        (wildcard().has_shape([layer.params[0].struct_info.shape[0], 4]), "product", True),
        (wildcard().has_shape([8, 4]), "product", False),
        (wildcard().has_struct_info(R.Tensor(ndim=2)), "product", True),
        (wildcard().has_struct_info(R.Tensor(("?", 5))), "product", False),
    ],
    ids=str,
)
def test_expression_patterns(pattern, name, expected):
    assert pattern.match(NAMED[name], VALUES) is expected
    assert (pattern.explain(NAMED[name], VALUES) == "") is expected


def test_variables_are_opaque_without_their_values():
    pattern = is_op("relax.add")(matmul(), wildcard())
    assert not pattern.match(VALUES[NAMED["biased"]])


def test_matches_hold_the_values():
    inner, bias = matmul(), wildcard()
    found = is_op("relax.add")(inner, bias).extract_matched_expr(NAMED["biased"], VALUES)
    assert found[inner] is VALUES[NAMED["product"]]
    assert isinstance(found[bias], rx.Constant)


def test_an_early_choice_is_revisited():
    a, b = (rx.Var(name, R.Tensor((2,), "float32")) for name in "ab")
    shared = wildcard()
    pattern = is_op("relax.subtract")(is_op("relax.add")(shared, wildcard()), shared)
    assert pattern.match(rx.op.subtract(rx.op.add(a, b), b))


def test_tuples():
    fields = [is_const(), dpl.is_dfv()]
    value = rx.Tuple([rx.DataflowVar("a"), rx.const(1)])
    assert not dpl.is_tuple(fields).match(value)
    assert dpl.is_tuple(fields, unordered=True).match(value)
    assert dpl.is_tuple(fields[::-1])[-1].match(rx.TupleGetItem(value, 1))
    with pytest.raises(IndexError):
        dpl.is_tuple(fields)[2]


def test_names():
    assert dpl.is_gv("matmul").match(rx.GlobalVar("matmul1"))
    assert not dpl.is_gv("x").match(rx.Var("x"))
    assert dpl.is_call_packed("f").match(rx.op.call_packed("f", rx.const(1)))
    assert not dpl.is_call_packed("f", []).match(rx.op.call_packed("f", rx.const(1)))
    assert dpl.is_shape([2, 3]).match(rx.ShapeExpr([2, 3]))


def test_function_pattern_sees_the_body():
    x = wildcard()
    result = is_op("relax.nn.softmax")(wildcard())
    assert dpl.FunctionPattern([x, wildcard()], result).match(layer)
    assert not dpl.FunctionPattern([x], result).match(layer)


@pytest.mark.parametrize(
    ("shapes", "expected"),
    [(((6,), (3,)), True), (((6,), (4,)), False), ((("2 * k",), ("k",)), True)],
)
def test_a_symbolic_variable_takes_one_value(shapes, expected):
    n, k = rx.tir.Var("n", "int64"), rx.tir.Var("k", "int64")
    dims = {"k": k, "2 * k": k + k}
    fields = [rx.Var("x", R.Tensor([dims.get(d, d) for d in shape])) for shape in shapes]
    pattern = dpl.is_tuple([wildcard().has_struct_info(R.Tensor([d])) for d in (n * 2, n)])
    assert pattern.match(rx.Tuple(fields)) is expected


@pytest.mark.parametrize(
    ("pattern", "name", "words"),
    [
        (twice("relax.matmul"), "product", ["argument 1 of `product`", "`x` already", "`w`"]),
        (
            is_op("relax.split")(is_op("relax.multiply")(wildcard(), wildcard())),
            "pieces",
            ["the callee of `biased`", "relax.multiply", "relax.add"],
        ),
        (matmul().has_dtype("int8"), "product", ["int8", "float32"]),
        (dpl.has_attr({"axis": 0}), "out", ["axis=0", "axis=1"]),
    ],
)
def test_explain_names_the_part_and_the_reason(pattern, name, words):
    explanation = pattern.explain(NAMED[name], VALUES)
    assert all(word in explanation for word in words), explanation


def test_an_expression_is_no_pattern():
    with pytest.raises(TypeError, match="is_expr"):
        is_op("relax.exp")(rx.const(1.0))


@R.function
def diamond(x: R.Tensor((4,), "float32"), y: R.Tensor((1,), "float32")):
    with R.dataflow():
        top = R.call_dps_packed("top", (x,), R.Tensor((4,), "float32"))
        left = R.call_dps_packed("side", (top,), R.Tensor((4,), "float32"))
        right = R.call_dps_packed("side", (top,), R.Tensor((4,), "float32"))
        bottom = R.call_dps_packed("bottom", (left, right), R.Tensor((4,), "float32"))
        out = R.subtract(bottom, y)
        R.output(out)
    return out


BLOCK = diamond.body.blocks[0]


def test_graph_pattern_gives_each_pattern_its_own_variable():
    with PatternContext() as ctx:
        bottom = is_call_dps_packed("bottom")
        first, second = is_call_dps_packed("side"), is_call_dps_packed("side")
        is_call_dps_packed("top").fork_to(first, second)
        first.only_used_by(bottom, index=1)
        second >> bottom
        matched = ctx.match_dfb(BLOCK)
        assert [matched[p].name_hint for p in (first, second)] == ["right", "left"]
        first.dup() >> bottom
        assert ctx.match_dfb(BLOCK) is None


def test_only_used_by_rules_out_other_users():
    with PatternContext() as ctx:
        is_call_dps_packed("top") >> is_call_dps_packed("side")
    assert not ctx.match_dfb(BLOCK)


def test_a_copied_chain_keeps_its_links():
    with PatternContext() as ctx:
        chain = is_call_dps_packed("top") ^ is_call_dps_packed("side")
        assert ctx.match_dfb(BLOCK)
        chain.dup()
        assert not ctx.match_dfb(BLOCK)


@pytest.mark.parametrize("incremental", [False, True])
def test_an_incremental_context_inherits(incremental):
    with PatternContext() as outer:
        is_call_dps_packed("bottom") >> is_call_dps_packed("top")
        with PatternContext(incremental) as inner:
            is_call_dps_packed("side") >> is_call_dps_packed("bottom")
            assert bool(inner.match_dfb(BLOCK)) is not incremental
        assert PatternContext.current() is outer


def test_same_shape():
    with PatternContext() as ctx:
        lhs, rhs = wildcard(), wildcard()
        difference = is_op("relax.subtract")(lhs, rhs)
        lhs.same_shape_as(difference)
        assert ctx.match_dfb(BLOCK)
        lhs.same_shape_as(rhs)
        assert not ctx.match_dfb(BLOCK)


def test_another_thread_does_not_add_to_the_context():
    with PatternContext() as ctx:
        is_call_dps_packed("side") >> is_call_dps_packed("bottom")
        thread = threading.Thread(target=lambda: is_op("relax.exp")(wildcard()))
        thread.start()
        thread.join()
    assert ctx.match_dfb(BLOCK)


def test_a_pattern_that_could_never_match_is_refused():
    with pytest.raises(rx.KindError, match="rx.const"):
        rx.dpl.is_expr(3)


def test_an_attribute_matches_as_it_was_written():
    x = rx.Var("x", rx.TensorStructInfo((1, 1, 4, 4), "float32"))
    for call, attrs in (
        (rx.op.sum(x, axis=1), {"axis": 1}),
        (rx.op.nn.max_pool2d(x, 2, strides=2), {"strides": 2, "padding": 0}),
    ):
        assert wildcard().has_attr(attrs).match(call)
    assert not wildcard().has_attr({"axis": 1}).match(rx.op.sum(x, axis=[1, 2]))
